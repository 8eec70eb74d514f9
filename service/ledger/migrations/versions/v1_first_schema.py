"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

_Id = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "activity",
        sa.Column("span", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("start", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("reviewer", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("answered", sa.BigInteger(), nullable=False),
        sa.Column("corrected", sa.BigInteger(), nullable=False),
        sa.Column("skipped", sa.BigInteger(), nullable=False),
        sa.Column("unanswerable", sa.BigInteger(), nullable=False),
        sa.Column("active_minutes", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("span", "start", "reviewer", name=op.f("pk_activity")),
    )
    op.create_table(
        "decisions",
        sa.Column("id", _Id, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("client", sa.Text(), nullable=False),
        sa.Column("idempotency_key", sa.Text(), nullable=True),
        sa.Column("fingerprint", sa.Text(), nullable=True),
        sa.Column("decision", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=True),
        sa.Column("answered_by", sa.Text(), nullable=True),
        sa.Column("answered_at", sa.BigInteger(), nullable=True),
        sa.Column("deadline", sa.BigInteger(), nullable=True),
        sa.Column("model_version", sa.Integer(), nullable=False),
        sa.Column("model_label", sa.Text(), nullable=False),
        sa.Column("confidence", sa.Double(), nullable=False),
        sa.Column("expert_accuracy", sa.Double(), nullable=False),
        sa.Column("gain", sa.Double(), nullable=False),
        sa.Column("c0", sa.Double(), nullable=False),
        sa.Column("threshold", sa.Double(), nullable=False),
        sa.Column("price", sa.Double(), nullable=False),
        sa.Column("policy_version", sa.Integer(), nullable=False),
        sa.Column("expert_kind", sa.Text(), nullable=False),
        sa.Column("expert_name", sa.Text(), nullable=True),
        sa.Column("expert_label", sa.Text(), nullable=True),
        sa.Column("reviewer", sa.Text(), nullable=True),
        sa.Column("audit", sa.Text(), nullable=True),
        sa.Column("audit_probability", sa.Double(), nullable=False),
        sa.Column("truth", sa.Text(), nullable=True),
        sa.Column("cost_consultation", sa.Double(), nullable=False),
        sa.Column("cost_expected_error", sa.Double(), nullable=False),
        sa.CheckConstraint("(status = 'answered') = (label IS NOT NULL)", name=op.f("ck_decisions_answered_has_label")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_decisions")),
    )
    op.create_index(
        "ix_decisions_deadline",
        "decisions",
        ["deadline"],
        unique=False,
        sqlite_where=sa.text("deadline IS NOT NULL"),
        postgresql_where=sa.text("deadline IS NOT NULL"),
    )
    op.create_index(
        "ix_decisions_retry",
        "decisions",
        ["client", "idempotency_key"],
        unique=True,
        sqlite_where=sa.text("idempotency_key IS NOT NULL"),
        postgresql_where=sa.text("idempotency_key IS NOT NULL"),
    )
    op.create_table(
        "events",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("payload", sa.Text(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_events")),
    )
    op.create_index("ix_events_due", "events", ["due_at"], unique=False)
    op.create_table(
        "evidence",
        sa.Column("span", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("start", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("model_version", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("finding", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("observed", sa.BigInteger(), nullable=False),
        sa.Column("weight", sa.Double(), nullable=False),
        sa.Column("weight_squared", sa.Double(), nullable=False),
        sa.Column("hits", sa.Double(), nullable=False),
        sa.Column("hits_squared", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("span", "start", "model_version", "finding", name=op.f("pk_evidence")),
    )
    op.create_table(
        "identity",
        sa.Column("model_name", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("model_name", name=op.f("pk_identity")),
    )
    op.create_table(
        "keys",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("hash", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("revoked_at", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_keys")),
    )
    op.create_table(
        "policies",
        sa.Column("version", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("policy", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("version", name=op.f("pk_policies")),
    )
    op.create_table(
        "totals",
        sa.Column("span", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("start", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("model_version", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("requests", sa.BigInteger(), nullable=False),
        sa.Column("deferred", sa.BigInteger(), nullable=False),
        sa.Column("pending", sa.BigInteger(), nullable=False),
        sa.Column("fallbacks", sa.BigInteger(), nullable=False),
        sa.Column("open_cases", sa.BigInteger(), nullable=False),
        sa.Column("reserved", sa.BigInteger(), nullable=False),
        sa.Column("money_committed", sa.Double(), nullable=False),
        sa.Column("pending_consultation", sa.Double(), nullable=False),
        sa.Column("pending_expected_error", sa.Double(), nullable=False),
        sa.Column("consultations", sa.BigInteger(), nullable=False),
        sa.Column("audits", sa.BigInteger(), nullable=False),
        sa.Column("money_spent", sa.Double(), nullable=False),
        sa.Column("cost_consultation", sa.Double(), nullable=False),
        sa.Column("cost_expected_error", sa.Double(), nullable=False),
        sa.Column("cost_audit", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("span", "start", "model_version", name=op.f("pk_totals")),
    )
    op.create_table(
        "actions",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", _Id, nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("reviewer", sa.Text(), nullable=True),
        sa.Column("label", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["id"], ["decisions.id"], name=op.f("fk_actions_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_actions")),
    )
    op.create_index("ix_actions_case", "actions", ["id"], unique=False)
    op.create_index(
        "ix_actions_one_ending",
        "actions",
        ["id"],
        unique=True,
        sqlite_where=sa.text("action IN ('answered', 'unanswerable', 'expired')"),
        postgresql_where=sa.text("action IN ('answered', 'unanswerable', 'expired')"),
    )
    op.create_index(
        "ix_actions_skips",
        "actions",
        ["reviewer", "id"],
        unique=False,
        sqlite_where=sa.text("action = 'skipped'"),
        postgresql_where=sa.text("action = 'skipped'"),
    )
    op.create_table(
        "cases",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", _Id, nullable=False),
        sa.Column("minus_gain", sa.Double(), nullable=False),
        sa.Column("opened_at", sa.BigInteger(), nullable=False),
        sa.Column("closed_at", sa.BigInteger(), nullable=True),
        sa.Column("lease", sa.Text(), nullable=True),
        sa.Column("lease_expires_at", sa.BigInteger(), nullable=False),
        sa.Column("reviewer", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["id"], ["decisions.id"], name=op.f("fk_cases_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_cases")),
        sa.UniqueConstraint("id", name=op.f("uq_cases_id")),
    )
    op.create_index(
        "ix_cases_gain",
        "cases",
        ["minus_gain", "number"],
        unique=False,
        sqlite_where=sa.text("closed_at IS NULL"),
        postgresql_where=sa.text("closed_at IS NULL"),
    )
    op.create_index(
        "ix_cases_oldest",
        "cases",
        ["number"],
        unique=False,
        sqlite_where=sa.text("closed_at IS NULL"),
        postgresql_where=sa.text("closed_at IS NULL"),
    )
    op.create_index(
        "ix_cases_taken",
        "cases",
        ["lease_expires_at"],
        unique=False,
        sqlite_where=sa.text("closed_at IS NULL AND lease IS NOT NULL"),
        postgresql_where=sa.text("closed_at IS NULL AND lease IS NOT NULL"),
    )
    op.create_table(
        "inputs",
        sa.Column("id", _Id, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["id"], ["decisions.id"], name=op.f("fk_inputs_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_inputs")),
    )
