"""The playground's Generate tab: constraints, samples, and the answer."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.browsing import (
    FITS,
    ask,
    box,
    editor,
    outcome,
    pick,
    requests_to,
    run,
    settings,
    shown,
    verdict,
)
from tests.support.editor import marked, text_of, write
from tests.support.processes import ROOT


def test_a_real_answer_shows_what_was_forced_and_how_sure_the_model_was(visit, real):
    expect(verdict(page := visit(real))).to_contain_text(FITS)
    sent = requests_to(page, "/chat/completions")
    assert run(page).startswith("✓ Valid")
    answer = json.loads(page.text_content(".answer"))
    forced, chosen = (
        page.locator(f".answer .{kind}").all_text_contents() for kind in ("forced", "chosen")
    )
    assert "wants_refund" in "".join(forced)
    assert "wants_refund" not in "".join(chosen)
    names, values = (shown(page, tag).all_text_contents() for tag in ("dt", "dd"))
    figures = dict(zip(names, values, strict=True))
    assert int(figures["Tokens"]) == len(forced) + len(chosen)
    assert re.fullmatch(r"[\d.]+ m?s", figures["First token"])
    assert re.fullmatch(r"\d+ of [1-9]\d+", figures["Prompt tokens cached"])
    assert page.get_by_role("rowheader").all_text_contents() == list(answer)
    values = page.locator(".confidence code").all_text_contents()
    assert list(map(json.loads, values)) == list(answer.values())
    assert sent[0]["schema_in_prompt"] is True

    shown(page, "[type=file]").set_input_files(ROOT / "examples/receipt.png")
    expect(shown(page, ".attachments")).to_contain_text("This model reads only text")
    assert "can't see “receipt.png”" in run(page)


def test_each_value_has_the_confidence_and_alternatives_that_the_api_gives(visit, scripted):
    members = {"a/b": {"enum": ["x", "y", "z"]}, "n": {"const": [12345678901234567890123]}}
    schema = {"type": "object", "properties": members, "required": list(members)}
    ask(page := visit(scripted), "hi", "JSON Schema", json.dumps(schema))
    sent = requests_to(page, "/chat/completions")
    run(page)
    body = sent[0] | {"stream": False, "stream_options": None}
    (choice,) = scripted.http.post("/v1/chat/completions", json=body).json()["choices"]
    unsure, sure = page.locator(".confidence tbody tr").all()
    expect(unsure).to_contain_text(f"{choice['confidence']['/a~1b']:.1%}Doubtful")
    others = sorted(choice["alternatives"]["/a~1b"].items(), key=lambda pair: -pair[1])
    assert others
    expect(unsure.locator("li")).to_have_text([f"or {name}: {p:.1%}" for name, p in others])
    expect(unsure.locator("li").first).to_be_visible()  # With no need to hover.
    expect(unsure.locator("th")).to_have_text("a/b")
    assert sure.text_content() == "n.012345678901234567890123100.0%"


def test_a_tokens_probability_is_reached_by_keyboard_and_by_touch(visit, scripted):
    ask(page := visit(scripted), "hi", "Regex", "[xy]===[pq]")
    run(page)
    first, last = page.text_content(".answer").split("===")
    about = page.locator(".about-token")
    page.locator(".answer").press("ArrowRight")
    expect(about).to_contain_text(re.compile(rf'^"{first}" was chosen .* Also possible: "[xy]" \d'))
    page.keyboard.press("ArrowRight")
    expect(about).to_contain_text(f'"{last}" was chosen')
    page.locator(".answer .forced").first.tap()
    expect(about).to_contain_text('"=" was forced')


def test_the_figures_have_the_apis_counts_of_cached_and_speculated_tokens(visit, scripted):
    def speculate(route):
        """Unless it is told to, a worker speculates only when its timings say that this pays."""
        route.continue_(post_data=route.request.post_data_json | {"speculation": "lookup"})

    ask(page := visit(scripted), "say:" + "one two " * 8, "Regex", ".*")
    page.route("**/chat/completions", speculate)
    run(page)
    with page.expect_response("**/chat/completions") as caught:
        run(page)
    usage = json.loads(caught.value.text().split("data: ")[-2])["usage"]
    prompt, answer = usage["prompt_tokens_details"], usage["completion_tokens_details"]
    assert prompt["cached_tokens"] > 0 < answer["drafted_tokens"]
    assert shown(page, "dd").all_text_contents()[-2:] == [
        f"{prompt['cached_tokens']} of {usage['prompt_tokens']}",
        f"{answer['accepted_tokens']} of {answer['drafted_tokens']}",
    ]


def test_every_example_compiles(visit, scripted):
    examples = (page := visit(scripted)).get_by_role("combobox", name="Start from")
    texts = set()
    for name in examples.locator("option").all_text_contents():
        examples.select_option(name)
        expect(verdict(page)).to_contain_text(FITS)
        texts.add(text_of(editor(page)))
    assert len(texts) == examples.locator("option").count() > 4


def test_a_list_of_choices_is_a_fourth_kind(visit, scripted):
    ask(page := visit(scripted), 'say:it\'s "b"', "Choices", ' a \r\n\r\nit\'s "b"\r\n')
    sent = requests_to(page, "/chat/completions")
    assert run(page).startswith("✓ Valid")
    assert sent[0]["choice"] == ["a", page.text_content(".answer")] == ["a", 'it\'s "b"']
    expect(page.locator(".confidence tbody")).to_contain_text('Whole answerit\'s "b"100.0%')
    write(editor(page), "a, b")
    expect(verdict(page)).to_contain_text("There is only one choice")


def test_a_sample_shows_the_place_where_it_stops_fitting(visit, scripted):
    page = visit(scripted)
    page.get_by_text("Try a sample").click()
    schema = '{"additionalProperties": {"type": "integer"}}'
    for kind, constraint, sample, said, wrong in [
        ("Regex", "🐢+[a-c]+\n", "🐢🐢ab", "✓ The sample fits", []),
        ("Regex", "🐢+[a-c]+", "🐢🐢a🐇b", "line 1, column 4", ["🐇"]),
        ("Grammar", 'root ::= "a\\nb"', "a\n", "ends too soon", []),
        ("Choices", "yes\nno", "yet", "line 1, column 3", ["t"]),
        ("JSON Schema", schema, '{\n  "a" :1,\n  "b":2\n}\n', "✓ The sample fits", []),
        ("JSON Schema", schema, '{\n  "a":1,\n  "b":  true\n}', "line 3, column 9", ["t"]),
        ("JSON Schema", schema, '{"a": 1 2}', "line 1, column 9", ["2"]),
        ("JSON Schema", '{"multipleOf": 100003}', "1", "#/multipleOf can't be tried", []),
    ]:
        ask(page, "hi", kind, constraint)
        box(page, "Sample").fill(sample)
        expect(page.locator(".sample .verdict")).to_contain_text(said)
        assert page.locator(".sample mark").all_text_contents() == wrong


def test_an_error_is_marked_in_place(visit, scripted):
    page = visit(scripted)
    for kind, before, wrong, after in [
        ("JSON Schema", '{"title": "é🐢",\n "type": ', "oops", "}"),
        ("JSON Schema", '{"anyOf": [{}, {"a/b": {}, ', '"type"', ": 1}]}"),
        ("JSON Schema", '{"properties": {"a/b": {', '"pattern"', ': "("}}}'),
        ("Grammar", 'root ::= a\na ::= "🐢" ', "missing", ""),
        ("Regex", "🐢[", "z-a", "]"),
    ]:
        ask(page, "hi", kind, before + wrong + after)
        expect(verdict(page)).to_contain_text("Go to line")
        assert marked(editor(page)) == wrong
        assert verdict(page).text_content().startswith(f"{run(page)} Go to line")
        page.get_by_role("button", name=f"Go to line {len(before.splitlines())}").click()
        page.keyboard.type("here")
        assert text_of(editor(page)).startswith(f"{before}here")


def test_mending_a_broken_grammar_takes_its_error_away(visit, scripted):
    ask(page := visit(scripted), "hi", "Grammar", "root ::= missing")
    assert "missing" in run(page)
    write(editor(page), 'root ::= "found"')
    expect(outcome(page)).to_be_hidden()
    expect(verdict(page)).to_contain_text(FITS)
    assert marked(editor(page)) is None
    write(editor(page), "root ::= missing")
    assert "missing" in run(page)
    pick(page, "Regex")  # Any other change takes it away too.
    expect(outcome(page)).to_be_hidden()


def test_a_keyword_without_effect_gets_no_tick_and_an_edit_takes_the_last_one_away(visit, scripted):
    ask(page := visit(scripted), "say:1", "JSON Schema", '{"type": "integer", "maximun": 0}')
    assert run(page).startswith("✓ Valid")
    expect(verdict(page)).to_contain_text("Unknown keywords, which are ignored: #/maximun")
    write(editor(page), '{"multipleOf": 100003}')
    expect(outcome(page)).to_have_text("The request has changed since this ran.")
    expect(verdict(page)).to_contain_text("checked at the end: #/multipleOf")


def test_an_empty_constraint_is_never_run_as_none(visit, scripted):
    page = visit(scripted)
    for kind, text in (("Grammar", ""), ("JSON Schema", ""), ("JSON Schema", "null")):
        ask(page, "say:a", kind, text)
        assert "invalid" in run(page)
    ask(page, "say:a", "Choices", "\n")
    assert run(page) == "Give at least one choice, one on each line."


def test_the_users_and_the_models_text_stays_text(visit, scripted):
    text = "<img src=x onerror=alert(1)><b>é🐢</b>"
    ask(page := visit(scripted), f"say:{text}", "Regex", ".*")
    run(page)
    assert page.text_content(".answer") == page.text_content(".confidence code") == text
    assert page.locator("main :is(img, b)").count() == 0


def test_a_cut_or_failed_answer_is_not_called_valid(visit, scripted):
    ask(page := visit(scripted), "crash:", "Regex", "[ab]")
    assert "failed" in run(page)
    ask(page, 'say:{"a": 1, "bcdefghijklmn": 2}', "JSON Schema", '{"type": "object"}')
    settings(page).get_by_label("Max tokens").fill("12")
    assert run(page).startswith("Cut short")
    assert page.get_by_role("rowheader").all_text_contents() == ["a"]


def test_a_models_thinking_is_shown_apart_and_can_be_turned_off(visit, thinker):
    ask(page := visit(thinker), "say:<think>Hmm, <b>é.</think>\n\nYes", "Regex", "Yes|No")
    assert run(page).startswith("✓ Valid")
    expect(page.locator(".thinking p")).to_have_text("Hmm, <b>é.")
    assert page.text_content(".answer") == "Yes"
    settings(page).get_by_label("Thinking").select_option("Off")
    assert run(page).startswith("✓ Valid")
    expect(page.locator(".thinking")).to_be_hidden()


@pytest.mark.parametrize("path", ["/", "/playground/main.js", "/playground/icon.svg"])
def test_its_files_are_never_stale_and_may_load_nothing_from_elsewhere(scripted, path):
    headers = scripted.http.get(path).raise_for_status().headers
    assert headers["cache-control"] == "no-cache"
    assert headers["content-security-policy"].startswith("default-src 'self';")
    assert scripted.http.get("/playground/__init__.py").json()["error"]["code"] == "not_found"
