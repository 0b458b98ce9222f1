"""Log-probabilities in the form that Chat Completions and Responses use."""

from collections.abc import Iterable

from msgspec import Struct

from gramway.protocol import Logprob


class TopLogprob(Struct):
    token: str
    logprob: float
    bytes: list[int]


class TokenLogprob(TopLogprob):
    top_logprobs: list[TopLogprob]
    forced: bool


def spelled(entries: Iterable[Logprob]) -> list[TokenLogprob]:
    return [
        TokenLogprob(*_fields(e), [TopLogprob(*_fields(t)) for t in e.top], e.forced)
        for e in entries
    ]


def _fields(entry: Logprob) -> tuple[str, float, list[int]]:
    return entry.piece.decode(errors="replace"), entry.logprob, list(entry.piece)
