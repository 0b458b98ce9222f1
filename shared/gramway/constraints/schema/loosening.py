"""Remove the parts of a schema that keep it from being lowered, and as little else as possible.

This is for tools that aren't strict, where one bad keyword shouldn't fail the request.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from gramway.constraints.faults import PartError, child
from gramway.constraints.schema.source import read_json, write_json
from gramway.constraints.schema.tree import (
    BY_NAME,
    DIRECT,
    HOLDERS,
    along,
    located,
    reachable,
    referred,
    steps,
)
from gramway.protocol import JsonSchema

# Each round rereads the whole schema. Past either limit, it is replaced with "any object".
MAX_ROUNDS = 64
MAX_BYTES_READ = 1 << 20

_ANY_OBJECT = b'{"type": "object"}'
_HARMLESS = {*HOLDERS, "$id", "$anchor", "title", "description", "default", "examples"}
_OUTLINE = {"type", "nullable", "properties", "additionalProperties", "items", "$ref"}


def loosen(
    schema: JsonSchema, attempt: Callable[[JsonSchema], object]
) -> tuple[JsonSchema, list[str]]:
    """A schema for which `attempt` raises no PartError, and pointers to what was taken out."""
    tree: _Tree | None = None
    for _ in range(min(MAX_ROUNDS, 2 + MAX_BYTES_READ // len(schema.source))):
        try:
            attempt(schema)
        except PartError as error:
            try:
                tree = tree or _Tree(read_json(schema.source))
            except (msgspec.DecodeError, ArithmeticError, RecursionError):
                break
            if not isinstance(tree.root, dict) or not sum(map(tree.loosen, error.places)):
                break
            schema = replace(schema, source=write_json(tree.root))
        else:
            return schema, [*tree.loosened] if tree else []
    return replace(schema, source=_ANY_OBJECT), ["#"]


class _Tree:
    """A schema's JSON, which is changed in place."""

    def __init__(self, root: Any) -> None:
        self.root = root
        self.loosened: dict[str, None] = {}
        self._renamed: set[int] = set()  # The schemas whose `oneOf` has become `anyOf`.

    def loosen(self, pointer: str) -> bool:
        """Remove what is at a pointer, or else a part that encloses it. False if there is none."""
        path = steps(pointer) if pointer.startswith("#") else []
        values = along(self.root, path)
        del path[len(values) - 1 :]
        schemas = {id(schema) for schema in reachable(self.root)}
        for depth in reversed(range(len(values))):
            # A pointer into `patternProperties` blames the pattern, not the schema under it.
            is_pattern = depth == len(path) and path[-2:-1] == ["patternProperties"]
            if id(values[depth]) not in schemas or is_pattern:
                continue
            if taken := _take_out(values[depth], path[depth:]):
                self._announce(child("#", *path[:depth], *each) for each in taken)
                self._keep_looser(values[depth])
                return True
        return False

    def _announce(self, pointers: Iterable[str]) -> None:
        """Record what was removed, by its pointers in the caller's original schema."""
        for path in map(steps, pointers):
            for depth, value in enumerate(along(self.root, path)[: len(path)]):
                if path[depth] == "anyOf" and id(value) in self._renamed:
                    path[depth] = "oneOf"
            self.loosened[child("#", *path)] = None

    def _keep_looser(self, changed: dict[str, Any]) -> None:
        """Remove any `not`, `if` or `oneOf` that uses a loosened schema.

        Under those keywords, a part that allows more can make the whole allow less. A `oneOf`
        becomes an `anyOf` if it can.
        """
        users: dict[int, list[tuple[dict[str, Any], str]]] = defaultdict(list)
        for schema in reachable(self.root):
            for keyword, value in schema.items():
                for inner in _applied(self.root, schema, keyword, value):
                    users[id(inner)].append((schema, keyword))
        affected, pointers = [changed], {id(value): at for value, at in located(self.root)}
        for inner in affected:
            for schema, keyword in users.pop(id(inner), ()):
                affected.append(schema)
                if keyword in ("not", "if", "oneOf") and keyword in schema:
                    self._announce([child(pointers[id(schema)], keyword)])
                    branches = schema.pop(keyword)
                    if keyword == "oneOf" and "anyOf" not in schema:
                        schema["anyOf"] = branches
                        self._renamed.add(id(schema))


def _applied(root: Any, schema: dict[str, Any], keyword: str, value: Any) -> list[Any]:
    """The schemas that one keyword applies."""
    if keyword == "$ref":
        return [referred(root, schema)]
    if keyword in BY_NAME and keyword not in HOLDERS and isinstance(value, dict):
        return [*value.values()]
    if keyword in DIRECT:
        return value if isinstance(value, list) else [value]
    return []


def _take_out(schema: dict[str, Any], path: list[str]) -> list[list[str]]:
    """Remove what is at a path within one schema. Returns the paths of all that was removed."""
    # No keyword is known to be at fault. Remove the details first, and `_OUTLINE` only if there are
    # none.
    if not path:
        rules = [keyword for keyword in schema if keyword not in _HARMLESS]
        rules = [keyword for keyword in rules if keyword not in _OUTLINE] or rules
        for keyword in rules:
            del schema[keyword]
        return [[keyword] for keyword in rules]
    keyword, value = path[0], schema[path[0]]
    step: Any = None if len(path) < 2 else int(path[1]) if isinstance(value, list) else path[1]
    if keyword == "required" and isinstance(value, list):
        names = (name for i, name in enumerate(value) if isinstance(name, str) and i != step)
        if (kept := [*dict.fromkeys(names)]) != value:
            schema[keyword] = kept
            return [path[:2]]
    if keyword == "properties" and value in (None, []):
        schema[keyword] = {}
        return [[keyword]]
    if keyword == "patternProperties" and isinstance(value, dict) and step is not None:
        del value[step]
        schema["additionalProperties"] = True
        return [path[:2]]
    holds_schemas = keyword in BY_NAME or (keyword in DIRECT and isinstance(value, list))
    if holds_schemas and step is not None and not isinstance(value[step], dict):
        value[step] = {}
        return [path[:2]]
    del schema[keyword]
    # What the removed keyword covered must not now be restricted by `additionalProperties` or the
    # like.
    if keyword in ("properties", "patternProperties"):
        schema["additionalProperties"] = True
    if keyword == "prefixItems":
        schema.pop("items", None)
    if keyword in ("$ref", "allOf"):
        schema.pop("unevaluatedProperties", None)
    return [[keyword]]
