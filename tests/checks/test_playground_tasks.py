"""The playground's decisions, tools, and attached images and PDFs."""

import base64
import json

import pytest
from playwright.sync_api import expect

from tests.support.attachments import BLUE, pdf, picture, text_page
from tests.support.browsing import (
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
    settings,
    shown,
    verdict,
)
from tests.support.calling import BOTH, FLAT, nested
from tests.support.editor import marked, write

GIVE_FILE = """(target, [how, name, data]) => {
  const transfer = new DataTransfer();
  transfer.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], name));
  const options = { bubbles: true, cancelable: true };
  target.dispatchEvent(how === "drop"
    ? new DragEvent(how, { ...options, dataTransfer: transfer })
    : new ClipboardEvent(how, { ...options, clipboardData: transfer }));
}"""


def give(target, how, name, data):
    target.evaluate(GIVE_FILE, [how, name, base64.b64encode(data).decode()])


def add_question(page, kind, instructions, lines=""):
    button(page, "Add a question").click()
    page.keyboard.type(instructions)
    question = page.locator(".question").last
    question.get_by_label("Kind of question").select_option(kind)
    if lines:
        question.locator("textarea").fill(lines)
    return question


def test_every_kind_of_question_has_bars_for_the_apis_probabilities(visit, scripted):
    pick(page := visit(scripted), "Decide")
    add_question(page, "Pick any", "Which apply?", "2\n<b>1: late delivery\nat 10:30")
    with page.expect_response("**/systemone") as caught:
        assert "raw probabilities" in run(page)
    asked = caught.value.request.post_data_json["questions"]["q4"]
    assert asked["criteria"] == {"2": None, "<b>1": "late delivery", "at 10:30": None}
    team, refund, urgency, several = caught.value.json()["answers"].values()
    assert "selected" in several
    expected = [
        *team["probabilities"].items(),
        *{"Yes": refund["noul"], "No": 1 - refund["noul"]}.items(),
        *zip(urgency["legend"].values(), urgency["probabilities"].values(), strict=True),
        *several["probabilities"].items(),
    ]
    expect(page.locator(".option")).to_have_text([f"{name}{p:.1%}" for name, p in expected])
    shares = "bars => bars.map((bar) => bar.firstChild.offsetWidth / bar.offsetWidth)"
    drawn = page.locator(".option .bar").evaluate_all(shares)
    assert drawn == pytest.approx([p for _, p in expected], abs=0.01)

    give(box(page, "Text to decide about"), "drop", "red.png", picture())
    assert list(json.loads(copy_and_run(page, "curl"))["answers"]) == ["q1", "q2", "q3", "q4"]
    assert "billing" in copy_and_run(page, "Python")


def test_a_faulty_question_is_marked_in_the_pages_words(visit, scripted):
    pick(page := visit(scripted), "Decide")
    for kind, instructions, lines, said in [
        ("Pick one", "Which?", "same\n\nsame", "The option “same” is there twice. Remove one."),
        ("Pick any", "Which?", "a: x\n A : y", "The option “A” is there twice. Remove one."),
        ("Pick one", "Which?", "", "Give at least one option, one on each line."),
        ("Score", "How much?", "low", "Give at least two levels, one on each line."),
        ("Yes or no", " ", "", "Write the question."),
        ("Score", "How much?", "\n".join(map(str, range(27))), "The list may have at most 26"),
    ]:
        question = add_question(page, kind, instructions, lines)
        assert run(page).startswith(f"Question 4: {said}")
        expect(question.locator(".error")).to_contain_text(said)
        expect(page.locator(".question [aria-invalid=true]")).to_have_count(1)
        question.locator("[aria-invalid=true]").fill("mended")
        expect(question.locator(".error")).to_be_hidden()
        expect(outcome(page)).to_be_hidden()
        button(page, "Remove question 4").click()
    box(page, "Text to decide about").fill(" ")
    assert run(page) == "Write the text to decide about, or attach a file."
    for _ in range(3):
        button(page, "Remove question 1").click()
    assert run(page) == "Add at least one question."


def test_a_double_click_removes_one_question_and_not_the_next_too(visit, scripted):
    pick(page := visit(scripted), "Decide")
    button(page, "Remove question 1").dblclick()
    expect(page.locator(".question")).to_have_count(2)


def test_calls_are_shown_and_their_results_go_back_to_the_model(visit, thinker):
    pick(page := visit(thinker), "Tools")
    box(page, "Prompt").fill(BOTH.replace(":", ":<think>Both.</think>\n\n", 1))
    write(editor(page), json.dumps(nested(*FLAT)))
    settings(page).get_by_label("Allow several calls").check()
    sent = requests_to(page, "/chat/completions")
    assert run(page).startswith("✓ Valid")
    expect(page.locator(".thinking p")).to_have_text("Both.")
    expect(page.locator(".call h3")).to_have_text(["Call to lock", "Call to dim"])
    expect(page.locator(".call pre")).to_have_text(['{"on": true}', '{"level": 2}'])
    expect(page.locator(".call tbody tr")).to_have_text(["ontrue100.0%", "level2100.0%"])
    box(page, "Result of lock").fill("locked")
    for words in ("<i>Done", "Other"):  # A second try replaces the first.
        box(page, "Result of dim").fill(f"say:{words}")
        button(page, "Send the results").dblclick()
        assert "in words" in finished(page)
        expect(page.locator(".turn .words")).to_have_text(["", words])
    assert [body["tool_choice"] for body in sent] == ["required", "auto", "auto"]
    _, turn, *results = sent[-1]["messages"]
    assert turn["reasoning_content"] == "Both."
    assert [each["tool_call_id"] for each in results] == [c["id"] for c in turn["tool_calls"]]
    assert "name='lock'" in copy_and_run(page, "Python")


def test_a_fault_in_the_tools_is_marked(visit, scripted):
    pick(page := visit(scripted), "Tools")
    for text, said, place in [
        ('[{"type": "function"\n oops}]', "not valid JSON", "oops"),
        ("{}", "must be a list", None),
        (json.dumps([FLAT[0], FLAT[0]]), "name of an earlier tool", "{"),
    ]:
        write(editor(page), text)
        assert said in run(page)
        expect(verdict(page)).to_contain_text(said)
        assert marked(editor(page)) == place
    loose = {"type": "object", "properties": {"é": {"$ref": "#/nowhere"}}}
    write(editor(page), json.dumps([{"type": "function", "name": "f", "parameters": loose}]))
    run(page)
    expect(verdict(page)).to_contain_text("Faulty, and so ignored: f#/properties/é/$ref")


def test_the_model_gets_a_file_that_is_dropped_pasted_or_picked(visit, scripted):
    """The scripted model repeats what follows "say:", and reads a picture as its colour."""
    ask(page := visit(scripted), "end", "Regex", "[^]*")
    with page.expect_file_chooser() as chooser:
        button(page, "Attach an image or a PDF").click()
    file = {"name": "a.pdf", "mimeType": "application/pdf", "buffer": pdf(text_page("say:Page"))}
    chooser.value.set_files(file)
    give(editor(page), "drop", "<b>red", picture())
    give(box(page, "Prompt"), "paste", "blue.png", picture(BLUE, format="WEBP"))
    expect(shown(page, ".attachments .name")).to_have_text(["a.pdf", "<b>red", "blue.png"])
    expect(shown(page, "img.preview").first).to_have_js_property("naturalWidth", 40)
    run(page)
    assert "".join(page.text_content(".answer").split()) == "Page[255,0,0][0,0,255]end"
    button(page, "Remove <b>red").click()
    run(page)
    assert "".join(page.text_content(".answer").split()) == "Page[0,0,255]end"


def test_a_file_that_cannot_be_used_is_named(visit, scripted):
    page = visit(scripted)
    for tab in ("Generate", "Decide"):
        pick(page, tab)
        give(page.locator("h1"), "drop", "notes.png", b"Only text")
        expect(shown(page, ".attachments")).to_contain_text("“notes.png” is not a PNG")
        give(page.locator("h1"), "drop", "rows.CSV", b"a,b")
        expect(shown(page, ".attachments")).to_contain_text("Open “rows.CSV” on the Table tab")
        give(page.locator("h1"), "drop", "whole.png", picture())
        give(page.locator("h1"), "drop", "$&cut.png", picture()[:60])
        assert run(page).startswith("“$&cut.png” is a damaged PNG")
