from contextlib import ExitStack

import pytest

from tests.kit.bundles import publish
from tests.kit.server import Server


@pytest.fixture
def store(tmp_path):
    """It holds `default`, an image model."""
    publish(tmp_path / "models")
    return tmp_path / "models"


@pytest.fixture
def database(tmp_path):
    return f"sqlite:///{tmp_path}/ledger.db"


@pytest.fixture
def serve(tmp_path, store, database):
    """Starts a service with these flags, and stops it after the test."""
    with ExitStack() as stack:

        def start(*flags, **options):
            return stack.enter_context(Server(tmp_path, "--database", database, *flags, **options))

        yield start


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One service for the tests of a module that leave its policy alone."""
    folder = tmp_path_factory.mktemp("shared")
    publish(folder / "models")
    with Server(folder, "--max-body-bytes", 1_000_000) as server:
        yield server
