"""Stored responses of the Responses API, in the API's own JSON shapes.

They are written in format 2, which differs in two ways from format 1 (see `logs`).

First, the input is a separate hash. It has `items`, and perhaps `previous`, the key of an earlier
input whose items come first. So each turn of a conversation is stored once. The ledger keeps an
input for as long as its own response or a later input needs it.

Second, a closed record is compressed, since its events repeat the response's text many times.
`packed` then replaces both the list of events and `response`, and `count` is the number of events.
`packed` is in the xz format, with the response on the first line and one event on each later line.
"""

import asyncio
import io
import lzma
import secrets
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from gramway.bus.ledger import Ledger
from gramway.bus.logs import PAGE, Field, Logs, Stored
from gramway.errors import Code, GramwayError

FORMAT = 2

_SECRET = "gramway:replay-key"
_LARGEST_WINDOW = 4 << 20  # Bytes. Compressing takes about eight times as much memory.

# Until the record is packed, the response's text is in it once and in up to four events. So five
# times its size is reserved.
_CREATE = f"""
local input, previous = KEYS[3], KEYS[4]
local lifetime, items, response = unpack(ARGV, 1, 3)
if redis.call('EXISTS', record) == 1 then return 1 end
if previous and not (entry_of(previous) and redis.call('EXISTS', previous) == 1) then return 0 end
local reserved = 5 * #response
local limit = limit_passed(record, #items + OVERHEAD + reserved)
if limit then return limit end
redis.call('HSET', input, 'items', items, 'previous', previous or '')
charge(input, memory_of(input), previous)
redis.call('HSET', record, 'version', {FORMAT}, 'response', response, 'lease', now + LEASE,
  'reserved', reserved)
redis.call('EXPIRE', record, lifetime)
account(input)
return 1
"""
# Follows the chain of inputs back from KEYS[1]. Returns a page of them, and the key to go on from.
_INPUTS = f"""
local found, key = {{}}, KEYS[1]
while key ~= '' and #found < {PAGE} do
  local items, previous = unpack(redis.call('HMGET', key, 'items', 'previous'))
  if not items then return nil end
  found[#found + 1], key = items, previous
end
return {{found, key}}
"""
_PACK = """
if redis.call('HDEL', record, 'response') == 0 then return end
redis.call('DEL', events)
redis.call('HSET', record, 'packed', ARGV[1], 'count', ARGV[2])
account()
"""


class Store(Logs):
    kind, version = "response", FORMAT
    missing = (
        Code.RESPONSE_NOT_FOUND,
        "There is no stored response {}. It was made with store: false or while the store was "
        "full, or has been deleted, or is older than --response-lifetime.",
    )

    def __init__(self, ledger: Ledger, lifetime: int) -> None:
        super().__init__(ledger, lifetime)
        self._create, self._inputs = self._script(_CREATE), self._script(_INPUTS)
        self._replace_with_packed = self._script(_PACK)

    async def create(self, id: str, items: bytes, response: bytes, after: str = "") -> bool:
        """Store a new response.

        Its input is the input of the response `after`, if any, then `items`. Returns False, and
        writes nothing, if that earlier input has gone or is in format 1.
        """
        keys = [*self._keys(id), *(self._input_key(each) for each in (id, after) if each)]
        return bool(await self._ledger.add(self._create, keys, [self._lifetime, items, response]))

    async def append(
        self,
        id: str,
        first: int,
        events: Sequence[bytes],
        response: bytes,
        *,
        closes: bool,
        holder: str = "",
    ) -> bool:
        was_open = await super().append(id, first, events, response, closes=closes, holder=holder)
        if closes:
            with suppress(GramwayError):  # An unpacked record takes more room, but reads the same.
                await self._pack(id)
        return was_open

    async def read(self, id: str, field: Field | None) -> Stored:
        found = await super().read(id, field)
        if field == "response" and not found.content:
            found = await super().read(id, "packed")
            return replace(found, content=await asyncio.to_thread(next, _lines(found.content)))
        return found

    async def events_between(self, id: str, first: int, end: int) -> AsyncIterator[bytes]:
        """Yield events by number.

        The record may be packed meanwhile, so the rest are read from there.
        """
        while first < end and (page := (await self.events(id, first))[: end - first]):
            first += len(page)
            for event in page:
                yield event
        if first < end:
            rest = islice(_lines((await self.read(id, "packed")).content), 1 + first, 1 + end)
            while page := await asyncio.to_thread(lambda: list(islice(rest, PAGE))):
                for event in page:
                    yield event

    async def inputs(self, id: str) -> list[bytes]:
        """The response's whole input, as lists of items in order."""
        if (found := await self.read(id, "input")).version == 1:
            return [found.content]
        newest_first, key = [], self._input_key(id)
        while key:
            with self._ledger.reaching():
                page = await self._inputs([key])
            if not page:
                raise self._not_found(id)
            newest_first += page[0]
            key = page[1].decode()
        return newest_first[::-1]

    async def secret(self) -> str:
        """A secret that is made once, and that every gateway of this store shares."""
        with self._ledger.reaching():
            while not (secret := await self._redis.get(_SECRET)):
                await self._redis.setnx(_SECRET, secrets.token_urlsafe())
        return str(secret.decode())

    async def _pack(self, id: str) -> None:
        found = await super().read(id, "response")
        if found.version == FORMAT and found.state == "closed" and found.content:
            events = [event async for event in self.events_between(id, 0, found.events)]
            packed = await asyncio.to_thread(_packed, [found.content, *events])
            with self._ledger.reaching():
                await self._replace_with_packed(self._keys(id), [packed, len(events)])

    def _input_key(self, id: str) -> str:
        return f"gramway:response-input:{self._owner}:{id}"


def _packed(lines: list[bytes]) -> bytes:
    """Compress with xz. zlib would not do, since it finds no repeat that is over 32 kB away."""
    text = b"\n".join(lines)
    window = min(max(len(text), 4096), _LARGEST_WINDOW)
    quick = {"id": lzma.FILTER_LZMA2, "preset": 1, "dict_size": window}
    return lzma.compress(text, filters=[quick])


def _lines(packed: bytes) -> Iterator[bytes]:
    """Yield the packed lines, decompressing only as far as they are read."""
    with lzma.open(io.BytesIO(packed)) as file:
        for line in file:
            yield line.removesuffix(b"\n")
