"""The wire contract, through a real gateway, Redis and worker, with the scripted model."""

import json
import re

import openai
import pytest
import typesafe_sdk

from tests.support import processes
from tests.support.calling import DOUBLED

OBJECT = {"type": "object", "properties": {"a": {"enum": ["x"]}}, "required": ["a"]}
GRAMMAR, PATTERN, CHOICE = r'root ::= "{\"a\": \"x\"}"', r'\{"a": "x"\}', ['{"a": "x"}']


def formatted(schema, strict=True):
    return {
        "type": "json_schema",
        "json_schema": {"name": "out", "strict": strict, "schema": schema},
    }


def content(response):
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["message"]["content"]


@pytest.mark.parametrize(
    "spelling",
    [
        {"response_format": formatted(OBJECT)},
        {"response_format": {"type": "json_object", "schema": OBJECT}},
        {
            "response_format": {"type": "text"},
            "json_schema": OBJECT,
            "grammar": "",
            "guided_json": None,
        },
        *({name: OBJECT} for name in ("json_schema", "guided_json")),
        {"guided_json": json.dumps(OBJECT)},
        *({name: GRAMMAR} for name in ("grammar", "ebnf", "guided_grammar")),
        *({name: PATTERN} for name in ("regex", "guided_regex")),
        {"guided_choice": CHOICE},
        *(
            {"structured_outputs": inner}
            for inner in (
                {"json": OBJECT},
                {"regex": PATTERN},
                {"choice": CHOICE},
                {"grammar": GRAMMAR},
            )
        ),
    ],
)
def test_every_spelling_of_a_constraint_is_enforced(scripted, spelling):
    assert content(scripted.post("say:no", **spelling)) == '{"a": "x"}'


def test_json_object_is_any_object(scripted):
    text = '{"k": [1, {"n": null}]}'
    assert content(scripted.post(f"say:{text}", response_format={"type": "json_object"})) == text


def test_a_schemas_numbers_reach_the_mask_as_written(scripted):
    number = "0.12345678901234567890123"
    body = '{"messages": [{"role": "user", "content": ""}], "json_schema": {"const": N}}'
    response = scripted.http.post(
        "/v1/chat/completions", content="\ufeff" + body.replace("N", number)
    )
    assert content(response) == number


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "status", "code", "param"),
    [
        ({"model": "other"}, 404, "model_not_found", "model"),
        ({"messages": []}, 400, "invalid_request", "messages"),
        (
            {"messages": [{"role": "robot", "content": ""}]},
            400,
            "invalid_request",
            "messages[0].role",
        ),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]},
            400,
            "invalid_request",
            "messages[0].content[0]",
        ),
        (
            {"messages": [{"role": "user", "content": "x" * 5000}]},
            400,
            "context_length_exceeded",
            "messages",
        ),
        (
            {"messages": [{"role": "user", "content": "x" * 4_000_000}]},
            400,
            "context_length_exceeded",
            "messages",
        ),
        ({"user": "x" * 34_000_000}, 413, "request_too_large", None),
        ({"functions": [{"name": "f"}]}, 400, "unsupported_field", "functions"),
        ({"continue_final_message": True}, 400, "invalid_request", "continue_final_message"),
        (
            {"chat_template_kwargs": {"a": json.loads("[" * 600 + "]" * 600)}},
            400,
            "invalid_request",
            "messages",
        ),
        ({"temperature": 3}, 400, "invalid_request", "temperature"),
        ({"max_tokens": 0}, 400, "invalid_request", "max_tokens"),
        ({"n": 17}, 400, "limit_exceeded", "n"),
        ({"top_logprobs": 2}, 400, "invalid_request", "top_logprobs"),
        ({"logit_bias": {"99999": 1}}, 400, "invalid_request", "logit_bias"),
        (
            {"chat_template_kwargs": {"messages": []}},
            400,
            "invalid_request",
            "chat_template_kwargs",
        ),
        ({"grammar": "root ::= ("}, 400, "invalid_constraint", "grammar"),
        ({"grammar": "#" * 2**20 + "#"}, 400, "limit_exceeded", "grammar"),
        ({"grammar": GRAMMAR, "regex": "a"}, 400, "invalid_request", "regex"),
        ({"json_schema": False}, 400, "unsatisfiable_constraint", "json_schema"),
        (
            {"response_format": formatted({"pattern": "^([a-z$"})},
            400,
            "invalid_constraint",
            "response_format",
        ),
        ({"response_format": formatted(DOUBLED)}, 400, "unenforceable_keyword", "response_format"),
        ({"response_format": {"type": "json_schema"}}, 400, "invalid_request", "response_format"),
        (
            {"response_format": {"type": "json_object", "jsonSchema": OBJECT}},
            400,
            "invalid_request",
            "response_format",
        ),
        ({"structured_outputs": {"schema": OBJECT}}, 400, "invalid_request", "structured_outputs"),
        *(
            ({name: OBJECT}, 400, "invalid_request", name)
            for name in ("responseFormat", "guided_jsn", "Grammar", "Format", "output_schema")
        ),
    ],
)
def test_a_refusal_comes_before_any_stream(scripted, stream, fields, status, code, param):
    response = scripted.post(stream=stream, **fields)
    error = response.json()["error"]
    assert (response.status_code, error["code"], error["param"]) == (status, code, param)
    assert error["type"] == "invalid_request_error"


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b"{",
        b"\xff",
        b'{"user": ' + b"[" * 100_000,
        b'{"messages": [{"role": "user", "content": "\\ud8"}]}',
    ],
    ids=lambda body: repr(body[:12]),
)
def test_a_body_that_cannot_be_read_is_a_400(scripted, body):
    assert scripted.http.post("/v1/chat/completions", content=body).status_code == 400


def test_unknown_fields_are_named_and_harmless_ones_are_not(scripted):
    response = scripted.post("say:a", user="u", metadata={}, tools=[], mirostat=2, **{"x\r\né": 1})
    assert content(response) == "a"
    assert response.headers["x-gramway-ignored"] == "mirostat, x%0D%0A%C3%A9"


def test_a_keyword_checked_at_the_end_is_announced_and_enforced(scripted):
    kept = scripted.post('say:"aa"', json_schema=DOUBLED)
    assert content(kept) == '"aa"'
    assert kept.headers["x-gramway-checked-at-end"] == "#/pattern"
    broken = scripted.post('say:"ab"', json_schema=DOUBLED)
    assert (broken.status_code, broken.json()["error"]["code"]) == (422, "constraint_violated")
    chunks = []
    with pytest.raises(openai.APIError, match="pattern"):
        chunks.extend(scripted.chat('say:"ab"', stream=True, extra={"json_schema": DOUBLED}))
    assert chunks
    assert not any(chunk.choices[0].finish_reason for chunk in chunks)


def test_a_lenient_gateway_overrides_strict(scripted):
    with processes.gateway(scripted.redis, "--lenient") as (url, _):
        body = {
            "messages": [{"role": "user", "content": 'say:"aa"'}],
            "response_format": formatted(DOUBLED),
        }
        assert content(scripted.http.post(f"{url}/v1/chat/completions", json=body)) == '"aa"'


def test_a_stream_adds_up_to_the_whole_answer(scripted):
    fields = {
        "n": 3,
        "seed": 5,
        "logprobs": True,
        "top_logprobs": 2,
        "extra": {"regex": "é[a-z字]{1,9}!"},
    }
    whole = scripted.chat("hi", **fields)
    *chunks, last = scripted.chat(
        "hi", stream=True, stream_options={"include_usage": True}, **fields
    )
    for each in (whole, *chunks, last):
        type(each).model_validate(each.to_dict(), strict=True)
    for choice in whole.choices:
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        entries = choice.logprobs.content
        assert "".join(part.delta.content or "" for part in own) == choice.message.content
        assert [
            entry for part in own if part.logprobs for entry in part.logprobs.content
        ] == entries
        assert (
            bytes(byte for entry in entries for byte in entry.bytes).decode()
            == choice.message.content
        )
        assert entries[0].logprob == 0 > entries[1].logprob
        assert [part.finish_reason for part in own if part.finish_reason] == ["stop"]
    assert last.usage.completion_tokens == whole.usage.completion_tokens
    assert len({choice.message.content for choice in whole.choices}) > 1


def test_text_parts_roles_and_both_token_limits(scripted):
    parts = [{"type": "text", "text": "say:a"}, {"type": "text", "text": "b"}]
    messages = [{"role": "developer", "content": "x"}, {"role": "user", "content": parts}]
    assert content(scripted.post(messages=messages)) == "a\nb"
    for name in ("max_tokens", "max_completion_tokens"):
        assert content(scripted.post("say:xyz", **{name: 2})) == "xy"


def test_the_schema_is_in_the_prompt_only_if_asked(scripted):
    hidden, shown, plain = (
        scripted.post(max_tokens=1, **fields).json()["usage"]["prompt_tokens"]
        for fields in (
            {"json_schema": OBJECT},
            {"json_schema": OBJECT, "schema_in_prompt": True},
            {},
        )
    )
    assert hidden == plain < shown - 30


@pytest.mark.parametrize("stream", [False, True])
def test_descriptions_that_the_model_never_saw_are_named(scripted, stream):
    named = {"name": "a", "description": "A door.", "schema": {"description": "Is it shut?"}}
    chat = {
        "messages": [{"role": "user", "content": "hi"}],
        "response_format": {"type": "json_schema", "json_schema": named},
        "max_tokens": 1,
    }
    text = {"format": {"type": "json_schema", **named}}
    responses = {"input": "hi", "text": text, "max_output_tokens": 1}
    for path, body in ("/v1/chat/completions", chat), ("/v1/responses", responses):
        for shown, header in (None, "description, #/description"), (True, None):
            reply = scripted.http.post(
                path, json=body | {"stream": stream, "schema_in_prompt": shown}
            )
            assert (reply.status_code, reply.headers.get("x-gramway-unseen")) == (200, header)


def test_both_sdks_list_the_models(scripted):
    assert [(m.id, m.context_length) for m in scripted.openai.models.list()] == [("m", 4096)]
    assert scripted.openai.models.retrieve("m").id == "m"
    client = typesafe_sdk.TypeSafeClient(api_key="unused", base_url=scripted.url)
    assert [model.name for model in client.models.list().models] == ["m"]


def test_the_openapi_page_describes_the_requests(scripted):
    assert re.search("(?i)swagger", scripted.http.get("/docs").text)
    operation = scripted.http.get("/docs/openapi.json").json()["paths"]["/v1/chat/completions"][
        "post"
    ]
    assert (
        "grammar" in operation["requestBody"]["content"]["application/json"]["schema"]["properties"]
    )


def test_wrong_routes_have_the_same_errors(scripted):
    assert scripted.http.get("/nowhere").json()["error"]["code"] == "not_found"
    assert scripted.http.get("/v1/chat/completions").json()["error"]["code"] == "method_not_allowed"
