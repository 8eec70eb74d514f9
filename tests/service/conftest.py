import shutil
from contextlib import ExitStack, closing

import pytest

from service.api.callers import create_key
from service.ledger import Ledger
from service.ledger.schema import open_ledger, prepare
from tests.kit.bundles import publish
from tests.kit.clocks import Clocks
from tests.kit.in_process import InProcess
from tests.kit.peer import Peer
from tests.kit.server import ForkedServer


@pytest.fixture
def store(tmp_path):
    """It holds `default`, an image model."""
    publish(tmp_path / "models")
    return tmp_path / "models"


def pytest_generate_tests(metafunc):
    if "database" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("databases")
        metafunc.parametrize("database", only.args if only else ["sqlite", "postgresql"], indirect=True)


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "ledger.db"
    with open_ledger(f"sqlite:///{path}", create=True):
        return path


@pytest.fixture(scope="session")
def postgresql_template(postgresql):
    with open_ledger(url := postgresql.new_database()):
        return url.rpartition("/")[2]


@pytest.fixture
def database(request, tmp_path):
    """An empty one's URL. A test that needs it runs on both kinds, unless it is marked `databases(…)`.

    It is a copy of a migrated one, since migrating takes longer than most tests. Tests of the ledger itself, and those
    marked `process`, start from nothing.
    """
    from_nothing = request.node.get_closest_marker("process") or "/ledger/" in request.node.nodeid
    if request.param == "sqlite":
        if not from_nothing:
            shutil.copy(request.getfixturevalue("sqlite_template"), tmp_path)
        return f"sqlite:///{tmp_path}/ledger.db"
    options = "" if from_nothing else f"TEMPLATE {request.getfixturevalue('postgresql_template')}"
    return request.getfixturevalue("postgresql").new_database(options)


@pytest.fixture
def ledger(database):
    """The database that `serve` uses, opened directly."""
    with closing(Ledger(database)) as ledger:
        prepare(ledger, "default")
        yield ledger


@pytest.fixture
def key(ledger):
    """Makes a key, and gives the header that carries it."""

    def create(name, role):
        with ledger.write() as transaction:
            return {"authorization": f"Bearer {create_key(transaction, name, role)}"}

    return create


@pytest.fixture
def clocks(monkeypatch):
    return Clocks(monkeypatch)


@pytest.fixture
def peer():
    with Peer() as peer:
        yield peer


def _kind_of_service(request):
    return ForkedServer if request.node.get_closest_marker("process") else InProcess


@pytest.fixture
def serve(request, tmp_path, store, database):
    """Starts a service with these flags, and stops it after the test. It is a process only if marked `process`."""
    with ExitStack() as stack:

        def start(*flags, **options):
            default = () if "--database" in flags else ("--database", database)
            return stack.enter_context(_kind_of_service(request)(tmp_path, *default, *flags, **options))

        yield start


@pytest.fixture(scope="module")
def shared(request, tmp_path_factory):
    """One service for the tests of a module that leave its policy alone."""
    folder = tmp_path_factory.mktemp("shared")
    publish(folder / "models")
    with _kind_of_service(request)(folder, "--max-body-bytes", 1_000_000) as server:
        yield server
