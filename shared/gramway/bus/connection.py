"""Connect to Redis, and listen to its channels."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec
from arq import ArqRedis
from redis import RedisError
from redis.asyncio import ConnectionPool
from redis.asyncio.client import Pipeline
from redis.asyncio.connection import AbstractConnection, parse_url
from redis.asyncio.sentinel import Sentinel, SentinelConnectionPool
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import OutOfMemoryError

from gramway.errors import Code, GramwayError, SetupError

TIMEOUT = 4.0
RETRY = 0.5
AT_ONCE = 64  # The most commands in flight, each of which takes a connection.
KEPT, IDLE = 4, 10.0  # `IDLE` seconds after a burst, all but `KEPT` idle connections are closed.
FAULTS = (RedisError, OSError)

_OPTIONS: dict[str, Any] = {
    # No socket_timeout: it makes redis-py use wait_for, which can swallow a cancellation.
    "socket_connect_timeout": TIMEOUT,
}

# Open jobs must be able to end even when Redis is full, so only the scripts that admit a request go
# without this flag.
EVEN_IF_FULL = "#!lua flags=allow-oom"

# Runs commands atomically, even on a full Redis. Each is given as a count and that many words.
_TRANSACTION = f"""{EVEN_IF_FULL}
local replies, at = {{}}, 1
while at <= #ARGV do
  local last = at + ARGV[at]
  replies[#replies + 1] = redis.call(unpack(ARGV, at + 1, last))
  at = last + 1
end
return replies
"""


class _Pipeline(Pipeline):
    """arq's transactions. They have the same limit on time as any command, and ignore `maxmemory`.

    arq needs them to start a job. If a full Redis refused them, the waiting jobs that fill it could
    never run and free its memory.
    """

    def __init__(self, redis: ArqRedis, transaction: bool, shard_hint: str | None) -> None:
        super().__init__(redis.connection_pool, redis.response_callbacks, transaction, shard_hint)
        self._redis = redis

    async def immediate_execute_command(self, *arguments: Any, **options: Any) -> Any:
        async with asyncio.timeout(TIMEOUT):
            return await super().immediate_execute_command(*arguments, **options)  # type: ignore[no-untyped-call]

    async def execute(self, raise_on_error: bool = True) -> Any:
        words = [word for command, _ in self.command_stack for word in (len(command), *command)]
        try:
            async with asyncio.timeout(TIMEOUT):
                return await super().execute(raise_on_error)
        except OutOfMemoryError:
            # A script ignores WATCH, so two workers may start one job. Only one can then claim it.
            return await self._redis.execute_command("EVAL", _TRANSACTION, 0, *words)  # type: ignore[no-untyped-call]

    async def reset(self) -> None:
        try:
            async with asyncio.timeout(TIMEOUT):
                await super().reset()  # type: ignore[no-untyped-call]
        finally:  # If UNWATCH failed, the connection is closed, but is not yet back in the pool.
            self.watching = False
            await super().reset()  # type: ignore[no-untyped-call]


class _Redis(ArqRedis):
    """No command waits for ever on a Redis that has gone silent."""

    def __init__(self, pool: ConnectionPool) -> None:
        super().__init__(pool, msgspec.msgpack.encode, msgspec.msgpack.decode)
        # redis-py 5 holds this lock while it connects, so a burst would connect one at a time, and
        # its last commands would time out. The rest of what the lock guards has no `await`, so it
        # is safe without.
        pool._lock = nullcontext()  # type: ignore[assignment]
        self._room = asyncio.Semaphore(AT_ONCE)
        self._trimming: asyncio.Task[None] | None = None

    async def execute_command(self, *arguments: Any, **options: Any) -> Any:
        send = partial(super().execute_command, *arguments, **options)
        async with asyncio.timeout(TIMEOUT), self._room:
            try:
                return await send()
            except RedisConnectionError:
                # A pooled connection may learn that it was dropped only when it is next used.
                # So every command of ours must be safe to run twice.
                return await send()
            finally:
                if not self._trimming and len(self._idle_connections) > KEPT:
                    self._trimming = asyncio.create_task(self._trim())

    def pipeline(self, transaction: bool = True, shard_hint: str | None = None) -> Pipeline:
        return _Pipeline(self, transaction, shard_hint)

    @property
    def _idle_connections(self) -> list[AbstractConnection]:
        """Least recently used first. redis-py has no public way to close only some connections."""
        return self.connection_pool._available_connections

    async def _trim(self) -> None:
        await asyncio.sleep(IDLE)
        while len(idle := self._idle_connections) > KEPT:
            await idle.pop(0).disconnect(nowait=True)
        self._trimming = None


def connect(url: str) -> ArqRedis:
    try:
        if urlsplit(url).scheme.endswith("+sentinel"):
            return _Redis(_through_sentinels(url))
        return _Redis(ConnectionPool.from_url(url, **_OPTIONS))
    except ValueError:
        raise SetupError(
            "Redis is named by a URL: redis://host:6379, rediss://..., unix:///path or "
            "redis+sentinel://host:26379,host:26379/name. Percent-encode a password's symbols."
        ) from None


def _through_sentinels(url: str) -> ConnectionPool:
    parts = urlsplit(url)
    credentials, _, hosts = parts.netloc.rpartition("@")
    name, _, database = parts.path.strip("/").partition("/")
    scheme = parts.scheme.removesuffix("+sentinel")
    if not name:
        raise ValueError
    found: list[dict[str, Any]] = [
        dict(parse_url(f"{scheme}://{credentials}@{host}/{database}?{parts.query}"))
        for host in hosts.split(",")
    ]
    addresses = [(each.pop("host", "localhost"), each.pop("port", 26379)) for each in found]
    options = found[0]
    options["ssl"] = options.pop("connection_class", None) is not None
    own = {key: options.pop(f"sentinel_{key}", None) for key in ("username", "password")}
    own |= {key: value for key, value in options.items() if key.startswith("ssl")}
    sentinels = Sentinel(addresses, sentinel_kwargs=own | {"socket_timeout": RETRY})  # type: ignore[no-untyped-call]
    return SentinelConnectionPool(name, sentinels, **options, **_OPTIONS)  # type: ignore[no-untyped-call]


def shortage(fault: Exception) -> Literal["memory", "disk"] | None:
    """What Redis lacks, if that is why it refused a write."""
    if isinstance(fault, OutOfMemoryError):
        return "memory"
    return "disk" if "MISCONF " in str(fault) else None


def reason(fault: Exception) -> str:
    """Describe a fault without quoting the command. redis-py's own text holds no password."""
    match shortage(fault):
        case "memory":
            return "its memory is full. Raise its `maxmemory`, or lower --max-queue-bytes"
        case "disk":
            return "it can't write to the folder that its `dir` setting names. Free some space"
    return str(fault).partition(" : ")[0].rstrip(".")[:200] or "it does not answer"


@contextmanager
def reaching(name: str = "Redis") -> Iterator[None]:
    """Turn a failure to use Redis into a `GramwayError` that names the cause."""
    try:
        yield
    except FAULTS as fault:
        message = f"The gateway can't use {name}: {reason(fault)}. Try again shortly."
        raise GramwayError(Code.QUEUE_UNAVAILABLE, message) from None


async def listen(
    redis: ArqRedis,
    channel: str,
    hear: Callable[[bytes], None],
    on_change: Callable[[bool], None] = lambda _: None,
) -> None:
    """Call `hear` with each message on a channel, reconnecting for ever. Messages may be lost.

    `on_change` is called with True on subscribing, and with False on losing the subscription.
    """
    while True:
        began = time.monotonic()
        with suppress(*FAULTS):
            async with redis.pubsub() as pubsub:
                async with asyncio.timeout(TIMEOUT):
                    await pubsub.subscribe(channel)
                awaits_pong = False
                while True:
                    message = await pubsub.get_message(timeout=TIMEOUT)
                    if not message and awaits_pong:
                        break  # The connection is dead.
                    awaits_pong = not message
                    if not message:
                        await pubsub.ping()
                    elif message["type"] == "message":
                        hear(message["data"])
                    elif message["type"] == "subscribe":
                        on_change(True)
        on_change(False)
        # After a subscription that lasted, retry at once, since a process without one looks dead.
        await asyncio.sleep(began + RETRY - time.monotonic())
