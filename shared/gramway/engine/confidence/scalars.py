"""Find the scalars in a JSON text, which may have been cut short."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from gramway.constraints.schema.options import Path

_PART = re.compile(r'(?P<scalar>"(?:[^"\\]|\\.)*+"|[-+.\w]+)|(?P<unclosed>")|[][{},]')


class Scalar(NamedTuple):
    path: Path
    start: int
    end: int


def scalars(text: str, *, whole: bool) -> Iterator[Scalar]:
    """Unless the text is `whole`, a last value that may be unfinished is left out."""
    path: list[str | int | None] = []  # None stands for a key that is yet to come.
    for part in _PART.finditer(text):
        if part["unclosed"] or not (whole or part.end() < len(text) or part[0].endswith('"')):
            return
        if part[0] in "[{":
            path.append(0 if part[0] == "[" else None)
        elif part[0] in "]}":
            path.pop()
        elif part[0] == ",":
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else None
        elif path and path[-1] is None:
            path[-1] = json.loads(part[0])
        else:
            yield Scalar(tuple(step for step in path if step is not None), *part.span())
