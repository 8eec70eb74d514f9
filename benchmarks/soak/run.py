"""Sets the service up, and drives the traffic and the faults until enough requests have had their reply."""

import asyncio
import contextlib
import csv
import itertools
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import uvloop

from benchmarks.soak import scenario
from benchmarks.soak.books import Books, client_name
from benchmarks.soak.faults import Faults
from benchmarks.soak.mocks import MockExperts
from benchmarks.soak.users import Client, Operator, Reviewer
from model_store.store import Store
from service.api.callers import create_key
from service.ledger.keys import Quota, set_quota
from service.ledger.schema import open_ledger
from tests.kit.postgresql import Postgresql
from tests.kit.server import Server, inherited

REPLICAS, WORKERS, CLIENTS = 2, 2, 192
_SENDERS, _REVIEWERS = 4, 6
_CAP_STEPS, _SMALLEST_CAP_STEP = 100, 500
_PROGRESS_SECONDS = 15
_ENVIRONMENT = {"PYTHONPATH": str(Path(__file__).parents[2])}


class Run(NamedTuple):
    database: str
    books: Books
    seconds: float  # Of the traffic.
    stats: dict[str, dict[str, Any]]  # For all time and for a window around the run, which have separate totals.
    bill: list[dict[str, str]]  # The export of the consultations.
    quota: Quota  # The first client's.


def soak(folder: Path, postgresql: Postgresql | None, requests: int, faults: int) -> Run:
    """The traffic goes on past `requests` if the faults aren't over by then."""
    url, books = postgresql.new_database() if postgresql else f"sqlite:///{folder}/ledger.db", Books()
    roles = {client_name(each): "client" for each in range(_SENDERS)} | {"operator": "admin"}
    roles |= {f"reviewer-{each}": "reviewer" for each in range(_REVIEWERS)}
    with open_ledger(url, create=True) as ledger, ledger.write() as transaction:
        keys = {name: create_key(transaction, name, role) for name, role in roles.items()}
        set_quota(transaction, client_name(0), quota := scenario.quota(requests))
    flags = ("--database", url, "--experts", "experts.toml", "--workers", WORKERS, "--lease-seconds", 3)
    with contextlib.ExitStack() as stack:
        mocks = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        scenario.prepare(folder, mocks.getsockname()[1])
        replicas = [stack.enter_context(Server(folder, *flags, env=_ENVIRONMENT)) for _ in range(REPLICAS)]
        traffic = _Traffic(books, [each.port for each in replicas], keys, requests)
        turns = itertools.cycle(Faults(replicas, Store(folder / "models"), postgresql).in_turn.items())
        seconds, stats = uvloop.run(traffic.run(mocks, list(itertools.islice(turns, faults))))
    for log in folder.glob("service-*.log"):
        for line in log.read_text().splitlines():
            if "Traceback" in line:
                books.differences.add("tracebacks in the service's log", line[-600:])
    for line in postgresql.log.splitlines() if postgresql else ():
        if "deadlock detected" in line:
            books.differences.add("deadlocks in PostgreSQL's log", line)
    return Run(url, books, seconds, stats, _bill(url, folder / "bill.csv"), quota)


def _bill(url: str, out: Path) -> list[dict[str, str]]:
    command = [sys.executable, "-m", "service.export", "consultations", out, "--database", url]
    subprocess.run(command, env=inherited() | _ENVIRONMENT, check=True, stdout=subprocess.DEVNULL)
    with out.open(encoding="utf-8-sig", newline="") as file:
        names = ("decision_id", "step", "spent")
        return [{name: row[name] for name in names} for row in csv.DictReader(file)]


class _Traffic:
    def __init__(self, books: Books, ports: list[int], keys: dict[str, str], requests: int) -> None:
        self._books, self._requests = books, requests
        self._sending = self._reviewing = True
        senders = [(keys[client_name(each)], each, itertools.count()) for each in range(_SENDERS)]
        self._clients = [Client(books, ports, *senders[each % _SENDERS]) for each in range(CLIENTS)]
        self._reviewers = [Reviewer(books, ports, key, name) for name, key in keys.items() if "reviewer" in name]
        self._operator = Operator(books, ports, keys["operator"], max(_SMALLEST_CAP_STEP, requests // _CAP_STEPS))

    async def run(
        self, mocks: socket.socket, faults: list[tuple[str, Callable[[], None]]]
    ) -> tuple[float, dict[str, dict[str, Any]]]:
        server = await asyncio.get_running_loop().create_server(lambda: MockExperts(self._books), sock=mocks)
        began, started = datetime.now(UTC), time.monotonic()
        try:
            await self._operator.act()
            async with asyncio.TaskGroup() as outer:
                progress = outer.create_task(self._show_progress(started))
                for reviewer in self._reviewers:
                    outer.create_task(_repeat(reviewer, lambda: self._reviewing))
                async with asyncio.TaskGroup() as inner:
                    for user in (self._operator, *self._clients):
                        inner.create_task(_repeat(user, lambda: self._sending))
                    await self._inflict(faults)
                    self._sending = False
                seconds = time.monotonic() - started
                await self._operator.await_settled()
                self._reviewing = False
                progress.cancel()
            await self._operator.check_caps()
            return seconds, {"/stats": await self._operator.stats(), "/stats?since": await self._operator.stats(began)}
        finally:
            server.close()
            for user in (self._operator, *self._clients, *self._reviewers):
                user.close()

    async def _inflict(self, faults: list[tuple[str, Callable[[], None]]]) -> None:
        """Evenly through the requests, and each only once some have been answered since the last."""
        gap = self._requests / (len(faults) + 1)
        for index, (name, fault) in enumerate(faults, 1):
            await self._await_requests(max(index * gap, self._books.requests + gap / 4))
            await asyncio.to_thread(fault)
            self._books.faults[name] += 1
        await self._await_requests(max(self._requests, self._books.requests + gap / 4))

    async def _await_requests(self, count: float) -> None:
        while self._books.requests < count:
            await asyncio.sleep(0.02)

    async def _show_progress(self, started: float) -> None:
        books = self._books
        while True:
            before = books.requests
            await asyncio.sleep(_PROGRESS_SECONDS)
            print(
                f"{time.monotonic() - started:.0f} s: {books.requests:,} requests,"
                f" {(books.requests - before) / _PROGRESS_SECONDS:,.0f} a second; {books.faults.total()} faults;"
                f" {books.differences.counts.total()} differences so far",
                file=sys.stderr,
            )


async def _repeat(user: Client | Reviewer | Operator, goes_on: Callable[[], bool]) -> None:
    while goes_on():
        await user.act()
