"""Tiny Hugging Face models with random weights, each in a folder, and texts that they can tell apart."""

import csv
import json
import random
import string

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

TOPICS = {"card": ["card", "pin", "chip"], "loan": ["loan", "rate", "debt"], "app": ["app", "login", "crash"]}
FILLERS = ["my", "the", "is", "a", "help", "please", "today", "why"]
_SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_WORDS = [*FILLERS, *(word for words in TOPICS.values() for word in words), *string.ascii_lowercase.replace("a", "")]
VOCABULARY = {word: index for index, word in enumerate([*_SPECIAL, *_WORDS])}
MAX_TOKENS = 24


def tokenizer():
    made = Tokenizer(models.WordPiece(VOCABULARY, unk_token="[UNK]"))
    made.normalizer, made.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    made.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return made


def save_model(folder, architecture="BertModel", *, pooling=None, **settings):
    """With `pooling`, it has the files of a sentence encoder that normalises, and reads MAX_TOKENS."""
    import torch
    import transformers

    torch.manual_seed(0)
    made = getattr(transformers, architecture)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    usual = {"vocab_size": len(VOCABULARY), "max_position_embeddings": 40, "pad_token_id": 0, "initializer_range": 0.1}
    made(made.config_class(**sizes | usual | settings)).save_pretrained(folder)
    marks = {"pad_token": "[PAD]", "unk_token": "[UNK]"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer(), **marks).save_pretrained(folder)
    if pooling:
        steps = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
        modules = [
            {"name": name, "type": f"sentence_transformers.models.{name}", "path": path} for name, path in steps.items()
        ]
        (folder / "modules.json").write_text(json.dumps(modules))
        (folder / "1_Pooling").mkdir()
        pooled = {"word_embedding_dimension": (sizes | settings)["hidden_size"], f"pooling_mode_{pooling}": True}
        (folder / "1_Pooling/config.json").write_text(json.dumps(pooled))
        (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": MAX_TOKENS}))
    return f"hf:{folder}"


def messages(count, seed=0):
    """(text, label, the answer of an expert who is right nine times in ten)."""
    chance = random.Random(seed)
    for _ in range(count):
        label = chance.choice(list(TOPICS))
        words = chance.choices(TOPICS[label], k=3) + chance.choices(FILLERS, k=chance.randint(1, 5))
        chance.shuffle(words)
        yield " ".join(words), label, label if chance.random() < 0.9 else chance.choice(list(TOPICS))


def save_table(path, rows, columns=("text", "label", "expert")):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([columns, *rows])
    return str(path)
