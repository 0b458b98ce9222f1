"""A parsed schema: its JSON, its draft, and the pointer of each part. Size limits apply here."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import jsonschema_specifications
from referencing._core import Resolver
from referencing.exceptions import Unresolvable

from gramway.constraints.faults import invalid, over_limit
from gramway.constraints.schema import validator
from gramway.constraints.schema.source import read
from gramway.constraints.schema.tree import located, subschemas
from gramway.limits import ConstraintLimits

MAX_EXPONENT = 10_000


class Document:
    def __init__(self, source: bytes, limits: ConstraintLimits) -> None:
        self.root = read(source)
        self._pointers = dict(_locate(self.root))
        self._schemas = self._measure(limits)
        self.draft = validator.build(source)[0]
        resource = self.draft.specification.create_resource(self.root)
        # The registry holds the standard's own schemas, and fetches nothing.
        registry = jsonschema_specifications.REGISTRY
        self.resolver: Resolver[Any] = registry.resolver_with_root(resource)

    def enter(self, schema: Any, resolver: Resolver[Any]) -> Resolver[Any]:
        """The resolver for references inside `schema`, which may have an id of its own."""
        if not isinstance(schema, dict) or schema.keys().isdisjoint(("$id", "id")):
            return resolver
        return resolver.in_subresource(self.draft.specification.create_resource(schema))

    def follow(
        self, ref: str, resolver: Resolver[Any], pointer: str
    ) -> tuple[Any, Resolver[Any], str]:
        """A reference's target, with its resolver and its pointer."""
        try:
            target = resolver.lookup(ref)
        except (Unresolvable, ValueError, TypeError):
            raise invalid(pointer, f"{ref[:200]!r} is not in the schema") from None
        found = target.contents
        if not isinstance(found, dict | bool):
            raise invalid(pointer, "it refers to something that is not a schema")
        place = self._pointers.get(id(found))
        # A schema outside the standard keywords, as under "components", hasn't been checked yet.
        if place and id(found) not in self._schemas:
            validator.check_syntax(found, self.draft, place)
            self._schemas.add(id(found))
        return found, target.resolver, place or pointer

    def pointer(self, schema: dict[str, Any]) -> str:
        return self._pointers[id(schema)]

    def _measure(self, limits: ConstraintLimits) -> set[int]:
        schemas, properties, values = set(), 0, 0
        for schema, depth in subschemas(self.root):
            if depth > limits.max_schema_depth:
                what = f"The schema is nested too deeply at {self._pointers[id(schema)]}"
                raise over_limit(what, limits.max_schema_depth, "--max-schema-depth")
            schemas.add(id(schema))
            properties += len(found) if isinstance(found := schema.get("properties"), dict) else 0
            values += len(found) if isinstance(found := schema.get("enum"), list) else 0
        if properties > limits.max_properties:
            what = f"The schema has {properties:,} properties"
            raise over_limit(what, limits.max_properties, "--max-properties")
        if values > limits.max_enum_values:
            what = f"The schema has {values:,} enum values"
            raise over_limit(what, limits.max_enum_values, "--max-enum-values")
        return schemas


def _locate(root: Any) -> Iterator[tuple[int, str]]:
    """Yield each object's `id()` and pointer. Refuses a number too long to write out in full."""
    for value, pointer in located(root):
        if isinstance(value, dict):
            yield id(value), pointer
        elif isinstance(value, Decimal) and abs(value.adjusted()) > MAX_EXPONENT:
            raise invalid(pointer, f"a number's exponent may be at most {MAX_EXPONENT:,}")
