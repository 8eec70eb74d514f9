"""The schema. A change here needs a migration, and a test compares the two. Times are milliseconds since 1970."""

import sqlalchemy as sa

from service.accounting.accuracy import WeightedCounts
from service.accounting.goal import GOAL_FIELDS
from service.accounting.shadow import SHADOW_FIELDS
from service.accounting.totals import EXPERT_FIELDS, TOTALS_FIELDS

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

# Written out, since SQLite uses a partial index only for a query that repeats its very condition.
AUDITED = "(audit IS NOT NULL OR (decision = 'defer' AND audit_probability > 0))"


def _partial_index(name: str, *columns: str, where: str, unique: bool = False) -> sa.Index:
    return sa.Index(name, *columns, unique=unique, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


identity = sa.Table(
    "identity",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
)

policies = sa.Table(
    "policies",
    metadata,
    sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("author", sa.Text, nullable=False),
    sa.Column("policy", sa.Text, nullable=False),
)

# What the experts file last said, so that an edit of it can be told from a later change of the policy.
file_values = sa.Table(
    "file_values",
    metadata,
    sa.Column("expert", sa.Text, primary_key=True),
    sa.Column("c0", sa.Double),
    sa.Column("price", sa.Double),
)

decisions = sa.Table(
    "decisions",
    metadata,
    sa.Column("id", _Id, primary_key=True),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("client", sa.Text, nullable=False),
    sa.Column("idempotency_key", sa.Text),
    sa.Column("request_hash", sa.Text),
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
    sa.Column("risk", sa.Double),
    sa.Column("plain_gain", sa.Double),
    sa.Column("gains", sa.Text),
    sa.Column("belief", sa.LargeBinary),
    sa.Column("c0_override", sa.Double),
    sa.Column("cost_mistake", sa.Double),
    sa.Column("cost_model_mistake", sa.Double),
    sa.Column("truncated", sa.Boolean),
    sa.Column("reference", sa.Text),
    sa.Column("disagreement", sa.Double),
    sa.Column("relabelled_at", sa.BigInteger),
    sa.Column("relabels", sa.Integer),
    sa.Column("task", sa.Text),
    sa.CheckConstraint("(status = 'answered') = (label IS NOT NULL)", name="answered_has_label"),
    _partial_index("ix_decisions_deadline", "deadline", where="deadline IS NOT NULL"),
    _partial_index("ix_decisions_truth", "id", where="truth IS NOT NULL"),
    _partial_index("ix_decisions_audit", "id", where=AUDITED),
    _partial_index("ix_decisions_reference", "reference", "id", where="reference IS NOT NULL"),
    _partial_index("ix_decisions_retry", "client", "idempotency_key", where="idempotency_key IS NOT NULL", unique=True),
)

# An ordinary decision writes nothing here, nor to anything else that a cap reads.
consultations = sa.Table(
    "consultations",
    metadata,
    sa.Column("id", _Id, sa.ForeignKey("decisions.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("step", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("expert", sa.Text, nullable=False),
    sa.Column("fitted_as", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("purpose", sa.Text, nullable=False),
    sa.Column("c0", sa.Double, nullable=False),
    sa.Column("price", sa.Double, nullable=False),
    sa.Column("money", sa.Double, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("opened_at", sa.BigInteger, nullable=False),
    sa.Column("ended_at", sa.BigInteger),
    sa.Column("label", sa.Text),
    sa.Column("reviewer", sa.Text),
    sa.Column("input_tokens", sa.BigInteger),
    sa.Column("output_tokens", sa.BigInteger),
    sa.Column("unusable", sa.Boolean, nullable=False),
    sa.Column("takeovers", sa.Integer, nullable=False),
    sa.Column("calls", sa.Integer, nullable=False),
    sa.Column("unconfirmed_calls", sa.Integer, nullable=False),
    sa.Column("call_estimate", sa.Double, nullable=False),
    sa.Column("call_worst_case", sa.Double, nullable=False),
    sa.Column("failure", sa.Text),
    _partial_index("ix_consultations_one_open", "id", where="status = 'pending'", unique=True),
)

# One for each consultation of people.
cases = sa.Table(
    "cases",
    metadata,
    sa.Column("number", _Serial, primary_key=True),
    sa.Column("id", _Id, sa.ForeignKey("decisions.id", ondelete="CASCADE"), nullable=False),
    # Negated, so that one ascending index gives the largest gain first and the oldest among equals.
    sa.Column("minus_gain", sa.Double, nullable=False),
    sa.Column("opened_at", sa.BigInteger, nullable=False),
    sa.Column("closed_at", sa.BigInteger),
    # With `reviewer`: who holds it, or held it last. Once a reviewer has ended it, that one.
    sa.Column("lease", sa.Text),
    # 0 for a case that was never claimed or was handed back.
    sa.Column("lease_expires_at", sa.BigInteger, nullable=False),
    sa.Column("reviewer", sa.Text),
    sa.Column("step", sa.Integer, nullable=False, server_default="0"),
    sa.Column("expert", sa.Text, nullable=False, server_default="default"),
    sa.Column("leased_at", sa.BigInteger, nullable=False, server_default="0"),  # Or last renewed.
    # Those who answered an earlier step of its chain, and so can't take it. See `cases.reviewer_list`.
    sa.Column("earlier_reviewers", sa.Text),
    sa.Index("ix_cases_step", "id", "step", unique=True),
    _partial_index("ix_cases_oldest", "expert", "number", where="closed_at IS NULL"),
    _partial_index("ix_cases_gain", "expert", "minus_gain", "number", where="closed_at IS NULL"),
    _partial_index("ix_cases_taken", "lease_expires_at", where="closed_at IS NULL AND lease IS NOT NULL"),
    _partial_index(
        "ix_cases_later", "expert", "earlier_reviewers", where="closed_at IS NULL AND earlier_reviewers IS NOT NULL"
    ),
)

# Every lease that a case has had, since an answer counts under any of them.
leases = sa.Table(
    "leases",
    metadata,
    # Not the decision's id: a claim holds its case's lock, and could deadlock if it then waited for the decision's.
    sa.Column("case_number", sa.BigInteger, sa.ForeignKey("cases.number", ondelete="CASCADE"), primary_key=True),
    sa.Column("lease", sa.Text, primary_key=True),
    sa.Column("reviewer", sa.Text, nullable=False),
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
    sa.Column("step", sa.Integer, nullable=False, server_default="0"),
    sa.Column("note", sa.Text),
    sa.Index("ix_actions_case", "id"),
    _partial_index("ix_actions_skips", "reviewer", "id", where="action = 'skipped'"),
    _partial_index(
        "ix_actions_one_ending",
        "id",
        "step",
        where="action IN ('answered', 'unanswerable', 'expired', 'cancelled')",
        unique=True,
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
    sa.Column("expert", sa.Text),
)

# The limits of the keys that have this name.
quotas = sa.Table(
    "quotas",
    metadata,
    sa.Column("client", sa.Text, primary_key=True),
    sa.Column("inputs_per_minute", sa.BigInteger),
    sa.Column("min_c0", sa.Double),
    sa.Column("max_consultations", sa.BigInteger),
    sa.Column("per", sa.Text),
    sa.Column("max_stored_bytes", sa.BigInteger),
    # When its rate will have earned all the inputs that workers have taken for it.
    sa.Column("repaid_at", sa.Double, nullable=False),
)

# Apart from the cases, so that a claim never reads past an image.
inputs = sa.Table(
    "inputs",
    metadata,
    sa.Column("id", _Id, sa.ForeignKey("decisions.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("content", sa.LargeBinary, nullable=False),
    sa.Column("context", sa.LargeBinary),
)

# Each time that a shadow was set. The newest is in force, unless it has been cleared.
shadows = sa.Table(
    "shadows",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("reference", sa.Text, nullable=False),
    sa.Column("set_at", sa.BigInteger, nullable=False),
    sa.Column("set_by", sa.Text),
    sa.Column("cleared_at", sa.BigInteger),
    sa.Column("problem", sa.Text),
    sa.Column("problem_at", sa.BigInteger),
)

# With no foreign key, so that appending locks no decision, and can't fail on one that was just deleted.
shadow_pairs = sa.Table(
    "shadow_pairs",
    metadata,
    sa.Column("id", _Id, primary_key=True),
    sa.Column("served_label", sa.Text, nullable=False),
    sa.Column("label", sa.Text, nullable=False),
    sa.Column("served_deferred", sa.Boolean, nullable=False),
    sa.Column("shadow", sa.Integer, nullable=False),
)

shadow_totals = sa.Table(
    "shadow_totals",
    metadata,
    sa.Column("shadow", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("served_version", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("updated_at", sa.BigInteger, nullable=False),
    *(
        sa.Column(name, sa.BigInteger if kind is int else sa.Double, nullable=False)
        for name, kind in SHADOW_FIELDS.items()
    ),
)

# One row, once a service has had --learn: the replica that refits, and what it has done.
learner = sa.Table(
    "learner",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("holder", sa.Text, nullable=False),
    sa.Column("expires_at", sa.BigInteger, nullable=False),
    sa.Column("record", sa.Text, nullable=False),
)

# The requests that a proxy passed to its upstream undecided, by kind.
relays = sa.Table(
    "relays",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("excerpt", sa.Text, nullable=False),
    sa.Column("classes", sa.Text, nullable=False),
    sa.Column("requests", sa.BigInteger, nullable=False),
    sa.Column("last_at", sa.BigInteger, nullable=False),
)


def _bucketed(
    name: str, key: dict[str, type[sa.Integer | sa.Text]], sums: dict[str, object], *, sharded: bool = True
) -> sa.Table:
    """Returns a table of sums, in which everything counts in three rows: its minute's, its hour's and all time's.

    The span and start of the last are 0. Writers that commit at the same moment add to different shards, so none
    waits for another. Readers sum them.
    """
    key = {"span": sa.Integer, "start": sa.BigInteger} | key
    shard = [sa.Column("shard", sa.Integer, primary_key=True, autoincrement=False, server_default="0")]
    return sa.Table(
        name,
        metadata,
        *(sa.Column(column, kind, primary_key=True, autoincrement=False) for column, kind in key.items()),
        *(
            sa.Column(column, sa.BigInteger if kind is int else sa.Double, nullable=False)
            for column, kind in sums.items()
        ),
        *(shard if sharded else []),
    )


totals = _bucketed("totals", {"model_version": sa.Integer}, dict(TOTALS_FIELDS))
expert_totals = _bucketed("expert_totals", {"expert": sa.Text}, dict(EXPERT_FIELDS))
evidence = _bucketed("evidence", {"model_version": sa.Integer, "finding": sa.Text}, WeightedCounts.__annotations__)
goal_totals = _bucketed("goal_totals", {"policy_version": sa.Integer}, dict(GOAL_FIELDS))
# Consultations by the hour, and bytes for all time. Every client counts, so that a new limit knows what is used.
client_totals = _bucketed("client_totals", {"client": sa.Text}, {"reserved": int, "stored_bytes": int})
activity = _bucketed(
    "activity",
    {"reviewer": sa.Text},
    dict.fromkeys(["answered", "corrected", "skipped", "unanswerable", "active_minutes"], int),
    sharded=False,
)
