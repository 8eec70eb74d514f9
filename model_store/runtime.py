"""A bundle's graph running in onnxruntime on a chosen device."""

import contextlib
import ctypes
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from model_store.errors import BundleError, DeviceError
from model_store.fixed_batches import FixedBatches

Device = Literal["auto", "cpu", "cuda"]

INPUT = "input"
OUTPUTS = ("probabilities", "confidence", "expert_accuracy", "gain")
_CPU = "CPUExecutionProvider"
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
    """`threads=0` leaves the count to onnxruntime. `device` is where the graph really runs, and `device_reason` why.

    On CUDA, batches run at a few fixed sizes, of which `max_batch` is the largest. `pad_on_cpu` does the same on the
    CPU, where it gains nothing, so that the code can be tested with no GPU.
    """

    def __init__(
        self, model: Path, device: Device = "auto", threads: int = 0, *, max_batch: int = 32, pad_on_cpu: bool = False
    ) -> None:
        if max_batch < 1:
            raise ValueError(f"max_batch must be at least 1, not {max_batch}")
        self.device: Literal["cpu", "cuda"] = "cpu"
        self.device_reason = "as asked"
        self._run: Callable[[NDArray[Any]], Sequence[NDArray[Any]]]
        if device != "cpu":
            try:
                self._run = _on_cuda(model, threads, max_batch).run
                self.device = "cuda"
                self.device_reason = "as asked" if device == "cuda" else "CUDA works here"
                return
            except DeviceError as error:
                if device == "cuda":
                    raise DeviceError(f"--device cuda can't be used: {error}") from error
                self.device_reason = f"CUDA can't be used: {error}"
        try:
            if pad_on_cpu:
                self._run = FixedBatches(lambda: _session(model, threads, _CPU), OUTPUTS, "cpu", max_batch).run
            else:
                session = _session(model, threads, _CPU)
                self._run = lambda batch: session.run(OUTPUTS, {INPUT: batch})
        except Exception as error:  # onnxruntime's errors share no base class.
            raise BundleError(f"onnxruntime can't load {model}: {error}") from error

    def score(self, batch: NDArray[Any]) -> Scores:
        """Takes any number of rows."""
        return Scores(*self._run(batch))


def cuda_driver_present() -> bool:
    """Loads the driver's library and calls nothing in it, so the process may still fork. CUDA may yet fail."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def session_options(threads: int = 0) -> onnxruntime.SessionOptions:
    """Training uses them too, so that it calibrates on the scores that will be served."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Its errors are raised too, and in a log they would quote inputs.
    # Spinning threads burn a core while idle, and take it from the other workers.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Without VNNI, x86's quickest int8 kernels overflow. This picks ones that don't, and take over twice as long.
    options.add_session_config_entry("session.x64quantprecision", "0" if _has_vnni() else "1")
    return options


@cache
def _has_vnni() -> bool:
    description = Path("/proc/cpuinfo")
    return description.exists() and "_vnni" in description.read_text()


def _session(model: Path, threads: int, provider: str | tuple[str, dict[str, str]]) -> onnxruntime.InferenceSession:
    options = session_options(threads)
    # With fallback on, a failed CUDA call moves the session to the CPU without a word.
    return onnxruntime.InferenceSession(str(model), options, providers=[provider], enable_fallback=0)


def _on_cuda(model: Path, threads: int, max_batch: int) -> FixedBatches:
    if _CUDA not in onnxruntime.get_available_providers():
        raise DeviceError("this build of onnxruntime has no CUDA provider")
    # The GPU wheel lists CUDA on any machine. Asking for the driver first spares a CPU machine pages of errors.
    if not cuda_driver_present():
        raise DeviceError("no NVIDIA driver was found")
    with contextlib.redirect_stdout(io.StringIO()):  # It prints what it misses; the checks below are what counts.
        onnxruntime.preload_dlls()
    try:
        return FixedBatches(lambda: _cuda_session(model, threads), OUTPUTS, "cuda", max_batch)
    except DeviceError:
        raise
    except Exception as error:  # A missing cuDNN, or a full card, shows only in the first run.
        raise DeviceError(f"the first batches of up to {max_batch} rows failed: {str(error).strip()}") from error


def _cuda_session(model: Path, threads: int) -> onnxruntime.InferenceSession:
    advice = "the CUDA libraries come with the gpu extra: `pip install '.[gpu]'`"
    options = {
        "use_tf32": "0",  # TF32 would move scores away from the ones that were calibrated.
        "arena_extend_strategy": "kSameAsRequested",  # Several sessions share the card, and none grows once warm.
    }
    try:
        session = _session(model, threads, (_CUDA, options))
    except Exception as error:
        raise DeviceError(f"{str(error).strip()}; {advice}") from error
    if _CUDA not in session.get_providers():
        raise DeviceError(f"onnxruntime couldn't start its CUDA provider; {advice}")
    return session
