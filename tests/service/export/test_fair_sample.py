"""Deferrals and audits, thinned to a sample in which every request had the same chance."""

import random

import pytest

from service.accounting.decision import first_id_at
from service.export.fair_sample import fair_sample
from service.ledger import decisions
from service.ledger.schema import open_ledger
from tests.kit.decisions import answered_by_model, asking, pending


def traffic(times, audit_rate):
    """A fifth is deferred."""
    for now in times:
        if random.random() < 0.2:
            yield pending(now).answered("cat", now)
        else:
            decision = answered_by_model(now, audit_probability=audit_rate)
            yield asking(decision, "audit").answered("cat", now) if random.random() < audit_rate else decision


@pytest.fixture
def sampled(tmp_path):
    random.seed(0)

    def sample(*made):
        with open_ledger(f"sqlite:///{tmp_path}/ledger.db", create=True) as ledger:
            with ledger.write() as transaction:
                decisions.insert(transaction, made)
            with ledger.read() as transaction:
                return fair_sample(transaction, first_id_at(0))

    yield sample
    random.seed()


def test_deferrals_have_their_share_of_the_traffic_whatever_the_audit_rates_were(sampled):
    sample = sampled(*traffic(range(1, 3000), 0.8), *traffic(range(3000, 6000), 0.3))
    taken = sample.decisions
    assert sample.chance == 0.15
    assert len(taken) == pytest.approx(900, abs=80)
    assert sum(each.decision == "defer" for each in taken) / len(taken) == pytest.approx(0.2, abs=0.04)
    assert sum(each.created_at < 3000 for each in taken) / len(taken) == pytest.approx(0.5, abs=0.05)
    assert sorted(set(sample.chances_left.values())) == pytest.approx([0.15 / 0.85, 0.65 / 0.85, 1])


def test_it_starts_after_the_last_request_that_had_no_chance(sampled):
    sample = sampled(*traffic(range(1, 200), 0.5), *traffic(range(200, 400), 0), *traffic(range(400, 600), 0.5))
    assert 400 <= sample.decisions[0].created_at < 430


def test_there_is_none_while_some_requests_have_no_chance(sampled):
    assert sampled(*traffic(range(1, 200), 0.5), answered_by_model(200), pending(201).answered("cat", 201)) is None


def test_cases_that_got_no_answer_stay_in_it_and_a_backlog_ends_it(sampled):
    sample = sampled(*(pending(now).given_up("expired", now) for now in range(1, 100)), *map(pending, range(100, 200)))
    assert 35 < sum(each.answered_by == "fallback" for each in sample.decisions) < 65
    assert 100 <= sample.waiting_since < 110
    assert sample.decisions[-1].created_at < sample.waiting_since
