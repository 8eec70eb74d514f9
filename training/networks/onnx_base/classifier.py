"""An ONNX classifier as a network whose embedding is its output, since nothing inside it is known."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from model_store.errors import DeferralError
from model_store.inputs import Feature, InputSpec
from model_store.spelling import fold, quoted, tidy
from training.data import Dataset
from training.networks.graph_runner import GraphRunner
from training.networks.network import Columns, Network
from training.networks.onnx_base.columns import ColumnFeed
from training.networks.onnx_base.file import OnnxFile, running
from training.networks.onnx_base.images import ImageFeed
from training.networks.onnx_base.original import ReferenceRun
from training.networks.onnx_base.reading import ScoreReader, find_format
from training.networks.onnx_base.wrapping import Feed, wrapped
from training.options.base import BaseOptions

_USUAL_UNSEEN_SHARE = 0.1


class OnnxBackbone(nn.Module):
    """A backbone that onnxruntime runs. torch can't export it, so a bundle joins `graph` to the export of `reading`."""

    def __init__(self, graph: onnx.ModelProto, reading: nn.Module) -> None:
        super().__init__()
        self.graph, self.reading = graph, reading
        self._runner = GraphRunner(graph)

    def outputs(self, inputs: NDArray[Any]) -> NDArray[np.float32]:
        with running("the --base classifier"):
            return self._runner(inputs)

    def forward(self, inputs: Tensor) -> Tensor:
        embeddings: Tensor = self.reading(torch.from_numpy(self.outputs(inputs.cpu().numpy())))
        return embeddings


class OnnxClassifier:
    """The classifier of --base FILE.onnx.

    Its classes and features are needed to read the data, and the data may be needed for its `network`.
    `header` gives the names of the table's columns, if there is one.
    """

    def __init__(
        self, path: str, options: BaseOptions, image_size: int | None, header: Callable[[], Sequence[str]] = tuple
    ) -> None:
        self._file = file = OnnxFile(Path(path).expanduser(), options.base_output)
        self._asked = options.base_scores
        takes_images = len(file.inputs) == 1 and len(file.inputs[0].shape) == 4
        for each in file.inputs:
            if not (takes_images or len(each.shape) in (1, 2)) or each.shape[0] not in (None, 1):
                raise DeferralError(
                    f"the input {each.name!r} of {path} has the shape {each.shape}; it must be [N, features] or, as"
                    " the only input, [N, C, H, W] or [N, H, W, C], with N left open or 1"
                )
        self.classes = _classes(file, options.base_classes)
        for name in ("features",) if takes_images else ("scale", "mean", "std", "resize"):
            if getattr(options, f"base_{name}") is not None:
                raise DeferralError(f"--base-{name} doesn't apply: {path} takes {'images' if takes_images else 'rows'}")
        self._feed: Feed
        self.features: list[Feature] = []
        if takes_images:
            self._feed = ImageFeed(file, options, image_size)
        else:
            self._feed = columns = ColumnFeed(file, _names("features", options.base_features or ()), header)
            self.features = columns.features

    def network(
        self, dataset: Dataset | None, notify: Callable[[str], None], examples: NDArray[Any] | None = None
    ) -> Network:
        """Returns the network, checked against the file on the dataset, the encoded `examples` or generated inputs."""
        file, spec = self._file, self._feed.spec(dataset.inputs.default_spec() if dataset else None)
        original = ReferenceRun(file, self._feed, spec, dataset, len(self.classes), examples)
        form, warnings = find_format(file, *original.usual_answers(), len(self.classes), self._asked)
        graph = wrapped(file, self._feed, spec, form)
        with running(file.path):
            backbone = OnnxBackbone(graph, ScoreReader(form, file.has_label))
        outputs = np.concatenate([backbone.outputs(batch) for batch in original.batches()])
        head = Columns(slice(len(self.classes)))
        # This is all the check that a lower precision gets, since that may change labels, within its own limit.
        labels = head(backbone.reading(torch.from_numpy(outputs))).argmax(1).numpy()
        original.check(labels, form, self.classes)
        # Scores far from 1 carry rounding to match.
        slack = 1e-3 * np.abs(np.nan_to_num(original.scores, posinf=0, neginf=0)).max(1, keepdims=True, initial=1)
        alike = np.isclose(outputs[:, : form.width], original.scores, 1e-2, slack, equal_nan=True).all(1)
        if spec.features and file.blind_to_gaps:
            alike |= np.isnan(original.inputs).any(1)
            if np.isnan(outputs).any():
                warnings.append(
                    f"The trees in {file.path} don't say which way a missing value goes, since skl2onnx leaves that"
                    " out. So a row with one gets the same probability for every class. To keep the model's own"
                    " answers there, pass the model itself to deferral.fit."
                )
        if not alike.all():
            raise DeferralError(
                f"{file.path} scores a batch differently once it is inside a bundle; export it again in"
                " evaluation mode, with opset 17 or later"
            )
        why = "as --base-scores says" if self._asked else f"judging by {original}; --base-scores overrides that"
        notify(f"The classifier's scores are read as {form}, {why}.")
        for warning in (*warnings, *_unseen_warnings(spec, original)):
            notify(warning)
        if dataset and original.failed:
            notify(
                f"{file.path} itself can't take {original.failed:,} of the rows that were tried, as with a missing"
                " value or an unseen category. The bundle answers them, but they couldn't be compared."
            )
        key = f"onnx:{form!r}:{hashlib.sha256(graph.SerializeToString()).hexdigest()}"
        return Network(spec, backbone, head, None, key, partial(original.check_bundle, form=form, classes=self.classes))


def _unseen_warnings(spec: InputSpec, original: ReferenceRun) -> list[str]:
    """Returns a warning for each column that the table spells in another way, and that would be ignored silently."""
    return [
        f"Warning: on {share:.0%} of the rows that were tried, {feature.name!r} holds none of the classifier's"
        f" categories, {quoted(feature.categories)}."
        for index, feature in enumerate(spec.features)
        if feature.categories and (share := np.mean(original.inputs[: original.usual, index] < 0)) > _USUAL_UNSEEN_SHARE
    ]


def _classes(file: OnnxFile, given: Sequence[str] | None) -> tuple[str, ...]:
    own = [str(label) for label in file.labels]
    classes = _names("classes", given or own)
    if not classes:
        raise DeferralError(f"{file.path} doesn't name its classes; give them in its order with --base-classes")
    if file.has_label and own and len(classes) != len(own):
        raise DeferralError(f"{file.path} has the {len(own)} classes {quoted(own)}, and {len(classes)} are named")
    ours, theirs = list(map(fold, classes)), list(map(fold, own))
    if ours != theirs and sorted(ours) == sorted(theirs) and isinstance(file.labels[0], str):
        raise DeferralError(
            f"--base-classes would swap the labels of {file.path}, whose order is {quoted(own)}; leave it out"
        )
    return classes


def _names(what: str, given: Sequence[str]) -> tuple[str, ...]:
    if len(given) == 1 and given[0].lower().endswith(".txt"):
        try:
            given = Path(given[0]).expanduser().read_text(encoding="utf-8-sig").splitlines()
        except (OSError, UnicodeDecodeError) as error:
            raise DeferralError(f"--base-{what} can't read {given[0]} as UTF-8 text: {error}") from error
    elif len(given) == 1:
        given = given[0].split(",")
    names = tuple(tidy(name) for name in given if name.strip())
    for name, count in Counter(map(fold, names)).items():
        if count > 1:
            raise DeferralError(f"{name!r} is among the {what} {count} times; give distinct names with --base-{what}")
    return names
