"""The limit: decoding and scoring in a loop on every core, with no server at all."""

import multiprocessing
import time
from collections.abc import Sequence
from itertools import cycle, islice

from joblib.externals.loky import cpu_count

from benchmarks.serving.load import Load, encoded
from benchmarks.serving.servers import Served
from model_store.runtime import Runtime
from model_store.store import Store


def bare_loop(served: Served, bodies: Sequence[bytes], batch: int, seconds: int, processes: int = 0) -> Load:
    processes = processes or cpu_count()
    bundle, fork = Store(served.store).open(served.model), multiprocessing.get_context("fork")
    warm, rates = fork.Barrier(processes), fork.SimpleQueue()

    def loop() -> None:
        runtime, coming = Runtime(bundle.model_path, served.device, threads=1, max_batch=batch), cycle(bodies)

        def step() -> None:
            runtime.score(encoded(bundle.manifest.input, islice(coming, batch)))

        step()
        warm.wait()
        started, cpu_before, done = time.perf_counter(), time.process_time(), 0
        while (elapsed := time.perf_counter() - started) < seconds:
            step()
            done += batch
        rates.put((done / elapsed, (time.process_time() - cpu_before) / done * 1e6))

    loops = [fork.Process(target=loop) for _ in range(processes)]
    for each in loops:
        each.start()
    for each in loops:
        each.join()
        if each.exitcode:
            raise SystemExit("the bare loop failed")
    each_rate, cpu = zip(*(rates.get() for _ in loops), strict=True)
    return Load(sum(each_rate), cpu=sum(cpu) / len(cpu))
