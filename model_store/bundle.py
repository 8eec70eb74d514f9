"""One bundle's folder: writing it with checksums, and reading it back only if it is whole."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from model_store.errors import BundleError
from model_store.files import file_digest, flush_to_disk
from model_store.manifest import FORMAT_VERSION, Manifest, upgraded
from model_store.rule.channels import CHANNELS_FILE, DEPENDENCE_FILE, Channels

MODEL_FILE = "model.onnx"
MANIFEST_FILE = "manifest.json"


@dataclass(frozen=True)
class Bundle:
    """One version of a model in a store: its folder and its manifest."""

    name: str
    version: int
    path: Path
    manifest: Manifest

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def model_path(self) -> Path:
        return self.path / MODEL_FILE

    @cached_property
    def channels(self) -> Channels | None:
        files = {name: (self.path / name).read_bytes() for name in _channel_files(self.manifest)}
        return Channels.from_files(self.manifest.experts, files) if files else None


def write_bundle(folder: Path, model: Path, manifest: Manifest, files: Mapping[str, bytes]) -> None:
    shutil.copyfile(model, folder / MODEL_FILE)
    files = {**files, **manifest.input.files()}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    checksums = {name: file_digest(folder / name).hex() for name in (MODEL_FILE, *files)}
    document = manifest.model_dump(mode="json") | {"checksums": checksums}
    document["checksums"][MANIFEST_FILE] = _manifest_checksum(document)
    (folder / MANIFEST_FILE).write_text(json.dumps(document, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    for name in checksums:
        (folder / name).chmod(0o444)
        flush_to_disk(folder / name)
    flush_to_disk(folder)


def read_bundle(name: str, version: int, folder: Path) -> Bundle:
    """Reads a bundle, and refuses it unless every file that serving needs matches its checksum."""
    manifest = _read_manifest(f"{name}@{version}", folder)
    with _naming_damage(f"{name}@{version}", folder):
        for file in [MODEL_FILE, *_channel_files(manifest), *manifest.input.file_names]:
            if manifest.checksums.get(file) != file_digest(folder / file).hex():
                raise BundleError(f"bundle {name}@{version} is damaged: {file} doesn't match its checksum")
        spec = manifest.input.with_files({file: (folder / file).read_bytes() for file in manifest.input.file_names})
    return Bundle(name, version, folder, manifest.model_copy(update={"input": spec}))


def peek_manifest(folder: Path) -> Manifest | None:
    """Returns a bundle's manifest, or None unless it is whole. The other files, which may be large, aren't read."""
    try:
        return _read_manifest(str(folder), folder)
    except BundleError:
        return None


def _read_manifest(reference: str, folder: Path) -> Manifest:
    with _naming_damage(reference, folder):
        document = json.loads((folder / MANIFEST_FILE).read_bytes())
        # First of all, since a newer format may differ in everything else.
        if document["format_version"] > FORMAT_VERSION:
            raise BundleError(
                f"bundle {reference} has format {document['format_version']}, which is newer than this Deferral"
                f" reads ({FORMAT_VERSION}); upgrade deferral-service"
            )
        manifest = upgraded(document)
        if manifest.checksums.get(MANIFEST_FILE) != _manifest_checksum(document):
            raise BundleError(f"bundle {reference} is damaged: {MANIFEST_FILE} doesn't match its checksum")
    return manifest


@contextmanager
def _naming_damage(reference: str, folder: Path) -> Iterator[None]:
    damaged = f"bundle {reference} is damaged"
    try:
        yield
    except OSError as error:
        file = Path(error.filename or folder).name
        raise BundleError(f"{damaged}: {file} can't be read ({error.strerror})") from error
    except (ValueError, KeyError, TypeError) as error:
        raise BundleError(f"{damaged}: {MANIFEST_FILE} is not a valid manifest") from error


def _channel_files(manifest: Manifest) -> list[str]:
    if not manifest.experts:
        return []
    return [CHANNELS_FILE, DEPENDENCE_FILE] if DEPENDENCE_FILE in manifest.checksums else [CHANNELS_FILE]


def _manifest_checksum(document: dict[str, Any]) -> str:
    """Covers the content, less this checksum itself, so that changed line endings or indentation are no damage."""
    others = {file: checksum for file, checksum in document["checksums"].items() if file != MANIFEST_FILE}
    return hashlib.sha256(json.dumps(document | {"checksums": others}, sort_keys=True).encode()).hexdigest()
