"""The figures: over a window of time, step by step, and at this moment."""

import math
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from pydantic import AwareDatetime, BaseModel, Field

from model_store.bundle import MANIFEST_FILE, peek_manifest
from model_store.manifest import Manifest
from service.accounting.accuracy import Estimate, Evidence
from service.accounting.breakdown import Breakdown, breakdown
from service.accounting.final import final_mistakes
from service.accounting.savings import Basis
from service.accounting.stats import ExpertFigures, Figures, cost_terms, expected_system_cost, expert_figures, figures
from service.accounting.totals import ExpertTotals, Totals
from service.api.dependencies import Components, CurrentWorker, Time
from service.errors import InvalidError
from service.ledger import Transaction, decisions, policies, search, totals
from service.ledger.totals import ALL_TIME, Window
from service.models.promotions import ServedModel
from service.monitoring import metrics
from service.monitoring.status import Status, status
from service.policy.policy import Policy, dearest_mistake
from service.proxy.relays import ProxyStatus, proxy_status
from service.scheduling import clock
from service.scheduling.clock import DAY, HOUR, MINUTE, SECOND, from_datetime, to_text

router = APIRouter(tags=["figures"], prefix="/stats")

_LONGEST_BY_MINUTE = 6 * HOUR
_ROUND_STEPS = [*(each * MINUTE for each in (1, 2, 5, 10, 15, 30)), *(each * HOUR for each in (1, 2, 3, 6, 12))]
_VERSIONS_SHOWN = 100  # A service that learns makes thousands.
_LATEST = from_datetime(datetime.max.replace(microsecond=999_000, tzinfo=UTC))


class VersionFigures(Figures):
    version: int


class Reviewer(BaseModel):
    name: str
    answered: int
    corrected: int
    skipped: int
    unanswerable: int
    per_hour: float = Field(description="Answers in an hour of work, counting the minutes in which they did anything.")


class Stats(Figures):
    since: Time
    until: Time
    versions: list[VersionFigures]
    reviewers: list[Reviewer]
    experts: dict[str, ExpertFigures]


class Point(BaseModel):
    start: Time
    requests: int
    deferred: int
    expected_system_cost: float | None
    spent: float
    model_versions: list[int] = Field(description="Those that decided its requests.")
    figures: Figures | None = Field(description="Null unless `steps` is given.")


class Series(BaseModel):
    step_seconds: int
    points: list[Point]


class Latency(BaseModel):
    """This replica's latency since it started, estimated from its histogram."""

    p50_seconds: float | None
    p99_seconds: float | None


class ProxyNow(ProxyStatus):
    decided: int = Field(description="The requests since the start that weren't relayed.")
    last_decided_at: Time


class Now(Status):
    latency: Latency
    proxy: ProxyNow | None = Field(description="Null but under `deferral proxy`.")


async def _window(
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    last: Annotated[float | None, Query(gt=0, le=1e9, description="Seconds before now, in place of `since`.")] = None,
) -> Window:
    """Reads the window. Both ends go back to the start of their minute, so windows that meet count nothing twice."""
    if since and last:
        raise InvalidError("give `since` or `last`, not both")
    start = from_datetime(since) if since else clock.now() - round(last * SECOND) if last else ALL_TIME.since
    end = from_datetime(until) if until else ALL_TIME.until
    if (since and start > _LATEST) or (until and end > _LATEST):
        raise InvalidError("the window must end within the year 9999 in UTC")
    if not 0 <= start <= end:
        raise InvalidError("the window must start after 1970, and before it ends")
    return Window(start - start % MINUTE, end - end % MINUTE if until else end)


RequestedWindow = Annotated[Window, Depends(_window)]
Steps = Annotated[int | None, Query(ge=1, le=100, description="About the most to return, each with its `figures`.")]


def basis_of(manifest: Manifest | None) -> Basis | None:
    if manifest is None:
        return None
    return "agreement" if manifest.takes_expert_as_right else "truth"


def expected_basis(model: ServedModel, versions: Iterable[int]) -> Basis | None:
    """Returns what the expected costs of these versions count. One that knows no truth decides for them all."""
    folders = [model.bundle.path.with_name(str(each)) for each in versions] or [model.bundle.path]
    found = set(map(_basis_in, folders))
    return "agreement" if "agreement" in found else None if None in found else "truth"


def _basis_in(folder: Path) -> Basis | None:
    try:
        return _read_basis(folder, (folder / MANIFEST_FILE).stat().st_ctime_ns)
    except OSError:
        return None


@lru_cache(10_000)
def _read_basis(folder: Path, _changed_at: int) -> Basis | None:
    """Reads a manifest once for as long as its file stays the same, since every version's is wanted each time."""
    return basis_of(peek_manifest(folder))


def realized_error(transaction: Transaction, model: ServedModel, since: int) -> Estimate | None:
    """Estimates, from the truth, the cost of mistakes for each request since the start of that minute."""
    window = Window(since - since % MINUTE)
    dearest = dearest_mistake(policies.current(transaction).policy, model.bundle.manifest.classes)
    return final_mistakes(totals.overall(transaction, window), totals.evidence(transaction, window), dearest)


def _figures_under(policy: Policy, worker: Components) -> Callable[[Totals, Evidence, Iterable[int]], Figures]:
    """Returns the function that makes figures of some decisions' sums, evidence and model versions."""
    terms = cost_terms(policy, worker.team, worker.model.bundle.manifest.classes)
    return lambda sums, evidence, versions: figures(sums, evidence, terms, expected_basis(worker.model, versions))


@router.get("")
def get_stats(worker: CurrentWorker, window: RequestedWindow) -> Stats:
    """Returns the figures for the decisions made in the window: all together, by model version and by expert."""
    with worker.ledger.read() as transaction:
        figures_of = _figures_under(policies.current(transaction).policy, worker)
        by_version = totals.by_version(transaction, window)
        overall = figures_of(totals.overall(transaction, window), totals.evidence(transaction, window), by_version)
        by_expert = dict.fromkeys(worker.team.everyone, ExpertTotals()) | totals.by_expert(transaction, window)
        evidence, versions = totals.evidence_by_version(transaction, window), []
        for version, sums in list(by_version.items())[-_VERSIONS_SHOWN:]:
            versions.append(VersionFigures(version=version, **dict(figures_of(sums, evidence[version], [version]))))
        reviewers = [
            Reviewer(name=each.reviewer, per_hour=60 * each.answered / each.active_minutes, **each._asdict())
            for each in totals.by_reviewer(transaction, window)
        ]
    since, until = (None if end == open_end else to_text(end) for end, open_end in zip(window, ALL_TIME, strict=True))
    experts = {name: expert_figures(each) for name, each in by_expert.items()}
    return Stats(**dict(overall), since=since, until=until, versions=versions, reviewers=reviewers, experts=experts)


@router.get("/series")
def get_series(worker: CurrentWorker, window: RequestedWindow, steps: Steps = None) -> Series:
    """Returns the totals by minute for up to six hours, else by hour. Steps with no traffic are left out."""
    with worker.ledger.read() as transaction:
        began = max(window.since, totals.first_minute(transaction, since=window.since))
        step = _step_for(min(window.until, transaction.now) - began, steps)
        sums_of = totals.by_step(transaction, window, step)
        versions = totals.versions_by_step(transaction, window, step)
        evidence = totals.evidence_by_step(transaction, window, step) if steps else None
        figures_of = _figures_under(policies.current(transaction).policy, worker)
    points = [
        Point(
            start=to_text(start),
            requests=sums.requests,
            deferred=sums.deferred,
            expected_system_cost=expected_system_cost(sums),
            spent=sums.money_spent,
            model_versions=versions[start],
            figures=None if evidence is None else figures_of(sums, evidence[start], versions[start]),
        )
        for start, sums in sums_of.items()
    ]
    return Series(step_seconds=step // SECOND, points=points)


def _step_for(length: int, steps: int | None) -> int:
    """Returns the shortest round step that parts this length of time into no more than so many."""
    if steps is None:
        return MINUTE if length <= _LONGEST_BY_MINUTE else HOUR
    return next((each for each in _ROUND_STEPS if each * steps >= length), math.ceil(length / steps / DAY) * DAY)


@router.get("/breakdown")
def get_breakdown(worker: CurrentWorker, window: RequestedWindow) -> Breakdown:
    """Returns accuracy by class and by reviewer, and the commonest confusions.

    It reads the window's latest 20,000 decisions with truth, and its latest 20,000 consultations.
    """
    with worker.ledger.read() as transaction:
        truths = search.sample_with_truth(transaction, window)
        answered = search.sample_with_answers(transaction, window)
    return breakdown(truths, answered, worker.model.bundle.manifest.classes)


def _proxy_now(transaction: Transaction, manifest: Manifest) -> ProxyNow | None:
    if (proxy := proxy_status(transaction, manifest)) is None:
        return None
    last_at = next((to_text(each.created_at) for each in decisions.recent(transaction, 1)), None)
    return ProxyNow(**dict(proxy), decided=totals.overall(transaction).requests, last_decided_at=last_at)


@router.get("/now")
def get_now(worker: CurrentWorker) -> Now:
    """Returns the threshold, budget, queue, latency and drift. "Recent" means the last 1,000 decisions."""
    with worker.ledger.read() as transaction:
        now = status(transaction, worker.model.bundle, worker.team)
        proxy = _proxy_now(transaction, worker.model.bundle.manifest)
    p50, p99 = metrics.request_seconds_at(0.5, 0.99)
    return Now(**dict(now), latency=Latency(p50_seconds=p50, p99_seconds=p99), proxy=proxy)
