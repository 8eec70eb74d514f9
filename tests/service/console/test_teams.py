"""Both pages with a team, unequal costs and chains. In `team_row()` the model says cat at 0.6."""

import json
import re

import pytest
from playwright.sync_api import expect

from model_store.store import Store
from service.api.callers import create_key
from tests.kit.browser import PHONE
from tests.kit.bundles import CLASSES, HARD, publish_team, team_row
from tests.kit.console import (
    ENGLISH,
    MARKUP,
    apply,
    button,
    expect_row,
    field,
    go,
    open_policy,
    press,
    refresh,
    rows,
    see,
    submit,
    unfold,
)
from tests.kit.server import eventually

pytestmark = pytest.mark.databases("sqlite")

# One is markup, and the other a property of every JavaScript object.
JUNIOR, SENIOR = MARKUP, "__proto__"
DOUBTFUL = team_row(**{JUNIOR: 0.85, SENIOR: 0.99})


@pytest.fixture
def team(serve, store, tmp_path):
    def start(classes=CLASSES):
        publish_team(store, "default", (JUNIOR, SENIOR), classes)
        tables = [(JUNIOR, 0.05, 1), (SENIOR, 0.2, 5)]
        text = "".join(f'[{json.dumps(n)}]\nkind = "queue"\nc0 = {c0}\nprice = {price}\n' for n, c0, price in tables)
        (tmp_path / "experts.toml").write_text(text)
        return serve("--model", "default@2", "--experts", tmp_path / "experts.toml")

    return start


def test_a_teams_policy_is_previewed_applied_and_rolled_back(team, new_page):
    server, page = team(), new_page(**ENGLISH)
    first, *_ = [server.predict(DOUBTFUL)["id"] for _ in range(4)]
    server.review("cat")
    server.http.put(f"/decisions/{first}/truth", json={"label": "cat"}).raise_for_status()
    page.goto(f"{server.url}/?view=experts")
    junior = [re.compile(re.escape(JUNIOR)), "Active", "100.0%1 of 1", "1.003.00 more is open", "3", "0"]
    expect_row(rows(page, "experts").first, *junior, re.compile("^100.0%1 of 1"), "–")
    go(page, "Decisions")
    expect(rows(page, "decisions").last).to_contain_text(f"{JUNIOR}: cat (1.00)")

    go(page, "Policy")
    expect(page.locator("#expert-settings")).to_be_visible()
    expect(field(page, "Ask less or more")).to_be_hidden()  # Each expert has its own c0.
    unfold(page, JUNIOR)
    unfold(page, SENIOR)
    field(page, f"{JUNIOR}, paused").check()
    field(page, f"{SENIOR}, price").fill("1.500")
    expect(page.locator("#policy-message")).to_contain_text(f"{SENIOR}, price: 1.500 can be read in two ways")
    field(page, f"{SENIOR}, price").fill("2,5")
    field(page, f"{SENIOR}, cap").fill("3")
    field(page, f"{SENIOR}, paced").uncheck()
    expect_row(rows(page, "expert-effects").first, JUNIOR, "4 → 0", "4.00 → 0.00")
    expect_row(rows(page, "expert-effects").last, SENIOR, "0 → 3", "0.00 → 7.50")

    # Someone else's change to the same expert arrives, and isn't undone.
    server.set_policy(experts={SENIOR: {"c0": 0.3}})
    refresh(page)
    expect(field(page, f"{SENIOR}, c0")).to_have_value("0.3")
    unfold(page, "Costs and combining")
    field(page, "Mistake costs").select_option("By table")
    field(page, "Cost of taking “dog” for “cat”").fill("10")
    field(page, "Cost of taking “cat” for “dog”").fill("10")
    field(page, "Combine answers with the model's").check()
    field(page, "Experts for one input").fill("0")
    expect(page.locator("#policy-message")).to_have_text("Experts for one input: the least is 1.")
    field(page, "Experts for one input").fill("2")
    expect(page.locator("#effects thead")).to_contain_text("Mistake cost")
    expect(page.locator("#curve")).to_contain_text("Mistake cost, per 100")
    field(page, "Cost of taking “fox” for “cat”").fill("30")
    field(page, "Cost of taking “cat” for “fox”").fill("30")
    assert apply(page) == {
        "costs": {"cat": {"dog": 10, "fox": 30}, "dog": {"cat": 10}, "fox": {"cat": 30}},
        "combine": True,
        "max_experts": 2,
        "experts": {
            JUNIOR: {"paused": True},
            SENIOR: {"price": 2.5, "max_consultations": {"count": 3, "per": "month", "pace": "none"}},
        },
    }
    expect(button(page, "Discard")).to_be_disabled()
    go(page, "Experts")
    expect(rows(page, "experts").first).to_contain_text("Paused")
    expect(rows(page, "experts").last).to_contain_text("0 of 3this month")
    go(page, "Policy")
    expect(rows(page, "history").first).to_contain_text(f"{JUNIOR}, state: active → paused")

    button(page, "Roll back to version 1").click()
    for words in ("“dog” for “cat”: 10 → 1", "Combining: on → off", f"{SENIOR}, c0: 0.3 → 0.2"):
        expect(page.get_by_role("dialog")).to_contain_text(words)
    button(page, "Roll back").click()
    expect(field(page, "Mistake costs")).to_have_value("")
    expect(field(page, f"{JUNIOR}, paused")).not_to_be_checked()
    expect(page.locator("#dashboard img")).to_have_count(0)


def test_many_classes_have_a_list_of_exceptions(team, new_page):
    server, page = team(("<i>odd</i>", *(f"grade {n}" for n in range(9)))), new_page(**ENGLISH, **PHONE)
    server.set_policy(costs={"GRADE 1": {"grade 2": 4, "grade 3": 1}})
    open_policy(page, server)
    unfold(page, "Costs and combining")
    expect(field(page, "Cost")).to_have_value("4")
    expect(button(page, "Discard")).to_be_disabled()
    button(page, "Add an exception").click()
    for truth, answer, cost, why in [
        ("grade", "grade 2", "3", "Truth: no class is named “grade”."),
        ("grade 2", "Grade 2", "3", "Answer: a right answer always costs 0."),
        ("grade 1", "grade 2", "3", "Answer: this mistake is listed twice."),
        ("grade 1", "<I>odd</I>", "", "Cost: give a number."),
        ("grade 1", "<I>odd</I>", "0", ""),
    ]:
        for label, text in {"Truth": truth, "Answer": answer, "Cost": cost}.items():
            field(page, label).last.fill(text)
        expect(page.locator("#policy-message")).to_have_text(why)
    expect(page.locator("#changes")).to_have_text("Cost of taking “grade 1” for “<i>odd</i>”: 1 → 0")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
    button(page, "Remove this exception").first.click()
    assert apply(page) == {"costs": {"grade 1": {"<i>odd</i>": 0}}}

    # What is wrong in a table doesn't stand in the way of another kind of costs.
    field(page, "Cost").fill("lots")
    field(page, "Mistake costs").select_option("By distance")
    expect(page.locator("#changes")).to_have_text("Mistake costs: by table → by distance")
    assert apply(page) == {"costs": "distance"}


def test_costs_that_name_a_class_which_a_rollback_took_away_block_no_edit(team, store, new_page):
    server, page = team(), new_page(**ENGLISH)
    Store(store).promote("default", 2)
    Store(store).promote("default", publish_team(store, "default", (JUNIOR, SENIOR), (*CLASSES, "cow")).version)
    server.set_policy(costs={"cow": {"cat": 9}})
    Store(store).roll_back("default")
    open_policy(page, server)
    field(page, "Price").fill("3")
    assert apply(page) == {"price": 3}
    unfold(page, "Costs and combining")
    expect(page.locator("#lost-classes")).to_contain_text("The served model has no class “cow”")
    field(page, "Cost").fill("7")
    assert apply(page) == {"costs": {"cow": {"cat": 7}}}
    field(page, "Truth").fill("owl")
    expect(page.locator("#policy-message")).to_have_text("Truth: no class is named “owl”.")


def test_an_edit_to_one_cost_or_one_part_of_a_cap_brings_back_nothing_that_was_rolled_back(team, new_page):
    server, page = team(), new_page(**ENGLISH)
    earlier = server.set_policy(costs={"fox": {"cat": 3}}, max_consultations={"count": 5, "per": "month"})["version"]
    server.set_policy(costs={"cat": {"dog": 9}}, max_consultations={"count": 5, "per": "day", "pace": "none"})
    open_policy(page, server)
    unfold(page, "Costs and combining")
    field(page, "Cost of taking “dog” for “cat”").fill("2")
    page.locator("#max_consultations").fill("7")
    button(page, f"Roll back to version {earlier}").click()
    button(page, "Roll back").click()
    expect(page.locator("#policy-message")).to_contain_text("Your edits are kept")
    assert apply(page) == {
        "costs": {"dog": {"cat": 2}, "fox": {"cat": 3}},
        "max_consultations": {"count": 7, "per": "month", "pace": "even"},
    }


def test_apply_undoes_no_cost_that_was_set_since_the_last_refresh(team, new_page):
    server, page = team(), new_page(**ENGLISH)
    open_policy(page, server)
    unfold(page, "Costs and combining")
    field(page, "Mistake costs").select_option("By table")
    field(page, "Cost of taking “dog” for “cat”").fill("2")
    with page.expect_request("**/policy/history"):
        page.route("**/policy/history", lambda _: None)
        refresh(page)
    server.set_policy(costs={"fox": {"cat": 3}})
    button(page, "Apply").click()
    expect(page.locator("#policy-message")).to_contain_text("Not applied")
    assert server.get("/policy")["costs"] == {"fox": {"cat": 3}}
    assert apply(page) == {"costs": {"dog": {"cat": 2}, "fox": {"cat": 3}}}


def test_one_expert_with_no_channel_has_no_team_controls_until_it_has_settings_of_its_own(serve, new_page):
    server, page = serve(), new_page(**ENGLISH)
    server.predict(HARD)
    open_policy(page, server)
    unfold(page, "Costs and combining")
    expect(page.get_by_text("this model has no channels")).to_be_visible()
    expect(field(page, "Mistake costs")).to_be_disabled()
    expect(rows(page, "effects")).to_have_count(1)
    for part in ("#expert-settings", "#expert-effects", "#chain"):
        expect(page.locator(part)).to_be_hidden()
    server.set_policy(experts={"default": {"paused": True}})
    refresh(page)
    expect(page.locator("#expert-settings summary")).to_contain_text("defaultPaused")
    expect(button(page, "Discard")).to_be_disabled()


def test_a_reviewer_works_for_one_team_and_a_chain_passes_to_the_next(team, ledger, page):
    server = team()
    server.set_policy(max_experts=2, combine=True)
    decision = server.predict(DOUBTFUL)["id"]
    page.goto(f"{server.url}/review?expert=nobody")
    submit(page, "Your name", "ada")
    expect(page.get_by_role("alert").last).to_have_text("No team is named “nobody”.")
    button(page, SENIOR).click()
    see(page, "Nothing to review")
    page.goto(f"{server.url}/review")
    expect(field(page, "Team")).to_have_value(SENIOR)

    field(page, "Team").select_option(JUNIOR)
    press(page, decision, "3")
    see(page, "Nothing to review")
    page.goto(f"{server.url}/review?expert={SENIOR.upper()}")
    see(page, "Nothing left for you")
    expect(page.locator("#open")).to_have_text("0")
    button(page, "Sign out").click()
    submit(page, "Your name", "eve")
    expect(page.locator("#open")).to_have_text("1")
    press(page, decision, "2")
    see(page, "Nothing to review")
    steps = [(each["expert"], each["label"]) for each in server.get(f"/decisions/{decision}")["consultations"]]
    assert steps == [(JUNIOR, "fox"), (SENIOR, "dog")]

    # A weak answer against a sure model is overruled.
    server.set_policy(max_experts=1, costs={"dog": {"cat": 2}}, experts={SENIOR: {"paused": True}})
    server.predict(team_row(0.6, 0.39, 0.01, **{JUNIOR: 0.85, SENIOR: 0.99}))
    server.review("fox")
    page.goto(f"{server.url}/?view=decisions")
    expect(rows(page, "decisions").first).to_contain_text(f"Combinedreviewerdog{JUNIOR}: fox")

    with ledger.write() as transaction:
        secret = create_key(transaction, "bob", "reviewer", JUNIOR)
    eventually(lambda: server.http.get("/whoami").status_code == 401)
    page.goto(f"{server.url}/review?expert={SENIOR}")
    submit(page, "API key", secret)
    expect(page.locator("#team")).to_have_text(f"Team {JUNIOR}")
    see(page, "Nothing to review")


def test_a_budget_in_money_is_set_and_named_in_the_history(serve, new_page):
    server, page = serve(), new_page(**ENGLISH)
    open_policy(page, server)
    field(page, "Budget (money)").fill("12.5")
    page.get_by_role("button", name="Apply").click()
    expect(page.locator("body")).to_contain_text("Budget (money): it would never be reached, since no expert has")
    server.set_policy(price=1)
    page.reload()
    unfold(page, "Limits and audits")
    field(page, "Budget (money)").fill("12.5")
    assert apply(page) == {"max_spend": {"amount": 12.5, "per": "month", "pace": "even"}}
    expect(page.locator("body")).to_contain_text("Money budget: none → 12.5 per month, paced")
