"""Learn the notation of a call's arguments."""

import re
from dataclasses import replace
from typing import Any

from gramway.dialects.dialect import KEY, KINDS, Literal, Members, Notation
from gramway.dialects.learning.probe import (
    ARGUMENTS,
    KEY_1,
    KEY_2,
    VALUE_1,
    VALUE_2,
    Probe,
    replying,
)
from gramway.dialects.members import CDATA

_NUMBER = 4711
_EXAMPLES = (VALUE_1, _NUMBER, True, None, [VALUE_1], ARGUMENTS)  # One for each of KINDS.
_OBJECT = re.compile(
    rf"""\{{\s*(?P<key>["']?){KEY_1}(?P=key)(?P<colon>: ?)(?P<quote>\S+?){VALUE_1}(?P=quote)"""
    rf"(?P<comma>,\s*)(?P=key){KEY_2}(?P=key)(?P=colon)(?P=quote){VALUE_2}(?P=quote)\s*\}}"
)


def learn_notation(probe: Probe) -> tuple[Notation, re.Pattern[str]] | None:
    """The notation, and a regex that matches `ARGUMENTS` as the template writes them."""
    text = _written(probe, ARGUMENTS)
    backwards = _written(probe, dict(reversed(ARGUMENTS.items())))
    sorts_keys = backwards.find(KEY_1) < backwards.find(KEY_2)
    if literal := _literal(text):
        return replace(literal, sorts_keys=sorts_keys), _OBJECT
    if found := _members(probe, text):
        return replace(found[0], sorts_keys=sorts_keys), re.compile(re.escape(found[1]))
    return None


def _literal(text: str) -> Literal | None:
    if not (found := _OBJECT.search(text)):
        return None
    comma = "," if found["comma"] == "," else ", "  # A line break is only layout.
    quote = found["quote"]
    return Literal(quote, comma, found["colon"], bare_keys=not found["key"], python=quote == "'")


def _members(probe: Probe, text: str) -> tuple[Members, str] | None:
    """Learn a `Members` notation. Also returns the part of `text` that holds the arguments."""
    markers = probe.markers
    found = re.search(f"(?s)(.*?){KEY_1}(.+?){VALUE_1}(.+?){KEY_2}.+?{VALUE_2}(.*)", text)
    examples = [_written(probe, {KEY_1: each}).partition(KEY_1)[2] for each in _EXAMPLES]
    before_number, shown, _ = examples[KINDS.index("number")].partition(str(_NUMBER))
    if not found or not shown or not before_number:
        return None
    head, before_string, between, rest = found.groups()
    quote = before_string.removeprefix(before_number) * before_string.startswith(before_number)
    between = between.removeprefix(quote).replace(KEY_1, KEY)
    before_key = markers.common_end([head, between])
    between = between.removesuffix(before_key)
    after_value = markers.common_start([between, rest.removeprefix(quote).replace(KEY_2, KEY)])
    if not quote and not after_value:  # Nothing would tell where a string ends.
        return None
    before_values = tuple(_like(probe, before_number, each) for each in examples)
    array, object = examples[KINDS.index("array")], examples[KINDS.index("object")]
    values = _literal(object) or Literal()
    if quote == "'" or before_number == "=" or f"'{VALUE_1}'" in array:
        values = replace(values, quote=quote or values.quote, python=True)
    item = re.search(rf"{re.escape(before_key)}(\w+){re.escape(before_string)}{VALUE_1}", array)
    notation = Members(
        before_key,
        before_values,
        after_value,
        comma=between.removeprefix(after_value),
        values=values,
        bare=not quote,
        cdata=CDATA[0] in _written(probe, {KEY_1: "<\n>"}),
        item=item[1] if item else "",
    )
    written = text[found.end(1) : found.start(4)] + quote + after_value.replace(KEY, KEY_2)
    return notation, before_key + written


def _like(probe: Probe, before_number: str, text: str) -> str:
    """What precedes a value of another kind, which `text` starts with.

    It is taken to have as many lexemes as `before_number`, and the same last one, as `"
    type="string">` has beside `" type="number">`. If not, `before_number` is used.
    """
    model = probe.markers.lexemes(before_number)
    own = probe.markers.lexemes(text)[: len(model)]
    return "".join(own) if len(own) == len(model) and own[-1] == model[-1] else before_number


def _written(probe: Probe, arguments: dict[str, Any]) -> str:
    return probe.turns(replying("", arguments))
