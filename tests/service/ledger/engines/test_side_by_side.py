"""Workers decide with no lock. Here one is held between its read and its commit, while another goes by."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

from service.ledger import Ledger, cases
from service.ledger.engines.postgresql import _CONNECTIONS, Postgresql
from service.ledger.engines.sqlite import Sqlite
from service.policy.limits import Limiter
from tests.kit.bundles import EASY, HARD
from tests.kit.server import eventually

postgresql = pytest.mark.databases("postgresql")

ONE_A_DAY = {"count": 1, "per": "day", "pace": "none"}


def someone_waits(ledger):
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
    with ledger.read() as transaction:
        return transaction.connection.exec_driver_sql(waiting).scalar()


@pytest.fixture
def overtake(monkeypatch, database):
    """Runs `quick` just before the commit of `slow`, and gives both results."""
    engine = Sqlite if database.startswith("sqlite") else Postgresql
    finish = engine.finish
    monkeypatch.setattr(Sqlite, "would_write_quickly", lambda _: True)

    def run(slow, quick):
        reached, passed = threading.Event(), threading.Event()

        def held(self, connection, rows, sums, conditions):
            if sums and not reached.is_set():
                reached.set()
                assert passed.wait(20)
            finish(self, connection, rows, sums, conditions)

        monkeypatch.setattr(engine, "finish", held)
        with ThreadPoolExecutor(1) as thread:
            late = thread.submit(slow)
            assert reached.wait(20)
            try:
                early = quick()
            finally:
                passed.set()
            return late.result(), early

    return run


@pytest.mark.parametrize(
    ("flags", "policy", "reason"),
    [
        ((), {"max_consultations": ONE_A_DAY}, "budget_spent"),
        ((), {"experts": {"default": {"max_consultations": ONE_A_DAY}}}, "budget_spent"),
        ((), {"price": 0.3, "max_spend": {"amount": 0.5, "per": "month", "pace": "none"}}, "budget_spent"),
        (("--max-cases", 1), {"c0": 0.1}, "queue_full"),
    ],
)
def test_only_one_gets_the_last_place_under_a_limit(serve, overtake, flags, policy, reason):
    one, other = serve(*flags), serve(*flags)
    one.set_policy(**policy)

    late, early = overtake(lambda: one.predict(HARD), lambda: other.predict(HARD))

    assert (early["status"], late["status"], late["reason"]) == ("pending", "answered", reason)
    assert one.get("/stats")["requests"] == 2


def test_a_batch_that_is_decided_again_counts_once_against_the_rate(serve, overtake, monkeypatch):
    limiters, start = [], Limiter.__init__
    monkeypatch.setattr(Limiter, "__init__", lambda self, *gains: (start(self, *gains), limiters.append(self))[0])
    one, other = serve(), serve()
    one.set_policy(max_deferral_rate=1)

    late, _ = overtake(lambda: one.predict(HARD), lambda: other.set_policy(c0=0.2))

    assert (late["c0"], [len(each._arrivals) for each in limiters]) == (0.2, [1])


def test_a_cap_that_is_set_meanwhile_holds(serve, overtake):
    one, other = serve(), serve()
    late, _ = overtake(lambda: one.predict(HARD), lambda: other.set_policy(max_consultations=ONE_A_DAY | {"count": 0}))
    assert late["reason"] == "budget_spent"


@postgresql
def test_a_new_cap_counts_a_consultation_that_was_still_committing(serve, database, ledger):
    server = serve()
    server.predict(HARD)
    with ThreadPoolExecutor(1) as thread, psycopg.connect(database) as committing:
        # What a worker's last statement does for a second consultation, made before there was any cap.
        committing.execute("SELECT take_shard(%s, NULL)", [server.get("/policy")["version"]])
        committing.execute("UPDATE expert_totals SET reserved = reserved + 1")
        server.set_policy(max_consultations=ONE_A_DAY | {"count": 2})
        third = thread.submit(server.predict, HARD)
        eventually(lambda: third.done() or someone_waits(ledger))
    assert third.result()["reason"] == "budget_spent"


@postgresql
def test_a_retry_is_answered_while_other_work_has_every_connection(serve, monkeypatch):
    ledgers, optimistic = set(), Ledger.optimistic
    monkeypatch.setattr(Ledger, "optimistic", lambda self, *a, **k: ledgers.add(self) or optimistic(self, *a, **k))
    server, key = serve(), {"idempotency-key": "order-1"}
    first = server.predict(HARD, key)
    (ledger,) = ledgers
    with ExitStack() as busy:
        for _ in range(_CONNECTIONS):
            busy.enter_context(ledger.read())
        assert server.predict(HARD, key) == first


def test_a_request_sent_to_two_replicas_is_decided_once(serve, overtake):
    one, other = serve(), serve()
    key = {"idempotency-key": "order-1"}

    late, early = overtake(lambda: one.predict(HARD, key), lambda: other.predict(HARD, key))

    assert late == early
    assert one.get("/stats")["requests"] == 1


@postgresql
def test_truth_that_arrives_during_an_answer_loses_neither(serve, overtake, ledger):
    one, other = serve(), serve()
    case = one.predict(HARD)["id"]
    lease = one.post("/reviews/claim", reviewer="ann")["lease"]

    with ThreadPoolExecutor(1) as thread:

        def send_truth():
            sent = thread.submit(other.http.put, f"/decisions/{case}/truth", json={"label": "dog"})
            eventually(lambda: someone_waits(ledger))
            assert other.predict(EASY)["status"] == "answered"
            return sent

        _, truth = overtake(lambda: one.post(f"/reviews/{case}/answer", lease=lease, label="fox"), send_truth)
        assert (truth.result().json()["label"], truth.result().json()["truth"]) == ("fox", "dog")


@pytest.mark.parametrize(("policy", "trips"), [({"c0": 0.1}, 2), ({"max_consultations": ONE_A_DAY}, 3)])
@postgresql
def test_a_batch_takes_a_fixed_number_of_round_trips(serve, monkeypatch, policy, trips):
    server = serve()
    server.set_policy(**policy)
    server.predict(EASY)
    execute, sent = psycopg.Cursor.execute, []

    def noted(cursor, *arguments, **options):
        sent.append((threading.get_ident(), type(cursor)))
        return execute(cursor, *arguments, **options)

    monkeypatch.setattr(psycopg.Cursor, "execute", noted)
    files = [("file", image) for image in [EASY, HARD] * 16]
    assert server.http.post("/predict/batch", files=files, headers={"idempotency-key": "batch"}).status_code == 200

    (decider,) = [thread for thread, kind in sent if kind is psycopg.RawCursor]
    assert [thread for thread, _ in sent].count(decider) == trips
    assert server.get("/stats")["requests"] == 33


@postgresql
def test_totals_in_several_shards_add_up(serve, database):
    server = serve()
    server.predict(EASY)
    with psycopg.connect(database) as busy:
        assert busy.execute("SELECT take_shard(NULL, NULL)").fetchone() == (0,)
        server.predict(HARD)
        server.review("dog")
        assert busy.execute("SELECT DISTINCT shard FROM totals ORDER BY 1").fetchall() == [(0,), (1,)]
    stats = server.get("/stats")
    assert (stats["requests"], stats["deferred"], stats["pending"]) == (2, 1, 0)


@postgresql
def test_a_claim_on_several_queues_hides_only_the_case_that_it_takes(serve, ledger):
    server = serve()
    older, newer = (server.predict(HARD)["id"] for _ in range(2))
    with ledger.write() as transaction:
        transaction.connection.exec_driver_sql("UPDATE cases SET expert = 'other' WHERE id = %s", (newer,))

    with ledger.write() as one, ledger.write() as another:
        taken = [cases.next_free(each, ["other", "default"], "oldest", "ann") for each in (one, another)]

    assert [each.id for each in taken] == [older, newer]
