"""The metrics that describe the shared database. Every replica reports the same, so aggregate them with max."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric

from model_store.bundle import Bundle
from service.estimates import Estimate
from service.figures import figures
from service.ledger import Ledger, Transaction, activity, events, policies, totals
from service.present import present


def read_gauges(ledger: Ledger, bundle: Bundle) -> list[Metric]:
    with ledger.read() as transaction:
        return [
            *_present(transaction, bundle),
            *_provisional(transaction),
            *_by_version(transaction),
            _reviewers(transaction),
        ]


def _present(transaction: Transaction, bundle: Bundle) -> Iterator[Metric]:
    current, now = policies.current(transaction), present(transaction, bundle)
    values: list[tuple[str, str, float | None]] = [
        ("c0", "The policy's cost of a consultation.", current.policy.c0),
        ("price", "The policy's price of a consultation, in money.", current.policy.price),
        ("max_deferral_rate", "The policy's limit on the deferral rate.", current.policy.max_deferral_rate),
        ("policy_version", "The policy in force.", current.version),
        ("threshold", "The gain above which inputs are deferred.", now.threshold),
        ("model_version", "The version that this replica serves.", bundle.version),
        ("queue_pending", "Open cases, audits included.", now.queue.open),
        ("queue_oldest_seconds", "The age of the oldest open case.", now.queue.oldest_seconds),
        ("webhooks_undelivered", "Events that their receiver has yet to take.", events.count(transaction)),
    ]
    if now.budget:
        values += [
            ("budget_count", "The cap on consultations in this period.", now.budget.count),
            ("budget_allowed", "How much of the cap its pace allows by now.", now.budget.allowed_so_far),
            ("budget_used", "Consultations charged or open in this period.", now.budget.used),
        ]
    if now.drift:
        values += [
            ("gain_drift", "The distance of recent gains from held-out ones.", now.drift.distance),
            ("gain_drift_limit", "The distance above which gains have drifted.", now.drift.limit),
            ("gain_drifted", "1 when that distance is too large for chance.", int(now.drift.drifted)),
        ]
    for name, description, value in values:
        if value is not None:
            yield GaugeMetricFamily(f"deferral_{name}", description, value)


def _provisional(transaction: Transaction) -> Iterator[Metric]:
    """A cost and its denominator that cover the same decisions, which the counters don't while cases are pending.

    They are gauges since a fallback takes its provisional consultation back.
    """
    tally = totals.overall(transaction)
    cost = GaugeMetricFamily("deferral_ledger_cost", "Of every decision, pending ones included.", labels=["kind"])
    cost.add_metric(["consultation"], tally.consultation_so_far)
    cost.add_metric(["expected_error"], tally.expected_error_so_far)
    yield cost
    yield GaugeMetricFamily("deferral_ledger_requests", "Decisions in the ledger.", tally.requests)


def _by_version(transaction: Transaction) -> Iterator[Metric]:
    cost, accuracy, agreement = (
        GaugeMetricFamily(f"deferral_{name}", description, labels=["model_version", label, "bound"])
        for name, label, description in [
            ("system_cost", "kind", "Per 100 requests, over the version's whole life."),
            ("accuracy", "of", "Against the truth, with a 95% interval."),
            ("agreement", "on", "How often the model's label equals the expert's. Not accuracy."),
        ]
    )

    def add(gauge: GaugeMetricFamily, version: int, label: str, estimate: Estimate | None) -> None:
        for bound in ("value", "low", "high") if estimate else ():
            gauge.add_metric([str(version), label, bound], getattr(estimate, bound))

    for version, tally in totals.by_version(transaction, totals.ALL_TIME).items():
        its = figures(tally, totals.evidence(transaction, totals.ALL_TIME, version))
        if its.system_cost.expected is not None:
            cost.add_metric([str(version), "expected", "value"], its.system_cost.expected)
        add(cost, version, "realized", its.system_cost.realized)
        for of in ("model", "model_on_answered", "expert", "expert_on_deferred"):
            add(accuracy, version, of, getattr(its.accuracy, of))
        add(agreement, version, "all", its.agreement.overall)
        add(agreement, version, "answered", its.agreement.on_answered)
    yield from (cost, accuracy, agreement)


def _reviewers(transaction: Transaction) -> Metric:
    gauge = GaugeMetricFamily("deferral_reviewer_answers", "Cases answered so far.", labels=["reviewer"])
    for each in activity.by_reviewer(transaction, totals.ALL_TIME):
        gauge.add_metric([each.reviewer], each.answered)
    return gauge
