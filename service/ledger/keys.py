"""API keys and their quotas. A quota belongs to a client, the name on a key, so a new key of that name keeps it."""

import math
from typing import NamedTuple

import sqlalchemy as sa

from service.ledger.tables import keys, quotas
from service.ledger.transaction import Transaction
from service.policy.policy import Period
from service.scheduling.clock import MINUTE, SECOND

# A worker reads the clock before it writes, so others may have written at a later time than its own.
_LATEST_WRITER = 10 * SECOND


class Key(NamedTuple):
    """A key, known by its hash. A revoked key's row stays, which is how the service knows to stay closed."""

    id: str
    hash: str
    name: str
    role: str
    created_at: int
    revoked_at: int | None = None
    expert: str | None = None  # The team whose queue a reviewer works on.


class Quota(NamedTuple):
    """What one client may use. None is no limit."""

    inputs_per_minute: int | None = None
    min_c0: float | None = None
    max_consultations: int | None = None
    per: Period | None = None
    max_stored_bytes: int | None = None

    @property
    def is_metered(self) -> bool:
        return self.max_consultations is not None or self.max_stored_bytes is not None


def add(transaction: Transaction, key: Key) -> None:
    transaction.connection.execute(keys.insert(), key._asdict())


def every(transaction: Transaction) -> list[Key]:
    query = sa.select(*keys.c[Key._fields]).order_by(keys.c.created_at, keys.c.id)
    return [Key(*row) for row in transaction.connection.execute(query)]


def revoke(transaction: Transaction, id_or_name: str) -> int:
    wanted = sa.or_(keys.c.id == id_or_name, keys.c.name == id_or_name) & keys.c.revoked_at.is_(None)
    return transaction.connection.execute(keys.update().where(wanted).values(revoked_at=transaction.now)).rowcount


def quotas_by_client(transaction: Transaction) -> dict[str, Quota]:
    rows = transaction.connection.execute(sa.select(quotas.c.client, *quotas.c[Quota._fields]))
    return {client: Quota(*limits) for client, *limits in rows}


def set_quota(transaction: Transaction, client: str, quota: Quota) -> None:
    """Replaces a client's quota. It starts with a whole minute's inputs."""
    transaction.connection.execute(quotas.delete().where(quotas.c.client == client))
    if quota != Quota():
        transaction.connection.execute(quotas.insert(), {"client": client, "repaid_at": 0, **quota._asdict()})


def take_inputs(transaction: Transaction, client: str, per_minute: int, least: int, most: int) -> tuple[int, float]:
    """Returns how many inputs a client may now send, and the time until it has a whole minute's again.

    The count is 0 unless `least` fit. No lock is needed: the update checks that they still fit, and if others took
    them first, it looks again.
    """
    own, each, now = quotas.c.client == client, MINUTE / per_minute, transaction.now
    while (repaid_at := transaction.connection.scalar(sa.select(quotas.c.repaid_at).where(own))) is not None:
        if (owed := max(repaid_at - now, 0)) > MINUTE + _LATEST_WRITER:  # The clock has stepped back.
            transaction.connection.execute(quotas.update().where(own).values(repaid_at=now + MINUTE))
            return 0, MINUTE
        if (free := round(per_minute - owed / each, 3)) < least:
            return 0, owed
        taken = min(most, math.floor(free))
        later = sa.case((quotas.c.repaid_at > now, quotas.c.repaid_at), else_=float(now)) + taken * each
        # The margin covers the rounding above, and that of times as floats.
        taking = quotas.update().where(own, later <= now + MINUTE + each / 1000 + 0.01).values(repaid_at=later)
        if (repaid_at := transaction.connection.scalar(taking.returning(quotas.c.repaid_at))) is not None:
            return taken, repaid_at - now
    return most, 0  # Its limits have just been lifted.
