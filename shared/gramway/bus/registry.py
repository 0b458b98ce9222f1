"""The live workers, and what each serves."""

from contextlib import suppress

import msgspec
from arq import ArqRedis

from gramway import protocol
from gramway.bus.connection import EVEN_IF_FULL
from gramway.bus.presence import PRESENCE, Presence
from gramway.errors import GramwayError, SetupError
from gramway.protocol import WorkerInfo

LIFETIME_MS = 5_000
ROLL_CALL_MS = 600  # A gateway counts as alive for this long after each `call_roll`.

_INDEX = "gramway:workers"
# A worker's key is also the name of its channel.
_LIVING = f"""{EVEN_IF_FULL}
{PRESENCE}
local _, has_died = take_stock(ARGV[1])
local living = {{}}
for _, key in ipairs(redis.call('SMEMBERS', KEYS[1])) do
  if redis.call('EXISTS', key) == 0 then
    redis.call('SREM', KEYS[1], key)
  elseif not has_died(key) then
    living[#living + 1] = key
  end
end
"""
_ANNOUNCE = f"""{_LIVING}
local info, model, fingerprint, seconds_per_token = unpack(ARGV, 2)
for _, key in ipairs(living) do
  local other = redis.call('HMGET', key, 'info', 'model', 'fingerprint')
  if other[2] == model and other[3] ~= fingerprint then return other[1] end
end
redis.call('HSET', KEYS[2], 'info', info, 'model', model, 'fingerprint', fingerprint,
  'seconds_per_token', seconds_per_token)
redis.call('SADD', KEYS[1], KEYS[2])
for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, {LIFETIME_MS}) end
"""
_LIST = f"""{_LIVING}
for i, key in ipairs(living) do living[i] = redis.call('HGET', key, 'info') end
return living
"""
_ROLL_CALL = f"""{_LIVING}
redis.call('SET', KEYS[2], 1, 'PX', {ROLL_CALL_MS})
return living
"""


class Registry:
    def __init__(self, redis: ArqRedis, presence: Presence) -> None:
        self._redis, self._presence = redis, presence
        scripts = map(redis.register_script, (_ANNOUNCE, _LIST, _ROLL_CALL))
        self._announce, self._list, self._roll_call = scripts

    async def announce(self, worker: WorkerInfo) -> None:
        """List a worker for `LIFETIME_MS`, unless its name is served with another fingerprint."""
        fields = protocol.encode(worker), worker.model, protocol.encode(worker.fingerprint)
        arguments = self._presence.witness, *fields, worker.load.seconds_per_token
        if rival := await self._announce([_INDEX, key_of(worker)], arguments):
            if not protocol.has_our_version(rival):
                raise SetupError(
                    f"{worker.model} is served in another protocol version. Stop that first."
                )
            raise SetupError(_mismatch(worker, protocol.decode(rival, protocol.WORKERS)))

    async def withdraw(self, worker: WorkerInfo) -> None:
        await self._redis.delete(key_of(worker))

    async def call_roll(self) -> set[bytes]:
        """The keys of the live workers. It is quick, for a gateway to call often."""
        return set(
            await self._roll_call([_INDEX, self._presence.channel], [self._presence.witness])
        )

    async def workers(self) -> list[WorkerInfo]:
        """The live workers, except those whose description this release can't decode."""
        found = []
        for data in await self._list([_INDEX], [self._presence.witness]):
            with suppress(GramwayError, msgspec.DecodeError):
                found.append(protocol.decode(data, protocol.WORKERS))
        return sorted(found, key=lambda worker: (worker.started, worker.id))


def key_of(worker: WorkerInfo) -> str:
    return f"gramway:worker:{worker.id}"


def _mismatch(worker: WorkerInfo, rival: WorkerInfo) -> str:
    same_vocabulary = worker.fingerprint.vocabulary == rival.fingerprint.vocabulary
    return (
        f"{worker.model} is already served by {rival.origin.backend} from {rival.description}, "
        f"whose {'chat template' if same_vocabulary else 'vocabulary'} differs from this model's. "
        "Stop those workers, or give this one another --served-name."
    )
