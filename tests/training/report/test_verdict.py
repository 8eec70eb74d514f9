"""The verdict never disagrees with the table of costs."""

import random
from collections import Counter

import pytest

from training.evaluation.bootstrap import BootstrapEstimate
from training.evaluation.comparison import StrategyComparison, StrategyResult
from training.evaluation.simple_rules import SimpleRule
from training.evaluation.strategies import RIVALS, cheapest_first
from training.report.money import CostUnit
from training.report.verdict import Judge

OURS = 12.65
RULES = {
    "confidence_threshold": SimpleRule("top_score", -1e9, 0.7, "ann"),
    "simple_rule": SimpleRule("risk", 0.4, 1e9, "ann"),
}
# A word that only that rival's name has, wherever a verdict mentions it.
WORDS = {
    "model_alone": "model alone",
    "expert_alone": "expert",
    "current_rule": "your rule",
    "confidence_threshold": "threshold",
    "simple_rule": "simple rule",
}


def around(value, margin):
    return BootstrapEstimate(value, value - margin, value + margin)


def judged(mistake_value=None, unsettled=(), **rivals):
    """Each rival is its cost, and the margin of error on Deferral's saving against it."""
    costs = {name: cost for name, (cost, _) in rivals.items()}
    savings = {"deferral": None} | {name: around(cost - OURS, margin) for name, (cost, margin) in rivals.items()}
    every = costs | {"deferral": OURS}
    results = {
        name: StrategyResult(around(cost, 2), around(90, 2), 30, savings[name], None, None)
        for name, cost in every.items()
    }
    asking = {name: around(costs["model_alone"] - cost, 3) for name, cost in every.items() if name != "model_alone"}
    tuned = {name: rule for name, rule in RULES.items() if name in rivals}
    comparison = StrategyComparison(0.1, 0.7, results, asking, tuned, "ann", 0, 0, cheapest_first(costs)[0])
    return Judge(comparison, 500, frozenset(unsettled), ("a", "b"), False, CostUnit(mistake_value)).verdict("c0 = 0.1")


DEARER = {"model_alone": (25, 3), "expert_alone": (29, 3), "confidence_threshold": (16.66, 2)}


@pytest.mark.parametrize(
    ("rivals", "code", "headline", "advice"),
    [
        (
            {"simple_rule": (18.07, 2)},
            "deferral_wins",
            "Deferral pays: it beats a tuned confidence threshold",
            "For the lowest cost, serve this bundle with c0 = 0.1.",
        ),
        (
            {"confidence_threshold": (12.3, 1), "expert_alone": (12, 1)},
            "expert_alone_as_good",
            "Sending everything to the expert does as well",
            "Use whichever is easier to run: this bundle with c0 = 0.1, or the expert alone.",
        ),
        (
            {"current_rule": (10, 1)},
            "threshold_better",
            "Your rule does better",
            "Don't serve this bundle at this price. Use your rule.",
        ),
        (
            {"confidence_threshold": (11, 1), "expert_alone": (10, 4), "unsettled": ["expert_alone"]},
            "threshold_better",
            "A confidence threshold does better, and the cheapest rival is the expert alone, on the rows that the"
            " expert answered",
            "Don't serve this bundle at this price. Use a rule that reviews whatever has a top score under 0.7.",
        ),
        (
            {"confidence_threshold": (10, 1), "mistake_value": 0.02},
            "threshold_better",
            "A confidence threshold does better by 0.0530 in money per 100 inputs",
            "Don't serve this bundle at this price. Use a rule that reviews whatever has a top score under 0.7.",
        ),
        (
            {"confidence_threshold": (15, 3)},
            "inconclusive",
            "These rows can't settle whether Deferral beats a tuned confidence threshold",
            "Have the expert answer more rows, picked at random, and evaluate again.",
        ),
    ],
)
def test_it_names_the_cheapest_rival_and_says_what_to_do(rivals, code, headline, advice):
    found = judged(**DEARER | rivals)
    assert (found.code, found.headline, found.advice) == (code, headline, advice)


def test_on_any_table_it_leads_with_the_cheapest_rival_and_hides_no_loss():
    chance, codes = random.Random(0), Counter()
    for _ in range(3000):
        names = [*DEARER, *chance.sample(["current_rule", "simple_rule"], chance.randrange(3))]
        rivals = {name: (OURS + chance.uniform(-4, 9), chance.uniform(0.2, 3)) for name in names}
        found, cheapest = judged(**rivals), min(rivals, key=rivals.get)
        codes[found.code] += 1
        losses = [name for name, (cost, margin) in rivals.items() if cost + margin < OURS]
        beaten = [name for name, (cost, margin) in rivals.items() if cost - margin > OURS]

        assert found.reasons[0].startswith(f"Against {RIVALS[cheapest]}")
        assert all(RIVALS[name] in " ".join(found.reasons) for name in losses)
        if found.code == "deferral_wins":
            assert beaten == names
        if found.code != "expert_not_worth_asking":
            assert found.code.endswith("_better") == bool(losses) == found.advice.startswith("Don't serve")
            assert WORDS[cheapest] in found.headline.lower() or (found.code == "inconclusive" and cheapest in beaten)
    assert len(codes) == 7
