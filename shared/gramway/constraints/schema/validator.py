"""Validate schemas and finished answers with jsonschema_rs, independently of the grammar."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import jsonschema_rs
import msgspec
from referencing import Specification
from referencing.jsonschema import DRAFT4, DRAFT6, DRAFT7, DRAFT201909, DRAFT202012

from gramway.constraints.faults import child
from gramway.constraints.regex.spelling import engine, portable
from gramway.constraints.schema import refusals
from gramway.constraints.schema.borrowed import spell_out_nullable
from gramway.constraints.schema.source import SINCE, read, read_json
from gramway.constraints.schema.tree import reachable


@dataclass(frozen=True, eq=False)
class Draft:
    number: int
    uri: str
    validator: Callable[..., jsonschema_rs.Validator]
    specification: Specification[Any]


_OLD, _NEW = "http://json-schema.org/draft-0{}/schema", "https://json-schema.org/draft/{}/schema"
DRAFTS = (
    Draft(2020, _NEW.format("2020-12"), jsonschema_rs.Draft202012Validator, DRAFT202012),
    Draft(2019, _NEW.format("2019-09"), jsonschema_rs.Draft201909Validator, DRAFT201909),
    Draft(7, _OLD.format(7), jsonschema_rs.Draft7Validator, DRAFT7),
    Draft(6, _OLD.format(6), jsonschema_rs.Draft6Validator, DRAFT6),
    Draft(4, _OLD.format(4), jsonschema_rs.Draft4Validator, DRAFT4),
)


@lru_cache(maxsize=32)
def build(source: bytes) -> tuple[Draft, jsonschema_rs.Validator]:
    """The schema's draft and validator. With no `$schema`, the newest draft that accepts it."""
    # A separate copy, since its patterns get respelled and `Document` needs them as written.
    schema = read(source)
    named = str(schema.get("$schema")) if isinstance(schema, dict) else ""
    drafts = [d for d in DRAFTS if d.uri.partition(":")[2] == named.rstrip("#").partition(":")[2]]
    newest = 0
    for inner in reachable(schema):
        newest = max(newest, *(SINCE.get(keyword, 0) for keyword in inner), 0)
        if isinstance(patterns := inner.get("patternProperties"), dict):
            inner["patternProperties"] = _respelled(patterns)
    errors: dict[Draft, Exception] = {}
    # Don't fall back to an older draft that would ignore some of the schema's keywords.
    for draft in drafts or [draft for draft in DRAFTS if draft.number >= newest]:
        try:
            # Before `nullable` is rewritten, so that errors have the caller's pointers.
            built = _validator(schema, draft)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            errors[draft] = error
            continue
        try:
            is_rewritten = spell_out_nullable(schema, draft.number)
            return draft, _validator(schema, draft) if is_rewritten else built
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise refusals.of(error, schema, draft.specification) from None
    # Report the error for the likeliest draft: the fewest mistakes, and then the deepest.
    found = {draft: refusals.of(errors[draft], schema, draft.specification) for draft in errors}
    raise found[min(found, key=lambda d: (_mistakes(schema, d), -found[d].places[0].count("/")))]


def _validator(schema: Any, draft: Draft) -> jsonschema_rs.Validator:
    return draft.validator(
        {**schema, "$schema": draft.uri} if isinstance(schema, dict) else schema,
        validate_formats=True,
        formats=_formats(),
        keywords={"pattern": _Pattern, "contentEncoding": _Note, "contentMediaType": _Note},
        retriever=_refuse,
    )


def _mistakes(schema: Any, draft: Draft) -> int:
    """In how many places a schema breaks a draft's rules."""
    return len({tuple(error.instance_path) for error in _metaschema(draft).iter_errors(schema)})


@cache
def _metaschema(draft: Draft) -> jsonschema_rs.Validator:
    return draft.validator({"$ref": draft.uri}, validate_formats=False, retriever=_refuse)


def _respelled(patterns: dict[str, Any]) -> dict[str, Any]:
    """Respell `patternProperties` for the library's regex engine. Merges keys that become equal."""
    found: dict[str, Any] = {}
    for pattern, schema in patterns.items():
        key = portable(pattern)
        found[key] = {"allOf": [found[key], schema]} if key in found else schema
    return found


def check_syntax(schema: Any, draft: Draft, pointer: str) -> None:
    try:
        jsonschema_rs.meta.validate({**schema, "$schema": draft.uri})
    except ValueError as error:
        raise refusals.of_syntax(error, pointer) from None


def violation(source: bytes, answer: str) -> str | None:
    """A message that says where a finished answer breaks its schema, or None if it is valid."""
    try:
        build(source)[1].validate(read_json(answer))
    except msgspec.DecodeError:
        return "The answer is not JSON."
    except jsonschema_rs.ValidationError as error:
        place = child("#", *error.schema_path)
        return f"The answer breaks the schema at {place}: {error.message[:300]}"
    return None


def has_format(text: str, name: str) -> bool:
    return _formats()[name](text)


@cache
def _formats() -> dict[str, Callable[[str], bool]]:
    """Checks for all standard formats, for use in any draft. Zod puts `uuid` in draft 7."""
    return {
        name: jsonschema_rs.Draft202012Validator({"format": name}, validate_formats=True).is_valid
        for name in jsonschema_rs.known_formats(jsonschema_rs.Draft202012)
    }


class _Note:
    """A keyword that only annotates."""

    def __init__(self, schema: Any, value: Any, path: Any) -> None:
        pass

    def validate(self, instance: Any) -> None:
        pass


class _Pattern:
    """Checks `pattern` with an ECMA-262 engine. The library would use Rust's regex dialect."""

    def __init__(self, schema: Any, value: Any, path: Any) -> None:
        self._regex = engine(value)

    def validate(self, instance: Any) -> None:
        if isinstance(instance, str) and not self._regex.find(instance):
            raise ValueError("the text does not match the pattern")


def _refuse(uri: str) -> Any:
    raise ValueError("references outside the schema are not followed")
