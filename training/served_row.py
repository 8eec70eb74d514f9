"""One row through a running service: sent, answered as the experts that it asks, and scored."""

import time
from dataclasses import dataclass
from functools import partial

import numpy as np

from deferral_client import Client, Decision
from model_store.inputs import KINDS, RawInput
from model_store.rule.costs import CostMatrix
from model_store.spelling import fold
from training.data import NOT_ASKED, Dataset
from training.data.classes import class_indices
from training.evaluation.routing import mistakes
from training.service_client import PATIENCE_SECONDS, answer_case, explained, predict

_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class ReplayedRow:
    """What became of one row, and what it cost."""

    deferred: bool
    cases: int  # Those that it queued, a step of a chain being one.
    answered: int  # Of those, by this replay.
    audited: bool  # This replay answered its audit.
    right: float  # 1 or 0, or the service's estimate.
    estimated: bool
    from_data: bool  # The data gave the answer that it is scored by.
    unfinished: bool  # The service might yet have overruled that answer, or asked again.
    cost: float
    gain: float
    experts: tuple[str, ...]  # Who is paid.


@dataclass(frozen=True)
class RowReplayer:
    """Sends rows to a service, and answers their cases from the data."""

    client: Client
    dataset: Dataset  # With a column for each of the bundle's experts.
    kinds: dict[str, str]  # Of the service's experts.
    costs: CostMatrix
    goes_on: bool  # An answer may not be the final label, as under `combine` or in a chain.
    answer: bool
    answer_audits: bool
    truth: bool

    def play(self, row: int, raw: RawInput) -> ReplayedRow:
        with explained(f"{self.dataset.inputs.describe(row)}: "):
            reply = predict(self.client, KINDS[self.dataset.inputs.kind].as_request(raw))
            if self.truth:
                final = self._label(row, _last_expert(reply)) if reply.status == "unanswered" else None
                self.client.set_truth(reply, self.dataset.classes[self.dataset.labels[row]], final_label=final)
            # A reply doesn't tell of an audit, so any answer of the model's may have a case.
            audited = self.answer_audits and reply.decision == "predict" and self._review(row, reply.id)
            decision, cases, answered = self._followed(row, reply)
        truth, unlabelled = self.dataset.labels[row], decision.label is None or decision.status == "pending"
        if unlabelled:
            label = self._answer(row, _last_expert(decision))
        else:
            label = int(class_indices([str(decision.label)], self.dataset.classes, by_index=False)[0])
        estimated = label == NOT_ASKED
        mistake = decision.cost.expected_error if estimated else mistakes(truth, np.intp(label), self.costs)
        paid = [each for each in decision.consultations if each.label is not None or each.status == decision.status]
        return ReplayedRow(
            deferred=reply.decision == "defer",
            cases=cases,
            answered=answered,
            audited=audited,
            right=reply.expert_accuracy if estimated else float(label == truth),
            estimated=estimated,
            from_data=(unlabelled or bool(answered)) and not estimated,
            unfinished=unlabelled and self.goes_on,
            cost=decision.cost.consultation + float(mistake),
            gain=reply.gain,
            experts=tuple(each.expert for each in paid),
        )

    def _followed(self, row: int, decision: Decision) -> tuple[Decision, int, int]:
        """Follows a decision as far as it goes.

        Returns it, how many cases it queued, and how many were answered here.
        """
        cases, answered, deadline = 0, 0, time.monotonic() + PATIENCE_SECONDS
        while decision.status == "pending" and time.monotonic() < deadline:
            expert = _last_expert(decision)
            if not self.goes_on or self.kinds.get(expert, "queue") == "queue":
                cases += 1
                if not (self.answer and self._label(row, expert) and self._review(row, decision.id, answered)):
                    break
                answered += 1
                if not self.goes_on:
                    break
            else:  # A later step of a chain, with a model or a URL.
                time.sleep(_POLL_SECONDS)
            decision = self.client.decision(decision.id)
        return decision, cases, answered

    def _review(self, row: int, decision_id: str, turn: int = 0) -> bool:
        answerable = bool((self.dataset.answers[row] >= 0).any())
        return answerable and answer_case(self.client, decision_id, partial(self._label, row), turn)

    def _answer(self, row: int, expert: str) -> int:
        """Returns the expert's answer in the data. A service may give any name to a bundle's only expert."""
        names, answers = self.dataset.experts, self.dataset.answers[row].tolist()
        given = dict(zip(map(fold, names), answers, strict=True))
        return int(answers[0] if len(names) == 1 else given.get(fold(expert), NOT_ASKED))

    def _label(self, row: int, expert: str) -> str | None:
        answer = self._answer(row, expert)
        return self.dataset.classes[answer] if answer >= 0 else None


def _last_expert(decision: Decision) -> str:
    return decision.consultations[-1].expert
