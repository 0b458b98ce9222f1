"""What a worker needs of a model, whichever kind it is."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from gramway.errors import Code, GramwayError
from gramway.protocol import (
    Accepted,
    Event,
    Fingerprint,
    Immediate,
    Job,
    Kind,
    Load,
    Step,
    ToolSyntax,
)

Publish = Callable[[Step], object]


@dataclass(frozen=True)
class Plan:
    """A job that has passed preflight."""

    # Runs the job, continuing after earlier workers' steps, and returns its last event.
    run: Callable[[Publish, list[Step]], Awaitable[Event]]
    accepted: Accepted = field(default_factory=Accepted)


class Service(Protocol):
    fingerprint: Fingerprint
    context: int
    slots: int
    kinds: tuple[Kind, ...]
    sees: bool
    proposers: tuple[str, ...]
    tool_syntax: ToolSyntax | None

    def prepare(self, job: Job) -> Plan | Immediate:
        """Do a job's preflight. Returns a plan, or the result of a job that needs no slot.

        It blocks, and any thread may call it.
        """

    def capacity(self) -> int:
        """How many jobs may run at once."""

    def load(self) -> Load: ...

    async def serve(self, on_room: Callable[[], None]) -> None:
        """Run plans until cancelled. `on_room` is called when the capacity grows."""

    async def stuck(self) -> Sequence[str]:
        """Wait until a thread is stuck in a grammar.

        Returns the digests of all refused grammars.
        """
        return await asyncio.Future[Sequence[str]]()  # A service with no grammars waits for ever.


def wrong_kind(service: Service) -> GramwayError:
    """The error for a job that this model can't do.

    The gateway normally refuses such a job first, unless another model has just taken over the
    name.
    """
    message = f"This model is only for {', '.join(service.kinds)}."
    return GramwayError(Code.UNSUPPORTED_BY_MODEL, message, "model")
