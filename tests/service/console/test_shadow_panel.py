import re

import pytest
from playwright.sync_api import expect

from tests.kit.bundles import EASY, HARD, publish
from tests.kit.console import ENGLISH, MARKUP, button, expect_row, field, rows
from tests.service.shadow.test_shadow import settled

pytestmark = pytest.mark.databases("sqlite")


def test_a_shadow_is_set_compared_and_cleared(serve, store, new_page):
    publish(store, classes=(MARKUP, "dog", "fox"))
    server, page = serve(), new_page(**ENGLISH)
    page.goto(server.url)
    field(page, "Candidate").fill("default@9")
    button(page, "Set").click()
    expect(page.locator("#shadow-refusal")).to_contain_text("default has no version 9")
    field(page, "Candidate").fill("default@2")
    button(page, "Set").click()
    expect(page.locator("#shadow-state")).to_contain_text(re.compile("Scoringdefault@2.* nothing yet"))

    for decision in [server.predict(each) for each in [HARD] * 10 + [EASY] * 30][:10]:
        server.http.put(f"/decisions/{decision['id']}/truth", json={"label": "cat"}).raise_for_status()
    settled(server, 40)
    button(page, "Clear").click()
    expect(page.locator("#shadow-state")).to_contain_text("Cleared")
    expect_row(rows(page, "shadow-sides").last, "Shadowdefault@2", "25.0%", "8.00", "0.0%0.0% to 27.8% · 10 rows")
    expect(page.locator("#shadow-facts")).to_contain_text(f"40 (100.0%)most often cat → {MARKUP}")
    expect(page.locator("#shadow-facts")).to_contain_text("-100.0 to +50.0, whatever the missing truth is")
    expect(page.locator("#shadow-uneven")).to_contain_text("would defer 100.0% of the requests with truth, and 25.0%")
