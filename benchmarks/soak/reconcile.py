"""Sets the ledger against the replies, the experts' own counts, the bill and /stats.

It reads the tables with plain SQL, and does its own sums, so a fault in the service's can't cancel out.
"""

import copy
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from benchmarks.soak import scenario
from benchmarks.soak.books import Fate, MockReply, client_name, digest
from benchmarks.soak.run import Run

_DECISIONS = """SELECT id, reference, client, decision, model_version, policy_version, model_label, label, answered_by,
    truth, status, reason, cost_consultation, cost_expected_error FROM decisions"""
_CONSULTATIONS = """SELECT id, step, expert, purpose, status, label, reviewer, c0, money, unusable, takeovers,
    calls, unconfirmed_calls, call_estimate, call_worst_case, input_tokens, output_tokens, opened_at, ended_at
    FROM consultations ORDER BY id, step"""


def _rows(url: str, query: str) -> Iterator[sa.Row]:
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool)
    with engine.connect() as connection:
        yield from connection.execute(sa.text(query).execution_options(yield_per=5000))


def _close(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-7)


def _got_a_reply(step: sa.Row) -> bool:
    return step.status == "answered" or bool(step.unusable)


def _is_charged(step: sa.Row) -> bool:
    return _got_a_reply(step) or step.unconfirmed_calls > 0


class Reconciliation:
    def __init__(self, run: Run) -> None:
        self._books = books = run.books
        self.differences = copy.deepcopy(books.differences)
        self._differ = self.differences.add
        # The ledger's sums. Those that /stats has are named by their paths in it.
        self.sums: Counter[tuple[Any, ...]] = Counter()
        self.counts: Counter[str] = Counter()
        self._limited: Counter[tuple[int, ...]] = Counter()  # The first client's charged consultations, by month.
        self._found = bytearray(len(books.fates))
        self._calls, self._reviews = books.calls.copy(), books.reviews.copy()
        self._bill: dict[tuple[str, int], list[float]] = defaultdict(list)
        for line in run.bill:
            self._bill[line["decision_id"], int(line["step"])].append(float(line["spent"]))

        steps = defaultdict(list)
        for step in _rows(run.database, _CONSULTATIONS):
            steps[step.id].append(step)
        for decision in _rows(run.database, _DECISIONS):
            self._check_decision(decision, steps.pop(decision.id, []))
        lost = [number for number, fate in enumerate(books.fates) if fate == Fate.DECIDED and not self._found[number]]
        for kind, left_over in {
            "decisions that were lost": lost,
            "consultations with no decision": steps,
            "calls that the ledger lacks": self._calls,
            "reviews that the ledger lacks": self._reviews,
            "lines of the bill that the ledger lacks": self._bill,
        }.items():
            for each in left_over:
                self._differ(kind, each)
        if (used := max(self._limited.values(), default=0)) > run.quota.max_consultations:
            self._differ("caps that were passed", f"{client_name(0)}: {used} of {run.quota.max_consultations}")
        for route, stats in run.stats.items():
            self._check_stats(route, stats)

    def _check_decision(self, row: sa.Row, steps: list[sa.Row]) -> None:
        books, number = self._books, int(row.reference)
        if self._found[number]:
            self._differ("decisions that were doubled", row)
        self._found[number] = True
        if books.fates[number] == Fate.REFUSED:
            self._differ("decisions for an input that was refused", row)
        elif books.fates[number] == Fate.UNKNOWN:
            self.counts["unacknowledged"] += 1
        elif books.digests[number] != digest(row.id, row.decision, row.model_version, row.policy_version):
            self._differ("decisions that differ from their reply", row)
        if (row.client, row.model_label) != (client_name(books.senders[number]), scenario.model_label(number)):
            self._differ("decisions with another input's client or label", row)
        if row.truth != (scenario.truth(number) if books.has_truth[number] else None):
            self._differ("truths that differ from what was sent", row)
        if steps or row.decision == "defer":
            self._check_ending(number, row, steps)
        elif (row.label, row.answered_by, row.cost_consultation) != (row.model_label, "model", 0):
            self._differ("final labels or costs that don't follow from the answers", row)
        self.sums["requests",] += 1
        self.sums["versions", row.model_version, "requests"] += 1
        self.sums["cost", "expected_error"] += row.cost_expected_error
        if row.decision == "predict" and row.reason != "gain_below_threshold":
            self.sums["held_back",] += 1

    def _check_ending(self, number: int, row: sa.Row, steps: list[sa.Row]) -> None:
        review = self._books.reviews.get(row.id)
        money = sum(self._check_consultation(number, row, step) for step in steps)
        deferrals = [step for step in steps if step.purpose == "deferral" and _is_charged(step)]
        answers = [step.label for step in deferrals if step.status == "answered"]
        nobody = "fallback" if row.decision == "defer" else "model"
        ending = (answers[-1], "expert") if answers else (row.model_label, nobody)
        c0 = sum(scenario.C0S[step.expert] for step in deferrals)
        if (row.label, row.answered_by) != ending or not _close(row.cost_consultation, c0):
            self._differ("final labels or costs that don't follow from the answers", (row, steps))
        if len(answers) > scenario.POLICY["max_experts"] or len({step.expert for step in steps}) < len(steps):
            self._differ("decisions that asked too often", steps)
        for told in self._books.endings.get(number, ()):
            stood = told.label == row.label or (review and review.corrected)
            if not (stood and told.answered_by == row.answered_by and _close(told.money, money)):
                self._differ("answers that differ from their reply", (told, row))
        self.counts["chains"] += len(steps) > 1
        self.sums["deferred",] += row.decision == "defer"
        self.sums["fallbacks",] += row.answered_by == "fallback"
        self.sums["cost", "consultation"] += c0

    def _check_consultation(self, number: int, row: sa.Row, step: sa.Row) -> float:
        """Returns what it should have cost."""
        charged, price = _is_charged(step), scenario.PRICES[step.expert]
        if step.status == "pending":
            self._differ("consultations that never ended", step)
        elif step.expert == scenario.PEOPLE:
            review = self._reviews.pop(step.id, None)
            if review is None or review.label != step.label or (charged and review.reviewer != step.reviewer):
                self._differ("answers that the reviewer didn't give", (step, review))
        elif step.expert == scenario.LARGE:
            if charged and step.label != scenario.model_label(number):
                self._differ("answers that the expert didn't give", step)
        else:
            price = self._check_calls(number, step)
        due = price * charged
        if charged and not _close(step.money, due):
            self._differ("consultations that were mischarged", (step, due))
        if len(lines := self._bill.pop((step.id, step.step), [])) != 1 or not _close(lines[0], due):
            self._differ("consultations that the bill has wrong", (step, lines))
        for name, amount in {
            "consultations": charged,
            "audits": charged and step.purpose == "audit",
            "failed": step.status != "answered",
            "spent": due,
            "unconfirmed_calls": step.unconfirmed_calls,
            "unconfirmed_spent": step.unconfirmed_calls * step.call_estimate,
            "input_tokens": step.input_tokens or 0,
            "output_tokens": step.output_tokens or 0,
        }.items():
            self.sums["experts", step.expert, name] += amount
        self.sums["experts", step.expert, "accuracy", "rows"] += row.truth is not None and step.label is not None
        self.sums["money", "consultations"] += charged
        self.sums["money", "spent"] += due
        if row.client == client_name(0):
            self._limited[time.gmtime(step.opened_at // 1000)[:2]] += charged
        if step.expert == scenario.PEOPLE and charged:
            self.sums["reviewers", step.reviewer, "answered"] += 1
        return due

    def _check_calls(self, number: int, step: sa.Row) -> float:
        """Returns what they should have cost: the mock's own figure where we heard it, and else an estimate."""
        calls = self._calls.pop((step.expert, number), 0)
        reply = self._books.mock_replies.get((step.expert, number), MockReply(paid=False))
        paid, heard = calls * reply.paid, _got_a_reply(step)
        # Only a worker that took the consultation over from another may pay for it again.
        if calls > step.calls or paid > 1 + step.takeovers:
            self._differ("calls that were doubled", (step, calls))
        elif paid > heard + step.unconfirmed_calls:
            self._differ("calls that the mock billed and we didn't", (step, reply))
        elif paid > heard and reply.money > step.call_worst_case + 1e-9:
            self._differ("calls that cost more than their worst case", (step, reply))
        timed_out = (step.ended_at or math.inf) - step.opened_at >= 1000 * scenario.TIMEOUT_SECONDS
        if paid and not (heard or timed_out or step.takeovers):
            self._differ("answers that were lost", (step, reply))
        if heard and reply[:4] != (True, step.label, step.input_tokens, step.output_tokens):
            self._differ("answers that the expert didn't give", (step, reply))
        self.counts.update({"calls": calls, "paid calls": paid, "repeated calls": max(0, paid - 1)})
        self.counts.update({"unconfirmed calls": step.unconfirmed_calls})
        return heard * reply.money + step.unconfirmed_calls * step.call_estimate

    def _check_stats(self, route: str, stats: dict[str, Any]) -> None:
        stats = stats | {
            "versions": {each["version"]: each for each in stats["versions"]},
            "reviewers": {each["name"]: each for each in stats["reviewers"]},
        }
        for path, summed in (dict(self.sums) | {("pending",): 0, ("money", "committed"): 0}).items():
            shown = stats
            for name in path:
                shown = (shown or {}).get(name)
            if not _close(shown or 0, summed):
                self._differ(f"figures of {route} that differ from the ledger", (path, shown, summed))
