import pytest

from training.data import DataError, DataOptions, load_dataset


@pytest.fixture
def load(tmp_path, png):
    def load(*files):
        for number, file in enumerate(files):
            (tmp_path / "pets" / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "pets" / file).write_bytes(png(number))
        return load_dataset(DataOptions(data=str(tmp_path / "pets")))

    return load


def test_each_subfolder_is_a_class_and_litter_is_passed_over(load, png):
    litter = ["cat/._a.png", ".git/a.png", "__MACOSX/cat/a.png", "dog/Thumbs.db"]
    dataset = load("cat/a.PNG", "cat/2024/b.Jpeg", "dog/a.png", *litter)
    assert (dataset.classes, dataset.labels.tolist(), dataset.notices) == (("cat", "dog"), [0, 0, 1], ())
    assert list(dataset.inputs.raw(range(3))) == [png(1), png(0), png(2)]


def test_files_that_are_left_out_get_a_notice(load):
    (notice,) = load("cat/a.png", "dog/a.png", "dog/b.svg", "dog/c.HEIC", "loose.png").notices
    assert "'dog/b.svg', 'loose.png'" in notice


def test_parent_folders_give_the_splits(load):
    dataset = load("Test/cat/a.png", "train/cat/a.png", "train/dog/a.png", "val/dog/a.png")
    assert dataset.classes == ("cat", "dog")
    assert [dataset.rows(split).tolist() for split in ("train", "validation", "test")] == [[1, 2], [3], [0]]


def test_a_class_may_be_called_train(load):
    assert load("bus/a.png", "train/a.png", "train/steam/a.png").classes == ("bus", "train")


def test_a_linked_folder_is_followed_but_a_loop_is_not(load, tmp_path):
    load("cat/a.png", "dog/a.png")
    (tmp_path / "pets/ox").symlink_to(tmp_path / "pets/cat")
    (tmp_path / "pets/dog/again").symlink_to(tmp_path / "pets")
    assert load().labels.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a.png"], "no images in subfolders"),
        (["train/cat/a.png", "test/cat/a.png", "extra/cat/a.png"], "mixes the splits 'test', 'train' with 'extra'"),
    ],
)
def test_an_unclear_layout_is_refused(load, files, message):
    with pytest.raises(DataError, match=message):
        load(*files)
