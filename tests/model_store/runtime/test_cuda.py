import pytest

from model_store.errors import DeviceError
from model_store.runtime import cuda
from tests.kit.driver import mock_driver


@pytest.mark.parametrize(
    ("driver", "cause"),
    [
        ({"version": 12040}, "runs CUDA up to 12.4, and torch needs 13; update the driver to 580 or later"),
        ({"capability": 70}, r"Mock Card \(compute capability 7.0\) is too old for torch, whose CUDA 13 needs 7.5"),
        ({"start": 100}, "sees no card; check CUDA_VISIBLE_DEVICES"),
        ({"start": 803}, r"error 803 \(mock failure\); check that nvidia-smi works"),
    ],
)
def test_what_stands_in_the_way_is_named(tmp_path, monkeypatch, driver, cause):
    monkeypatch.setattr(cuda, "_DRIVER", str(mock_driver(tmp_path, **driver)))
    with pytest.raises(DeviceError, match=cause):
        cuda.usable_card("torch", "13.0")


def test_the_oldest_driver_and_card_pass_even_with_a_later_minor_version_of_cuda(tmp_path, monkeypatch):
    monkeypatch.setattr(cuda, "_DRIVER", str(mock_driver(tmp_path, version=13000, capability=75)))
    assert cuda.usable_card("torch", "13.2") == "Mock Card (compute capability 7.5)"
