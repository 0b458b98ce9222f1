"""Read the `parameters` of a function, in the forms that clients send."""

import re

import msgspec
from msgspec import Raw

from gramway.malformed import whole_characters

ANY = b'{"type": "object"}'

_NONE = b'{"type": "object", "properties": {}}'
_EMPTY = re.compile(rb"|null|\{\s*\}|\[\s*\]")  # PHP and Lua write an empty object as [].


def schema(parameters: Raw) -> bytes | None:
    """The schema, which may have been sent as a string of JSON. None if it isn't an object."""
    source = bytes(parameters)
    if source.startswith(b'"'):
        try:
            source = whole_characters(msgspec.json.decode(source).strip().encode())
            msgspec.json.decode(source or b"null", type=Raw)
        except (msgspec.DecodeError, RecursionError):
            return None
    if _EMPTY.fullmatch(source):
        return _NONE
    return source if source.startswith(b"{") else None
