"""An ONNX classifier as a network whose embedding is its output, since nothing inside it is known."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from model_store.errors import DeferralError
from model_store.inputs import Feature, ImageSpec, RowSpec
from model_store.runtime import INPUT
from model_store.spelling import fold, tidy
from training.networks.network import Network
from training.networks.own.file import OnnxFile, cpu_session
from training.networks.own.options import BaseOptions
from training.networks.own.wrapping import channel_axis, preprocessing, wrapped

_PROBES = 8
_LOWEST_LOG = -30.0
_LEAD = 1e-4  # Of the label's logit over the others: enough to outlast rounding.


class Reading(nn.Module):
    """Scores and one-hot label → log-probabilities, probabilities, and the largest of them."""

    def __init__(self, classes: int, gives_probabilities: bool) -> None:
        super().__init__()
        self._classes, self._gives_probabilities = classes, gives_probabilities

    def forward(self, output: Tensor) -> Tensor:
        scores, is_label = output[:, : self._classes], output[:, self._classes :] > 0
        # A graph that can't take a gap gives NaN. That becomes an even spread, which has the least confidence.
        scores = torch.where(scores.isnan(), 0.0, scores).clamp(-1e30, 1e30)
        logits = scores.clamp(min=1e-30).log() if self._gives_probabilities else scores
        logits = (logits - logits.amax(1, keepdim=True)).clamp(min=_LOWEST_LOG)
        logits = torch.where(is_label, 0.0, logits.clamp(max=-_LEAD)).log_softmax(1)
        probabilities = logits.exp()
        return torch.cat([logits, probabilities, probabilities.amax(1, keepdim=True)], 1)


class OnnxBackbone(nn.Module):
    """torch can't export this module: a bundle joins `graph` to the export of `reading`."""

    def __init__(self, graph: onnx.ModelProto, reading: nn.Module) -> None:
        super().__init__()
        self.graph, self.reading = graph, reading
        self._session = cpu_session(graph)

    def outputs(self, inputs: NDArray[Any]) -> NDArray[np.float32]:
        with _running("the --base classifier"):
            return np.asarray(self._session.run(None, {INPUT: inputs})[0])

    def forward(self, inputs: Tensor) -> Tensor:
        embeddings: Tensor = self.reading(torch.from_numpy(self.outputs(inputs.cpu().numpy())))
        return embeddings


class _Logits(nn.Module):
    def forward(self, embeddings: Tensor) -> Tensor:
        return embeddings[:, : embeddings.shape[1] // 2]


class OwnClassifier:
    """Its classes and features are needed to read the data, and the data may be needed for its `network`."""

    def __init__(self, path: str, options: BaseOptions, image_size: int | None) -> None:
        self._file = file = OnnxFile(Path(path).expanduser(), options.base_output)
        self._options = options
        if len(file.shape) not in (2, 4) or file.shape[0] not in (None, 1):
            raise DeferralError(
                f"the input of {path} has the shape {file.shape}; it must be [N, features], [N, C, H, W] or"
                " [N, H, W, C], with N left open or 1"
            )
        self.classes = _names("classes", options.base_classes or [str(label) for label in file.labels])
        if not self.classes:
            raise DeferralError(f"{path} doesn't name its classes; give them in its order with --base-classes")
        self.features = [Feature(name=name) for name in _names("features", options.base_features or ())]
        self._image_spec = _image_spec(file, options, image_size) if len(file.shape) == 4 else None
        for name in ("features",) if self._image_spec else ("scale", "mean", "std", "resize"):
            if getattr(options, f"base_{name}") is not None:
                raise DeferralError(
                    f"--base-{name} doesn't apply: {path} takes {'images' if self._image_spec else 'rows'}"
                )

    def network(self, data_spec: ImageSpec | RowSpec | None) -> Network:
        spec = self._image_spec or self._row_spec(data_spec)
        scores, inputs = self._probe(spec)
        count = len(self.classes)
        if scores.shape[1] != count or count < 2:
            raise DeferralError(
                f"{self._file.path} gives {scores.shape[1]} scores for a row, and {count} classes are named;"
                " it must give one for each of two or more classes"
            )
        sums_to_one = bool(scores.min() >= -1e-6 and np.allclose(scores.sum(1), 1, atol=1e-2))
        graph = wrapped(self._file, spec, self._options, count)
        with _running(str(self._file.path)):
            backbone = OnnxBackbone(graph, Reading(count, sums_to_one))
        if not np.allclose(backbone.outputs(inputs)[:, :count], scores, 1e-2, 1e-3, equal_nan=True):
            raise DeferralError(
                f"{self._file.path} scores a batch differently once it is inside a bundle; export it again in"
                " evaluation mode, with opset 17 or later"
            )
        key = f"onnx:{hashlib.sha256(graph.SerializeToString()).hexdigest()}"
        return Network(spec, backbone, _Logits(), None, key)

    def _row_spec(self, data_spec: ImageSpec | RowSpec | None) -> RowSpec:
        path, width = self._file.path, self._file.shape[1]
        if isinstance(data_spec, ImageSpec):
            raise DeferralError(f"{path} takes rows, but the data holds images")
        features = data_spec.features if data_spec else tuple(self.features)
        if not features or width not in (None, len(features)):
            raise DeferralError(
                f"{path} takes {width or 'unnamed'} features, and {len(features)} were found; name them in its order"
                " with --base-features"
            )
        for feature in features:
            if feature.categories is not None:
                raise DeferralError(
                    f"{path} takes numbers, and the column {feature.name!r} holds text; code it as the classifier"
                    " expects, or --ignore it"
                )
        return RowSpec(features=features)

    def _probe(self, spec: ImageSpec | RowSpec) -> tuple[NDArray[np.float32], NDArray[Any]]:
        """The untouched graph's scores for some noise, a row at a time, and that noise as a bundle takes it."""
        random, file = np.random.default_rng(0), self._file
        size = (_PROBES, *spec.shape)
        inputs = (random.integers(256, size=size) if spec.kind == "image" else random.random(size)).astype(spec.dtype)
        before = preprocessing(file, spec, self._options)
        with _running(str(file.path)):
            session, name = cpu_session(file.model), file.model.graph.input[0].name
            rows = cpu_session(before).run(None, {INPUT: inputs})[0]
            return np.stack([session.run(None, {name: row[None]})[0].ravel() for row in rows]), inputs


def _image_spec(file: OnnxFile, options: BaseOptions, image_size: int | None) -> ImageSpec:
    fixed = file.shape[2:] if channel_axis(file) == 1 else file.shape[1:3]
    height, width = (side or image_size for side in fixed)
    if height is None or width is None:
        raise DeferralError(f"{file.path} takes images of any size; choose one with --image-size")
    if image_size and all(fixed) and fixed != (image_size, image_size):
        raise DeferralError(f"{file.path} takes only {width}×{height} images, so leave out --image-size")
    if options.base_resize and options.base_resize < min(height, width):
        raise DeferralError(f"--base-resize must be at least the {min(height, width)} px that are cut out")
    return ImageSpec(height=height, width=width, short_side=options.base_resize, interpolation="bilinear")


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


@contextmanager
def _running(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors share no base class.
        raise DeferralError(
            f"onnxruntime can't run {what}: {' '.join(str(error).split())}. If its batch size is built in,"
            " its input must declare that size to be 1"
        ) from error
