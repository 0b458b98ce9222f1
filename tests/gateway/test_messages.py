"""Anthropic's Messages API, through its own SDK."""

import asyncio
import json
import re
import threading
from base64 import b64encode
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from io import BytesIO
from types import SimpleNamespace

import anthropic
import pydantic
import pytest
from anthropic import Anthropic
from PIL import Image

from gramway_gateway import sse
from tests.conftest import Stack
from tests.support import processes
from tests.support.attachments import picture
from tests.support.calling import BOTH, DIM, LOCK, UNMASKED, say

TOOLS = [
    {"name": "lock", "input_schema": LOCK, "strict": True},
    {"name": "dim", "description": "Dims.", "input_schema": DIM},
]
THOUGHT = "say:<think>Hmm, é.</think>\n\nYes"
ADAPTIVE = {"type": "adaptive"}


def sdk(url, key="unused"):
    """It checks each response and event against the SDK's own types."""
    return Anthropic(base_url=url, api_key=key, max_retries=0, _strict_response_validation=True)


@pytest.fixture(scope="module")
def client(thinker):
    return sdk(thinker.url)


def user(content):
    return {"role": "user", "content": content}


def request(script, *later, **fields):
    return {"model": "thinker", "max_tokens": 200, "messages": [user(script), *later], **fields}


def texts(message):
    return [block.text for block in message.content]


def calls(message):
    return [(block.name, block.input) for block in message.content if block.type == "tool_use"]


def prompt_tokens(message):
    return message.usage.input_tokens + message.usage.cache_read_input_tokens


def comparable(message):
    blocks = [each.model_dump(exclude={"id"}, exclude_none=True) for each in message.content]
    ending = message.stop_reason, message.stop_sequence
    return blocks, ending, prompt_tokens(message), message.usage.output_tokens


def test_an_answer_has_its_text_its_usage_and_the_requests_id(client):
    asked = request("say:Hello", system=[{"type": "text", "text": "Be brief. " * 20}])
    first, second = (client.messages.create(**asked) for _ in range(2))
    assert (texts(first), first.stop_reason, first.model) == (["Hello"], "end_turn", "thinker")
    assert first.id == f"msg_{first._request_id}"
    assert second.usage.cache_read_input_tokens > 100 > second.usage.input_tokens
    del asked["max_tokens"]
    assert client.messages.count_tokens(**asked).input_tokens == prompt_tokens(second)


def test_calls_are_made_and_their_results_are_read(client):
    asked = client.messages.create(**request(BOTH, tools=TOOLS))
    assert calls(asked) == [("lock", {"on": True}), ("dim", {"level": 2})]
    assert asked.stop_reason == "tool_use"
    result = {"type": "tool_result", "tool_use_id": asked.content[1].id, "content": "say:Done"}
    reply = client.messages.create(**request(BOTH, asked.to_param(), user([result]), tools=TOOLS))
    assert (texts(reply), reply.stop_reason) == (["Done"], "end_turn")


@pytest.mark.parametrize(
    ("script", "choice", "names"),
    [
        ("say:Hello", {"type": "auto"}, []),
        (BOTH, {"type": "none"}, []),
        (BOTH, {"type": "auto", "disable_parallel_tool_use": True}, ["lock"]),
        (BOTH, {"type": "any"}, ["lock", "dim"]),
        ("say:Hello", {"type": "tool", "name": "dim"}, ["dim"]),
    ],
)
def test_the_choice_of_tools_is_enforced(client, script, choice, names):
    reply = client.messages.create(**request(script, tools=TOOLS, tool_choice=choice))
    assert [name for name, _ in calls(reply)] == names


def test_a_calls_numbers_keep_their_digits_and_one_cut_short_is_not_finished(client, thinker):
    tools = [{"name": "pay", "input_schema": {"properties": {"sum": {"type": "number"}}}}]
    script = say(("pay", {"sum": 1.5})).replace("1.5", "1.50")
    whole = thinker.http.post("/v1/messages", json=request(script, tools=tools))
    assert '"input":{"sum": 1.50}' in whole.text
    limit = whole.json()["usage"]["output_tokens"] - 18
    cut = client.messages.create(**request(script, tools=tools, max_tokens=limit))
    assert (calls(cut), cut.stop_reason) == ([("pay", {})], "max_tokens")


class Door(pydantic.BaseModel):
    on: bool


def test_a_structured_answer_is_valid_whatever_the_model_would_say(client):
    parsed = client.messages.parse(**request("say:Hello"), output_format=Door)
    assert isinstance(parsed.parsed_output, Door)
    format = {"type": "json_schema", "schema": DIM}
    for fields in {"output_config": {"format": format}}, {"extra_body": {"output_format": format}}:
        (text,) = texts(client.messages.create(**request("say:Hello", **fields)))
        assert json.loads(text)["level"] in (1, 2, 3)


def test_gramways_own_fields_work_through_extra_body(client):
    def create(script, **own):
        return client.messages.create(**request(script, extra_body=own))

    drawn = [texts(create("hi", regex="[a-z]{12}", seed=seed)) for seed in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2]
    assert texts(create("hi", grammar='root ::= "ok"')) == ["ok"]
    (block,) = create('say:{"on": true}', json_schema=LOCK, confidence=True).content
    assert block.confidence["/on"] > 0.99
    rated = request(BOTH, tools=TOOLS, extra_body={"confidence": True})
    assert [[*b.confidence] for b in client.messages.create(**rated).content] == [
        ["/on"],
        ["/level"],
    ]
    ends = [
        e for e in client.messages.create(**rated, stream=True) if e.type.endswith("block_stop")
    ]
    assert [[*event.confidence] for event in ends] == [["/on"], ["/level"]]


@pytest.mark.parametrize(
    "asked",
    [
        request("say:Hello, é字"),
        request("say:"),
        request("say:One. Two", stop_sequences=[" T"]),
        request("say:Hello", max_tokens=2),
        request(THOUGHT, thinking=ADAPTIVE),
        request(THOUGHT, thinking=ADAPTIVE | {"display": "omitted"}),
        request(
            BOTH.replace(":", ":<think>x</think>\n\nSure.\n", 1), thinking=ADAPTIVE, tools=TOOLS
        ),
    ],
)
def test_a_stream_adds_up_to_the_whole_message(client, asked):
    whole = client.messages.create(**asked)
    with client.messages.stream(**asked) as stream:
        order = " ".join(event.type for event in stream if re.match("message|content", event.type))
        assert comparable(stream.get_final_message()) == comparable(whole)
    block = "content_block_start( content_block_delta)+ content_block_stop"
    assert re.fullmatch(f"message_start( {block})* message_delta message_stop", order)


def test_a_stream_opens_with_the_size_of_its_prompt(client):
    first, *_ = client.messages.create(**request("say:a"), stream=True)
    assert prompt_tokens(first.message) == prompt_tokens(client.messages.create(**request("say:a")))


@pytest.mark.parametrize(
    ("fields", "thought"),
    [
        ({"thinking": ADAPTIVE}, "Hmm, é."),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, "Hmm, é."),
        ({"thinking": {"type": "enabled", "budget_tokens": 3}}, "Hmm"),
        ({"output_config": {"effort": "low"}}, "Hmm, é."),
        ({"extra_body": {"thinking_token_budget": 3}}, "Hmm"),
        ({"thinking": {"type": "disabled"}, "output_config": {"effort": "low"}}, ""),
        ({"thinking": {"type": "between_tools"}}, ""),
        ({}, ""),
    ],
)
def test_the_model_thinks_only_when_asked_and_within_its_budget(client, fields, thought):
    reply = client.messages.create(**request(THOUGHT, **fields))
    assert "".join(each.thinking for each in reply.content if each.type == "thinking") == thought
    assert bool(reply.usage.output_tokens_details.thinking_tokens) == bool(thought)


def test_thinking_that_is_sent_back_is_in_the_prompt_even_if_it_was_omitted(client):
    def size(blocks):
        messages = [user("a"), {"role": "assistant", "content": blocks}, user("b")]
        return client.messages.count_tokens(model="thinker", messages=messages).input_tokens

    shown, omitted = (
        client.messages.create(**request(THOUGHT, thinking=ADAPTIVE | {"display": each})).content
        for each in ("summarized", "omitted")
    )
    assert omitted[0].thinking == ""
    assert size(omitted) == size(shown) > size(shown[1:])


@pytest.mark.parametrize(
    ("fields", "said", "reason", "stop"),
    [
        ({"stop_sequences": ["Three", ". T", "zz"]}, ["One"], "stop_sequence", ". T"),
        ({"stop_sequences": ["zz"]}, ["One. Two. Three"], "end_turn", None),
        ({"max_tokens": 2}, ["On"], "max_tokens", None),
        ({"max_tokens": 0}, [], "max_tokens", None),
    ],
)
def test_an_answer_says_why_it_stopped(client, fields, said, reason, stop):
    reply = client.messages.create(**request("say:One. Two. Three", **fields))
    assert (texts(reply), reply.stop_reason, reply.stop_sequence) == (said, reason, stop)


def test_a_full_context_is_told_in_the_words_that_make_clients_compact(client):
    cut = client.messages.create(**request("x" * 3990 + "say:" + "y" * 50))
    assert cut.stop_reason == "model_context_window_exceeded"
    with pytest.raises(anthropic.BadRequestError) as caught:
        client.messages.create(**request("x" * 5000))
    numbers = re.search(r"prompt is too long\D*(\d+) tokens > (\d+) maximum", caught.value.message)
    assert int(numbers[1]) > int(numbers[2]) == 4095


def test_a_last_assistant_message_is_continued(client):
    def rest(start, **own):
        asked = request("say:Hello there", {"role": "assistant", "content": start}, extra_body=own)
        return "".join(texts(client.messages.create(**asked)))

    assert rest("Hello") == " there"
    assert rest("") == "Hello there"
    assert rest("Hello", choice=["Hello you", "Bye"]) == " you"
    assert rest("say:Again", continue_final_message=False) == "Again"
    with pytest.raises(anthropic.BadRequestError):
        rest("Hello", choice=["Bye"])


def encoded(colour, format):
    image = Image.new("RGB", (64, 64), colour)
    image.paste("white", (0, 0, 8, 8))  # A page of one colour counts as blank.
    image.save(file := BytesIO(), format)
    media_type = "application/pdf" if format == "PDF" else "image/png"
    return {"type": "base64", "media_type": media_type, "data": b64encode(file.getvalue()).decode()}


def test_the_model_sees_images_and_pdfs_in_messages_and_in_results(client):
    def seen(*messages):
        return "".join(texts(client.messages.create(**request("hi", *messages))))

    script = {"type": "text", "text": "say:"}
    image = {"type": "image", "source": encoded("red", "PNG")}
    call = {"type": "tool_use", "id": "t", "name": "look", "input": {}}
    called = {"role": "assistant", "content": [call]}
    result = {"type": "tool_result", "tool_use_id": "t", "content": [script, image]}
    assert seen(user([script, image])) == seen(called, user([result])) == "[255,0,0]"
    scan = {"type": "document", "source": encoded("black", "PDF")}
    assert "[0,0,0]" in seen(user([script, scan]))
    with pytest.raises(anthropic.BadRequestError, match=r"messages\[1\]\.content\[0\]"):
        seen(user([image | {"source": image["source"] | {"data": "AAAA"}}]))


def test_images_come_from_listed_hosts_and_from_the_keys_own_uploads(thinker, tmp_path):
    def seen(key, source):
        content = [{"type": "text", "text": "say:"}, {"type": "image", "source": source}]
        return texts(sdk(url, key).messages.create(**request(content)))

    (tmp_path / "a.png").write_bytes(picture())
    site = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
    host = f"127.0.0.1:{site.server_port}"
    flags = "--api-key", "ada", "--api-key", "bob", "--allow-media-host", host
    with site, processes.gateway(thinker.redis, *flags) as (url, gateway):
        files = Stack(url, gateway, key="ada").openai.files
        file = {"type": "file", "file_id": files.create(file=picture(), purpose="vision").id}
        link = {"type": "url", "url": f"http://{host}/a.png"}
        assert seen("ada", file) == seen("bob", link) == ["[255,0,0]"]
        with pytest.raises(anthropic.NotFoundError, match="There is no file"):
            seen("bob", file)
        with pytest.raises(anthropic.BadRequestError, match="--allow-media-host"):
            sdk(thinker.url).messages.create(**request([{"type": "image", "source": link}]))
        site.shutdown()


def test_json_that_is_too_deep_for_a_prompt_is_refused(thinker):
    call = {"type": "tool_use", "id": "t", "name": "f", "input": {"a": "DEEP"}}
    in_history = request("a", {"role": "assistant", "content": [call]}, user("b"))
    in_tool = request("a", tools=[{"name": "f", "input_schema": {"default": "DEEP"}}])
    for asked in (in_history, in_tool):
        body = json.dumps(asked).replace('"DEEP"', "[" * 600 + "]" * 600)
        error = thinker.http.post("/v1/messages", content=body).json()["error"]
        assert error["code"] == "limit_exceeded"


def test_a_coding_agents_request_is_answered_and_told_what_was_left_out(client):
    cached = {"cache_control": {"type": "ephemeral"}}
    billing = {"type": "text", "text": "x-anthropic-billing-header: cc_version=2; cch=fa690;"}
    earlier = [{"type": "redacted_thinking", "data": "x"}, {"type": "text", "text": "Hi."}]
    raw = client.beta.messages.with_raw_response.create(
        **request(
            "Hello.",
            {"role": "system", "content": "A reminder."},
            {"role": "assistant", "content": earlier},
            user([{"type": "text", "text": "say:Done", **cached}]),
        ),
        betas=["interleaved-thinking-2025-05-14"],
        system=[billing, {"type": "text", "text": "You write code.", **cached}],
        tools=[TOOLS[0] | cached, TOOLS[1] | {"defer_loading": True}],
        thinking=ADAPTIVE,
        output_config={"effort": "high"},
        context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        metadata={"user_id": "ada"},
        speed="fast",
    )
    assert texts(raw.parse()) == ["Done"]
    ignored = "system.0, messages.2.content.0, tools.1.defer_loading, speed"
    assert raw.headers["x-gramway-ignored"] == ignored


def test_the_sdk_lists_the_models(thinker):
    client = Anthropic(base_url=thinker.url, api_key="unused")  # Our `capabilities` is a list.
    (listed,) = client.models.list()
    assert (listed.id, listed.max_input_tokens) == ("thinker", 4096)
    assert client.models.retrieve("thinker") == listed
    with pytest.raises(anthropic.NotFoundError) as caught:
        client.models.retrieve("other")
    assert caught.value.type == "not_found_error"


@pytest.mark.parametrize(
    ("method", "path", "content", "status", "type"),
    [
        ("POST", "/v1/messages", "{", 400, "invalid_request_error"),
        ("POST", "/v1/messages/count_tokens/", "{}", 400, "invalid_request_error"),
        ("POST", "/v1/messages", json.dumps(request("a", model="x")), 404, "not_found_error"),
        ("POST", "/v1/messages/batches", "{}", 404, "not_found_error"),
        ("GET", "/v1/messages", None, 405, "invalid_request_error"),
    ],
)
def test_every_failure_has_anthropics_shape(thinker, method, path, content, status, type):
    reply = thinker.http.request(method, path, content=content)
    body = anthropic.types.ErrorResponse.model_validate(reply.json(), strict=True)
    assert (reply.status_code, body.error.type) == (status, type)
    assert body.request_id == reply.headers["request-id"] == reply.headers["x-request-id"]


def test_keys_and_limits_raise_the_sdks_own_errors(thinker):
    flags = "--api-key", "k", "--key-rate", "1", "--max-body-bytes", "1000"
    with processes.gateway(thinker.redis, *flags) as (url, _):

        def failure(key, script):
            with pytest.raises(anthropic.APIStatusError) as caught:
                sdk(url, key).messages.create(**request(script))
            return type(caught.value), caught.value.type

        assert failure("other", "a") == (anthropic.AuthenticationError, "authentication_error")
        assert failure("k", "a" * 1000) == (anthropic.RequestTooLargeError, "invalid_request_error")
        assert texts(sdk(url, "k").messages.create(**request("say:a"))) == ["a"]
        assert failure("k", "a") == (anthropic.RateLimitError, "rate_limit_error")


def test_a_stream_that_fails_ends_in_an_error_and_never_looks_finished(client):
    format = {"type": "json_schema", "schema": UNMASKED}
    asked, seen = request('say:{"a": "xy"}', output_config={"format": format}), []
    with pytest.raises(anthropic.APIStatusError) as caught:
        seen.extend(event.type for event in client.messages.create(**asked, stream=True))
    assert caught.value.body["error"]["code"] == "constraint_violated"
    assert (seen[0], seen[-1]) == ("message_start", "content_block_delta")


@pytest.mark.parametrize(
    ("path", "start"), [("/v1/messages", b"event: ping\n"), ("/v1/responses", b": keep-alive")]
)
def test_a_quiet_stream_gets_its_own_apis_keep_alive(monkeypatch, path, start):
    async def stream():
        async def quiet():
            while len(bodies) < 2:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            yield "end"

        async def send(message):
            bodies.append(message["body"])

        request = SimpleNamespace(scope={"path": path})
        await sse.EventStream(quiet()).to_asgi_response(None, request).send_body(send, None)
        await asyncio.sleep(0.05)  # No keep-alive may follow the end.

    bodies = []
    monkeypatch.setattr(sse, "KEEP_ALIVE", 0.01)
    asyncio.run(stream())
    assert all(body.startswith(start) for body in bodies[:2])
    assert bodies[-2:] == [b"data: end\n\n", b""]
