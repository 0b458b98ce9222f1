"""Errors in OpenAI's shape, or in Anthropic's for that API's clients."""

import logging

from litestar import Response
from litestar.exceptions import HTTPException
from litestar.types import Scope
from msgspec import Struct

from gramway.dispatch import KILLS_WORKERS
from gramway.errors import BusyError, Code, GramwayError
from gramway.protocol import Failed
from gramway_gateway import observing
from gramway_gateway.context import Gateway, HttpRequest

log = logging.getLogger(__name__)

_KINDS = {401: "authentication_error", 429: "rate_limit_error"}
_ANTHROPIC_KINDS = _KINDS | {
    403: "permission_error",
    404: "not_found_error",
    500: "api_error",
    503: "overloaded_error",
    504: "timeout_error",
}


class ErrorDetail(Struct):
    message: str
    type: str
    param: str | None
    code: Code


class ErrorBody(Struct):
    error: ErrorDetail


class AnthropicErrorBody(ErrorBody, tag="error"):
    request_id: str | None


def body(error: GramwayError) -> ErrorBody:
    status = error.code.status
    kind = _KINDS.get(status, "invalid_request_error" if status < 500 else "server_error")
    return ErrorBody(ErrorDetail(error.message, kind, error.param, error.code))


def anthropic_body(error: GramwayError, request_id: str | None) -> AnthropicErrorBody:
    kind = _ANTHROPIC_KINDS.get(error.code.status, "invalid_request_error")
    return AnthropicErrorBody(ErrorDetail(error.message, kind, error.param, error.code), request_id)


def is_for_messages(scope: Scope) -> bool:
    """Whether the path is /v1/messages or below it, read as the router reads it."""
    return [step for step in scope["path"].split("/") if step][:2] == ["v1", "messages"]


def respond(request: HttpRequest, exception: Exception) -> Response[ErrorBody]:
    error, observation = _translate(request, exception), observing.current.get()
    observation.error = error.code
    headers = (exception.headers if isinstance(exception, HTTPException) else None) or {}
    if isinstance(error, BusyError):
        headers = {"retry-after": str(error.retry_after)}
    elif error.code == Code.INVALID_API_KEY:
        headers = {"www-authenticate": "Bearer"}
    elif Failed.of(error) == KILLS_WORKERS:
        # Otherwise the official SDKs would retry twice, and kill more workers.
        headers = {"x-should-retry": "false"}
    shaped = body(error)
    if is_for_messages(request.scope) or "anthropic-version" in request.headers:
        shaped = anthropic_body(error, observation.id)
        headers = headers | {"request-id": observation.id}
    return Response(shaped, status_code=error.code.status, headers=headers)


def _translate(request: HttpRequest, exception: Exception) -> GramwayError:
    match exception:
        case GramwayError():
            return exception
        case HTTPException(status_code=404):
            return GramwayError(Code.NOT_FOUND, "There is no such route. /docs lists them.")
        case HTTPException(status_code=405):
            return GramwayError(Code.METHOD_NOT_ALLOWED, "The route doesn't take this method.")
        case HTTPException(status_code=413):
            limit = Gateway.of(request).settings.limits.max_body_bytes
            message = f"The request body is over {limit:,} bytes (--max-body-bytes)."
            return GramwayError(Code.REQUEST_TOO_LARGE, message)
        case HTTPException(status_code=400, extra=[{"key": str(name), "message": str(why)}, *_]):
            return GramwayError(Code.INVALID_REQUEST, f"{name} is wrong: {why[:200]}.", name)
        case HTTPException(status_code=400):
            return GramwayError(Code.INVALID_REQUEST, exception.detail)
    log.error("A request failed", exc_info=exception)
    return GramwayError(Code.INTERNAL_ERROR, "The gateway failed. See its log.")
