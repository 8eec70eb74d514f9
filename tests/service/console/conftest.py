from contextlib import ExitStack

import pytest

from tests.kit.browser import chromium, tab


# Not the session: while Playwright is open, its event loop stops other tests from running their own.
@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def new_page(browser):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(tab(browser, **options))


@pytest.fixture
def page(new_page):
    return new_page()
