"""One short run, since it is the slow part; then each way of spoiling its records must show."""

import copy

import psycopg
import pytest

from benchmarks.soak.__main__ import report
from benchmarks.soak.reconcile import Reconciliation
from benchmarks.soak.run import soak
from tests.kit.postgresql import Postgresql

_ORDINARY = "(SELECT max(id) FROM decisions WHERE decision = 'predict' AND audit IS NULL AND idempotency_key > '')"


def _answer_of(expert):
    return f"(id, step) = (SELECT id, step FROM consultations WHERE expert = '{expert}' AND label > '' LIMIT 1)"


_SPOILED_LEDGERS = {
    f"DELETE FROM decisions WHERE id = {_ORDINARY}": "decisions that were lost",
    f"""CREATE TEMPORARY TABLE twin AS SELECT * FROM decisions WHERE id = {_ORDINARY};
        UPDATE twin SET id = id || '0', idempotency_key = NULL;
        INSERT INTO decisions SELECT * FROM twin""": "decisions that were doubled",
    f"UPDATE decisions SET policy_version = 0 WHERE id = {_ORDINARY}": "decisions that differ from their reply",
    "UPDATE decisions SET truth = NULL": "truths that differ from what was sent",
    f"UPDATE consultations SET money = money + 0.001 WHERE {_answer_of('llm')}": "consultations that were mischarged",
    f"UPDATE consultations SET label = 'owl' WHERE {_answer_of('partner')}": "answers that the expert didn't give",
    f"UPDATE consultations SET label = 'owl' WHERE {_answer_of('people')}": "answers that the reviewer didn't give",
    f"""UPDATE consultations SET status = 'failed', takeovers = 0, ended_at = opened_at
        WHERE {_answer_of("llm")}""": "answers that were lost",
    f"""UPDATE consultations SET status = 'failed', unconfirmed_calls = 0
        WHERE {_answer_of("llm")}""": "calls that the mock billed and we didn't",
    f"DELETE FROM consultations WHERE {_answer_of('partner')}": "calls that the ledger lacks",
}


def _kinds(run):
    return set(Reconciliation(run).differences.counts)


@pytest.mark.slow
def test_a_soak_reconciles_and_fails_once_a_record_is_lost_doubled_or_mischarged(tmp_path, capsys):
    with Postgresql() as postgresql:
        run = soak(tmp_path, postgresql, requests=5000, faults=4)
        found = Reconciliation(run)
        assert found.differences.lines() == []
        assert report(run, found) == 0
        assert run.books.requests >= 5000
        assert run.books.faults["crashes of PostgreSQL"] == 1
        assert run.books.full_caps.total() > 0

        for statement, kind in _SPOILED_LEDGERS.items():
            spoiled = run._replace(database=postgresql.new_database(f"TEMPLATE {run.database.rpartition('/')[2]}"))
            with psycopg.connect(spoiled.database) as connection:
                connection.execute(statement)
            assert report(spoiled, Reconciliation(spoiled)) == 1
            assert f"\n{kind}: " in capsys.readouterr().out

        assert _kinds(run._replace(bill=run.bill[1:])) == {"consultations that the bill has wrong"}
        assert _kinds(run._replace(bill=run.bill + run.bill[:1])) == {"consultations that the bill has wrong"}

        assert _kinds(run._replace(quota=run.quota._replace(max_consultations=0))) == {"caps that were passed"}

        stats = copy.deepcopy(run.stats)
        stats["/stats"]["experts"]["people"]["spent"] += 0.5
        assert _kinds(run._replace(stats=stats)) == {"figures of /stats that differ from the ledger"}

        run.books.calls.update(run.books.calls.copy())
        assert _kinds(run) == {"calls that were doubled"}
