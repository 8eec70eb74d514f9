"""The service's entry point, and the HTTP server that each worker runs."""

import asyncio
import gc
import logging
import math
import signal
import socket
from contextlib import closing
from functools import partial
from ipaddress import ip_address
from typing import cast

import uvicorn

from service import experts
from service.process.connections import Connection
from service.process.start_up import OpenedFiles, open_files, prepare_database, with_worker_count
from service.process.supervisor import STOP_SIGNALS, LogLines, ReportReady, is_orphan, listen, supervise, url_of
from service.process.worker import Worker
from service.settings import ProxySettings, Settings

_BROKEN_SECONDS = 5
# Longer than proxies keep an idle connection, so that none sends a request down one that is just closing.
_KEEP_ALIVE_SECONDS = 120
# uvloop takes one new connection from a socket in each turn of the loop, and under load a turn lasts a whole batch.
_ACCEPTS_A_TURN = 16


class WorkerServer(uvicorn.Server):
    """The HTTP server of one worker."""

    def __init__(self, settings: Settings, opened: OpenedFiles, slot: int = 0) -> None:
        worker = Worker(settings, opened, slot)
        config = uvicorn.Config(
            worker.app,
            log_config=None,
            access_log=False,
            server_header=False,
            lifespan="off",
            http=Connection,
            ws="none",
            proxy_headers=False,
            timeout_lame_duck=settings.stop_delay_seconds,
            timeout_graceful_shutdown=math.ceil(worker.drain_seconds),
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        super().__init__(config)
        self._worker, self._settings = worker, settings

    def work(self, listener: socket.socket, report: ReportReady) -> None:
        """Serves until it is told to exit, and returns once it has drained."""

        async def until_stopped() -> None:
            async with self._worker.running(), asyncio.TaskGroup() as tasks:
                report(_start_up_lines(self._worker, self._settings, url_of(listener)))
                watching = tasks.create_task(self._watch())
                await self.serve([listener, *(listener.dup() for _ in range(_ACCEPTS_A_TURN - 1))])
                watching.cancel()

        with asyncio.Runner(loop_factory=self.config.get_loop_factory()) as runner, closing(self._worker.ledger):
            runner.run(until_stopped())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._worker.stop()  # A lifespan hook would run only after the long polls had drained.
        await super().shutdown(sockets)

    async def _watch(self) -> None:
        """Cuts off slow clients each second, and stops a worker that is orphaned or whose model is broken."""
        while True:
            for connection in list(self.server_state.connections):
                cast(Connection, connection).drop_if_slow(self._settings.receive_seconds)
            # An orphan would hold the port against a restart. After a CUDA error, only a new process can use the card.
            if is_orphan() or self._worker.broken_seconds > _BROKEN_SECONDS:
                self.should_exit = True
            await asyncio.sleep(1)


def run(settings: Settings) -> None:
    settings = with_worker_count(settings)
    opened, sockets = prepare_service(settings)
    # So the collector neither scans what was imported, nor makes each worker copy its pages. Its threshold must stay
    # low: it counts objects and not bytes, and an error's traceback holds its whole request in a cycle.
    gc.freeze()
    supervise(partial(_serve, settings, opened), sockets)


def prepare_service(settings: Settings) -> tuple[OpenedFiles, list[socket.socket]]:
    """Readies the database, and returns the opened files and a socket for each worker."""
    opened = open_files(settings)
    sockets = listen(settings.host, settings.port, settings.worker_count)
    prepare_database(settings, opened, ip_address(sockets[0].getsockname()[0]).is_loopback)
    return opened, sockets


def _serve(settings: Settings, opened: OpenedFiles, slot: int, listener: socket.socket, report: ReportReady) -> None:
    server = WorkerServer(settings, opened, slot)
    # uvicorn raises the signal again once it has drained, which must not end the process before the worker closes.
    for each in STOP_SIGNALS:
        signal.signal(each, server.handle_exit)
    server.work(listener, report)


def _start_up_lines(worker: Worker, settings: Settings, url: str) -> LogLines:
    runtime = worker.model.scorer.runtime
    named = ", ".join(" ".join(filter(None, [each.kind, each.shown_name])) for each in worker.team.members)
    lines = [
        (logging.INFO, f"{worker.model.bundle.reference} runs on {runtime.device} ({runtime.device_reason})"),
        (logging.INFO, f"workers: {settings.worker_count}; threads in each: {settings.threads}"),
        (logging.INFO, f"expert: {named}; database: {worker.ledger.name}"),
        (logging.INFO, "there are no API keys, so requests need none" if worker.keyring.is_open else "API keys are on"),
    ]
    if isinstance(settings, ProxySettings):
        from service.proxy.tasks import describe_task

        lines.append((logging.INFO, describe_task(worker.model.bundle)))
        lines.append((logging.INFO, f"set your app's base URL to {url}/v1; the console is at {url}/"))
    return lines + [(logging.WARNING, warning) for warning in experts.warnings(worker.model, worker.experts)]
