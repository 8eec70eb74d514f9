"""How a fit's time and peak memory grow when the rows grow tenfold: python benchmarks/scale.py

Each fit runs in its own process with an empty cache. It reads the table, trains for one epoch, calibrates and scores
the test rows. Imports and the export, which don't depend on the rows, are left out of the time.
"""

import argparse
import io
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow
from PIL import Image
from pyarrow import parquet

_FEATURES = 8
_SIDE = 64


def _write_features(path: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    with path.open("w") as file:
        print(*(f"x{n}" for n in range(_FEATURES)), "shop", "label", "expert", sep=",", file=file)
        for x in random.normal(size=(rows, _FEATURES)):
            label = int(x[0] + x[1] * x[2] > 0)
            cells = (f"{value:.4f}" for value in x)
            print(
                *cells, f"shop{random.integers(rows // 10)}", label, label ^ (random.random() < 0.1), sep=",", file=file
            )


def _write_images(path: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    labels, images = random.integers(2, size=rows), []
    for label in labels:
        file = io.BytesIO()
        Image.fromarray(random.integers(200 + 50 * label, size=(8, 8, 3), dtype=np.uint8)).save(file, "PNG")
        images.append(file.getvalue())
    parquet.write_table(pyarrow.table({"image": images, "label": labels, "expert": labels}), path)


def _measure(data: str) -> None:
    import torch

    from model_store.store import Store
    from training.config import FitConfig
    from training.data import DataOptions
    from training.fitting.pipeline import fit

    torch.optim.AdamW([torch.zeros(1, requires_grad=True)]).step()  # The first optimiser imports much of torch.
    size = _SIDE if data.endswith(".parquet") else None
    config = FitConfig(data=DataOptions(data=data), arch="mlp", image_size=size, epochs=1, device="cpu")
    start = time.process_time()
    fit(config, Store("unused"), lambda _: None).held_out(config.c0)
    # The peak resident set, which includes pages mapped from the cache. macOS counts bytes, and Linux kilobytes.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(json.dumps([time.process_time() - start, peak]))


def _run(path: Path) -> list[float]:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"DEFERRAL_CACHE": cache, "OMP_NUM_THREADS": "1"}
        output = subprocess.check_output([sys.executable, __file__, "--measure", path], env=environment)
    return list(json.loads(output))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    if data := parser.parse_args().measure:
        _measure(data)
        return
    for name, write, rows in [("features.csv", _write_features, 20_000), ("images.parquet", _write_images, 3_000)]:
        figures = []
        with tempfile.TemporaryDirectory() as folder:
            for count in (rows, 10 * rows):
                write(Path(folder) / name, count)
                figures.append(_run(Path(folder) / name))
                print(f"{name:<16}{count:>9,} rows {figures[-1][0]:>6.1f} CPU s {figures[-1][1]:>6.0f} MB", flush=True)
        time_ratio, memory_ratio = np.divide(figures[1], figures[0])
        print(f"{name:<16}at 10× the rows: time {time_ratio:.1f}×, peak memory {memory_ratio:.2f}×")


if __name__ == "__main__":
    main()
