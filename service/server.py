"""Starting the service: what is done once, and what each worker then does."""

import asyncio
import gc
import logging
import math
import signal
import socket
from contextlib import closing
from functools import partial
from typing import cast

import uvicorn

from model_store.bundle import Bundle
from model_store.errors import DeferralError
from model_store.store import Store
from service.api.app import create_app
from service.connections import Connection
from service.ledger import Ledger, keys, policies
from service.ledger.schema import prepare
from service.policy import Policy
from service.settings import Settings
from service.sockets import is_loopback, listen, url_of
from service.supervisor import STOP_SIGNALS, Lines, Report, is_orphan, supervise
from service.worker import Worker

log = logging.getLogger(__name__)

# On top of the time that an expert may take.
_DRAIN_SECONDS = 15
_BROKEN_SECONDS = 5
# Longer than proxies keep an idle connection, so that none sends a request down one that is just closing.
_KEEP_ALIVE_SECONDS = 120
_TICKS_A_SECOND = 10
# uvloop takes one new connection from a socket in each turn of the loop, and under load a turn lasts a whole batch.
_ACCEPTS_A_TURN = 16


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, worker: Worker) -> None:
        super().__init__(config)
        self._worker = worker

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_A_SECOND == 0:
            self._watch()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._worker.stop()  # A lifespan hook would run only after the long polls had drained.
        await super().shutdown(sockets)

    def _watch(self) -> None:
        for connection in list(self.server_state.connections):
            cast(Connection, connection).drop_if_slow(self._worker.settings.receive_seconds)
        # An orphan would hold the port against a restart. After a CUDA error, only a new process can use the card.
        if is_orphan() or self._worker.broken_seconds > _BROKEN_SECONDS:
            self.should_exit = True


def run(settings: Settings) -> None:
    store = Store(settings.store)
    bundles = {each: store.open(each) for each in (settings.model, settings.expert_model) if each is not None}
    sockets = listen(settings.host, settings.port, settings.worker_count)
    _prepare_database(settings, bundles[settings.model], is_loopback(sockets[0]))
    gc.freeze()  # So the collector neither scans what was imported, nor makes each worker copy its pages.
    gc.enable()
    supervise(partial(_serve, settings, bundles), sockets, lambda: log.info("ready on %s", url_of(sockets[0])))


def _prepare_database(settings: Settings, bundle: Bundle, on_loopback: bool) -> None:
    with closing(Ledger(settings.database_url)) as ledger:
        prepare(ledger, bundle.name)
        with ledger.write() as transaction:
            current = policies.seed(transaction, Policy(c0=bundle.manifest.c0), f"bundle {bundle.reference}")
            has_keys = bool(keys.every(transaction))
    if not (has_keys or on_loopback or settings.no_auth):
        raise DeferralError(
            f"with no API keys, anyone who can reach {settings.host} could use and change this service; make a key with"
            " `python -m service.keys create NAME --role admin`, or give --no-auth"
        )
    if current.policy.c0 != bundle.manifest.c0:
        log.warning(
            "c0 is %g, from the policy in the database; the bundle's %g only seeds a new one. PATCH /policy changes it",
            current.policy.c0,
            bundle.manifest.c0,
        )


def _serve(settings: Settings, bundles: dict[str, Bundle], listener: socket.socket, report: Report) -> None:
    worker = Worker(settings, bundles)
    config = uvicorn.Config(
        create_app(worker),
        log_config=None,
        access_log=False,
        server_header=False,
        lifespan="off",
        http=Connection,
        ws="none",
        proxy_headers=False,
        timeout_lame_duck=settings.stop_delay_seconds,
        timeout_graceful_shutdown=_DRAIN_SECONDS + math.ceil(settings.expert_timeout_seconds),
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
    )
    with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner, closing(worker.ledger):
        runner.run(_until_stopped(worker, _Server(config, worker), listener, report))


async def _until_stopped(worker: Worker, server: uvicorn.Server, listener: socket.socket, report: Report) -> None:
    # uvicorn raises the signal again once it has drained, which must not end the process before the worker closes.
    for each in STOP_SIGNALS:
        signal.signal(each, server.handle_exit)

    async with worker.running():
        report(_start_up_lines(worker))
        await server.serve([listener, *(listener.dup() for _ in range(_ACCEPTS_A_TURN - 1))])


def _start_up_lines(worker: Worker) -> Lines:
    runtime, expert = worker.model.scorer.runtime, worker.expert
    lines = [
        (logging.INFO, f"{worker.bundle.reference} runs on {runtime.device} ({runtime.device_reason})"),
        (logging.INFO, f"workers: {worker.settings.worker_count}; threads in each: {worker.settings.threads}"),
        (logging.INFO, f"expert: {' '.join(filter(None, [expert.kind, expert.name]))}; database: {worker.ledger.name}"),
        (logging.INFO, "there are no API keys, so requests need none" if worker.keyring.is_open else "API keys are on"),
    ]
    return lines + [(logging.WARNING, warning) for warning in worker.warnings]
