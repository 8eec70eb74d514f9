"""`follow` checks the output that a page shows. The assertions here check what its prose says of that output."""

import json
import re

import pytest

from tests.kit.programs import require_program
from tests.kit.server import eventually
from tests.kit.tutorial import ROOT, Reader, says

pytestmark = pytest.mark.slow


@pytest.fixture
def reader(tmp_path):
    with Reader(tmp_path) as reader:
        yield reader


def reply(printed):
    return json.loads(printed[printed.index("{\n") :])


def test_the_llms_bill_falls_and_a_changed_prompt_is_relayed_until_it_is_adopted(reader, tiny_hub):
    def unbilled(lines):
        return [line for line in lines if line.split()[0] == "0"]

    def now():
        return reader.service.get("/stats/now").json()

    def is_mostly_unbilled(lines):
        assert "learning failed" not in (log := (reader.folder / "8000.log").read_text()), log
        return len(unbilled(lines[-20:])) > 10

    reader.follow(
        "llm-bill.md",
        lambda lines: len(lines) >= 2,
        is_mostly_unbilled,
        lambda lines: len(lines) >= 5 and now()["proxy"]["prompts"],
    )
    _, proxied, changed, listed, _ = (each.splitlines() for each in reader.printed)
    assert unbilled(proxied[:20] + changed) == []
    topics = r"tokens +(card .*(card|PIN)|loan .*(loan|rate)|app .*(app|login))"
    assert sum(not re.search(topics, line) for line in proxied) <= 0.05 * len(proxied)
    stats = reader.service.get("/stats").json()
    assert stats["money"]["spent"] == pytest.approx(0.002 * stats["money"]["consultations"])
    assert stats["savings"]["money"]["value"] > 0.002 * 10
    assert now()["goal"]["target"] == 0.95
    assert "lost phone" in listed[-1]
    eventually(lambda: now()["proxy"]["task"]["id"] == listed[-1].split()[0])


def test_each_claim_goes_to_the_team_that_knows_it(reader):
    require_program("curl")
    reader.follow("review-team.md")
    _, _, easy, house, car, _, paused, report = reader.printed
    asked = [[each["expert"] for each in reply(printed)["consultations"]] for printed in (easy, house, car, paused)]
    assert asked == [[], ["home"], ["motor"], []]
    assert reply(paused)["gains"]["motor"] < 0.1
    assert re.search(r"Against the best simple rule, Deferral saves", report)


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
