"""Images and PDFs in the commands. With no script, the scripted model's answer is noise that is
seeded by all that it has read, so two answers are equal only if it read the same."""

import base64
import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from PIL import Image

from gramway import attachments
from gramway.cli import main
from gramway.client import loading
from gramway.limits import RequestLimits
from gramway.tables import read_table, write_table
from gramway.worker import Settings
from gramway.worker.local import Local
from tests.support.deciding import TEAM
from tests.support.scripted import Scripted

SCHEMA = {
    "type": "object",
    "properties": {"code": {"type": "string", "pattern": "^[a-z]{8}$"}},
    "required": ["code"],
}
EXTRACT = "extract --schema s.json --output out.jsonl"


@pytest.fixture
def gramway(scripted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRAMWAY_URL", scripted.url)
    Path("s.json").write_text(json.dumps(SCHEMA))
    Path("q.json").write_text(json.dumps({"team": TEAM}))
    Path("scans").mkdir()
    return lambda line, *more: CliRunner().invoke(
        main, [*line.split(), *more], catch_exceptions=False
    )


def draw(name, colour="red", format=None):
    """Two tiles wide, and not blank."""
    image = Image.new("RGB", (600, 40), colour)
    image.paste("black", (0, 0, 8, 8))
    image.save(name, format)
    return name


def url(name):
    return f"data:;base64,{base64.b64encode(Path(name).read_bytes()).decode()}"


def part(name, **detail):
    if name.endswith(".pdf"):
        return {"type": "file", "file": {"file_data": url(name), "filename": Path(name).name}}
    return {"type": "image_url", "image_url": {"url": url(name), **detail}}


def code(scripted, *content):
    """What OpenAI's SDK gets for these parts."""
    parts = [{"type": "text", "text": each} if isinstance(each, str) else each for each in content]
    extra = {"json_schema": SCHEMA, "schema_in_prompt": True}
    reply = scripted.chat(parts, extra=extra, temperature=0)
    return json.loads(reply.choices[0].message.content)["code"]


def column(name):
    return [row.cells[name] for row in read_table(Path("out.jsonl"))]


def test_generate_sends_the_parts_that_the_sdk_would(gramway, scripted):
    command = "generate What? --temperature 0 --regex [a-z]{9}"
    both = gramway(f"{command} --file {draw('a.pdf')} --image {draw('b.png', 'blue')}").stdout
    low = gramway(f"{command} --image b.png --detail LOW").stdout
    for printed, parts in (
        (both, [part("a.pdf"), part("b.png")]),
        (low, [part("b.png", detail="low")]),
    ):
        content = [*parts, {"type": "text", "text": "What?"}]
        reply = scripted.chat(content, extra={"regex": "[a-z]{9}"}, temperature=0)
        assert printed == reply.choices[0].message.content + "\n"
    assert low != gramway(f"{command} --image b.png").stdout


@pytest.mark.parametrize("command", ["generate What?", "decide --ask Red?"])
def test_a_file_that_is_refused_is_named(gramway, command):
    Path("cut.png").write_bytes(Path(draw("a.png")).read_bytes()[:60])
    for name, words in (("cut.png", "cut.png is "), ("s.json", "s.json is not a PNG")):
        result = gramway(f"{command} --image a.png --image {name}")
        assert (result.exit_code, words in result.stderr) == (1, True), result.stderr


def test_a_folder_may_mix_texts_images_and_pdfs_and_a_bad_file_fails_alone(gramway, scripted):
    good = [draw(f"scans/{name}") for name in ("a.PNG", "b.jpg", "c.webp", "d.pdf")]
    good.append(draw("scans/e", "blue", "PNG"))
    Path("scans/f.txt").write_text("A letter.")
    Path("scans/g.png").write_bytes(Path(good[0]).read_bytes()[:60])
    Path("scans/h.pdf").write_text("<html>Please sign in.</html>")
    Path("scans/i.jpg").touch()
    over_body = RequestLimits().max_body_bytes
    for name, size in (("j.png", over_body), ("k.png", attachments.MOST_BYTES + 1)):
        os.truncate(draw(f"scans/{name}"), size)
    draw("scans/l.tiff")
    result = gramway(f"{EXTRACT} scans")
    assert (result.exit_code, "skipped (1): 'l.tiff'" in result.stderr) == (3, True)
    expected = [code(scripted, part(name)) for name in good] + [code(scripted, "A letter.")]
    assert column("code") == [*expected, *[None] * 5]
    causes = "The file is ", "h.pdf is not a PNG", "i.jpg is empty", "max-body-bytes", "over 64 MiB"
    for cause, error in zip(causes, column("error")[6:], strict=True):
        assert cause in error


def test_a_model_that_cannot_see_fails_only_the_rows_that_need_it(gramway, monkeypatch):
    (blind := Scripted(2, 4096)).vision = None
    monkeypatch.setattr(loading, "load", lambda *_: Local(blind, "m", Settings()))
    monkeypatch.delenv("GRAMWAY_URL")
    draw("scans/a.pdf")
    Path("scans/b.txt").write_text("A letter.")
    assert gramway(f"{EXTRACT} scans").exit_code == 3
    scan, letter = column("error")
    assert ("can't see the file (page 1" in scan, letter) == (True, None), scan


def test_only_a_file_that_has_changed_is_read_again(gramway, scripted):
    for name, colour in (("a", "red"), ("b", "green"), ("c", "blue")):
        draw(f"scans/{name}.png", colour)
    Path("scans/d.txt").write_text("A letter.")
    gramway(f"{EXTRACT} scans")
    Path("scans/a.png").rename("scans/e.png")
    draw("scans/b.png", "yellow")
    assert (
        "has changed. Rows answered in earlier runs: 3 of 4" in gramway(f"{EXTRACT} scans").stderr
    )
    assert column("code")[0] == code(scripted, part("scans/b.png"))
    assert "earlier runs: 1 of 4" in gramway(f"{EXTRACT} scans --detail low").stderr
    assert column("code")[0] == code(scripted, part("scans/b.png", detail="low"))


def test_a_prompt_with_no_column_is_about_each_file(gramway, scripted):
    draw("scans/a.png")
    Path("scans/b.txt").write_text("A letter.")
    gramway(f"{EXTRACT} scans --prompt Read:")
    wanted = code(scripted, part("scans/a.png"), "Read:"), code(scripted, "Read:\n\nA letter.")
    assert column("code") == list(wanted)


def test_a_column_may_name_files_from_the_tables_folder(gramway, scripted):
    Path("scans/May").mkdir()
    image = part(draw("scans/May/a.png"))
    names = "May/a.png", "May\\a.png", str(Path("scans/May/a.png").resolve()), "", "b.png", "May"
    write_table(Path("scans/t.csv"), ["Scan", "note"], [[name, "Paid."] for name in names])
    assert "give it as --file-column" in gramway(f"{EXTRACT} scans/t.csv --column scan").stderr
    result = gramway(f"{EXTRACT} scans/t.csv --file-column scan --restart")
    assert column("code") == [code(scripted, image)] * 3 + [None] * 3
    assert "2 failed, 1 empty" in result.stdout
    assert column("error")[4] == "Can't read scans/b.png: No such file or directory."
    gramway(f"{EXTRACT} scans/t.csv --file-column scan --column note --restart")
    assert column("code")[2:4] == [code(scripted, image, "Paid."), code(scripted, "Paid.")]


def test_the_answer_about_one_file_is_printed(gramway, scripted):
    result = gramway(f"extract {draw('a.png')} --schema s.json")
    assert json.loads(result.stdout) == {"code": code(scripted, part("a.png"))}
    assert "not sure: code" in result.stderr
    assert "Give --output" in gramway("extract scans --schema s.json").stderr
    Path("a.png").write_text("No picture.")
    assert gramway("extract a.png --schema s.json").exit_code == 1


def test_decide_asks_about_a_file_alone_or_in_a_table(gramway, scripted):
    def share(state, *names):
        body = {"state": state, "images": list(map(url, names)), "questions": {"team": TEAM}}
        return scripted.http.post("/v1/systemone", json=body).json()["answers"]["team"]

    def printed(arguments):
        result = gramway(f"decide --questions q.json --json {arguments}")
        return json.loads(result.stdout)["answers"]["team"]

    a, b = draw("scans/a.png"), draw("scans/b.pdf", "blue")
    assert printed(a) == printed(f"--image {a}") == share(None, a) != share(None, b)
    assert printed(f"--image {a} --file {b} --state Paid.") == share("Paid.", a, b)
    Path("scans/c.png").write_bytes(Path(a).read_bytes()[:60])
    assert gramway("decide scans --questions q.json --output out.jsonl").exit_code == 3
    expected = [share(None, name)["probabilities"]["other"] for name in (a, b)]
    assert column("team.other") == [*expected, None]


def test_calibrate_reads_the_files_that_a_column_names(gramway):
    rows = [[draw(f"{n}.png", (20 * n, 0, 0)), "other"] for n in range(10)]
    write_table(Path("t.csv"), ["scan", "team"], rows)
    result = gramway("calibrate t.csv --questions q.json --file-column scan --detail low")
    assert (result.exit_code, "10 examples" in result.stdout) == (0, True), result.stderr
    Path("3.png").unlink()
    result = gramway("calibrate t.csv --questions q.json --file-column scan")
    assert "t.csv, line 5: Can't read 3.png" in result.stderr
