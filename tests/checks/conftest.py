"""Headless Chromium, for the playground's tests. SCREENSHOTS names a folder to keep pictures in."""

import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser(scripted):
    """Playwright runs an event loop on this thread, so no other loop can run until it is closed.

    So it lasts for one file only, and it starts after `scripted`, which may have to install Redis.
    """
    program = shutil.which(os.environ.get("CHROMIUM", "chromium-headless-shell"))
    assert program, "Install chromium-headless-shell, or name Chromium or Chrome in CHROMIUM."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser, request):
    """Opens a stack's playground. A script's fault, or a request to any other host, fails.

    A second call opens a second tab of the same browser.
    """
    permissions, faults = ["clipboard-read", "clipboard-write"], []
    context = browser.new_context(permissions=permissions, has_touch=True)

    def open(stack, width=1280, height=800, before=""):
        """`before` is a script to run before the page's own."""
        page, own = context.new_page(), (stack.url, f"blob:{stack.url}")
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        page.add_init_script(before)
        page.set_viewport_size({"width": width, "height": height})
        page.goto(stack.url)
        return page

    yield open
    if (folder := os.environ.get("SCREENSHOTS")) and context.pages:
        name = re.sub(r"\W", "_", request.node.name)[:100]
        context.pages[-1].screenshot(path=Path(folder, f"{name}.png"))
    context.close()
    assert faults == []
