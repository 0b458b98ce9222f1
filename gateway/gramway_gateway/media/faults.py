"""Errors about one attachment. Their messages lack a subject, which `naming` adds."""

from collections.abc import Iterator
from contextlib import contextmanager

from gramway.errors import Code, GramwayError


class AttachmentError(GramwayError):
    """Its message continues a sentence that starts with the attachment's place: "is empty"."""


def unreadable(problem: str) -> AttachmentError:
    return AttachmentError(Code.INVALID_REQUEST, problem)


def over_limit(problem: str, flag: str) -> AttachmentError:
    return AttachmentError(Code.LIMIT_EXCEEDED, f"{problem} ({flag})")


def too_many(limit: int, noun: str, flag: str) -> AttachmentError:
    return over_limit(f"takes the request over its limit of {limit:,} {noun}", flag)


@contextmanager
def naming(place: str) -> Iterator[None]:
    try:
        yield
    except AttachmentError as error:
        raise GramwayError(error.code, f"{place} {error.message}.", place) from None
    except GramwayError as error:
        error.param = place
        raise
