"""An evaluation as one HTML file that loads nothing else."""

import base64
from collections.abc import Mapping
from pathlib import Path

import jinja2

from training.evaluation.comparison import STRATEGIES
from training.evaluation.report.charts import charts
from training.evaluation.report.evaluation import Evaluation
from training.evaluation.report.experts import EXPERTS_SHOWN
from training.evaluation.report.row_choice import Trial
from training.input_kinds import TRAINING_KINDS, Excerpt, Picture

_CLASSES_SHOWN = 20


def as_html(evaluation: Evaluation, trial: Trial) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("training.evaluation.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    classes, half = evaluation.classes, _CLASSES_SHOWN // 2
    return templates.get_template("report.html").render(
        vars(evaluation),
        data_name=Path(evaluation.data).name or evaluation.data,
        strategies=STRATEGIES,
        agreeing=evaluation.measure == "agreement",
        partly_answered=evaluation.partly_answered,
        shown_experts=evaluation.experts[:EXPERTS_SHOWN],
        charts=charts(evaluation),
        data_url=_data_url,
        shown_classes=classes if len(classes) <= _CLASSES_SHOWN else classes[:half] + classes[-half:],
        inputs={each.index: _input(trial, each.index) for group in evaluation.examples.values() for each in group},
    )


def _input(trial: Trial, index: int) -> str | Excerpt | Mapping[str, object]:
    raw, spec = next(trial.dataset.inputs.raw([index])), trial.bundle.manifest.input
    shown = TRAINING_KINDS[spec.kind].thumbnail(raw, spec)
    return _data_url("image/png", shown.png) if isinstance(shown, Picture) else shown


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
