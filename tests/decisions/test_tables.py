"""`decide` and `calibrate` over tables, and the faults that any command finds in a file."""

import csv
import json
from pathlib import Path

import click
import openpyxl
import pytest
from click.testing import CliRunner

from gramway.calibration import Calibration
from gramway.cli import main
from gramway.cli.decisions.inputs import Inputs
from gramway.cli.decisions.labels import read_labels
from gramway.cli.decisions.rows import read_rows
from gramway.client import loading
from gramway.tables import read_table
from gramway.worker import Settings
from gramway.worker.local import Local
from tests.support.deciding import REFUND, TEAM, TICKET, URGENCY
from tests.support.scripted import Scripted

TOPICS = TEAM | {"multiple": True}
# The scripted model always says what the state tells it to.
ROWS = [[f"say:Answer: {key} {n}", key] for n in range(8) for key in TEAM["criteria"]]


@pytest.fixture
def gramway(scripted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRAMWAY_URL", scripted.url)
    Path("q.json").write_text(json.dumps({"team": TEAM}))
    return lambda line, *more: CliRunner().invoke(
        main, [*line.split(), *more], catch_exceptions=False
    )


def save(name, header, rows):
    if name.endswith(".xlsx"):
        book = openpyxl.Workbook()
        for row in (["Tickets"], [], header, *rows):
            book.active.append(row)
        book.save(name)
    elif name.endswith(".csv"):
        with Path(name).open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, delimiter=";").writerows([header, *rows])
    else:
        lines = (json.dumps(dict(zip(header, row, strict=True))) for row in rows)
        Path(name).write_text("\n".join(lines))


def cells(name):
    return [row.cells for row in read_table(Path(name))]


def test_every_format_gives_the_same_calibration(gramway):
    # Six labels are wrong, so that the model is too sure.
    rows = [[state, "Other"] for state, _ in ROWS[:8]] + ROWS[8:]
    requests = [[state, {"team": TEAM}, {"team": label}] for state, label in rows]
    save("r.jsonl", ["state", "questions", "labels"], requests)
    save("t.csv", ["Text", "Team"], rows)
    save("t.xlsx", ["Body", "Sent to"], rows)
    save("t.jsonl", ["state", "label"], rows)
    written = set()
    for arguments in (
        ["r.jsonl"],
        ["t.csv --questions q.json"],
        ["t.xlsx --questions q.json --label", "team=sent to"],
        ["t.jsonl --questions q.json"],
    ):
        assert not gramway(f"calibrate {arguments[0]}", *arguments[1:]).exit_code
        written.add(Path("calibration.json").read_text())
    assert len(written) == 1
    (fit,) = Calibration.read(Path("calibration.json")).questions.values()
    assert (fit.name, fit.examples) == ("team", 24)


def test_a_bias_mends_a_model_that_always_says_yes_and_needs_no_restart(gramway):
    save("t.csv", ["text", "topics"], [[f"say:Answer: Yes {n}", "billing"] for n in range(20)])
    Path("q.json").write_text(json.dumps({"topics": TOPICS}))
    assert "with a bias" in gramway("calibrate t.csv --questions q.json").stdout
    ask = "decide --questions q.json --state", "say:Answer: Yes"
    assert "topics: billing, technical, other (" in gramway(*ask).stdout
    assert "topics: billing (" in gramway(*ask, "--calibration", "calibration.json").stdout


def test_calibrate_says_when_it_keeps_the_default(gramway):
    save("t.csv", ["text", "team"], [*ROWS, ["unread", ""]])
    result = gramway("calibrate t.csv --questions q.json")
    assert "24 examples: kept the default" in result.stdout
    assert "changes nothing" in result.stdout
    assert "1 row has no label for 'team'. The first is t.csv, line 26." in result.stderr
    found = Calibration.read(Path("calibration.json"))
    assert (found.groups, list(found.questions.values())) == ({}, [None])


@pytest.mark.parametrize("output", ["out.csv", "out.xlsx", "out.jsonl"])
def test_decide_adds_the_answers_to_each_row_and_a_bad_row_fails_alone(gramway, output):
    save("t.csv", ["Text", "Team"], [*ROWS[:2], ["", "other"], ["s" * 5000, "other"], *ROWS[2:]])
    result = gramway(f"decide t.csv --questions q.json --output {output}")
    assert (result.exit_code, "2 of them failed" in result.stderr) == (3, True)
    rows = cells(output)
    shares = [f"team.{key}" for key in TEAM["criteria"]]
    assert list(rows[0]) == ["Text", "Team", "decided.team", *shares, "error"]
    assert ("blank" in rows.pop(2)["error"], "context" in rows.pop(2)["error"]) == (True, True)
    assert [[row["Text"], row["decided.team"]] for row in rows] == ROWS
    assert all(float(row[f"team.{row['Team']}"]) > 0.99 and not row["error"] for row in rows)


def test_a_row_of_columns_or_a_request_gets_the_answers_of_the_api(gramway, scripted):
    request = {"state": "A: x\nb: 7", "questions": TICKET["questions"] | {"all": TOPICS}}
    Path("r.json").write_text(json.dumps(request))
    save("t.xlsx", ["a", "unread", "b"], [["x", "y", 7]])
    answers = scripted.http.post("/v1/systemone", json=request).json()["answers"]
    for arguments in ("r.json", "t.xlsx --questions r.json --column A --column b"):
        assert not gramway(f"decide {arguments} --output out.jsonl").exit_code
        (row,) = cells("out.jsonl")
        assert row["refund.probability"] == answers["refund"]["noul"]
        assert (row["urgency"], row["all"]) == (
            answers["urgency"]["score"],
            answers["all"]["selected"],
        )


def test_a_run_that_stops_leaves_the_output_as_it_was_and_then_goes_on(gramway):
    def decide(last_question, *flags):
        lines = [[state, {"team": TEAM}] for state, _ in ROWS[:2]] + [["a", {"q": last_question}]]
        save("r.jsonl", ["state", "questions"], lines)
        return gramway("decide r.jsonl --output out.csv", *flags)

    Path("out.csv").write_text("earlier")
    result = decide({"type": "choice"})
    assert (result.exit_code, "r.jsonl, line 3" in result.stderr) == (1, True)
    assert Path("out.csv").read_text() == "earlier"
    assert "every row is asked again" in decide({"type": "choice"}, "--temperature", "2").stderr
    result = decide(REFUND, "--temperature", "2")
    assert ("earlier runs: 2 of 3" in result.stderr, "model: 1 " in result.stderr) == (True, True)
    assert [row["team"] for row in cells("out.csv")] == ["billing", "technical", ""]
    assert {path.name for path in Path().iterdir()} == {"r.jsonl", "q.json", "out.csv"}


def test_decide_gives_the_same_table_in_its_own_process(gramway, monkeypatch):
    save("t.csv", ["text", "team"], ROWS[:3])
    gramway("decide t.csv --questions q.json --output there.csv")
    monkeypatch.setenv("GRAMWAY_URL", "not a URL")
    monkeypatch.setattr(loading, "load", lambda *_: Local(Scripted(2, 4096), "m", Settings()))
    assert not gramway("decide t.csv --questions q.json --output here.csv --local").exit_code
    assert cells("here.csv") == cells("there.csv")


def test_decide_reads_a_folder(gramway):
    Path("mail").mkdir()
    for key in "xy":
        Path(f"mail/{key}.txt").write_text(f"say:Answer: {key}")
    gramway("decide mail --ask Which --choice x --choice y --output out.csv")
    assert [(row["file"], row["Which"]) for row in cells("out.csv")] == [
        ("x.txt", "x"),
        ("y.txt", "y"),
    ]


@pytest.mark.parametrize(
    ("question", "label", "keys"),
    [
        *((REFUND, label, ["true"]) for label in (True, "TRUE", " Yes", "y", 1, 1.0, "1.0")),
        *((REFUND, label, []) for label in (None, "", " ")),
        *((URGENCY, label, ["1"]) for label in ("soon", 1, 1.0, "1", "1.0")),
        (TEAM | {"criteria": {"on_hold": None, "open": None}}, "On hold", ["on_hold"]),
        (TEAM | {"criteria": {"1": None, "1.0": None}}, "1.0", ["1.0"]),
        *((TOPICS, label, ["false"] * 3) for label in ([], "None", "[]")),
        *(
            (TOPICS, label, ["true", "true", "false"])
            for label in (
                "Other, billing;",
                "billing|other",
                '["other", "billing"]',
                "['other', 'billing']",
            )
        ),
        (TOPICS | {"criteria": {"a": None, "a, b": None}}, "a, b", ["false", "true"]),
    ],
)
def test_a_label_is_read_as_people_write_it(question, label, keys):
    assert [each.key for each in read_labels({"q": question}, {"q": label})] == keys


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx", "t.jsonl"])
def test_a_number_in_a_table_is_the_level_of_that_name(gramway, name):
    inputs = Inputs(None, "Stars?", [], False, ["1", "2", "3"], [], None, None, None)
    save(name, ["text", "label"], [["a", 1], ["b", 3.0]])
    assert [row.labels[0].key for row in read_rows(Path(name), inputs, [])] == ["0", "2"]
    save(name, ["text", "label"], [["a", 1], ["b", 0]])
    with pytest.raises(click.ClickException, match="which has '1', '2', '3'"):
        read_rows(Path(name), inputs, [])


def test_a_file_of_requests_may_still_give_the_first_level_as_the_text_0(gramway, capsys):
    stars = {"q": URGENCY | {"criteria": list("12345")}}
    labels = "0", "1", 0, "5", "0"
    save("r.jsonl", ["state", "questions", "labels"], [["a", stars, {"q": n}] for n in labels])
    rows = read_rows(Path("r.jsonl"), Inputs(None, None, [], False, [], [], None, None, None), [])
    assert [row.labels[0].key for row in rows] == ["0", "0", "0", "4", "0"]
    assert capsys.readouterr().err.count("No level of 'q' is called '0'") == 1


ROW = json.dumps(TICKET | {"labels": {"refund": True}})
CHAT = '{"messages": [{"role": "user", "content": "say:1"}], "%s": {"type": "integer"}}'
BENCH = "bench URL --workloads f"


@pytest.mark.parametrize(
    ("command", "text", "cause"),
    [
        ("calibrate f", f"{ROW}\n{ROW.replace('labels', 'label')}", "f, line 2: There is no key"),
        ("calibrate f", ROW.replace("labels", "Lables"), "Did you mean 'labels'?"),
        ("calibrate f", f"{ROW}\n\n{ROW[:-1]}\n{ROW}", "f, line 3, column"),
        ("calibrate f", f"{ROW[:-1]}\n{ROW}", "f, line 1, column"),
        ("calibrate f", f"[\n{ROW},\n{ROW}\n{ROW}\n]", "f, line 4, column 1"),
        ("calibrate f", '{"text": "a"}', "give --questions or --ask"),
        ("calibrate f --questions q.json", "text,teams\na,b", "Say with --label"),
        ("calibrate f --questions q.json --label x", "text,team\na,b", "no column 'x'"),
        ("calibrate f --questions q.json", "a,b,team\n1,2,other", "Say with --column"),
        ("calibrate f --questions q.json --column team", "a,team\n1,other", "holds labels"),
        ("calibrate f --questions q.json", "text,team\na,other\nb,sales", "f, line 3: The label"),
        ("decide f", '{\n "state": "s",\n "questions": {,}\n}', "f, line 3, column 16"),
        ("decide f --temperature 0", ROW, "--temperature is a number above 0"),
        ("decide f", f"{ROW}\n{ROW}", "Give --output"),
        ("decide f --local", ROW, "Give --local with --output"),
        ("decide f --output o.csv --slots 2", ROW, "--slots is for a model in this process"),
        ("decide f --output f", ROW, "f is the input"),
        ("decide f --output o.csv", ROW.replace("criteria", "options"), "`options`"),
        ("decide --state s --questions f", '{\n"a": {}\n"b": {}}', "f, line 3, column 1"),
        ("decide --state s --questions f", json.dumps(REFUND), "give each question a name"),
        ("decide --state s --ask q --calibration f", '{\n"version" 2}', "f, line 2, column 11"),
        ("check f --kind schema", '{\n"type" 1}', "f: The constraint is invalid at line 2"),
        (
            "check f --kind grammar",
            'root ::= a\na ::= "b" )',
            "f: The constraint is invalid at line 2",
        ),
        (BENCH, CHAT % "json_schema", "Did you mean 'schema'?"),
        (BENCH, CHAT % "response_format", "Did you mean 'schema'?"),
        (BENCH, f"{CHAT % 'schema'}\n{CHAT % 'schema'},", "f, line 2, column"),
    ],
)
def test_a_fault_in_a_file_is_named(gramway, scripted, command, text, cause):
    Path("f").write_text(text)
    result = gramway(command.replace("URL", scripted.url))
    assert (bool(result.exit_code), cause in result.stderr) == (True, True), result.stderr


@pytest.mark.parametrize(
    ("name", "text", "warning"),
    [
        ("f", ROW.replace("labels", "weight"), "Did you mean 'weights'?"),
        ("f", ROW.replace("labels", "label"), "Did you mean 'labels'?"),
        ("f", ROW.replace('"questions": ', '"questions":\n'), ""),
        ("from.csv.json", ROW, ""),
    ],
)
def test_an_odd_file_that_holds_a_request_is_answered(gramway, name, text, warning):
    Path(name).write_text(text)
    result = gramway(f"decide {name}")
    assert (result.exit_code, "refund: " in result.stdout) == (0, True)
    assert warning in result.stderr


def test_a_key_that_is_not_used_gets_one_warning(gramway, scripted):
    Path("f").write_text("\n".join([CHAT % "source"] * 2))
    result = gramway(BENCH.replace("URL", scripted.url))
    assert (result.exit_code, result.stderr.count("The key 'source' is not used")) == (0, 1)
