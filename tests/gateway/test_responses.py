"""POST /v1/responses through the openai SDK, with every event validated against its types."""

import json

import openai
import pydantic
import pytest

from tests.support import processes
from tests.support.calling import BOTH, FLAT, LOCK, UNMASKED, say
from tests.support.responding import create, streamed, valid

FORMAT = {"format": {"type": "json_schema", "name": "out", "strict": True, "schema": LOCK}}
THOUGHT = "say:<think>é\nxyz</think>\n\n"
KEYS = "a" * 16, "b" * 16
# Sealed under the first key. Every release must open it.
FORMAT_1 = (
    "gw1.gAAAAABrLsn4ydysLXSPlCTH5k42mN66XWnTCrHvtapAYb7yEy"
    "dLvP3tCL9sMtSaiAffA5E8Koc0T9syCM2S2EgnNCbBUx30NA=="
)


def test_the_sdk_parses_and_streams_a_typed_answer(scripted):
    class Door(pydantic.BaseModel):
        locked: bool

    fields = {"model": "m", "input": 'say:{"locked": true}', "text_format": Door}
    assert scripted.openai.responses.parse(**fields).output_parsed == Door(locked=True)
    with scripted.openai.responses.stream(**fields) as stream:
        assert stream.get_final_response().output_parsed == Door(locked=True)


@pytest.mark.parametrize(
    "fields",
    [
        {"input": "say:x", "extra_body": {"grammar": 'root ::= "{\\"on\\": true}"'}},
        {"input": 'say:{"on": true}', "text": {"format": {"type": "json_object"}}},
        {"input": 'say:{"on": true, "x": 1}', "text": FORMAT, "instructions": "Be brief."},
        {
            "input": [
                {"role": "user", "content": [{"type": "input_text", "text": 'say:{"on": true}'}]}
            ]
        },
    ],
)
def test_inputs_and_constraints_have_several_spellings(scripted, fields):
    assert create(scripted, **fields).output_text == '{"on": true}'


def test_a_pretty_printed_request_gives_events_of_one_line(scripted):
    body = json.dumps({"input": BOTH, "tools": FLAT, "text": FORMAT, "stream": True}, indent=2)
    lines = scripted.http.post("/v1/responses", content=body).text.split("\n")
    assert {line.partition(":")[0] for line in lines} == {"event", "data", ""}


def test_thinking_text_and_calls_are_items_in_order(thinker):
    custom = {"type": "custom", "name": "sh", "format": {"type": "text"}}
    space = {"type": "namespace", "name": "home", "description": "", "tools": FLAT[1:]}
    calls = say(("lock", {"on": True}), ("sh", {"input": 'a "b"\n'}), ("home.dim", {"level": 1}))
    _, response = streamed(thinker, input=THOUGHT + calls[4:], tools=[FLAT[0], custom, space])
    thought, lock, shell, dim = response.output
    assert (thought.content[0].text, lock.arguments, shell.input) == (
        "é\nxyz",
        '{"on": true}',
        'a "b"\n',
    )
    assert (dim.namespace, dim.name, response.status) == ("home", "dim", "completed")
    assert response.usage.output_tokens_details.reasoning_tokens == 7
    results = [
        {"type": "function_call_output", "call_id": dim.call_id, "output": "say:Done"},
    ]
    history = [{"role": "user", "content": "Go."}, *response.output, *results]
    assert create(thinker, input=history, tools=FLAT).output_text == "Done"


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "function", "name": "dim"},
        {
            "type": "allowed_tools",
            "mode": "required",
            "tools": [{"type": "function", "name": "dim"}],
        },
    ],
)
def test_a_tool_can_be_demanded(scripted, choice):
    response = create(
        scripted, input=BOTH, tools=FLAT, tool_choice=choice, parallel_tool_calls=False
    )
    assert [item.name for item in response.output] == ["dim"]
    assert response.tool_choice.to_dict() == choice


@pytest.mark.parametrize(
    ("script", "limit", "kind"),
    [(THOUGHT, 3, "reasoning"), ("say:wxyz", 3, "message"), (BOTH, 38, "function_call")],
)
def test_running_out_of_tokens_is_incomplete(thinker, script, limit, kind):
    _, response = streamed(thinker, input=script, tools=FLAT, max_output_tokens=limit)
    assert (response.status, response.incomplete_details.reason) == (
        "incomplete",
        "max_output_tokens",
    )
    assert [(item.type, item.status) for item in response.output] == [(kind, "incomplete")]


def test_an_empty_answer_is_still_a_message(thinker):
    _, response = streamed(thinker, input=THOUGHT)
    assert [item.type for item in response.output] == ["reasoning", "message"]


def test_an_invalid_call_is_never_done(scripted):
    fields = {"input": say(("f", {"a": "ab"}), ("f", {})), "model": "m"}
    fields["tools"] = [{"type": "function", "name": "f", "parameters": UNMASKED}]
    events = [valid(e) for e in scripted.openai.responses.create(**fields, stream=True)]
    assert not any(event.type.endswith(".done") for event in events)
    response = events[-1].response
    assert (events[-1].type, response.error.type) == ("response.failed", "constraint_violated")
    assert [item.status for item in response.output] == ["incomplete"]
    with pytest.raises(openai.UnprocessableEntityError):
        create(scripted, **fields)


def test_logprobs_spell_the_answer(scripted):
    _, response = streamed(scripted, input="say:añ字", top_logprobs=2)
    entries = response.output[0].content[0].logprobs
    assert bytes(byte for entry in entries for byte in entry.bytes).decode() == "añ字"
    assert {len(entry.top_logprobs) for entry in entries} == {2}


def test_a_prompt_is_counted_without_running_even_past_the_context(scripted):
    count = scripted.openai.responses.input_tokens.count
    fields = {"input": "say:a", "tools": FLAT, "instructions": "Be brief."}
    assert count(**fields).input_tokens == create(scripted, **fields).usage.input_tokens
    assert count(input="x" * 5000).input_tokens > 5000


def replayed(stack, url, sealed):
    """The prompt's length with a reasoning item, or else the code of its refusal."""
    item = {"type": "reasoning", "summary": [], "encrypted_content": sealed}
    body = {"input": [item, {"role": "user", "content": "Go."}]}
    reply = stack.http.post(f"{url}/v1/responses/input_tokens", json=body).json()
    return reply.get("input_tokens") or reply["error"]["code"]


def seal(stack, url):
    reply = stack.http.post(f"{url}/v1/responses", json={"input": THOUGHT, "store": False}).json()
    assert stack.http.get(f"/v1/responses/{reply['id']}").status_code == 404
    return reply["output"][0]["encrypted_content"]


def test_sealed_thinking_opens_on_any_gateway_and_only_untampered(thinker):
    sealed = seal(thinker, "")
    with processes.gateway(thinker.redis) as (url, _):
        assert replayed(thinker, url, sealed) == replayed(thinker, url, None) + 5
    changes = [sealed[:i] + "AB"[sealed[i] == "A"] + sealed[i + 1 :] for i in range(len(sealed))]
    for tampered in (*changes, sealed[:-1], sealed + "=", sealed[4:], "é"):
        assert replayed(thinker, "", tampered) == "invalid_encrypted_content"


def test_the_replay_key_can_be_rotated(thinker):
    with (
        processes.gateway(thinker.redis, "--replay-key", KEYS[0]) as (old, _),
        processes.gateway(thinker.redis, "--replay-key", KEYS[1], "--replay-key", KEYS[0]) as (
            new,
            _,
        ),
    ):
        assert replayed(thinker, new, seal(thinker, old)) == replayed(thinker, old, FORMAT_1)
        assert replayed(thinker, old, FORMAT_1) == replayed(thinker, old, None) + 5
        assert replayed(thinker, old, seal(thinker, new)) == "invalid_encrypted_content"
        assert replayed(thinker, new, seal(thinker, "")) == "invalid_encrypted_content"


@pytest.mark.parametrize(
    ("fields", "status", "code", "param"),
    [
        ({"input": None}, 400, "invalid_request", "input"),
        ({"input": "x" * 5000}, 400, "context_length_exceeded", "input"),
        ({"input": [{"role": "user"}]}, 400, "invalid_request", "input[0].content"),
        ({"input": [{"type": "web_search_call"}]}, 400, "unsupported_field", "input[0]"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_audio"}]}]},
            400,
            "unsupported_field",
            "input[0].content[0]",
        ),
        ({"input": [{"id": f"msg_{'0' * 32}_0"}]}, 404, "response_not_found", "input[0].id"),
        ({"previous_response_id": "resp_1"}, 404, "response_not_found", "previous_response_id"),
        ({"text": FORMAT, "regex": "a"}, 400, "invalid_request", "regex"),
        ({"text": {"format": {"type": "json_schema"}}}, 400, "invalid_request", "text.format"),
        ({"text": {"formats": FORMAT["format"]}}, 400, "invalid_request", "text"),
        ({"background": True, "store": False}, 400, "invalid_request", "background"),
        ({"truncation": "auto"}, 400, "unsupported_field", "truncation"),
        ({"max_output_tokens": 0}, 400, "invalid_request", "max_output_tokens"),
    ],
)
def test_a_refusal_comes_before_any_stream(scripted, fields, status, code, param):
    response = scripted.http.post("/v1/responses", json={"input": "hi", "stream": True} | fields)
    error = response.json()["error"]
    assert (response.status_code, error["code"], error["param"]) == (status, code, param)
