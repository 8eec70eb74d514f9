"""The feed of pixels to a classifier, in its own layout and scale."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from model_store.errors import DeferralError
from model_store.inputs import ImageSpec, InputSpec, RawInput
from training.networks.onnx_base.file import FLOATS, OnnxFile, Tensors, cpu_session, running
from training.networks.onnx_graphs import GraphBuilder
from training.options.base import BaseOptions

_LUMA = np.array((0.299, 0.587, 0.114), np.float32)[:, None]
_GENERATED = 16


class ImageFeed:
    """The `Feed` for images."""

    checked_rows = 64

    def __init__(self, file: OnnxFile, options: BaseOptions, image_size: int | None) -> None:
        self._file, self._input = file, file.inputs[0]
        if self._input.type not in (*FLOATS, TensorProto.UINT8):
            raise DeferralError(f"{file.path} must take floats or uint8 pixels, not {self._input.dtype}")
        self._axis, self._channels = self._layout(image_size)
        height, width = self._sides(self._axis, image_size)
        if image_size and (height, width) != (image_size, image_size) and all(self._fixed_sides(self._axis)):
            raise DeferralError(f"{file.path} takes only {width}×{height} images, so leave out --image-size")
        if options.base_resize and options.base_resize < min(height, width):
            raise DeferralError(f"--base-resize must be at least the {min(height, width)} px that are cut out")
        self._spec = ImageSpec(height=height, width=width, short_side=options.base_resize, interpolation="bilinear")
        self._scaling = self._steps(options)

    def spec(self, data_spec: InputSpec | None) -> InputSpec:
        if data_spec and data_spec.kind != self._spec.kind:
            raise DeferralError(f"{self._file.path} takes images, but the data holds {data_spec.kind}s")
        return self._spec

    def connect(self, add: GraphBuilder, x: str, theirs: onnx.GraphProto) -> None:
        x = add("Cast", x, to=TensorProto.FLOAT)
        if self._channels == 1:
            x = add("Round", add("MatMul", x, _LUMA))
        for operator, values in self._scaling:
            x = add(operator, x, values)
        if self._axis == 1:
            x = add("Transpose", x, perm=[0, 3, 1, 2])
        add.nodes.append(helper.make_node("Identity", [add("Cast", x, to=self._input.type)], [theirs.input[0].name]))

    def generated(self, spec: InputSpec, random: np.random.Generator) -> NDArray[Any]:
        # Plain noise is all one grey to a network, so each image gets a tint.
        tints = random.integers(192, size=(_GENERATED, 1, 1, 3))
        return np.asarray(tints + random.integers(64, size=(_GENERATED, *spec.shape)), spec.dtype)

    def for_original(self, spec: InputSpec, encoded: NDArray[Any], raw: RawInput | None) -> Tensors:
        x = encoded[None].astype(np.float32)
        if self._channels == 1:
            x = np.round(x @ _LUMA)
        for operator, values in self._scaling:
            x = x - values if operator == "Sub" else x / values
        return {self._input.name: np.moveaxis(x, 3, self._axis).astype(self._input.dtype, order="C")}

    def _layout(self, image_size: int | None) -> tuple[int, int]:
        """Returns the channels' axis and number. Where the file leaves those open, only running it can tell."""
        shape = self._input.shape
        layouts = [(axis, count) for axis in (1, 3) for count in (1, 3) if shape[axis] == count]
        if not layouts:
            for axis in (axis for axis in (1, 3) if shape[axis] is None):
                layouts += [(axis, count) for count in (3, 1) if self._runs(axis, count, image_size)][:1]
        if len(layouts) != 1:
            raise DeferralError(
                f"can't tell which axis of the input of {self._file.path}, {shape}, holds 1 or 3 channels;"
                " export it with that size fixed, or check --image-size"
            )
        return layouts[0]

    def _runs(self, axis: int, channels: int, image_size: int | None) -> bool:
        image = np.zeros((1, *self._sides(axis, image_size), channels), self._input.dtype)
        with running(self._file.path):
            session = cpu_session(self._file.model)
        try:
            session.run(None, {self._input.name: np.ascontiguousarray(np.moveaxis(image, 3, axis))})
        except Exception:  # onnxruntime's errors share no base class.
            return False
        return True

    def _fixed_sides(self, axis: int) -> tuple[int | None, ...]:
        return self._input.shape[2:] if axis == 1 else self._input.shape[1:3]

    def _sides(self, axis: int, image_size: int | None) -> tuple[int, int]:
        height, width = (side or image_size for side in self._fixed_sides(axis))
        if height is None or width is None:
            raise DeferralError(f"{self._file.path} takes images of any size; choose one with --image-size")
        return height, width

    def _steps(self, options: BaseOptions) -> list[tuple[str, NDArray[np.float32]]]:
        if self._input.type == TensorProto.UINT8:
            if options.base_scale or options.base_mean or options.base_std:
                raise DeferralError(
                    f"{self._file.path} takes uint8 pixels, so leave out --base-scale, --base-mean and --base-std"
                )
            return []
        steps = [] if options.base_scale == 255 else [("Div", np.array(255, np.float32))]
        for operator, flag, values in [("Sub", "mean", options.base_mean), ("Div", "std", options.base_std)]:
            if values:
                if len(values) not in (1, self._channels):
                    raise DeferralError(f"--base-{flag} takes one value, or one for each of {self._channels} channels")
                steps.append((operator, np.array(values, np.float32)))
        return steps
