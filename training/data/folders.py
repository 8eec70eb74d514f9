"""A folder of images with a subfolder for each class, perhaps under train, validation and test."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from model_store.errors import InputError
from model_store.spelling import fold
from training.data.classes import quoted
from training.data.dataset import DataError, Indices, Source
from training.data.images import IMAGE_SUFFIXES, Images, read_image_file
from training.data.splits import SPLIT_NAMES

# What macOS and Windows leave behind, beside names that begin with a dot.
_LITTER = {"__macosx", "thumbs.db", "desktop.ini"}


class FileImages(Images):
    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths

    def __len__(self) -> int:
        return len(self._paths)

    def raw(self, indices: Indices) -> Iterator[bytes]:
        try:
            for index in indices:
                yield read_image_file(self._paths[index])
        except InputError as error:
            raise DataError(str(error)) from error

    def describe(self, index: int) -> str:
        return str(self._paths[index])


def read_folders(root: Path) -> Source:
    files = list(_files(root))
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    # A class may be called "train" or "test" too, but then not every class is, or its images lie directly in it.
    tops = {file.parts[0] for file in images if len(file.parts) > 1}
    deep_tops = {file.parts[0] for file in images if len(file.parts) > 2}
    split_tops = {top for top in deep_tops if fold(top) in SPLIT_NAMES}
    if len(split_tops) > 1 and (others := deep_tops - split_tops):
        raise DataError(f"{root} mixes the splits {quoted(sorted(split_tops))} with {quoted(sorted(others))}")
    depth = int(len(split_tops) > 1 or (bool(split_tops) and all(fold(top) in SPLIT_NAMES for top in tops)))
    rows = [file for file in images if len(file.parts) > depth + 1]
    if not rows:
        raise DataError(f"{root} has no images in subfolders; make one for each class, or pass a table to --data")
    notices = []
    if left_out := sorted(set(files) - set(rows)):
        names = quoted(map(str, left_out))
        notices.append(f"Left out of {root}, as not in a class's folder or not of a known image format: {names}.")
    return Source(
        FileImages([root / file for file in rows]),
        labels=[file.parts[depth] for file in rows],
        splits=[file.parts[0] for file in rows] if depth else None,
        notices=tuple(notices),
    )


def _files(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Relative paths, sorted, through linked folders but not round a loop of them."""
    if (real := folder.resolve()) in above:
        return
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name.lower() in _LITTER:
            continue
        if path.is_dir():
            yield from (path.name / file for file in _files(path, above | {real}))
        else:
            yield Path(path.name)
