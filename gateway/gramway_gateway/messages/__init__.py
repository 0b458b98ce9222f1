"""Anthropic's Messages API: POST /v1/messages and /v1/messages/count_tokens."""

from collections.abc import AsyncIterator
from typing import Any

import msgspec
from litestar import Response, post

from gramway.errors import GramwayError
from gramway_gateway import errors, wire
from gramway_gateway.context import HttpRequest, exchange_for
from gramway_gateway.exchange import Exchange, Reply
from gramway_gateway.messages.reply import Rendering
from gramway_gateway.messages.request import MessagesRequest
from gramway_gateway.observing import Observation
from gramway_gateway.sse import Named

_DOCUMENTED = wire.documenting(MessagesRequest)


@post("/v1/messages", status_code=200, operation_class=_DOCUMENTED)
async def create(request: HttpRequest) -> Response[Any]:
    """Answer a conversation in Anthropic's form, under a constraint if one is given."""
    return wire.respond(await answer(exchange_for(request), await wire.content(request)))


@post("/v1/messages/count_tokens", status_code=200, operation_class=_DOCUMENTED)
async def count_tokens(request: HttpRequest) -> Response[Any]:
    """Count a prompt's tokens without running it."""
    exchange = exchange_for(request)
    body, ignored = await wire.read(request, MessagesRequest)
    counted = await body.count(exchange, body.job(exchange.rules))
    return wire.respond(Reply({"input_tokens": counted.tokens}, ignored | _id_header(exchange)))


async def answer(exchange: Exchange, data: bytes) -> Reply:
    body, ignored = wire.parse(data, MessagesRequest)
    ticket, job, headers, accepted = await body.start(exchange, body.job(exchange.rules))
    headers |= ignored | _id_header(exchange)
    rendering = Rendering(ticket, body, job, accepted.prompt_tokens)
    if body.stream:
        return Reply(_stream(rendering, exchange.observation), headers)
    async for _ in rendering.events():
        pass
    return Reply(rendering.message, headers)


def _id_header(exchange: Exchange) -> dict[str, str]:
    return {"request-id": exchange.observation.id} if exchange.observation else {}


async def _stream(rendering: Rendering, observation: Observation | None) -> AsyncIterator[Named]:
    try:
        async for event in rendering.events():
            yield Named(event["type"], msgspec.json.encode(event))
    except GramwayError as error:
        if observation:
            observation.error = error.code
        body = errors.anthropic_body(error, observation.id if observation else None)
        yield Named("error", msgspec.json.encode(body))


ROUTES = create, count_tokens
