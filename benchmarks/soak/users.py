"""Those who call the service: clients, simulated reviewers and an operator. Each notes what it was told."""

import asyncio
import random
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import orjson

from benchmarks.connection import Connection
from benchmarks.soak import scenario
from benchmarks.soak.books import Books, Fate, Review, this_month
from tests.kit.bundles import CLASSES

_PATIENCE_SECONDS = 120
_BATCH = 8


class StuckError(Exception):
    """The service didn't recover, so the run can't go on."""


class User:
    """It keeps to one replica, and turns to the next for a retry."""

    def __init__(self, books: Books, ports: Sequence[int], key: str) -> None:
        self.books = books
        self._connections = [Connection(port, key) for port in random.sample(ports, len(ports))]

    async def once(
        self, route: bytes, body: bytes = b"", key: bytes | None = None, *, turn: int = 0, may_get: Sequence[int] = ()
    ) -> tuple[int, Any] | None:
        """None if the reply was lost, or said to try again. A status other than 200 and `may_get` is a difference."""
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                status, content = await self._connections[turn % len(self._connections)].send(route, body, key)
        except TimeoutError:
            raise StuckError(f"{route.decode()} got no reply in {_PATIENCE_SECONDS} s") from None
        except ConnectionRefusedError:
            return None
        except OSError:
            self.books.events["lost"] += 1
            return None
        document = orjson.loads(content) if content.startswith(b"{") else None
        if status == 503 or (status == 200 and any(each["status"] == 503 for each in document.get("results", ()))):
            self.books.events["unavailable"] += 1
            return None
        self.books.requests += 1
        if status != 200 and status not in may_get:
            self.books.differences.add(f"replies with the status {status}", (route.decode(), content[:200]))
        return status, document

    async def surely(
        self, route: bytes, body: bytes = b"", key: bytes | None = None, *, turn: int = 0, may_get: Sequence[int] = ()
    ) -> tuple[int, Any]:
        started = time.monotonic()
        while (reply := await self.once(route, body, key, turn=turn, may_get=may_get)) is None:
            if time.monotonic() > started + _PATIENCE_SECONDS:
                raise StuckError(f"{route.decode()} failed for {_PATIENCE_SECONDS} s")
            turn += 1
            await _back_off()
        return reply

    def close(self) -> None:
        for each in self._connections:
            each.close()


async def _back_off() -> None:
    await asyncio.sleep(random.uniform(0.1, 0.5))


class Client(User):
    def __init__(self, books: Books, ports: Sequence[int], key: str, sender: int, serials: Iterator[int]) -> None:
        """Each sender counts its idempotency keys from 0, so all senders use the same ones."""
        super().__init__(books, ports, key)
        self._sender, self._serials = sender, serials

    async def act(self) -> None:
        draw = random.random()
        if draw < 0.001:
            await self._send_a_bad_input()
            return
        numbers = [self.books.new_input(self._sender) for _ in range(_BATCH if draw < 0.006 else 1)]
        route, body = b"POST /predict", scenario.body(numbers[0])
        if len(numbers) > 1:
            route, body = b"POST /predict/batch", b'{"inputs":[%b]}' % b",".join(map(scenario.body, numbers))
        is_hard = scenario.is_hard(numbers[0])
        for status, reply in await self._send(route, body, twice=0.2 if is_hard else 0.02):
            results = reply.get("results", [reply]) if status == 200 else []
            for number, result in zip(numbers, results, strict=False):
                if "id" not in result:
                    self.books.differences.add("inputs of a batch that failed", result)
                    continue
                self.books.note(number, result)
                if random.random() < (0.2 if is_hard else 0.006):
                    await self._follow_up(number, result["id"].encode())

    async def _send(self, route: bytes, body: bytes, twice: float) -> Sequence[tuple[int, Any]]:
        """`twice` is the chance that one with a key is repeated for no reason."""
        if random.random() < 0.3:
            if reply := await self.once(route, body):
                return [reply]
            await _back_off()
            return []
        key, draw = b"%d" % next(self._serials), random.random()
        if draw >= twice:
            return [await self.surely(route, body, key)]
        self.books.events["repeated"] += 1
        if draw < twice / 3:
            return [await self.surely(route, body, key, turn=turn) for turn in (0, 1)]
        # At once, to two replicas.
        replies = await asyncio.gather(*(self.once(route, body, key, turn=turn) for turn in (0, 1)))
        return [each for each in replies if each] or [await self.surely(route, body, key)]

    async def _follow_up(self, number: int, decision_id: bytes) -> None:
        """At once, so that it races with the expert's answer."""
        if random.random() < 0.25:
            status, reply = await self.surely(b"GET /decisions/%b" % decision_id, turn=1)
        else:
            label = orjson.dumps({"label": scenario.truth(number)})
            status, reply = await self.surely(b"PUT /decisions/%b/truth" % decision_id, label)
            self.books.has_truth[number] = True
        if status == 200:
            self.books.note(number, reply)

    async def _send_a_bad_input(self) -> None:
        number = self.books.new_input(self._sender)
        self.books.fates[number] = Fate.REFUSED
        await self.surely(b"POST /predict", b'{"features":{},"reference":"%d"}' % number, may_get=[422])


class Reviewer(User):
    def __init__(self, books: Books, ports: Sequence[int], key: str, name: str) -> None:
        super().__init__(books, ports, key)
        self._name = name

    async def act(self) -> None:
        status, claim = await self.surely(b"POST /reviews/claim", b"{}", may_get=[204])
        draw = random.random()
        if status != 200 or draw < 0.02:  # Some cases are abandoned, and must come back.
            await asyncio.sleep(random.uniform(0.2, 1))
            return
        step, label = ("unanswerable", None) if draw < 0.06 else ("answer", random.choice(CLASSES))
        # Its lease may have run out, and been replaced.
        if not await self._step(claim, step, label, may_get=[409]):
            return
        if claim["id"] in self.books.reviews:
            self.books.differences.add("cases that were ended twice", claim["id"])
        self.books.reviews[claim["id"]] = Review(self._name, label)
        if draw > 0.95:
            await self._step(claim, step, label)
        elif draw > 0.9 and await self._step(claim, "correct", label := random.choice(CLASSES)):
            self.books.reviews[claim["id"]] = Review(self._name, label, corrected=True)

    async def _step(self, claim: dict[str, Any], step: str, label: str | None, may_get: Sequence[int] = ()) -> bool:
        body = orjson.dumps({"lease": claim["lease"]} | ({"label": label} if label else {}))
        route = f"POST /reviews/{claim['id']}/{step}".encode()
        status, _ = await self.surely(route, body, turn=random.randrange(2), may_get=may_get)
        return status == 200


class Operator(User):
    """It raises the caps in steps, each too small for the traffic, so that the workers race for the last places."""

    def __init__(self, books: Books, ports: Sequence[int], key: str, requests_a_step: int) -> None:
        super().__init__(books, ports, key)
        self._step, self._granted = requests_a_step, 0

    async def act(self) -> None:
        if self.books.requests < self._granted:
            await asyncio.sleep(0.02)
            return
        if self._granted:
            await self.check_caps()
        self._granted += self._step
        await self.surely(b"PATCH /policy", orjson.dumps(scenario.as_policy(self._granted)))

    async def check_caps(self) -> None:
        experts = (await self.stats(datetime.now(UTC).replace(day=1, hour=0, minute=0)))["experts"]
        used = {name: each["consultations"] + each["pending"] for name, each in experts.items()}
        used["overall"] = sum(used.values())
        for name, cap in scenario.caps(self._granted).items():
            self.books.full_caps[name] += used.get(name, 0) == cap
            if used.get(name, 0) > cap:
                self.books.differences.add("caps that were passed", f"{name}: {used[name]} of {cap}")
        billed, cap = self.books.mock_bills[scenario.LLM, this_month()], scenario.llm_cap(self._granted)
        self.books.llm_cap = cap
        if billed > cap + 1e-6:
            self.books.differences.add("caps that were passed", f"{scenario.LLM}, by its own bill: {billed} of {cap}")

    async def stats(self, since: datetime | None = None) -> dict[str, Any]:
        query = f"?since={since:%Y-%m-%dT%H:%M}:00Z" if since else ""
        status, stats = await self.surely(f"GET /stats{query}".encode())
        if status != 200:
            raise StuckError(f"/stats got {status}")
        return stats

    async def await_settled(self) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while any(each["pending"] for each in (await self.stats())["experts"].values()):
            if time.monotonic() > deadline:
                self.books.differences.add("runs that never settled", f"after {_PATIENCE_SECONDS} s")
                return
            await asyncio.sleep(0.5)
