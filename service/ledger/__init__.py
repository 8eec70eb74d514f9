"""The database: decisions, cases, policies and totals. All SQL lives here, a module for each table."""

from service.ledger.database import Ledger, retried
from service.ledger.engines.sqlite import Leftovers
from service.ledger.transaction import Transaction

__all__ = ["Ledger", "Leftovers", "Transaction", "retried"]
