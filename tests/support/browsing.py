"""Use the playground in Playwright. Each function works on the tab that is open."""

import os
import sys

from playwright.sync_api import expect

from tests.support import processes
from tests.support.editor import write

FITS = "Every finished answer will fit"


def shown(page, selector):
    return page.locator(".view:not([hidden])").locator(selector)


def field(page, label):
    return page.locator(".view:not([hidden])").get_by_label(label, exact=True)


def box(page, label):
    """A text field. Its label's text may include what it holds, so `field` can't find it."""
    return page.get_by_role("textbox", name=label, exact=True)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def editor(page):
    return shown(page, ".code")


def verdict(page):
    return shown(page, ".editor .verdict")


def outcome(page):
    return shown(page, ".outcome")


def pick(page, name):
    """A tab, or a kind of constraint."""
    page.get_by_role("radio", name=name, exact=True).check()


def ask(page, prompt, kind, constraint):
    pick(page, kind)
    box(page, "Prompt").fill(prompt)
    write(editor(page), constraint)


def settings(page):
    """Unfolds them."""
    shown(page, "summary").get_by_text("Settings").click()
    return shown(page, ".settings")


def finished(page):
    """Waits for the run's end, and returns its outcome."""
    expect(shown(page, ".result")).to_have_attribute("aria-busy", "false")
    return outcome(page).text_content()


def run(page):
    page.keyboard.press("Control+Enter")
    return finished(page)


def reload(page):
    """Results are saved in the background. A read of the database waits for those writes."""
    page.evaluate("import('./playground/database.js').then((db) => db.recall('after the writes'))")
    page.reload()


def requests_to(page, path):
    """A list that gets the body of each request to this path from now on."""
    bodies = []
    page.on("request", lambda sent: sent.url.endswith(path) and bodies.append(sent.post_data_json))
    return bodies


def copy_and_run(page, language, key="unused"):
    """Returns what the copied code prints."""
    button(page, f"Copy as {language}").click()
    expect(page.get_by_role("dialog")).to_contain_text("Copied")
    page.keyboard.press("Escape")
    code = page.evaluate("navigator.clipboard.readText()")
    assert key == "unused" or key not in code
    program = "sh" if language == "curl" else sys.executable
    return processes.run(program, input=code, env=os.environ | {"GRAMWAY_API_KEY": key})
