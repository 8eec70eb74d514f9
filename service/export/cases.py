"""Reviewed cases as a table for training: features in columns, or images in a folder beside it."""

import csv
import shlex
from collections import Counter
from pathlib import Path

from model_store.cases_table import BOOKKEEPING, IMAGE, to_column
from model_store.errors import DeferralError
from model_store.inputs import RawInput
from model_store.inputs.image import open_image
from model_store.spelling import fold
from service.decision import Decision
from service.export.sheet import drafting, sheet
from service.ledger import Transaction, exports, inputs, totals
from service.ledger.buckets import Window


class _LeftOutError(Exception):
    """The message says why, after a count of such cases."""


def export_cases(transaction: Transaction, window: Window, out: Path) -> list[str]:
    """Returns what to tell the user."""
    images = Path(f"{out.stem.strip()}-images")
    for path in (out, out.parent / images):
        if path.exists():
            raise DeferralError(f"{path} exists, and may hold inputs that the ledger no longer has; use another name")
    newest = exports.newest_labelled_input(transaction, window)
    example = inputs.get(transaction, newest) if newest else None
    features = None if isinstance(example, bytes) else [name.strip() for name in example or ()]
    sources: Counter[str] = Counter()
    left_out: Counter[str] = Counter()
    with drafting(out) as folder, sheet(folder / out.name) as add:
        add([*BOOKKEEPING, *([IMAGE] if features is None else map(to_column, features))])
        for decision in exports.asked_or_known(transaction, window):
            try:
                label, source = _label(decision)
                raw = _input(transaction, decision)
                cells = _image(raw, folder, images / decision.id) if features is None else _values(raw, features)
            except _LeftOutError as reason:
                left_out[str(reason)] += 1
                continue
            add([decision.id, label, decision.expert_label, source, decision.sampling_probability, *cells])
            sources[source] += 1
        reasons = [f"Left out: {count:,} {reason}." for reason, count in left_out.most_common()]
        if pruned := totals.overall(transaction, window).requests - exports.count(transaction, window):
            reasons.append(f"Left out: any among the {pruned:,} decisions that --keep-decisions-days deleted.")
        if not sources:
            raise DeferralError(" ".join(["there is no reviewed case with a stored input to export.", *reasons]))
    return [
        f"Wrote {out}{f' and {out.parent / images}' if features is None else ''}. Cases: {sources.total():,};"
        f" labelled by the truth: {sources['truth']:,}; by the expert alone: {sources['expert']:,}.",
        *reasons,
        f"To retrain: python -m training.fit --data ORIGINAL --data {shlex.quote(str(out))}",
    ]


def _label(decision: Decision) -> tuple[str, str]:
    # Never `decision.label`: for a fallback or an audit, that is the model's own guess.
    if decision.truth is not None:
        return decision.truth, "truth"
    if decision.expert_label is not None:
        return decision.expert_label, "expert"
    if decision.awaits_expert:
        raise _LeftOutError("still waiting for the expert")
    raise _LeftOutError("that ended with no answer from the expert and no truth, such as fallbacks")


def _input(transaction: Transaction, decision: Decision) -> RawInput:
    if (raw := inputs.get(transaction, decision.id)) is not None:
        return raw
    if decision.decision == "predict" and decision.audit is None:
        raise _LeftOutError("whose input was never stored, since the model answered with no audit")
    if decision.expert_kind != "queue":
        raise _LeftOutError("whose input was never stored, since the expert was a model, a URL or the caller's own")
    if decision.reason == "queue_full":
        raise _LeftOutError("whose input was never stored, since the queue was full")
    raise _LeftOutError("whose input --keep-inputs-days deleted")


def _image(raw: RawInput, folder: Path, stem: Path) -> list[object]:
    """Saves the bytes as they were sent, so that training decodes what the service did."""
    if not isinstance(raw, bytes):
        raise _LeftOutError("from a version that took rows")
    path = stem.with_suffix(f".{open_image(raw).format}".lower())
    (folder / path).parent.mkdir(exist_ok=True)
    (folder / path).write_bytes(raw)
    return [path.as_posix()]


def _values(raw: RawInput, features: list[str]) -> list[object]:
    values = {} if isinstance(raw, bytes) else {fold(name): value for name, value in raw.items()}
    if values.keys() != set(map(fold, features)):
        raise _LeftOutError("from a version that took other inputs than the newest case's")
    if any(len(str(value)) >= csv.field_size_limit() for value in values.values()):
        raise _LeftOutError("with a value too long for a CSV cell")
    return [values[fold(name)] for name in features]
