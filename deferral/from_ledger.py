"""What a round of learning takes from a service's ledger: its cases, its policy and a fair sample."""

import argparse
import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

from model_store.errors import DeferralError
from model_store.flags import validated
from model_store.rule import Pricing
from model_store.spelling import same
from model_store.store import Store
from model_store.table_format import ID, SAMPLING_PROBABILITY
from service.accounting.decision import first_id_at
from service.export.cases import FairSample, NoCasesError, export_cases, fair_sample
from service.ledger import Transaction, decisions, policies
from service.ledger.schema import open_ledger
from service.ledger.totals import ALL_TIME
from service.policy.policy import Policy
from service.scheduling.clock import from_datetime, to_text
from service.settings import DatabaseSettings
from training.command_line import GoalOptions
from training.evaluation.guarantees import Goal
from training.learning.certification import Certification, SampledRequest
from training.learning.proposal import Incumbent
from training.learning.refit import learn
from training.report.run import goals_from

_USUAL_CONFIDENCE = 0.95
_RECENT_CASES = 1000


def _pricing(policy: Policy, only_expert: str | None) -> Pricing:
    return policy.pricing([name for name in policy.experts if only_expert is None or same(name, only_expert)])


def _last_asked(transaction: Transaction, ids: Sequence[str]) -> str | None:
    """Returns the expert who was asked last, since the policy also names experts that the service no longer has."""
    cases = (decisions.get(transaction, each) for each in reversed(ids[-_RECENT_CASES:]))
    return next((each.consultations[0].expert for each in cases if each.consultations), None)


def _lines(cases: Path) -> Iterator[list[str]]:
    csv.field_size_limit(2**31 - 1)  # A text may be longer than the module's usual limit.
    with cases.open(encoding="utf-8-sig", newline="") as file:
        yield from csv.reader(file)


def _ids(cases: Path) -> list[str]:
    lines = _lines(cases)
    column = next(lines).index(ID)
    return [line[column] for line in lines]


def _set_aside(sample: FairSample, cases: Path, aside: Path) -> None:
    """Moves the sample out of the export, so that not even the fit's splits or categories can depend on it."""
    taken, lines, rest = {each.id for each in sample.decisions}, _lines(cases), cases.with_suffix(".rest")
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
    return Certification(goals, confidence, requests, sample.chance, aside, len(_ids(aside)))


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
    first_new = first_id_at(from_datetime(promoted.manifest.created_at))
    with open_ledger(settings.database_url) as ledger, ledger.read() as transaction:
        try:
            _, *left_out, _ = export_cases(transaction, ALL_TIME, cases, promoted.manifest)
        except NoCasesError as reason:
            print(f"Nothing to learn yet: {reason}")
            return
        policy, ids = policies.current(transaction).policy, _ids(cases)
        pricing = _pricing(policy, _last_asked(transaction, ids) if len(promoted.manifest.experts) <= 1 else None)
        # Before the oldest case, inputs weren't kept or have been deleted.
        sample = fair_sample(transaction, max(first_new, ids[0])) if goals else None
    count = sum(each >= first_new for each in ids)
    print(f"Of {len(ids):,} cases, {count:,} came after {promoted.reference} was fitted.", *left_out, sep="\n")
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
    new = [each >= first_new for each in _ids(cases)]
    if goals and (policy.has_caps or policy.max_deferral_rate is not None):
        print("Warning: the policy has a cap or a max_deferral_rate. While one holds requests back, no promise holds.")
    learn(store, Incumbent(promoted), cases, new, pricing, flags.device, certification)
