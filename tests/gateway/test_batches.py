"""Files and batches, through OpenAI's SDK."""

import gzip
import io
import json
import signal
from contextlib import ExitStack

import openai
import pytest
from openai.types import Batch, FileDeleted, FileObject
from openai.types.chat import ChatCompletion
from openai.types.responses import Response
from PIL import Image

from tests.conftest import Stack
from tests.support import batching, processes
from tests.support.batching import (
    current,
    ended,
    line,
    results,
    said,
    stored,
    strictly,
    submit,
    upload,
)
from tests.support.deciding import TICKET
from tests.support.fleet import Fleet
from tests.support.processes import until

ACL = "gramway on >secret ~gramway:* ~arq:* &gramway:* +@all -@dangerous"
KEYS = "ada\nbob\ncy\nnarrow concurrency=2\n"
LIMITS = "--max-file-bytes 900000 --max-body-bytes 20000 --max-batch-rows 40 --max-open-batches 2"
ENDLESS = {"max_tokens": 4000}


class Served(Fleet):
    """A gateway with keys and small limits, under the documented ACL, and one slot."""

    def start(self, folder):
        self.files, self.log = folder / "files", folder / "worker.log"
        (folder / "keys").write_text(KEYS)
        self.start_redis(None, "--user", *ACL.split())
        self.url = self.url.replace("unix://", "unix://gramway:secret@")
        self.flags = "--api-key-file", folder / "keys", "--files", self.files, *LIMITS.split()
        self.ada = self.gateway(*self.flags, key="ada")
        self.worker(slots=1, log=self.log)

    def holder(self, key):
        return Stack(self.ada.url, self.ada.process, key=key)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Served() as fleet:
        fleet.start(tmp_path_factory.mktemp("batches"))
        yield fleet


@pytest.fixture
def ada(served):
    return served.ada


def test_a_file_comes_back_whole_and_its_name_is_never_a_path(served, ada):
    before, data = stored(served.files), bytes(range(256)) * 3000
    expiry = {"anchor": "created_at", "seconds": 3600}
    file = upload(ada, data, "../../añ.jsonl", expires_after=expiry)
    assert (file.filename, file.bytes) == ("../../añ.jsonl", len(data))
    assert file.expires_at == file.created_at + 3600
    files = ada.openai.files
    assert strictly(FileObject, files.with_raw_response.retrieve(file.id)) == file
    assert files.content(file.id).content == data
    (path,) = stored(served.files) - before
    assert path.parent == served.files / "v1"
    assert strictly(FileDeleted, files.with_raw_response.delete(file.id)).deleted
    assert stored(served.files) == before
    with pytest.raises(openai.NotFoundError, match="no file"):
        files.content(file.id)


def test_files_are_listed_in_pages_even_while_they_are_deleted(served):
    files = (cy := served.holder("cy")).openai.files
    ids = [upload(cy, b"").id for _ in range(5)]
    assert [file.id for file in files.list(limit=2, order="asc")] == ids
    assert not list(files.list(purpose="batch_output"))
    assert [files.delete(file.id).id for file in files.list(limit=2)] == ids[::-1]


@pytest.mark.parametrize(
    ("data", "files", "status", "param"),
    [
        ({"purpose": "batch"}, {"file": b"x" * 900_001}, 413, "file"),
        ({"purpose": "batch"}, {"file": b"x" * 2_000_000}, 413, "file"),
        ({"purpose": "fine-tune"}, {"file": b"x"}, 400, "purpose"),
        ({"purpose": "batch"}, {"other": b"x"}, 400, "file"),
        ({"purpose": "batch"}, [("file", b"x"), ("file", b"y")], 400, "file"),
        ({"purpose": "batch", "expires_after[seconds]": "1"}, {"file": b"x"}, 400, "expires_after"),
        ({"purpose": "batch", "expires_after": "3600"}, {"file": b"x"}, 400, "expires_after"),
        ({"purpose": "batch"}, None, 400, None),
    ],
    ids=[
        "just over",
        "far over",
        "purpose",
        "no file",
        "two files",
        "expiry",
        "odd expiry",
        "no form",
    ],
)
def test_a_refused_upload_leaves_nothing_behind(served, ada, data, files, status, param):
    before = stored(served.files)
    reply = ada.http.post("/v1/files", data=data, files=files)
    assert (reply.status_code, reply.json()["error"]["param"]) == (status, param)
    until(lambda: stored(served.files) == before)


@pytest.mark.parametrize(
    ("path", "name", "value", "words"),
    [("files", "order", "up", "desc"), ("batches", "limit", "101", "<= 100")],
)
def test_a_bad_query_parameter_is_named(ada, path, name, value, words):
    error = ada.http.get(f"/v1/{path}", params={name: value}).json()["error"]
    assert (error["param"], words in error["message"]) == (name, True)


def test_a_form_that_is_cut_short_is_refused(ada):
    form = b'--b\r\ncontent-disposition: form-data; name="file"; filename="a"\r\n\r\nhalf'
    headers = {"content-type": "multipart/form-data; boundary=b"}
    assert "can't be read" in ada.http.post("/v1/files", content=form, headers=headers).text


def test_a_batch_answers_in_the_inputs_order_and_runs_shared_prefixes_together(served, ada):
    before, topics = stored(served.files), ["Cats. ", "Dogs. "]
    lines = [line(f"r{n}", f"{topics[n % 2]}say:{n}", model="m") for n in range(12)]
    expiry = {"anchor": "created_at", "seconds": 7200}
    made = submit(ada, lines, metadata={"job": "pets"}, output_expires_after=expiry)
    batch = ended(ada, made)
    assert (made.status, batch.status, batch.model) == ("validating", "completed", "m")
    assert batch.created_at <= batch.in_progress_at <= batch.finalizing_at <= batch.completed_at
    assert batch.request_counts.to_dict() == {"total": 12, "completed": 12, "failed": 0}
    assert (batch.metadata, batch.error_file_id) == ({"job": "pets"}, None)
    output, _ = results(ada, batch)
    assert [(r["custom_id"], said(r)) for r in output] == [(f"r{n}", str(n)) for n in range(12)]
    bodies = [ChatCompletion.model_validate(r["response"]["body"], strict=True) for r in output]
    assert batch.usage.total_tokens == sum(body.usage.total_tokens for body in bodies)
    file = ada.openai.files.retrieve(batch.output_file_id)
    assert (file.purpose, file.expires_at - file.created_at) == ("batch_output", 7200)
    until(lambda: len(stored(served.files) - before) == 2)

    order = batching.started(served.log)
    places = [order.index(result["response"]["request_id"]) for result in output]
    assert sorted(places[::2])[-2] < sorted(places[1::2])[1]  # Neighbours may change places.
    assert 'gramway_outcome="completed"' in ada.http.get("/metrics").text
    assert all(served.keys.ttl(key) != -1 for key in served.keys.scan_iter())


def test_responses_and_decisions_run_in_batches(ada):
    def answer(endpoint, body):
        batch = ended(ada, submit(ada, [json.dumps({"custom_id": "a", "body": body})], endpoint))
        (result,), _ = results(ada, batch)
        assert batch.usage.input_tokens == result["response"]["body"]["usage"]["input_tokens"]
        return result["response"]["body"]

    response = Response.model_validate(answer("/v1/responses", {"input": "say:Hi"}), strict=True)
    assert response.output_text == "Hi"
    assert set(answer("/v1/systemone", TICKET)["answers"]) == set(TICKET["questions"])
    asked = {"input": "Hello.", "questions": [{"type": "predicate", "instructions": "Polite?"}]}
    assert 0 < answer("/v1/decisions", asked)["answers"][0]["probability"] < 1


def test_completions_and_uploaded_images_run_in_batches(ada):
    def outcome(endpoint, body):
        batch = ended(ada, submit(ada, [json.dumps({"custom_id": "a", "body": body})], endpoint))
        output, errors = results(ada, batch)
        return (output or errors)[0]["response"]["body"]

    assert outcome("/v1/completions", {"prompt": "a", "regex": "b"})["choices"][0]["text"] == "b"
    assert "embeddings" in outcome("/v1/embeddings", {"input": "a"})["error"]["message"]
    Image.new("RGB", (40, 40), "red").save(png := io.BytesIO(), "PNG")
    id = ada.openai.files.create(file=("a.png", png.getvalue()), purpose="vision").id
    parts = [{"type": "text", "text": "say:"}, {"type": "file", "file": {"file_id": id}}]
    (choice,) = outcome(batching.CHAT, json.loads(line("a", parts))["body"])["choices"]
    assert choice["message"]["content"] == "[255,0,0]"
    with pytest.raises(openai.BadRequestError, match="purpose is"):
        ada.openai.batches.create(input_file_id=id, endpoint=batching.CHAT, completion_window="24h")


def test_a_bad_line_fails_alone_with_its_number(ada):
    good = json.loads(line("", "say:a"))
    bad = [
        (b"{oops", None, "not JSON"),
        (b"[]", None, "Expected `object`"),
        (b'{"custom_id": "\xe9"}', None, "UTF-8"),
        (b'{"custom_id": "\\ud800"}', None, "surrogate"),
        (b'{"custom_id": 7}', None, "custom_id"),
        (b'{"a": ' + b"[" * 15_000, None, "Line 8"),
        (line("long", "a" * 50_000).encode(), None, "--max-body-bytes"),
        (line("first", "say:b").encode(), None, "same as on line 1"),
        (b'{"custom_id": "bare"}', "bare", "`body`"),
        (json.dumps(good | {"custom_id": "url", "url": "/v1/x"}).encode(), "url", "endpoint"),
        (json.dumps(good | {"custom_id": "extra", "seed": 1}).encode(), "extra", "seed"),
        (line("stream", "say:a", stream="True").encode(), "stream", "not supported"),
        (line("model", "say:a", model="x").encode(), "model", "These are served: m"),
        (line("regex", "say:a", regex="(").encode(), "regex", "Line 16"),
    ]
    lines = [line("first", "say:a").encode(), b"", *(each[0] for each in bad)]
    batch = ended(ada, submit(ada, b"\n".join([*lines, line("last", "\ud83dsay:z").encode()])))
    output, errors = results(ada, batch)
    assert [said(result) for result in output] == ["a", "z"]
    assert (batch.status, batch.request_counts.failed) == ("completed", len(bad))
    for number, (result, (_, id, words)) in enumerate(zip(errors, bad, strict=True), 3):
        assert (result["line"], result["custom_id"]) == (number, id)
        assert words in result["error"]["message"]
    assert errors[-1]["response"]["body"]["error"]["code"] == "invalid_constraint"


@pytest.mark.parametrize(
    ("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n \r\n"), ("utf-8", "\r")]
)
def test_a_file_as_people_save_it_gives_the_same_answers(ada, encoding, end):
    lines = [json.dumps(json.loads(line(c, f"say:{c}")), ensure_ascii=False) for c in "é\u2028"]
    output, errors = results(ada, ended(ada, submit(ada, end.join(lines).encode(encoding))))
    assert ([said(result) for result in output], errors) == (["é", "\u2028"], [])


@pytest.mark.parametrize(
    ("lines", "words"),
    [([""], "no requests"), (["{}"] * 41, "over 40"), (gzip.compress(b"{}"), "compressed")],
    ids=["empty", "long", "gzip"],
)
def test_a_file_that_is_wrong_as_a_whole_fails_its_batch(ada, lines, words):
    batch = ended(ada, submit(ada, lines))
    assert (batch.status, bool(batch.failed_at)) == ("failed", True)
    assert words in batch.errors.data[0].message


def test_the_input_may_be_deleted_as_soon_as_the_batch_is_made(served, ada):
    batch = submit(ada, [line("a", "say:a")])
    terms = json.loads(served.keys.hget(*served.keys.keys(f"gramway:batch:*:{batch.id}"), "input"))
    ada.openai.files.delete(batch.input_file_id)
    assert terms["input"].startswith(terms["folder"])  # Or only a quick validation would pass.
    assert [said(result) for result in results(ada, ended(ada, batch))[0]] == ["a"]


def test_a_cancelled_batch_keeps_its_finished_rows_and_frees_its_slot(ada):
    endless = [line(f"r{n}", "slow:", **ENDLESS) for n in range(4)]
    batch = submit(ada, [line("a", "say:a"), line("b", "say:b"), *endless])
    until(lambda: current(ada, batch).request_counts.completed)
    ada.openai.files.delete(batch.input_file_id)
    cancel = ada.openai.batches.with_raw_response.cancel
    assert strictly(Batch, cancel(batch.id)).status in ("cancelling", "cancelled")
    batch = ended(ada, batch)
    output, errors = results(ada, batch)
    assert (batch.status, batch.cancelling_at <= batch.cancelled_at) == ("cancelled", True)
    assert len(output) == batch.request_counts.completed > 0
    assert [result["error"]["code"] for result in errors] == ["batch_cancelled"] * (6 - len(output))
    assert strictly(Batch, cancel(batch.id)) == batch
    assert ada.chat("say:a").choices


def test_a_key_sees_only_its_own_and_has_a_limit_on_open_batches(served, ada):
    bob = served.holder("bob")
    made = [submit(bob, [line("a", "slow:", **ENDLESS)]) for _ in range(2)]
    with pytest.raises(openai.RateLimitError, match="--max-open-batches"):
        submit(bob, [line("a", "say:a")])
    assert sum(path.name == "input" for path in stored(served.files)) <= 2
    assert [batch.id for batch in bob.openai.batches.list(limit=1)] == [made[1].id, made[0].id]
    files, batches, batch = ada.openai.files, ada.openai.batches, made[0]
    assert not {batch.id, batch.input_file_id} & {e.id for e in (*batches.list(), *files.list())}
    for call in (files.retrieve, files.content, files.delete, batches.retrieve, batches.cancel):
        with pytest.raises(openai.NotFoundError):
            call(batch.input_file_id if call.__self__ is files else batch.id)
    with pytest.raises(openai.NotFoundError):
        batches.create(
            input_file_id=batch.input_file_id, endpoint=batching.CHAT, completion_window="24h"
        )
    assert {ended(bob, bob.openai.batches.cancel(each.id)).status for each in made} == {"cancelled"}


@pytest.mark.parametrize("key", ["ada", "narrow"])
def test_an_interactive_request_takes_the_next_free_slot(served, key):
    stack, before = served.holder(key), len(batching.started(served.log))
    batch = submit(stack, [line(str(n), "slow:", max_tokens=15) for n in range(40)])
    until(lambda: len(batching.started(served.log)) > before)
    assert batching.overtakers(stack, served.log) <= 1  # One may have been on its way to the slot.
    assert ended(stack, stack.openai.batches.cancel(batch.id)).status == "cancelled"


def test_a_batch_outlives_its_gateways_and_its_worker_with_each_row_once(fleet, tmp_path):
    def lapse():
        """As 15 seconds without a renewal would."""
        fleet.keys.hset(f"gramway:batch::{batch.id}", "lease", 0)

    def progress(stack):
        done = current(stack, batch).request_counts.completed
        until(lambda: current(stack, batch).request_counts.completed > done)

    with ExitStack() as frozen:
        second, first = (fleet.gateway("--files", tmp_path) for _ in range(2))
        worker = fleet.worker()
        batch = submit(first, [line(str(n), f"slow:say:{n:020}") for n in range(60)])
        progress(first)
        first.process.send_signal(signal.SIGSTOP)
        frozen.callback(first.process.send_signal, signal.SIGCONT)
        lapse()
        progress(second)
    # The first has woken with results of its own, which it must not add.
    second.process.kill(), worker.kill()
    fleet.worker(slots=16)
    lapse()
    batch = ended(first, batch)
    output, errors = results(first, batch)
    assert [(r["custom_id"], said(r)) for r in output] == [(str(n), f"{n:020}") for n in range(60)]
    assert (batch.request_counts.completed, errors) == (60, [])


def test_a_stopped_gateway_hands_over_and_a_batch_past_its_window_expires(fleet, tmp_path):
    first = fleet.gateway("--files", tmp_path)  # With no worker, rows wait.
    batch = submit(first, [line("a", "say:a"), "{"])
    until(lambda: current(first, batch).status == "in_progress")
    first.process.terminate(), first.process.wait()
    key = f"gramway:batch::{batch.id}"
    assert fleet.keys.hget(key, "lease") == b"0"
    state = json.loads(fleet.keys.hget(key, "response"))
    state["batch"]["expires_at"] = batch.created_at
    fleet.keys.hset(key, "response", json.dumps(state))

    second = fleet.gateway("--files", tmp_path, "--file-lifetime", "6")
    batch = ended(second, batch)
    codes = [result["error"]["code"] for result in results(second, batch)[1]]
    assert (batch.status, codes) == ("expired", ["batch_expired", "invalid_request"])
    until(lambda: len(stored(tmp_path)) == 1)  # The input, which was given longer.
    until(lambda: [file.id for file in second.openai.files.list()] == [batch.input_file_id])
    fleet.keys.hset(key, "version", 2)
    assert "format 2" in second.http.get(f"/v1/batches/{batch.id}").text


def test_a_gateway_that_cant_write_files_starts_and_says_so(served, tmp_path):
    (tmp_path / "file").touch()
    with processes.gateway(served.url, "--files", tmp_path / "file" / "folder") as parts:
        assert Stack(*parts).chat("say:a").choices
        with pytest.raises(openai.InternalServerError, match="--files"):
            upload(Stack(*parts), b"x")
