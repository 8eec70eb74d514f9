"""A bundle that scores tensors, in batches that suit its speed."""

import logging
import time
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from model_store.bundle import Bundle
from model_store.errors import BundleError
from model_store.inputs import Tensor
from model_store.rule.rule import GRAPH_COLUMNS, pack
from model_store.runtime import Runtime, Scores, Stage
from model_store.runtime.text_batches import holds_texts
from service.errors import ModelError, UnavailableError
from service.models.pace import Pace, RuntimeOptions
from service.monitoring import metrics
from service.scheduling.batching import Batcher

log = logging.getLogger(__name__)

# The share of inputs that a first stage passes on is taken over about this many.
_RECENT_INPUTS = 200


class Scored(NamedTuple):
    """What a graph gave for some inputs. Each array has a row for each input, which means nothing if that failed."""

    outputs: NDArray[np.float32]  # As `model_store.rule.rule.pack` gives them.
    probabilities: NDArray[np.float32]
    unfamiliar: NDArray[np.bool_]  # Unlike the rows that the bundle learnt from. Never, if its graph doesn't tell.
    passed: NDArray[np.bool_]  # On by a first stage, to the full network.
    truncated: NDArray[np.object_]  # None for a kind of input that is never cut.
    errors: NDArray[np.object_]  # None where there is none.

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return parts[0] if len(parts) == 1 else cls._make(map(np.concatenate, zip(*parts, strict=True)))

    def of_rows(self, rows: slice | list[int] | NDArray[Any]) -> Self:
        return type(self)._make([each[rows] for each in self])

    @property
    def gains(self) -> NDArray[np.float32]:
        """The graph's own, which are for its first expert with equal costs."""
        return self.outputs[:, GRAPH_COLUMNS - 1]

    def failures(self) -> dict[int, Exception]:
        return {row: self.errors[row] for row in self.errors.nonzero()[0].tolist()}

    def beliefs(self) -> list[bytes]:
        """Returns the outputs that the rule needs for any other expert or costs. A bundle with no channels has none."""
        rest = np.ascontiguousarray(self.outputs[:, GRAPH_COLUMNS:])
        return rest.view(f"V{rest[0].nbytes}")[:, 0].tolist() if rest.size else []


class Scorer:
    """Runs one bundle's graph. It scores a blank input when it is made, so the first request finds it warm."""

    def __init__(self, bundle: Bundle, compute: RuntimeOptions, label: str) -> None:
        self.bundle, self.spec = bundle, bundle.manifest.input
        self.runtime = Runtime(bundle.model_path, compute.device, compute.threads, max_batch=compute.max_batch)
        self._seconds = metrics.STAGE_SECONDS.labels(label)
        self._failing = False
        self._broken_since: dict[Stage | None, float] = {}
        blank = self.spec.blank()[None]
        self._may_be_cut = self.spec.truncated(blank[0]) is not None
        stages: Sequence[Stage | None] = ("first", "full") if self.runtime.runs_stages_apart else (None,)
        try:
            paces = [Pace(self.runtime, each, blank, compute) for each in stages]
            self._blank = self._scored(blank, self.runtime.score(blank))  # So one that gives only NaN is never ready.
        except Exception as error:
            raise BundleError(f"bundle {bundle.reference} can't be run: {error}") from error
        self._stage_seconds = paces[0].seconds_each, sum(each.seconds_each for each in paces[1:])
        self._passed_share = 1.0
        # Texts share a run only with others of their length, so those that are passed on do better to wait together.
        # Other inputs take both stages in one run, since the full one repeats the first.
        queues = zip(stages, paces, strict=True) if holds_texts(blank) else [(None, paces[-1])]
        self._queues = [(pace, self._batcher(each, pace)) for each, pace in queues]

    async def score(self, tensors: Tensor) -> Scored:
        """Scores a batch of any size, in runs that it may share with others."""
        first, *later = self._queues
        scored = await self._through(*first, tensors)
        if self.runtime.runs_stages_apart:
            self._passed_share += min(1, len(tensors) / _RECENT_INPUTS) * (scored.passed.mean() - self._passed_share)
        if later and len(passed := np.flatnonzero(scored.passed)):
            for column, again in zip(scored, await self._through(*later[0], tensors[passed]), strict=True):
                column[passed] = again
        return scored

    def likeliest(self, chances: NDArray[np.float32], count: int) -> list[tuple[str, float]]:
        """Returns the likeliest classes and their probabilities. Equals keep the classes' order, as the label does."""
        classes = self.bundle.manifest.classes
        return [(classes[index], float(chances[index])) for index in np.argsort(-chances, kind="stable")[:count]]

    async def check(self) -> None:
        """Raises unless the model works. It costs a run only after a failure."""
        if self._failing and (error := (await self.score(self.spec.blank()[None])).errors[0]):
            if isinstance(error, ModelError):
                raise UnavailableError(f"the model {self.bundle.reference} gives NaN for any input") from error
            raise error

    @property
    def seconds_each(self) -> float:
        """The time that an input is expected to take, at best. On a GPU that is unknown, and this is 0."""
        first, full = self._stage_seconds
        return first + self._passed_share * full

    @property
    def broken_seconds(self) -> float:
        """The time for which a session has been unable to run even a blank input."""
        return time.monotonic() - min(self._broken_since.values()) if self._broken_since else 0

    def score_batch(self, tensors: Tensor, stage: Stage | None = None) -> Scored:
        """Scores the tensors in one run, on the caller's thread."""
        started = time.perf_counter()
        try:
            scores = self.runtime.score(tensors, stage)
        except Exception as error:
            return self._after_failure(tensors, stage, error)
        self._broken_since.pop(stage, None)
        self._seconds.observe(time.perf_counter() - started)
        metrics.BATCH_SIZE.observe(len(tensors))
        return self._scored(tensors, scores)

    def _batcher(self, stage: Stage | None, pace: Pace) -> Batcher[Tensor, Scored]:
        score = partial(self._score_parts, stage)
        return Batcher(score, at_once=score if pace.is_quick else None, choose=pace.next_run)

    async def _through(self, pace: Pace, batcher: Batcher[Tensor, Scored], tensors: Tensor) -> Scored:
        parts = pace.parts(tensors)
        results = zip(parts, await batcher.submit(parts), strict=True)
        return Scored.joined(
            [self._failed(len(part), each) if isinstance(each, Exception) else each for part, each in results]
        )

    def _score_parts(self, stage: Stage | None, parts: list[Tensor]) -> list[Scored]:
        if len(parts) == 1:
            return [self.score_batch(parts[0], stage)]
        scored, ends = self.score_batch(np.concatenate(parts), stage), accumulate(map(len, parts))
        return [scored.of_rows(slice(end - len(part), end)) for part, end in zip(parts, ends, strict=True)]

    def _scored(self, tensors: Tensor, scores: Scores) -> Scored:
        outputs = pack(scores, beliefs=bool(self.bundle.manifest.experts))
        truncated, errors = np.empty((2, len(tensors)), object)
        if self._may_be_cut:
            truncated[:] = list(map(self.spec.truncated, tensors))
        # NaN > c0 is false, so an unchecked NaN would be answered as if the model were sure.
        self._failing = False
        if not (np.isfinite(outputs).all() and np.isfinite(scores.probabilities).all()):
            finite = np.isfinite(outputs).all(axis=1) & np.isfinite(scores.probabilities).all(axis=1)
            for row in np.flatnonzero(~finite):
                errors[row] = ModelError(f"the model {self.bundle.reference} gave NaN or infinity for this input")
            self._failing = not finite.any()
        passed = np.zeros(len(tensors), bool) if scores.passed is None else scores.passed
        return Scored(outputs, scores.probabilities, scores.unfamiliar, passed, truncated, errors)

    def _failed(self, rows: int, error: Exception) -> Scored:
        return self._blank.of_rows([0] * rows)._replace(errors=np.full(rows, error, object))

    def _after_failure(self, tensors: Tensor, stage: Stage | None, error: Exception) -> Scored:
        """Scores a failed batch's inputs singly, so that one can't fail the rest, unless the session is broken."""
        reference = self.bundle.reference
        try:
            self.runtime.score(self.spec.blank()[None], stage)
        except Exception as cause:
            if stage not in self._broken_since:
                log.error("the session of %s is broken: %s", reference, cause)
                self._failing, self._broken_since[stage] = True, time.monotonic()
            return self._failed(len(tensors), UnavailableError(f"the model {reference} can't be run"))
        if len(tensors) > 1:
            return Scored.joined([self.score_batch(tensor[None], stage) for tensor in tensors])
        # onnxruntime's message may quote the input.
        log.error("%s failed on an input, with %s", reference, type(error).__name__)
        return self._failed(1, ModelError(f"the model {reference} failed on this input"))
