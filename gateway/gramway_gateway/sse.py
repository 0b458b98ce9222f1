"""Server-sent events, with comments or pings that keep a quiet stream open.

Litestar's own streams don't fit. Their comments have a `data:` line that breaks clients, and each
takes an extra task to notice that its client has left, which `lifetime` does already.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import msgspec
from litestar import Request, Response
from litestar.response.base import ASGIResponse
from litestar.types import Receive, Send

from gramway.errors import GramwayError
from gramway_gateway import errors, observing

KEEP_ALIVE = 10.0
_HEADERS = {"cache-control": "no-cache", "x-accel-buffering": "no"}
_COMMENT = b": keep-alive\n\n"
_PING = b'event: ping\ndata: {"type": "ping"}\n\n'  # Anthropic's API has an event for this.


class Named(NamedTuple):
    """An event with a name, and its JSON."""

    name: str
    data: bytes


class EventStream(Response[AsyncIterator[object]]):
    """Sends each item as an event: a string as it is, anything else as JSON. An error ends it."""

    def to_asgi_response(
        self, app: object, request: Request[Any, Any, Any], **_: object
    ) -> ASGIResponse:
        keep_alive = _PING if errors.is_for_messages(request.scope) else _COMMENT
        return _Sender(self.content, self.headers, keep_alive)


class _Sender(ASGIResponse):
    _should_set_content_length = False

    def __init__(
        self, items: AsyncIterator[object], headers: dict[str, str], keep_alive: bytes
    ) -> None:
        super().__init__(headers=headers | _HEADERS, media_type="text/event-stream")
        self._items, self._keep_alive = items, keep_alive
        self._last_sent = time.monotonic()
        self._keeping: asyncio.TimerHandle | asyncio.Task[None]

    async def send_body(self, send: Send, receive: Receive) -> None:
        self._check_silence_later(send)
        try:
            async for item in self._items:
                await self._send(send, _frame(item))
            last = b""
        except GramwayError as error:
            observing.current.get().error = error.code
            last = _frame(errors.body(error))
        finally:
            self._keeping.cancel()
        await send({"type": "http.response.body", "body": last, "more_body": False})

    async def _send(self, send: Send, body: bytes) -> None:
        self._last_sent = time.monotonic()
        await send({"type": "http.response.body", "body": body, "more_body": True})

    def _check_silence_later(self, send: Send) -> None:
        """Set a timer, which takes far less memory than a sleeping task."""

        def start() -> None:
            self._keeping = asyncio.create_task(self._break_silence(send))

        due_in = self._last_sent + KEEP_ALIVE - time.monotonic()
        self._keeping = asyncio.get_running_loop().call_later(due_in, start)

    async def _break_silence(self, send: Send) -> None:
        if time.monotonic() - self._last_sent >= KEEP_ALIVE:
            await self._send(send, self._keep_alive)
        self._check_silence_later(send)


def _frame(item: object) -> bytes:
    if isinstance(item, Named):
        return b"event: %b\ndata: %b\n\n" % (item.name.encode(), item.data)
    return b"data: %b\n\n" % (item.encode() if isinstance(item, str) else msgspec.json.encode(item))
