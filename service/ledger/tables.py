"""The schema. A change here needs a migration, and a test compares the two. Times are milliseconds since 1970."""

import sqlalchemy as sa

from service.evidence import Evidence
from service.tally import TALLY_FIELDS

# SQLite alters a table by rebuilding it, which loses any constraint that has no name.
metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ck": "ck_%(table_name)s_%(constraint_name)s",
    }
)

# SQLite numbers rows by itself only for a key of type INTEGER.
_Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
# Ids sort by time only byte by byte, whatever the database's language.
_Id = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def _partial_index(name: str, *columns: str, where: str, unique: bool = False) -> sa.Index:
    return sa.Index(name, *columns, unique=unique, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


identity = sa.Table(
    "identity",
    metadata,
    sa.Column("model_name", sa.Text, primary_key=True),
)

policies = sa.Table(
    "policies",
    metadata,
    sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("author", sa.Text, nullable=False),
    sa.Column("policy", sa.Text, nullable=False),
)

decisions = sa.Table(
    "decisions",
    metadata,
    sa.Column("id", _Id, primary_key=True),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("client", sa.Text, nullable=False),
    sa.Column("idempotency_key", sa.Text),
    sa.Column("fingerprint", sa.Text),
    sa.Column("decision", sa.Text, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("label", sa.Text),
    sa.Column("answered_by", sa.Text),
    sa.Column("answered_at", sa.BigInteger),
    sa.Column("deadline", sa.BigInteger),
    sa.Column("model_version", sa.Integer, nullable=False),
    sa.Column("model_label", sa.Text, nullable=False),
    sa.Column("confidence", sa.Double, nullable=False),
    sa.Column("expert_accuracy", sa.Double, nullable=False),
    sa.Column("gain", sa.Double, nullable=False),
    sa.Column("c0", sa.Double, nullable=False),
    sa.Column("threshold", sa.Double, nullable=False),
    sa.Column("price", sa.Double, nullable=False),
    sa.Column("policy_version", sa.Integer, nullable=False),
    sa.Column("expert_kind", sa.Text, nullable=False),
    sa.Column("expert_name", sa.Text),
    sa.Column("expert_label", sa.Text),
    sa.Column("reviewer", sa.Text),
    sa.Column("audit", sa.Text),
    sa.Column("audit_probability", sa.Double, nullable=False),
    sa.Column("truth", sa.Text),
    sa.Column("cost_consultation", sa.Double, nullable=False),
    sa.Column("cost_expected_error", sa.Double, nullable=False),
    sa.CheckConstraint("(status = 'answered') = (label IS NOT NULL)", name="answered_has_label"),
    _partial_index("ix_decisions_deadline", "deadline", where="deadline IS NOT NULL"),
    _partial_index("ix_decisions_retry", "client", "idempotency_key", where="idempotency_key IS NOT NULL", unique=True),
)

cases = sa.Table(
    "cases",
    metadata,
    sa.Column("number", _Serial, primary_key=True),
    sa.Column("id", _Id, sa.ForeignKey("decisions.id", ondelete="CASCADE"), nullable=False, unique=True),
    # Negated, so that one ascending index gives the largest gain first and the oldest among equals.
    sa.Column("minus_gain", sa.Double, nullable=False),
    sa.Column("opened_at", sa.BigInteger, nullable=False),
    sa.Column("closed_at", sa.BigInteger),
    sa.Column("lease", sa.Text),
    sa.Column("lease_expires_at", sa.BigInteger, nullable=False),
    sa.Column("reviewer", sa.Text),
    _partial_index("ix_cases_oldest", "number", where="closed_at IS NULL"),
    _partial_index("ix_cases_gain", "minus_gain", "number", where="closed_at IS NULL"),
    _partial_index("ix_cases_taken", "lease_expires_at", where="closed_at IS NULL AND lease IS NOT NULL"),
)

actions = sa.Table(
    "actions",
    metadata,
    sa.Column("number", _Serial, primary_key=True),
    sa.Column("id", _Id, sa.ForeignKey("decisions.id", ondelete="CASCADE"), nullable=False),
    sa.Column("at", sa.BigInteger, nullable=False),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("reviewer", sa.Text),
    sa.Column("label", sa.Text),
    sa.Index("ix_actions_case", "id"),
    _partial_index("ix_actions_skips", "reviewer", "id", where="action = 'skipped'"),
    _partial_index(
        "ix_actions_one_ending", "id", where="action IN ('answered', 'unanswerable', 'expired')", unique=True
    ),
)

events = sa.Table(
    "events",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("payload", sa.Text, nullable=False),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("due_at", sa.BigInteger, nullable=False),
    sa.Index("ix_events_due", "due_at"),
)

keys = sa.Table(
    "keys",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("hash", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("role", sa.Text, nullable=False),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("revoked_at", sa.BigInteger),
)

# Apart from the cases, so that a claim never reads past an image.
inputs = sa.Table(
    "inputs",
    metadata,
    sa.Column("id", _Id, sa.ForeignKey("decisions.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("content", sa.LargeBinary, nullable=False),
)


def _bucketed(name: str, key: dict[str, type[sa.Integer | sa.Text]], sums: dict[str, object]) -> sa.Table:
    """Everything counts in three rows: its minute's, its hour's, and all time's, whose span and start are 0."""
    key = {"span": sa.Integer, "start": sa.BigInteger} | key
    return sa.Table(
        name,
        metadata,
        *(sa.Column(column, kind, primary_key=True, autoincrement=False) for column, kind in key.items()),
        *(
            sa.Column(column, sa.BigInteger if kind is int else sa.Double, nullable=False)
            for column, kind in sums.items()
        ),
    )


totals = _bucketed("totals", {"model_version": sa.Integer}, dict(TALLY_FIELDS))
evidence = _bucketed("evidence", {"model_version": sa.Integer, "finding": sa.Text}, Evidence.__annotations__)
activity = _bucketed(
    "activity",
    {"reviewer": sa.Text},
    dict.fromkeys(["answered", "corrected", "skipped", "unanswerable", "active_minutes"], int),
)
