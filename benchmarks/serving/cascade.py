"""Whether deferring from resnet18 to resnet50 pays, with int8's gain kept apart from the cascade's."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks.serving import servers
from benchmarks.serving.against_peers import Workload, tuned
from benchmarks.serving.figures import interleaved, median_rate, print_table, spread
from benchmarks.serving.plan import Plan
from benchmarks.serving.servers import Running
from model_store.store import Store

_COSTS = (0.02, 0.05, 0.1, 0.3, 1)
_CONNECTIONS = 16
_BASELINE = "resnet50, fp32, on mosec"


class Setup(NamedTuple):
    running: Running
    c0: float | None = None

    @property
    def path(self) -> str:
        return f"/predict?c0={self.c0}" if self.c0 else "/predict"


class Pass(NamedTuple):
    seconds: float
    accuracy: float
    deferred: float


def cascade(plan: Plan, plot: Path) -> None:
    """A first pass over the test photos gives the accuracy. wrk then runs for at least as long as that took, since a
    cascade's speed depends on which photos it is sent.
    """
    images, classes = (
        list(plan.photo_rows["image"]),
        Store(plan.store).open(plan.served("resnet50").model).manifest.classes,
    )
    labels = [classes[int(index)] for index in plan.photo_rows["label"]]
    with ExitStack() as stack:
        _, mosec = tuned(plan, "mosec", Workload("", "resnet50", images, _CONNECTIONS, (1,)))
        setups = {_BASELINE: Setup(stack.enter_context(closing(mosec)))}
        for precision, suffix in [("fp32", ""), ("int8", "-int8")]:
            large = servers.deferral(plan.served(f"resnet50{suffix}"), images[0], "--expert", "none")
            stack.callback(large.close)
            both = servers.deferral(plan.served(f"resnet18{suffix}"), images[0], "--expert", f"model:resnet50{suffix}")
            stack.callback(both.close)
            setups[f"resnet50, {precision}"] = Setup(large, 1)
            setups |= {f"cascade, {precision}, c0 {c0}": Setup(both, c0) for c0 in _COSTS}
        passes = {name: _pass(images, labels, setup) for name, setup in setups.items()}
        measures = {
            name: partial(setup.running.load, images, _CONNECTIONS, seconds, setup.path)
            for name, setup in setups.items()
            for seconds in [max(plan.seconds, math.ceil(passes[name].seconds))]
        }
        loads = interleaved(measures, plan.rounds)
    rows = [
        [
            name,
            f"{passes[name].accuracy:.2%}",
            f"{passes[name].deferred:.0%}" if name.startswith("cascade") else "",
            spread(each.rate for each in results),
            f"{median_rate(results) / median_rate(loads[_BASELINE]):.2f}",
            sum(each.errors for each in results),
        ]
        for name, results in loads.items()
    ]
    print_table("The cascade", ["", "Accuracy", "Deferred", "Images a second", "Times mosec's", "Errors"], rows)
    _draw({name: (median_rate(each), 100 * passes[name].accuracy) for name, each in loads.items()}, plot)


def _pass(images: list[bytes], labels: list[str], setup: Setup) -> Pass:
    def predict(image: bytes) -> dict[str, object]:
        return setup.running.http.post(setup.path, content=image).raise_for_status().json()

    with setup.running.awake(), ThreadPoolExecutor(_CONNECTIONS) as pool:
        started = time.perf_counter()
        replies = list(pool.map(predict, images))
        seconds = time.perf_counter() - started
    right = sum(reply["label"] == label for reply, label in zip(replies, labels, strict=True))
    return Pass(seconds, right / len(images), sum(reply.get("decision") == "defer" for reply in replies) / len(images))


def _draw(points: dict[str, tuple[float, float]], path: Path) -> None:
    figure = Figure((7, 4), dpi=110, layout="constrained")
    axes = figure.subplots()
    for precision, colour in [("fp32", "#4148d6"), ("int8", "#0b7a83")]:
        curve = {c0: points[f"cascade, {precision}, c0 {c0}"] for c0 in _COSTS}
        axes.plot(*zip(*curve.values(), strict=True), "o-", color=colour, label=f"resnet18 → resnet50, {precision}")
        for c0, point in curve.items():
            offset = (-12, -13) if c0 == _COSTS[0] else (3, 5)  # Above the first point is where the second lies.
            axes.annotate(f"{c0}", point, offset, textcoords="offset points", fontsize=8, color=colour)
        axes.plot(*points[f"resnet50, {precision}"], "s", color=colour, label=f"resnet50 alone, {precision}")
    axes.plot(*points[_BASELINE], "x", color="black", label="resnet50 alone, fp32, on mosec")
    axes.margins(0.08)
    axes.set(xlabel="Images a second", ylabel="Accuracy, %", title="Accuracy against throughput, as c0 moves", xlim=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=8, loc="upper right")
    figure.savefig(path)
