"""Bodies as real clients write them: half characters, values in quotes and wrong enum values."""

import json
import random
import re

import pytest
from msgspec import inspect

from gramway.errors import GramwayError
from gramway.malformed import whole_characters
from gramway.protocol import Turn
from gramway_gateway import wire
from gramway_gateway.batches import BatchRequest
from gramway_gateway.chat.request import ChatRequest
from gramway_gateway.check import CheckRequest
from gramway_gateway.decisions.openai import DecisionRequest
from gramway_gateway.decisions.typesafe import SystemOneRequest
from gramway_gateway.embeddings import EmbeddingRequest
from gramway_gateway.messages.request import MessagesRequest
from gramway_gateway.responses import conversation
from gramway_gateway.responses.request import ResponsesRequest
from gramway_gateway.settings import Rules

HI = [{"role": "user", "content": "Hi"}]


def parsed(kind, body):
    return wire.parse(json.dumps(body).encode(), kind)[0]


def job(**fields):
    return parsed(ChatRequest, {"messages": HI} | fields).job(Rules())


def test_only_halves_of_surrogate_pairs_are_replaced():
    pieces = [f"\\u{code}" for code in ("d83d", "DE00", "DBFF", "dc00", "d7ff", "e000", "005c")]
    pieces += "\\\\", '\\"', "ud83d", "ude00", "a", "é"
    rng = random.Random(0)
    for _ in range(3000):
        text = '"' + "".join(rng.choices(pieces, k=rng.randrange(7))) + '"'
        mended = whole_characters(text.encode())
        assert json.loads(mended) == re.sub("[\ud800-\udfff]", "\ufffd", json.loads(text))
        assert len(mended) == len(text.encode())


def test_half_a_pair_is_mended_everywhere_and_in_json_inside_a_string():
    schema = {"type": "object", "properties": {"\ud83d": {"const": "\udc00"}}}
    call = {"id": "1", "function": {"name": "f", "arguments": json.dumps({"a": "\ud83d"})}}
    found = job(
        messages=[{"role": "assistant", "content": "a\ud83d", "tool_calls": [call]}],
        tools=[
            {"type": "function", "name": "f", "description": "\ud83d", "parameters": schema},
            {"type": "function", "name": "g", "parameters": json.dumps(schema)},
        ],
        json_schema=json.dumps(schema),
    )
    (turn,), (first, second) = found.turns, found.tools.offered
    assert (turn.content, first.description) == ("a\ufffd", "\ufffd")
    assert json.loads(turn.calls[0].arguments) == {"a": "\ufffd"}
    for source in (found.constraint.source, first.input.source, second.input.source):
        assert json.loads(source)["properties"] == {"\ufffd": {"const": "\ufffd"}}


def test_a_value_in_quotes_means_what_it_would_without():
    def request(spell):
        fields = {"seed": 2**63 - 1, "temperature": 0.5, "max_tokens": -1, "n": 2, "stream": False}
        fields |= {"logprobs": True, "top_logprobs": 3, "ignore_eos": False, "min_tokens": 0}
        tool = {"type": "function", "function": {"name": "f", "strict": spell(True)}}
        nested = {"tools": [tool], "logit_bias": {"7": spell(-5)}}
        return job(**{name: spell(value) for name, value in fields.items()}, **nested)

    assert request(json.dumps) == request(str) == request(lambda value: value)


def test_a_callers_text_and_schema_stay_as_written():
    texts, schema = ["true", "1", "null"], {"const": "true", "minLength": "1"}
    found = job(
        messages=[{"role": "user", "content": text, "name": text} for text in texts],
        stop="null",
        json_schema=schema,
        chat_template_kwargs={"a": "true"},
    )
    assert found.turns == tuple(Turn("user", text, text) for text in texts)
    assert (found.stop, found.template_arguments) == (("null",), {"a": "true"})
    assert json.loads(found.constraint.source) == schema


@pytest.mark.parametrize(
    ("field", "value"),
    [("stream", "maybe"), ("n", "1.5"), ("temperature", "3"), ("top_p", "nan"), ("seed", "")],
)
def test_a_wrong_value_in_quotes_is_still_refused(field, value):
    with pytest.raises(GramwayError) as raised:
        job(**{field: value})
    assert raised.value.param == field


@pytest.mark.parametrize("numbers", [(0, 1), (2, 3)])
def test_a_choices_numbers_are_not_taken_for_booleans(numbers):
    question = {"type": "choice", "instructions": "?", "choices": [{"value": n} for n in numbers]}
    body = parsed(DecisionRequest, {"input": "a", "questions": [question]})
    with pytest.raises(GramwayError, match=r"choices\[0\].value must be a string or a boolean"):
        body.asked(Rules().limits)


def slips(type, place=""):
    """For each enum within a type: a value that is wrong there, its place and the right values."""
    match type:
        case inspect.LiteralType(values):
            yield "wrong", place, values
        case inspect.UnionType(types):
            for each in types:
                yield from slips(each, place)
        case inspect.ListType(item):
            yield from (([v], *rest) for v, *rest in slips(item, f"{place}[0]"))
        case inspect.DictType(_, member):
            yield from (({"key": v}, *rest) for v, *rest in slips(member, f"{place}.key"))
        case inspect.StructType(fields=fields, tag_field=tag_field, tag=tag):
            tagged = {tag_field: tag} if tag_field else {}
            if tag_field:
                yield {tag_field: "wrong"}, f"{place}.{tag_field}", [tag]
            for field in fields:
                inner = slips(field.type, f"{place}.{field.encode_name}")
                yield from ((tagged | {field.encode_name: v}, *rest) for v, *rest in inner)


@pytest.mark.parametrize(
    "kind",
    [
        ChatRequest,
        ResponsesRequest,
        CheckRequest,
        DecisionRequest,
        SystemOneRequest,
        BatchRequest,
        MessagesRequest,
        EmbeddingRequest,
    ],
)
def test_every_wrong_enum_value_is_refused_with_the_right_ones(kind):
    found = list(slips(inspect.type_info(kind)))
    assert found
    for body, place, values in found:
        with pytest.raises(GramwayError) as raised:
            parsed(kind, body)
        message = raised.value.message
        assert raised.value.param == place[1:]
        assert re.fullmatch(rf'{re.escape(place[1:])} must be .*, not "wrong"\.', message)
        assert all(json.dumps(value) in message for value in values)


def test_the_error_for_an_enum_is_a_plain_sentence():
    message = r'^verbosity must be "high", "low" or "medium", not 3\.$'
    with pytest.raises(GramwayError, match=message):
        job(verbosity=3)
    with pytest.raises(GramwayError, match=r'^verbosity must be .*, not " - at `\$\[9+\.\.\.\.$'):
        job(verbosity=f" - at `$[{'9' * 5000}]")


@pytest.mark.parametrize(
    ("request_line", "body", "param", "right"),
    [
        ("GET /v1/files?order=up", None, "order", '"asc" or "desc"'),
        ("POST /v1/responses", {"input": [{"type": "x"}]}, "input[0]", '"function_call"'),
        ("POST /v1/responses", {"input": "a", "tools": [{"type": "x"}]}, "tools[0]", '"custom"'),
        (
            "POST /v1/chat/completions",
            {"messages": HI, "tool_choice": {"type": "any"}},
            "tool_choice",
            '"allowed_tools"',
        ),
        (
            "POST /v1/chat/completions",
            {"messages": [{"role": "user", "content": [{"type": "image"}]}]},
            "messages[0].content[0]",
            '"image_url"',
        ),
    ],
)
def test_so_is_one_that_a_route_checks_itself(scripted, request_line, body, param, right):
    error = scripted.http.request(*request_line.split(), json=body).json()["error"]
    assert (error["param"], right in error["message"]) == (param, True)


def test_an_output_with_no_call_id_answers_the_first_open_call_of_its_tool():
    calls = [
        {"type": "function_call", "call_id": id, "name": name, "arguments": "{}"}
        for id, name in zip("1234", "aaba", strict=True)
    ]
    fields = [{"name": "b"}, {}, {"call_id": "1"}, {"name": "a"}, {"name": "c"}]
    outputs = [{"type": "function_call_output", "output": "", **each} for each in fields]
    _, *results = conversation.turns(None, dict(enumerate([*calls, *outputs])))
    assert [turn.answers for turn in results] == ["3", "2", "1", "4", None]
    assert results[-1].name == "c"


def test_the_openapi_document_lists_the_orders_of_a_page(scripted):
    listing = scripted.http.get("/docs/openapi.json").json()["paths"]["/v1/files"]["get"]
    (order,) = (each for each in listing["parameters"] if each["name"] == "order")
    assert order["schema"]["enum"] == ["asc", "desc"]
