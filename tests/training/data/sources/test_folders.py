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


def under(*folders):
    return [f"{folder}/{name}/{number}.png" for folder in folders for name in ("cat", "dog") for number in range(3)]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set", "test_set"),
        ("Train Images", "Test Images"),
        ("trainset", "testset"),
        ("TrainData", "EvalData"),
        ("train2017", "test2017"),
        ("train/train", "test/test"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train/images", "holdout/images"),
        ("archive/train", "archive/test"),
    ],
)
def test_splits_are_known_under_other_names_and_wrappers(load, train, test):
    dataset = load(*under(train, test))
    assert (dataset.classes, len(dataset.rows("test"))) == (("cat", "dog"), 6)
    assert all(f"pets/{test}/" in dataset.inputs.describe(row) for row in dataset.rows("test"))


@pytest.mark.parametrize("folder", ["test1", "test/test", "seg_pred/seg_pred", "unlabelled"])
def test_a_split_with_no_labels_is_left_out_by_name(load, folder):
    dataset = load(*under("train"), f"{folder}/a.png")
    assert (dataset.classes, len(dataset.labels)) == (("cat", "dog"), 6)
    assert f"no labels, and are left out: {folder.split('/')[0]!r}" in " ".join(dataset.notices)


def test_a_list_of_classes_labels_loose_images(load, tmp_path):
    with pytest.raises(DataError, match=r"'test', 'train' of .* are splits"):
        load("train/a.png", "train/b.png", "train/c.png", "test/d.png")
    (tmp_path / "pets/train/_classes.csv").write_text("filename, dog, cat\na.png, 1, 0\n\nb.png, 0, 1\nc.png, 0, 0\n")
    (tmp_path / "pets/test/_classes.csv").write_text("filename,cat,dog\nd.png,0,1\n")
    dataset = load()
    assert (dataset.classes, dataset.labels.tolist(), dataset.rows("test").tolist()) == (("cat", "dog"), [1, 1, 0], [0])
    assert "format: 'train/c.png'." in " ".join(dataset.notices)
    for line, message in [("d.png,1,1", "may have only one"), ("d.png,yes", "a 0 or 1 for each class")]:
        (tmp_path / "pets/test/_classes.csv").write_text(f"filename,cat,dog\n{line}\n")
        with pytest.raises(DataError, match=message):
            load()


def test_classes_that_only_sound_like_splits_stay_classes(load):
    classes = ("bullet_train", "contest", "test_tube")
    assert load(*(f"{name}/a.png" for name in classes)).classes == classes


def test_splits_in_another_language_get_a_warning(load):
    assert "the classes include 'entrenamiento', 'prueba'" in load(*under("entrenamiento", "prueba")).notices[0]
