"""The metrics that describe the shared database. Every replica reports the same, so aggregate them with max."""

from prometheus_client.core import GaugeMetricFamily, Metric

from service.clock import SECOND
from service.ledger import Ledger, cases, events, policies, totals


def read_gauges(ledger: Ledger) -> list[Metric]:
    with ledger.read() as transaction:
        current = policies.current(transaction)
        overall = totals.overall(transaction)
        undelivered = events.count(transaction)
        oldest = cases.oldest_opened_at(transaction) or transaction.now
    return [
        GaugeMetricFamily(f"deferral_{name}", description, value)
        for name, description, value in [
            ("c0", "The policy's cost of a consultation.", current.policy.c0),
            ("policy_version", "The policy in force.", current.version),
            ("queue_pending", "Deferrals that wait for an answer.", overall.pending),
            ("webhooks_undelivered", "Events that their receiver has yet to take.", undelivered),
            ("queue_oldest_seconds", "The age of the oldest open case.", (transaction.now - oldest) / SECOND),
        ]
    ]
