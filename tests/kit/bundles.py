"""Tiny bundles whose scores a test can choose through the input, with no training.

An image's red is the confidence and its green the expert's accuracy, both over 250; its blue is the class.
A row has the same three as features.
"""

import io
import tempfile
from pathlib import Path

import onnx
import onnx.parser
from PIL import Image

from model_store.inputs import Feature, ImageSpec, RowSpec
from model_store.manifest import FittedExpert, Manifest
from model_store.store import Store

CLASSES = ("cat", "dog", "fox")
IMAGE = ImageSpec(height=4, width=4)
ROW = RowSpec(features=tuple(Feature(name=name) for name in ("confidence", "expert_accuracy", "class")))

_FROM_IMAGE = """
    pixels = Cast<to=1>(input)
    means = ReduceMean<axes=[1, 2], keepdims=0>(pixels)
    scale = Constant<value=float[3] {250, 250, 1}>()
    values = Div(means, scale)
"""


def graph(spec, classes, shift=0):
    """`shift` moves every label on by that many classes."""
    image = spec.kind == "image"
    positions = ", ".join(str((index - shift) % len(classes)) for index in range(len(classes)))
    return onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 17]>
        scores ({f"uint8[N, {spec.height}, {spec.width}, 3]" if image else "float[N, 3]"} input)
            => (float[N, {len(classes)}] probabilities, float[N] confidence, float[N] expert_accuracy, float[N] gain) {{
            {_FROM_IMAGE if image else "values = Identity(input)"}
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


def publish(store, name="default", *, spec=IMAGE, classes=CLASSES, shift=0, model=None, **fields):
    fields = {"c0": 0.1, "calibrated": True, "expert": FittedExpert(kind="column", name="expert")} | fields
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        onnx.save(model or graph(spec, classes, shift), path)
        return Store(store).publish(name, path, Manifest(classes=classes, input=spec, **fields))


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
