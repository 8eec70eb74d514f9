"""The benchmark's claim, counted in SQLite's own instructions, which no load on the machine can change."""

from contextlib import ExitStack, closing

import pytest

from benchmarks.ledger import claiming, filled, served_model
from service.ledger import totals
from service.ledger.engines import driver


@pytest.fixture(scope="module")
def ledgers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ledgers")
    with ExitStack() as stack:
        yield [stack.enter_context(closing(filled(folder / f"{rows}.db", rows, rows // 10))) for rows in (100, 5000)]


def instructions(ledger, work):
    counted = []
    with ledger.read() as transaction:  # One thread always gets the same connection.
        driver.unwrapped(transaction.connection).set_progress_handler(lambda: counted.append(1), 1)
    work()
    return len(counted)


@pytest.mark.parametrize("order", ["oldest", "gain"])
def test_a_claim_and_its_answer_do_no_more_work_in_a_ledger_fifty_times_the_size(ledgers, tmp_path, order):
    model = served_model(tmp_path)
    small, large = (instructions(each, claiming(each, model, order)) for each in ledgers)
    assert 0 < large < 1.2 * small


def test_the_totals_are_exact_and_take_no_more_work_to_read(ledgers):
    requests = []

    def read(ledger):
        with ledger.read() as transaction:
            requests.append(totals.overall(transaction).requests)

    small, large = (instructions(each, lambda each=each: read(each)) for each in ledgers)
    assert requests == [100, 5000]
    assert 0 < large < 1.2 * small
