"""What the overview and its banner say when something is wrong."""

import re

import pytest
from playwright.sync_api import expect

from service.ledger import decisions
from service.scheduling.clock import HOUR, now
from tests.kit.bundles import EASY, HARD, picture
from tests.kit.console import ENGLISH, go, refresh, rows
from tests.kit.decisions import answered_by_model, asking
from tests.kit.peer import Peer

pytestmark = pytest.mark.databases("sqlite")


def test_a_service_that_costs_more_than_its_model_alone_does_not_look_healthy(serve, ledger, new_page):
    with ledger.write() as transaction:
        made = []
        for version, at in [(1, transaction.now - 9 * HOUR), (2, transaction.now - 3 * HOUR)]:
            made += [answered_by_model(at, truth="cat", model_version=version, price=0.5) for _ in range(50)]
            made[-10:] = [asking(each).answered("dog", at) for each in made[-10:]]
        decisions.insert(transaction, made)
    server, page = serve(), new_page(**ENGLISH)
    page.goto(server.url)
    banner, card = page.locator("#attention-first .error"), page.locator("#outcome-model")
    expect(banner).to_contain_text(re.compile("costs more than the model alone.* 22.00 mistakes.*right on 0.0%"))
    expect(card).to_have_attribute("data-tone", "error")
    expect(page.locator("#outcome-final")).to_have_attribute("data-tone", "error")
    expect(page.locator("#tile-cost .figure b")).to_have_text("22.00")
    expect(page.locator(".outcomes .sparkline")).to_have_count(4)

    # 20 mistakes at 3, and the 20 fees that were paid, whatever c0 was then.
    server.set_policy(mistake_value=3, price=0.5)
    refresh(page)
    expect(card.locator(".figure")).to_have_text("-70.00 in moneyLosing")
    expect(page.locator("#cost-chart text.mark")).to_have_text(["Model 2", "Policy 2"])
    page.locator("#calls-chart .target").first.hover()
    expect(page.locator("#calls-chart .tip")).to_contain_text("50 requests, 10 deferred")

    # A request with no truth, of a kind that nothing else stands for, doesn't bring the expected cost to the front.
    server.set_policy(max_consultations={"count": 0, "per": "day"})
    server.predict(HARD)
    refresh(page)
    expect(page.locator("#tile-cost")).to_contain_text(re.compile("^22.00 realised.*On 100 of 101 requests"))


def test_the_banner_judges_the_last_hour_too_and_a_goal_by_its_own_measure(serve, ledger, new_page):
    def record(made):
        with ledger.write() as transaction:
            decisions.insert(transaction, made)
        refresh(page)

    def deferred(at, answer, truth):
        return asking(answered_by_model(at, truth=truth, confidence=0.5)).answered(answer, at)

    server, page, earlier = serve(), new_page(**ENGLISH), now() - 5 * HOUR
    page.goto(f"{server.url}/?utm_source=chat")
    banner = page.locator("#attention")
    record([deferred(earlier, "dog", "dog") for _ in range(600)])
    expect(banner).to_contain_text("No requests in the last hour")
    record([deferred(now(), "fox", "cat")])
    expect(banner).to_contain_text("Nothing needs attention")
    record([deferred(now(), "fox", "cat") for _ in range(29)])
    expect(banner).to_contain_text("costs more than the model aloneThe extra cost in the last hour is 110.00")
    expect(page.locator("#outcome-model")).to_have_attribute("data-tone", "")
    server.set_policy(goal={"agreement": 0.9})
    refresh(page)
    expect(page.locator("#outcome-model")).to_contain_text("+100.0 points of agreement")
    expect(banner).not_to_contain_text("model alone")


def test_audits_are_blamed_for_a_loss_that_is_theirs(serve, ledger, new_page):
    made = [answered_by_model(now(), audit_probability=0.5) for _ in range(40)]
    with ledger.write() as transaction:
        decisions.insert(transaction, [*made[:20], *(asking(x, "audit").answered("cat", now()) for x in made[20:])])
    page = new_page(**ENGLISH)
    page.goto(serve().url)
    expect(page.locator("#attention .caution")).to_contain_text("The audits cost more than deferring saves")


def test_a_failing_or_paused_expert_is_named_as_the_cause(serve, new_page):
    with Peer(lambda _: (401, {})) as peer:
        server, page = serve("--expert", peer.url), new_page(**ENGLISH)
        for _ in range(9):
            server.predict(HARD)
    page.goto(server.url)
    banner = page.locator("#attention-first")
    expect(banner).to_contain_text(re.compile("“default” has failed 9 times in a row.*it replied with status 401"))
    banner.get_by_role("link").click()
    expect(rows(page, "decisions")).to_contain_text(["Cause: it replied with status 401."] * 9)
    go(page, "Experts")
    expect(rows(page, "experts")).to_contain_text("Failing")

    server.set_policy(experts={"default": {"paused": True}})
    for each in (HARD, HARD, EASY):
        server.predict(each)
    go(page, "Overview")
    expect(banner).to_contain_text("The expert is paused")
    expect(page.locator("#tile-rate")).to_contain_text("2 held back by the pause")
    expect(page.locator("#tile-rate")).not_to_contain_text(re.compile("limit|threshold"))


def test_scattered_failures_are_counted_and_linked_to(serve, new_page):
    labels = iter(["owl", "dog"] * 3)
    with Peer(lambda _: (200, {"label": next(labels)})) as peer:
        server, page = serve("--expert", peer.url), new_page(**ENGLISH)
        for _ in range(6):
            server.predict(HARD)
    page.goto(server.url)
    banner = page.locator("#attention-first")
    expect(banner).to_contain_text("Many deferrals got no answerFor 3 of 6 deferrals")
    banner.get_by_role("link").click()
    expect(rows(page, "decisions")).to_have_text([re.compile("Fallback")] * 3)


def test_money_that_was_spent_stays_after_its_price_is_cleared_and_a_small_c0_is_readable(serve, new_page):
    server, page = serve(), new_page(**ENGLISH)
    server.set_policy(c0=0.002, price=2)
    close = server.predict(picture(0.9, expert_accuracy=0.904))["id"]
    server.review("dog")
    server.set_policy(price=None)
    page.goto(server.url)
    expect(page.locator("#outcome-spend .figure")).to_have_text("2.00 in money")
    expect(page.locator("#outcome-spend")).not_to_contain_text("price")
    page.goto(f"{server.url}/?id={close}")
    expect(page.locator("#decision-facts")).to_contain_text("Gain0.004threshold 0.002, c0 0.002")
