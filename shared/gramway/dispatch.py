"""The interface between the APIs and the models: a job goes in, and its events come out.

An API submits an `Order` to a `Dispatcher`, and reads the job's events from the `Ticket` that it
gets back. There are two dispatchers. `bus.client` reaches a fleet of workers through Redis, and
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
    """An API key and its limits, or everyone if the gateway has no keys. 0 means no limit."""

    owner: str = ""  # Identifies the API key.
    rate: int = 0  # Requests a minute.
    concurrency: int = 0  # The most requests that may be open at once.
    flex: bool = False  # Whether all of the key's requests are queued as bulk work.


@dataclass(frozen=True)
class Order:
    """A job, and how it is to be queued."""

    job: Job
    model: str
    pin: str  # Which workers may take the job. See `protocol.pin`.
    caller: Caller
    most_waiting: int  # The job is refused if this many already wait for the model.
    seconds: float  # Until its deadline.
    bulk: bool = False  # Whether it is low-priority work, such as a row of a batch.
    # Whether steps are sent as they happen. If not, they all arrive when the job ends.
    live: bool = False
    id: str = field(default_factory=lambda: uuid4().hex)
    # The trace context, which becomes the parent of the worker's spans.
    trace: dict[str, str] = field(default_factory=dict)
    # Equal for jobs whose prompts are likely to begin alike, so that they can go to the same
    # worker.
    prefix: str = ""


class Ticket(Protocol):
    """A submitted job, whose events are read in order."""

    id: str
    model: str
    origin: Origin | None  # The backend and weights of the last worker that started the job.

    async def next(self) -> Event:
        """Take the next event.

        If another worker takes the job over, the reader sees no sign of it.
        """

    async def peek(self) -> Event:
        """Return the next event without taking it, or raise if it is `Failed`. Safe to cancel."""


class Watcher(Protocol):
    """Observes a job for metrics and traces, including the failovers that a ticket hides."""

    def saw(self, event: Event) -> None:
        """Called for each event, including the `Started` that a second worker repeats."""

    def lapsed(self, silence: float) -> None:
        """The job's worker was lost, `silence` seconds after its last sign of life."""

    def queued(self) -> None:
        """The job was found waiting in a queue, for example after a stopping worker gave it up."""


class Dispatcher(Protocol):
    @property
    def live(self) -> list[WorkerInfo]:
        """The workers, as of a moment ago."""

    @property
    def recent(self) -> list[WorkerInfo]:
        """The live workers, and those that left so recently that a replacement is waited for."""

    async def workers(self) -> list[WorkerInfo]:
        """The workers as of now."""

    def admit(self, caller: Caller) -> AbstractAsyncContextManager[None]:
        """Apply a key's limits to a request that has no job yet.

        The request counts once towards the key's rate, and as open until the block ends.
        """

    def submit(
        self, order: Order, watcher: Watcher | None = None
    ) -> AbstractAsyncContextManager[Ticket]:
        """Submit a job. Leaving the block cancels the job if it is still running."""
