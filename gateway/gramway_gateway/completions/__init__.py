"""POST /v1/completions."""

from typing import Any

from litestar import Response, post

from gramway_gateway import wire
from gramway_gateway.completions import reply
from gramway_gateway.completions.request import CompletionRequest
from gramway_gateway.context import HttpRequest, exchange_for
from gramway_gateway.exchange import Exchange, Reply


@post("/v1/completions", status_code=200, operation_class=wire.documenting(CompletionRequest))
async def complete(request: HttpRequest) -> Response[Any]:
    """Continue a text, with no chat template, under a constraint if one is given."""
    return wire.respond(await answer(exchange_for(request), await wire.content(request)))


async def answer(exchange: Exchange, data: bytes) -> Reply:
    body, ignored = wire.parse(data, CompletionRequest)
    running = await body.start(exchange, job := body.job(exchange.rules))
    ticket, headers = running.ticket, running.headers | ignored
    if body.stream:
        usage = bool(body.stream_options and body.stream_options.include_usage)
        return Reply(reply.chunks(ticket, job, include_usage=usage), headers)
    return Reply(await reply.completion(ticket, job), headers)


ROUTES = (complete,)
