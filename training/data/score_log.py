"""A table whose score:CLASS columns are a classifier's output: its classes, and how its numbers are to be read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from model_store.inputs import Feature
from model_store.inputs.scores import ROUNDING, Reading, ScoreSpec, scored_class, sum_slack
from model_store.spelling import fold, missing_from, quoted
from training.data.dataset import DataError, Inputs, InputsView, Source

# A log in which this share of the rows are probabilities holds probabilities, and the other rows are faults.
_NEARLY_ALL = 0.95
_ROWS_SAMPLED = 5_000
_NOTHING_KNOWN = "no row of the log has a label or an expert's answer, so there is nothing to learn from"


def scored_classes(columns: Sequence[str], where: str) -> tuple[str, ...]:
    """Returns the classes that have a column of scores, in the order of the columns."""
    names = tuple(name for column in columns if (name := scored_class(column)) is not None)
    if not names:
        found = f"; its columns are {quoted(columns)}" if columns else ""
        raise DataError(
            f"--base scores needs a table with a column score:CLASS for each class, and {where} has none{found}"
        )
    if "" in names:
        raise DataError(f"{where} has a column 'score:' that names no class")
    if twice := [name for name, count in Counter(map(fold, names)).items() if count > 1]:
        raise DataError(f"{where} has more than one column of scores for {twice[0]!r}; keep one")
    return names


def with_unscored(scored: str, labels: Sequence[str]) -> tuple[str, str]:
    """Returns the two classes of a log with one column. Its class is second, since a band is of that one's score."""
    others = missing_from(labels, [scored])
    if not labels:
        raise DataError(_NOTHING_KNOWN)
    if len(others) == len(labels):
        raise DataError(
            f"the only scores are for {scored!r}, and the labels are {quoted(labels)}; name the column after the label"
            f" that a high score stands for, as in score:{labels[-1][:60]}"
        )
    if len(others) != 1:
        raise DataError(
            f"one column of scores serves two classes, and the labels are {quoted(labels)}; add a column score:CLASS"
            " for each"
        )
    return others[0], scored


def _cells(source: Source) -> Iterator[tuple[str, ...]]:
    """Yields each row's label, and then its answers."""
    return zip(source.labels, *source.answers.values(), strict=True)


def without_unknown_rows(source: Source) -> Source:
    """Leaves out the rows with no label or answer. Most of a log may be rows that nobody checked."""
    known = [any(map(fold, cells)) for cells in _cells(source)]
    if all(known) or source.exported:
        return source
    if not len(kept := np.flatnonzero(known)):
        raise DataError(_NOTHING_KNOWN)
    notice = f"{len(known) - len(kept):,} of {len(known):,} rows have no label and no answer, and are left out."
    return replace(source.subset(kept), notices=(*source.notices, notice))


class LoggedScores(InputsView):
    """A table's rows, as scores of these classes and other features.

    `traffic` is every row of the first log, those that nothing is known of included. `answered` marks those of them
    that have an answer.
    """

    def __init__(self, rows: Inputs, classes: Sequence[str], log: Source) -> None:
        if rows.kind != "row":
            raise DataError(f"a log of scores can't hold {rows.kind}s; leave their column out with --ignore")
        super().__init__(rows, np.arange(len(rows)))
        self.kind, self._classes, self.traffic = "score", classes, log.inputs
        self.answered = np.array([any(map(fold, cells[1:])) for cells in _cells(log)], np.bool_)
        features = rows.default_spec().features
        found = {fold(name): each for each in features if (name := scored_class(each.name)) is not None}
        self._scores = [found[fold(name)] for name in classes if fold(name) in found]
        self._others = [each for each in features if scored_class(each.name) is None]
        self._check()

    def default_spec(self) -> ScoreSpec:
        """Returns a spec that takes logits, since any finite number may be one."""
        unscored = self._classes[0] if len(self._scores) == 1 else None
        return ScoreSpec(features=(*self._scores, *self._others), reading="logits", unscored=unscored)

    def spec(self, asked: Reading | None) -> tuple[ScoreSpec, list[str]]:
        """Returns the spec that suits the scores, or the reading that is `asked` for, and notices of it."""
        scores = self._sample()
        bounded = _mostly(((scores >= -ROUNDING) & (scores <= 1 + ROUNDING)).all(1))
        add_up = bounded and len(self._scores) > 1 and _add_up(scores, 1)
        span = f"they run from {scores.min():.3g} to {scores.max():.3g}"
        if asked == "probabilities" and not bounded:
            raise DataError(f"--base-scores probabilities doesn't suit the scores: {span}")
        if not (asked or bounded) and scores.min() >= 0 and (scores.shape[1] == 1 or _add_up(scores, 100)):
            raise DataError(
                f"the scores may be percentages or points, since {span}. Scale them to run from 0 to 1, or pass"
                " --base-scores logits if they are logits"
            )
        reading = asked or ("probabilities" if bounded else "logits")
        why = "as --base-scores says" if asked else f"since {span}; --base-scores overrides that"
        notices = [f"The scores are read as {reading}, {why}. Requests must send {reading} too."]
        if texts := [each.name for each in self._others if each.is_text]:
            notices.append(f"With --base scores, the text in {quoted(texts)} is for the experts; the rule reads none.")
        if reading == "logits" and bounded:
            notices.append("Warning: the scores lie between 0 and 1, so reading them as logits flattens them.")
        if reading == "probabilities" and len(self._scores) > 1 and not add_up:
            notices.append(
                "Warning: a row's scores don't add up to 1, so each is divided by their sum. A threshold, your own"
                " included, is then one on those shares."
            )
        update = {"reading": reading, "add_up": add_up and reading == "probabilities"}
        return ScoreSpec.model_validate(dict(self.default_spec()) | update), notices

    def _sample(self) -> NDArray[np.float64]:
        log = self.traffic
        rows = np.unique(np.linspace(0, len(log) - 1, _ROWS_SAMPLED, dtype=np.intp))
        scores = np.array([[raw[each.name] for each in self._scores] for raw in log.raw(rows)], np.float64)
        if len(gaps := np.argwhere(~np.isfinite(scores))):
            row, column = gaps[0]
            raise DataError(
                f"{log.describe(int(rows[row]))} has no number in {self._scores[column].name!r}; every row needs every"
                " score, so write 0 for a probability that was too small to log"
            )
        return scores

    def _check(self) -> None:
        needed = self._classes[1:] if len(self._classes) == 2 else self._classes
        if missing := missing_from(needed, (scored_class(each.name) or "" for each in self._scores)):
            raise DataError(f"the data has no scores for {quoted(missing)}; each class needs a column score:CLASS")
        if words := [each for each in self._scores if not each.is_numeric]:
            raise DataError(f"the column {words[0].name!r} must hold numbers")


def score_hint(features: Sequence[Feature]) -> list[str]:
    """Returns a hint for a fit that takes columns of scores for features like any other."""
    if not (names := [each.name for each in features if scored_class(each.name)]):
        return []
    return [
        f"A new classifier learns from {quoted(names)} as features. To keep the one that gave them, add --base scores."
    ]


def _mostly(rows: NDArray[np.bool_] | np.bool_) -> bool:
    return bool(rows.mean() >= _NEARLY_ALL)


def _add_up(scores: NDArray[np.float64], whole: float) -> bool:
    return _mostly(np.abs(scores.sum(1) / whole - 1) <= sum_slack(scores.shape[1]))
