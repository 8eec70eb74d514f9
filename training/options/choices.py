"""The names that a fit's flags choose from, each with the place of its code."""

import pkgutil
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from training.gain.rules import GainRule
    from training.heads.head import Head
    from training.losses.loss import Loss
    from training.networks.built_in import Architecture

_Choice = TypeVar("_Choice")


class Choices(Mapping[str, _Choice]):
    """A table that imports a choice only when it is looked up, so that listing or checking names needs no torch.

    A place in the package is `MODULE:NAME`, `MODULE:CLASS()` for an instance, or `MODULE:` for the module itself.
    """

    def __init__(self, package: str, **places: str) -> None:
        self._package, self._places = package, places
        self._loaded: dict[str, _Choice] = {}

    def __getitem__(self, name: str) -> _Choice:
        if name not in self._loaded:
            place = self._places[name]
            found = pkgutil.resolve_name(f"{self._package}.{place.removesuffix('()')}")
            self._loaded[name] = found() if place.endswith("()") else found
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


LOSSES: "Choices[Loss]" = Choices(
    "training.losses",
    asm_plus="smoothed:SMOOTHED_ASM_PLUS",
    ce_plus="smoothed:SMOOTHED_CE_PLUS",
    ova_plus="smoothed:SMOOTHED_OVA_PLUS",
    asm="smoothed:SMOOTHED_ASM",
    ce="smoothed:SMOOTHED_CE",
    ova="smoothed:SMOOTHED_OVA",
    css="cost_sensitive:CostSensitiveSoftmax()",
    cs_ova="cost_sensitive:CostSensitiveOva()",
    sova="sova:Sova()",
    plain="plain:Plain()",
)

HEADS: "Choices[Head]" = Choices(
    "training.heads",
    linear="linear:Linear()",
    kernel="kernel:Kernel()",
    neighbours="neighbours:Neighbours()",
    means="means:Means()",
    ngrams="ngrams:Ngrams()",
    names="names:Names()",
    network="network:SmallNetwork()",
    trees="trees:Trees()",
)

RULES: "Choices[type[GainRule]]" = Choices(
    "training.gain",
    loss="rules:FromLoss",
    rejector="rules:Rejector",
    expert_confidence="rules:ExpertConfidence",
    chow="rules:Chow",
)

BUILT_IN: "Choices[Architecture]" = Choices(
    "training.networks",
    linear="built_in:LINEAR",
    mlp="built_in:MLP",
    resnet8="built_in:RESNET8",
    resnet18="built_in:RESNET18",
    wrn28="built_in:WRN28",
)

# Modules with `load(name, image_size)`.
SOURCES: Choices[ModuleType] = Choices(
    "training.networks", hf="hugging_face:", timm="timm_source:", torchvision="torchvision_source:"
)


def is_pretrained(reference: str) -> bool:
    source, _, name = reference.partition(":")
    return source in SOURCES and bool(name)
