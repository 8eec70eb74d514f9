"""Makes a batch's new decisions by the column, and records them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import orjson

from model_store.inputs import Input
from model_store.rule.channels import DEFAULT_EXPERT, Floats
from service.accounting.batch import DecisionBatch
from service.accounting.decision import Decision, new_ids
from service.experts.dispatch import Dispatch
from service.experts.guard import ExpertGuard
from service.experts.transitions import NextExpert
from service.ledger import cases, decisions, inputs
from service.models.scoring import Scored
from service.policy.controller import Plan, disagreement, for_goal
from service.policy.preview import BELIEF_BYTES, is_sampled
from service.policy.ranking import Ranker
from service.prediction.outcome import Decided, Outcome, each_as_json
from service.prediction.question import Question
from service.prediction.turns import Ending, Traits, Turns

# A request's c0 and client, and whether it is a dry run; and how the routing ended, or None if the input was refused.
_CohortKey = tuple[tuple[float | None, str, bool], Ending | None]


class NewDecisions:
    """The decisions of one transaction."""

    def __init__(
        self,
        dispatch: Dispatch,
        guards: Mapping[str, ExpertGuard],
        ranker: Ranker,
        plan: Plan | None,
        questions: list[Question],
        scored: Scored,
    ) -> None:
        self._dispatch, self._transaction, self._policy = dispatch, dispatch.transaction, dispatch.policy
        self._ranker, self._questions, self._scored = ranker, questions, scored
        self._inputs, self._terms, self._references, self._keys = zip(*questions, strict=True)
        self._ids = new_ids(self._transaction.now, len(questions))
        self._every = np.arange(len(questions))
        overrides = [each.c0 for each in self._terms]
        self._plain = self._deciding = plain = ranker.rank(scored.outputs, self._policy, overrides)
        has_whole_gain, unfamiliar = scored.gains == 1, np.zeros(len(questions), bool)  # As a blank bundle has.
        self._must_ask = scored.unfamiliar | has_whole_gain
        if self._policy.goal and plan:
            # A request's own c0 decides that request, which the goal then only counts.
            steered = np.array([each is None for each in overrides])
            self._deciding = for_goal(plain, self._policy.goal.measure, plan.threshold, self._must_ask, steered)
            unfamiliar = scored.unfamiliar & steered
        is_guess = has_whole_gain & (plain.accuracies[:, 0] == 1) & (not plain.from_channels)
        traits = Traits(is_guess, unfamiliar, bool(plain.labels[0]))
        self._turns = Turns(dispatch, guards, plan, questions, self._terms, self._ids, self._deciding, traits)
        self._cohorts: list[Decision] = []
        self._endings: list[Ending] = []
        self._cohort_by_key: dict[_CohortKey, int] = {}
        self._kept: defaultdict[str, dict[str, Input]] = defaultdict(dict)  # By client.
        self._unrecorded = {row for row, each in enumerate(self._terms) if each.dry_run}

    def record(self, hashes: Sequence[str | None]) -> list[Outcome | Exception]:
        """Decides, adds all that is to be stored to the transaction, and returns each input's outcome or error."""
        turned: dict[int, int] = {}
        refused: dict[int, Exception] = {}
        dropped = []
        for row, ending in self._turns.take():
            if isinstance(ending, Exception):
                refused[row], turned[row] = ending, self._cohort(row, None)
                self._unrecorded.add(row)
            else:
                turned[row] = cohort = self._cohort(row, ending)
                if not self._keep_if_needed(row, cohort):
                    dropped.append(row)
        cohort_of = self._with_the_rest(turned)
        made = DecisionBatch(self._cohorts, cohort_of, self._columns(cohort_of, turned, hashes))
        self._write(made, turned)
        outcomes = list(map(Outcome, repeat(Decided(made, self._plain)), range(len(made))))
        is_being_consulted = [each.is_being_consulted for each in self._cohorts]
        for row, cohort in turned.items():
            outcomes[row].is_being_consulted = is_being_consulted[cohort]
        for row in dropped:
            outcomes[row].input_dropped = True
        for row in self._unrecorded:
            outcomes[row].dry_run = True
        return [refused.get(row, each) for row, each in enumerate(outcomes)] if refused else list(outcomes)

    def committed(self) -> None:
        """Shows the router the gains that it didn't rule on, by which a limit that is set later starts."""
        if not self._turns.is_limited:
            rows = np.delete(self._every, list(self._unrecorded)) if self._unrecorded else self._every
            at = rows, self._turns.members[rows]
            self._dispatch.router.observe(self._deciding.gains[at], self._deciding.c0s[at], self._turns.deferred[rows])

    def _with_the_rest(self, turned: Mapping[int, int]) -> list[int]:
        """Returns every row's cohort. The model answers those that took no turn."""
        members, may_be_audited = self._turns.members.tolist(), (self._turns.audit_chances > 0).tolist()
        keys: list[Any] = list(zip([each[:3] for each in self._terms], members, may_be_audited, strict=True))
        for row, cohort in turned.items():
            keys[row] = cohort
        cohorts = {
            key: key if isinstance(key, int) else self._cohort(row, Ending(key[1], audit_chance=key[2]))
            for key, row in dict(zip(keys, range(len(keys)), strict=True)).items()
        }
        cohort_of = list(map(cohorts.__getitem__, keys))
        if self._dispatch.dispatcher.keeps_every_input:
            for row, cohort in enumerate(cohort_of):
                if row not in turned:
                    self._keep_if_needed(row, cohort)
        return cohort_of

    def _cohort(self, row: int, ending: Ending | None) -> int:
        key = (self._terms[row][:3], ending)
        if (index := self._cohort_by_key.get(key)) is None:
            index = self._cohort_by_key[key] = len(self._cohorts)
            self._endings.append(ending := ending or Ending(0))
            self._cohorts.append(self._ended(self._answered_by_model(row, ending), ending))
        return index

    def _keep_if_needed(self, row: int, cohort: int) -> bool:
        """Keeps the input if it is needed. Returns False if its client has no room for it."""
        terms, sent = self._terms[row], self._inputs[row]
        if terms.dry_run or not self._dispatch.dispatcher.needs_input(self._cohorts[cohort]):
            return True
        if terms.quota and (usage := self._dispatch.usage(terms.client, terms.quota)):
            if not usage.has_room(size := inputs.size(sent)):
                return False
            usage.store(size)
        self._kept[terms.client][self._ids[row]] = sent
        return True

    def _answered_by_model(self, row: int, ending: Ending) -> Decision:
        """Returns the decision that stands for a row's cohort, as the model would answer it, with no numbers yet."""
        now, member = self._transaction.now, self._dispatch.team.members[ending.member]
        return Decision(
            id=self._ids[row],
            created_at=now,
            client=self._terms[row].client,
            decision="predict",
            status="answered",
            reason=ending.reason,
            label=self._plain.labels[row],
            answered_by="model",
            answered_at=now,
            model_version=self._ranker.version,
            task=self._ranker.task_id,
            model_label=self._plain.labels[row],
            confidence=0.0,
            expert_accuracy=0.0,
            gain=0.0,
            truncated=self._scored.truncated[row],
            c0=float(self._plain.c0s[row, ending.member]),
            c0_override=self._terms[row].c0,
            threshold=0.0,
            price=self._policy.price_of(member.name),
            policy_version=self._dispatch.policy_version,
            expert_kind=member.kind,
            expert_name=member.shown_name,
            cost_consultation=0.0,
            cost_expected_error=0.0,
        )

    def _ended(self, decision: Decision, ending: Ending) -> Decision:
        if ending.gets_no_answer:
            return decision.given_up(ending.reason, self._transaction.now)
        if ending.asked is None:
            return decision
        if ending.quote is None:
            decision.decision, decision.status, decision.cost_consultation = "defer", "unanswered", decision.c0
            decision.label = decision.answered_by = decision.answered_at = None
            return decision
        member, fitted_as = self._dispatch.team.members[ending.asked], self._ranker.fitted_as(ending.asked)
        return self._dispatch.asking(decision, NextExpert(member, fitted_as, ending.purpose, 0.0, None), ending.quote)

    def _columns(
        self, cohort_of: list[int], turned: Mapping[int, int], hashes: Sequence[str | None]
    ) -> dict[str, Sequence[Any]]:
        """Returns the columns in which a cohort's rows differ, and gives each cohort the mean of their numbers."""
        labels, errors = list[str | None](self._plain.labels), self._plain.risk.copy()
        deferrals = []
        for row, cohort in turned.items():
            if self._cohorts[cohort].label is None:
                labels[row], asked = None, self._endings[cohort].asked
                errors[row] = 1.0 if asked is None else self._plain.risks[row, asked]
                deferrals += [row] * (asked is not None)
        numbers, indices = self._numbers() | {"cost_expected_error": errors}, np.array(cohort_of)
        own: dict[str, Sequence[Any]] = {name: column.tolist() for name, column in numbers.items()}
        sizes = np.bincount(indices)
        for name, column in numbers.items():
            for decision, mean in zip(self._cohorts, (np.bincount(indices, column) / sizes).tolist(), strict=True):
                setattr(decision, name, mean)
        own |= {"id": self._ids, "label": labels, "model_label": self._plain.labels}
        if any(self._references):
            own["reference"] = self._references
        if hashes:
            own |= {"idempotency_key": self._keys, "request_hash": hashes}
        if self._scored.truncated[0] is not None:
            own["truncated"] = self._scored.truncated.tolist()
        if (names := self._dispatch.team.names) != [DEFAULT_EXPERT]:
            own["gains"] = _gains_as_json(names, self._deciding.gains)
        if beliefs := self._scored.beliefs():
            own["belief"] = self._beliefs_to_keep(beliefs, deferrals)
        return own

    def _numbers(self) -> dict[str, Floats]:
        plain, turns = self._plain, self._turns
        at = self._every, turns.members
        numbers: dict[str, Floats] = {
            "confidence": plain.confidence,
            "expert_accuracy": plain.accuracies[at],
            "gain": self._deciding.gains[at],
            "threshold": turns.thresholds,
        }
        if turns.audit_chances.any():
            numbers["audit_probability"] = turns.audit_chances
        if plain.from_channels:
            numbers |= {"risk": plain.risk, "plain_gain": self._scored.gains}
        if self._policy.goal:
            doubts = np.where(self._must_ask, 1.0, disagreement(plain.confidence, numbers["expert_accuracy"]))
            numbers |= {"plain_gain": self._scored.gains, "disagreement": doubts}
        return numbers

    def _beliefs_to_keep(self, beliefs: list[bytes], deferrals: list[int]) -> Sequence[bytes | None]:
        """Returns the beliefs that a preview may need, and those of deferrals on which the rule may run again."""
        if len(beliefs[0]) <= BELIEF_BYTES:
            return beliefs
        kept = [each if is_sampled(own_id, each) else None for own_id, each in zip(self._ids, beliefs, strict=True)]
        if len(self._dispatch.team.members) > 1 or self._policy.combine:
            for row in deferrals:
                kept[row] = beliefs[row]
        return kept

    def _write(self, made: DecisionBatch, turned: Mapping[int, int]) -> None:
        recorded = made
        if self._unrecorded or "idempotency_key" in made.own:
            rows = [row for row in range(len(made)) if row not in self._unrecorded]
            # In one order on every replica, so that two batches with the same keys can't deadlock.
            rows.sort(key=lambda row: (self._terms[row].client, self._keys[row] or ""))
            recorded = made.of_rows(rows)
        decisions.insert_batch(self._transaction, recorded)
        teams = [each.consultations[-1].expert if each.has_open_case else None for each in self._cohorts]
        ids, gains = self._ids, made.own["gain"]
        waiting = [(ids[row], team, gains[row]) for row, cohort in turned.items() if (team := teams[cohort])]
        cases.open_first(self._transaction, waiting)
        for client, kept in self._kept.items():
            inputs.insert(self._transaction, kept, client)


def _gains_as_json(names: Sequence[str], gains: Floats) -> list[str]:
    template = b"{%b}" % b",".join(orjson.dumps(name).replace(b"%", b"%%") + b":%b" for name in names)
    each = iter(each_as_json(gains.ravel().tolist()))
    return list(map(bytes.decode, map(template.__mod__, zip(*[each] * len(names), strict=True))))
