"""Requests on which other servers were reported to fail. A row's `expect` says what must happen."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import groupby
from pathlib import Path

import jsonschema
import pytest
import redis

from tests.support.calling import DOUBLED, say
from tests.support.jobs import decoding, send
from tests.support.processes import until
from tests.support.responding import streamed
from tests.support.scripted import EOT, IDS

LINES = Path(__file__).with_name("reported-requests.jsonl").read_text().splitlines()
ROWS = {row["name"]: row["request"] for row in map(json.loads, LINES)}


def body(name, script="", **fields):
    """A row's request, with a script for the model after its text."""
    request = {k: v for k, v in ROWS[name].items() if k not in ("path", "model")} | fields
    if "input" in request:
        return request | {"input": request["input"] + script}
    (message,) = request["messages"]
    return request | {"messages": [message | {"content": message["content"] + script}]}


def post(stack, name, script="", **fields):
    return stack.http.post(ROWS[name]["path"], json=body(name, script, **fields))


def favouring(*tokens):
    return {"logit_bias": {IDS.get(token, token): 100 for token in tokens}}


@pytest.mark.parametrize(
    ("name", "script", "fields", "thought"),
    [
        ("runaway-whitespace", "", favouring(b" ", b"  ", b"\n", b"\n\n"), None),
        ("runaway-digits", "", favouring(b"3", b"00"), None),
        ("response-format-unsupported-silently", "say:O pear!", {}, None),
        ("reasoning-then-schema", "say:<think>It is green.</think>\n\nNo.", {}, "It is green."),
        ("second-eos-token", "", favouring(EOT), None),
    ],
)
def test_the_answer_is_valid(scripted, thinker, name, script, fields, thought):
    (choice,) = post(thinker if thought else scripted, name, script, **fields).json()["choices"]
    schema = ROWS[name]["response_format"]["json_schema"]["schema"]
    jsonschema.validate(json.loads(choice["message"]["content"]), schema)
    assert (choice["finish_reason"], choice["message"].get("reasoning_content")) == (
        "stop",
        thought,
    )


def test_a_bad_constraint_fails_closed(scripted):
    response = post(scripted, "bad-constraint-fails-closed")
    assert response.status_code == 400
    assert "#/properties/code/pattern" in response.json()["error"]["message"]


def test_a_stop_string_spares_the_thinking(thinker):
    reply = post(
        thinker, "stop-string-inside-reasoning", "say:<think>51 = 3x17</think>\n\nNo, 51 is"
    )
    message = reply.json()["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == ("51 = 3x17", "No, ")


def test_a_stop_string_across_tokens_is_never_sent(scripted):
    text = post(scripted, "stop-string-across-tokens", "say:alpha beta gamma").text
    choices = [json.loads(data)["choices"][0] for data in re.findall(r"data: (\{.*)", text)]
    assert "".join(choice["delta"].get("content", "") for choice in choices) == "alpha be"
    assert choices[-1]["finish_reason"] == "stop"


@pytest.mark.parametrize(
    ("name", "script", "allowed"),
    [
        ("named-tool-choice", say(("lock_door", {"on": True})), {"dim_lamp"}),
        ("required-tool-choice", "say:Good morning!", {"dim_lamp", "lock_door"}),
    ],
)
def test_a_demanded_call_is_made(scripted, name, script, allowed):
    (choice,) = post(scripted, name, script, **favouring(EOT)).json()["choices"]
    schemas = {t["function"]["name"]: t["function"]["parameters"] for t in ROWS[name]["tools"]}
    assert choice["finish_reason"] == "tool_calls"
    for function in (call["function"] for call in choice["message"]["tool_calls"]):
        assert function["name"] in allowed
        jsonschema.validate(json.loads(function["arguments"]), schemas[function["name"]])


def test_abandoned_requests_stop_whether_running_or_queued(scripted):
    running, queued = (
        body(f"{state}-request-abandoned", "slow:") for state in ("running", "queued")
    )
    with closing(redis.Redis.from_url(scripted.redis)) as keys:
        with send(scripted, request=running, n=2):
            until(lambda: decoding(keys) == 1)
            with send(scripted, request=queued):
                until(lambda: keys.zcard("gramway:decode:m") == 1)
            until(lambda: not keys.exists("gramway:decode:m"), 10)
            assert decoding(keys) == 1
        assert scripted.chat("say:next", timeout=30).choices[0].message.content == "next"


def test_deep_alternatives_compile_in_time_while_others_are_served(scripted):
    with ThreadPoolExecutor() as pool:
        deep = pool.submit(post, scripted, "compile-has-deadline")
        assert scripted.chat("say:a").choices[0].message.content == "a"
        assert deep.result().json()["choices"][0]["finish_reason"] == "stop"


def test_a_responses_events_come_in_order(scripted):
    fields = body("responses-stream-events", "say:Pear")
    events, _ = streamed(scripted, input=fields["input"])
    assert [type.removeprefix("response.") for type, _ in groupby(e.type for e in events)] == [
        *("created", "in_progress", "output_item.added", "content_part.added", "output_text.delta"),
        *("output_text.done", "content_part.done", "output_item.done", "completed"),
    ]


def test_a_responses_format_applies_after_its_reasoning(thinker):
    name = "responses-format-with-reasoning"
    _, response = streamed(thinker, **body(name, "say:<think>It is green.</think>\n\nNo."))
    assert response.output[0].content[0].text == "It is green."
    jsonschema.validate(json.loads(response.output_text), ROWS[name]["text"]["format"]["schema"])


def test_a_tool_with_no_parameters_gets_no_arguments(scripted):
    script = say(("clock", {"city": "Oslo"}))
    reply = post(scripted, "no-parameter-tool-gets-invented-arguments", script, max_tokens=200)
    (call,) = reply.json()["choices"][0]["message"]["tool_calls"]
    assert call["function"]["arguments"] == "{}"


def test_a_dangling_reference_in_one_tool_is_announced_and_the_tool_works(scripted):
    script = say(("find", {"tags": ["a"]}))
    reply = post(scripted, "one-dangling-ref-blocks-all-tools", script, max_tokens=200)
    assert reply.headers["x-gramway-loosened"] == "find#/properties/tags/items/$ref"
    (call,) = reply.json()["choices"][0]["message"]["tool_calls"]
    assert call["function"]["arguments"] == '{"tags": ["a"]}'


def test_nullable_allows_null(scripted):
    request = dict(ROWS["openapi-nullable"])
    reply = scripted.http.post(request.pop("path"), json=request).json()
    assert ([each["accepted"] for each in reply["results"]], reply["unknown"]) == ([True, True], [])


def sent(stack, name, **fields):
    """A row's request as it is, with non-ASCII text escaped as JavaScript escapes half a pair."""
    request = ROWS[name] | fields
    return stack.http.post(request.pop("path"), content=json.dumps(request))


def content(reply):
    return reply.json()["choices"][0]["message"]["content"]


def test_half_a_surrogate_pair_is_read_as_the_replacement_character(scripted):
    assert content(sent(scripted, "half-pair-in-history")) == "Saved the note \ufffd"


def test_strict_in_quotes_is_strict(scripted):
    assert json.loads(content(sent(scripted, "strict-in-quotes"))).keys() == {"wet"}
    reply = scripted.post(json_schema=DOUBLED, strict="true")
    assert reply.json()["error"]["code"] == "unenforceable_keyword"


def test_the_assistants_last_message_is_continued(scripted):
    assert content(sent(scripted, "continue-final-message")) == "een, blue"
    assert content(sent(scripted, "continue-final-message", regex="red, grey")) == "ey"


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"add_generation_prompt": True}, "add_generation_prompt"),
        ({"continue_final_message": False}, "add_generation_prompt"),
        ({"messages": [{"role": "user", "content": "a"}]}, "continue_final_message"),
        (
            {
                "messages": [
                    {"role": "assistant", "tool_calls": [{"id": "", "function": {"name": "f"}}]}
                ]
            },
            "continue_final_message",
        ),
    ],
)
def test_what_cannot_be_continued_is_refused(scripted, fields, param):
    assert sent(scripted, "continue-final-message", **fields).json()["error"]["param"] == param


def test_verbosity_is_accepted_and_announced(scripted):
    reply = sent(scripted, "verbosity")
    assert (content(reply), reply.headers["x-gramway-ignored"]) == ("Yes", "verbosity")
    assert "x-gramway-ignored" not in sent(scripted, "verbosity", verbosity="medium").headers
    reply = scripted.http.post(
        "/v1/responses", json={"input": "say:", "text": {"verbosity": "high"}}
    )
    assert reply.headers["x-gramway-ignored"] == "text.verbosity"


def test_an_output_may_lack_its_call_id(scripted):
    _, response = streamed(scripted, input=ROWS["output-without-call-id"]["input"])
    assert response.output_text == "Done"


def test_a_wrong_enum_value_is_answered_with_the_right_ones(scripted):
    error = sent(scripted, "wrong-enum-value").json()["error"]
    assert (error["param"], '"medium"' in error["message"]) == ("reasoning_effort", True)
