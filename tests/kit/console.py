"""What tests find and do on the operator's page and the reviewer's."""

from playwright.sync_api import expect

from tests.kit.bundles import HARD, picture
from tests.kit.server import eventually

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
ENGLISH = {"locale": "en-US"}
MANY = (*(f"sea lion {number}" for number in range(60)), "catamaran", "tiger cat", "Persian cat")
CONTEXT = {MARKUP: MARKUP, "order": 2**63 - 1, "items": [{"sku": "a"}], "message": "Where is my card?\n" * 60}


def send_traffic(server, headers=None):
    """Sends ten inputs, with gains of 0.6, 0.2 and eight of 0. The model says "cat" to all."""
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
    """Makes the console read its figures now, rather than within three seconds."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def go(page, view):
    page.get_by_role("navigation").get_by_role("link", name=view).click()


def open_policy(page, server):
    page.goto(f"{server.url}/?view=policy")
    unfold(page, "Limits and audits")


def fits(page):
    """Returns whether the page, and every table on it, fits the window's width."""
    wide = "[document.documentElement, ...document.querySelectorAll('.table')]"
    return page.evaluate(f"{wide}.every(node => node.scrollWidth <= node.clientWidth)")


def unfold(page, title):
    page.locator("summary", has_text=title).click()


def apply(page):
    with page.expect_response(lambda response: response.request.method == "PATCH") as reply:
        button(page, "Apply").click()
    expect(page.locator("#policy-message")).to_contain_text("Applied")
    return reply.value.request.post_data_json


def defer(server, count=1, content=HARD, headers=None):
    return [server.predict(content, headers)["id"] for _ in range(count)]


def sign_in(page, server, text="ada", field="Your name"):
    page.goto(f"{server.url}/review")
    submit(page, field, text)


def submit(page, field, text):
    expect(page.get_by_label(field)).to_be_focused()
    page.keyboard.insert_text(text)
    page.keyboard.press("Enter")


def look(page, case=None):
    """Waits until the case has been on screen for long enough to be answered."""
    if case:
        expect(page.locator("#case-note")).to_contain_text(case)
    expect(page.locator("#case-body")).to_have_attribute("aria-busy", "false")


def press(page, case, key):
    look(page, case)
    page.keyboard.press(key)


def see(page, title):
    expect(page.get_by_role("heading", name=title, exact=True)).to_be_visible()


def labels(server, cases):
    """Returns each case's answer, or None where no reviewer has given one."""
    decisions = [server.get(f"/decisions/{case}") for case in cases]
    return [each["label"] if each["answered_by"] == "expert" else None for each in decisions]


def wait_until_taken(server, count):
    eventually(lambda: server.get("/reviews/queue", reviewer="bob")["taken"] == count)
