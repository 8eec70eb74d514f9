"""Reviewed cases for training: a table, with any images in a folder beside it, and a fair sample of them."""

import hashlib
import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from model_store.errors import DeferralError, InputError
from model_store.files import PRIVATE_FOLDER, write_private
from model_store.inputs import Input, RawInput
from model_store.manifest import Manifest
from model_store.rule.channels import DEFAULT_EXPERT
from model_store.spelling import missing_from
from model_store.table_format import BOOKKEEPING, EXPERT_PREFIX
from service.accounting.decision import Decision
from service.export import writing_csv
from service.ledger import Transaction, decisions, inputs, totals
from service.ledger.totals import ALL_TIME, Window

_OR_ERASED = "(see --keep-inputs), or that was erased"
# A fair sample takes this share of the audits. The others are left for the fit and its comparison.
_SHARE_TAKEN = 0.5


class NoCasesError(DeferralError):
    """There is nothing to export."""


class _LeftOutError(Exception):
    """A case can't be exported. The message says why, and follows a count of such cases."""


def export_cases(transaction: Transaction, window: Window, out: Path, to_refit: Manifest | None = None) -> list[str]:
    """Writes the cases, and returns what to tell the user.

    With `to_refit`, the table has that version's features, and only its classes.
    """
    files = Path(f"{out.stem.strip()}-images")
    for path in (out, out.parent / files):
        if path.exists():
            raise DeferralError(f"{path} exists, and may hold inputs that the ledger no longer has; use another name")
    newest = decisions.newest_labelled_input(transaction, window)
    example = inputs.get(transaction, newest) if newest else None
    columns = _columns(transaction, window, example, to_refit) if example else []
    named = [name for name in decisions.fitted_names(transaction, window) if name != DEFAULT_EXPERT]
    sources: Counter[str] = Counter()
    left_out: Counter[str] = Counter()
    with writing_csv(out) as (add, folder):
        add([*BOOKKEEPING, *(EXPERT_PREFIX + name for name in named), *columns])
        for decision in decisions.asked_or_known(transaction, window):
            try:
                label, source = _label(decision)
                if to_refit and missing_from([label, *dict(decision.answers).values()], to_refit.classes):
                    raise _LeftOutError("with a class that only another version has")
                kind, raw, _ = _input(transaction, decision)
                if example and kind is not example.kind:
                    raise _LeftOutError(f"from a version that took {kind.name}s")
                cells = kind.cells(raw, columns, partial(_save, folder, files / decision.id))
            except (_LeftOutError, InputError) as reason:
                left_out[str(reason)] += 1
                continue
            answers = dict(decision.answers)
            bookkeeping = [decision.id, label, answers.get(DEFAULT_EXPERT), source, decision.sampling_probability]
            add([*bookkeeping, *map(answers.get, named), *cells])
            sources[source] += 1
        reasons = [f"Left out: {count:,} {reason}." for reason, count in left_out.most_common()]
        if pruned := totals.overall(transaction, window).requests - decisions.count(transaction, window):
            reasons.append(f"Left out: any among the {pruned:,} decisions that --keep-decisions-days deleted.")
        if not sources:
            raise NoCasesError(" ".join(["there is no reviewed case with a stored input to export.", *reasons]))
    flags = example.kind.fit_flags if example else ""
    return [
        f"Wrote {out}{f' and {out.parent / files}' * (out.parent / files).exists()}. Cases: {sources.total():,};"
        f" labelled by the truth: {sources['truth']:,}; by the expert alone: {sources['expert']:,}.",
        *reasons,
        f"To retrain: deferral fit{flags} --data ORIGINAL --data {shlex.quote(str(out))}",
    ]


class FairSample(NamedTuple):
    """A sample in which every request had the same chance, taken from deferrals and audits, in which they didn't."""

    decisions: list[Decision]  # With those that got no answer: leaving them out would flatter.
    chance: float  # That each request had.
    # The chance that each other case of that period had of being left, relative to a deferral's. By id.
    chances_left: dict[str, float]
    waiting_since: int | None = None  # The period ends there, at the oldest case that has no answer yet.


def fair_sample(transaction: Transaction, first_id: str) -> FairSample | None:
    """Samples the requests since that id. Returns None if some of the latest had no chance of reaching an expert."""
    if (start := decisions.audited_since(transaction, first_id)) is None:
        return None
    chance = _SHARE_TAKEN * decisions.least_audit_chance(transaction, start)
    taken: list[Decision] = []
    left: dict[str, float] = {}
    for decision in decisions.asked_or_known(transaction, ALL_TIME):
        if decision.id <= start or (decision.decision == "predict" and decision.audit is None):
            continue
        if _draw(decision.id) < chance / decision.sampling_probability:
            taken.append(decision)
        elif decision.awaits_expert:  # Only a case outside the sample may say where the sample ends.
            return FairSample(taken, chance, left, decision.created_at)
        else:
            left[decision.id] = (decision.sampling_probability - chance) / (1 - chance)
    return FairSample(taken, chance, left)


def _draw(decision_id: str) -> float:
    """Returns a number from 0 to 1. It is the same in every round, so running again draws no luckier sample."""
    return int.from_bytes(hashlib.sha256(decision_id.encode()).digest()[:6], "big") / 2**48


def _columns(transaction: Transaction, window: Window, example: Input, to_refit: Manifest | None) -> list[str]:
    def others() -> Iterator[RawInput]:
        if to_refit:
            yield dict.fromkeys(each.name for each in to_refit.input.features)
        for decision in decisions.asked_or_known(transaction, window):
            with suppress(_LeftOutError):
                _label(decision)
                if (stored := _input(transaction, decision)).kind is example.kind:
                    yield stored.raw

    return example.kind.widened(example.kind.columns(example.raw), others())


def _label(decision: Decision) -> tuple[str, str]:
    # Never `decision.label`: for a fallback or an audit, that is the model's own guess.
    if decision.truth is not None:
        return decision.truth, "truth"
    if decision.awaits_expert:  # An answer so far is one that the rule doubts.
        raise _LeftOutError("still waiting for the expert")
    if decision.expert_label is not None:
        return decision.expert_label, "expert"
    raise _LeftOutError("that ended with no answer from the expert and no truth, such as fallbacks")


def _input(transaction: Transaction, decision: Decision) -> Input:
    if (stored := inputs.get(transaction, decision.id)) is not None:
        return stored
    if decision.decision == "predict" and decision.audit is None:
        raise _LeftOutError(f"whose input was never stored, since the model answered with no audit {_OR_ERASED}")
    if decision.expert_kind != "queue" and not any(each.is_case for each in decision.consultations):
        raise _LeftOutError(
            f"whose input was never stored, since the expert was a model, a URL or the caller's own {_OR_ERASED}"
        )
    if decision.reason == "queue_full":
        raise _LeftOutError("whose input was never stored, since the queue was full")
    raise _LeftOutError("whose input --keep-inputs-days deleted, or that was erased")


def _save(folder: Path, stem: Path, content: bytes, suffix: str) -> str:
    path = stem.with_suffix(suffix)
    (folder / path).parent.mkdir(PRIVATE_FOLDER, exist_ok=True)
    write_private(folder / path, content)
    return path.as_posix()
