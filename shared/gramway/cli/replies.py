"""`gramway inspect --replies`: read raw replies as a worker would."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import msgspec
from msgspec import Raw, Struct

from gramway.engine.grammar.compiler import Compiler
from gramway.engine.prompt.template import ChatTemplate
from gramway.engine.reply.rehearsal import Rehearsal
from gramway.engine.vocabulary import Vocabulary
from gramway.errors import Code, GramwayError
from gramway.limits import ConstraintLimits
from gramway_gateway import errors, wire
from gramway_gateway.chat.reply import message
from gramway_gateway.chat.request import ChatRequest
from gramway_gateway.media.reader import Reader
from gramway_gateway.settings import Rules


class Line(Struct):
    request: Raw
    reply: str


def read(lines: Iterable[str], template: ChatTemplate, vocabulary: Vocabulary) -> Iterator[bytes]:
    """One line of JSON for each line that isn't blank."""
    with closing(Compiler(vocabulary, ConstraintLimits())) as compiler:
        rehearsal = Rehearsal(template, vocabulary, compiler)
        for line in filter(str.strip, lines):
            try:
                yield msgspec.json.encode(_result(line, rehearsal))
            except GramwayError as error:
                yield msgspec.json.encode(errors.body(error))


def _result(text: str, rehearsal: Rehearsal) -> dict[str, Any]:
    try:
        line = msgspec.json.decode(text, type=Line)
    except (msgspec.DecodeError, RecursionError) as error:
        fault = f'Each line must be {{"request": {{...}}, "reply": "..."}}: {error}.'
        raise GramwayError(Code.INVALID_REQUEST, fault) from None
    body, _ = wire.parse(bytes(line.request), ChatRequest)
    job = asyncio.run(Reader(Rules()).job(body.job(Rules())))
    found = rehearsal.run(job, line.reply)
    return {
        "prompt": found.prompt,
        "admitted": found.admitted,
        "message": message(job, found.deltas),
    }
