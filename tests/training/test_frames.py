import datetime

import pandas as pd
import polars as pl
import pyarrow
import pytest
from PIL import Image

import deferral
from tests.kit.bundles import ROW, publish
from training.data import NOT_ASKED, DataOptions, load_dataset
from training.frames import as_source, coded_categories

FRAMES = pytest.mark.parametrize(
    "frame", [pd.DataFrame, pl.DataFrame, pyarrow.table], ids=["pandas", "polars", "arrow"]
)


def load(frame):
    return load_dataset(DataOptions(data="frame", tables={"frame": as_source(frame, "image")}))


@FRAMES
def test_any_librarys_frame_gives_the_same_rows(frame):
    day = datetime.date(2020, 1, 2)
    rows = frame({"x": [1, None], "day": [day, day], "label": [["a"], ["b"]], "expert": [[], ["a"]]})
    dataset = load(rows)
    assert list(dataset.inputs.raw([0, 1])) == [{"x": 1, "day": "2020-01-02"}, {"x": None, "day": "2020-01-02"}]
    assert (dataset.classes, dataset.expert_answers.tolist()) == (("a", "b"), [NOT_ASKED, 0])


@FRAMES
def test_and_the_same_decisions(frame, tmp_path):
    publish(tmp_path, spec=ROW)
    rows = frame({"Confidence": [0.5, 1.0], "expert_accuracy": [0.75, 0.75], "class": [1, 2], "note": [None, "x"]})
    assert [each.gain for each in deferral.load(store=tmp_path).decide(rows)] == [0.25, -0.25]


def test_polars_may_hold_categories_and_objects():
    images = pl.Series([Image.new("L", (2, 2), grey) for grey in (0, 9)], dtype=pl.Object)
    zones, labels = pl.Series(["1", "2"], dtype=pl.Categorical), pl.Series(["b", "a"], dtype=pl.Enum(["a", "b"]))
    rows = pl.DataFrame({"image": images, "zone": zones, "label": labels})
    assert (load(rows).labels.tolist(), coded_categories(rows)) == ([1, 0], ["zone"])
    with pytest.raises(TypeError, match="not a LazyFrame"):
        load(rows.drop("image").lazy())
