"""What the model is shown of a constraint, and which descriptions it never sees."""

import json
import re
from datetime import date
from enum import StrEnum
from random import Random

import pydantic
import pytest
from msgspec.structs import replace

from gramway.engine.prompt.references import inlined
from gramway.engine.prompt.showing import instruction
from gramway.engine.prompt.template import ChatTemplate
from gramway.engine.prompt.unseen import unseen
from gramway.errors import GramwayError
from gramway.protocol import Choice, Regex, Turn
from tests.support.decoding import job, preflight_on
from tests.support.masks import schema
from tests.support.processes import ROOT
from tests.support.scripted import END, START, TEMPLATE, VOCABULARY, Scripted

TEXT = {"type": "string"}
OPENING = "Answer with a JSON object with these fields:"


def fields(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def listed(value):
    return re.findall(r"(?m)^ *- .*", instruction(schema(value)))


def prompt(constraint, *turns):
    asked = replace(job("", constraint), turns=turns)
    return ChatTemplate(TEMPLATE, VOCABULARY).render_job(asked, schema_in_prompt=True)


def test_the_model_is_told_to_take_values_from_the_text_unless_it_must_convert_one():
    assert "Take each value" in instruction(schema(fields(a=TEXT)))
    assert "Take each value" not in instruction(schema(fields(a=TEXT | {"format": "date"})))


def test_the_documented_example_is_what_the_model_is_shown():
    page = (ROOT / "docs/reference/constraints.md").read_text().partition("## Showing the model")[2]
    source, shown = re.findall(r"(?s)```(?:json|text)\n(.*?)\n```", page)[:2]
    assert instruction(schema(source)) == shown


def test_pydantics_references_are_resolved():
    class Unit(StrEnum):
        KG = "kg"
        LB = "lb"

    class Part(pydantic.BaseModel):
        unit: Unit | None = pydantic.Field(None, description="Of its\n  weight.")
        parts: list["Part"]

    class Order(pydantic.BaseModel):
        due: date | None
        part: Part = pydantic.Field(description="What to make.")
        stock: dict[str, int]

    assert listed(Order.model_json_schema()) == [
        "- due (string or null, a date converted to ISO 8601 format, YYYY-MM-DD)",
        "- part (object): What to make.",
        '  - unit (one of "kg", "lb" or null, optional): Of its weight.',
        "  - parts (array)",
        "    - each item (object, like part)",
        "- stock (object)",
        "  - any name (integer)",
    ]


@pytest.mark.parametrize(
    ("value", "lines"),
    [
        ({"type": ["null", "integer"], "maximum": 2**53 - 1}, ["- a (integer or null)"]),
        ({"type": "number", "exclusiveMinimum": 0.5}, ["- a (number, over 0.5)"]),
        ({"type": "string", "nullable": True}, ["- a (string or null)"]),
        ({"enum": [1, 2], "nullable": True}, ["- a (one of 1, 2 or null)"]),
        ({"enum": [1, None], "nullable": True}, ["- a (one of 1, null)"]),
        ({"anyOf": [TEXT, {"const": 1}], "nullable": True}, ["- a (string or 1 or null)"]),
        ({"allOf": [{"const": 1}], "nullable": True}, ["- a (1 or null)"]),
        (TEXT | {"allOf": [TEXT | {"nullable": True}]}, ["- a (string)"]),
        (TEXT | {"oneOf": [{"const": "x"}, {"const": "y"}]}, ['- a ("x" or "y")']),
        (
            {"oneOf": [{"const": 1, "description": "One."}, {"const": 2}]},
            ["- a (1 or 2)", "  - either (1): One.", "  - or (2)"],
        ),
        ({"type": "object", "required": ["b"]}, ["- a (object)", "  - b (any value)"]),
        (
            {"required": ["b"], "anyOf": [{"properties": {"b": TEXT}}]},
            ["- a (object)", "  - b (string)"],
        ),
        (
            fields(**{"": TEXT, "b\nc": TEXT | {"pattern": "\n- d"}}),
            ["- a (object)", '  - "" (string)', r'  - "b\nc" (string, matching \n- d)'],
        ),
        (
            TEXT | {"pattern": r"^\d+$", "default": "1"},
            [r'- a (string, matching ^\d+$, default "1")'],
        ),
        ({"anyOf": [{"const": "é"}, {"const": 2}]}, ['- a ("é" or 2)']),
        ({"items": {"items": TEXT}}, ["- a (array of arrays of strings)"]),
        ({"items": fields(b=TEXT)}, ["- a (array of objects)", "  - b (string)"]),
        (
            {"prefixItems": [TEXT, {}]},
            ["- a (array)", "  - item 1 (string)", "  - item 2 (any value)"],
        ),
        (
            {"allOf": [fields(b=TEXT), {"properties": {"b": {"maxLength": 3}, "c": False}}]},
            ["- a (object)", "  - b (string, at most 3 characters)"],
        ),
        (
            {"oneOf": [fields(b=TEXT), {"const": 1, "description": "One."}]},
            ["- a (object or 1)", "  - either (object)", "    - b (string)", "  - or (1): One."],
        ),
        ({"enum": list(range(9_000))}, ["- a (one of 9,000 values, such as 0, 1, 2, 3, 4)"]),
        ({"$ref": "#"}, ["- a (object, like the whole answer)"]),
        ({"$ref": "#/properties/a/$defs/b c", "$defs": {"b c": TEXT}}, ["- a (string)"]),
        ({"$ref": "#b", "$defs": {"b": TEXT | {"$anchor": "b"}}}, ["- a (string)"]),
    ],
)
def test_each_kind_of_value_has_its_lines(value, lines):
    assert listed(fields(a=value)) == lines


def test_other_constraints_are_shown_if_they_can_be_put_in_words():
    assert instruction(Choice(("yes", "no"))) == 'Answer with one of "yes", "no".'
    assert instruction(schema({"type": "object"})) == "Answer with a JSON object."
    assert instruction(schema({"items": TEXT})) == "Answer with JSON (array of strings)."
    assert instruction(Regex("a")) == instruction(None) == ""


def test_the_schema_follows_the_callers_system_message_and_stays_text():
    constraint = replace(schema(fields(**{"<|end|>": TEXT})), description="<|start|>")
    shown = instruction(constraint)
    assert shown.startswith(f"<|start|>\n\n{OPENING}\n- <|end|> (string)")
    rest = [END, START, "user\nhi", END, START, "assistant\n"]
    assert prompt(constraint, Turn("user", "hi")) == [START, f"system\n{shown}", *rest]
    both = prompt(constraint, Turn("system", "Be brief."), Turn("user", "hi"))
    assert both == [START, f"system\nBe brief.\n\n{shown}", *rest]


def chain(link, length):
    definitions = {str(n): link(ref(n + 1)) for n in range(length)}
    return {"$defs": definitions | {str(length): TEXT}} | fields(first=ref(0), last=TEXT)


def shared(target, use):
    return {"$defs": {"0": target}} | fields(
        **{f"a{n}": use(ref(0)) for n in range(300)}, last=TEXT
    )


@pytest.mark.parametrize(
    "value",
    [
        chain(lambda inner: fields(a=inner, b=inner), 60),
        chain(lambda inner: {"anyOf": [inner, inner]}, 60),
        chain(lambda inner: {"allOf": [inner, inner]}, 2_000),
        chain(lambda inner: {"items": inner}, 2_000),
        shared({"description": "word " * 5_000}, lambda inner: inner),
        shared(fields(**{f"b{n}": TEXT for n in range(300)}), lambda inner: {"allOf": [inner]}),
    ],
    ids=["doubling", "anyOf", "allOf", "deep", "description", "base"],
)
def test_what_is_shown_stays_within_a_few_times_the_schemas_size(value):
    size = len(json.dumps(value))
    assert len(instruction(schema(value))) < 5 * size + 20_000
    assert "- last (string)" in listed(value)
    assert len(json.dumps(inlined(value))) < 5 * size + 20_000


def test_no_keyword_of_the_wrong_type_breaks_the_outline():
    keywords = [
        *("type", "enum", "const", "default", "description", "format", "pattern", "minimum"),
        *("properties", "required", "additionalProperties", "patternProperties", "minItems"),
        *("items", "prefixItems", "allOf", "anyOf", "oneOf", "$ref", "$id", "$anchor", "a"),
    ]
    leaves = [None, True, False, 0, 1.5, "", "array", "#", "#a", "#/a", "#/allOf/0", "#/type/0/0"]
    random = Random(0)

    def anything(depth):
        if depth < 4 and (not depth or random.random() < 0.6):
            return {key: anything(depth + 1) for key in random.sample(keywords, 5 - depth)}
        if depth < 4 and random.random() < 0.5:
            return [anything(depth + 1) for _ in range(random.randrange(3))]
        return random.choice(leaves)

    for value in (anything(0) for _ in range(500)):
        assert "Answer with" in instruction(schema(value))
        inlined(value)


@pytest.mark.parametrize(
    "source",
    ["{", "[]", '{"type": 3}', '{"$ref": "#/none"}', '{"items":' * 5_000 + "{}" + "}" * 5_000],
    ids=lambda source: source[:20],
)
def test_a_bad_schema_gets_the_same_refusal_when_it_is_shown(source):
    preflight, refusals = preflight_on(Scripted()), set()
    for shown in False, True:
        with pytest.raises(GramwayError) as refusal:
            preflight.prepare(job("hi", schema(source), schema_in_prompt=shown))
        refusals.add((refusal.value.code, refusal.value.message))
    assert len(refusals) == 1


def test_definitions_are_kept_only_for_the_references_that_stay():
    value = {"$defs": {"A": TEXT}} | fields(a=ref("A") | {"description": "x"})
    assert inlined(value) == fields(a=TEXT | {"description": "x"})
    tree = {"$defs": {"A": fields(b=ref("A"))}}
    assert inlined(tree | fields(a=ref("A"))) == tree | fields(a=fields(b=ref("A")))


DESCRIBED = fields(
    description=TEXT | {"description": 'The "café"\nand C:\\new', "default": {"description": "no"}},
    **{"a/b": ref("A")},
) | {"$defs": {"A": {"description": "Age"}}}


@pytest.mark.parametrize(
    ("text", "pointers"),
    [
        ("hi", ("#/properties/description/description", "#/$defs/A/description")),
        ("Give the age, and the new café.", ("#/properties/description/description",)),
        (json.dumps(DESCRIBED, indent=2), ()),
        (json.dumps(DESCRIBED, ensure_ascii=False), ()),
        (str(DESCRIBED), ()),
        (instruction(schema(DESCRIBED)), ()),
    ],
    ids=["none", "one", "escaped", "json", "python", "outline"],
)
def test_a_description_is_unseen_unless_the_prompt_has_its_text(text, pointers):
    assert unseen(schema(DESCRIBED), [START, text]) == pointers


def test_a_description_that_only_a_reference_leads_to_is_unseen_too():
    value = {"$ref": "#/components/A", "components": {"A": {"description": "Age"}}}
    assert unseen(schema(value), ["hi"]) == ("#/components/A/description",)


def test_the_pointers_to_unseen_descriptions_are_bounded():
    inner = fields(**{f"a{n}": {"description": "x"} for n in range(500)})
    assert len("".join(unseen(schema(fields(**{"b" * 50_000: inner})), []))) < 10_000


def test_a_reference_to_an_enormous_index_is_only_a_dangling_one():
    source = {"allOf": [{}], "properties": {"a": {"$ref": "#/allOf/" + "1" * 5000}}}
    assert listed(source) == ["- a (any value, optional)"]
