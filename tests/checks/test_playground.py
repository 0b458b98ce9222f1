"""Headless Chromium drives the playground. SCREENSHOTS names a folder to keep pictures in."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import processes

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert program, "Install Chromium, or name it or Chrome in CHROMIUM."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module", autouse=True)
def before_the_browser(scripted):
    """Playwright keeps an event loop on this thread, and installing Redis needs its own."""


@pytest.fixture
def visit(browser, request, tmp_path):
    """Opens a stack's playground. A script's fault, or a request to any other host, fails."""
    context, faults = browser.new_context(permissions=["clipboard-read", "clipboard-write"]), []
    page = context.new_page()
    page.on("pageerror", faults.append)
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))

    def open(stack, width=1280):
        page.on("request", lambda sent: sent.url.startswith(stack.url) or faults.append(sent.url))
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(stack.url)
        return page

    yield open
    name = re.sub(r"\W", "_", request.node.name)[:100]
    page.screenshot(
        path=Path(os.environ.get("SCREENSHOTS", tmp_path), f"{name}.png"), full_page=True
    )
    context.close()
    assert faults == []


def pick(page, name):
    page.get_by_role("radiogroup").get_by_text(name, exact=True).click()


def run(page):
    """Returns the outcome."""
    page.keyboard.press("Control+Enter")
    result = page.locator(".view:not([hidden]) .result")
    expect(result).to_have_attribute("aria-busy", "false")
    return result.locator(".outcome").text_content()


def ask(page, prompt, kind, constraint):
    pick(page, kind)
    page.get_by_label("Prompt").fill(prompt)
    page.get_by_label("Constraint", exact=True).fill(constraint)


def copied(page, language):
    page.get_by_role("button", name=f"Copy as {language}").click()
    expect(page.get_by_role("dialog")).to_contain_text("Copied")
    page.keyboard.press("Escape")
    return page.evaluate("navigator.clipboard.readText()")


def test_an_answer_streams_with_forced_and_chosen_text_apart(visit, real):
    page = visit(real)
    expect(page.locator("#verdict")).to_contain_text("Wholly enforced")
    assert run(page).startswith("✓ Valid")
    assert "order_id" in json.loads(page.text_content("#answer"))
    forced, chosen = (
        page.locator(f"#answer .{kind}").all_text_contents() for kind in ("forced", "chosen")
    )
    assert "wants_refund" in "".join(forced)
    assert "wants_refund" not in "".join(chosen)
    names, values = (page.locator(f"#generate {tag}").all_text_contents() for tag in ("dt", "dd"))
    figures = dict(zip(names, values, strict=True))
    assert int(figures["Tokens"]) == len(forced) + len(chosen)
    assert re.fullmatch(r"[\d.]+ m?s", figures["First token"])


def test_every_example_compiles_and_edits_outlast_a_change_of_kind(visit, scripted):
    page = visit(scripted)
    for kind in ("Grammar", "Regex", "JSON Schema"):
        pick(page, kind)
        examples = page.locator("#generate").get_by_label("Example")
        for name in examples.locator("option").all_text_contents():
            examples.select_option(name)
            expect(page.locator("#verdict")).to_contain_text("Wholly enforced")
    page.fill("#constraint", '{"multipleOf": 100003}')
    pick(page, "Regex")
    pick(page, "JSON Schema")
    expect(page.locator("#verdict")).to_contain_text("at the end, not in the mask: #/multipleOf")


@pytest.mark.parametrize(
    ("kind", "text", "before", "marked"),
    [
        ("JSON Schema", '{"title": "é🐢",\n "type": oops}', '{"title": "é🐢",\n "type": ', "oops"),
        (
            "JSON Schema",
            '{"anyOf": [{}, {"a/b": {}, "type": 1}]}',
            '{"anyOf": [{}, {"a/b": {}, ',
            '"type"',
        ),
        (
            "JSON Schema",
            '{"properties": {"a/b": {"pattern": "("}}}',
            '{"properties": {"a/b": {',
            '"pattern"',
        ),
        ("Grammar", 'root ::= a\na ::= "🐢" missing', 'root ::= a\na ::= "🐢" ', "missing"),
    ],
    ids=["syntax", "item", "escaped", "grammar"],
)
def test_an_error_is_marked_in_place(visit, scripted, kind, text, before, marked):
    ask(page := visit(scripted), "hi", kind, text)
    expect(page.locator(".editor mark")).to_have_text(marked)
    assert page.locator(".editor mark").evaluate("mark => mark.previousSibling.data") == before
    assert page.text_content("#verdict").startswith(f"{run(page)} Go to line")
    page.get_by_role("button", name=f"Go to line {len(before.splitlines())}").click()
    page.keyboard.type("here")
    assert page.input_value("#constraint").startswith(f"{before}here")


def test_a_misspelt_keyword_gets_no_tick_and_an_edit_takes_the_last_one_away(visit, fleet):
    stack, _ = fleet.gateway("--key-concurrency", "1"), fleet.worker()
    expect((page := visit(stack)).locator("#verdict")).to_contain_text("Wholly enforced")
    ask(page, "say:1", "JSON Schema", '{"type": "integer", "maximun": 0}')
    assert run(page).startswith("✓ Valid")
    expect(page.locator("#verdict")).to_contain_text("Unknown, and so ignored: #/maximun")
    page.fill("#constraint", '{"type": "integer", "maximum": 0}')
    expect(page.locator("#generate .outcome")).to_be_hidden()


def test_an_empty_constraint_is_never_run_as_none(visit, scripted):
    page = visit(scripted)
    for kind, text in (("Grammar", ""), ("JSON Schema", ""), ("JSON Schema", "null")):
        ask(page, "say:a", kind, text)
        assert "invalid" in run(page)


def test_the_models_text_stays_text(visit, scripted):
    text = "<img src=x onerror=alert(1)><b>é🐢</b>"
    ask(page := visit(scripted), f"say:{text}", "Regex", ".*")
    run(page)
    assert page.text_content("#answer") == text
    assert page.locator("#answer :not(span)").count() == 0


def test_a_cut_or_failed_answer_is_not_called_valid(visit, scripted):
    ask(page := visit(scripted), "crash:", "Regex", "[ab]")
    assert "failed" in run(page)
    ask(page, "hi", "Regex", "[ab]{500}")
    page.get_by_label("Max tokens").fill("3")
    assert run(page).startswith("Cut short")


def test_it_works_by_keyboard_and_shows_the_fleet_as_it_works(visit, scripted):
    keys = (page := visit(scripted)).keyboard
    expect(page.locator(".queue")).to_have_text("0 running · 0 waiting")
    for key in ("Tab", "Tab", "Tab", "Tab", "ArrowRight", "ArrowRight", "Tab"):
        keys.press(key)
    for text in ("slow:", "[a-z]{4000}", "0", "4000"):
        keys.press("Tab")
        keys.press("Control+A")
        keys.type(text)
    keys.press("Tab")
    keys.press("Enter")
    expect(page.locator("#answer")).to_have_text(re.compile("[a-z]{5}"))
    expect(page.locator(".worker")).to_contain_text("Slots: 1 of 2")
    with scripted.chat("slow:", stream=True), scripted.chat("slow:", stream=True):
        expect(page.locator(".queue")).to_have_text("2 running · 1 waiting")
    keys.press("Escape")
    expect(page.locator("#generate .outcome")).to_have_text("Stopped.")
    expect(page.locator(".queue")).to_have_text("0 running · 0 waiting")


def test_a_decision_has_a_bar_for_each_option(visit, real):
    pick(page := visit(real), "Decide")
    run(page)
    rows = page.locator("#decision article").first.locator(".option")
    shares = {row.locator("span").first.text_content(): row for row in rows.all()}
    assert list(shares) == ["billing", "technical", "other"]
    percents = [float(row.locator("span").last.text_content()[:-1]) for row in shares.values()]
    widths = [row.locator(".bar div").bounding_box()["width"] for row in shares.values()]
    assert sum(percents) == pytest.approx(100, abs=0.2)
    assert [100 * width / sum(widths) for width in widths] == pytest.approx(percents, abs=0.5)
    assert page.locator("#decision .option").count() == 8


def test_a_questions_error_is_shown_under_it(visit, scripted):
    pick(page := visit(scripted), "Decide")
    page.get_by_role("button", name="Remove this question").first.click()
    page.get_by_role("button", name="Add a question").click()
    page.keyboard.type("Which?")
    page.get_by_label("Options").last.fill("same\n\nSame")
    run(page)
    errors = page.locator(".question .error").all_text_contents()
    assert [bool(error) for error in errors] == [False, False, True]


def test_it_takes_a_key_and_copies_code_that_runs_without_holding_it(visit, fleet):
    stack, _ = fleet.gateway("--api-key", key := "sk-secret", key=key), fleet.worker()
    page = visit(stack)
    expect(page.get_by_role("alert")).to_contain_text("needs an API key")
    page.get_by_label("API key").fill(f" {key} ")
    page.reload()
    expect(page.locator("#verdict")).to_contain_text("Wholly enforced")
    expect(page.locator("#notice")).to_be_hidden()

    def output(language):
        code = copied(page, language)
        assert key not in code
        program = "sh" if language == "curl" else sys.executable
        return processes.run(program, "-c", code, env=os.environ | {"GRAMWAY_API_KEY": key})

    value = ["it's $HOME `x` \\ \" true / 🐢", None, True, 12345678901234567890123]
    ask(page, "Don't $stop.", "JSON Schema", json.dumps({"const": value}).replace("/", "\\/"))
    assert json.loads(json.loads(output("curl"))["choices"][0]["message"]["content"]) == value
    assert json.loads(output("Python")) == value
    pick(page, "Decide")
    assert list(json.loads(output("curl"))["answers"]) == ["q1", "q2", "q3"]
    assert "billing" in output("Python")


@pytest.mark.parametrize("view", ["Generate", "Decide"])
def test_nothing_overflows_a_narrow_screen(visit, real, view):
    pick(page := visit(real, width=320), view)
    run(page)
    expect(page.locator(".worker")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    output = page.locator(".view:not([hidden]) .output")
    assert output.evaluate("box => box.scrollHeight - box.clientHeight") == 0


def test_its_files_are_never_stale_and_may_load_nothing_from_elsewhere(scripted):
    for path in ("/", "/playground/main.js", "/playground/icon.svg"):
        headers = scripted.http.get(path).raise_for_status().headers
        assert headers["cache-control"] == "no-cache"
        assert headers["content-security-policy"].startswith("default-src 'self';")
    assert scripted.http.get("/playground/__init__.py").json()["error"]["code"] == "not_found"
