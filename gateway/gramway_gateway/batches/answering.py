"""Answer one row of a batch, in the way that its route answers a request."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

import msgspec

from gramway.bus.catalog import new_id
from gramway.errors import BusyError, Code, GramwayError
from gramway.protocol import Usage
from gramway_gateway import chat, completions, decisions, embeddings, errors, observing, responses
from gramway_gateway.batches import lines
from gramway_gateway.batches.record import Answer, Batch, Endpoint, Result, Row
from gramway_gateway.batches.sorting import not_run
from gramway_gateway.context import Gateway
from gramway_gateway.decisions.openai import DecisionRequest
from gramway_gateway.decisions.typesafe import SystemOneRequest
from gramway_gateway.exchange import Exchange, Reply
from gramway_gateway.observing import Observation

RETRY = 2  # Seconds.

_ROUTES: dict[Endpoint, Callable[[Gateway, Exchange, bytes], Awaitable[Reply]]] = {
    "/v1/chat/completions": lambda _, exchange, body: chat.answer(exchange, body),
    "/v1/responses": responses.answer,
    "/v1/completions": lambda _, exchange, body: completions.answer(exchange, body),
    "/v1/embeddings": lambda _, exchange, body: embeddings.answer(exchange, body),
    "/v1/decisions": lambda _, exchange, body: decisions.answer(exchange, body, DecisionRequest),
    "/v1/systemone": lambda _, exchange, body: decisions.answer(exchange, body, SystemOneRequest),
}
# Temporary errors, after which a row is retried. `worker_lost` isn't one, since the row may have
# caused it.
_TEMPORARY = (Code.NO_WORKER, Code.QUEUE_UNAVAILABLE, Code.SHUTTING_DOWN)

log = logging.getLogger(__name__)


async def answer(
    gateway: Gateway, batch: Batch, row: Row, served: list[str]
) -> tuple[Result, Usage | None]:
    """Answer a row, retrying while the workers are busy or gone.

    `served` are the models that were served when the batch began. A row waits for one of those to
    come back, and fails at once if it names any other that is missing.
    """
    if row.problem:
        return not_run(row, row.problem), None
    while True:
        observing.current.set(observation := Observation(gateway.metrics, batch.endpoint))
        try:
            reply = await _attempt(gateway, batch, row, observation)
        except GramwayError as error:
            away = (error.code, error.param) == (Code.MODEL_NOT_FOUND, "model")
            if isinstance(error, BusyError):
                await asyncio.sleep(error.retry_after)
            elif error.code in _TEMPORARY or (away and row.model in served):
                await asyncio.sleep(RETRY)
            else:
                result = not_run(row, lines.problem(error, row.line))
                result.response = Answer(error.code.status, observation.id, {}, errors.body(error))
                return result, None
        else:
            response = Answer(200, observation.id, reply.headers, reply.body)
            result = Result(new_id("batch_req_"), row.custom_id, row.line, response, None)
            return result, observation.usage


async def _attempt(gateway: Gateway, batch: Batch, row: Row, observation: Observation) -> Reply:
    try:
        async with AsyncExitStack() as held:
            exchange = gateway.exchange(held, observation)
            body, headers = await _ROUTES[batch.endpoint](gateway, exchange, row.body.encode())
            observation.status = 200
            return Reply(msgspec.Raw(msgspec.json.encode(body)), headers)
    except GramwayError as error:
        observation.error, observation.status = error.code, error.code.status
        raise
    except Exception:
        log.exception("A row of a batch failed")
        observation.error, observation.status = Code.INTERNAL_ERROR, 500
        raise GramwayError(Code.INTERNAL_ERROR, "The gateway failed. See its log.") from None
    finally:
        observation.end({"batch": batch.id, "line": row.line})
