"""What a fit says of its data, and of figures that the data can't support."""

import numpy as np
import pandas as pd
import pytest

from model_store.inputs import Feature
from model_store.store import Store
from training import evaluate
from training.config import FitConfig
from training.data import DataOptions, load_dataset
from training.fit import main
from training.fitting.data_review import description
from training.fitting.pipeline import fit


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    x = random.normal(size=400)
    label = np.where(x + random.normal(size=400) > 0, "yes", "no")
    expert = np.where(random.random(400) < 0.8, label, np.where(label == "yes", "no", "yes"))
    return pd.DataFrame({"x": x, "shop": random.choice(["a", "b"], 400), "label": label, "expert": expert})


@pytest.fixture
def saved(tmp_path):
    def saved(table):
        table.to_csv(tmp_path / "rows.csv", index=False)
        return str(tmp_path / "rows.csv")

    return saved


def said_by_fit(**settings):
    lines = []
    model = fit(FitConfig(arch="linear", epochs=1, **settings), Store("unused"), lines.append)
    return model, "\n".join(lines[1:])  # The first names the device.


def test_a_fit_lists_the_classes_and_how_it_read_each_column(table, saved):
    _, said = said_by_fit(data=DataOptions(data=saved(table)))
    yes = (table.label == "yes").sum()
    assert said.splitlines()[:5] == [
        "Read 400 rows: 240 train, 80 validation, 80 test.",
        f"2 classes, with their rows: 'no' {400 - yes}, 'yes' {yes}.",
        "Columns read as numbers (1): 'x'.",
        "Columns read as categories (1):",
        "  'shop': 'a', 'b'",
    ]


def test_many_classes_and_columns_take_a_few_lines(saved):
    labels = [*range(1000), *range(999), 7]
    dataset = load_dataset(DataOptions(data=saved(pd.DataFrame({"x": np.arange(2000) / 7, "label": labels}))))
    said = description(dataset, [Feature(name=f"x{number}") for number in range(124)])
    assert len(said) < 800
    for phrase in ("1,000 classes", "rows: '7' 3, ", "'999' 1.", "numbers (124)", "and 94 more"):
        assert phrase in said


def test_one_column_may_be_both_the_label_and_the_experts_answer(table, saved):
    model, _ = said_by_fit(data=DataOptions(data=saved(table), label_column="expert", ignore=("label",)))
    assert model.labels_are_answers


def test_labels_that_are_the_experts_answers_give_agreement_and_no_cost(table, saved, tmp_path, capsys):
    store = ["--store", str(tmp_path / "models")]
    main(["--data", saved(table.assign(label=table.expert)), "--arch", "linear", "--epochs", "1", *store])
    said = capsys.readouterr().out
    assert "the model agrees with the expert on" in said
    assert ("is right on" in said, "model alone" in said) == (False, False)
    figures = Store(store[1]).open("default").manifest.held_out
    assert (figures.expert_accuracy, figures.system_cost) == (None, {})
    report = ["--html", str(tmp_path / "report.html"), *store]
    evaluate.main(report)
    assert "Caution: The labels are the expert's own answers" in capsys.readouterr().out
    evaluate.main([*report, "--expert", "specialist:2:1"])


def test_an_expert_with_no_mistake_on_some_rows_is_doubted(table, saved):
    model, said = said_by_fit(data=DataOptions(data=saved(table.assign(expert=table.label[::2]))))
    assert "all 200 of the expert's answers equal the label" in said
    assert not model.labels_are_answers


@pytest.mark.parametrize("c0", [1000, 1001])
def test_a_c0_that_no_service_takes_gets_a_warning(table, saved, c0):
    _, said = said_by_fit(data=DataOptions(data=saved(table)), c0=c0, train_c0=0)
    assert ("c0 is at most 1,000" in said) == (c0 > 1000)
