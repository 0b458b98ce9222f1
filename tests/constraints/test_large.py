"""Large constraints mean what they say, and are printed in forms that XGrammar is quick with."""

import json
import re
from random import Random

import pytest

from gramway.constraints.ebnf import LONG
from gramway.protocol import Choice, Gbnf, Regex
from tests.support.masks import accepts, compiler, schema, verdicts, walk

CODES = [f"SKU-{i:05}" for i in range(300)]
INTEGER = {"type": "integer"}


def rules(constraint):
    return compiler().compile(constraint).lowered.exact.splitlines()


def branches(constraint):
    """The most alternatives that one rule has."""
    return max(rule.count(" | ") + 1 for rule in rules(constraint))


def union(keyword, properties, required=()):
    objects = (
        {"type": "object", "properties": properties(code), "required": required} for code in CODES
    )
    return schema({keyword: [*objects]}, extra=False)


@pytest.mark.parametrize(
    ("constraint", "valid", "invalid"),
    [
        (
            schema({"enum": [{"id": code, "n": i} for i, code in enumerate(CODES)]}),
            '{"id": "SKU-00017", "n": 17}',
            '{"id": "SKU-00017", "n": 18}',
        ),
        (
            union("oneOf", lambda code: {"kind": {"const": code}, code: INTEGER}, ["kind"]),
            '{"kind": "SKU-00017", "SKU-00017": 1}',
            '{"kind": "SKU-00017", "SKU-00018": 1}',
        ),
        (
            union("oneOf", lambda code: {"n": INTEGER, "kind": {"const": code}}, ["n", "kind"]),
            '{"n": -5, "kind": "SKU-00299"}',
            '{"n": -5, "kind": "SKU-00300"}',
        ),
        (
            union("anyOf", lambda code: {code: INTEGER, f"{code}b": INTEGER}),
            '{"SKU-00017b": 1, "SKU-00017": 1}',
            '{"SKU-00017b": 1, "SKU-00017b": 1}',
        ),
        (
            Gbnf(
                f"root ::= {' | '.join(CODES)}\n"
                + "".join(f'{code} ::= "{code}" | {code} "{code[-1]}+"\n' for code in CODES[:1])
                + "".join(f'{code} ::= "{code}" | "{code}-" root\n' for code in CODES[1:])
            ),
            "SKU-00017-SKU-000000+0+",
            "SKU-00017-SKU-000170+",
        ),
        (Regex("|".join(f"SKU-{i:05}x?" for i in range(10_000))), "SKU-09999x", "SKU-10000"),
    ],
    ids=["enum", "tag first", "tag second", "no tag", "GBNF", "regex"],
)
def test_alternatives_that_begin_alike_share_a_trie(constraint, valid, invalid):
    assert verdicts(constraint, valid, invalid) == [True, False]
    assert branches(constraint) <= 20
    for seed in range(5):
        text = walk(constraint, Random(seed))
        assert text is None or accepts(constraint, text)


def test_a_name_that_the_objects_of_a_large_union_share_comes_once():
    constraint = union("anyOf", lambda code: {"n": INTEGER, code: INTEGER})
    valid = '{"n": 1, "SKU-00017": 1}', '{"SKU-00017": 1, "n": 1}'
    assert verdicts(constraint, *valid, '{"n": 1, "SKU-00017": 1, "n": 1}') == [True, True, False]
    assert not compiler().compile(constraint).start().after('{"n": 1, "n')


def test_branches_of_a_large_one_of_that_share_a_tag_exclude_each_other():
    constraint = union(
        "oneOf", lambda code: {"kind": {"enum": [code, code[:-1]]}}, required=["kind"]
    )
    texts = (json.dumps({"kind": kind}) for kind in ("SKU-00017", "SKU-0001"))
    assert verdicts(constraint, *texts) == [True, False]


def test_long_texts_that_are_alike_are_not_in_one_rule():
    same = "ab" * 1000
    constraint = Choice((same + "x", same + "y", "x" + same, "y" + same))
    assert verdicts(constraint, same + "y", "x" + same, same) == [True, True, False]
    choices = "".join(rule for rule in rules(constraint) if " | " in rule)
    assert max(map(len, re.findall('"(.*?)"', choices))) <= LONG


@pytest.mark.parametrize(
    ("least", "most"), [(0, 9), (0, 16), (9, 9), (16, 47), (31, 33), (21, None), (1, 100)]
)
def test_a_count_is_exact_at_every_length(least, most):
    lengths = range(110)
    expected = [least <= n <= (most or n) for n in lengths]
    for suffix, item in (("Length", "é"), ("Items", [0])):
        bounds = {"min" + suffix: least} | ({"max" + suffix: most} if most else {})
        texts = (json.dumps(item * n, ensure_ascii=False) for n in lengths)
        assert verdicts(schema(bounds), *texts) == expected


def test_lengths_are_counted_in_a_few_rules_of_our_own():
    printed = rules(schema({"type": "string", "maxLength": 250_000}))
    assert len(printed) < 70
    assert not any(re.search(r"\{\d", rule) for rule in printed)


@pytest.mark.parametrize("step", [{"type": "integer"}, {"type": "number"}, {"multipleOf": 0.01}])
def test_bounded_numbers_share_most_of_their_rules(step):
    ranges = {f"p{i}": {"type": "number", "minimum": i, "maximum": 7 * i} for i in range(500)}
    properties = {name: each | step for name, each in ranges.items()}
    constraint = schema({"properties": properties, "required": [*properties]}, extra=False)
    assert len(rules(constraint)) < 5 * len(properties)


@pytest.mark.parametrize(
    ("low", "high"), [(0, 0), (-7, 12), (9, 101), (-110, -19), (0.25, 0.31), (-0.05, 99.5)]
)
@pytest.mark.parametrize("step", [None, 1, 0.1])
def test_a_range_holds_just_its_numerals(low, high, step):
    bounds = {"minimum": low, "maximum": high} | ({"multipleOf": step} if step else {})
    constraint = schema({"type": ["number", "null"], **bounds})
    for edge in (0, low, high, 10, 100):
        for cents in (round(edge * 100) + by for by in (-100, -10, -1, 0, 1, 10, 100)):
            valid = low <= cents / 100 <= high and not (step and cents % round(step * 100))
            spellings = f"{cents / 100:g}", f"{cents / 100:.3f}"
            assert verdicts(constraint, *spellings) == [valid] * 2, cents
    assert not any(verdicts(constraint, "-0", "-0.0", "00", "010", "10.", ".3", "-"))


@pytest.mark.parametrize("pieces", [["a", "bé"], ["abé;"], ["abé;x"]])
def test_what_is_left_of_forced_text_is_still_forced(pieces):
    compiled = compiler().compile(Gbnf('root ::= "abé;" ("xyz" | "uvw")'))
    matcher = compiled.start()
    for piece in pieces:
        matcher.forced_text()
        matcher = matcher.after(piece)
    assert matcher.forced_text() == compiled.start().after("".join(pieces)).forced_text()
