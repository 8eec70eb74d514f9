"""What a run of the benchmark works with, and the bundles that it needs."""

import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from benchmarks.serving import servers
from benchmarks.serving.load import held_out_rows, recoded
from benchmarks.serving.servers import Running, Served
from model_store.runtime import Device
from model_store.store import Store

_R18, _R50 = "--base timm:resnet18.a1_in1k", "--base timm:resnet50.a1_in1k --rule chow"
# Each with its table, and the bundle that must be there first.
_FITS = {
    "resnet8": ("cifar10h.parquet", "--arch resnet8 --epochs 3", None),
    "resnet50": ("photos.parquet", _R50, None),
    "resnet50-int8": ("photos.parquet", f"{_R50} --precision int8", None),
    "resnet18": ("photos.parquet", f"{_R18} --expert model:resnet50", "resnet50"),
    "resnet18-int8": ("photos.parquet", f"{_R18} --expert model:resnet50-int8 --precision int8", "resnet50-int8"),
}


@dataclass
class Plan:
    data: Path
    store: Path
    device: Device
    rounds: int
    seconds: int
    peers: list[str]

    @cached_property
    def small_images(self) -> list[bytes]:
        return [recoded(image, "png") for image in held_out_rows(self.data / "cifar10h.parquet")["image"][:1024]]

    @cached_property
    def photo_rows(self) -> pd.DataFrame:
        return held_out_rows(self.data / "photos.parquet")

    @cached_property
    def photos(self) -> list[bytes]:
        return [recoded(image, "jpeg", (500, 375)) for image in self.photo_rows["image"]]

    def served(self, model: str) -> Served:
        """It is fitted if the store lacks it."""
        table, flags, expert = _FITS[model]
        if not Store(self.store).versions(model):
            if expert:
                self.served(expert)
            places = ["--data", self.data / table, "--store", self.store, "--name", model]
            subprocess.run(
                [sys.executable, "-m", "training.fit", *places, *flags.split()], check=True, stdout=sys.stderr
            )
        return Served(self.store.resolve(), model, self.device)

    def deferral(self, model: str, image: bytes) -> Running:
        """With c0 such that about a tenth of the inputs become cases, which are stored whole."""
        running, held_out = servers.deferral(self.served(model), image), Store(self.store).open(model).manifest.held_out
        running.set_c0(max(0, held_out.gain_percentiles[90]))
        return running
