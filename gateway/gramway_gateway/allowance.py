"""Limit the small requests that an editor sends as its user types, apart from a key's others."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager

from gramway.dispatch import Caller
from gramway.errors import BusyError

LEAST_RATE = 120  # Requests a minute. It is enough to send a text at each pause in typing.


@contextmanager
def counted_apart(caller: Caller, what: str) -> Iterator[Caller]:
    """Yields a caller with limits like those of `caller`, but with counts of its own.

    `what` names the requests, as in "checks". A limited key's are queued as bulk work.
    """
    if caller.rate or caller.concurrency:
        rate = max(caller.rate, LEAST_RATE) if caller.rate else 0
        caller = dataclasses.replace(caller, owner=f"{caller.owner}:{what}", rate=rate, flex=True)
    try:
        yield caller
    except BusyError as busy:
        message = busy.message.replace("key's requests", f"key's {what}")
        raise BusyError(busy.code, message, busy.retry_after) from None
