"""The figures over what release 0.2.0 stored are those that this version would have counted."""

import json
from contextlib import closing
from dataclasses import astuple
from pathlib import Path

import pytest

from model_store.manifest import upgraded
from service.accounting.stats import figures
from service.accounting.totals import TotalsDelta
from service.ledger import Ledger, decisions, totals
from service.ledger.schema import prepare
from tests.releases.databases import restored

RELEASE = Path(__file__).with_name("0.2.0")


def migrated(database, *statements):
    """Returns the totals, the evidence and the decisions, after these changes to the old database and the upgrade."""
    with closing(Ledger(database)) as ledger:
        with ledger.write() as transaction:
            for statement in statements:
                transaction.connection.exec_driver_sql(statement)
        prepare(ledger)
        with ledger.read() as transaction:
            kept = list(decisions.every(transaction, totals.ALL_TIME))
            return totals.overall(transaction), totals.evidence(transaction, totals.ALL_TIME), kept


@pytest.mark.parametrize(
    ("kind", "name", "blank"),
    [
        ("sqlite", "chains", False),
        ("sqlite", "ledger", False),
        ("sqlite", "ledger", True),
        ("postgresql", "ledger", True),
    ],
)
def test_the_evidence_is_as_if_this_version_had_counted_it(kind, name, blank, request, tmp_path):
    as_blank = ["UPDATE decisions SET gain = 1, expert_accuracy = 1, risk = NULL"] * blank
    sums, stored, kept = migrated(restored(RELEASE, kind, request, tmp_path, name), *as_blank)
    recount = TotalsDelta()
    for decision in kept:
        recount.count(decision)
    for finding in {key[-1] for key in recount.findings} | stored.keys():
        parts = [astuple(each) for key, each in recount.findings.items() if key[-1] == finding] or [(0,) * 5]
        assert astuple(stored[finding]) == pytest.approx(tuple(map(sum, zip(*parts, strict=True)))), finding
    assert stored["guessed"].observed == blank * sums.deferred
    assert not (blank and stored["deferred_agreed"].observed)


def test_what_deleted_decisions_would_have_shown_is_null(request, tmp_path):
    database = restored(RELEASE, "sqlite", request, tmp_path)
    result = figures(*migrated(database, "DELETE FROM decisions WHERE status <> 'pending'")[:2])
    assert result.savings.money is result.savings.cost_against_expert is result.agreement.final is None


def test_an_old_refit_with_no_truth_says_so_and_offers_no_gains_to_compare_traffic_with():
    document = json.loads(next(RELEASE.glob("models/*/1/manifest.json")).read_text())
    held_out = {"rows": 50, "model_accuracy": 0.9, "expert_accuracy": None, "deferral_rate": 0.5, "system_cost": {}}
    document |= {"held_out": held_out | {"gain_percentiles": [0.5] * 101}, "expert": {"kind": "column"}}
    fitted = upgraded(document)
    assert (fitted.takes_expert_as_right, len(fitted.held_out.gain_percentiles)) == (False, 101)
    document["held_out"]["measure"], document["recipe"]["refit_flags"] = "agreement", {"data": {}}
    refit = upgraded(document)
    assert (refit.takes_expert_as_right, refit.held_out.gain_percentiles) == (True, ())
