"""One worker's parts, put together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from model_store.bundle import Bundle
from model_store.store import Store
from service import metrics, upkeep
from service.classes import Classes
from service.experts import open_expert
from service.ledger import Ledger
from service.pipeline import Pipeline
from service.reviews import Reviews
from service.scoring import Scorer
from service.settings import Settings
from service.tally import Tally


class Worker:
    def __init__(self, settings: Settings) -> None:
        bundle = Store(settings.store).open(settings.model)
        self.settings = settings
        self.model_name = bundle.name
        self.classes = Classes(bundle.manifest.classes)
        self.ledger = Ledger(settings.database_url, on_commit=metrics.count_committed)
        self.pipeline = Pipeline(Scorer(bundle, settings), open_expert(settings, bundle), self.ledger)
        self.reviews = Reviews(self.ledger, settings.lease_seconds)
        metrics.count_committed(Tally())  # Series that start at 0 let rate() see the first request.

    @property
    def bundle(self) -> Bundle:
        return self.pipeline.scorer.bundle

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        jobs = [upkeep.repeat(lambda: asyncio.to_thread(upkeep.give_up_overdue, self.ledger), 1)]
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self.pipeline.expert.close()
