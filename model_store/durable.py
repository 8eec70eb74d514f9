"""Writing files so that a crash leaves the old content or the new."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from model_store.private import PRIVATE_FILE, draft_path


def file_digest(path: Path) -> bytes:
    """Returns the SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """A draft that takes the place of `path` once it is whole. Neither a failure nor a kill leaves it behind."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with draft_path(path.parent) as draft:
        if private:
            draft.touch(PRIVATE_FILE)
        with draft.open("wb") as file:
            yield file
        flush_to_disk(draft)
        draft.replace(path)
        flush_to_disk(path.parent)
