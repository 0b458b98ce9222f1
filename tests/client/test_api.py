"""The Python API gives the same on a model in this process as on a gateway."""

import asyncio
import dataclasses
import gc
import itertools
import os
import subprocess
import sys
import tracemalloc
from datetime import date
from socket import IPPROTO_TCP, SO_KEEPALIVE, SOL_SOCKET, TCP_KEEPCNT

import pytest
from PIL import ExifTags, Image
from pydantic import BaseModel, field_validator

from gramway import Attachment, Code, Gramway, GramwayError, SetupError, attachments
from gramway.client import bulk, loading, servers
from gramway.worker import Settings
from gramway.worker.local import Local
from tests.support import processes
from tests.support.calling import LOCK
from tests.support.scripted import Scripted


class Invoice(BaseModel):
    number: int
    due: date

    @field_validator("number")
    @classmethod
    def is_lucky(cls, number):
        if number == 13:
            raise ValueError("unlucky")
        return number


@dataclasses.dataclass
class Tagged:
    tags: set[str]


def say(number):
    return f'say:{{"number": {number}, "due": "2026-03-03"}}'


@pytest.fixture(scope="module", params=["here", "at a gateway"])
def model(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loading, "load", lambda *_: Local(Scripted(2, 4096), "m", Settings()))
        url = None if request.param == "here" else request.getfixturevalue("scripted").url
        opened = Gramway("m", url=url)
    with opened:
        yield opened


def test_extract_gives_the_callers_type_and_each_values_confidence(model):
    result = model.extract(say(17), Invoice)
    assert result.value == Invoice(number=17, due=date(2026, 3, 3))
    assert (result.confidence, result.error) == ({"/number": 1, "/due": 1}, None)
    assert model.extract('say:{"tags": ["a", "b"]}', Tagged).value == Tagged({"a", "b"})
    assert model.extract('say:{"on": false}', LOCK).value == {"on": False}


def test_many_come_in_order_and_a_failed_text_fails_alone(model):
    texts = [say(1), say(13), "x" * 5000, say(2) + "\ud83d", *map(say, range(20, 70))]
    first, unlucky, long, *rest = model.extract_many(texts, Invoice)
    assert [each.value.number for each in (first, *rest)] == [1, 2, *range(20, 70)]
    assert (unlucky.value, "number: Value error, unlucky" in str(unlucky.error)) == (None, True)
    assert long.error.code == Code.CONTEXT_LENGTH_EXCEEDED


def test_what_is_no_text_fails_alone(model):
    texts = [None, float("nan"), ["a"], [{"role": "nobody"}], say(1)]
    *failed, last = model.extract_many(texts, Invoice)
    assert [each.error.code for each in failed] == [Code.INVALID_REQUEST] * 4
    assert ("not nan" in str(failed[1].error), last.value.number) == (True, 1)


@pytest.fixture
def faults(monkeypatch):
    """Each request takes the first of these, and raises it unless it is None."""
    waiting = []
    for server in (servers.InProcess, servers.OverHttp):

        async def post(self, path, body, real=server.post):
            if waiting and (fault := waiting.pop(0)):
                raise fault
            return await real(self, path, body)

        monkeypatch.setattr(server, "post", post)
    monkeypatch.setattr(bulk, "RETRY_PAUSE", 0.001)
    return waiting


def test_many_outlast_a_restart(model, faults):
    codes = Code.SHUTTING_DOWN, Code.NO_WORKER, Code.QUEUE_UNAVAILABLE
    faults += [ConnectionError("Lost."), *(GramwayError(code, "Away.") for code in codes)]
    faults += [None] * 30 + [GramwayError(Code.MODEL_NOT_FOUND, "Away.", "model")]
    results = model.extract_many(map(say, range(20, 60)), Invoice)
    assert ([each.value.number for each in results], faults) == (list(range(20, 60)), [])


def test_many_give_up_on_a_wrong_name_and_on_a_long_outage(model, faults, monkeypatch, caplog):
    faults.append(GramwayError(Code.MODEL_NOT_FOUND, "No such model.", "model"))
    with pytest.raises(GramwayError, match="No such model"):
        list(model.extract_many([say(1)], Invoice))
    monkeypatch.setattr(bulk, "RETRY_SECONDS", 0.05)
    faults += [ConnectionError("Lost.")] * 1000
    with pytest.raises(ConnectionError):
        list(model.extract_many([say(1), say(2)], Invoice))
    assert caplog.text.count("Lost. Trying again") == 1


def test_many_are_read_only_as_they_are_needed(model):
    numbers = itertools.count(20)
    results = model.extract_many(map(say, numbers), Invoice)
    assert [each.value.number for each in itertools.islice(results, 3)] == [20, 21, 22]
    assert next(numbers) < 100


def test_a_fault_that_every_text_would_meet_is_raised(model):
    with pytest.raises(GramwayError, match="string") as raised:
        list(model.extract_many(["a", "b"], {"type": "strng"}))
    assert raised.value.code == Code.INVALID_CONSTRAINT
    with pytest.raises(GramwayError, match="max_tokens"):
        list(model.extract_many(["a", "b"], LOCK, max_tokens=-5))
    with pytest.raises(TypeError, match="max_token"):
        model.extract("a", LOCK, max_token=5)
    with pytest.warns(UserWarning, match="#/requried"):
        model.extract("a", LOCK | {"requried": []})


def test_an_answer_that_is_cut_short_is_no_result(model):
    with pytest.raises(GramwayError, match="cut short"):
        model.extract(say(17), Invoice, max_tokens=3)
    cut = model.generate("say:Hello", max_tokens=2)
    assert (cut.value, cut.finish_reason) == ("He", "length")


def test_generate_takes_any_constraint(model):
    assert model.generate("say:Hello \ud83d").value == "Hello \ufffd"
    result = model.generate([{"role": "user", "content": "say:b"}], choice=["a", "b"])
    assert (result.value, result.confidence) == ("b", {"": 1})


def test_decide_gives_each_question_its_likeliest_answer(model):
    questions = {
        "urgent": {"type": "noul", "instructions": "Is it urgent?"},
        "team": {"type": "choice", "criteria": {"billing": None, "other": None}},
    }
    urgent, team = model.decide("I was charged twice.", questions).values()
    assert urgent.value is (urgent.probabilities["true"] >= 0.5)
    assert team.value == max(team.probabilities, key=team.probabilities.get)
    assert sum(team.probabilities.values()) == pytest.approx(1)


def test_decide_many_gives_each_request_its_answers_or_a_failure(model):
    questions = {"team": {"type": "choice", "criteria": {"billing": None, "other": None}}}
    requests = [{"state": state} for state in ("say:Answer: other", " ", "say:Answer: billing")]
    other, blank, billing = model.decide_many(requests, questions=questions)
    assert (other["team"].value, billing["team"].value) == ("other", "billing")
    assert blank.error.param == "state"


def test_a_path_an_image_and_bytes_are_files_and_a_string_is_text(model, tmp_path):
    (red := Image.new("RGB", (600, 40), "red")).save(path := tmp_path / "red.png")
    for file in (path, red, red.convert("CMYK"), Attachment(path.read_bytes()), Attachment(path)):
        assert model.generate(["say:", file]).value == "[255,0,0][255,0,0]"
    assert model.generate(["say:", red, str(path)], detail="low").value == f"[255,0,0]{path}"
    own_detail = ["say:", Attachment(str(path), "high"), ";", Attachment(path)]
    assert model.generate(own_detail, detail="low").value == "[255,0,0][255,0,0];[255,0,0]"
    assert model.extract(['say:"', red, '"'], str, detail="low").value == "[255,0,0]"
    with pytest.raises(ValueError, match="'auto', 'low' or 'high'"):
        model.generate(red, detail="lo")


def test_an_image_is_turned_as_its_exif_says(model, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (40, 600)).save(path := tmp_path / "photo.jpg", exif=exif)
    for file in (path, Image.open(path)):
        assert model.generate(["say:", file]).value == "[0,0,0][0,0,0]"


def test_many_images_fail_alone_and_each_is_read_as_it_was_when_given(model, tmp_path):
    def frames():
        frame = Image.new("RGB", (40, 40))
        for shade in range(10, 20):
            frame.paste((shade, 0, 0), (0, 0, 40, 40))
            yield ['say:"', frame, '"']
        frame.close()
        yield from (frame, tmp_path / "none.png", Attachment(b"\x89PNG\r\n"), b"raw bytes")

    *read, closed, missing, damaged, raw = model.extract_many(frames(), str)
    assert [each.value for each in read] == [f"[{shade},0,0]" for shade in range(10, 20)]
    assert ("closed" in str(closed.error), "none.png" in str(missing.error)) == (True, True)
    assert (damaged.error.code, raw.error.code) == (Code.INVALID_REQUEST,) * 2


def test_only_the_files_of_running_requests_are_read(model, tmp_path, monkeypatch):
    Image.new("RGB", (40, 40)).save(path := tmp_path / "a.png")
    reads, read = [], attachments.read
    monkeypatch.setattr(attachments, "read", lambda file: reads.append(file) or read(file))
    short, long = (['slow:say:"', path, "x" * length + '"'] for length in (0, 500))
    results = model.extract_many([short] + [long] * 99, str)
    assert next(results).value == "[0,0,0]"
    results.close()
    assert len(reads) < 12  # Of the 32 that were begun.


def test_decide_shows_the_images_among_its_state(model):
    questions = {"urgent": {"type": "noul", "instructions": "Is it urgent?"}}
    red, blue = (Image.new("RGB", (40, 40), colour) for colour in ("red", "blue"))
    states = red, [red], blue, [red, "Paid."], ("Paid.", red), [red, {"paid": True}]
    yes = [model.decide(state, questions)["urgent"].probabilities["true"] for state in states]
    assert [yes.index(each) for each in yes] == [0, 0, 2, 3, 3, 5]


def test_a_wrong_start_names_its_cause():
    with pytest.raises(SetupError, match="llamacpp or mlx"):
        Gramway(backend="cuda")
    with pytest.raises(SetupError, match="slots must be"):
        Gramway(slots=0)
    with pytest.raises(TypeError, match="no keyword slot"):
        Gramway(slot=2)
    with pytest.raises(SetupError, match="not a URL"):
        Gramway(url="127.0.0.1:port")
    unserved = Gramway(url=f"127.0.0.1:{processes.free_port()}")
    with unserved, pytest.raises(ConnectionError, match="Is it running"):
        unserved.generate("hi")


def test_a_file_that_was_sent_is_freed_at_once(scripted, tmp_path, request):
    Image.new("RGB", (40, 40)).save(path := tmp_path / "a.png")
    os.truncate(path, 1 << 20)
    with Gramway(url=scripted.url) as model:
        model.generate(path, max_tokens=1)
        for start, stop in ((gc.disable, gc.enable), (tracemalloc.start, tracemalloc.stop)):
            start()
            request.addfinalizer(stop)
        for _ in range(8):
            model.generate(path, max_tokens=1)
        held, _ = tracemalloc.get_traced_memory()
    assert held < 4 << 20


def test_a_connection_is_probed_so_that_a_vanished_host_is_noticed(scripted):
    async def options():
        async with servers.OverHttp.running(scripted.url, None) as server:
            await server.slots()
            reused = await server._http.get("/health")
            connection = reused.extensions["network_stream"].get_extra_info("socket")
            wanted = (SOL_SOCKET, SO_KEEPALIVE), (IPPROTO_TCP, TCP_KEEPCNT)
            return [connection.getsockopt(*option) for option in wanted]

    is_on, probes = asyncio.run(options())
    assert (bool(is_on), probes) == (True, 3)


def test_every_use_of_a_closed_model_says_so(monkeypatch):
    monkeypatch.setattr(loading, "load", lambda *_: Local(Scripted(2, 4096), "m", Settings()))
    with Gramway("m") as model:
        results = model.extract_many([say(1), *["slow:" + say(2)] * 5], Invoice)
        next(results)
    for use in (lambda: list(results), lambda: model.generate("Hi")):
        with pytest.raises(RuntimeError, match="has been closed"):
            use()


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300)


def test_importing_gramway_loads_no_library():
    heavy = "{'torch', 'numpy', 'httpx', 'pydantic', 'litestar'}"
    assert python(f"import gramway, sys; print({heavy} & set(sys.modules))").stdout == "set()\n"


def test_a_program_ends_though_it_never_closes_its_real_model():
    model = f"Gramway({processes.SMALL_MODEL!r}, context=512)"
    ended = python(
        f"from gramway import Gramway; print({model}.generate('Hi', choice=['a']).value)"
    )
    assert (ended.returncode, ended.stdout) == (0, "a\n"), ended.stderr
