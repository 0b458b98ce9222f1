"""Tie a request's work to its connection.

Litestar doesn't tell a plain handler that the client has disconnected, and may never close a
stream's generator. So this middleware cancels the whole response when the client leaves, and closes
whatever it had opened.
"""

import asyncio
from contextlib import AsyncExitStack, suppress
from typing import Any

from litestar.types import ASGIApp, Receive, ReceiveMessage, Scope, Send

_KEY = "gramway.resources"


def resources(scope: Scope) -> AsyncExitStack:
    """What is entered here is closed when the response ends, however it ends."""
    stack: AsyncExitStack = scope["state"][_KEY]
    return stack


def until_disconnect(app: ASGIApp) -> ASGIApp:
    async def wrapped(scope: Any, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await app(scope, receive, send)
            return
        inbox: asyncio.Queue[ReceiveMessage] = asyncio.Queue(1)

        async def watch() -> None:
            while (message := await receive())["type"] != "http.disconnect":
                await inbox.put(message)
            connected.reschedule(0)

        async with AsyncExitStack() as stack:
            scope.setdefault("state", {})[_KEY] = stack
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as connected:  # It expires when the client leaves.
                    watching = asyncio.create_task(watch())
                    try:
                        await app(scope, inbox.get, send)
                    finally:
                        watching.cancel()

    return wrapped
