"""No answer is lost between the reviewer's page and the ledger, and the reviewer knows how many are on their way."""

import os
import signal

import pytest
from playwright.sync_api import expect

from service.review.leases import Reviews
from tests.kit.console import (
    button,
    defer,
    labels,
    look,
    press,
    see,
    sign_in,
    wait_until_taken,
)
from tests.kit.gateway import REPLIES, Gateway
from tests.kit.server import eventually

pytestmark = pytest.mark.databases("sqlite")


def start_with_two(page, server, cases, name="ada"):
    """Both are then loaded, and can be answered with no service."""
    with page.expect_response(f"**/{cases[1]}/input"):
        sign_in(page, server, name)
    look(page, cases[0])


def unsent(page, count):
    expect(page.locator("#progress")).to_contain_text(f"{count} unsent")


def test_two_reviewers_answers_all_count_after_a_sign_in_page_that_outlasts_a_lease(serve, new_page, tmp_path):
    server = serve("--lease-seconds", 2)
    cases = defer(server, 4)
    ada, bob = new_page(), new_page()
    # A gateway each, since taking a page offline doesn't stop a request that is already on its way.
    with Gateway(tmp_path / "ada", server) as hers, Gateway(tmp_path / "bob", server) as his:
        start_with_two(ada, hers, cases[:2])
        start_with_two(bob, his, cases[2:], "bob")
        for gateway in (hers, his):
            gateway.reply_with("sign_in_page")
        for page, case, key in zip([ada, ada, bob, bob], cases, "1231", strict=True):
            press(page, case, key)
        wait_until_taken(server, 0)
        hers.reply_with(None)
        look(ada, cases[2])
        his.reply_with(None)
        see(bob, "Nothing to review")
        assert labels(server, cases) == ["cat", "dog", "fox", "cat"]
        see(ada, "Nothing to review")
    assert [server.get(f"/decisions/{case}/details")["reviewer"] for case in cases] == ["ada", "ada", "bob", "bob"]
    expect(bob.locator("#notices")).to_be_empty()
    expect(ada.locator("#notices")).to_contain_text(f"{cases[2]} was taken off your screen, since another reviewer")


@pytest.mark.process
def test_a_frozen_service_is_announced_and_leaving_asks_first(serve, page):
    server = serve()
    cases = defer(server, 3)
    start_with_two(page, server, cases)
    asked = []
    page.on("dialog", lambda dialog: (asked.append((dialog.type, dialog.message)), dialog.dismiss()))
    os.killpg(server.process.pid, signal.SIGSTOP)
    try:
        press(page, cases[0], "1")
        press(page, cases[1], "2")
        unsent(page, 2)
        with page.expect_event("dialog"):
            page.close(run_before_unload=True)
        expect(page.locator("#connection")).to_contain_text("isn't answering. 2 answers are kept")
        with page.expect_event("dialog"):
            page.get_by_role("button", name="Sign out").click()
    finally:
        os.killpg(server.process.pid, signal.SIGCONT)
    assert [kind for kind, _ in asked] == ["beforeunload", "confirm"]
    assert "2 answers are unsent" in asked[1][1]
    press(page, cases[2], "3")
    see(page, "Nothing to review")
    assert labels(server, cases) == ["cat", "dog", "fox"]


def test_no_reply_of_a_gateways_takes_an_answer_out_of_the_outbox(serve, page, tmp_path):
    server = serve("--lease-seconds", 0.6)  # The page then retries five times a second.
    cases = defer(server, 2)
    with Gateway(tmp_path / "nginx", server) as gateway:
        urls = []
        page.on("response", lambda reply: urls.append(reply.url))
        start_with_two(page, gateway, cases)
        gateway.reply_with("502")
        page.keyboard.press("1")
        for name in REPLIES:
            gateway.reply_with(name)
            for _ in range(2):  # The second shows that the first reply left it there.
                page.wait_for_event("request", lambda request: request.url.endswith("/answer"))
            unsent(page, 1)
            expect(page.locator("#connection")).to_contain_text("can't be reached" if name == "502" else "reload")
        gateway.reply_with(None)
        press(page, cases[1], "2")
        see(page, "Nothing to review")
        assert labels(server, cases) == ["cat", "dog"]
        expect(page.locator("#notices")).to_be_empty()
        assert [url for url in urls if not url.startswith((f"{gateway.url}/", "blob:"))] == []


def test_the_console_and_its_links_stay_under_a_prefix(serve, page, tmp_path):
    server = serve()
    (case,) = defer(server)
    with Gateway(tmp_path / "nginx", server) as gateway:
        replies = []
        page.on("response", lambda reply: replies.append((reply.url, reply.status)))
        page.goto(gateway.url)
        page.get_by_role("link", name="Decisions").click()
        page.locator(f"a[href*='{case}']").first.click()
        expect(page.locator("img[src^='blob:']")).to_be_visible()
        for link in page.eval_on_selector_all("a[href]", "links => links.map((link) => link.href)"):
            assert link.startswith(f"{gateway.url}/")
            assert page.request.get(link).ok
        assert [url for url, status in replies if status >= 400] == []


@pytest.mark.parametrize(
    ("status", "content_type", "body"),
    [
        (200, "application/json", '{"id": "another", "answered_at": "now"}'),
        (404, "application/problem+json", '{"status": 404, "detail": "Not Found"}'),
    ],
)
def test_json_that_is_not_about_the_case_is_no_acknowledgement(serve, page, status, content_type, body):
    server = serve("--lease-seconds", 0.6)
    (case,) = defer(server)
    page.route("**/answer", lambda route: route.fulfill(status=status, content_type=content_type, body=body), times=1)
    sign_in(page, server)
    press(page, case, "1")
    expect(page.locator("#progress")).to_have_text("Saved: cat")
    assert labels(server, [case]) == ["cat"]


def test_every_call_is_made_again_after_a_gateways_json_and_no_input_is_given_up(serve, page):
    server = serve("--lease-seconds", 0.6)
    (case,) = defer(server)
    other = {"text": "Sign in", "role": "guest", "held": True, "lease": "dhcp"}
    for path in ("whoami", "reviews/queue*", "reviews/guide", "reviews/claim"):
        page.route(f"**/{path}", lambda route: route.fulfill(json=other), times=1)
    page.route("**/input", lambda route: route.fulfill(json=other))
    sign_in(page, server)
    see(page, "This case hasn't loaded")
    expect(button(page, "Unanswerable")).to_be_disabled()
    page.unroute("**/input")
    expect(page.get_by_alt_text("The image to classify")).to_be_visible()
    press(page, case, "1")
    expect(page.locator("#progress")).to_have_text("Saved: cat")
    expect(page.locator("#notices")).to_be_empty()


def test_a_tab_learns_what_became_of_the_answers_that_another_tab_sent(serve, page):
    server = serve()
    cases = defer(server, 2)
    start_with_two(page, server, cases)
    page.route("**/answer", lambda route: route.abort())
    page.keyboard.press("1")
    server.post("/reviews/cancel", ids=cases[:1])
    sign_in(other := page.context.new_page(), server)
    for each in (page, other):
        expect(each.locator("#notices p")).to_contain_text(f"“cat” for case {cases[0]} was not recorded")
    expect(page.locator("#progress")).to_be_empty()
    expect(page.locator("#answered")).to_have_text("0")

    look(other, cases[1])  # With nothing else to do, it has taken over the first tab's case.
    press(page, cases[1], "2")
    other.reload()
    expect(page.locator("#progress")).to_have_text("Saved: dog")
    assert labels(server, cases) == [None, "dog"]


def test_an_answer_that_always_fails_is_set_aside_and_blocks_no_other(serve, page, monkeypatch):
    server = serve()
    cases = defer(server, 4)
    tries, answer = [], Reviews.answer

    def failing(self, hold, label, note):
        if hold.case_id != cases[0]:
            return answer(self, hold, label, note)
        tries.append(label)
        raise RuntimeError("a bug")

    monkeypatch.setattr(Reviews, "answer", failing)
    sign_in(page, server)
    for case in cases:
        press(page, case, "2")
    expect(page.locator("#notices")).to_contain_text(f"Your answer “dog” for case {cases[0]} isn't recorded yet")
    eventually(lambda: labels(server, cases) == [None, "dog", "dog", "dog"])
    unsent(page, 1)
    assert len(tries) == 3

    monkeypatch.undo()
    page.get_by_role("button", name="Try again").click()
    see(page, "Nothing to review")
    assert labels(server, cases) == ["dog"] * 4
    expect(page.locator("#notices")).to_be_empty()


def test_answers_left_on_signing_out_are_counted_until_their_reviewer_returns(serve, page):
    server = serve()
    (case,) = defer(server)
    page.route("**/answer", lambda route: route.abort())
    page.on("dialog", lambda dialog: dialog.accept())
    sign_in(page, server)
    press(page, case, "1")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_text("1 answer is unsent in this browser, and will be sent when ada signs in")).to_be_visible()
    page.unroute("**/answer")
    sign_in(page, server)
    see(page, "Nothing to review")
    assert labels(server, [case]) == ["cat"]


def test_a_case_leaves_the_screen_when_it_expires(serve, page):
    server = serve("--deadline-seconds", 3)
    sign_in(page, server)
    see(page, "Nothing to review")
    (case,) = defer(server)
    expect(page.locator("#notices")).to_contain_text(
        f"Case {case} was taken off your screen, since it had already been"
    )
    see(page, "Nothing to review")


def test_a_reload_keeps_the_case_its_note_the_last_answer_and_a_skip_that_no_colleague_preloads(serve, page, new_page):
    server, colleague = serve(), new_page()
    cases = defer(server, 4)
    sign_in(page, server)
    press(page, cases[0], "1")
    wait_until_taken(server, 2)
    colleague.clock.install()
    sign_in(colleague, server, "bob")
    look(colleague, cases[3])
    press(page, cases[1], "s")
    expect(page.locator("#progress")).to_contain_text("Saved: skipped")
    for _ in range(2):  # The first may have been on its way before the skip.
        with colleague.expect_response("**/reviews/queue*"):
            colleague.clock.run_for(2000)
    press(page, cases[2], "n")
    page.keyboard.type("A tail?")
    page.evaluate("() => { fetch = () => new Promise(() => {}) }")  # So its cases aren't handed back.
    page.reload()
    look(page, cases[2])
    expect(page.get_by_label("Note")).to_have_value("A tail?")
    page.get_by_role("button", name="Correct last").click()
    press(page, "You answered “cat”", "3")
    look(page, "Opened")
    page.get_by_role("button", name="Undo skip").click()
    press(page, cases[1], "2")
    expect(page.locator("#progress")).to_have_text("Saved: dog")
    assert labels(server, cases) == ["fox", "dog", None, None]
