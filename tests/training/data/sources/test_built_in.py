import hashlib
import pickle
from urllib.error import URLError

import numpy as np
import pytest
from sklearn.datasets import load_digits
from torchvision import datasets

from training.data import DataError, DataOptions, encoded_array, load_dataset


def test_digits_are_scikit_learns_pixels():
    dataset, digits = load_dataset(DataOptions()), load_digits()
    pixels = encoded_array(dataset, dataset.inputs.default_spec())
    assert np.abs(pixels[..., 0] / 255 - digits.images / 16).max() < 1 / 255
    assert dataset.labels.tolist() == digits.target.tolist()
    assert np.isnan(dataset.expert_right).all()


@pytest.mark.parametrize(("name", "labels_key"), [("cifar10", "labels"), ("cifar100", "fine_labels")])
def test_cifar_is_read_from_torchvisions_files(name, labels_key, cache, monkeypatch):
    kind = getattr(datasets, name.upper())
    folder = cache / "torchvision" / kind.base_folder
    folder.mkdir(parents=True)
    planes = np.random.default_rng(0).integers(0, 256, (14, 3, 32, 32), np.uint8)

    def write(file, content):
        (folder / file).write_bytes(pickle.dumps(content))
        return [file, hashlib.md5((folder / file).read_bytes()).hexdigest()]

    for split, part in [("train", planes[:10]), ("test", planes[10:])]:
        batch = {"data": part.reshape(len(part), -1), labels_key: [1, 0] * (len(part) // 2)}
        monkeypatch.setattr(kind, f"{split}_list", [write(split, batch)])
    monkeypatch.setitem(kind.meta, "md5", write(kind.meta["filename"], {kind.meta["key"]: ["bird", "cat"]})[1])
    monkeypatch.setattr(datasets.cifar, "download_and_extract_archive", None)

    dataset = load_dataset(DataOptions(data=name))
    assert (dataset.classes, dataset.labels.tolist()) == (("bird", "cat"), [1, 0] * 7)
    assert (dataset.rows("test").tolist(), len(dataset.rows("validation"))) == ([10, 11, 12, 13], 2)
    assert np.array_equal(encoded_array(dataset, dataset.inputs.default_spec()), planes.transpose(0, 2, 3, 1))


def test_a_failed_download_says_where_the_file_goes(monkeypatch):
    def offline(*arguments, **options):
        raise URLError("no network")

    monkeypatch.setattr(datasets.cifar, "download_and_extract_archive", offline)
    with pytest.raises(DataError, match=r"put cifar-10-python.tar.gz in .*torchvision"):
        load_dataset(DataOptions(data="cifar10"))


def test_an_unknown_name_lists_the_choices():
    with pytest.raises(DataError, match="no file or folder 'mnist'; --data takes digits, synthetic, cifar10"):
        load_dataset(DataOptions(data="mnist"))
