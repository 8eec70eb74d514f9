"""Built-in networks, and pretrained ones whose weights are local fixtures."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import torchvision
from PIL import Image

from model_store.inputs import ImageSpec
from model_store.runtime import Runtime
from model_store.spelling import fold
from model_store.store import Store
from training.config import FitConfig
from training.data import DataOptions
from training.fit import main
from training.fitting.pipeline import fit
from training.networks import BUILT_IN, base_network, new_network

CLASSES = ["red", "green", "blue"]


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    """Noisy squares, tinted by their class."""
    random, rows = np.random.default_rng(0), []
    for label in np.arange(90) % 3:
        pixels = random.integers(100, size=(32, 32, 3)) + 150 * np.eye(3)[label]
        Image.fromarray(pixels.astype(np.uint8)).save(file := io.BytesIO(), "PNG")
        rows.append({"image": file.getvalue(), "label": CLASSES[label], "expert": CLASSES[label]})
    path = tmp_path_factory.mktemp("data") / "colours.parquet"
    pd.DataFrame(rows).to_parquet(path)
    return path


def saved_timm(folder, seed=0):
    torch.manual_seed(seed)
    model = timm.create_model("test_resnet", num_classes=3).eval()
    model.pretrained_cfg |= {"input_size": (3, 32, 32), "crop_pct": 1.0}
    timm.models.save_for_hf(model, folder, model_config={"label_names": CLASSES}, safe_serialization=True)
    return f"timm:local-dir:{folder}", model


@pytest.fixture(scope="module")
def small_timm(tmp_path_factory):
    """Shared, so that its features and its exported graph are cached."""
    return saved_timm(tmp_path_factory.mktemp("timm"))


def own_probabilities(original, spec, table):
    """Returns a table's images as a bundle takes them, and what timm makes of them."""
    files = pd.read_parquet(table).image
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=original))
    logits = original(torch.stack([transform(Image.open(io.BytesIO(file))) for file in files]))
    return np.stack([spec.encode(file) for file in files]), logits.softmax(1).detach()


@pytest.fixture
def shufflenet(tmp_path, monkeypatch):
    """Random weights, where torchvision looks before it downloads."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    torch.manual_seed(0)
    model, weights = torchvision.models.shufflenet_v2_x0_5(), torchvision.models.ShuffleNet_V2_X0_5_Weights.DEFAULT
    with torch.no_grad():
        for _ in range(20):  # Without fitted batch-norm statistics, every image gives the same logits.
            model(torch.randn(4, 3, 64, 64))
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(model.state_dict(), tmp_path / "hub/checkpoints" / Path(weights.url).name)
    return model.eval(), weights.transforms()


@pytest.mark.parametrize("arch", BUILT_IN)
@pytest.mark.parametrize("size", [(1, 1), (8, 12), (70, 65)])
def test_a_built_in_network_takes_any_image_size(arch, size):
    spec = ImageSpec(height=size[0], width=size[1])
    network = new_network(arch, spec, 5, defer_logit=True, freeze=False, image_size=None)
    assert network.head(network.backbone(torch.zeros(2, *spec.shape, dtype=torch.uint8))).shape == (2, 6)


def test_frozen_features_are_computed_once_for_each_set_of_weights(colours, tmp_path, monkeypatch):
    monkeypatch.setenv("DEFERRAL_CACHE", str(cache := tmp_path / "cache"))

    def gains(**settings):
        config = FitConfig(data=DataOptions(data=str(colours)), arch=arch, freeze=True, epochs=30, **settings)
        model = fit(config, Store(tmp_path))
        assert model.held_out(0.1).model_accuracy == 1
        return model.score(np.arange(90)).gain

    def cached():
        return {path: path.read_bytes() for path in cache.rglob("*.db")}

    arch, _ = saved_timm(tmp_path / "weights")
    cold, files = gains(), cached()
    assert len(files) == 1
    np.testing.assert_array_equal(gains(), cold)
    gains(loss="sova", seed=1)
    assert cached() == files
    saved_timm(tmp_path / "weights", seed=1)
    gains()
    assert len(cached()) == len(files) + 1


def test_a_pretrained_network_is_fine_tuned_unless_frozen(colours, small_timm, tmp_path):
    arch, original = small_timm
    model = fit(FitConfig(data=DataOptions(data=str(colours)), arch=arch, epochs=1), Store(tmp_path))
    assert not torch.equal(next(model.network.backbone.parameters()), next(original.parameters()))


def test_a_base_learns_to_defer_to_a_stronger_bundle_and_keeps_its_labels(colours, small_timm, tmp_path):
    base, original = small_timm
    flags = ["--store", str(tmp_path / "store"), "--data", str(colours)]
    main([*flags, "--arch", "linear", "--calibration", "none", "--name", "big"])
    main([*flags, "--base", base, "--expert", "model:big", "--name", "small"])
    bundle = Store(tmp_path / "store").open("small")
    manifest = bundle.manifest
    assert manifest.classes == tuple(CLASSES)
    assert (manifest.expert.name, manifest.expert.version, manifest.recipe["rule"]) == ("big", 1, "expert_confidence")
    assert manifest.held_out.system_cost["deferral"] < manifest.held_out.system_cost["model_alone"]

    pixels, expected = own_probabilities(original, manifest.input, colours)
    np.testing.assert_array_equal(Runtime(bundle.model_path, "cpu").score(pixels).labels, expected.argmax(1))


def test_a_base_with_no_data_is_wrapped_with_chows_rule_and_keeps_its_probabilities(colours, small_timm, tmp_path):
    base, original = small_timm
    main(["--store", str(tmp_path), "--base", base])
    bundle = Store(tmp_path).open("default")
    pixels, expected = own_probabilities(original, bundle.manifest.input, colours)
    scores = Runtime(bundle.model_path, "cpu").score(pixels)
    assert (bundle.manifest.calibrated, bundle.manifest.held_out, bundle.manifest.expert.kind) == (False, None, "none")
    np.testing.assert_allclose(scores.probabilities, expected, atol=1e-5)
    np.testing.assert_allclose(scores.gain, 1 - scores.probabilities.max(1), atol=1e-6)
    assert (scores.expert_accuracy == 1).all()


def test_a_torchvision_base_gives_its_own_logits_and_unique_names(shufflenet):
    original, transform = shufflenet
    network, classes = base_network("torchvision:shufflenet_v2_x0_5", None)
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(256, 300, 3), dtype=np.uint8))
    logits = network.head(network.backbone(torch.tensor(network.spec.fit(image)[None])))
    torch.testing.assert_close(logits, original(transform(image)[None]), atol=1e-4, rtol=0)
    assert len(set(map(fold, classes))) == 1000
    assert (classes[0], classes[134], classes[517]) == ("tench", "crane (134)", "crane (517)")


def test_a_frozen_torchvision_network_is_exported(colours, tmp_path, monkeypatch):
    torch.manual_seed(0)
    shallow = torchvision.models.ShuffleNetV2([1, 1, 1], [24, 48, 48, 48, 64])  # Each block adds to the export's time.
    with torch.no_grad():
        for _ in range(20):
            shallow(torch.randn(4, 3, 32, 32))
    monkeypatch.setattr("torchvision.models.get_model", lambda *_, **__: shallow)
    flags = "--arch torchvision:shufflenet_v2_x0_5 --freeze --image-size 32 --epochs 30 --calibration none"
    main([*flags.split(), "--data", str(colours), "--store", str(tmp_path / "store")])
    manifest = Store(tmp_path / "store").open("default").manifest
    assert manifest.input.shape == (32, 32, 3)
    assert manifest.held_out.model_accuracy > 0.8


def test_a_network_whose_own_head_is_unused_is_fine_tuned_across_processes(colours, small_timm, tmp_path, monkeypatch):
    """A group of one is enough, since it too fails on a weight that gets no gradient."""
    monkeypatch.setenv("WORLD_SIZE", "2")
    arch, original = small_timm
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        model = fit(FitConfig(data=DataOptions(data=str(colours)), arch=arch, epochs=2, device="cpu"), Store(tmp_path))
    finally:
        torch.distributed.destroy_process_group()
    assert not torch.equal(next(model.network.backbone.parameters()), next(original.parameters()))


def test_inception_trains_without_its_auxiliary_head(monkeypatch):
    monkeypatch.setattr(
        "torchvision.models.get_model", lambda *_, **__: torchvision.models.Inception3(init_weights=False)
    )
    network = new_network("torchvision:inception_v3", None, 3, defer_logit=True, freeze=False, image_size=80)
    network.backbone.train()(torch.zeros(2, 80, 80, 3, dtype=torch.uint8)).sum().backward()
    assert all(each.grad is not None for each in network.backbone.parameters())
