"""Deferral, its peers and the limit, on the same bundle and images."""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import NamedTuple

from benchmarks.serving import servers
from benchmarks.serving.figures import interleaved, median_rate, print_table, spread
from benchmarks.serving.limit import bare_loop
from benchmarks.serving.load import Load, as_json
from benchmarks.serving.plan import Plan
from benchmarks.serving.servers import PEERS, Running
from service.hardware import usable_cpus

_IN_A_BATCH = 32


class Workload(NamedTuple):
    title: str
    model: str
    images: list[bytes]
    connections: int
    batches: tuple[int, ...]  # The sizes that the peers and the limit may choose from.


def small_images(plan: Plan) -> None:
    workload = Workload("ResNet-8, 32 px PNG", "resnet8", plan.small_images, 128, (1, 32))
    with closing(plan.deferral(workload.model, workload.images[0])) as ours:
        _compare(plan, workload, ours, {f"Deferral, {_IN_A_BATCH} a request": _batched(plan, ours, workload.images)})


def photos(plan: Plan) -> None:
    workload = Workload("resnet18, 500×375 JPEG", "resnet18", plan.photos, 16, (1, 4))
    with ExitStack() as stack:
        ours, int8 = (
            stack.enter_context(closing(plan.deferral(model, plan.photos[0])))
            for model in ("resnet18", "resnet18-int8")
        )
        _compare(plan, workload, ours, {"Deferral, int8": partial(int8.load, plan.photos, 16, plan.seconds)})


def tuned(plan: Plan, name: str, workload: Workload) -> tuple[str, Running]:
    """The peer at its quickest batch size, with a worker for each core."""
    bodies, tried = [PEERS[name].body(image) for image in workload.images], []
    for batch in workload.batches if name != "FastAPI" else (1,):
        running = servers.peer(name, plan.served(workload.model), workload.images[0], usable_cpus(), batch)
        running.load(bodies, workload.connections, 1)
        tried.append((running.load(bodies, workload.connections, plan.seconds).rate, batch, running))
        print(f"{name}, batches of {batch}: {tried[-1][0]:,.1f} a second", file=sys.stderr)
    *slower, (_, batch, running) = sorted(tried, key=lambda each: each[0])
    for *_, other in slower:
        other.close()
    return f"{name}, batch {batch}", running


def _compare(plan: Plan, workload: Workload, ours: Running, also: dict[str, Callable[[], Load]]) -> None:
    with ExitStack() as stack:
        running = {"Deferral": (ours, workload.images)}
        for name in plan.peers:
            title, peer = tuned(plan, name, workload)
            running[title] = (stack.enter_context(closing(peer)), [PEERS[name].body(each) for each in workload.images])
        ours.load(workload.images, workload.connections, 1)
        loop = partial(bare_loop, plan.store, workload.model, plan.device, workload.images)
        limit = partial(loop, max(workload.batches, key=lambda batch: loop(batch, 2).rate), plan.seconds)

        def loads(connections: int, seconds: int) -> dict[str, Callable[[], Load]]:
            return {name: partial(each.load, bodies, connections, seconds) for name, (each, bodies) in running.items()}

        busy = interleaved({"The limit": limit} | also | loads(workload.connections, plan.seconds), plan.rounds)
        alone = interleaved(loads(1, 1), plan.rounds)
        rows = [
            [
                name,
                spread(each.rate for each in results),
                f"{median_rate(results) / median_rate(busy['The limit']):.2f}",
                spread(each.p50 for each in results),
                spread(each.p99 for each in results),
                spread(each.p50 for each in alone.get(name, [])),
                f"{running[name][0].megabytes():,.0f}" if name in running else "",
                sum(each.errors for each in [*results, *alone.get(name, [])]),
            ]
            for name, results in busy.items()
        ]
    header = ["", "Images a second", "Of the limit", "p50, ms", "p99, ms", "One connection: p50, ms", "MB", "Errors"]
    print_table(f"{workload.title}, {workload.connections} connections", header, rows)


def _batched(plan: Plan, ours: Running, images: Sequence[bytes]) -> Callable[[], Load]:
    starts = range(0, len(images) - _IN_A_BATCH + 1, _IN_A_BATCH)
    bodies = [json.dumps({"inputs": list(map(as_json, images[at : at + _IN_A_BATCH]))}).encode() for at in starts]

    def measure() -> Load:
        load = ours.load(bodies, 8, plan.seconds, "/predict/batch")
        return load._replace(rate=load.rate * _IN_A_BATCH)

    return measure
