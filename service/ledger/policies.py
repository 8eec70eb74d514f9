"""The policy's versions, of which the newest is in force, and what it follows: the experts file and recent calls."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import starmap
from statistics import fmean

import sqlalchemy as sa
from pydantic import ValidationError

from model_store.remote.answers import Usage
from service.errors import NewerPolicyError, NotFoundError
from service.ledger.tables import consultations, file_values, policies
from service.ledger.transaction import Transaction
from service.policy.policy import ExpertPolicy, Policy, PolicyVersion

FILE_FIELDS = ("c0", "price")

_RECENT_CALLS = 100
# Consultations have no index by expert, so the search for one that is seldom asked has to stop somewhere.
_CONSULTATIONS_SEARCHED = 5000

_NEWEST = sa.select(policies).order_by(policies.c.version.desc()).limit(1)


@lru_cache(8)  # Every batch reads the policy, and it seldom changes.
def parsed(version: int, created_at: int, author: str, policy: str) -> PolicyVersion:
    try:
        return PolicyVersion(version, created_at, author, Policy.model_validate_json(policy))
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise NewerPolicyError(
            f"version {version} of the policy sets {field}, which this Deferral can't follow; upgrade it"
        ) from None


def current(transaction: Transaction) -> PolicyVersion:
    return parsed(*transaction.connection.execute(_NEWEST).one())


def get(transaction: Transaction, version: int) -> PolicyVersion:
    row = transaction.connection.execute(sa.select(policies).where(policies.c.version == version)).first()
    if row is None:
        raise NotFoundError(f"there is no version {version} of the policy")
    return parsed(*row)


def history(transaction: Transaction, limit: int) -> list[PolicyVersion]:
    """Returns the newest versions. It skips those that only a newer release can read, or they would hide the rest."""
    versions = []
    for row in transaction.connection.execute(_NEWEST.limit(limit)):
        with suppress(NewerPolicyError):
            versions.append(parsed(*row))
    return versions


def first_with_goal(transaction: Transaction, since: int) -> PolicyVersion:
    """Returns the version from which the goal has been as it is, but none before the one in force at `since`."""
    in_force = sa.select(sa.func.max(policies.c.version)).where(policies.c.created_at <= since).scalar_subquery()
    query = _NEWEST.limit(None).where(policies.c.version >= sa.func.coalesce(in_force, 0))
    versions = starmap(parsed, transaction.connection.execute(query).all())
    first = next(versions)
    with suppress(NewerPolicyError):
        while (earlier := next(versions, None)) and earlier.policy.goal == first.policy.goal:
            first = earlier
    return first


def last_by(transaction: Transaction, author: str) -> Policy | None:
    row = transaction.connection.execute(_NEWEST.where(policies.c.author == author)).first()
    return parsed(*row).policy if row else None


def seed(transaction: Transaction, policy: Policy, author: str) -> PolicyVersion:
    """Stores this policy if the database has none, and returns the one in force."""
    if transaction.connection.execute(_NEWEST).first() is None:
        return _insert(transaction, 1, policy, author)
    return current(transaction)


def change(transaction: Transaction, policy: Policy, author: str) -> PolicyVersion:
    before = current(transaction)
    return before if policy == before.policy else _insert(transaction, before.version + 1, policy, author)


def amend(transaction: Transaction, version: int, policy: Policy) -> None:
    """Stores a version's new call costs. They are measured, not chosen, so they make no version of their own."""
    transaction.connection.execute(policies.update().filter_by(version=version).values(policy=_stored(policy)))


def recent_usage(transaction: Transaction, expert: str) -> Usage | None:
    """Returns the mean tokens, and the money for them, of an expert's latest calls that were billed by the token."""
    rows = consultations.c
    newest = sa.select(rows.id).order_by(rows.id.desc())
    oldest = transaction.connection.scalar(newest.offset(_CONSULTATIONS_SEARCHED).limit(1))
    calls = (
        newest.with_only_columns(rows.input_tokens, rows.output_tokens, rows.money - rows.price)
        .where(rows.expert == expert, rows.input_tokens > 0, rows.unconfirmed_calls == 0)
        .where(sa.true() if oldest is None else rows.id > oldest)
    )
    if not (found := transaction.connection.execute(calls.limit(_RECENT_CALLS)).all()):
        return None
    input_tokens, output_tokens, money = map(fmean, zip(*found, strict=True))
    return Usage(round(input_tokens), round(output_tokens), money)


def last_file_values(transaction: Transaction) -> dict[str, ExpertPolicy]:
    """Returns the c0 and price that the experts file gave each expert, when a service last started."""
    rows = transaction.connection.execute(file_values.select())
    return {row.expert: ExpertPolicy(c0=row.c0, price=row.price) for row in rows}


def set_file_values(transaction: Transaction, values: Mapping[str, ExpertPolicy]) -> None:
    transaction.connection.execute(file_values.delete())
    transaction.insert(file_values, [(name, its.c0, its.price) for name, its in values.items()])


def _stored(policy: Policy) -> str:
    """Returns the JSON with no defaults, so that an older replica can follow a version that sets nothing new to it."""
    return policy.model_dump_json(exclude_defaults=True)


def _insert(transaction: Transaction, version: int, policy: Policy, author: str) -> PolicyVersion:
    row = {"version": version, "created_at": transaction.now, "author": author, "policy": _stored(policy)}
    transaction.connection.execute(policies.insert(), row)
    return PolicyVersion(version, transaction.now, author, policy)
