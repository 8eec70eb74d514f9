import socket
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from model_store.errors import DeferralError
from model_store.store import Store
from training.config import FitConfig
from training.fitting.pipeline import fit
from training.losses import LOSSES
from training.trainer.checkpoint import Checkpoint
from training.trainer.classifier import normalised_logits
from training.trainer.loop import EarlyStopping, Examples, TrainingRun, augmented
from training.trainer.recipes import PRESETS, Recipe

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
Y = (X[:, 0] > 0).astype(np.int64)


def run(**options):
    torch.manual_seed(0)
    examples = Examples(X, np.arange(200), Y, np.zeros(200, np.float32))
    objective = partial(LOSSES["asm_plus"], c=0.1)
    return TrainingRun(nn.Linear(2, 3), examples, objective, Recipe(10, 0.1, 20), 0, torch.device("cpu"), **options)


def weights(notify=print, **flags):
    network = fit(FitConfig(device="cpu", **flags), Store("unused"), notify).network
    return nn.Sequential(network.backbone, network.head).state_dict()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_mixed_precision_learns(dtype):
    training, seen = run(half_precision=dtype), set()
    training.model.register_forward_hook(lambda *call: seen.add(call[2].dtype))
    training.train()
    assert seen == {dtype}
    assert (training.model(torch.from_numpy(X))[:, :2].argmax(1).numpy() == Y).mean() > 0.95


def test_early_stopping_keeps_the_best_epoch():
    costs, seen = iter([5.0, 3.0, 4.0, 3.0, 1.0]), []

    def validation_cost():
        seen.append(training.model.weight.detach().clone())
        return next(costs)

    training = run(stopping=EarlyStopping(2, validation_cost))
    training.train()
    assert len(seen) == 4
    assert torch.equal(training.model.weight, seen[1])


def test_a_resumed_run_equals_an_unbroken_one_and_other_settings_or_releases_are_refused(tmp_path, monkeypatch):
    flags = {"arch": "resnet8", "loss": "ova_plus", "preset": "liu-cifar10", "epochs": 3, "patience": 3}
    path, save, said = tmp_path / "run.pt", Checkpoint.save, []

    def interrupted(checkpoint, state):
        save(checkpoint, state)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", interrupted)
        with pytest.raises(KeyboardInterrupt):
            weights(checkpoint=path, **flags)
    torch.testing.assert_close(weights(said.append, checkpoint=path, **flags), weights(**flags), rtol=0, atol=0)
    assert "Resuming after epoch 1 of 3." in said
    with pytest.raises(DeferralError, match="other data or settings"):
        weights(checkpoint=path, seed=1, **flags)
    saved = torch.load(path, weights_only=True)
    for release, named in [({"release": "9.0"}, "release 9.0"), ({}, "an earlier release")]:
        torch.save({name: saved[name] for name in saved.keys() - {"release"}} | release, path)
        with pytest.raises(DeferralError, match=f"saved by {named} of Deferral, .* finish the fit with that release"):
            weights(checkpoint=path, **flags)
    path.write_text("notes")
    with pytest.raises(DeferralError, match="not a checkpoint"):
        weights(checkpoint=path, **flags)


# Both fits share one start of the processes, which takes most of the time. For the second they meet at another port,
# since torchrun's own store would still hold the first's addresses.
_TWO_FITS = """
import os, sys
from training.fit import main
from tests.kit.traced_export import traced_export

with traced_export():
    main("--name folded --epochs 3 --folds 2 --device cpu".split())
    os.environ.update(MASTER_PORT=sys.argv[1], TORCHELASTIC_USE_AGENT_STORE="False")
    main("--name stopped --epochs 3 --patience 3 --device cpu".split())
"""


def test_two_processes_fit_what_one_does_with_folds_or_early_stopping_and_publish_it_once(tmp_path):
    (tmp_path / "fits.py").write_text(_TWO_FITS)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [*torchrun, "--nproc-per-node", "2", "fits.py", str(port)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert [done.stdout.count(each) for each in ("Published folded", "Published stopped", "Kept epoch")] == [1, 1, 1]
    for name, flags, tolerance in [("folded", {"folds": 2}, 5e-3), ("stopped", {"patience": 3}, 2e-3)]:
        alone = fit(FitConfig(epochs=3, device="cpu", **flags), Store("unused")).held_out(0.1)
        shared = Store(tmp_path / "models").open(name).manifest.held_out
        np.testing.assert_allclose(shared.gain_percentiles, alone.gain_percentiles, atol=tolerance)


def test_augmentation_only_shifts_and_mirrors():
    torch.manual_seed(0)
    images = torch.zeros(400, 16, 24, 3, dtype=torch.uint8)
    images[:, 8, 5] = torch.tensor([1, 2, 3], dtype=torch.uint8)
    moved = augmented(images)
    index, rows, columns = (moved == torch.tensor([1, 2, 3])).all(3).nonzero().T.tolist()
    assert (index, int(moved.sum())) == (list(range(400)), 400 * 6)
    assert (set(rows), set(columns)) == (set(range(6, 11)), {*range(2, 9), *range(15, 22)})


def test_batch_norm_on_the_logits_is_folded_away():
    model, x = nn.Linear(2, 3), torch.from_numpy(X)
    with normalised_logits(model, True) as trained:
        trained(5 * x + 1)
        expected = trained.eval()(x)
    torch.testing.assert_close(model(x), expected)


def test_the_presets_follow_the_papers_schedules():
    rates = [PRESETS["narasimhan-cifar"].rate_at(epoch, 256) for epoch in (0, 14, 95, 96, 192, 224)]
    assert rates == pytest.approx([1 / 15, 1, 1, 0.1, 0.01, 0.001])
    assert [PRESETS["liu-cifar100"].rate_at(epoch, 400) for epoch in (0, 200)] == pytest.approx([0.1, 0.05])
    assert FitConfig(preset="liu-cifar100").arch_name == "wrn28"
