"""Who deferrals go to. A new kind is one file here, and one line in `KINDS`."""

from collections.abc import Sequence

from model_store.bundle import Bundle
from service.experts.llm import LlmExpert
from service.experts.model import ModelExpert
from service.experts.none import NoExpert
from service.experts.protocol import Expert
from service.experts.queue import QueueExpert
from service.experts.url import UrlExpert
from service.models.promotions import ServedModel

KINDS: dict[str, type[Expert]] = {
    "queue": QueueExpert,
    "none": NoExpert,
    "model": ModelExpert,
    "url": UrlExpert,
    "llm": LlmExpert,
}


def warnings(model: ServedModel, experts: Sequence[Expert]) -> list[str]:
    """Returns all that an operator should know about how the model and its experts suit each other."""
    # In a team, the names have already shown who is who.
    alone = len(experts) == 1 and len(model.bundle.manifest.experts) <= 1
    found = [_mismatch(experts[0], model.bundle) if alone else None, model.warning, model.costs_warning]
    found += [expert.warning for expert in experts]
    found += [f"{model.bundle.reference}: {caution}" for caution in model.bundle.manifest.cautions]
    return [warning for warning in [*found, *(each.warning for expert in experts for each in expert.models)] if warning]


def _mismatch(expert: Expert, served: Bundle) -> str | None:
    """Warns of an expert that the bundle wasn't fitted against, since a gain misleads about any other."""
    fitted = served.manifest.expert
    if served.manifest.task or served.manifest.is_blank:  # These learn from the very expert that they defer to.
        return None
    if fitted.kind == "none":
        return f"{served.reference} was fitted against no expert, so its gain takes the expert to be always right"
    if (serving := expert.unlike(fitted)) is None:
        return None
    was = f"model:{fitted.name}@{fitted.version}" if fitted.kind == "model" else f"{fitted.name} ({fitted.kind})"
    was = f"a simulated expert, {fitted.name}" if fitted.simulated else was
    return f"{served.reference} learnt its gain against {was}, but defers to {serving}; refit on this expert's answers"
