"""The metrics that describe the shared database. Every replica reports the same, so aggregate them with max."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client.core import GaugeMetricFamily, Metric

from model_store.bundle import Bundle
from service.accounting.accuracy import Estimate
from service.accounting.savings import CostTerms
from service.accounting.stats import cost_terms, expert_figures, figures
from service.accounting.totals import ExpertTotals
from service.errors import NewerPolicyError
from service.goal.state import State
from service.ledger import Ledger, Transaction, events, policies, totals
from service.monitoring.status import ExpertStatus, Status, status
from service.policy.policy import PolicyVersion
from service.policy.team import Team

# A service that learns makes hundreds of versions, and each would add a score of series to every scrape.
_NEWEST_VERSIONS = 10


def read_gauges(ledger: Ledger, bundle: Bundle, team: Team) -> list[Metric]:
    with ledger.read() as transaction:
        policy_free = [*_totals(transaction), *_expert_totals(transaction, team), _reviewers(transaction)]
        try:
            current, now = policies.current(transaction), status(transaction, bundle, team)
        except NewerPolicyError:
            return policy_free
        terms = cost_terms(current.policy, team, bundle.manifest.classes)
        return [
            *_status(transaction, bundle, team, current, now),
            *_by_expert(transaction, now),
            *_goal(now),
            *_outcomes(transaction, terms),
            *_by_version(transaction, bundle.version, terms),
            *policy_free,
        ]


def _status(
    transaction: Transaction, bundle: Bundle, team: Team, current: PolicyVersion, now: Status
) -> Iterator[Metric]:
    values: list[tuple[str, str, float | None]] = [
        ("c0", "The policy's cost of a consultation.", current.policy.usual_c0(team.names)),
        ("price", "The policy's price of a consultation, in money.", current.policy.price),
        ("max_deferral_rate", "The policy's limit on the deferral rate.", current.policy.max_deferral_rate),
        ("policy_version", "The policy in force.", current.version),
        ("threshold", "The gain above which inputs are deferred.", now.threshold),
        ("model_version", "The version that this replica serves.", bundle.version),
        ("queue_pending", "Open cases, audits included.", now.queue.open),
        ("queue_oldest_seconds", "The age of the oldest open case.", now.queue.oldest_seconds),
        ("webhooks_undelivered", "Events that their receiver has yet to take.", events.count(transaction)),
        ("learning_failures", "Rounds that have failed in a row.", now.learning.failures if now.learning else 0),
    ]
    if now.budget:
        values += [
            ("budget_count", "The cap on consultations in this period.", now.budget.count),
            ("budget_allowed", "How much of the cap its pace allows by now.", now.budget.allowed_so_far),
            ("budget_used", "Consultations charged or open in this period.", now.budget.used),
        ]
    if now.spend_budget:
        values += [
            ("spend_cap", "The cap on money in this period.", now.spend_budget.amount),
            ("spend_used", "Money spent in this period, and the worst case of what is unknown.", now.spend_budget.used),
        ]
    if now.goal:
        values += [("goal_audit_rate", "The mean chance of an audit under the goal.", now.goal.audit_rate)]
    if now.drift:
        values += [
            ("gain_drift", "The distance of recent gains from their reference.", now.drift.distance),
            ("gain_drift_limit", "The distance above which gains have drifted.", now.drift.limit),
            ("gain_drifted", "1 when that distance is too large for chance.", int(now.drift.drifted)),
        ]
    for name, description, value in values:
        if value is not None:
            yield GaugeMetricFamily(f"deferral_{name}", description, value)


def _goal(now: Status) -> Iterator[Metric]:
    if (goal := now.goal) is None:
        return
    target = GaugeMetricFamily("deferral_goal_target", "What each period's labels must reach.", labels=["measure"])
    target.add_metric([goal.measure], goal.target)
    estimate = GaugeMetricFamily("deferral_goal_estimate", "What this period's have reached.", labels=["bound"])
    for bound, value in {"value": goal.estimate, "low": goal.low, "high": goal.high}.items():
        if value is not None:
            estimate.add_metric([bound], value)
    state = GaugeMetricFamily("deferral_goal_state", "1 for the goal's present state.", labels=["state", "cause"])
    for each in get_args(State):
        state.add_metric([each, (goal.cause or "") if each == goal.state else ""], each == goal.state)
    yield from (target, estimate, state)


def _outcomes(transaction: Transaction, terms: CostTerms) -> Iterator[Metric]:
    """Yields what callers got and what it saved, over every version."""
    its = figures(totals.overall(transaction), totals.evidence(transaction, totals.ALL_TIME), terms)
    for name, description, estimate in [
        ("final_accuracy", "Of the labels that callers got, with a 95% interval.", its.accuracy.final),
        ("final_agreement", "How often those equal the expert's answer.", its.agreement.final),
        ("savings_money", "Against asking the expert every time.", its.savings.money),
    ]:
        gauge = GaugeMetricFamily(f"deferral_{name}", description, labels=["bound"])
        _add_bounds(gauge, [], estimate)
        yield gauge
    yield GaugeMetricFamily("deferral_savings_consultations", "The same in calls.", its.savings.consultations)
    cost = GaugeMetricFamily("deferral_savings_cost", "System cost, per 100 requests.", labels=["against", "bound"])
    _add_bounds(cost, ["model"], its.savings.cost_against_model)
    _add_bounds(cost, ["expert"], its.savings.cost_against_expert)
    yield cost


def _expert_readings(expert: ExpertStatus) -> Iterator[tuple[str, str, float]]:
    yield "c0", "What a consultation of this expert costs.", expert.c0
    yield "price", "The same in money.", expert.price
    yield "paused", "1 while it is paused.", int(expert.paused)
    if expert.budget:
        yield "budget_count", "Its own cap in this period.", expert.budget.count
        yield "budget_allowed", "What its pace allows by now.", expert.budget.allowed_so_far
        yield "budget_used", "Charged or open in this period.", expert.budget.used
    if expert.spend_budget:
        yield "spend_cap", "Its own cap on money.", expert.spend_budget.amount
        yield "spend_used", "Spent or committed in this period.", expert.spend_budget.used
    if expert.queue:
        yield "queue_pending", "Its open cases.", expert.queue.open
        yield "queue_oldest_seconds", "The age of the oldest.", expert.queue.oldest_seconds


def _by_expert(transaction: Transaction, now: Status) -> Iterator[Metric]:
    gauges: dict[str, GaugeMetricFamily] = {}
    for expert, each in now.experts.items():
        for name, description, value in _expert_readings(each):
            empty = GaugeMetricFamily(f"deferral_expert_{name}", description, labels=["expert"])
            gauges.setdefault(name, empty).add_metric([expert], value)
    yield from gauges.values()
    accuracy = GaugeMetricFamily("deferral_expert_accuracy", "On what it was asked.", labels=["expert", "bound"])
    for expert, its in totals.by_expert(transaction).items():
        _add_bounds(accuracy, [expert], expert_figures(its).accuracy)
    yield accuracy


def _add_bounds(gauge: GaugeMetricFamily, labels: list[str], estimate: Estimate | None) -> None:
    for bound in ("value", "low", "high") if estimate else ():
        gauge.add_metric([*labels, bound], getattr(estimate, bound))


def _totals(transaction: Transaction) -> Iterator[Metric]:
    """Yields the ledger's own totals, which are exact.

    A counter misses a commit whose worker was killed or never heard that it had succeeded. The cost here also covers
    the same decisions as its denominator, which the counters don't while cases are pending. These are gauges since a
    fallback takes its provisional consultation back, and since replicas mustn't be summed.
    """
    sums = totals.overall(transaction)
    cost = GaugeMetricFamily("deferral_ledger_cost", "Of every decision, pending ones included.", labels=["kind"])
    cost.add_metric(["consultation"], sums.cost_so_far.consultation)
    cost.add_metric(["expected_error"], sums.cost_so_far.expected_error)
    yield cost
    yield GaugeMetricFamily("deferral_ledger_requests", "Decisions in the ledger.", sums.requests)
    yield GaugeMetricFamily("deferral_ledger_deferred", "Those that were deferred.", sums.deferred)
    yield GaugeMetricFamily("deferral_ledger_fallbacks", "Those that got no expert's answer.", sums.fallbacks)
    yield GaugeMetricFamily("deferral_ledger_money", "Spent on consultations, audits included.", sums.money_spent)


def _expert_totals(transaction: Transaction, team: Team) -> Iterator[Metric]:
    ended = GaugeMetricFamily("deferral_ledger_consultations", "That have ended.", labels=["expert", "outcome"])
    money = GaugeMetricFamily("deferral_ledger_expert_money", "Spent on one expert.", labels=["expert"])
    tokens = GaugeMetricFamily("deferral_ledger_tokens", "That an expert has reported.", labels=["expert", "kind"])
    # From 0, so that delta() sees an expert's first consultation.
    for expert, its in (dict.fromkeys(team.everyone, ExpertTotals()) | totals.by_expert(transaction)).items():
        ended.add_metric([expert, "charged"], its.consultations - its.wasted)
        ended.add_metric([expert, "failed"], its.failed)
        money.add_metric([expert], its.money_spent)
        tokens.add_metric([expert, "input"], its.input_tokens)
        tokens.add_metric([expert, "output"], its.output_tokens)
    yield from (ended, money, tokens)


def _by_version(transaction: Transaction, served: int, terms: CostTerms) -> Iterator[Metric]:
    cost, accuracy, agreement = (
        GaugeMetricFamily(f"deferral_{name}", description, labels=["model_version", label, "bound"])
        for name, label, description in [
            ("system_cost", "kind", "Per 100 requests, over the version's whole life."),
            ("accuracy", "of", "Against the truth, with a 95% interval."),
            ("agreement", "on", "How often the model's label, or the final one, equals the expert's. Not accuracy."),
        ]
    )
    sums = totals.by_version(transaction, totals.ALL_TIME)
    evidence = totals.evidence_by_version(transaction, totals.ALL_TIME)
    for version in sorted({*sorted(sums)[-_NEWEST_VERSIONS:], served} & sums.keys()):
        its = figures(sums[version], evidence[version], terms)
        if its.system_cost.expected is not None:
            cost.add_metric([str(version), "expected", "value"], its.system_cost.expected)
        _add_bounds(cost, [str(version), "realized"], its.system_cost.realized)
        for of in ("final", "model", "model_on_answered", "expert", "expert_on_deferred"):
            _add_bounds(accuracy, [str(version), of], getattr(its.accuracy, of))
        _add_bounds(agreement, [str(version), "final"], its.agreement.final)
        _add_bounds(agreement, [str(version), "all"], its.agreement.overall)
        _add_bounds(agreement, [str(version), "answered"], its.agreement.on_answered)
    yield from (cost, accuracy, agreement)


def _reviewers(transaction: Transaction) -> Metric:
    gauge = GaugeMetricFamily("deferral_reviewer_answers", "Cases answered so far.", labels=["reviewer"])
    for each in totals.by_reviewer(transaction, totals.ALL_TIME):
        gauge.add_metric([each.reviewer], each.answered)
    return gauge
