"""An operator ends open cases with no answer."""

from dataclasses import replace

from model_store.spelling import same
from service.accounting.decision import Decision
from service.errors import InvalidError
from service.experts.dispatch import Dispatch
from service.experts.dispatcher import Dispatcher
from service.ledger import Ledger, Transaction, cases, decisions, retried, search, totals


def matching(ledger: Ledger, dispatcher: Dispatcher, wanted: search.CaseSearch) -> list[tuple[str, int]]:
    """Each open case's id and step. The team may be one that is no longer in the experts file."""
    with ledger.read() as transaction:
        if wanted.expert is not None:
            known = dict.fromkeys([*dispatcher.team.queues, *totals.by_expert(transaction)])
            if (expert := next((name for name in known if same(name, wanted.expert)), None)) is None:
                raise InvalidError(f"expert: no team has that name; there are: {', '.join(known) or 'none'}")
            wanted = replace(wanted, expert=expert)
        return search.open_cases(transaction, wanted)


@retried
def cancel(ledger: Ledger, dispatcher: Dispatcher, steps: dict[str, int], by: str | None) -> int:
    """How many were still open. One that was answered meanwhile may have gone on to a case that didn't match."""
    with ledger.write() as transaction:
        found = decisions.get_many(transaction, steps)
        still_open = [each for each in found if each.has_open_case and each.consultations[-1].step == steps[each.id]]
        end_as_cancelled(transaction, dispatcher, still_open, by)
    return len(still_open)


def end_as_cancelled(transaction: Transaction, dispatcher: Dispatcher, waiting: list[Decision], by: str | None) -> None:
    """Each must have an open case, and have been read in this transaction."""
    dispatch = Dispatch(dispatcher, transaction)
    for decision in waiting:
        cases.add_action(transaction, decision.id, decision.consultations[-1].step, "cancelled", by)
        dispatch.give_up(decision, "cancelled")
