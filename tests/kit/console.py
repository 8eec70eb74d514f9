"""Finding things on the console's page."""

from playwright.sync_api import expect

from tests.kit.bundles import picture

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
ENGLISH = {"locale": "en-US"}


def send_traffic(server, headers=None):
    """Gains of 0.6, 0.2 and eight of 0. The model says "cat" to all."""
    confidences = [0.4, 0.8, *[1.0] * 8]
    return [server.predict(picture(confidence, expert_accuracy=1), headers)["id"] for confidence in confidences]


def rows(page, table):
    return page.locator(f"#{table} tbody tr")


def expect_row(row, *cells):
    expect(row.locator("th, td")).to_have_text(list(cells))


def field(page, label):
    return page.get_by_label(label, exact=True)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def refresh(page):
    """Sooner than the page would by itself."""
    field(page, "Time window").dispatch_event("change")
