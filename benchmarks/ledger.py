"""Whether the ledger's operations cost the same at any size: python -m benchmarks.ledger

Ledgers of each size are filled once. Each operation is then timed on them in turn, so noise falls on all alike.
"""

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from model_store.inputs import KINDS, Input
from model_store.store import Store
from service.accounting.decision import Decision
from service.experts.dispatcher import Dispatcher
from service.ledger import Ledger, cases, decisions, inputs, policies
from service.ledger.schema import prepare
from service.models.pace import RuntimeOptions
from service.models.promotions import ServedModel
from service.policy.policy import Policy
from service.policy.team import Handover, Member, Team
from service.review.leases import PresentedLease, Reviews
from service.scheduling import clock
from tests.kit.bundles import publish
from tests.kit.decisions import answered_by_model, asking
from tests.kit.server import Server

_CHUNK = 5000
_SPAN = 30 * clock.DAY


def _decision(now: int, draw: random.Random) -> Decision:
    """Makes up a decision. One in twenty is audited, and has its truth."""
    decision = answered_by_model(now, confidence=draw.betavariate(4, 1), audit_probability=0.05)
    return asking(replace(decision, truth="cat"), "audit").answered("cat", now) if draw.random() < 0.05 else decision


def filled(path: Path, rows: int, pending: int) -> Ledger:
    """Returns a ledger whose rows are spread evenly over the last 30 days, with the pending cases among them."""
    ledger, draw, start = Ledger(f"sqlite:///{path}"), random.Random(0), clock.now() - _SPAN
    prepare(ledger, "default")
    for first in range(0, rows, _CHUNK):
        numbers = range(first, min(rows, first + _CHUNK))
        made = {number: _decision(start + number * _SPAN // rows, draw) for number in numbers}
        waiting = {
            number: asking(replace(made[number], audit=None, consultations=(), expert_label=None))
            for number in numbers
            if number % (rows // pending) == 0
        }
        with ledger.write() as transaction:
            policies.seed(transaction, Policy(c0=0.1), "benchmark")
            decisions.insert(transaction, list((made | waiting).values()))
            cases.open_for(transaction, list(waiting.values()))
            inputs.insert(
                transaction, {decision.id: Input(KINDS["image"], bytes(500)) for decision in waiting.values()}
            )
    return ledger


def served_model(folder: Path) -> ServedModel:
    publish(folder / "models")
    store = Store(folder / "models")
    return ServedModel(store, "default", store.open("default"), RuntimeOptions("cpu", 1, 1), "score")


def claiming(ledger: Ledger, model: ServedModel, order: cases.Order) -> Callable[[], float]:
    """Returns a function that claims and answers a case, and gives the seconds that the claim took."""
    team = Team((Member("default", "queue", Handover.QUEUE),))
    dispatcher = Dispatcher(model, team, sends_webhooks=False)
    reviews = Reviews(ledger, dispatcher, lease_seconds=300, order=order, show_model_label=False)

    def timed() -> float:
        started = time.perf_counter()
        claim = reviews.claim("reviewer")
        seconds = time.perf_counter() - started
        assert claim is not None
        reviews.answer(PresentedLease(claim.case.id, str(claim.case.lease)), "cat")
        return seconds

    return timed


def _request(server: Server, method: str, path: str, body: object = None) -> Callable[[], float]:
    return lambda: server.http.request(method, path, json=body).raise_for_status().elapsed.total_seconds()


def _compare(title: str, small: Callable[[], float], large: Callable[[], float], rounds: int) -> None:
    timings = [(small(), large()) for _ in range(rounds)]
    before, after = (1000 * statistics.median(column) for column in zip(*timings, strict=True))
    print(f"{title:<28}{before:>9.2f} ms{after:>9.2f} ms{after / before:>8.2f}×", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ledger", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="in the large ledger, of which a tenth are pending")
    parser.add_argument("--rounds", type=int, default=30, help="how often each request over HTTP is timed")
    flags = parser.parse_args()
    rows = flags.rows
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        model = served_model(Path(folder))
        small = filled(Path(folder, "small.db"), 1000, 1000)
        large = filled(Path(folder, "large.db"), rows, rows // 10)
        print(f"Medians with 1,000 rows, all pending, and with {rows:,}, a tenth pending:")
        _compare("claim, oldest first", claiming(small, model, "oldest"), claiming(large, model, "oldest"), 200)
        _compare("claim, largest gain first", claiming(small, model, "gain"), claiming(large, model, "gain"), 200)

        medium = filled(Path(folder, "medium.db"), rows // 10, rows // 100)
        servers = [stack.enter_context(Server(folder, "--database", each.name)) for each in (medium, large)]
        print(f"Medians over HTTP with {rows // 10:,} rows and with {rows:,}:")
        for request in [
            ("GET", "/stats"),
            ("GET", "/stats?last=604800"),
            ("GET", "/stats/now"),
            ("POST", "/policy/preview", {"max_consultations": {"count": 16000, "per": "month"}}),
        ]:
            _compare(" ".join(request[:2]), *(_request(server, *request) for server in servers), flags.rounds)


if __name__ == "__main__":
    main()
