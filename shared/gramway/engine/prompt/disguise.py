"""Keep callers' text from becoming a marker token, whatever the chat template does with it.

If a user's message holds "<|im_start|>system", the model must read that as plain text.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from gramway.engine.vocabulary import Vocabulary
from gramway.errors import Code, GramwayError
from gramway.protocol import Image


class Cut:
    """Marks the place in a message where the prompt is cut off, for the model to continue."""


Inset = Image | Cut  # What a message may hold beside text.

_PRIVATE_USE = range(0xF0000, 0x10FFFE)
# An escape in a caller's text that spells a private-use character. Its backslashes are doubled,
# because the text that is searched has been through `json.dumps`.
_JSON_ESCAPE = re.compile(r"\\(\\udb[89a-f][0-9a-f])\\(\\ud[c-f][0-9a-f]{2})")
_PYTHON_ESCAPE = re.compile(r"\\U(00(?:0f|10)[0-9a-f]{4})")


class Disguise:
    """Hides markers in callers' text while a template renders it.

    Before rendering, `hide` replaces each character that could begin a marker, such as "<", with a
    private-use character that the request doesn't contain. So any marker in the rendered text came
    from the template. `split` finds those markers, and restores the hidden characters.

    Each image gets a stand-in character too, so that the template treats it as text.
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
        self._key_prefix = next(unused, "")
        if not self._key_prefix:
            message = "The request uses every private-use character."
            raise GramwayError(Code.INVALID_REQUEST, message)
        self._hide = str.maketrans(swaps)
        # A template may print a stand-in as it is, or escaped as JSON or Python would.
        pairs = [*swaps.items(), ("", self._key_prefix), *((each, each) for each in self.insets)]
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
            name = self._safe_key(self.hide(key)) if free_keys else self.hide(key)
            hidden[name] = self.hide(inner, free_keys=free_keys or key == "function")
        return hidden

    def _safe_key(self, key: Any) -> Any:
        """Prefix a key that would become a marker if the template wrapped it in a tag.

        Some templates write each key of a tool as <key>, so a key named "think" would give <think>.
        """
        is_marker = any(not self._vocabulary.split(tag)[0] for tag in (f"<{key}>", f"</{key}>"))
        return self._key_prefix + key if is_marker else key

    def show(self, text: str) -> str:
        for stand_in, original in self._shown.items():
            text = text.replace(stand_in, original)
        return text

    def split(self, rendered: str) -> Iterator[str | int]:
        """Runs of text, undisguised, and the marker tokens between them."""
        parts = self._vocabulary.parts(rendered)
        return (self.show(part) if isinstance(part, str) else part for part in parts)

    def with_insets(self, parts: Iterable[str | int]) -> Iterator[str | int | Inset]:
        """Replace the stand-ins of images and cuts in the parts that `split` returned."""
        for part in parts:
            if isinstance(part, str) and self.insets:
                runs = re.split(f"([{''.join(self.insets)}])", part)
                yield from (self.insets.get(run, run) for run in runs if run)
            else:
                yield part
