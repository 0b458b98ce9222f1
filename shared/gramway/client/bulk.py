"""How a bulk job handles an error: fail that one text, retry, or stop."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from gramway.client.results import Failure
from gramway.errors import Code, GramwayError

# How long to keep retrying while a gateway is down, and the pause between tries.
RETRY_SECONDS, RETRY_PAUSE = 60, 1.0

# The errors that one text can cause. Any other would recur for every text.
_PER_TEXT_ERRORS = {
    *(Code.CONTEXT_LENGTH_EXCEEDED, Code.REQUEST_TOO_LARGE, Code.DEADLINE_EXCEEDED),
    *(Code.CONSTRAINT_VIOLATED, Code.CONSTRAINT_TOO_SLOW, Code.WORKER_LOST, Code.INTERNAL_ERROR),
}
_PER_TEXT_FIELDS = ("messages", "state", "images")
_RESTART_ERRORS = {Code.SHUTTING_DOWN, Code.NO_WORKER, Code.QUEUE_UNAVAILABLE}

T = TypeVar("T")

log = logging.getLogger(__name__)


class Bulk:
    """Runs the requests of one `extract_many` or `decide_many`, at most `at_once` at a time."""

    def __init__(self, at_once: int) -> None:
        self._semaphore = asyncio.Semaphore(at_once)
        self._has_answered = False
        self._outage_began: float | None = None

    async def run(self, ask: Callable[[], Awaitable[T]]) -> T | Failure:
        async with self._semaphore:
            while True:
                try:
                    outcome = await _result_or_failure(ask)
                except (GramwayError, ConnectionError) as error:
                    if not self._is_outage(error):
                        raise
                    await self._pause_or_give_up(error)
                else:
                    self._has_answered |= not isinstance(outcome, Failure)
                    self._outage_began = None
                    return outcome

    def _is_outage(self, error: GramwayError | ConnectionError) -> bool:
        if isinstance(error, ConnectionError) or error.code in _RESTART_ERRORS:
            return True
        # The name is right if the model has answered, so its workers must be restarting.
        return error.code is Code.MODEL_NOT_FOUND and self._has_answered

    async def _pause_or_give_up(self, error: Exception) -> None:
        if self._outage_began is None:
            self._outage_began = time.monotonic()
            log.warning("%s Trying again for up to %d seconds.", error, RETRY_SECONDS)
        if time.monotonic() - self._outage_began > RETRY_SECONDS:
            raise error
        await asyncio.sleep(RETRY_PAUSE)


async def _result_or_failure(ask: Callable[[], Awaitable[T]]) -> T | Failure:
    try:
        return await ask()
    except GramwayError as error:
        is_cut_short = (error.code, error.param) == (Code.LIMIT_EXCEEDED, "max_tokens")
        names_the_text = (error.param or "").startswith(_PER_TEXT_FIELDS)
        if error.code in _PER_TEXT_ERRORS or is_cut_short or names_the_text:
            return Failure(error)
        raise
