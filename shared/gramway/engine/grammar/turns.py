"""A hook through which the worker limits how many jobs compile at once (`worker.compiles`)."""

from collections.abc import Callable
from contextvars import ContextVar


class NoTurnError(Exception):
    """The job needs a compile, and must wait for its turn."""


# It is called on the job's thread before a constraint is compiled, and may raise `NoTurnError`.
take_turn: ContextVar[Callable[[], None]] = ContextVar("take_turn", default=lambda: None)
