import json

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from sentence_transformers import SentenceTransformer

from model_store.errors import DeferralError
from model_store.inputs import ImageSpec, TextSpec
from model_store.runtime import Runtime
from model_store.store import Store
from tests.kit.bundles import encoded
from tests.kit.language_models import MAX_TOKENS, VOCABULARY, messages, save_model
from tests.kit.padding import padded_scorer
from training.fit import main
from training.networks import base_network, new_network, text_network

TEXTS = [*(text for text, _, _ in messages(6)), "Card", "é 你好", "my card " * 100]
NAMES = {"id2label": {0: "card", 1: "loan", 2: "app"}}


def embedded(network, inputs):
    with torch.no_grad():
        return network.backbone(torch.from_numpy(np.stack([network.spec.encode(each) for each in inputs])))


def published(network, inputs):
    return embedded(network, inputs)[:, network.layout.columns("published")]


def encoder(reference):
    return text_network(reference, 3, defer_logit=False, freeze=True)


def each_alone(folder, reader, limit, prefix=""):
    model, tokenizer = reader.from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        return [
            model(torch.tensor([tokenizer.encode(prefix + each, truncation=True, max_length=limit)])) for each in TEXTS
        ]


@pytest.mark.parametrize(
    ("name", "pooling", "pooled"),
    [
        ("own", "mean_tokens", lambda tokens: tokens.mean(0)),
        ("own", "cls_token", lambda tokens: tokens[0]),
        ("own", "max_tokens", lambda tokens: tokens.amax(0)),
        ("own", "lasttoken", lambda tokens: tokens[-1]),
        ("own", None, lambda tokens: tokens.mean(0)),
        ("e5-small-v2", "mean_tokens", lambda tokens: tokens.mean(0)),
    ],
)
def test_an_encoder_is_pooled_and_cut_as_its_files_say(tmp_path, name, pooling, pooled):
    network = encoder(
        save_model(tmp_path / name, pooling=pooling, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    )
    outputs = each_alone(
        tmp_path / name, transformers.AutoModel, MAX_TOKENS if pooling else 40, "query: " * (name != "own")
    )
    expected = torch.stack([pooled(each.last_hidden_state[0]) for each in outputs])
    expected = torch.nn.functional.normalize(expected) if pooling else expected
    # With one layer, the inner one is the last.
    expected = torch.cat([torch.stack([each.last_hidden_state[0].mean(0) for each in outputs]), expected], 1)
    assert embedded(network, TEXTS) == pytest.approx(expected, abs=1e-5)
    network.backbone.train()  # Which pads.
    assert embedded(network, TEXTS) == pytest.approx(expected, abs=1e-5)


def change(file, **settings):
    file.write_text(json.dumps((json.loads(file.read_text()) if file.exists() else {}) | settings))


PROMPT = {"config_sentence_transformers.json": {"prompts": {"q": "help please "}, "default_prompt_name": "q"}}
NO_PROMPT_POOLED = PROMPT | {"1_Pooling/config.json": {"include_prompt": False}}


@pytest.mark.parametrize(
    ("pooling", "files"),
    [
        ("mean_tokens", NO_PROMPT_POOLED),
        ("cls_token", NO_PROMPT_POOLED),
        ("lasttoken", NO_PROMPT_POOLED),
        ("mean_tokens", {"config_sentence_transformers.json": {"truncate_dim": 8}}),
        ("mean_tokens", {"sentence_bert_config.json": {"processing_kwargs": {"text": {"max_length": 9}}}}),
        ("mean_tokens", {"sentence_bert_config.json": {"max_seq_length": None, "do_lower_case": True}}),
        ("mean_tokens", PROMPT | {"tokenizer_config.json": {"truncation_side": "left"}}),
    ],
)
def test_a_sentence_encoder_gives_what_sentence_transformers_does(tmp_path, pooling, files):
    reference = save_model(tmp_path, pooling=pooling)
    for name, settings in files.items():
        change(tmp_path / name, **settings)
    texts, network = [*TEXTS, "loan " * 500 + "app crash"], encoder(reference)
    expected = SentenceTransformer(str(tmp_path), device="cpu").encode(texts)
    assert published(network, texts).numpy() == pytest.approx(expected, abs=1e-5)
    padded = torch.from_numpy(np.stack([*map(network.spec.encode, texts), np.zeros(network.spec.shape, np.int32)]))
    found = network.backbone.trimmed(padded).detach().numpy()
    assert found[:-1, network.layout.columns("published")] == pytest.approx(expected, abs=1e-5)
    assert np.isfinite(found).all()


def test_a_setting_that_is_not_followed_is_refused(tmp_path):
    reference = save_model(tmp_path, pooling="mean_tokens")
    change(tmp_path / "sentence_bert_config.json", processing_kwargs={"text": {"add_special_tokens": False}})
    with pytest.raises(DeferralError, match="a short text differs from that of sentence-transformers"):
        encoder(reference)


def test_a_base_that_reads_a_texts_end_keeps_it_and_is_compared_on_a_long_text(tmp_path, monkeypatch):
    base = save_model(tmp_path, "BertForSequenceClassification", **NAMES)
    change(tmp_path / "tokenizer_config.json", truncation_side="left")
    spec = base_network(base, None)[0].spec
    for repeats in (50, 5000):  # The second is cut by characters first.
        row = spec.encode("loan " * repeats + "my card")
        assert row[-3:].tolist() == [VOCABULARY[each] for each in ("my", "card", "[SEP]")]
        assert spec.truncated(row)
    monkeypatch.setattr(TextSpec, "encode", lambda self, text, encode=TextSpec.encode: encode(self, text[:100]))
    with pytest.raises(DeferralError, match="a long text differs from that of transformers"):
        base_network(base, None)


def test_one_set_of_weights_pooled_in_two_ways_shares_no_cache(tmp_path):
    mean = encoder(reference := save_model(tmp_path, pooling="mean_tokens"))
    (tmp_path / "1_Pooling/config.json").write_text('{"embedding_dimension": 32, "pooling_mode": "cls"}')
    assert encoder(reference).frozen_key != mean.frozen_key


@pytest.mark.parametrize(("family", "limit"), [("Bert", 40), ("Roberta", 39), ("GPT2", 40)])
def test_a_text_base_gives_the_scores_that_transformers_does(tmp_path, family, limit):
    base = save_model(tmp_path / "base", f"{family}ForSequenceClassification", **NAMES)
    main(["--base", base, "--store", str(tmp_path)])
    bundle = Store(tmp_path).open("default")
    batch = np.stack([bundle.manifest.input.encode(each) for each in TEXTS])
    outputs = each_alone(tmp_path / "base", transformers.AutoModelForSequenceClassification, limit)
    expected = torch.cat([each.logits for each in outputs]).softmax(1).numpy()
    assert bundle.manifest.classes == ("card", "loan", "app")
    for score in (Runtime(bundle.model_path, "cpu", max_batch=4).score, padded_scorer(bundle.model_path, max_batch=4)):
        assert score(batch).probabilities == pytest.approx(expected, abs=1e-5)


def save_image_model(folder, family):
    torch.manual_seed(0)
    if family == "ViT":
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
        config = transformers.ViTConfig(image_size=32, patch_size=16, **sizes, **NAMES)
        processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    else:
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], **NAMES)
        processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.8)
    model = getattr(transformers, f"{family}ForImageClassification")(config).eval()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


@pytest.mark.parametrize("family", ["ViT", "ResNet"])
def test_an_image_base_gives_the_scores_that_transformers_does(tmp_path, family):
    model, processor = save_image_model(tmp_path / "base", family)
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)).resize((120, 80))
    main(["--base", f"hf:{tmp_path}/base", "--store", str(tmp_path)])
    bundle = Store(tmp_path).open("default")
    found = Runtime(bundle.model_path, "cpu").score(bundle.manifest.input.encode(encoded(image))[None])
    with torch.no_grad():
        expected = model(**processor(image, return_tensors="pt")).logits.softmax(1).numpy()
    assert found.probabilities == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("family", "inner", "width"), [("ViT", 16, 16), ("ResNet", 0, 8)])
def test_an_image_encoder_uses_no_layer_that_its_files_lack(tmp_path, family, inner, width):
    save_image_model(tmp_path, family)
    image, options = (
        encoded(Image.new("RGB", (9, 9), "red")),
        {"defer_logit": False, "freeze": True, "image_size": None},
    )
    first, second = (new_network(f"hf:{tmp_path}", ImageSpec(height=8, width=8), 3, **options) for _ in range(2))
    assert embedded(first, [image]).shape == (1, inner + width)
    assert first.layout[:2] == (inner, width)
    assert torch.equal(embedded(first, [image]), embedded(second, [image]))
    assert first.frozen_key == second.frozen_key
    with pytest.raises(DeferralError, match="can't read texts"):
        encoder(f"hf:{tmp_path}")


def test_an_image_processors_colours_are_followed_and_a_crop_that_cannot_be_is_refused(tmp_path):
    model, _ = save_image_model(tmp_path, "ResNet")
    sizes, image = {"crop_size": {"height": 32, "width": 32}}, Image.new("RGB", (50, 50), "orange")
    (processor := transformers.MobileViTImageProcessor(size={"shortest_edge": 40}, **sizes)).save_pretrained(tmp_path)
    network = base_network(f"hf:{tmp_path}", None)[0]  # It takes BGR.
    expected = model(**processor(image, return_tensors="pt")).logits
    assert torch.allclose(network.head(embedded(network, [encoded(image)])), expected, atol=1e-5)
    transformers.DeiTImageProcessor(size={"height": 40, "width": 40}, **sizes).save_pretrained(tmp_path)
    with pytest.raises(DeferralError, match="image differs from that of transformers"):
        base_network(f"hf:{tmp_path}", None)


def test_a_text_encoder_with_no_pooler_is_the_same_each_time_it_is_loaded(tmp_path):
    reference = save_model(tmp_path, "BertForMaskedLM")
    assert encoder(reference).frozen_key == encoder(reference).frozen_key


def test_no_kernel_from_the_hub_is_used(tmp_path):
    network = text_network(save_model(tmp_path), 2, defer_logit=False, freeze=False)
    (model,) = (each for each in network.backbone.modules() if isinstance(each, transformers.PreTrainedModel))
    assert not model.use_kernels


def test_a_repositorys_own_code_is_never_run(tmp_path):
    reference = save_model(tmp_path)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    config = json.loads((tmp_path / "config.json").read_text())
    config |= {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(DeferralError, match="never runs a repository's code"):
        encoder(reference)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("architecture", "settings", "cause"),
    [
        ("BertModel", {}, "no trained classifier"),
        ("BertForTokenClassification", NAMES, "no trained classifier"),
        ("BertForSequenceClassification", {"num_labels": 1}, "doesn't choose one class"),
        ("BertForSequenceClassification", {"problem_type": "multi_label_classification"}, "doesn't choose one class"),
    ],
)
def test_what_is_no_classifier_is_no_base(tmp_path, architecture, settings, cause):
    with pytest.raises(DeferralError, match=cause):
        base_network(save_model(tmp_path, architecture, **settings), None)


def test_an_encoder_that_cant_be_used_says_why(tmp_path):
    with pytest.raises(DeferralError, match="no such folder"):
        encoder(f"hf:{tmp_path}/absent")
    reference = save_model(tmp_path, pooling="weightedmean_tokens")
    with pytest.raises(DeferralError, match="pools its tokens by weightedmean"):
        encoder(reference)
    (tmp_path / "modules.json").write_text('[{"type": "sentence_transformers.models.Dense", "path": "2_Dense"}]')
    with pytest.raises(DeferralError, match="a step of the kind Dense"):
        encoder(reference)
    for file in tmp_path.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(DeferralError, match="tokenizer"):
        encoder(reference)
