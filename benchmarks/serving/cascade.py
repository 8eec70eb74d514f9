"""Whether deferring from resnet18 to resnet50 pays, with int8's gain kept apart from the cascade's."""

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
from benchmarks.serving.load import Load
from benchmarks.serving.plan import Plan
from benchmarks.serving.servers import Running
from model_store.store import Store

# The first is the headline's.
_COSTS = (0.05, 0.02, 0.1, 0.3, 1)
_CONNECTIONS = 16


class Pass(NamedTuple):
    load: Load
    accuracy: float
    deferred: float


def cascade(plan: Plan, plot: Path) -> None:
    """Each figure is one whole pass over the test photos, since a cascade's speed depends on which it is sent."""
    images = list(plan.photo_rows["image"])
    with ExitStack() as stack:
        _, mosec = tuned(plan, "mosec", Workload("", "resnet50", images, _CONNECTIONS, (1,)))
        classes = Store(plan.store).open("resnet50").manifest.classes
        send = partial(_pass, images, [classes[int(index)] for index in plan.photo_rows["label"]])
        compared, others = {"resnet50, fp32, on mosec": partial(send, stack.enter_context(closing(mosec)))}, {}
        for precision, suffix in [("fp32", ""), ("int8", "-int8")]:
            large = servers.deferral(plan.served(f"resnet50{suffix}"), images[0], "--expert", "none")
            both = servers.deferral(plan.served(f"resnet18{suffix}"), images[0], "--expert", f"model:resnet50{suffix}")
            stack.callback(large.close)
            stack.callback(both.close)
            compared[f"resnet50, {precision}"] = partial(send, large, 1)
            headline, *rest = [(f"cascade, {precision}, c0 {c0}", partial(send, both, c0)) for c0 in _COSTS]
            compared, others = compared | dict([headline]), others | dict(rest)
        passes = interleaved(compared, plan.rounds) | interleaved(others, 1)
    baseline = median_rate(each.load for each in passes["resnet50, fp32, on mosec"])
    rows = [
        [
            name,
            f"{results[0].accuracy:.2%}",
            f"{results[0].deferred:.0%}" if name.startswith("cascade") else "",
            spread(each.load.rate for each in results),
            f"{median_rate(each.load for each in results) / baseline:.2f}",
        ]
        for name, results in sorted(passes.items())
    ]
    print_table("The cascade", ["", "Accuracy", "Deferred", "Images a second", "Times mosec's"], rows)
    _draw(passes, plot)


def _pass(images: list[bytes], labels: list[str], running: Running, c0: float | None = None) -> Pass:
    def predict(image: bytes) -> dict[str, object]:
        return running.http.post("/predict", content=image, params={"c0": c0} if c0 else {}).raise_for_status().json()

    with running.awake(), ThreadPoolExecutor(_CONNECTIONS) as pool:
        started = time.perf_counter()
        replies = list(pool.map(predict, images))
        rate = len(images) / (time.perf_counter() - started)
    right = sum(reply["label"] == label for reply, label in zip(replies, labels, strict=True))
    return Pass(
        Load(rate), right / len(images), sum(reply.get("decision") == "defer" for reply in replies) / len(images)
    )


def _draw(passes: dict[str, list[Pass]], path: Path) -> None:
    points = {name: (median_rate(one.load for one in each), 100 * each[0].accuracy) for name, each in passes.items()}
    figure = Figure((7, 4), dpi=110, layout="constrained")
    axes = figure.subplots()
    for precision, colour in [("fp32", "#4148d6"), ("int8", "#0b7a83")]:
        curve = {c0: points[f"cascade, {precision}, c0 {c0}"] for c0 in sorted(_COSTS)}
        axes.plot(*zip(*curve.values(), strict=True), "o-", color=colour, label=f"resnet18 → resnet50, {precision}")
        for c0, point in curve.items():
            axes.annotate(f"{c0}", point, (5, 5), textcoords="offset points", fontsize=8, color=colour)
        axes.plot(*points[f"resnet50, {precision}"], "s", color=colour, label=f"resnet50 alone, {precision}")
    axes.plot(*points["resnet50, fp32, on mosec"], "x", color="black", label="resnet50 alone, fp32, on mosec")
    axes.set(xlabel="Images a second", ylabel="Accuracy, %", title="Accuracy against throughput, as c0 moves", xlim=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=8, loc="lower left")
    figure.savefig(path)
