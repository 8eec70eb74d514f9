"""What `deferral proxy` adds to a call, and how soon its model answers: python -m benchmarks.proxy TABLE.parquet

The table has texts and an LLM's answers, in `text` and `expert`. A mock provider on loopback gives those answers, and a
proxy with its defaults learns from them. Its learner is then frozen, so that one bundle answers all that is timed.
"""

import argparse
import asyncio
import functools
import multiprocessing
import random
import socket
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
import uvloop
from pyarrow import parquet

from benchmarks.connection import Connection
from benchmarks.mock_server import MockConnection
from benchmarks.serving import servers
from benchmarks.serving.figures import interleaved, print_table
from benchmarks.serving.load import as_body
from benchmarks.serving.servers import Running, Served
from tests.kit.chats import KEY, ROUTE, by_schema, chat, schema
from tests.kit.provider import events, whole

_CHAT, _PREDICT = f"POST {ROUTE}".encode(), b"POST /predict"
_PROVIDERS_ID = b'"chatcmpl-mock"'
# What the provider says to a text that the table lacks. As a stream, it is 23 events.
_PROSE = "Twenty bytes of it. " * 4
_LOAD_SECONDS = 3  # For every worker to follow a promotion.


class _Case(NamedTuple):
    name: str
    request: dict[str, Any]
    at_once: int = 1
    provider_seconds: float = 0


class _Provider(MockConnection):
    """A connection to the mock. It takes far less CPU than the tests' own, with which it shares its replies."""

    def __init__(self, answers: Mapping[str, str], replies: dict[bytes, tuple[float, list[bytes]]]) -> None:
        super().__init__()
        self._answers, self._replies = answers, replies

    def respond(self, body: bytes) -> None:
        if body not in self._replies:
            request = orjson.loads(body)
            self._replies[body] = request.get("wait_seconds", 0), self._pieces(request)
        seconds, pieces = self._replies[body]
        asyncio.get_running_loop().call_later(seconds, self._write, pieces)

    def _pieces(self, request: dict[str, Any]) -> list[bytes]:
        answer = self._answers.get(request["messages"][-1]["content"], _PROSE)
        if not request.get("stream"):
            body = orjson.dumps(whole(request, answer))
            return [
                b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
            ]
        head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
        return [head, *(b"%x\r\n%b\r\n" % (len(each), each) for each in (*events(request, answer), b""))]

    def _write(self, pieces: Sequence[bytes]) -> None:
        if not self.transport.is_closing():
            for piece in pieces:
                self.transport.write(piece)


@contextmanager
def mock_provider(answers: Mapping[str, str]) -> Iterator[int]:
    """Runs the mock in a process of its own, and yields its port."""

    async def serve() -> None:
        connection = functools.partial(_Provider, answers, {})
        await (await asyncio.get_running_loop().create_server(connection, sock=listener)).serve_forever()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("fork").Process(target=lambda: uvloop.run(serve()), daemon=True)
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.kill()


async def _timed(connection: Connection, route: bytes, body: bytes) -> tuple[float, bytes]:
    """Returns the milliseconds until the reply's end, and the reply."""
    started = time.perf_counter()
    reply = await connection.send(route, body)
    if reply.status != 200:
        raise SystemExit(f"{route.decode()} gave {reply.status}: {reply.body.decode()}")
    return 1000 * (time.perf_counter() - started), reply.body


def _repeat(port: int, case: _Case, seconds: float) -> list[float]:
    """Returns the times of callers who each send the request again as soon as it is answered."""
    body, times = orjson.dumps(case.request | {"wait_seconds": case.provider_seconds}), list[float]()

    async def call(number: int) -> None:
        with closing(Connection(port, KEY)) as connection:
            await _timed(connection, _CHAT, body)  # It opens the connections.
            # Callers who began together would stay together, and measure a burst.
            await asyncio.sleep(case.provider_seconds * number / case.at_once)
            deadline = time.perf_counter() + seconds
            while time.perf_counter() < deadline:
                times.append((await _timed(connection, _CHAT, body))[0])

    async def call_all() -> None:
        await asyncio.gather(*map(call, range(case.at_once)))

    uvloop.run(call_all())
    return times


def _compared(usual: Sequence[float], proxied: Sequence[float]) -> list[str]:
    (p50, p99), (our_p50, our_p99) = (np.percentile(each, [50, 99]) for each in (usual, proxied))
    times = [f"{each:.2f}" for each in (p50, p99, our_p50, our_p99, our_p50 - p50)]
    return [*times, f"{our_p50 / p50:.2f}"]


def _header(usual: str) -> list[str]:
    return [f"{usual}: p50, ms", "p99", "Proxy: p50, ms", "p99", "Added at p50, ms", "Ratio at p50"]


def _relays(ports: Mapping[str, int], form: dict[str, Any], rounds: int, seconds: float) -> None:
    short, long = chat(form={}), chat(_PROSE * 1250, {})
    requests = {"A short chat": short, "100 KB": long, "A stream of 23 events": short | {"stream": True}}
    cases = [
        *(_Case(name, request) for name, request in requests.items()),
        _Case("Another prompt with the task's schema", chat(form=form)),
        *(_Case(name, request, 64, 0.2) for name, request in requests.items()),
        _Case("A short chat", short, 64),
    ]
    rows = []
    for case in cases:
        measures = {name: functools.partial(_repeat, port, case, seconds) for name, port in ports.items()}
        direct, proxied = (np.concatenate(each).tolist() for each in interleaved(measures, rounds).values())
        about = [case.name, case.at_once, f"{1000 * case.provider_seconds:.0f}"]
        rows.append([*about, *_compared(direct, proxied), f"{len(proxied) / rounds / seconds:,.0f}"])
    print_table("Relayed", ["", "At a time", "Provider's wait, ms", *_header("Direct"), "Relayed a second"], rows)


async def _time_task(proxy: Connection, direct: Connection, service: Connection, bodies: Mapping[str, bytes]) -> None:
    """Sends each text to the proxy, and then to what the proxy's reply is compared with."""
    times = defaultdict[bool, list[tuple[float, float]]](list)
    for text, body in bodies.items():
        proxied, reply = await _timed(proxy, _CHAT, body)
        deferred = _PROVIDERS_ID in reply
        usual, _ = await (_timed(direct, _CHAT, body) if deferred else _timed(service, _PREDICT, as_body("text", text)))
        times[deferred].append((usual, proxied))
    names = {False: "The model's answer, against `/predict`", True: "A deferral, against a direct call"}
    rows = [[names[kind], len(pairs), *_compared(*zip(*pairs, strict=True))] for kind, pairs in sorted(times.items())]
    print_table("The task", ["", "Texts", *_header("Without")], rows)


def _teach(proxy: Running, bodies: Sequence[bytes]) -> None:
    """Sends the requests, waits until no round is under way or due, and freezes the learner."""
    for body in bodies:
        proxy.http.post(ROUTE, content=body).raise_for_status()
    while True:
        time.sleep(1)
        if (learning := proxy.http.get("/stats/now").json()["learning"]) is None:
            continue
        if learning["state"] == "failing":
            raise SystemExit(learning["message"])
        if learning["state"] == "waiting" and learning["new_cases"] < learning["cases_needed"]:
            break
    for each in proxy.family():
        if each.nice() > proxy.process.nice():
            each.suspend()
    time.sleep(_LOAD_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.proxy", description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--texts", type=int, default=1000, help="that it learns from; as many others are timed")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1, help="for each kind of call in each round")
    given = parser.parse_args()
    rows = parquet.read_table(given.table, columns=["text", "expert"]).drop_null().to_pylist()
    answers = {row["text"]: row["expert"] for row in rows}
    form = by_schema(schema({"type": "string", "enum": sorted(set(answers.values()))}))
    texts = random.Random(0).sample(list(answers), 2 * given.texts)
    bodies = {text: orjson.dumps(chat(text, form, "Name the message's intent.")) for text in texts}
    first, *taught = (bodies.pop(text) for text in texts[: given.texts])
    with ExitStack() as stack:
        direct, folder = (
            stack.enter_context(mock_provider(answers)),
            Path(stack.enter_context(tempfile.TemporaryDirectory())),
        )
        flags = ["--upstream", f"http://127.0.0.1:{direct}/v1", "--port", "PORT", "--store", str(folder / "models")]
        command, env = [sys.executable, "-m", "deferral.proxy", *flags], {"DEFERRAL_CACHE": str(folder / "cache")}
        proxy = stack.enter_context(closing(Running(command, env, first, ROUTE)))
        stack.enter_context(proxy.awake(finish=False))
        _teach(proxy, taught)
        served = Served(folder / "models", "default", "auto")
        with closing(servers.deferral(served, as_body("text", texts[0]), "--expert", "none")) as service:
            service.set_policy(c0=1)
            with service.awake(finish=False):
                uvloop.run(
                    _time_task(Connection(proxy.port, KEY), Connection(direct, KEY), Connection(service.port), bodies)
                )
        _relays({"direct": direct, "proxy": proxy.port}, form, given.rounds, given.seconds)


if __name__ == "__main__":
    main()
