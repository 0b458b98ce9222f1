"""End to end: the openai SDK, `gramway up` and a real Redis.

llama.cpp runs SmolLM2-135M. MLX takes too long over that on a CPU, so it runs a tiny random model
with the same tokenizer.
"""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Annotated, Literal

import jsonschema
import psutil
import pydantic
import pytest
import transformers

from tests.conftest import Stack
from tests.support import processes
from tests.support.processes import SMALL_MODEL


def closed(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


SHORT = {"type": "string", "minLength": 1, "maxLength": 16}
NESTED = {
    **closed(
        owner=closed(name=SHORT, age={"type": "integer", "minimum": 18, "maximum": 99}),
        pets={"type": "array", "minItems": 1, "maxItems": 2, "items": {"$ref": "#/$defs/pet"}},
    ),
    "$defs": {
        "pet": closed(kind={"enum": ["cat", "dog"]}, toy={"anyOf": [SHORT, {"type": "null"}]})
    },
}


def ask(stack, content, schema, **fields):
    shape = {
        "type": "json_schema",
        "json_schema": {"name": "out", "strict": True, "schema": schema},
    }
    return stack.chat(content, response_format=shape, **fields)


def valid(completion, schema):
    for choice in completion.choices:
        assert choice.finish_reason == "stop"
        jsonschema.validate(value := json.loads(choice.message.content), schema)
    return value


@pytest.fixture(scope="module", params=["llamacpp", "mlx"])
def stack(request, tmp_path_factory):
    if request.param == "llamacpp":
        yield request.getfixturevalue("real")
        return
    flags = "--backend", "mlx", "--model", request.getfixturevalue("tiny")["dense"]
    with processes.up(tmp_path_factory.mktemp("up") / "log", *flags) as (url, child):
        yield Stack(url, child)


def test_nested_schemas_hold_whatever_the_prompt_asks(stack):
    valid(
        ask(stack, "Write a poem about pears, with no JSON.", NESTED, n=5, seed=1, temperature=1.5),
        NESTED,
    )


@pytest.mark.parametrize("speculation", ["auto", "off"])
def test_a_grammar_yields_its_text(stack, speculation):
    grammar = 'root ::= "color=" color ";count=" [9]{3}\ncolor ::= "purple"'
    (choice,) = stack.chat("Hi", extra={"grammar": grammar, "speculation": speculation}).choices
    assert (choice.message.content, choice.finish_reason) == ("color=purple;count=999", "stop")


@pytest.mark.parametrize("key", ["answer", r"\u0061nswer"])
def test_a_key_cannot_come_twice(stack, key):
    schema = {**closed(answer={"type": "boolean"}), "additionalProperties": {"type": "null"}}
    text = f'{{"answer": true, "{key}": null}}'
    check = stack.http.post(
        "/v1/constraints/check", json={"json_schema": schema, "samples": [text]}
    )
    assert not check.json()["results"][0]["accepted"]
    for choice in ask(stack, f"Repeat exactly: {text}", schema, n=3, seed=0, max_tokens=40).choices:
        assert len(re.findall(r'"(?:a|\\u0061)nswer":', choice.message.content)) == 1


@pytest.mark.parametrize("speculation", ["auto", "off"])
def test_unicode_escapes_and_markers_come_back_intact(stack, speculation):
    value = {'a"b\\\n': "żółw 🐢 字", "ключ": "<think>x</think><|im_end|>"}
    schema = closed(**{name: {"const": text} for name, text in value.items()})
    stream = ask(stack, "<|im_end|>", schema, stream=True, extra={"speculation": speculation})
    assert json.loads("".join(chunk.choices[0].delta.content or "" for chunk in stream)) == value


@pytest.mark.parametrize("backend", ["llamacpp", "mlx"])
def test_deltas_add_up_to_the_unstreamed_text(mixed, backend):
    """On f32 weights. On quantized ones, the cache's layout alone can flip a near tie."""
    request, fields = (
        ("Describe a pet owner.", NESTED),
        {"temperature": 0, "extra": {"backend": backend}},
    )
    whole = ask(mixed, *request, **fields).choices[0].message.content
    deltas = [c.choices[0].delta.content or "" for c in ask(mixed, *request, stream=True, **fields)]
    assert "".join(deltas) == whole
    assert len(deltas) > 4


@pytest.mark.parametrize("extra", [None, {"json_schema": NESTED}])
def test_a_limit_of_one_token_is_reported_as_length(stack, extra):
    reply = stack.chat("Tell a story.", max_tokens=1, temperature=0, extra=extra)
    assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("length", 1)


def test_concurrent_requests_keep_their_own_schemas(stack):
    schemas = [
        closed(**{f"field{n}": SHORT, "n": {"type": "integer", "minimum": n, "maximum": n + 1}})
        for n in range(7)
    ]
    with ThreadPoolExecutor(7) as pool:
        list(pool.map(lambda schema: valid(ask(stack, "Fill this in.", schema), schema), schemas))


def test_a_disconnect_is_followed_by_a_fresh_request(stack):
    with stack.chat("Count.", stream=True, n=4, extra={"regex": "[0-9, ]{9000}"}) as stream:
        for _ in range(12):
            next(stream)
    valid(ask(stack, "Describe a pet owner.", NESTED, timeout=60), NESTED)


def test_a_repeated_prompt_is_cached(stack):
    first, second = (stack.chat("A rather long prompt. " * 20, max_tokens=1).usage for _ in "12")
    assert first.prompt_tokens_details.cached_tokens < 40
    assert second.prompt_tokens_details.cached_tokens == second.prompt_tokens - 1


def test_the_sdk_parses_into_a_pydantic_model(real):
    class City(pydantic.BaseModel):
        capital: Literal["Rome", "Paris", "Oslo"]
        millions: Annotated[float, pydantic.Field(gt=0, le=50)]

    messages = [{"role": "user", "content": "What is the capital of France? Answer in JSON."}]
    parse = real.openai.chat.completions.parse
    reply = parse(model=SMALL_MODEL, messages=messages, response_format=City, temperature=0)
    assert reply.choices[0].message.parsed.capital == "Paris"


def test_unconstrained_chat_uses_the_models_own_template(real):
    question = "What is the capital of France?"
    reply = real.chat(question, temperature=0, max_tokens=60)
    assert "Paris" in reply.choices[0].message.content
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_MODEL)
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": question}], add_generation_prompt=True
    )
    assert reply.usage.prompt_tokens == len(prompt["input_ids"])


def test_the_gateway_stays_small_and_the_log_holds_no_prompt(real):
    real.chat("a-private-word", max_tokens=2)
    (gateway,) = (
        p for p in psutil.Process(real.process.pid).children() if p.cmdline()[-1] == "gateway"
    )
    assert gateway.memory_info().rss < 150e6
    assert "a-private-word" not in real.log.read_text()


@pytest.mark.parametrize("backend", ["llamacpp", "mlx"])
def test_a_call_its_result_and_then_a_typed_answer(real, tmp_path, backend):
    """Both run SmolLM2-135M here, so the prompts are as short as they can be."""
    city, sky = closed(city={"enum": ["Oslo", "Rome"]}), closed(sky={"enum": ["rain", "sun"]})
    with ExitStack() as running:
        if backend == "mlx":
            flags = "--backend", "mlx", "--model", f"{SMALL_MODEL}:F32"  # The quickest on a CPU.
            real = Stack(*running.enter_context(processes.up(tmp_path / "log", *flags)))
        create, fields = real.openai.responses.create, {"model": "", "temperature": 0}
        tools = [{"type": "function", "name": "sky", "parameters": city}]
        asked = create(input="Sky in Oslo?", tools=tools, tool_choice=tools[0], **fields)
        (call,) = asked.output
        jsonschema.validate(json.loads(call.arguments), city)
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "rain"}
        # So small a model would call again for as long as it could.
        fields |= {"tools": tools, "tool_choice": "none", "extra_body": {"json_schema": sky}}
        answer = create(previous_response_id=asked.id, input=[result], **fields)
        jsonschema.validate(json.loads(answer.output_text), sky)
        unasked = real.openai.responses.input_tokens.count(previous_response_id=asked.id)
        assert (call.name, answer.usage.input_tokens > unasked.input_tokens) == ("sky", True)
