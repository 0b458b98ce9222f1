"""The Python API. Requests run on a private event loop, so any thread may call it."""

import asyncio
import warnings
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack
from functools import partial
from typing import Any, Self, TypeVar, Unpack, overload
from urllib.parse import unquote

from anyio.from_thread import start_blocking_portal

from gramway.attachments import Attachment, is_attachable
from gramway.backends import DEFAULT_MODEL
from gramway.client import loading
from gramway.client.bodies import Body, Prompt, chat_body, decision_body, encode
from gramway.client.bulk import Bulk
from gramway.client.results import Decision, Failure, Result
from gramway.client.servers import CHAT, DECIDE, InProcess, OverHttp, Server
from gramway.client.shapes import Shape, shape_of
from gramway.errors import BusyError, Code, GramwayError

__all__ = ["Attachment", "Decision", "Failure", "Gramway", "Result"]

T = TypeVar("T")
Schema = Mapping[str, Any] | str  # JSON Schema, or its text.

# While waiting for one slow text, start at most this many times `at_once` later ones.
AHEAD = 8

_BULK = {"service_tier": "flex"}
_CLOSED = "This model has been closed."


class Gramway:
    """A model loaded in this process or, with `url`, one that a gateway serves.

    Each method's extra keywords, such as `max_tokens`, are sent as fields of the request. The
    exception is `detail`, which sets the detail of each image that doesn't have its own.
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        url: str | None = None,
        api_key: str | None = None,
        backend: str | None = None,
        **options: Unpack[loading.Options],
    ) -> None:
        loading.check(options)
        if url and options:
            raise TypeError(f"{min(options)} is for a model in this process, not one at a url.")
        self._routing = {"model": model, "backend": backend} if url else {}
        running = (
            OverHttp.running(url, api_key)
            if url
            else InProcess.running(loading.load(model or DEFAULT_MODEL, backend, options))
        )
        self._pending: set[Future[Any]] = set()
        with ExitStack() as stack:
            self._portal = stack.enter_context(start_blocking_portal())
            stack.callback(self._portal.call, self._portal.stop, True)  # Cancels what is left.
            server = stack.enter_context(self._portal.wrap_async_context_manager(running))
            self._open_server: Server | None = server
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop what is still running, and free the model."""
        self._open_server = None
        for future in list(self._pending):
            future.cancel()
        self._stack.close()

    def generate(self, prompt: Prompt, *, system: str | None = None, **fields: Any) -> Result[str]:
        """Answer in text. `regex`, `grammar`, `choice` or `json_schema` constrains it.

        If the result's `finish_reason` is "length", the text was cut short.
        """
        body = chat_body(prompt, system, {"confidence": True} | fields)
        return self._wait(self._start(partial(self._write, body)))

    @overload
    def extract(
        self, text: Prompt, schema: type[T], *, system: str | None = None, **fields: Any
    ) -> Result[T]: ...

    @overload
    def extract(
        self, text: Prompt, schema: Schema, *, system: str | None = None, **fields: Any
    ) -> Result[Any]: ...

    def extract(
        self, text: Prompt, schema: object, *, system: str | None = None, **fields: Any
    ) -> Result[Any]:
        """Fill a Pydantic model, a dataclass or a JSON Schema from a text, an image or a PDF."""
        shape = shape_of(schema)
        body = chat_body(text, system, _extracting(shape) | fields)
        return self._wait(self._start(partial(self._fill, shape, body)))

    @overload
    def extract_many(
        self, texts: Iterable[Prompt], schema: type[T], *, system: str | None = None, **fields: Any
    ) -> Iterator[Result[T] | Failure]: ...

    @overload
    def extract_many(
        self, texts: Iterable[Prompt], schema: Schema, *, system: str | None = None, **fields: Any
    ) -> Iterator[Result[Any] | Failure]: ...

    def extract_many(
        self, texts: Iterable[Prompt], schema: object, *, system: str | None = None, **fields: Any
    ) -> Iterator[Result[Any] | Failure]:
        """Run `extract` on many texts concurrently, and yield the results in order.

        A text that fails yields a `Failure`. An error that would hit every text, such as a bad
        schema, is raised. On a gateway the requests have low priority, so others go first.
        """
        if isinstance(texts, str) or is_attachable(texts):
            raise TypeError("extract_many takes many texts. For one, use extract.")
        shape = shape_of(schema)
        fields = _extracting(shape) | _BULK | fields
        body_of = partial(chat_body, system=system, fields=fields)
        yield from self._in_order(texts, body_of, partial(self._fill, shape))

    def decide(
        self, state: object, questions: Mapping[str, Mapping[str, Any]], **fields: Any
    ) -> dict[str, Decision]:
        """Answer questions about `state`, the text to judge, with a probability for each option.

        Both arguments take the same form as in a request to /v1/systemone. The state may also be an
        image or a PDF, or a list of those and texts.
        """
        body = decision_body({"state": state, "questions": questions, **fields})
        return self._wait(self._start(partial(self._decide, body)))

    def decide_many(
        self, requests: Iterable[Mapping[str, Any]], **fields: Any
    ) -> Iterator[dict[str, Decision] | Failure]:
        """Run `decide` on many requests, as `extract_many` does for `extract`.

        Each request is a mapping of `decide`'s arguments. Those in `fields` apply to all.
        """
        bodies = ({**_BULK, **request, **fields} for request in requests)
        yield from self._in_order(bodies, decision_body, self._decide)

    def _in_order(
        self,
        items: Iterable[Any],
        body_of: Callable[[Any], Body],
        send: Callable[[Body], Awaitable[T]],
    ) -> Iterator[T | Failure]:
        # Twice the slots, so that a request is always waiting when a slot comes free.
        at_once = 2 * self._wait(self._start(self._server.slots))
        bulk = Bulk(at_once)
        started: deque[Future[T | Failure]] = deque()
        try:
            for item in items:
                try:
                    # Read it now: the caller may reuse one PIL image for the next item.
                    body = body_of(item)
                except GramwayError as error:
                    started.append(failed := Future[T | Failure]())
                    failed.set_result(Failure(error))
                else:
                    started.append(self._start(partial(bulk.run, partial(send, body))))
                while started and (started[0].done() or len(started) >= AHEAD * at_once):
                    yield self._wait(started.popleft())
            while started:
                yield self._wait(started.popleft())
        finally:
            for future in started:
                future.cancel()

    async def _decide(self, body: Body) -> dict[str, Decision]:
        answers = (await self._post(DECIDE, body))["answers"]
        return {id: Decision.of(answer) for id, answer in answers.items()}

    async def _fill(self, shape: Shape, body: Body) -> Result[Any]:
        written = await self._write(body)
        if written.finish_reason == "length":
            message = "The answer was cut short, by max_tokens or by the end of the context."
            raise GramwayError(Code.LIMIT_EXCEEDED, message, "max_tokens")
        value = shape.parse(written.text)
        return Result(value, written.text, written.confidence, written.alternatives)

    async def _write(self, body: Body) -> Result[str]:
        (choice,) = (await self._post(CHAT, body))["choices"]
        text = choice["message"]["content"] or ""
        rated = choice.get("confidence", {}), choice.get("alternatives", {})
        return Result(text, text, *rated, choice["finish_reason"])

    async def _post(self, path: str, body: Body) -> Any:
        """Send a request. If the queue is full or the key is at its limit, wait and try again."""
        data = await asyncio.to_thread(encode, path, self._routing | body)
        while True:
            try:
                reply, headers = await self._server.post(path, data)
                break
            except BusyError as busy:
                await asyncio.sleep(busy.retry_after)
        if ignored := headers.get("x-gramway-ignored"):
            raise TypeError(f"Gramway has no field {unquote(ignored)}.")
        if unknown := headers.get("x-gramway-unknown"):
            warnings.warn(f"Unknown schema keywords are ignored: {unquote(unknown)}", stacklevel=1)
        return reply

    @property
    def _server(self) -> Server:
        if self._open_server is None:
            raise RuntimeError(_CLOSED)
        return self._open_server

    def _start(self, work: Callable[[], Awaitable[T]]) -> Future[T]:
        if self._open_server is None:
            raise RuntimeError(_CLOSED)
        self._pending.add(future := self._portal.start_task_soon(work))
        future.add_done_callback(self._pending.discard)
        return future

    def _wait(self, future: Future[T]) -> T:
        try:
            return future.result()
        except CancelledError:  # `close` cancelled it.
            raise RuntimeError(_CLOSED) from None
        finally:
            future.cancel()  # Stop the work if Ctrl-C interrupted the wait.


def _extracting(shape: Shape) -> dict[str, Any]:
    shown = {"json_schema": shape.schema, "schema_in_prompt": True}
    return shown | {"confidence": True, "temperature": 0}
