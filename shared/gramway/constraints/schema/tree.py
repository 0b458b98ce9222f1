"""Find the parts of a schema in its JSON, which need not be a valid schema."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

from gramway.constraints.faults import child

# Keywords whose value maps names to schemas (`BY_NAME`), or is a schema or a list of them
# (`DIRECT`).
BY_NAME = {
    "properties",
    "patternProperties",
    "$defs",
    "definitions",
    "dependentSchemas",
    "dependencies",
}
DIRECT = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "items", "prefixItems", "contains"),
    *("additionalItems", "additionalProperties", "propertyNames"),
    *("unevaluatedItems", "unevaluatedProperties"),
}
# These belong to the whole document, and put no constraint on the value.
HOLDERS = ("$schema", "$defs", "definitions", "components")
_INDEX = re.compile("[0-9]{1,9}")  # Python refuses to read a very long number.


def subschemas(root: Any) -> Iterator[tuple[dict[str, Any], int]]:
    """Each schema object with its depth, outer ones first."""
    todo = [(root, 1)]
    for schema, depth in todo:
        if isinstance(schema, dict):
            yield schema, depth
            for keyword, value in schema.items():
                if keyword in BY_NAME and isinstance(value, dict):
                    todo += ((inner, depth + 1) for inner in value.values())
                elif keyword in DIRECT:
                    listed = value if isinstance(value, list) else [value]
                    todo += ((inner, depth + 1) for inner in listed)


def reachable(root: Any) -> Iterator[dict[str, Any]]:
    """Every schema object, including those reached only by `$ref`, as under "components"."""
    starts, seen = [root], set()
    for start in starts:
        for schema, _ in () if id(start) in seen else subschemas(start):
            if id(schema) not in seen:
                seen.add(id(schema))
                yield schema
                if "$ref" in schema:
                    starts.append(referred(root, schema))


def referred(root: Any, schema: Any) -> Any:
    """What a schema's `$ref` leads to, if that is a JSON pointer. Otherwise None."""
    ref = schema.get("$ref") if isinstance(schema, dict) else None
    if not isinstance(ref, str) or ref.partition("/")[0] != "#":
        return None
    path = steps(ref, quoted=True)
    values = along(root, path)
    return values[-1] if len(values) > len(path) else None


def steps(pointer: str, *, quoted: bool = False) -> list[str]:
    """Split a JSON pointer into its names and indexes. One from a `$ref` is URI-`quoted`."""
    written = (unquote(pointer) if quoted else pointer).split("/")[1:]
    return [step.replace("~1", "/").replace("~0", "~") for step in written]


def along(root: Any, path: list[str]) -> list[Any]:
    """The values along a path, from the root to the last step that exists."""
    values = [root]
    for step in path:
        value = values[-1]
        if isinstance(value, dict) and step in value:
            values.append(value[step])
        elif isinstance(value, list) and _INDEX.fullmatch(step) and int(step) < len(value):
            values.append(value[int(step)])
        else:
            break
    return values


def located(root: Any) -> Iterator[tuple[Any, str]]:
    """Each object, array and decimal in a JSON value, with its pointer."""
    todo = [(root, "#")]
    for value, pointer in todo:
        yield value, pointer
        if isinstance(value, dict | list):
            for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
                if isinstance(inner, dict | list | Decimal):
                    todo.append((inner, child(pointer, step)))
