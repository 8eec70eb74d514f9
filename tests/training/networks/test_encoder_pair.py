"""A pair of encoders gives what each does alone, from one tokenizer."""

import json

import numpy as np
import pytest
import torch

from model_store.errors import DeferralError
from model_store.runtime import Runtime
from tests.kit.hub import save_dinov2
from tests.kit.language_models import VOCABULARY, messages, save_model
from tests.kit.samples import fitted, texts
from training.networks import text_network

TEXTS = [*(text for text, _, _ in messages(6)), "Card", "é 你好"]


def with_vocabulary(arch, vocabulary, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"] = vocabulary
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return arch


@pytest.fixture(scope="module")
def archs(tmp_path_factory):
    """The second numbers its words the other way round, takes E5's prefix, and has fewer positions to spare."""
    folder = tmp_path_factory.mktemp("pair")
    words = [word for word in VOCABULARY if not word.startswith("[")]
    renumbered = VOCABULARY | dict(zip(words, map(VOCABULARY.get, reversed(words)), strict=True))
    second = save_model(folder / "e5-base-v2", hidden_size=48, max_position_embeddings=20)
    return save_model(folder / "first", pooling="mean_tokens"), with_vocabulary(
        second, renumbered, folder / "e5-base-v2"
    )


def encoder(arch):
    return text_network(arch, 3, defer_logit=False, freeze=True)


@torch.no_grad()
def part(network, name, inputs):
    batch = torch.from_numpy(np.stack([network.spec.encode(each) for each in inputs]))
    return network.backbone(batch)[:, network.layout.columns(name)]


@pytest.mark.parametrize("name", ["inner", "published"])
def test_it_gives_the_embedding_of_each(archs, name):
    first, second, pair = map(encoder, (*archs, "+".join(archs)))
    assert second.spec.prefix
    wanted = torch.cat([part(first, name, TEXTS), part(second, name, TEXTS)], 1)
    assert part(pair, name, TEXTS) == pytest.approx(wanted, abs=1e-5)


def test_a_long_text_is_cut_to_what_both_can_read(archs):
    second, pair, long = encoder(archs[1]), encoder("+".join(archs)), ["my card " * 100]
    assert part(pair, "published", long)[:, -48:] == pytest.approx(part(second, "published", long), abs=1e-5)


def test_it_is_one_graph_that_a_service_runs(archs, tmp_path):
    fit = fitted(texts(100), tmp_path, arch="+".join(archs), head=["linear", "ngrams", "names"], folds=1)
    assert fit.model.held_out(0.1).model_accuracy > 0.9
    bundle, network = fit.publish(), fit.model.network
    batch = np.stack([bundle.manifest.input.encode(each) for each in [*TEXTS, "my card " * 100]])
    with torch.no_grad():
        wanted = fit.model.gain_head(network.body(torch.from_numpy(batch))).scores().probabilities
    assert Runtime(bundle.model_path, "cpu").score(batch).probabilities == pytest.approx(wanted, abs=1e-4)


def test_networks_that_read_differently_are_refused(archs, tmp_path):
    other_words = {word.replace("card", "new"): number for word, number in VOCABULARY.items()}
    other = with_vocabulary(save_model(tmp_path / "other"), other_words, tmp_path / "other")
    for pair, why in [
        ((archs[0], other), "split a text into different tokens"),
        (archs[::-1], "Only the second may take a prefix"),
        ((archs[0], save_dinov2(tmp_path / "images")), "only text encoders can be paired"),
    ]:
        with pytest.raises(DeferralError, match=why):
            encoder("+".join(pair))
