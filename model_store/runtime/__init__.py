"""A bundle's graph running in onnxruntime on a chosen device."""

import contextlib
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from model_store.errors import BundleError, DeviceError
from model_store.rule.channels import Beliefs
from model_store.runtime import cuda
from model_store.runtime.fixed_batches import FixedBatches
from model_store.runtime.text_batches import by_length, token_step

Device = Literal["auto", "cpu", "cuda"]
Stage = Literal["first", "full"]

INPUT = "input"
OUTPUTS = ("probabilities", "confidence", "expert_accuracy", "gain")
# A bundle with channels has these too.
CHANNEL_OUTPUTS = ("skill", "lean")
# The classifier's scores before calibration, which are what a rule of the user's own is about.
OWN_OUTPUT = "own_probabilities"
# How far an input is from the rows that were fitted on. Not every fit can tell.
UNFAMILIARITY_OUTPUT = "unfamiliarity"
# A graph with a first stage tells which inputs need its full network. The optional input overrides that choice.
PASSED_OUTPUT, LEAST_MARGIN_INPUT = "passed", "least_margin"
# In the metadata of such a graph, if padding neither slows its first stage nor changes what that gives.
MIXES_LENGTHS = "first_stage_mixes_lengths"
_FORCING_MARGINS = np.array([[-np.inf], [np.inf]], np.float32)  # They pass on no input, and every one.
_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
# CUDA's provider hands these to the CPU, with a copy each way, or runs the layers between them in floats.
_CPU_OPERATORS = {
    "is int8": re.compile("Quantize|Integer|QLinear"),
    # A transformer beside the trees gains more from the card than those copies cost.
    "has trees": re.compile("^(?!.*LayerNormalization).*TreeEnsemble"),
}

_Run = Callable[[NDArray[Any]], Sequence[NDArray[Any]]]


@dataclass(frozen=True)
class Scores:
    """The graph's outputs for a batch, with a row for each input."""

    probabilities: NDArray[np.float32]
    confidence: NDArray[np.float32]
    expert_accuracy: NDArray[np.float32]
    gain: NDArray[np.float32]
    skill: NDArray[np.float32] | None = None
    lean: NDArray[np.float32] | None = None
    own_probabilities: NDArray[np.float32] | None = None  # None where `probabilities` are those.
    unfamiliarity: NDArray[np.float32] | None = None
    passed: NDArray[np.bool_] | None = None  # Whether a first stage passes the input on to the full network.

    @property
    def unfamiliar(self) -> NDArray[np.bool_]:
        """Whether each input is unlike the rows that were fitted on. None is, if the graph doesn't tell."""
        return np.zeros(len(self.gain), bool) if self.unfamiliarity is None else self.unfamiliarity > 1

    @property
    def beliefs(self) -> Beliefs | None:
        return None if self.skill is None or self.lean is None else Beliefs(self.probabilities, self.skill, self.lean)

    @property
    def labels(self) -> NDArray[np.intp]:
        labels: NDArray[np.intp] = self.probabilities.argmax(axis=1)
        return labels


class Runtime:
    """A loaded graph that scores batches. `device` is where it really runs, and `device_reason` says why.

    `threads=0` leaves the count to onnxruntime. On CUDA, batches run at a few fixed shapes, of at most `max_batch`
    rows.
    """

    def __init__(self, model: Path, device: Device = "auto", threads: int = 0, *, max_batch: int = 32) -> None:
        if max_batch < 1:
            raise ValueError(f"max_batch must be at least 1, not {max_batch}")
        self.device: Literal["cpu", "cuda"] = "cpu"
        self.device_reason = "as asked"
        self.token_step = 1
        self._run: _Run
        self._stages: dict[Stage | None, _Run] = {}
        if device != "cpu":
            try:
                card = _usable_card()
                if device == "auto" and (reason := _reason_for_cpu(model)):
                    raise DeviceError(f"the graph {reason}, which onnxruntime runs on the CPU")
                batches = _on_cuda(model, threads, max_batch, card)
                self._outputs, self._run = batches.outputs, batches.run
                self.device = "cuda"
                self.device_reason = "as asked" if device == "cuda" else f"CUDA works on the {card}"
                return
            except DeviceError as error:
                if device == "cuda":
                    raise DeviceError(f"--device cuda can't be used: {error}") from error
                self.device_reason = f"CUDA can't be used: {error}"
        try:
            session = _session(model, threads, _CPU)
        except Exception as error:  # onnxruntime's errors share no base class.
            raise BundleError(f"onnxruntime can't load {model}: {error}") from error
        outputs = self._outputs = output_names(session)
        self.token_step = step = token_step(session)

        def run_with(**overrides: NDArray[Any]) -> _Run:
            return lambda batch: session.run(outputs, {INPUT: batch, **overrides})

        self._run = partial(by_length, run_with(), step)
        if PASSED_OUTPUT in outputs:
            first, full = (run_with(**{LEAST_MARGIN_INPUT: each}) for each in _FORCING_MARGINS)
            self._stages = {"first": partial(by_length, first, step), "full": partial(by_length, full, step)}
            if MIXES_LENGTHS in session.get_modelmeta().custom_metadata_map:
                self._stages["first"] = first

    @property
    def runs_stages_apart(self) -> bool:
        return bool(self._stages)

    def score(self, batch: NDArray[Any], stage: Stage | None = None) -> Scores:
        """Returns the scores of an encoded batch, which may have any number of rows.

        If it `runs_stages_apart`, a `stage` answers all the rows, whether or not they are `passed`.
        """
        return Scores(**dict(zip(self._outputs, self._stages.get(stage, self._run)(batch), strict=True)))


def session_options(threads: int = 0, *, on_cpu: bool = True) -> onnxruntime.SessionOptions:
    """Returns a session's options. Training uses them too, so that it calibrates on the scores that are served."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Its errors are raised too, and in a log they would quote inputs.
    # Spinning threads burn a core while idle, and take it from the other workers.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Without VNNI, x86's quickest int8 kernels overflow on weights of eight bits. This gives those slower ones.
    options.add_session_config_entry("session.x64quantprecision", "0" if _has_vnni() else "1")
    if on_cpu:  # There the fused operator is slower than the two that it replaces.
        options.add_session_config_entry("optimization.disable_specified_optimizers", "SkipLayerNormFusion")
    return options


@cache
def _has_vnni() -> bool:
    description = Path("/proc/cpuinfo")
    return description.exists() and "_vnni" in description.read_text()


def output_names(session: onnxruntime.InferenceSession) -> Sequence[str]:
    """Returns the names of the graph's outputs that are fields of `Scores`."""
    declared = {output.name for output in session.get_outputs()}
    channels = (*CHANNEL_OUTPUTS, OWN_OUTPUT) if declared.issuperset(CHANNEL_OUTPUTS) else ()
    return OUTPUTS + tuple(name for name in (*channels, UNFAMILIARITY_OUTPUT, PASSED_OUTPUT) if name in declared)


def _session(model: Path, threads: int, provider: str | tuple[str, dict[str, str]]) -> onnxruntime.InferenceSession:
    options = session_options(threads, on_cpu=provider == _CPU)
    # With fallback on, a failed CUDA call moves the session to the CPU without a word.
    return onnxruntime.InferenceSession(str(model), options, providers=[provider], enable_fallback=0)


def _reason_for_cpu(model: Path) -> str | None:
    """Returns what in the graph CUDA can't run, if anything. A manifest can't say so for a user's own classifier."""
    options = session_options(1)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # The one way to list the nodes without the onnx package, which a server lacks.
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    try:
        session = onnxruntime.InferenceSession(str(model), options, [_CPU])
        parts = session.get_provider_graph_assignment_info()
        operators = " ".join(node.op_type for part in parts for node in part.get_nodes())
    except Exception:  # If no session can load it, the next one says why.
        return None
    return next((reason for reason, pattern in _CPU_OPERATORS.items() if pattern.search(operators)), None)


def _usable_card() -> str:
    if _CUDA not in onnxruntime.get_available_providers():
        raise DeviceError("this build of onnxruntime has no CUDA provider")
    # The GPU wheel lists CUDA on any machine. Asking the driver first spares a CPU machine pages of errors.
    return cuda.usable_card("onnxruntime", onnxruntime.cuda_version or "0")


def _on_cuda(model: Path, threads: int, max_batch: int, card: str) -> FixedBatches:
    with contextlib.redirect_stdout(io.StringIO()):  # It prints what it misses; the checks below are what counts.
        onnxruntime.preload_dlls()
    try:
        return FixedBatches(lambda: _cuda_session(model, threads, card), output_names, "cuda", max_batch)
    except DeviceError:
        raise
    except Exception as error:  # A missing cuDNN or kernel, or a full card, shows only in the first run.
        cause = cuda.explained(error, "onnxruntime", card)
        raise DeviceError(f"the first batches of up to {max_batch} rows failed: {cause}") from error


def _cuda_session(model: Path, threads: int, card: str) -> onnxruntime.InferenceSession:
    options = {
        "use_tf32": "0",  # TF32 would move scores away from the ones that were calibrated.
        "arena_extend_strategy": "kSameAsRequested",  # Several sessions share the card, and none grows once warm.
    }
    advice = "the CUDA libraries come with the gpu extra: `pip install '.[gpu]'`"
    try:
        session = _session(model, threads, (_CUDA, options))
    except Exception as error:
        raise DeviceError(f"{cuda.explained(error, 'onnxruntime', card)}; {advice}") from error
    if _CUDA not in session.get_providers():
        raise DeviceError(f"onnxruntime couldn't start its CUDA provider; {advice}")
    return session
