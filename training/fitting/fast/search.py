"""Tries int8 and each first stage on a fitted model, and keeps the quickest result that loses little enough."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch

from model_store.errors import DeferralError
from model_store.spelling import quoted
from training.fitting.choosing import judging
from training.fitting.choosing.candidates import short_list
from training.fitting.choosing.record import CandidateFigures, figures_table
from training.fitting.fast.allowance import FEWEST_ROWS, judged_together, stays_close
from training.fitting.fast.first_stage import fit_first_stage, joined
from training.fitting.fitted_model import FittedModel
from training.fitting.stages import Fitted, Plan, in_precision
from training.input_kinds import TRAINING_KINDS
from training.networks import is_pretrained
from training.networks.first_stages import quick_networks

# A bundle must be this many times as quick to be worth any loss, or noise would decide.
_QUICKER = 1.15


class _Option(NamedTuple):
    name: str
    model: FittedModel
    latency_ms: float
    allowed: bool


@dataclass
class QuickestSearch:
    """One search, which starts from the model that a fit would publish without --fast."""

    slowest: Fitted
    notify: Callable[[str], None]
    _options: list[_Option] = field(default_factory=list)
    _left_out: list[str] = field(default_factory=list)

    def run(self, others: Sequence[Fitted] = ()) -> FittedModel:
        """Returns the quickest model that is allowed. `others` are the candidates that lost a comparison."""
        self.notify("Looking for a quicker bundle within half a point (--fast)…")
        if obstacle := _why_no_other_classifier(self.slowest):
            self._left_out.append(f"No other classifier was tried, since {obstacle}.")
        close = (each for each in others if not obstacle and stays_close(self.slowest.model, each.model))
        tried = [self.slowest, *close]
        for each in tried:
            self._add(each.name, each.model)
        plan = tried[self._options.index(self._quickest)].plan
        self._try_int8(plan)
        if not obstacle and is_pretrained(plan.config.arch_name):
            with self._leaving_out("a first stage"):
                self._try_first_stages(plan)
        self.notify(self._table())
        # Whatever was done to it, the recipe is the one that fits it again.
        reference = self.slowest.model
        config = reference.config.model_copy(update={"precision": self._quickest.model.config.precision})
        slower = None if self._quickest.model is reference else reference
        return replace(self._quickest.model, config=config, notes=reference.notes, slower=slower)

    @property
    def _quickest(self) -> _Option:
        best, *later = self._options
        for each in later:
            best = each if each.allowed and _QUICKER * each.latency_ms < best.latency_ms else best
        return best

    def _try_int8(self, plan: Plan) -> None:
        base, network = self._quickest, plan.network
        if not network.has_encoder and (plan.config.head or TRAINING_KINDS[network.spec.kind].precision_obstacle):
            return
        with self._trying(name := f"{base.name}, in int8"):
            if plan.rows.embeddings.device.type != "cpu":
                raise DeferralError("it runs on a CPU; for a service with no GPU, add --device cpu")
            self._add(name, in_precision(plan, base.model, "int8", lambda _: None))

    def _try_first_stages(self, plan: Plan) -> None:
        config, full = plan.config, self._quickest
        usual = short_list(config, plan.rows.dataset)[0].flags
        for quick in quick_networks(plan.network.spec, config.arch_name, config.image_size, usual["arch"]):
            with self._trying(quick.name):
                alone = self._add(f"{quick.name} alone", fit_first_stage(quick, usual["head"], plan, full.model))
                if not alone.allowed and (both := joined(alone.model, full.model, self.slowest.model)):
                    latency_ms = alone.latency_ms + both.passed * full.latency_ms
                    name = f"{quick.name} first, passing on {both.passed:.0%}"
                    self._options.append(_Option(name, both.fitted, latency_ms, allowed=True))

    def _trying(self, name: str) -> AbstractContextManager[None]:
        self.notify(f"  {name}…")
        return self._leaving_out(name)

    @contextmanager
    def _leaving_out(self, name: str) -> Iterator[None]:
        try:
            yield
        except DeferralError as error:
            self._left_out.append(f"Left out {name}: {str(error).rstrip('.')}.")
        except (torch.OutOfMemoryError, MemoryError):
            self._left_out.append(f"Left out {name}: the memory ran out.")

    def _add(self, name: str, model: FittedModel) -> _Option:
        # On one thread, as in a busy service. On several, the time to wake them can hide all that int8 gains.
        latency_ms = judging.latency_ms(model, judging.tuning_rows(model), threads=1)
        self._options.append(option := _Option(name, model, latency_ms, stays_close(self.slowest.model, model)))
        return option

    def _table(self) -> str:
        c0, judged = self.slowest.model.config.c0, judged_together(*(each.model for each in self._options))
        figures = [
            CandidateFigures(name=each.name, **judging.figures(its.rows, c0, each.latency_ms)._asdict())
            for each, its in zip(self._options, judged, strict=True)
        ]
        header, *lines = figures_table(figures, self._quickest.name)
        marked = map(str.__add__, lines, ("" if each.allowed else "  may lose too much" for each in self._options))
        return "\n".join([f"On {len(judged[0].rows):,} tuning rows:", header, *marked, *self._left_out])


def _why_no_other_classifier(fitted: Fitted) -> str | None:
    """Returns why the tuning rows couldn't show what another classifier loses, if they couldn't."""
    if (rows := len(judging.tuning_rows(fitted.model))) < FEWEST_ROWS:
        return f"half a point takes {FEWEST_ROWS} tuning rows to show, and there are {rows}"
    dataset = fitted.plan.rows.dataset
    if len(unseen := np.setdiff1d(np.arange(len(dataset.classes)), dataset.labels[fitted.plan.trained_on])):
        return f"there is no example of {quoted([dataset.classes[each] for each in unseen])}"
    return None
