"""Programs that some tests need and pip can't install."""

import os
import shutil

import pytest


def require_program(name, also_in=()):
    """Its path. Without it the test is skipped, except in CI, where a skip would hide that nothing was checked."""
    path = shutil.which(name, path=os.pathsep.join(map(str, [*os.get_exec_path(), *also_in])))
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path
