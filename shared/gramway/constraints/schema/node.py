"""A subschema with its pointer, and the ways to get from it to other subschemas."""

from typing import Any

from referencing._core import Resolver

from gramway.constraints.faults import child, invalid
from gramway.constraints.schema.document import Document
from gramway.constraints.schema.source import SINCE


class Node:
    def __init__(
        self, document: Document, schema: Any, resolver: Resolver[Any], pointer: str
    ) -> None:
        if not isinstance(schema, dict | bool):
            raise invalid(pointer, "a schema is an object or a boolean")
        self._document, self._resolver = document, resolver
        self.schema, self.pointer = schema, pointer
        self.keywords = _keywords(schema, document.draft.number)

    @staticmethod
    def root(document: Document) -> "Node":
        return Node(document, document.root, document.resolver, "#")

    def at(self, *steps: str | int) -> str:
        return child(self.pointer, *steps)

    def below(self, *steps: str | int) -> "Node":
        schema: Any = self.keywords
        for step in steps:
            schema = schema[step]
        resolver = self._document.enter(schema, self._resolver)
        return Node(self._document, schema, resolver, self.at(*steps))

    def listed(self, keyword: str) -> list["Node"]:
        """The schemas of a keyword that holds a list of them."""
        return [self.below(keyword, i) for i in range(len(self.keywords.get(keyword, ())))]

    def target(self) -> "Node":
        """What its `$ref` refers to."""
        found = self._document.follow(self.keywords["$ref"], self._resolver, self.at("$ref"))
        return Node(self._document, *found)

    def in_place(self) -> list["Node"]:
        """This schema, then all that always apply to the same value, through `allOf` and `$ref`."""
        nodes, seen = [self], {id(self.schema)}
        for outer in nodes:
            inner = outer.listed("allOf")
            if "$ref" in outer.keywords:
                inner.append(outer.target())
            for found in inner:
                if id(found.schema) not in seen:
                    seen.add(id(found.schema))
                    nodes.append(found)
        return nodes


def _keywords(schema: dict[str, Any] | bool, draft: int) -> dict[str, Any]:
    """The schema's keywords, without those that this draft ignores."""
    if isinstance(schema, bool):
        return {}
    if "$ref" in schema and draft < 2019:
        return {keyword: schema[keyword] for keyword in ("$ref", "nullable") if keyword in schema}
    return {keyword: value for keyword, value in schema.items() if draft >= SINCE.get(keyword, 0)}
