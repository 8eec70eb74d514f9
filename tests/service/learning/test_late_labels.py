"""Which truths and corrections count as new answers, and make their cases new."""

import pytest

from service.ledger import decisions
from service.ledger.schema import open_ledger
from service.monitoring.learning import answer_count
from tests.kit.bundles import EASY, HARD


@pytest.fixture
def noted(database):
    def read(decision):
        with open_ledger(database) as ledger, ledger.read() as transaction:
            return answer_count(transaction), decisions.get(transaction, decision["id"]).relabelled_at is not None

    return read


def send_truth(server, decision, label):
    server.post("/decisions/truth", truths=[{"id": decision["id"], "label": label}])


def test_only_a_change_of_a_cases_label_counts(serve, noted):
    server = serve()
    case, unstored = server.predict(HARD), server.predict(EASY)
    server.review("dog")
    send_truth(server, case, "DOG")
    send_truth(server, unstored, "fox")
    assert noted(case) == noted(unstored) == (1, False)
    for label, count in [("fox", 2), ("fox", 2), ("cat", 3)]:
        send_truth(server, case, label)
        assert noted(case) == (count, True)

    case, held = server.predict(HARD), server.post("/reviews/claim", reviewer="ann")
    for action, label, expected in [("answer", "dog", (4, False)), ("correct", "fox", (5, True))]:
        server.post(f"/reviews/{case['id']}/{action}", lease=held["lease"], label=label)
        assert noted(case) == expected


def test_truth_that_bears_the_model_out_makes_a_new_case_but_starts_no_round(serve, noted):
    server = serve("--keep-inputs", "all")
    right, wrong = server.predict(EASY), server.predict(EASY)
    send_truth(server, right, right["label"])
    assert noted(right) == (0, True)
    send_truth(server, wrong, "fox")
    assert noted(wrong) == (1, True)
