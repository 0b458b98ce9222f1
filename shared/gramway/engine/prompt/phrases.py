"""Plain words for a schema's keywords. Any keyword may hold any JSON value."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import msgspec

from gramway.constraints.schema.source import write_json
from gramway.engine.prompt.references import Schema

LONGEST_VALUE = 200  # Characters of one value, pattern or name.
# The most characters for a list of allowed values. A longer list is shown by a few examples.
LONGEST_LIST = 2_000
EXAMPLES = 5
MOST_KINDS = 50
CONVERTED = "converted to ISO 8601 format"

_TYPES = ("string", "integer", "number", "boolean", "object", "array", "null")
_IMPLIED_TYPES = {"properties": "object", "items": "array", "prefixItems": "array"}
_FORMATS = {
    "date": f"a date {CONVERTED}, YYYY-MM-DD",
    "time": f"a time {CONVERTED}, HH:MM:SSZ",
    "date-time": f"a date and time {CONVERTED}, YYYY-MM-DDTHH:MM:SSZ",
    "duration": "an ISO 8601 duration, PnDTnHnMnS",
    "email": "an email address",
    "hostname": "a host name",
    "ipv4": "an IPv4 address",
    "ipv6": "an IPv6 address",
    "uri": "a full URL",
    "uuid": "a UUID",
}
_BOUNDS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "over {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "under {}",
    "multipleOf": "a multiple of {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "minItems": "at least {} items",
    "maxItems": "at most {} items",
}
# Zod and others give every integer its type's range as bounds, which is not worth showing.
_HUGE = 2**31 - 1


def kinds(schema: Schema) -> list[str]:
    """What a value may be: its allowed values, or else its types."""
    if "const" in schema:
        return [_value(schema["const"])]
    if isinstance(values := schema.get("enum"), list) and values:
        return [one_of(values)]
    given = schema.get("type") or [_IMPLIED_TYPES[key] for key in _IMPLIED_TYPES if key in schema]
    return [name for name in _TYPES if name in (given if isinstance(given, list) else [given])]


def lists_values(schema: Schema) -> bool:
    return "const" in schema or "enum" in schema


def notes(schema: Schema) -> list[str]:
    """How a value is spelled, its bounds and its default."""
    notes = []
    if isinstance(format := schema.get("format"), str):
        notes.append(_FORMATS.get(format, clipped(format)))
    # Only with no format, since Zod repeats each format as a long pattern.
    elif isinstance(pattern := schema.get("pattern"), str):
        notes.append(f"matching {clipped(pattern)}")
    notes += (
        words.format(_value(schema[k]))
        for k, words in _BOUNDS.items()
        if _is_worth_showing(schema, k)
    )
    if schema.get("uniqueItems") is True:
        notes.append("no repeats")
    if schema.get("default") is not None:
        notes.append(f"default {_value(schema['default'])}")
    return notes


def one_of(values: Sequence[Any]) -> str:
    if len(values) == 1:
        return _value(values[0])
    if len(write_json(values)) <= LONGEST_LIST:
        return f"one of {', '.join(map(_value, values))}"
    return f"one of {len(values):,} values, such as {', '.join(map(_value, values[:EXAMPLES]))}"


def few(kinds: Iterable[str]) -> list[str]:
    distinct = list(dict.fromkeys(kinds))
    return distinct if len(distinct) <= MOST_KINDS else [*distinct[:EXAMPLES], "another"]


def plural(kinds: list[str]) -> str | None:
    """The plural of a single type, as in "strings" or "arrays of numbers". Otherwise None."""
    type, space, rest = kinds[0].partition(" ") if len(kinds) == 1 else ("", "", "")
    return f"{type}s{space}{rest}" if type in _TYPES else None


def joined(texts: Iterable[Any]) -> str:
    """Join the distinct strings among `texts` on one line."""
    distinct = dict.fromkeys(each for each in texts if isinstance(each, str))
    return " ".join(" ".join(distinct).split())


def label(key: str) -> str:
    """A property's name. It is quoted if spaces or a line break would hide how it is spelled."""
    return key if key and key == joined([key]) else write_json(key).decode()


def clipped(text: str) -> str:
    """On one line, and cut if it is long."""
    text = text.replace("\n", r"\n").replace("\r", r"\r")
    return text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]}..."


def _value(value: Any) -> str:
    return clipped(msgspec.json.format(write_json(value), indent=0).decode())


def _is_worth_showing(schema: Schema, keyword: str) -> bool:
    bound = schema.get(keyword)
    if not isinstance(bound, int | Decimal) or isinstance(bound, bool):
        return False
    if keyword in ("minLength", "minItems") and bound <= 1:
        return False
    return -_HUGE < bound < _HUGE
