"""Outline a schema as a list of its fields, which a small model reads better than JSON Schema.

An outline is only advice, so it leaves out what is malformed: the compiler refuses that later.
"""

from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from typing import Any

from gramway.constraints.schema.borrowed import is_nullable
from gramway.engine.prompt import phrases
from gramway.engine.prompt.references import MAX_DEPTH, References, Schema

MAX_SCHEMAS = 20_000  # The most that one outline reads, repeats included.


@dataclass
class Outline:
    """The description of one value, with those of its fields and items `below` it."""

    # Its possible types or values. Empty means anything.
    kinds: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    description: str = ""
    below: list[tuple[str, "Outline"]] = field(default_factory=list)  # Each with its label.
    lists_values: bool = False  # Whether its kinds are allowed values, and not types.

    @property
    def summary(self) -> str:
        return ", ".join([" or ".join(self.kinds) or "any value", *self.notes])

    def lines(self, indent: str = "") -> list[str]:
        """A Markdown list of its fields and items."""
        lines = []
        for label, inner in self.below:
            description = f": {inner.description}" if inner.description else ""
            lines.append(f"{indent}- {label} ({inner.summary}){description}")
            lines += inner.lines(f"{indent}  ")
        return lines


def outline(root: Schema) -> Outline:
    return _Outliner(root).of([root], "the whole answer")


class _Outliner:
    def __init__(self, root: Schema) -> None:
        self._references = References(root)
        # By a schema's `id()`, the name of the field that it was first shown for.
        self._names: dict[int, str] = {}
        # For each enclosing value, the `id()`s of its schemas.
        self._enclosing: list[set[int]] = []
        self._left = MAX_SCHEMAS

    def of(self, schemas: list[Any], name: str, required: Set[str] = frozenset()) -> Outline:
        """Outline the value of the field `name`, which must match all of `schemas`.

        For a branch of an `anyOf`, `required` has the names that the schema around it requires.
        """
        parts, skipped = self._parts(schemas, name)
        keywords = {key: value for part in reversed(parts) for key, value in part.items()}
        description = phrases.joined(part.get("description") for part in parts)
        value = Outline(phrases.kinds(keywords), phrases.notes(keywords), description)
        value.lists_values = phrases.lists_values(keywords)
        if skipped and id(skipped) in self._names:
            value.notes.append(f"like {self._names[id(skipped)]}")
            value.kinds = value.kinds or ["object"] * ("properties" in skipped)
        if len(self._enclosing) < MAX_DEPTH:
            self._enclosing.append({id(part) for part in parts})
            required = {*required, *_required(parts)}
            self._add_fields(value, parts, keywords, name, required)
            self._add_items(value, keywords, name)
            self._add_alternatives(value, keywords, name, required)
            self._enclosing.pop()
        if value.kinds and _adds_null(parts) and None not in _list(keywords.get("enum")):
            value.kinds = phrases.few([*value.kinds, "null"])
        return value

    def _parts(self, schemas: list[Any], name: str) -> tuple[list[Schema], Schema | None]:
        """Flatten `allOf` and `$ref`.

        Also returns a `$ref`'s target that was skipped, if one was.
        """
        parts: dict[int, Schema] = {}
        todo, skipped = list(schemas), None
        for schema in todo:
            if self._left <= 0:
                break
            self._left -= 1
            if not isinstance(schema, dict) or id(schema) in parts:
                continue
            parts[id(schema)] = schema
            self._names.setdefault(id(schema), name)
            todo += _list(schema.get("allOf"))
            if target := self._references.target(schema):
                recursive = any(id(target) in ids for ids in self._enclosing)
                if not recursive and self._references.afford(target):
                    todo.append(target)
                else:
                    skipped = target
        return list(parts.values()), skipped

    def _labelled(self, schemas: Iterable[tuple[str, Any]], name: str) -> list[tuple[str, Outline]]:
        return [(label, self.of([each], name)) for label, each in schemas if self._left > 0]

    def _add_fields(
        self, value: Outline, parts: list[Schema], keywords: Schema, name: str, required: Set[str]
    ) -> None:
        fields: dict[str, list[Any]] = {}
        for part in parts:
            for key, schema in _dict(part.get("properties")).items():
                fields.setdefault(key, []).append(schema)
        if "object" in value.kinds and not _branches(keywords):  # A branch may declare them.
            fields |= {key: [] for key in _required(parts) if key not in fields}
        for key, schemas in fields.items():
            if self._left > 0 and False not in schemas:
                inner = self.of(schemas, phrases.clipped(key))
                inner.notes[:0] = ["optional"] * (key not in required)
                value.below.append((phrases.label(key), inner))
        patterns = _dict(keywords.get("patternProperties")).items()
        others = [(f"any name matching {phrases.clipped(key)}", each) for key, each in patterns]
        others.append(
            ("any other name" if fields else "any name", keywords.get("additionalProperties"))
        )
        value.below += self._labelled(
            ((label, each) for label, each in others if _dict(each)), name
        )

    def _add_items(self, value: Outline, keywords: Schema, name: str) -> None:
        items = keywords.get("items")
        first = _list(keywords.get("prefixItems")) or _list(items)
        value.below += self._labelled(((f"item {n}", s) for n, s in enumerate(first, 1)), name)
        if not _dict(items):
            return
        item = self.of([items], name)
        plural = phrases.plural(item.kinds)
        if plural and "array" in value.kinds and not (first or item.notes or item.description):
            value.kinds[value.kinds.index("array")] = f"array of {plural}"
            value.below += item.below
        else:
            value.below.append(("each further item" if first else "each item", item))

    def _add_alternatives(
        self, value: Outline, keywords: Schema, name: str, required: Set[str]
    ) -> None:
        options = [self.of([s], name, required) for s in _branches(keywords) if self._left > 0]
        detailed = [each for each in options if each.notes or each.description or each.below]
        # If the schema has its own `type`, the branches add something only if they list values.
        tell_more = not value.kinds or (
            not value.lists_values and any(each.lists_values for each in options)
        )
        if options and tell_more and all(each.kinds for each in options):
            value.kinds = phrases.few(kind for each in options for kind in each.kinds)
        others = [each for each in options if each.kinds != ["null"]]
        describes_one_of_several = len(others) > 1 and any(each.description for each in others)
        if len(detailed) > 1 or describes_one_of_several:
            value.below += [("or" if n else "either", each) for n, each in enumerate(options)]
        elif detailed:  # As when a value may also be null.
            value.notes += detailed[0].notes
            value.description = phrases.joined([value.description, detailed[0].description])
            value.below += detailed[0].below


def _required(parts: list[Schema]) -> list[str]:
    names = (name for part in parts for name in _list(part.get("required")))
    return [name for name in names if isinstance(name, str)]


def _branches(keywords: Schema) -> list[Schema]:
    schemas = _list(keywords.get("anyOf")) or _list(keywords.get("oneOf"))
    return [schema for schema in schemas if _dict(schema)]


def _adds_null(parts: list[Schema]) -> bool:
    """Whether `nullable` allows null. It doesn't if a part further out names a type or values."""
    deciding = (part for part in parts if is_nullable(part) or phrases.kinds(part))
    return is_nullable(next(deciding, None))


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _dict(value: Any) -> Schema:
    return value if isinstance(value, dict) else {}
