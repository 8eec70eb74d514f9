"""The one round of `deferral learn`, which may also set a fair sample aside to certify on."""

import argparse
import csv
from collections.abc import Sequence
from pathlib import Path

from deferral.learning.cases import read_cases
from model_store.errors import DeferralError
from model_store.flags import validated
from model_store.store import Store
from model_store.table_format import ID, SAMPLING_PROBABILITY
from service.accounting.decision import first_id_at
from service.export.cases import NoCasesError
from service.export.fair_sample import FairSample, fair_sample
from service.ledger.schema import open_ledger
from service.scheduling.clock import to_text
from service.settings import DatabaseSettings
from training.command_line import GoalOptions
from training.data.tables.csv_table import exported_column, exported_rows
from training.evaluation.guarantees import Goal
from training.learning.certification import Certification, SampledRequest
from training.learning.incumbent import Incumbent
from training.learning.refit import learn
from training.report.run import goals_from

_USUAL_CONFIDENCE = 0.95


def _set_aside(sample: FairSample, cases: Path, aside: Path) -> None:
    """Moves the sample out of the export, so that not even the fit's splits or categories can depend on it."""
    taken, lines, rest = {each.id for each in sample.decisions}, exported_rows(cases), cases.with_suffix(".rest")
    header = next(lines)
    id_column, chance_column = header.index(ID), header.index(SAMPLING_PROBABILITY)
    with aside.open("w", encoding="utf-8", newline="") as one, rest.open("w", encoding="utf-8", newline="") as other:
        to_sample, to_rest = csv.writer(one), csv.writer(other)
        to_sample.writerow(header)
        to_rest.writerow(header)
        for line in lines:
            line[chance_column] = str(sample.chances_left.get(line[id_column], line[chance_column]))
            (to_sample if line[id_column] in taken else to_rest).writerow(line)
    rest.replace(cases)


def _certification(goals: Sequence[Goal], confidence: float, sample: FairSample, cases: Path) -> Certification:
    _set_aside(sample, cases, aside := cases.with_name("sample.csv"))
    requests = [
        SampledRequest(
            each.id, each.truth or "", "" if each.awaits_expert else each.expert_label or "", dict(each.answers)
        )
        for each in sample.decisions
    ]
    print(f"Set aside to certify on: {len(requests):,} requests, each drawn with a chance of {sample.chance:.2%}.")
    if sample.waiting_since is not None:
        print(f"They end at {to_text(sample.waiting_since)}, since a case from then still waits for its answer.")
    return Certification(goals, confidence, requests, sample.chance, aside, len(exported_column(aside, ID)))


def learn_from_ledger(flags: argparse.Namespace, cases: Path) -> None:
    settings, store = DatabaseSettings.from_flags(flags), Store(flags.store)
    if settings.model != settings.model_name:
        raise DeferralError(f"a service of {settings.model} follows no promotion; give the model's name alone")
    promoted = store.open(settings.model)
    options = validated(GoalOptions, vars(flags))
    confidence = options.guarantee or _USUAL_CONFIDENCE
    if options != GoalOptions():
        options = options.model_copy(update={"guarantee": confidence})
    goals = goals_from(options, promoted.manifest.classes)
    with open_ledger(settings.database_url) as ledger:
        try:
            read = read_cases(ledger, store, promoted, cases)
        except NoCasesError as reason:
            print(f"Nothing to learn yet: {reason}")
            return
        with ledger.read() as transaction:
            # Before the oldest case, inputs weren't kept or have been deleted.
            sample = fair_sample(transaction, max(first_id_at(read.since), read.ids[0])) if goals else None
    count, policy = len(read.new), read.policy
    print(
        f"Of {len(read.ids):,} cases, {count:,} came after {promoted.reference} was fitted.", *read.left_out, sep="\n"
    )
    if count < max(1, flags.min_new):
        print(f"Nothing to learn yet: a round takes {max(1, flags.min_new):,} new cases (--min-new).")
        return
    if goals and sample is None:
        print(
            f"Nothing can be certified, so {promoted.reference} stays promoted. The model's latest answers had no"
            " chance of an audit, so the cases are no fair sample of the traffic. Set the policy's audit_rate, with"
            " an expert who is neither paused nor at a cap, and run this again after more traffic."
        )
        return
    certification = _certification(goals, confidence, sample, cases) if sample else None
    new = [each in read.new for each in exported_column(cases, ID)]
    if goals and (policy.has_caps or policy.max_deferral_rate is not None):
        print("Warning: the policy has a cap or a max_deferral_rate. While one holds requests back, no promise holds.")
    if goals and (overriding := "goal" if policy.goal else policy.mistake_value and "mistake_value"):
        print(f"Warning: the policy has a {overriding}. Clear it before you set a certified c0.")
    learn(store, Incumbent(promoted), cases, new, read.pricing, flags.device, certification, notes=read.learnt.notes)
