"""Tiny bundles whose scores a test can choose through the input, with no training.

An image's red is the confidence and its green the expert's accuracy, both over 250; its blue is the class.
A row has the same three as features.
"""

import io
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from PIL import Image

from model_store.inputs import Feature, ImageSpec, RowSpec, ScoreSpec, TextSpec
from model_store.inputs.dates import Dates
from model_store.inputs.text import TOKENIZER_FILE
from model_store.manifest import FittedExpert, Manifest
from model_store.rule.channels import Channels
from model_store.store import Store
from tests.kit.language_models import tokenizer

CLASSES = ("cat", "dog", "fox")
IMAGE = ImageSpec(height=4, width=4)
ROW = RowSpec(features=tuple(Feature(name=name) for name in ("confidence", "expert_accuracy", "class")))

_FROM_IMAGE = """
    pixels = Cast<to=1>(input)
    means = ReduceMean<axes=[1, 2], keepdims=0>(pixels)
    scale = Constant<value=float[3] {250, 250, 1}>()
    values = Div(means, scale)
"""
_FROM_ROW = """
    columns = Constant<value=int64[3] {0, 1, 2}>()
    values = Gather<axis=1>(input, columns)
"""


def graph(spec, classes, shift=0):
    """`shift` moves every label on by that many classes. A row's features past the third are ignored."""
    image = spec.kind == "image"
    positions = ", ".join(str((index - shift) % len(classes)) for index in range(len(classes)))
    return onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 17]>
        scores ({"uint8" if image else "float"}[N, {", ".join(map(str, spec.shape))}] input)
            => (float[N, {len(classes)}] probabilities, float[N] confidence, float[N] expert_accuracy, float[N] gain) {{
            {_FROM_IMAGE if image else _FROM_ROW}
            first, second, third = Split<axis=1>(values)
            axis = Constant<value=int64[1] {{1}}>()
            confidence = Squeeze(first, axis)
            expert_accuracy = Squeeze(second, axis)
            gain = Sub(expert_accuracy, confidence)
            positions = Constant<value=float[{len(classes)}] {{{positions}}}>()
            offset = Sub(third, positions)
            distance = Abs(offset)
            logits = Neg(distance)
            probabilities = Softmax<axis=1>(logits)
        }}
    """)


def publish(store, name="default", *, spec=IMAGE, classes=CLASSES, shift=0, model=None, files=None, **fields):
    fields = {"c0": 0.1, "calibrated": True, "expert": FittedExpert(kind="column", name="expert")} | fields
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        onnx.save(model or graph(spec, classes, shift), path)
        return Store(store).publish(name, path, Manifest(classes=classes, input=spec, **fields), files)


def encoded(image, kind="png", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def picture(confidence=0.9, expert_accuracy=0.9, label=0, size=(4, 4), kind="png"):
    return encoded(Image.new("RGB", size, (round(confidence * 250), round(expert_accuracy * 250), label)), kind)


def row(confidence=0.9, expert_accuracy=0.9, label=0):
    return {"features": {"confidence": confidence, "expert_accuracy": expert_accuracy, "class": label}}


EASY = picture(confidence=0.96)
HARD = picture(confidence=0.4)


TEAM = ("junior", "senior")


def publish_team(store, name="default", experts=TEAM, classes=CLASSES, dependence=None, **fields):
    """A row gives each class's probability and each expert's accuracy. An expert's mistakes are evenly spread."""
    names, k, j = (*classes, *experts), len(classes), len(experts)
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 17]>
        scores (float[N, {k + j}] input) => (float[N, {k}] probabilities, float[N] confidence, float[N] expert_accuracy,
                                             float[N] gain, float[N, {j}] skill, float[N, {j}, {k}] lean) {{
            widths = Constant<value=int64[2] {{{k}, {j}}}>()
            gaps = IsNaN(input)
            zero = Constant<value=float {{0}}>()
            filled = Where(gaps, zero, input)
            probabilities, accuracies = Split<axis=1>(filled, widths)
            confidence = ReduceMax<axes=[1], keepdims=0>(probabilities)
            first = Constant<value=int64 {{0}}>()
            expert_accuracy = Gather<axis=1>(accuracies, first)
            gain = Sub(expert_accuracy, confidence)
            one = Constant<value=float {{1}}>()
            others = Constant<value=float {{{k - 1}}}>()
            misses = Sub(one, accuracies)
            each = Div(misses, others)
            odds = Div(accuracies, each)
            skill = Log(odds)
            last = Constant<value=int64[1] {{2}}>()
            column = Unsqueeze(accuracies, last)
            zeros = Constant<value=float[{k}] {{{", ".join("0" * k)}}}>()
            lean = Mul(column, zeros)
        }}
    """)
    spec = RowSpec(features=tuple(Feature(name=each) for each in names))
    files = Channels(experts, np.zeros((j, k, k)), dependence).files()
    return publish(store, name, spec=spec, classes=classes, model=model, files=files, experts=experts, **fields)


def team_row(cat=0.6, dog=0.3, fox=0.1, **accuracies):
    return {"features": {"cat": cat, "dog": dog, "fox": fox} | (accuracies or {"junior": 0.85, "senior": 0.99})}


TEXT = TextSpec(max_tokens=8).with_files({TOKENIZER_FILE: tokenizer().to_str().encode()})


TICKET = RowSpec(
    features=(
        Feature(name="subject", is_text=True),
        Feature(name="body", is_text=True),
        Feature(name="amount"),
        Feature(name="opened", dates=Dates(first_day=20454, last_day=20600, order="day first")),
    ),
    text=TEXT,
)


def ticket(**features):
    """For `publish_text` with TICKET, which reads only the texts."""
    return {"features": {"subject": None, "body": "card", "amount": 50, "opened": "2026-03-04"} | features}


def publish_scores(store, name="default"):
    """The first two scores are read as the confidence and the expert's accuracy."""
    features = tuple(Feature(name=f"score:{each}") for each in CLASSES)
    return publish(store, name, spec=ScoreSpec(features=features, reading="probabilities"))


def publish_text(store, name="default", spec=TEXT, **fields):
    """Every text is a cat. One word is answered by the model, and four or more are deferred."""
    source = """
        <ir_version: 9, opset_import: ["" : 17]>
        scores (int32[N, WIDTH] input) => (float[N, 3] probabilities, float[N] confidence, float[N] expert_accuracy,
                                       float[N] gain)
        <int64 first = {0}, float three = {3}, float zero = {0}, float usual = {0.9}, int64[1] last = {1},
         float[3] weights = {1, 0, 0}> {
            values = Cast<to=1>(input)
            signed = Gather<axis=1>(values, first)
            count = Abs(signed)
            tokens = Max(count, three)
            confidence = Div(three, tokens)
            zeros = Mul(tokens, zero)
            expert_accuracy = Add(zeros, usual)
            gain = Sub(expert_accuracy, confidence)
            column = Unsqueeze(confidence, last)
            logits = Mul(column, weights)
            probabilities = Softmax<axis=1>(logits)
        }
    """
    model = onnx.parser.parse_model(source.replace("WIDTH", str(spec.shape[0])))
    return publish(store, name, spec=spec, model=model, **fields)
