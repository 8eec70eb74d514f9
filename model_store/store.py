"""A folder of bundles, STORE/NAME/VERSION: versions, atomic publishing and promotion."""

import errno
import logging
import os
import re
import tempfile
import time
from collections.abc import Container, Iterable, Mapping
from pathlib import Path

from model_store.bundle import Bundle, peek_manifest, read_bundle, write_bundle
from model_store.changes import Interface, compare
from model_store.errors import BundleError
from model_store.files import draft_path, flush_to_disk, replacing
from model_store.manifest import Manifest
from model_store.rollbacks import Learnt, Rollback, after_move

log = logging.getLogger(__name__)

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_VERSION = re.compile(r"[1-9][0-9]{0,8}")
_VERSION_LINE = re.compile(_VERSION.pattern.encode())
# One version a line, oldest first. The last is the promoted one.
_PROMOTIONS_FILE = "promoted"
# Likewise, those that a rollback took off that list. Callers and cases may still depend on them.
_ROLLED_BACK_FILE = "rolled-back"
# The fields of one `Rollback` a line, oldest first, for those that still set answers aside.
_SET_ASIDE_FILE = "set-aside"
_SET_ASIDE_LINE = re.compile(rb"([0-9]{1,14} ){4}[0-9]{1,14}")


def default_root() -> str:
    return os.environ.get("DEFERRAL_STORE", "models")


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise BundleError(
            f"{name!r} can't name a model: use up to 64 letters, digits, '.', '_' or '-', the first a letter or digit"
        )
    return name


def parse_reference(reference: str) -> tuple[str, int | None]:
    """Splits NAME or NAME@VERSION."""
    name, at, version = reference.partition("@")
    if at and not _VERSION.fullmatch(version):
        raise BundleError(f"{reference!r} has no valid version: write NAME or NAME@VERSION, counting from 1")
    return check_name(name), int(version) if at else None


class Store:
    """The bundles in one folder, by name and version."""

    def __init__(self, root: Path | str) -> None:
        self.root = Path(root)

    def names(self) -> list[str]:
        folders = self.root.glob("*/")
        return sorted(path.name for path in folders if _NAME.fullmatch(path.name) and self.versions(path.name))

    def versions(self, name: str) -> list[int]:
        folders = (self.root / check_name(name)).glob("*/")
        return sorted(int(path.name) for path in folders if _VERSION.fullmatch(path.name))

    def promoted(self, name: str) -> int:
        return self.promotions(name)[-1]

    def promotions(self, name: str) -> list[int]:
        """Returns the versions that have been promoted, oldest first."""
        first = self._existing_versions(name)[0]
        path = self.root / name / _PROMOTIONS_FILE
        try:
            lines = path.read_bytes().split()
        except FileNotFoundError:
            # The first version needs no record, so no crash can come between publishing and promoting it.
            return [first]
        if not lines or not all(map(_VERSION_LINE.fullmatch, lines)):
            raise BundleError(f"{path} is damaged; run `deferral models promote {name}@VERSION`")
        return [int(line) for line in lines]

    def promotion_stamp(self, name: str) -> object:
        """Returns a value that changes with each promotion and rollback, and is quick to get."""
        try:
            status = (self.root / name / _PROMOTIONS_FILE).stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size

    def rollbacks(self, name: str) -> list[Rollback]:
        """Returns the moves to an older version that haven't been undone, oldest first."""
        lines = self._whole_lines(name, _SET_ASIDE_FILE, _SET_ASIDE_LINE)
        return [Rollback(*map(int, line.split())) for line in lines]

    def interfaces(self, name: str, skipping: Container[int] = ()) -> dict[int, Interface]:
        """Returns the interface of each version that has ever been promoted, and whose manifest is still there."""
        ever = self._ever_promoted(name)
        wanted = [each for each in self.versions(name) if each in ever and each not in skipping]
        manifests = ((each, peek_manifest(self.root / name / str(each))) for each in wanted)
        return {version: Interface.of(manifest) for version, manifest in manifests if manifest}

    def open(self, reference: str) -> Bundle:
        """Returns the bundle NAME@VERSION, or NAME's promoted one, with its checksums verified."""
        name, version = parse_reference(reference)
        versions = self._existing_versions(name)
        version = version or self.promoted(name)
        if version not in versions:
            raise BundleError(f"there is no bundle {name}@{version}; its versions are {', '.join(map(str, versions))}")
        return read_bundle(name, version, self.root / name / str(version))

    def check_writable(self, name: str) -> None:
        """Refuses a store that `publish` couldn't write to, before a long fit. It leaves nothing, even the store."""
        home = self.root / check_name(name)
        nearest = next(folder for folder in (home, *home.absolute().parents) if os.path.lexists(folder))
        try:
            # By trying, since a shared volume may not honour the modes that it shows.
            with tempfile.TemporaryDirectory(prefix=".staging-", dir=nearest) as folder:
                Path(folder, "trial").write_bytes(b"trial")
                flush_to_disk(Path(folder, "trial"))
        except OSError as error:
            raise BundleError(
                f"can't publish to {home}: {error.strerror}; let user {os.geteuid()} write to {nearest},"
                " or give another --store"
            ) from error

    def publish(self, name: str, model: Path, manifest: Manifest, files: Mapping[str, bytes] | None = None) -> Bundle:
        """Copies the graph and other `files` in as the name's next version, which appears whole or not at all."""
        home = self.root / check_name(name)
        try:
            with draft_path(home) as staging:
                staging.mkdir(parents=True)
                write_bundle(staging, model, manifest, files or {})
                version = self._rename_to_next_version(name, staging)
            flush_to_disk(home)
        except OSError as error:
            raise BundleError(f"can't publish to {home}: {error.strerror}") from error
        return self.open(f"{name}@{version}")

    def promote(self, name: str, version: int) -> None:
        """Promotes a version, logs what changes, and warns if a running service won't follow."""
        bundle = self.open(f"{name}@{version}")
        try:
            promotions = self.promotions(name)
        except BundleError:
            promotions = []  # Promoting is how a damaged record is put right.
        if promotions[-1:] != [version]:
            self._record_move(promotions, bundle)
            self._write_versions(name, _PROMOTIONS_FILE, [*promotions, version])
            self._tell_of_change(promotions[-2:], bundle)

    def roll_back(self, name: str) -> int:
        """Undoes the last promotion, and returns the version that is promoted again."""
        *promotions, undone = self.promotions(name)
        if not promotions:
            raise BundleError(f"{name} has no earlier promotion to return to")
        if promotions[-1] not in self.versions(name):
            raise BundleError(
                f"{name}@{promotions[-1]}, which came before {name}@{undone}, has been deleted. Choose a version from"
                f" `deferral models list {name}`, and run `deferral models promote {name}@VERSION`"
            )
        bundle = self.open(f"{name}@{promotions[-1]}")
        self._record_move([*promotions, undone], bundle)
        self._write_versions(name, _ROLLED_BACK_FILE, sorted({*self._rolled_back(name), undone}))
        self._write_versions(name, _PROMOTIONS_FILE, promotions)
        self._tell_of_change([undone], bundle)
        return promotions[-1]

    def delete(self, name: str, version: int) -> None:
        """Deletes a version, which goes whole or not at all."""
        home = self.root / check_name(name)
        try:
            with draft_path(home) as draft:
                (home / str(version)).rename(draft)
        except OSError as error:
            raise BundleError(f"can't delete {home / str(version)}: {error.strerror}") from error

    def _record_move(self, promotions: list[int], to: Bundle) -> None:
        """Records what a move sets aside or brings back. It comes first, so that no round sees the move without it."""
        left, now = promotions[-1] if promotions else to.version, time.time_ns() // 1_000_000
        newest = max([left, *promotions, *self._rolled_back(to.name)])
        before = self.rollbacks(to.name)
        after = after_move(before, Rollback(left, to.version, newest, Learnt.of(to.manifest).until, now))
        if after != before:
            self._write_lines(to.name, _SET_ASIDE_FILE, (b"%d %d %d %d %d" % each for each in after))

    def _tell_of_change(self, earlier: list[int], bundle: Bundle) -> None:
        """Logs the change from the last of `earlier`. A service that refused that version is on the one before."""
        promoted = self.interfaces(bundle.name).values()
        for version in reversed(earlier):
            if (before := peek_manifest(bundle.path.with_name(str(version)))) is None:
                continue
            notes, obstacle, caution = compare(before, bundle.manifest, promoted)
            if obstacle:
                message = "Warning: a service that is running %s@%d needs a restart to serve %s, since %s."
                log.warning(message, bundle.name, version, bundle.reference, obstacle)
                return
            if version == earlier[-1]:
                for note in notes:
                    log.info(note)
                if caution:
                    log.warning("Warning: %s: %s.", bundle.reference, caution)

    def _ever_promoted(self, name: str) -> set[int]:
        return {*self.promotions(name), *self._rolled_back(name)}

    def _rolled_back(self, name: str) -> list[int]:
        return list(map(int, self._whole_lines(name, _ROLLED_BACK_FILE, _VERSION_LINE)))

    def _whole_lines(self, name: str, file_name: str, pattern: re.Pattern[bytes]) -> list[bytes]:
        """Returns a record's lines. A damaged one is passed over, so as not to stop a rollback."""
        try:
            lines = (self.root / check_name(name) / file_name).read_bytes().splitlines()
        except FileNotFoundError:
            return []
        return list(filter(pattern.fullmatch, map(bytes.strip, lines)))

    def _rename_to_next_version(self, name: str, staging: Path) -> int:
        # A ledger knows a version by its number, so one that was rolled back and then deleted keeps it.
        version = max([0, *self.versions(name), *self._rolled_back(name)]) + 1
        while True:
            try:
                staging.rename(staging.with_name(str(version)))
                return version
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
                version += 1  # Another fit took that number first.

    def _existing_versions(self, name: str) -> list[int]:
        if versions := self.versions(name):
            return versions
        names = self.names()
        advice = f"it holds {', '.join(names)}" if names else "make one with `deferral fit`"
        raise BundleError(f"there is no model {name!r} in {self.root}; {advice}")

    def _write_versions(self, name: str, file_name: str, versions: list[int]) -> None:
        self._write_lines(name, file_name, (b"%d" % version for version in versions))

    def _write_lines(self, name: str, file_name: str, lines: Iterable[bytes]) -> None:
        try:
            with replacing(self.root / name / file_name) as file:
                file.writelines(line + b"\n" for line in lines)
        except OSError as error:
            raise BundleError(f"can't promote in {self.root / name}: {error.strerror}") from error
