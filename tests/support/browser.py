"""Debian's Chromium, for the tests of the web page."""

import pytest
from harness import program
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def chromium():
    executable = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def page(chromium, ghost):
    """A browser tab, which closes before the server stops.

    An error in the console fails the test, unless it contains a string in `page.expected`.
    """
    context = chromium.new_context(viewport={"width": 1280, "height": 800})
    page, errors = context.new_page(), []
    page.expected, page.asked = [], []
    page.on("console", lambda said: said.type == "error" and errors.append(said.text))
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("request", lambda request: page.asked.append(request.url))
    yield page
    context.close()
    assert [text for text in errors if not any(each in text for each in page.expected)] == []


def visit(page, ghost, place):
    if not page.url.startswith(ghost.url):
        page.goto(ghost.link)
        page.get_by_role("navigation", name="Main").wait_for()
    page.goto(f"{ghost.url}/#/{place}")


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def shows(page, text):
    expect(page.locator("main")).to_contain_text(text)


def confirm(page, verb, **fields):
    """Fills in the open dialog, and submits it."""
    dialog = page.get_by_role("dialog")
    for name, value in fields.items():
        dialog.locator(f"[name={name}]").fill(value)
    press(dialog, verb)
    expect(dialog).to_have_count(0)


def send(page, text):
    page.get_by_role("textbox", name="Message").fill(text)
    page.keyboard.press("Enter")
