"""Fits each model with the real command. torch is imported only here, in the process that runs these checks."""

import contextlib
import io
import time
from collections.abc import Iterator

from benchmarks.gpu.findings import Finding, failure, judged, skipped
from benchmarks.gpu.plan import Model, Plan
from model_store.errors import DeferralError
from tests.kit.language_models import messages, save_model, save_table

# Guessing gets a tenth of the digits and a third of the messages.
_LEAST_ACCURACY = 0.5


def checks(plan: Plan) -> Iterator[Finding]:
    import transformers

    from training.trainer.device import chosen_device

    device, reason = chosen_device(plan.device)
    yield Finding("Device", "passed", f"{device}: {reason}")
    transformers.logging.disable_progress_bar()
    encoder = save_model(plan.folder / "encoder", **plan.size.encoder)
    # The answers as the labels, since some are wrong, and a model of those is never certain.
    rows = [(text, answer, label) for text, label, answer in messages(400)]
    table = save_table(plan.folder / "messages.csv", rows)
    flags = {
        "image": ["--data", "digits", *plan.size.image_flags.split()],
        "text": ["--data", table, "--arch", encoder, *plan.size.text_flags.split()],
    }
    for model in plan.size.models:
        try:
            yield from _fit(plan, model, flags[model.kind])
        except Exception as error:
            yield failure(f"{model}: fit", error)


def _fit(plan: Plan, model: Model, flags: list[str]) -> Iterator[Finding]:
    from training import fit

    places = ["--store", str(plan.store.root), "--name", model.name, "--device", plan.device]
    started = time.monotonic()
    with _first_training_layer() as seen, contextlib.redirect_stdout(io.StringIO()):
        try:
            fit.main([*flags, *places, "--precision", model.precision])
        except SystemExit as refusal:
            if refusal.code == 130:
                raise KeyboardInterrupt from None
            raise DeferralError(refusal.code) from None
    accuracy = plan.bundle(model).manifest.held_out.model_accuracy
    detail = f"{accuracy:.1%} right on the test rows, in {time.monotonic() - started:.0f} s"
    yield judged(f"{model}: fit", accuracy > _LEAST_ACCURACY, detail)
    device, dtype = seen
    check, detail = f"{model}: mixed precision", f"it trained on {device} in {dtype}"
    if plan.device == "cpu":
        yield skipped(check, f"it is for CUDA alone; {detail}")
    else:
        yield judged(check, device == "cuda" and dtype in ("bfloat16", "float16"), detail)


@contextlib.contextmanager
def _first_training_layer() -> Iterator[list[str]]:
    """The list gets the device and the type of its output."""
    import torch

    def watch(layer: torch.nn.Module, _: object, output: torch.Tensor) -> None:
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d) and layer.training and output.requires_grad:
            seen.extend([output.device.type, str(output.dtype).removeprefix("torch.")])
            hook.remove()  # The export would trace it.

    seen: list[str] = []
    with torch.nn.modules.module.register_module_forward_hook(watch) as hook:
        yield seen
