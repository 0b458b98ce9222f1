"""A schema's fields, each of which gets a column."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any
from urllib.parse import unquote

# An object nested deeper than this gets one column, rather than one for each property.
MAX_DEPTH = 4


@dataclass(frozen=True)
class Field:
    path: tuple[str, ...]
    kinds: frozenset[str] = frozenset()  # Its JSON types apart from null, with "date" as one.
    # If it is an object, the properties that have columns of their own.
    inner: frozenset[str] = frozenset()

    @property
    def name(self) -> str:
        return ".".join(self.path) or "value"

    def value(self, answer: Any) -> Any:
        value = dig(answer, self.path)
        if self.inner and isinstance(value, dict):
            return {key: each for key, each in value.items() if key not in self.inner} or None
        return value

    def holds(self, path: tuple[str, ...]) -> bool:
        """Whether the value at this path is in the field's cell."""
        start, rest = path[: len(self.path)], path[len(self.path) :]
        return start == self.path and not (rest and rest[0] in self.inner)


def dig(value: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def steps(pointer: str) -> tuple[str, ...]:
    return tuple(step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:])


def fields_of(root: Any, limit: int | None = None) -> list[Field]:
    """The fields in the schema's order. Malformed parts are skipped; the server reports them."""
    return list(islice(_fields(root, [root], (), set()), limit))


def _fields(
    root: Any, schemas: list[Any], path: tuple[str, ...], enclosing: set[int]
) -> Iterator[Field]:
    parts = parts_of(root, schemas)
    ids = {id(part) for part in parts if "properties" in part}
    kinds = frozenset(kind for part in parts for kind in _kinds(part)) - {"null"}
    properties: dict[str, list[Any]] = {}
    if len(path) < MAX_DEPTH and not ids & enclosing:
        for part in parts:
            for key, schema in _get(part, "properties", {}).items():
                properties.setdefault(key, []).append(schema)
        for key in (key for part in parts for key in _get(part, "required", [])):
            properties.setdefault(str(key), [])
    for key, inner in properties.items():
        yield from _fields(root, inner, (*path, key), enclosing | ids)
    # An object needs a column of its own only for what the columns of its properties can't hold.
    others = ("additionalProperties", "patternProperties", "unevaluatedProperties")
    is_open = any(part.get(key, False) is not False for part in parts for key in others)
    if not properties or is_open or kinds - {"object"}:
        yield Field(path, kinds, frozenset(properties))


def parts_of(root: Any, schemas: list[Any]) -> list[dict[str, Any]]:
    """The schemas, and all others that may apply to the same value."""
    found: dict[int, dict[str, Any]] = {}
    todo = list(schemas)
    for schema in todo:
        if isinstance(schema, dict) and id(schema) not in found:
            found[id(schema)] = schema
            todo += [each for key in ("allOf", "anyOf", "oneOf") for each in _get(schema, key, [])]
            todo += [schema.get("then"), schema.get("else"), _target(root, schema)]
            todo += _get(schema, "dependentSchemas", {}).values()
    return list(found.values())


def _target(root: Any, schema: dict[str, Any]) -> Any:
    if (ref := _get(schema, "$ref", "")).partition("/")[0] == "#":
        with suppress(LookupError, TypeError, ValueError):
            for step in steps(unquote(ref)):
                root = root[int(step) if isinstance(root, list) else step]
            return root
    return None


def _kinds(schema: dict[str, Any]) -> list[str]:
    if schema.get("format") == "date":
        return ["date"]
    return [str(kind) for kind in _get(schema, "type", []) or [_get(schema, "type", "null")]]


def _get(schema: dict[str, Any], keyword: str, default: Any) -> Any:
    value = schema.get(keyword)
    return value if isinstance(value, type(default)) else default
