from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

from model_store.errors import DeviceError
from model_store.fixed_batches import fixed_sizes
from model_store.runtime import OUTPUTS, Runtime, cuda_driver_present
from tests.kit.bundles import CLASSES, IMAGE, ROW, graph

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def saved(folder, spec=IMAGE):
    onnx.save(graph(spec, CLASSES), folder / "model.onnx")
    return folder / "model.onnx"


def batch(rows, spec=IMAGE):
    return np.random.default_rng(rows).integers(250, size=(rows, *spec.shape)).astype(spec.dtype)


def assert_same(found, expected):
    for name in OUTPUTS:
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-5, strict=True)


@pytest.mark.parametrize(("largest", "sizes"), [(1, [1]), (4, [1, 4]), (5, [1, 4, 5]), (32, [1, 4, 16, 32])])
def test_there_are_few_sizes_and_the_largest_is_as_asked(largest, sizes):
    assert fixed_sizes(largest) == sizes


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("spec", [IMAGE, ROW], ids=["image", "row"])
def test_padded_batches_of_any_length_score_as_plain_ones_and_outlast_later_runs(tmp_path, spec, device):
    model = saved(tmp_path, spec)
    plain, padded = Runtime(model, "cpu"), Runtime(model, device, max_batch=6, pad_on_cpu=True)
    assert padded.device == device
    batches = [batch(rows, spec) for rows in range(20, 0, -1)]
    for each, scores in zip(batches, [padded.score(each) for each in batches], strict=True):
        assert_same(scores, plain.score(each))
    assert padded.score(batch(0, spec)).probabilities.shape == (0, len(CLASSES))


@pytest.mark.parametrize("device", DEVICES)
def test_callers_at_once_each_get_their_own_scores(tmp_path, device):
    model = saved(tmp_path)
    plain, padded = Runtime(model, "cpu"), Runtime(model, device, pad_on_cpu=True)
    batches = np.split(batch(900), 300)
    with ThreadPoolExecutor(4) as pool:
        for each, scores in zip(batches, pool.map(padded.score, batches), strict=True):
            assert_same(scores, plain.score(each))


def test_each_session_is_warmed_and_only_ever_sees_its_own_size(tmp_path, monkeypatch):
    runs, run = [], onnxruntime.InferenceSession.run_with_iobinding

    def recorded(session, binding):
        run(session, binding)
        runs.append((id(session), binding.get_outputs()[0].shape()[0]))

    monkeypatch.setattr(onnxruntime.InferenceSession, "run_with_iobinding", recorded)
    runtime = Runtime(saved(tmp_path), "cpu", max_batch=8, pad_on_cpu=True)
    for rows in (2, 5, 17):
        runtime.score(batch(rows))
    assert [size for _, size in runs] == [1, 4, 8, 4, 8, 8, 8, 1]
    assert len(set(runs)) == len(dict(runs)) == 3


@pytest.mark.parametrize("wrong", [batch(2)[:, :1], batch(2).astype(np.float32)], ids=["shape", "type"])
def test_padding_does_not_hide_a_wrong_batch(tmp_path, wrong):
    with pytest.raises(ValueError, match=r"a row must be uint8 \(4, 4, 3\)"):
        Runtime(saved(tmp_path), "cpu", pad_on_cpu=True).score(wrong)


def test_with_no_driver_cuda_fails_and_auto_says_why_it_chose_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setattr("model_store.runtime.cuda_driver_present", lambda: False)
    with pytest.raises(DeviceError, match="--device cuda can't be used"):
        Runtime(saved(tmp_path), "cuda")
    runtime = Runtime(saved(tmp_path), "auto")
    assert (runtime.device, runtime.device_reason.partition(":")[0]) == ("cpu", "CUDA can't be used")


@pytest.mark.gpu
def test_auto_chooses_cuda_where_it_works(tmp_path):
    assert cuda_driver_present()
    assert Runtime(saved(tmp_path), "auto").device == "cuda"
