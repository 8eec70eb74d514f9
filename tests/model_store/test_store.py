import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from model_store import store as store_module
from model_store.__main__ import main
from model_store.errors import BundleError
from model_store.store import Store
from tests.kit.bundles import publish


def rewrite(path, change):
    path.chmod(0o644)
    path.write_bytes(change(path.read_bytes()))


def command(store, *arguments):
    line = [sys.executable, "-m", "model_store", *arguments, "--store", store]
    return subprocess.run(line, capture_output=True, text=True)


def test_the_first_version_is_promoted_and_later_ones_wait(tmp_path):
    assert [publish(tmp_path).version for _ in range(3)] == [1, 2, 3]
    store = Store(tmp_path)
    assert store.open("default").version == 1
    store.promote("default", 3)
    assert (store.open("default").version, store.open("default@2").version) == (3, 2)


def test_concurrent_publishers_each_get_their_own_version(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        bundles = list(pool.map(lambda index: publish(tmp_path, c0=index), range(16)))
    assert sorted(bundle.version for bundle in bundles) == list(range(1, 17))
    assert [Store(tmp_path).open(bundle.reference).manifest.c0 for bundle in bundles] == list(range(16))


def test_an_interrupted_publish_leaves_nothing(tmp_path, monkeypatch):
    def interrupted(folder, *_):
        (folder / "model.onnx").write_bytes(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(store_module, "write_bundle", interrupted)
    with pytest.raises(KeyboardInterrupt):
        publish(tmp_path)
    assert Store(tmp_path).names() == []
    assert not list(tmp_path.glob("default/*"))


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("model.onnx", lambda data: data[:-1], "model.onnx doesn't match"),
        ("manifest.json", lambda data: data.replace(b'"cat"', b'"cow"'), "manifest.json doesn't match"),
        ("manifest.json", lambda data: data[:40], "not a valid manifest"),
        ("manifest.json", lambda data: b"[]", "not a valid manifest"),
    ],
)
def test_a_damaged_bundle_is_refused_by_name(tmp_path, file, change, cause):
    rewrite(publish(tmp_path, "pets").path / file, change)
    with pytest.raises(BundleError, match=f"pets@1 is damaged: .*{cause}"):
        Store(tmp_path).open("pets")
    with pytest.raises(BundleError, match="damaged"):
        Store(tmp_path).promote("pets", 1)


def test_a_missing_file_is_named(tmp_path):
    publish(tmp_path).model_path.unlink()
    with pytest.raises(BundleError, match=r"default@1 is damaged: model\.onnx can't be read"):
        Store(tmp_path).open("default")


def test_other_line_endings_are_no_damage(tmp_path):
    rewrite(publish(tmp_path).path / "manifest.json", lambda data: data.replace(b"\n", b"\r\n"))
    assert Store(tmp_path).open("default").manifest.classes == ("cat", "dog", "fox")


def test_a_newer_format_is_refused_by_name(tmp_path):
    rewrite(publish(tmp_path).path / "manifest.json", lambda data: json.dumps({"format_version": 99}).encode())
    with pytest.raises(BundleError, match="default@1 has format 99, which is newer"):
        Store(tmp_path).open("default")


@pytest.mark.parametrize("content", [b"", b"two\n", b"\xff1\n"])
def test_a_damaged_list_of_promotions_is_named_with_its_remedy(tmp_path, content):
    store = Store(publish(tmp_path).path.parents[1])
    store.promote("default", publish(tmp_path).version)
    (tmp_path / "default" / "promoted").write_bytes(content)
    with pytest.raises(BundleError, match=r"promoted is damaged; .*models promote"):
        store.roll_back("default")


def test_a_damaged_line_among_the_rolled_back_versions_loses_no_other_and_stops_no_rollback(tmp_path):
    store = Store(publish(tmp_path).path.parents[1])
    publish(tmp_path)
    store.promote("default", publish(tmp_path).version)
    (tmp_path / "default" / "rolled-back").write_bytes(b"\xff\n2\n")
    assert store.roll_back("default") == 1
    assert sorted(store.interfaces("default")) == [1, 2, 3]


@pytest.mark.parametrize("reference", ["../default", "a/b", "", ".hidden", "default@0", "default@x", "default@9", "no"])
def test_bad_references_are_refused(tmp_path, reference):
    publish(tmp_path)
    with pytest.raises(BundleError):
        Store(tmp_path).open(reference)


def test_the_commands(tmp_path, capsys):
    def said(*arguments):
        main([*arguments, "--store", str(tmp_path)])
        return capsys.readouterr().out

    publish(tmp_path)
    second = publish(tmp_path, c0=0.25)
    assert said("promote", "default@2") == "default@2 is promoted.\n"
    assert said("list").splitlines()[2].split()[:2] == ["default@2", "yes"]
    assert json.loads(said("show", "default"))["c0"] == 0.25
    assert said("verify").count("is whole") == 2
    rewrite(second.model_path, lambda data: data + b"!")
    failed = command(tmp_path, "verify")
    assert (failed.returncode, failed.stdout) == (1, "default@1 is whole.\n")
    assert "default@2 is damaged" in failed.stderr
    assert "Traceback" not in failed.stderr


def test_checking_that_a_store_is_writable_leaves_nothing(tmp_path):
    Store(tmp_path / "new/models").check_writable("default")
    assert list(tmp_path.iterdir()) == []


def test_a_store_of_another_user_is_not_writable():
    user = os.geteuid()
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders are closed to other users.
        Path(folder).chmod(0o555)
        os.seteuid(user or 10001)  # Root may write anywhere.
        try:
            with pytest.raises(BundleError, match=f"Permission denied; let user {user or 10001} write to {folder},"):
                Store(folder).check_writable("default")
        finally:
            os.seteuid(user)
