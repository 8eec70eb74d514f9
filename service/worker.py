"""One worker's parts, put together."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from functools import partial

from model_store.bundle import Bundle
from service import logs, metrics, upkeep
from service.callers import Keyring
from service.classes import Classes
from service.consulting import Consultations
from service.decoding import Decoder
from service.experts import mismatch_warning, open_expert
from service.experts.model import ModelExpert
from service.following import Following
from service.ledger import Ledger, Transaction
from service.pipeline import Pipeline
from service.queue import Queue
from service.reviews import Reviews
from service.settings import Settings
from service.waiting import Waiting
from service.webhooks import Webhooks


class Worker:
    def __init__(self, settings: Settings, bundles: Mapping[str, Bundle]) -> None:
        """`bundles` has what each reference in the settings meant when the service started."""
        self.model = Following(settings.model, bundles[settings.model], settings)
        bundle = self.bundle
        self.settings = settings
        self.model_name = bundle.name
        self.classes = Classes(bundle.manifest.classes)
        self.ledger = Ledger(settings.database_url, serving=True, on_commit=_report)
        self.keyring = Keyring(self.ledger)
        self._queue = Queue(settings)
        decoder = Decoder(settings)
        expert = open_expert(settings, bundles, decoder)
        self._followed = [self.model, expert.following] if isinstance(expert, ModelExpert) else [self.model]
        self.expert = expert
        self.waiting = Waiting(self.ledger)
        self.consultations = Consultations(expert, self.ledger, self._queue, self.waiting, settings)
        self.pipeline = Pipeline(decoder, self.model, self.consultations, self.ledger, self._queue, settings)
        self.reviews = Reviews(self.ledger, self._queue, settings)
        url = settings.webhook_url
        self._webhooks = Webhooks(self.ledger, str(url), settings.webhook_key) if url else None
        self.stopping = False
        metrics.start_at_zero()

    def stop(self) -> None:
        """It turns unready at once. Long polls end when it stops listening, since they would hold up the drain."""
        self.stopping = True
        asyncio.get_running_loop().call_later(self.settings.stop_delay_seconds, self.waiting.close)

    @property
    def broken_seconds(self) -> float:
        return max(each.scorer.broken_seconds for each in self._followed)

    @property
    def bundle(self) -> Bundle:
        return self.model.scorer.bundle

    @property
    def warnings(self) -> list[str]:
        mismatch = mismatch_warning(self.expert, self.bundle)
        return [warning for warning in [mismatch, *(each.warning for each in self._followed)] if warning]

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(upkeep.repeat(job, seconds)) for job, seconds in self._jobs()]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self.consultations.close()
            if self._webhooks:
                await self._webhooks.close()

    def _jobs(self) -> Iterator[tuple[Callable[[], Awaitable[object]], float]]:
        """Each with the seconds between its runs."""
        yield partial(upkeep.in_chunks, partial(upkeep.give_up_overdue, self.ledger, self._queue)), 1
        for each in self._followed:
            yield partial(asyncio.to_thread, each.refresh), 1
            yield each.check, 1
        if self._webhooks:
            yield self._webhooks.deliver_due, 0.25
        if (days := self.settings.keep_inputs_days) is not None:
            yield partial(upkeep.in_chunks, partial(upkeep.prune, self.ledger, "inputs", days)), 60
        if (days := self.settings.keep_decisions_days) is not None:
            yield partial(upkeep.in_chunks, partial(upkeep.prune, self.ledger, "decisions", days)), 60


def _report(committed: Transaction) -> None:
    for change in committed.changes.values():
        metrics.count_committed(change)
    logs.log_committed(committed.written)
