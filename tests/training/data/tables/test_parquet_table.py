import numpy as np
import pyarrow
import pytest
from pyarrow import parquet

from model_store.inputs import ImageSpec
from training.data import NOT_ASKED, DataError, DataOptions, encoded_array, encoded_batches, load_dataset


@pytest.fixture
def load(tmp_path):
    def load(classes=None, **columns):
        parquet.write_table(pyarrow.table(columns), tmp_path / "rows.parquet", row_group_size=200)
        return load_dataset(DataOptions(data=str(tmp_path / "rows.parquet")), classes=classes)

    return load


def test_an_image_may_be_bytes_a_path_or_a_struct(load, png, tmp_path):
    images = [png(1), png(2)]
    (tmp_path / "a.png").write_bytes(images[0])
    (tmp_path / "b.png").write_bytes(images[1])
    structs = [{"bytes": images[0], "path": "gone.png"}, {"bytes": None, "path": "b.png"}]
    for column in (images, ["a.png", "b.png"], structs):
        assert list(load(image=column, label=[0, 1]).inputs.raw([0, 1])) == images


def test_any_rows_are_found_across_batches_and_row_groups(load, png):
    dataset = load(image=[png(row % 251) for row in range(700)], label=[0, 1] * 350)
    rows = [0, 127, 128, 199, 200, 200, 601, 699]
    batches = list(encoded_batches(dataset.inputs, ImageSpec(height=2, width=3), rows, 3))
    assert [batch.shape for batch in batches] == [(3, 2, 3, 3), (3, 2, 3, 3), (2, 2, 3, 3)]
    assert np.concatenate(batches)[:, 0, 0, 0].tolist() == [row % 251 for row in rows]


def test_answers_that_a_gap_turned_into_floats_still_match(load, png):
    dataset = load(image=[png(0)] * 4, label=[10, 9, 9, 10], expert=[10.0, None, float("nan"), 9.0])
    assert dataset.classes == ("9", "10")
    assert dataset.expert_answers.tolist() == [1, NOT_ASKED, NOT_ASKED, 0]


def test_given_classes_keep_their_order_and_take_names_or_indices(load, png):
    dataset = load(classes=["ox", "cat", "dog"], image=[png(0)] * 3, label=["Cat", "0", "2.0"])
    assert (dataset.classes, dataset.labels.tolist()) == (("ox", "cat", "dog"), [1, 0, 2])


def test_labels_are_not_indices_when_classes_are_numbers(load, png):
    with pytest.raises(DataError, match=r"row 1 of .* has the label '0', but the model's classes are '1', '2'"):
        load(classes=["1", "2"], image=[png(0)] * 2, label=[0, 1])


@pytest.mark.parametrize(("bad", "cause"), [(b"text", "not an image"), (None, "there is no image")])
def test_an_unreadable_image_is_named_by_its_row(load, png, bad, cause):
    with pytest.raises(DataError, match=f"row 2 of .*rows.parquet: {cause}"):
        encoded_array(load(image=[png(0), bad], label=[0, 1]), ImageSpec(height=2, width=2))


def test_the_cache_follows_the_images_and_the_spec_but_not_the_labels(load, png, cache):
    spec = ImageSpec(height=1, width=1)
    for greys, labels in [([1, 2], [0, 1]), ([1, 2], [1, 0]), ([1, 3], [0, 1])]:
        dataset = load(image=[png(grey) for grey in greys], label=labels)
        assert encoded_array(dataset, spec)[:, 0, 0, 0].tolist() == greys
    assert len(list(cache.rglob("*.npy"))) == 2
    assert encoded_array(dataset, ImageSpec(height=2, width=1)).shape == (2, 2, 1, 3)


@pytest.mark.parametrize(("size", "shape"), [((30, 20), (20, 30, 3)), ((900, 450), (112, 224, 3))])
def test_the_default_size_is_the_usual_images_up_to_224(load, png, size, shape):
    dataset = load(image=[png(0), png(0, size), png(0, size)], label=[0, 1, 1])
    assert dataset.inputs.default_spec().shape == shape


def test_a_file_that_is_not_parquet_is_refused(tmp_path):
    (tmp_path / "rows.parquet").write_text("image,label\n")
    with pytest.raises(DataError, match="can't be read as Parquet"):
        load_dataset(DataOptions(data=str(tmp_path / "rows.parquet")))


def test_a_table_in_memory_is_read_as_its_file_is_and_called_by_its_name(load):
    columns = {"size": list(range(40)), "label": ["a", "b"] * 20}
    options = DataOptions(data="the DataFrame", tables={"the DataFrame": pyarrow.table(columns)}).after_fit({})
    in_memory, on_disk = load_dataset(options), load(**columns)
    assert list(in_memory.inputs.raw(range(40))) == list(on_disk.inputs.raw(range(40)))
    assert in_memory.splits.tolist() == on_disk.splits.tolist()
    assert in_memory.inputs.describe(2) == "row 3 of the DataFrame"
    assert "tables" not in options.model_dump()
    changed = options.after_fit({"tables": {"the DataFrame": pyarrow.table(columns | {"size": list(range(1, 41))})}})
    assert load_dataset(changed).fingerprint != in_memory.fingerprint
