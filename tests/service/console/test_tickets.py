"""A row's long text is shown whole, as text."""

import pytest
from playwright.sync_api import expect

from tests.kit.browser import PHONE
from tests.kit.bundles import TICKET, publish_text, ticket
from tests.kit.console import MARKUP, look, sign_in

pytestmark = pytest.mark.databases("sqlite")

PARAGRAPH = "I paid once for my order last week, but my statement shows two payments, and nobody has called back. "
BODY = f"Hello,\n\n{PARAGRAPH * 4}\n\n{MARKUP} https://example.com/{'a' * 200}\n\nThanks,\nAda"


@pytest.mark.parametrize("device", [{}, PHONE], ids=["desktop", "phone"])
def test_a_body_takes_the_width_of_the_panel_below_its_name(serve, store, new_page, device):
    publish_text(store, "tickets", TICKET)
    server, page = serve("--model", "tickets"), new_page(**device)
    case = server.predict(ticket(subject="Charged twice", body=BODY))["id"]
    sign_in(page, server)
    look(page, case)
    panel = page.get_by_role("group", name="Features")
    name, body = (panel.locator(f"tr.long {cell}") for cell in ("th", "td"))
    expect(body).to_have_js_property("innerText", BODY)
    assert body.bounding_box()["x"] == name.bounding_box()["x"]
    assert panel.evaluate("node => node.scrollWidth <= node.clientWidth")
