import re

import pytest
from playwright.sync_api import expect

from tests.kit.bundles import ROW, publish, publish_team
from tests.kit.console import (
    ENGLISH,
    apply,
    button,
    expect_row,
    field,
    go,
    open_policy,
    refresh,
    rows,
    send_traffic,
    unfold,
)

pytestmark = pytest.mark.databases("sqlite")

SLIDER = "Ask less or more"
REFUSED = None
EVERYWHERE = {"1000": 1000, "0.25": 0.25, "0,25": 0.25, "1,5": 1.5, "0.125": 0.125, "1.2.3": REFUSED, "1,0,0": REFUSED}
READINGS = {
    "en-US": {"1,000": 1000, "1,234.5": 1234.5, "1.125": 1.125, "1.000": REFUSED, "1.234,5": REFUSED},
    "de-DE": {"1.000": 1000, "1.234,5": 1234.5, "1,125": 1.125, "1,000": REFUSED, "1,234.5": REFUSED},
    "fr-FR": {"1 000": 1000, "1 234,5": 1234.5, "1.000": REFUSED, "1.125": REFUSED, "10 00": REFUSED},
    "de-CH": {"1'000": 1000, "1\N{RIGHT SINGLE QUOTATION MARK}234.5": 1234.5, "1.000": REFUSED, "1,000": REFUSED},
    "en-IN": {"1,00,000": 100_000, "100,000": 100_000, "12,34,567.5": 1_234_567.5, "1.000": REFUSED},
    "es-ES": {"1.000": 1000, "10.000": 10_000},
    "ar-EG": {"1,000": REFUSED, "1.000": REFUSED},
}
READ = """async ([texts, values]) => {
    const [{ numberIn, asFieldText }, { exact }] = await Promise.all(
        ["operator/number-input", "shared/format"].map((name) => import(`/static/${name}.js`)));
    const read = (value) => ((number) => (Number.isNaN(number) ? null : number))(numberIn({ value, dataset: {} }));
    return [texts.map(read), values.map(asFieldText).map(read), values.map(exact).map(read)];
}"""
DOTS_ON_THE_CURVE = """[...document.querySelectorAll("#curve circle:not(.target)")].map((dot) =>
    document.querySelector(".trade-off").isPointInStroke({ x: dot.cx.baseVal.value, y: dot.cy.baseVal.value }))"""


def test_a_policy_is_previewed_applied_and_rolled_back(serve, new_page):
    server, page = serve(), new_page(**ENGLISH)
    server.set_policy(price=2)
    send_traffic(server)
    open_policy(page, server)
    field(page, SLIDER).fill("-0.48")
    expect_row(rows(page, "effects").first, "Current", "20.0%", "2", "4.00", "0.0%", "2.00")
    expect_row(rows(page, "effects").last, "Proposed", "10.0%", "1", "2.00", "2.0%", "5.00")
    assert page.evaluate(DOTS_ON_THE_CURVE) == [True, True]
    assert server.get("/policy")["c0"] == 0.1

    # Someone else's change arrives in the fields that aren't being edited, and isn't undone by this one.
    field(page, "Target rate (%)").fill("7")
    server.set_policy(c0=0.5, audit_rate=0.07)
    refresh(page)
    expect(field(page, "Audit rate (%)")).to_have_value("7")
    expect(page.locator("#policy-message")).to_contain_text("version 3 in force. Your edits are kept.")
    expect(field(page, "c0")).to_have_value("0.3")
    expect(field(page, "Target rate (%)")).to_be_focused()

    field(page, "Value of a mistake").fill("0.8")
    field(page, SLIDER).fill("1")
    expect(field(page, "c0 from the price")).to_have_text("0.25")
    field(page, "Budget (consultations)").fill("1.5")
    expect(page.locator("#policy-message")).to_contain_text("Budget (consultations): ")
    expect(button(page, "Apply")).to_be_disabled()
    field(page, "Budget (consultations)").fill("16000")
    with page.expect_request(lambda request: request.method == "PATCH") as sent:
        button(page, "Apply").click()
    budget = {"count": 16000, "per": "month", "pace": "even"}
    change = {"mistake_value": 8, "max_deferral_rate": 0.07, "max_consultations": budget}
    assert sent.value.post_data_json == change
    expect(page.locator("#policy-message")).to_have_text("Applied as version 4.")
    assert server.get("/policy").items() >= (change | {"price": 2, "audit_rate": 0.07}).items()
    told = ["Value of a mistake: none → 8", "Budget: none → 16,000 per month, paced", "Target rate: none → 7%"]
    expect(rows(page, "history").first.locator("li")).to_have_text(told)

    field(page, "Target rate (%)").fill("")
    expect(page.locator("#changes")).to_have_text("Target rate: 7% → none")
    button(page, "Discard").click()
    expect(field(page, "Target rate (%)")).to_have_value("7")

    button(page, "Roll back to version 2").click()
    expect(page.get_by_role("dialog")).to_contain_text("Value of a mistake: 8 → none")
    button(page, "Roll back").click()
    expect(field(page, "c0")).to_have_value("0.1")
    assert server.get("/policy").items() >= {"version": 5, "c0": 0.1, "max_consultations": None}.items()


def test_a_typed_number_is_read_as_meant_or_refused(serve, new_page):
    server, page = serve(), new_page(**ENGLISH)
    open_policy(page, server)

    def type_in(label, text):
        field(page, label).fill("")
        field(page, label).press_sequentially(text)

    for label, text, change in [
        ("c0", "0,25", "c0: 0.1 → 0.25"),
        ("c0", " ,125 ", "c0: 0.1 → 0.125"),
        ("Price", "12,5", "Price: 0 → 12.5"),
        ("Price", "2e-7", "Price: 0 → 0.0000002"),
        ("Target rate (%)", "7,5 %", "Target rate: none → 7.5%"),
    ]:
        type_in(label, text)
        expect(page.locator("#changes")).to_have_text(change)
        button(page, "Discard").click()
    for label, text, why in [
        ("Budget (consultations)", "10k", "whole number"),
        ("Budget (consultations)", "10.000", "whole number"),
        ("Price", "1.500", "Write 1500 or 1.5"),
        ("Price", "$2", "in digits"),
        ("Value of a mistake", "1 000", "in digits"),
        ("Value of a mistake", "0", "must be above 0"),
        ("c0", "25%", "in digits"),
        ("c0", "-1", "0 or more"),
        ("c0", "", "give a number"),
        ("Audit rate (%)", "101", "the most is 100"),
    ]:
        type_in(label, text)
        expect(page.locator("#policy-message")).to_contain_text(re.compile(f"^{re.escape(label)}: .*{why}"))
        expect(button(page, "Apply")).to_be_disabled()
        button(page, "Discard").click()
        expect(page.locator("#policy-message")).to_have_text("")


def test_only_apply_changes_the_policy_and_it_waits_for_the_preview(serve, new_page):
    server, page = serve(), new_page(**ENGLISH)
    send_traffic(server)
    open_policy(page, server)
    expect(rows(page, "effects")).to_have_count(1)
    held, patches = [], []
    page.on("request", lambda request: request.method == "PATCH" and patches.append(request.post_data_json))
    page.route("**/policy/preview", lambda route: held.append(route))
    with page.expect_request(lambda request: "0.25" in (request.post_data or "")):
        field(page, "c0").fill("0,25")
    expect(button(page, "Apply")).to_be_disabled()
    held[0].continue_()
    expect(button(page, "Apply")).to_be_enabled()
    for label in ("c0", "Price", SLIDER):
        field(page, label).press("Enter")
    expect(page.locator("#policy-message")).to_contain_text("Not applied yet")
    assert (patches, server.get("/policy")["c0"]) == ([], 0.1)
    button(page, "Apply").press("Enter")
    expect(page.locator("#policy-message")).to_have_text("Applied as version 2.")
    assert patches == [{"c0": 0.25}]


def test_pacing_is_explained_before_and_after_it_is_applied_and_its_advice_works(serve, new_page):
    server, page = serve(), new_page(**ENGLISH, timezone_id="UTC")
    server.set_policy(price=2)
    send_traffic(server)
    open_policy(page, server)
    field(page, "Budget (consultations)").fill("3")
    expect(page.locator("#preview-holds")).to_contain_text("3 consultations per month would be stopping deferrals")
    banner = page.locator("#attention")
    expect(banner).to_be_hidden()
    button(page, "Apply").click()
    expect(banner).to_contain_text(re.compile(r"Allowed so far: [12]\. Used this month: 2,.*one more at"))

    money = {"max_spend": {"amount": 6, "per": "month"}}
    server.set_policy(**money, experts={"default": money | {"max_consultations": {"count": 3, "per": "month"}}})
    refresh(page)
    expect(banner.locator("h3")).to_have_count(4)
    go(page, "Overview")
    expect(page.locator("#outcome-spend")).to_contain_text(re.compile("Held by pacing4.00 of 6.00 this month"))
    banner.get_by_role("link", name="Open the policy").first.click()
    unfold(page, "default")
    for box in re.findall("untick “(.*?)”", banner.text_content()):
        page.locator("label", has_text=box).get_by_role("checkbox").uncheck()
    button(page, "Apply").click()
    expect(banner).to_be_hidden()


def test_a_price_moves_the_c0_of_an_expert_that_had_its_own(serve, new_page):
    server, page = serve(), new_page(**ENGLISH)
    server.set_policy(experts={"default": {"c0": 0.4}})
    open_policy(page, server)
    field(page, "c0").fill("0.7")
    field(page, "Value of a mistake").fill("8")
    expect(page.locator("#effects")).to_contain_text("needs a price for every expert, and “default” has none")
    field(page, "Price").fill("2")
    expect(field(page, "c0")).to_be_hidden()
    expect(field(page, "c0 from the price")).to_have_text("0.25")
    assert apply(page) == {"mistake_value": 8, "price": 2}
    assert server.get("/stats/now")["experts"]["default"]["c0"] == 0.25

    unfold(page, "default")
    field(page, "default, price").fill("4")
    expect(page.locator("#expert-settings .state")).to_have_text("c0 0.5 · price 4")
    field(page, "Value of a mistake").fill("")
    expect(field(page, "default, c0")).to_have_value("0.4")
    assert apply(page) == {"mistake_value": None, "experts": {"default": {"price": 4}}}


def test_a_goal_is_set_changed_shown_cleared_and_rolled_back(serve, new_page):
    server, page = serve(), new_page(**ENGLISH)
    send_traffic(server)
    open_policy(page, server)
    field(page, "Goal").select_option("agreement")
    expect(page.locator("#policy-message")).to_have_text("At least (%): give a number.")
    field(page, "At least (%)").fill("95")
    expect(field(page, SLIDER)).to_be_hidden()
    goal = {"agreement": 0.95, "accuracy": None, "per": "week", "confidence": 0.95}
    assert apply(page) == {"goal": goal}
    expect(page.locator("#curve")).to_be_hidden()
    send_traffic(server)
    go(page, "Overview")
    expect(page.locator("#outcome-final")).to_contain_text(re.compile("^Final agreement.*this week.*The goal is 95%"))
    expect(page.locator("#attention")).to_contain_text(server.get("/stats/now")["goal"]["explanation"])
    go(page, "Policy")

    # The parts that someone else has changed meanwhile are kept, even one that the form doesn't show.
    field(page, "Each (UTC)").select_option("day")
    server.set_policy(goal={"accuracy": 0.9, "confidence": 0.99})
    refresh(page)
    expect(field(page, "At least (%)")).to_have_value("90")
    assert apply(page) == {"goal": {"agreement": None, "accuracy": 0.9, "per": "day", "confidence": 0.99}}

    page.route("**/policy/history", lambda route: route.abort())  # The page must know its own change without it.
    field(page, "Goal").select_option("")
    assert apply(page) == {"goal": None}
    button(page, "Roll back to version 2").click()
    expect(page.locator("#rollback-changes li")).to_have_text(["Goal: none → 95% agreement each week"])
    page.unroute("**/policy/history")
    button(page, "Roll back").click()
    expect(field(page, "At least (%)")).to_have_value("95")
    assert server.get("/policy")["goal"] == goal


def test_no_write_undoes_a_change_that_the_operator_has_not_seen(serve, store, new_page):
    publish(store)
    publish(store)
    server, page = serve("--model", "default@1"), new_page(**ENGLISH)
    server.set_policy(price=2)
    open_policy(page, server)
    button(page, "Roll back to version 1").click()
    server.set_policy(max_spend={"amount": 50, "per": "month", "pace": "none"})
    refresh(page)
    expect(rows(page, "history")).to_have_count(3)
    button(page, "Roll back").dblclick(delay=100)
    expect(page.get_by_role("dialog")).to_contain_text("Not rolled back. anonymous has since put version 3 in force")
    expect(page.locator("#rollback-changes li")).to_have_text(["Price: 2 → 0", "Money budget: 50 per month → none"])
    assert server.get("/policy")["version"] == 3
    button(page, "Roll back").click()
    expect(rows(page, "history")).to_have_count(4)

    go(page, "Models")
    expect(field(page, "Candidate")).to_be_visible()
    page.route("**/stats/now", lambda route: route.abort())  # No refresh succeeds from here on.
    go(page, "Policy")
    field(page, "Target rate (%)").fill("50")
    server.set_policy(max_deferral_rate=0.05)
    button(page, "Apply").click()
    expect(page.locator("#policy-message")).to_contain_text("Not applied. anonymous has since put version 5 in force")
    assert server.get("/policy")["max_deferral_rate"] == 0.05

    server.http.put("/shadow", json={"model": "default@2"}).raise_for_status()
    go(page, "Models")
    field(page, "Candidate").fill("default@3")
    button(page, "Set").click()
    expect(page.locator("#shadow-refusal")).to_contain_text("Not changed. anonymous has since made default@2 the")
    assert server.get("/stats/shadow")["shadow"]["model"] == "default@2"


def test_a_refusal_is_in_the_pages_words_and_says_what_to_do(serve, store, new_page):
    publish(store, "rows", spec=ROW)
    server, page = serve("--expert", "none"), new_page(**ENGLISH)
    open_policy(page, server)
    field(page, "Audit rate (%)").fill("5")
    why = "Audit rate must be 0, since this service has no expert to send an audit to. Leave it empty."
    expect(page.locator("#effects")).to_have_text(f"No preview. {why}")
    button(page, "Apply").click()
    expect(page.locator("#policy-message")).to_have_text(f"Not applied. {why}")
    go(page, "Models")
    for candidate, why in [
        ("owl", "No model is named “owl”. Choose among default, rows."),
        ("default@9", "default has no version 9. Choose among 1."),
        ("default@x", "Write the candidate as its name, @ and its version, such as default@2."),
        ("default@1", "default@1 is being served already. Name another version."),
        ("rows", "rows@1 takes row inputs, and this service gets image inputs. Name another model."),
        (" ", "Write the candidate as its name, @ and its version, such as default@2."),
    ]:
        field(page, "Candidate").fill(candidate)
        button(page, "Set").click()
        expect(page.locator("#shadow-refusal")).to_have_text(f"Not changed. {why}")


@pytest.mark.parametrize("locale", READINGS)
def test_what_is_typed_filled_in_or_shown_is_read_as_meant(shared, new_page, locale):
    page, wanted = new_page(locale=locale), EVERYWHERE | READINGS[locale]
    values = [0, 2e-7, 0.125, 1.125, 1.5, 999.999, 1000, 1234.567, 100_000, 12_345_678.9, 1e12]
    page.goto(f"{shared.url}/healthz")  # Any page of the service's can import its modules.
    typed, filled_in, shown = page.evaluate(READ, [list(wanted), values])
    assert dict(zip(wanted, typed, strict=True)) == wanted
    assert filled_in == shown == values


def test_every_field_of_a_german_form_takes_and_keeps_german_numbers(serve, store, new_page):
    publish_team(store, "team", ("default",))
    server, page = serve("--model", "team"), new_page(locale="de-DE")
    cap = {"amount": 1.125, "per": "month", "pace": "none"}
    own = {"c0": 1.125, "price": 2.375, "max_spend": cap}
    costs = {"cat": {"dog": 1.125}}
    server.set_policy(**own, max_deferral_rate=0.12345, costs=costs, experts={"default": own})
    open_policy(page, server)
    for title in ("default", "Costs and combining"):
        unfold(page, title)
    expect(field(page, "Budget (money)")).to_have_value("1,125")
    expect(button(page, "Discard")).to_be_disabled()

    field(page, "Budget (money)").fill("1,000")
    expect(page.locator("#policy-message")).to_contain_text("1,000 can be read in two ways. Write 1000 or 1.")
    expect(button(page, "Apply")).to_be_disabled()
    for label in ("Budget (money)", "Budget (consultations)", "default, price", "Cost of taking “dog” for “cat”"):
        field(page, label).fill("1.000")
    field(page, "default, money period").select_option("day")
    field(page, "Value of a mistake").fill("1")
    expect(field(page, "c0 from the price")).to_have_text("1.000")
    assert apply(page) == {
        "mistake_value": 1,
        "max_spend": cap | {"amount": 1000},
        "max_consultations": {"count": 1000, "per": "month", "pace": "even"},
        "costs": costs | {"dog": {"cat": 1000}},
        "experts": {"default": {"price": 1000, "max_spend": cap | {"per": "day"}}},
    }
    go(page, "Decisions")
    unfold(page, "More filters")
    with page.expect_request("**/decisions?model_version=1000&*"):
        field(page, "Model version").fill("1.000")
