"""Download an attachment, from a host that the operator has listed.

A URL may hold a secret, so no message or log shows more of it than its host. That is why this uses
httpx's transport: its client logs every URL, and also takes proxies from the environment.
"""

import asyncio
import ssl
from collections.abc import Collection
from contextlib import aclosing
from functools import cache

import httpx

from gramway.errors import Code
from gramway_gateway.media.faults import AttachmentError, over_limit, unreadable

MAX_REDIRECTS = 5

_PORTS = {"http": 80, "https": 443}
_HEADERS = {"user-agent": "gramway", "accept-encoding": "identity"}


async def fetch(address: str, hosts: Collection[str], most: int, seconds: float) -> bytes:
    """Download a URL, stopping once past `most` bytes. `hosts` are like "example.com:443"."""
    try:
        url = _allowed(httpx.URL(address.strip()), hosts, "is a URL on")
        transport = httpx.AsyncHTTPTransport(verify=await asyncio.to_thread(_certificates))
        async with asyncio.timeout(seconds), transport:
            for _ in range(MAX_REDIRECTS + 1):
                request = httpx.Request("GET", url, headers=_HEADERS)
                async with aclosing(await transport.handle_async_request(request)) as response:
                    if not response.has_redirect_location:
                        return await _body(response, most)
                    url = _allowed(url.join(response.headers["location"]), hosts, "redirects to")
    except (httpx.InvalidURL, ValueError):
        raise unreadable("is not a valid URL, or redirects to one that isn't") from None
    except TimeoutError:
        raise over_limit(f"took over {seconds:g} s to fetch", "--max-attachment-seconds") from None
    except (httpx.HTTPError, OSError) as error:
        raise unreadable(f"could not be fetched ({type(error).__name__})") from None
    raise unreadable(f"redirects more than {MAX_REDIRECTS} times")


def _allowed(url: httpx.URL, hosts: Collection[str], verb: str) -> httpx.URL:
    if url.scheme not in _PORTS:
        raise unreadable("redirects to a URL that is not http or https")
    port = _PORTS[url.scheme] if url.port is None else url.port
    if (host := f"{url.raw_host.decode()}:{port}") not in hosts:
        problem = (
            f"{verb} {host[:300]}, and the gateway fetches only from hosts in --allow-media-host. "
            "Send the file in a data URL, or upload it to /v1/files"
        )
        raise AttachmentError(Code.UNSUPPORTED_FIELD, problem)
    if url.userinfo:
        raise unreadable("has a user name or a password in its URL. Use a signed URL")
    return url


async def _body(response: httpx.Response, most: int) -> bytes:
    if response.status_code != 200:
        raise unreadable(f"could not be fetched: its host answered HTTP {response.status_code}")
    if response.headers.get("content-encoding", "identity").lower() != "identity":
        raise unreadable("could not be fetched: its host sent it compressed, unasked")
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        if len(body) > most:
            break
    return bytes(body)


@cache
def _certificates() -> ssl.SSLContext:
    return httpx.create_ssl_context()
