"""Some rows of a table as the search for leaks sees them, and how well any of their features together give a target."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from model_store.inputs import InputSpec
from training.data import Dataset, encoded_batches

_CHARACTERS_READ = 2_000


class FeatureSample(NamedTuple):
    """Some rows' features. The lists have an item for each feature."""

    values: NDArray[np.float32]  # [rows, features]. A text or a date is 0, or NaN where it is empty.
    fields: list[NDArray[np.float32]]
    texts: list[NDArray[np.object_] | None]

    @classmethod
    def of(cls, dataset: Dataset, spec: InputSpec, rows: NDArray[np.intp]) -> Self:
        """Reads the rows by a spec that has no tokenizer."""
        ends = np.cumsum([len(feature.fields) for feature in spec.features])
        fields = np.split(next(encoded_batches(dataset.inputs, spec, rows, len(rows))), ends[:-1], axis=1)
        names = [feature.name for feature in spec.features if feature.is_text]
        raws = dataset.inputs.raw(rows) if names else ()
        cells = np.array([[(raw[name] or "")[:_CHARACTERS_READ] for name in names] for raw in raws], object)
        texts = [cells[:, names.index(each.name)] if each.is_text else None for each in spec.features]
        values = [
            np.where(text == "", np.nan, 0) if text is not None else own[:, 0] * 0 if feature.dates else own[:, 0]
            for feature, own, text in zip(spec.features, fields, texts, strict=True)
        ]
        return cls(np.stack(values, axis=1, dtype=np.float32), fields, texts)

    def subset(self, rows: NDArray[np.bool_]) -> "FeatureSample":
        texts = [None if each is None else each[rows] for each in self.texts]
        return FeatureSample(self.values[rows], [each[rows] for each in self.fields], texts)

    def missed(self, features: Sequence[int], target: NDArray[np.int64], folds: NDArray[Any]) -> NDArray[np.bool_]:
        """Returns the rows that a quick model of these features gets wrong, out of fold."""
        # Slow to import, and few tables have a suspect.
        from sklearn.ensemble import RandomForestClassifier
        from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
        from sklearn.naive_bayes import ComplementNB

        forest = RandomForestClassifier(30, max_leaf_nodes=256, random_state=0)
        fields = np.concatenate([self.fields[each] for each in features], axis=1)
        if not (texts := [text for each in features if (text := self.texts[each]) is not None]):
            return np.not_equal(_guesses(forest, fields, target, folds), target)
        words = HashingVectorizer(n_features=2**15, ngram_range=(1, 2), alternate_sign=False, binary=True)
        terms = TfidfTransformer().fit_transform(words.transform(map(" ".join, zip(*texts, strict=True))))
        by_text = _guesses(ComplementNB(alpha=0.3), terms, target, folds)
        by_both = _guesses(forest, np.column_stack([fields, by_text]), target, folds)
        return min(np.not_equal(by_text, target), np.not_equal(by_both, target), key=np.count_nonzero)


def _guesses(model: Any, values: Any, target: NDArray[np.int64], folds: NDArray[Any]) -> NDArray[np.int64]:
    guesses = np.zeros_like(target)
    for held in (folds == each for each in np.unique(folds)):
        guesses[held] = model.fit(values[~held], target[~held]).predict(values[held])
    return guesses
