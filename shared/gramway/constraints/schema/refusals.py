"""Turn the validator's error about a bad schema into one that says where and why."""

from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from itertools import chain
from typing import Any
from urllib.parse import unquote

import jsonschema_rs
import jsonschema_specifications
from referencing import Specification
from referencing.exceptions import Unresolvable

from gramway.constraints.faults import PartError, child, invalid
from gramway.constraints.regex.spelling import engine
from gramway.constraints.schema.borrowed import TYPES
from gramway.constraints.schema.tree import along, located, reachable, steps

_Kind = jsonschema_rs.ValidationErrorKind
_OTHER_NAMES = {  # What programming languages call the types.
    **dict.fromkeys(("str", "text", "char"), "string"),
    **dict.fromkeys(("int", "long"), "integer"),
    **dict.fromkeys(("float", "double", "decimal"), "number"),
    **dict.fromkeys(("dict", "map"), "object"),
    **dict.fromkeys(("list", "tuple", "set"), "array"),
    **dict.fromkeys(("none", "nil"), "null"),
}


def of(error: Exception, root: Any, specification: Specification[Any]) -> PartError:
    """Explain an error from building a validator, which doesn't say where a bad `$ref` is."""
    if isinstance(error, jsonschema_rs.ValidationError) and error.instance_path:
        return of_syntax(error, "#")
    dangling = list(_dangling(root, specification))
    named = [(at, ref) for at, ref in dangling if f"{ref.removeprefix('#')}'" in str(error)]
    for pointer, ref in named or dangling:
        outside = ", and no other document is read" * (not ref.startswith("#"))
        return invalid(pointer, f"{ref[:200]!r} is not in the schema{outside}")
    return of_syntax(error, "#")


def of_syntax(error: Exception, base: str) -> PartError:
    """Explain a syntax error in the subschema at the pointer `base`."""
    if not isinstance(error, jsonschema_rs.ValidationError):
        return invalid(base, str(error)[:300].rstrip("."))
    # An anyOf in the metaschema means nothing to the caller, so report its deepest error.
    while isinstance(error.kind, _Kind.AnyOf):
        error = max(chain(*error.kind.context), key=lambda inner: len(inner.instance_path))
    path, value = error.instance_path, error.instance
    reason = error.message.rpartition("ValueError: ")[2]
    if isinstance(error.kind, _Kind.Enum) and "type" in path[-2:]:
        reason = _unknown_type(value)
    elif isinstance(error.kind, _Kind.Format) and error.kind.format == "regex":
        try:
            engine(str(value))
        except ValueError as bad:
            reason = str(bad)
    return invalid(child(base, *path), reason[:300].rstrip("."))


def _unknown_type(value: Any) -> str:
    name = str(value)[:64]
    close = [_OTHER_NAMES.get(name.lower()), *get_close_matches(name.lower(), TYPES, n=1)]
    reason = f'"{name}" is not' if isinstance(value, str) else "this is not the name of"
    reason += f" one of the types {', '.join(TYPES)}"
    return next((f'{reason}. You may mean "{meant}"' for meant in close if meant), reason)


def _dangling(root: Any, specification: Specification[Any]) -> Iterator[tuple[str, str]]:
    """The pointer and the text of each reference that leads nowhere."""
    pointers = {id(value): pointer for value, pointer in located(root)}
    with suppress(ValueError, TypeError, AttributeError):  # An id may be unreadable too.
        resource = specification.create_resource(root)
        outermost = jsonschema_specifications.REGISTRY.resolver_with_root(resource)
        schemas = {id(schema): schema for schema in reachable(root)}
        for key, schema in schemas.items():
            for keyword in ("$ref", "$dynamicRef"):
                if isinstance(ref := schema.get(keyword), str):
                    resolver = outermost
                    for outer in along(root, steps(pointers[key]))[1:]:
                        if id(outer) in schemas:
                            resolver = resolver.in_subresource(specification.create_resource(outer))
                    try:
                        resolver.lookup(ref)
                    except (Unresolvable, ValueError, TypeError):
                        yield child(pointers[key], keyword), unquote(ref)
