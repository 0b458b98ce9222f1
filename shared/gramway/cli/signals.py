"""Run until a signal."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import uvloop

STOPPING = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def until_signal(work: Callable[[asyncio.Event], Coroutine[Any, Any, None]]) -> bool:
    """Run `work`. The first signal sets the event that it is given, and the second cancels it.

    Returns whether a signal came. If none did, the default handlers are restored.
    """
    loop, stop = uvloop.new_event_loop(), asyncio.Event()
    task = loop.create_task(work(stop))

    def heed() -> None:
        if stop.is_set() and not task.cancelling():
            task.cancel()
        stop.set()

    for number in STOPPING:
        loop.add_signal_handler(number, heed)
    with suppress(asyncio.CancelledError):
        loop.run_until_complete(task)
    if not stop.is_set():
        for number in STOPPING:
            signal.signal(number, signal.SIG_DFL)
    return stop.is_set()
