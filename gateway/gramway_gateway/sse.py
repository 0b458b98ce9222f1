"""Server-sent events, with comments or pings that keep a quiet stream open."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import msgspec
from litestar.response import Stream
from litestar.types import ASGIApp, Receive, Send

from gramway.errors import GramwayError
from gramway_gateway import errors, observing

KEEP_ALIVE = 10.0
_TYPE = "text/event-stream"
_COMMENT = b": keep-alive\n\n"
_PING = b'event: ping\ndata: {"type": "ping"}\n\n'  # Anthropic's API has an event for this.


class Named(NamedTuple):
    """An event with a name, and its JSON."""

    name: str
    data: bytes


def stream(items: AsyncIterator[object], headers: dict[str, str]) -> Stream:
    """Send each item as an event: a string as it is, anything else as JSON. An error ends it."""
    headers = headers | {"cache-control": "no-cache", "x-accel-buffering": "no"}
    return Stream(_events(items), media_type=_TYPE, headers=headers)


def keeping_alive(app: ASGIApp) -> ASGIApp:
    """Middleware that sends keep-alives.

    Litestar's comments have a `data:` line that breaks clients.
    """

    async def wrapped(scope: Any, receive: Receive, send: Send) -> None:
        sent, keeping = 0.0, None

        async def keep() -> None:
            body = _PING if errors.is_for_messages(scope) else _COMMENT
            while True:
                if (quiet := time.monotonic() - sent) >= KEEP_ALIVE:
                    await note({"type": "http.response.body", "body": body, "more_body": True})
                else:
                    await asyncio.sleep(KEEP_ALIVE - quiet)

        async def note(message: Any) -> None:
            nonlocal sent, keeping
            sent = time.monotonic()
            if keeping and not message.get("more_body"):
                keeping.cancel()
            await send(message)
            content_type = dict(message.get("headers", ())).get(b"content-type", b"")
            if content_type.startswith(_TYPE.encode()):
                keeping = asyncio.create_task(keep())

        try:
            await app(scope, receive, note)
        finally:
            if keeping:
                keeping.cancel()

    return wrapped


async def _events(items: AsyncIterator[object]) -> AsyncIterator[bytes]:
    try:
        async for item in items:
            yield _frame(item)
    except GramwayError as error:
        observing.current.get().error = error.code
        yield _frame(errors.body(error))


def _frame(item: object) -> bytes:
    if isinstance(item, Named):
        return b"event: %b\ndata: %b\n\n" % (item.name.encode(), item.data)
    return b"data: %b\n\n" % (item.encode() if isinstance(item, str) else msgspec.json.encode(item))
