"""What the second release stored opens whole. It wrote the samples, with lifetimes of decades.

`store-2.json` holds the Redis keys and the files that a killed gateway left, and the replies that
it had given. Each character of a Redis value stands for one byte.
"""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

from click.testing import CliRunner

from gramway.calibration import Calibration
from gramway.cli import main
from gramway.protocol import Calibrated
from tests.support import batching
from tests.support.deciding import decision

HERE = Path(__file__).parent


def restore(stored, redis, folder):
    for name, text in stored["files"].items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for key, held in stored["redis"].items():
        for field, value in held.get("hash", {}).items():
            redis.hset(key, field, value.encode("latin-1"))
        for value in held.get("list", ()):
            redis.rpush(key, value.encode("latin-1"))
        for member in held.get("set", ()):
            redis.sadd(key, member)
        for member, score in held.get("zset", {}).items():
            redis.zadd(key, {member: score})
        redis.expire(key, 3600)


def test_responses_of_format_2_and_files_and_batches_of_format_1(fleet, tmp_path):
    stored = json.loads((HERE / "store-2.json").read_text())
    unfinished = SimpleNamespace(id=stored["unfinished_batch"])
    stored["redis"][f"gramway:batch::{unfinished.id}"]["hash"]["lease"] = "1"  # Long lapsed.
    fleet.start_redis()
    restore(stored, fleet.keys, tmp_path)
    stack, _ = fleet.gateway("--files", tmp_path), fleet.worker()

    assert {path: stack.http.get(path).text for path in stored["replies"]} == stored["replies"]
    # The first response of this conversation was deleted, and its turn still counts.
    turn = {"model": "m", "input": "say:Four", "previous_response_id": stored["last_response"]}
    assert stack.openai.responses.create(**turn).usage.input_tokens == stored["next_turn_tokens"]
    answered, failed = batching.results(stack, batching.ended(stack, unfinished))
    assert (list(map(batching.said, answered)), [row["line"] for row in failed]) == (["B"], [1])


def test_a_calibration_file_of_version_2():
    team, refund, _ = decision().questions
    calibration = Calibration.read(HERE / "calibration-2.json")
    assert calibration.of(team) == Calibrated(116.3, True, (-0.6392, -0.6965, 1.3357))  # By name.
    assert calibration.of(refund) is None


def test_a_resume_file_of_version_1(scripted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(HERE / "extract-1.resume", "out.jsonl.resume")
    Path("in.csv").write_text('text\n"say:{""n"": 1}"\n"say:{""n"": 2}"\n')
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    Path("s.json").write_text(json.dumps(schema))
    flags = "--schema", "s.json", "--column", "text", "--output", "out.jsonl", "--url", scripted.url
    result = CliRunner().invoke(main, ["extract", "in.csv", *flags])
    assert "earlier runs: 1 of 2" in result.stderr
    assert [json.loads(row)["n"] for row in Path("out.jsonl").read_text().splitlines()] == [1, 2]
