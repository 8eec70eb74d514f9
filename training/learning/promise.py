"""Certifies a refit for some goals, on a fair sample of the traffic that the fit never read."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from model_store.bundle import Bundle
from model_store.channels import Indices
from model_store.rule import NOBODY
from model_store.runtime import Device
from model_store.spelling import fold
from training.data import NOT_ASKED, DataOptions
from training.data.classes import class_indices
from training.data.score_log import LoggedScores
from training.data.sources import Reader
from training.evaluation.guarantees import Certificate, Goal, Sample, Served, certify
from training.fitting.fitted_model import Fitted
from training.learning.attempts import confidence_of
from training.learning.contest import known_outcomes
from training.learning.entrant import Entrant, Rules, bundle_entrant


class Request(NamedTuple):
    """One of the sample. What isn't known is empty."""

    id: str
    truth: str
    answer: str  # The last that an expert gave.
    answers: Mapping[str, str]  # By each expert's name in the bundle.


@dataclass(frozen=True)
class Promise:
    """What is to be certified, and on what."""

    goals: Sequence[Goal]
    confidence: float
    requests: Sequence[Request]
    chance: float  # That each request had of being among those.
    cases: Path  # An export of those of them that have a stored input and a label.
    exported: int  # How many that is.

    def obstacle(self, attempt: int) -> str | None:
        """Why not even a flawless refit could pass. Finding that out uses up no try."""
        risk, rows = 1 - confidence_of(attempt, self.confidence), len(self.requests)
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

    def certificate(self, fitted: Fitted, refit: Bundle, rules: Rules, attempt: int, device: Device) -> Certificate:
        """`refit` is the fitted model as it would be served, so the promise is of that very graph."""
        manifest = refit.manifest
        source = Reader(str(self.cases), DataOptions().for_kind(manifest.input.kind)).read(manifest.input.features)
        inputs = source.inputs
        if manifest.input.kind == "score":
            inputs = LoggedScores(inputs, manifest.classes, source)
        entrant = bundle_entrant(refit, inputs, np.arange(len(inputs)), device)
        by_id = {each.id: each for each in self.requests}
        requests = [by_id.pop(each) for each in source.ids or ()]
        if by_id:
            print(f"{len(by_id):,} sampled requests got no answer or have no stored input, and count as misses.")
        if self._needs_truth and (lacking := sum(not each.truth for each in requests)):
            print(f"{lacking:,} sampled requests lack the truth, and count as misses until it is sent.")
        sample = _on_requests(entrant, rules, requests, list(by_id.values()))
        return certify(self.goals, confidence_of(attempt, self.confidence), _on_tuning_rows(fitted, rules), sample)

    @property
    def _needs_truth(self) -> bool:
        return any(goal.measure != "agreement" for goal in self.goals)


def policy_change(rules: Rules, c0: float) -> str:
    """The body of the PATCH /policy that puts this c0 in force."""
    own = {name: {"c0": its} for name, its in rules.own_c0s_at(c0).items()}
    return json.dumps({"c0": c0} | ({"experts": own} if own else {}))


def _on_requests(entrant: Entrant, rules: Rules, scored: Sequence[Request], lost: Sequence[Request]) -> Sample:
    def indices(cells: Sequence[str]) -> Indices:
        return class_indices(cells, entrant.classes, by_index=False)

    given = [{fold(name): label for name, label in each.answers.items()} for each in scored]
    columns = [[each.get(fold(name), "") for each in given] for name in entrant.experts]
    answers = np.stack(list(map(indices, columns)), axis=1)
    everyone = [*scored, *lost]
    truth, agreed = indices([each.truth for each in everyone]), indices([each.answer for each in everyone])
    return _sample(entrant, rules, truth, agreed, answers)


def _on_tuning_rows(fitted: Fitted, rules: Rules) -> Sample | None:
    """They only choose the c0s to try, so they needn't be fair, and an answer may stand in for the truth."""
    assert fitted.rows is not None
    dataset, rows = fitted.rows.dataset, fitted.rows.tuning
    if not len(rows):
        return None
    entrant = Entrant(fitted.classes, fitted.channels, fitted.tuning_scores)
    answers = known_outcomes(entrant, dataset, rows, rules).filled().answers
    answers = np.where(answers == NOT_ASKED, dataset.labels[rows, None], answers)  # With no channel to draw from.
    return _sample(entrant, rules, dataset.labels[rows], answers[:, 0], answers)


def _sample(entrant: Entrant, rules: Rules, truth: Indices, agreed: Indices, answers: Indices) -> Sample:
    """Rows beyond those that the entrant scored are misses."""
    lost, prices = (0, len(truth) - len(answers)), np.append(rules.c0s(entrant.experts, rules.c0), 0)

    def serve(c0: float) -> Served:
        labels, asked, _ = entrant.played(rules, c0, answers)
        return Served(
            np.pad(labels, lost, constant_values=NOT_ASKED),
            np.pad(asked[:, 0] != NOBODY, lost, constant_values=True),
            np.pad(prices[asked].sum(axis=1), lost),
        )

    return Sample(entrant.classes, truth, agreed, np.pad(entrant.highest_c0s(rules), lost), serve)
