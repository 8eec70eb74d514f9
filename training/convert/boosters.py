"""What XGBoost and LightGBM know of their columns, and their trees as a graph from a matrix to probabilities."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import onnx
import onnxmltools
import pandas as pd
import pyarrow
from numpy.typing import NDArray
from onnxmltools.convert.common.data_types import FloatTensorType

from model_store.errors import DeferralError
from model_store.spelling import fold

# The newest that the converter takes. Its trees are in another domain, which this doesn't concern.
_OPSET = 15
# A few roundings of float32.
_SLACK = 5e-7
# What scaling leaves of an imputed mean, where float32 leaves 0.
NEARLY_ZERO = 1e-12


class Booster(ABC):
    """A model of boosted trees: a library's scikit-learn classifier, or its own Booster."""

    absent_is_gap: ClassVar[bool] = False  # Whether what a sparse matrix leaves out is a gap, rather than 0.
    names: list[str]  # Empty if it was fitted on an array.
    width: int

    def __init__(self, model: Any) -> None:
        self._model, self._is_classifier = model, hasattr(model, "get_params")

    @property
    def classes(self) -> Sequence[Any]:
        if self._is_classifier:
            return list(self._model.classes_)
        return range(self.probabilities(np.zeros((1, self.width))).shape[1])

    def typed(self, rows: Any, example: Any) -> Any:
        """Returns the rows with the model's own categories in its order. The types of `example` help to find those."""
        rows = rows.copy(deep=False)
        for name, categories in self._categories(example).items():
            codes = {fold(str(each)): code for code, each in enumerate(categories)}
            found = [-1 if pd.isna(cell) else codes.get(fold(str(cell)), -1) for cell in rows[name]]
            rows[name] = pd.Categorical.from_codes(found, categories)
        return rows

    def probabilities(self, rows: Any) -> NDArray[np.float64]:
        found = np.asarray(self._model.predict_proba(rows) if self._is_classifier else self._predicted(rows))
        if found.min() < 0 or found.max() > 1:
            raise DeferralError("base must be a classifier, and this Booster gives no probabilities")
        return np.stack([1 - found, found], axis=1) if found.ndim == 1 else found

    def graph(self, *, forgiving: bool = False) -> onnx.ModelProto:
        """Returns the trees as a graph from a matrix to probabilities.

        `forgiving` lowers each split a little, since earlier steps, now in float32, may round a value to just under it.
        """
        model = self._converted([("matrix", FloatTensorType([None, self.width]))])
        del model.graph.output[0]  # Its label is only the likeliest class.
        for node in (each for each in model.graph.node if each.op_type == "TreeEnsembleClassifier"):
            found = {each.name: each for each in node.attribute}
            if found["post_transform"].s == b"NONE" and len(self.classes) > 2 and self.absent_is_gap:
                found["post_transform"].s = b"SOFTMAX"
            if forgiving:
                splits, at_values = np.array(found["nodes_values"].floats), np.array(found["nodes_modes"].strings)
                # Among tiny values, the slack mustn't reach the next one.
                size = np.abs(splits)
                size = np.where((size > NEARLY_ZERO) & (size < 1000 * _SLACK), size, np.maximum(size, 1))
                found["nodes_values"].floats[:] = splits - _SLACK * size * (at_values == b"BRANCH_LT")
        return model

    @abstractmethod
    def _categories(self, rows: Any) -> dict[str, Sequence[Any]]: ...

    @abstractmethod
    def _predicted(self, rows: Any) -> Any: ...

    @abstractmethod
    def _converted(self, inputs: list[tuple[str, Any]]) -> onnx.ModelProto: ...


class _XGBoost(Booster):
    absent_is_gap = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._trees = model.get_booster() if self._is_classifier else model
        self.names, self.width = list(self._trees.feature_names or ()), self._trees.num_features()

    def probabilities(self, rows: Any) -> NDArray[np.float64]:
        if self.names and hasattr(rows, "columns"):
            rows = rows.set_axis(self.names, axis=1)
        return super().probabilities(rows)

    def _categories(self, rows: Any) -> dict[str, Sequence[Any]]:
        coded = [position for position, kind in enumerate(self._trees.feature_types or ()) if kind == "c"]
        if not coded or not self.names:
            return {}
        if not hasattr(self._trees, "get_categories"):
            raise DeferralError("XGBoost keeps the names of a model's categories only from version 3.1; upgrade it")
        own = self._trees.get_categories(True)  # Empty if the model was fitted on codes.
        kept = [None] * self.width if own.empty() else [each for _, each in own.to_arrow()]
        return {rows.columns[each]: _xgboost_categories(kept[each], rows.iloc[:, each]) for each in coded}

    def _predicted(self, rows: Any) -> Any:
        return self._trees.inplace_predict(rows, validate_features=False)

    def _converted(self, inputs: list[tuple[str, Any]]) -> onnx.ModelProto:
        model = copy.deepcopy(self._model)
        trees = model.get_booster() if self._is_classifier else model
        # The converter needs the names f0, f1, …, and can't read a split on a boolean.
        trees.feature_names = None
        trees.feature_types = trees.feature_types and ["c" if each == "c" else "q" for each in trees.feature_types]
        graph: onnx.ModelProto = onnxmltools.convert_xgboost(model, initial_types=inputs, target_opset=_OPSET)
        return graph


def _xgboost_categories(kept: pyarrow.Array | None, column: Any) -> list[Any]:
    """Returns a column's categories in the model's order.

    XGBoost cuts the names that it `kept` by characters out of bytes, which garbles all but ASCII.
    """
    is_text = kept is not None and pyarrow.types.is_string(kept.type)
    joined = b"".join(kept.view(pyarrow.binary()).to_pylist()) if kept is not None and is_text else b""
    if kept is not None and joined.isascii():
        return list(kept.to_pylist())
    given = list(column.dtype.categories) if column.dtype.name == "category" else []
    if given and (kept is None or (len(kept) == len(given) and "".join(map(str, given)).encode().startswith(joined))):
        return given
    raise DeferralError(
        f"XGBoost hasn't kept the names of the categories in {column.name!r}; pass a DataFrame in which that column has"
        " the very type, category, that the model was fitted on"
    )


class _LightGBM(Booster):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._trees = model.booster_ if self._is_classifier else model
        names = self._trees.feature_name()
        self.names, self.width = [] if names[0] == "Column_0" else names, len(names)

    def _categories(self, rows: Any) -> dict[str, Sequence[Any]]:
        """Returns each column's categories. LightGBM keeps the lists in order, but not always whose they are."""
        listed = self._trees.pandas_categorical or []
        stated = self._trees.params.get("categorical_column") or self._trees.params.get("categorical_feature") or ()
        names = [rows.columns[each] for each in sorted(each for each in stated if isinstance(each, int))]
        if len(names) != len(listed):
            names = [name for name, kind in rows.dtypes.items() if kind.kind not in "biuf"]
        if len(names) != len(listed):
            raise DeferralError(
                f"the model has {len(listed)} columns of categories, and the data {len(names)}; pass a DataFrame with"
                " the types that it was fitted on"
            )
        return dict(zip(names, listed, strict=True))

    def _predicted(self, rows: Any) -> Any:
        return self._trees.predict(rows)

    def _converted(self, inputs: list[tuple[str, Any]]) -> onnx.ModelProto:
        graph: onnx.ModelProto = onnxmltools.convert_lightgbm(
            self._trees, initial_types=inputs, target_opset=_OPSET, zipmap=False
        )
        return graph


_LIBRARIES: dict[str, type[_XGBoost | _LightGBM]] = {"xgboost": _XGBoost, "lightgbm": _LightGBM}


def booster_of(model: Any) -> Booster | None:
    """Wraps a fitted classifier of these libraries, which needn't be installed. Returns None for any other model."""
    library = next(filter(None, (_LIBRARIES.get(each.__module__.split(".")[0]) for each in type(model).__mro__)), None)
    return library(model) if library and (type(model).__name__ == "Booster" or hasattr(model, "classes_")) else None
