"""What the guard holds: no key twice in an object, and no item twice in a `uniqueItems` array."""

import json
from itertools import permutations
from random import Random

import pytest

from gramway.constraints.schema import violation
from tests.support import masks, schemas
from tests.support.masks import accepts, compiler, refusal, schema, verdicts, walk
from tests.support.scripted import IDS

INTEGER = {"type": "integer"}


def unique(items=True, **more):
    return schema({"type": "array", "items": items, "uniqueItems": True, **more}, extra=False)


def fields(names, required="", **more):
    properties = dict.fromkeys(names, INTEGER)
    source = {"type": "object", "properties": properties, "required": [*required], **more}
    return schema(source, extra=False)


def written(names):
    return "{" + ", ".join(f'"{name}": 1' for name in names) + "}"


def after(constraint, text):
    return compiler().compile(constraint).start().after(text)


@pytest.mark.parametrize(
    ("first", "same", "different"),
    [
        ('"a"', r'"\u0061"', '"ab"'),
        ('"😀/"', r'"\ud83d\ude00\/"', '"😀"'),
        ("1", "1.0", "true"),
        ("100", "1e2", "1e3"),
        ("0.1", "0.10000000000000000001", "0.11"),
        ("0", "0.00", "false"),
        ("null", "null", '"null"'),
        ('{"a": 1, "b": [2]}', '{"b": [2.0], "a": 1}', '{"a": 1}'),
        ("[1, 2]", "[1.0, 2]", "[2, 1]"),
        ("[]", "[]", "{}"),
    ],
)
def test_items_are_compared_as_json_values(first, same, different):
    texts = f"[{first}, {same}]", f"[{first}, {different}]", f"[{first}, {different}, {same}]"
    assert verdicts(unique(), *texts) == [False, True, False]


def test_each_array_has_a_memory_of_its_own():
    inner = {"type": "array", "items": INTEGER, "uniqueItems": True, "minItems": 2}
    texts = "[[1, 2], [2, 1]]", "[[1, 2], [1, 2]]", "[[1, 2], [3, 3]]"
    assert verdicts(unique(inner, minItems=2), *texts) == [True, False, False]


def test_only_the_branch_that_asks_for_it_is_unique():
    branches = [{"items": {"type": "string"}, "uniqueItems": True}, {"items": {"enum": ["a", 1]}}]
    texts = '["a", "a"]', '["b", "b"]', '["a", "a", "b"]', '["a", "b"]'
    assert verdicts(schema({"anyOf": branches}), *texts) == [True, False, False, True]


def test_a_text_that_could_only_end_in_a_repeat_is_vetoed_at_once():
    colours = unique({"enum": ["red", "rose", "é", "字"]})
    assert after(colours, '["red", "r')
    assert not after(colours, '["red", "re')
    assert not after(colours, '["red", "rose", "é", "字",')
    assert not after(colours, '["é", "').after(IDS["é".encode()[:1]])
    assert after(colours, '["é", "').after(IDS["字".encode()[:1]])
    assert after(unique(INTEGER), "[1, 1")
    assert not after(unique(INTEGER), "[1, 1,")
    flags = {"properties": {"on": {"type": "boolean"}, "n": {"const": 1}}, "required": ["on", "n"]}
    assert not after(unique({"type": "object", **flags}), '[{"on": true, "n": 1}, {"on": t')


def test_a_minimum_needs_that_many_values():
    twenty = {"enum": [*range(20)]}
    assert accepts(unique(twenty, minItems=20), json.dumps([*range(20)][::-1]))
    for too_few, least in (twenty, 21), ({"type": "boolean"}, 3):
        inner = {"type": "array", "items": too_few, "uniqueItems": True, "minItems": least}
        error = refusal(schema({"type": "object", "properties": {"a": inner}, "required": ["a"]}))
        assert f"At #/properties/a, uniqueItems and minItems need {least}" in error.message
    assert accepts(unique({"type": "string"}, minItems=300), json.dumps([*map(str, range(300))]))


def test_unique_items_may_have_to_contain_one():
    roles = unique({"type": "string"}, contains={"const": "admin"}, maxItems=2)
    texts = '["a", "admin"]', '["admin", "admin"]', '["a", "b"]'
    assert verdicts(roles, *texts) == [True, False, False]


def test_an_optional_property_may_come_late_but_not_early():
    constraint = fields("aRbS", required="RS")
    orders = {"".join(each) for each in permutations("aRbS") if accepts(constraint, written(each))}
    assert orders == {"aRbS", "aRSb", "RabS", "RbaS", "RaSb", "RbSa", "RSab", "RSba"}


@pytest.mark.parametrize("more", [{}, {"additionalProperties": True}, {"maxProperties": 5}])
def test_no_declared_property_comes_twice(more):
    texts = map(written, ["ba", "bab", "aa", "abca"])
    assert verdicts(fields("abc", **more), *texts) == [True, False, False, False]


def test_a_late_property_may_follow_one_of_the_models_choosing():
    texts = map(written, ["xa", "axa"])
    assert verdicts(fields("a", additionalProperties=True), *texts) == [True, False]


def test_what_is_left_when_the_other_properties_are_used_is_forced():
    constraint = fields(["limit", "offset"])
    assert after(constraint, '{"offset": 1,').forced_text() == ' "limit": '
    assert after(constraint, '{"offset": 1, "limit": 0').forced_text() == "}"


def test_a_used_key_closes_its_branch_among_many():
    constraint = fields([f"k{i:03}" for i in range(200)])
    used = written(f"k{i:03}" for i in range(100, 200))[:-1]
    assert after(constraint, used + ', "k0')
    assert not after(constraint, used + ', "k1')


def test_nested_unions_share_their_work():
    """Each level can be read in four ways until its end, so a parser that copied would hang."""
    ways = [
        {"properties": {"x": {"$ref": "#"}, "y": {}, "op": {"const": op}}, "required": ["op"]}
        for op in "+-*/"
    ]
    assert accepts(schema({"anyOf": ways}), '{"x": ' * 30 + "1" + ', "op": "/"}' * 30)


def scarce(random, depth=2):
    """A schema with few values, so that a walk uses them up."""
    kind = random.choice(["enum", "integer", "number", "string"] + ["array", "object"] * 2 * depth)
    if kind == "enum":
        return {"enum": [schemas.value(random, 1) for _ in range(random.randint(1, 4))]}
    if kind in ("integer", "number"):
        return {"type": kind, "minimum": 0, "maximum": random.choice([0, 1, 2]), "multipleOf": 0.5}
    if kind == "string":
        return {"type": kind, "pattern": random.choice(["^[aé字]$", "^a?b?$", "^[\n\t]$"])}
    counts = {"min": random.choice([0, 0, 1, 2, 3]), "max": random.choice([1, 2, 3, 9])}
    if kind == "object":
        names = random.sample(schemas.NAMES, random.randint(1, 4))
        return {
            "type": kind,
            "properties": {name: scarce(random, depth - 1) for name in names},
            "required": random.sample(names, random.randrange(2)),
            **{f"{end}Properties": n for end, n in counts.items() if random.random() < 0.3},
        }
    extras = {"prefixItems": [scarce(random, 0)], "contains": scarce(random, 0)}
    return {
        "type": kind,
        "uniqueItems": True,
        "items": scarce(random, depth - 1),
        **{f"{end}Items": n for end, n in counts.items()},
        **{keyword: value for keyword, value in extras.items() if random.random() < 0.15},
    }


def no_repeats(members):
    assert len(dict(members)) == len(members)


@pytest.mark.parametrize("batch", range(2 * masks.EFFORT))
def test_a_walk_that_uses_up_its_values_meets_no_dead_end(batch):
    random, completed = Random(batch), 0
    for _ in range(60):
        source = {"anyOf": [scarce(random) for _ in range(random.choice([1, 1, 2]))]}
        constraint = schema(source, extra=False)
        if masks.refused(constraint):
            continue
        for text in filter(None, (walk(constraint, random) for _ in range(5))):
            assert violation(constraint.source, text) is None, (source, text)
            completed += 1
            if "minProperties" not in str(source):  # Which may call for names of the walk's own.
                json.loads(text, object_pairs_hook=no_repeats)
    assert completed > 100
