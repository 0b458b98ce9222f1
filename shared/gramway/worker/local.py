"""Run jobs on a model in this process, with no Redis."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

from gramway.dispatch import LATE, Caller, Order, Watcher
from gramway.engine.cancellation import on_thread
from gramway.engine.loaded import Loaded
from gramway.errors import GramwayError
from gramway.protocol import Event, Failed, Origin, Started, WorkerInfo
from gramway.worker.service import Plan
from gramway.worker.serving import serving
from gramway.worker.settings import Settings


class _Ticket:
    def __init__(self, order: Order, origin: Origin, watcher: Watcher | None) -> None:
        self.id, self.model, self._watcher = order.id, order.model, watcher
        self.origin: Origin | None = origin
        self._events: deque[Event | Exception] = deque()
        self._news = asyncio.Event()

    def publish(self, event: Event | Exception) -> None:
        """An exception is a bug in Gramway. The reader gets it with its traceback."""
        if self._watcher and not isinstance(event, Exception):
            self._watcher.saw(event)
        self._events.append(event)
        self._news.set()

    async def next(self) -> Event:
        event = await self.peek()
        self._events.popleft()
        return event

    async def peek(self) -> Event:
        while not self._events:
            self._news.clear()
            await self._news.wait()
        if isinstance(event := self._events[0], Exception | Failed):
            raise event.error() if isinstance(event, Failed) else event
        return event


class Local:
    """The `Dispatcher` for a model in this process."""

    def __init__(self, model: Loaded, name: str, settings: Settings) -> None:
        self._service, self._info = serving(model, name, settings)
        self.live = self.recent = [self._info]

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with asyncio.TaskGroup() as group:
            engine = group.create_task(self._service.serve(lambda: None))
            await asyncio.sleep(0)  # Let the engine start, so that cancelling it runs its clean-up.
            yield
            engine.cancel()

    async def workers(self) -> list[WorkerInfo]:
        return self.live

    def admit(self, caller: Caller) -> AbstractAsyncContextManager[None]:
        return nullcontext()  # There are no API keys here, so no limits.

    @asynccontextmanager
    async def submit(self, order: Order, watcher: Watcher | None = None) -> AsyncIterator[_Ticket]:
        ticket = _Ticket(order, self._info.origin, watcher)
        task = asyncio.create_task(self._run(order, ticket))
        try:
            yield ticket
        finally:
            task.cancel()

    async def _run(self, order: Order, ticket: _Ticket) -> None:
        try:
            async with asyncio.timeout(order.seconds):
                outcome = await on_thread(self._service.prepare, order.job)
                if not isinstance(outcome, Plan):
                    ticket.publish(outcome)
                    return
                ticket.publish(outcome.accepted)
                ticket.publish(Started(self._info.origin, self._info.fingerprint))
                ticket.publish(await outcome.run(ticket.publish, []))
        except TimeoutError:
            ticket.publish(LATE)
        except Exception as error:
            ticket.publish(Failed.of(error) if isinstance(error, GramwayError) else error)
