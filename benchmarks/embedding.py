"""python -m benchmarks.embedding FOLDER: a fit's rate of embedding, beside sentence-transformers and timm as they ship.

Each starts from raw texts or image files, with its network loaded. Ours has no embedding in its cache, and fills it.
Its export of the network counts as loading, since the bundle needs that anyway.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from sentence_transformers import SentenceTransformer
from timm.data.config import resolve_model_data_config
from timm.data.transforms_factory import create_transform

from benchmarks.serving.figures import interleaved, print_table, spread
from model_store.inputs import ImageSpec
from training.data import DataOptions, load_dataset
from training.embedding.embeddings import Embeddings, gains_from_bfloat16
from training.networks import Network, new_network, text_network

_CPU = torch.device("cpu")
_CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}
_SIDE, _WARMING_ROWS = 224, 8
_TIMM_BATCH = max(8, torch.get_num_threads())  # On a CPU, timm is slower with 32 at once.
# Each network's tables, with the number of rows that are timed.
_WORK = {
    "hf:sentence-transformers/all-MiniLM-L6-v2": {"banking77": 512, "stars": 256},
    "hf:sentence-transformers/all-mpnet-base-v2": {"banking77": 256, "stars": 128},
    "timm:resnet50.a1_in1k": {"photos": 32},
    "hf:facebook/dinov2-small": {"cifar10h": 32},
}

Library = Callable[[Sequence[Any]], object]
Clock = Callable[[], float]


def loaded(arch: str) -> tuple[Network, Library]:
    """Returns our frozen network, and the library's way to embed with it."""
    name = arch.partition(":")[2]
    if name.startswith("sentence-transformers/"):
        return text_network(arch, 2, defer_logit=False, freeze=True), SentenceTransformer(name, device="cpu").encode
    if "dinov2" in name:  # Its weights don't change its time.
        model = timm.create_model("vit_small_patch14_dinov2", img_size=_SIDE, num_classes=0)
    else:
        model = timm.create_model(name, pretrained=True, num_classes=0)
    spec = ImageSpec(height=_SIDE, width=_SIDE)
    return new_network(arch, spec, 2, defer_logit=False, freeze=True, image_size=None), with_timm(model.eval())


def with_timm(model: torch.nn.Module) -> Library:
    transform = create_transform(**resolve_model_data_config(model) | {"input_size": (3, _SIDE, _SIDE)})

    @torch.inference_mode()
    def embed(files: Sequence[bytes]) -> None:
        for at in range(0, len(files), _TIMM_BATCH):
            images = (Image.open(BytesIO(each)).convert("RGB") for each in files[at : at + _TIMM_BATCH])
            model(torch.stack([transform(each) for each in images]))

    return embed


def library_rate(embed: Library, inputs: "pd.Series[Any]", clock: Clock) -> float:
    raw, started = inputs.tolist(), clock()
    embed(raw)
    return len(raw) / (clock() - started)


def our_rate(network: Network, inputs: "pd.Series[Any]", clock: Clock, *, exact: bool) -> float:
    rows = np.arange(len(inputs))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DEFERRAL_CACHE"] = folder
        inputs.to_frame().assign(label=rows % 2, split="train").to_parquet(path := Path(folder, "rows.parquet"))
        dataset, started = load_dataset(DataOptions(data=str(path))), clock()
        Embeddings(network, dataset, _CPU, exact).of(rows)
        return len(rows) / (clock() - started)


def compared(network: Network, library: Library, inputs: "pd.Series[Any]", clock: Clock, rounds: int) -> list[str]:
    """Returns the library's rate, and each of ours with its ratio to that."""
    rates: dict[str, Callable[..., float]] = {"library": partial(library_rate, library)}
    rates["fp32"] = partial(our_rate, network, exact=True)
    if gains_from_bfloat16(network.backbone, _CPU):
        rates["bfloat16"] = partial(our_rate, network, exact=False)
    for rate in rates.values():
        rate(inputs[:_WARMING_ROWS], clock)
    found = interleaved({name: partial(rate, inputs, clock) for name, rate in rates.items()}, rounds)
    theirs = found.pop("library")
    cells = [f"{statistics.median(theirs):,.1f}"]
    for ours in found.values():
        cells += [f"{statistics.median(ours):,.1f}", spread(np.divide(ours, theirs))]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with banking77, stars, photos and cifar10h, each as .parquet")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--clock", choices=_CLOCKS, default="wall", help="cpu suits a busy machine, with one thread")
    flags = parser.parse_args()
    rows = []
    for arch, tables in _WORK.items():
        network, library = loaded(arch)
        for table, count in tables.items():
            column = pd.read_parquet(flags.folder / f"{table}.parquet")[network.spec.kind]
            inputs = column.drop_duplicates().sample(count, random_state=0, ignore_index=True)
            cells = compared(network, library, inputs, _CLOCKS[flags.clock], flags.rounds)
            rows.append([arch.rpartition("/")[2], table, *cells])
    header = ["Network", "Data", "The library", "Ours in fp32", "Ratio", "Ours in bfloat16", "Ratio"]
    print_table(f"Inputs embedded in a second (threads: {torch.get_num_threads()})", header, rows)


if __name__ == "__main__":
    main()
