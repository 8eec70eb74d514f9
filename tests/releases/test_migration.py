"""A database of 0.1.0, with decisions that ended in every way, is as if this version had written it."""

import json
from collections import Counter
from contextlib import closing
from dataclasses import astuple
from pathlib import Path

import pytest

from service.accounting.totals import TotalsDelta
from service.ledger import Ledger, decisions, tables, totals
from service.ledger.caps import QuotaUsage
from service.ledger.keys import Quota
from service.ledger.schema import prepare
from tests.kit.in_process import InProcess
from tests.releases.databases import restored
from tests.releases.facts import assert_holds

RELEASE = Path(__file__).with_name("0.1.0")


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    return restored(RELEASE, request.param, request, tmp_path, "every_ending")


def test_every_decision_and_the_bill_are_kept_and_each_question_becomes_a_consultation(database, tmp_path):
    before = json.loads((RELEASE / "every_ending.json").read_text())
    with InProcess(tmp_path, "--database", database) as server:
        page, stats = server.get("/decisions"), server.get("/stats")
        assert_holds(page, before["/decisions"])
        # The estimates are left out: 0.1.0 stretched the truth of easy inputs over those that a limit held back.
        assert_holds(stats, {name: before["/stats"][name] for name in ("requests", "fallbacks", "cost", "money")})
        ended = Counter((each["purpose"], each["status"]) for one in page["decisions"] for each in one["consultations"])
        assert ended == {
            ("deferral", "unanswered"): 1,
            ("deferral", "answered"): 2,
            ("deferral", "failed"): 2,
            ("deferral", "expired"): 1,
            ("deferral", "pending"): 1,
            ("audit", "expired"): 1,
            ("audit", "answered"): 2,
            ("audit", "pending"): 1,
        }
        assert (stats["held_back"], stats["experts"]["default"]["spent"]) == (2, before["/stats"]["money"]["spent"])
        for _ in range(2):
            server.review("fox")
        assert server.get("/stats")["money"] == {"consultations": 7, "spent": 8.75, "committed": 0}

    with closing(Ledger(database)) as ledger, ledger.read() as transaction:
        recount = TotalsDelta()
        for decision in decisions.every(transaction, totals.ALL_TIME):
            recount.count(decision)
        for stored, counted in [
            (totals.by_expert(transaction), recount.by_expert),
            (totals.evidence(transaction, totals.ALL_TIME), recount.findings),
        ]:
            assert {key[-1] for key in counted} <= stored.keys()
            for name, sums in stored.items():
                parts = [astuple(each) for key, each in counted.items() if key[-1] == name] or [astuple(type(sums)())]
                assert astuple(sums) == pytest.approx(tuple(map(sum, zip(*parts, strict=True)))), name


def test_what_a_client_had_used_counts_against_its_limits(database):
    with closing(Ledger(database)) as ledger:
        with ledger.write() as transaction:
            transaction.connection.exec_driver_sql("UPDATE decisions SET client = 'shop'")
        prepare(ledger)
        with ledger.read() as transaction:
            transaction.now = next(iter(decisions.every(transaction, totals.ALL_TIME))).created_at
            account = QuotaUsage(transaction, "shop", Quota(per="month"))
            stored = sum(len(row.content) for row in transaction.connection.execute(tables.inputs.select()))
    assert (account.consultations, account.stored_bytes) == (7, stored) != (7, 0)
