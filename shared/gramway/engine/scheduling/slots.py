"""Keep track of what each of the backend's slots holds, and reuse it for prompts that share it.

What a slot is about to lose goes to the prefix cache. But some models' saved states can't be cut
back to a shared prefix. For those, a prefill stops to save its state where a later prompt is likely
to part from it. So does any prefill, at the end of a prefix that its task says will be shared.

Idle slots give up what they hold when the KV cache needs the room.
"""

import logging
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from gramway.engine.backend import Backend, Chunk, SavedState
from gramway.engine.scheduling.prefixes import SHORTEST_ON_DISK, Entry, Prefixes

# In tokens. Fewer are quicker to compute again than to save or to restore.
LEAST_GAIN = 8
LEAST_LOSS = 128
LEAST_PART = 16  # An entry is restored whole, so at least one part in this many must be of use.

log = logging.getLogger(__name__)


class Slots:
    def __init__(self, backend: Backend, prefixes: Prefixes) -> None:
        self._backend, self._prefixes = backend, prefixes
        self._truncates = backend.capabilities.truncates
        self._cuts = backend.capabilities.cuts_restored
        self._context, self._kv_tokens = (
            backend.capabilities.context,
            backend.capabilities.kv_tokens,
        )
        self.held = [array("i") for _ in range(backend.capabilities.slots)]
        self.idle = list(range(len(self.held)))  # The longest unused first.
        self._marks: list[set[int]] = [set() for _ in self.held]  # Lengths to save at.
        self._owners = ["" for _ in self.held]
        self._unsaved: set[int] = set()

    def acquire(self, tokens: Sequence[int], owner: str, shared_prefix_length: int) -> int:
        """An idle slot, holding as much of `tokens` as can be had."""
        wanted = array("i", tokens)
        source, shared = self._nearest(wanted, owner)
        # Taking the source over would lose the rest of what it holds, so that must be little.
        takes_over = source in self.idle and 2 * shared >= len(self.held[source])
        slot = source if takes_over else self.idle[0]
        self.idle.remove(slot)
        own = shared_length(self.held[slot], wanted) if self._owners[slot] == owner else 0
        # Looked up first, since saving what the slot holds may push it out of the cache.
        entry = self._prefixes.find(owner, wanted, whole=not self._cuts)
        state = self._load(entry, shared if self._truncates else 0)
        if len(self.held[slot]) - own >= LEAST_LOSS:
            self._keep(slot, LEAST_LOSS)
        self._owners[slot] = owner
        with self._or_afresh(slot):
            if shared > own and self._clear_for(slot, len(self.held[source]), source):
                self._backend.fork(source, slot)
                self.held[slot], own = self.held[source][:], shared
            self.truncate(slot, own)
        better = entry.shared > len(self.held[slot])
        if state is not None and better and self._clear_for(slot, entry.length):
            with self._or_afresh(slot, entry):
                self._backend.restore(slot, state)
                cut = entry.shared < entry.length
                kept = self._backend.truncate(slot, entry.shared) if cut else entry.shared
                self.held[slot] = wanted[:kept]
        marks = {shared_prefix_length, shared}
        if not self._cuts:
            marks.add(len(wanted) if shared_prefix_length else self._last_turn(wanted))
        self._marks[slot] = {m for m in marks if m >= len(self.held[slot]) + LEAST_GAIN}
        return slot

    def release(self, slot: int) -> None:
        self.idle.append(slot)
        self._unsaved.add(slot)

    def room(self, slot: int) -> int:
        """How many tokens the slot may take in one pass."""
        end = min(self._marks[slot], default=self._context)
        return end - len(self.held[slot])

    def extend(self, chunk: Chunk) -> None:
        """Note that the backend has run a chunk."""
        held, marks = self.held[chunk.slot], self._marks[chunk.slot]
        held.extend(chunk.tokens)
        if marks and min(marks) <= len(held):  # A tile that is fed whole may pass one.
            marks -= {mark for mark in marks if mark <= len(held)}
            self._save(chunk.slot)

    def undo(self, chunk: Chunk) -> None:
        """Remove whatever the backend kept of a chunk whose pass failed."""
        self.held[chunk.slot].extend(chunk.tokens)
        self.truncate(chunk.slot, chunk.start)

    def keep_confirmed(self, slot: int, start: int, tokens: Sequence[int], most: int) -> None:
        """A slot holds a draft from `start` on. Keep as much of it as `tokens` now has too."""
        draft, kept = self.held[slot][start:], start
        for guessed, chosen in zip(draft, tokens[start:most], strict=False):
            if guessed != chosen:
                break
            kept += 1
        self.truncate(slot, kept)

    def make_room(self, tokens: int, sparing: int | None = None) -> bool:
        """Empty idle slots, the longest unused first, until so many more tokens fit, if ever."""
        if (lacking := sum(map(len, self.held)) + tokens - self._kv_tokens) <= 0:
            return True
        filled = [slot for slot in self.idle if self.held[slot] and slot != sparing]
        if sum(len(self.held[slot]) for slot in filled) < lacking:
            return False
        for slot in filled:
            if lacking > 0:
                lacking -= len(self.held[slot])
                self._keep(slot, LEAST_LOSS)
                self.truncate(slot, 0)
        return True

    def truncate(self, slot: int, length: int) -> None:
        if length < len(self.held[slot]) or not length:
            del self.held[slot][self._backend.truncate(slot, length) :]

    def rest(self) -> bool:
        """With nothing else to do, write one thing that a crash would lose, if there is any."""
        if self._unsaved and self._prefixes.files:
            self._keep(self._unsaved.pop(), LEAST_LOSS, wait=True)
            return True
        return self._prefixes.catch_up()

    def close(self) -> None:
        for slot in range(len(self.held)) if self._prefixes.files else ():
            self._keep(slot, SHORTEST_ON_DISK, wait=True)
        self._prefixes.close()

    def _nearest(self, wanted: "array[int]", owner: str) -> tuple[int, int]:
        """The slot that holds the most of `wanted`, an idle one if that is a tie, and how much."""
        nearest, most = self.idle[0], 0
        for slot in [*self.idle, *range(len(self.held))]:
            held = self.held[slot]
            # To hold more than the nearest so far, it must have the token at which that one fails.
            hopeful = most < min(len(held), len(wanted)) and held[most] == wanted[most]
            if hopeful and self._owners[slot] == owner:
                shared = shared_length(held, wanted)
                nearest, most = (slot, shared) if shared > most else (nearest, most)
        return nearest, most

    def _clear_for(self, slot: int, tokens: int, source: int | None = None) -> bool:
        """Empty a slot for a copy of so many tokens, unless the KV cache has no room for them."""
        if fits := self.make_room(tokens - len(self.held[slot]), source):
            self.truncate(slot, 0)
        return fits

    def _keep(self, slot: int, least: int, *, wait: bool = False) -> None:
        """Save a slot, if it holds at least so many tokens that the cache lacks."""
        held, prefixes = self.held[slot], self._prefixes
        if self._cuts and len(held) >= least:
            nearest = prefixes.find(self._owners[slot], held, whole=False)
            if len(held) - nearest.shared >= least:
                # It may be an earlier turn of this conversation.
                outdated = nearest.length - nearest.shared < min(LEAST_LOSS, nearest.shared)
                self._save(slot, nearest if outdated else None, wait=wait)

    def _save(self, slot: int, replacing: Entry | None = None, *, wait: bool = False) -> None:
        try:
            if not self._prefixes.could_keep(self._backend.saved_size(slot)):
                return
            state = self._backend.save(slot)
        except Exception as error:
            log.warning("A prefix was not saved: %r", error)
            return
        if replacing:
            self._prefixes.discard(replacing)
        self._prefixes.put(self._owners[slot], self.held[slot], state, wait=wait)

    def _load(self, entry: Entry, at_hand: int) -> SavedState | None:
        """An entry's state, if it adds enough to the tokens that a slot has already."""
        least = max(LEAST_GAIN, entry.length // LEAST_PART if self._cuts else 0)
        return self._prefixes.load(entry) if entry.shared - at_hand >= least else None

    @contextmanager
    def _or_afresh(self, slot: int, entry: Entry | None = None) -> Iterator[None]:
        """A failure to reuse a state, as when other settings laid it out, costs only the reuse."""
        try:
            yield
        except Exception as error:
            log.warning("A prefix was not reused: %r", error)
            self.truncate(slot, 0)
            if entry:
                self._prefixes.discard(entry)

    def _last_turn(self, tokens: Sequence[int]) -> int:
        """Where the last message ends. Templates write what follows it differently in history."""
        ends = self._backend.vocabulary.ends
        return max((i for i, token in enumerate(tokens, 1) if token in ends), default=len(tokens))


def shared_length(a: "array[int]", b: "array[int]") -> int:
    length = min(len(a), len(b))
    differ = np.frombuffer(a, np.intc, length) != np.frombuffer(b, np.intc, length)
    return int(differ.argmax()) if differ.any() else length
