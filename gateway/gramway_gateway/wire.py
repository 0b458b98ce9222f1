"""Parse a request's JSON body into its struct, and send a reply."""

import codecs
import difflib
import re
import sys
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from io import BytesIO
from typing import Any, Protocol, TypeVar, runtime_checkable
from urllib.parse import quote

import msgspec
from litestar import Response
from litestar.exceptions import HTTPException
from litestar.openapi.spec import OpenAPIMediaType, Operation, RequestBody
from msgspec import Raw, Struct

from gramway import malformed
from gramway.errors import Code, GramwayError
from gramway_gateway import enums, sse
from gramway_gateway.constraints import FOREIGN_SPELLING, SPELLINGS, Constrained
from gramway_gateway.context import Gateway, HttpRequest
from gramway_gateway.exchange import Reply

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_FIELDS = 256
MAX_HEADER = 2_000

_SPELLINGS = {name.replace("_", ""): name for name in SPELLINGS}

T = TypeVar("T", bound=Struct)


@runtime_checkable
class _Announcing(Protocol):
    def without_effect(self) -> list[str]:
        """The known fields that this request sets, but that will have no effect."""


async def read(request: HttpRequest, kind: type[T]) -> tuple[T, dict[str, str]]:
    """The body, and the header that names the fields which were ignored."""
    return parse(await content(request), kind)


async def content(request: HttpRequest) -> bytes:
    """The bytes of a body that should be JSON."""
    data = await decompressed(request)
    if request.content_type[0] == "multipart/form-data":
        message = "This route takes no form. Send JSON, with any image or PDF in a data URL."
        raise GramwayError(Code.UNSUPPORTED_FIELD, message)
    return data


async def decompressed(request: HttpRequest) -> bytes:
    """The body, decompressed if need be. TypeSafe's client sends all but small ones as zstd."""
    data, limit = await request.body(), Gateway.of(request).settings.limits.max_body_bytes
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding == "identity":
        return data
    if encoding != "zstd":
        raise GramwayError(Code.INVALID_REQUEST, "Content-Encoding may only be zstd.")
    try:
        data = zstd.ZstdFile(BytesIO(data)).read(limit + 1)
    except (zstd.ZstdError, EOFError) as error:
        raise GramwayError(Code.INVALID_REQUEST, f"The body is not zstd: {error}.") from None
    if len(data) > limit:
        raise HTTPException(status_code=413)
    return data


def respond(reply: Reply) -> Response[Any]:
    if isinstance(reply.body, AsyncIterator):
        return sse.EventStream(reply.body, headers=reply.headers)
    return Response(reply.body, headers=reply.headers, media_type="application/json")


def parse(data: bytes, kind: type[T]) -> tuple[T, dict[str, str]]:
    """The body as a `kind`, and the header that names the fields which were ignored.

    A number or a boolean may be in quotes, if its field takes no string.
    """
    data = malformed.whole_characters(data.removeprefix(codecs.BOM_UTF8))
    try:
        text = data.decode()
        fields = msgspec.json.decode(text, type=dict[str, Raw])
        if len(fields) > MAX_FIELDS:
            raise GramwayError(Code.LIMIT_EXCEEDED, f"The request has over {MAX_FIELDS} fields.")
        unknown = [name for name in fields if name not in kind.__struct_fields__]
        if issubclass(kind, Constrained):
            _refuse_near_misses(name for name in unknown if bytes(fields[name]) != b"null")
        body = msgspec.json.decode(text, type=kind, strict=False)
        idle: list[str] = body.without_effect() if isinstance(body, _Announcing) else []
        return body, listing("x-gramway-ignored", [*idle, *unknown])
    except msgspec.ValidationError as error:
        if refusal := enums.explained(error, data, kind):
            raise refusal from None
        place = re.search(r"at `\$\.(.*)`$|missing required field `(\w+)`$", str(error))
        field = place and (place[1] or place[2])
        raise GramwayError(Code.INVALID_REQUEST, f"{str(error)[:500]}.", field) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        where, reason = malformed.explain(data, error)
        message = f"The body is not JSON in UTF-8, at {where}: {reason}."
        raise GramwayError(Code.INVALID_REQUEST, message) from None
    except RecursionError:
        raise GramwayError(Code.LIMIT_EXCEEDED, "The body's JSON is nested too deeply.") from None


def listing(header: str, names: Iterable[str]) -> dict[str, str]:
    """A header of percent-encoded names, cut short with "..." if it would be too long."""
    value = ", ".join(quote(name, safe="#/$~") for name in names)
    if len(value) > MAX_HEADER:
        value = value[: value.rfind(" ", 0, MAX_HEADER) + 1] + "..."
    return {header: value} if value else {}


def documenting(kind: type[Struct]) -> type[Operation]:
    """An OpenAPI operation that takes `kind`, for a route that reads its body with `read`."""
    (root,), parts = msgspec.json.schema_components([kind], ref_template="{name}")

    def inline(schema: Any) -> Any:
        match schema:
            case {"$ref": name}:
                return inline(parts[name])
            case dict():
                return {key: inline(value) for key, value in schema.items()}
            case list():
                return [inline(each) for each in schema]
        return schema

    @dataclass
    class Documented(Operation):
        def __post_init__(self) -> None:
            content = {"application/json": OpenAPIMediaType(schema=inline(root))}
            self.request_body = RequestBody(content, required=True)

    return Documented


def _refuse_near_misses(names: Iterable[str]) -> None:
    """Refuse an unknown field that looks like a constraint, rather than silently ignore it."""
    for name in names:
        letters = re.sub("[^a-z]", "", name[:64].lower())
        close = difflib.get_close_matches(letters, _SPELLINGS, n=1, cutoff=0.8)
        if close or FOREIGN_SPELLING.search(letters):
            meant = _SPELLINGS[close[0]] if close else "response_format, grammar or regex"
            message = f"There is no field {name[:64]!r}. For a constraint, use {meant}."
            raise GramwayError(Code.INVALID_REQUEST, message, name[:64])
