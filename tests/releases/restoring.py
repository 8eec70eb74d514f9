"""A copy of what a release stored, on either kind of database."""

import shutil
import subprocess


def restored(release, kind, request, folder, name="ledger"):
    shutil.copytree(release / "models", folder / "models")
    if kind == "sqlite":
        return f"sqlite:///{shutil.copyfile(release / f'{name}.db', folder / 'ledger.db')}"
    postgresql = request.getfixturevalue("postgresql")
    url = postgresql.new_database()
    restore = [postgresql.programs / "psql", "--set=ON_ERROR_STOP=1", f"--file={release}/{name}.sql", url]
    subprocess.run(restore, check=True, stdout=subprocess.DEVNULL)
    return url
