"""The playground never loses the user's work."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.attachments import picture
from tests.support.browsing import (
    ask,
    box,
    button,
    editor,
    finished,
    outcome,
    pick,
    reload,
    requests_to,
    run,
    settings,
    shown,
)
from tests.support.calling import BOTH, FLAT
from tests.support.editor import text_of, write

FILL_STORAGE = """
  for (let size = 2 ** 22; size >= 1; size /= 2) {
    try { for (;;) localStorage.setItem(`${size}.${localStorage.length}`, "x".repeat(size)); }
    catch {}
  }"""
BLOCK_STORAGE = """
  for (const name of ["localStorage", "sessionStorage", "indexedDB"])
    Object.defineProperty(window, name, { get() { throw new DOMException("", "SecurityError"); } });
"""


def work(page):
    return box(page, "Prompt").input_value(), text_of(editor(page))


def start_from(page):
    return page.get_by_role("combobox", name="Start from")


def drafts(page):
    return start_from(page).locator("option", has_text="Draft")


def test_work_is_still_there_after_a_reload_and_after_the_api_reference(visit, scripted):
    ask(page := visit(scripted), "My prompt", "Regex", "mine+")
    settings(page).get_by_label("Temperature").fill("0.5")
    file = {"name": "red.png", "mimeType": "image/png", "buffer": picture()}
    shown(page, "[type=file]").set_input_files(file)
    expect(button(page, "Remove red.png")).to_be_visible()
    pick(page, "Tools")
    write(editor(page), "[1]")
    pick(page, "Decide")
    box(page, "Text to decide about").fill("My state")
    button(page, "Remove question 2").click()
    box(page, "Options").fill("mine\nyours")

    def there_and_back():
        page.get_by_role("link", name="API reference").click()
        page.wait_for_url("**/docs")
        page.go_back()

    for leave in (page.reload, there_and_back):
        leave()
        expect(box(page, "Text to decide about")).to_have_value("My state")
        expect(box(page, "Question")).to_have_count(2)
        expect(box(page, "Options")).to_have_value("mine\nyours")
        pick(page, "Tools")
        assert text_of(editor(page)) == "[1]"
        pick(page, "Generate")
        assert work(page) == ("My prompt", "mine+")
        expect(page.get_by_role("radio", name="Regex")).to_be_checked()
        expect(shown(page, "[name=temperature]")).to_have_value("0.5")
        expect(button(page, "Remove red.png")).to_be_visible()
        pick(page, "Decide")


def test_each_tabs_last_result_is_still_there_and_a_conversation_goes_on(visit, scripted):
    def result():
        return shown(page, ".output, .below, .figures").all_text_contents()

    ask(page := visit(scripted), "hi", "Regex", "[xy]é")
    pick(page, "Tools")
    box(page, "Prompt").fill(BOTH)
    write(editor(page), json.dumps(FLAT))
    results = {}
    for tab in ("Tools", "Decide", "Table", "Generate"):
        pick(page, tab)
        run(page)
        if tab == "Tools":
            box(page, "Result of lock").fill("say:Locked")
            page.keyboard.press("Control+Enter")
            assert "in words" in finished(page)
        results[tab] = result()
    reload(page)
    for tab, before in results.items():
        pick(page, tab)
        expect(outcome(page)).to_contain_text("From your last run.")
        assert result() == before
    page.locator(".answer .chosen").first.tap()
    expect(page.locator(".about-token")).to_contain_text("Also possible")

    pick(page, "Tools")
    expect(box(page, "Result of lock")).to_have_value("say:Locked")
    sent = requests_to(page, "/chat/completions")
    box(page, "Result of lock").fill("say:Again")
    button(page, "Send the result").click()
    expect(page.locator(".turn .words")).to_have_text(["", "Again"])
    assert [message["role"] for message in sent[0]["messages"]] == ["user", "assistant", "tool"]


def test_own_work_can_be_had_back_after_trying_examples_and_kinds(visit, scripted):
    example = work(page := visit(scripted))
    ask(page, "My prompt", "JSON Schema", '{"const": 1}')
    pick(page, "Grammar")
    write(editor(page), "root ::= mine")
    pick(page, "JSON Schema")
    assert work(page) == ("My prompt", '{"const": 1}')
    start_from(page).press("ArrowDown")
    assert work(page) == example
    start_from(page).press("ArrowUp")
    assert work(page) == ("My prompt", '{"const": 1}')

    start_from(page).select_option("Date (regex)")
    box(page, "Prompt").fill("Another")  # Editing an example doesn't replace the first draft.
    page.reload()
    expect(drafts(page)).to_have_text(["Draft 2: Another", "Draft 1: My prompt"])
    start_from(page).select_option("Draft 1: My prompt")
    pick(page, "Grammar")
    assert work(page) == ("My prompt", "root ::= mine")


def test_looking_around_makes_no_draft_and_deleting_one_can_be_undone(visit, scripted):
    pick(page := visit(scripted), "Choices")
    start_from(page).press("ArrowUp")
    settings(page).get_by_label("Max tokens").fill("9")
    expect(drafts(page)).to_have_count(0)
    box(page, "Prompt").fill("Mine")
    button(page, "Delete this draft").click()
    expect(drafts(page)).to_have_count(0)
    button(page, "Undo").click()
    page.reload()
    expect(box(page, "Prompt")).to_have_value("Mine")
    button(page, "Delete this draft").click()
    page.reload()
    expect(drafts(page)).to_have_count(0)


def test_two_browser_tabs_that_edit_one_draft_each_keep_their_own(visit, scripted):
    box(first := visit(scripted), "Prompt").fill("Shared")
    expect(box(second := visit(scripted), "Prompt")).to_have_value("Shared")
    box(second, "Prompt").fill("Second")
    expect(drafts(first)).to_have_text(["Draft 1: Second"])
    box(first, "Prompt").fill("First")
    for page, prompt in ((first, "First"), (second, "Second")):
        page.reload()
        expect(box(page, "Prompt")).to_have_value(prompt)
        expect(drafts(page)).to_have_text(["Draft 2: First", "Draft 1: Second"])


def test_damaged_storage_does_not_break_the_page(visit, scripted):
    settings(page := visit(scripted)).get_by_label("Thinking").select_option("Off")
    box(page, "Prompt").fill("Mine")
    pick(page, "Decide")
    box(page, "Options").fill("mine")
    odd = '{"number": 1, "work": {"kind": "toString", "prompt": 1, "questions": [{"type": "x"}]}}'
    damage = """([text, part]) => [localStorage, sessionStorage].forEach((area) =>
      Object.keys(area).filter((key) => key.includes(part)).forEach((key) => area[key] = text))"""
    spoil = "import('./playground/database.js').then((db) => db.keep('generate.result', 1))"
    assert page.evaluate(spoil)
    for text, part in ((odd, ".draft."), ('{"cut', ".draft."), ("null", ""), ('"constructor"', "")):
        page.evaluate(damage, [text, part])
        page.reload()
        pick(page, "Generate")
        ask(page, "say:a", "Regex", "a|b")
        assert run(page).startswith("✓ Valid")


@pytest.mark.parametrize("before", [FILL_STORAGE, BLOCK_STORAGE], ids=["full", "blocked"])
def test_without_storage_it_says_so_and_keeps_drafts_while_it_is_open(visit, scripted, before):
    ask(page := visit(scripted, before=before), "say:a", "Regex", "a|b")
    expect(shown(page, ".drafts")).to_contain_text("can't be saved")
    start_from(page).press("ArrowDown")
    start_from(page).select_option("Draft 1: say:a")
    assert work(page) == ("say:a", "a|b")
    assert run(page).startswith("✓ Valid")
