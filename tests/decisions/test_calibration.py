"""The calibration file, and the three commands."""

import gzip
import json
import random

import pytest
from click.testing import CliRunner

from gramway.calibration import Calibration, Fit, group, question_hash
from gramway.cli import main
from gramway.engine.identity import content_hash
from gramway.errors import SetupError
from tests.conftest import Stack
from tests.support import processes
from tests.support.deciding import REFUND, TEAM, TICKET, URGENCY, decision

VERSION_1 = """{"version": 1, "model": "m", "weights": "0123456789abcdef",
"prompt_format_version": 1,
"groups": {"choice.6_10": {"temperature": 1.5, "list_options": false, "examples": 200}}}"""


def gramway(stack, *arguments, input=None):
    arguments = [*map(str, arguments), "--url", stack.url]
    return CliRunner().invoke(main, arguments, input, catch_exceptions=False)


def test_buckets_go_by_the_number_of_options():
    names = [group("choice", count).removeprefix("choice.") for count in (1, 2, 3, 5, 6, 10, 11)]
    assert names == ["2", "2", "3_5", "3_5", "6_10", "6_10", "11"]


def test_a_version_1_file_opens_and_its_weights_hash_stands(tmp_path):
    (path := tmp_path / "c.json").write_bytes(f"\ufeff{VERSION_1}".replace("\n", "\r\n").encode())
    assert Calibration.read(path).groups == {"choice.6_10": Fit(1.5, False, 200)}
    path.write_bytes(b"weights")
    assert content_hash([path], "float32") == "2fcb0eff142c6517"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('{"version": 1', '{"version": 3', "Upgrade"),
        ('{"version": 1', '{"questoins": {}, "version": 2', "questoins"),
        ("1.5", "0", "temperature"),
        ("6_10", "6", "groups"),
        ("}}}", "", r"c.json, line 3, column \d+: .* ends too soon"),
        ('"groups":', '"groups"', "c.json, line 3, column 10"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(tmp_path, old, new, cause):
    (path := tmp_path / "c.json").write_text(VERSION_1.replace(old, new))
    with pytest.raises(SetupError, match=cause):
        Calibration.read(path)


def test_a_version_1_file_may_still_hold_notes(tmp_path):
    (path := tmp_path / "c.json").write_text(VERSION_1.replace('{"', '{"note": 1, "', 1))
    assert Calibration.read(path).groups == {"choice.6_10": Fit(1.5, False, 200)}


def test_a_questions_hash_stands_and_follows_its_words_alone():
    def hashed(question, id="q"):
        return question_hash(decision(questions={id: question}).questions[0])

    reordered = TEAM | {"criteria": dict.fromkeys(reversed(TEAM["criteria"]), "")}
    assert hashed(TEAM) == hashed(reordered, "other") == "380cc43abdc1d83f"
    assert hashed(TEAM) != hashed(TEAM | {"instructions": "Which team?"})
    assert hashed(TEAM | {"instructions": None}) != hashed(TEAM | {"instructions": None}, "other")


def labelled(path, count, seed):
    """The scripted model says what the state tells it to, which is right three times in four."""
    chance, keys, lines = random.Random(seed), ["x", "y", "z"], []
    for row in range(count):
        said = chance.randrange(3)
        labels = {
            "q": f" {keys[(said + (row % 4 == 0)) % 3].upper()}",
            "level": "soon",
            "yes": None,
        }
        questions = {"q": TEAM | {"criteria": dict.fromkeys(keys)}, "level": URGENCY, "yes": REFUND}
        state = f"say:Answer: {keys[said]}{seed}.{row}"
        labels |= {"yes": True} if row < 3 else {}
        lines.append(json.dumps({"state": state, "questions": questions, "labels": labels}))
    data = ("\ufeff" + "\r\n\r\n".join(lines)).encode()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def test_calibrate_mends_an_overconfident_model_and_a_worker_loads_the_file(scripted, tmp_path):
    fit, test = labelled(tmp_path / "fit.jsonl.gz", 24, 1), labelled(tmp_path / "test.jsonl", 12, 2)
    output = tmp_path / "c.json"
    for more, count in (((), "24"), (("--test", test), "12")):
        result = gramway(scripted, "calibrate", fit, "--output", output, *more)
        rows = [line.split() for line in result.stdout.splitlines()]
        at = next(i for i, row in enumerate(rows) if row[:2] == ["choice.3_5", "before"])
        assert rows[at][2:4] == rows[at + 1][1:3] == [count, "75.0%"]
        assert float(rows[at][-1]) == 0.25 > 0.15 > float(rows[at + 1][-1])
        assert "3 examples: left uncalibrated" in result.stdout
        assert "│" in result.stdout
    with (
        processes.redis_server() as (redis, _),
        processes.gateway(redis) as (url, gateway),
        processes.scripted_worker(redis, url, "m", output),
    ):
        answers = Stack(url, gateway).http.post("/v1/systemone", json=TICKET).json()["answers"]
    sources = [answer["temperature_source"] for answer in answers.values()]
    assert sources == ["calibration", "default", "calibration"]
    fitted = Calibration.read(output).groups["choice.3_5"]
    assert answers["team"]["temperature"] == fitted.temperature


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"labels": {"team": "sales"}}, "line 3: The label 'sales' is not an option of 'team'"),
        ({"labels": {"urgency": 3}}, "line 3: The label 3 is not an option"),
        ({"labels": {"tema": "other"}}, "line 3: There is a label for 'tema'"),
        ({"labels": None}, "nothing to fit"),
        ({"labels": {"urgency": 1.0, "team": ""}, "text": "a column"}, "nothing to fit"),
        (
            {"questions": {"q": URGENCY | {"criteria": list("12345")}}, "labels": {"q": 4}},
            'For the text, write "4"',
        ),
        ({"labels": {"team": ["other"]}}, "line 3: The label ['other'] is not an option"),
        ({"questions": {"refund": REFUND | {"critera": {}}, "urgency": URGENCY}}, "`critera`"),
        ({"state": " "}, "line 3: The state is blank"),
        ({}, "nothing to fit"),
    ],
)
def test_calibrate_names_the_line_at_fault(scripted, tmp_path, changes, cause):
    row = TICKET | {"labels": {"refund": "Yes", "urgency": 2}}
    (path := tmp_path / "rows.jsonl").write_text(
        f"{json.dumps(row)}\n\n{json.dumps(row | changes)}"
    )
    result = gramway(scripted, "calibrate", path, "--output", tmp_path / "c.json")
    assert (result.exit_code, cause in result.stderr) == (1, True)
    assert not (tmp_path / "c.json").exists()


def test_a_calibration_belongs_to_the_weights_that_it_was_fitted_on(mixed, tiny, tmp_path):
    rows, output = labelled(tmp_path / "fit.jsonl", 10, 1), tmp_path / "c.json"
    assert "one set of weights" in gramway(mixed, "calibrate", rows).stderr
    pin = "--backend", "llamacpp"
    assert not gramway(mixed, "calibrate", rows, *pin, "--output", output).exit_code
    flags = "--redis", mixed.redis, "--model", str(tiny["dense"]), "--calibration", str(output)
    result = CliRunner().invoke(main, ["worker", *pin, *flags])
    assert (result.exit_code, "The calibration is for both" in result.stderr) == (1, True)


def test_decide_prints_bars_or_json(scripted):
    flags = "--state", "say:Answer: [b]x", "--ask", "Which?\x1b"
    choices = "--choice", "y", "--choice", "[b]x"
    assert gramway(scripted, "decide", *flags, *choices).stdout.splitlines() == [
        "Which? : [b]x (confidence 1.00, temperature 1, uncalibrated)",
        f"  y     {'·' * 30}   0.0%",
        f"  [b]x  {'█' * 30} 100.0%",
    ]
    printed = gramway(scripted, "decide", "-", "--json", input=json.dumps(TICKET, indent=1)).stdout
    assert json.loads(printed) == scripted.http.post("/v1/systemone", json=TICKET).json()
    twice = json.dumps(TICKET).replace("other", "billing")
    assert "repeats" in gramway(scripted, "decide", "-", input=twice).stderr


def test_compare_fails_past_its_tolerance(mixed, scripted, tmp_path):
    (path := tmp_path / "ticket.json").write_text(json.dumps(TICKET, indent=1))
    result = gramway(mixed, "compare", path)
    assert (result.exit_code, "within the tolerance of 0.005" in result.stdout) == (0, True)
    assert {"(llamacpp,", "(mlx,"} <= set(result.stdout.split())
    result = gramway(
        mixed, "compare", path, "--url", scripted.url, "--backend", "scripted", "--backend", "mlx"
    )
    assert (result.exit_code, "past the tolerance" in result.stdout) == (1, True)
    assert "Choose two" in gramway(scripted, "compare", path).stderr


def test_calibrate_spares_its_examples_and_fits_nothing_to_questions_with_one_option(
    scripted, tmp_path
):
    row = {"state": "s", "questions": {"q": TEAM | {"criteria": {"a": None}}}, "labels": {"q": "a"}}
    (path := tmp_path / "rows.json").write_text(text := json.dumps([row] * 12, indent=1))
    assert "is the input" in gramway(scripted, "calibrate", path, "--output", path).stderr
    result = gramway(scripted, "calibrate", path, "--output", tmp_path / "c")
    assert "nothing to fit" in result.stderr
    assert path.read_text() == text
