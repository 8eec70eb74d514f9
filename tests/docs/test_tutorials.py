"""`follow` checks the output that a page shows. The assertions here check what its prose says of that output."""

import json
import re

import pytest

from tests.kit.programs import require_program
from tests.kit.tutorial import ROOT, Reader, says

pytestmark = pytest.mark.slow


@pytest.fixture
def reader(tmp_path):
    with Reader(tmp_path) as reader:
        yield reader


def reply(printed):
    return json.loads(printed[printed.index("{\n") :])


def percent(printed, name):
    return float(re.search(rf"^{name} +([\d.]+)%", printed, re.MULTILINE)[1])


def test_the_llms_bill_falls_and_a_threshold_does_as_well(reader):
    require_program("curl")
    reader.follow("llm-bill.md")
    _, first, dearer, report = reader.printed
    money = reply(first)["money"]
    assert money["spent"] == pytest.approx(0.002 * money["consultations"])
    assert money["spent"] < 0.72 / 2
    assert percent(first, "accuracy") > percent(report, r"Expert alone .*?\)")
    assert percent(dearer, "deferral rate") < 0.6 * percent(first, "deferral rate")
    assert percent(dearer, "accuracy") < percent(first, "accuracy")
    assert re.search(r"Against the expert alone, Deferral saves", report)


def test_each_claim_goes_to_the_team_that_knows_it(reader):
    require_program("curl")
    reader.follow("review-team.md")
    _, _, easy, house, car, _, paused, report = reader.printed
    asked = [[each["expert"] for each in reply(printed)["consultations"]] for printed in (easy, house, car, paused)]
    assert asked == [[], ["home"], ["motor"], []]
    assert reply(paused)["gains"]["motor"] < 0.1
    assert re.search(r"Against a tuned confidence threshold, Deferral saves", report)


def test_the_forest_is_kept_and_deferral_wins_only_with_the_specialist(reader):
    reader.follow("your-model.md")
    names = reader.names
    assert list(names["decisions"].model_label) == list(names["forest"].predict(names["new"]))
    assert names["forest"].predict_proba(names["new"]).max() < 0.8
    figures = names["report"].figures
    assert (figures["rule_verdict"]["code"], figures["verdict"]["code"]) == ("deferral_wins", "deferral_wins")


def test_every_tutorial_is_followed():
    pages = {page.name for page in (ROOT / "docs/tutorials").glob("*.md")}
    assert pages == {"llm-bill.md", "review-team.md", "your-model.md"}


@pytest.mark.parametrize(
    ("printed", "same"),
    [("defers  38.4% at 0.02", True), ("defers 50.0% at 0.02", False), ("answers 37.9% at 0.02", False)],
)
def test_output_may_differ_only_a_little_and_only_in_its_numbers(printed, same):
    assert says(printed, "defers 37.9% at 0.02") == same
