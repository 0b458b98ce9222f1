"""The code editor, as a user's keys and fingers reach it."""

from playwright.sync_api import expect

from tests.support.browsing import ask, editor, finished, pick, verdict
from tests.support.editor import marked, text_of, write


def test_the_keyboard_can_edit_undo_run_and_leave(visit, scripted):
    ask(page := visit(scripted), "say:ab", "Regex", "a")
    page.keyboard.type("(b)")
    assert text_of(editor(page)) == "a(b)"
    page.keyboard.press("Control+Enter")
    assert finished(page).startswith("✓")
    assert text_of(editor(page)) == "a(b)"
    write(editor(page), "a slip")
    page.keyboard.press("ControlOrMeta+z")
    for key in ("Tab", "Shift+Tab"):
        editor(page).locator("textarea").press(key)
        expect(editor(page).locator("textarea")).not_to_be_focused()
    assert text_of(editor(page)) == "a(b)"


def test_a_schema_that_is_typed_over_the_selection_replaces_it(visit, scripted):
    page, schema = visit(scripted), '{"properties": {"n": {"enum": ["a", "b"]}}}'
    editor(page).locator("textarea").press("ControlOrMeta+a")
    page.keyboard.type(schema)
    assert text_of(editor(page)) == schema


def test_lines_are_numbered_and_that_of_an_error_is_flagged(visit, scripted):
    pick(page := visit(scripted), "Grammar")
    write(editor(page), 'root ::= a\r\n\r\na ::= "🐢" missing')
    expect(editor(page).locator(".ace_gutter-cell")).to_have_text(["1", "2", "3"])
    expect(editor(page).locator(".code-error-line")).to_have_text("3")
    expect(editor(page).locator(".code-error")).to_be_visible()
    assert marked(editor(page)) == "missing"
    write(editor(page), 'root ::= "a"')
    expect(verdict(page)).to_contain_text("✓")
    expect(editor(page).locator(".code-error, .code-error-line")).to_have_count(0)


def test_a_finger_places_the_cursor(visit, scripted):
    pick(page := visit(scripted, 360, 640), "Regex")
    write(editor(page), "a\nb")
    editor(page).locator("textarea").blur()
    editor(page).tap(position={"x": 200, "y": 18})
    expect(editor(page).locator("textarea")).to_be_focused()
    page.keyboard.insert_text("é")
    assert text_of(editor(page)) == "aé\nb"
