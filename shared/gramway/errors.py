"""The closed set of errors that a caller can be given."""

from enum import StrEnum

NO_TEMPLATE = (
    "This model has no chat template, so it serves only /v1/completions. "
    "For chat and decisions, use its instruct version, or give it a --chat-template."
)


class Code(StrEnum):
    """An error's stable name, with the HTTP status that goes with it."""

    status: int

    def __new__(cls, value: str, status: int = 400) -> "Code":
        member = str.__new__(cls, value)
        member._value_ = value
        member.status = status
        return member

    INVALID_REQUEST = "invalid_request"
    UNSUPPORTED_FIELD = "unsupported_field"
    UNSUPPORTED_BY_MODEL = "unsupported_by_model"
    INVALID_ENCRYPTED_CONTENT = "invalid_encrypted_content"
    LIMIT_EXCEEDED = "limit_exceeded"
    CONTEXT_LENGTH_EXCEEDED = "context_length_exceeded"
    INVALID_CONSTRAINT = "invalid_constraint"
    UNSATISFIABLE_CONSTRAINT = "unsatisfiable_constraint"
    UNENFORCEABLE_KEYWORD = "unenforceable_keyword"
    CONSTRAINT_TOO_COMPLEX = "constraint_too_complex"
    INVALID_API_KEY = "invalid_api_key", 401
    FOREIGN_ORIGIN = "foreign_origin", 403
    NOT_FOUND = "not_found", 404
    RESPONSE_NOT_FOUND = "response_not_found", 404
    FILE_NOT_FOUND = "file_not_found", 404
    BATCH_NOT_FOUND = "batch_not_found", 404
    MODEL_NOT_FOUND = "model_not_found", 404
    METHOD_NOT_ALLOWED = "method_not_allowed", 405
    REQUEST_TOO_LARGE = "request_too_large", 413
    CONSTRAINT_VIOLATED = "constraint_violated", 422
    CONSTRAINT_TOO_SLOW = "constraint_too_slow", 422
    QUEUE_FULL = "queue_full", 429
    RATE_LIMIT_EXCEEDED = "rate_limit_exceeded", 429
    INTERNAL_ERROR = "internal_error", 500
    WORKER_LOST = "worker_lost", 503
    NO_WORKER = "no_worker", 503
    SHUTTING_DOWN = "shutting_down", 503
    QUEUE_UNAVAILABLE = "queue_unavailable", 503
    STORAGE_UNAVAILABLE = "storage_unavailable", 503
    DEADLINE_EXCEEDED = "deadline_exceeded", 504


class GramwayError(Exception):
    """A refusal or a fault. `message` says what to change, and `param` names the field."""

    def __init__(self, code: Code, message: str, param: str | None = None) -> None:
        super().__init__(code, message, param)
        self.code, self.message, self.param = code, message, param

    def __str__(self) -> str:
        return self.message


class BusyError(GramwayError):
    """A refusal that is only temporary, so the same request may succeed after `retry_after`."""

    def __init__(self, code: Code, message: str, retry_after: int) -> None:
        super().__init__(code, message)
        self.retry_after = retry_after  # Seconds.


class SetupError(Exception):
    """A process can't start. The message is for the operator."""
