"""POST /v1/constraints/check."""

import dataclasses

from litestar import Response, post
from msgspec import Struct

from gramway.dispatch import Caller
from gramway.errors import BusyError, Code, GramwayError
from gramway.protocol import Check, Checked
from gramway_gateway import wire
from gramway_gateway.constraints import Constrained
from gramway_gateway.context import HttpRequest, exchange_for
from gramway_gateway.exchange import first_event

CHECKS_A_MINUTE = 120  # The least that a key is allowed: enough to check a text as it is typed.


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
    exchange = dataclasses.replace(exchange, caller=_allowance(exchange.caller))
    try:
        ticket = await exchange.submit(body, await exchange.route(body), job)
    except BusyError as busy:
        message = busy.message.replace("key's requests", "key's checks")
        raise BusyError(busy.code, message, busy.retry_after) from None
    checked = await first_event(ticket, field)
    assert isinstance(checked, Checked)
    results = [Result(offset is None, offset) for offset in checked.stopped_at]
    reply = CheckReply(results, checked.checked_at_end, checked.unknown, checked.grammar)
    return Response(reply, headers=headers)


def _allowance(caller: Caller) -> Caller:
    """A limited key's checks are counted apart from its requests, so typing uses none of those up.

    A check can cost a long compile, so checks are limited too, and they queue as bulk work.
    """
    if not (caller.rate or caller.concurrency):
        return caller
    return Caller(
        owner=f"{caller.owner}:checks",
        rate=max(caller.rate, CHECKS_A_MINUTE) if caller.rate else 0,
        concurrency=caller.concurrency,
        flex=True,
    )
