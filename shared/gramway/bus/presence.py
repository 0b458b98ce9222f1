"""Notice at once that a process has died, from its closed connection to Redis.

Each gateway and each worker subscribes to a channel of its own, and Redis counts a channel's
subscribers. A channel with none means that its process is dead.

But connections also close when Redis itself fails, and leases lapse during an outage. Two rules
prevent false alarms. A process doesn't judge others if its own subscription broke recently. And
just after an outage, nobody is judged dead and no lease counts as lapsed.
"""

import asyncio
import math
import time
from collections.abc import Callable

from arq import ArqRedis

from gramway.bus.connection import TIMEOUT, listen

# If no process reached Redis for this long, it was down. Every process calls more often than this.
GAP_MS = 1_500
DOUBT_MS = 3_000  # How long processes then have to reconnect, before they are judged again.
SETTLING = 2.0  # The same grace, in seconds, after this process has had to subscribe again.

# `witness` is the caller's own channel, or empty if its subscription is too new to trust.
PRESENCE = f"""
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function worker_key(id) return 'gramway:worker:' .. id end
local subscribed = {{}}
local function listens(channel)
  subscribed[channel] = subscribed[channel] or redis.call('PUBSUB', 'NUMSUB', channel)[2]
  return subscribed[channel] > 0
end
local function is_serving(id)
  return listens(worker_key(id)) and redis.call('EXISTS', worker_key(id)) == 1
end
-- Returns whether leases count, and a function that says whether a channel's owner has died.
local function take_stock(witness)
  local last = tonumber(redis.call('SET', 'gramway:pulse', now, 'PX', 60000, 'GET'))
  if last and now - last > {GAP_MS} then redis.call('SET', 'gramway:doubt', 1, 'PX', {DOUBT_MS}) end
  local is_calm = redis.call('EXISTS', 'gramway:doubt') == 0
  local can_tell = is_calm and listens(witness)
  return is_calm, function(channel) return can_tell and not listens(channel) end
end
"""


class Presence:
    """A process's own subscription."""

    def __init__(self, redis: ArqRedis, channel: str) -> None:
        self._redis, self.channel = redis, channel
        self._has_subscribed = asyncio.Event()  # Set at the first subscription, and never cleared.
        self._steady_from = math.inf

    @property
    def witness(self) -> str:
        """This process's channel, or "" while it should not judge whether others are alive."""
        return self.channel if time.monotonic() >= self._steady_from else ""

    async def hold(self, hear: Callable[[bytes], None] = lambda _: None) -> None:
        await listen(self._redis, self.channel, hear, self._note_subscription)

    async def established(self) -> None:
        """Wait for the first subscription. Until then, other processes take this one for dead."""
        if not self._has_subscribed.is_set():
            async with asyncio.timeout(TIMEOUT):
                # If Redis is out of reach, or this user may not use channels, this says why.
                await self._redis.publish(f"{self.channel}:check", "")
                await self._has_subscribed.wait()

    def _note_subscription(self, is_subscribed: bool) -> None:
        if is_subscribed:
            self._steady_from = time.monotonic() + SETTLING * self._has_subscribed.is_set()
            self._has_subscribed.set()
        else:
            self._steady_from = math.inf
