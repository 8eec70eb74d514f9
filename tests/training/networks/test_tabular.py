import numpy as np
import torch

from model_store.inputs import Feature, RowSpec
from training.export.onnx_file import backbone_graph
from training.networks.onnx_base.classifier import OnnxBackbone
from training.networks.tabular import row_network, with_table_features

SPEC = RowSpec(features=tuple(Feature(name=name) for name in ("skewed", "amount", "constant", "empty")))


def sample(rows):
    random = np.random.default_rng(0)
    columns = [np.exp(5 * random.normal(size=rows)), random.integers(60, size=rows), [1] * rows, [np.nan] * rows]
    values = np.float32(columns).T.copy()
    values[::50, 0], values[1, 1] = np.nan, 3e38
    return values


def network(rows):
    return row_network("mlp", SPEC, sample(rows), 2, defer_logit=True)


def test_ramps_and_table_features_stay_finite_and_are_exported_as_they_are():
    described = with_table_features(network(5_000))
    rows = np.concatenate([sample(20), np.float32([[-3e38] * 4, [3e38] * 4, [np.nan] * 4])])
    expected = described.backbone(torch.from_numpy(rows)).detach()
    assert expected.abs().max() < 10
    exported = OnnxBackbone(backbone_graph(described)[0], torch.nn.Identity())
    np.testing.assert_allclose(exported.outputs(rows), expected, atol=1e-4)


def test_a_table_feature_follows_the_rank_of_a_skewed_number():
    rows = sample(1_000)[1::2]
    features = network(1_000).table_features(torch.from_numpy(rows)).numpy()
    ranks = rows[:, 0].argsort().argsort()
    assert max(np.corrcoef(feature, ranks)[0, 1] for feature in features.T if feature.std()) > 0.99
