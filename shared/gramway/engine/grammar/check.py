"""Try samples against a constraint's matcher."""

import codecs
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

from gramway.engine.cancellation import stop_if_cancelled
from gramway.engine.grammar.compiler import Compiler
from gramway.engine.grammar.matcher import Compiled, Matcher, Piece
from gramway.engine.grammar.sandbox import OverrunError
from gramway.engine.vocabulary import Vocabulary
from gramway.errors import Code, GramwayError
from gramway.protocol import Check, Checked
from gramway.telemetry.spans import span

STRIDE = 8  # Characters matched at once.

T = TypeVar("T")


def check(job: Check, compiler: Compiler) -> Checked:
    with span("compile"):
        compiled = compiler.compile(job.constraint)

    def try_samples(deadline: float) -> tuple[int | None, ...]:
        return tuple(_stopped_at(compiled, sample, deadline) for sample in job.samples)

    lowered, stops = compiled.lowered, _within_limit(compiler, compiled, try_samples)
    return Checked(stops, lowered.checked_at_end, lowered.unknown, lowered.exact)


def begun_with(compiled: Compiled, text: str, compiler: Compiler) -> Compiled:
    """The grammar, advanced past the start of the answer that the caller wrote."""
    _, taken, offset = _within_limit(compiler, compiled, partial(_follow, compiled, text))
    if offset < len(text):
        raise GramwayError(
            Code.INVALID_REQUEST,
            f"The message to continue stops fitting the constraint at character {offset + 1:,}, "
            f"where it has {text[offset : offset + 20]!r}. JSON must have its properties in the "
            "schema's order, and one space after each colon and comma.",
            "turns",
        )
    return replace(compiled, given=tuple(taken))


def _within_limit(compiler: Compiler, compiled: Compiled, match: Callable[[float], T]) -> T:
    """Call `match` under the watchdog. It gets a deadline in CPU time, to check between pieces."""
    seconds = compiler.limits.max_compile_seconds
    try:  # It gets a new thread, whose clock starts at zero.
        return compiler.watchdog.run(compiled.digest, seconds, partial(match, seconds))[0]
    except OverrunError:
        message = "The text was not matched within --max-compile-seconds."
        raise GramwayError(Code.CONSTRAINT_TOO_SLOW, message) from None


def _stopped_at(compiled: Compiled, sample: str, deadline: float) -> int | None:
    matcher, _, offset = _follow(compiled, sample, deadline)
    return None if offset == len(sample) and matcher.is_complete() else offset


def _follow(compiled: Compiled, sample: str, deadline: float) -> tuple[Matcher, list[Piece], int]:
    """Match as much of `sample` as fits. Returns the matcher, the pieces taken and the offset."""
    matcher, path, offset = compiled.start(), list[Piece](), 0
    pieces = (
        _tokenized(sample, compiled.vocabulary) if compiled.lowered.has_tokens else _strides(sample)
    )
    for text, tokens in pieces:
        stop_if_cancelled()
        if time.thread_time() > deadline:
            raise OverrunError
        whole: list[Piece] = [*tokens] or [text]
        reached, taken = _walk(matcher, whole)
        if taken < len(whole):
            reached, taken = _walk(matcher, whole := [*text])
            if taken < len(text):
                return reached, path + whole[:taken], offset + taken
        path += whole
        matcher, offset = reached, offset + len(text)
    return matcher, path, offset


def _walk(matcher: Matcher, pieces: Iterable[Piece]) -> tuple[Matcher, int]:
    """Match as many pieces as fit. Returns the matcher after them, and their number."""
    taken = 0
    for piece in pieces:
        if not (following := matcher.after(piece)):
            break
        matcher, taken = following, taken + 1
    return matcher, taken


def _strides(sample: str) -> Iterator[tuple[str, list[int]]]:
    return ((sample[at : at + STRIDE], []) for at in range(0, len(sample), STRIDE))


def _tokenized(sample: str, vocabulary: Vocabulary) -> Iterator[tuple[str, list[int]]]:
    """Runs of whole characters with their tokens, reading each marker as its token."""
    for index, part in enumerate(vocabulary.split(sample)):
        if index % 2:
            yield part, [vocabulary.markers[part]]
            continue
        decoder, run, offset = codecs.getincrementaldecoder("utf-8")("replace"), [], 0
        for token in vocabulary.encode(part):
            run.append(token)
            if text := decoder.decode(vocabulary.pieces[token]):
                if not part.startswith(text, offset):
                    break
                yield text, run
                run, offset = [], offset + len(text)
        yield from _strides(part[offset:])
