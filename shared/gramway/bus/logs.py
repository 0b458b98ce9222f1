"""Records that any gateway can read: responses in `store`, and files and batches in `catalog`.

In format 1, a record is a Redis hash of `version`, `input` and `response`, and a list of events.
All but the version are JSON. `input` never changes, and `response` is the record's latest state. A
record that is still being written also has a `lease`, the time by which its writer must renew it.
If it has a `holder` too, only that holder may write.
"""

from collections.abc import Awaitable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import ClassVar, Literal, Self, cast

import msgspec
from redis.commands.core import AsyncScript

from gramway.bus.ledger import FUNCTIONS, Ledger
from gramway.errors import Code, GramwayError

LEASE_MS = 15_000
PAGE = 256

State = Literal["open", "lapsed", "closed"]
Field = Literal["input", "response", "cancelled", "packed"]

_PRELUDE = f"""{FUNCTIONS}
local record, events, LEASE = KEYS[1], KEYS[2], {LEASE_MS}

-- Tell the ledger what the record takes. While it is open, that is no less than it `reserved`.
local function account(needs)
  local reserved = tonumber(redis.call('HGET', record, 'reserved') or 0)
  charge(record, math.max(memory_of(record) + memory_of(events), reserved), needs)
  schedule(record)
end
"""
# The caller passes the number of the first event, so a repeated call appends nothing twice.
_APPEND = """
if redis.call('HEXISTS', record, 'lease') == 0 then return 0 end
if (redis.call('HGET', record, 'holder') or '') ~= ARGV[6] then return 0 end
local lifetime, first, response, closes = unpack(ARGV, 1, 4)
local added = cmsgpack.unpack(ARGV[5])
for i = math.max(redis.call('LLEN', events) - first, 0) + 1, #added do
  redis.call('RPUSH', events, added[i])
end
if response ~= '' then redis.call('HSET', record, 'response', response) end
if closes == '1' then redis.call('HDEL', record, 'lease', 'reserved')
else redis.call('HSET', record, 'lease', now + LEASE) end
for _, key in ipairs(KEYS) do redis.call('EXPIRE', key, lifetime) end
if #added > 0 or response ~= '' or closes == '1' then account() end
return 1
"""
_READ = """
local version, lease, count = unpack(redis.call('HMGET', record, 'version', 'lease', 'count'))
if not version then return nil end
local state = not lease and 'closed' or tonumber(lease) < now and 'lapsed' or 'open'
count = count and tonumber(count) or redis.call('LLEN', events)
return {version, state, count, ARGV[1] and redis.call('HGET', record, ARGV[1])}
"""
_DELETE = """
redis.call('DEL', record, events)
release(record)
"""


@dataclass(frozen=True)
class Stored:
    version: int
    state: State
    events: int  # How many events it has.
    content: bytes  # The field that was asked for.


class Logs:
    """Records of one kind, each with its lease and its log of events."""

    kind: ClassVar[str]  # The name of the kind, as it appears in their Redis keys.
    version: ClassVar[int]  # The format that is written. Earlier ones are read too.
    missing: ClassVar[tuple[Code, str]]  # The error for an unknown id, with {} for the id.

    def __init__(self, ledger: Ledger, lifetime: int) -> None:
        self._ledger, self._redis, self._lifetime = ledger, ledger.redis, lifetime
        self._owner = ""
        self._append, self._read = self._script(_APPEND), self._script(_READ)
        self._delete = self._script(_DELETE)

    def of(self, owner: str) -> Self:
        """The records as one API key sees them."""
        view = copy(self)
        view._owner = owner
        return view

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
        """Append events, and renew the lease or close the record. Size limits don't apply here.

        Returns False, and writes nothing, if the record is closed, gone or held by someone else.
        """
        packed = msgspec.msgpack.encode([event.decode() for event in events])
        with self._ledger.reaching():
            arguments = self._lifetime, first, response, int(closes), packed, holder
            return bool(await self._append(self._keys(id), arguments))

    async def read(self, id: str, field: Field | None) -> Stored:
        with self._ledger.reaching():
            found = await self._read(self._keys(id), [field] if field else [])
        if not found:
            raise self._not_found(id)
        version, state, events, *content = found
        if int(version) > self.version:
            message = f"A later release stored this {self.kind}, in format {int(version)}. Upgrade."
            raise GramwayError(Code.INTERNAL_ERROR, message)
        return Stored(int(version), state.decode(), events, b"".join(filter(None, content)))

    async def events(self, id: str, first: int) -> list[bytes]:
        """The next page of the list of events."""
        with self._ledger.reaching():
            page = self._redis.lrange(self._keys(id)[1], first, first + PAGE - 1)
            return await cast(Awaitable[list[bytes]], page)

    async def delete(self, id: str) -> None:
        with self._ledger.reaching():
            await self._delete(self._keys(id))

    def _not_found(self, id: str) -> GramwayError:
        code, message = self.missing
        return GramwayError(code, message.format(repr(id[:100])))

    def _script(self, body: str) -> AsyncScript:
        return self._redis.register_script(_PRELUDE + body)

    def _keys(self, id: str) -> list[str]:
        return [f"gramway:{self.kind}{suffix}:{self._owner}:{id}" for suffix in ("", "-events")]
