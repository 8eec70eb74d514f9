"""The database: decisions, cases, policies and totals. All SQL lives here, in a module for each subject."""

from service.ledger.database import Ledger, retried
from service.ledger.engines import Leftovers
from service.ledger.transaction import Transaction

__all__ = ["Ledger", "Leftovers", "Transaction", "retried"]
