"""Reviewed cases for training: a table, with any images in a folder beside it."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate, chain
from pathlib import Path
from typing import NamedTuple

from model_store.errors import DeferralError, InputError
from model_store.files import PRIVATE_FOLDER, write_private
from model_store.inputs import Input
from model_store.manifest import Manifest
from model_store.rollbacks import Rollback
from model_store.rule.channels import DEFAULT_EXPERT
from model_store.spelling import fold
from model_store.table_format import BOOKKEEPING, EXPERT_PREFIX
from service.accounting.decision import Decision
from service.export import writing_csv
from service.ledger import Ledger, Transaction, decisions, inputs, learning, totals
from service.ledger.totals import ALL_TIME, Window

# A refit takes at most this much, so that its time and memory have a bound.
MOST_CASES, _MOST_BYTES = 50_000, 4 << 30
_PAGE_CASES, _PAGE_BYTES = 1000, 32 << 20
_LAST_ID = "g"  # It sorts after every id.
_SEE_FLAG = "(see --keep-inputs)"
_OR_ERASED = f"{_SEE_FLAG}, or that was erased"

_Case = tuple[Decision, Input | None]


class NoCasesError(DeferralError):
    """There is nothing to export."""


class _LeftOutError(Exception):
    """A case can't be exported. The message says why, and follows a count of such cases."""


class ExportedCase(NamedTuple):
    id: str
    labelled_at: int  # By its last answer, or by a later truth or correction that changed its label.
    expert: str | None  # The first who was asked.


class _Written(NamedTuple):
    sources: Counter[str]  # Of the labels.
    reasons: list[str]  # For leaving cases out.


def export_cases(transaction: Transaction, window: Window, out: Path) -> list[str]:
    """Writes the cases, and returns what to tell the user."""
    for path in (out, out.parent / _images_of(out)):
        if path.exists():
            raise DeferralError(f"{path} exists, and may hold inputs that the ledger no longer has; use another name")

    def cases() -> Iterator[_Case]:
        # Both come in the order of their ids.
        with closing(inputs.labelled(transaction, window)) as stored:
            ahead = next(stored, None)
            for decision in decisions.asked_or_known(transaction, window):
                while ahead and ahead[0] < decision.id:
                    ahead = next(stored, None)
                yield decision, ahead[1] if ahead and ahead[0] == decision.id else None

    def check(decision: Decision, _label: str) -> None:
        if decision.task != task:
            raise _LeftOutError("that answered another prompt than the newest case did")

    newest = decisions.newest_labelled_input(transaction, window)
    task = decisions.get(transaction, newest).task if newest else None
    example = inputs.get(transaction, newest) if newest else None
    pruned = totals.overall(transaction, window).requests - decisions.count(transaction, window)
    more = [f"Left out: any among the {pruned:,} decisions that --keep-decisions-days deleted."] * bool(pruned)
    columns = _columns(example, (each for _, each in inputs.labelled(transaction, window)))
    sources, reasons = _write(out, cases(), example, columns, decisions.fitted_names(transaction, window), more, check)
    flags, images = example.kind.fit_flags if example else "", out.parent / _images_of(out)
    return [
        f"Wrote {out}{f' and {images}' * images.exists()}. Cases: {sources.total():,};"
        f" labelled by the truth: {sources['truth']:,}; by the expert alone: {sources['expert']:,}.",
        *reasons,
        f"To retrain: deferral fit{flags} --data ORIGINAL --data {shlex.quote(str(out))}",
    ]


def export_newest_cases(
    ledger: Ledger, out: Path, to_refit: Manifest, rollbacks: Sequence[Rollback]
) -> tuple[list[ExportedCase], list[str]]:
    """Writes the newest cases with a version's features and only its classes. Returns them, and why any are left out.

    Each transaction is short, since on SQLite a reader keeps the WAL from being emptied.
    """
    pages, more = _newest_pages(ledger, to_refit.task.id if to_refit.task else None)
    if not pages:
        hint = "" if to_refit.task else f" {_SEE_FLAG}"
        raise NoCasesError(f"no case has both an answer and a stored input{hint}.")
    with ledger.read() as transaction:
        example = inputs.get(transaction, pages[-1][-1])
        oldest = decisions.get_many(transaction, pages[0][:1])
        window = Window(oldest[0].created_at if oldest else ALL_TIME.since, ALL_TIME.until)
        experts = decisions.fitted_names(transaction, window)
    exported: list[ExportedCase] = []

    def stored_inputs() -> Iterator[Input]:
        for ids in pages:
            with ledger.read() as transaction:
                stored = inputs.get_many(transaction, ids)
            yield from (stored[each] for each in ids if each in stored)

    def cases() -> Iterator[_Case]:
        for ids in pages:
            with ledger.read() as transaction:
                found, stored = decisions.get_many(transaction, ids), inputs.get_many(transaction, ids)
            yield from ((each, stored.get(each.id)) for each in found)

    def check(decision: Decision, label: str) -> None:
        if any(each.sets_aside(_exported(decision).labelled_at) for each in rollbacks):
            raise _LeftOutError("that a rollback set aside")
        if not classes.issuperset(map(fold, [label, *dict(decision.answers).values()])):
            raise _LeftOutError("with a class that only another version has")

    classes = set(map(fold, to_refit.classes))
    columns = _columns(example, stored_inputs(), [each.name for each in to_refit.input.features])
    written = _write(
        out, cases(), example, columns, experts, more, check, lambda each: exported.append(_exported(each))
    )
    return exported, written.reasons


def still_stored(ledger: Ledger, ids: Sequence[str]) -> set[str]:
    """Returns those of the cases whose inputs have been neither erased nor deleted for their age."""
    found: set[str] = set()
    for start in range(0, len(ids), _PAGE_CASES):
        with ledger.read() as transaction:
            found |= inputs.stored_among(transaction, ids[start : start + _PAGE_CASES])
    return found


def _newest_pages(ledger: Ledger, task: str | None) -> tuple[list[list[str]], list[str]]:
    """Returns the newest cases' ids, oldest first, in pages that fit in memory, and a note if there are older ones."""
    sizes: list[tuple[str, int]] = []
    while len(sizes) <= MOST_CASES:
        with ledger.read() as transaction:
            found = learning.newest_cases(transaction, task, sizes[-1][0] if sizes else _LAST_ID, _PAGE_CASES)
        sizes += found
        if len(found) < _PAGE_CASES:
            break
    pages: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
    for count, total in enumerate(accumulate(size for _, size in sizes)):
        if count == MOST_CASES or total > _MOST_BYTES:
            more = [f"Left out: all but the newest {count:,}."]
            break
        pages[count // _PAGE_CASES, total // _PAGE_BYTES].append(sizes[count][0])
    else:
        more = []
    return [ids[::-1] for ids in reversed(pages.values())], more


def _write(
    out: Path,
    cases: Iterable[_Case],
    example: Input | None,
    columns: Sequence[str],
    experts: Sequence[str],
    more_reasons: list[str],
    check: Callable[[Decision, str], None],
    on_written: Callable[[Decision], None] = lambda _: None,
) -> _Written:
    """Writes the cases of the `example`'s kind that pass the `check`."""
    named, images = [name for name in experts if name != DEFAULT_EXPERT], _images_of(out)
    sources: Counter[str] = Counter()
    left_out: Counter[str] = Counter()
    with writing_csv(out) as (add, folder):
        add([*BOOKKEEPING, *(EXPERT_PREFIX + name for name in named), *columns])
        for decision, stored in cases:
            try:
                label, source = _label(decision)
                check(decision, label)
                kind, raw, _ = _input(decision, stored)
                if example is None or kind is not example.kind:
                    raise _LeftOutError(f"from a version that took {kind.name}s")
                cells = kind.cells(raw, columns, partial(_save, folder, images, decision.id))
            except (_LeftOutError, InputError) as reason:
                left_out[str(reason)] += 1
                continue
            answers = dict(decision.answers)
            bookkeeping = [decision.id, label, answers.get(DEFAULT_EXPERT), source, decision.sampling_probability]
            add([*bookkeeping, *map(answers.get, named), *cells])
            sources[source] += 1
            on_written(decision)
        reasons = [f"Left out: {count:,} {reason}." for reason, count in left_out.most_common()] + more_reasons
        if not sources:
            raise NoCasesError(" ".join(["there is no reviewed case with a stored input to export.", *reasons]))
    return _Written(sources, reasons)


def _images_of(out: Path) -> Path:
    return Path(f"{out.stem.strip()}-images")


def _exported(decision: Decision) -> ExportedCase:
    steps = decision.consultations
    labelled_at = max([decision.relabelled_at or decision.created_at, *(each.ended_at or 0 for each in steps)])
    return ExportedCase(decision.id, labelled_at, steps[0].expert if steps else None)


def _columns(example: Input | None, stored: Iterable[Input], features: Sequence[str] = ()) -> tuple[str, ...]:
    """Returns the columns for inputs like the `example`, with one for each of the `features` too."""
    if example is None:
        return ()
    kind, wanted = example.kind, [dict.fromkeys(features)] * bool(features)
    others = chain(wanted, (each.raw for each in stored if each.kind is kind))
    return tuple(kind.widened(kind.columns(example.raw), others))


def _label(decision: Decision) -> tuple[str, str]:
    # Never `decision.label`: for a fallback or an audit, that is the model's own guess.
    if decision.truth is not None:
        return decision.truth, "truth"
    if decision.awaits_expert:  # An answer so far is one that the rule doubts.
        raise _LeftOutError("still waiting for the expert")
    if decision.expert_label is not None:
        return decision.expert_label, "expert"
    raise _LeftOutError("that ended with no answer from the expert and no truth, such as fallbacks")


def _input(decision: Decision, stored: Input | None) -> Input:
    if stored is not None:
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


def _save(folder: Path, images: Path, stem: str, content: bytes, suffix: str) -> str:
    path = (images / stem).with_suffix(suffix)
    (folder / path).parent.mkdir(PRIVATE_FOLDER, exist_ok=True)
    write_private(folder / path, content)
    return path.as_posix()
