"""A frozen backbone's embeddings are computed once for each input."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from model_store.errors import DeferralError
from model_store.inputs import KINDS, TextSpec
from model_store.inputs.text import TOKENIZER_FILE
from tests.kit.language_models import tokenizer
from tests.kit.samples import saved, texts
from training.data import DataOptions, encoded_array, load_dataset
from training.embedding.embeddings import Embeddings
from training.export.onnx_file import backbone_graph
from training.networks import Network, text_network

BATCH = KINDS["text"].batch_rows
FRAME = texts(8 * BATCH).drop_duplicates("text")[: 3 * BATCH]


class Counting(nn.Module):
    def __init__(self, stop_after=None):
        super().__init__()
        self.rows, self.stop_after = 0, stop_after

    def forward(self, encoded):
        if self.rows == self.stop_after:
            raise KeyboardInterrupt
        self.rows += len(encoded)
        return encoded.float()


@pytest.fixture
def embed(tmp_path, monkeypatch):
    """Returns how many rows the backbone ran on, once each row is seen to get its own embedding."""
    monkeypatch.setenv("DEFERRAL_CACHE", str(tmp_path / "cache"))

    def embed(frame, key="weights", max_tokens=12, stop_after=None):
        spec = TextSpec(max_tokens=max_tokens).with_files({TOKENIZER_FILE: tokenizer().to_str().encode()})
        dataset, backbone = load_dataset(DataOptions(data=saved(frame, tmp_path))), Counting(stop_after)
        embeddings = Embeddings(Network(spec, backbone, nn.Identity(), None, key), dataset, torch.device("cpu"))
        np.testing.assert_array_equal(embeddings.of(np.arange(len(frame))), encoded_array(dataset, spec))
        return backbone.rows

    return embed


def test_a_file_that_has_grown_or_been_shuffled_embeds_only_its_new_rows(embed):
    assert embed(FRAME[:-10]) == len(FRAME) - 10
    assert embed(FRAME[:-10]) == 0
    assert embed(FRAME[::-1]) == 10
    assert embed(pd.concat([FRAME, FRAME[:5]])) == 0


def test_other_weights_or_another_spec_share_nothing(embed):
    assert embed(FRAME) == embed(FRAME, key="others") == embed(FRAME, max_tokens=6) == len(FRAME)


def test_copies_of_an_input_are_embedded_once(embed):
    assert embed(FRAME[:50].sample(200, replace=True, random_state=0)) <= 50


def test_an_interrupted_run_resumes(embed):
    with pytest.raises(KeyboardInterrupt):
        embed(FRAME, stop_after=2 * BATCH)
    assert embed(FRAME) == BATCH


def test_only_its_owner_can_read_the_cache(embed, tmp_path):
    embed(FRAME)
    folder = tmp_path / "cache/embeddings"
    assert [each.stat().st_mode & 0o777 for each in (folder, *folder.iterdir())] == [0o700, 0o600]


@pytest.fixture
def encoder(tmp_path, monkeypatch, tiny_hub):
    """Returns embeddings under a tiny encoder that counts as large, and what torch gives for all their rows."""
    monkeypatch.setenv("DEFERRAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("training.embedding.embeddings._FEWEST_WEIGHTS_FOR_GRAPH", 0)
    monkeypatch.setattr("training.embedding.embeddings.gains_from_bfloat16", lambda *_: True)
    network = text_network(tiny_hub.text, 2, defer_logit=False, freeze=True)
    dataset = load_dataset(DataOptions(data=saved(FRAME[:60], tmp_path)))
    with torch.no_grad():
        wanted = network.backbone(torch.tensor(encoded_array(dataset, network.spec)))
    return Embeddings(network, dataset, torch.device("cpu")), wanted.numpy()


def test_tuning_rows_are_as_served_and_only_the_others_are_rounded(encoder):
    embeddings, wanted = encoder
    rows, tuning = np.arange(60), np.arange(0, 60, 3)
    embeddings = replace(embeddings, exact=False, tuning=tuning)
    found = embeddings.of(rows).numpy()
    errors = np.abs(found - wanted).max(1)
    assert errors[tuning].max() < 1e-5 < np.delete(errors, tuning).min()
    assert errors.max() < 0.1
    shuffled = np.random.default_rng(0).permutation(rows)
    np.testing.assert_array_equal(embeddings[shuffled], found[shuffled])
    assert embeddings.seconds_for(rows) == embeddings.seconds_for(tuning, exact=True) == 0
    assert embeddings.seconds_for(rows, exact=True) > 0


def test_a_graph_that_differs_from_torch_is_refused(encoder, monkeypatch):
    embeddings, _ = encoder
    graph = backbone_graph(embeddings.network)
    monkeypatch.setattr("training.embedding.served_backbone.backbone_graph", lambda _: graph)
    embeddings.network.backbone.register_forward_hook(lambda _, __, output: 1.01 * output)
    with pytest.raises(DeferralError, match="onnxruntime and torch disagree"):
        embeddings.of(np.arange(60))
