"""Dumps and restores the databases that a release stored."""

import shutil
import subprocess
import sys

from tests.kit.postgresql import Postgresql


def dump(database, path, **process):
    """Writes a SQLite database as a PostgreSQL dump. `process` can point the move at another release's code."""
    with Postgresql() as postgresql:
        url = postgresql.new_database()
        subprocess.run([sys.executable, "-m", "service.move", database, url], check=True, **process)
        flags = ["--no-owner", "--rows-per-insert=100", f"--file={path}"]
        subprocess.run([postgresql.programs / "pg_dump", *flags, url], check=True)


def restored(release, kind, request, folder, name="ledger"):
    """Copies a release's bundles into `folder`, and returns the URL of a copy of one of its databases."""
    shutil.copytree(release / "models", folder / "models")
    if kind == "sqlite":
        return f"sqlite:///{shutil.copyfile(release / f'{name}.db', folder / 'ledger.db')}"
    return load_dump(request.getfixturevalue("postgresql"), release / f"{name}.sql")


def load_dump(postgresql, path):
    """Returns the URL of a new database that holds a dump."""
    url = postgresql.new_database()
    restore = [postgresql.programs / "psql", "--set=ON_ERROR_STOP=1", f"--file={path}", url]
    subprocess.run(restore, check=True, stdout=subprocess.DEVNULL)
    return url
