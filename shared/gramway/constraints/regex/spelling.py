"""Rewrite a pattern, as people write it, in ECMA-262's strict Unicode syntax."""

import re
from contextlib import suppress
from functools import lru_cache

import regress

from gramway.constraints.regex.mistakes import position

_ESCAPE = r"\\[pPu]\{[^{}]*\}|\\k<[^<>]*>|\\."
_OUTSIDE = re.compile(
    rf"{_ESCAPE}|\[(?:\\.|[^\]\\])*+\]|\{{(?:\d+,?\d*|,\d+)\}}|\(\?P<|[{{}}\]]", re.DOTALL
)
_SET = r"\\[dDwWsS]|\\[pP]\{[^{}]*\}"
_INSIDE = re.compile(rf"(?P<set>-?(?:{_SET})-?)|{_ESCAPE}", re.DOTALL)
_AMBIGUOUS = re.compile(r"\[\^?\]|\[.*\[:\w+:\]")  # Other dialects don't end the class at this ].
_FLAGS = re.compile(r"\(\?([ims]+)\)")
_LOOSE = re.compile(r"\\[dws]-|-\\[dws]|\[\^\]|\{(?!\d)")  # What Rust's regex syntax may refuse.
_BORROWED = {r"\A": "(?<![^])", r"\Z": "(?![^])", r"\z": "(?![^])", "(?P<": "(?<"}


def respell(pattern: str) -> str:
    r"""Rewrite what browsers and Python allow and strict syntax refuses: `\_`, `[\w-.]`, `(?i)`."""
    if flags := _FLAGS.match(pattern):
        return f"(?{flags[1]}:{respell(pattern[flags.end() :])})"
    found = _OUTSIDE.findall(pattern)
    if "]" in found and any(map(_AMBIGUOUS.fullmatch, found)):
        raise ValueError(r"write ] as \] inside a class, and use no POSIX class such as [:alpha:]")
    return _OUTSIDE.sub(_outside, pattern)


def portable(pattern: str) -> str:
    """Respell a pattern for the JSON Schema validator, whose engine uses Rust's syntax."""
    if _LOOSE.search(pattern):
        with suppress(ValueError):  # Leave it for the validator to refuse, which says where it is.
            return respell(pattern).replace("[^]", r"[\s\S]")
    return pattern


@lru_cache(maxsize=512)
def engine(pattern: str) -> regress.Regex:
    """Compile a pattern with regress, an ECMA-262 engine. Raises ValueError on bad syntax."""
    try:
        return _compiled(pattern)
    except ValueError as error:
        raise ValueError(f"{error}, {position(pattern, _compiled)}") from None


def _compiled(pattern: str) -> regress.Regex:
    try:
        return regress.Regex(respell(pattern), "u")
    except regress.RegressError as error:
        raise ValueError(f"not a regular expression ({str(error).rstrip('.')})") from None


def _outside(match: re.Match[str]) -> str:
    text = match[0]
    if text in ("{", "}", "]"):
        return "\\" + text
    if text[0] == "[":
        return _INSIDE.sub(_inside, text)
    return _BORROWED.get(text) or _plain_escape(text)


def _inside(match: re.Match[str]) -> str:
    return match[0].replace("-", r"\-") if match["set"] else _plain_escape(match[0])


def _plain_escape(text: str) -> str:
    if len(text) == 2 and not (text[1].isascii() and text[1].isalnum()):
        return f"\\u{{{ord(text[1]):x}}}"
    return text
