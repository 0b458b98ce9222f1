"""A *marker* is a control word of a dialect, such as <tool_call>. Most are single tokens."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from os.path import commonprefix

_MARKER = r"<[^<>\s]+>|\[/?[A-Z][A-Z_ ]+\]"
_LEXEME = re.compile(rf"{_MARKER}|\$?\w+|.", re.DOTALL)


@dataclass(frozen=True)
class Markers:
    """The markers in a model's vocabulary. Any other marker is written as ordinary text."""

    # Splits a text at those markers. Odd indexes are the markers, as in `re.split`.
    split: Callable[[str], list[str]]
    ends: Collection[str]  # The markers that end a reply.

    def is_token(self, text: str) -> bool:
        return self.split(text) == ["", text, ""]

    def leading(self, text: str) -> str:
        """The marker that a text begins with after any whitespace, if it begins with one."""
        first = "".join(self.lexemes(text.lstrip())[:1])
        return first if self.is_token(first) or re.fullmatch(_MARKER, first) else ""

    def lexemes(self, text: str) -> list[str]:
        """The text as markers, words and single characters."""
        parts = enumerate(self.split(text))
        return [each for i, part in parts for each in ([part] if i % 2 else _LEXEME.findall(part))]

    def common_start(self, texts: Sequence[str]) -> str:
        """The longest common prefix, in whole lexemes so that no marker is cut."""
        return "".join(commonprefix([self.lexemes(text) for text in texts]))  # noqa: RUF071

    def common_end(self, texts: Sequence[str]) -> str:
        backwards = commonprefix([self.lexemes(text)[::-1] for text in texts])  # noqa: RUF071
        return "".join(reversed(backwards))


def squeezed(text: str) -> str:
    return "".join(text.split())


def without_gap(text: str) -> str:
    """Strip leading whitespace, unless a word follows that it separates from the text before."""
    rest = text.lstrip()
    return text if rest[:1].isalnum() else rest
