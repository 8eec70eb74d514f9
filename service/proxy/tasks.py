"""The task, which is the one prompt that the model answers.

It is in the manifest. So a version answers only the prompt that it learnt, and adopting another is a promotion, which
every worker and replica follows.
"""

import asyncio
import fcntl
import logging
from collections.abc import Sequence
from typing import IO

from model_store.blank import publish_constant
from model_store.bundle import Bundle, peek_manifest
from model_store.errors import DeferralError
from model_store.inputs.blank import BLANK_SPECS
from model_store.manifest import DEFAULT_C0, REFIT_FLAGS, FittedExpert, Manifest, Task
from model_store.spelling import quoted
from model_store.store import Store
from service.ledger import Ledger
from service.models.promotions import ServedModel

log = logging.getLogger(__name__)

# A service needs a bundle to start on, and a bundle needs classes.
NO_TASK, _NO_CLASSES = Task(), ("no task", "yet")


def adopt(store: Store, name: str, task: Task, classes: Sequence[str]) -> Bundle:
    """Publishes and promotes a blank version for the task."""
    manifest = Manifest(
        classes=tuple(classes),
        input=BLANK_SPECS["text"](),
        c0=DEFAULT_C0,
        calibrated=False,
        expert=FittedExpert(kind="none"),
        recipe={"data": None, REFIT_FLAGS: {"data": {"more_data": [], "classes": [*classes]}}},
        task=task,
    )
    bundle = publish_constant(store, name, manifest)
    store.promote(name, bundle.version)
    return bundle


def describe_task(bundle: Bundle) -> str:
    task, classes = bundle.manifest.task, bundle.manifest.classes
    if task is None or task == NO_TASK:
        return "there is no task yet: it will be the first request that asks for one of a fixed set of answers"
    told = f", told {task.instructions!r}" if task.instructions else ""
    return f"the task is {task.id}: {task.model}{told}, chooses among {len(classes)} classes: {quoted(classes)}"


def claim_name(store: Store, name: str, upstream_id: str) -> IO[str]:
    """Readies a model's name for a proxy, and returns a file that holds the name for this upstream while it is open.

    Replicas share a name. Two proxies in a row mustn't, or each would count the other's requests.
    """
    if store.versions(name) and store.open(name).manifest.task is None:
        raise DeferralError(f"{store.root / name} holds a model that wasn't learnt by a proxy; give --model NAME")
    store.check_writable(name)
    (store.root / name).mkdir(parents=True, exist_ok=True)
    claim = (store.root / name / "upstream").open("a+")
    try:
        fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        pass
    else:
        claim.truncate(0)
        print(upstream_id, file=claim, flush=True)
        if not store.versions(name):
            adopt(store, name, NO_TASK, _NO_CLASSES)
    fcntl.flock(claim, fcntl.LOCK_SH)
    claim.seek(0)
    if claim.read().strip() != upstream_id:
        claim.close()
        raise DeferralError(f"a proxy with another upstream is serving the model {name!r}; give this one --model NAME")
    return claim


class Tasks:
    """A worker's knowledge of the task."""

    def __init__(self, store: Store, model: ServedModel, ledger: Ledger) -> None:
        self._store, self._model, self._ledger = store, model, ledger
        self._changing = asyncio.Lock()
        self._stamp: object = object()
        self._promoted: Task | None = None

    @property
    def is_chosen(self) -> bool:
        return self._promoted_task() != NO_TASK

    async def is_served(self, task: Task) -> bool:
        """Returns whether this is the task. One that has just been adopted is loaded now, rather than relayed."""
        if self._model.bundle.manifest.task != task and self._promoted_task() == task:
            async with self._changing:
                if self._model.bundle.manifest.task != task:
                    await asyncio.to_thread(self._model.refresh)
        return self._model.bundle.manifest.task == task

    async def choose(self, task: Task, classes: Sequence[str]) -> None:
        """Adopts the task, unless any worker has adopted one."""

        def adopt_first() -> None:
            with self._ledger.write(alone=True):  # For its lock, which holds across replicas.
                if not self.is_chosen:
                    log.info(describe_task(adopt(self._store, self._model.name, task, classes)))

        async with self._changing:
            if not self.is_chosen:
                await asyncio.to_thread(adopt_first)

    def _promoted_task(self) -> Task | None:
        name = self._model.name
        if (stamp := self._store.promotion_stamp(name)) != self._stamp:
            manifest = peek_manifest(self._store.root / name / str(self._store.promoted(name)))
            self._promoted, self._stamp = manifest.task if manifest else None, stamp
        return self._promoted
