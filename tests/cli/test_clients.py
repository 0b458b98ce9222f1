import json

import pytest
from click.testing import CliRunner

from gramway.cli import main


@pytest.fixture
def gramway(scripted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRAMWAY_URL", scripted.url)
    return lambda *arguments, input=None: CliRunner().invoke(
        main, arguments, input, catch_exceptions=False
    )


def test_check_shows_where_a_sample_stops(gramway, tmp_path):
    (tmp_path / "a.GBNF").write_bytes('\ufeffroot ::= "字" [a-c]+\r\n'.encode())
    (tmp_path / "sample").write_bytes("字abc\r\n".encode())
    assert gramway("check", "a.GBNF", "--sample-file", "sample").exit_code == 0
    result = gramway("check", "a.GBNF", "字abx")
    assert result.exit_code == 1
    assert result.output.endswith("rejected: 字abx\n              ^ stops at character 3\n")


def test_check_reports_a_broken_file(gramway, tmp_path):
    (tmp_path / "a.json").write_text('{"type": "text"}')
    result = gramway("check", "a.json")
    assert (result.exit_code, "#/type" in result.output) == (1, True)


def test_generate_streams_and_says_when_it_is_cut_short(gramway, tmp_path):
    (tmp_path / "s.json").write_text('{"type": "string"}')
    result = gramway("generate", "-", "--schema", "s.json", input='say:"a\u2028b"')
    assert (result.exit_code, result.output) == (0, '"a\u2028b"\n')
    result = gramway("generate", "say:xyz", "--regex", "[x-z]+", "--max-tokens", "2")
    assert (result.exit_code, result.stdout) == (1, "xy\n")


def test_chat_goes_on_after_a_refusal(gramway):
    result = gramway("chat", input=f"say:one\n\n{'x' * 5000}\nsay:two\n")
    assert result.stdout == "one\ntwo\n"
    assert "no room" in result.stderr


def test_bench_validates_and_scores_each_field(gramway, scripted, tmp_path):
    shape = {"properties": {"n": {"type": "integer"}, "tags": {"items": {"pattern": r"^(.)\1*$"}}}}
    said = ['{"n": 1, "tags": ["a"]}', '{"n": 2, "tags": ["a"]}', '{"n": 1, "tags": ["ab"]}']
    rows = [
        {
            "workload": "w",
            "messages": [{"role": "user", "content": f"say:{text}"}],
            "schema": shape,
            "expected": {"n": 1, "tags": ["a"]},
        }
        for text in said
    ]
    (tmp_path / "w.jsonl").write_bytes(("\ufeff" + "\r\n\r\n".join(map(json.dumps, rows))).encode())
    result = gramway("bench", scripted.url, f"{scripted.url}/v1/", "--workloads", "w.jsonl")
    lines = [" ".join(line.split()) for line in result.output.splitlines()]
    assert result.exit_code == 1
    assert any(line.startswith("w 1 2/3") for line in lines)
    assert {"w n 1/3 (33%) 1/3 (33%)", "w tags[] 2/3 (67%) 2/3 (67%)"} <= set(lines)
    assert "times as fast as server 2" in result.output


def test_bench_has_its_own_workloads(gramway, real):
    result = gramway("bench", real.url, "--only", "triage")
    assert (result.exit_code, "4/4" in result.output) == (0, True)
