"""AutoGluon on the rows in a folder: python on_autogluon.py FOLDER SECONDS SEED

It bags its models, so like a cross-fitted bundle it learns from the train and the validation rows, and has an
out-of-fold prediction for each.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from autogluon.tabular import TabularPredictor

# What its documentation recommends without a GPU.
_PRESET = "best_quality"
# The preset is made for an hour. In minutes, stacking and its trial would take the time that the first models need.
_IN_MINUTES = {"dynamic_stacking": False, "num_stack_levels": 0}


def main(folder: Path, seconds: float, seed: int) -> None:
    train, validation, test = (pd.read_parquet(folder / f"{each}.parquet") for each in ("train", "validation", "test"))
    known, started = pd.concat([train, validation], ignore_index=True), time.monotonic()
    # A threshold needs good probabilities, and the default metric, accuracy, doesn't ask for them.
    predictor = TabularPredictor(
        "label", eval_metric="log_loss", path=str(folder / "models"), learner_kwargs={"random_state": seed}
    )
    predictor.fit(known.drop(columns=["row", "group"]), presets=_PRESET, time_limit=seconds, **_IN_MINUTES)
    spent, classes = time.monotonic() - started, range(known["label"].max() + 1)
    tuning = predictor.predict_proba_oof().reindex(columns=classes, fill_value=0)
    np.savez(
        folder / "predictions.npz",
        tuning_rows=known["row"][tuning.index].to_numpy(),
        tuning=tuning.to_numpy(),
        test=predictor.predict_proba(test).reindex(columns=classes, fill_value=0).to_numpy(),
        seconds=spent,
        settings=f"`{_PRESET}`",
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]))
