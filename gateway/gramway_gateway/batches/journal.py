"""A batch's progress, saved so that another gateway can take over.

Results are written to the storage first. Then one write to Redis logs them and updates the counts,
unless another gateway has taken the batch by then. A row counts as done only once it is in the log,
so it may be run twice, but never has two results.
"""

import secrets

import msgspec

from gramway.bus.catalog import Hold
from gramway.protocol import Usage
from gramway_gateway.batches.record import Result, Saved, State, Terms
from gramway_gateway.context import Gateway


class TakenOverError(Exception):
    """The lease lapsed, and another gateway has the batch."""


class Journal:
    def __init__(self, gateway: Gateway, hold: Hold, terms: Terms, state: State) -> None:
        self.terms, self.state = terms, state
        self.saved: list[str] = []  # The names of the files of results.
        self._batches, self._storage, self._hold = gateway.batches, gateway.storage, hold
        # A bitset of the rows that were finished before this gateway took the batch.
        self._done = 0
        self._unsaved: list[tuple[int, Result, Usage | None]] = []
        self._mid_save = False

    @staticmethod
    async def open(gateway: Gateway, hold: Hold) -> "Journal":
        batches, decode = gateway.batches, msgspec.json.decode
        terms = decode((await batches.read(hold.id, "input")).content, type=Terms)
        state = decode((await batches.read(hold.id, "response")).content, type=State)
        journal = Journal(gateway, hold, terms, state)
        while page := await batches.events(hold.id, len(journal.saved)):
            for saved in (decode(event, type=Saved) for event in page):
                journal.saved.append(saved.name)
                journal._done |= sum(1 << position for position in saved.positions)
        return journal

    def was_done(self, position: int) -> bool:
        return bool(self._done >> position & 1)

    def add(self, position: int, result: Result, usage: Usage | None) -> None:
        self._unsaved.append((position, result, usage))

    def new_name(self) -> str:
        return f"{self.terms.folder}/{secrets.token_hex(8)}"

    async def save_results(self) -> None:
        """Save the new results.

        If a save was interrupted, only Redis knows whether it went through. So this journal saves
        no more, and the next one reads the log.
        """
        if self._mid_save or not self._unsaved:
            return
        results, self._unsaved, self._mid_save = self._unsaved, [], True
        saved = Saved(self.new_name(), [position for position, _, _ in results])
        lines = (msgspec.json.encode(result) + b"\n" for _, result, _ in results)
        await self._storage.put(saved.name, b"".join(lines))
        batch = self.state.batch
        for _, result, usage in results:
            batch.request_counts.failed += bool(result.error)
            batch.request_counts.completed += not result.error
            if usage:
                batch.usage.add(usage)
        await self._append([msgspec.json.encode(saved)], msgspec.json.encode(self.state))
        self.saved.append(saved.name)
        self._mid_save = False

    async def save_state(self, *, closes: bool = False) -> None:
        await self._append([], msgspec.json.encode(self.state), closes=closes)

    async def renew(self) -> int | None:
        """Keep the lease. Returns the time at which the batch was cancelled, if it was."""
        await self._append([], b"")
        cancelled = (await self._batches.read(self._hold.id, "cancelled")).content
        return int(cancelled) if cancelled else None

    async def _append(self, events: list[bytes], state: bytes, *, closes: bool = False) -> None:
        (_, id, holder), first = self._hold, len(self.saved)
        if not await self._batches.append(id, first, events, state, closes=closes, holder=holder):
            raise TakenOverError
