"""A tool whose schema declares nothing, or can't be read."""

import json

import pytest

from gramway.errors import Code, GramwayError
from gramway.protocol import Regex, Tool, Tools
from tests.support.calling import LOCK, say
from tests.support.decoding import job, preflight_on, run
from tests.support.masks import schema
from tests.support.scripted import Scripted

EMPTY = {"type": "object", "properties": {}}
GONE = {"$ref": "#/$defs/gone"}
BACKEND = Scripted(context=1 << 16)


def offering(parameters, **options):
    input = schema(parameters, **{"strict": False, "extra": False} | options)
    return Tools((Tool("lock", "", schema(LOCK)), Tool("f", "", input)), required=True)


def accepted(tools):
    return preflight_on(BACKEND).prepare(job(tools=tools)).accepted


def takes(tools, arguments):
    """Whether the mask allows a call. One that it allows must pass the final check."""
    script = say(("f", arguments))
    (reply,) = run(job(script, tools=tools, max_tokens=len(script)), backend=BACKEND)
    assert reply.error is None
    return (reply.calls, reply.finish) == ([("f", json.dumps(arguments))], "tool_calls")


@pytest.mark.parametrize(
    ("parameters", "extra", "is_open"),
    [
        (EMPTY, False, False),
        ({"$ref": "#/$defs/a", "$defs": {"a": EMPTY}}, False, False),
        (EMPTY, True, True),
        (EMPTY | {"additionalProperties": True}, False, True),
        (EMPTY | {"patternProperties": {"^x": {}}}, False, True),
        ({"type": "object"}, False, True),
    ],
)
def test_empty_properties_take_no_arguments_unless_others_are_allowed(parameters, extra, is_open):
    tools = offering(parameters, extra=extra)
    assert (takes(tools, {}), takes(tools, {"x": 1})) == (True, is_open)


def test_an_argument_with_empty_properties_is_a_free_dictionary():
    assert takes(offering({"properties": {"a": EMPTY}}), {"a": {"x": 1}})


@pytest.mark.parametrize(
    ("part", "places", "valid", "invalid"),
    [
        ({"type": "array", "items": GONE}, ["/items/$ref"], [1], 1),
        ({"$ref": "#/properties/a", "type": "null"}, ["/$ref"], None, 1),
        ({"type": "string", "pattern": "(", "maxLength": 1}, ["/pattern"], "x", "xy"),
        ({"type": "string", "pattern": "/^x$/"}, ["/pattern"], "x", 1),
        ({"type": "integer", "minimum": "1", "maximum": 5}, ["/minimum"], 0, 6),
        ({"type": ["null", "strng"], "maxLength": 1}, ["/type"], "x", "xy"),
        ({"type": "integer", "minimum": 5, "maximum": 1}, ["/minimum", "/maximum"], 3, "x"),
        ({"type": "string", "enum": []}, ["/enum"], "x", 1),
        ({"type": "string", "minLength": 10**7}, ["/minLength"], "x", 1),
        ("string", [""], 1, ...),
        ({"items": [{"type": "null"}, GONE]}, ["/items/1/$ref"], [None, 1], [1]),
        ({"required": ["x", "x"]}, ["/required"], {"x": 1}, {}),
        (
            {**LOCK, "required": ["on", "of"], "additionalProperties": False},
            ["/required/1"],
            {"on": True},
            {},
        ),
        (
            {"patternProperties": {"(": {}, "^x": {"const": 1}}, "additionalProperties": False},
            ["/patternProperties/("],
            {"y": 1},
            {"x": 2},
        ),
        ({"type": "integer", "not": GONE}, ["/not/$ref", "/not"], 1, "x"),
        (
            {"oneOf": [GONE, GONE, {"const": 1}]},
            ["/oneOf/0/$ref", "/oneOf/1/$ref", "/oneOf"],
            1,
            ...,
        ),
        ({"type": "integer", "if": GONE, "then": {"const": 1}}, ["/if/$ref", "/if"], 2, "x"),
    ],
)
def test_only_the_part_that_cannot_be_read_is_loosened(part, places, valid, invalid):
    parameters = {"properties": {"a": part, "b": {"const": 1}}, "required": ["a", "b"]}
    tools = offering(parameters)
    assert sorted(accepted(tools).loosened) == sorted(f"f#/properties/a{at}" for at in places)
    assert takes(tools, {"a": valid, "b": 1})
    assert not takes(tools, {"a": valid, "b": 2})
    assert invalid is ... or not takes(tools, {"a": invalid, "b": 1})
    with pytest.raises(GramwayError, match=r"In the tool f|too complex"):
        accepted(offering(parameters, strict=True))


@pytest.mark.parametrize(
    ("parameters", "place", "valid"),
    [
        ({"type": "string"}, "#/type", {"x": 1}),
        (GONE, "#/$ref", {"x": 1}),
        ({"type": "object", "properties": []}, "#/properties", {}),
        (
            {"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]},
            None,
            {"a": {}},
        ),
        (
            {"properties": {"a": {"not": {"$ref": "#/x/a"}}}, "x": {"a": {"type": "strng"}}},
            None,
            {"a": 1},
        ),
        ({"properties": {f"p{i}": {"type": f"t{i}"} for i in range(65)}}, "#", {"x": 1}),
    ],
)
def test_a_tool_can_be_called_whatever_is_wrong_with_it(parameters, place, valid):
    tools = offering(parameters)
    assert accepted(tools).loosened == (f"f{place}",) or not place
    assert takes(tools, valid)


def test_a_stated_limit_still_refuses():
    with pytest.raises(GramwayError) as caught:
        accepted(offering({"properties": {"a": GONE, "b": {"enum": [0] * 10_001}}}))
    assert caught.value.code == Code.LIMIT_EXCEEDED


@pytest.mark.parametrize("other", [schema(GONE), Regex("/^a$/")])
def test_a_loosened_tool_excuses_no_other(other):
    with pytest.raises(GramwayError, match="In the tool g"):
        accepted(Tools((Tool("f", "", schema(GONE, strict=False)), Tool("g", "", other))))
