"""Other dialects' keywords, and those that none has."""

import pytest

from gramway.constraints.schema import violation
from tests.support.masks import compiler, schema, verdicts

DRAFT_3, DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{n}/schema#" for n in (3, 4, 7))
ONE = {"definitions": {"one": {"type": "integer", "enum": [1]}}}
TO_ONE = {"$ref": "#/definitions/one"}


def agree(source, valid, invalid):
    constraint, expected = schema(source), [True] * len(valid) + [False] * len(invalid)
    assert verdicts(constraint, *valid, *invalid) == expected
    assert [violation(constraint.source, text) is None for text in valid + invalid] == expected


@pytest.mark.parametrize("draft", [{}, {"$schema": DRAFT_7}])
@pytest.mark.parametrize(
    "one",
    [
        {"type": "integer", "maximum": 1},
        {"type": ["integer", "null"], "maximum": 1},
        {"enum": [1]},
        {"const": 1},
        TO_ONE,
        {"allOf": [TO_ONE]},
        {"anyOf": [TO_ONE], "type": "integer"},
        {"oneOf": [TO_ONE, {"type": "null"}, {"const": None}]},
        {"not": {"enum": [None, 2]}},
        {"if": TO_ONE, "else": False},
    ],
)
def test_nullable_adds_null_and_nothing_else(one, draft):
    agree(draft | ONE | one | {"nullable": True}, ["null", "1"], ["2"])


@pytest.mark.parametrize(
    ("source", "valid", "invalid"),
    [
        ({"type": "integer", "x-nullable": True}, ["null"], ["true"]),
        ({"type": "integer", "nullable": False}, ["1"], ["null"]),
        ({"$schema": DRAFT_7, **ONE, **TO_ONE, "nullable": True, "minimum": 2}, ["1"], ["2"]),
        (
            {"properties": {"nullable": {"const": {"nullable": True}}}},
            ["1"],
            ['{"nullable": null}'],
        ),
        (
            {"$ref": "#/components/a", "components": {"a": {"type": "string", "nullable": True}}},
            ["null"],
            ["1"],
        ),
        (
            {
                "prefixItems": [{"allOf": [{"const": 1}], "nullable": True}],
                "items": {"$ref": "#/prefixItems/0/allOf/0"},
            },
            ["[null, 1]"],
            ["[1, null]"],
        ),
        (
            {"properties": {"a": {"required": True}, "b": {"required": False}}, "required": True},
            ['{"a": 1}'],
            ['{"b": 1}'],
        ),
        (
            {
                "$schema": DRAFT_4,
                "properties": {"a": {"required": True, "properties": {"b": {"required": True}}}},
                "required": ["c"],
            },
            ['{"a": {"b": 1}, "c": 1}'],
            ['{"a": {}, "c": 1}', '{"c": 1}', '{"a": 1}'],
        ),
        (
            {"properties": {"a": {"$ref": "#/x/a"}}, "x": {"a": {"required": True}}},
            ['{"a": 1}'],
            ["{}"],
        ),
        ({"$schema": DRAFT_3, "type": "any", "divisibleBy": 3}, ["6", "null"], ["7"]),
        ({"extends": {"type": "integer", "divisibleBy": 2}}, ["2"], ["3", "null"]),
        ({"disallow": ["string", "null"]}, ["1"], ["null"]),
        ({"dependencies": {"a": "b"}}, ['{"a": 1, "b": 1}'], ['{"a": 1}']),
        ({"$schema": DRAFT_7, "divisibleBy": 3}, ["7"], []),
        ({"type": "ARRAY", "items": {"type": ["STRING", "NULL"]}}, ["[null]"], ["[1]"]),
    ],
)
def test_mask_and_validator_read_a_borrowed_keyword_alike(source, valid, invalid):
    agree(source, valid, invalid)


def test_nullable_moves_no_pointer():
    source = {"allOf": [{"uniqueItems": True, "pattern": r"(a)\1", "typo": 1}], "nullable": True}
    lowered = compiler().compile(schema(source, strict=False)).lowered
    assert "#/allOf/0/pattern" in lowered.checked_at_end
    assert lowered.unknown == ("#/allOf/0/typo",)


def test_only_an_unknown_keyword_that_may_be_a_rule_is_announced():
    notes = {"x-order": 1, "example": 1, "discriminator": {}, "format": "double"}
    inner = {"maxLenght": 1, "nullable": "yes", "format": "phone"}
    source = {"$ref": "#/components/a", "components": {"a": inner}, "nullable": False, **notes}
    lowered = compiler().compile(schema(source)).lowered
    assert lowered.unknown_rules == tuple(f"#/components/a/{keyword}" for keyword in inner)
    assert {f"#/{keyword}" for keyword in notes} < set(lowered.unknown)
