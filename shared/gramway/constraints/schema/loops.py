"""Refuse a `$ref` that leads back to itself without going into a property or an item."""

from collections.abc import Iterator

from gramway.constraints.faults import invalid
from gramway.constraints.schema.node import Node


class Loops:
    """Finds such loops in one document. It visits each schema only once."""

    def __init__(self) -> None:
        self._cleared: set[int] = set()

    def refuse(self, target: Node, ref: str) -> None:
        """Raise if a loop can be reached from the target of the reference at the pointer `ref`."""
        if id(target.schema) in self._cleared:
            return
        path = {id(target.schema): _same_value(target, ref)}
        while path:
            node, ref = next(path[next(reversed(path))], (None, ref))
            if node is None:
                self._cleared.add(path.popitem()[0])
            elif id(node.schema) in path:
                reason = (
                    "this reference leads back to itself without entering a property or an item"
                )
                raise invalid(ref, reason)
            elif id(node.schema) not in self._cleared:
                path[id(node.schema)] = _same_value(node, ref)


def _same_value(node: Node, ref: str) -> Iterator[tuple[Node, str]]:
    """The subschemas that apply to the same value, each with the last `$ref` on the way to it."""
    keywords = node.keywords
    for keyword, value in keywords.items():
        match keyword:
            case "$ref":
                yield node.target(), node.at(keyword)
            case "allOf" | "anyOf" | "oneOf":
                yield from ((inner, ref) for inner in node.listed(keyword))
            case "not" | "if" | "then" | "else" if keyword == "not" or "if" in keywords:
                yield node.below(keyword), ref
            case "dependencies" | "dependentSchemas":
                schemas = (name for name in value if isinstance(value[name], dict))
                yield from ((node.below(keyword, name), ref) for name in schemas)
