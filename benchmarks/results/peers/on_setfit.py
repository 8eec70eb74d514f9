"""SetFit on the texts in a folder: python on_setfit.py FOLDER SECONDS SEED

The encoder is fine-tuned on the train rows, with SetFit's defaults, for as many steps as the time allows. The head is
SetFit's logistic regression, with its penalty chosen on the validation rows. It learns from those too, in folds, so
that it has as many labels as a cross-fitted bundle. BENCHMARK_ENCODER names another encoder.
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from setfit import SetFitModel, Trainer, TrainingArguments
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold

_ENCODER = os.environ.get("BENCHMARK_ENCODER", "sentence-transformers/all-mpnet-base-v2")
_BATCH = 16
_INVERSE_PENALTIES = (1, 10, 100, 1000)
_TIMED_TEXTS = 128


def main(folder: Path, seconds: float, seed: int) -> None:
    train, validation, test = (pd.read_parquet(folder / f"{each}.parquet") for each in ("train", "validation", "test"))
    known, model = pd.concat([train, validation], ignore_index=True), SetFitModel.from_pretrained(_ENCODER)
    started, body = time.monotonic(), model.model_body
    if body.device.type == "cuda" or "_bf16" in Path("/proc/cpuinfo").read_text():
        body.forward = torch.autocast(body.device.type, torch.bfloat16)(body.forward)
    sample = known["text"].sample(_TIMED_TEXTS, replace=True, random_state=seed).tolist()
    encoding = _seconds(lambda: model.encode(sample)) * len(known) / len(sample)
    step = _step_seconds(model, sample)
    steps = max(0, int((seconds - encoding - (time.monotonic() - started)) / step))
    print(f"A step takes {step:.2f} s and encoding {encoding:.0f} s, which leaves {steps:,} steps.", flush=True)
    if steps:
        # With max_steps it keeps only the pairs that it will use.
        arguments = TrainingArguments(
            str(folder / "checkpoints"), _BATCH, max_steps=steps, seed=seed, save_strategy="no", report_to="none"
        )
        Trainer(model, arguments).train_embeddings(train["text"].tolist(), train["label"].tolist(), args=arguments)
    embeddings, labels = model.encode(known["text"].tolist()), known["label"].to_numpy()
    own, held = np.arange(len(train)), np.arange(len(train), len(known))

    def predicted(learnt: NDArray[np.intp], inverse_penalty: float, inputs: NDArray[np.float32]) -> NDArray[np.float64]:
        head = LogisticRegression(C=inverse_penalty, max_iter=300).fit(embeddings[learnt], labels[learnt])
        probabilities = np.zeros((len(inputs), labels.max() + 1))
        probabilities[:, head.classes_] = head.predict_proba(inputs)
        return probabilities

    def log_loss(inverse_penalty: float) -> float:
        of_truth = predicted(own, inverse_penalty, embeddings[held])[np.arange(len(held)), labels[held]]
        return -np.log(of_truth + 1e-9).mean()

    best, tuning = min(_INVERSE_PENALTIES, key=log_loss), np.zeros((len(held), labels.max() + 1))
    for others, fold in GroupKFold(5).split(held, groups=validation["group"]):
        tuning[fold] = predicted(np.concatenate([own, held[others]]), best, embeddings[held[fold]])
    spent = time.monotonic() - started
    np.savez(
        folder / "predictions.npz",
        tuning_rows=validation["row"].to_numpy(),
        tuning=tuning,
        test=predicted(np.arange(len(known)), best, model.encode(test["text"].tolist())),
        seconds=spent,
        settings=f"`{_ENCODER.rpartition('/')[2]}`",
    )


def _step_seconds(model: SetFitModel, texts: list[str]) -> float:
    """Returns the time of a training step, from steps that change no weight."""
    body = model.model_body.train()
    optimizer = torch.optim.AdamW(body.parameters(), lr=0, fused=True)
    batches = [texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH)]

    def steps() -> None:
        for pair in zip(batches[:4:2], batches[1:4:2], strict=True):
            sides = [body.preprocess(each) for each in pair]
            moved = [{k: v.to(body.device) if torch.is_tensor(v) else v for k, v in each.items()} for each in sides]
            torch.cosine_similarity(*(body(each)["sentence_embedding"] for each in moved)).mean().backward()
            optimizer.step()
            optimizer.zero_grad()

    return _seconds(steps) / 2


def _seconds(work: Callable[[], object]) -> float:
    work()  # The first time is slower.
    started = time.monotonic()
    work()
    return time.monotonic() - started


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]))
