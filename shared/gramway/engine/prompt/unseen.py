"""Find the descriptions in a response schema that are nowhere in the prompt."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from gramway.constraints.faults import child
from gramway.constraints.schema.source import read
from gramway.constraints.schema.tree import reachable
from gramway.protocol import JsonSchema

# The most for all the pointers together, which is already more than a response header holds.
MOST_CHARACTERS = 4_000

# A schema that is pasted into a message has its line breaks, and perhaps its accents, as escapes.
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrt])")
_WORD = re.compile(r"\w+")

# A linked list of (the parent's path, a key or an index). The root's path is None.
Path = tuple["Path", str | int] | None


def unseen(schema: JsonSchema, prompt: Sequence[object]) -> tuple[str, ...]:
    """JSON pointers to the descriptions that the prompt lacks. The schema must have compiled.

    The request's own description, next to the schema, is listed first, as "description".

    A description counts as present if every pair of adjacent words in it is also such a pair in the
    prompt. That reads the prompt once, where searching would read it once for each description.
    """
    if not schema.description and b'"description"' not in schema.source:
        return ()
    words = _words(" ".join(part for part in prompt if isinstance(part, str)))
    seen = {*words, *pairwise(words)}

    def is_unseen(text: Any) -> bool:
        own = _words(text) if isinstance(text, str) else []
        return not seen.issuperset(pairwise(own) if len(own) > 1 else own)

    try:
        root = read(schema.source)
    # The compiler could read it, but on another stack that may have had more room.
    except RecursionError:
        return ()
    missed = {id(each) for each in reachable(root) if is_unseen(each.get("description"))}
    pointers = ["description"] * is_unseen(schema.description)
    room = MOST_CHARACTERS
    for path in _paths(root, missed):
        pointers.append(_pointer((path, "description"))[:MOST_CHARACTERS])
        if (room := room - len(pointers[-1])) <= 0:
            break
    return tuple(pointers)


def _words(text: str) -> list[str]:
    plain = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else " ", text)
    return _WORD.findall(plain.casefold())


def _paths(root: Any, wanted: set[int]) -> Iterator[Path]:
    """The paths to the objects whose `id()` is in `wanted`, outer ones first."""
    todo: list[tuple[Any, Path]] = [(root, None)] if wanted else []
    for value, path in todo:
        if id(value) in wanted:
            yield path
        steps = value.items() if isinstance(value, dict) else enumerate(value)
        todo += ((inner, (path, step)) for step, inner in steps if isinstance(inner, dict | list))


def _pointer(path: Path) -> str:
    steps = []
    while path:
        path, step = path
        steps.append(step)
    return child("#", *reversed(steps))
