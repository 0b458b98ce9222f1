"""Parse a schema's text with exact numbers, and fix what schema generators often get wrong."""

from decimal import Decimal
from typing import Any
from urllib.parse import quote

import msgspec

from gramway import malformed
from gramway.constraints.faults import invalid
from gramway.constraints.schema import borrowed
from gramway.constraints.schema.tree import reachable

# For each keyword that draft 4 lacks, the draft that introduced it.
SINCE = {
    **dict.fromkeys(("const", "contains", "propertyNames"), 6),
    **dict.fromkeys(("if", "then", "else"), 7),
    **dict.fromkeys(("dependentRequired", "dependentSchemas", "minContains", "maxContains"), 2019),
    **dict.fromkeys(("unevaluatedItems", "unevaluatedProperties", "$recursiveRef"), 2019),
    **dict.fromkeys(("prefixItems", "$dynamicRef"), 2020),
}
# The keys of OpenAI's response_format.json_schema.
_WRAPPER = {"name", "description", "strict", "schema"}

read_json = msgspec.json.Decoder(float_hook=Decimal).decode
write_json = msgspec.json.Encoder(decimal_format="number").encode


def read(source: bytes) -> Any:
    try:
        root = read_json(source)
    except (msgspec.ValidationError, ArithmeticError):
        raise invalid("#", "it holds a number that is too large to read") from None
    except msgspec.DecodeError as error:
        place, reason = malformed.explain(source, error)
        raise invalid(place, f"it is malformed JSON ({reason})") from None
    if isinstance(root, bool):
        return root
    if not isinstance(root, dict):
        raise invalid("#", "a schema is a JSON object")
    if "schema" in root and root.keys() <= _WRAPPER:
        reason = 'this is a wrapper, which as a schema allows anything. Send its "schema"'
        raise invalid("#", reason)
    schemas, may_be_draft_3 = [], "draft-03" in str(root.get("$schema", "draft-03"))
    for schema in reachable(root):
        schemas.append(schema)
        borrowed.translate(schema, may_be_draft_3=may_be_draft_3)
        _quote_ref(schema)
        _unlist_dependencies(schema)
        if may_be_draft_3:
            _modernise_bounds(schema)
    borrowed.gather_required(root, schemas)
    return root


def _quote_ref(schema: dict[str, Any]) -> None:
    """Generators write references such as "#/$defs/User Profile", which is no URI."""
    if isinstance(ref := schema.get("$ref"), str):
        base, mark, fragment = ref.partition("#")
        schema["$ref"] = base + mark + quote(fragment, safe="%/$&'()*+,;=:@!?~")


def _unlist_dependencies(schema: dict[str, Any]) -> None:
    """Turn the lists in `dependencies` into schemas, since `referencing` can't read a mix."""
    if isinstance(needs := schema.get("dependencies"), dict):
        for name, names in needs.items():
            if isinstance(names, str):  # Draft 3 may give one name.
                needs[name] = {"required": [names]}
            elif isinstance(names, list):
                needs[name] = {"required": names} if names else {}


def _modernise_bounds(schema: dict[str, Any]) -> None:
    """Rewrite draft 4's `exclusiveMinimum: true`, which OpenAPI 3.0 mixes with newer keywords."""
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
