"""Choose the tokens of one pass."""

from collections.abc import Iterable
from operator import itemgetter

from gramway.engine.backend import Capabilities, Chunk
from gramway.engine.scheduling.running import Running
from gramway.engine.scheduling.slots import Slots
from gramway.engine.scheduling.task import Feed
from gramway.engine.vision import Media


def fill(
    tasks: Iterable[Running], slots: Slots, capabilities: Capabilities, spare: int
) -> dict[Running, Chunk]:
    """Build the next pass: a chunk of tokens for each task that is ready and fits.

    `spare` is the room in the KV cache that no task needs for its own tokens. Drafts may use it.
    """
    room, held = capabilities.batch, slots.held
    ready = [
        (min(len(r.task.tokens) - len(held[r.slot]), room), r, r.slot, r.wants.draft)
        for r in tasks
        if r.settled and type(r.wants) is Feed and r.slot is not None
    ]
    # Those with the least to feed go first, so a prefill delays no stream.
    ready.sort(key=itemgetter(0))
    # Reserve room for the tasks with few tokens to feed, so that a draft can only displace a
    # prefill.
    reserved = sum([unfed for unfed, *_ in ready if unfed <= room // len(ready)])
    spare, batch = min(spare, room - reserved), {}
    for _, running, slot, draft in ready:
        task, start = running.task, len(held[slot])
        most = min(room, slots.room(slot))
        if (placed := running.next_tile) and start >= placed.start and most > 0:
            if running.encoded is not None:
                end = placed.end if placed.tile.whole else min(placed.end, start + most)
                media = Media(running.encoded, start - placed.start)
                batch[running] = Chunk(slot, start, task.tokens[start:end], media=media)
                room = max(room - (end - start), 0)
            continue
        if placed:
            most = min(most, placed.start - start)
        if most <= 0 or not (tokens := task.tokens[start : start + most]):
            break
        end = start + len(tokens)
        rows = list(range(task.first_row - start, len(tokens)))
        for run in draft if end == len(task.tokens) else ():
            if len(run) > spare or len(tokens) + len(run) > min(most, capabilities.drafting):
                break
            tokens += run
            rows.append(len(tokens) - 1)
            running.drafted_from, spare = end, spare - len(run)
        batch[running] = Chunk(slot, start, tokens, rows)
        room -= len(tokens)
    return batch
