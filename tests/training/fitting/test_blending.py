import numpy as np
import pandas as pd

from tests.kit.samples import fitted


def test_where_the_validation_rows_are_harder_they_alone_weigh_the_heads(tmp_path):
    """The hint is right on most train rows, and is noise elsewhere."""
    random, splits = np.random.default_rng(0), np.repeat(["train", "validation", "test"], [600, 150, 150])
    labels = random.integers(2, size=len(splits))
    hint = np.where((splits == "train") & (random.random(len(splits)) < 0.8), labels, random.integers(2, size=900))
    frame = pd.DataFrame({"hint": hint + random.normal(0, 0.1, 900), "label": labels, "split": splits})
    fit = fitted(frame, tmp_path, head=["linear"], keep_column=["hint"])
    rows = fit.model.rows
    assert list(rows.tuning) == list(rows.dataset.rows("validation"))
    assert fit.model.test.largest_softmax.mean() < 0.6
