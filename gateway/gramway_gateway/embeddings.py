"""POST /v1/embeddings."""

import asyncio
import base64
import struct
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
from litestar import Response, post
from msgspec import Meta, Raw, Struct

from gramway.errors import Code, GramwayError
from gramway.protocol import Embed, Embedded
from gramway_gateway import wire
from gramway_gateway.context import HttpRequest, exchange_for
from gramway_gateway.exchange import Exchange, Reply
from gramway_gateway.prompts import Prompts, listed
from gramway_gateway.refusals import refuse_unless_harmless
from gramway_gateway.routing import Routed, origin_headers


class EmbeddingRequest(Routed, kw_only=True):
    kind = "embeddings"

    input: Prompts
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: Annotated[int, Meta(ge=1, le=2**31)] | None = None
    truncate: bool | None = None
    # vLLM's fields. They are refused unless set to a value that Gramway can honour.
    truncate_prompt_tokens: int | None = None
    add_special_tokens: bool | None = None
    # Accepted, since it can't change the answer.
    user: Any = None


class Embedding(Struct):
    index: int
    embedding: Raw | str
    object: str = "embedding"


@post("/v1/embeddings", status_code=200, operation_class=wire.documenting(EmbeddingRequest))
async def embeddings(request: HttpRequest) -> Response[Any]:
    """Turn each input into a vector."""
    return wire.respond(await answer(exchange_for(request), await wire.content(request)))


async def answer(exchange: Exchange, data: bytes) -> Reply:
    body, headers = wire.parse(data, EmbeddingRequest)
    refuse_unless_harmless(body, {"truncate_prompt_tokens": (-1,), "add_special_tokens": (True,)})
    inputs = listed(body.input, "input")
    if len(inputs) > (most := exchange.rules.limits.max_inputs):
        message = f"input may hold at most {most:,} inputs (--max-inputs)."
        raise GramwayError(Code.LIMIT_EXCEEDED, message, "input")
    route = await exchange.route(body)
    truncate = bool(body.truncate or body.truncate_prompt_tokens)
    job = Embed(inputs, body.dimensions, truncate, route.context)
    ticket = await exchange.submit(body, route, job)
    # The events are Accepted, Started and Embedded.
    *_, embedded = [await ticket.next() for _ in range(3)]
    assert ticket.origin
    assert isinstance(embedded, Embedded)
    tokens = embedded.usage.prompt_tokens
    reply = {
        "object": "list",
        "data": await asyncio.to_thread(_spelled, embedded.vectors, body.encoding_format),
        "model": route.model,
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }
    return Reply(reply, headers | origin_headers(ticket.origin))


def _spelled(vectors: Sequence[bytes], encoding: str | None) -> list[Embedding]:
    """Encode each vector now, off the event loop, since millions of floats take a second."""

    def spell(vector: bytes) -> Raw | str:
        if encoding == "base64":
            return base64.b64encode(vector).decode()
        return Raw(msgspec.json.encode(struct.unpack(f"<{len(vector) // 4}f", vector)))

    return [Embedding(index, spell(vector)) for index, vector in enumerate(vectors)]


ROUTES = (embeddings,)
