"""Starts each server on loopback, and keeps it frozen except while it is measured."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import NamedTuple

import httpx
import platformdirs
import psutil

from benchmarks.serving.load import Load, as_json, content_type, wrk
from service.hardware import usable_cpus
from training.threaded_http import PoolPerThread

_TREE = Path(__file__).parents[2]
_PEERS = "benchmarks.serving.peers"
_NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "BENTOML_DO_NOT_TRACK": "true", "DO_NOT_TRACK": "1"}
_LOOK_SECONDS, _MOST_LOOKS = 0.2, 15


class Peer(NamedTuple):
    package: str
    arguments: str
    body: Callable[[bytes], bytes] = bytes


# LitServe and BentoML take no bare image, and JSON is quicker in them than a form.
PEERS = {
    "mosec": Peer("mosec", f"-m {_PEERS}.on_mosec --address 127.0.0.1 --port PORT --timeout 60000 --log-level error"),
    "LitServe": Peer("litserve", f"-m {_PEERS}.on_litserve", lambda image: json.dumps(as_json(image)).encode()),
    "BentoML": Peer(
        "bentoml",
        f"-m bentoml serve {_PEERS}.on_bentoml:Classifier --host 127.0.0.1 --port PORT",
        lambda image: json.dumps({"image": [as_json(image)["image"]]}).encode(),
    ),
    "FastAPI": Peer("fastapi", f"-m {_PEERS}.on_fastapi"),
}


class Served(NamedTuple):
    store: Path
    model: str
    device: str


class Running:
    def __init__(self, command: Sequence[str], env: dict[str, str], first_body: bytes) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = str(free.getsockname()[1])
        self.url = f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.url, timeout=120, transport=PoolPerThread(trust_env=False))
        self._folder, self._first_body = tempfile.TemporaryDirectory(), first_body
        self._log = Path(self._folder.name, "log")
        private = {"PYTHONPATH": str(_TREE), "BENCHMARK_PORT": port, "BENTOML_HOME": self._folder.name}
        started = time.perf_counter()
        with self._log.open("w") as log:
            self.process = psutil.Popen(
                [port if word == "PORT" else word for word in command],
                cwd=self._folder.name,
                env=os.environ | _NO_TELEMETRY | private | env,
                stdout=log,
                stderr=log,
            )
        while not self._answers():
            if self.process.poll() is not None or time.perf_counter() > started + 120:
                log_text = self._log.read_text()
                self.close()
                raise SystemExit(f"{' '.join(command)} didn't start:\n{log_text}")
            time.sleep(0.02)
        self.ready_seconds = time.perf_counter() - started
        self._signal(signal.SIGSTOP)

    @contextlib.contextmanager
    def awake(self) -> Iterator[None]:
        """Some servers poll when idle, which would slow the one being measured."""
        self._signal(signal.SIGCONT)
        try:
            yield
        finally:
            self._finish()
            self._signal(signal.SIGSTOP)

    def load(self, bodies: Sequence[bytes], connections: int, seconds: int, path: str = "/predict") -> Load:
        with self.awake():
            return wrk(self.url + path, bodies, connections, seconds)

    def set_c0(self, c0: float) -> None:
        with self.awake():
            self.http.patch("/policy", json={"c0": c0}).raise_for_status()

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
            return self.http.post("/predict", content=self._first_body, headers=headers).is_success
        return False

    def family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)] if self.process.poll() is None else []

    def _signal(self, number: int) -> None:
        for each in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                each.send_signal(number)


def deferral(served: Served, image: bytes, *flags: str) -> Running:
    """As shipped: the default workers, a durable ledger, and metrics."""
    chosen = ["--store", str(served.store), "--model", served.model, "--device", served.device, *flags]
    return Running([sys.executable, "-m", "service", "--port", "PORT", *chosen], {}, image)


def peer(name: str, served: Served, image: bytes, workers: int, batch: int) -> Running:
    settings = served._asdict() | {"workers": workers, "batch": batch, "threads": max(1, usable_cpus() // workers)}
    env = {f"BENCHMARK_{key.upper()}": str(value) for key, value in settings.items()}
    python = environment(PEERS[name].package, gpu=served.device == "cuda")
    return Running([str(python), *PEERS[name].arguments.split()], env, PEERS[name].body(image))


def environment(package: str, *, gpu: bool) -> Path:
    """Its python. Whatever decodes and scores is installed at the versions that Deferral has here."""
    if package == "fastapi":
        return Path(sys.executable)
    folder = platformdirs.user_cache_path("deferral") / "peers" / package
    runtime = packages_distributions()["onnxruntime"][0]
    wanted = [package, "orjson", "pydantic", "uvicorn[standard]"]
    wanted += [f"{name}=={version(name)}" for name in ("numpy", "pillow")]
    wanted += [f"{runtime}{'[cuda,cudnn]' * gpu}=={version(runtime)}"]
    record = folder / "installed"
    if not record.exists() or record.read_text().split() != wanted:
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", *wanted], check=True)
        record.write_text(" ".join(wanted))
    return folder / "bin/python"
