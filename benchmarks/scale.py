"""python -m benchmarks.scale: a fit's time and peak memory, when the rows of generated data grow tenfold.

Each is the real command, with an empty cache and no flag but a short --time-limit.
"""

import argparse
import io
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
from PIL import Image
from pyarrow import parquet

from benchmarks.results.meters import metered

_TEST_ROWS = 100  # Scoring more would take time, and no memory.
_CLASSES = 10

Columns = dict[str, Any]


def _table(labels: np.ndarray, random: np.random.Generator) -> Columns:
    numbers = {f"x{n}": random.normal(labels * (n % 3) / _CLASSES).round(4) for n in range(12)}
    return numbers | {"shop": [f"shop{each}" for each in random.integers(200, size=len(labels))]}


def _texts(labels: np.ndarray, random: np.random.Generator) -> Columns:
    words = np.array([f"{start}{end}" for start in "bcdfghlmnprstw" for end in ("at", "in", "ot", "ear", "old", "ill")])
    drawn = (random.geometric(0.05, (len(labels), 20)) + 3 * labels[:, None]) % len(words)
    return {"text": [" ".join(each) for each in words[drawn]]}


def _images(labels: np.ndarray, random: np.random.Generator) -> Columns:
    images = []
    for label in labels:
        file = io.BytesIO()
        Image.fromarray(random.integers(30 + 25 * label, size=(8, 8, 3), dtype=np.uint8)).save(file, "PNG")
        images.append(file.getvalue())
    return {"image": images}


# The smaller sizes are those of the largest sets in the results.
_KINDS: dict[str, tuple[Callable[[np.ndarray, np.random.Generator], Columns], int]] = {
    "table": (_table, 45_000),
    "texts": (_texts, 10_000),
    "images": (_images, 60_000),
}


def _write(path: Path, kind: str, rows: int) -> None:
    random = np.random.default_rng(0)
    labels = random.integers(_CLASSES, size=rows)
    answers = np.where(random.random(rows) < 0.9, labels, random.integers(_CLASSES, size=rows))
    splits = np.where(np.arange(rows) < _TEST_ROWS, "test", "train")
    columns = _KINDS[kind][0](labels, random) | {"label": labels, "expert": answers, "split": splits}
    parquet.write_table(pyarrow.table(columns), path)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=_KINDS, default=list(_KINDS))
    parser.add_argument("--time-limit", default="60")
    given = parser.parse_args()
    print("| Data | Rows | Seconds | Peak MB |\n|---|---|---|---|")
    for kind in given.kinds:
        for rows in (_KINDS[kind][1], 10 * _KINDS[kind][1]):
            with tempfile.TemporaryDirectory() as folder:
                _write(data := Path(folder, "data.parquet"), kind, rows)
                flags = ["--data", data, "--store", Path(folder, "models"), "--time-limit", given.time_limit]
                log, env = Path(folder, "fit.log"), os.environ | {"DEFERRAL_CACHE": folder}
                usage = metered([sys.executable, "-m", "training.fit", *flags], log, env)
                print(log.read_text(), file=sys.stderr)
            print(f"| {kind} | {rows:,} | {usage.seconds:,.0f} | {usage.megabytes:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
