"""A bundle's graph running in onnxruntime on a chosen device."""

import contextlib
import ctypes
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from model_store.errors import BundleError, DeviceError

Device = Literal["auto", "cpu", "cuda"]

INPUT = "input"
OUTPUTS = ("probabilities", "confidence", "expert_accuracy", "gain")
_CUDA = "CUDAExecutionProvider"


@dataclass(frozen=True)
class Scores:
    probabilities: NDArray[np.float32]
    confidence: NDArray[np.float32]
    expert_accuracy: NDArray[np.float32]
    gain: NDArray[np.float32]

    @property
    def labels(self) -> NDArray[np.intp]:
        labels: NDArray[np.intp] = self.probabilities.argmax(axis=1)
        return labels


class Runtime:
    """`threads=0` leaves the count to onnxruntime. `device` is where the graph really runs, and `device_reason` why."""

    def __init__(self, model: Path, device: Device = "auto", threads: int = 0) -> None:
        self.device: Literal["cpu", "cuda"] = "cpu"
        self.device_reason = "as asked"
        if device != "cpu":
            try:
                self._session = _cuda_session(model, threads)
                self.device = "cuda"
                self.device_reason = "as asked" if device == "cuda" else "CUDA works here"
                return
            except DeviceError as error:
                if device == "cuda":
                    raise DeviceError(f"--device cuda can't be used: {error}") from error
                self.device_reason = f"CUDA can't be used: {error}"
        try:
            self._session = _session(model, threads, "CPUExecutionProvider")
        except Exception as error:  # onnxruntime's errors share no base class.
            raise BundleError(f"onnxruntime can't load {model}: {error}") from error

    def score(self, batch: NDArray[Any]) -> Scores:
        return Scores(*self._session.run(OUTPUTS, {INPUT: batch}))


def _session(model: Path, threads: int, provider: str | tuple[str, dict[str, str]]) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Spinning threads burn a core while idle, and take it from the other workers.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # With fallback on, a failed CUDA call moves the session to the CPU without a word.
    return onnxruntime.InferenceSession(str(model), options, providers=[provider], enable_fallback=0)


def _cuda_session(model: Path, threads: int) -> onnxruntime.InferenceSession:
    if _CUDA not in onnxruntime.get_available_providers():
        raise DeviceError("this build of onnxruntime has no CUDA provider")
    # The GPU wheel lists CUDA on any machine. Asking for the driver first spares a CPU machine pages of errors.
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise DeviceError("no NVIDIA driver was found") from None
    with contextlib.redirect_stdout(io.StringIO()):  # It prints what it misses; the check below is what counts.
        onnxruntime.preload_dlls()
    advice = "the CUDA libraries come with `pip install 'deferral-service[gpu]'`"
    try:
        # TF32 would move scores away from the ones that were calibrated.
        session = _session(model, threads, (_CUDA, {"use_tf32": "0"}))
    except Exception as error:
        raise DeviceError(f"{str(error).strip()}; {advice}") from error
    if _CUDA not in session.get_providers():
        raise DeviceError(f"onnxruntime couldn't start its CUDA provider; {advice}")
    return session
