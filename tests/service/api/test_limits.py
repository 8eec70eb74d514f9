"""A client's limits, set by the command and met through the service."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import sqlalchemy as sa

from model_store.errors import DeferralError
from service import keys as keys_command
from service.errors import OvertakenError
from service.ledger import keys, retention, tables
from service.ledger.caps import QuotaUsage
from service.ledger.keys import Quota
from service.scheduling.clock import HOUR, MINUTE, SECOND
from tests.kit.bundles import EASY, HARD, publish_team, team_row
from tests.kit.server import eventually


@pytest.fixture
def command(ledger):
    def run(*line):
        arguments = keys_command._parser().parse_args(map(str, line))
        with ledger.write(alone=True) as transaction:
            return arguments.run(transaction, arguments)

    return run


@pytest.fixture
def client(command):
    return lambda name, *limits: {"authorization": f"Bearer {command('create', name, '--role', 'client', *limits)}"}


@pytest.fixture
def start(serve, key):
    """Its own calls carry an admin's key, unless they are given another."""

    def run(*flags):
        admin = key("admin", "admin")
        server = serve(*flags)
        server.http.headers.update(admin)
        return server

    return run


def batch(server, headers, count):
    return server.http.post("/predict/batch", files=[("file", EASY)] * count, headers=headers)


def used(ledger, name):
    with ledger.read() as transaction:
        account = QuotaUsage(transaction, name, Quota(per="month"))
    return account.consultations, account.stored_bytes


def stored(ledger):
    with ledger.read() as transaction:
        return sum(map(len, transaction.connection.scalars(sa.select(tables.inputs.c.content))))


@pytest.mark.databases("sqlite")
def test_a_rate_counts_inputs_over_every_replica_and_key_of_the_name(start, client, command):
    shop, rotated, bank = client("shop", "--inputs-per-minute", 4), client("shop"), client("bank")
    first, second = start(), start()
    assert batch(first, shop, 5).status_code == 413
    assert batch(first, shop, 3).status_code == 200
    assert batch(second, rotated, 2).status_code == 429
    second.predict(EASY, rotated)
    for server in (first, second):
        refused = server.http.post("/predict", content=EASY, headers=shop)
        assert (refused.status_code, refused.json()["detail"]) == (429, "this key may send 4 inputs a minute")
        assert 1 <= int(refused.headers["retry-after"]) <= 15
    assert batch(first, bank, 9).status_code == 200
    assert first.get("/stats")["requests"] == 13
    command("limit", "shop", "--inputs-per-minute", "none")
    eventually(lambda: batch(first, shop, 5).status_code == 200)


@pytest.mark.databases("postgresql")
def test_a_replica_that_stalls_while_it_counts_a_rate_holds_up_no_other(start, client, monkeypatch):
    shop, take = client("shop", "--inputs-per-minute", 4), keys.take_inputs
    first, second, meanwhile = start(), start(), []

    def stalling(*arguments):
        monkeypatch.setattr(keys, "take_inputs", take)
        taken = take(*arguments)
        meanwhile.extend(batch(second, shop, count).status_code for count in (1, 2))
        return taken

    monkeypatch.setattr(keys, "take_inputs", stalling)
    assert (batch(first, shop, 2).status_code, meanwhile) == (200, [200, 429])


def test_workers_that_race_for_a_rate_share_exactly_one_minutes_worth(ledger):
    with ledger.write() as transaction:
        keys.set_quota(transaction, "shop", Quota(inputs_per_minute=30))
        moment = transaction.now

    def take(_):
        with ledger.optimistic() as transaction:
            transaction.now = moment
            return keys.take_inputs(transaction, "shop", 30, 1, 4)[0]

    with ThreadPoolExecutor(5) as threads:
        assert sum(threads.map(take, range(20))) == 30


def test_a_worker_that_read_the_clock_a_little_earlier_forgives_nothing(ledger):
    with ledger.write() as transaction:
        keys.set_quota(transaction, "shop", Quota(inputs_per_minute=600))
        taken = []
        for step in (0, -SECOND, SECOND):
            transaction.now += step
            taken.append(keys.take_inputs(transaction, "shop", 600, 1, 600)[0])
    assert taken == [600, 0, 0]


@pytest.mark.databases("sqlite")
def test_a_request_that_waits_as_it_was_told_gets_in(start, client):
    shop, server = client("shop", "--inputs-per-minute", 120), start()
    refused = eventually(lambda: (reply := batch(server, shop, 3)).status_code == 429 and reply)
    time.sleep(int(refused.headers["retry-after"]))
    assert batch(server, shop, 3).status_code == 200


@pytest.mark.databases("sqlite")
def test_a_batch_is_told_to_wait_for_all_its_inputs_when_not_even_one_fits(start, client):
    shop, server = client("shop", "--inputs-per-minute", 3), start()
    assert batch(server, shop, 3).status_code == 200
    assert 40 < int(batch(server, shop, 3).headers["retry-after"]) <= 60


def test_room_returns_evenly_and_a_clock_that_steps_back_costs_no_more_than_a_minutes_worth(ledger):
    with ledger.write() as transaction:
        keys.set_quota(transaction, "shop", Quota(inputs_per_minute=7))

        def take(after):
            transaction.now += after
            return keys.take_inputs(transaction, "shop", 7, 1, 100)[0]

        steps = [0, 8 * SECOND, SECOND, 17 * SECOND, HOUR, -5 * HOUR, MINUTE]
        assert list(map(take, steps)) == [7, 0, 1, 2, 7, 0, 7]


def test_a_context_counts_in_bytes_for_as_long_as_it_is_stored(start, client, ledger):
    shop, server = client("shop", "--max-stored-mib", (len(HARD) + 15) / 2**20), start()

    def reason(word):
        sent = {"files": {"file": HARD}, "data": {"context": f'{{"a": "{word}"}}'}}
        return server.http.post("/predict", headers=shop, **sent).json()["reason"]

    assert [reason("éééé"), reason("ééé")] == ["key_storage_full", "gain_above_threshold"]
    assert used(ledger, "shop") == (1, len(HARD) + 14)
    server.review("cat")

    def left():
        with ledger.write(alone=True) as transaction:
            retention.prune(transaction, "inputs", 0)
        return used(ledger, "shop")[1]

    eventually(lambda: left() == 0)


@pytest.mark.databases("sqlite")
def test_a_c0_below_the_keys_lowest_is_refused_however_it_is_sent(start, client):
    shop, bank, server = client("shop", "--min-c0", 0.2), client("bank"), start()
    for route in ("/predict", "/predict/batch"):
        for sent in ({"params": {"c0": 0.19}}, {"data": {"c0": "0"}}):
            refused = server.http.post(route, files={"file": HARD}, headers=shop, **sent)
            assert (refused.status_code, refused.json()["detail"]) == (403, "this key may not set c0 below 0.2")
    made = [server.predict(HARD, shop, c0=0.2), server.predict(HARD, shop), server.predict(HARD, bank, c0=0)]
    assert ([each["c0"] for each in made], server.get("/stats")["requests"]) == ([0.2, 0.1, 0], 3)


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        (("--max-consultations", "7/month"), "key_budget_spent"),
        (("--max-stored-mib", 7.5 * len(HARD) / 2**20), "key_storage_full"),
    ],
)
def test_replicas_that_race_stop_exactly_at_a_clients_limit(start, client, ledger, limit, reason):
    shop, bank, servers = client("shop", *limit), client("bank"), [start() for _ in range(3)]
    with ThreadPoolExecutor(9) as pool:
        made = list(pool.map(lambda index: servers[index % 3].predict(HARD, shop), range(27)))
    held = [(each["label"], each["reason"]) for each in made if each["status"] != "pending"]
    assert held == [("cat", reason)] * 20
    assert used(ledger, "shop") == (7, stored(ledger)) == (7, 7 * len(HARD))
    assert servers[0].predict(HARD, shop, dry_run=True)["reason"] == reason
    assert servers[0].predict(EASY, shop)["reason"] == "gain_below_threshold"
    assert servers[0].predict(HARD, bank)["status"] == "pending"


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize("quota", [Quota(max_consultations=1, per="month"), Quota(max_stored_bytes=10)])
def test_of_two_writers_that_saw_the_last_room_only_the_first_commits(ledger, quota):
    def take(transaction):
        account = QuotaUsage(transaction, "shop", quota)
        assert (account.can_consult, account.has_room(10)) == (True, True)
        account.consult()
        account.store(10)
        transaction.delta.reserved_by_client[transaction.now - transaction.now % HOUR, "shop"] += 1
        transaction.delta.stored_by_client["shop"] += 10

    with pytest.raises(OvertakenError), ledger.write() as slower, ledger.write() as faster:
        take(slower), take(faster)
    assert used(ledger, "shop") == (1, 10)


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize(("limit", "trips"), [((), 2), (("--min-c0", 0.1), 2), (("--max-consultations", "99/day"), 3)])
def test_only_a_limit_on_what_is_used_costs_a_round_trip(start, client, monkeypatch, limit, trips):
    client("bank", "--max-consultations", "1/day")
    shop, server = client("shop", *limit), start()
    server.predict(EASY, shop)
    execute, sent = psycopg.Cursor.execute, []

    def noted(cursor, *arguments, **options):
        sent.append((threading.get_ident(), type(cursor)))
        return execute(cursor, *arguments, **options)

    monkeypatch.setattr(psycopg.Cursor, "execute", noted)
    # It reads the keys on a thread that may also be the one that decides.
    monkeypatch.setattr("service.api.callers._FRESH_SECONDS", 3600)
    server.http.post("/predict/batch", files=[("file", EASY), ("file", HARD)] * 8, headers=shop).raise_for_status()
    (decider,) = [thread for thread, kind in sent if kind is psycopg.RawCursor]
    assert [thread for thread, _ in sent].count(decider) == trips


@pytest.mark.databases("sqlite")
def test_earlier_use_and_audits_count_and_an_unpaid_consultation_is_given_back(start, client, command):
    shop, server = client("shop"), start()
    server.predict(HARD, shop)
    assert "1 of 2 consultations used this month" in command("limit", "shop", "--max-consultations", "2/month")
    server.set_policy(audit_rate=1)
    rotated = client("shop")  # A key that a worker hasn't seen makes it read them all again.
    assert batch(server, rotated, 3).status_code == 200
    assert (server.get("/reviews/queue")["open"], server.predict(HARD, shop)["reason"]) == (2, "key_budget_spent")
    claim = server.post("/reviews/claim")
    server.post(f"/reviews/{claim['id']}/unanswerable", lease=claim["lease"])
    assert [server.predict(HARD, shop)["status"] for _ in range(2)] == ["pending", "answered"]


def test_a_chain_stops_at_the_limit_but_a_failure_passes_its_place_on(start, client, store, tmp_path, peer, ledger):
    publish_team(store, "team")
    experts = f'[junior]\nkind = "url"\nurl = "{peer.url}"\nc0 = 0.05\n[senior]\nkind = "queue"\nc0 = 0.2'
    (tmp_path / "experts.toml").write_text(experts)
    with ledger.write() as transaction:
        transaction.connection.execute(tables.identity.update().values(name="team"))
    server = start("--model", "team", "--experts", tmp_path / "experts.toml")
    server.set_policy(max_experts=2, combine=True)

    def steps(name, most):
        made = server.predict(team_row(), client(name, "--max-consultations", f"{most}/month"))
        return [each["status"] for each in made["consultations"]]

    peer.respond = lambda call: (200, {"label": "fox"})
    assert (steps("one", 1), steps("two", 2)) == (["answered"], ["answered", "pending"])
    assert (used(ledger, "one"), used(ledger, "two")) == ((1, 0), (2, stored(ledger)))
    peer.respond = lambda call: (400, {})
    assert steps("unlucky", 1) == ["failed", "pending"]


@pytest.mark.parametrize("what", ["inputs", "decisions"])
def test_an_input_that_is_only_wanted_is_dropped_openly_and_pruning_returns_the_room(start, client, ledger, what):
    shop, server = client("shop", "--max-stored-mib", len(EASY) / 2**20), start("--keep-inputs", "all")
    kept, dropped = batch(server, shop, 2).json()["results"]
    assert ("input_dropped" in kept, dropped["input_dropped"], dropped["label"]) == (False, True, "cat")
    assert stored(ledger) == len(EASY)
    with ledger.write() as transaction:
        retention.prune(transaction, what, -HOUR)
    assert used(ledger, "shop") == (0, 0)
    assert "input_dropped" not in server.predict(EASY, shop)


@pytest.mark.databases("sqlite")
def test_the_command_changes_only_the_limits_that_it_names(command, client):
    client("shop", "--min-c0", 0.05, "--max-consultations", "500/Day", "--max-stored-mib", 2)
    command("limit", "shop", "--min-c0", "none", "--inputs-per-minute", 6000)
    assert command("list").splitlines()[-1] == (
        "shop: 6,000 inputs a minute; 0 of 500 consultations used this day; 0.0 of 2.0 MiB of inputs stored"
    )
    with pytest.raises(DeferralError, match="has the name 'shoq'"):
        command("limit", "shoq", "--min-c0", 1)
    with pytest.raises(DeferralError, match="keys that send inputs"):
        command("create", "ann", "--role", "reviewer", "--min-c0", 1)


@pytest.mark.parametrize(
    "flag",
    [
        "--min-c0=nan",
        "--min-c0=-1",
        "--inputs-per-minute=0",
        "--inputs-per-minute=1.5",
        "--max-consultations=5",
        "--max-consultations=5/week",
        "--max-stored-mib=inf",
        "--max-stored-mib=2GB",
    ],
)
def test_a_bad_limit_is_named(flag, capsys):
    with pytest.raises(SystemExit):
        keys_command._parser().parse_args(["limit", "shop", flag])
    assert f"{flag.partition('=')[0]}: must be" in capsys.readouterr().err
