"""A fitted Python classifier: which columns it reads, how it is called, and what it answers."""

import copy
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from model_store.errors import DeferralError, InputError
from model_store.inputs.scores import PREFIX, ROUNDING, scored_class
from model_store.spelling import fold, quoted
from model_store.table_format import TEXT
from training.convert.boosters import booster_of
from training.convert.model_rows import as_pandas, find_columns, named_rows, read_rows, typed_like
from training.data import DataError, DataOptions
from training.data.classes import class_indices
from training.data.tables.cell_inputs import INDEX_COLUMNS
from training.data.tables.label_columns import names_expert

_SAMPLED_ROWS = 1000
_LEAD = 1e-4  # Of the label's score over the others: enough to outlast rounding.

_Form = Callable[[Any], Any]  # From a DataFrame to the argument of the model's methods.


class Predictions(NamedTuple):
    labels: NDArray[np.intp]
    scores: NDArray[np.float64] | None  # [rows, classes], from the model's `method`.


class OwnModel:
    """A user's classifier, with the way to call it on a table's rows.

    `sample` holds the model's columns for some rows of `data`, a DataFrame or a path.
    `method` gives its scores: predict_proba, else decision_function, else None.
    """

    def __init__(self, model: Any, data: Any, options: DataOptions, features: Sequence[str] = ()) -> None:
        model = getattr(model, "best_estimator_", model)
        self.model = model = model[0] if isinstance(model, Pipeline) and len(model) == 1 else model
        self.name = type(model).__name__
        self._booster = booster_of(model)
        methods = (each for each in ("predict_proba", "decision_function") if hasattr(model, each))
        self.method = "predict" if self._booster and not hasattr(model, "classes_") else next(methods, None)
        known = self._booster.classes if self._booster else getattr(model, "classes_", None)
        if known is None and (isinstance(model, BaseEstimator) or not self.method) and not self._is_custom():
            raise DeferralError(
                f"base must be a fitted classifier, or any object with predict_proba, and this {self.name} is not"
            )
        self._own_classes = [] if known is None else [str(each) for each in known]
        self._has_labels = bool(self._own_classes) and not self._booster and hasattr(model, "predict")
        cells, rows = read_rows(data, options, most=_SAMPLED_ROWS)
        self._find_call(rows, data, options, features)
        self.classes = self._named_classes(options, cells)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.sample.columns)

    @property
    def gives_probabilities(self) -> bool:
        return self.method not in (None, "decision_function")

    @property
    def takes_rows(self) -> bool:
        return self._form in (_frame, _array)

    def given(self, rows: Any) -> Any:
        """Returns rows of its columns as its methods take them: a copy, since a step may change its input."""
        return self._form(self._typed(rows))

    def predictions(self, rows: Any) -> Predictions:
        """Returns the model's labels and scores, and raises whatever the model does."""
        scores = None
        if self.method:
            given = self.given(rows)
            found = self._booster.probabilities(given) if self._booster else getattr(self.model, self.method)(given)
            scores = self._by_class(found, len(rows))
        if not self._has_labels:
            assert scores is not None
            return Predictions(scores.argmax(1), scores)
        labels = class_indices(
            list(map(str, np.ravel(self.model.predict(self.given(rows))))), self._own_classes, by_index=True
        )
        if len(labels) != len(rows) or (labels < 0).any():
            raise ValueError(f"its predict must give one of {quoted(self._own_classes)} for each row")
        return Predictions(labels, scores)

    def scores(self, rows: Any, where: Callable[[int], str]) -> Any:
        """Returns a column score:CLASS for each class. `where` names a row by its position.

        The model's own label gets the highest score: with a tuned threshold, say, it isn't always the likeliest class.
        """
        names = [PREFIX + each for each in self.classes]
        if not len(rows):
            return pd.DataFrame(columns=names)
        try:
            labels, scores = self.predictions(rows)
        except Exception as error:
            first = bisect_left(range(1, len(rows)), True, key=lambda end: self._fails_on(rows[:end]))
            raise InputError(f"the {self.name} can't score {where(first)}: {_cause(error)}") from error
        assert scores is not None
        moved = np.flatnonzero(scores.astype(np.float32).argmax(1) != labels)
        scores[moved, labels[moved]] = scores[moved].max(1) + _LEAD
        if self.gives_probabilities:
            scores[moved] /= scores[moved].sum(1, keepdims=True)
        return pd.DataFrame(scores, columns=names)

    def with_scores(self, inputs: Any) -> Any:
        """Returns the inputs of `decide` as a DataFrame, with the model's scores beside its columns."""
        rows = named_rows(inputs, self.columns)
        return pd.concat([rows, self.scores(rows, "input {}".format)], axis=1)

    def detach(self) -> None:
        """Takes a copy of an estimator, which a notebook may well go on to fit again."""
        if hasattr(self.model, "get_params"):
            with suppress(Exception):  # It may hold a lock or a connection.
                self.model = copy.deepcopy(self.model)
                self._booster = booster_of(self.model)

    def _is_custom(self) -> bool:
        """Returns whether the class is the user's own, which needn't have `classes_` though it extends sklearn's."""
        last = self.model[-1] if isinstance(self.model, Pipeline) else self.model
        return bool(self.method) and type(last).__module__.split(".")[0] not in ("sklearn", "xgboost", "lightgbm")

    def _typed(self, rows: Any) -> Any:
        rows = typed_like(rows, self.sample)
        return self._booster.typed(rows, self.sample) if self._booster else rows

    def _fails_on(self, rows: Any) -> bool:
        try:
            self.predictions(rows)
        except Exception:
            return True
        return False

    def _by_class(self, found: Any, count: int) -> NDArray[np.float64] | None:
        scores = np.array(found, np.float64)
        if scores.shape in ((count,), (count, 1)):
            scores = np.column_stack([1 - scores if self.gives_probabilities else np.zeros(count), scores])
        if scores.ndim != 2 or len(scores) != count or len(self._own_classes) not in (0, scores.shape[1]):
            if not self.gives_probabilities and self._has_labels and len(scores) == count:
                return None  # A margin for each pair of classes.
            raise ValueError(
                f"its {self.method} must give a score for each row and class, not the shape {scores.shape}"
            )
        bounded = (scores >= -ROUNDING) & (scores <= 1 + ROUNDING)
        if not (bounded if self.gives_probabilities else np.isfinite(scores)).all():
            raise ValueError(
                f"its {self.method} must give {'probabilities' if self.gives_probabilities else 'numbers'}"
            )
        if not self._own_classes:
            self._own_classes = list(map(str, getattr(found, "columns", range(scores.shape[1]))))
        return scores

    def _find_call(self, rows: Any, data: Any, options: DataOptions, features: Sequence[str]) -> None:
        """Finds the columns and form that the model takes by trial, since few models say what they were fitted on."""
        own, failures = self._stated_columns(), []
        names = own or list(features) or _spare_columns(rows, options)
        width = self._booster.width if self._booster else getattr(self.model, "n_features_in_", 0)
        if width and len(names) != width:
            raise DataError(
                f"the model takes {width} features, not {len(names)}; name them in order with base_features"
            )
        if len(found := find_columns(names, rows.columns)) < len(names):
            raise DataError(
                f"the data lacks {quoted(each for each in names if each not in found)}, which the model takes"
            )
        rows = named_rows(rows, list(map(str, found.values())) if self._booster else names)
        for sample, form in self._calls(rows, data, options, named=bool(own), matrix=bool(width)):
            self.sample, self._form = sample, form
            try:
                self.sample = self._typed(self.sample)
                self.expected = self.predictions(self.sample)
            except DeferralError:
                raise
            except Exception as error:
                failures.append(error)
                continue
            if not (own or features):
                gets = quoted(self.columns)
                print(f"The model doesn't name its features, so it gets {gets}; base_features sets others.")
            return
        advice = "" if own else f". It got {quoted(names)}; base_features sets other columns"
        cause = _cause(failures[0])
        raise DeferralError(f"the {self.name} itself can't score the data's rows: {cause}{advice}") from failures[0]

    def _stated_columns(self) -> list[str]:
        if self._booster:
            return self._booster.names
        # The second is CatBoost's, which numbers the columns of an array.
        names = getattr(self.model, "feature_names_in_", getattr(self.model, "feature_names_", None))
        names = [] if names is None else list(map(str, names))
        return [] if names == list(map(str, range(len(names)))) else names

    def _calls(
        self, rows: Any, data: Any, options: DataOptions, *, named: bool, matrix: bool
    ) -> Iterator[tuple[Any, _Form]]:
        if matrix and not named and not self._booster:
            yield rows, _array
        yield rows, _frame
        if as_pandas(data) is not data:  # Its steps may be written for polars.
            yield rows, type(data)
        if named or matrix:
            return
        words = [name for name, kind in rows.dtypes.items() if kind.kind == "O"]
        texts = [name for name in words if fold(name) in map(fold, options.text_column or [TEXT])] or words
        if len(texts) == 1:
            yield rows[texts], _texts
            yield rows[texts], lambda rows: _texts(rows).to_list()
        yield rows, _array
        yield rows, lambda rows: rows.to_dict("records")

    def _named_classes(self, options: DataOptions, cells: Any) -> list[str]:
        own, classes = self._own_classes, list(options.classes) or self._own_classes
        if len(classes) != len(own) or (classes != own and sorted(map(fold, classes)) == sorted(map(fold, own))):
            raise DeferralError(f"classes must name those of the {self.name} in its order, which is {quoted(own)}")
        for column in find_columns([options.label_column], cells.columns).values():
            labels = sorted({each for each in cells[column] if isinstance(each, str) and fold(each)})
            numbered = not options.classes and own == list(map(str, range(len(own))))
            if labels and numbered and (class_indices(labels, own, by_index=True) < 0).all():
                raise DataError(
                    f"the labels are {quoted(labels)}, and the classes of the {self.name} are {quoted(own)}; name those"
                    " in that order with classes=[…]"
                )
        return classes


def has_role(column: str, options: DataOptions) -> bool:
    """Returns whether a column holds the label, an expert's answer or name, the group or the split."""
    roles = [options.label_column, options.expert_column, options.group_column, options.expert_name_column, "split"]
    return fold(column) in {fold(each) for each in roles if each} or names_expert(column)


def _spare_columns(rows: Any, options: DataOptions) -> list[str]:
    left_out = set(map(fold, (*INDEX_COLUMNS, *options.ignore)))
    names = (each for each in map(str, rows.columns) if not (has_role(each, options) or scored_class(each)))
    return [each for each in names if fold(each) not in left_out]


def _frame(rows: Any) -> Any:
    return rows


def _array(rows: Any) -> Any:
    return (
        rows.to_numpy(float, na_value=np.nan) if all(each.kind in "biuf" for each in rows.dtypes) else rows.to_numpy()
    )


def _texts(rows: Any) -> Any:
    return rows.iloc[:, 0].astype(object).fillna("").map(str)


def _cause(error: Exception) -> str:
    return " ".join(str(error).strip().partition("\n")[0].split())[:300].rstrip(".") or type(error).__name__
