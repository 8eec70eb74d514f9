import os
import signal
import subprocess
import sys

import pytest

from model_store.files import replacing, write_private
from tests.kit.server import eventually

WRITING = """
import pathlib, signal, sys, time
from model_store.files import replacing
from model_store.files import draft_folder

signal.signal(signal.SIGINT, signal.default_int_handler)
with draft_folder(out := pathlib.Path(sys.argv[1])) as folder, replacing(out / "scored.csv", private=True):
    (folder / "input").touch()
    print(flush=True)
    time.sleep(60)
"""


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "new/file"
    with replacing(path) as file:
        file.write(b"old")

    def fail():
        with replacing(path) as file:
            file.write(b"half")
            raise OSError("the disk is full")

    with pytest.raises(OSError, match="full"):
        fail()
    assert [(each, each.read_bytes()) for each in path.parent.iterdir()] == [(path, b"old")]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_draft_is_private_and_goes_with_a_process_that_is_stopped(tmp_path, stop):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", WRITING, tmp_path], start_new_session=True, **pipes) as process:
        process.stdout.readline()
        modes = sorted(each.stat().st_mode & 0o777 for each in tmp_path.iterdir())
        os.killpg(process.pid, stop)
    assert modes == [0o600, 0o700]
    eventually(lambda: not any(tmp_path.iterdir()))


def test_a_file_that_anyone_could_read_is_closed_before_it_is_written_again(tmp_path):
    (path := tmp_path / "report.html").touch(0o644)
    write_private(path, b"inputs")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"inputs", 0o600)
