"""Keep callers' text from becoming a marker, whatever a template does with it."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from gramway.engine.vocabulary import Vocabulary
from gramway.errors import Code, GramwayError
from gramway.protocol import Image


class Cut:
    """A place in a message, at which the prompt is to end."""


Inset = Image | Cut  # What a message may hold beside text.

_PRIVATE_USE = range(0xF0000, 0x10FFFE)
# Callers' text that spells one of those as an escape. It has been through `json.dumps` once more.
_JSON_ESCAPE = re.compile(r"\\(\\udb[89a-f][0-9a-f])\\(\\ud[c-f][0-9a-f]{2})")
_PYTHON_ESCAPE = re.compile(r"\\U(00(?:0f|10)[0-9a-f]{4})")


class Disguise:
    """Before rendering, each character that could begin a marker is swapped, in callers' text, for
    one that appears nowhere. So the markers found afterwards are the template's own.

    An image gets such a character too, so that a template takes it as a part of the text.
    """

    def __init__(self, vocabulary: Vocabulary, content: Any, spares: int = 0) -> None:
        self._vocabulary = vocabulary
        insets: list[Inset] = []
        text = json.dumps(content, ensure_ascii=False, default=insets.append)
        escaped = (json.loads(f'"{high}{low}"') for high, low in _JSON_ESCAPE.findall(text))
        used = {*text, *escaped, *(chr(int(each, 16)) for each in _PYTHON_ESCAPE.findall(text))}
        unused = (chr(point) for point in _PRIVATE_USE if chr(point) not in used)
        self.spares = list(islice(unused, spares))  # Characters that no caller's text holds.
        swaps = dict(zip(vocabulary.marker_initials, unused, strict=False))
        self.insets = dict(zip(islice(unused, len(insets)), insets, strict=False))
        self._stand_ins = {id(inset): stand_in for stand_in, inset in self.insets.items()}
        self._wedge = next(unused, "")
        if not self._wedge:
            message = "The request uses every private-use character."
            raise GramwayError(Code.INVALID_REQUEST, message)
        self._hide = str.maketrans(swaps)
        # A template may print a stand-in as it is, or escaped as JSON or Python would.
        pairs = [*swaps.items(), ("", self._wedge), *((each, each) for each in self.insets)]
        self._shown = {
            escape(stand_in): original
            for original, stand_in in pairs
            for escape in (str, lambda text: json.dumps(text)[1:-1], lambda text: ascii(text)[1:-1])
        }

    def hide(self, value: Any, *, free_keys: bool = False) -> Any:
        if isinstance(value, str):
            return value.translate(self._hide)
        if isinstance(value, tuple):  # A message's parts.
            return "".join(self._stand_ins.get(id(part)) or self.hide(part) for part in value)
        if isinstance(value, list):
            return [self.hide(inner, free_keys=free_keys) for inner in value]
        if not isinstance(value, Mapping):
            return value
        hidden = {}
        for key, inner in value.items():
            name = self._wedged(self.hide(key)) if free_keys else self.hide(key)
            hidden[name] = self.hide(inner, free_keys=free_keys or key == "function")
        return hidden

    def _wedged(self, key: Any) -> Any:
        """Some templates make a tag of each key in a tool, and a key could be a marker's inside."""
        is_marker = any(not self._vocabulary.split(tag)[0] for tag in (f"<{key}>", f"</{key}>"))
        return self._wedge + key if is_marker else key

    def show(self, text: str) -> str:
        for stand_in, original in self._shown.items():
            text = text.replace(stand_in, original)
        return text

    def split(self, rendered: str) -> Iterator[str | int]:
        """Runs of text, undisguised, and the marker tokens between them."""
        parts = self._vocabulary.parts(rendered)
        return (self.show(part) if isinstance(part, str) else part for part in parts)

    def with_insets(self, parts: Iterable[str | int]) -> Iterator[str | int | Inset]:
        """Put the images back, in what `split` gave."""
        for part in parts:
            if isinstance(part, str) and self.insets:
                runs = re.split(f"([{''.join(self.insets)}])", part)
                yield from (self.insets.get(run, run) for run in runs if run)
            else:
                yield part
