"""Find a request's constraint, in whichever of the many fields for one it was sent."""

import re
from collections.abc import Iterator
from typing import ClassVar, Literal, TypeVar

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import replace

from gramway.errors import Code, GramwayError
from gramway.malformed import whole_characters
from gramway.protocol import Choice, Constraint, Gbnf, JsonSchema, Kind, Lark, Regex
from gramway_gateway.refusals import invalid
from gramway_gateway.routing import Routed
from gramway_gateway.settings import Rules

SPELLINGS = (
    *("response_format", "structured_outputs", "json_schema", "grammar", "regex", "choice", "ebnf"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar"),
)
# Matches the names of other servers' constraint fields, once reduced to lower-case letters.
FOREIGN_SPELLING = re.compile(
    "schema|grammar|bnf|regex|guided(?!decodingbackend)"
    "|^(?:format|json|text|output(?:format|config)|structuraltag|extrabody|nvext)$"
)

C = TypeVar("C", bound=Constraint)

_ANY_OBJECT = b'{"type": "object"}'


class NamedSchema(Struct, forbid_unknown_fields=True):
    schema: Raw
    name: str | None = None
    description: str | None = None
    strict: bool | None = None


class ResponseFormat(Struct, forbid_unknown_fields=True):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None
    schema: Raw = field(default_factory=Raw)  # llama.cpp's clients put the schema here.
    strict: bool | None = None
    name: str | None = None
    description: str | None = None


class StructuredOutputs(Struct, forbid_unknown_fields=True):
    json: Raw = field(default_factory=Raw)
    json_object: bool | None = None
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None


class Constrained(Routed, kw_only=True):
    """The fields that any constrained request may have."""

    kind: ClassVar[Kind | None] = "chat"

    response_format: ResponseFormat | None = None
    structured_outputs: StructuredOutputs | None = None
    json_schema: Raw = field(default_factory=Raw)
    grammar: str | None = None
    regex: str | None = None
    choice: list[str] | None = None
    ebnf: str | None = None
    guided_json: Raw = field(default_factory=Raw)
    guided_regex: str | None = None
    guided_choice: list[str] | None = None
    guided_grammar: str | None = None
    strict: bool | None = None
    extra_properties: bool | None = None

    def constraint(self, rules: Rules) -> tuple[str, Constraint] | tuple[None, None]:
        """The name of the field that holds the request's constraint, and that constraint."""
        found = [(name, constraint) for name, constraint in self._spelled() if constraint]
        if not found:
            return None, None
        name, constraint = found[0]
        if len(found) > 1:
            message = f"A request takes one constraint, and this has both {name} and {found[1][0]}."
            raise GramwayError(Code.INVALID_REQUEST, message, found[1][0])
        return name, self.settled(name, constraint, rules)

    def settled(self, name: str, constraint: C, rules: Rules) -> C:
        """Check a constraint's size, and apply the request's `strict` and `extra_properties`."""
        if _size(constraint) > (limit := rules.limits.max_constraint_bytes):
            message = f"The constraint is over {limit:,} bytes (--max-constraint-bytes)."
            raise GramwayError(Code.LIMIT_EXCEEDED, message, name)
        if not isinstance(constraint, JsonSchema):
            return constraint
        strict = bool(constraint.strict or self.strict) and not rules.lenient
        return replace(constraint, strict=strict, extra_properties=bool(self.extra_properties))

    def _spelled(self) -> Iterator[tuple[str, Constraint | None]]:
        nested = self.structured_outputs or StructuredOutputs()
        schemas = {
            "json_schema": self.json_schema,
            "guided_json": self.guided_json,
            "structured_outputs.json": nested.json,
        }
        grammars = {
            "grammar": self.grammar,
            "ebnf": self.ebnf,
            "guided_grammar": self.guided_grammar,
            "structured_outputs.grammar": nested.grammar,
        }
        regexes = {
            "regex": self.regex,
            "guided_regex": self.guided_regex,
            "structured_outputs.regex": nested.regex,
        }
        choices = {
            "choice": self.choice,
            "guided_choice": self.guided_choice,
            "structured_outputs.choice": nested.choice,
        }
        if self.response_format:
            yield "response_format", formatted("response_format", self.response_format)
        if nested.json_object:
            yield "structured_outputs.json_object", JsonSchema(_ANY_OBJECT)
        yield from ((name, _schema(raw)) for name, raw in schemas.items())
        # llama-server's clients send an empty grammar to mean none.
        yield from ((name, Gbnf(text)) for name, text in grammars.items() if text)
        yield from ((name, Regex(text)) for name, text in regexes.items() if text is not None)
        for name, options in choices.items():
            if options is not None:
                yield name, Choice(tuple(options))


def formatted(field: str, format: ResponseFormat) -> JsonSchema | None:
    named = format.json_schema
    nested = _schema(named.schema, bool(named.strict or format.strict)) if named else None
    beside = _schema(format.schema, bool(format.strict))
    if nested and beside:
        raise invalid(field, "has two schemas")
    if schema := nested or beside:
        if format.type == "text":
            raise invalid(field, 'has a schema, so its type must be "json_schema"')
        description = (named.description if named else None) or format.description
        return replace(schema, description=description or "")
    if format.type == "json_schema":
        where = ", under json_schema.schema" if field == "response_format" else ""
        raise invalid(field, f"needs a schema{where}")
    return JsonSchema(_ANY_OBJECT) if format.type == "json_object" else None


def _schema(raw: Raw, strict: bool = False) -> JsonSchema | None:
    source = bytes(raw)
    if source.startswith(b'"'):  # The schema was sent as a string of JSON.
        source = msgspec.json.decode(source).removeprefix("\ufeff").encode()
        return JsonSchema(whole_characters(source), strict)
    return None if source in (b"", b"null") else JsonSchema(source, strict)


def _size(constraint: Constraint) -> int:
    match constraint:
        case JsonSchema(source, description=description):
            return len(source) + len(description.encode())
        case Gbnf(text) | Lark(text) | Regex(text):
            return len(text.encode())
        case Choice(options):
            return len(",".join(options).encode())
