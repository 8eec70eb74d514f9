"""The pages' main paths in Firefox and WebKit. Only `make browsers` runs this file, as its name lacks `test_`."""

import pytest
from selenium.webdriver import Keys

from tests.kit.bundles import HARD
from tests.kit.server import eventually
from tests.kit.webdriver import firefox, webkit

pytestmark = pytest.mark.databases("sqlite")


@pytest.fixture(scope="module", params=[firefox, webkit], ids=lambda start: start.__name__)
def window(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("home")) as window:
        yield window


def sign_in(window, server, headers, path):
    server.http.headers.update(headers)
    window.driver.get(server.url + path)
    window.field("API key").send_keys(headers["authorization"].removeprefix("Bearer "), Keys.ENTER)


def look(window, words):
    """Waits until the case has been on screen for long enough to be answered."""
    window.see(words)
    window.find('//*[@id="case-body"][@aria-busy="false"]')


def wait_for_answer(server, case, label):
    eventually(lambda: server.get(f"/decisions/{case}").items() >= {"label": label, "answered_by": "expert"}.items())


def test_a_reviewer_answers_and_corrects_and_loses_nothing_to_an_outage_and_a_reload(serve, key, window):
    headers, server = key("ada", "admin"), serve()
    cases = [server.predict(HARD, headers)["id"] for _ in range(3)]
    sign_in(window, server, headers, "/review")
    look(window, cases[0])
    assert window.driver.execute_script("return document.querySelector('#case-body img').naturalWidth") > 0
    window.press("2")
    wait_for_answer(server, cases[0], "dog")

    look(window, cases[1])
    window.click("fox")
    wait_for_answer(server, cases[1], "fox")

    look(window, cases[2])
    window.click("Correct last")
    look(window, "Correcting")
    window.press("2")
    wait_for_answer(server, cases[1], "dog")

    look(window, cases[2])
    server.stop()
    window.press("3")
    window.see("1 answer")
    # The page is gone before the service is back, so only what the browser stored can bring the answer.
    window.driver.get("about:blank")
    server.start().http.headers.update(headers)
    assert server.get(f"/decisions/{cases[2]}")["status"] == "pending"
    window.driver.get(f"{server.url}/review")
    wait_for_answer(server, cases[2], "fox")
    window.see("Nothing to review")


def test_an_operator_sees_the_figures_and_changes_c0(serve, key, window):
    headers, server = key("ops", "admin"), serve()
    server.predict(HARD, headers)
    sign_in(window, server, headers, "/")
    window.see("1 of 1 request")
    window.driver.get(f"{server.url}/?view=policy")
    window.see("is in force")
    window.field("c0").clear()
    window.field("c0").send_keys("0.3")
    window.see("0.1 → 0.3")
    window.click("Apply")
    eventually(lambda: server.get("/policy")["c0"] == 0.3)
