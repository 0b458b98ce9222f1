"""Run blocking work on a thread, and let it find out that its caller no longer waits."""

import asyncio
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


class CancelledWorkError(Exception):
    """Ends work whose result nobody will read."""


async def on_thread(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Like `asyncio.to_thread`, but once the caller is cancelled, `stop_if_cancelled` raises."""
    _cancelled.set(cancelled := threading.Event())
    try:
        return await asyncio.to_thread(function, *arguments)
    finally:
        cancelled.set()


def stop_if_cancelled() -> None:
    if (cancelled := _cancelled.get()) and cancelled.is_set():
        raise CancelledWorkError
