import re

import pytest
from playwright.sync_api import expect

from model_store.inputs import KINDS, Input
from service.ledger import decisions, inputs, search
from tests.kit.bundles import EASY, HARD
from tests.kit.console import (
    MARKUP,
    button,
    field,
    fits,
    refresh,
)
from tests.kit.decisions import answered_by_model, asking
from training import fit

pytestmark = pytest.mark.databases("sqlite")

NOON = 1_700_049_600_000  # 2023-11-15T12:00Z
NARROW = {"viewport": {"width": 390, "height": 800}, "locale": "en-US"}


def test_a_decision_is_found_and_opened_at_a_link_that_survives_reload_and_back(serve, new_page):
    server, page = serve(), new_page(**NARROW)
    wanted, other = server.predict(HARD, reference=MARKUP)["id"], server.predict(EASY)["id"]
    listed, view = page.locator("#decisions code"), page.get_by_role("dialog")
    page.goto(f"{server.url}/?view=decisions")
    field(page, "Find by id or reference").fill(f" {other.upper()} ")
    expect(listed).to_have_text([other])
    field(page, "Find by id or reference").fill(MARKUP)
    expect(listed).to_have_text([wanted])
    assert fits(page)

    page.locator("#decisions a").click()
    expect(view).to_contain_text("default: pending")
    case = server.review("dog", MARKUP)
    server.post(f"/reviews/{wanted}/correct", lease=case["lease"], label="fox")
    page.reload()
    told = ["The model said cat", "Deferred to default", f"{MARKUP} answered dog", "corrected the answer to fox"]
    expect(page.locator("#decision-history li")).to_contain_text(told)
    expect(view.get_by_role("img")).to_have_js_property("naturalWidth", 4)
    assert view.evaluate("view => view.scrollWidth") == 390

    page.go_back()
    expect(view).to_be_hidden()
    expect(field(page, "Find by id or reference")).to_have_value(MARKUP)
    page.go_forward()
    expect(view).to_contain_text(f"Reference{MARKUP}")
    button(page, "Close").click()
    expect(page).not_to_have_url(re.compile("id="))
    button(page, "Clear filters").click()
    page.locator("#decisions a").first.click()
    expect(view).to_contain_text("The input wasn't kept")
    page.keyboard.press("Escape")
    newest = server.predict(EASY)["id"]
    refresh(page)
    expect(listed).to_have_text([newest, other, wanted])


def test_filters_live_in_the_address_and_a_search_says_when_it_only_stopped(serve, ledger, new_page, monkeypatch):
    audit = asking(answered_by_model(NOON, audit_probability=1), "audit").answered("dog", NOON)
    wrong = answered_by_model(NOON + 3_600_000, truth="dog")
    later = [answered_by_model(NOON + 7_200_000 + each, truth="CAT") for each in range(25)]
    with ledger.write() as transaction:
        decisions.insert(transaction, [audit, wrong, *later])
    server, page = serve(), new_page(locale="en-US", timezone_id="Asia/Tokyo")
    listed = page.locator("#decisions code")
    page.goto(f"{server.url}/?only=disputed_audits")
    expect(listed).to_have_text([audit.id])
    field(page, "Show only").select_option("Wrong answers")
    expect(listed).to_have_text([wrong.id])

    page.goto(f"{server.url}/?until=2023-11-15T13:30:00.000Z")
    expect(field(page, "Until")).to_have_value("2023-11-15T22:30")
    expect(listed).to_have_text([wrong.id, audit.id])
    field(page, "From").fill("2023-11-15T21:30")
    expect(listed).to_have_text([wrong.id])
    field(page, "From").fill("2023-11-16T21:30")
    expect(page.locator("#decisions")).to_have_text("“From” is later than “Until”.")

    button(page, "Clear filters").click()
    expect(listed).to_have_count(10)
    monkeypatch.setattr(search, "ROWS_SEARCHED", 1)
    field(page, "Consulted").select_option("default")
    expect(page.locator("#search-state")).to_contain_text("Older decisions may match")
    expect(page.locator("#decisions")).to_have_text("None found so far.")
    button(page, "Keep looking").click()
    expect(listed).to_have_text([audit.id])


def test_each_kind_of_input_is_shown_as_text_and_a_bad_link_is_explained(serve, ledger, page):
    scores = KINDS["score"].joined(KINDS["score"].from_json({"cat": 0.25, "dog": 0.75}), {"age": 3})
    shown = [
        (Input(KINDS["text"], MARKUP), MARKUP),
        (Input(KINDS["row"], {MARKUP: MARKUP, "age": None}), f"Features{MARKUP}{MARKUP}agemissing"),
        (Input(KINDS["score"], scores), "Scoresdog0.75cat0.25Featuresage3"),
    ]
    made = [answered_by_model(NOON) for _ in shown]
    with ledger.write() as transaction:
        decisions.insert(transaction, made)
        inputs.insert(transaction, {each.id: sent for each, (sent, _) in zip(made, shown, strict=True)})
    server = serve()
    page.goto(f"{server.url}/?id=mistyped")
    expect(page.get_by_role("dialog")).to_contain_text("No decision has this id.")
    for decision, (_, text) in zip(made, shown, strict=True):
        button(page, "Close").click()
        page.get_by_role("link", name=decision.id).click()
        expect(page.locator("#decision-input")).to_have_text(text)


def open_held_back(serve, store, page, text, *flags):
    """Opens a blank bundle's decision on a text, which no expert could be asked about."""
    fit.main([*flags, "--input", "text", "--store", str(store), "--name", "blank"])
    server = serve("--model", "blank", "--database", f"sqlite:///{store}/blank.db")
    server.set_policy(max_consultations={"count": 0, "per": "day"})
    page.goto(f"{server.url}/?id={server.predict({'text': text})['id']}")


def test_a_decision_with_no_label_is_not_said_to_be_the_models_or_the_callers(serve, store, page):
    server = serve("--expert", "none")
    decision = server.predict(HARD)["id"]
    page.goto(f"{server.url}/?id={decision}")
    expect(page.locator("#decision-facts")).to_contain_text("Left to caller")
    server.stop()

    open_held_back(serve, store, page, "a text", "--classes", "cat", "dog", "--head", "ngrams")
    expect(page.locator("#decision-reason")).to_contain_text("held it back. The model has no label to give")
    for place in ("#decision", "#decisions"):
        expect(page.locator(place)).to_contain_text("No answer")
        expect(page.locator(place)).not_to_contain_text(re.compile("null|undefined|to caller|% sure"))


def test_a_blank_bundles_guess_is_not_shown_with_a_confidence(serve, store, page, tiny_hub):
    open_held_back(serve, store, page, "loan", "--classes", "card", "loan")
    expect(page.locator("#decision")).to_contain_text("The model guessed loan")
    for place in ("#decision", "#decisions"):
        expect(page.locator(place)).to_contain_text("a guess from the class's name")
        expect(page.locator(place)).not_to_contain_text(re.compile("null|undefined|% sure"))
