"""Write earlier tool calls into a prompt, for templates that don't do so themselves."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from gramway.dialects.dialect import ID, INDEX, KEY, NAME, CallSyntax, Literal, Members, Notation

_KINDS = {str: "string", bool: "boolean", type(None): "null", list: "array", dict: "object"}


def write_calls(syntax: CallSyntax, calls: Sequence[tuple[str, Mapping[str, Any]]]) -> str:
    """Each call is a tool's name and its arguments."""
    text = ""
    for index, (name, arguments) in enumerate(calls):
        pattern = syntax.next[0] if index else syntax.first[0]
        text += pattern.replace(ID, str(index)).replace(INDEX, str(index)).replace(NAME, name)
        text += write_arguments(syntax.arguments, arguments)
    return text + syntax.last[0]


def write_arguments(notation: Notation, arguments: Mapping[str, Any]) -> str:
    if isinstance(notation, Literal):
        return write_value(notation, arguments)
    return notation.comma.join(_member(notation, *each) for each in arguments.items())


def write_value(notation: Literal, value: Any) -> str:
    if isinstance(value, list):
        return f"[{notation.comma.join(write_value(notation, each) for each in value)}]"
    if isinstance(value, dict):
        keys = (key if notation.bare_keys else write_value(notation, key) for key in value)
        values = (write_value(notation, each) for each in value.values())
        members = map(notation.colon.join, zip(keys, values, strict=True))
        return f"{{{notation.comma.join(members)}}}"
    if isinstance(value, str) and not notation.escapes:
        return notation.quote + value + notation.quote
    if notation.python and (notation.quote == "'" or not isinstance(value, str)):
        return repr(value)
    return json.dumps(value, ensure_ascii=False)


def _member(notation: Members, key: str, value: Any) -> str:
    if isinstance(value, str) and notation.bare:
        text = value
    elif isinstance(value, dict) and notation.item:
        text = write_arguments(notation, value)
    elif isinstance(value, list) and notation.item:
        text = notation.comma.join(_member(notation, notation.item, each) for each in value)
    else:
        text = write_value(notation.values, value)
    before_value = notation.before_value(_KINDS.get(type(value), "number"))
    return notation.before_key + key + before_value + text + notation.after_value.replace(KEY, key)
