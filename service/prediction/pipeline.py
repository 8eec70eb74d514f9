"""The path of an input: decode → batch → score → decide → ledger → expert → ledger → reply.

Inputs that arrive together travel together, so each step's overhead is paid once for them all.
One that needs a thread or an expert leaves its group, and holds up no other.

A deferral is recorded before its expert is called. So a retry finds it and isn't charged again, and a crash in between
leaves a trace that upkeep settles.
"""

import asyncio
import time
from collections.abc import Collection, Coroutine, Sequence
from contextvars import Context
from typing import TYPE_CHECKING, Any, TypeVar

from model_store.inputs import InputSpec, Tensor
from service.experts.protocol import Referral
from service.models.decoding import Decoder
from service.models.promotions import ServedModel
from service.models.scoring import Scorer
from service.monitoring import metrics
from service.prediction.consult import ExpertCaller
from service.prediction.decide import MAX_COMMIT, Decider, Results, ScoredGroup, next_commit
from service.prediction.outcome import Outcome
from service.prediction.question import Question
from service.scheduling.admission import Admission
from service.scheduling.batching import Batcher
from service.shadow.following import Shadow

if TYPE_CHECKING:
    from service.monitoring.spans import Traces

T = TypeVar("T")

# A request takes a few turns of the event loop to get here from its socket. An idle turn lasts microseconds.
_QUIET_TURNS = 8
_FULL_GROUP = 128


class _Request:
    """Some questions' results so far, with the future that gives them all."""

    __slots__ = ("_missing", "future", "results", "spans")

    def __init__(self, size: int, traces: "Traces | None") -> None:
        self.future: asyncio.Future[Results] = asyncio.get_running_loop().create_future()
        self.results: list[Any] = [None] * size
        self._missing = size
        # Each input's context is for its consultation. A group's own is that of whichever request came first.
        self.spans = [traces.deciding() for _ in range(size)] if traces else None

    def end(self, index: int, results: Sequence[Outcome | Exception]) -> None:
        """Takes the results from `index` on, and ends their spans."""
        self.results[index : index + len(results)] = results
        if self.spans:
            for (_, end_span), result in zip(self.spans[index:], results, strict=False):
                end_span(result if isinstance(result, Exception) else result.decision)
        self._missing -= len(results)
        if not self._missing and not self.future.done():
            self.future.set_result(self.results)


class _Group:
    """Questions that travel together, and where their results go."""

    __slots__ = ("places", "questions")

    def __init__(self, questions: list[Question], places: list[tuple[_Request, int, int]]) -> None:
        self.questions = questions
        self.places = places  # For each stretch of them: its request, its first index there, and its length.

    def end(self, results: Sequence[Outcome | Exception]) -> None:
        start, places, self.places = 0, self.places, []
        for request, index, length in places:
            request.end(index, results[start : start + length])
            start += length

    def fail(self, error: Exception) -> None:
        self.end([error] * len(self.questions))

    def split_off(self, rows: Collection[int]) -> list["_Group"]:
        """Takes these rows out, and returns a group of one for each. They no longer share this group's failure."""
        places = [(request, index + each, 1) for request, index, length in self.places for each in range(length)]
        leaving = [_Group([self.questions[row]], [places[row]]) for row in rows]
        self.questions, self.places = _without(self.questions, rows), _without(places, rows)
        return leaving


def _without(items: list[T], rows: Collection[int]) -> list[T]:
    return [each for row, each in enumerate(items) if row not in rows]


class Pipeline:
    """One worker's path from inputs to their recorded decisions."""

    def __init__(
        self,
        decoder: Decoder,
        model: ServedModel,
        decider: Decider,
        expert_caller: ExpertCaller,
        admission: Admission,
        shadow: Shadow,
        traces: "Traces | None",
    ) -> None:
        self.model, self._shadow, self._traces = model, shadow, traces
        self._decoder, self._expert_caller, self._admission = decoder, expert_caller, admission
        self._deciding = Batcher(decider.decide, at_once=decider.decide_at_once, choose=next_commit)
        self._forming: _Group | None = None
        self._undecoded = 0
        self._tasks: set[asyncio.Task[None]] = set()

    def submit(self, questions: Sequence[Question]) -> asyncio.Future[Results]:
        """Returns a future of each question's outcome, or why it has none, in order. There must be at least one.

        It refuses an overload at once, since before decoding that costs next to nothing.
        """
        self._admission.check(self._undecoded, self.model.scorer.seconds_each)
        if (group := self._forming) is None or len(group.questions) + len(questions) > MAX_COMMIT:
            group = self._forming = _Group([], [])
            self._start(self._decode(group), group)
        request = _Request(len(questions), self._traces)
        group.questions += questions
        group.places.append((request, 0, len(questions)))
        self._undecoded += len(questions)
        return request.future

    async def drain(self, seconds: float) -> None:
        """Waits for the inputs whose callers have gone, and that no request therefore waits for."""
        deadline = time.monotonic() + seconds
        while self._tasks and (left := deadline - time.monotonic()) > 0:
            await asyncio.wait(self._tasks, timeout=left)

    def _start(self, work: Coroutine[Any, Any, None], group: _Group, context: Context | None = None) -> None:
        def finished(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                group.fail(error)

        self._tasks.add(task := asyncio.create_task(work, context=context))
        task.add_done_callback(finished)

    async def _decode(self, group: _Group) -> None:
        await _wait_while_growing(group.questions)
        if self._forming is group:
            self._forming = None
        self._undecoded -= len(group.questions)
        scorer, started = self.model.scorer, time.perf_counter()
        tensors, others = scorer.spec.encode_tiny([each.input.raw for each in group.questions])
        if others:
            for alone, error in zip(group.split_off(others), others.values(), strict=True):
                if error:
                    alone.fail(error)
                else:
                    self._start(self._decode_on_a_thread(scorer, alone), alone)
        if group.questions:
            metrics.DECODE_SECONDS.observe(time.perf_counter() - started)
            await self._decide(scorer, group, tensors)

    async def _decode_on_a_thread(self, scorer: Scorer, alone: _Group) -> None:
        tensor = await self._decoder.on_a_thread(scorer.spec, alone.questions[0].input.raw)
        await self._decide(scorer, alone, tensor[None])

    async def _decide(self, scorer: Scorer, group: _Group, tensors: Tensor) -> None:
        with self._admission.place(len(tensors), tensors.nbytes):
            scored = await scorer.score(tensors)
            if failures := scored.failures():
                for alone, error in zip(group.split_off(failures), failures.values(), strict=True):
                    alone.fail(error)
                if not (rows := _without(list(range(len(tensors))), failures)):
                    return
                scored, tensors = scored.of_rows(rows), tensors[rows]
            questions, version = group.questions, scorer.bundle.version
            particular = [row for row, each in enumerate(questions) if each.terms.call or each.terms.top]
            for row in particular:
                if call := questions[row].terms.call:
                    call.scored.set_result(None)
            outcomes = await self._deciding.submit_one(ScoredGroup(questions, version, scored))
        for row in particular:
            if (top := questions[row].terms.top) and isinstance(outcome := outcomes[row], Outcome):
                # A retry may get the decision of a version that no longer serves, whose probabilities are gone.
                cohort = outcome.cohort
                if cohort.model_version == version and cohort.model_label:
                    outcome.top = scorer.likeliest(scored.probabilities[row], top)
        if self._shadow.trial:  # As a callback of its own, so that not even a failure of it reaches a reply.
            asyncio.get_running_loop().call_soon(self._offer, version, questions, outcomes)
        if asking := {
            row: each for row, each in enumerate(outcomes) if type(each) is Outcome and each.is_being_consulted
        }:
            for alone, (row, outcome) in zip(group.split_off(asking), asking.items(), strict=True):
                request, index, _ = alone.places[0]
                # A copy, since a view would keep the whole group's tensors for as long as the expert takes.
                consulting = self._consult(alone, outcome, scorer.spec, tensors[row].copy())
                self._start(consulting, alone, request.spans[index][0] if request.spans else None)
            outcomes = _without(outcomes, asking)
        group.end(outcomes)

    def _offer(self, version: int, questions: list[Question], outcomes: Results) -> None:
        requests = [
            (
                each.batch.decisions.own["id"][each.row],
                sent.kind.stored(sent.raw),
                terms.c0,
                each.cohort.policy_version,
                version,
                *each.batch.choices[each.row],
            )
            for (sent, terms, _, _), each in zip(questions, outcomes, strict=True)
            if isinstance(each, Outcome) and not (each.replayed or each.dry_run)
        ]
        self._shadow.offer(version, requests)

    async def _consult(self, alone: _Group, outcome: Outcome, spec: InputSpec, tensor: Tensor) -> None:
        (question,), decision = alone.questions, outcome.decision
        referral = Referral(decision.id, question.input, spec, tensor, call=question.terms.call)
        ended = await self._expert_caller.complete(outcome, decision, referral)
        ended.top = outcome.top
        alone.end([ended])


async def _wait_while_growing(group: list[Question]) -> None:
    """Lets in the requests that are already on their way. It sets no timer, so a lone one isn't kept waiting."""
    quiet = 0
    while quiet < _QUIET_TURNS and (length := len(group)) < _FULL_GROUP:
        await asyncio.sleep(0)
        quiet = quiet + 1 if len(group) == length else 0
