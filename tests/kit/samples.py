"""Small labelled data of each kind, with an expert's answers, and a fit that keeps what it said."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from model_store.store import Store
from tests.kit.language_models import messages

CLASSES = np.array(["ant", "bee", "cow"])
_SPLITS = ["train", "train", "train", "validation", "test"]


def answers(labels, accuracy=0.9, seed=0):
    random = np.random.default_rng([seed, 1])
    return np.where(random.random(len(labels)) < accuracy, labels, random.permutation(np.asarray(labels)))


def table(count=200, seed=0):
    random = np.random.default_rng(seed)
    truth = random.permutation(count) % 3
    columns = {"size": random.normal(truth, 0.5), "noise": random.normal(size=count)}
    frame = pd.DataFrame(columns | {"region": random.choice(["north", "south"], count), "label": CLASSES[truth]})
    return frame.assign(expert=answers(frame.label, seed=seed))


def texts(count=200, seed=0):
    return pd.DataFrame(messages(count, seed), columns=["text", "label", "expert"])


def images(folder, count=60):
    """Each class is noise in a colour of its own."""
    random, truth = np.random.default_rng(0), np.arange(count) % 3
    paths = [str(folder / f"{number}.png") for number in range(count)]
    for path, colour in zip(paths, np.eye(3, dtype=int)[truth], strict=True):
        Image.fromarray((random.integers(150, size=(8, 8, 3)) + 100 * colour).astype(np.uint8)).save(path)
    return pd.DataFrame({"image": paths, "label": CLASSES[truth], "expert": answers(CLASSES[truth], 0.7)})


def with_splits(frame):
    return frame.assign(split=np.resize(_SPLITS, len(frame)))


def saved(frame, folder, name="rows.csv"):
    frame.to_csv(folder / name, index=False)
    return str(folder / name)


class Fit(NamedTuple):
    model: Any
    said: str
    store: Store

    @property
    def comparison(self):
        return self.model.notes["comparison"]

    @property
    def candidates(self):
        return [each["name"] for each in self.comparison["candidates"]]

    def publish(self):
        """Returns the bundle, whose graph has been checked against torch."""
        return self.model.publish(self.store, "default")


def fitted(frame, folder, **flags):
    from training.fitting.pipeline import fit
    from training.fitting.request import FitRequest

    said, store = [], Store(folder / "models")
    request = FitRequest.from_flags({"data": [saved(frame, folder)], "device": "cpu"} | flags)
    return Fit(fit(request, store, said.append, "default"), "\n".join(said), store)
