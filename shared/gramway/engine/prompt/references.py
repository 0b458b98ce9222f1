"""Follow a schema's `$ref`s to show it in a prompt. The schema is not yet validated."""

from typing import Any
from urllib.parse import unquote

from gramway.constraints.schema.source import write_json
from gramway.constraints.schema.tree import along, steps, subschemas

Schema = dict[str, Any]

MAX_DEPTH = 32  # What lies deeper is not written out.
SPARE_BYTES = 8_000  # So that even a small schema can repeat its parts.

_DEFINITIONS = ("$defs", "definitions")


class References:
    """Resolves references, within a budget of a few times the schema's size.

    The budget keeps nested references from blowing up the prompt. The first use of each target has
    a separate budget, so that repeats of one target can't crowd the others out.
    """

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._named = {
            prefix + name: schema
            for schema, _ in subschemas(root)
            for keyword, prefix in (("$anchor", "#"), ("$id", ""), ("id", ""))
            if isinstance(name := schema.get(keyword), str)
        }
        size = len(write_json(root))
        self._allowance = {"first": 2 * size, "repeat": size + SPARE_BYTES}
        self._used: set[int] = set()

    def target(self, schema: Schema) -> Schema | None:
        """What its `$ref` refers to, if that is an object in the same document."""
        if not isinstance(ref := schema.get("$ref"), str):
            return None
        base, _, pointer = unquote(ref).partition("#")
        if pointer[:1] not in ("", "/"):
            return self._named.get(f"#{pointer}")
        path = steps(pointer)
        found = along(self._named.get(base) if base else self._root, path)
        return found[-1] if len(found) > len(path) and isinstance(found[-1], dict) else None

    def afford(self, target: Schema) -> bool:
        """Whether the budget allows writing out `target` once more. If so, its size is deducted."""
        use = "repeat" if id(target) in self._used else "first"
        if self._allowance[use] <= 0:
            return False
        self._used.add(id(target))
        self._allowance[use] -= len(write_json(target))
        return True


def inlined(root: Schema) -> Schema:
    """A copy of the schema with each `$ref` replaced by its target.

    A `$ref` that is recursive or over the budget stays, and then so does `$defs`.
    """
    references = References(root)

    def copy(value: Any, enclosing: tuple[int, ...]) -> Any:
        if not isinstance(value, dict | list) or len(enclosing) > MAX_DEPTH:
            return value
        enclosing = (*enclosing, id(value))
        if isinstance(value, list):
            return [copy(each, enclosing) for each in value]
        own = {key: copy(inner, enclosing) for key, inner in value.items()}
        target = references.target(value)
        if target is None or id(target) in (*enclosing, id(root)) or not references.afford(target):
            return own
        del own["$ref"]
        return copy(target, enclosing) | own

    shown: Schema = copy({key: root[key] for key in root if key not in _DEFINITIONS}, ())
    return root | shown if b'"$ref"' in write_json(shown) else shown
