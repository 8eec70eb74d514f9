"""What a run of the benchmark works with, and the bundles that it needs."""

import random
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks.serving import servers
from benchmarks.serving.load import as_body, encoded, held_out_rows, recoded
from benchmarks.serving.rivals import ENCODER
from benchmarks.serving.servers import Running, Served
from model_store.bundle import Bundle
from model_store.rule import assess
from model_store.runtime import Device, Runtime
from model_store.store import Store

# Each with its table. The two blends are candidates of a fit with no flags.
_FITS = {
    "resnet8": ("cifar10h", "--arch resnet8 --epochs 1"),
    "census": ("census", "--arch mlp --folds 1 --epochs 3"),
    "banking77": ("banking77", f"--arch hf:{ENCODER} --head linear kernel neighbours ngrams names"),
    "cifar10h": ("cifar10h", "--arch hf:facebook/dinov2-small --head linear kernel neighbours"),
    "resnet18": ("photos", "--base timm:resnet18.a1_in1k --rule chow"),
}
# What the end of a bundle's name adds to its flags.
_VARIANTS = {"": "", "int8": "--precision int8", "fast": "--fast"}
_ALSO_FOR_A_RELEASE = ("resnet8", "census")


@dataclass
class Plan:
    data: Path
    store: Path
    device: Device
    rounds: int
    seconds: int
    peers: list[str]
    tuning: bool
    release: Path | None = None  # A checkout of an earlier release, to compare with.

    @cached_property
    def small_images(self) -> list[bytes]:
        images = held_out_rows(self.data / "cifar10h.parquet")["image"]
        return [recoded(image, "png") for image in images.to_pylist()]

    @cached_property
    def rows(self) -> list[bytes]:
        names = [feature.name for feature in self.bundle("census").manifest.input.features]
        table = held_out_rows(self.data / "census.parquet").select(names)[:4096]
        return [as_body("features", row) for row in table.to_pylist()]

    @cached_property
    def texts(self) -> list[bytes]:
        """Shuffled, since texts of one class are alike in length."""
        texts = held_out_rows(self.data / "banking77.parquet")["text"].to_pylist()
        return [as_body("text", text) for text in random.Random(0).sample(texts, len(texts))]

    @cached_property
    def photos(self) -> list[bytes]:
        images = held_out_rows(self.data / "photos.parquet")["image"]
        return [recoded(image, "jpeg", (500, 375)) for image in images.to_pylist()]

    def served(self, model: str) -> Served:
        """It is fitted if the store lacks it."""
        fit, _, variant = model.partition("-")
        table, flags = f"{_FITS[fit][0]}.parquet", f"{_FITS[fit][1]} {_VARIANTS[variant]}"
        if not Store(self.store).versions(model):
            places = ["--data", self.data.resolve() / table, "--store", self.store.resolve(), "--name", model]
            # A release can't open a later one's bundles, so it fits those that both serve.
            tree = self.release if self.release and model in _ALSO_FOR_A_RELEASE else servers.TREE
            command = [sys.executable, "-m", "training.fit", *places, *flags.split()]
            subprocess.run(command, check=True, stdout=sys.stderr, cwd=tree)
        return Served(self.store.resolve(), model, self.device)

    def bundle(self, model: str) -> Bundle:
        return Store(self.store).open(self.served(model).model)

    def test_accuracy(self, model: str) -> float:
        return self.bundle(model).manifest.held_out.model_accuracy

    def deferral(self, model: str, bodies: Sequence[bytes], tree: Path = servers.TREE) -> Running:
        """With c0 such that about a tenth of the inputs become cases, which are stored whole."""
        bundle = self.bundle(model)
        c0 = bundle.manifest.held_out.gain_percentiles[90]
        if len(bundle.manifest.experts) > 1:  # Those percentiles are of the first expert's gain.
            beliefs = Runtime(bundle.model_path, "cpu").score(encoded(bundle.manifest.input, bodies)).beliefs
            c0 = float(np.percentile(assess(beliefs, bundle.channels, None, combine=False).gains.max(axis=1), 90))
        running = servers.deferral(self.served(model), bodies[0], tree=tree.resolve())
        running.set_policy(c0=max(0, c0))
        return running
