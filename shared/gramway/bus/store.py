"""Records that any gateway can read: stored responses here, and files and batches in `catalog`.

Format 1 is a hash of `version`, `input` and `response`, beside a list of events. All but the
version are JSON. `input` never changes, and `response` is the record's latest state. A record that
is being written also has a `lease`. If it has a `holder` too, only that holder may write.
"""

import secrets
from collections.abc import Awaitable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import ClassVar, Literal, Self, cast

import msgspec
from arq import ArqRedis
from redis.commands.core import AsyncScript

from gramway.bus.connection import reaching
from gramway.errors import Code, GramwayError

FORMAT = 1
LEASE_MS = 15_000
PAGE = 256

ResponseStatus = Literal["open", "lapsed", "closed"]
Field = Literal["input", "response", "cancelled"]

_PRELUDE = f"""
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local record, events, LEASE = KEYS[1], KEYS[2], {LEASE_MS}
"""
_CREATE = f"""
redis.call('HSET', record, 'version', {FORMAT}, 'input', ARGV[2], 'response', ARGV[3],
  'lease', now + LEASE)
redis.call('EXPIRE', record, ARGV[1])
"""
# The events come with the number of the first, so sending them twice appends them once.
_APPEND = """
if redis.call('HEXISTS', record, 'lease') == 0 then return 0 end
if (redis.call('HGET', record, 'holder') or '') ~= ARGV[6] then return 0 end
local lifetime, first, response, closes = unpack(ARGV, 1, 4)
local added = cmsgpack.unpack(ARGV[5])
for i = math.max(redis.call('LLEN', events) - first, 0) + 1, #added do
  redis.call('RPUSH', events, added[i])
end
if response ~= '' then redis.call('HSET', record, 'response', response) end
if closes == '1' then redis.call('HDEL', record, 'lease')
else redis.call('HSET', record, 'lease', now + LEASE) end
for _, key in ipairs(KEYS) do redis.call('EXPIRE', key, lifetime) end
return 1
"""
_READ = """
local version, lease = unpack(redis.call('HMGET', record, 'version', 'lease'))
if not version then return nil end
local state = not lease and 'closed' or tonumber(lease) < now and 'lapsed' or 'open'
return {version, state, redis.call('LLEN', events), ARGV[1] and redis.call('HGET', record, ARGV[1])}
"""


@dataclass(frozen=True)
class Stored:
    state: ResponseStatus
    events: int  # How many there are.
    content: bytes  # The field that was asked for.


class Logs:
    """Records of one kind, each with its lease and its log of events."""

    kind: ClassVar[str]  # A part of their keys.
    missing: ClassVar[tuple[Code, str]]  # The error for an unknown id, with {} for the id.

    def __init__(self, redis: ArqRedis, lifetime: int) -> None:
        self._redis, self._lifetime = redis, lifetime
        self._owner = ""
        self._append, self._read = self._script(_APPEND), self._script(_READ)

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
        """Renew the lease, or close the record.

        False, with nothing written, if the record is closed, gone or another holder's.
        """
        packed = msgspec.msgpack.encode([event.decode() for event in events])
        with reaching():
            arguments = self._lifetime, first, response, int(closes), packed, holder
            return bool(await self._append(self._keys(id), arguments))

    async def read(self, id: str, field: Field | None) -> Stored:
        with reaching():
            found = await self._read(self._keys(id), [field] if field else [])
        if not found:
            code, message = self.missing
            raise GramwayError(code, message.format(repr(id[:100])))
        version, state, events, *content = found
        if int(version) != FORMAT:
            message = f"A later release stored this {self.kind}, in format {int(version)}. Upgrade."
            raise GramwayError(Code.INTERNAL_ERROR, message)
        return Stored(state.decode(), events, b"".join(filter(None, content)))

    async def events(self, id: str, first: int) -> list[bytes]:
        """The next page of events."""
        with reaching():
            page = self._redis.lrange(self._keys(id)[1], first, first + PAGE - 1)
            return await cast(Awaitable[list[bytes]], page)

    async def delete(self, id: str) -> None:
        with reaching():
            await self._redis.delete(*self._keys(id))

    def _script(self, body: str) -> AsyncScript:
        return self._redis.register_script(_PRELUDE + body)

    def _keys(self, id: str) -> list[str]:
        return [f"gramway:{self.kind}{suffix}:{self._owner}:{id}" for suffix in ("", "-events")]


class Store(Logs):
    """Stored responses, in the API's own shapes."""

    kind = "response"
    missing = (
        Code.RESPONSE_NOT_FOUND,
        "There is no stored response {}. It was made with store: false, "
        "or has been deleted, or is older than --response-lifetime.",
    )

    def __init__(self, redis: ArqRedis, lifetime: int) -> None:
        super().__init__(redis, lifetime)
        self._create = self._script(_CREATE)

    async def create(self, id: str, input: bytes, response: bytes) -> None:
        with reaching():
            await self._create(self._keys(id), [self._lifetime, input, response])

    async def secret(self) -> str:
        """A secret that is made once, and that every gateway of this store shares."""
        with reaching():
            await self._redis.setnx("gramway:replay-key", secrets.token_urlsafe())
            return str((await self._redis.get("gramway:replay-key")).decode())

    async def aclose(self) -> None:
        await self._redis.connection_pool.disconnect()
