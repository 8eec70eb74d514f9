"""Starts each server on loopback, and keeps it frozen except while it is measured."""

import contextlib
import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil

from benchmarks.serving.load import Load, content_type, wrk
from deferral_client.pools import PoolPerThread

TREE = Path(__file__).parents[2]
_NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "BENTOML_DO_NOT_TRACK": "true", "DO_NOT_TRACK": "1"}
_LOOK_SECONDS, _MOST_LOOKS = 0.2, 15
_START_SECONDS = 300


class Served(NamedTuple):
    store: Path
    model: str
    device: str


class Running:
    def __init__(
        self,
        command: Sequence[str],
        env: dict[str, str],
        first_body: bytes,
        path: str = "/predict",
        cwd: Path | None = None,
    ) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = str(free.getsockname()[1])
        self.port, self.url = int(port), f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.url, timeout=120, transport=PoolPerThread(trust_env=False))
        self._folder, self._first_body, self.path = tempfile.TemporaryDirectory(), first_body, path
        self._log = Path(self._folder.name, "log")
        private = {"PYTHONPATH": str(TREE), "BENCHMARK_PORT": port, "BENTOML_HOME": self._folder.name}
        private["INFINITY_HOME"] = self._folder.name
        started = time.perf_counter()
        with self._log.open("w") as log:
            self.process = psutil.Popen(
                [port if word == "PORT" else word for word in command],
                cwd=cwd or self._folder.name,
                env=os.environ | _NO_TELEMETRY | private | env,
                stdout=log,
                stderr=log,
            )
        while not self._answers():
            if self.process.poll() is not None or time.perf_counter() > started + _START_SECONDS:
                log_text = self._log.read_text()
                self.close()
                raise SystemExit(f"{' '.join(command)} didn't start:\n{log_text}")
            time.sleep(0.02)
        self.ready_seconds = time.perf_counter() - started
        self._signal(signal.SIGSTOP)

    @contextlib.contextmanager
    def awake(self, *, finish: bool = True) -> Iterator[None]:
        """Some servers poll when idle, which would slow the one being measured."""
        self._signal(signal.SIGCONT)
        try:
            yield
        finally:
            if finish:
                self._finish()
            self._signal(signal.SIGSTOP)

    def load(self, bodies: Sequence[bytes], connections: int, seconds: int, path: str = "") -> Load:
        with self.awake():
            before = self.cpu_seconds()
            load = wrk(self.url + (path or self.path), bodies, connections, seconds)
            return load._replace(cpu=(self.cpu_seconds() - before) / max(load.rate * seconds, 1) * 1e6)

    def set_policy(self, **fields: object) -> None:
        with self.awake():
            self.http.patch("/policy", json=fields).raise_for_status()

    def megabytes(self) -> float:
        """Of all its processes, with the pages that they share counted once."""
        return sum(each.memory_full_info().pss for each in self.family()) / 1e6

    def close(self) -> None:
        self._signal(signal.SIGKILL)
        self.process.wait()
        self.http.close()
        self._folder.cleanup()

    def cpu_seconds(self) -> float:
        return sum(sum(each.cpu_times()[:2]) for each in self.family())

    def _finish(self) -> None:
        """Lets it do what wrk abandoned, so that none of that is left for the next round."""
        for _ in range(_MOST_LOOKS):
            before = self.cpu_seconds()
            time.sleep(_LOOK_SECONDS)
            if self.cpu_seconds() - before < _LOOK_SECONDS / 4:
                return

    def _answers(self) -> bool:
        with contextlib.suppress(httpx.TransportError):
            headers = {"content-type": content_type(self._first_body), "connection": "close"}
            return self.http.post(self.path, content=self._first_body, headers=headers).is_success
        return False

    def family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)] if self.process.poll() is None else []

    def _signal(self, number: int) -> None:
        for each in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                each.send_signal(number)


def deferral(served: Served, body: bytes, *flags: str, tree: Path = TREE) -> Running:
    """As shipped: the default workers, a durable ledger, and metrics. `tree` is the checkout whose code runs."""
    chosen = ["--store", str(served.store), "--model", served.model, "--device", served.device, *flags]
    return Running([sys.executable, "-m", "service", "--port", "PORT", *chosen], {"PYTHONPATH": str(tree)}, body)
