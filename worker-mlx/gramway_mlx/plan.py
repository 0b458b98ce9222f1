"""The indices and masks of one pass, which are worked out once for all layers.

A pass's chunks are split into *spans*. A span is a range of rows in one group (see `groups`). It
takes one write and one attention call in each layer, however many chunks it has.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import mlx.core as mx

from gramway.engine.backend import Chunk
from gramway_mlx.groups import Group
from gramway_mlx.keys import Keys
from gramway_mlx.tiles import tile_of

# Attention is also computed, and thrown away, for rows within a span that are not in the pass. A
# longer run of such rows than this starts a new span.
LONGEST_GAP = 4
ALL = slice(None)

Index = tuple[slice | mx.array, ...]


@dataclass(frozen=True)
class _Entry:
    """A chunk's place in the batch and in its group."""

    batch_row: int
    row: int
    oldest: int  # The first column that it attends to.
    start: int  # Its own tokens' columns.
    end: int


class Span:
    def __init__(self, group: Group, entries: list[_Entry]) -> None:
        self.group, self.entries = group, entries
        self.rows = range(entries[0].row, entries[-1].row + 1)
        self.columns = range(min(e.oldest for e in entries), max(e.end for e in entries))
        self.view = (_sliced(self.rows), ALL, _sliced(self.columns))
        batch_rows = {entry.row: entry.batch_row for entry in entries}
        # For each row of the span, the batch row with its queries. A row that is not in the pass
        # reuses the first one's.
        self.queries = mx.array([batch_rows.get(row, entries[0].batch_row) for row in self.rows])
        self.source, self.target = self._new_tokens()

    def _new_tokens(self) -> tuple[Index, Index]:
        """Where the new tokens are in the batch, and where they go in the group.

        Padding is left out.
        """
        if len(self.entries) == 1:  # Slices are quicker than lists of indices.
            (e,) = self.entries
            source = (slice(e.batch_row, e.batch_row + 1), ALL, slice(e.end - e.start))
            return source, (slice(e.row, e.row + 1), ALL, slice(e.start, e.end))
        tokens = [
            (e.batch_row, column - e.start, e.row, column)
            for e in self.entries
            for column in range(e.start, e.end)
        ]
        batch_rows, offsets, rows, columns = map(mx.array, zip(*tokens, strict=True))
        return (batch_rows, ALL, offsets), (rows, ALL, columns)


class Plan:
    """One pass's spans. In the batch's keys and masks, a row starts at its span's first column."""

    def __init__(self, keys: Keys, chunks: Sequence[Chunk]) -> None:
        self.chunks, self._window = chunks, keys.window
        self.offset = mx.array([c.start for c in chunks]) if len(chunks) > 1 else chunks[0].start
        tile = tile_of(chunks[0])  # A tile has a pass to itself.
        layers = ("all", "sliding") if keys.window else ("all",)
        self._attends_ahead = tile is not None and tile.both_ways in layers
        self.spans = list(_spans(keys, chunks))
        self.length = max(len(span.columns) for span in self.spans)
        self._starts, order, rows_before = [0] * len(chunks), [0] * len(chunks), 0
        for span in self.spans:
            for entry in span.entries:
                self._starts[entry.batch_row] = entry.start - span.columns.start
                order[entry.batch_row] = rows_before + entry.row - span.rows.start
            rows_before += len(span.rows)
        self._order = mx.array(order)
        self._last_mask: mx.array | None = None
        self._span_masks: list[mx.array] = []

    def join(self, parts: Sequence[mx.array]) -> mx.array:
        """Turn an array for each span into one with a row for each chunk."""
        return mx.concatenate(list(parts))[self._order]

    def stack(self, views: Sequence[mx.array]) -> mx.array:
        """The batch's keys, or its values, from each span's."""
        if len(self.chunks) == 1:
            return views[0]
        return self.join(
            [mx.pad(v, [(0, 0), (0, 0), (0, self.length - v.shape[2]), (0, 0)]) for v in views]
        )

    def mask(self, width: int, as_array: bool, window: int | None) -> mx.array | str | None:
        window = min(window or self.length, self._window or self.length)
        if len(self.chunks) == 1 and self.length <= window and not self._attends_ahead:
            if width == 1:
                return None
            if not as_array:
                return "causal"
        # Padding attends to what the row's last token does, so that no row of the mask is empty.
        columns = [
            [start + min(i, len(chunk.tokens) - 1) for i in range(width)]
            for start, chunk in zip(self._starts, self.chunks, strict=True)
        ]
        distance = mx.array(columns)[:, None, :, None] - mx.arange(self.length)
        mask = distance < window if self._attends_ahead else (distance >= 0) & (distance < window)
        return mask if len(self.chunks) > 1 else mask[0, 0]

    def split(self, mask: mx.array) -> list[mx.array]:
        """Each span's part of the batch's mask."""
        if mask is not self._last_mask:
            self._last_mask = mask
            self._span_masks = [mask[..., : len(s.columns)][s.queries] for s in self.spans]
        return self._span_masks


def _spans(keys: Keys, chunks: Sequence[Chunk]) -> Iterator[Span]:
    # Making room for one slot can move other slots, so reserve room for all before reading any row.
    places = [keys.reserve(c.slot, c.start, c.start + len(c.tokens)) for c in chunks]
    by_group = defaultdict(list)
    for batch_row, (chunk, place) in enumerate(zip(chunks, places, strict=True)):
        oldest, start = keys.oldest_seen(chunk.start) - place.first, chunk.start - place.first
        row = place.group.rows[chunk.slot]
        by_group[place.group].append(
            _Entry(batch_row, row, oldest, start, start + len(chunk.tokens))
        )
    for group, entries in by_group.items():
        run: list[_Entry] = []
        for entry in sorted(entries, key=lambda entry: entry.row):
            if run and entry.row - run[-1].row - 1 > LONGEST_GAP:
                yield Span(group, run)
                run = []
            run.append(entry)
        yield Span(group, run)


def _sliced(indices: range) -> slice:
    return slice(indices.start, indices.stop)


class Planner:
    """Gives the layers that have the same window the same plan."""

    def __init__(self, window: int | None) -> None:
        self.keys = Keys(window)
        self._plan: Plan | None = None

    def plan(self, chunks: Sequence[Chunk]) -> Plan:
        if not self._plan or self._plan.chunks is not chunks:
            self._plan = Plan(self.keys, chunks)
        return self._plan

    def forget(self) -> None:
        self._plan = None
