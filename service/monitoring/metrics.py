"""Prometheus metrics. Workers share counters through files; gauges are read from the ledger at each scrape."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from prometheus_client import Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from service.accounting.totals import ExpertTotals, Totals
from service.errors import UnavailableError

# A scrape's waits for the keys and for the gauges are together well under Prometheus's default of 10 seconds.
SCRAPE_KEYS_SECONDS, _GAUGES_SECONDS = 1, 4
_FAST = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_SLOW = (1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400, 3 * 86400, 7 * 86400)
_ERROR_STATUSES = (400, 401, 403, 404, 405, 408, 409, 413, 422, 500, 503)

_REQUESTS = Counter("deferral_requests", "Decisions made.", ["decision"])
_COST = Counter("deferral_cost", "Settled cost, in the units of mistakes.", ["kind"])
_FALLBACKS = Counter("deferral_fallbacks", "Deferrals that got no expert's answer.")
_MONEY = Counter("deferral_money", "Spent on consultations, audits included, at the policy's price.")
_CONSULTATIONS = Counter("deferral_consultations", "That have ended, audits included.", ["expert", "outcome"])
_EXPERT_MONEY = Counter("deferral_expert_money", "Spent on one expert, audits included.", ["expert"])
_EXPERT_COST = Counter("deferral_expert_cost", "One expert's c0, for each that it was paid for.", ["expert", "kind"])
_SHADOWED = Counter("deferral_shadow_requests", "Decisions that were offered to a shadow.", ["outcome"])
ERRORS = Counter("deferral_errors", "Requests that were refused or failed.", ["status"])
RELAYED = Counter("deferral_relayed", "Requests that a proxy passed to its upstream undecided.", ["reason"])
EXPERT_FAILURES = Counter("deferral_expert_failures", "Consultations of a model, URL or LLM expert that failed.")
REQUEST_SECONDS = Histogram("deferral_request_seconds", "From a fully read request to its decisions.", buckets=_FAST)
STAGE_SECONDS = Histogram(
    "deferral_stage_seconds", "Time in one stage, per request or batch.", ["stage"], buckets=_FAST
)
REVIEW_SECONDS = Histogram("deferral_review_seconds", "From a deferral to a reviewer's answer.", buckets=_SLOW)
BATCH_SIZE = Histogram("deferral_batch_size", "Inputs in one run of a model.", buckets=(1, 2, 4, 8, 16, 32, 64, 128))

DECODE_SECONDS = STAGE_SECONDS.labels("decode")
EXPERT_SECONDS = STAGE_SECONDS.labels("expert")
LEDGER_SECONDS = STAGE_SECONDS.labels("ledger")
_COMMITTED = (
    *map(_REQUESTS.labels, ["predict", "defer"]),
    *map(_COST.labels, ["consultation", "expected_error", "audit"]),
    _MONEY,
    _FALLBACKS,
)


def start_at_zero(experts: Iterable[str]) -> None:
    """Creates every series, so that rate() sees its first event and a full disk is never asked for room for one."""
    for status in _ERROR_STATUSES:
        ERRORS.labels(status)
    count_shadowed(0, 0, 0)
    for expert in experts:
        _expert_counters(expert)


def _expert_counters(expert: str) -> list[Counter]:
    outcomes = [_CONSULTATIONS.labels(expert, outcome) for outcome in ("charged", "failed")]
    return [
        *outcomes,
        _EXPERT_MONEY.labels(expert),
        *(_EXPERT_COST.labels(expert, kind) for kind in ("consultation", "audit")),
    ]


def count_by_expert(expert: str, change: ExpertTotals) -> None:
    answered = change.consultations - change.wasted  # Each has one outcome, though a failure may be paid for.
    amounts = (answered, change.failed, change.money_spent, change.cost_consultation, change.cost_audit)
    if any(amount > 0 for amount in amounts):
        _add(_expert_counters(expert), amounts)


def count_shadowed(scored: int, dropped: int, failed: int) -> None:
    _add([_SHADOWED.labels(outcome) for outcome in ("scored", "dropped", "failed")], (scored, dropped, failed))


def _add(counters: Iterable[Counter], amounts: Iterable[float]) -> None:
    for counter, amount in zip(counters, amounts, strict=True):
        if amount > 0:
            counter.inc(amount)


def count_committed(change: Totals) -> None:
    """Adds a commit's totals to the counters. A worker killed between the two leaves them short of the ledger."""
    amounts = (
        change.requests - change.deferred,
        change.deferred,
        change.cost_consultation,
        change.cost_expected_error,
        change.cost_audit,
        change.money_spent,
        change.fallbacks,
    )
    _add(_COMMITTED, amounts)


def request_seconds_at(*quantiles: float) -> list[float | None]:
    """Returns quantiles of a request's time over all workers, interpolated within the histogram's buckets."""
    samples = [sample for family in MultiProcessCollector(None).collect() for sample in family.samples]
    counts = [sample.value for sample in samples if sample.name == "deferral_request_seconds_bucket"]
    if not any(counts):
        return [None] * len(quantiles)
    return [float(np.interp(quantile * counts[-1], [0, *counts[:-1]], [0, *_FAST])) for quantile in quantiles]


class _WithGauges(Collector):
    """Every worker's counters, followed by some gauges."""

    def __init__(self, gauges: Iterable[Metric]) -> None:
        self._gauges = gauges

    def collect(self) -> Iterable[Metric]:
        return [*MultiProcessCollector(None).collect(), *self._gauges]


class Scrapes:
    """The replies to Prometheus, in time whatever the database does. Error counters matter most while it is away."""

    def __init__(self, read_gauges: Callable[[], list[Metric]]) -> None:
        self._read_gauges = read_gauges
        # A database that hangs takes every shared thread. Of these it gets one, since scrapes share a read.
        self._threads = ThreadPoolExecutor(2, "scrape")
        self._reading: Future[list[Metric]] | None = None

    async def exposition(self) -> bytes:
        if self._reading is None or self._reading.done():
            self._reading = self._threads.submit(self._gauges)
        done, _ = await asyncio.wait([asyncio.wrap_future(self._reading)], timeout=_GAUGES_SECONDS)
        gauges = done.pop().result() if done else []
        up = GaugeMetricFamily("deferral_database_up", "Whether this replica could read the database.", bool(gauges))
        return await asyncio.wrap_future(self._threads.submit(generate_latest, _WithGauges([*gauges, up])))

    def _gauges(self) -> list[Metric]:
        try:
            return self._read_gauges()
        except UnavailableError:
            return []
