"""POST /v1/constraints/check."""

import dataclasses

from litestar import Response, post
from msgspec import Struct

from gramway.errors import Code, GramwayError
from gramway.protocol import Check, Checked
from gramway_gateway import wire
from gramway_gateway.allowance import counted_apart
from gramway_gateway.constraints import Constrained
from gramway_gateway.context import HttpRequest, exchange_for
from gramway_gateway.exchange import first_event


class CheckRequest(Constrained, kw_only=True):
    samples: list[str] = []


class Result(Struct):
    accepted: bool
    stopped_at: int | None


class CheckReply(Struct):
    results: list[Result]
    checked_at_end: tuple[str, ...]
    unknown: tuple[str, ...]
    grammar: str


@post("/v1/constraints/check", status_code=200, operation_class=wire.documenting(CheckRequest))
async def check(request: HttpRequest) -> Response[CheckReply]:
    """Try samples against a constraint's mask, without generating."""
    exchange = exchange_for(request)
    body, headers = await wire.read(request, CheckRequest)
    field, constraint = body.constraint(exchange.rules)
    if not constraint:
        raise GramwayError(
            Code.INVALID_REQUEST, "Give a json_schema, a grammar, a regex or a choice."
        )
    if len(body.samples) > (limit := exchange.rules.limits.max_samples):
        message = f"A check takes at most {limit} samples (--max-samples)."
        raise GramwayError(Code.LIMIT_EXCEEDED, message, "samples")
    job = Check(constraint, tuple(body.samples))
    with counted_apart(exchange.caller, "checks") as caller:
        exchange = dataclasses.replace(exchange, caller=caller)
        ticket = await exchange.submit(body, await exchange.route(body), job)
    checked = await first_event(ticket, field)
    assert isinstance(checked, Checked)
    results = [Result(offset is None, offset) for offset in checked.stopped_at]
    reply = CheckReply(results, checked.checked_at_end, checked.unknown, checked.grammar)
    return Response(reply, headers=headers)
