"""The `deferral` command."""

import os
import signal
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec

import pytest

from deferral.__main__ import COMMANDS
from tests.kit.bundles import publish


def run(*arguments):
    return subprocess.run([sys.executable, "-m", "deferral", *arguments], capture_output=True, text=True)


def test_each_command_names_a_module():
    assert all(find_spec(module) for module, _ in COMMANDS.values())


def test_a_command_gets_its_flags_and_gives_its_exit_status(tmp_path):
    publish(tmp_path)
    assert "default@1" in run("models", "list", "--store", tmp_path).stdout
    failed = run("models", "show", "other", "--store", tmp_path)
    assert (failed.returncode, failed.stderr.startswith("error: there is no model 'other'")) == (1, True)


def test_it_tells_its_version_and_with_no_command_its_help():
    assert run("--version").stdout == f"deferral {version('deferral-service')}\n"
    assert all(name in run().stdout for name in ["commands:", "score"])


def test_a_usage_line_repeats_the_command_as_it_was_typed():
    assert run("models", "show", "--help").stdout.startswith("usage: deferral models show")


def test_an_unknown_command_is_told_the_real_ones():
    refused = run("train")
    assert refused.returncode == 2
    assert all(name in refused.stderr for name in COMMANDS)


def imported_by(*arguments):
    """Returns a command's exit status, and the packages that it imported."""
    command = [sys.executable, "-X", "importtime", "-m", "deferral", *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    return result.returncode, {line.rpartition("|")[2].strip().split(".")[0] for line in result.stderr.splitlines()}


@pytest.mark.parametrize("command", COMMANDS)
def test_help_waits_for_no_extra(command):
    status, packages = imported_by(command, "--help")
    assert (status, "pydantic" in packages) == (0, True)
    assert packages.isdisjoint({"matplotlib", "onnx", "pyarrow", "scipy", "sklearn", "torch"})


@pytest.mark.parametrize("flags", ["--c0 -1", "--head linear --loss ce", "--base scores", "--data missing.csv"])
def test_a_mistake_in_a_fit_is_refused_before_torch_is_imported(flags):
    status, packages = imported_by("fit", *flags.split())
    assert (status, "torch" in packages) == (1, False)


def test_a_reader_that_leaves_early_causes_no_trace(tmp_path):
    publish(tmp_path)
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "deferral", "models", "list", "--store", tmp_path]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (128 + signal.SIGPIPE, b"")
