"""A service on a free loopback port, and the calls that tests make to it."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from deferral_client.pools import PoolPerThread
from tests.kit.forked import Forked


def eventually(check, seconds=20):
    """Polls until `check` returns something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.03)
    return result


def inherited():
    """The environment, less the variables that would set up the product."""
    return {
        key: value for key, value in os.environ.items() if not key.startswith(("DEFERRAL_", "PROMETHEUS_", "OTEL_"))
    }


class StartError(Exception):
    """The service exited instead of becoming ready. The message is its output."""


class Service:
    """Runs in `folder`, so the default store is folder/models. Use it in a `with`; `.http` is a client for it."""

    def __init__(self, folder, *flags, env=None):
        """With --upstream among the flags, it is a proxy."""
        self.folder, self.flags, self.env = Path(folder), list(map(str, flags)), env or {}
        self.port = 0

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def predict(self, content, headers=None, **params):
        body = {"content": content} if isinstance(content, bytes) else {"json": content}
        return self.http.post("/predict", params=params, headers=headers, **body).raise_for_status().json()

    def review(self, label, reviewer="reviewer"):
        """Claims the next case and answers it."""
        claim = self.post("/reviews/claim", reviewer=reviewer)
        self.post(f"/reviews/{claim['id']}/answer", lease=claim["lease"], label=label)
        return claim

    def get(self, path, **params):
        return self.http.get(path, params=params).raise_for_status().json()

    def post(self, path, **body):
        return self.http.post(path, json=body).raise_for_status().json()

    def set_policy(self, **fields):
        return self.http.patch("/policy", json=fields).raise_for_status().json()

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").raise_for_status().text)
        (value,) = [s.value for family in families for s in family.samples if s.name == name and s.labels == labels]
        return value

    @property
    def _arguments(self):
        return self.flags if "--port" in self.flags else ["--port", str(self.port), *self.flags]

    def _connect(self):
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=60, transport=PoolPerThread(trust_env=False))


class Server(Service):
    """A real `python -m service`, with its supervisor and workers."""

    def start(self):
        """A restart keeps the port."""
        descriptor, name = tempfile.mkstemp(".log", "service-", self.folder)
        os.close(descriptor)
        self._log = Path(name)
        self.process = self._launch(inherited() | {"DEFERRAL_WORKERS": "1", "TMPDIR": str(self.folder)} | self.env)
        ready = re.compile(r'ready on http://[^"]+:(\d+)')
        eventually(lambda: self.process.poll() is not None or ready.search(self.log), 90)
        if self.process.poll() is not None:
            raise StartError(self.log)
        self.port = int(ready.search(self.log)[1])
        self._connect()
        return self

    def stop(self):
        if self.process.poll() is None:
            self.process.terminate()
        try:
            return self.process.wait(40)
        finally:
            self.kill()
            self.http.close()

    def kill(self):
        """kill -9, of the supervisor and every worker."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    @property
    def log(self):
        return self._log.read_text()

    def worker_pids(self):
        found = subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True, text=True)
        return [int(pid) for pid in found.stdout.split()]

    @property
    def _module(self):
        return "deferral.proxy" if "--upstream" in self.flags else "service"

    def _launch(self, env):
        command = [sys.executable, "-m", self._module, *self._arguments]
        with self._log.open("a") as log:
            return subprocess.Popen(command, cwd=self.folder, env=env, stdout=log, stderr=log, start_new_session=True)


class ForkedServer(Server):
    """The same processes, started sooner. A variable that isn't the product's own needs a new interpreter."""

    def _launch(self, env):
        if not all(name.startswith("DEFERRAL_") for name in self.env):
            return super()._launch(env)
        return Forked(self._module, self._arguments, cwd=self.folder, env=env, stdout=self._log, stderr=self._log)
