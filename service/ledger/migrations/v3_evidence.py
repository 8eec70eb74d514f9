"""The part of the migration to schema 3 that counts its new findings for the decisions that are already stored."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, fields
from itertools import groupby

import sqlalchemy as sa

from service.accounting.accuracy import WeightedCounts
from service.accounting.consultation import Consultation
from service.accounting.decision import Decision
from service.accounting.findings import findings
from service.scheduling.clock import HOUR, MINUTE

_NEW = re.compile(r"deferred_final_agreed|unreached(_guess)?_right.*|.*_over_.*|.*_(c0|price|price_squared)")
_OF_A_GUESS = {
    "deferred_model_right": "deferred_guess_right",
    "deferred_agreed": "deferred_guess_agreed",
    "unreached": "unreached_guess",
}
_INSERT = (
    "INSERT INTO evidence (span, start, model_version, finding, shard, observed, weight, weight_squared, hits,"
    " hits_squared)"
)


def recount(connection: sa.Connection) -> None:
    _set_guesses_apart(connection)
    _count_new_findings(connection)


def _set_guesses_apart(connection: sa.Connection) -> None:
    """Renames the findings of blank bundles. It goes by version, so as to cover their deleted decisions too."""
    blank = "SELECT DISTINCT model_version FROM decisions WHERE gain = 1 AND expert_accuracy = 1 AND risk IS NULL"
    rename = "UPDATE evidence SET finding = :new WHERE finding = :old AND model_version = :version"
    guessed = (
        f"{_INSERT} SELECT span, start, model_version, 'guessed', shard, deferred, deferred, deferred, deferred,"
        " deferred FROM totals WHERE model_version = :version"
    )
    for version in connection.scalars(sa.text(blank)).all():
        names = [{"old": old, "new": new, "version": version} for old, new in _OF_A_GUESS.items()]
        connection.execute(sa.text(rename), names)
        connection.execute(sa.text(guessed), {"version": version})


def _count_new_findings(connection: sa.Connection) -> None:
    sums: defaultdict[tuple[int, int, int, str], WeightedCounts] = defaultdict(WeightedCounts)
    for decision in _deferred_or_audited(connection):
        moment = decision.created_at
        for finding, hit, weight in findings(decision):
            if _NEW.fullmatch(finding):
                for span, start in [(MINUTE, moment - moment % MINUTE), (HOUR, moment - moment % HOUR), (0, 0)]:
                    sums[span, start, decision.model_version, finding].count(hit, weight)
    key = ("span", "start", "version", "finding")
    values = "(:span, :start, :version, :finding, 0, :observed, :weight, :weight_squared, :hits, :hits_squared)"
    if rows := [dict(zip(key, at, strict=True)) | asdict(counts) for at, counts in sums.items()]:
        connection.execute(sa.text(f"{_INSERT} VALUES {values}"), rows)


def _deferred_or_audited(connection: sa.Connection) -> Iterator[Decision]:
    """Yields those decisions, from the columns that the tables have at this point, whatever later schemas add."""
    own, steps = (sa.Table(name, sa.MetaData(), autoload_with=connection) for name in ("decisions", "consultations"))
    own_names = [each.name for each in fields(Decision) if each.name in own.c]
    step_names = [each.name for each in fields(Consultation) if each.name in steps.c]
    query = (
        sa.select(*own.c[tuple(own_names)], *steps.c[tuple(step_names)])
        .outerjoin_from(own, steps, own.c.id == steps.c.id)
        .where((own.c.decision == "defer") | own.c.audit.is_not(None))
        .order_by(own.c.id, steps.c.step)
        .execution_options(yield_per=1000)
    )
    for values, rows in groupby(connection.execute(query), lambda row: row[: len(own_names)]):
        asked = (dict(zip(step_names, row[len(own_names) :], strict=True)) for row in rows)
        consultations = tuple(Consultation(**each) for each in asked if each["step"] is not None)
        yield Decision(**dict(zip(own_names, values, strict=True)), consultations=consultations)
