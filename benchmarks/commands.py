"""python -m benchmarks.commands: the CPU time and peak memory of the commands and the Python API, at two sizes.

Each figure is of a whole process, imports included, on generated tables and with an empty cache. A fit names one
linear head, so that the time is that of everything around the classifier.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmarks.results.meters import RunError, metered

if TYPE_CHECKING:  # Every metered command starts a process that imports this file.
    import pandas as pd

_FIT = "fit --head linear --folds 1 --data"
_FRAME = "import deferral, pandas; rows = pandas.read_parquet('new.parquet')"
# A command's flags, or a program. A later one may need the bundle of an earlier one.
_WORK = {
    "`fit`, CSV": f"{_FIT} fitted.csv",
    "`fit`, 500 columns and 1/25 of the rows": f"{_FIT} wide.csv --name wide",
    "`fit`, 100 classes, 50 experts and 2/5 of the rows": "fit --head linear --data team.parquet --name team",
    "`deferral.fit`, DataFrame": f"{_FRAME}; deferral.fit(rows, head='linear', folds=1, name='frame')",
    "`evaluate`, the fit's CSV": "evaluate",
    "`evaluate`, new Parquet": "evaluate --data new.parquet",
    "`evaluate`, 100 classes and 50 experts": "evaluate --model team",
    "`score`, CSV": "score new.csv -o out.csv",
    "`score`, Parquet": "score new.parquet -o out.parquet",
    "`score`, JSON Lines": "score new.jsonl -o out.jsonl",
    "`score`, Excel and 1/10 of the rows": "score new.xlsx -o out.csv",
    "`decide`, DataFrame": f"{_FRAME}; deferral.load().decide(rows)",
    "`decide`, 1/10 of the rows, one a call": (
        f"{_FRAME}; model = deferral.load(); [model.decide([row]) for row in rows[::10].to_dict('records')]"
    ),
    "`replay`, 1/25 of the rows": "replay --url {url} --limit {replayed}",
}
_WITHOUT_DATA = {
    "`fit --help`": "fit --help",
    "`evaluate --help`": "evaluate --help",
    "`serve --help`": "serve --help",
    "`models list`": "models list",
    "`deferral.load`": "import deferral; deferral.load()",
}


def _table(rows: int, features: int, seed: int, classes: int = 5, experts: int = 1) -> "pd.DataFrame":
    """Returns numbers with some gaps, two categories and a date, with labels and simulated experts' answers."""
    import numpy as np
    import pandas as pd

    random, centres = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(classes, features - 3))
    labels, names = random.integers(classes, size=rows), np.array([f"class {n}" for n in range(classes)])
    spread = np.sqrt(features / classes) + 0.75  # So that a model is right on most rows, but not all.
    numbers = random.normal(centres[labels], spread).round(4)
    numbers[random.random(rows) < 0.05, 0] = np.nan
    columns: dict[str, Any] = {f"x{n}": column for n, column in enumerate(numbers.T)}
    columns["shop"] = [f"shop {n}" for n in random.integers(30, size=rows)]
    columns["plan"] = random.choice(["basic", "plus", "pro"], rows)
    columns["opened"] = (np.datetime64("2025-01-01") + random.integers(700, size=rows)).astype(str)
    for expert, accuracy in enumerate(np.linspace(0.95, 0.6, experts)):
        answers = np.where(random.random(rows) < accuracy, labels, random.integers(classes, size=rows))
        columns[f"expert:e{expert}" if experts > 1 else "expert"] = names[answers]
    return pd.DataFrame(columns | {"label": names[labels]})


def _write_tables(rows: int) -> None:
    _table(rows, 20, seed=1).to_csv("fitted.csv", index=False)
    _table(rows // 25, 500, seed=2).to_csv("wide.csv", index=False)
    _table(2 * rows // 5, 20, seed=3, classes=100, experts=50).to_parquet("team.parquet")
    new = _table(rows, 20, seed=4)
    new.to_csv("new.csv", index=False)
    new.to_parquet("new.parquet")
    new.to_json("new.jsonl", orient="records", lines=True)
    new[: rows // 10].to_excel("new.xlsx", index=False)


@contextmanager
def _serving(env: Mapping[str, str]) -> Iterator[str]:
    """Serves the default bundle, and yields its URL."""
    command, log = [sys.executable, "-m", "service", "--port", "0", "--workers", "1"], Path("service.log")
    with log.open("w") as output, subprocess.Popen(command, env=env, stdout=output, stderr=output) as process:
        try:
            while not (ready := re.search(r"ready on (http://[\d.:]+)\D", log.read_text())):
                if process.poll() is not None:
                    raise RunError(f"the service didn't start:\n{log.read_text()}")
                time.sleep(0.1)
            yield ready[1]
        finally:
            process.terminate()


def _measured(work: str, rows: int, env: Mapping[str, str]) -> str:
    if "{url}" in work:
        with _serving(env) as url:
            return _measured(work.format(url=url, replayed=rows // 25), rows, env)
    arguments = ["-c", work] if work.startswith("import") else ["-m", "deferral", *work.split()]
    with tempfile.TemporaryDirectory(dir=".") as cache:
        usage = metered([sys.executable, *arguments], Path("run.log"), {**env, "DEFERRAL_CACHE": cache})
    return f"{usage.cpu_seconds:.2f} s, {usage.megabytes:,} MB"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.commands", description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_500, 50_000], help="each table has 20 features")
    parser.add_argument("--code", type=Path, default=Path(__file__).parents[1], help="another checkout to time")
    given = parser.parse_args()
    env = {name: value for name, value in os.environ.items() if not name.startswith("DEFERRAL_")}
    # Threads that wait would count as CPU time.
    env |= {"PYTHONPATH": f"{given.code.resolve()}:{given.code.resolve()}/client", "OMP_NUM_THREADS": "1"}
    found: dict[str, list[str]] = {name: [] for name in _WITHOUT_DATA | _WORK}
    for rows in given.rows:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            _write_tables(rows)
            for name, work in (_WORK | _WITHOUT_DATA).items():
                found[name].append(_measured(work, rows, env) if name in _WORK or not found[name] else "")
    print("| Work |", *(f"{rows:,} rows |" for rows in given.rows))
    print("|---" * (1 + len(given.rows)) + "|")
    for name, cells in found.items():
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
