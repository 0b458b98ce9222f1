"""Count the memory that the store's records take, in total and for each owner, and limit it.

The counts are kept in the store's Redis, so all gateways share them. Redis tells nobody when a key
expires, so the ledger lists the records by expiry, and each gateway sweeps that list.

An entry may *need* another. A response needs its input, and that input needs the one before it in
the conversation. A key that is needed stays until the last entry that needs it has gone.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, Literal, get_args

from arq import ArqRedis
from redis import RedisError
from redis.commands.core import AsyncScript

from gramway.bus.connection import reaching, shortage
from gramway.errors import Code, GramwayError

Cause = Literal["store_limit", "key_limit", "memory", "disk"]

CHECK_EVERY, WARN_EVERY = 1.0, 60.0  # Seconds.

# The start of every script of the store. A record's key is gramway:KIND:OWNER:ID.
FUNCTIONS = """
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local ENTRIES, TOTALS = 'gramway:ledger', 'gramway:ledger-totals'
local EXPIRIES = 'gramway:ledger-expiries'
local DAY = 86400000
local OVERHEAD = 300  -- About what a key takes in the ledger and in its owner's list.

local function owner_of(key) return string.match(key, '^gramway:[^:]*:([^:]*)') end

local function total(name) return tonumber(redis.call('HGET', TOTALS, name) or 0) end

local function add_to_totals(key, bytes)
  for _, name in ipairs({'*', owner_of(key)}) do
    if redis.call('HINCRBY', TOTALS, name, bytes) <= 0 then redis.call('HDEL', TOTALS, name) end
  end
end

local function entry_of(key)
  local packed = key and redis.call('HGET', ENTRIES, key)
  return packed and cmsgpack.unpack(packed)
end

local function save(key, entry) redis.call('HSET', ENTRIES, key, cmsgpack.pack(entry)) end

local function memory_of(key) return redis.call('MEMORY', 'USAGE', key, 'SAMPLES', 0) or 0 end

-- Set what a key counts for. Only its first call can say what it needs.
local function charge(key, bytes, needs)
  local entry = entry_of(key)
  if not entry then
    entry = {bytes = 0, users = 0, needs = needs}
    local needed = entry_of(needs)
    if needed then
      needed.users = needed.users + 1
      save(needs, needed)
    end
  end
  add_to_totals(key, bytes + OVERHEAD - entry.bytes)
  entry.bytes = bytes + OVERHEAD
  save(key, entry)
end

-- Delete a record, and then each key that nothing else needs.
local function release(key)
  redis.call('ZREM', EXPIRIES, key)
  local entry = entry_of(key)
  while entry and entry.users == 0 do
    redis.call('DEL', key)
    redis.call('HDEL', ENTRIES, key)
    add_to_totals(key, -entry.bytes)
    key, entry = entry.needs, entry_of(entry.needs)
    if entry then
      entry.users = entry.users - 1
      save(key, entry)
    end
  end
end

local function extend(key, expiry)
  return redis.call('PEXPIRETIME', key) < expiry and redis.call('PEXPIREAT', key, expiry) == 1
end

-- Note when a record expires. What it needs also expires, later, in case no gateway sweeps then.
-- That time is a whole day, so that a long chain is walked only once a day.
local function schedule(key)
  local expiry = redis.call('PEXPIRETIME', key)
  local later = (math.floor(expiry / DAY) + 2) * DAY
  redis.call('ZADD', EXPIRIES, expiry, key)
  for _, own in ipairs({ENTRIES, TOTALS, EXPIRIES}) do extend(own, later) end
  local entry = entry_of(key)
  while entry and entry.needs and extend(entry.needs, later) do entry = entry_of(entry.needs) end
end

-- The limit that a new record would pass, if any. `Ledger.add` puts the limits last in ARGV.
local function limit_passed(key, bytes)
  local in_all, for_owner = tonumber(ARGV[#ARGV - 1]), tonumber(ARGV[#ARGV])
  local owner = owner_of(key)
  if owner ~= '' and total(owner) + bytes + OVERHEAD > for_owner then return 'key_limit' end
  if total('*') + bytes + OVERHEAD > in_all then return 'store_limit' end
end
"""
_SWEEP = """
local due = redis.call('ZRANGE', EXPIRIES, '-inf', now, 'BYSCORE', 'LIMIT', 0, 256)
for _, key in ipairs(due) do
  local expiry = redis.call('PEXPIRETIME', key)
  if expiry == -2 then release(key)
  else redis.call('ZADD', EXPIRIES, math.max(expiry, now + 1000), key) end
end
return {#due, total('*')}
"""

log = logging.getLogger(__name__)


class StoreFullError(GramwayError):
    def __init__(self, cause: Cause, message: str) -> None:
        own_fault = cause == "key_limit"
        super().__init__(Code.LIMIT_EXCEEDED if own_fault else Code.STORAGE_UNAVAILABLE, message)
        self.cause = cause


class Ledger:
    def __init__(
        self, redis: ArqRedis, limit: int, key_limit: int, folder: Path | None = None
    ) -> None:
        """The limits are in bytes. `folder` is where Redis writes, if that is known."""
        self.redis, self.limit = redis, limit
        self._key_limit, self._folder = key_limit, folder
        self._sweep = redis.register_script(FUNCTIONS + _SWEEP)
        self._quiet_until: dict[Cause, float] = {}
        self.refusals = Counter(dict.fromkeys(get_args(Cause), 0))  # By this gateway.
        self.used: int | None = None  # `used` and `fault` are as of the last check.
        self.fault: GramwayError | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        watching = asyncio.create_task(self._watch())
        try:
            yield
        finally:
            watching.cancel()
            await asyncio.wait([watching])
            await self.redis.connection_pool.disconnect()

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Wrap each use of the store in this, to turn a failure into an error with its cause."""
        with reaching("the store's Redis"):
            try:
                yield
            except RedisError as fault:
                if cause := shortage(fault):
                    raise self._full(cause) from None
                raise

    async def add(
        self,
        script: AsyncScript,
        keys: list[str],
        arguments: Sequence[Any],
        *,
        limited: bool = True,
    ) -> Any:
        """Run a script that makes a record.

        Raises `StoreFullError` if it reports a limit instead.
        """
        limits = (self.limit, self._key_limit) if limited else (2**62, 2**62)
        try:
            with self.reaching():
                result = await script(keys, [*arguments, *limits])
            if result in (b"store_limit", b"key_limit"):
                raise self._full(result.decode())
            return result
        except StoreFullError as error:
            self.refusals[error.cause] += 1
            if time.monotonic() >= self._quiet_until.get(error.cause, 0):
                self._quiet_until[error.cause] = time.monotonic() + WARN_EVERY
                log.warning("Something was not stored. %s", error)
            raise

    async def _watch(self) -> None:
        while True:
            try:
                await self._check()
                self.fault = None
            except GramwayError as error:
                self.fault = error
            await asyncio.sleep(CHECK_EVERY)

    async def _check(self) -> None:
        with self.reaching():
            swept = True
            while swept:
                swept, self.used = await self._sweep()
            # This changes nothing, since there is no such key. A full Redis refuses it anyway.
            await self.redis.set("gramway:never-set", "", xx=True)

    def _full(self, cause: Cause) -> StoreFullError:
        delete = "Delete stored responses or files"
        disk = "Free some space in the folder that its `dir` setting names."
        if self._folder:
            disk = f"Free some space for {self._folder}, or move it with --data-dir."
        messages = {
            "store_limit": f"The store has no room within its {self.limit:,} bytes. "
            f"{delete}, or raise --max-store-bytes.",
            "key_limit": f"This key has no room within its {self._key_limit:,} bytes of the store. "
            f"{delete}, or raise --key-store-bytes.",
            "memory": "The store's Redis is out of memory. "
            f"{delete}, or raise its `maxmemory` to twice --max-store-bytes.",
            "disk": f"The store's Redis can't write to its disk. {disk}",
        }
        return StoreFullError(cause, messages[cause])
