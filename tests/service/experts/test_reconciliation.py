"""A team of every kind, driven at random. Whatever happens, every account of it must agree."""

import csv
import random
from collections import Counter

import pytest

from service.export.__main__ import main as export
from tests.kit.bundles import publish_team, team_row
from tests.kit.server import eventually
from tests.kit.webhooks import sending_to, verified

CLASSES = ("cat", "dog", "fox")
EXPERTS = {
    "junior": 'kind = "queue"\nmax_cases = 4',
    "senior": 'kind = "queue"',
    "partner": 'kind = "url"\nurl = "{url}"',
    "big": 'kind = "model"\nmodel = "big"',
    "own": 'kind = "none"',
}
CHARGED = ("answered", "unanswered")
STEPS = 150


class Driver:
    """It acts as callers, reviewers, the operator and the remote expert, and keeps their own books."""

    def __init__(self, seed):
        self.draw = random.Random(seed)
        self.replies, self.truths, self.policies = {}, {}, {}
        self.sent, self.held = [], []
        self.said = {}  # By decision and expert. None is no answer.

    def respond(self, call):
        if call.path == "/hook":
            return 200, {}
        # A refusal of one input doesn't trip the breaker, so every consultation is a call.
        label = random.Random(call.body).choice([*CLASSES, None, None])
        self.said[call.headers["idempotency-key"].partition("/")[0], "partner"] = label
        return (200, {"label": label}) if label else (422, {})

    def run(self, server):
        self.server = server
        self.open()
        self.set_policy(audit_rate=0.5)
        self.raise_caps()
        weights = {self.request: 8, self.review: 4, self.change_policy: 2, self.tell_truth: 3}
        weights |= {self.retry: 1, self.correct: 1, self.raise_caps: 0.5}
        for step, act in enumerate(self.draw.choices(list(weights), list(weights.values()), k=STEPS)):
            act()
            if step % 5 == 0:
                self.check_caps()
        self.settle()
        self.check_caps()

    def open(self):
        """Audits and upkeep's timing aren't seeded, so every ending is first reached without them."""
        for c0 in (0.15, 0.02):  # At first, those that a worker asks are the cheap ones.
            self.set_policy(max_experts=3, experts={name: {"c0": c0} for name in ("junior", "senior", "own")})
            for _ in range(40):
                self.request(1)
        for left in reversed(range(self.server.get("/reviews/queue")["open"])):
            self.review(CLASSES if left else [None])
        replies = self.replies.values()
        assert max(len(each["consultations"]) for each in replies) > 1
        reached = {(step["expert"], step["status"]) for each in replies for step in each["consultations"]}
        assert reached >= {("partner", "failed"), ("partner", "answered"), ("big", "answered"), ("own", "unanswered")}
        assert None in {label for (_, expert), label in self.said.items() if expert != "partner"}
        assert {claim["expert"] for claim in self.held} == {"junior", "senior"}
        self.settle()
        used = {name: each["consultations"] for name, each in self.by_expert().items()}
        self.caps = {None: sum(used.values()), "senior": used["senior"], "partner": used["partner"]}  # They only rise.

    def settle(self):
        eventually(lambda: not self.review() and not any(each["pending"] for each in self.by_expert().values()), 60)

    def by_expert(self):
        return self.server.get("/stats")["experts"]

    def set_policy(self, **change):
        self.policy = self.server.set_policy(**change)
        self.policies[self.policy["version"]] = self.policy

    def change_policy(self):
        draw, name = self.draw, self.draw.choice(list(EXPERTS))
        own = {"paused": draw.random() < 0.3, "c0": draw.uniform(0, 0.1), "price": draw.randint(1, 40) / 4}
        change = draw.choice(
            [
                *[{"experts": {name: own}}] * 3,
                {"costs": draw.choice([None, {"dog": {"cat": 10}}, {"fox": {"dog": 0.5, "cat": 3}}])},
                {"combine": draw.random() < 0.5},
                {"max_experts": draw.randint(1, 4)},
            ]
        )
        assert self.server.post("/policy/preview", **change)["requests"] == len(self.replies)
        self.set_policy(**change)

    def raise_caps(self):
        self.caps = {name: count + self.draw.randint(1, 4 if name else 30) for name, count in self.caps.items()}
        caps = {
            name: {"max_consultations": {"count": count, "per": "month", "pace": "none"}}
            for name, count in self.caps.items()
        }
        self.set_policy(**caps.pop(None), experts=caps)

    def check_caps(self):
        now = self.server.get("/stats/now")
        for name, count in self.caps.items():
            assert (now["experts"][name] if name else now)["budget"]["used"] <= count
        assert now["experts"]["junior"]["queue"]["open"] <= 4

    def request(self, size=None):
        def row():
            weights = [self.draw.random() ** 3 + 0.001 for _ in CLASSES]
            accuracies = {name: self.draw.uniform(0.5, 0.85 if name == "own" else 0.97) for name in EXPERTS}
            return team_row(*(each / sum(weights) for each in weights), **accuracies)

        self.sent.append([row() for _ in range(size or self.draw.choice([1, 1, 4]))])
        for reply in self.send(len(self.sent) - 1):
            self.replies[reply["id"]] = reply
            for each in reply["consultations"]:
                own = self.policy["experts"][each["expert"]]
                assert not own["paused"]
                assert (each["c0"], each["money"]) == (
                    (0, 0) if each["status"] == "failed" else (own["c0"], own["price"])
                )

    def send(self, number):
        body, headers = {"inputs": self.sent[number]}, {"idempotency-key": str(number)}
        return self.server.http.post("/predict/batch", json=body, headers=headers).json()["results"]

    def retry(self):
        assert {each["id"] for each in self.send(self.draw.randrange(len(self.sent)))} <= set(self.replies)

    def review(self, labels=(*CLASSES * 2, None)):
        claimed = self.server.http.post("/reviews/claim", json={"reviewer": f"r{len(self.said)}"})
        if claimed.status_code == 204:
            return False
        claim, label = claimed.json(), self.draw.choice(labels)
        path, body = ("answer", {"label": label}) if label else ("unanswerable", {})
        for _ in range(self.draw.choice([1, 2])):
            self.server.post(f"/reviews/{claim['id']}/{path}", lease=claim["lease"], **body)
        self.said[claim["id"], claim["expert"]] = label
        self.held += [claim] if label else []
        return True

    def correct(self):
        for claim in self.draw.sample(self.held[-3:], min(1, len(self.held))):
            self.said[claim["id"], claim["expert"]] = label = self.draw.choice(CLASSES)
            self.server.post(f"/reviews/{claim['id']}/correct", lease=claim["lease"], label=label)

    def tell_truth(self):
        reply = self.draw.choice(list(self.replies.values()))
        body = {"label": self.draw.choice(CLASSES)}
        if reply["status"] == "unanswered" and self.draw.random() < 0.5:
            self.said[reply["id"], "own"] = body["final_label"] = self.draw.choice(CLASSES)
        self.server.http.put(f"/decisions/{reply['id']}/truth", json=body).raise_for_status()
        self.truths[reply["id"]] = body["label"]

    def check_decision(self, decision):
        policy, reply = self.policies[decision["policy_version"]], self.replies[decision["id"]]
        steps = [each for each in decision["consultations"] if each["purpose"] == "deferral"]
        answers = [each["label"] for each in steps if each["status"] == "answered"]
        assert len({each["expert"] for each in steps}) == len(steps)
        assert decision["cost"]["consultation"] == pytest.approx(sum(each["c0"] for each in steps))
        if reply["status"] != "pending":
            assert (decision["label"], decision["cost"]["expected"]) == (reply["label"], reply["cost"]["expected"])
        final = decision["label"]
        if decision["status"] == "unanswered":
            final = self.said.get((decision["id"], "own"))
        elif decision["answered_by"] == "combined":
            assert policy["combine"]
            assert final != answers[-1]
        else:
            assert final == (answers[-1] if answers else decision["model"]["label"])
            assert (decision["answered_by"] == "expert") == bool(answers)
        if (truth := self.truths.get(decision["id"])) and final:
            mistake = (policy["costs"] or {}).get(truth, {}).get(final, truth != final)
            assert decision["cost"]["realized"] == pytest.approx(decision["cost"]["consultation"] + mistake)
        else:
            assert decision["cost"]["realized"] is None


def exported(what, database, folder):
    export([what, str(folder / f"{what}.csv"), "--database", database])
    return list(csv.DictReader((folder / f"{what}.csv").read_text("utf-8-sig").splitlines()))


@pytest.mark.slow
def test_every_account_of_a_teams_work_agrees(serve, store, peer, database, tmp_path):
    # A run is long, so each database takes one of the two ways to fail.
    seed, on_failure = (1, "fallback") if database.startswith("sqlite") else (0, "queue")
    for name in ("team", "big"):
        publish_team(store, name, experts=tuple(EXPERTS))
    tables = (f"[{name}]\n{table}\nc0 = 0.02\nprice = 1\n" for name, table in EXPERTS.items())
    (tmp_path / "experts.toml").write_text("".join(tables).format(url=peer.url))
    driver = Driver(seed)
    peer.respond = driver.respond
    flags = ("--model", "team", "--experts", tmp_path / "experts.toml", "--on-expert-failure", on_failure)
    driver.run(server := serve(*flags, env=sending_to(peer)))

    decisions = server.get("/decisions", limit=1000)["decisions"]
    assert sorted(each["id"] for each in decisions) == sorted(driver.replies)
    for decision in decisions:
        driver.check_decision(decision)
    steps = {(each["id"], step["expert"]): step for each in decisions for step in each["consultations"]}
    assert {step["status"] for step in steps.values()} == {*CHARGED, "failed", "unanswerable"}
    # What the ledger has is what each expert says that it said.
    assert {key: steps[key]["label"] for key in driver.said} == driver.said
    assert {expert for _, expert in steps.keys() - driver.said.keys()} <= {"big", "own"}
    assert sum(call.path != "/hook" for call in peer.calls) == sum(expert == "partner" for _, expert in steps)

    stats, now, bill = server.get("/stats"), server.get("/stats/now"), exported("consultations", database, tmp_path)
    assert sorted((row["decision_id"], row["expert"]) for row in bill) == sorted(steps)
    for name, figures in stats["experts"].items():
        asked = {decision: step for (decision, expert), step in steps.items() if expert == name}
        charged = [step for step in asked.values() if step["status"] in CHARGED]
        expected = {
            "consultations": len(charged),
            "audits": sum(step["purpose"] == "audit" for step in charged),
            "failed": len(asked) - len(charged),
            "spent": sum(step["money"] for step in charged),
            "committed": 0,
            "cost_consultation": sum(step["c0"] for step in charged if step["purpose"] == "deferral"),
            "cost_audit": sum(step["c0"] for step in charged if step["purpose"] == "audit"),
        }
        assert charged
        assert {field: figures[field] for field in expected} == pytest.approx(expected)
        assert sum(float(row["spent"]) for row in bill if row["expert"] == name) == expected["spent"]
        assert server.metric("deferral_expert_money_total", expert=name) == expected["spent"]
        assert name not in driver.caps or now["experts"][name]["budget"]["used"] == len(charged)
        right = [
            step["label"] == driver.truths[at] for at, step in asked.items() if step["label"] and at in driver.truths
        ]
        assert (figures["accuracy"] or {}).get("value") == (pytest.approx(sum(right) / len(right)) if right else None)

    def total(field):
        return sum(each[field] for each in stats["experts"].values())

    assert stats["money"] == {"consultations": total("consultations"), "spent": total("spent"), "committed": 0}
    assert (now["budget"]["used"], now["queue"]["open"], stats["pending"]) == (total("consultations"), 0, 0)
    assert stats["cost"]["consultation"] == pytest.approx(total("cost_consultation"))
    assert stats["cost"]["expected"] == pytest.approx(sum(each["cost"]["expected"] for each in decisions))
    assert stats["fallbacks"] == sum(each["answered_by"] == "fallback" for each in decisions)
    assert sum(float(row["spent"]) for row in exported("ledger", database, tmp_path)) == total("spent")

    # People's cases keep their inputs, and no other decision does.
    cases = {decision for decision, expert in steps if expert in ("junior", "senior")}
    labelled = {decision for (decision, _), step in steps.items() if step["label"]} | set(driver.truths)
    rows = exported("cases", database, tmp_path)
    assert {next(iter(row.values())) for row in rows} == cases & labelled
    for row in rows:
        for name in EXPERTS:
            step = steps.get((next(iter(row.values())), name), {})
            assert row.get(f"expert:{name}", "") == (step.get("label") or "")

    def endings():
        events = {call.headers["webhook-id"]: verified(call) for call in peer.calls if call.path == "/hook"}
        return Counter(each["data"]["id"] for each in events.values() if each["type"] != "decision.corrected")

    awaited = Counter(decision for decision, reply in driver.replies.items() if reply["status"] == "pending")
    eventually(lambda: endings() >= awaited)
    assert endings() == awaited
