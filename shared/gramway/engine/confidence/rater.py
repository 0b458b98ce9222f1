"""Match a reply's tokens to the values in its answer and its calls, and rate each value."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gramway.constraints.faults import child
from gramway.constraints.schema.options import Listed, Path
from gramway.constraints.schema.source import read_json
from gramway.constraints.schema.terms import Scalar
from gramway.engine.confidence.scalars import scalars
from gramway.engine.confidence.values import END, Options, Written, rate
from gramway.engine.vocabulary import Vocabulary
from gramway.protocol import Choice, Confidence, Constraint, Delta, Generate, JsonSchema, Odds

FindOptions = Callable[[JsonSchema, Sequence[Path]], list[Listed]]


class _Value(NamedTuple):
    path: Path
    value: Scalar
    as_json: str | None
    tokens: list[Written]
    options: Options | None


@dataclass
class _Part:
    """The answer, or one call's input."""

    call: int | None
    constraint: Constraint | None
    texts: list[str] = field(default_factory=list)
    length: int = 0
    tokens: list[Written] = field(default_factory=list)
    # For each token, the length of the text before and after it. If the text of several tokens is
    # held back and released together, each of those tokens spans all of it.
    starts: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)

    def add(self, token: Written, text: str) -> None:
        self.tokens.append(token)
        self.starts.append(self.length)
        self.texts.append(text)
        self.length += len(text)
        if text:
            self.ends += [self.length] * (len(self.tokens) - len(self.ends))


class Rater:
    def __init__(self, job: Generate, vocabulary: Vocabulary, find_options: FindOptions) -> None:
        self._vocabulary, self._find_options = vocabulary, find_options
        self._inputs = {tool.name: tool.input for tool in job.tools.offered} if job.tools else {}
        self._part = _Part(None, job.constraint)
        self._rated: list[Confidence] = []
        if job.given:
            self._part.add(Written(job.given.encode()), job.given)

    def read(self, piece: bytes, odds: Odds | None, deltas: Iterable[Delta]) -> None:
        """Take a token, and the text that it released. An end token has no piece."""
        text = ""
        for delta in deltas:
            if delta.kind == "call":
                self._part.add(Written(piece), text)
                self.end(whole=True)
                number = 0 if self._part.call is None else self._part.call + 1
                self._part, text = _Part(number, self._inputs[delta.text]), ""
            else:
                text += delta.text
        if odds:
            rivals = [(self._spelled(token), share) for token, share in odds.rivals]
            self._part.add(Written(piece or END, odds.share, odds.allowed, rivals), text)
        else:
            self._part.add(Written(piece), text)

    def end(self, *, whole: bool) -> None:
        part, constraint = self._part, self._part.constraint
        text, values, alternatives = "".join(part.texts), {}, {}
        fields: Iterable[_Value] = []
        if isinstance(constraint, JsonSchema):
            fields = self._fields(constraint, text, whole)
        elif constraint and whole and (text or part.call is not None or not self._inputs):
            options = Options(constraint.options) if isinstance(constraint, Choice) else None
            fields = [_Value((), text, None, part.tokens, options)]
        for path, value, as_json, tokens, options in fields:
            pointer = child("", *path)
            values[pointer], others = rate(value, as_json, tokens, options)
            if options:
                alternatives[pointer] = others
        self._rated.append(Confidence(part.call, values, alternatives))

    def take(self) -> tuple[Confidence, ...]:
        """The confidence of each part that has ended since the last call."""
        rated, self._rated = self._rated, []
        return tuple(rated)

    def _fields(self, schema: JsonSchema, text: str, whole: bool) -> Iterable[_Value]:
        part, found = self._part, list(scalars(text, whole=whole))
        listed = self._find_options(schema, [scalar.path for scalar in found]) if found else []
        options = {id(values): values for values in listed if values}
        indexed = {key: Options(values) for key, values in options.items()}
        first = 0
        for (path, start, end), values in zip(found, listed, strict=True):
            # Only the token after a number shows that it has no more digits.
            last = bisect_left(part.starts, end + text[end - 1].isdigit())
            first = min(first, bisect_right(part.ends, start))
            as_json, tokens = text[start:end], part.tokens[first:last]
            yield _Value(path, read_json(as_json), as_json, tokens, indexed.get(id(values)))
            first = last

    def _spelled(self, token: int) -> bytes:
        return END if token in self._vocabulary.ends else self._vocabulary.pieces[token]
