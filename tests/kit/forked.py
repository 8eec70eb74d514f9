"""`python -m MODULE` as a fork of a process that has imported the service's libraries, which saves a second each time.

The product itself is imported afresh. What Python or a library reads as it starts, such as PYTHONPATH, stays as it was.
"""

import gc
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

_forks = multiprocessing.get_context("forkserver")
# Not prometheus-client, which the service sets up before importing it. A fork runs pytest's own script again.
_forks.set_forkserver_preload(
    [
        *("alembic.command", "psycopg", "sqlalchemy.dialects.postgresql", "sqlalchemy.dialects.sqlite"),
        *("fastapi", "fastapi.security", "httpcore", "httpx", "pydantic_settings", "uvicorn", "uvloop"),
        *("joblib", "numpy", "onnxruntime", "PIL.Image", "pytest"),
    ]
)


class Forked:
    """A process in a session of its own, with the parts of `subprocess.Popen` that the tests use."""

    def __init__(self, module, arguments, *, cwd, env, stdout, stderr):
        self.args = [module, *map(str, arguments)]
        self._process = _forks.Process(target=_run_module, args=(self.args, cwd, dict(env), stdout, stderr))
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run_module(module, *arguments, cwd="."):
    """Runs a command to its end, and returns its status and the text that it wrote."""
    with tempfile.TemporaryDirectory() as folder:
        stdout, stderr = Path(folder, "stdout"), Path(folder, "stderr")
        process = Forked(module, arguments, cwd=Path(cwd).resolve(), env=os.environ, stdout=stdout, stderr=stderr)
        return subprocess.CompletedProcess(process.args, process.wait(), stdout.read_text(), stderr.read_text())


def _run_module(arguments, cwd, env, *outputs):
    gc.freeze()  # Or a collection would copy every page.
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None  # So that TMPDIR is read again.
    for descriptor, path in enumerate(outputs, 1):
        with Path(path).open("a") as file:
            os.dup2(file.fileno(), descriptor)
    sys.argv = arguments
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
