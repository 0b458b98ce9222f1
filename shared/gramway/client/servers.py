"""Where the Python API sends a request: to this process, or to a gateway over HTTP."""

import json
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import httpx
import msgspec

from gramway.errors import BusyError, Code, GramwayError, SetupError
from gramway.names import server_url

if TYPE_CHECKING:
    from gramway.worker.local import Local

CHAT, DECIDE = "/v1/chat/completions", "/v1/systemone"

# A request may wait a long time in the queue, so there is no read timeout. Instead, TCP keepalive
# drops a connection once the other host has been silent for a minute.
_TCP_OPTIONS = {
    "TCP_KEEPIDLE": 30,
    "TCP_KEEPALIVE": 30,  # The name of TCP_KEEPIDLE on macOS.
    "TCP_KEEPINTVL": 10,
    "TCP_KEEPCNT": 3,
    "TCP_USER_TIMEOUT": 60_000,  # On Linux, for a host that dies while a request is being sent.
}


class Answered(NamedTuple):
    json: Any
    headers: Mapping[str, str]


class Server(Protocol):
    async def post(self, path: str, body: bytes) -> Answered:
        """Raises a `GramwayError` if the request is refused or fails."""

    async def slots(self) -> int:
        """How many answers it can write at once."""


class InProcess:
    def __init__(self, local: "Local") -> None:
        self._local = local

    @staticmethod
    @asynccontextmanager
    async def running(local: "Local") -> AsyncIterator[Server]:
        async with local.running():
            yield InProcess(local)

    async def post(self, path: str, body: bytes) -> Answered:
        from gramway_gateway import chat, decisions
        from gramway_gateway.decisions.typesafe import SystemOneRequest
        from gramway_gateway.exchange import Exchange

        async with AsyncExitStack() as held:
            exchange = Exchange(self._local, held)
            if path == DECIDE:
                reply = await decisions.answer(exchange, body, SystemOneRequest)
            else:
                reply = await chat.answer(exchange, body)
        return Answered(json.loads(msgspec.json.encode(reply.body)), reply.headers)

    async def slots(self) -> int:
        return self._local.live[0].slots


class OverHttp:
    def __init__(self, http: httpx.AsyncClient) -> None:
        self._http = http

    @staticmethod
    @asynccontextmanager
    async def running(url: str, api_key: str | None) -> AsyncIterator[Server]:
        headers = {"content-type": "application/json"}
        headers |= {"authorization": f"Bearer {api_key}"} if api_key else {}
        timeout = httpx.Timeout(None, connect=10)
        # The gateway closes a connection after 5 idle seconds, so expire ours well before.
        limits = httpx.Limits(keepalive_expiry=2)
        try:
            http = httpx.AsyncClient(
                base_url=server_url(url), headers=headers, timeout=timeout, limits=limits
            )
        except httpx.InvalidURL as error:
            raise SetupError(f"{url} is not a URL. {error}") from None
        except UnicodeEncodeError:
            raise SetupError("An API key can have only ASCII characters.") from None
        async with http:
            yield OverHttp(http)

    async def post(self, path: str, body: bytes) -> Answered:
        return await self._request("POST", path, body)

    async def slots(self) -> int:
        workers = (await self._request("GET", "/v1/status", None)).json["workers"]
        if not workers:
            raise GramwayError(Code.NO_WORKER, "No worker is serving a model. Start one.")
        return sum(int(worker["slots"]) for worker in workers)

    async def _request(self, method: str, path: str, body: bytes | None) -> Answered:
        url = self._http.base_url
        try:
            response = await self._http.request(
                method,
                path,
                content=_once(body) if body else None,
                headers={"content-length": str(len(body))} if body else None,
                extensions={"trace": _keep_alive},
            )
        except httpx.HTTPError as error:
            cause = str(error).rstrip(".") or "the connection was lost"
            raise ConnectionError(f"No answer from {url}: {cause}. Is it running?") from None
        try:
            if response.is_success:
                return Answered(response.json(), response.headers)
            fault = response.json()["error"]
            code, message = Code(fault["code"]), fault["message"]
        except (ValueError, LookupError, TypeError):
            status = response.status_code
            raise ConnectionError(f"{url} gave HTTP {status}, and no reply of Gramway's.") from None
        if code.status == 429:
            raise BusyError(code, message, int(response.headers["retry-after"]))
        raise GramwayError(code, message, fault["param"])


async def _once(body: bytes) -> AsyncIterator[bytes]:
    """Wrap a body so that it is freed once sent. httpx would keep plain bytes until a GC run."""
    yield body


async def _keep_alive(event: str, details: dict[str, Any]) -> None:
    """Turn on TCP keepalive for each new connection, through httpx's trace hook.

    The usual way is a custom transport, but that makes httpx ignore HTTP_PROXY.
    """
    if event.endswith(".connect_tcp.complete"):
        connection = details["return_value"].get_extra_info("socket")
        with suppress(OSError):  # It may have been closed already.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _TCP_OPTIONS.items():
                if hasattr(socket, name):
                    connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
