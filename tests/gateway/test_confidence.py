"""Confidence on Chat Completions and Responses, through OpenAI's SDK."""

import pytest

from tests.support.calling import BOTH, FLAT, LOCK, nested

ASKED = {"confidence": True}
NOISY = ASKED | {"json_schema": LOCK, "seed": 3}


def test_a_choice_has_confidence_only_if_it_is_asked_for(scripted):
    plain = scripted.chat("noise", extra={"json_schema": LOCK}).choices[0]
    assert not plain.model_extra
    for choice in scripted.chat("noise", n=2, extra=NOISY).choices:
        other = "false" if "true" in choice.message.content else "true"
        assert list(choice.confidence) == list(choice.alternatives) == ["/on"]
        assert set(choice.alternatives["/on"]) <= {other}
        assert 0 < choice.confidence["/on"] < 1


def test_a_stream_has_the_same_on_its_last_chunk(scripted):
    (whole,) = scripted.chat("noise", extra=NOISY).choices
    *earlier, last = (c.choices[0] for c in scripted.chat("noise", extra=NOISY, stream=True))
    assert not any(choice.model_extra for choice in earlier)
    assert (last.finish_reason, last.model_extra) == ("stop", whole.model_extra)


def test_each_call_has_its_own_and_the_sdk_gathers_them_from_a_stream(scripted):
    fields = {"model": "m", "messages": [{"role": "user", "content": BOTH}], "extra_body": ASKED}
    completions, tools = scripted.openai.chat.completions, nested(*FLAT)
    with completions.stream(tools=tools, **fields) as stream:
        streamed = stream.get_final_completion()
    for reply in completions.create(tools=tools, **fields), streamed:
        calls = reply.choices[0].message.tool_calls
        assert [call.confidence for call in calls] == [{"/on": 1}, {"/level": 1}]
        assert [call.function.arguments for call in calls] == ['{"on": true}', '{"level": 2}']


@pytest.mark.parametrize("script", ['say:{"on": true}', BOTH])
def test_a_responses_items_have_it_and_can_be_stored_and_sent_back(scripted, script):
    responses, extra = scripted.openai.responses, ASKED | {"json_schema": LOCK}
    first = responses.create(model="m", input=script, tools=FLAT, extra_body=extra)
    expected = [{"/on": 1}, {"/level": 1}][: len(first.output)]
    for response in first, responses.retrieve(first.id):
        assert [item.confidence for item in response.output] == expected
    results = [
        {"type": "function_call_output", "call_id": item.call_id, "output": ""}
        for item in first.output
        if item.type == "function_call"
    ]
    items = [*first.output, *results, {"role": "user", "content": "say:Hi"}]
    assert responses.create(model="m", input=items).output_text == "Hi"


def test_a_call_item_has_its_own_logprobs(scripted):
    include = ["message.output_text.logprobs"]
    response = scripted.openai.responses.create(model="m", input=BOTH, tools=FLAT, include=include)
    for item in response.output:
        assert item.arguments in "".join(entry["token"] for entry in item.logprobs)


def test_free_text_has_no_values_to_rate(scripted):
    (choice,) = scripted.chat("say:Hi", extra=ASKED).choices
    assert choice.model_extra == {"confidence": {}, "alternatives": {}}
