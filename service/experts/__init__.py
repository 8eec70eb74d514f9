"""Who deferrals go to. A new kind is one file here, and one case in `open_expert`."""

from collections.abc import Mapping

from model_store.bundle import Bundle
from model_store.errors import DeferralError
from service.decoding import Decoder
from service.experts.http import HttpExpert
from service.experts.model import ModelExpert
from service.experts.none import NoExpert
from service.experts.protocol import Expert
from service.experts.queue import QueueExpert
from service.settings import Settings


def open_expert(settings: Settings, bundles: Mapping[str, Bundle], decoder: Decoder) -> Expert:
    served = bundles[settings.model]
    match settings.expert.split(":", 1):
        case ["queue"]:
            return QueueExpert()
        case ["none"]:
            return NoExpert()
        case ["model", reference]:
            return ModelExpert(reference, bundles[reference], served, decoder, settings)
        case ["http" | "https", _]:
            return HttpExpert(served, settings)
    raise DeferralError("--expert must be queue, none, model:NAME, or a URL that starts with http:// or https://")


def mismatch_warning(expert: Expert, served: Bundle) -> str | None:
    """A gain says how much better one particular expert is, so it misleads about any other."""
    fitted = served.manifest.expert
    if fitted.kind == "none":
        return f"{served.reference} was fitted against no expert, so its gain takes the expert to be always right"
    if isinstance(expert, ModelExpert):
        bundle = expert.following.scorer.bundle
        same = (fitted.kind, fitted.name, fitted.version) == ("model", bundle.name, bundle.version)
        serving = f"model:{bundle.reference}"
    else:
        # Behind a URL or the caller may well be the very expert that was fitted against; the queue is always people.
        same = expert.kind != "queue" or fitted.kind == "column"
        serving = "the review queue"
    if same:
        return None
    was = f"model:{fitted.name}@{fitted.version}" if fitted.kind == "model" else f"{fitted.name} ({fitted.kind})"
    was = f"a simulated expert, {fitted.name}" if fitted.simulated else was
    return f"{served.reference} learnt its gain against {was}, but defers to {serving}; refit on this expert's answers"
