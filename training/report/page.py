"""An evaluation as one HTML file that loads nothing else."""

import base64
from io import BytesIO
from itertools import islice
from pathlib import Path

import jinja2
from PIL import Image

from model_store.inputs import ImageSpec
from training.report.charts import charts
from training.report.comparison import STRATEGIES
from training.report.evaluation import Evaluation
from training.report.trial import Trial

_CLASSES_SHOWN = 20
_FEATURES_SHOWN = 5
_THUMBNAIL_SIDE = 160


def as_html(evaluation: Evaluation, trial: Trial) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("training.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    classes, half = evaluation.classes, _CLASSES_SHOWN // 2
    return templates.get_template("report.html").render(
        vars(evaluation),
        data_name=Path(evaluation.data).name or evaluation.data,
        strategies=STRATEGIES,
        charts={name: _data_url("image/svg+xml", svg) for name, svg in charts(evaluation).items()},
        shown_classes=classes if len(classes) <= _CLASSES_SHOWN else classes[:half] + classes[-half:],
        inputs={each.index: _input(trial, each.index) for group in evaluation.examples.values() for each in group},
    )


def _input(trial: Trial, index: int) -> str | dict[str, object]:
    """The image as the model saw it, or the row's first features."""
    raw, spec = next(trial.dataset.inputs.raw([index])), trial.bundle.manifest.input
    if not isinstance(raw, bytes):
        return dict(islice(raw.items(), _FEATURES_SHOWN))
    assert isinstance(spec, ImageSpec)
    image, file = Image.fromarray(spec.encode(raw)), BytesIO()
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.save(file, "PNG")
    return _data_url("image/png", file.getvalue())


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
