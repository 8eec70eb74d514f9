import random
from dataclasses import asdict, replace

import pytest

from service.accounting.totals import Totals
from service.ledger import decisions, totals
from service.scheduling.clock import HOUR, MINUTE
from tests.kit.decisions import answered_by_model, pending


def test_any_window_equals_the_sum_of_its_decisions_however_they_changed(ledger):
    draw = random.Random(0)
    with ledger.write() as transaction:
        start = transaction.now - transaction.now % HOUR - 5 * HOUR
        made = [
            draw.choice([answered_by_model, pending])(
                start + draw.randrange(5 * HOUR), price=draw.random(), model_version=draw.choice([1, 2])
            )
            for _ in range(300)
        ]
        decisions.insert(transaction, made)
    with ledger.write() as transaction:
        for index, before in enumerate(made):
            endings = [before.answered("dog", 0), before.given_up("expired", 0)] if before.awaits_expert else []
            after = replace(draw.choice([before, *endings]), truth=draw.choice([None, "cat", "dog"]))
            made[index] = decisions.update(transaction, before, after)

    windows = [totals.Window(*sorted(start + draw.randrange(-9, 310) * MINUTE for _ in range(2))) for _ in range(60)]
    with ledger.read() as transaction:
        for window in [totals.ALL_TIME, *windows]:
            inside, expected = [each for each in made if window.since <= each.created_at < window.until], Totals()
            for decision in inside:
                expected.count(decision)
                expected.reserved += sum(each.reserved for each in decision.consultations)
            assert asdict(totals.overall(transaction, window)) == pytest.approx(asdict(expected), abs=1e-9)
            known = totals.evidence_by_version(transaction, window)[2]["deferred_model_right"].observed
            assert known == sum(bool(e.truth) and (e.decision, e.model_version) == ("defer", 2) for e in inside)
