import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from service.process import start_up
from service.settings import Settings, default_workers


@pytest.mark.parametrize(
    ("trial", "workers"),
    [(lambda: "cuda", 2), (lambda: "cpu", 8), (lambda: os._exit(139), 8)],
    ids=["works", "falls back", "crashes"],
)
def test_auto_plans_for_a_gpu_only_if_the_model_runs_on_one(store, monkeypatch, trial, workers):
    monkeypatch.setattr("model_store.runtime.cuda.driver_present", lambda: True)
    monkeypatch.setattr(start_up, "cpu_count", lambda: 8)
    monkeypatch.setattr(start_up, "Runtime", lambda *_, **__: SimpleNamespace(device=trial()))
    assert start_up.with_worker_count(Settings(store=store)).worker_count == workers
    assert start_up.with_worker_count(Settings(store=store, workers=3)).worker_count == 3


def test_workers_divide_the_cpus_evenly_and_a_gpu_gets_two():
    assert [default_workers(cpus, gpu=False) for cpus in (1, 2, 8, 12, 64)] == [1, 2, 8, 6, 8]
    assert [default_workers(cpus, gpu=True) for cpus in (1, 16)] == [1, 2]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="only Linux lets a process choose its CPUs")
def test_only_the_cpus_that_the_process_may_use_are_counted():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert (Settings().worker_count, Settings().threads) == (1, 1)
    finally:
        os.sched_setaffinity(0, allowed)


def test_the_cpus_are_counted_where_joblib_can_start_no_process():
    """That is so by this variable, or wherever /dev/shm can't be written."""
    line = [sys.executable, "-c", "from service.settings import Settings; print(Settings(workers=1).threads)"]
    threads = subprocess.check_output(line, env=os.environ | {"JOBLIB_MULTIPROCESSING": "0"})
    assert int(threads) == Settings(workers=1).threads
