"""Translate keywords from OpenAPI, draft 3 and Gemini into standard JSON Schema."""

from typing import Any

from gramway.constraints.faults import child
from gramway.constraints.schema.tree import HOLDERS, reachable, referred, steps

TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")

# Apart from `type`, `enum` and `const`, only these keywords can reject null.
_LOGIC = (
    *("$ref", "$dynamicRef", "$recursiveRef"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
)


def translate(schema: dict[str, Any], *, may_be_draft_3: bool) -> None:
    """Translate one schema's keywords in place, but not its subschemas'."""
    if schema.get("x-nullable") is True:
        schema["nullable"] = True
    if "type" in schema and schema["type"] not in TYPES:
        _translate_type(schema)
    if not may_be_draft_3:
        return
    if "divisibleBy" in schema and "multipleOf" not in schema:
        schema["multipleOf"] = schema.pop("divisibleBy")
    if "extends" in schema and "allOf" not in schema:
        bases = _listed(schema["extends"])
        if bases and all(isinstance(base, dict) for base in bases):
            schema["allOf"] = _listed(schema.pop("extends"))
    if "disallow" in schema and "not" not in schema:
        names = _listed(schema["disallow"])
        if names and all(name in TYPES for name in names):
            schema["not"] = {"type": schema.pop("disallow")}


def gather_required(root: Any, schemas: list[dict[str, Any]]) -> None:
    """Move each `required: true` from a property to its object's list."""
    flagged = [schema for schema in schemas if isinstance(schema.get("required"), bool)]
    required = {id(schema) for schema in flagged if schema.pop("required")}
    for schema in schemas if required else ():
        properties, names = schema.get("properties"), schema.get("required", [])
        if isinstance(properties, dict) and isinstance(names, list):
            for name, inner in properties.items():
                is_required = id(inner) in required or id(referred(root, inner)) in required
                if is_required and name not in names:
                    schema["required"] = names = [*names, name]


def is_nullable(schema: Any) -> bool:
    return isinstance(schema, dict) and schema.get("nullable") is True


def spell_out_nullable(root: Any, draft: int) -> bool:
    """Rewrite each `nullable: true` in standard keywords, and return whether there were any.

    This is for the validator, which doesn't know `nullable`. The rewrite moves keywords and so
    changes their pointers. `normalise` must report the caller's pointers, so it reads `nullable`
    itself.
    """
    schemas = list(reachable(root))
    if not (nullable := [*filter(is_nullable, schemas)]):
        return False
    refs = [(s, _moved(root, s["$ref"])) for s in schemas if referred(root, s) is not None]
    for schema, ref in refs:
        schema["$ref"] = ref
    for schema in nullable:
        # Old drafts ignore the keywords beside a $ref. Moving the $ref would revive them.
        if "$ref" in schema and draft < 2019:
            for keyword in schema.keys() - {"$ref", *HOLDERS}:
                del schema[keyword]
        _admit_null(schema)
    return True


def _admit_null(schema: dict[str, Any]) -> None:
    if "type" in schema and "null" not in (names := _listed(schema["type"])):
        schema["type"] = [*names, "null"]
    if "enum" in schema and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    if moved := {k: schema.pop(k) for k in (*_LOGIC, "const") if k in schema}:
        schema["anyOf"] = [moved, {"type": "null"}]


def _moved(root: Any, ref: str) -> str:
    """Update a reference whose path goes through a keyword that `_admit_null` will move."""
    pointer, value = "#", root
    for step, written in zip(steps(ref, quoted=True), ref.split("/")[1:], strict=False):
        if is_nullable(value) and step in _LOGIC:
            pointer = child(pointer, "anyOf", 0)
        pointer, value = f"{pointer}/{written}", value[int(step) if type(value) is list else step]
    return pointer


def _translate_type(schema: dict[str, Any]) -> None:
    """Gemini writes types in capitals, and draft 3 has the type `any`."""
    written = schema["type"]
    names = [n.lower() if str(n).lower() in TYPES else n for n in _listed(written)]
    if "any" in names:
        del schema["type"]
    else:
        schema["type"] = names if isinstance(written, list) else names[0]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
