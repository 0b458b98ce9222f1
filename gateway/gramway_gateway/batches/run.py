"""Run a batch, from wherever it has got to: sort its rows, answer them, and write its files."""

import asyncio
import dataclasses
import time
from contextlib import suppress

from gramway.bus.catalog import new_id
from gramway.errors import Code, GramwayError
from gramway_gateway.batches import answering
from gramway_gateway.batches.journal import Journal, TakenOverError
from gramway_gateway.batches.pacing import Pacing
from gramway_gateway.batches.record import Ending, Problem, Problems, Row
from gramway_gateway.batches.sorting import Sorting
from gramway_gateway.context import Gateway
from gramway_gateway.files import record as files

RENEW = 0.5  # Seconds between renewals of the lease, which is also how soon a cancellation is seen.
SAVE = 2.0  # Seconds between saves, and so the most work that a killed gateway loses.

_UNFINISHED = {
    "cancelled": Problem("batch_cancelled", "The batch was cancelled before this request ended."),
    "expired": Problem("batch_expired", "The batch's 24 hours passed before this request ended."),
}
# The batch is retried after these, rather than failed.
_TEMPORARY = (Code.QUEUE_UNAVAILABLE, Code.STORAGE_UNAVAILABLE)


class Run:
    def __init__(self, gateway: Gateway, journal: Journal, pacing: Pacing) -> None:
        self._gateway = gateway.seen_by(dataclasses.replace(journal.terms.caller, flex=True))
        self._journal, self._pacing = journal, pacing
        self._state, self._batch = journal.state, journal.state.batch
        self._sorting = Sorting(gateway.storage, gateway.settings.limits)
        self._stop = asyncio.Event()  # No more rows are to run.

    async def to_end(self) -> None:
        """If it raises, the batch is still open, and a later run goes on from what was saved."""
        await self._renew()
        async with asyncio.TaskGroup() as group:
            renewing = group.create_task(self._keep_renewing())
            ending = await self._work()
            renewing.cancel()
        self._batch.status = ending
        setattr(self._batch, f"{ending}_at", _now())
        await self._journal.save_state(closes=True)
        with suppress(GramwayError):  # If this fails, the folder is deleted when it expires.
            await self._gateway.storage.remove(self._journal.terms.folder)

    async def _work(self) -> Ending:
        try:
            if not self._state.rows:
                await self._validate()
            if not self._state.file_ids:
                await self._answer_rows()
            return await self._finalize()
        except GramwayError as error:
            if error.code in _TEMPORARY:
                raise
            self._batch.errors = Problems([Problem(error.code.value, error.message, error.param)])
            return "failed"

    async def _validate(self) -> None:
        batch, name = self._batch, self._journal.new_name()
        found = await self._sorting.rows(self._journal.terms.input, batch.endpoint, name)
        self._state.rows, (batch.request_counts.total, batch.model) = name, found
        batch.status, batch.in_progress_at = "in_progress", _now()
        await self._journal.save_state()

    async def _answer_rows(self) -> None:
        feeding = asyncio.create_task(self._feed())
        feeding.add_done_callback(lambda _: self._stop.set())
        try:
            while not self._stop.is_set():
                with suppress(TimeoutError):
                    async with asyncio.timeout(SAVE):
                        await self._stop.wait()
                await self._journal.save_results()
        except asyncio.CancelledError:  # The gateway is stopping.
            with suppress(GramwayError, TakenOverError):
                await self._journal.save_results()
            raise
        finally:
            feeding.cancel()
            await asyncio.wait([feeding])
        await self._journal.save_results()
        if not feeding.cancelled() and (fault := feeding.exception()):
            raise fault.exceptions[0] if isinstance(fault, ExceptionGroup) else fault

    async def _feed(self) -> None:
        pages, position = self._sorting.pages(self._state.rows), 0
        async with asyncio.TaskGroup() as group:
            async for page in self._gateway.storage.stream(pages):
                for row in page:
                    if not self._journal.was_done(position):
                        await self._start(group, position, row)
                    position += 1

    async def _start(self, group: asyncio.TaskGroup, position: int, row: Row) -> None:
        async def answer() -> None:
            served = self._journal.terms.served
            result, usage = await answering.answer(self._gateway, self._batch, row, served)
            self._journal.add(position, result, usage)

        if row.problem:  # It needs no worker.
            await answer()
        else:
            await self._pacing.enter(self._gateway.caller)
            group.create_task(answer()).add_done_callback(lambda _: self._pacing.leave())

    async def _finalize(self) -> Ending:
        batch, state, counts = self._batch, self._state, self._batch.request_counts
        if not state.file_ids:
            await self._renew()
            state.file_ids = new_id("file-"), new_id("file-")
            batch.status = "cancelling" if batch.cancelling_at else "finalizing"
            batch.finalizing_at = _now()
            await self._journal.save_state()
        ending: Ending = "completed"
        if batch.status == "cancelling":
            ending = "cancelled"
        elif counts.completed + counts.failed < counts.total:
            ending = "expired"
        unfinished = _UNFINISHED.get(ending)
        output, errors = await self._sorting.results(self._journal.saved, state.rows, unfinished)
        batch.output_file_id = await self._publish(state.file_ids[0], output)
        batch.error_file_id = await self._publish(state.file_ids[1], errors)
        counts.failed = counts.total - counts.completed
        return ending

    async def _publish(self, id: str, draft: files.Draft) -> str | None:
        if not draft.bytes:
            await self._gateway.storage.remove(draft.name)
            return None
        draft.filename = f"{self._batch.id}_{draft.filename}"
        expiry = self._journal.terms.output_expiry
        return (await files.keep(self._gateway, id, draft, "batch_output", expiry)).id

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(RENEW)
            with suppress(GramwayError):  # The lease outlasts a short outage.
                await self._renew()

    async def _renew(self) -> None:
        """Renew the lease, and see whether the batch is to stop."""
        cancelled = await self._journal.renew()
        if not self._state.file_ids:
            self._batch.cancelling_at = cancelled
        if cancelled or _now() >= self._batch.expires_at:
            self._stop.set()


def _now() -> int:
    return int(time.time())
