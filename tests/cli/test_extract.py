"""`gramway extract`, on a real gateway whose model answers "say:TEXT" with TEXT."""

import json
import re
import shlex
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from gramway.cli import main
from gramway.cli.extract.truth import Truth
from gramway.cli.rows.prompts import Prompt
from gramway.errors import SetupError
from gramway.tables import Row, Table, read_table, write_table
from gramway.tables.answer import Answer
from gramway.tables.fields import fields_of
from gramway.tables.layout import Layout
from tests.support import processes


def shape(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


NUMBER, STRING = {"type": "integer"}, {"type": "string"}
COMMAND = ["extract", "in.csv", "--schema", "s.json", "--column", "text", "--output", "out.jsonl"]


def say(**value):
    return f"say:{json.dumps(value)}"


def given(*texts, schema=None):
    write_table(Path("in.csv"), ["id", "Text"], enumerate(texts, 1))
    Path("s.json").write_text(json.dumps(schema or shape(n=NUMBER)))


def written(name="out.jsonl"):
    return [row.cells for row in read_table(Path(name))]


def column(name, file="out.jsonl"):
    return [row[name] for row in written(file)]


def run(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.fixture
def extract(scripted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRAMWAY_URL", scripted.url)
    return lambda *flags: run(*COMMAND, *flags)


def test_a_row_keeps_its_columns_and_gains_the_fields(extract):
    value = {"n": 7, "to": {"city": "Oslo"}, "tags": ["a", "b"]}
    given(say(**value), schema=shape(n=NUMBER, to=shape(city=STRING), tags={"items": STRING}))
    result = extract()
    assert (result.exit_code, result.stdout) == (
        0,
        "Wrote 1 row to out.jsonl: 1 sure, 0 to review, 0 failed.\n",
    )
    (row,) = written()
    assert list(row.items()) == [
        *(("id", "1"), ("Text", say(**value)), ("n", 7), ("to.city", "Oslo")),
        *(("tags", ["a", "b"]), ("confidence", 1), ("review", None), ("error", None)),
    ]


def test_a_doubtful_field_is_named_and_the_threshold_can_change_afterwards(extract):
    given("no script, so it guesses", schema=shape(a={"const": 1}, b={"enum": list("uvwxyz")}))
    extract()
    assert (column("review"), column("confidence")[0] < 0.8) == (["b"], True)
    assert "read by the model" not in extract("--review-below", "0").stderr
    assert column("review") == [None]


def test_a_row_fails_alone_and_only_it_is_tried_again(extract):
    given(say(n=1), "", "x" * 5000, say(n=123456789123), say(n=1))
    result = extract("--max-tokens", "12")
    assert (result.exit_code, column("n")) == (3, [1, None, None, None, 1])
    assert "2 sure, 0 to review, 2 failed, 1 empty" in result.stdout
    assert "in.csv, line 5: The answer was cut short" in result.stderr
    assert "Texts read by the model: 2 " in extract().stderr
    assert column("n") == [1, None, None, 123456789123, 1]


def test_a_row_that_thinks_for_too_long_is_answered_with_thinking_off(extract, thinker):
    given(f"say:<think>{'z' * 50}", schema=shape(n={"const": 1}))
    flags = "--url", thinker.url, "--max-tokens", "30"
    assert "The answer was cut short" in extract(*flags).stderr
    assert extract(*flags, "--reasoning-effort", "None").exit_code == 0
    assert column("n") == [1]


def test_a_prompt_and_a_pydantic_model_are_used(extract):
    Path("in.jsonl").write_text('{"Amount Due": 5}\n{"Amount Due": 13}\n')
    Path("bills.py").write_text(
        "from __future__ import annotations\nimport pydantic\n"
        "class Sum(pydantic.BaseModel):\n"
        "    net: int\n    currency: str = 'EUR'\n"
        "    @pydantic.field_validator('net')\n"
        "    def lucky(cls, net):\n        assert net != 13\n        return net\n"
        "class Bill(pydantic.BaseModel):\n    sum: Sum | None\n"
    )
    prompt = 'say:{{"sum": {{"net": {amount_due}}}}}'
    run(*shlex.split("extract in.jsonl --schema bills.py:Bill --output o.xlsx --prompt"), prompt)
    good, bad = written("o.xlsx")
    assert (good["Amount Due"], good["sum.net"], good["sum.currency"]) == (5, 5, "EUR")
    assert "sum.net" in bad["error"]


def test_a_doubt_about_a_field_with_an_alias_goes_to_its_column(extract):
    Path("m.py").write_text(
        "from typing import Literal\nfrom pydantic import AliasChoices, BaseModel, Field\n"
        "Any = Literal[tuple('uvwxyz')]\n"
        "class In(BaseModel):\n    b: Any = Field(validation_alias=AliasChoices('b/1', 'b2'))\n"
        "class A(BaseModel):\n    a: Any = Field(validation_alias='A')\n"
        "    inner: In = Field(validation_alias='a', serialization_alias='out')\n"
    )
    write_table(Path("in.csv"), ["text", "known"], [["no script, so it guesses", "wrong"]])
    result = extract("--schema", "m.py:A", "--truth", "out.b=known")
    assert column("review") == ["a, out.b"]
    assert float(re.search(r"confidence up to (.*)\)", result.stdout)[1]) < 0.8


def test_a_row_that_the_classs_own_code_fails_on_fails_alone(extract):
    given(say(n=0), say(n=2), say(n=9))
    Path("m.py").write_text(
        "import pydantic\nclass A(pydantic.BaseModel):\n    n: int\n"
        "    @pydantic.field_validator('n')\n    def known(cls, n):\n        return [0, 1, 2][n]\n"
        "    @pydantic.computed_field\n    def share(self) -> float:\n        return 1 / self.n\n"
    )
    assert (extract("--schema", "m.py:A").exit_code, column("share")) == (3, [None, 0.5, None])
    zero, _, unknown = column("error")
    assert ("ZeroDivisionError" in zero, "IndexError" in unknown) == (True, True)


def test_a_folder_needs_no_column(extract):
    given()
    Path("letters").mkdir()
    Path("letters/a.txt").write_text(say(n=4))
    command = "extract", "letters", "--schema", "s.json", "--output"
    assert "outside letters" in run(*command, "letters/o.csv").stderr
    run(*command, "o.csv")
    assert (column("file", "o.csv"), column("n", "o.csv")) == (["a.txt"], ["4"])


@pytest.mark.parametrize(
    ("stop", "output"), [(signal.SIGKILL, "o.xlsx"), (signal.SIGINT, "o.csv")], ids=["kill", "^C"]
)
def test_a_run_that_was_stopped_goes_on_with_each_row_once(extract, stop, output):
    given(*(("slow:" if 5 < n < 25 else "") + say(n=n) for n in range(30)))
    command = [*processes.GRAMWAY, *COMMAND, "--output", output]
    with processes.process(command, cwd=None, stderr=subprocess.DEVNULL) as child:
        log = Path(f"{output}.resume-wal")
        processes.until(lambda: log.exists() and b'{"n": 3}' in log.read_bytes())
        child.send_signal(signal.SIGSTOP)  # Or it might finish meanwhile.
        assert "Another run is using" in extract("--output", output).stderr
        child.send_signal(stop)
        child.send_signal(signal.SIGCONT)
        assert child.wait() == (130 if stop == signal.SIGINT else -stop)
    if stop == signal.SIGINT:
        assert column("error", output)[-1].startswith("Not done yet")
    result = extract("--output", output)
    earlier, now = map(int, re.findall(r"(?:runs|model): (\d+)", result.stderr))
    assert (earlier >= 3, earlier + now, result.exit_code) == (True, 30, 0)
    assert list(map(int, column("n", output))) == list(range(30))


def test_of_a_changed_input_only_the_new_rows_are_asked(extract):
    given(say(n=1), say(n=2), say(n=3))
    extract("--limit", "2")
    assert column("n") == [1, 2]
    assert "has changed" not in extract().stderr
    given(say(n=3), say(n=9), say(n=1))
    result = extract()
    assert "The input has changed. Rows answered in earlier runs: 2 of 3" in result.stderr
    assert column("n") == [3, 9, 1]


@pytest.mark.parametrize(
    ("change", "what"),
    [
        (lambda: given(say(n=1), schema=shape(n={"type": "number"})), "The schema"),
        (lambda: given(say(n=2)), "Every row of the input"),
        (lambda: ("--column", "id"), "The prompt"),
        (lambda: ("--system", "Be brief."), "The system message"),
        (lambda: ("--model", "other"), "The model"),
    ],
)
def test_answers_to_another_question_are_never_mixed_in(extract, change, what):
    given(say(n=1))
    extract()
    result = extract(*(flags := change() or ()))
    assert (result.exit_code, f"{what} has changed" in result.stderr) == (1, True)
    assert column("n") == [1]
    assert "has changed" not in extract(*flags, "--restart").stderr


def test_no_file_is_replaced_but_its_own_unedited_output(extract):
    given(say(n=1))
    assert "is the input" in extract("--output", "./in.csv", "--overwrite").stderr
    for mine in ("another's file", "the table, corrected"):
        Path("out.jsonl").write_text(mine)
        assert "add --overwrite" in extract("--restart").stderr
        assert Path("out.jsonl").read_text() == mine
        assert extract("--overwrite").exit_code == 0
    Path("o.csv.resume").write_text(mine := "A curriculum vitae. " * 50)
    assert extract("--output", "o.csv").exit_code == 1
    assert Path("o.csv.resume").read_text() == mine


def test_a_resume_file_of_a_later_format_is_refused(extract):
    given(say(n=1))
    extract()
    with closing(sqlite3.connect("out.jsonl.resume")) as database:
        database.execute("PRAGMA user_version = 2")
    assert "has format 2" in extract().stderr


@pytest.mark.parametrize(
    ("file", "content", "flags", "message"),
    [
        ("s.json", '{\n"type": object}', (), "s.json, line 2, column 9: It is malformed"),
        ("s.json", '{"type": "strng"}', (), "#/type"),
        ("in.csv", "id,body\n1,a\n", (), "no column 'text'. Its columns are 'id', 'body'"),
        ("in.csv", "id,kind,body\n1,text,a\n2,image,b\n", (), "which has 'id', 'kind', 'body'"),
        ("in.csv", "id,text\n1,a\n", ("--encoding", "hex"), "no encoding called hex"),
        ("in.csv", "id,text\n", (), "has no rows"),
        ("in.csv", "id,text\n1,a\n2,b,c\n", (), "in.csv, line 3"),
        ("in.csv", 'n,text\n"1,5",a\n', ("--truth",), "line 2: '1,5' in the column 'n' must be"),
        ("m.py", "1 +", ("--schema", "m.py:A"), "Can't import m.py. SyntaxError"),
        ("m.py", "", ("--schema", "m.py:A"), "m.py has no class A"),
        ("m.py", "", ("--slots", "2"), "--slots is for a model in this process"),
    ],
)
def test_a_wrong_start_names_its_cause_and_leaves_no_file(extract, file, content, flags, message):
    given(say(n=1))
    Path(file).write_text(content)
    result = extract(*flags)
    assert (result.exit_code in (1, 2), message in result.stderr) == (True, True), result.stderr
    assert not list(Path().glob("*out*"))


def test_truth_scores_the_columns_that_are_named_as_fields(extract):
    given()
    write_table(Path("in.csv"), ["text", "N"], [[say(n=1), 1], [say(n=2), 3], [say(n=4), ""]])
    assert re.search(r"n .* 50%  1 of 2\n", extract("--truth").stdout)
    assert (column("N"), column("extracted.n")) == (["1", "3", ""], [1, 2, 4])


def truth_of(field):
    table = Table("t", ["text", "known"], lambda: iter(()))
    return Truth(["a=known"], table, fields_of(shape(a=field)), Prompt("{text}", table))


@pytest.mark.parametrize(
    ("field", "value", "known", "is_right"),
    [
        (STRING, "New  York", "new york", True),
        (STRING, "007", "7", False),
        ({"type": "number"}, 12.5, "12.50", True),
        ({"type": "boolean"}, False, "No", True),
        ({"type": "boolean"}, False, "TRUE", False),
        ({"type": "array"}, ["a", "b"], "B; a", True),
        ({"type": "array"}, [{"n": 1}], '[{"n": 2}]', False),
        ({"type": ["integer", "null"]}, None, "null", True),
        ({"format": "date"}, "2026-03-01", "2026-03-01 00:00:00", True),
    ],
)
def test_a_known_value_may_be_spelled_as_people_do(field, value, known, is_right):
    truth = truth_of(field)
    truth.add(Row("", {"known": known}), Answer({"a": value}))
    assert list(truth.report())[1].endswith(f"{is_right:d} of 1")


def test_a_known_date_that_could_be_two_days_is_refused():
    with pytest.raises(SetupError, match="must be a date such as"):
        truth_of({"format": "date"}).known(Row("", {"known": "01/02/2026"}))


def test_the_chart_counts_the_errors_among_the_least_sure():
    truth = truth_of(NUMBER)
    for n in range(100):
        truth.add(
            Row("", {"known": 1}), Answer({"a": int(n not in (0, 7, 15, 90))}, {"/a": n / 100})
        )
    chart = re.findall(r"(\d) of 4  \(confidence up to (.*)\)", "\n".join(truth.report()))
    assert chart == [("1", "0.04"), ("2", "0.09"), ("3", "0.19")]


def test_every_part_of_an_answer_has_a_column_of_its_own_name():
    tree = shape(error=STRING, more=shape(k=NUMBER) | {"additionalProperties": NUMBER})
    tree["properties"]["next"] = {"anyOf": [{"$ref": "#"}, {"type": "null"}]}
    layout = Layout(["Review"], fields_of(tree), 0.8)
    value = {"error": "e", "more": {"k": 1, "z": 2}, "next": {"error": "f"}}
    cells = layout.cells(Row("", {"Review": "r"}), Answer(value, {"/more/z": 0.5, "/error": 0.9}))
    assert dict(zip(layout.columns, cells, strict=True)) == {
        "Review": "r",
        "extracted.error": "e",
        "more.k": 1,
        "more": {"z": 2},
        "next": {"error": "f"},
        "confidence": 0.5,
        "gramway.review": "more",
        "error": None,
    }
    assert [field.name for field in fields_of({"type": "array"})] == ["value"]
