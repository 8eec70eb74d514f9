"""Tiny models with random weights in the tests' own Hugging Face cache, under the names that a fit would download."""

import contextlib
import os
from pathlib import Path

from tests.kit.language_models import save_model

_REVISION = "0" * 40
IMAGE_SIDE = 28


class Hub:
    """Has each kind's default. A comparison leaves the larger ones out, which is quicker, unless they are `only`."""

    def __init__(self):
        from training.fitting.choosing.candidates import LARGER_FOR_IMAGES, LARGER_FOR_TEXTS, MULTILINGUAL
        from training.input_kinds import TRAINING_KINDS

        self.text, self.image = TRAINING_KINDS["text"].default_arch, TRAINING_KINDS["image"].default_arch
        for arch in (self.text, *LARGER_FOR_TEXTS, MULTILINGUAL):
            save_model(_snapshot(arch), pooling="mean_tokens", hidden_size=32 if arch == self.text else 48)
        for arch in (self.image, LARGER_FOR_IMAGES):
            save_dinov2(_snapshot(arch), 16 if arch == self.image else 24)
        self._offered = ()
        self._offer(self.text, self.image)

    @contextlib.contextmanager
    def only(self, *archs):
        """Lets these be loaded, while any other fails as a download would."""
        usual = self._offered
        self._offer(*archs)
        try:
            yield
        finally:
            self._offer(*usual)

    def _offer(self, *archs):
        for arch in self._offered:
            (_repository(arch) / "refs/main").unlink()
        for arch in archs:
            (_repository(arch) / "refs").mkdir(exist_ok=True)
            (_repository(arch) / "refs/main").write_text(_REVISION)
        self._offered = archs


def _repository(arch):
    return Path(os.environ["HF_HUB_CACHE"], f"models--{arch.removeprefix('hf:').replace('/', '--')}")


def _snapshot(arch):
    return _repository(arch) / "snapshots" / _REVISION


def save_dinov2(folder, width=16):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": width, "num_hidden_layers": 1, "num_attention_heads": 2, "mlp_ratio": 1}
    config = transformers.Dinov2Config(image_size=IMAGE_SIDE, patch_size=14, **sizes)
    transformers.Dinov2Model(config).save_pretrained(folder)
    crop = {"height": IMAGE_SIDE, "width": IMAGE_SIDE}
    transformers.BitImageProcessor(size={"shortest_edge": 32}, crop_size=crop).save_pretrained(folder)
    return f"hf:{folder}"
