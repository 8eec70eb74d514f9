"""The c0 and price that the experts file gave each expert, when a service last started."""

from collections.abc import Mapping

from service.ledger.tables import file_values
from service.ledger.transaction import Transaction
from service.policy.policy import ExpertPolicy

FIELDS = ("c0", "price")


def read(transaction: Transaction) -> dict[str, ExpertPolicy]:
    rows = transaction.connection.execute(file_values.select())
    return {row.expert: ExpertPolicy(c0=row.c0, price=row.price) for row in rows}


def replace(transaction: Transaction, values: Mapping[str, ExpertPolicy]) -> None:
    transaction.connection.execute(file_values.delete())
    transaction.insert(file_values, [(name, its.c0, its.price) for name, its in values.items()])
