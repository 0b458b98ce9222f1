"""Tools and thinking on Chat Completions."""

import json

import pytest

from tests.support.calling import BOTH, FLAT, LOCK, UNMASKED, nested, say

TOOLS = nested(*FLAT)


def calls(choice):
    return [(c.function.name, json.loads(c.function.arguments)) for c in choice.message.tool_calls]


def test_calls_stream_as_deltas_that_add_up_and_their_results_are_fed_back(scripted):
    whole = scripted.chat(BOTH, tools=TOOLS)
    type(whole).model_validate(whole.to_dict(), strict=True)
    (choice,) = whole.choices
    assert calls(choice) == [("lock", {"on": True}), ("dim", {"level": 2})]
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    messages = [{"role": "user", "content": BOTH}]
    with scripted.openai.chat.completions.stream(
        model="m", messages=messages, tools=TOOLS[:1]
    ) as s:
        chunks = [event.chunk for event in s if event.type == "chunk"]
        assert calls(s.get_final_completion().choices[0])[0] == ("lock", {"on": True})
    assert all(type(chunk).model_validate(chunk.to_dict(), strict=True) for chunk in chunks)
    assert sum(bool(chunk.choices[0].delta.tool_calls) for chunk in chunks) > 2
    first, second = choice.message.tool_calls
    assert first.id != second.id
    messages += [choice.message, {"role": "tool", "tool_call_id": second.id, "content": "say:Done"}]
    reply = scripted.openai.chat.completions.create(model="m", messages=messages, tools=TOOLS)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("Done", "stop")


def allowed(mode, *names):
    tools = nested(*({"type": "function", "name": name} for name in names))
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}


@pytest.mark.parametrize(
    ("script", "fields", "names"),
    [
        ("say:Hello", {}, []),
        (BOTH, {"tool_choice": "none"}, []),
        (BOTH, {"parallel_tool_calls": False}, ["lock"]),
        (BOTH, {"tool_choice": {"type": "function", "function": {"name": "lock"}}}, ["lock"]),
        ("say:Hello", {"tool_choice": allowed("auto", "dim")}, []),
        (BOTH, {"tool_choice": allowed("required", "dim"), "parallel_tool_calls": False}, ["dim"]),
        ('say:{"on": true}', {"json_schema": LOCK}, []),
        (BOTH, {"json_schema": LOCK}, ["lock", "dim"]),
    ],
)
def test_the_choice_of_tools_is_enforced(scripted, script, fields, names):
    (choice,) = scripted.chat(script, tools=TOOLS, extra=fields).choices
    assert [call.function.name for call in choice.message.tool_calls or ()] == names
    assert choice.message.content == (None if names else script.removeprefix("say:"))


def test_a_custom_tool_takes_text(scripted):
    format = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "a\n+"}}
    tools = nested({"type": "custom", "name": "sh", "format": format})
    (call,) = (
        scripted.chat(say(("sh", {"input": "a\n\n"})), tools=tools).choices[0].message.tool_calls
    )
    assert (call.type, call.custom.name, call.custom.input) == ("custom", "sh", "a\n\n")


def test_a_call_that_is_cut_short_is_not_finished(scripted):
    (choice,) = scripted.chat(BOTH, tools=TOOLS, max_tokens=38).choices
    assert choice.finish_reason == "length"
    assert '{"on": true}'.startswith(choice.message.tool_calls[0].function.arguments)


def test_a_keyword_checked_at_the_end_holds_for_arguments(scripted):
    tools = nested({"type": "function", "name": "f", "parameters": UNMASKED})
    kept = scripted.post(say(("f", {"a": "aa"})), tools=tools)
    assert kept.headers["x-gramway-checked-at-end"] == "f#/properties/a/pattern"
    broken = scripted.post(say(("f", {"a": "ab"})), tools=tools)
    assert (broken.status_code, broken.json()["error"]["code"]) == (422, "constraint_violated")


def function(**fields):
    return {"tools": nested({"type": "function", "name": "f", **fields})}


@pytest.mark.parametrize(
    ("parameters", "arguments", "loosened"),
    [([], {}, None), (json.dumps(LOCK), {"on": True}, None), ("{", {"x": 1}, "f#"), (7, {}, "f#")],
)
def test_parameters_that_are_no_object_stop_no_chat(scripted, parameters, arguments, loosened):
    reply = scripted.post(say(("f", arguments)), **function(parameters=parameters))
    (call,) = reply.json()["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == arguments
    assert reply.headers.get("x-gramway-loosened") == loosened


@pytest.mark.parametrize("bound", ["1e400", "9" * 5_000], ids=["exponent", "digits"])
def test_a_huge_number_in_a_tools_schema_stops_no_chat(scripted, bound):
    parameters = f'{{"properties": {{"x": {{"maximum": {bound}}}}}}}'
    reply = scripted.post(say(("f", {"x": 1})), **function(parameters=parameters))
    (call,) = reply.json()["choices"][0]["message"]["tool_calls"]
    assert call["function"]["arguments"] == '{"x": 1}'


@pytest.mark.parametrize("stream", [False, True])
def test_both_apis_name_what_is_unknown_and_what_is_loosened(scripted, stream):
    tool = {"type": "function", "name": "f", "parameters": {"requried": [], "minProperties": "1"}}
    fields = {"json_schema": {"const": 1, "maximun": 1, "x-note": 1}, "stream": stream}
    chat = scripted.post("say:1", tools=nested(tool), **fields)
    body = {"input": "say:1", "tools": [tool | {"strict": False}], **fields}
    for reply in chat, scripted.http.post("/v1/responses", json=body):
        assert reply.headers["x-gramway-unknown"] == "#/maximun, f#/requried"
        assert reply.headers["x-gramway-loosened"] == "f#/minProperties"


@pytest.mark.parametrize(
    ("fields", "code", "param", "cause"),
    [
        (function(name='a"b'), "invalid_request", "tools[0]", "name"),
        ({"tools": TOOLS + TOOLS}, "invalid_request", "tools[2]", "earlier tool"),
        ({"tools": [{"type": "web_search"}]}, "unsupported_field", "tools[0]", "web_search"),
        (
            {"tools": nested(*({"type": "function", "name": f"f{i}"} for i in range(513)))},
            "limit_exceeded",
            "tools",
            "--max-tools",
        ),
        (function(parameters=[1], strict=True), "invalid_request", "tools[0]", "parameters"),
        (function(type="custom"), "unsupported_field", "tools", "/v1/responses"),
        (
            function(parameters={"type": "objekt"}, strict=True),
            "invalid_constraint",
            "tools",
            "tool f",
        ),
        (
            function(parameters={"type": "string"}, strict=True),
            "unsatisfiable_constraint",
            "tools",
            "tool f",
        ),
        (function(parameters=UNMASKED, strict=True), "unenforceable_keyword", "tools", "tool f"),
        ({"tool_choice": "required"}, "invalid_request", "tool_choice", "no tool"),
        (
            function() | {"tool_choice": allowed("auto", "g")},
            "invalid_request",
            "tool_choice",
            "'g'",
        ),
        (
            {"messages": [{"role": "tool", "tool_call_id": "x", "content": ""}]},
            "invalid_request",
            "messages",
            "no earlier call",
        ),
    ],
)
def test_bad_tools_are_refused_before_any_stream(scripted, fields, code, param, cause):
    response = scripted.post(stream=True, **fields)
    error = response.json()["error"]
    assert (response.status_code, error["code"], error["param"]) == (400, code, param)
    assert cause in error["message"]


def test_thinking_streams_apart_and_is_counted(thinker):
    script = "say:<think>xyz</think>\n\n" + BOTH.removeprefix("say:")
    whole = thinker.chat(script, tools=TOOLS)
    assert (whole.choices[0].message.reasoning_content, len(calls(whole.choices[0]))) == ("xyz", 2)
    assert whole.usage.completion_tokens_details.reasoning_tokens == 5
    deltas = [c.choices[0].delta.to_dict() for c in thinker.chat(script, tools=TOOLS, stream=True)]
    assert "".join(delta.get("reasoning_content", "") for delta in deltas) == "xyz"


@pytest.mark.parametrize(
    ("fields", "thought"),
    [
        ({"reasoning_effort": "none"}, None),
        ({"reasoning_effort": "high"}, "wxyz"),
        ({"reasoning": {"max_tokens": 1}}, "w"),
        ({"thinking_token_budget": 2}, "wx"),
        ({"reasoning_budget_tokens": -1}, "wxyz"),
    ],
)
def test_effort_and_budget_bound_the_thinking(thinker, fields, thought):
    reply = thinker.post("say:<think>wxyz</think>\n\nno", choice=["no"], **fields).json()
    message = reply["choices"][0]["message"]
    assert (message.get("reasoning_content"), message["content"]) == (thought, "no")


def test_logprobs_cover_the_answer_and_the_calls_but_not_the_thinking(thinker):
    written = BOTH.replace("say:", "Hi\n")
    reply = thinker.chat(f"say:<think>xyz</think>\n\n{written}", tools=TOOLS, logprobs=True)
    assert "".join(entry.token for entry in reply.choices[0].logprobs.content).strip() == written
