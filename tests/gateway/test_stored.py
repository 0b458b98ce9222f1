"""Stored and background responses, across two gateways."""

import json
from contextlib import closing

import openai
import pytest
import redis
from openai.types.responses import ResponseItemList

from tests.conftest import Stack
from tests.support import processes
from tests.support.calling import BOTH, FLAT
from tests.support.processes import until
from tests.support.responding import create, streamed, valid

ENDLESS = {"input": "slow:", "background": True}


@pytest.fixture(scope="module")
def other(thinker):
    with processes.gateway(thinker.redis) as (url, gateway):
        yield Stack(url, gateway).openai.responses


@pytest.fixture
def keys(thinker):
    with closing(redis.Redis.from_url(thinker.redis)) as client:
        yield client


def test_a_conversation_goes_on_from_any_gateway_and_outlives_its_start(thinker, other):
    first = create(thinker, input=BOTH, tools=FLAT, instructions="Only for this one.")
    assert other.retrieve(first.id).to_dict() == first.to_dict()
    result = {
        "type": "function_call_output",
        "call_id": first.output[1].call_id,
        "output": "say:Ok",
    }
    second = other.create(model="", previous_response_id=first.id, input=[result])
    whole = [{"role": "user", "content": BOTH}, *first.output, result]
    assert second.usage.input_tokens == other.input_tokens.count(input=whole).input_tokens
    other.delete(first.id)
    for gone in (other.retrieve, other.delete, other.cancel, other.input_items.list):
        with pytest.raises(openai.NotFoundError):
            gone(first.id)
    third = create(thinker, previous_response_id=second.id, input="say:Bye")
    assert third.output_text == "Bye"
    page = thinker.http.get(f"/v1/responses/{third.id}/input_items").content
    newest_first = ResponseItemList.model_validate_json(page, strict=True).data
    paged = list(other.input_items.list(third.id, order="asc", limit=2))
    assert [item.id for item in paged] == [item.id for item in reversed(newest_first)]
    kinds = ["message", "function_call", "function_call", "function_call_output", *["message"] * 2]
    assert [item.type for item in paged] == kinds


def test_an_item_may_be_named_by_its_id(thinker, other):
    output = create(thinker, input="say:<think>xyz</think>\n\nHello").output
    named = [{"type": "reasoning", "id": output[0].id, "summary": []}, {"id": output[1].id}]
    assert other.input_tokens.count(input=named) == other.input_tokens.count(input=output)


@pytest.mark.parametrize("background", [False, True])
def test_a_stream_can_be_read_again_from_any_place(thinker, other, background):
    events, response = streamed(thinker, input="say:wxyz", background=background)
    for after in range(len(events)):
        again = other.retrieve(response.id, stream=True, starting_after=after)
        assert [valid(event) for event in again] == events[after + 1 :]


def test_a_background_response_runs_on_when_its_client_leaves(thinker, other):
    fields = {"model": "", "input": "slow:say:" + "x" * 60, "background": True, "stream": True}
    with thinker.openai.responses.create(**fields) as stream:
        seen = [next(stream) for _ in range(7)]
    id = seen[0].response.id
    seen += other.retrieve(id, stream=True, starting_after=6)
    assert [event.sequence_number for event in seen] == list(range(len(seen)))
    assert (
        "".join(getattr(e, "delta", "") for e in seen) == other.retrieve(id).output_text == "x" * 60
    )


@pytest.mark.parametrize("how", ["cancel", "delete"])
def test_another_gateway_can_stop_a_background_response(thinker, other, keys, how):
    response = create(thinker, **ENDLESS)
    assert response.status in ("queued", "in_progress")
    until(lambda: other.retrieve(response.id).status == "in_progress")
    with pytest.raises(openai.BadRequestError, match="not ended"):
        create(thinker, input="hi", previous_response_id=response.id)
    getattr(other, how)(response.id)
    until(lambda: not keys.keys("gramway:job:*"), 20)
    if how == "cancel":
        assert other.cancel(response.id).status == other.retrieve(response.id).status == "cancelled"
        assert list(other.retrieve(response.id, stream=True))
    else:
        assert not keys.keys(f"*{response.id}")


def test_a_response_whose_client_left_is_cancelled(thinker, other):
    with thinker.openai.responses.create(model="", input="slow:", stream=True) as stream:
        id = next(stream).response.id
        with pytest.raises(openai.BadRequestError, match="background"):
            other.cancel(id)
    until(lambda: other.retrieve(id).status == "cancelled", 20)


@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_a_response_whose_gateway_stops_fails(thinker, other, keys, how):
    with processes.gateway(thinker.redis, "--response-lifetime", "500") as (url, gateway):
        id = create(Stack(url, gateway), **ENDLESS).id
        getattr(gateway, how)()
        gateway.wait()
    keys.delete(*keys.keys("gramway:job:*") or [""])  # These two lines save waiting for expiry.
    if how == "kill":
        keys.hset(f"gramway:response::{id}", "lease", 1)
    *_, last = map(valid, other.retrieve(id, stream=True))
    assert (last.response.error.type, other.retrieve(id).status) == ("shutting_down", "failed")
    if how == "terminate":
        assert 0 < keys.ttl(f"gramway:response::{id}") <= 500


def test_format_1_opens_and_a_later_one_is_refused(thinker, other, keys):
    text = {"type": "output_text", "text": "Hi", "annotations": []}
    output = [{"id": "m", "type": "message", "role": "assistant", "content": [text]}]
    response = {"id": "resp_1", "status": "completed", "background": False, "output": output}
    fields = {"version": 1, "input": "[]", "response": json.dumps(response)}
    keys.hset("gramway:response::resp_old", mapping=fields)
    assert other.retrieve("resp_old").output_text == "Hi"
    following = create(thinker, previous_response_id="resp_old", input="say:a")
    assert following.output_text == "a"
    keys.hset("gramway:response::resp_old", "version", 3)
    assert [item.role for item in other.input_items.list(following.id)] == ["user", "assistant"]
    with pytest.raises(openai.InternalServerError, match="format 3"):
        other.retrieve("resp_old")


def test_responses_outlast_a_restart(tiny, tmp_path):
    with processes.up(tmp_path / "log", "--model", tiny["dense"]) as (url, child):
        first = create(Stack(url, child), input="Hi", max_output_tokens=3)
        create(Stack(url, child), input="an-unstored-word", max_output_tokens=1, store=False)
    written = b"".join(p.read_bytes() for p in (tmp_path / "data").rglob("*") if p.is_file())
    assert b"an-unstored-word" not in written
    with processes.up(tmp_path / "log", "--model", tiny["dense"]) as (url, child):
        assert Stack(url, child).openai.responses.retrieve(first.id).to_dict() == first.to_dict()


def test_references_count_toward_the_limit_and_any_number_can_be_stored(thinker):
    format = '{"format": {"type": "json_schema", "schema": {"const": "X", "examples": [1e999]}}}'
    body = f'{{"input": "hi", "text": {format.replace("X", "x" * 900)}}}'
    (item,) = thinker.http.post("/v1/responses", content=body).json()["output"]
    for count, status in ((2, 200), (40_000, 400)):
        body = {"input": [{"id": item["id"]}] * count, "max_output_tokens": 1}
        reply = thinker.http.post("/v1/responses", json=body)
        assert (reply.status_code, "--max-body-bytes" in reply.text) == (status, status == 400)
