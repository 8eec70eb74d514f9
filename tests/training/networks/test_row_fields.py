import numpy as np
import onnxruntime
import pytest
import torch

from model_store.inputs import Feature, RowSpec
from tests.kit.bundles import TEXT
from training.networks.row_fields import RowFields

NOTE = Feature(name="note", is_text=True)
SPEC = RowSpec(features=(Feature(name="a"), NOTE, Feature(name="b")))


def encoded(spec, pairs):
    return torch.tensor(np.stack([spec.encode({"a": a, "note": "my card", "b": b}) for a, b in pairs])).float()


@pytest.fixture
def pairs():
    random = np.random.default_rng(0)
    numbers = random.normal(size=(200, 2)) * 10.0 ** random.integers(-30, 37, (200, 2))
    return [*numbers.tolist(), (0, None), (None, -1), (3.4e38, 16_777_217)]


@pytest.mark.parametrize("spec", [SPEC, SPEC.with_text(TEXT)])
def test_the_fields_come_back_exactly(spec, pairs):
    np.testing.assert_array_equal(RowFields(spec)(encoded(spec, pairs)), encoded(SPEC, pairs))


def test_so_they_do_from_the_exported_graph(pairs):
    spec = SPEC.with_text(TEXT)
    rows = encoded(spec, pairs)
    program = torch.onnx.export(RowFields(spec).eval(), (rows,), input_names=["rows"], verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    np.testing.assert_array_equal(session.run(None, {"rows": rows.numpy()})[0], encoded(SPEC, pairs))


def test_texts_alone_have_no_fields():
    spec = RowSpec(features=(NOTE,)).with_text(TEXT)
    assert RowFields(spec)(torch.tensor(spec.encode({"note": "my"})[None]).float()).shape == (1, 0)
