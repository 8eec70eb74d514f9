import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from model_store.runtime import Runtime
from model_store.store import Store
from service.export.__main__ import main as export
from tests.kit.in_process import InProcess
from tests.kit.language_models import messages, save_model, save_table
from tests.kit.padding import padded_scorer
from tests.training.test_replay import replay
from training import evaluate, fit
from training.config import FitConfig
from training.data import DataOptions
from training.fitting import pipeline

ROWS = [(f"<b>{text}</b>", label, answer) for text, label, answer in messages(300)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("texts")


@pytest.fixture(scope="module")
def flags(folder):
    numbered = [(number, *row) for number, row in enumerate(ROWS)]
    data = save_table(folder / "messages.csv", numbered, ("id", "Message", "label", "expert"))
    arch = save_model(folder / "encoder", pooling="mean_tokens")
    return ["--data", data, "--text-column", "message", "--arch", arch, "--store", str(folder / "models")]


@pytest.fixture(scope="module")
def frozen(folder, flags):
    fit.main([*flags, "--freeze", "--folds", "2", "--epochs", "30"])
    return Store(folder / "models").open("default")


@pytest.mark.usual_export
def test_the_report_shows_texts_as_text(folder, frozen):
    evaluate.main(["--store", str(folder / "models"), "--html", str(page := folder / "report.html")])
    assert frozen.manifest.held_out.model_accuracy > 0.8
    assert 'dir="auto">&lt;b&gt;' in page.read_text()
    assert page.stat().st_mode & 0o777 == 0o600


def test_texts_are_served_replayed_exported_and_learnt_from(folder, flags, frozen, monkeypatch):
    database = f"sqlite:///{folder}/ledger.db"
    with InProcess(folder, "--database", database) as server:
        status, printed = replay(server.url)
        assert status == 0, printed
        figures = frozen.manifest.held_out
        assert f"{figures.system_cost['deferral']:.2f}" in printed
        server.set_policy(audit_rate=1)
        for number in range(5):
            server.predict({"text": f"chip {'x ' * number}card"})
        for _ in range(server.get("/reviews/queue")["open"]):
            server.review("card")
    export(["cases", str(cases := folder / "cases.csv"), "--database", database])
    monkeypatch.setenv("DEFERRAL_CACHE", str(folder / "cache"))
    fit.main([*flags, "--data", str(cases), "--freeze", "--folds", "1", "--epochs", "30"])
    # The graph, and the tokens and embeddings of the original rows alone.
    assert {len(np.load(each)) for each in (folder / "cache").rglob("*.npy")} <= {1, len(ROWS)}
    (embeddings,) = (folder / "cache/embeddings").iterdir()
    with closing(sqlite3.connect(embeddings)) as db:
        assert db.execute("SELECT count(*) FROM kept").fetchone() == (len({row[0] for row in ROWS}),)
    assert (
        Store(folder / "models").open("default@2").manifest.fitted_rows.learnt == frozen.manifest.fitted_rows.learnt + 5
    )


def test_serving_a_text_imports_nothing_of_training(frozen):
    program = f"""
import json, sys
import service.process.server
from model_store.store import Store
Store({str(frozen.path.parents[1])!r}).open("default").manifest.input.encode("my card")
print(json.dumps(list(sys.modules)))"""
    loaded = json.loads(subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout)
    assert {"tokenizers", "torch", "transformers", "huggingface_hub"} & {*loaded} == {"tokenizers"}


@pytest.mark.parametrize(
    "more",
    [["--freeze", "--precision", "int8"], ["--freeze", "--precision", "fp16"], ["--learning-rate", "0.003"]],
    ids=["int8", "fp16", "fine-tuned"],
)
def test_a_result_does_not_depend_on_the_rest_of_its_batch(folder, flags, more):
    fit.main(
        [
            *flags,
            *more,
            "--epochs",
            "12",
            "--max-accuracy-loss" if "--freeze" in more else "--seed",
            "10",
            "--name",
            more[-1],
        ]
    )
    bundle = Store(folder / "models").open(more[-1])
    assert bundle.manifest.held_out.model_accuracy > 0.8
    batch = np.stack(
        [bundle.manifest.input.encode(text) for text in ["a", "pin " * 99, *(row[0] for row in ROWS[:30])]]
    )
    runtime = Runtime(bundle.model_path, "cpu")
    alone = np.concatenate([runtime.score(row[None]).probabilities for row in batch])
    assert runtime.score(batch).probabilities == pytest.approx(alone, abs=1e-5)
    fixed = padded_scorer(bundle.model_path, max_batch=5)
    assert fixed(batch).probabilities == pytest.approx(alone, abs=1e-3)


@pytest.mark.parametrize(
    ("more", "cause"),
    [(["--arch", "mlp"], "can't read texts"), (["--image-size", "8"], "the data is texts"), (["--augment"], "augment")],
)
def test_a_flag_that_is_not_for_texts_is_refused(flags, more, cause):
    with pytest.raises(SystemExit, match=cause):
        fit.main([*(flags[:4] + flags[6:] if "--arch" in more else flags), *more])


def test_a_text_encoder_on_a_table_with_other_columns_reads_those_too(flags, tmp_path):
    rows, arch = [(*row, len(row[0]) % 7) for row in ROWS[:60]], flags[flags.index("--arch") + 1]

    def fitted(column):
        data = save_table(tmp_path / f"{column}.csv", rows, (column, "label", "expert", "size"))
        config = FitConfig(data=DataOptions(data=data), arch=arch, freeze=True, folds=1, epochs=1)
        return pipeline.fit(config, Store(tmp_path), lambda _: None)

    for column in ("text", "message"):
        features = fitted(column).network.spec.features
        assert {each.name: each.is_text for each in features} == {column: True, "size": False}
