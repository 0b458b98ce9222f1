"""Track the tokens in each of the backend's slots, and reuse them for prompts that begin alike.

A state that a slot is about to lose is saved to the prefix cache. A later prompt restores it, and
truncates it to the prefix that they share. Some models' saved states can't be truncated. For those,
a prefill pauses to save its state at the places where a later prompt is likely to diverge. With any
model, a prefill also saves at a task's `shared_prefix_length`.

Idle slots are emptied when the KV cache needs the room.
"""

import logging
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from gramway.engine.backend import Backend, Chunk, SavedState
from gramway.engine.scheduling.prefixes import SHORTEST_ON_DISK, Entry, Prefixes

# A few tokens are quicker to compute again than to restore or to save. These are the fewest that
# are worth it.
WORTH_RESTORING = 8
WORTH_SAVING = 128
# An entry is restored whole, so it is used only if at least 1/16 of it matches the prompt.
MOST_WASTE = 16

log = logging.getLogger(__name__)


class Slots:
    def __init__(self, backend: Backend, prefixes: Prefixes) -> None:
        self._backend, self._prefixes = backend, prefixes
        self._truncates = backend.capabilities.truncates
        self._cuts_restored = backend.capabilities.cuts_restored
        self._context, self._kv_tokens = (
            backend.capabilities.context,
            backend.capabilities.kv_tokens,
        )
        self.held = [array("i") for _ in range(backend.capabilities.slots)]
        self.idle = list(range(len(self.held)))  # The longest unused first.
        # For each slot, the lengths at which its prefill pauses to save the state.
        self._save_points: list[set[int]] = [set() for _ in self.held]
        self._owners = ["" for _ in self.held]
        self._unsaved: set[int] = set()

    def acquire(self, tokens: Sequence[int], owner: str, shared_prefix_length: int) -> int:
        """Take an idle slot, filled with the longest prefix of `tokens` that can be reused.

        The prefix comes from that slot itself, from another slot, or from the prefix cache.
        """
        wanted = array("i", tokens)
        source, shared = self._nearest(wanted, owner)
        # Reusing the source slot itself discards its unshared tokens, so at least half must be
        # shared.
        takes_over = source in self.idle and 2 * shared >= len(self.held[source])
        slot = source if takes_over else self.idle[0]
        self.idle.remove(slot)
        own = shared_length(self.held[slot], wanted) if self._owners[slot] == owner else 0
        # Look this up first, since saving the slot's old state may evict the entry.
        entry = self._prefixes.find(owner, wanted, whole=not self._cuts_restored)
        state = self._load(entry, shared if self._truncates else 0)
        if len(self.held[slot]) - own >= WORTH_SAVING:
            self._save_if_new(slot, WORTH_SAVING)
        self._owners[slot] = owner
        with self._empty_on_failure(slot):
            if shared > own and self._clear_for(slot, len(self.held[source]), source):
                self._backend.fork(source, slot)
                self.held[slot], own = self.held[source][:], shared
            self.truncate(slot, own)
        better = entry.shared > len(self.held[slot])
        if state is not None and better and self._clear_for(slot, entry.length):
            with self._empty_on_failure(slot, entry):
                self._backend.restore(slot, state)
                cut = entry.shared < entry.length
                kept = self._backend.truncate(slot, entry.shared) if cut else entry.shared
                self.held[slot] = wanted[:kept]
        points = {shared_prefix_length, shared}
        if not self._cuts_restored:
            points.add(len(wanted) if shared_prefix_length else self._end_of_last_message(wanted))
        self._save_points[slot] = {m for m in points if m >= len(self.held[slot]) + WORTH_RESTORING}
        return slot

    def release(self, slot: int) -> None:
        self.idle.append(slot)
        self._unsaved.add(slot)

    def room(self, slot: int) -> int:
        """How many tokens the slot may take in one pass."""
        end = min(self._save_points[slot], default=self._context)
        return end - len(self.held[slot])

    def extend(self, chunk: Chunk) -> None:
        """Note that the backend has run a chunk."""
        held, points = self.held[chunk.slot], self._save_points[chunk.slot]
        held.extend(chunk.tokens)
        # An image tile that is fed whole may go past a save point.
        if points and min(points) <= len(held):
            points -= {point for point in points if point <= len(held)}
            self._save(chunk.slot)

    def undo(self, chunk: Chunk) -> None:
        """Remove whatever the backend kept of a chunk whose pass failed."""
        self.held[chunk.slot].extend(chunk.tokens)
        self.truncate(chunk.slot, chunk.start)

    def keep_confirmed(self, slot: int, start: int, tokens: Sequence[int], most: int) -> None:
        """The slot holds a draft from `start` on. Keep the part that matches `tokens[:most]`."""
        draft, kept = self.held[slot][start:], start
        for guessed, chosen in zip(draft, tokens[start:most], strict=False):
            if guessed != chosen:
                break
            kept += 1
        self.truncate(slot, kept)

    def make_room(self, tokens: int, sparing: int | None = None) -> bool:
        """Empty idle slots, least recently used first, until `tokens` more fit the KV cache.

        The slot `sparing` is left alone. Returns False, and empties none, if that is not enough.
        """
        if (lacking := sum(map(len, self.held)) + tokens - self._kv_tokens) <= 0:
            return True
        filled = [slot for slot in self.idle if self.held[slot] and slot != sparing]
        if sum(len(self.held[slot]) for slot in filled) < lacking:
            return False
        for slot in filled:
            if lacking > 0:
                lacking -= len(self.held[slot])
                self._save_if_new(slot, WORTH_SAVING)
                self.truncate(slot, 0)
        return True

    def truncate(self, slot: int, length: int) -> None:
        if length < len(self.held[slot]) or not length:
            del self.held[slot][self._backend.truncate(slot, length) :]

    def rest(self) -> bool:
        """While the engine is idle, write one unsaved state to disk. False if there is none."""
        if self._unsaved and self._prefixes.files:
            self._save_if_new(self._unsaved.pop(), WORTH_SAVING, wait=True)
            return True
        return self._prefixes.catch_up()

    def close(self) -> None:
        for slot in range(len(self.held)) if self._prefixes.files else ():
            self._save_if_new(slot, SHORTEST_ON_DISK, wait=True)
        self._prefixes.close()

    def _nearest(self, wanted: "array[int]", owner: str) -> tuple[int, int]:
        """The slot with the longest prefix of `wanted`, and that length.

        An idle slot wins a tie.
        """
        nearest, most = self.idle[0], 0
        for slot in [*self.idle, *range(len(self.held))]:
            held = self.held[slot]
            # A quick test: to beat the best so far, a slot must match the token after that prefix.
            may_be_longer = most < min(len(held), len(wanted)) and held[most] == wanted[most]
            if may_be_longer and self._owners[slot] == owner:
                shared = shared_length(held, wanted)
                nearest, most = (slot, shared) if shared > most else (nearest, most)
        return nearest, most

    def _clear_for(self, slot: int, tokens: int, source: int | None = None) -> bool:
        """Empty a slot so that `tokens` can be copied in. False if the KV cache has no room."""
        if fits := self.make_room(tokens - len(self.held[slot]), source):
            self.truncate(slot, 0)
        return fits

    def _save_if_new(self, slot: int, least: int, *, wait: bool = False) -> None:
        """Save a slot's state if it has at least `least` tokens more than the prefix cache has."""
        held, prefixes = self.held[slot], self._prefixes
        if self._cuts_restored and len(held) >= least:
            nearest = prefixes.find(self._owners[slot], held, whole=False)
            if len(held) - nearest.shared >= least:
                # The nearest entry may be an earlier turn of this conversation, which the new one
                # replaces.
                outdated = nearest.length - nearest.shared < min(WORTH_SAVING, nearest.shared)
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

    def _load(self, entry: Entry, already_held: int) -> SavedState | None:
        """Load an entry's state, if it adds enough to the tokens that a slot already holds."""
        least = max(WORTH_RESTORING, entry.length // MOST_WASTE if self._cuts_restored else 0)
        return self._prefixes.load(entry) if entry.shared - already_held >= least else None

    @contextmanager
    def _empty_on_failure(self, slot: int, entry: Entry | None = None) -> Iterator[None]:
        """If reusing a state fails, as when other settings wrote it, go on with an empty slot."""
        try:
            yield
        except Exception as error:
            log.warning("A prefix was not reused: %r", error)
            self.truncate(slot, 0)
            if entry:
                self._prefixes.discard(entry)

    def _end_of_last_message(self, tokens: Sequence[int]) -> int:
        """Where the prompt's last message ends, which is as far as the next turn is sure to match.

        Templates render the text after that differently once it is part of the history.
        """
        ends = self._backend.vocabulary.ends
        return max((i for i, token in enumerate(tokens, 1) if token in ends), default=len(tokens))


def shared_length(a: "array[int]", b: "array[int]") -> int:
    length = min(len(a), len(b))
    differ = np.frombuffer(a, np.intc, length) != np.frombuffer(b, np.intc, length)
    return int(differ.argmax()) if differ.any() else length
