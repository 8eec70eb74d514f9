"""Fits the candidates in turn, as far as the time limit allows, and keeps the winner."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from model_store.errors import DeferralError
from model_store.manifest import FittedExpert
from training.config import FitConfig
from training.data import Dataset
from training.evaluation.scoring import Scored
from training.fitting.choosing import judging
from training.fitting.choosing.candidates import LARGER_FOR_TEXTS, Candidate, fine_tuning, pairing, short_list
from training.fitting.choosing.record import (
    CandidateComparison,
    CandidateFigures,
    comparison_key,
    learning_rows,
    setup_key,
)
from training.fitting.fitted_model import FittedModel
from training.fitting.row_division import train_rows_within
from training.fitting.stages import Fitted, Plan, fit_planned, planned
from training.networks.network import LoadError
from training.trainer.recipes import recipe_for

# The first candidate's share of the time for embedding. Fewer rows harm it less than a weaker encoder would.
_FIRST_SHARE = 0.6
_FEWEST_SAMPLED = 1_000
# A step of training takes about this many times as long as embedding its rows.
_TRAINING_COST = 4
WORTH_SAYING_SECONDS = 10


class _FittedCandidate(NamedTuple):
    candidate: Candidate
    plan: Plan
    fitted: FittedModel
    tuning: Scored
    latency_ms: float
    messages: list[str]  # Only the winner's are shown.


class _LeftOutError(DeferralError):
    pass


@dataclass
class CandidateSearch:
    """One comparison of candidates, on data that has been read."""

    config: FitConfig
    dataset: Dataset
    expert: FittedExpert
    device: torch.device
    notify: Callable[[str], None]
    _started: float = field(default_factory=time.monotonic)
    _fitted: list[_FittedCandidate] = field(default_factory=list)
    _left_out: dict[str, str] = field(default_factory=dict)  # Not errors, whose tracebacks would keep the networks.
    _download_failed: bool = False
    _overhead: float = 0  # The most that a candidate has taken, apart from its backbone's work.

    def run(self) -> tuple[list[Fitted], CandidateComparison]:
        """Returns the candidates, the winner first, and the record of the comparison."""
        first, *others = short_list(self.config, self.dataset)
        self.notify(f"Comparing candidates, for up to {self.config.time_limit:,g} s (--time-limit)…")
        plan = self._plan(first)
        if (max_rows := self._max_rows(plan)) != self.config.max_rows:
            plan = self._plan(first := first.on_sample(max_rows))
        self._fit(first, plan)  # What stops this one, such as a failed download, is for the user to settle.
        for candidate in others:
            self._try(candidate.on_sample(max_rows))
        best = self._fitted[self._winner()].candidate
        larger = [each for each in self._fitted if each.candidate.flags.get("arch") in LARGER_FOR_TEXTS]
        if len(larger) == 2 and judging.better_together(larger[0].tuning, larger[1].tuning):
            self._try(pairing(larger[0].candidate))
        for candidate in fine_tuning(self.config, self.dataset, best, on_gpu=self.device.type == "cuda"):
            self._try(candidate.on_sample(max_rows))
        chosen = self._fitted[self._winner()]
        record = self._record(chosen)
        for message in (record.table(), *chosen.messages):
            self.notify(message)
        in_order = sorted(self._fitted, key=lambda each: each is not chosen)
        return [Fitted(each.candidate.name, each.plan, each.fitted) for each in in_order], record

    def _plan(self, candidate: Candidate) -> Plan:
        return planned(candidate.config(self.config), self.dataset, self.expert, self.device)

    def _max_rows(self, plan: Plan) -> int | None:
        """Returns the --max-rows for every encoder, if the first lacks the memory or the time for all the rows."""
        dataset, seconds = plan.rows.dataset, _backbone_seconds(plan)
        original = ~dataset.exported
        train, validation = (int(original[dataset.rows(split)].sum()) for split in ("train", "validation"))
        if not self.config.max_rows and (too_long := seconds - _FIRST_SHARE * self.config.time_limit) > 0:
            rows = train_rows_within(train + validation - too_long / plan.rows.embeddings.seconds_per_row, dataset)
            if (rows := max(_FEWEST_SAMPLED, int(float(f"{rows:.2g}")))) < train:
                self.notify(
                    f"There is time for only {rows:,} train rows, so they are a sample."
                    f" --time-limit {_rounded_up(seconds / _FIRST_SHARE)} would use {train:,}."
                )
                return rows
        return plan.config.max_rows

    def _try(self, candidate: Candidate) -> None:
        try:
            if not candidate.required:
                self._check_time(self._overhead)  # Before anything is downloaded.
            plan = self._plan(candidate)
            if not candidate.required:
                self._check_affordable(plan)
            self._fit(candidate, plan)
        except LoadError as error:  # Its advice is for a fit that has no other network.
            self._left_out[candidate.name], self._download_failed = str(error.__cause__), True
        except DeferralError as error:
            self._left_out[candidate.name] = str(error)
        except (torch.OutOfMemoryError, MemoryError):
            self._left_out[candidate.name] = "the memory ran out"

    def _check_affordable(self, plan: Plan) -> None:
        embeddings, limit = plan.rows.embeddings, self.config.max_latency_ms
        if plan.network.has_encoder:
            # An input takes longer by itself than in a batch.
            if limit and (least := 1000 * embeddings.seconds_per_row) > limit:
                raise _LeftOutError(f"an input would take over {least:.0f} ms, and --max-latency-ms is {limit:g}")
            scoring = embeddings.seconds_for(plan.rows.dataset.rows("test"), exact=True)  # Should it win.
            self._check_time(_backbone_seconds(plan) + scoring + self._overhead, knows_all=True)

    def _check_time(self, seconds_wanted: float = 0, *, knows_all: bool = False) -> None:
        end = time.monotonic() - self._started + seconds_wanted
        if end > self.config.time_limit:
            raise _LeftOutError(f"it needs --time-limit {_rounded_up(end)}" if knows_all else "the time ran out")

    def _fit(self, candidate: Candidate, plan: Plan) -> None:
        if (seconds := _backbone_seconds(plan)) >= WORTH_SAYING_SECONDS:
            self.notify(f"  {candidate.name}: about {seconds:,.0f} s")
        if plan.network.frozen_key:
            plan.rows.embeddings.compute(_rows_used(plan))
        started, messages = time.monotonic(), list[str]()
        fitted = fit_planned(plan, messages.append, (lambda: None) if candidate.required else self._check_time)
        tuning = judging.tuning_rows(fitted)
        latency_ms = judging.latency_ms(fitted, tuning)
        self._fitted.append(_FittedCandidate(candidate, plan, fitted, tuning, latency_ms, messages))
        if plan.network.frozen_key:
            self._overhead = max(self._overhead, time.monotonic() - started)

    def _figures(self) -> tuple[list[judging.Figures], int]:
        shared = judging.on_shared_rows([each.tuning for each in self._fitted])
        pairs = zip(shared, self._fitted, strict=True)
        return [judging.figures(rows, self.config.c0, each.latency_ms) for rows, each in pairs], len(shared[0])

    def _winner(self) -> int:
        if (place := judging.winner(self._figures()[0], self.config.max_latency_ms)) is None:
            quickest = min(self._fitted, key=lambda each: each.latency_ms)
            raise DeferralError(
                f"no candidate is within --max-latency-ms {self.config.max_latency_ms:g}. The quickest takes"
                f" {quickest.latency_ms:.2f} ms: {quickest.candidate.command_line}"
            )
        return place

    def _record(self, chosen: _FittedCandidate) -> CandidateComparison:
        (found, rows), limit = self._figures(), self.config.max_latency_ms or math.inf
        slow = [each.candidate.name for each in self._fitted if each.latency_ms > limit]
        return CandidateComparison(
            setup=setup_key(self.config, self.dataset),
            key=None if self._download_failed else comparison_key(self.config, self.dataset),
            rows=learning_rows(self.dataset),
            tuning_rows=rows,
            c0s=judging.prices(self.config.c0),
            candidates=[
                CandidateFigures(name=each.candidate.name, **its._asdict())
                for each, its in zip(self._fitted, found, strict=True)
            ],
            left_out=dict.fromkeys(slow, "it is slower than --max-latency-ms")
            | {name: why.rstrip(".") for name, why in self._left_out.items()},
            winner=chosen.candidate.name,
            options=dict(chosen.candidate.flags),
            flags=chosen.candidate.command_line,
            latency_ms=chosen.latency_ms,
            given=self.config.choice_options(),
        )


def _rows_used(plan: Plan) -> NDArray[np.intp]:
    return np.union1d(plan.trained_on, plan.rows.unseen)


def _backbone_seconds(plan: Plan) -> float:
    """Returns about how long a pretrained backbone would work on the train and tuning rows, or 0 with none."""
    network, embeddings = plan.network, plan.rows.embeddings
    if not network.has_encoder:
        return 0
    if network.frozen_key:
        return embeddings.seconds_for(_rows_used(plan))
    assert network.schedule is not None
    passes = _TRAINING_COST * recipe_for(plan.config, network.schedule, len(plan.trained_on)).epochs
    return passes * embeddings.seconds_for(plan.trained_on) + embeddings.seconds_for(plan.rows.unseen)


def _rounded_up(seconds: float) -> int:
    """Returns a time limit to advise, with room for an estimate's error."""
    return 100 * math.ceil(1.2 * seconds / 100)
