"""Say where a pattern's syntax is wrong, or why a valid pattern matches nothing."""

import re
from bisect import bisect_left
from collections.abc import Callable

from gramway.constraints.faults import UnmaskableError

_ESCAPE = r"\\(?:[pPu]\{[^{}]*\}|k<[^<>]*>|u\w{4}|x\w\w|c?.)"
_PIECE = re.compile(
    rf"{_ESCAPE}|\(\?(?:<?[=!]|P?<\w*>|[\w-]*[:)]?)|\{{[\d,]+\}}|\[\^?|.", re.DOTALL
)
_MEMBER = re.compile(rf"\]|(?:{_ESCAPE}|.)(?:-(?:{_ESCAPE}|[^\]]))?", re.DOTALL)
_SLASHED = re.compile(r"\s*/.*/[a-z]*\s*", re.DOTALL)


def position(pattern: str, read: Callable[[str], object]) -> str:
    """Where `read` first fails on a pattern, as in "at character 2, 'z-a'".

    The regex engine's errors have no position. So this searches for the shortest prefix of the
    pattern that fails with the same error, once its open brackets are closed.
    """

    def failure(text: str) -> str | None:
        try:
            read(text)
        except (ValueError, UnmaskableError) as error:
            return str(error)
        return None

    def fails_alike(index: int) -> bool:
        piece, depth, in_class = pieces[index]
        return failure(pattern[: piece.end()] + "]" * in_class + ")" * depth) == whole

    (pieces, unclosed), whole = _pieces(pattern), failure(pattern)
    first = bisect_left(range(len(pieces)), True, key=fails_alike)
    if first < len(pieces):
        blamed = pieces[first][0]
    else:
        blamed = unclosed[-1] if unclosed else pieces[-1][0]
    return f"at character {blamed.start() + 1}, {blamed[0][:40]!r}"


def why_empty(pattern: str) -> str:
    """The likely reason that no text matches a pattern."""
    if _SLASHED.fullmatch(pattern):
        return "the slashes around the regex are read as text. Remove them, and any flags"
    if pattern.rstrip().endswith("$") and pattern[-1] != "$":
        extra = "a line break" if pattern[-1] in "\r\n" else "whitespace"
        return f"the regex ends in {extra}, which can't come after $. Remove it"
    if pattern.lstrip().startswith("^") and pattern[0] != "^":
        return "the regex begins with whitespace, which can't come before ^. Remove it"
    return "no text matches the regex. Look for text before a ^ or after a $, or an empty class"


def _pieces(pattern: str) -> tuple[list[tuple[re.Match[str], int, bool]], list[re.Match[str]]]:
    """Split a pattern into its pieces, and also return the brackets that are never closed.

    Each piece comes with the number of groups open after it, and whether a class is open.
    """
    pieces, at, in_class = [], 0, False
    opened: list[re.Match[str]] = []
    while piece := (_MEMBER if in_class else _PIECE).match(pattern, at):
        text, at = piece[0], piece.end()
        if text == ("]" if in_class else ")"):
            opened[-1:], in_class = [], False
        elif not in_class and text[0] in "([" and text[-1] != ")":
            opened.append(piece)
            in_class = text[0] == "["
        pieces.append((piece, len(opened) - in_class, in_class))
    return pieces, opened
