"""Log-probabilities in the Completions API's form: four lists, with an entry for each token."""

import codecs
from collections.abc import Iterable, Sequence
from itertools import accumulate

from msgspec import Struct

from gramway.protocol import Logprob

LOWEST = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks.

_Decoder = codecs.getincrementaldecoder("utf-8")  # A token may be a part of a character.


class Logprobs(Struct):
    tokens: list[str] = []
    token_logprobs: list[float | None] = []
    top_logprobs: list[dict[str, float] | None] = []
    text_offset: list[int] = []  # In characters of the choice's text.

    def extend(self, more: "Logprobs") -> None:
        for name in self.__struct_fields__:
            getattr(self, name).extend(getattr(more, name))


class Offsets:
    """Finds each token's offset in an answer's text. Control tokens have no text there."""

    def __init__(self, start: int = 0) -> None:
        self._offset, self._unmatched = start, ""
        self._decoder = _Decoder(errors="replace")

    def of(self, entries: Iterable[Logprob], text: str) -> list[int]:
        """The offsets of the next tokens, given the text that came with them."""
        offsets, self._unmatched = [], self._unmatched + text
        for entry in entries:
            offsets.append(self._offset)
            before = self._decoder.getstate()
            if self._unmatched.startswith(own := self._decoder.decode(entry.piece)):
                self._offset, self._unmatched = self._offset + len(own), self._unmatched[len(own) :]
            else:
                self._decoder.setstate(before)
        return offsets


def spelled(entries: Sequence[Logprob], offsets: list[int]) -> Logprobs:
    tokens = [token_text(entry.piece) for entry in entries]
    scores: list[float | None] = [max(entry.logprob, LOWEST) for entry in entries]
    return Logprobs(tokens, scores, [_top(entry) for entry in entries], offsets)


def of_prompt(entries: Sequence[Logprob], text: str) -> Logprobs:
    """A prompt's log-probabilities. A token or space that the tokenizer put first has offset 0."""
    decode = _Decoder(errors="replace").decode
    *starts, end = accumulate((len(decode(entry.piece)) for entry in entries), initial=0)
    added = max(end - len(text), 0)
    logprobs = spelled(entries, [max(start - added, 0) for start in starts])
    logprobs.token_logprobs[0] = logprobs.top_logprobs[0] = None
    return logprobs


def token_text(piece: bytes) -> str:
    """Part of a character is written as OpenAI does, as in "bytes:\\xe2\\x80"."""
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)


def _top(entry: Logprob) -> dict[str, float]:
    """The likeliest tokens and the actual one. If two have the same text, the likelier is kept."""
    top: dict[str, float] = {}
    for each in (*entry.top, entry):
        top.setdefault(token_text(each.piece), max(each.logprob, LOWEST))
    return top
