"""Deferral, its peers and the limit, on the same model and inputs."""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import NamedTuple

from benchmarks.serving import rivals
from benchmarks.serving.figures import interleaved, median_rate, print_table, spread
from benchmarks.serving.limit import bare_loop
from benchmarks.serving.load import Load, as_body, as_json
from benchmarks.serving.plan import Plan
from benchmarks.serving.rivals import PEERS
from benchmarks.serving.servers import Running

# About what the census model reaches when it defers a tenth of the rows.
_GOAL = 0.86
# Linux gives each connection to a worker by chance, so with only a few, one worker may get none.
_BATCH_CONNECTIONS = 16
_IMAGE_PEERS = ("mosec", "LitServe", "BentoML", "FastAPI")
_TEXT_PEERS = ("mosec", *(name for name, peer in PEERS.items() if peer.runs == "encoder"))


class Workload(NamedTuple):
    title: str
    model: str
    bodies: list[bytes]
    connections: int
    batches: tuple[int, ...]  # The sizes that the peers and the limit may choose from, the likeliest last.
    peers: Sequence[str] = _IMAGE_PEERS
    limit_batches: tuple[int, ...] = ()  # Where the limit has a choice of its own.
    variants: tuple[str, ...] = ()  # Quicker bundles of the same network, which mosec serves too.


def small_images(plan: Plan) -> None:
    workload = Workload("ResNet-8, 32 px PNG", "resnet8", plan.small_images, 128, (1, 32))
    with closing(plan.deferral(workload.model, workload.bodies)) as ours:
        batched = _batched(plan, ours, list(map(as_json, workload.bodies)), 32)
        _compare(plan, workload, ours, {"Deferral, 32 a request": batched}, with_release=True)


def rows(plan: Plan) -> None:
    workload = Workload("Census rows, five experts", "census", plan.rows, 128, (1, 32), ("mosec", "FastAPI"), (32, 256))
    with ExitStack() as stack:
        ours, steered = (stack.enter_context(closing(plan.deferral(workload.model, workload.bodies))) for _ in range(2))
        steered.set_policy(goal={"accuracy": _GOAL})
        inputs = list(map(json.loads, workload.bodies))
        also = {
            name: _batched(plan, each, inputs, 256)
            for name, each in [("Deferral, 256 a request", ours), ("The same, under a goal", steered)]
        }
        _compare(plan, workload, ours, also, with_release=True)


def photos(plan: Plan) -> None:
    workload = Workload("resnet18, 500×375 JPEG", "resnet18", plan.photos, 16, (1, 4), ("mosec",))
    _with_variants(plan, workload._replace(variants=("int8",)))


def cifar10h(plan: Plan) -> None:
    workload = Workload("DINOv2-small, 32 px PNG", "cifar10h", plan.small_images, 16, (1, 4), ("mosec",))
    _with_variants(plan, workload._replace(variants=("int8", "fast")))


def texts(plan: Plan) -> None:
    workload = Workload("MiniLM-L6, Banking77's texts", "banking77", plan.texts, 128, (8, 32), _TEXT_PEERS)
    _with_variants(plan, workload._replace(variants=("int8", "fast")))


def _tuned(plan: Plan, name: str, workload: Workload) -> tuple[str, Running]:
    """The peer at its quickest batch size."""
    bodies, tried = [PEERS[name].body(each) for each in workload.bodies], []
    batches = _batches(plan, workload.batches) if PEERS[name].batches else (1,)
    for batch in batches:
        running = rivals.start(name, plan.served(workload.model), workload.bodies[0], batch)
        rate = running.load(bodies, workload.connections, 1).rate
        if len(batches) > 1:
            rate = running.load(bodies, workload.connections, plan.seconds).rate
            print(f"{name}, batches of {batch}: {rate:,.1f} a second", file=sys.stderr)
        tried.append((rate, batch, running))
    *slower, (_, batch, running) = sorted(tried, key=lambda each: each[0])
    for *_, other in slower:
        other.close()
    return f"{name}, batch {batch}", running


def _batches(plan: Plan, sizes: tuple[int, ...]) -> tuple[int, ...]:
    return sizes if plan.tuning else sizes[-1:]


def _with_variants(plan: Plan, workload: Workload) -> None:
    with closing(plan.deferral(workload.model, workload.bodies)) as ours:
        _compare(plan, workload, ours, {})
    models = {"fp32": workload.model} | {each: f"{workload.model}-{each}" for each in workload.variants}
    accuracies = (f"{name} {plan.test_accuracy(model):.2%}" for name, model in models.items())
    print(f"\nAccuracy on the test rows: {', '.join(accuracies)}.")


def _compare(
    plan: Plan, workload: Workload, ours: Running, also: dict[str, Callable[[], Load]], *, with_release: bool = False
) -> None:
    with ExitStack() as stack:
        running = {"Deferral": (ours, workload.bodies)}
        for name in filter(plan.peers.__contains__, workload.peers):
            title, peer = _tuned(plan, name, workload)
            running[title] = (stack.enter_context(closing(peer)), [PEERS[name].body(each) for each in workload.bodies])
        baselines = {"the limit": ["The limit"], "the fastest peer": list(running)[1:]}
        for variant in workload.variants:
            quicker = workload._replace(model=f"{workload.model}-{variant}")
            served = stack.enter_context(closing(plan.deferral(quicker.model, quicker.bodies)))
            running[f"Deferral, {variant}"] = (served, workload.bodies)
            title, peer = _tuned(plan, "mosec", quicker)
            running[f"{title}, {variant}"] = (stack.enter_context(closing(peer)), workload.bodies)
            baselines[f"mosec, {variant}"] = [f"{title}, {variant}"]
        if with_release and plan.release:
            release = stack.enter_context(closing(plan.deferral(workload.model, workload.bodies, plan.release)))
            running["The release"], baselines["the release"] = (release, workload.bodies), ["The release"]
        for server, bodies in running.values():
            server.load(bodies, workload.connections, 1)
        loop = partial(bare_loop, plan.served(workload.model), workload.bodies)
        batches = _batches(plan, workload.limit_batches or workload.batches)
        batch = max(batches, key=lambda batch: loop(batch, 2).rate) if len(batches) > 1 else batches[0]

        def loads(connections: int, seconds: int) -> dict[str, Callable[[], Load]]:
            return {name: partial(each.load, bodies, connections, seconds) for name, (each, bodies) in running.items()}

        limit = {"The limit": partial(loop, batch, plan.seconds)}
        busy = interleaved(limit | also | loads(workload.connections, plan.seconds), plan.rounds)
        alone = interleaved(loads(1, 1), plan.rounds)
        rates = {of: max(median_rate(busy[name]) for name in names) for of, names in baselines.items() if names}
        lines = [
            [
                name,
                spread(each.rate for each in results),
                *(f"{median_rate(results) / rate:.2f}" for rate in rates.values()),
                spread(each.cpu for each in results),
                spread(each.p50 for each in results),
                spread(each.p99 for each in results),
                spread(each.p50 for each in alone.get(name, [])),
                f"{running[name][0].megabytes():,.0f}" if name in running else "",
                sum(each.errors for each in [*results, *alone.get(name, [])]),
            ]
            for name, results in busy.items()
        ]
    speeds = ["Inputs a second", *(f"Of {each}" for each in rates)]
    header = ["", *speeds, "CPU, µs an input", "p50, ms", "p99, ms", "One connection: p50, ms", "MB", "Errors"]
    print_table(f"{workload.title}, {workload.connections} connections", header, lines)


def _batched(plan: Plan, ours: Running, inputs: Sequence[object], size: int) -> Callable[[], Load]:
    bodies = [as_body("inputs", inputs[at : at + size]) for at in range(0, len(inputs) - size + 1, size)]

    def measure(seconds: int = plan.seconds) -> Load:
        return ours.load(bodies, _BATCH_CONNECTIONS, seconds, "/predict/batch").for_each_of(size)

    measure(1)
    return measure
