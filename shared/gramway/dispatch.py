"""What stands between the APIs and the models: a job goes in, and its events come out.

There are two dispatchers. `bus.client` reaches a fleet of workers through Redis, and
`worker.local` runs a model in this process.
"""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Protocol
from uuid import uuid4

from gramway.errors import Code
from gramway.protocol import Event, Failed, Job, Origin, WorkerInfo

KILLS_WORKERS = Failed(
    Code.WORKER_LOST,
    "Several workers stopped while they had this request, and the last had no other. "
    "It is the likely cause, so no more will try.",
)
LATE = Failed(Code.DEADLINE_EXCEEDED, "The request passed its deadline (--deadline).")


@dataclass(frozen=True)
class Caller:
    """An API key, or whoever calls a gateway that has none. A limit of 0 is no limit."""

    owner: str = ""
    rate: int = 0  # Requests a minute.
    concurrency: int = 0
    flex: bool = False


@dataclass(frozen=True)
class Order:
    """A job, and how it is to be queued."""

    job: Job
    model: str
    pin: str
    caller: Caller
    most_waiting: int
    seconds: float  # Until its deadline.
    bulk: bool = False
    live: bool = False  # If not, its steps come at its end.
    id: str = field(default_factory=lambda: uuid4().hex)
    trace: dict[str, str] = field(default_factory=dict)  # The parent of a worker's spans.
    prefix: str = ""  # The same for jobs whose prompts are likely to begin alike.


class Ticket(Protocol):
    """A submitted job, whose events are read in order."""

    id: str
    model: str
    origin: Origin | None  # That of the latest worker to start it.

    async def next(self) -> Event:
        """Take the next event. A job's failover doesn't show in them."""

    async def peek(self) -> Event:
        """The next event, left in place. A `Failed` one is raised. It is safe to cancel."""


class Watcher(Protocol):
    """Is told what a ticket's reader is spared."""

    def saw(self, event: Event) -> None:
        """Each event as it is taken, those that a second worker repeats included."""

    def lapsed(self, silence: float) -> None:
        """The job is queued again, so many seconds after its worker's last sign of life."""

    def queued(self) -> None:
        """The job is found in a queue, as it is after a draining worker hands it over."""


class Dispatcher(Protocol):
    @property
    def live(self) -> list[WorkerInfo]:
        """The workers, as of a moment ago."""

    @property
    def recent(self) -> list[WorkerInfo]:
        """The live workers, and those whose successors are still waited for."""

    async def workers(self) -> list[WorkerInfo]:
        """The workers as of now."""

    def admit(self, caller: Caller) -> AbstractAsyncContextManager[None]:
        """Count a request that has no job yet: once in its key's rate, and as open in the block."""

    def submit(
        self, order: Order, watcher: Watcher | None = None
    ) -> AbstractAsyncContextManager[Ticket]:
        """Run a job for as long as the block lasts."""
