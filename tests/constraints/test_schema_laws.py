"""The mask against an independent validator, on random schemas."""

import json
from itertools import islice, permutations, product
from random import Random

import pytest

from gramway.constraints.schema import violation
from gramway.errors import Code
from tests.support import masks, schemas

BATCHES = range(4 * masks.EFFORT)


def orders(value):
    """The value with its objects' keys in every order."""
    if isinstance(value, list):
        return [list(items) for items in product(*map(orders, value))]
    if isinstance(value, dict):
        return [
            dict(zip(names, items, strict=True))
            for names in permutations(value)
            for items in product(*(orders(value[name]) for name in names))
        ]
    return [value]


@pytest.mark.parametrize("batch", BATCHES)
def test_every_text_that_the_mask_completes_is_valid(batch):
    random, completed = Random(batch), 0
    for _ in range(100):
        constraint = masks.schema(schemas.schema(random), extra=random.random() < 0.5)
        for _ in range(0 if masks.refused(constraint) else 8):
            if (text := masks.walk(constraint, random)) is not None:
                assert violation(constraint.source, text) is None, (constraint.source, text)
                completed += 1
    assert completed > 200


@pytest.mark.parametrize("batch", BATCHES)
def test_a_value_is_accepted_in_some_order_exactly_if_it_is_valid(batch):
    random, valid = Random(-1 - batch), 0
    for _ in range(100):
        constraint = masks.schema(schemas.schema(random, exact=True))
        code = masks.refused(constraint)
        for _ in range(30 * (code in (None, Code.UNSATISFIABLE_CONSTRAINT))):
            value = schemas.value(random)
            texts = [json.dumps(each, ensure_ascii=False) for each in islice(orders(value), 1300)]
            is_valid = violation(constraint.source, texts[0]) is None
            accepted = not code and any(masks.accepts(constraint, text) for text in texts)
            assert accepted == is_valid, (constraint.source, texts[0])
            valid += is_valid
    assert valid > 300
