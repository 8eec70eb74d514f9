"""Each call to a remote expert is on record, a case keeps every lease, and the experts file's values are remembered."""

import json
import time
from collections import defaultdict
from typing import Any

import sqlalchemy as sa
from alembic import op

from service.ledger.cases import reviewer_list
from service.ledger.migrations import v3_evidence

revision = "3"
down_revision = "2"

_MINUTE, _HOUR = 60_000, 3_600_000


def upgrade() -> None:
    _shut_out_old_replicas()
    _count_calls(op.get_bind())
    op.add_column("consultations", sa.Column("failure", sa.Text()))
    _remember_file_values(op.get_bind())
    _take_labels_from_blank_bundles()
    _keep_every_lease()
    _add_learner()
    _count_goals()
    _add_proxy()
    _drop_lease_clock()
    _note_earlier_reviewers(op.get_bind())
    v3_evidence.recount(op.get_bind())


def _shut_out_old_replicas() -> None:
    """Stops any old replica, which would spend past a cap. Its readiness check and deferrals name these columns."""
    op.execute("ALTER TABLE identity RENAME COLUMN model TO name")
    op.execute("ALTER TABLE consultations RENAME COLUMN resumed TO takeovers")


def _count_calls(connection: sa.Connection) -> None:
    added: list[tuple[str, str, sa.types.TypeEngine[Any]]] = [
        ("consultations", "calls", sa.Integer()),
        ("consultations", "unconfirmed_calls", sa.Integer()),
        ("consultations", "call_estimate", sa.Double()),
        ("consultations", "call_worst_case", sa.Double()),
        ("expert_totals", "money_at_most", sa.Double()),
        ("expert_totals", "wasted", sa.BigInteger()),
        ("expert_totals", "unconfirmed_calls", sa.BigInteger()),
        ("expert_totals", "money_unconfirmed", sa.Double()),
    ]
    for table, name, kind in added:
        op.add_column(table, sa.Column(name, kind, nullable=False, server_default="0"))
    op.execute("UPDATE expert_totals SET money_at_most = money_reserved")
    # Totals count a consultation at its decision's time, in any one shard of each of three buckets.
    unusable = "SELECT expert, created_at FROM consultations JOIN decisions USING (id) WHERE unusable"
    bucket = "span = :span AND start = :start AND expert = :expert"
    first_shard = f"SELECT min(shard) FROM expert_totals WHERE {bucket}"
    if rows := [
        {"span": span, "start": moment - moment % span if span else 0, "expert": expert}
        for expert, moment in connection.execute(sa.text(unusable)).all()
        for span in (_MINUTE, _HOUR, 0)
    ]:
        adding = f"UPDATE expert_totals SET wasted = wasted + 1 WHERE {bucket} AND shard = ({first_shard})"
        connection.execute(sa.text(adding), rows)


def _remember_file_values(connection: sa.Connection) -> None:
    """Takes each expert's values from the first policy that names it, since schema 2 read the file only once."""
    table = op.create_table(
        "file_values",
        sa.Column("expert", sa.Text(), nullable=False),
        sa.Column("c0", sa.Double()),
        sa.Column("price", sa.Double()),
        sa.PrimaryKeyConstraint("expert", name=op.f("pk_file_values")),
    )
    first: dict[str, dict[str, Any]] = {}
    for version, author, policy in connection.execute(sa.text("SELECT version, author, policy FROM policies")).all():
        for name, its in json.loads(policy).get("experts", {}).items():
            if name not in first or version < first[name]["version"]:
                first[name] = {"version": version} | (its if version == 1 or author == "the experts file" else {})
    op.bulk_insert(
        table, [{"expert": name, "c0": its.get("c0"), "price": its.get("price")} for name, its in first.items()]
    )


def _take_labels_from_blank_bundles() -> None:
    """Clears their labels, so that none becomes a fallback. Only a blank bundle has a gain of 1 and some confidence."""
    op.execute(
        "UPDATE decisions SET model_label = '' WHERE status = 'pending' AND truth IS NULL AND expert_label IS NULL"
        " AND gain = 1 AND expert_accuracy = 1 AND confidence > 0 AND risk IS NULL"
    )


def _keep_every_lease() -> None:
    op.create_table(
        "leases",
        sa.Column("case_number", sa.BigInteger(), nullable=False),
        sa.Column("lease", sa.Text(), nullable=False),
        sa.Column("reviewer", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("case_number", "lease", name=op.f("pk_leases")),
        sa.ForeignKeyConstraint(
            ["case_number"], ["cases.number"], name=op.f("fk_leases_case_number"), ondelete="CASCADE"
        ),
    )
    op.execute("INSERT INTO leases SELECT number, lease, reviewer FROM cases WHERE lease IS NOT NULL")


def _count_goals() -> None:
    op.add_column("decisions", sa.Column("disagreement", sa.Double()))
    audited = sa.text("(audit IS NOT NULL OR (decision = 'defer' AND audit_probability > 0))")
    op.drop_index("ix_decisions_audit", "decisions")
    op.create_index("ix_decisions_audit", "decisions", ["id"], sqlite_where=audited, postgresql_where=audited)
    counts = ["requests", "model_labels", "unaudited", "probes"]
    sums = ["expected", "expected_held", "expected_unanswered", "model_errors", "expert_errors", "audit_weight"]
    sums += ["answered_weight", "lost_weight", "surprise", "variance_expected", "variance_seen", "variance_per_chance"]
    sums += ["deferred_expected", "deferred_surprise", "probe_surprise"]
    op.create_table(
        "goal_totals",
        sa.Column("span", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("start", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("policy_version", sa.Integer(), autoincrement=False, nullable=False),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in counts),
        *(sa.Column(name, sa.Double(), nullable=False) for name in sums),
        sa.Column("shard", sa.Integer(), autoincrement=False, nullable=False, server_default="0"),
        sa.PrimaryKeyConstraint("span", "start", "policy_version", "shard", name=op.f("pk_goal_totals")),
    )


def _add_learner() -> None:
    op.add_column("decisions", sa.Column("relabelled_at", sa.BigInteger()))
    op.add_column("decisions", sa.Column("relabels", sa.Integer()))
    op.add_column("totals", sa.Column("relabels", sa.BigInteger(), nullable=False, server_default="0"))
    op.create_table(
        "learner",
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("holder", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.BigInteger(), nullable=False),
        sa.Column("record", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_learner")),
    )


def _add_proxy() -> None:
    op.add_column("decisions", sa.Column("task", sa.Text()))
    op.create_table(
        "relays",
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("id", "reason", "model", "excerpt", "classes")),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("requests", "last_at")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_relays")),
    )


def _drop_lease_clock() -> None:
    """Moves leases off schema 2's own clock. Each keeps the time that it had left."""
    now = time.time_ns() // 1_000_000
    op.add_column("cases", sa.Column("leased_at", sa.BigInteger(), nullable=False, server_default="0"))
    op.execute(
        f"UPDATE cases SET leased_at = {now},"
        f" lease_expires_at = lease_expires_at + {now} - coalesce((SELECT reading FROM lease_clock), 0)"
        " WHERE lease_expires_at > 0 AND closed_at IS NULL"
    )
    op.drop_table("lease_clock")


def _note_earlier_reviewers(connection: sa.Connection) -> None:
    op.add_column("cases", sa.Column("earlier_reviewers", sa.Text()))
    later = sa.text("closed_at IS NULL AND earlier_reviewers IS NOT NULL")
    op.create_index(
        "ix_cases_later", "cases", ["expert", "earlier_reviewers"], sqlite_where=later, postgresql_where=later
    )
    answers = sa.text("""
        SELECT cases.number, earlier.reviewer FROM cases JOIN consultations AS earlier USING (id)
        WHERE cases.closed_at IS NULL AND earlier.label IS NOT NULL AND earlier.reviewer IS NOT NULL
    """)
    by_case = defaultdict(list)
    for number, reviewer in connection.execute(answers).all():
        by_case[number].append(reviewer)
    if rows := [{"number": number, "names": reviewer_list(names)} for number, names in by_case.items()]:
        connection.execute(sa.text("UPDATE cases SET earlier_reviewers = :names WHERE number = :number"), rows)
