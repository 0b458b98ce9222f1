"""A refusal says where the fault is, and what it is."""

import pytest

from gramway.errors import Code
from gramway.protocol import Choice, Gbnf, Regex
from tests.support.masks import accepts, refusal, schema

SELF = {"$ref": "#/$defs/a"}


def holding(inner):
    return schema({"type": "object", "properties": {"p": inner}, "required": ["p"]})


@pytest.mark.parametrize(
    ("definitions", "place"),
    [
        ({"a": SELF}, "a"),
        ({"a": {"$ref": "#/$defs/b"}, "b": SELF}, "b"),
        ({"a": {"type": "string", "allOf": [SELF]}}, "a/allOf/0"),
        ({"a": {"anyOf": [{"type": "null"}, SELF]}}, "a/anyOf/1"),
        ({"a": {"oneOf": [{"not": SELF}]}}, "a/oneOf/0/not"),
        ({"a": {"if": {}, "then": SELF}}, "a/then"),
        ({"a": {"dependentSchemas": {"x": SELF}}}, "a/dependentSchemas/x"),
    ],
)
def test_a_reference_that_only_leads_back_to_itself_is_refused(definitions, place):
    error = refusal(schema({"properties": {"p": SELF}, "$defs": definitions}, strict=False))
    assert error.code == Code.INVALID_CONSTRAINT
    assert f"at #/$defs/{place}/$ref: this reference leads back to itself" in error.message


def test_two_ways_to_one_schema_are_no_loop():
    definitions = {"a": {"items": {"$ref": "#"}}, "b": {"allOf": [SELF, SELF]}}
    assert accepts(schema({"$ref": "#/$defs/b", "$defs": definitions}), "[[1]]")


@pytest.mark.parametrize(
    ("constraint", "words"),
    [
        (schema({"$ref": "#"}), "at #/$ref: this reference leads back"),
        (holding({"$ref": "#/$defs/A b"}), "at #/properties/p/$ref: '#/$defs/A b' is not in"),
        (holding({"$ref": "#anchor"}), "at #/properties/p/$ref: '#anchor' is not in"),
        (holding({"$ref": "a.json"}), "p/$ref: 'a.json' is not in the schema, and no other"),
        (holding({"$dynamicRef": "#a"}), "at #/properties/p/$dynamicRef"),
        (holding({"$id": "urn:p", "$ref": "#/required"}), "at #/properties/p/$ref"),
        (holding({"items": [{"$ref": "#/gone"}]}), "at #/properties/p/items/0/$ref"),
        (holding({"items": [{"type": "strng"}]}), 'items/0/type: "strng" is not one of'),
        (holding({"type": "strng"}), 'You may mean "string"'),
        (holding({"type": ["null", "dict"]}), 'You may mean "object"'),
        (holding({"pattern": "a[z-a]"}), "at character 3, 'z-a'"),
        (holding({"patternProperties": {"a(": {}}}), "at character 2, '('"),
        (schema('{\n  "é": 1,,\n}'), "at line 2, column 10: it is malformed JSON"),
        (schema('{\n"a": '), "at line 2, column 6: it is malformed JSON (it ends too soon)"),
        (schema(r'{"const": "\\ud800\ud800"}'), "column 19: it is malformed JSON (half a"),
        (Regex("(a(b)c"), "at character 1, '('"),
        (Regex("(a)b)c"), "at character 5, ')'"),
        (Regex("(?i)[(]a**"), "at character 10, '*'"),
        (Regex("(a[bc"), "at character 3, '['"),
        (Regex(r"(\d{2,1})"), "at character 4, '{2,1}'"),
        (Regex(r"a\p{Nonsense}b"), "at character 2"),
        (Regex("a\\"), "at character 2"),
        (Regex(r"(a)\1b"), "a backreference, at character 4"),
        (Gbnf('root ::= a\na ::= "x\nb ::= "y"\n'), 'line 2, column 7: this " is not closed'),
        (Gbnf("root ::= [a-z a\na ::= [0-9]]"), "line 1, column 10: this [ is not closed"),
        (Gbnf('root ::= "two\nlines" a\na ::= )'), "at line 3, column 7"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_has_a_place(constraint, words):
    error = refusal(constraint)
    assert error.code == Code.INVALID_CONSTRAINT
    assert words in error.message


MISSPELT = {"properties": {"name": {}}, "required": ["nmae"], "additionalProperties": False}


@pytest.mark.parametrize(
    ("constraint", "words"),
    [
        (holding({"type": "object", **MISSPELT}), 'At #/properties/p/required/0, "nmae" is'),
        (holding({"type": "object", **MISSPELT}), 'You may mean "name"'),
        (holding({"type": "number", "minimum": 2, "maximum": 1.5}), '2 and "maximum": 1.5'),
        (holding({"type": "string", "minLength": 2, "maxLength": 1}), '2 and "maxLength": 1'),
        (holding({"type": "string", "enum": [1], "minLength": 1}), '"string" and "enum": [1].'),
        (holding({"allOf": [{"const": 1}, {"const": 2}]}), "2 (at #/properties/p/allOf/1)"),
        (
            holding({"type": "array", "minItems": 1, "items": {"enum": []}}),
            'At #/properties/p/items, no value has "enum": []',
        ),
        (holding(False), "At #/properties/p, the schema is false"),
        (holding({"$ref": "#"}), "recursion with no way out"),
        (holding({"type": "string", "pattern": "/^a$/i"}), "p/pattern, the slashes"),
        (Regex("/^a$/"), "the slashes"),
        (Regex("^a$\n"), "ends in a line break"),
        (Regex("a^b"), "before a ^"),
        (Gbnf('root ::= a\na ::= "x" [z-a]+'), "line 2, column 11, the class [z-a] holds no"),
        (Choice(()), "nothing to choose"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_nothing_satisfies_has_a_cause(constraint, words):
    error = refusal(constraint)
    assert error.code == Code.UNSATISFIABLE_CONSTRAINT
    assert words in error.message
