"""Running and stopping in the playground, with keys, several models, and workers that die."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support import processes
from tests.support.browsing import (
    FITS,
    ask,
    box,
    button,
    copy_and_run,
    editor,
    finished,
    outcome,
    pick,
    requests_to,
    run,
    shown,
    verdict,
)
from tests.support.editor import write

BEGUN = re.compile(".{5}")
ENDLESS = "slow:", "Regex", "[a-z]{4000}"


def test_a_small_window_follows_the_stream_to_its_end_and_the_verdict(visit, scripted):
    page = visit(scripted, 360, 640)
    ask(page, "slow:", "Regex", r"([a-z]\n){60}")
    button(page, "Run").tap()
    expect(page.locator(".answer")).to_have_text(re.compile(r"(\w\s+){30}"))
    expect(outcome(page)).to_be_in_viewport(ratio=1)
    assert finished(page).startswith("✓ Valid")
    end, said = page.locator(".answer .chosen").last, outcome(page)
    for part in (end, said, button(page, "Stop")):
        expect(part).to_be_in_viewport(ratio=1)
    expect(page.locator(".answer span").first).not_to_be_in_viewport()
    said.tap(trial=True)  # Nothing covers it.


def test_a_small_window_shows_the_input_that_is_at_fault(visit, scripted):
    page = visit(scripted, 360, 640)
    for tab in ("Generate", "Tools", "Table"):
        pick(page, tab)
        write(editor(page).last, "{")
        page.evaluate("scrollTo(0, 0)")
        run(page)
        expect(editor(page).last).to_be_in_viewport(ratio=1)
        expect(verdict(page).last).to_be_in_viewport(ratio=0.9)
    pick(page, "Decide")
    box(page, "Options").fill("")
    run(page)
    expect(page.locator(".question .error").first).to_be_in_viewport(ratio=0.9)


def test_it_stops_following_when_the_user_scrolls_back(visit, scripted):
    ask(page := visit(scripted, 360, 640), *ENDLESS)
    button(page, "Run").tap()
    expect(page.locator(".answer")).to_have_text(BEGUN)
    page.evaluate("scrollTo(0, 0)")
    expect(page.locator(".answer")).to_have_text(re.compile(f".{{{length(page) + 10}}}"))
    assert page.evaluate("scrollY") == 0
    button(page, "Stop").tap()
    assert finished(page) == "Stopped."


def length(page):
    return len(page.text_content(".answer"))


def test_neither_running_nor_stopping_waits_for_the_check(visit, scripted):
    page, held = visit(scripted), []
    page.route("**/constraints/check", lambda route: held.append(route))  # It is never answered.
    with page.expect_request("**/constraints/check"):
        ask(page, *ENDLESS)
    page.keyboard.press("Control+Enter")
    expect(page.locator(".answer")).to_have_text(BEGUN)
    page.keyboard.press("Escape")
    assert finished(page) == "Stopped."
    assert held
    expect(page.locator(".queue")).to_have_text("0 running · 0 waiting")


def test_a_double_click_on_run_is_one_run(visit, scripted):
    ask(page := visit(scripted), "slow:", "Regex", "[a-z]{30}")
    sent = requests_to(page, "/chat/completions")
    button(page, "Run").dblclick()
    assert (finished(page)[:7], length(page), len(sent)) == ("✓ Valid", 30, 1)
    # The second click may also come after a quick run has ended.
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    assert (finished(page)[:7], len(sent)) == ("✓ Valid", 1)


def test_the_last_answer_stays_until_there_is_a_new_one(visit, scripted):
    ask(page := visit(scripted), "say:first", "Regex", ".*")
    run(page)
    write(editor(page), "(")
    assert "invalid" in run(page)
    assert page.text_content(".answer") == "first"


def test_it_works_by_keyboard_and_shows_the_fleet_as_it_works(visit, scripted):
    keys = (page := visit(scripted)).keyboard
    expect(page.locator(".queue")).to_have_text("0 running · 0 waiting")

    def tab_to(target):
        for _ in range(8):
            keys.press("Tab")
            if target.evaluate("each => each === document.activeElement"):
                return
        raise AssertionError(f"Tab doesn't lead to {target}")

    tab_to(box(page, "Prompt"))
    keys.press("Control+A")
    keys.type("slow:")
    tab_to(page.get_by_role("radio", name="JSON Schema"))
    keys.press("ArrowRight")
    keys.press("ArrowRight")
    tab_to(editor(page).locator("textarea"))
    keys.press("Control+A")
    keys.type("[a-z]{4000}")
    tab_to(button(page, "Run"))
    keys.press("Enter")
    expect(page.locator(".answer")).to_have_text(re.compile("[a-z]{5}"))
    expect(page.locator(".worker")).to_contain_text("Answers at once: 1 of 2")
    with scripted.chat("slow:", stream=True), scripted.chat("slow:", stream=True):
        expect(page.locator(".queue")).to_have_text("2 running · 1 waiting")
    tab_to(button(page, "Stop"))
    keys.press("Enter")
    assert finished(page) == "Stopped."
    expect(button(page, "Run")).to_be_focused()
    expect(page.locator(".queue")).to_have_text("0 running · 0 waiting")


def test_it_takes_a_key_and_neither_keeps_it_nor_puts_it_in_copied_code(visit, fleet):
    key = "sk-secret"
    stack, _ = fleet.gateway("--api-key", key, "--key-concurrency", "1", key=key), fleet.worker()
    notice = (page := visit(stack)).locator("#notice")
    expect(notice).to_contain_text("needs an API key")
    page.get_by_label("API key").fill("sk-wröng")
    expect(notice).to_contain_text("doesn't know this API key")
    assert "doesn't know this API key" in run(page)
    page.get_by_label("API key").fill(f" {key} ")
    expect(outcome(page)).to_be_hidden()
    expect(verdict(page)).to_contain_text(FITS)
    page.reload()
    expect(verdict(page)).to_contain_text(FITS)
    expect(notice).to_be_hidden()

    value = ["it's $HOME `x` \\ \" true / 🐢\nEND\n", None, True, 12345678901234567890123]
    ask(page, "Don't $stop.\nEND", "JSON Schema", json.dumps({"const": value}).replace("/", "\\/"))
    assert run(page).startswith("✓ Valid")
    (choice,) = json.loads(copy_and_run(page, "curl", key))["choices"]
    assert json.loads(choice["message"]["content"]) == value
    assert json.loads(copy_and_run(page, "Python", key)) == value
    assert key not in json.dumps(page.context.storage_state(indexed_db=True))
    expect(visit(stack).locator("#notice")).to_contain_text("needs an API key")


def test_the_chosen_model_answers_is_remembered_and_is_never_swapped_unasked(visit, fleet):
    stack, _ = fleet.gateway(), fleet.worker()
    with processes.scripted_worker(fleet.url, stack.url, "thinker"):
        model = (page := visit(stack)).get_by_role("combobox", name="Model")
        expect(model.locator("option")).to_have_text(["m", "thinker"])
        expect(page.locator("#models h3")).to_have_text(["m", "thinker"])
        model.select_option("thinker")
        page.reload()
        expect(model).to_have_value("thinker")
        ask(page, "say:<think>Hmm</think>\n\nYes", "Regex", "Yes|No")
        run(page)
        expect(page.locator(".thinking p")).to_have_text("Hmm")
    expect(page.locator("#notice")).to_contain_text("No worker is serving thinker")
    expect(model).to_have_value("thinker")
    page.reload()
    expect(model).to_have_value("m")


def test_an_answer_outlives_its_worker_and_stays_in_view_when_none_is_left(visit, fleet):
    stack, first = fleet.gateway("--worker-wait", "3"), fleet.worker()
    ask(page := visit(stack), "slow:", "Regex", "(é|🐢|[a-z]){80}")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".answer")).to_have_text(BEGUN)
    second = fleet.worker()
    first.kill()
    assert (finished(page)[:7], length(page)) == ("✓ Valid", 80)

    ask(page, *ENDLESS)
    page.keyboard.press("Control+Enter")
    expect(outcome(page)).to_have_text("Writing…")
    second.kill()
    assert "No worker" in finished(page)
    assert re.fullmatch("[a-z]+", page.text_content(".answer"))
    expect(page.locator("#notice")).to_contain_text("No worker")
    fleet.worker()
    expect(outcome(page)).to_contain_text("the server is back")
    stack.process.kill()
    expect(page.locator("#notice")).to_contain_text("can't be reached")
    assert "can't be reached" in run(page)


@pytest.mark.parametrize("width", [320, 900])
def test_nothing_overflows_the_window(visit, scripted, width):
    page = visit(scripted, width)
    expect(page.locator(".worker")).to_be_visible()
    for tab in ("Generate", "Tools", "Decide", "Table"):
        pick(page, tab)
        run(page)
        expect(shown(page, ".output > *").last).to_be_attached()
        assert page.evaluate("document.documentElement.scrollWidth") == width
        spill = "cards => cards.map((card) => card.scrollWidth - card.clientWidth)"
        assert shown(page, ".card").evaluate_all(spill) == [0, 0]
