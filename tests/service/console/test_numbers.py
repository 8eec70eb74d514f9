"""A typed number is read as the page shows numbers in the browser's locale, or refused. It is never guessed."""

import pytest
from playwright.sync_api import expect

from tests.kit.bundles import publish_team
from tests.kit.console import button, field
from tests.service.console.test_teams import apply, unfold

pytestmark = pytest.mark.databases("sqlite")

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
    const [{ numberIn, written }, { exact }] = await Promise.all(
        ["policy-numbers", "format"].map((name) => import(`/static/${name}.js`)));
    const read = (value) => ((number) => (Number.isNaN(number) ? null : number))(numberIn({ value, dataset: {} }));
    return [texts.map(read), values.map((value) => read(written(value))), values.map((value) => read(exact(value)))];
}"""


@pytest.mark.parametrize("locale", READINGS)
def test_what_is_typed_filled_in_or_shown_is_read_as_meant(shared, new_page, locale):
    page, wanted = new_page(locale=locale), EVERYWHERE | READINGS[locale]
    values = [0, 2e-7, 0.125, 1.125, 1.5, 999.999, 1000, 1234.567, 100_000, 12_345_678.9, 1e12]
    page.goto(f"{shared.url}/review")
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
    page.goto(server.url)
    for title in ("A budget in money", "default", "Costs and combining"):
        unfold(page, title)
    expect(field(page, "Most to spend")).to_have_value("1,125")
    expect(button(page, "Discard")).to_be_disabled()

    field(page, "Most to spend").fill("1,000")
    expect(page.locator("#policy-message")).to_contain_text("1,000 can be read in two ways. Write 1000 or 1.")
    expect(button(page, "Apply")).to_be_disabled()
    for label in ("Most to spend", "Budget (consultations)", "default, price", "Cost of taking “dog” for “cat”"):
        field(page, label).fill("1.000")
    field(page, "default, money period").select_option("day")
    field(page, "Value of a mistake").fill("1")
    expect(field(page, "c0")).to_have_value("2,375")
    assert apply(page) == {
        "c0": 2.375,
        "max_spend": cap | {"amount": 1000},
        "max_consultations": {"count": 1000, "per": "month", "pace": "even"},
        "costs": costs | {"dog": {"cat": 1000}},
        "experts": {"default": {"price": 1000, "max_spend": cap | {"per": "day"}}},
    }
    with page.expect_request("**/decisions?model_version=1000&*"):
        field(page, "Model version").fill("1.000")
