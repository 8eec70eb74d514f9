"""An operator erases what is stored about some decisions, and ends their open cases."""

from collections.abc import Sequence
from typing import NamedTuple

from service.experts.dispatcher import Dispatcher
from service.ledger import Ledger, Leftovers, decisions, inputs, retention, retried
from service.review.cancelling import end_as_cancelled


class Counts(NamedTuple):
    decisions: int
    inputs: int
    cancelled: int


def matching(ledger: Ledger, wanted: retention.ErasureSelection) -> list[str]:
    with ledger.read() as transaction:
        return retention.matching(transaction, wanted)


def count(ledger: Ledger, ids: Sequence[str]) -> Counts:
    """What `erase` would return."""
    with ledger.read() as transaction:
        found = decisions.get_many(transaction, ids)
        return Counts(len(found), len(inputs.stored_among(transaction, ids)), sum(each.has_open_case for each in found))


@retried
def erase(ledger: Ledger, dispatcher: Dispatcher, ids: Sequence[str], by: str | None) -> Counts:
    """A question that a worker is already asking runs to its end, since it belongs on the bill.

    With the input gone, no other expert can be asked after it, and no worker can take it over.
    """
    with ledger.write() as transaction:
        found = decisions.get_many(transaction, ids)
        stored, still_open = inputs.stored_among(transaction, ids), [each for each in found if each.has_open_case]
        end_as_cancelled(transaction, dispatcher, still_open, by)
        retention.erase(transaction, ids)
        ledger.note_leftovers(transaction, Leftovers.ANYWHERE)
    return Counts(len(found), len(stored), len(still_open))
