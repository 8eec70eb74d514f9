"""Certifies a refit for some goals, on a fair sample of the traffic that the fit never read."""

import json
import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from model_store.bundle import Bundle
from model_store.errors import DeferralError
from model_store.rule import Assessment, Pricing, Rule
from model_store.rule.channels import Indices
from model_store.runtime import Device
from model_store.spelling import fold
from training.data import NOT_ASKED, DataOptions
from training.data.classes import class_indices
from training.data.score_log import LoggedScores
from training.data.sources import Reader
from training.evaluation.guarantees import Certificate, DecidedRows, Goal, GoalRows, certify
from training.evaluation.routing import RoutedRows
from training.evaluation.scoring import run_graph
from training.fitting.fitted_model import FittedModel
from training.learning.comparison import known_outcomes


class SampledRequest(NamedTuple):
    """One request of the fair sample. What isn't known is empty."""

    id: str
    truth: str
    answer: str  # The last that an expert gave.
    answers: Mapping[str, str]  # By each expert's name in the bundle.


@dataclass(frozen=True)
class Certification:
    """The goals that a refit is to be certified for, and the sample to certify on."""

    goals: Sequence[Goal]
    confidence: float
    requests: Sequence[SampledRequest]
    chance: float  # That each request had of being among those.
    cases: Path  # An export of those of them that have a stored input and a label.
    exported: int  # How many that is.

    def obstacle(self, promoted: Bundle) -> str | None:
        """Returns why not even a flawless refit could pass, if so. Finding that out uses up no try."""
        risk, rows = 1 - confidence_of(_next_attempt(promoted), self.confidence), len(self.requests)
        goal = max(self.goals, key=lambda each: each.share)
        if rows < (fewest := math.ceil(math.log(risk) / math.log(goal.share)) if goal.share else 1):
            return (
                f"The {goal} takes a fair sample of {fewest:,} requests even if none is missed, and there are {rows:,}."
                f" {self.traffic_for(fewest - rows)}"
            )
        if self._needs_truth and 2 * (lacking := sum(not each.truth for each in self.requests)) > rows:
            return (
                f"Accuracy and recall need the truth, which {lacking:,} of the {rows:,} sampled requests lack. Send it"
                " for every deferral and audit, or ask for --agreement."
            )
        if 2 * self.exported < rows:
            return (
                f"Only {self.exported:,} of the {rows:,} sampled requests have an answer and a stored input, and the"
                " others count as misses."
            )
        return None

    def traffic_for(self, rows: int) -> str:
        advice = " A higher audit_rate needs fewer." * (self.chance < 0.5)
        return f"{rows:,} more take about {rows / self.chance:,.0f} more requests.{advice}"

    def attempt(
        self, fitted: FittedModel, refit: Bundle, promoted: Bundle, pricing: Pricing, device: Device
    ) -> Certificate:
        """Uses up a try to test the goals on `refit`, the fitted model's bundle, so they hold for that very graph."""
        confidence = confidence_of(attempt := _begin_attempt(promoted), self.confidence)
        print(
            f"\nThis is try {attempt} at a certificate to replace {promoted.reference}. So that all tries together"
            f" keep {100 * self.confidence:g}% confidence, it is tested at {100 * confidence:.5g}%."
        )
        manifest = refit.manifest
        source = Reader(str(self.cases), DataOptions().for_kind(manifest.input.kind)).read(manifest.input.features)
        inputs = source.inputs
        if manifest.input.kind == "score":
            inputs = LoggedScores(inputs, manifest.classes, source)
        rule = Rule.for_bundle(refit, pricing)
        found = rule.assess_scores(run_graph(refit, inputs, np.arange(len(inputs)), device))
        by_id = {each.id: each for each in self.requests}
        requests = [by_id.pop(each) for each in source.ids or ()]
        if by_id:
            print(f"{len(by_id):,} sampled requests got no answer or have no stored input, and count as misses.")
        if self._needs_truth and (lacking := sum(not each.truth for each in requests)):
            print(f"{lacking:,} sampled requests lack the truth, and count as misses until it is sent.")
        sample = _on_requests(rule, found, requests, list(by_id.values()))
        return certify(self.goals, confidence, _on_tuning_rows(fitted, rule), sample)

    def notice(self, found: Certificate, pricing: Pricing) -> str:
        """Returns what was certified, and how to put its c0 in force."""
        assert found.c0 is not None
        lines = [f"\nCertified with {100 * self.confidence:g}% confidence, for such traffic, at c0 = {found.c0:g}:"]
        lines += [f"  {each.goal} ({each.misses:,} misses in {each.rows:,})" for each in found.evidence]
        lines.append(f"It then defers about {found.deferral_rate:.1%}.")
        if found.c0 == pricing.c0:
            return "\n".join([*lines, "The policy has that c0 already."])
        own = {name: {"c0": its} for name, its in pricing.expert_c0s_at(found.c0).items()}
        body = json.dumps({"c0": found.c0} | ({"experts": own} if own else {}))
        action = (
            f"\nThe policy's c0 is {pricing.c0:g}, and nothing is promised until it is {found.c0:g}. Give the policy a"
            " goal, which the service then holds by itself, or run this with your service's address and key:"
        )
        return "\n".join([*lines, action, f"  curl -X PATCH -d {shlex.quote(body)} localhost:8000/policy"])

    @property
    def _needs_truth(self) -> bool:
        return any(goal.measure != "agreement" for goal in self.goals)


def _on_requests(
    rule: Rule, found: Assessment, scored: Sequence[SampledRequest], lost: Sequence[SampledRequest]
) -> GoalRows:
    def indices(cells: Sequence[str]) -> Indices:
        return class_indices(cells, rule.classes, by_index=False)

    given = [{fold(name): label for name, label in each.answers.items()} for each in scored]
    columns = [[each.get(fold(name), "") for each in given] for name in rule.experts]
    answers = np.stack(list(map(indices, columns)), axis=1)
    everyone = [*scored, *lost]
    truth, agreed = indices([each.truth for each in everyone]), indices([each.answer for each in everyone])
    return _goal_rows(RoutedRows(rule, found, truth[: len(scored)], answers), truth, agreed)


def _on_tuning_rows(fitted: FittedModel, rule: Rule) -> GoalRows | None:
    """Returns the rows that choose the c0s to try. They needn't be fair, and an answer may stand in for the truth."""
    assert fitted.rows is not None
    dataset, rows = fitted.rows.dataset, fitted.rows.tuning
    if not len(rows):
        return None
    known = known_outcomes(dataset, rows, rule.pricing, fitted.channels, fitted.tuning_scores).filled()
    answers = np.where(known.answers == NOT_ASKED, known.truth[:, None], known.answers)  # With no channel to draw from.
    routed = RoutedRows(rule, rule.assess_scores([fitted.tuning_scores]), known.truth, answers)
    return _goal_rows(routed, known.truth, answers[:, 0])


def _goal_rows(rows: RoutedRows, truth: Indices, agreed: Indices) -> GoalRows:
    """Returns the rows to test goals on. `truth` and `agreed` go on past `rows`, for requests that are misses."""
    lost = (0, len(truth) - len(rows))

    def serve(c0: float) -> DecidedRows:
        labels, deferred, spent = rows.served(c0)
        labels, deferred = np.pad(labels, lost, constant_values=NOT_ASKED), np.pad(deferred, lost, constant_values=True)
        return DecidedRows(labels, deferred, np.pad(spent, lost))

    return GoalRows(rows.rule.classes, truth, agreed, np.pad(rows.rule.highest_c0s(rows.assessment), lost), serve)


def confidence_of(attempt: int, overall: float) -> float:
    """Returns the confidence that one try at a certificate is tested at.

    Each try is another chance of a false certificate, so the tries to replace a version share one risk. They take 1/2,
    1/6, 1/12, … of it, which add up to all of it however many there are.
    """
    return 1 - (1 - overall) / (attempt * (attempt + 1))


def _next_attempt(promoted: Bundle) -> int:
    return next(attempt for attempt in count(1) if not _mark(promoted, attempt).exists())


def _begin_attempt(promoted: Bundle) -> int:
    """Records a try before any outcome is seen, and returns its number. Rounds that overlap get different numbers."""
    while True:
        mark = _mark(promoted, attempt := _next_attempt(promoted))
        try:
            mark.parent.mkdir(exist_ok=True)
            mark.touch(exist_ok=False)
        except OSError as error:
            if not mark.exists():
                raise DeferralError(f"can't count this try in {mark.parent}: {error.strerror}") from error
        else:
            return attempt


def _mark(promoted: Bundle, attempt: int) -> Path:
    return promoted.path.parent / "attempts" / f"{promoted.version}-{attempt}"
