"""Safe writing of files: a crash leaves the old content or the new and no draft, and people's data stays private."""

import hashlib
import os
import shutil
import stat
import subprocess
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700
# `read` returns once nothing holds the pipe's other end. A service manager sends its signal to the watcher too.
_WATCH = "trap '' HUP INT TERM; read -r _; exec rm -rf -- \"$0\""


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
    """Yields a draft that takes the place of `path` once it is whole. Neither a failure nor a kill leaves it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with draft_path(path.parent) as draft:
        if private:
            draft.touch(PRIVATE_FILE)
        with draft.open("wb") as file:
            yield file
        flush_to_disk(draft)
        draft.replace(path)
        flush_to_disk(path.parent)


def write_private(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    create_private(path)
    path.write_bytes(content)


def create_private(path: Path) -> None:
    """Creates a file that only its owner may read, or closes an existing one to others.

    An existing one isn't opened, since closing it would drop any lock that SQLite holds on it for this process.
    """
    try:
        path.touch(PRIVATE_FILE, exist_ok=False)
    except FileExistsError:
        if path.is_file():  # And not /dev/null, or a folder that was named by mistake.
            close_to_others(path)


def close_to_others(path: Path) -> None:
    """Restricts to its owner a file that everybody may use. One shared with a group alone was shared on purpose."""
    with suppress(OSError):  # Only its owner can change it, and some file systems have no modes.
        if (mode := path.stat().st_mode) & stat.S_IRWXO:
            path.chmod(mode & stat.S_IRWXU)


@contextmanager
def draft_path(parent: Path) -> Iterator[Path]:
    """Yields a new path, which is removed when the block ends, or when this process does, even by SIGKILL.

    It isn't hidden, so that what a power cut leaves can be seen.
    """
    path = parent.absolute() / f"deferral-draft-{uuid.uuid4().hex}"
    # Its own session keeps it out of a kill of our process group.
    watch, nowhere = ["/bin/sh", "-c", _WATCH, str(path)], subprocess.DEVNULL
    with subprocess.Popen(watch, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, start_new_session=True) as it:
        try:
            yield path
        finally:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
            it.kill()  # A child of ours may have inherited the pipe.


@contextmanager
def draft_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yields a private folder that is removed as a draft is, by default in the system's temporary folder."""
    with draft_path(parent or Path(tempfile.gettempdir())) as path:
        path.mkdir(PRIVATE_FOLDER)
        yield path
