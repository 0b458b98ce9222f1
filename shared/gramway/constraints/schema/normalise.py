"""Turn a schema's keywords into terms, each by the rules of the schema's draft."""

from collections.abc import Iterator
from typing import Any

from gramway.constraints import regex
from gramway.constraints.faults import TooLargeError, UnmaskableError, invalid
from gramway.constraints.schema import atoms
from gramway.constraints.schema.borrowed import is_nullable
from gramway.constraints.schema.document import Document
from gramway.constraints.schema.formats import FORMATS
from gramway.constraints.schema.loops import Loops
from gramway.constraints.schema.node import Node
from gramway.constraints.schema.terms import (
    FALSE,
    TRUE,
    Array,
    Atom,
    Object,
    Some,
    Subschema,
    Term,
    Unmasked,
    all_of,
    negate,
)
from gramway.constraints.text import Text

# With these keywords, which properties or items count as evaluated depends on the value.
_CONDITIONAL = {
    "anyOf",
    "oneOf",
    "if",
    "dependentSchemas",
    "dependencies",
    "$dynamicRef",
    "$recursiveRef",
}


def normalise(document: Document) -> Term:
    return Normaliser().term(Node.root(document))


class Normaliser:
    def __init__(self) -> None:
        self._terms: dict[int, Term] = {}
        self._loops = Loops()

    def term(self, node: Node) -> Term:
        if not node.keywords:
            return FALSE if node.schema is False else TRUE
        if id(node.schema) not in self._terms:
            self._terms[id(node.schema)] = Subschema(node.pointer, lambda: self._read(node))
        return self._terms[id(node.schema)]

    def _sub(self, node: Node, *steps: str | int) -> Term:
        return self.term(node.below(*steps)) if steps[0] in node.keywords else TRUE

    def _subs(self, node: Node, keyword: str) -> list[Term]:
        return [self.term(inner) for inner in node.listed(keyword)]

    def _read(self, node: Node) -> list[Term]:
        terms = [term for keyword in node.keywords for term in self.keyword(node, keyword)]
        if is_nullable(node.keywords):
            return [Some(node.at("nullable"), (all_of(*terms), atoms.types("null")))]
        return terms

    def keyword(self, node: Node, keyword: str) -> Iterator[Term]:
        value, at = node.keywords[keyword], node.at(keyword)
        match keyword:
            case "type":
                yield atoms.types(*value if isinstance(value, list) else [value])
            case "enum" | "const":
                yield atoms.constants(at, value if keyword == "enum" else [value])
            case "$ref":
                self._loops.refuse(target := node.target(), at)
                yield self.term(target)
            case "$dynamicRef" | "$recursiveRef":
                yield Unmasked(at)
            case "allOf":
                yield from self._subs(node, keyword)
            case "anyOf" | "oneOf":
                yield Some(at, tuple(self._subs(node, keyword)), exclusive=keyword == "oneOf")
            case "not":
                yield negate(self._sub(node, keyword))
            case "if" if "then" in node.keywords or "else" in node.keywords:
                yield _conditional(at, *(self._sub(node, k) for k in ("if", "then", "else")))
            case "minimum" | "maximum":
                inclusive = node.keywords.get("exclusive" + keyword.title()) is not True
                yield atoms.bound(at, value, low=keyword == "minimum", inclusive=inclusive)
            case "exclusiveMinimum" | "exclusiveMaximum" if not isinstance(value, bool):
                yield atoms.bound(at, value, low=keyword == "exclusiveMinimum", inclusive=False)
            case "multipleOf":
                yield atoms.multiple(at, value)
            case "minLength":
                yield atoms.text(at, Text(least=int(value)))
            case "maxLength":
                yield atoms.text(at, Text(most=int(value)))
            case "pattern":
                yield _pattern(at, value)
            case "format" if value in FORMATS:
                yield atoms.formatted(at, value)
            case "minItems" | "minProperties":
                yield atoms.size(at, Array if keyword == "minItems" else Object, int(value), None)
            case "maxItems" | "maxProperties":
                yield atoms.size(at, Array if keyword == "maxItems" else Object, 0, int(value))
            case _:
                yield from self._array_keyword(node, keyword, value, at)
                yield from self._object_keyword(node, keyword, value, at)

    def _array_keyword(self, node: Node, keyword: str, value: Any, at: str) -> Iterator[Term]:
        match keyword:
            case "prefixItems":
                yield atoms.items(at, self._subs(node, keyword), TRUE)
            case "items" if isinstance(value, list):
                yield atoms.items(at, self._subs(node, keyword), self._sub(node, "additionalItems"))
            case "items":
                skipped = len(node.keywords.get("prefixItems", ()))
                yield atoms.items(at, [TRUE] * skipped, self._sub(node, keyword))
            case "contains":
                least, most = node.keywords.get("minContains", 1), node.keywords.get("maxContains")
                yield atoms.contains(at, self._sub(node, keyword), int(least), most and int(most))
            case "uniqueItems" if value:
                yield atoms.unique(at)
            case "unevaluatedItems":
                yield self._unevaluated_items(node, at)

    def _object_keyword(self, node: Node, keyword: str, value: Any, at: str) -> Iterator[Term]:
        match keyword:
            case "properties" if value:
                yield atoms.properties(at, {name: self._sub(node, keyword, name) for name in value})
            case "required":
                yield atoms.required(at, value)
            case "patternProperties":
                for pattern in value:
                    names = _pattern(node.at(keyword, pattern), pattern)
                    yield _members(at, [names], names, self._sub(node, keyword, pattern))
            case "additionalProperties":
                yield _other_members([node], at, self._sub(node, keyword))
            case "propertyNames":
                names = self._sub(node, keyword)
                tests = names.parts if isinstance(names, Subschema) else []
                yield _members(at, tests, negate(names), FALSE)
                # Giving rules for names implies that undeclared names are allowed.
                yield _members(at, tests, names, TRUE)
            case "dependencies" | "dependentRequired" | "dependentSchemas":
                for name, needs in value.items():
                    place = node.at(keyword, name)
                    present = all_of(atoms.types("object"), atoms.required(place, [name]))
                    if isinstance(needs, list):
                        then: Term = atoms.required(place, needs)
                    else:
                        then = self._sub(node, keyword, name)
                    yield _conditional(place, present, then, TRUE)
            case "unevaluatedProperties":
                yield self._unevaluated_properties(node, at)

    def _unevaluated_properties(self, node: Node, at: str) -> Term:
        nodes, value = node.in_place(), self._sub(node, "unevaluatedProperties")
        if _any_has(nodes, "additionalProperties") or _any_has(nodes[1:], "unevaluatedProperties"):
            return TRUE
        if value is not TRUE and _any_has(nodes, *_CONDITIONAL):
            return Unmasked(at, "object")
        return _other_members(nodes, at, value)

    def _unevaluated_items(self, node: Node, at: str) -> Term:
        nodes, value = node.in_place(), self._sub(node, "unevaluatedItems")
        evaluated = 0
        for keywords in (inner.keywords for inner in nodes):
            listed = isinstance(keywords.get("items"), list)
            if "additionalItems" in keywords if listed else "items" in keywords:
                return TRUE
            evaluated = max(evaluated, len(keywords.get("items" if listed else "prefixItems", ())))
        if value is TRUE or _any_has(nodes[1:], "unevaluatedItems"):
            return TRUE
        if _any_has(nodes, *_CONDITIONAL, "contains"):
            return Unmasked(at, "array")
        return atoms.items(at, [TRUE] * evaluated, value)


def _any_has(nodes: list[Node], *keywords: str) -> bool:
    return any(keyword in node.keywords for node in nodes for keyword in keywords)


def _conditional(at: str, condition: Term, then: Term, otherwise: Term) -> Term:
    return Some(at, (all_of(condition, then), all_of(negate(condition), otherwise)))


def _other_members(nodes: list[Node], at: str, value: Term) -> Term:
    """Apply `value` to the members that these schemas' `properties` and patterns don't cover."""
    names = [name for node in nodes for name in node.keywords.get("properties", ())]
    patterns = [
        _pattern(node.at("patternProperties", pattern), pattern)
        for node in nodes
        for pattern in node.keywords.get("patternProperties", ())
    ]
    others = all_of(*map(negate, [atoms.constants(at, names), *patterns]))
    return _members(at, patterns, others, value)


def _members(at: str, tests: list[Term], names: Term, value: Term) -> Term:
    """Apply `value` to the members whose names satisfy `names`.

    This needs every one of `tests` to be negatable. Otherwise the keyword is left unmasked.
    """
    if any(isinstance(t, Unmasked) or (isinstance(t, Atom) and not t.breaks) for t in tests):
        return Unmasked(at, "object")
    return atoms.every_member(at, names, value)


def _pattern(at: str, pattern: str) -> Term:
    try:
        return atoms.text(at, regex.texts(pattern, whole=False))
    except UnmaskableError:
        return Unmasked(at, "string")
    except TooLargeError:
        return atoms.large_pattern(at, pattern)
    except ValueError as error:
        raise invalid(at, error) from None
