"""Apply an API key's limits to a request that has no job yet, as while its images download."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from uuid import uuid4

from arq import ArqRedis

from gramway.bus import scripts
from gramway.bus.connection import FAULTS, reaching
from gramway.bus.records import busy
from gramway.dispatch import Caller

RENEW_SECONDS = scripts.LIFETIME_MS / 1000 / 3


@asynccontextmanager
async def admitted(redis: ArqRedis, caller: Caller) -> AsyncIterator[None]:
    if not (caller.rate or caller.concurrency):
        yield
        return
    id, admit = uuid4().hex, redis.register_script(scripts.ADMIT)

    async def renew() -> None:
        while True:
            await asyncio.sleep(RENEW_SECONDS)
            with suppress(*FAULTS):
                await admit(args=[id, caller.owner, 0, 0])

    with reaching():
        if refusal := await admit(args=[id, caller.owner, caller.concurrency, caller.rate]):
            raise busy(refusal, caller)
    renewing = asyncio.create_task(renew())
    try:
        yield
    finally:
        renewing.cancel()
        with suppress(*FAULTS):  # If this fails, the entry expires.
            await redis.zrem(f"gramway:open:{caller.owner}", id)
