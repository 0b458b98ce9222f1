"""The API reference in a browser. `visit` fails a test that asks any other origin for a file."""

from playwright.sync_api import expect


def execute(page, summary):
    """Sends a route's first example, and returns the cell with the reply's status and its body."""
    route = page.locator(".opblock", has_text=summary).first
    route.get_by_text(summary).first.click()
    route.get_by_role("button", name="Execute").click()
    return route.locator(".live-responses-table tbody")


def test_a_request_can_be_tried_with_a_key(visit, fleet):
    stack, _ = fleet.gateway("--api-key", "sesame", key="sesame"), fleet.worker()
    page = visit(stack)
    page.goto(f"{stack.url}/docs/")
    expect(execute(page, "List the models")).to_contain_text("invalid_api_key")
    page.get_by_role("button", name="Authorize").click()
    page.locator(".modal-ux input").fill("sesame")
    page.locator(".modal-ux [type=submit]").click()
    page.locator(".modal-ux .btn-done").click()
    expect(execute(page, "Check a constraint")).to_contain_text('"stopped_at": 1')

    page.get_by_role("link", name="Playground").click()
    expect(page.get_by_role("alert")).to_contain_text("API key")
    page.get_by_label("API key").fill("sesame")
    page.get_by_role("link", name="API reference").click()
    expect(execute(page, "Answer a conversation")).to_contain_text("finish_reason")
    page.get_by_role("tab", name="Schema").first.click()
    expect(page.locator(".opblock").first).to_contain_text("the answer is one of these texts")
