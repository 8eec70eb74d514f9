"""What a shadow adds to the latency of replies, at half of capacity: python -m benchmarks.shadow

wrk finds the service's capacity. Requests then arrive at random at half that rate, whether or not earlier ones have
been answered. A machine's speed drifts by more than a shadow costs, so two services take short turns, one frozen while
the other is measured, and they swap the shadow between them. The models are untrained, since only time counts.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnx.parser
import uvloop
from numpy.typing import NDArray
from PIL import Image
from scipy import stats

from benchmarks.serving import servers
from benchmarks.serving.figures import print_table
from benchmarks.serving.servers import Running, Served
from model_store.inputs import ImageSpec
from tests.kit.bundles import encoded, publish

# With no layers, the shadow's bookkeeping is most of its cost. With more, its scoring is.
_LAYERS = {"no layers": 0, "6 convolutions": 6}
_CONNECTIONS = 64
_SWAPS = 4
_LEAD_IN_SECONDS = 0.25  # Not timed: a service that has just thawed catches up on its upkeep.
_SETTLE_SECONDS = 4  # For every worker to follow a change of shadow, and to load the candidate.


class _Traffic(NamedTuple):
    images: Sequence[bytes]
    rate: float
    seconds: float


def _network(layers: int, random: np.random.Generator) -> onnx.ModelProto:
    widths = [3, *[32] * layers]
    hidden = "\n".join(f"c{n} = Conv<pads=[1, 1, 1, 1]>(x{n}, w{n})\nx{n + 1} = Tanh(c{n})" for n in range(layers))
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 17]>
        scores (uint8[N, 32, 32, 3] input) => (float[N, 3] probabilities, float[N] confidence,
                                               float[N] expert_accuracy, float[N] gain) {{
            pixels = Cast<to=1>(input)
            x0 = Transpose<perm=[0, 3, 1, 2]>(pixels)
            {hidden}
            means = ReduceMean<axes=[2, 3], keepdims=0>(x{layers})
            logits = MatMul(means, head)
            probabilities = Softmax<axis=1>(logits)
            confidence = ReduceMax<axes=[1], keepdims=0>(probabilities)
            expert_accuracy = Identity(confidence)
            gain = Sub(expert_accuracy, confidence)
        }}
    """)
    shapes = {f"w{n}": (32, widths[n], 3, 3) for n in range(layers)} | {"head": (widths[-1], 3)}
    for name, shape in shapes.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.normal(0, 0.1, shape).astype("f4"), name))
    return model


class _Connection(asyncio.Protocol):
    """A connection with one request under way at a time.

    It is as light as can be, since it shares the service's CPUs.
    """

    def __init__(self, free: "asyncio.Queue[_Connection]", seconds: list[float]) -> None:
        self._free, self._seconds, self._reply = free, seconds, b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport
        self._free.put_nowait(self)

    def send(self, request: bytes, began: float) -> None:
        self._began = began
        self.transport.write(request)  # type: ignore[attr-defined]

    def data_received(self, data: bytes) -> None:
        self._reply += data
        if self._reply.endswith(b"}"):
            self._seconds.append(time.perf_counter() - self._began if self._reply[9:12] == b"200" else np.nan)
            self._reply = b""
            self._free.put_nowait(self)


async def _paced(port: int, traffic: _Traffic, seed: int) -> NDArray[np.float64]:
    """Returns each reply's latency, including any wait for a free connection."""
    images, rate, seconds = traffic
    head = b"POST /predict HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: %d\r\n\r\n"
    requests, latencies = [head % len(each) + each for each in images], list[float]()
    free: asyncio.Queue[_Connection] = asyncio.Queue()
    for _ in range(4 * _CONNECTIONS):
        await asyncio.get_running_loop().create_connection(lambda: _Connection(free, latencies), "127.0.0.1", port)
    started = time.perf_counter()
    arrivals = np.sort(np.random.default_rng(seed).uniform(0, seconds, round(rate * seconds)))
    for index, due in enumerate((started + arrivals).tolist()):
        if (early := due - time.perf_counter()) > 0:
            await asyncio.sleep(max(early, 0.001))  # The loop's timers are no finer.
        began = due if free.empty() else time.perf_counter()
        (await free.get()).send(requests[index % len(requests)], began)
    for _ in range(4 * _CONNECTIONS):
        (await asyncio.wait_for(free.get(), 60)).transport.close()
    if np.isnan(latencies).any():
        raise SystemExit("some requests failed, so the latencies would mislead")
    return np.array(latencies)


def _turn(service: Running, traffic: _Traffic, seed: int) -> list[float]:
    """Returns the median and the 99th percentile of one turn's latencies, in milliseconds."""
    with service.awake(finish=False):  # A shadow that caught up between turns would have it too easy.
        longer = traffic._replace(seconds=traffic.seconds + _LEAD_IN_SECONDS)
        latencies = uvloop.run(_paced(service.port, longer, seed))
    return list(np.quantile(latencies[round(traffic.rate * _LEAD_IN_SECONDS) :], [0.5, 0.99]) * 1000)


def _pairs(plain: Running, shadowed: Running, traffic: _Traffic, seeds: range) -> Iterator[list[list[float]]]:
    """Yields the figures of both services on the same arrivals. They take turns to go first."""
    for seed in seeds:
        order = 1 if seed % 2 else -1
        yield [_turn(each, traffic, seed) for each in (plain, shadowed)[::order]][::order]


def _set_shadow(service: Running, wanted: bool) -> None:
    with service.awake():
        reply = service.http.put("/shadow", json={"model": "default@2"}) if wanted else service.http.delete("/shadow")
        reply.raise_for_status()
        time.sleep(_SETTLE_SECONDS)


def _scored(service: Running) -> int:
    with service.awake(finish=False):
        comparisons = service.http.get("/stats/shadow").raise_for_status().json()["comparisons"]
    if any(each["failed"] for each in comparisons):
        raise SystemExit("the shadow failed on some requests, so its cost would mislead")
    return sum(each["scored"] for each in comparisons)


def _compared(without: NDArray[np.float64], beside: NDArray[np.float64]) -> str:
    """Returns the geometric mean of the pairs' ratios, with Student's 95% interval."""
    logs = np.log(beside / without)
    low, high = np.exp(stats.ttest_1samp(logs, 0).confidence_interval())
    return f"{np.median(without):.1f} ms × {np.exp(logs.mean()):.2f} ({low:.2f}–{high:.2f})"


def _measure(services: list[Running], images: Sequence[bytes], flags: argparse.Namespace) -> list[object]:
    capacity = statistics.median(each.load(images, _CONNECTIONS, 2).rate for each in services * 3)
    traffic, each_swap = _Traffic(images, capacity / 2, flags.seconds), max(1, flags.pairs // _SWAPS)
    pairs, scored = list[list[list[float]]](), 0
    for swap in range(_SWAPS):
        plain, shadowed = services[:: 1 if swap % 2 else -1]
        if not flags.control:
            _set_shadow(shadowed, True)
        pairs += _pairs(plain, shadowed, traffic, range(swap * each_swap, (swap + 1) * each_swap))
        if not flags.control:
            scored += _scored(shadowed)
            _set_shadow(shadowed, False)
    without, beside = np.array(pairs).transpose(1, 2, 0)
    sent = len(pairs) * traffic.rate * (flags.seconds + _LEAD_IN_SECONDS)
    return [f"{traffic.rate:,.0f}", *map(_compared, without, beside), f"{scored / sent:.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=80, help="of turns, one without the shadow and one with it")
    parser.add_argument("--seconds", type=float, default=1, help="of each turn")
    parser.add_argument("--control", action="store_true", help="set no shadow, to see the noise alone")
    flags, random, rows = parser.parse_args(), np.random.default_rng(0), []
    images = [encoded(Image.fromarray(random.integers(256, size=(32, 32, 3), dtype="u1"))) for _ in range(256)]
    for name, layers in _LAYERS.items():
        with ExitStack() as stack:
            store = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            for _ in range(2):
                publish(store, spec=ImageSpec(height=32, width=32), model=_network(layers, random))
            served = Served(store, "default@1", "cpu")
            services = [stack.enter_context(closing(servers.deferral(served, images[0]))) for _ in range(2)]
            rows.append([name, *_measure(services, images, flags)])
    title = "Latency without a shadow × its ratio with one, and that ratio's 95% interval"
    print_table(title, ["Model", "Requests a second", "p50", "p99", "Scored by the shadow"], rows)


if __name__ == "__main__":
    main()
