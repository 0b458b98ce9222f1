"""Compile constraints and follow them with the real matcher, on the scripted vocabulary."""

import json
import os
from functools import cache

import numpy as np
import pytest

from gramway.engine.grammar.compiler import Compiler
from gramway.engine.grammar.sandbox import Sandbox
from gramway.errors import Code, GramwayError
from gramway.limits import ConstraintLimits
from gramway.protocol import JsonSchema
from tests.support.scripted import PIECES, VOCABULARY

# Multiplies the number of cases in every property test.
EFFORT = int(os.environ.get("TEST_EFFORT", 1))
REFUSALS = (Code.UNSATISFIABLE_CONSTRAINT, Code.UNENFORCEABLE_KEYWORD, Code.CONSTRAINT_TOO_COMPLEX)
_SANDBOXES = {"lowering": Sandbox(), "validating": Sandbox()}  # All vocabularies share them.
_CLOSERS = [PIECES.index(piece) for piece in (b'"', b"}", b"]", b",")]


@cache
def compiler(vocabulary=VOCABULARY):
    return Compiler(vocabulary, ConstraintLimits(), **_SANDBOXES)


def schema(value, *, strict=True, extra=True):
    source = value if isinstance(value, str) else json.dumps(value)
    return JsonSchema(source.encode(), strict, extra)


def accepts(constraint, text):
    return compiler().compile(constraint).start().completed_by(text)


def verdicts(constraint, *texts):
    return [accepts(constraint, text) for text in texts]


def refusal(constraint):
    with pytest.raises(GramwayError) as caught:
        compiler().compile(constraint)
    return caught.value


def refused(constraint):
    try:
        compiler().compile(constraint)
    except GramwayError as error:
        if error.code not in REFUSALS:
            raise AssertionError(constraint.source) from error
        return error.code
    return None


def walk(constraint, random, limit=300):
    """A random text that the mask completes, or None if it runs long. A dead end fails."""
    matcher, tokens = compiler().compile(constraint).start(), []
    hurry = random.choice([0.1, 0.3, 0.6])
    for _ in range(limit):
        forced = matcher.forced_text()
        assert not forced or matcher.after(forced), forced
        wide = np.flatnonzero(matcher.mask().unpacked()).tolist()
        ending = [token for token in wide if token in _CLOSERS or token in VOCABULARY.ends]
        pool = ending if ending and random.random() < hurry else wide
        token = random.choice(pool) if pool else None
        if token is None or not matcher.after(token):
            exact = np.flatnonzero(matcher.exact_mask().unpacked()).tolist()
            assert set(exact) <= set(wide)
            random.shuffle(exact)
            token = next((each for each in exact if matcher.after(each)), None)
            assert token is not None, f"dead end after {b''.join(PIECES[t] for t in tokens)}"
        matcher = matcher.after(token)
        assert matcher
        if token in VOCABULARY.ends:
            return b"".join(PIECES[t] for t in tokens).decode()
        tokens.append(token)
    return None
