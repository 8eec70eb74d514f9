"""Rules that need no gain: review what is doubtful, and send it all to one expert."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from model_store.rule import NOBODY
from model_store.rule.channels import Floats
from training.evaluation.routing import Allocation
from training.evaluation.scoring import Scored

# A logged score of 0.8 comes out of the graph a little off, and must stay on its side of a threshold of 0.8.
_ROUNDING = 5e-7
# Beyond any score or risk, and finite, for JSON's sake.
_FAR = 1e9
# The user's own rule: a threshold on the top score, or a band of scores.
Current = float | tuple[float, float]


@dataclass(frozen=True)
class SimpleRule:
    """A rule that sends one expert the rows whose measure is from `low` to `high`.

    Outside a band, a row has the first class if it is below and the second if it is above.
    """

    measure: Literal["top_score", "risk", "band"]
    low: float
    high: float
    expert: str

    def reviews(self, rows: Scored) -> NDArray[np.bool_]:
        values = _measured(rows, self.measure)
        # As numpy's, since a Python float would be rounded to float32 when it is compared with scores.
        return (np.float64(self.low) <= values) & (values <= np.float64(self.high))

    def allocate(self, rows: Scored, c0: float) -> Allocation:
        experts = np.where(self.reviews(rows), rows.rule.experts.index(self.expert), NOBODY)
        above = _measured(rows, self.measure) > np.float64(self.high)
        return rows.sending(experts, c0, above.astype(np.intp) if self.measure == "band" else None)

    def reviewing_nothing(self) -> "SimpleRule":
        return SimpleRule("top_score", -_FAR, -_FAR, self.expert)

    def described(self, classes: tuple[str, ...], *, team: bool) -> str:
        """Returns what the rule does, as words that can follow "It" in a sentence."""
        verb = f"sends to {self.expert!r}" if team else "reviews"
        if self.measure == "band":
            first, second = (repr(name[:60]) for name in classes)
            if self.low == self.high:
                return f"reviews nothing, and answers {second} when its score is over {min(max(self.low, 0), 1):.3g}"
            low, high = max(self.low, 0), min(self.high, 1)
            ends = [f"{first} below that"] * (low > 0) + [f"{second} above"] * (high < 1)
            band = f"{verb} whatever has a score for {second} from {low:.3g} to {high:.3g}"
            return f"{band}, and answers {' and '.join(ends)}" if ends else f"{verb} everything"
        if self.low >= self.high:
            return "reviews nothing"
        if self.low == -_FAR and self.high == _FAR:
            return f"{verb} everything"
        if self.measure == "risk":
            return f"{verb} whatever has an expected cost over {self.low:.3g} with the model's label"
        return f"{verb} whatever has a top score under {self.high:.4g}"


def tuned_threshold(rows: Scored, c0: float) -> tuple[SimpleRule, float]:
    """Returns the cheapest threshold on the top score, and its cost. Of equals, it is the one that defers least."""
    cut, expert, cost = _cheapest_cut(rows, rows.largest_softmax, c0)
    return SimpleRule("top_score", -_FAR, cut, expert), cost


def strongest(rows: Scored, c0: float) -> SimpleRule:
    """Returns the cheapest on these rows of a band, a threshold on the model's risk and one on its top score."""
    cut, expert, cost = _cheapest_cut(rows, -rows.assessment.risk, c0)
    bands = [_tuned_band(rows, c0)] if rows.classes == 2 else []
    rules = [*bands, (SimpleRule("risk", -cut, _FAR, expert), cost), tuned_threshold(rows, c0)]
    return min(rules, key=lambda each: round(each[1], 6))[0]


def best_expert(tuning: Scored | None, test: Scored, c0: float, current: Current | None = None) -> int:
    """Returns the expert to send everything to, or all that the current rule reviews. No test row's truth has a say."""
    rows = tuning or test
    rule, chosen = rows.rule, slice(None) if current is None else reviewed(rows, current)
    costs = rows.expert_mistakes if tuning else -rows.gains
    return int(np.where(rule.available, (costs + rule.c0s_at(c0))[chosen].sum(axis=0), np.inf).argmin())


def allocate_current(tuning: Scored | None, rows: Scored, c0: float, current: Current) -> Allocation:
    """Costs the user's rule, with the expert who suits it best. The `tuning` rows all have an answer."""
    experts = np.where(reviewed(rows, current), best_expert(tuning, rows, c0, current), NOBODY)
    kept = rows.likeliest
    if isinstance(current, tuple):
        kept = (rows.second_score > current[1] + _ROUNDING).astype(np.intp)
    return rows.sending(experts, c0, kept)


def reviewed(rows: Scored, current: Current) -> NDArray[np.bool_]:
    if isinstance(current, tuple):
        return (current[0] - _ROUNDING <= rows.second_score) & (rows.second_score <= current[1] + _ROUNDING)
    return rows.largest_softmax < current - _ROUNDING


def _measured(rows: Scored, measure: str) -> Floats:
    return {"top_score": rows.largest_softmax, "band": rows.second_score, "risk": rows.assessment.risk}[measure]


def _cheapest_cut(rows: Scored, values: Floats, c0: float) -> tuple[float, str, float]:
    """Returns the cut, the expert and the cost, where it is cheapest to send whatever is under a cut to one expert."""
    alone = rows.mistakes(rows.truth, rows.labels)
    cuts, extra = _totals_under(values, rows.expert_mistakes + rows.rule.c0s_at(c0) - alone[:, None])
    extra = np.where(rows.rule.available, extra.round(9), np.inf)
    step, expert = np.unravel_index(extra.argmin(), extra.shape)
    return float(cuts[step]), rows.rule.experts[expert], float(alone.sum() + extra[step, expert])


def _tuned_band(rows: Scored, c0: float) -> tuple[SimpleRule, float]:
    """Returns the cheapest band and its cost.

    Both ends are free, so the bands include every single cut, and every threshold on the risk that the scores imply.
    """
    scores = rows.second_score
    cuts, asking = _totals_under(scores, rows.expert_mistakes + rows.rule.c0s_at(c0))
    first, second = _totals_under(scores, rows.mistakes(rows.truth[:, None], np.array([[0, 1]])))[1].T
    opening = (first[:, None] - asking).round(9)
    totals = np.minimum.accumulate(opening) + asking + (second[-1] - second)[:, None]
    totals = np.where(rows.rule.available, totals.round(9), np.inf)
    high, expert = map(int, np.unravel_index(totals.argmin(), totals.shape))
    low = high - int(opening[high::-1, expert].argmin())
    return SimpleRule("band", float(cuts[low]), float(cuts[high]), rows.rule.experts[expert]), totals[high, expert]


def _totals_under(values: Floats, costs: Floats) -> tuple[Floats, Floats]:
    """Returns every distinct cut of the values, from under them all to over them all, and the totals under each."""
    order = np.argsort(values, kind="stable")
    levels, starts = np.unique(values[order].astype(np.float64), return_index=True)
    totals = np.concatenate([np.zeros((1, costs.shape[1])), costs[order].cumsum(axis=0)])
    cuts = np.concatenate([[-_FAR], (levels[:-1] + levels[1:]) / 2, [_FAR]])
    return cuts, totals[np.append(starts, len(values))]
