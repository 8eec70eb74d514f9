"""Scores from a classifier that runs elsewhere, beside any features that help to predict the experts.

A raw input is a row, as a log has it, in which each score is named score:CLASS.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
import orjson
from numpy.typing import NDArray

from model_store.errors import InputError
from model_store.inputs.feature import Feature
from model_store.inputs.kind import Body, RawInput, SaveFile, Spec, Tensor
from model_store.inputs.row import OTHER_INPUTS, Row, RowKind, RowSpec, has_usual_names
from model_store.spelling import fold, quoted, tidy

Reading = Literal["probabilities", "logits"]

PREFIX = "score:"
ROUNDING = 1e-3
_LARGEST_LOGIT = 1e30


def scored_class(column: str) -> str | None:
    """Returns the class whose score a column holds, or None for any other column."""
    before, colon, name = column.partition(":")
    return tidy(name) if colon and fold(before) == "score" else None


def missing_scores_hint(missing: Iterable[str]) -> str:
    """Returns the end of a message about `missing` columns. Whoever lacks a score may have given features."""
    lacks_score = any(scored_class(column) is not None for column in missing)
    return ". This bundle holds no classifier: it takes the scores of yours" if lacks_score else ""


def sum_slack(classes: int) -> float:
    """Returns how far from 1 probabilities may add up to, once they are rounded to two decimals."""
    return min(0.005 * classes, 0.1) + ROUNDING


def _scores_and_features(raw: Row) -> tuple[dict[str, Any], dict[str, object]]:
    """Returns the scores by class, and the features."""
    names = {column: scored_class(column) for column in raw}
    scores = {name: raw[column] for column, name in names.items() if name is not None}
    return scores, {column: raw[column] for column, name in names.items() if name is None}


class ScoreSpec(Spec):
    """Scores go into the graph as they came. They are the first `features`, in the order of the classes."""

    kind: Literal["score"] = "score"
    features: tuple[Feature, ...]
    reading: Reading
    add_up: bool = False  # The log's probabilities did. Those from a sigmoid for each class don't.
    unscored: str | None = None  # The first of two classes, when only the second has a score.

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.scored) + len(self.others.fields),)

    @cached_property
    def scored(self) -> dict[str, str]:
        """The classes that have a score, by their folded names."""
        return {fold(name): name for each in self.features if (name := scored_class(each.name)) is not None}

    @cached_property
    def others(self) -> RowSpec:
        return RowSpec(features=self.features[len(self.scored) :])

    def encode(self, raw: RawInput) -> NDArray[np.float32]:
        if len(raw) > 2 * len(self.features) + 1000:
            raise InputError(f"there are {len(raw):,} scores and features, and this model takes {len(self.features):,}")
        scores, features = _scores_and_features(raw)
        by_key = {fold(name): self._number(name, value) for name, value in scores.items()}
        total = sum(by_key.values())
        given = len(by_key)
        if self.unscored and self.reading == "probabilities":
            by_key.pop(fold(self.unscored), None)
        if by_key.keys() != self.scored.keys():
            raise InputError(self._mismatch(by_key))
        if self.reading == "probabilities" and given > 1:
            if (self.add_up or self.unscored) and abs(total - 1) > sum_slack(given):
                raise InputError(
                    f"the scores add up to {total:.4g}, and this model takes probabilities that add up to 1"
                )
            if total <= 0:
                raise InputError("every score is 0, so none of the classes is the likeliest")
        if not self.others.has_just(features):
            features = dict(self.others.allowing(features, self._tolerance.ask()))
        if features and not self.others.features:
            raise InputError(f"this model takes scores alone, and not the features {quoted(features)}")
        return np.concatenate([[by_key[key] for key in self.scored], self.others.encode(features)], dtype=np.float32)

    def doubtful(self, scores: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Returns which rows of scores `encode` might refuse. It takes all the others, which need no check."""
        if self.reading == "logits":
            return np.asarray(~(np.abs(scores) <= _LARGEST_LOGIT).all(axis=1))
        usual, totals = ((scores >= 0) & (scores <= 1)).all(axis=1), scores.sum(axis=1)
        if (count := scores.shape[1]) > 1:
            usual &= np.abs(totals - 1) < sum_slack(count) - ROUNDING if self.add_up else totals > 0
        return np.asarray(~usual)

    def encode_if_tiny(self, raw: RawInput) -> Tensor | None:
        return self.encode(raw) if has_usual_names(raw, self.features) else None

    def _number(self, name: str, value: object) -> float:
        if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) <= _LARGEST_LOGIT:
            raise InputError(f"the score of {name[:60]!r} must be a finite number")
        if self.reading == "probabilities" and not -ROUNDING <= value <= 1 + ROUNDING:
            raise InputError(
                f"the score of {name[:60]!r} is {value:g}, and this model takes probabilities, from 0 to 1"
            )
        return value

    def _mismatch(self, given: Mapping[str, float]) -> str:
        missing = [name for key, name in self.scored.items() if key not in given]
        unknown = [key for key in given if key not in self.scored]
        problems = [f"there is no score for {quoted(missing)}"] if missing else []
        if unknown:
            problems.append(f"this model takes none for {quoted(unknown)}, only for {quoted(self.scored.values())}")
        return "; ".join(problems)


class ScoreKind(RowKind):
    name = "score"
    expected = 'a classifier\'s scores, sent as JSON {"scores": {"class": number}}, with any "features" beside them'

    json_field = "scores"
    json_shape = '{"class": number}'
    json_schema: ClassVar = {"type": "object", "additionalProperties": {"type": "number"}}
    json_example: ClassVar = {"cat": 0.7, "dog": 0.3}
    json_beside = RowKind.json_field
    fit_flags = " --base scores"

    def from_json(self, value: Row) -> Row:
        if len(set(map(fold, value))) < len(value):
            raise InputError("a score is given twice, in spellings that differ only in case or spaces")
        return {PREFIX + tidy(name): score for name, score in value.items()}

    def joined(self, raw: Row, beside: object) -> Row:
        if not isinstance(beside, dict):
            raise InputError(f'"features" must be an object, as {RowKind.json_shape}')
        if misplaced := [name for name in beside if scored_class(name) is not None]:
            raise InputError(f'{quoted(misplaced)} can\'t be a feature; scores go in "scores", by their class')
        return {**raw, **beside}

    def as_request(self, raw: Row) -> Body:
        scores, features = _scores_and_features(raw)
        document = {self.json_field: scores} | ({RowKind.json_field: features} if features else {})
        return Body(orjson.dumps(document), "application/json")

    def for_reviewer(self, raw: Row) -> Body:
        """Returns the features, or the scores if there are none. The model's guess would sway an answer."""
        return RowKind().as_request(_scores_and_features(raw)[1] or raw)

    def beside_context(self, raw: Row) -> Body:
        return RowKind().as_request(_scores_and_features(raw)[1])

    def widened(self, columns: Sequence[str], others: Iterable[Row]) -> list[str]:
        features = [each for each in columns if scored_class(each) is None]
        return list(
            dict.fromkeys([*columns, *super().widened(features, (_scores_and_features(each)[1] for each in others))])
        )

    def cells(self, raw: Row, columns: Sequence[str], save: SaveFile) -> list[object]:
        """Returns a case's cells. With two classes, one caller may send both probabilities and another one."""
        scores, features = _scores_and_features(raw)
        given = {fold(name): score for name, score in scores.items()}
        wanted = {column: fold(name) for column in columns if (name := scored_class(column)) is not None}
        if {len(given), len(wanted)} == {1, 2} and all(-ROUNDING <= each <= 1 + ROUNDING for each in given.values()):
            rest = round(1 - next(iter(given.values())), 12)
            raw = {column: given.get(key, rest) for column, key in wanted.items()} | features
        elif given.keys() != set(wanted.values()):
            raise InputError(OTHER_INPUTS)
        return super().cells(raw, columns, save)
