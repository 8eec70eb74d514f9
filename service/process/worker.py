"""The wiring of one worker: its components, its background jobs, and the order in which they stop."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import chain

from model_store.bundle import Bundle
from model_store.errors import DeferralError
from model_store.store import Store
from service.accounting.totals import TotalsDelta
from service.api.app import create_app
from service.api.callers import Keyring
from service.api.middleware.access import traced_route
from service.api.predict.payloads import MAX_BATCH
from service.errors import UnavailableError
from service.experts import call_costs
from service.experts.dispatcher import Dispatcher
from service.experts.guard import ExpertGuard
from service.experts.line import WaitingLine
from service.experts.protocol import ExpertResources
from service.experts.roster import team_of
from service.learning.rounds import Learner, RoundRequest
from service.ledger import Ledger, policies
from service.models.decoding import Decoder
from service.models.pace import RuntimeOptions
from service.models.promotions import ServedModel
from service.monitoring import logs, metrics, traces
from service.monitoring.ledger_metrics import read_gauges
from service.policy.ranking import Ranker
from service.policy.team import Handover
from service.prediction.consult import ExpertCaller
from service.prediction.decide import Decider
from service.prediction.long_polls import LongPolls
from service.prediction.pipeline import Pipeline
from service.process import upkeep
from service.process.start_up import OpenedFiles
from service.review.leases import Reviews
from service.review.webhooks import WebhookSender
from service.scheduling.admission import Admission
from service.settings import ProxySettings, Settings
from service.shadow.following import Shadow

# On top of the time that an expert's line may take.
DRAIN_SECONDS = 15


class Worker:
    """One process's application, with everything that it needs."""

    def __init__(self, settings: Settings, opened: OpenedFiles, slot: int) -> None:
        store, for_tiny = Store(settings.store), None if "max_batch" in settings.model_fields_set else MAX_BATCH
        compute = RuntimeOptions(settings.device, settings.threads, settings.max_batch, for_tiny)
        self._settings, self._names = settings, [each.name for each in opened.configs]
        waits = [each.options.longest_wait_seconds for each in opened.configs]
        self.drain_seconds = DRAIN_SECONDS + max(settings.expert_timeout_seconds, *waits)
        self._drain_starts_at: float | None = None
        self.ledger = ledger = Ledger(settings.database_url, serving=True, on_commit=_report_commit)
        self.keyring = Keyring(ledger)
        first = opened.bundles[settings.model]
        self.model = model = ServedModel(store, settings.model, first, compute, "score", self._check_promotion)
        url = settings.webhook_url
        self._webhooks = WebhookSender(ledger, str(url), settings.webhook_keys) if url else None

        def load(reference: str) -> ServedModel:
            return ServedModel(store, reference, opened.bundles[reference], compute, "expert_score")

        self.decoder = decoder = Decoder(settings.threads, settings.max_wait_seconds)
        resources = ExpertResources(model, decoder, load)
        self.experts = [each.open(resources) for each in opened.configs]
        self._guards = guards = {
            each.name: ExpertGuard(
                expert, each.options, WaitingLine(opened.boards[each.name], slot, each.options, settings.max_waiting)
            )
            for each, expert in zip(opened.configs, self.experts, strict=True)
            if each.kind.handover is Handover.IN_REPLY
        }
        members = [each.member(expert) for each, expert in zip(opened.configs, self.experts, strict=True)]
        self.team = team_of(members, settings.expert_flags, queue_on_failure=settings.on_expert_failure == "queue")
        self.dispatcher = dispatcher = Dispatcher(
            model, self.team, sends_webhooks=url is not None, keep_inputs=settings.kept_inputs
        )
        self._followed = [model, *(each for expert in self.experts for each in expert.models)]

        self._traces = traces.from_environment()
        self.long_polls, self.stopping = LongPolls(ledger), asyncio.Event()
        self._expert_caller = ExpertCaller(guards, ledger, dispatcher, self.long_polls, self._traces)
        admission = Admission(settings.max_wait_seconds, "the model")
        self.shadow = shadow = Shadow(settings.store, model, self._names, ledger, settings.threads)
        self.pipeline = Pipeline(
            decoder, model, Decider(ledger, dispatcher, guards), self._expert_caller, admission, shadow, self._traces
        )
        self.reviews = Reviews(
            ledger,
            dispatcher,
            lease_seconds=settings.lease_seconds,
            order=settings.queue_order,
            show_model_label=settings.show_model_label,
        )
        request = RoundRequest(settings.store, first.name, settings.database_url, tuple(opened.bundles))
        self._learner = Learner(ledger, request, settings.learner_threads) if settings.learn and slot == 0 else None
        self.scrapes = metrics.Scrapes(lambda: read_gauges(ledger, model.bundle, self.team))
        self._proxy = None
        if isinstance(settings, ProxySettings):
            from service.process import proxying

            self._proxy = proxying.entrance(settings, self.pipeline, ledger)
        app = create_app(
            self,
            self._proxy,
            max_body_bytes=settings.max_body_bytes,
            max_wait_seconds=settings.max_wait_seconds,
            any_host=settings.no_auth,
        )
        self.app = self._traces.around(app, traced_route) if self._traces else app
        metrics.start_at_zero(self.team.everyone)

    def _check_promotion(self, bundle: Bundle) -> None:
        """Refuses a promoted bundle that doesn't suit the team, or the policy if that can be read."""
        ranker = Ranker(bundle, self._names)
        with suppress(UnavailableError), self.ledger.read() as transaction:
            if objection := ranker.objection(policies.current(transaction).policy):
                raise DeferralError(objection)

    def stop(self) -> None:
        """Turns the worker unready. Long polls end when it stops listening, since they would hold up the drain."""
        self.stopping.set()
        self._drain_starts_at = time.monotonic() + self._settings.stop_delay_seconds
        asyncio.get_running_loop().call_later(self._settings.stop_delay_seconds, self.long_polls.close)

    @property
    def broken_seconds(self) -> float:
        return max(each.scorer.broken_seconds for each in self._followed)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Runs the background jobs, and afterwards drains and closes every component."""
        tasks = [asyncio.create_task(upkeep.repeat(job, seconds)) for job, seconds in self._jobs()]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            # One deadline with the requests' own, since whatever stopped us will kill us soon after it.
            deadline = (self._drain_starts_at or time.monotonic()) + self.drain_seconds
            await self.pipeline.drain(deadline - time.monotonic())
            await self._expert_caller.close(max(deadline - time.monotonic(), 0))
            await self.shadow.close()
            if self._proxy:
                await self._proxy.close()
            if self._learner:
                await asyncio.to_thread(self._learner.close)
            if self._webhooks:
                await self._webhooks.close()
            if self._traces:
                await asyncio.to_thread(self._traces.close)

    async def _learn(self, learner: Learner) -> None:
        # The signal that stops a service may have ended the learner's process too, and that is no failure.
        await asyncio.to_thread(learner.close if self.stopping.is_set() else learner.step)

    def _jobs(self) -> Iterator[tuple[Callable[[], Awaitable[object]], float]]:
        """Yields each background job, with the seconds between its runs."""
        yield partial(upkeep.settle_overdue, self.ledger, self.dispatcher, self._expert_caller.resume), 1
        if self._guards:
            yield self._expert_caller.keep_holding, 2
        for guard in self._guards.values():
            yield guard.line.keep_alive, 1
        if any(each.token_prices for each in self.team.members):
            yield partial(asyncio.to_thread, call_costs.refresh, self.ledger, self.team), call_costs.REFRESH_SECONDS
        for each in self._followed:
            yield partial(asyncio.to_thread, each.refresh), 1
            yield each.check, 1
        yield partial(asyncio.to_thread, self.shadow.refresh), 1
        yield self.shadow.step, 0.25
        yield partial(asyncio.to_thread, self.ledger.empty_wal), 30  # A reader may have kept a deletion from doing so.
        if self._learner:
            yield partial(self._learn, self._learner), 0.5
        if self._proxy:
            yield self._proxy.relays.save, 0.5
        if self._webhooks:
            yield self._webhooks.deliver_due, 0.25
        if (days := self._settings.keep_inputs_days) is not None:
            yield partial(upkeep.in_chunks, partial(upkeep.prune, self.ledger, "inputs", days)), 60
        if (days := self._settings.keep_decisions_days) is not None:
            yield partial(upkeep.in_chunks, partial(upkeep.prune, self.ledger, "decisions", days)), 60


def _report_commit(committed: TotalsDelta) -> None:
    for change in committed.by_version.values():
        metrics.count_committed(change)
    for (_, expert), of_expert in committed.by_expert.items():
        metrics.count_by_expert(expert, of_expert)
    logs.log_committed(chain.from_iterable(committed.written))
