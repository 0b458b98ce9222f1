"""The records of files and batches. They have the layout that `logs` describes, and can be listed.

An owner's list is a sorted set of ids, and each id begins with its creation time. The unfinished
batches of all owners are in one set, where any gateway can find those whose lease has lapsed.
"""

import secrets
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

from gramway.bus.ledger import Ledger
from gramway.bus.logs import PAGE, Logs
from gramway.errors import BusyError, Code

FORMAT = 1

_UNFINISHED = "gramway:unfinished-batches"  # Each member is OWNER:ID.

# KEYS[3] is the owner's list. An expired record's id stays in it until a script comes across it.
_ADDING = f"""
local id, lifetime, input, response = unpack(ARGV, 1, 4)
local function outlast(key)
  if redis.call('TTL', key) < 2 * lifetime then redis.call('EXPIRE', key, 2 * lifetime) end
end
local limit = limit_passed(record, #input + #response)
local function add()
  local prefix = string.sub(record, 1, -#id - 1)
  for _, other in ipairs(redis.call('ZRANDMEMBER', KEYS[3], 4)) do
    if redis.call('EXISTS', prefix .. other) == 0 then redis.call('ZREM', KEYS[3], other) end
  end
  redis.call('HSET', record, 'version', {FORMAT}, 'input', input, 'response', response)
  redis.call('EXPIRE', record, lifetime)
  redis.call('ZADD', KEYS[3], 0, id)
  outlast(KEYS[3])
  account()
end
"""
_ADD_FILE = f"{_ADDING}return limit or add()"
_ADD_BATCH = f"""{_ADDING}
local owner, holder, most = unpack(ARGV, 5, 7)
if redis.call('EXISTS', record) == 1 then return 1 end
if limit then return limit end
local count = 0
for _, member in ipairs(redis.call('SMEMBERS', '{_UNFINISHED}')) do
  if string.match(member, '^[^:]*') == owner then
    count = count + redis.call('HEXISTS', 'gramway:batch:' .. member, 'lease')
  end
end
if count >= tonumber(most) then return 0 end
add()
redis.call('HSET', record, 'holder', holder, 'lease', now + LEASE)
redis.call('SADD', '{_UNFINISHED}', owner .. ':' .. id)
outlast('{_UNFINISHED}')
return 1
"""
# This is called with an empty id, so `record` is the prefix of every record's key.
_LIST = f"""
local found = {{}}
for _, id in ipairs(redis.call('ZRANGE', KEYS[3], unpack(ARGV))) do
  local fields = redis.call('HMGET', record .. id, 'version', 'response', 'cancelled')
  if not fields[1] then redis.call('ZREM', KEYS[3], id) end
  found[#found + 1] = {{id, fields[1] == '{FORMAT}' and fields[2] or '', fields[3] or ''}}
end
return found
"""
_TAKE_OVER = f"""
for _, member in ipairs(redis.call('SMEMBERS', '{_UNFINISHED}')) do
  local key = 'gramway:batch:' .. member
  local version, lease = unpack(redis.call('HMGET', key, 'version', 'lease'))
  if not lease then
    redis.call('SREM', '{_UNFINISHED}', member)
  elseif version == '{FORMAT}' and tonumber(lease) < now then
    redis.call('HSET', key, 'holder', ARGV[1], 'lease', now + LEASE)
    return member
  end
end
"""
_HAND_OVER = """
local holder, lease = unpack(redis.call('HMGET', record, 'holder', 'lease'))
if lease and holder == ARGV[1] then redis.call('HSET', record, 'lease', 0) end
"""
_CANCEL = """
if redis.call('HEXISTS', record, 'lease') == 1 then
  redis.call('HSETNX', record, 'cancelled', time[1])
end
"""


class Listed(NamedTuple):
    response: bytes
    cancelled: bytes  # When the batch was cancelled, or empty if it was not.


class Hold(NamedTuple):
    """The right to run a batch, for as long as its lease is renewed."""

    owner: str
    id: str
    holder: str


def new_id(prefix: str) -> str:
    return f"{prefix}{time.time_ns() // 1000:014x}{secrets.token_hex(9)}"


class _Catalog(Logs):
    version = FORMAT

    def __init__(self, ledger: Ledger, lifetime: int) -> None:
        super().__init__(ledger, lifetime)
        self._list = self._script(_LIST)

    async def listed(self, after: str | None, *, newest_first: bool) -> AsyncIterator[Listed]:
        """List the records after the id `after`.

        It need not exist, so callers can delete as they page.
        """
        start, end, order = ("+", "-", ["REV"]) if newest_first else ("-", "+", [])
        while True:
            first = f"({after}" if after else start
            bounds = [first, end, "BYLEX", *order, "LIMIT", "0", str(PAGE)]
            with self._ledger.reaching():
                page = await self._list(self._with_list(""), bounds)
            for _, response, cancelled in page:
                if response:
                    yield Listed(response, cancelled)
            if len(page) < PAGE:
                return
            after = page[-1][0].decode()

    def _with_list(self, id: str) -> list[str]:
        return [*self._keys(id), f"gramway:{self.kind}-list:{self._owner}"]


class Files(_Catalog):
    kind = "file"
    missing = Code.FILE_NOT_FOUND, "There is no file {}. It may have expired, or been deleted."

    def __init__(self, ledger: Ledger, lifetime: int) -> None:
        super().__init__(ledger, lifetime)
        self._add = self._script(_ADD_FILE)

    async def create(
        self, id: str, input: bytes, response: bytes, lifetime: int, *, limited: bool = True
    ) -> None:
        """With `limited=False`, the record is made even if the store is full."""
        arguments = id, lifetime, input, response
        await self._ledger.add(self._add, self._with_list(id), arguments, limited=limited)


class Batches(_Catalog):
    kind = "batch"
    missing = Code.BATCH_NOT_FOUND, "There is no batch {}. It may be older than --file-lifetime."

    def __init__(self, ledger: Ledger, lifetime: int) -> None:
        super().__init__(ledger, lifetime)
        self._add, self._cancel = self._script(_ADD_BATCH), self._script(_CANCEL)
        self._take_over, self._hand_over = self._script(_TAKE_OVER), self._script(_HAND_OVER)

    async def create(self, id: str, input: bytes, response: bytes, most_open: int) -> Hold:
        hold = Hold(self._owner, id, secrets.token_hex(6))
        arguments = id, self._lifetime, input, response, hold.owner, hold.holder, most_open
        if await self._ledger.add(self._add, self._with_list(id), arguments):
            return hold
        message = f"This key has {most_open} unfinished batches (--max-open-batches). Wait for one."
        raise BusyError(Code.RATE_LIMIT_EXCEEDED, message, 60)

    async def take_over(self) -> Hold | None:
        """Take the lease of any owner's batch whose lease has lapsed, if there is one."""
        holder = secrets.token_hex(6)
        with self._ledger.reaching():
            if not (member := await self._take_over(args=[holder])):
                return None
        owner, _, id = member.decode().partition(":")
        return Hold(owner, id, holder)

    async def hand_over(self, hold: Hold) -> None:
        """Give up the lease, so that another gateway can take the batch over at once."""
        with self._ledger.reaching():
            await self._hand_over(self._keys(hold.id), [hold.holder])

    async def cancel(self, id: str) -> None:
        """Set the field `cancelled`, which tells the gateway that runs the batch to stop it."""
        with self._ledger.reaching():
            await self._cancel(self._keys(id))
