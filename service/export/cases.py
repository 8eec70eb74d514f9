"""Reviewed cases as a table for training: features, scores or text in columns, or images in a folder beside it."""

import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from model_store.cases_table import BOOKKEEPING, EXPERT_PREFIX
from model_store.changes import beyond
from model_store.channels import DEFAULT_EXPERT
from model_store.errors import DeferralError, InputError
from model_store.inputs import Input, RawInput
from model_store.manifest import Manifest
from model_store.private import PRIVATE_FOLDER, write_private
from service.accounting.decision import Decision
from service.export.sheet import drafting, sheet
from service.ledger import Transaction, decisions, inputs, totals
from service.ledger.totals import Window

_OR_ERASED = "(see --keep-inputs), or that was erased"


class NoCasesError(DeferralError):
    """There is nothing to export."""


class _LeftOutError(Exception):
    """The message says why, after a count of such cases."""


def export_cases(transaction: Transaction, window: Window, out: Path, to_refit: Manifest | None = None) -> list[str]:
    """Returns what to tell the user. With `to_refit`, the table has that version's features, and only its classes."""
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
    with drafting(out) as folder, sheet(folder / out.name) as add:
        add([*BOOKKEEPING, *(EXPERT_PREFIX + name for name in named), *columns])
        for decision in decisions.asked_or_known(transaction, window):
            try:
                label, source = _label(decision)
                if to_refit and beyond([label, *dict(decision.answers).values()], to_refit.classes):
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
