"""The saved runs as Markdown, and its places in the docs."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from benchmarks.results.records import (
    PEER_ROWS,
    SERVED_ROWS,
    UNCOMBINED_ROWS,
    Fit,
    PeerRun,
    RowCosts,
    Served,
    run_folder,
)
from benchmarks.results.sets import SETS, DataSet

_NOT_RUN = "not run"


class _Run(NamedTuple):
    folder: Path
    fit: Fit
    served: Served
    peer: PeerRun | None


class Lead(NamedTuple):
    """Mean costs per 100 rows, and the standard error of their difference."""

    ours: float
    theirs: float
    standard_error: float

    @property
    def relative(self) -> float:
        return 1 - self.ours / self.theirs if self.theirs else np.nan


def lead(pairs: Sequence[tuple[RowCosts, RowCosts]]) -> Lead:
    """Compares our costs with a peer's, given a pair for each seed.

    Seeds that test one row again, or its near-duplicates, add no new rows, so the error is clustered by group.
    """
    if not all(np.array_equal(ours.rows, theirs.rows) for ours, theirs in pairs):
        raise ValueError("a peer was tested on other rows than ours; delete its peer.json to run it again")
    differences = [theirs.costs - ours.costs for ours, theirs in pairs]
    residuals = np.concatenate([(each - each.mean()) / (len(each) * len(pairs)) for each in differences])
    totals = np.bincount(np.concatenate([ours.groups for ours, _ in pairs]), residuals)
    ours, theirs = (100 * fmean(pair[side].costs.mean() for pair in pairs) for side in (0, 1))
    return Lead(ours, theirs, 100 * float(np.linalg.norm(totals)))


def full_table(output: Path) -> str:
    """Returns the costs, the comparison with the peers, and what each fit chose and took."""
    runs = {spec: _runs(output, name) for name, spec in SETS.items()}
    costs = ["System cost", "Test rows", "Model's error, %", "Deferral", "Each seed", "A tuned threshold"]
    peers = ["Against a peer", "Peer", "Its error, %", "Its cost", "Ours", "Our lead (s.e.)", "Relative", "Its seconds"]
    fits = ["The fit", "Chose", "ms an input", "Seconds", "Time limit", "Peak MB", "Machine"]
    return "\n\n".join(
        [
            _table(costs, (line for spec, its in runs.items() for line in _cost_lines(spec, its))),
            _table(peers, (line for spec, its in runs.items() for line in _peer_lines(spec, its))),
            _mean_lead(runs),
            _table(fits, (_fit_line(spec, its) for spec, its in runs.items())),
        ]
    )


def short_table(output: Path) -> str:
    """Returns each set's system cost, beside a threshold on the same model and on a peer's."""
    runs, lines = {spec: _runs(output, name) for name, spec in SETS.items()}, []
    for spec, its in runs.items():
        its = [run for run in its if run.peer] or its  # Another seed may have other test rows.
        peer = _cost(run.peer.costs for run in its if run.peer)
        ours, threshold = _cost(run.served.costs for run in its), _cost(run.served.threshold_costs for run in its)
        lines.append([_title(spec, combine=spec.combine), ours, threshold, spec.peer and f"{peer} ({spec.peer.name})"])
    header = ["System cost", "Deferral", "A tuned threshold on our model", "A tuned threshold on a peer's"]
    return _table(header, lines)


def with_table(page: str, marker: str, table: str) -> str:
    """Returns the page with the table between `<!-- MARKER -->` and `<!-- /MARKER -->`."""
    start, end = f"<!-- {marker} -->", f"<!-- /{marker} -->"
    pattern = f"{re.escape(start)}.*?{re.escape(end)}"
    changed, places = re.subn(pattern, lambda _: f"{start}\n\n{table}\n\n{end}", page, flags=re.DOTALL)
    if places != 1:
        raise ValueError(f"it needs one {start} and then one {end}")
    return changed


def _runs(output: Path, name: str) -> list[_Run]:
    folders = sorted(output.glob(run_folder(output, name, "[0-9]*").name))
    found = (_Run(each, Fit.load(each), Served.load(each), PeerRun.load(each)) for each in folders)
    return [run for run in found if run.fit and run.served]


def _cost_lines(spec: DataSet, runs: list[_Run]) -> list[list[str]]:
    if not runs:
        return [[spec.title, "", "", _NOT_RUN]]
    served = [run.served for run in runs]
    rows, error = f"{fmean(each.rows for each in served):,.0f}", f"{fmean(each.error for each in served):.1f}"
    threshold, ways = _cost(each.threshold_costs for each in served), {spec.combine: [each.costs for each in served]}
    if spec.combine:
        ways[False] = [each.uncombined_costs for each in served]
    return [
        [_title(spec, combine=combine), rows, error, _cost(costs), ", ".join(_cost([its]) for its in costs), threshold]
        for combine, costs in ways.items()
    ]


def _leads(spec: DataSet, runs: list[_Run]) -> dict[bool, Lead]:
    """Returns our lead over the seeds that the peer has run, by whether we combine."""
    files = {True: SERVED_ROWS, False: UNCOMBINED_ROWS} if spec.combine else {False: SERVED_ROWS}
    folders = [run.folder for run in runs if run.peer]
    return {
        combine: lead([(RowCosts.load(each / file), RowCosts.load(each / PEER_ROWS)) for each in folders])
        for combine, file in files.items()
        if folders
    }


def _peer_lines(spec: DataSet, runs: list[_Run]) -> list[list[str]]:
    if not (peers := [run.peer for run in runs if run.peer]):
        return [[spec.title, spec.peer.name, "", _NOT_RUN]] if spec.peer else []
    seconds = f"{fmean(each.seconds for each in peers):,.0f} of {fmean(each.allowed_seconds for each in peers):,.0f}"
    if elsewhere := _distinct(run.peer.machine for run in runs if run.peer and run.peer.machine != run.fit.machine):
        seconds += f", on {elsewhere}"
    seeds = f" ({len(peers)} of {len(runs)} seeds)" * (len(peers) < len(runs))
    return [
        [
            _title(spec, combine=combine),
            _distinct(each.settings for each in peers) + seeds,
            f"{fmean(each.error for each in peers):.1f}",
            f"{found.theirs:.2f}",
            f"{found.ours:.2f}",
            f"{found.theirs - found.ours:+.2f} ({found.standard_error:.2f})",
            f"{found.relative:+.0%}",
            seconds,
        ]
        for combine, found in _leads(spec, runs).items()
    ]


def _mean_lead(runs: dict[DataSet, list[_Run]]) -> str:
    leads = {spec: found for spec, its in runs.items() if (found := _leads(spec, its))}
    if not leads:
        return "No peer has been run."
    mean, wanted = fmean(its[spec.combine].relative for spec, its in leads.items()), sum(bool(s.peer) for s in runs)
    text = f"Our mean relative lead, over {len(leads)} of the {wanted} sets that have a peer, is {mean:+.0%}"
    if any(spec.combine for spec in leads):
        text += f", or {fmean(its[False].relative for its in leads.values()):+.0%} without `combine`"
    return f"{text}."


def _fit_line(spec: DataSet, runs: list[_Run]) -> list[str]:
    if not (fits := [run.fit for run in runs]):
        return [spec.title, _NOT_RUN]
    cold, latencies = [each for each in fits if each.cold_cache], [each.latency_ms for each in fits if each.latency_ms]
    return [
        spec.title,
        _distinct(f"`{each.flags}`" for each in fits if each.flags),
        f"{fmean(latencies):.3g}" if latencies else "",
        f"{fmean(each.seconds for each in cold or fits):,.0f}" + ("" if cold else ", with cached features"),
        _distinct("default" if each.time_limit is None else f"{each.time_limit:,.0f}" for each in fits),
        f"{max(each.megabytes for each in fits):,.0f}",
        _distinct(each.machine for each in fits),
    ]


def _title(spec: DataSet, *, combine: bool) -> str:
    return spec.title + " and `combine`" * combine


def _cost(runs: Iterable[dict[float, float]]) -> str:
    means = [fmean(each.values()) for each in runs]
    return f"{fmean(means):.2f}" if means else _NOT_RUN


def _distinct(values: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(values))


def _table(header: Sequence[str], lines: Iterable[Sequence[str | None]]) -> str:
    padded = [[cell or "" for cell in line] + [""] * (len(header) - len(line)) for line in lines]
    first, *rest = (f"| {' | '.join(line)} |" for line in [header, *padded])
    return "\n".join([first, "|---" * len(header) + "|", *rest])
