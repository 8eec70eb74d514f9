"""How long each feature of a service takes, through each interface, at two sizes: python -m benchmarks.features

Two SQLite ledgers of rows are filled, and each feature is timed on both in turn. The model takes microseconds, so the
times are the service's own. `benchmarks.serving` has /predict under load, and `benchmarks.proxy` a proxy that
has learnt a real task.
"""

import argparse
import asyncio
import itertools
import random
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from benchmarks.connection import Connection
from benchmarks.proxy import mock_provider
from benchmarks.serving.figures import print_table
from deferral_client import AsyncClient, Client
from model_store.inputs import KINDS, Input, RowSpec
from model_store.inputs.feature import Feature
from service.accounting.decision import Decision
from service.ledger import Ledger, cases, decisions, inputs, policies
from service.ledger.schema import prepare
from service.policy.policy import Policy
from service.scheduling import clock
from tests.kit.bundles import CLASSES, ROW, publish
from tests.kit.chats import EASY, HARD, KEY, ROUTE, chat, teach
from tests.kit.decisions import answered_by_model, asking
from tests.kit.server import Server

_CHUNK = 5000
_ROWS_A_VERSION = 1000  # As in a service that learns.
_SPAN = 30 * clock.DAY
_TOWNS = ("Lyon", "São Paulo", "Pune", "Cork", "Kraków")
_AMOUNTS, _PLACES = [f"Amount {each}" for each in range(8)], [f"Town {each}" for each in range(4)]
_SPEC = RowSpec(
    features=(
        *ROW.features,
        *(Feature(name=name) for name in _AMOUNTS),
        *(Feature(name=name, categories=_TOWNS) for name in _PLACES),
    )
)
_PROXY_ROUNDS = 15  # Too few deferrals for it to start learning.
_INFER = "POST /v2/models/default/infer"
_CAP = {"max_consultations": {"count": 16000, "per": "month"}}


class Timed(NamedTuple):
    """One use of a feature. A slow one has fewer rounds."""

    feature: str
    interface: str
    use: Callable[[], object]
    rounds: int = 25


def _row(draw: random.Random, confidence: float) -> dict[str, object]:
    scores = {"confidence": confidence, "expert_accuracy": 0.9, "class": draw.randrange(len(CLASSES))}
    amounts = {name: round(draw.gauss(50, 40), 2) for name in _AMOUNTS}
    return scores | amounts | {name: draw.choice(_TOWNS) for name in _PLACES}


def _decision(number: int, now: int, draw: random.Random) -> Decision:
    """Makes up a decision. Two in five are cases, of which a quarter are still open. One in five has its truth."""
    label, confidence = draw.choice(CLASSES), draw.betavariate(4, 1)
    version = 1 + number // _ROWS_A_VERSION
    made = answered_by_model(
        now, confidence=confidence, label=label, reference=f"order-{number}", model_version=version
    )
    if made.gain > made.c0:
        made = asking(made)
        if draw.random() < 0.75:
            made = made.answered(draw.choice(CLASSES), now + clock.MINUTE, f"reviewer-{draw.randrange(9)}")
    return replace(made, truth=draw.choice([label, *CLASSES])) if draw.random() < 0.2 else made


def fill(folder: Path, rows: int) -> None:
    """Makes a service's versions, and a ledger whose decisions are spread evenly over the last 30 days."""
    for _ in range(0, rows, _ROWS_A_VERSION):
        publish(folder / "models", spec=_SPEC)
    draw, start = random.Random(0), clock.now() - _SPAN
    with closing(Ledger(f"sqlite:///{folder}/deferral-default.db")) as ledger:
        prepare(ledger, "default")
        for first in range(0, rows, _CHUNK):
            numbers = range(first, min(rows, first + _CHUNK))
            made = [_decision(number, start + number * _SPAN // rows, draw) for number in numbers]
            stored = {each.id: Input(KINDS["row"], _row(draw, each.confidence)) for each in made if each.consultations}
            with ledger.write() as transaction:
                policies.seed(transaction, Policy(c0=0.1), "benchmark")
                decisions.insert(transaction, made)
                cases.open_for(transaction, [each for each in made if each.has_open_case])
                inputs.insert(transaction, stored)


class _Caller:
    """Sends requests to one port, and stops the benchmark at any that fails."""

    def __init__(self, port: int, stack: ExitStack, key: str | None = None) -> None:
        self._run = stack.enter_context(asyncio.Runner()).run
        self._connection = stack.enter_context(closing(Connection(port, key)))

    def exchange(self, route: str, body: bytes, headers: bytes = b"") -> bytes:
        reply = self._run(self._connection.send(route.encode(), body, headers=headers))
        if reply.status != 200:
            raise SystemExit(f"{route} gave {reply.status}: {reply.body.decode()}")
        return reply.body


class User(_Caller):
    """Someone who uses every feature of one service, whose ledger was filled with so many `rows`."""

    def __init__(self, server: Server, rows: int, stack: ExitStack) -> None:
        super().__init__(server.port, stack)
        self._server, self._rows, self._draw = server, rows, random.Random(1)
        self._client, self._awaited = stack.enter_context(Client(server.url)), AsyncClient(server.url)
        stack.callback(lambda: self._run(self._awaited.close()))
        self._numbers = itertools.count()

    def uses(self) -> list[Timed]:
        """Returns the uses in the order to time them. Those that change what the others read come later."""
        return [*self._reading(), *self._exporting(), *self._recording(), *self._predicting(), *self._removing()]

    def _reading(self) -> Iterator[Timed]:
        newest = self._send("GET /decisions?limit=1")["decisions"][0]["id"]
        for route in ("/healthz", "/model", "/stats", "/stats?last=604800", "/stats/now", "/metrics", "/reviews/queue"):
            yield Timed(f"`GET {route}`", "HTTP", partial(self._send, f"GET {route}"))
        for feature, route, rounds in [
            ("`GET /stats/series`", "/stats/series", 9),
            ("The same, with the figures of 48 steps", "/stats/series?steps=48", 9),
            ("`GET /stats/breakdown`", "/stats/breakdown", 5),
            ("Read a decision", f"/decisions/{newest}", 25),
            ("Read its details", f"/decisions/{newest}/details", 25),
            ("Find a reference", "/decisions?reference=order-7", 25),
            ("List 50 decisions", "/decisions", 25),
            ("List 1,000", "/decisions?limit=1000", 5),
            ("Search, finding nothing", "/decisions?reviewer=nobody", 9),
        ]:
            yield Timed(feature, "HTTP", partial(self._send, f"GET {route}"), rounds)
        yield Timed("Read a decision", "Client", partial(self._client.decision, newest))
        for feature, change in [
            ("Preview a c0", {"c0": 0.2}),
            ("Preview a cap", _CAP),
            ("Preview a cap with audits", _CAP | {"audit_rate": 0.05}),
            ("Preview a goal", {"goal": {"agreement": 0.9}}),
        ]:
            yield Timed(feature, "HTTP", partial(self._send, "POST /policy/preview", change), 5)

    def _exporting(self) -> Iterator[Timed]:
        def export(what: str) -> None:
            command = [sys.executable, "-m", "service.export", what, f"{next(self._numbers)}.csv"]
            subprocess.run(command, cwd=self._server.folder, check=True, stdout=subprocess.DEVNULL)

        for what in ("ledger", "consultations", "cases"):
            yield Timed(f"Export the {what}", "Command", partial(export, what), 1)

    def _recording(self) -> Iterator[Timed]:
        def truths(count: int) -> None:
            entries = [{"reference": each, "label": self._draw.choice(CLASSES)} for each in self._references(count)]
            self._send("POST /decisions/truth", {"truths": entries})

        def review() -> None:
            case = self._send("POST /reviews/claim", {"reviewer": "ana"})
            self._send(f"GET {case['input_url']}")
            self._send(f"POST /reviews/{case['id']}/answer", {"lease": case["lease"], "label": "cat"})

        yield Timed("Record a truth", "HTTP", partial(truths, 1))
        yield Timed("Record 1,000 truths", "HTTP", partial(truths, 1000), 3)
        yield Timed("Claim a case, read it and answer", "HTTP", review)

    def _predicting(self) -> Iterator[Timed]:
        for count, feature, rounds in [(1, "Decide a row", 50), (256, "Decide 256 rows", 9)]:
            rows = [_row(self._draw, self._draw.uniform(0.78, 1)) for _ in range(count)]
            batch: Any = [{"features": each} for each in rows]
            elements = [orjson.dumps(each) for each in rows]
            tensor = {"name": "input", "datatype": "BYTES", "shape": [count]}
            tail = b"".join(struct.pack("<I", len(each)) + each for each in elements)
            sized = tensor | {"parameters": {"binary_data_size": len(tail)}}
            head = orjson.dumps({"inputs": [sized], "parameters": {"binary_data_output": True}})
            as_json = orjson.dumps({"inputs": [tensor | {"data": [each.decode() for each in elements]}]})
            length = b"inference-header-content-length: %d\r\n" % len(head)
            uses: dict[str, Callable[[], object]] = {
                "HTTP": partial(self.exchange, "POST /predict/batch", orjson.dumps({"inputs": batch})),
                "`/v2`, JSON": partial(self.exchange, _INFER, as_json),
                "`/v2`, binary": partial(self.exchange, _INFER, head + tail, length),
                "Client": partial(self._client.predict_batch, batch),
                "Async client": partial(lambda each: self._run(self._awaited.predict_batch(each)), batch),
            }
            yield from (Timed(feature, interface, use, rounds) for interface, use in uses.items())

    def _removing(self) -> Iterator[Timed]:
        def erase(count: int) -> None:
            self._send("POST /decisions/erase", {"references": self._references(count)})

        yield Timed("Erase a decision", "HTTP", partial(erase, 1), 1)
        yield Timed("Erase 1,000", "HTTP", partial(erase, 1000), 1)
        yield Timed("Cancel every open case", "HTTP", partial(self._send, "POST /reviews/cancel", {"all": True}), 1)

    def _references(self, count: int) -> list[str]:
        return [f"order-{each}" for each in self._draw.sample(range(self._rows), count)]

    def _send(self, route: str, body: object = None) -> Any:
        reply = self.exchange(route, b"" if body is None else orjson.dumps(body))
        return orjson.loads(reply) if reply.startswith(b"{") else reply


def proxy_uses(stack: ExitStack, folder: Path, padding: str) -> list[Timed]:
    """Starts a proxy that has learnt a task, before a provider that answers at once. `padding` lengthens the prompt."""
    system = f"Name the pet.{padding}"
    teach(folder / "models", chat(system=system))
    port = stack.enter_context(mock_provider({HARD: "cat"}))
    proxy = stack.enter_context(Server(folder, "--upstream", f"http://127.0.0.1:{port}/v1"))
    proxy.set_policy(goal=None)
    direct, proxied = _Caller(port, stack, KEY), _Caller(proxy.port, stack, KEY)
    return [
        Timed(feature, interface, partial(caller.exchange, f"POST {ROUTE}", orjson.dumps(body)), _PROXY_ROUNDS)
        for feature, interface, caller, body in [
            ("A chat", "The provider", direct, chat(HARD, system=system)),
            ("A chat that is relayed", "Proxy", proxied, chat(HARD, {}, system)),
            ("The model's answer", "Proxy", proxied, chat(EASY, system=system)),
            ("A deferral", "Proxy", proxied, chat(HARD, system=system)),
        ]
    ]


def _milliseconds(use: Callable[[], object]) -> float:
    started = time.perf_counter()
    use()
    return 1000 * (time.perf_counter() - started)


def _compare(title: str, sizes: Sequence[str], uses: Sequence[Sequence[Timed]]) -> None:
    rows = []
    for small, large in zip(*uses, strict=True):
        times = [(_milliseconds(small.use), _milliseconds(large.use)) for _ in range(small.rounds)]
        medians = map(statistics.median, zip(*times, strict=True))
        rows.append([small.feature, small.interface, *(f"{each:,.{int(each < 100)}f}" for each in medians)])
    print_table(title, ["Feature", "Interface", *(f"{each}, ms" for each in sizes)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.features", description=__doc__)
    parser.add_argument("--rows", type=int, nargs=2, default=[2000, 200_000], help="in each ledger; 1,000 or more")
    sizes = parser.parse_args().rows
    with ExitStack() as stack:
        uses = []
        for rows in sizes:
            fill(folder := Path(stack.enter_context(tempfile.TemporaryDirectory())), rows)
            uses.append(User(stack.enter_context(Server(folder)), rows, stack).uses())
        _compare("A service", [f"{rows:,} decisions" for rows in sizes], uses)
    with ExitStack() as stack:
        folders = [Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(2)]
        uses = list(map(partial(proxy_uses, stack), folders, ["", " Mind the spelling." * 1000]))
        _compare("A proxy", ["A short prompt", "A prompt of 19 KB"], uses)


if __name__ == "__main__":
    main()
