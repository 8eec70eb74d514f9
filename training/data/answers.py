"""The experts' answers in the data: who gave each, the rows that they alone label, and notices of what is odd."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from model_store.rule.channels import DEFAULT_EXPERT
from model_store.spelling import fold, quoted, tidy
from training.data.dataset import NOT_ASKED, OUTSIDE, DataError, Source
from training.data.splits import SPLIT_NAMES, input_keys

# Each has a channel, and a column of answers as long as the data.
MOST_EXPERTS = 500
_LONGEST_NAME = 200
# If more of a log's rows than this repeat another, down to who answered, its scores are too coarse to name a case.
_MOST_REPEATS = 0.01

# A fifth of them is held out for calibration, which needs five.
FEWEST_TRUE_ROWS = 25

# On fewer answers than this, a good expert may well make no mistake.
FLAWLESS_ANSWERS = 50


def checked_name(text: str, where: str) -> str:
    name = tidy(text)
    if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()):
        raise DataError(
            f"{where}: an expert's name must be 1 to {_LONGEST_NAME} printable characters, not {name[:60]!r}"
        )
    return name


def check_size(experts: int, where: object) -> None:
    if experts > MOST_EXPERTS:
        raise DataError(
            f"{where} has {experts:,} experts, and the most is {MOST_EXPERTS}; give those who are alike one name"
        )


def to_wide_form(source: Source, *, scores: bool = False) -> Source:
    """Turns a row for each answer into a column for each expert. An expert's second answer starts a second row."""
    if source.answered_by is None:
        return source
    rows, blank = len(source.labels), [""] * len(source.labels)
    cells = next((each for name, each in source.answers.items() if fold(name) == DEFAULT_EXPERT), blank)
    wide = {name: each for name, each in source.answers.items() if fold(name) != DEFAULT_EXPERT}
    who = [
        fold(name) or DEFAULT_EXPERT if fold(cell) else "" for name, cell in zip(source.answered_by, cells, strict=True)
    ]
    names = _spellings(source, who)
    splits = [SPLIT_NAMES.get(fold(cell), cell) for cell in source.splits or blank]
    inputs = list(zip(input_keys(source.inputs).tolist(), map(fold, source.groups or blank), strict=True))
    # Rows that differ in anything but the answer are different cases that look alike.
    alike = zip(inputs, splits, *(map(fold, each) for each in (source.labels, *wide.values())), strict=True)
    given: Counter[object] = Counter()
    merged: dict[object, int] = {}
    places = []
    for case, name in zip(alike, who, strict=True):
        given[case, name] += 1
        places.append(merged.setdefault((case, given[case, name]), len(merged)))
    if coarse := scores and source.groups is None and rows - len(given) > _MOST_REPEATS * rows:
        places = list(range(rows))
    kept = np.unique(places, return_index=True)[1]
    answers = {name: [""] * len(kept) for name in names.values()}
    for place, name, cell in zip(places, who, cells, strict=True):
        if name:
            answers[names[name]][place] = cell
    if twice := [name for name in wide if fold(name) in names]:
        raise DataError(f"the expert {twice[0]!r} has a column, and is in --expert-name-column too; keep one of them")
    notices = []
    if len(kept) < rows:
        notices.append(f"The {rows:,} rows are merged into {len(kept):,}, each with the answers to one input.")
    if unnamed := sum(bool(name) and not fold(cell) for name, cell in zip(who, source.answered_by, strict=True)):
        notices.append(f"Warning: {unnamed:,} answers name no expert, and count as those of {DEFAULT_EXPERT!r}.")
    labelled = Counter(each for each, _ in set(zip(inputs, map(fold, source.labels), strict=True)))
    if coarse:
        notices.append("Many rows have the same scores, so each is a case. --group-column joins a case's answers.")
    elif disputed := sum(count > 1 for count in labelled.values()):
        notices.append(f"{disputed:,} inputs have more than one label, and keep a row for each.")
    subset = replace(source, answers=wide, answered_by=None).subset(kept)
    return replace(subset, answers={**answers, **subset.answers}, notices=(*source.notices, *notices))


def _spellings(source: Source, who: Sequence[str]) -> dict[str, str]:
    """Returns each expert's name as shown, by its folded form, in an order that the rows' order doesn't change."""
    cells = source.answered_by or ()
    check_size(len(set(who) - {""}), "--expert-name-column")
    names: dict[str, str] = {}
    for (key, cell), _ in sorted(Counter(zip(who, cells, strict=True)).items(), key=lambda each: (-each[1], each[0])):
        if key and key not in names:
            names[key] = checked_name(cell.strip() or DEFAULT_EXPERT, source.inputs.describe(cells.index(cell)))
    return dict(sorted(names.items()))


def unify_experts(sources: Sequence[Source]) -> tuple[tuple[str, ...], list[Source]]:
    """Returns the experts of all the sources, and the sources with those names. The first spelling is kept."""
    names: dict[str, str] = {}
    for source in sources:
        for name in source.answers:
            names.setdefault(fold(name), name)
    check_size(len(names), "the data")
    alone = all(len(source.answers) <= 1 for source in sources) and len(names) == 2 and DEFAULT_EXPERT in names
    if alone and len({fold(name) for source in sources if not source.exported for name in source.answers}) == 1:
        # A service may give any name to the only expert of a bundle, and its export has that name.
        names = dict.fromkeys(names, next(iter(names.values())))

    def renamed(answers: Mapping[str, Sequence[str]]) -> dict[str, Sequence[str]]:
        return {names[fold(name)]: cells for name, cells in answers.items()}

    experts = tuple(dict.fromkeys(names.values())) or (DEFAULT_EXPERT,)
    return experts, [replace(source, answers=renamed(source.answers)) for source in sources]


def labelled_by_answers(source: Source) -> Source:
    """Fills each empty label with the row's commonest answer, and marks it as no more than that."""
    labels, filled = list(source.labels), np.full(len(source.labels), False)
    for row, label in enumerate(source.labels):
        if not fold(label) and (given := [cells[row] for cells in source.answers.values() if fold(cells[row])]):
            votes = Counter(map(fold, given))
            labels[row], filled[row] = max(given, key=lambda answer: votes[fold(answer)]), True
    if not filled.any():
        return source
    notices = [f"{filled.sum():,} of {len(labels):,} rows have an answer and no label, so the answer is learnt."]
    true = set(map(fold, source.labels)) - {""}
    if true and (novel := list(dict.fromkeys(each for each in labels if fold(each) and fold(each) not in true))):
        notices.append(
            f"These are answers and never a label: {quoted(novel)}. Empty the cells of any that is no class."
        )
    if source.expert_labelled is not None:
        filled |= source.expert_labelled
    return replace(source, labels=labels, expert_labelled=filled, notices=(*source.notices, *notices))


def true_rows(sources: Sequence[Source]) -> int:
    return sum(int((~source.by_expert).sum()) for source in sources)


def lacks_truth(sources: Sequence[Source]) -> bool:
    """Returns whether there is too little truth to measure anyone by, so that the aim is agreement."""
    return true_rows(sources) < min(FEWEST_TRUE_ROWS, sum(int(source.by_expert.sum()) for source in sources))


def agreement_notices(sources: Sequence[Source]) -> list[str]:
    if not (lacks_truth(sources) and (true := true_rows(sources))):
        return []
    return [f"The truth is known for {true:,} rows, which are trained on. To measure by it takes {FEWEST_TRUE_ROWS}."]


def outside_notices(experts: Sequence[str], cells: Sequence[Sequence[str]], answers: NDArray[np.int64]) -> list[str]:
    """Returns a notice of answers that are no class. `cells` has each expert's texts, and `answers` is [N, J]."""
    outside = answers == OUTSIDE
    texts = Counter(cells[expert][row] for row, expert in np.argwhere(outside).tolist())
    if not texts:
        return []
    counts = outside.sum(axis=0)
    names = [experts[each] for each in np.argsort(-counts, kind="stable").tolist() if counts[each]]
    who = f" They are from {quoted(names, whole=True)}." if len(experts) > 1 else ""
    return [
        f"{texts.total():,} of {(answers != NOT_ASKED).sum():,} answers are outside the classes, and count as failed"
        f" consultations: {quoted(text for text, _ in texts.most_common())}.{who} Leave a cell empty where the expert"
        " wasn't asked."
    ]


def flawless_notices(experts: Sequence[str], labels: NDArray[np.int64], answers: NDArray[np.int64]) -> list[str]:
    counts, right = (answers != NOT_ASKED).sum(axis=0), (answers == labels[:, None]).sum(axis=0)
    flawless = np.flatnonzero((counts >= FLAWLESS_ANSWERS) & (right == counts))
    if not len(flawless):
        return []
    names = quoted((experts[each] for each in flawless.tolist()), whole=True)
    whose = f"the answers from {names}" if len(experts) > 1 else "the expert's answers"
    return [
        f"Warning: all {counts[flawless].sum():,} of {whose} equal the label. If those labels were copied from the"
        " answers, an expert's accuracy is only agreement with itself, and every system cost is too low."
    ]
