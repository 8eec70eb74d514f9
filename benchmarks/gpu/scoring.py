"""Whether a graph gives the CPU's scores on the card, and whether all of it runs there."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from benchmarks.gpu.findings import Finding, judged, skipped
from benchmarks.gpu.plan import Model, Plan
from benchmarks.serving.load import encoded
from model_store.inputs import Tensor
from model_store.runtime import INPUT, Runtime, Scores, session_options

_ROWS_PROFILED = 32


def checks(plan: Plan, model: Model) -> Iterator[Finding]:
    bundle = plan.bundle(model)
    batch = encoded(bundle.manifest.input, model.varied_bodies())
    on_cpu, runtime = Runtime(bundle.model_path, "cpu"), Runtime(bundle.model_path, plan.device)
    # Out of order, so that what one run leaves in a buffer would show in the next.
    parts = [batch, batch[-1:], batch[:16], batch[3:6], batch[::-1]]
    worst = float(np.max([difference(runtime.score(part), on_cpu.score(part)) for part in parts]))
    yield judged(f"{model}: scores", worst <= model.tolerance, f"at most {worst:.1g} from the CPU's")

    nodes = _profile(bundle.model_path, plan, batch[:_ROWS_PROFILED])
    fallen = Counter(node["op_name"] for node in fell_back(nodes, _ROWS_PROFILED))
    if plan.device == "cpu":
        yield skipped(f"{model}: placement", f"there is no card; {fallen.total()} of {len(nodes)} nodes would need one")
    elif fallen:
        named = ", ".join(f"{count} {operator}" for operator, count in fallen.most_common())
        yield Finding(f"{model}: placement", "failed", f"on the CPU: {named}")
    else:
        on_card = sum(node["provider"] == "CUDAExecutionProvider" for node in nodes)
        detail = f"{on_card} nodes ran on the card, and {len(nodes) - on_card} worked out shapes on the CPU"
        yield judged(f"{model}: placement", on_card > 0, detail)


def difference(found: Scores, expected: Scores) -> float:
    """Relative for values over 1, as an expert's skill may be. NaN stays NaN."""
    pairs = [pair for pair in zip(astuple(found), astuple(expected), strict=True) if pair[1] is not None]
    return float(np.max([np.max(np.abs(ours - theirs) / np.maximum(1, np.abs(theirs))) for ours, theirs in pairs]))


def fell_back(nodes: Iterable[dict[str, Any]], rows: int) -> Iterator[dict[str, Any]]:
    """onnxruntime works out shapes on the CPU on purpose. Those are a few numbers, and data has one for each row."""
    for node in nodes:
        tensors = node["output_type_shape"] + (node["input_type_shape"] if node["op_name"] != "Shape" else [])
        sizes = [math.prod(shape) for tensor in tensors for shape in tensor.values()]
        if node["provider"] == "CPUExecutionProvider" and max(sizes, default=0) >= rows:
            yield node


def _profile(graph: Path, plan: Plan, batch: Tensor) -> list[dict[str, Any]]:
    """What really ran, after every fusion."""
    options = session_options()
    options.enable_profiling, options.profile_file_prefix = True, str(plan.folder / "profile")
    provider = f"{plan.device.upper()}ExecutionProvider"
    session = onnxruntime.InferenceSession(str(graph), options, [provider], enable_fallback=0)
    session.run(None, {INPUT: batch})
    events = json.loads(Path(session.end_profiling()).read_text())
    return [event["args"] for event in events if event["cat"] == "Node" and "provider" in event["args"]]
