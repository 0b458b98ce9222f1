"""How a batch is stored, in format 1.

In its record in Redis, `input` is a `Terms`, `response` is a `State`, and each event of the log is
a `Saved`. Its folder in the storage holds a copy of its input, its sorted `Row`s and its `Result`s.
"""

from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from gramway.dispatch import Caller
from gramway.protocol import Usage
from gramway_gateway.files.record import ExpiresAfter

WINDOW = 86_400  # Seconds that a batch may take.

Endpoint = Literal[
    "/v1/chat/completions",
    "/v1/responses",
    "/v1/completions",
    "/v1/embeddings",
    "/v1/decisions",
    "/v1/systemone",
]
Ending = Literal["completed", "cancelled", "expired", "failed"]
Status = Literal["validating", "in_progress", "finalizing", "cancelling", Ending]

CANCELLABLE = ("validating", "in_progress")


class Problem(Struct):
    code: str
    message: str
    param: str | None = None
    line: int | None = None


class Problems(Struct):
    data: list[Problem]
    object: Literal["list"] = "list"


class Counts(Struct):
    total: int = 0
    completed: int = 0
    failed: int = 0


class Tokens(Struct):
    input_tokens: int = 0
    input_tokens_details: dict[str, int] = field(default_factory=lambda: {"cached_tokens": 0})
    output_tokens: int = 0
    output_tokens_details: dict[str, int] = field(default_factory=lambda: {"reasoning_tokens": 0})
    total_tokens: int = 0

    def add(self, usage: Usage) -> None:
        self.input_tokens += usage.prompt_tokens
        self.input_tokens_details["cached_tokens"] += usage.cached_tokens
        self.output_tokens += usage.completion_tokens
        self.output_tokens_details["reasoning_tokens"] += usage.thinking_tokens
        self.total_tokens = self.input_tokens + self.output_tokens


class Batch(Struct):
    """A batch, as the API returns it."""

    id: str
    endpoint: Endpoint
    input_file_id: str
    metadata: dict[str, str] | None
    created_at: int
    expires_at: int
    object: Literal["batch"] = "batch"
    completion_window: Literal["24h"] = "24h"
    status: Status = "validating"
    model: str | None = None
    request_counts: Counts = field(default_factory=Counts)
    usage: Tokens = field(default_factory=Tokens)
    output_file_id: str | None = None
    error_file_id: str | None = None
    errors: Problems | None = None
    in_progress_at: int | None = None
    finalizing_at: int | None = None
    cancelling_at: int | None = None
    completed_at: int | None = None
    cancelled_at: int | None = None
    expired_at: int | None = None
    failed_at: int | None = None


class Terms(Struct):
    """What is fixed when a batch is created."""

    caller: Caller
    input: str  # The name in the storage of the batch's copy of its input.
    folder: str
    output_expiry: ExpiresAfter | None
    served: list[str]  # If a row's model is one of these and has no worker, the row waits.


class State(Struct):
    """What changes as a batch runs."""

    batch: Batch
    rows: str = ""  # The name of the sorted rows, once they are written.
    # Chosen before the files are made, so that a gateway which takes over makes no second pair.
    file_ids: tuple[str, str] | None = None


class Saved(Struct):
    """Results that are safe in the storage."""

    name: str
    positions: list[int]  # The positions of their rows among the sorted rows.


class Row(Struct, omit_defaults=True):
    line: int
    custom_id: str | None
    body: str = ""
    model: str | None = None
    problem: Problem | None = None  # Why it can't be run.


class Answer(Struct):
    status_code: int
    request_id: str
    headers: dict[str, str]
    body: Any


class Result(Struct):
    """A line of the output file, or of the error file."""

    id: str
    custom_id: str | None
    line: int
    response: Answer | None
    error: Problem | None


def shown(state: bytes, cancelled: bytes) -> Batch:
    """The batch as the API returns it. A cancellation shows before its gateway has acted on it."""
    batch = msgspec.json.decode(state, type=State).batch
    if cancelled and batch.status in CANCELLABLE:
        batch.status, batch.cancelling_at = "cancelling", int(cancelled)
    return batch
