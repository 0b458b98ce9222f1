"""Find a minimal set of keywords that makes a schema impossible to satisfy."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from gramway.constraints.faults import Cause, PartError, child
from gramway.constraints.regex.mistakes import why_empty
from gramway.constraints.schema.document import Document
from gramway.constraints.schema.node import Node
from gramway.constraints.schema.normalise import Normaliser
from gramway.constraints.schema.solver import Solver
from gramway.constraints.schema.source import write_json
from gramway.constraints.schema.terms import TRUE, Term, all_of
from gramway.constraints.schema.tree import along, steps
from gramway.limits import ConstraintLimits

STEPS = 50_000
MAX_SHOWN = 60


@dataclass(frozen=True, eq=False)
class _Keyword:
    node: Node
    name: str
    term: Term

    @property
    def value(self) -> Any:
        return self.node.keywords[self.name]


def contradiction(source: bytes, limits: ConstraintLimits, given: Term, place: str) -> Cause:
    """Why no value satisfies both the schema and `given`. Its grammar has a dead end at `place`."""
    with suppress(PartError, RecursionError):
        root, search = Node.root(Document(source, limits)), _Search()
        if search.is_empty(root, given):
            return search.cause(root, given)
        # The solver doesn't count distinct values, so it misses this contradiction.
        match along(root.schema, steps(place))[-1]:
            case {"uniqueItems": True, "minItems": least}:
                reason = f"uniqueItems and minItems need {least} different items"
                keywords = (child(place, "uniqueItems"),)
                return Cause(place, f"{reason}, and there are not that many", keywords)
    return Cause(place)


class _Search:
    def __init__(self) -> None:
        self._normaliser, self._solver = Normaliser(), Solver({}, STEPS)
        self._entered: set[int] = set()

    def is_empty(self, node: Node, given: Term = TRUE) -> bool:
        return self._solver.is_empty(all_of(given, self._normaliser.term(node)))

    def cause(self, node: Node, given: Term = TRUE) -> Cause:
        self._entered.add(id(node.schema))
        nodes = node.in_place()
        for inner in nodes:
            if inner.schema is False:
                return Cause(inner.pointer, "the schema is false, which allows nothing")
        core = self._core(nodes, given)
        for inner in self._needed(core):
            if id(inner.schema) not in self._entered and self.is_empty(inner):
                return self.cause(inner)
        return _undeclared(core) or _described(core, node, is_tool=given is not TRUE)

    def _core(self, nodes: list[Node], given: Term) -> list[_Keyword]:
        """Keywords that together allow no value, but would allow one if any were removed."""
        core = [
            _Keyword(node, name, all_of(*terms))
            for node in nodes
            for name in node.keywords
            if name not in ("allOf", "$ref") and (terms := [*self._normaliser.keyword(node, name)])
        ]
        for keyword in core[::-1]:
            rest = [each for each in core if each is not keyword]
            if self._solver.is_empty(all_of(given, *(each.term for each in rest))):
                core = rest
        return core

    def _needed(self, core: list[_Keyword]) -> Iterator[Node]:
        """The subschemas of these keywords that every value may have to satisfy."""
        required = {name for each in core if each.name == "required" for name in each.value}
        for each in core:
            node, name = each.node, each.name
            if name == "properties":
                yield from (node.below(name, key) for key in each.value if key in required)
            elif name in ("items", "prefixItems", "contains"):
                yield from node.listed(name) if type(each.value) is list else [node.below(name)]
            elif name in ("anyOf", "oneOf") and all(map(self.is_empty, node.listed(name))):
                yield from node.listed(name)


def _undeclared(core: list[_Keyword]) -> Cause | None:
    """Explain a required name that the object doesn't allow, which is usually a misspelling."""
    closers = ("additionalProperties", "unevaluatedProperties")
    closing = next((each for each in core if each.name in closers and each.value is False), None)
    required = next((each for each in core if each.name == "required"), None)
    if not closing or not required:
        return None
    declaring = [closing.node] if closing.name == closers[0] else closing.node.in_place()
    if any("patternProperties" in node.keywords for node in declaring):
        return None
    declared = [name for node in declaring for name in node.keywords.get("properties", ())]
    for index, name in enumerate(required.value):
        if name not in declared:
            reason = f"{_shown(name)} is required, but it is not among the properties"
            reason += f" and {closing.name} is false"
            for meant in get_close_matches(name[:MAX_SHOWN], declared, n=1):
                reason += f". You may mean {_shown(meant)}"
            return Cause(required.node.at("required", index), reason)
    return None


def _described(core: list[_Keyword], node: Node, *, is_tool: bool) -> Cause:
    # Blame `type` only if it is alone. Otherwise it only says which kind of value is affected.
    blamed = [each for each in core if each.name != "type"] or core
    pointers = tuple(each.node.at(each.name) for each in blamed)
    place = core[0].node.pointer if len({id(each.node) for each in core}) == 1 else node.pointer
    if [each.name for each in blamed] == ["pattern"]:
        return Cause(pointers[0], why_empty(blamed[0].value))
    listed = " and ".join(
        f'"{each.name}": {_shown(each.value)}'
        + f" (at {each.node.pointer})" * (each.node.pointer != place)
        for each in core
    )
    if is_tool:
        return Cause(place, f"the arguments must be an object, and none has {listed}", pointers)
    return Cause(place, f"no value has {listed}", pointers)


def _shown(value: Any) -> str:
    text = write_json(value).decode()
    return text if len(text) <= MAX_SHOWN else text[:MAX_SHOWN] + "..."
