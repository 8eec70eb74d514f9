"""The shadow's own process, which decodes, scores and applies the rule. It never sees the database."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from model_store.changes import Interface, lineage, tolerance
from model_store.errors import DeferralError
from model_store.inputs import KINDS, Tensor
from model_store.inputs.kind import FeatureTolerance
from model_store.store import Store
from service.accounting.shadow import LabelPair, RuleChoice, ShadowTotals, rule_choices
from service.models.pace import RuntimeOptions
from service.models.scoring import Scorer
from service.policy.policy import Policy
from service.policy.ranking import Ranker
from service.scheduling.child import lower_priority, pipe_to_worker

_CHUNK = 32
_CHUNK_SECONDS = 0.05
# However little of the CPU it gets, it replies after about this long.
_LONGEST_SECONDS = 10

# The decision's id, the stored input, the request's c0, the policy's version, the served version, and then the served
# model's choice. A plain tuple, which the worker pickles several times faster than a named one.
ShadowRequest = tuple[str, bytes, float | None, int, int, str, bool, float]


class ShadowSetup(NamedTuple):
    store: Path
    reference: str
    input_kind: str
    experts: Sequence[str]


class ShadowBatch(NamedTuple):
    requests: list[ShadowRequest]
    policies: dict[int, Policy]
    cpu_seconds: float  # What is left when these are spent is dropped.
    related: tuple[Interface, ...] = ()  # The versions whose requests the service takes.


@dataclass
class ShadowResults:
    """What a shadow has scored, dropped or failed on since its results were last written."""

    pairs: list[LabelPair] = field(default_factory=list)
    # By the served version.
    totals_by_version: defaultdict[int, ShadowTotals] = field(default_factory=lambda: defaultdict(ShadowTotals))
    problem: str | None = None
    cpu_seconds: float = 0.0

    def fail(self, requests: Sequence[ShadowRequest], problem: str) -> None:
        self.problem = problem
        for request in requests:
            self.totals_by_version[request[4]].failed += 1

    def drop(self, requests: Sequence[ShadowRequest]) -> None:
        for request in requests:
            self.totals_by_version[request[4]].dropped += 1

    def add(self, other: "ShadowResults") -> None:
        self.pairs += other.pairs
        self.problem = other.problem or self.problem
        for version, totals in other.totals_by_version.items():
            self.totals_by_version[version].add(totals)


class ShadowScorer:
    """The candidate bundle, which scores a batch of requests and compares itself with the served model."""

    def __init__(self, setup: ShadowSetup) -> None:
        bundle = Store(setup.store).open(setup.reference)
        self._kind, self._ranker = KINDS[setup.input_kind], Ranker(bundle, setup.experts)
        # On the CPU, since a GPU has no priorities, and its memory is the served model's.
        self._scorer = Scorer(bundle, RuntimeOptions("cpu", 1, _CHUNK), "shadow")
        self._own, self._tolerance = Interface.of(bundle.manifest), FeatureTolerance()
        self._spec = self._scorer.spec.with_tolerance(lambda: self._tolerance)
        self._chunk = max(1, min(_CHUNK, int(_CHUNK_SECONDS / self._scorer.seconds_each)))

    def score(self, batch: ShadowBatch) -> ShadowResults:
        results, started, deadline = ShadowResults(), time.process_time(), time.monotonic() + _LONGEST_SECONDS
        self._tolerance = tolerance(self._own, lineage(self._own, batch.related))  # As if it had been promoted.
        for policy, chunk in self._chunks(batch):
            if time.process_time() - started > batch.cpu_seconds or time.monotonic() > deadline:
                results.drop(chunk)
            elif objection := self._ranker.objection(policy):
                results.fail(chunk, objection)
            else:
                self._score(chunk, policy, results)
        results.cpu_seconds = time.process_time() - started
        return results

    def _chunks(self, batch: ShadowBatch) -> Iterator[tuple[Policy, list[ShadowRequest]]]:
        for version, group in groupby(batch.requests, lambda request: request[3]):
            requests = list(group)
            for start in range(0, len(requests), self._chunk):
                yield batch.policies[version], requests[start : start + self._chunk]

    def _score(self, chunk: list[ShadowRequest], policy: Policy, results: ShadowResults) -> None:
        decoded: list[tuple[ShadowRequest, Tensor]] = []
        for request in chunk:
            try:
                decoded.append((request, self._spec.encode(self._kind.restored(request[1]))))
            except Exception as error:
                results.fail([request], _safe_message(error))
        if not decoded:
            return
        scored = self._scorer.score_batch(np.array([tensor for _, tensor in decoded]))
        for row, failure in (failures := scored.failures()).items():
            results.fail([decoded[row][0]], _safe_message(failure))
        if not (rows := [row for row in range(len(decoded)) if row not in failures]):
            return
        requests = [decoded[row][0] for row in rows]
        rankings = self._ranker.rank(scored.outputs[rows], policy, [each[2] for each in requests])
        for request, choice in zip(requests, rule_choices(rankings), strict=True):
            served = RuleChoice(*request[5:])
            results.totals_by_version[request[4]].count(served, choice)
            results.pairs.append(LabelPair(request[0], served.label, choice.label, served.deferred))


def _safe_message(error: Exception) -> str:
    """Returns an error as text that is safe to store. Another library's message may quote the input."""
    return str(error) if isinstance(error, DeferralError) else f"it failed with {type(error).__name__}"


def main() -> None:
    """Replies to the setup with None or why it can't start, and then to each batch with its results."""
    logging.disable()  # The worker logs its problems, in the service's format.
    with pipe_to_worker() as worker:
        try:
            candidate = ShadowScorer(worker.recv())
        except (DeferralError, OSError) as error:
            return worker.send(str(error))
        lower_priority()  # Only now, or on a busy machine it would never finish loading.
        worker.send(None)
        while True:
            worker.send(candidate.score(worker.recv()))
