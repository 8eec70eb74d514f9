"""A command's times and peak memory, and the machine that it ran on."""

import platform
import re
import resource
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple


class RunError(Exception):
    """One run failed, and the others can go on."""


class Usage(NamedTuple):
    seconds: float
    megabytes: float  # Of its largest process.
    cpu_seconds: float


def metered(command: Sequence[object], log: Path, env: Mapping[str, str] | None = None) -> Usage:
    """Runs a command with its output in `log`, and returns what it used."""
    # Linux counts a parent's memory in its child's peak, so the parent is a fresh, small process.
    with ProcessPoolExecutor(1, get_context("spawn")) as parent:
        return parent.submit(_run, list(map(str, command)), log, env).result()


def _run(command: list[str], log: Path, env: Mapping[str, str] | None) -> Usage:
    started = time.monotonic()
    with log.open("w") as file:
        status = subprocess.run(command, stdout=file, stderr=file, env=env).returncode
    if status:
        ending = "\n".join(log.read_text(errors="replace").splitlines()[-5:])
        raise RunError(f"it exited with status {status}. {log} ends:\n{ending}")
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return Usage(round(time.monotonic() - started, 1), round(used.ru_maxrss / 1024), used.ru_utime + used.ru_stime)


def machine() -> str:
    """Returns the cores that may be used, the CPU and any NVIDIA card."""
    from joblib import cpu_count  # It would double the size of the parent above.

    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    parts = [f"{cpu_count()} cores of {model[1] if model else platform.machine()}"]
    if shutil.which("nvidia-smi"):
        found = subprocess.run(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], capture_output=True)
        parts += found.stdout.decode().splitlines()[:1] if found.returncode == 0 else []
    return " and an ".join(parts)
