"""The wheel, used from an empty folder: fit, serve, and compare what is served with what is computed offline."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np

from model_store.runtime import Runtime
from model_store.store import Store
from tests.kit.server import Server
from training.data import DataOptions, load_dataset

TRAIN_EXTRA = ("matplotlib", "onnx", "pandas", "pyarrow", "sklearn", "timm", "torch", "torchvision", "tqdm")


def test_the_wheel_fits_and_then_serves_without_the_train_extra(tmp_path):
    def run(*arguments, path=""):
        environment = os.environ | {"PYTHONPATH": path}
        return subprocess.run(
            [sys.executable, "-m", *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    run("build", "--wheel", "--no-isolation", "--outdir", tmp_path, Path(__file__).parents[1]).check_returncode()
    wheel, without_extra = tmp_path / "wheel", tmp_path / "without-extra"
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(wheel)
    without_extra.mkdir()
    for name in TRAIN_EXTRA:
        (without_extra / f"{name}.py").write_text(f"raise ModuleNotFoundError('No module named {name}', name='{name}')")
    bare = f"{without_extra}{os.pathsep}{wheel}"

    refused = run("training.fit", path=bare)
    assert (refused.returncode, len(refused.stderr.splitlines())) == (1, 1)
    assert "[train]" in refused.stderr

    fit = run("training.fit", "--loss", "asm_plus", path=str(wheel))
    assert fit.returncode == 0, fit.stderr
    assert "simulated" in fit.stdout

    bundle, digits = Store(tmp_path / "models").open("default"), load_dataset(DataOptions())
    images = list(digits.inputs.raw(digits.rows("test")))
    offline = Runtime(bundle.model_path, "cpu").score(np.stack([bundle.manifest.input.encode(each) for each in images]))
    with Server(tmp_path, env={"PYTHONPATH": bare}) as server:
        served = [server.predict(image)["gain"] for image in images]
        assert 0.05 <= server.get("/stats")["deferral_rate"] <= 0.4
    np.testing.assert_allclose(served, offline.gain, atol=1e-4)
