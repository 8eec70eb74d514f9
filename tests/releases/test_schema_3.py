"""What earlier releases left under way works after the upgrade: leases, prices and a blank bundle's cases."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from service.ledger import Ledger
from service.scheduling.clock import MINUTE
from tests.kit.in_process import InProcess
from tests.releases.databases import restored


def step(server, case, action, lease, **body):
    return server.http.post(f"/reviews/{case}/{action}", json={"lease": lease, **body})


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_a_lease_keeps_its_time_and_can_answer_or_correct(version, kind, request, tmp_path):
    database = restored(Path(__file__).with_name(version), kind, request, tmp_path)
    # No recorded case is both open and held, so two are given leases as that release would have stored them.
    with closing(Ledger(database)) as ledger, ledger.write() as transaction:
        run = transaction.connection.exec_driver_sql
        now = transaction.now
        if version == "0.2.0":  # It timed leases on a clock of its own.
            run(f"INSERT INTO lease_clock VALUES (1, {(now := 90 * MINUTE)})")
        for number, lease, ends in [(3, "live", now + MINUTE), (4, "lapsed", now - 1)]:
            held = f"lease = '{lease}', reviewer = 'ada', lease_expires_at = {ends}"
            run(f"UPDATE cases SET {held} WHERE number = {number}")
        run("DELETE FROM keys")
        answered, _, live, lapsed, _ = run("SELECT id, lease FROM cases ORDER BY number").all()

    with InProcess(tmp_path, "--database", database) as server:
        assert server.get("/reviews/queue", reviewer="ada")["held"] == [live.id]
        assert server.post("/reviews/claim", reviewer="bob")["id"] == lapsed.id
        assert step(server, live.id, "renew", live.lease).is_success
        for case in (live, lapsed):
            assert step(server, case.id, "answer", case.lease, label="dog").json()["reviewer"] == "ada"
        assert step(server, answered.id, "correct", answered.lease, label="cat").json()["reviewer"] == "Zoë"


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_lease_on_the_step_after_ones_own_answer_gives_no_second_answer(kind, request, tmp_path):
    database = restored(Path(__file__).with_name("0.2.0"), kind, request, tmp_path)
    with closing(Ledger(database)) as ledger, ledger.write() as transaction:
        run = transaction.connection.exec_driver_sql
        answered, case = (run(f"SELECT id FROM cases WHERE number = {number}").scalar_one() for number in (1, 3))
        # The open case becomes the second step of a chain, after a copy of Zoë's answer to another.
        run("UPDATE cases SET step = 1, lease = 'second', reviewer = 'zoë', lease_expires_at = 999999 WHERE number = 3")
        run(f"UPDATE consultations SET step = 1 WHERE id = '{case}'")
        run(f"CREATE TEMPORARY TABLE earlier AS SELECT * FROM consultations WHERE id = '{answered}'")
        run(f"UPDATE earlier SET id = '{case}'")
        run("INSERT INTO consultations SELECT * FROM earlier")
        run("DELETE FROM keys")

    with InProcess(tmp_path, "--database", database) as server:
        assert server.get("/reviews/queue", reviewer="zoë").items() >= {"for_others": 1, "held": []}.items()
        for action, body in [("answer", {"label": "dog"}), ("unanswerable", {}), ("renew", {})]:
            assert step(server, case, action, "second", **body).json()["reason"] == "needs_another"
        assert step(server, case, "release", "second").is_success
        assert server.review("dog", "bob")["id"] == case


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_an_ignored_price_takes_effect_a_paid_failure_counts_once_and_a_blank_bundle_gives_no_fallback(
    kind, request, tmp_path
):
    database = restored(Path(__file__).with_name("0.2.0"), kind, request, tmp_path)
    with closing(Ledger(database)) as ledger, ledger.write() as transaction:
        run = transaction.connection.exec_driver_sql
        run("DELETE FROM keys")
        for version, author, c0 in [(101, "the experts file", 0.2), (102, "operator", 0.3)]:
            policy = json.dumps({"c0": 0.1, "experts": {"default": {"c0": c0, "price": 0.4}}})
            run(f"INSERT INTO policies VALUES ({version}, 0, '{author}', '{policy}')")
        blank, other = run("SELECT id FROM decisions WHERE status = 'pending' AND truth IS NULL LIMIT 2").scalars()
        run(f"UPDATE decisions SET gain = 1, expert_accuracy = 1 WHERE id = '{blank}'")
        paid = run("SELECT id FROM consultations WHERE status = 'answered'").scalar()
        run(f"UPDATE consultations SET status = 'failed', unusable = true WHERE id = '{paid}'")
    (tmp_path / "experts.toml").write_text('[default]\nkind = "queue"\nc0 = 0.2\nprice = 4')

    with InProcess(tmp_path, "--database", database, "--experts", tmp_path / "experts.toml") as server:
        its = server.get("/policy")["experts"]["default"]
        assert (its["c0"], its["price"]) == (0.3, 4)
        charged = server.metric("deferral_ledger_consultations", expert="default", outcome="charged")
        assert charged == server.get("/stats")["money"]["consultations"] - 1
        server.post("/reviews/cancel", ids=[blank, other])
        assert [server.get(f"/decisions/{each}")["status"] for each in (blank, other)] == ["unanswered", "answered"]
