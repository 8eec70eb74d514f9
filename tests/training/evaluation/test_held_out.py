import numpy as np
import pytest

from model_store.inputs import ImageSpec
from model_store.manifest import FittedExpert, Manifest
from training.evaluation.held_out import explanations, held_out
from training.evaluation.scoring import from_outcomes
from training.fitting.summary import summary
from training.gain.answers import with_gaps_estimated


def outcomes(*rows):
    """Each row is (gain, largest softmax, model right, expert right)."""
    return from_outcomes(*map(np.array, zip(*rows, strict=True)))


TEST = outcomes((0.5, 0.4, False, 1), (0.0, 0.6, True, 1), (0.0, 0.9, True, 0), (0.5, 0.3, False, np.nan))


def text(figures, *unsettled):
    expert = FittedExpert(kind="column", name="expert")
    spec = ImageSpec(height=8, width=8)
    return summary(
        Manifest(classes=("a", "b"), input=spec, c0=0.1, calibrated=True, expert=expert, held_out=figures),
        3,
        frozenset(unsettled),
    )


def test_costs_leave_out_unasked_rows_and_the_threshold_comes_from_the_tuning_rows():
    figures = held_out(TEST, outcomes((0, 0.7, False, 1), (0, 0.8, True, 1)), 0.1)
    expected = {"deferral": 10 / 3, "model_alone": 100 / 3, "expert_alone": 130 / 3, "confidence_threshold": 20 / 3}
    assert figures.system_cost == pytest.approx(expected)
    assert (figures.rows, figures.deferral_rate, figures.expert_accuracy) == (4, 0.5, pytest.approx(2 / 3))
    assert "66.7% of the 3 where it was asked" in text(figures)
    assert "as well or better" not in text(figures)


def test_the_summary_says_when_a_threshold_does_as_well():
    figures = held_out(TEST, outcomes((0, 0.45, False, 1), (0, 0.55, True, 1)), 0.1)
    assert "A tuned confidence threshold does as well or better" in text(figures)
    costs = {"deferral": 9, "model_alone": 20, "expert_alone": 8, "confidence_threshold": 7}
    said = text(figures.model_copy(update={"system_cost": costs}))
    assert ("threshold does as well or better" in said, "send it everything" in said) == (True, False)


@pytest.mark.parametrize(
    ("gains", "said"),
    [
        ((0.5, 0, 0), "3.4 less than its cheapest rival there, a tuned confidence threshold"),
        ((0.5, 0.5, 0), "the same as its cheapest rival there, a tuned confidence threshold"),
        ((0, 0, 0), "26.6 more than its cheapest rival there, a tuned confidence threshold"),
    ],
)
def test_a_fit_ends_with_its_cheapest_rival(gains, said):
    """The margin is that between the rounded costs in the fit's table: 3.3, 6.7 and 33.3."""
    rows = outcomes(*zip(gains, (0.6, 0.4, 0.9), (False, True, True), (1, 1, 1), strict=True))
    assert explanations(rows, rows, 0.1, ("a", "b"))[-2] == f"Deferral costs {said}."


def test_the_summary_advises_the_expert_alone_only_from_a_fair_sample():
    figures = held_out(outcomes(*[(0, 0.5, False, 1)] * 3, *[(0, 1, True, np.nan)] * 27), None, 0.1)
    assert "send it everything" in text(figures)
    assert "send it everything" not in text(figures, "expert_alone")
    assert "On all 30, the model alone costs 10.0" in text(figures, "expert_alone")


def test_with_no_answers_only_the_model_has_a_cost():
    figures = held_out(outcomes((0.5, 0.4, False, np.nan), (0, 0.9, True, np.nan)), None, 0.1)
    assert figures.system_cost == {"model_alone": 50}
    assert "system cost is unknown" in text(figures)


def test_a_gap_gets_the_accuracy_of_its_class_shrunk_toward_the_overall_one():
    labels = np.array([0] * 6 + [1] * 6 + [2])
    right = np.array([1] * 5 + [np.nan] + [0] * 5 + [np.nan] * 2, np.float32)
    assert with_gaps_estimated(labels, right, np.arange(len(labels)), 3).tolist() == [1] * 5 + [0.75] + [0] * 5 + [
        0.25,
        0.5,
    ]


def test_a_baseline_is_never_worse_than_not_asking():
    misleading = outcomes((0, 0.95, False, 1), (0, 0.99, True, 1))
    costs = held_out(outcomes((0, 0.6, True, 0), (0, 0.9, True, 1), (0, 1, False, 1)), misleading, 0.1).system_cost
    assert costs["confidence_threshold"] == costs["model_alone"] == pytest.approx(100 / 3)
