"""Let the web pages and desktop apps that --allow-origin names call the gateway (CORS).

Litestar's CORS support can't answer a private-network preflight, and exposes only a fixed list of
headers.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv6Address
from typing import Any

from litestar.datastructures import Headers
from litestar.types import ASGIApp, Receive, Send

from gramway.errors import SetupError

_ORIGIN = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+.-]*)://(?P<host>[a-z0-9._~-]+|\[[0-9a-f:]+\])"
    r"(?::(?P<port>[0-9]{1,5}))?(?P<path>[/?#].*)?"
)
_DEFAULT_PORTS = {"http": 80, "https": 443}
_ANY_SITE = "*", "null"  # Any site can send the origin "null", from a sandboxed frame.
_PREFLIGHT_SECONDS = 600

RawHeaders = list[tuple[bytes, bytes]]


class Origins:
    def __init__(self, given: Iterable[str], *, has_keys: bool) -> None:
        typed = (each.strip() for value in given for each in value.split(","))
        self._allowed = {_as_browsers_send(each) for each in typed if each}
        if not has_keys and (wide := self._allowed.intersection(_ANY_SITE)):
            raise SetupError(
                f"With --allow-origin {min(wide)}, any web page that you visit could use this "
                "gateway. Name each origin, or give the gateway an --api-key."
            )

    def __bool__(self) -> bool:
        return bool(self._allowed)

    def __contains__(self, origin: str) -> bool:
        return "*" in self._allowed or origin.lower() in self._allowed


def sharing(app: ASGIApp, origins: Origins) -> ASGIApp:
    """Answer the preflights of these origins, and let their scripts read every response."""

    async def wrapped(scope: Any, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await app(scope, receive, send)
            return
        asked = Headers.from_scope(scope)
        origin = asked.get("origin", "")
        allowed = bool(origin) and origin in origins
        common = {"vary": "Origin"} | ({"access-control-allow-origin": origin} if allowed else {})

        async def share(message: Any) -> None:
            if message["type"] == "http.response.start":
                headers: RawHeaders = [*message["headers"]]
                if allowed:
                    names = b", ".join(name for name, _ in headers)
                    headers.append((b"access-control-expose-headers", names))
                message = message | {"headers": headers + _raw(common)}
            await send(message)

        if allowed and scope["method"] == "OPTIONS" and "access-control-request-method" in asked:
            # A browser sends no API key with a preflight, so answer it before keys are checked.
            headers = _raw(common | _permissions(asked))
            await send({"type": "http.response.start", "status": 204, "headers": headers})
            await send({"type": "http.response.body", "body": b"", "more_body": False})
        else:
            await app(scope, receive, share)

    return wrapped if origins else app


def _permissions(asked: Headers) -> dict[str, str]:
    """Any request header is allowed, since each SDK adds its own."""
    headers = {
        "access-control-allow-methods": "GET, POST, DELETE",
        "access-control-max-age": str(_PREFLIGHT_SECONDS),
        "vary": "Origin, Access-Control-Request-Headers, Access-Control-Request-Private-Network",
    }
    if names := asked.get("access-control-request-headers"):
        headers["access-control-allow-headers"] = names
    if asked.get("access-control-request-private-network") == "true":
        headers["access-control-allow-private-network"] = "true"
    return headers


def _raw(headers: dict[str, str]) -> RawHeaders:
    return [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]


def _as_browsers_send(typed: str) -> str:
    """In lower case, with no trailing slash and no default port."""
    if (lowered := typed.lower()) in _ANY_SITE:
        return lowered
    if not (match := _ORIGIN.fullmatch(lowered)) or match["scheme"] == "file":
        raise _refusal(typed, _cause(lowered))
    scheme, host, port = match["scheme"], match["host"], match["port"]
    if port and int(port) > 65535:
        raise _refusal(typed, "A port is at most 65535.")
    with suppress(ValueError):
        host = f"[{IPv6Address(host.strip('[]'))}]"
    origin = f"{scheme}://{host}"
    if port and int(port) != _DEFAULT_PORTS.get(scheme):
        origin += f":{int(port)}"
    if match["path"] not in (None, "/"):
        raise _refusal(typed, f"A browser sends no path. To allow all of that site, say {origin}.")
    return origin


def _cause(typed: str) -> str:
    if typed.startswith("file:"):
        return "A page that is opened from a file has the origin null. Serve it from localhost."
    if "*" in typed:
        return "It can't hold a wildcard. Name each origin."
    if not typed.isascii():
        return "Write its host in ASCII, in the xn-- form that a browser sends."
    return "Write a scheme, a host and perhaps a port, such as http://localhost:3000."


def _refusal(typed: str, cause: str) -> SetupError:
    return SetupError(f"--allow-origin {typed!r} is not an origin. {cause}")
