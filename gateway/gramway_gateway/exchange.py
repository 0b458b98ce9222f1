"""What an API needs to answer one request, whether that came over HTTP or from this process."""

import dataclasses
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

from msgspec.structs import replace

from gramway.dispatch import Caller, Dispatcher, Order, Ticket
from gramway.errors import GramwayError
from gramway.protocol import Decide, Event, Generate, Job
from gramway_gateway.media.reader import Reader, Uploads
from gramway_gateway.observing import Observation
from gramway_gateway.prefixes import prefix_of
from gramway_gateway.routing import Route, Routed
from gramway_gateway.settings import Rules


class Reply(NamedTuple):
    body: object  # What is encoded as JSON, or an asynchronous iterator of a stream's events.
    headers: dict[str, str]


@dataclass(frozen=True)
class Exchange:
    dispatcher: Dispatcher
    # Resources entered here are closed when the request ends, however it ends.
    held: AsyncExitStack
    rules: Rules = field(default_factory=Rules)
    caller: Caller = field(default_factory=Caller)
    observation: Observation | None = None
    uploads: Uploads | None = None

    @cached_property
    def attachments(self) -> Reader:
        admit = partial(self.dispatcher.admit, self.caller)
        return Reader(self.rules, self.caller.owner, self.uploads, admit)

    async def route(self, body: Routed, proposer: str = "") -> Route:
        """Choose the workers for a request.

        It tries the cached list of workers, then a fresh one, and last the workers that left
        recently, since they may be restarting.
        """
        with suppress(GramwayError):
            return body.route(self.dispatcher.live, proposer)
        live = await self.dispatcher.workers()
        try:
            return body.route(live, proposer)
        except GramwayError:
            with suppress(GramwayError):
                route = body.route(self.dispatcher.recent, proposer)
                return Route(route.model, route.pin, route.workers, is_waiting=True)
            raise

    async def submit(self, body: Routed, route: Route, job: Job, *, live: bool = False) -> Ticket:
        """Start a job, which is withdrawn when the request ends."""
        rules, caller, route = self.rules, self.caller, route.for_job(job)
        # Reading them already counted this request toward the key's rate.
        if self.attachments.found:
            caller = dataclasses.replace(caller, rate=0)
        if isinstance(job, Generate | Decide):
            job = replace(job, context=route.context, owner=caller.owner)
        if isinstance(job, Generate):
            job = replace(job, streamed=live)
        seconds = min(rules.deadline, body.deadline or rules.deadline) - self.attachments.seconds
        bulk = caller.flex or body.service_tier == "flex"
        queued = job, route.model, route.pin, caller, rules.max_queue, seconds, bulk, live
        prefix = prefix_of(job, caller.owner, body.prompt_cache_key)
        order, watcher = Order(*queued, prefix=prefix), None
        if self.observation:
            watcher = self.observation.watch(job, route.model)
            order = Order(*queued, self.observation.id, watcher.trace, prefix)
        return await self.held.enter_async_context(self.dispatcher.submit(order, watcher))


async def first_event(
    ticket: Ticket, constraint_field: str | None, turns_field: str = "messages"
) -> Event:
    """Wait for the result of preflight, the worker's first check of a job.

    A refusal names a field of the job, so this renames it to the field that the API has.
    """
    try:
        return await ticket.next()
    except GramwayError as error:
        if error.code.status == 400:
            fields = {None: constraint_field, "turns": turns_field}
            error.param = fields.get(error.param, error.param)
        raise
