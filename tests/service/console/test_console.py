import re

import pytest
from playwright.sync_api import expect

from model_store.manifest import FittedExpert, HeldOut
from tests.kit.browser import PHONE
from tests.kit.bundles import EASY, HARD, publish
from tests.kit.console import ENGLISH, MARKUP, button, expect_row, field, fits, go, refresh, rows, send_traffic, unfold
from tests.service.shadow.test_shadow import settled

pytestmark = pytest.mark.databases("sqlite")


def test_an_empty_console_fills_with_live_figures_and_says_when_the_service_is_away(serve, new_page):
    server, page = serve(), new_page(**ENGLISH)
    page.goto(server.url)
    expect(page.get_by_role("heading", name="No requests yet")).to_be_visible()
    go(page, "Policy")
    expect(page.locator("#curve")).to_have_text("The curve appears with the first requests.")
    for view in ("Decisions", "Experts", "Models", "Overview"):
        go(page, view)
        expect(page.locator(f"[data-view={view.lower()}]")).to_be_visible()
    expect(page.locator("#dashboard")).not_to_contain_text(re.compile("NaN|null|undefined"))
    expect(page.locator("#attention")).to_be_hidden()

    budget = {"count": 8, "per": "month", "pace": "none"}
    server.set_policy(price=0.25, max_consultations=budget)
    decisions = send_traffic(server)
    server.review("dog", MARKUP)
    expect(page.locator("#outcome-spend")).to_contain_text("0.25 in money2 of 8 consultations this monthOn 1 consul")
    expect(page.locator("#outcome-expert")).to_contain_text(re.compile("2.00 in fees.*mistakes aren't counted"))
    expect(page.locator("#attention")).to_contain_text("Nothing needs attentionThe labels are unchecked")
    expect(page.locator("#tile-rate")).to_contain_text("20.0% deferred2 of 10 requests")
    expect(page.locator("#tile-queue")).to_contain_text("1 open")
    expect(page.locator("#tile-cost")).to_contain_text("The realised cost needs ground truth")
    expect(page.get_by_role("heading", name="No requests yet")).to_be_hidden()
    go(page, "Experts")
    expect_row(rows(page, "reviewers"), MARKUP, "1", "60", "0", "0", "0", "–", "–", re.compile("^0.0%0 of 1"))
    go(page, "Models")
    expect(page.locator("#classes-title")).to_have_text("Agreement by class")
    expect(page.locator("#classes-basis")).to_contain_text("not accuracy")

    server.review("dog")
    for decision, truth in zip(decisions, ["dog"] * 3 + ["cat"] * 7, strict=True):
        server.http.put(f"/decisions/{decision}/truth", json={"label": truth}).raise_for_status()
    server.set_policy(max_deferral_rate=0.25)
    go(page, "Overview")
    # Two consultations at 0.1, and one wrong answer that the model didn't expect.
    expect(page.locator("#tile-cost")).to_contain_text(re.compile("^12.00 realised.* 2.00 expected"))
    expect(page.locator("#tile-rate")).to_contain_text("20.0% deferred, for a target of 25%")
    go(page, "Experts")
    expect(rows(page, "reviewers").first).to_contain_text("100.0%1 of 1")
    go(page, "Models")
    expect(page.locator("#accuracy dd")).to_contain_text(["70.0%", "87.5%", "–", "100.0%", "–", "–"])
    expect_row(rows(page, "classes").first, "dog", *map(re.compile, ["^0.0%0 of 3", "^66.7%2 of 3", "^cat3 of 3"]))
    expect_row(rows(page, "confusions"), "dog", "cat", re.compile("^100.0%3 of 3"), "1")
    field(page, "Find a class").fill("CA")
    expect(rows(page, "classes").locator("th")).to_have_text(["cat"])
    field(page, "Compare the model with").select_option("Against the expert")
    expect(page.locator("#classes-state")).to_contain_text("100.0% of these rows but 20.0% of requests")
    with page.expect_request("**/stats/series?last=3600&*"):
        field(page, "Period").select_option("Last hour")
    go(page, "Experts")
    page.reload()
    expect(field(page, "Period")).to_have_value("hour")
    expect(rows(page, "experts")).to_be_visible()
    page.go_back()
    expect(page.locator("#model")).to_be_visible()

    go(page, "Policy")
    expect(rows(page, "effects")).to_have_count(1)
    server.stop()
    refresh(page)
    expect(page.locator("#attention")).to_contain_text("the service can't be reached. These figures are from")
    expect(page.locator("#pulse")).to_have_text("Not live")
    field(page, "c0").fill("0.3")
    button(page, "Apply").click()
    expect(page.locator("#policy-message")).to_contain_text("Not confirmed")
    server.start()
    expect(page.locator("#pulse")).to_have_text("Live")
    expect(field(page, "c0")).to_have_value("0.3")
    expect(rows(page, "effects").last).to_contain_text("Proposed10.0%")
    expect(page.locator("#dashboard")).not_to_contain_text("can't be reached")


def test_an_admin_filters_decisions_and_a_monitor_only_looks(serve, store, key, new_page):
    costs = {"deferral": 4, "confidence_threshold": 3}
    figures = {"model_accuracy": 0.9, "expert_accuracy": 1, "deferral_rate": 0.1, "system_cost": costs}
    held_out = HeldOut(rows=500, gain_percentiles=[0.9] * 101, **figures)
    publish(store, classes=(MARKUP, "dog", "fox"), held_out=held_out)
    admin, monitor = key("ada", "admin"), key("wall", "monitor")
    server = serve("--model", "default@2")
    decisions = [decision for _ in range(10) for decision in send_traffic(server, admin)]

    def open_with(header, **options):
        page = new_page(**ENGLISH, **options)
        page.goto(f"{server.url}/?view=decisions")
        page.get_by_label("API key").fill(header["authorization"].split()[1])
        page.keyboard.press("Enter")
        return page

    page = open_with(admin, **PHONE)
    expect(page.locator("#decisions code")).to_have_text(decisions[::-1][:10])
    expect(rows(page, "decisions").first).to_contain_text(MARKUP)
    assert fits(page)
    unfold(page, "More filters")
    field(page, "Status").select_option("Pending")
    pending = [decision for index, decision in enumerate(decisions) if index % 10 < 2][::-1]
    expect(page.locator("#decisions code")).to_have_text(pending[:10])
    button(page, "Older").click()
    expect(page.locator("#decisions code")).to_have_text(pending[10:])
    field(page, "Model version").fill("9")
    expect(page.locator("#decisions")).to_have_text("No decision matches.")
    go(page, "Policy")
    field(page, "Price").fill("1")
    button(page, "Apply").click()
    expect(rows(page, "history").first).to_contain_text("ada")
    for view in ("Policy", "Overview", "Experts", "Models"):
        go(page, view)
        expect(page.locator(f"[data-view={view.lower()}]")).to_be_visible()
        assert fits(page), view

    page = open_with(monitor)
    expect(page.get_by_text("takes an admin key").filter(visible=True)).to_be_visible()
    expect(page.locator("#attention")).to_contain_text("Recent gains differ")
    go(page, "Models")
    expect(page.locator("#model")).to_contain_text("With a plain confidence threshold3.00lower than this model's")
    go(page, "Policy")
    field(page, "c0").fill("0.7")
    expect(rows(page, "effects").last).to_contain_text("Proposed0.0%")
    expect(rows(page, "history")).to_have_count(2)
    expect(page.get_by_role("button")).to_have_text(["Sign out", "Discard"])


def test_a_spent_budget_and_what_it_held_back_are_put_in_words(serve, new_page):
    server, page = serve(), new_page(**ENGLISH)
    send_traffic(server)
    server.set_policy(max_consultations={"count": 2, "per": "month", "pace": "none"})
    send_traffic(server)
    page.goto(server.url)
    expect(page.locator("#tile-rate")).to_contain_text("2 held back by a limit")
    expect(page.locator("#tile-cost")).to_contain_text("needs ground truth, also for some of the 2 held back")
    expect(page.locator("#outcome-spend")).to_have_attribute("data-tone", "error")
    expect(page.locator("#attention-first")).to_contain_text("The budget of 2 consultations per month is used up")
    go(page, "Models")
    expect(page.locator("#accuracy-basis")).to_contain_text("2 hard inputs that were held back")
    go(page, "Policy")
    unfold(page, "Limits and audits")
    field(page, "Budget (consultations)").fill("3")
    expect(page.locator("#preview-basis")).to_contain_text("budget starts with 2 consultations already used")
    expect(rows(page, "effects").last).to_contain_text("Proposed5.0%1")


def test_a_model_that_learnt_with_no_truth_is_shown_by_its_agreement(serve, new_page, store):
    figures = {"model_accuracy": 0.8, "expert_accuracy": None, "deferral_rate": 0.3, "system_cost": {}}
    publish(store, "taught", held_out=HeldOut(rows=50, measure="agreement", gain_percentiles=[0.9] * 101, **figures))
    server, page = serve("--model", "taught"), new_page(**ENGLISH)
    page.goto(f"{server.url}/?view=models")
    expect(page.locator("#model")).to_contain_text(re.compile(r"Held-out agreement\s*80.0%"))
    expect(page.locator("#model")).not_to_contain_text("Held-out cost")


def test_a_shadow_is_set_compared_and_cleared(serve, store, new_page):
    publish(store, classes=(MARKUP, "dog", "fox"))
    server, page = serve(), new_page(**ENGLISH)
    page.goto(f"{server.url}/?view=models")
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


def test_the_docs_send_a_request_under_a_prefix_and_ask_nothing_of_any_other_site(serve, key, page):
    secret = key("ops", "admin")["authorization"].removeprefix("Bearer ")
    server, strays = serve(), []
    base = f"{server.url}/team/deferral"

    def forward(route):
        """As a proxy does, that takes the prefix off and tells the service nothing of it."""
        if route.request.url.startswith(f"{base}/"):
            route.fulfill(response=route.fetch(url=server.url + route.request.url.removeprefix(base)))
        else:
            strays.append(route.request.url)
            route.abort()

    page.route("**/*", forward)
    page.goto(f"{base}/docs")
    # Finding things by role takes seconds on a page of this size.
    expect(page.locator(".info .title")).to_contain_text("Deferral")
    expect(page.locator(".opblock")).to_have_count(sum(map(len, server.get("/openapi.json")["paths"].values())))
    page.locator("button.authorize").click()
    page.locator(".modal-ux input").fill(secret)
    page.locator("button[aria-label='Apply credentials']").click()
    page.locator("button.close-modal").click()
    page.get_by_text("Who Am I").click()
    page.locator("button", has_text="Try it out").click()
    page.locator("button", has_text="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"name": "ops"')
    expect(page.locator(".curl-command")).to_contain_text(f"{base}/whoami")
    assert strays == []


def test_figures_that_take_the_expert_to_be_right_say_so_beside_the_truth(serve, store, new_page):
    publish(store, "trusting", expert=FittedExpert(kind="none"))
    server, page = serve("--model", "trusting"), new_page(**ENGLISH)
    decisions = send_traffic(server)
    for _ in range(2):
        server.review("dog")
    server.post("/decisions/truth", truths=[{"id": each, "label": "cat"} for each in decisions])
    page.goto(f"{server.url}/?view=policy")
    expect(page.locator("#effects")).to_contain_text("Disagreements")
    expect(page.locator("#preview")).not_to_contain_text("Wrong answers")
    expect(page.locator("#preview-basis")).to_contain_text("own mistakes aren't counted")
    expect(page.locator("#preview-truth")).to_contain_text("By the truth, 20.0% (")
    go(page, "Overview")
    expect(page.locator("#tile-cost")).to_contain_text("expected, without the expert's own mistakes")
    expect(page.locator("#outcome-final")).to_contain_text("Final accuracy80.0%")
    expect(page.locator("#outcome-model")).to_contain_text("-22.00 mistakes per 100 requests")
