"""The Table tab, on a model that answers "say:TEXT" with TEXT and otherwise guesses."""

import csv
import io
import json

from click.testing import CliRunner
from playwright.sync_api import expect

from gramway.cli import main
from gramway_gateway.playground.table import MAX_ROWS
from tests.support.browsing import (
    button,
    field,
    finished,
    outcome,
    pick,
    reload,
    requests_to,
    run,
    shown,
)
from tests.support.editor import marked, text_of, write

NUMBER = '{"properties": {"n": {"type": "integer"}}, "required": ["n"]}'


def as_csv(*texts, delimiter=","):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([("id", "text"), *enumerate(texts, 1)])
    return file.getvalue()


def table_tab(page, text=None, schema=NUMBER):
    pick(page, "Table")
    write(field(page, "Schema"), schema)
    if text:
        write(field(page, "CSV"), text)
    expect(page.locator("#model")).to_have_value("m")
    return page


def column(page, name):
    return shown(page, f'td[data-column="{name}"]')


def downloaded(page):
    with page.expect_download() as download:
        button(page, "Download CSV").click()
    return download.value.path().read_bytes()


def test_a_file_gives_the_table_that_the_command_gives(visit, scripted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    to = {"properties": {"id": {"enum": ["=1+1", "<b>Köln</b>"]}}, "required": ["id"]}
    schema = json.dumps(
        {"properties": {"id": {"const": 2**70}, "to": to}, "required": ["id", "to"]}
    )
    texts = [f'say:{{"id": {2**70}, "to": {{"id": "{to}"}}}}' for to in ("=1+1", "<b>Köln</b>")]
    given = as_csv(*texts, "", "Größe; schöne\nGrüße", "x" * 5000, delimiter=";")
    (tmp_path / "in.csv").write_bytes(given.encode("cp1252"))
    (tmp_path / "schema.json").write_text(schema)
    command = "extract in.csv --schema schema.json --column text --output out.csv"
    CliRunner().invoke(main, f"{command} --url {scripted.url}")

    page = table_tab(visit(scripted), schema=schema)
    shown(page, "[type=file]").set_input_files("in.csv")
    expect(shown(page, ".csv .verdict")).to_contain_text(
        "5 rows and 2 columns. The file is not UTF-8"
    )
    assert run(page).endswith("2 failed.")
    expect(column(page, "extracted.id").first).to_have_text(str(2**70))
    expect(column(page, "to.id").nth(1)).to_have_text("<b>Köln</b>")
    expect(shown(page, ".failed td")).to_contain_text(["no text to read", "context"])
    assert downloaded(page) == (tmp_path / "out.csv").read_bytes()
    assert b",'=1+1," in downloaded(page)


def test_a_doubtful_cell_is_marked_and_explained_on_a_phone(visit, scripted):
    schema = {"properties": {"a": {"const": 1}, "b": {"enum": [*"uvwxyz"]}}, "required": ["a", "b"]}
    text = as_csv('say:{"a": 1, "b": "u"}', "no script, so it guesses")
    page = table_tab(visit(scripted, 360, 640), text, json.dumps(schema | {"type": "object"}))
    assert run(page) == "2 rows: 1 sure, 1 to review, 0 failed."
    doubtful = shown(page, "td").filter(has=page.get_by_role("img", name="Doubtful"))
    expect(doubtful).to_have_attribute("data-column", "b")
    alternative = shown(page, ".to-review .alternatives li").first
    expect(alternative).to_be_hidden()
    doubtful.tap()
    expect(alternative).to_be_in_viewport()
    shown(page, ".to-review").get_by_role("button").press("Enter")
    expect(alternative).to_be_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_stopped_run_outlasts_a_reload_and_goes_on(visit, scripted):
    slow = f'slow:say:{{"n": {"7" * 15}}}'
    page = table_tab(visit(scripted), as_csv('say:{"n": 1}', slow))
    held = []  # The second row's request gets no reply.
    page.route(
        "**/chat/completions",
        lambda sent: held.append(sent) if "slow:" in sent.request.post_data else sent.continue_(),
    )
    page.keyboard.press("Control+Enter")
    expect(outcome(page)).to_have_text("1 of 2 rows done.")
    expect(page.get_by_role("progressbar", name="Rows done")).to_have_attribute("value", "1")
    button(page, "Stop").click()
    assert finished(page) == "Stopped."
    assert b"Not done yet" in downloaded(page)

    page.unroute_all()
    reload(page)
    expect(outcome(page)).to_contain_text("1 sure, 0 to review, 0 failed, 1 not done")
    expect(page.locator("#model")).to_have_value("m")
    asked = requests_to(page, "chat/completions")
    run(page)
    expect(column(page, "n")).to_have_text(["1", "7" * 15])
    assert [body["messages"][0]["content"] for body in asked] == [slow]

    write(field(page, "Schema"), NUMBER.replace("integer", "whole"))
    assert "whole" in run(page)
    expect(column(page, "n")).to_have_count(2)


def test_a_dropped_file_can_be_undone_and_its_faults_are_named(visit, scripted):
    def drop(text):
        script = """text => {
          const dataTransfer = new DataTransfer();
          dataTransfer.items.add(new File([text], "rows.csv"));
          document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
        }"""
        page.evaluate(script, text)

    page = table_tab(visit(scripted), mine := 'a,b\n1,2\n3,"4')
    verdict = shown(page, ".csv .verdict")
    expect(verdict).to_contain_text("line 3: a cell starts with a quote")
    assert marked(field(page, "CSV")) == '3,"4'
    drop("x" * 300_000)
    expect(verdict).to_contain_text("“rows.csv” was not opened. The CSV is over 250 kB")
    drop(as_csv(*["a longer text"] * (MAX_ROWS + 1)))
    expect(verdict).to_contain_text(f"Only the first {MAX_ROWS} rows are read")
    expect(shown(page, ".csv .hint")).to_contain_text(f"up to {MAX_ROWS} rows")
    expect(shown(page, ".csv select")).to_have_value("text")
    button(page, "Undo").tap()
    assert text_of(field(page, "CSV")) == mine
    expect(button(page, "Undo")).to_be_hidden()


def test_the_example_is_sound_and_rows_wait_for_a_keys_limit(visit, fleet):
    stack, _ = fleet.gateway("--key-concurrency", "1"), fleet.worker()
    pick(page := visit(stack), "Table")
    expect(shown(page, ".verdict")).to_contain_text(["4 rows", "✓"])
    write(field(page, "CSV"), as_csv(*(f'slow:say:{{"n": {n}}}' for n in (1, 2))))
    write(field(page, "Schema"), NUMBER)
    assert run(page) == "2 rows: 2 sure, 0 to review, 0 failed."
