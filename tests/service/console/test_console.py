import re

import pytest
from playwright.sync_api import expect

from model_store.manifest import HeldOut
from tests.kit.browser import PHONE
from tests.kit.bundles import ROW, picture, publish

# The routes behind the page have their own tests, on both.
pytestmark = pytest.mark.databases("sqlite")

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


def test_an_empty_console_fills_with_live_figures_and_says_when_the_service_is_away(serve, new_page):
    server, page = serve(), new_page(**ENGLISH)
    page.goto(server.url)
    expect(page.get_by_role("heading", name="No requests yet")).to_be_visible()
    expect(page.locator("#curve")).to_have_text("The curve appears with the first requests.")
    expect(page.locator("#board")).not_to_contain_text(re.compile("NaN|null|undefined"))

    budget = {"count": 8, "per": "month", "pace": "none"}
    server.set_policy(price=0.25, max_consultations=budget)
    decisions = send_traffic(server)
    server.review("dog", MARKUP)
    expect(page.locator("#tile-spend")).to_contain_text("0.25 on 1 consultation2 of 8 this month, worth 0.50 of 2.00")
    expect(page.locator("#tile-rate")).to_contain_text("20.0% no target2 of 10 requests")
    expect(page.locator("#tile-queue")).to_contain_text("1 open")
    expect(page.locator("#tile-cost")).to_contain_text("The realised cost needs ground truth")
    expect(page.get_by_role("heading", name="No requests yet")).to_be_hidden()
    expect_row(rows(page, "reviewers"), MARKUP, "1", "60", "0", "0", "0", "–", "–", re.compile("^0.0%0 of 1"))
    expect(page.locator("#classes-title")).to_have_text("Agreement by class")
    expect(page.locator("#classes-basis")).to_contain_text("not accuracy")

    server.review("dog")
    for decision, truth in zip(decisions, ["dog"] * 3 + ["cat"] * 7, strict=True):
        server.http.put(f"/decisions/{decision}/truth", json={"label": truth}).raise_for_status()
    server.set_policy(max_deferral_rate=0.25)
    # Two consultations at 0.1, and one wrong answer that the model didn't expect.
    expect(page.locator("#tile-cost")).to_contain_text("2.00 expected12.00 realised95% interval")
    expect(page.locator("#tile-rate")).to_contain_text("20.0% target 25%")
    expect(page.locator("#accuracy dd")).to_contain_text(["70.0%", "87.5%", "–", "100.0%"])
    expect(page.locator("#agreement dd")).to_have_text(["–", "–"])
    expect_row(rows(page, "classes").first, "dog", *map(re.compile, ["^0.0%0 of 3", "^66.7%2 of 3", "^cat3 of 3"]))
    expect_row(rows(page, "confusions"), "dog", "cat", re.compile("^100.0%3 of 3"), "1")
    expect(rows(page, "reviewers").first).to_contain_text("100.0%1 of 1")
    field(page, "Find a class").fill("CA")
    expect(rows(page, "classes").locator("th")).to_have_text(["cat"])
    field(page, "Compare the model with").select_option("Against the expert")
    expect(page.locator("#classes-basis")).to_contain_text("100.0% of these rows but 20.0% of requests")
    expect(page.locator("#traffic title").last).to_contain_text("deferred")
    with page.expect_request("**/stats?last=3600"):
        field(page, "Time window").select_option("Last hour")

    server.stop()
    expect(page.locator("#connection")).to_contain_text("the service can't be reached. These figures are from")
    expect(page.locator("#pulse")).to_have_text("Not live")
    field(page, "c0").fill("0.3")
    button(page, "Apply").click()
    expect(page.locator("#policy-message")).to_contain_text("Not confirmed")
    server.start()
    expect(page.locator("#pulse")).to_have_text("Live")
    expect(field(page, "c0")).to_have_value("0.3")
    expect(rows(page, "effects").last).to_contain_text("Proposed10.0%")


def test_a_policy_is_previewed_applied_and_rolled_back(serve, new_page):
    server, page = serve(), new_page(**ENGLISH)
    server.set_policy(price=2)
    send_traffic(server)
    page.goto(server.url)
    field(page, "c0 slider").fill("0.3")
    expect_row(rows(page, "effects").first, "Current", "20.0%", "2", "4.00", "0.0%", "2.00")
    expect_row(rows(page, "effects").last, "Proposed", "10.0%", "1", "2.00", "2.0%", "5.00")
    marker, slider = page.locator("line.proposed").first.bounding_box(), field(page, "c0 slider").bounding_box()
    assert abs(marker["x"] - (slider["x"] + 10 + 0.3 * (slider["width"] - 20))) < 3
    assert server.get("/policy")["c0"] == 0.1

    # Someone else's change arrives in the fields that aren't being edited, and isn't undone by this one.
    field(page, "Target rate (%)").fill("7")
    server.set_policy(c0=0.5, audit_rate=0.07)
    expect(field(page, "Audit rate (%)")).to_have_value("7")
    expect(page.locator("#policy-message")).to_contain_text("version 3 in force. Your edits are kept.")
    expect(field(page, "c0")).to_have_value("0.3")
    expect(field(page, "Target rate (%)")).to_be_focused()

    field(page, "Value of a mistake").fill("8")
    expect(field(page, "c0 slider")).to_have_value("0.25")
    field(page, "Budget (consultations)").fill("1.5")
    expect(page.locator("#policy-message")).to_contain_text("Budget (consultations): ")
    expect(button(page, "Apply")).to_be_disabled()
    field(page, "Budget (consultations)").fill("16000")
    with page.expect_request(lambda request: request.method == "PATCH") as sent:
        button(page, "Apply").click()
    budget = {"count": 16000, "per": "month", "pace": "even"}
    change = {"c0": 0.25, "max_deferral_rate": 0.07, "max_consultations": budget}
    assert sent.value.post_data_json == change
    expect(page.locator("#policy-message")).to_have_text("Applied as version 4.")
    assert server.get("/policy").items() >= (change | {"price": 2, "audit_rate": 0.07}).items()
    expect(rows(page, "history").first.locator("mark")).to_have_text(["0.25", "7%", "16,000 per month, paced"])

    field(page, "Target rate (%)").fill("")
    expect(page.locator("#changes")).to_have_text("Target rate: 7% → none")
    button(page, "Discard").click()
    expect(field(page, "Target rate (%)")).to_have_value("7")

    button(page, "Roll back to version 2").click()
    expect(page.get_by_role("dialog")).to_contain_text("c0: 0.25 → 0.1")
    button(page, "Roll back").click()
    expect(field(page, "c0")).to_have_value("0.1")
    assert server.get("/policy").items() >= {"version": 5, "c0": 0.1, "max_consultations": None}.items()


def test_an_admin_filters_decisions_and_a_monitor_only_looks(serve, store, key, new_page):
    costs = {"deferral": 4, "confidence_threshold": 3}
    figures = {"model_accuracy": 0.9, "expert_accuracy": 1, "deferral_rate": 0.1, "system_cost": costs}
    held_out = HeldOut(rows=500, gain_percentiles=[0.9] * 101, **figures)
    publish(store, classes=(MARKUP, "dog", "fox"), held_out=held_out)
    admin, monitor = key("ada", "admin"), key("wall", "monitor")
    server = serve("--model", "default@2")
    decisions = [decision for _ in range(10) for decision in send_traffic(server, admin)]

    def sign_in(header, **options):
        page = new_page(**ENGLISH, **options)
        page.goto(server.url)
        page.get_by_label("API key").fill(header["authorization"].split()[1])
        page.keyboard.press("Enter")
        return page

    page = sign_in(admin, **PHONE)
    expect(page.locator("#decisions code")).to_have_text(decisions[::-1][:10])
    expect(rows(page, "decisions").first).to_contain_text(MARKUP)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
    field(page, "Status").select_option("Pending")
    pending = [decision for index, decision in enumerate(decisions) if index % 10 < 2][::-1]
    expect(page.locator("#decisions code")).to_have_text(pending[:10])
    button(page, "Older").click()
    expect(page.locator("#decisions code")).to_have_text(pending[10:])
    field(page, "Model version").fill("9")
    expect(page.locator("#decisions")).to_have_text("No decision matches.")
    field(page, "Price").fill("1")
    button(page, "Apply").click()
    expect(rows(page, "history").first).to_contain_text("ada")

    page = sign_in(monitor)
    expect(page.locator("#warnings")).to_contain_text("Recent gains differ")
    expect(page.locator("#model")).to_contain_text("With a plain confidence threshold3.00lower than this model's")
    field(page, "c0").fill("0.7")
    expect(rows(page, "effects").last).to_contain_text("Proposed0.0%")
    expect(rows(page, "history")).to_have_count(2)
    expect(page.get_by_role("button")).to_have_text(["Sign out", "Discard"])
    expect(page.get_by_role("heading", name="Recent decisions")).to_be_hidden()


def test_a_typed_number_is_read_as_meant_or_refused(serve, new_page):
    server, page = serve(), new_page(**ENGLISH)
    page.goto(server.url)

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
    page.goto(server.url)
    expect(rows(page, "effects")).to_have_count(2)
    held, patches = [], []
    page.on("request", lambda request: request.method == "PATCH" and patches.append(request.post_data_json))
    page.route("**/policy/preview", lambda route: held.append(route))
    with page.expect_request(lambda request: "0.25" in (request.post_data or "")):
        field(page, "c0").fill("0,25")
    expect(button(page, "Apply")).to_be_disabled()
    held[0].continue_()
    expect(button(page, "Apply")).to_be_enabled()
    for label in ("c0", "Price", "c0 slider"):
        field(page, label).press("Enter")
    expect(page.locator("#policy-message")).to_contain_text("Not applied yet")
    assert (patches, server.get("/policy")["c0"]) == ([], 0.1)
    button(page, "Apply").press("Enter")
    expect(page.locator("#policy-message")).to_have_text("Applied as version 2.")
    assert patches == [{"c0": 0.25}]


def test_a_spent_budget_and_what_it_held_back_are_put_in_words(serve, new_page):
    server, page = serve(), new_page(**ENGLISH)
    for decision in send_traffic(server):
        server.http.put(f"/decisions/{decision}/truth", json={"label": "cat"}).raise_for_status()
    server.set_policy(max_consultations={"count": 2, "per": "month", "pace": "none"})
    send_traffic(server)
    page.goto(server.url)
    expect(page.locator("#tile-rate")).to_contain_text("2 held back by a limit")
    expect(page.locator("#tile-cost")).to_contain_text("needs ground truth, also for some of the 2 held back")
    expect(page.locator("#accuracy-basis")).to_contain_text("2 hard inputs that a limit held back")
    field(page, "Budget (consultations)").fill("3")
    expect(page.locator("#preview-basis")).to_contain_text("proposed budget starts with 2 consultations already used")
    expect(rows(page, "effects").last).to_contain_text("Proposed5.0%1")


def test_a_model_that_learnt_with_no_truth_is_shown_by_its_agreement(serve, new_page, store):
    figures = {"model_accuracy": 0.8, "expert_accuracy": None, "deferral_rate": 0.3, "system_cost": {}}
    publish(store, "taught", held_out=HeldOut(rows=50, measure="agreement", gain_percentiles=[0.9] * 101, **figures))
    server, page = serve("--model", "taught"), new_page(**ENGLISH)
    page.goto(server.url)
    expect(page.locator("#model")).to_contain_text(re.compile(r"Held-out agreement\s*80.0%"))
    expect(page.locator("#model")).not_to_contain_text("Held-out cost")


def refresh(page):
    """Sooner than the page would by itself."""
    field(page, "Time window").dispatch_event("change")


def test_pacing_is_explained_before_and_after_it_is_applied_and_its_advice_works(serve, new_page):
    server, page = serve(), new_page(**ENGLISH, timezone_id="UTC")
    server.set_policy(price=2)
    send_traffic(server)
    page.goto(server.url)
    field(page, "Budget (consultations)").fill("3")
    expect(page.locator("#preview-holds")).to_contain_text("3 consultations per month would be stopping deferrals")
    expect(page.locator("#holds")).to_be_hidden()
    button(page, "Apply").click()
    expect(page.locator("#holds")).to_contain_text(
        re.compile(r"Allowed so far: [12]\. Used this month: 2,.*one more at")
    )

    money = {"max_spend": {"amount": 6, "per": "month"}}
    server.set_policy(**money, experts={"default": money | {"max_consultations": {"count": 3, "per": "month"}}})
    refresh(page)
    expect(page.locator("#tile-spend")).to_contain_text("4.00 of 6.00 in money this month")
    expect(page.locator("#holds h3")).to_have_count(4)
    for title in ("A budget in money", "default"):
        page.locator("summary", has_text=title).click()
    for box in re.findall("untick “(.*?)”", page.locator("#holds").inner_text()):
        page.locator("label", has_text=box).get_by_role("checkbox").uncheck()
    button(page, "Apply").click()
    expect(page.locator("#holds")).to_be_hidden()


def test_the_formula_follows_the_policy(serve, new_page):
    server, page = serve(), new_page(**ENGLISH)
    server.set_policy(price=2)
    page.goto(server.url)
    price, mistake, c0 = (field(page, label) for label in ("Price", "Value of a mistake", "c0"))
    for control, text, expected in [
        (mistake, "8", "0.25"),
        (price, "", "0.1"),
        (price, "2", "0.25"),
        (mistake, "", "0.1"),
    ]:
        control.fill(text)
        expect(c0).to_have_value(expected)

    mistake.fill("8")
    server.set_policy(price=4)
    refresh(page)
    expect(c0).to_have_value("0.5")
    button(page, "Apply").click()
    expect(page.locator("#policy-message")).to_have_text("Applied as version 4.")
    expect(mistake).to_have_value("8")

    server.set_policy(price=5)
    refresh(page)
    expect(price).to_have_value("5")
    assert [each.input_value() for each in (mistake, c0)] == ["", "0.5"]


def test_no_write_undoes_a_change_that_the_operator_has_not_seen(serve, store, new_page):
    publish(store)
    publish(store)
    server, page = serve("--model", "default@1"), new_page(**ENGLISH)
    server.set_policy(price=2)
    page.goto(server.url)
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

    page.route("**/stats/now", lambda route: route.abort())  # No refresh succeeds from here on.
    field(page, "Target rate (%)").fill("50")
    server.set_policy(max_deferral_rate=0.05)
    button(page, "Apply").click()
    expect(page.locator("#policy-message")).to_contain_text("Not applied. anonymous has since put version 5 in force")
    assert server.get("/policy")["max_deferral_rate"] == 0.05

    server.http.put("/shadow", json={"model": "default@2"}).raise_for_status()
    field(page, "Candidate").fill("default@3")
    button(page, "Set").click()
    expect(page.locator("#shadow-refusal")).to_contain_text("Not changed. anonymous has since made default@2 the")
    assert server.get("/stats/shadow")["shadow"]["model"] == "default@2"


def test_a_refusal_is_in_the_pages_words_and_says_what_to_do(serve, store, new_page):
    publish(store, "rows", spec=ROW)
    server, page = serve("--expert", "none"), new_page(**ENGLISH)
    page.goto(server.url)
    field(page, "Audit rate (%)").fill("5")
    why = "Audit rate must be 0, since this service has no expert to send an audit to. Leave it empty."
    expect(page.locator("#effects")).to_have_text(f"No preview. {why}")
    button(page, "Apply").click()
    expect(page.locator("#policy-message")).to_have_text(f"Not applied. {why}")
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
