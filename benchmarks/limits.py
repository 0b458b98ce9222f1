"""Time constraints that stand at each stated limit: the compile, and the masks of one answer.

Usage: python benchmarks/limits.py [NAME...]
The answer is a seeded random walk through the mask, of up to 60 tokens, with SmolLM2's vocabulary.
"""

import json
import random
import string
import sys
import time
from collections.abc import Callable

import numpy as np

from gramway.dialects.grammar import Calls
from gramway.dialects.known import GENERIC
from gramway.engine.grammar.compiler import Compiler
from gramway.engine.grammar.matcher import Compiled
from gramway.errors import GramwayError
from gramway.limits import ConstraintLimits, RequestLimits
from gramway.protocol import Choice, Constraint, Gbnf, JsonSchema, Regex, Tool
from gramway_llamacpp.model import Model
from gramway_llamacpp.resolve import resolve

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 60
LIMITS, BYTES = ConstraintLimits(), RequestLimits().max_constraint_bytes
VALUES, PROPERTIES = LIMITS.max_enum_values, LIMITS.max_properties


def words(count: int, length: int, letters: str = string.ascii_lowercase) -> list[str]:
    draw = random.Random(0)
    return ["".join(draw.choices(letters, k=length)) for _ in range(count)]


def skus(count: int) -> list[str]:
    return [f"SKU-{i:05}" for i in range(count)]


def schema(source: object) -> JsonSchema:
    return JsonSchema(json.dumps(source, ensure_ascii=False).encode(), strict=True)


def record(count: int, field: Callable[[int], object], required: int = 0) -> JsonSchema:
    """Every `required`th property is required."""
    names = [f"{word}_{i}" for i, word in enumerate(words(count, 8))]
    properties = {name: field(i) for i, name in enumerate(names)}
    needed = names[::required] if required else []
    return schema({"type": "object", "properties": properties, "required": needed})


def text(_: int) -> object:
    return {"type": "string", "maxLength": 4}


def nested(depth: int) -> object:
    inner = {"type": "integer"} if depth == 2 else nested(depth - 1)
    return {"type": "object", "properties": {"a": inner}, "required": ["a"]}


def tagged(tag: str) -> object:
    properties = {"kind": {"const": tag}, "note": text(0), "count": {"type": "integer"}}
    return {"type": "object", "properties": properties, "required": ["kind"]}


def untagged(name: str) -> object:
    return {"type": "object", "properties": {name: text(0), f"{name}_count": {"type": "integer"}}}


def tools(count: int) -> Calls:
    offered = (
        Tool(name, "", record(3 + i % 6, text, 2)) for i, name in enumerate(words(count, 12))
    )
    return Calls(GENERIC, (), tuple(offered), parallel=True, loose=False)


CASES: dict[str, Callable[[], Constraint | Calls]] = {
    "enum of codes": lambda: schema({"enum": skus(VALUES)}),
    "enum of long texts": lambda: schema({"enum": words(VALUES, 96)}),
    "enum of texts that end alike": lambda: schema(
        {"enum": [each + words(1, 88)[0] for each in words(VALUES, 8)]}
    ),
    "enum of Chinese words": lambda: schema(
        {"enum": words(VALUES, 3, "".join(map(chr, range(0x4E00, 0x9FA0))))}
    ),
    "enum of integers": lambda: schema({"enum": [*range(VALUES)]}),
    "enum of objects": lambda: schema({"enum": [{"id": each} for each in skus(VALUES)]}),
    "oneOf constants": lambda: schema({"oneOf": [{"const": each} for each in skus(VALUES)]}),
    "oneOf objects": lambda: schema({"oneOf": [*map(tagged, skus(PROPERTIES // 3))]}),
    "anyOf objects with no tag": lambda: schema(
        {"anyOf": [*map(untagged, words(PROPERTIES // 2, 6))]}
    ),
    "set of codes": lambda: schema(
        {"type": "array", "items": {"enum": skus(VALUES)}, "uniqueItems": True, "minItems": 5}
    ),
    "choice of codes": lambda: Choice(tuple(skus(BYTES // 10 - 1000))),
    "choice of long texts": lambda: Choice(tuple(words(BYTES // 100, 96))),
    "choice of texts that begin alike": lambda: Choice(
        tuple(words(1, 6000)[0] + each for each in words(10, 8))
    ),
    "GBNF of codes": lambda: Gbnf("root ::= " + " | ".join(map(json.dumps, skus(BYTES // 15)))),
    "regex of codes": lambda: Regex("|".join(skus(VALUES))),
    "regex of long texts": lambda: Regex("|".join(words(BYTES // 100, 96))),
    "long constant": lambda: schema({"const": words(1, 900_000)[0]}),
    "optional properties": lambda: record(PROPERTIES, text),
    "optional properties and others": lambda: JsonSchema(
        record(PROPERTIES, text).source, strict=True, extra_properties=True
    ),
    "required properties": lambda: record(PROPERTIES, text, 1),
    "mixed properties": lambda: record(PROPERTIES, text, 2),
    "bounded integers": lambda: record(
        PROPERTIES, lambda i: {"type": "integer", "minimum": i, "maximum": 7 * i + 100}, 1
    ),
    "bounded numbers": lambda: record(
        PROPERTIES, lambda i: {"type": "number", "minimum": i / 4, "maximum": 7 * i + 100}, 1
    ),
    "bounded prices": lambda: record(
        PROPERTIES, lambda i: {"type": "number", "maximum": 7 * i + 100, "multipleOf": 0.01}, 1
    ),
    "bounded strings": lambda: record(
        PROPERTIES, lambda i: {"type": "string", "maxLength": i + 1}, 1
    ),
    "nesting": lambda: schema(nested(LIMITS.max_schema_depth)),
    "tools": lambda: tools(RequestLimits().max_tools),
}


def walk(compiled: Compiled) -> None:
    matcher, draw = compiled.start(), random.Random(0)
    for _ in range(TOKENS):
        if forced := matcher.forced_text()[:200]:
            matcher = matcher.after(forced) or matcher
        tokens = np.flatnonzero(matcher.mask().unpacked()).tolist()
        draw.shuffle(tokens)
        following = next(filter(None, map(matcher.after, tokens)))
        if following.is_complete():
            return
        matcher = following


compiler = Compiler(Model(resolve(MODEL), vocabulary_only=True).vocabulary(), LIMITS)
compiler.compile(schema({"type": "null"}))
for name in sys.argv[1:] or CASES:
    constraint, began = CASES[name](), time.perf_counter()
    try:
        compiled = compiler.compile(constraint)
    except GramwayError as error:
        print(f"{name}: refused after {time.perf_counter() - began:.1f} s. {error}", flush=True)
        continue
    middle = time.perf_counter()
    walk(compiled)
    masks = time.perf_counter() - middle
    print(f"{name}: {middle - began:.1f} s to compile, {masks:.1f} s of masks", flush=True)
compiler.close()
