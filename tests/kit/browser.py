"""The system's Chromium, driven by Playwright."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.kit.programs import require_program

PATIENCE_MS = 20_000
PHONE = {"viewport": {"width": 360, "height": 680}, "is_mobile": True, "has_touch": True}

expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def chromium():
    # The whole browser would also build its own interface for each tab, which is much of what a short test costs.
    path, flags = require_program("chromium-headless-shell"), ["--disable-gpu"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=flags) as browser:
        yield browser


@contextmanager
def tab(browser, **options):
    """Opens a page with storage of its own. It fails on an uncaught error, or on whatever its policy blocks."""
    problems = []
    with browser.new_context(**options) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        yield page
    assert problems == []
