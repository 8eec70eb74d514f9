"""The limit: decoding and scoring in a loop on every core, with no server at all."""

import multiprocessing
import time
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from benchmarks.serving.load import Load
from model_store.runtime import Device, Runtime
from model_store.store import Store
from service.hardware import usable_cpus


def bare_loop(store: Path, model: str, device: Device, images: Sequence[bytes], batch: int, seconds: int) -> Load:
    bundle, fork = Store(store).open(model), multiprocessing.get_context("fork")
    warm, rates = fork.Barrier(usable_cpus()), fork.SimpleQueue()

    def loop() -> None:
        runtime, bodies = Runtime(bundle.model_path, device, threads=1, max_batch=batch), cycle(images)

        def step() -> None:
            runtime.score(np.array([bundle.manifest.input.encode(body) for body in islice(bodies, batch)]))

        step()
        warm.wait()
        started, done = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < seconds:
            step()
            done += batch
        rates.put(done / elapsed)

    loops = [fork.Process(target=loop) for _ in range(usable_cpus())]
    for each in loops:
        each.start()
    for each in loops:
        each.join()
        if each.exitcode:
            raise SystemExit("the bare loop failed")
    return Load(sum(rates.get() for _ in loops))
