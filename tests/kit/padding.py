"""Runs a graph on the CPU in the padded batches that CUDA uses, so that the padding is tested with no GPU."""

from onnxruntime import InferenceSession

from model_store.runtime import Runtime, Scores, output_names, session_options
from model_store.runtime.fixed_batches import FixedBatches


def padded_scorer(model, device="cpu", max_batch=32):
    """Returns a function like `Runtime.score`. On CUDA it is that function."""
    if device == "cuda":
        return Runtime(model, "cuda", max_batch=max_batch).score

    def new_session():
        return InferenceSession(str(model), session_options(), ["CPUExecutionProvider"])

    batches = FixedBatches(new_session, output_names, "cpu", max_batch)
    return lambda batch: Scores(**dict(zip(batches.outputs, batches.run(batch), strict=True)))
