import datetime
import decimal
import functools
import json
import operator
import uuid
from pathlib import Path
from random import Random
from typing import Annotated, Literal

import pydantic
import pytest

from gramway.constraints.schema import violation
from gramway.errors import Code
from gramway.protocol import Gbnf, Regex
from tests.support.masks import accepts, compiler, refusal, schema, verdicts, walk

REPORTED = Path(__file__).with_name("reported-constraints.jsonl").read_text().splitlines()
DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{n}/schema#" for n in (4, 7))
DRAFT_2020 = "https://json-schema.org/draft/2020-12/schema"


@pytest.mark.parametrize(
    "case", [json.loads(line) for line in REPORTED], ids=lambda case: case["name"]
)
def test_faults_reported_of_other_servers_do_not_recur(case):
    kinds = {"json_schema": schema, "grammar": Gbnf, "regex": Regex}
    constraint = kinds[case["kind"]](case["constraint"])
    assert all(verdicts(constraint, *case["valid"]))
    assert not any(verdicts(constraint, *case["invalid"]))


@pytest.mark.parametrize(
    "others", [{}, {"additionalProperties": True}, {"patternProperties": {"^a": {}}}]
)
@pytest.mark.parametrize("key", ["answer", r"\u0061nswer", r"answe\u0072"])
def test_a_declared_key_cannot_come_again(key, others):
    constraint = schema({"properties": {"answer": {"type": "boolean"}}, **others})
    assert accepts(constraint, '{"answer": true, "answers": null}')
    assert not accepts(constraint, f'{{"answer": true, "{key}": null}}')
    assert not accepts(constraint, f'{{"{key}": null}}')


def test_properties_come_in_their_declared_order_and_one_spelling():
    constraint = schema({"properties": {"z": {}, "é": {}}, "required": ["z"]})
    texts = '{"z": 1, "é": 2}', '{"é": 2, "z": 1}', '{"z":1}', '{ "z": 1}', r'{"z": 1, "\u00e9": 2}'
    assert verdicts(constraint, *texts) == [True, False, False, False, False]


@pytest.mark.parametrize(
    ("more", "text", "accepted"),
    [
        ({}, '{"a": 1, "x": 2}', False),
        ({"additionalProperties": True}, '{"a": 1, "x": 2}', True),
        ({"required": ["x"]}, '{"x": 2}', True),
        ({"patternProperties": {"^x": {}}}, '{"x": 2}', True),
        ({"patternProperties": {"^x": {}}}, '{"y": 2}', False),
        ({"allOf": [{"properties": {"x": {}}}]}, '{"a": 1, "x": 2}', True),
        ({"minProperties": 2}, '{"a": 1, "x": 2}', True),
        ({"not": {"propertyNames": {"const": "a"}}}, '{"b": 1}', True),
    ],
)
def test_by_default_an_object_gets_only_the_names_it_needs(more, text, accepted):
    assert accepts(schema({"properties": {"a": {}}, **more}, extra=False), text) == accepted


def test_an_object_that_declares_nothing_stays_open():
    for source in ({"type": "object"}, {"properties": {}}):
        assert accepts(schema(source, extra=False), '{"x": [1, {"y": null}]}')


def test_one_of_means_exactly_one():
    constraint = schema({"oneOf": [{"multipleOf": 2}, {"multipleOf": 3}], "type": "integer"})
    assert verdicts(constraint, "2", "9", "6", "5") == [True, True, False, False]


def test_many_open_branches_of_a_one_of_keep_their_plain_forms():
    branches = [
        {
            "properties": {f"{c}{i}": {"type": "integer"} for i in range(4)},
            "required": [f"{c}0", f"{c}1"],
        }
        for c in "abcdefghij"
    ]
    constraint = schema({"type": "object", "oneOf": branches}, extra=False)
    assert all(accepts(constraint, f'{{"{c}0": 1, "{c}1": 2, "{c}3": 3}}') for c in "abcdefghij")
    assert not accepts(constraint, '{"a0": 1, "a1": 2, "b0": 1, "b1": 2}')


@pytest.mark.parametrize(
    ("source", "valid", "invalid"),
    [
        ({"$schema": DRAFT_4, "minimum": 1, "exclusiveMinimum": True}, "2", "1"),
        ({"minimum": 1, "exclusiveMinimum": True, "const": 2}, "2", "3"),
        (
            {
                "minimum": 0,
                "exclusiveMinimum": True,
                "oneOf": [{"const": 0}, {"const": 1}],
                "required": [],
            },
            "1",
            "0",
        ),
        ({"$ref": "#/$defs/A b[é]", "$defs": {"A b[é]": {"type": "null"}}}, "null", "1"),
        ({"patternProperties": {r"^[\w-.]+$": {"type": "null"}}}, '{"-": null}', '{"-": 1}'),
        (
            {
                "$schema": DRAFT_7,
                "definitions": {"a": {"$id": "#a", "type": "null"}},
                "dependencies": {"x": {}, "y": ["z"]},
                "additionalProperties": {"$ref": "#a"},
            },
            '{"q": null}',
            '{"y": null}',
        ),
        ({"type": ["string", "null"], "format": "date", "maxLength": 0}, "null", '""'),
        ({"$schema": DRAFT_4, "type": "integer", "const": 1}, "2", "null"),
        (
            {
                "$schema": DRAFT_7,
                "$ref": "#/definitions/n",
                "maximum": 1,
                "definitions": {"n": {"type": "integer"}},
            },
            "5",
            "0.5",
        ),
        (
            {
                "$schema": DRAFT_2020,
                "$ref": "#/$defs/n",
                "maximum": 1,
                "$defs": {"n": {"type": "integer"}},
            },
            "1",
            "5",
        ),
        ({"items": [{"type": "string"}], "additionalItems": False}, '["a"]', '["a", 1]'),
        ({"$schema": DRAFT_7, "format": "uuid"}, f'"{uuid.UUID(int=7)}"', '"7"'),
        ({"$schema": DRAFT_7, "type": "string", "contentEncoding": "base64"}, '"!"', "1"),
        ({"$ref": "#x", "$defs": {"a": {"$anchor": "x", "type": "null"}}}, "null", "1"),
        ({"$ref": "#/$defs/a~1b%25", "$defs": {"a/b%": {"type": "null"}}}, "null", "1"),
        (
            {"$id": "urn:a", "$ref": "urn:b", "$defs": {"b": {"$id": "urn:b", "type": "null"}}},
            "null",
            "1",
        ),
        ({"$ref": "#/components/n", "components": {"n": {"type": "null"}}}, "null", "1"),
        ({"type": "string", "pattern": r"^[\w-.]+\@x$"}, '"a-.@x"', '"a+@x"'),
        ({"type": "integer", "format": "int32", "x-note": 1, "nullable": False}, "1", "null"),
        (
            {"items": {"type": "integer", "minimum": 1, "maximum": 5}, "uniqueItems": True},
            "[5, 1]",
            "[5, 1, 5]",
        ),
    ],
)
def test_mask_and_validator_read_each_draft_by_its_rules(source, valid, invalid):
    constraint = schema(source)
    assert verdicts(constraint, valid, invalid) == [True, False]
    assert violation(constraint.source, valid) is None


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: Annotated[int, pydantic.Field(ge=1, le=9)]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    pups: Annotated[list["Dog"], pydantic.Field(max_length=1)] = []


class Record(pydantic.BaseModel):
    id: uuid.UUID
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    fee: Annotated[decimal.Decimal, pydantic.Field(max_digits=5, decimal_places=2)]
    day: datetime.date | None
    site: pydantic.HttpUrl
    pair: tuple[int, bool]
    sizes: set[Literal["S", "M"]]
    counts: dict[str, int]


def test_what_pydantic_emits_is_masked_whole():
    constraint, random = schema(Record.model_json_schema(), extra=False), Random(0)
    texts = [text for _ in range(10) if (text := walk(constraint, random, 2000))]
    assert texts
    assert [violation(constraint.source, text) for text in texts] == [None] * len(texts)


@pytest.mark.parametrize("fields", [{}, {"default": ""}])
def test_a_large_union_whose_tags_have_defaults_is_masked(fields):
    variants = [
        pydantic.create_model(
            f"M{k}",
            type=(Literal[f"t{k}"], f"t{k}"),
            **{f"{c}{k}": (str, pydantic.Field(**fields)) for c in "xyz"},
        )
        for k in range(25)
    ]
    union = Annotated[
        functools.reduce(operator.or_, variants), pydantic.Field(discriminator="type")
    ]
    constraint = schema(pydantic.TypeAdapter(union).json_schema(), extra=False)
    assert accepts(constraint, '{"type": "t19", "x19": "", "y19": "", "z19": ""}')
    assert not accepts(constraint, '{"type": "t18", "x19": "", "y19": "", "z19": ""}')


def test_zods_hostname_is_masked():
    label = "[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
    pattern = rf"^(?=.{{1,253}}\.?$){label}(?:\.{label})*\.?$"
    constraint = schema({"type": "string", "format": "hostname", "pattern": pattern})
    assert verdicts(constraint, '"a-b.example.org"', '"-a.org"') == [True, False]


def test_an_unsatisfiable_part_is_named():
    inner = {"type": "integer", "minimum": 2, "maximum": 1}
    outer = {"type": "object", "properties": {"a": {}, "b": inner}, "required": ["a", "b"]}
    assert "At #/properties/b," in refusal(schema(outer)).message


def test_zods_email_is_masked():
    pattern = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@"
    pattern += r"([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
    constraint = schema({"type": "string", "format": "email", "pattern": pattern})
    assert verdicts(constraint, '"a.b@c.org"', '"a..b@c.org"', '".a@c.org"') == [True, False, False]


@pytest.mark.parametrize(
    ("source", "pointer"),
    [
        ({"properties": {"a/b": {"multipleOf": 100_003}}}, "#/properties/a~1b/multipleOf"),
        ({"prefixItems": [{}, {"const": 0}], "minItems": 2, "uniqueItems": True}, "#/uniqueItems"),
        ({"pattern": r"(a)\1"}, "#/pattern"),
        (
            {"type": "object", "propertyNames": {"pattern": r"(a)\1"}, "required": ["aa"]},
            "#/propertyNames",
        ),
        ({"minProperties": 2, "properties": {"a": {"not": {}}}}, "#/minProperties"),
        (
            {"anyOf": [{"properties": {"a": {}}}], "unevaluatedProperties": False},
            "#/unevaluatedProperties",
        ),
        ({"dependentRequired": {f"k{i}": [f"v{i}"] for i in range(9)}}, "#/dependentRequired/k8"),
    ],
)
def test_what_no_mask_holds_is_refused_if_strict_and_else_announced(source, pointer):
    error = refusal(schema(source))
    assert error.code == Code.UNENFORCEABLE_KEYWORD
    assert pointer in error.message
    assert compiler().compile(schema(source, strict=False)).lowered.checked_at_end == (pointer,)


@pytest.mark.parametrize(
    "source",
    [
        False,
        {"enum": []},
        {"type": "integer", "minimum": 0.2, "maximum": 0.8},
        {"type": "string", "enum": [1]},
        {"type": "string", "pattern": "^(aa)+$", "minLength": 5, "maxLength": 5},
        {"type": "object", "required": ["a"], "additionalProperties": False},
        {"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]},
        {"type": "array", "items": {"type": "boolean"}, "uniqueItems": True, "minItems": 3},
    ],
)
def test_a_schema_that_nothing_satisfies_is_refused(source):
    assert refusal(schema(source)).code == Code.UNSATISFIABLE_CONSTRAINT


@pytest.mark.parametrize(
    ("source", "place"),
    [
        ({"properties": {"a": {"type": "text"}}}, "#/properties/a/type"),
        ({"properties": {"a": {"pattern": "^([a-z$"}}}, "#/properties/a/pattern"),
        ({"properties": {"a": {"$ref": "#/$defs/gone"}}}, "/$defs/gone"),
        ({"$ref": "#/x/a", "x": {"a": {"minLength": "1"}}}, "minLength"),
        ({"items": [{}], "dependentRequired": 5}, "#/"),
        ({"items": [{}], "prefixItems": [{}]}, "#/items"),
        ({"name": "out", "schema": {"type": "null"}}, "wrapper"),
        ('{"const": 1e99999999}', "#/const"),
        ('{"const": "\\ud800"}', "JSON"),
        ("[1]", "object"),
    ],
)
def test_a_broken_schema_is_refused_with_its_place(source, place):
    error = refusal(schema(source))
    assert error.code == Code.INVALID_CONSTRAINT
    assert place in error.message


def test_a_reference_never_reaches_the_disk(tmp_path):
    (path := tmp_path / "other.json").write_text('{"type": "null"}')
    assert refusal(schema({"$ref": path.as_uri()})).code == Code.INVALID_CONSTRAINT
