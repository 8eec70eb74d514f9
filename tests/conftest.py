import functools
import gc
import os
import re
import subprocess
import sys
import tempfile

import pytest
from hypothesis import HealthCheck, settings

import tests.kit.counters  # noqa: F401  Before any test imports the service.
from tests.kit.hub import Hub
from tests.kit.postgresql import Postgresql

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# The tests already use every core. OpenMP's threads spin while they wait for one, which slows a fit several times over.
os.environ["OMP_NUM_THREADS"] = "1"
# No test downloads a model, or finds one that the user has. The hub's client reads these when it is first imported.
_MODELS = tempfile.TemporaryDirectory(prefix="deferral-models-")
os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=_MODELS.name, HF_HUB_CACHE=f"{_MODELS.name}/hub", TORCH_HOME=_MODELS.name)
os.environ.pop("SENTENCE_TRANSFORMERS_HOME", None)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Keeps the tests out of the user's own cache of features."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DEFERRAL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny_hub():
    """For a test whose fit names no network for texts or images."""
    return Hub()


def pytest_sessionstart():
    # Imports and fits make millions of objects, and each collection that they set off would walk torch's too.
    gc.set_threshold(100_000)


def pytest_collection_finish():
    gc.freeze()


def pytest_unconfigure():
    _MODELS.cleanup()


@pytest.fixture(scope="session")
def postgresql():
    with Postgresql() as server:
        yield server


# From the repository's root. Their tests start the product's commands, or fit and export a model.
_SLOW_FILES = re.compile(
    r"tests/(test_|benchmarks/|deferral/|deploy/test_monitoring|training/(test_|embedding/|export/|fitting/|networks/|gain/test_rules))"
)
# These wait out timeouts and pauses, or for a worker to notice a change.
_WAITING_FILES = ("/test_lineage.py", "/test_retries.py", "/test_shadow.py", "/test_url.py", "review/test_webhooks.py")


@pytest.hookimpl(tryfirst=True)  # Before -m chooses.
def pytest_collection_modifyitems(items):
    for item in items:
        database = item.callspec.params.get("database") if hasattr(item, "callspec") else None
        programs = {"browser", "postgresql", "tiny_hub"} & {*item.fixturenames, database}
        slow_file = _SLOW_FILES.match(item.nodeid) or str(item.path).endswith(_WAITING_FILES)
        if programs or slow_file or item.get_closest_marker("process"):
            item.add_marker("slow")


# Their tests fit many models to check something other than the export, which the other folders' tests check.
_TRACED_FILES = re.compile(
    r"tests/(test_loop|deferral/|training/(data/|evaluation/|fitting/|learning/|test_fit_(scores|teams|texts)))"
)


@pytest.hookimpl(wrapper=True)  # Around the test's fixtures too.
def pytest_runtest_protocol(item):
    if not _TRACED_FILES.match(item.nodeid) or item.get_closest_marker("usual_export"):
        return (yield)
    from tests.kit.traced_export import traced_export  # It imports torch, which most files don't need.

    with traced_export():
        return (yield)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not _cuda_works():
        pytest.skip("onnxruntime can't use CUDA here")


# It avoids Runtime, so that a fault there fails the GPU tests rather than skips them.
_CUDA_PROBE = """
import ctypes
ctypes.CDLL("libcuda.so.1")
import onnx.parser, onnxruntime
onnxruntime.preload_dlls()
model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 17]> g (float[1] x) => (float[1] y) {y = Neg(x)}')
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CUDAExecutionProvider"])
assert "CUDAExecutionProvider" in session.get_providers()
"""


@functools.cache
def _cuda_works():
    return subprocess.run([sys.executable, "-c", _CUDA_PROBE], capture_output=True).returncode == 0
