"""A consultation is a record of its own, totals are also kept by expert, evidence by stratum, and shadows are new.

Nothing here imports the service's own accounting, which later versions may change.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import sqlalchemy as sa
from alembic import op

from model_store.spelling import same

revision = "2"
down_revision = "1"

_MINUTE, _HOUR = 60_000, 3_600_000
_ENDING = "action IN ('answered', 'unanswerable', 'expired', 'cancelled')"
_SUMS = ("observed", "weight", "weight_squared", "hits", "hits_squared")
# The last step of a transaction that changes totals. It gives a shard that no other is writing to, with no wait.
# Only one whose consultations count against a limit takes the budget's lock, and it fails if they no longer fit.
# Other consultations share that lock, so that a cap which is set while they commit can't miss them.
# With the schema in the locks' key, services that share a database don't wait for each other.
_TAKE_SHARD = """
CREATE FUNCTION take_shard(policy_version integer, ceilings json) RETURNS integer
LANGUAGE plpgsql SET lock_timeout = '10s' AS $$
DECLARE
    locks CONSTANT integer := hashtext('deferral totals ' || coalesce(current_schema(), ''));
    meter record;
    used double precision;
    shard integer := 0;
BEGIN
    IF ceilings IS NOT NULL THEN
        IF current_setting('transaction_isolation') <> 'read committed' THEN
            RAISE 'caps need default_transaction_isolation to be read committed';
        END IF;
        PERFORM pg_advisory_xact_lock(locks, -1);
        FOR meter IN SELECT * FROM json_to_recordset(ceilings) AS (
            table_name text, amount text, owner text, name text, span integer, since bigint, until bigint,
            ceiling double precision
        ) LOOP
            EXECUTE 'SELECT sum(' || quote_ident(meter.amount) || ') FROM ' || quote_ident(meter.table_name)
                || ' WHERE span = $1 AND start >= $2 AND start < $3'
                || ' AND ($4 IS NULL OR ' || quote_ident(meter.owner) || ' = $4)'
                INTO used USING meter.span, meter.since, meter.until, meter.name;
            IF used > meter.ceiling THEN
                RAISE serialization_failure USING MESSAGE = 'another writer used the allowance first';
            END IF;
        END LOOP;
    ELSIF policy_version IS NOT NULL THEN
        PERFORM pg_advisory_xact_lock_shared(locks, -1);
    END IF;
    IF policy_version IS NOT NULL AND policy_version < (SELECT max(version) FROM policies) THEN
        RAISE serialization_failure USING MESSAGE = 'the policy has changed';
    END IF;
    WHILE NOT pg_try_advisory_xact_lock(locks, shard) LOOP
        shard := shard + 1;
    END LOOP;
    RETURN shard;
END $$
"""


def upgrade() -> None:
    for name in ("risk", "plain_gain"):
        op.add_column("decisions", sa.Column(name, sa.Double()))
    op.add_column("decisions", sa.Column("gains", sa.Text()))
    op.add_column("decisions", sa.Column("belief", sa.LargeBinary()))
    for name in ("c0_override", "cost_mistake", "cost_model_mistake"):
        op.add_column("decisions", sa.Column(name, sa.Double()))
    op.add_column("decisions", sa.Column("truncated", sa.Boolean()))
    op.add_column("decisions", sa.Column("reference", sa.Text()))
    _index("ix_decisions_reference", "decisions", ["reference", "id"], "reference IS NOT NULL")
    _index("ix_decisions_audit", "decisions", ["id"], "audit IS NOT NULL")
    op.add_column("keys", sa.Column("expert", sa.Text()))
    op.add_column("inputs", sa.Column("context", sa.LargeBinary()))
    _shut_out_old_replicas()
    _give_cases_steps()
    _add_lease_clock()
    _add_consultations()
    _add_expert_totals(op.get_bind())
    _divide_evidence(op.get_bind())
    _add_shadows()
    _shard_totals()
    _add_quotas()


def _index(name: str, table: str, columns: list[str], where: str, *, unique: bool = False) -> None:
    op.create_index(name, table, columns, unique=unique, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


def _shut_out_old_replicas() -> None:
    """Stops any old replica, which would record deferrals with no consultation, and so no bill.

    Its readiness check and all that it does to decisions name these columns, so it now replies 503 instead.
    """
    op.execute("ALTER TABLE decisions RENAME COLUMN fingerprint TO request_hash")
    op.execute("ALTER TABLE identity RENAME COLUMN model_name TO model")


def _give_cases_steps() -> None:
    for name in ("oldest", "gain", "taken"):
        op.drop_index(f"ix_cases_{name}", "cases")
    with op.batch_alter_table("cases") as cases:
        cases.drop_constraint("uq_cases_id", type_="unique")
        cases.add_column(sa.Column("step", sa.Integer(), nullable=False, server_default="0"))
        cases.add_column(sa.Column("expert", sa.Text(), nullable=False, server_default="default"))
    op.create_index("ix_cases_step", "cases", ["id", "step"], unique=True)
    _index("ix_cases_oldest", "cases", ["expert", "number"], "closed_at IS NULL")
    _index("ix_cases_gain", "cases", ["expert", "minus_gain", "number"], "closed_at IS NULL")
    _index("ix_cases_taken", "cases", ["lease_expires_at"], "closed_at IS NULL AND lease IS NOT NULL")
    op.add_column("actions", sa.Column("step", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("actions", sa.Column("note", sa.Text()))
    op.drop_index("ix_actions_one_ending", "actions")
    _index("ix_actions_one_ending", "actions", ["id", "step"], _ENDING, unique=True)


def _add_lease_clock() -> None:
    """Starts the lease clock from the present, so that schema 1's leases keep the time that they had left."""
    op.create_table(
        "lease_clock",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("reading", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_lease_clock")),
    )
    op.execute(f"INSERT INTO lease_clock SELECT 1, {time.time_ns() // 1_000_000} WHERE EXISTS (SELECT 1 FROM cases)")


def _add_consultations() -> None:
    op.create_table(
        "consultations",
        sa.Column("id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("step", sa.Integer(), autoincrement=False, nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("expert", "fitted_as", "kind", "purpose")),
        *(sa.Column(name, sa.Double(), nullable=False) for name in ("c0", "price", "money")),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("opened_at", sa.BigInteger(), nullable=False),
        sa.Column("ended_at", sa.BigInteger()),
        *(sa.Column(name, sa.Text()) for name in ("label", "reviewer")),
        *(sa.Column(name, sa.BigInteger()) for name in ("input_tokens", "output_tokens")),
        sa.Column("unusable", sa.Boolean(), nullable=False),
        sa.Column("resumed", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["id"], ["decisions.id"], name=op.f("fk_consultations_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", "step", name=op.f("pk_consultations")),
    )
    _index("ix_consultations_one_open", "consultations", ["id"], "status = 'pending'", unique=True)
    op.execute(f"""
        INSERT INTO consultations
        SELECT d.id, 0, 'default', 'default', expert_kind,
            CASE WHEN audit IS NULL THEN 'deferral' ELSE 'audit' END, c0, price, price,
            CASE WHEN status = 'pending' OR audit = 'pending' THEN 'pending' WHEN status = 'unanswered' THEN status
                WHEN expert_label IS NOT NULL THEN 'answered' ELSE coalesce(ending.action, 'failed') END,
            created_at, coalesce(ending.at, CASE WHEN audit IS NULL THEN answered_at END), expert_label, d.reviewer,
            NULL, NULL, false, 0
        FROM decisions AS d LEFT JOIN actions AS ending ON ending.id = d.id AND ending.{_ENDING}
        WHERE audit IS NOT NULL OR (decision = 'defer' AND NOT (reason = 'queue_full' AND expert_kind = 'queue'))
    """)


def _add_shadows() -> None:
    _index("ix_decisions_truth", "decisions", ["id"], "truth IS NOT NULL")
    op.create_table(
        "shadows",
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("reference", sa.Text(), nullable=False),
        sa.Column("set_at", sa.BigInteger(), nullable=False),
        sa.Column("set_by", sa.Text()),
        sa.Column("cleared_at", sa.BigInteger()),
        sa.Column("problem", sa.Text()),
        sa.Column("problem_at", sa.BigInteger()),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_shadows")),
    )
    op.create_table(
        "shadow_pairs",
        sa.Column("id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("served_label", "label")),
        sa.Column("served_deferred", sa.Boolean(), nullable=False),
        sa.Column("shadow", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_shadow_pairs")),
    )
    counts = ("scored", "dropped", "failed", "labels_differ", "decisions_differ", "served_deferred", "shadow_deferred")
    op.create_table(
        "shadow_totals",
        *(sa.Column(name, sa.Integer(), autoincrement=False, nullable=False) for name in ("shadow", "served_version")),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("updated_at", *counts)),
        *(sa.Column(name, sa.Double(), nullable=False) for name in ("served_cost", "shadow_cost")),
        sa.PrimaryKeyConstraint("shadow", "served_version", name=op.f("pk_shadow_totals")),
    )


def _add_quotas() -> None:
    op.create_table(
        "quotas",
        sa.Column("client", sa.Text(), nullable=False),
        sa.Column("inputs_per_minute", sa.BigInteger()),
        sa.Column("min_c0", sa.Double()),
        sa.Column("max_consultations", sa.BigInteger()),
        sa.Column("per", sa.Text()),
        sa.Column("max_stored_bytes", sa.BigInteger()),
        sa.Column("repaid_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("client", name=op.f("pk_quotas")),
    )
    op.create_table(
        "client_totals",
        sa.Column("span", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("start", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("client", sa.Text(), autoincrement=False, nullable=False),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("reserved", "stored_bytes")),
        sa.Column("shard", sa.Integer(), autoincrement=False, nullable=False, server_default="0"),
        sa.PrimaryKeyConstraint("span", "start", "client", "shard", name=op.f("pk_client_totals")),
    )
    op.execute(f"""
        INSERT INTO client_totals SELECT {_HOUR}, opened_at / {_HOUR} * {_HOUR}, client, count(*), 0, 0
        FROM consultations AS c JOIN decisions USING (id)
        WHERE client <> '' AND c.status IN ('answered', 'unanswered', 'pending') GROUP BY 2, client
    """)
    op.execute("""
        INSERT INTO client_totals SELECT 0, 0, client, 0, sum(length(content)), 0
        FROM inputs JOIN decisions USING (id) WHERE client <> '' GROUP BY client
    """)


def _shard_totals() -> None:
    keys = {"totals": ["model_version"], "expert_totals": ["expert"], "evidence": ["model_version", "finding"]}
    for name, key in keys.items():
        with op.batch_alter_table(name) as table:
            table.drop_constraint(f"pk_{name}", type_="primary")
            table.add_column(sa.Column("shard", sa.Integer(), nullable=False, server_default="0"))
            table.create_primary_key(f"pk_{name}", ["span", "start", *key, "shard"])
    if op.get_bind().dialect.name == "postgresql":
        op.get_bind().exec_driver_sql(_TAKE_SHARD)


def _add_expert_totals(connection: sa.Connection) -> None:
    """Adds totals by expert. The bill comes from the old totals, which also cover decisions that were deleted."""
    counts = {
        "pending": "reserved - consultations",
        "open_cases": "open_cases",
        "failed": "0",
        "reserved": "reserved",
        "money_reserved": "money_committed + money_spent",
        "money_committed": "money_committed",
        **{name: name for name in ("consultations", "audits", "money_spent", "cost_consultation", "cost_audit")},
        **dict.fromkeys(("input_tokens", "output_tokens", "checked", "correct"), "0"),
    }
    op.create_table(
        "expert_totals",
        sa.Column("span", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("start", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("expert", sa.Text(), autoincrement=False, nullable=False),
        *(
            sa.Column(name, sa.Double() if name.startswith(("money", "cost")) else sa.BigInteger(), nullable=False)
            for name in counts
        ),
        sa.PrimaryKeyConstraint("span", "start", "expert", name=op.f("pk_expert_totals")),
    )
    sums = ", ".join(f"sum({amount})" for amount in counts.values())
    op.execute(
        f"INSERT INTO expert_totals SELECT span, start, 'default', {sums} FROM totals GROUP BY span, start"
        " HAVING sum(reserved) > 0"
    )
    changes: defaultdict[tuple[Any, ...], dict[str, float]] = defaultdict(lambda: dict.fromkeys(counts, 0))
    query = "SELECT c.status, c.label, truth, created_at FROM consultations AS c JOIN decisions USING (id)"
    for status, label, truth, created_at in connection.execute(sa.text(query).execution_options(yield_per=1000)):
        for bucket in _buckets(created_at):
            sums_of = changes[*bucket, "default"]
            sums_of["failed"] += status in ("failed", "expired", "unanswerable")
            sums_of["checked"] += label is not None and truth is not None
            sums_of["correct"] += label is not None and same(label, truth)
    _add(connection, "expert_totals", ("span", "start", "expert"), changes)


def _add(
    connection: sa.Connection, table: str, key: tuple[str, ...], changes: Mapping[tuple[Any, ...], dict[str, float]]
) -> None:
    if rows := [dict(zip(key, at, strict=True)) | sums for at, sums in changes.items() if any(sums.values())]:
        additions = ", ".join(f"{name} = {table}.{name} + excluded.{name}" for name in rows[0] if name not in key)
        statement = (
            f"INSERT INTO {table} ({', '.join(rows[0])}) VALUES ({', '.join(f':{name}' for name in rows[0])})"
            f" ON CONFLICT ({', '.join(key)}) DO UPDATE SET {additions}"
        )
        connection.execute(sa.text(statement), rows)


def _divide_evidence(connection: sa.Connection) -> None:
    """Counts each decision again. Those that were deleted stay where they were counted."""
    connection.exec_driver_sql("UPDATE evidence SET finding = replace(finding, 'audited_', 'answered_audit_')")
    changes: defaultdict[tuple[Any, ...], dict[str, float]] = defaultdict(lambda: dict.fromkeys(_SUMS, 0))
    query = "SELECT * FROM decisions WHERE truth IS NOT NULL OR audit IS NOT NULL OR reason <> 'gain_below_threshold'"
    for row in connection.execute(sa.text(query).execution_options(yield_per=1000)):
        for sign, stratified in [(-1, False), (1, True)]:
            for finding, hit, weight in _findings(row, stratified):
                for bucket in _buckets(row.created_at):
                    sums = changes[*bucket, row.model_version, finding]
                    for name, amount in zip(_SUMS, (1, weight, weight**2, weight * hit, weight**2 * hit), strict=True):
                        sums[name] += sign * amount
    _add(connection, "evidence", ("span", "start", "model_version", "finding"), changes)


def _buckets(moment: int) -> list[tuple[int, int]]:
    return [(_MINUTE, moment - moment % _MINUTE), (_HOUR, moment - moment % _HOUR), (0, 0)]


def _findings(row: Any, stratified: bool) -> Iterator[tuple[str, bool, float]]:
    """Yields a decision's findings as schema 2 counts them, or else as schema 1 did."""

    def equal(one: str, other: str) -> bool:
        return same(one, other) if stratified else one == other

    model, expert, truth = row.model_label, row.expert_label, row.truth
    pairs = {"model_right": (model, truth), "expert_right": (expert, truth), "agreed": (model, expert)}
    if row.decision == "defer":
        group, weight = "deferred", 1.0
        if stratified and row.answered_by == "fallback" and row.reason != "unanswerable":
            yield "unreached", True, 1
        else:
            pairs["final_right"] = (expert if row.status == "unanswered" else row.label, truth)
    else:
        stratum = "held" if stratified and row.reason != "gain_below_threshold" else "answered"
        if stratum == "held":
            yield stratum, True, 1
        if truth is not None:
            yield f"{stratum}_model_right", equal(model, truth), 1
        if row.audit is None:
            return
        group, weight = f"{stratum}_audit", 1 / row.audit_probability
        if stratified:
            yield group, True, 1
    for found, (one, other) in pairs.items():
        if one is not None and other is not None:
            yield f"{group}_{found}", equal(one, other), weight
