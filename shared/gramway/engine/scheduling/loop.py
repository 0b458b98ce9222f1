"""The decode loop, which batches all tasks into each forward pass of the model.

Each round, every task chooses its next tokens, and then one pass runs for all of them. The device
is idle between two passes, so tasks do as little as they can then. They make their text, their
steps and their next masks in `Task.report`, which runs during the pass.
"""

import math
import time
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

from gramway.engine.backend import Backend, Chunk
from gramway.engine.choosing.sampler import find_peaks
from gramway.engine.grammar.watchdog import ADVICE, AbandonedCall, Watchdog
from gramway.engine.scheduling.admission import Admission
from gramway.engine.scheduling.batch import fill
from gramway.engine.scheduling.crew import Crew
from gramway.engine.scheduling.encoder import Encoder
from gramway.engine.scheduling.outbox import Outbox, Update
from gramway.engine.scheduling.prefixes import Prefixes
from gramway.engine.scheduling.running import Running
from gramway.engine.scheduling.slots import Slots
from gramway.engine.scheduling.task import Ask, Tasks
from gramway.errors import Code, GramwayError
from gramway.protocol import Load

# The first masks are the slowest, so an answer's time budget starts with this many tokens' worth.
GRACE_TOKENS = 8
LEAST_TIMED = 16  # A pass with fewer tokens is not used to estimate how quickly a prompt is read.
# The most CPU seconds that a cancelled task's last call into XGrammar may still take.
ABANDONED_SECONDS = 5.0
SPARE_THREADS = 64  # A native call can't be stopped, so a dropped task may keep its thread.


class Engine:
    """Any thread may call its methods, except `run`."""

    def __init__(
        self,
        backend: Backend,
        prefixes: Prefixes,
        max_mask_ms: float,
        emit: Callable[[list[Update]], None],
        watchdog: Watchdog | None = None,
    ) -> None:
        """`emit` is called with a batch of updates, by one of the engine's threads at a time."""
        self._backend, self._max_mask_ms = backend, max_mask_ms
        self._watchdog = watchdog or Watchdog()
        self._inbox: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._outbox, self._slots = Outbox(emit), Slots(backend, prefixes)
        self._tasks = Admission(backend.capabilities, self._slots, self._outbox)
        self._crew = Crew(backend.capabilities.slots + SPARE_THREADS)
        self._seconds_per_token = 0.0
        self._encoder = Encoder(backend.vision) if backend.vision else None

    def submit(self, job: Tasks) -> None:
        self._inbox.put(partial(self._tasks.open, job))

    def cancel(self, job: Tasks) -> None:
        self._inbox.put(partial(self._drop, job))

    def stop(self) -> None:
        self._inbox.put(None)

    def load(self) -> Load:
        slots = [running.slot for running in list(self._tasks.running)]
        held = [len(self._slots.held[slot]) for slot in slots if slot is not None]
        return Load(len(held), sum(held), self._seconds_per_token)

    @property
    def out_of_room(self) -> bool:
        """Whether a task is waiting for room in the KV cache."""
        return self._tasks.out_of_room

    def run(self) -> None:
        """Decode on the calling thread until `stop`."""
        while self._receive():
            self._advance()
            if self._tasks.admit():
                self._advance()
            while self._ask_drafters():
                self._advance()
            spare, awaits_image = self._tasks.fit(), self._find_tiles()
            if batch := fill(self._tasks.running, self._slots, self._backend.capabilities, spare):
                self._forward(batch)
            elif any(running.task.report_due for running in self._idle()):
                self._report()
            elif awaits_image or len(self._idle()) < len(self._tasks.running):
                self._crew.rest()
            self._crew.wait()
        self._crew.close()
        if self._encoder:
            self._encoder.close()
        self._slots.close()

    def _receive(self) -> bool:
        """Run the commands in the inbox, waiting for one if idle. Returns False after `stop`."""
        while not (self._tasks.running or self._tasks.waiting) or not self._inbox.empty():
            self._outbox.flush()
            if self._encoder and not self._tasks.running:
                self._encoder.want(())
            while self._inbox.empty() and self._slots.rest():
                pass
            if (command := self._inbox.get()) is None:
                return False
            command()
        return True

    def _advance(self) -> None:
        """Let each task that has its logits choose its next tokens.

        A task with a grammar can be slow, so it runs on a helper thread. The others run here.
        """
        errands, batch_size = [], len(self._slots.held) - len(self._slots.idle)
        for running in self._tasks.running:
            if running.rows is not None and not running.account.busy and not running.error:
                running.task.batch_size = max(batch_size, 1)
                if running.task.masked_tokens is None:
                    running.advance()
                elif not (refusal := self._watchdog.refusal(running.task.grammar)):
                    errands.append((running.account, running.advance))
                else:
                    running.error = refusal
        if errands:
            self._crew.start(errands)
            self._crew.wait()
        for running in list(self._tasks.running):
            try:
                self._collect(running)
            except Exception as error:
                self._fail(running, error)

    def _collect(self, running: Running) -> None:
        """After a task has advanced: raise its error, drop its wrong guesses, or free its slot."""
        task, account, slot = running.task, running.account, running.slot
        # Read this first and only once. While it is true, another thread may change the task.
        busy = account.busy
        if not running.done and self._seconds_left(running) < 0:
            message = f"The masks take over {self._max_mask_ms:g} ms a token (--max-mask-ms)."
            raise GramwayError(Code.CONSTRAINT_TOO_SLOW, f"{message} {ADVICE}")
        if running.rows:
            running.detach_rows()
        running.settled = not busy
        if busy:
            return
        if running.error:
            raise running.error
        if slot is not None and running.drafted_from is not None and running.rows is None:
            end = len(task.tokens) if running.done else task.first_row
            self._slots.keep_confirmed(slot, running.drafted_from, task.tokens, end)
            running.drafted_from = None
        if running.done:
            self._tasks.release(running)
            if not task.report_due and running in self._tasks.running:
                self._tasks.running.remove(running)

    def _seconds_left(self, running: Running) -> float:
        """The CPU time left in a task's budget for masks (--max-mask-ms)."""
        if (tokens := running.task.masked_tokens) is None:
            return math.inf
        return self._max_mask_ms / 1000 * (tokens + GRACE_TOKENS) - running.account.total()

    def _ask_drafters(self) -> bool:
        """Run a pass of each drafter that tasks wait for. Returns whether any task got its row."""
        asking = [
            (running.slot, running, running.wants)
            for running in self._tasks.running
            if type(running.wants) is Ask and running.slot is not None and running.settled
        ]
        answered = False
        for drafter in {ask.drafter for _, _, ask in asking}:
            own = {slot: (running, ask) for slot, running, ask in asking if ask.drafter is drafter}
            try:
                rows = drafter.predict({slot: ask.tokens for slot, (_, ask) in own.items()})
            except Exception as error:
                for running, _ in own.values():
                    self._fail(running, error)
            else:
                for slot, row in rows.items():
                    own[slot][0].give([row])
                    answered = True
        return answered

    def _find_tiles(self) -> bool:
        """Give each task the next image tile that its slot lacks.

        True if any is not encoded yet.
        """
        if not self._encoder:
            return False
        needs = {}
        for running in self._tasks.running:
            running.next_tile = running.encoded = None
            if running.task.tiles and running.slot is not None:
                held = len(self._slots.held[running.slot])
                if placed := next((each for each in running.task.tiles if each.end > held), None):
                    running.next_tile = needs[running] = placed
        encodings = self._encoder.want((r.task.owner, placed) for r, placed in needs.items())
        for (running, placed), encoding in zip(needs.items(), encodings, strict=True):
            try:
                running.encoded = encoding.tile(placed.number)
            except Exception as error:
                self._fail(running, error)
        return any(running.encoded is None for running in needs)

    def _forward(self, batch: dict[Running, Chunk]) -> None:
        chunks = list(batch.values())
        try:
            self._slots.make_room(size := sum([len(chunk.tokens) for chunk in chunks]))
            began = time.perf_counter()
            found = self._backend.forward(chunks, self._report)
        except Exception as error:
            self._retry_separately(batch, error)
            return
        if size >= LEAST_TIMED:
            rate = (time.perf_counter() - began) / size
            self._seconds_per_token = min(rate, self._seconds_per_token or rate)
        for (running, chunk), rows in zip(batch.items(), found, strict=True):
            self._slots.extend(chunk)
            if rows:
                running.give(rows)
                # A sweep evicts the CPU's cache, so do all sweeps here, before any task runs.
                if running.task.needs_peaks:
                    find_peaks(rows[0])

    def _retry_separately(self, batch: dict[Running, Chunk], error: Exception) -> None:
        """After a failed pass, run each chunk alone, so that only the faulty task fails."""
        for chunk in batch.values():
            self._slots.undo(chunk)
        for running, chunk in batch.items():
            if len(batch) == 1:
                self._fail(running, error)
            elif running.slot is not None and len(self._slots.held[chunk.slot]) == chunk.start:
                self._forward({running: chunk})
                running.detach_rows()

    def _idle(self) -> list[Running]:
        return [running for running in self._tasks.running if not running.account.busy]

    def _report(self) -> None:
        """Start the reports that are due."""
        due = [r for r in self._tasks.running if not r.account.busy and r.task.report_due]
        for running in due:
            running.task.report_due = False
        if due:
            errands = [(r.account, partial(self._write_report, r)) for r in due]
            self._crew.start(errands, self._outbox.flush)

    def _write_report(self, running: Running) -> None:
        try:
            self._outbox.post(running.job, running.task.report(), ends_task=running.done)
        except Exception as error:
            running.error = error

    def _fail(self, running: Running, error: Exception) -> None:
        if not isinstance(error, GramwayError):
            cause, message = error, "The worker failed while decoding. See its log."
            error = GramwayError(Code.INTERNAL_ERROR, message)
            error.__cause__ = cause
        self._drop(running.job, error)

    def _watch_abandoned(self, running: Running) -> None:
        """Have the watchdog watch a dropped task whose call into XGrammar is still running."""
        account = running.account
        limit = account.total() + min(max(self._seconds_left(running), 0), ABANDONED_SECONDS)
        call = AbandonedCall(
            running.task.grammar, lambda: account.busy, lambda: account.total() - limit
        )
        self._watchdog.watch(call)

    def _drop(self, job: Tasks, error: GramwayError | None = None) -> None:
        for running in self._tasks.running:
            if running.job is job and running.task.grammar and running.account.busy:
                self._watch_abandoned(running)
        self._tasks.drop(job)
        self._outbox.drop(job, error)
        self._outbox.flush()
