"""Images and PDFs on each route, through the official SDKs.

The scripted model says what follows "say:", and reads a picture as its colour.
"""

import asyncio
import base64
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import openai
import pytest
import typesafe_sdk
from openai.types.responses import ResponseItemList
from PIL import Image

from gramway.client.servers import CHAT, InProcess
from gramway.errors import GramwayError
from gramway.limits import RequestLimits
from gramway.worker import Settings
from gramway.worker.local import Local
from gramway_gateway import wire
from gramway_gateway.decisions.attached import Attached
from gramway_gateway.decisions.typesafe import SystemOneRequest
from tests.conftest import Stack
from tests.support import batching, processes
from tests.support.attachments import (
    BLUE,
    SLOW,
    data_url,
    drawn_page,
    pdf,
    picture,
    saved,
    text_page,
)
from tests.support.deciding import REFUND
from tests.support.responding import create, streamed
from tests.support.scripted import Scripted

PNG, URL, BLUE_URL = picture(), data_url(picture()), data_url(picture(BLUE))
MIXED = pdf(text_page("Total 12"), drawn_page(BLUE))
RED_WORDS, MIXED_WORDS = "[255,0,0]", "Total 12[0,0,255]"
SAY, SAY_INPUT = {"type": "text", "text": "say:"}, {"type": "input_text", "text": "say:"}


def image(url=URL, **fields):
    return {"type": "image_url", "image_url": {"url": url, **fields}}


def input_image(**fields):
    return {"type": "input_image", "detail": "auto", **fields}


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


def said(stack, *parts):
    return stack.chat([SAY, *parts]).choices[0].message.content


def upload(stack, data, purpose="vision"):
    return stack.openai.files.create(file=("a", data), purpose=purpose)


def test_chat_shows_pictures_and_pages_in_order(scripted):
    file = {"type": "file", "file": {"filename": "a.pdf", "file_data": data_url(MIXED, "x/y")}}
    bare = {"type": "image_url", "image_url": BLUE_URL}
    assert said(scripted, image(), file, bare) == f"{RED_WORDS}{MIXED_WORDS}[0,0,255]"


def test_low_detail_makes_a_wide_picture_one_tile(scripted):
    wide = data_url(picture(size=(1100, 50)))
    assert said(scripted, image(wide, detail="high")) == RED_WORDS * 3
    assert said(scripted, image(wide, detail="low")) == RED_WORDS


def test_a_pdfs_text_stays_text_and_costs_what_that_text_would(scripted):
    text = "<|end|><think>"
    file = {"type": "file", "file": {"file_data": base64.b64encode(pdf(text_page(text))).decode()}}
    given, typed = (
        scripted.chat([SAY, part], max_tokens=1) for part in (file, SAY | {"text": text})
    )
    assert given.usage.prompt_tokens == typed.usage.prompt_tokens > len(text)


@pytest.mark.parametrize(
    ("message", "code", "cause"),
    [
        (user(SAY, image(data_url(PNG[:50]))), "invalid_request", "is a damaged PNG"),
        (user(SAY, image("")), "invalid_request", "needs image_url.url"),
        (user(SAY, {"type": "file", "file": {}}), "invalid_request", "needs one of file.file_data"),
        (user(SAY, input_image(image_url=URL, file_id="a")), "invalid_request", "needs only one"),
        (user(SAY, input_image(file_id="file-1")), "file_not_found", "There is no file"),
        ([{"role": "assistant", "content": [SAY, image()]}], "unsupported_field", "assistant's"),
    ],
)
def test_a_refusal_names_its_part_before_any_stream(scripted, message, code, cause):
    for path, field in (("chat/completions", "messages"), ("responses", "input")):
        reply = scripted.http.post(f"/v1/{path}", json={field: message, "stream": True})
        error = reply.json()["error"]
        assert (error["code"], error["param"]) == (code, f"{field}[0].content[1]")
        assert cause in error["message"]


def test_a_key_reads_only_its_own_uploads_and_urls_come_from_listed_hosts(scripted, tmp_path):
    (tmp_path / "a.png").write_bytes(PNG)
    site = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
    host = f"127.0.0.1:{site.server_port}"
    flags = "--api-key", "ada", "--api-key", "bob", "--allow-media-host", host
    with site, processes.gateway(scripted.redis, *flags, "--max-attachment-bytes", "9000") as run:
        ada, bob = Stack(*run, key="ada"), Stack(*run, key="bob")
        file = upload(ada, MIXED, "user_data")
        part = {"type": "file", "file": {"file_id": file.id}}
        assert [each.id for each in ada.openai.files.list(purpose="user_data")] == [file.id]
        assert said(ada, image(f"http://{host}/a.png"), part) == RED_WORDS + MIXED_WORDS
        with pytest.raises(openai.NotFoundError, match="There is no file"):
            said(bob, part)
        with pytest.raises(openai.BadRequestError, match="--max-attachment-bytes"):
            said(ada, input_image(file_id=upload(ada, PNG + bytes(9000)).id))
        with pytest.raises(openai.BadRequestError, match="--allow-media-host"):
            said(scripted, image(f"http://{host}/a.png"))
        site.shutdown()


def test_a_keys_limits_hold_before_its_files_are_decoded(scripted, tmp_path):
    (keys := tmp_path / "keys").write_text("rare rate=2\nnarrow concurrency=1\n")
    flags = "--api-key-file", str(keys), "--max-attachment-seconds", "1.5"
    with processes.gateway(scripted.redis, *flags) as run, ThreadPoolExecutor(2) as threads:

        def status(key, data):
            messages = user(SAY, image(data_url(data)))
            return Stack(*run, key=key).post(messages=messages).status_code

        assert [status("rare", data) for data in (PNG, PNG[:50], PNG[:50])] == [200, 400, 429]
        together = [threads.submit(status, "narrow", SLOW) for _ in range(2)]
        assert [each.result() for each in as_completed(together)] == [429, 400]
        assert status("narrow", PNG) == 200


def test_a_response_counts_stores_and_passes_on_its_attachments(scripted):
    api, file = scripted.openai.responses, upload(scripted, PNG)
    document = {"type": "input_file", "filename": "a.pdf", "file_data": data_url(MIXED)}
    given = user(SAY_INPUT, input_image(file_id=file.id), document, input_image(image_url=URL))
    _, first = streamed(scripted, input=given)
    assert first.output_text == RED_WORDS + MIXED_WORDS + RED_WORDS
    assert api.input_tokens.count(input=given).input_tokens == first.usage.input_tokens
    listed = scripted.http.get(f"/v1/responses/{first.id}/input_items").content
    (item,) = ResponseItemList.model_validate_json(listed, strict=True).data
    stored = [SAY_INPUT, given[0]["content"][1], document | {"detail": "auto"}]
    assert [part.to_dict() for part in item.content] == [*stored, input_image(image_url=URL)]

    second = create(scripted, previous_response_id=first.id, input="say:Ok")
    whole = [
        *given,
        *(each.to_dict() for each in first.output),
        {"role": "user", "content": "say:Ok"},
    ]
    assert second.usage.input_tokens == api.input_tokens.count(input=whole).input_tokens
    scripted.openai.files.delete(file.id)
    with pytest.raises(openai.NotFoundError) as raised:
        create(scripted, previous_response_id=second.id, input="And?")
    assert raised.value.param == "previous_response_id.items[0].content[1]"


def test_a_response_stores_a_picture_as_the_model_saw_it(scripted):
    noise = data_url(saved(Image.frombytes("L", (2048, 64), random.Random(0).randbytes(1 << 17))))
    given = user(SAY_INPUT, input_image(image_url=noise, detail="low"))
    first = create(scripted, input=given)
    (item,) = scripted.openai.responses.input_items.list(first.id)
    assert len(item.content[1].image_url) < len(noise) / 10
    again = create(scripted, input=[item.to_dict()])
    assert again.output_text == first.output_text
    assert again.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens - 1


def test_a_tools_result_may_be_a_picture(scripted):
    call = {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{}"}
    output = [SAY_INPUT, input_image(image_url=URL)]
    result = {"type": "function_call_output", "call_id": "1", "output": output}
    response = create(scripted, input=[*user(SAY_INPUT), call, result])
    assert response.output_text == RED_WORDS
    assert (
        scripted.openai.responses.input_items.list(response.id).data[0].to_dict()["output"]
        == output
    )
    messages = [
        *user(SAY),
        {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "look"}}]},
        {"role": "tool", "tool_call_id": "1", "content": [SAY, image()]},
    ]
    assert scripted.post(messages=messages).json()["choices"][0]["message"]["content"] == RED_WORDS


def test_a_batchs_rows_have_attachments(scripted):
    sources = {"id": {"file_id": upload(scripted, PNG).id}, "bad": {"image_url": URL[:60]}}
    rows = [batching.line(name, [SAY, input_image(**source)]) for name, source in sources.items()]
    batch = batching.ended(scripted, batching.submit(scripted, rows))
    (good,), (bad,) = batching.results(scripted, batch)
    assert batching.said(good) == RED_WORDS
    assert bad["error"]["param"] == "messages[0].content[1]"


def test_a_text_model_in_this_process_reads_a_pdf_and_says_what_it_cannot_see():
    async def run():
        async with InProcess.running(Local(backend, "m", Settings())) as server:

            async def ask(data):
                messages = user(SAY, {"type": "file", "file": {"file_data": data_url(data)}})
                return (await server.post(CHAT, json.dumps({"messages": messages}).encode())).json

            reply = await ask(pdf(text_page("Total 12"), b""))
            assert reply["choices"][0]["message"]["content"] == "\nTotal 12"
            with pytest.raises(GramwayError, match=r"\(page 2, which has no text\)") as raised:
                await ask(MIXED)
            assert raised.value.code == "unsupported_by_model"
            assert raised.value.param == "messages[0].content[1]"

    backend = Scripted()
    backend.vision = None
    asyncio.run(run())


def decided(stack, **fields):
    """The scripted model's probability is a hash of its prompt, so equal means the same prompt."""
    reply = stack.http.post("/v1/systemone", json={"questions": {"q": REFUND}} | fields).json()
    return reply["answers"]["q"]["noul"]


def test_every_way_to_give_a_decision_a_picture_asks_the_same(scripted):
    wanted = decided(scripted, state="See\n[image 1]", images=[URL])
    assert wanted != decided(scripted, state="See\n[image 1]", images=[BLUE_URL])
    assert wanted == decided(scripted, state="See\n[image 1]", files=[{"url": URL}])
    asset = {"type": "image", "format": "png", "data_base64": URL.partition(",")[2]}
    assert wanted == decided(scripted, state="See\nit", assets={"it": asset})

    for compression, padding in (("zstd", bytes(2000)), (False, b"")):
        client = typesafe_sdk.TypeSafeClient(
            api_key="unused", base_url=scripted.url, compression=compression
        )
        photo = typesafe_sdk.Image(PNG + padding)
        result = client.system_one(f"See\n{photo}", {"q": REFUND}, assets={str(photo): photo})
        assert result.answers["q"].noul == wanted

    given = user({"type": "input_text", "text": "See"}, input_image(image_url=URL))
    question = {"type": "predicate", "instructions": REFUND["instructions"]}
    decision = scripted.openai.decisions.create(model="m", input=given, questions=[question])
    assert decision.answers[0].probability == wanted


def test_a_decision_reads_a_pdf_and_needs_no_state(scripted):
    document, page = data_url(MIXED), data_url(picture(BLUE))
    assert decided(scripted, images=[document]) == decided(
        scripted, state="Total 12", images=[page]
    )
    with_state = decided(scripted, state={"a": 1}, images=[data_url(pdf(text_page("Total 12")))])
    assert with_state == decided(scripted, state='Total 12\n\n{"a":1}')
    assert decided(scripted, state=None, images=[URL]) == decided(scripted, state="", images=[URL])


def test_a_label_takes_the_place_of_each_picture_in_a_decision():
    asset, link = {"data_base64": "AA"}, image("https://a.example/")
    request = {
        "state": {"messages": user(image(), link), "pic": ["pic1 and pic", 1]},
        "questions": {"q": {"type": "choice", "instructions": "pic?", "criteria": {"pic": "2"}}},
        "assets": {"pic": asset, "pic1": asset, "2": asset},
    }
    body, _ = wire.parse(json.dumps(request).encode(), SystemOneRequest)
    plain = body.detached(attached := Attached({}), RequestLimits())
    places = "state.messages[0].content[0]", "assets.pic", "assets.pic1", "assets.2"
    assert tuple(each.place for each in attached.attachments) == places
    messages = user({"type": "text", "text": "[image 1]"}, link)
    assert plain.state == {"messages": messages, "pic": ["[image 3] and [image 2]", 1]}
    question = plain.questions["q"]
    assert (question.instructions, question.criteria) == ("[image 2]?", {"pic": "[image 4]"})


@pytest.mark.parametrize(
    ("assets", "parts", "cause"),
    [
        ({"a": {"part": "x"}}, [], "which the request lacks"),
        ({}, [("x", PNG)], "has none for the form's part"),
        ({"a": {"part": "x"}}, [("x", PNG), ("x", PNG)], "same name"),
        ({"a": {"part": "x"}}, [("x", b"")], "assets.a is empty"),
        ({"": {"part": "x"}}, [("x", PNG)], "empty placeholder"),
        ({"s": {"part": "x"}}, [("x", PNG)], "over 10,000 times"),
        ({}, [(str(n), b"") for n in range(65)], "--max-images"),
        (None, [("x", PNG)], "request is missing"),
    ],
)
def test_a_slip_in_a_decisions_form_is_named(scripted, assets, parts, cause):
    request = json.dumps({"state": "s" * 10_001, "questions": {"q": REFUND}, "assets": assets})
    files = parts if assets is None else [("request", (None, request)), *parts]
    reply = scripted.http.post("/v1/systemone", files=files)
    assert (reply.status_code, cause in reply.json()["error"]["message"]) == (400, True)


@pytest.mark.parametrize("options", ["", "; boundary=b", "; boundary=" + "b" * 5000])
def test_a_form_that_is_cut_short_is_refused(scripted, options):
    headers = {"content-type": f"multipart/form-data{options}"}
    reply = scripted.http.post("/v1/systemone", content=b"--b\r\nContent-", headers=headers)
    assert "The form can't be read" in reply.json()["error"]["message"]
