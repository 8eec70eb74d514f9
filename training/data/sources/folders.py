"""A folder of images with a subfolder for each class, perhaps under train, validation and test."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from model_store.errors import InputError
from model_store.inputs.python_values import file_bytes
from model_store.spelling import fold, quoted
from training.data.dataset import DataError, Indices, Source, Split
from training.data.images import IMAGE_SUFFIXES, Images
from training.data.splits import SPLIT_NAMES

# What macOS and Windows leave behind, beside names that begin with a dot.
_LITTER = {"__macosx", "thumbs.db", "desktop.ini"}
_FOLDER_WORDS: dict[str, Split] = SPLIT_NAMES | {"eval": "test", "evaluation": "test", "holdout": "test"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ENDING = re.compile(r"(data)?(set)?$|(images|imgs)$")
_NO_CLASS = re.compile(r"unlabell?ed", re.IGNORECASE)
_UNLABELLED = re.compile(r"(?<![a-z])(unlabell?ed|pred|predict|predictions?|inference)(?![a-z])", re.IGNORECASE)
_WRAPPERS = {"images", "imgs", "data"}
_LABELS_FILE = "_classes.csv"


class FileImages(Images):
    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths

    def __len__(self) -> int:
        return len(self._paths)

    def raw(self, indices: Indices) -> Iterator[bytes]:
        try:
            for index in indices:
                yield file_bytes(self._paths[index])
        except InputError as error:
            raise DataError(str(error)) from error

    def describe(self, index: int) -> str:
        return str(self._paths[index])


def read_folders(root: Path) -> Source:
    files = list(files_in(root))
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    if (wrapper := _only_folder(images)) and not _split_of(wrapper) and _holds_splits(_within(images, wrapper)):
        return read_folders(root / wrapper)
    if _holds_splits(images):
        rows, splits, notices = _split_rows(root, images, files)
    else:
        rows = {file: file.parts[0] for file in images if len(file.parts) > 1}
        splits, notices = None, _unnamed_split_warnings(images)
    if not rows:
        raise DataError(f"{root} has no images in subfolders; make one for each class, or pass a table to --data")
    read = {file.parent / _LABELS_FILE for file in rows} if splits else set()
    if left_out := sorted(set(files) - set(rows) - read):
        names = quoted(map(str, left_out))
        notices.append(f"Left out of {root}, as not in a class's folder or not of a known image format: {names}.")
    return Source(
        FileImages([root / file for file in rows]), list(rows.values()), splits=splits, notices=tuple(notices)
    )


def _split_of(folder: str) -> Split | None:
    """Returns the split that a name such as training_set, seg_test, valImages or test1 speaks of."""
    words = _WORD.findall(folder)
    named = {_FOLDER_WORDS.get(_ENDING.sub("", word.lower())) for word in words} - {None}
    return named.pop() if len(named) == 1 else None


def _subfolders(images: Sequence[Path]) -> dict[str, set[str]]:
    """Returns, for each top folder, the folders in it that hold images, and "" if it holds some itself."""
    found: dict[str, set[str]] = {}
    for file in images:
        if len(file.parts) > 1:
            found.setdefault(file.parts[0], set()).add(file.parts[1] if len(file.parts) > 2 else "")
    return found


def _holds_splits(images: Sequence[Path]) -> bool:
    """Returns whether the top folders are splits.

    A class may be called "train" or "test tube" too, but then others aren't, and no folders of classes lie in it.
    """
    tops = _subfolders(images)
    named = {top: split for top in tops if (split := _split_of(top))}
    deep = {top for top in named if tops[top] != {""}}
    plain = {top for top in named if fold(top) in SPLIT_NAMES}
    if len(deep & plain) > 1 or (deep and plain == tops.keys()):
        return True
    unlabelled = {top for top in tops if _UNLABELLED.search(top)}
    several = len(set(named.values())) + bool(unlabelled) > 1
    if named.keys() | unlabelled == tops.keys():
        return several or (len(tops) == 1 and bool(deep))
    return several and any(named[top] == "train" and "" not in tops[top] for top in deep)


def _split_rows(root: Path, images: list[Path], files: list[Path]) -> tuple[dict[Path, str], list[str], list[str]]:
    """Returns each labelled image's class, their splits, and notices."""
    tops = _subfolders(images)
    labelled = {top: _labelled(root, Path(top), _within(images, top), files) for top in tops}
    named = {top: split for top in tops if (split := _split_of(top))}
    if others := [top for top in tops if labelled[top] and top not in named and not _UNLABELLED.search(top)]:
        raise DataError(f"{root} mixes the splits {quoted(named)} with {quoted(others)}")
    if not (used := [top for top in named if labelled[top]]):
        raise DataError(
            f"the folders {quoted(tops)} of {root} are splits, and their images have no labels; put each image in a"
            " subfolder named for its class, or pass --data a table of images and labels"
        )
    notices = []
    if renamed := [f"{top!r} as {named[top]}" for top in used if fold(top) not in SPLIT_NAMES]:
        notices.append(f"These folders are read as splits: {', '.join(renamed)}.")
    if unused := [top for top in tops if top not in used]:
        notices.append(f"These folders' images have no labels, and are left out: {quoted(unused)}.")
    rows = {file: label for top in used for file, label in labelled[top].items()}
    return rows, [named[file.parts[0]] for file in rows], notices


def _labelled(root: Path, folder: Path, images: list[Path], files: list[Path]) -> dict[Path, str]:
    """Returns the classes of one split's images, whose paths start below its `folder`."""
    inner, split = _only_folder(images), _split_of(folder.parts[0])
    # An archive that is unpacked into a folder of its own name gives train/train.
    if inner and (inner == folder.name or fold(inner) in _WRAPPERS or (split and _split_of(inner) == split)):
        return _labelled(root, folder / inner, _within(images, inner), files)
    listed = _listed_classes(root / folder / _LABELS_FILE) if folder / _LABELS_FILE in files else {}
    labels = {folder / file: file.parts[0] if len(file.parts) > 1 else listed.get(file.name) for file in images}
    return {file: label for file, label in labels.items() if label}


def _listed_classes(path: Path) -> dict[str, str]:
    """Reads Roboflow's list of classes: a file's name, then a column of 0 or 1 for each class."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            header, *lines = filter(None, csv.reader(file, skipinitialspace=True))
    except (ValueError, csv.Error) as error:
        raise DataError(f"{path} can't be read as a table in UTF-8 ({error})") from error
    classes = {}
    for name, *cells in lines:
        marks = list(map(fold, cells))
        if len(marks) != len(header) - 1 or set(marks) - {"0", "1"}:
            raise DataError(f"{path} must have a 0 or 1 for each class, and its line for {name[:60]!r} doesn't")
        chosen = [label.strip() for label, mark in zip(header[1:], marks, strict=True) if mark == "1"]
        if len(chosen) > 1:
            raise DataError(f"{path} gives {name[:60]!r} the classes {quoted(chosen)}, and an image may have only one")
        if chosen and not _NO_CLASS.fullmatch(chosen[0]):
            classes[name.strip()] = chosen[0]
    return classes


def _unnamed_split_warnings(images: Sequence[Path]) -> list[str]:
    """Returns a warning of classes that are shaped like splits, as those named in another language would be."""
    tops = _subfolders(images)
    inner = {top: names for top, names in tops.items() if "" not in names and len(names) > 1}
    alike = Counter(map(frozenset, inner.values()))
    if not (suspects := [top for top, names in inner.items() if alike[frozenset(names)] > 1 or _split_of(top)]):
        return []
    return [
        f"Warning: the classes include {quoted(suspects)}, and the folders in them, such as"
        f" {quoted(sorted(inner[suspects[0]]))}, are ignored. For splits, lay the images out as train/CLASS,"
        " validation/CLASS and test/CLASS."
    ]


def _only_folder(files: Sequence[Path]) -> str | None:
    folders = {file.parts[0] if len(file.parts) > 1 else None for file in files}
    return folders.pop() if len(folders) == 1 else None


def _within(files: Sequence[Path], folder: str) -> list[Path]:
    return [Path(*file.parts[1:]) for file in files if file.parts[0] == folder]


def files_in(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yields a folder's files as sorted relative paths, through linked folders but not round a loop of them."""
    if (real := folder.resolve()) in above:
        return
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name.lower() in _LITTER:
            continue
        if path.is_dir():
            yield from (path.name / file for file in files_in(path, above | {real}))
        else:
            yield Path(path.name)
