"""What an experiment runs over, and the fit that each of its cells stands for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

from model_store.errors import DeferralError
from model_store.flags import flag
from model_store.runtime import Device
from training.config import FitConfig
from training.options.choices import LOSSES
from training.options.data import DataOptions

_FROZEN = {"arch": "timm:resnet18.a1_in1k", "image_size": 128}
_CIFAR_HELP = "a table or class folders (default: torchvision's download)"


class ExperimentSetting(NamedTuple):
    """A data set and an expert that an experiment runs on."""

    title: str
    data: Literal["cifar10", "cifar100", "cifar10h"]
    expert: str
    costs: tuple[float, ...] = (0.1, 0.2, 0.3, 0.4)
    augment: bool | None = None  # None leaves it to the preset.


SETTINGS = {
    "cifar100-94": ExperimentSetting("CIFAR-100", "cifar100", "specialist:50:0.94"),
    "cifar100-75": ExperimentSetting("CIFAR-100", "cifar100", "specialist:50:0.75"),
    "cifar10-augmented": ExperimentSetting("CIFAR-10, augmented", "cifar10", "specialist:5:0.94", augment=True),
    "cifar10-unaugmented": ExperimentSetting("CIFAR-10, unaugmented", "cifar10", "specialist:5:0.94", augment=False),
    "cifar10": ExperimentSetting("CIFAR-10", "cifar10", "specialist:5:0.94"),
    "cifar10h": ExperimentSetting("CIFAR-10H", "cifar10h", "column", (0.02, 0.05, 0.1, 0.2, 0.3)),
}


class Grid(BaseModel):
    """An experiment's options, named as its flags are. What is empty or None is left to the experiment or preset."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    output: Path = flag(Path("results"), "the folder for finished runs and figures")
    device: Device = flag("auto", "where it trains; auto uses CUDA if it can")

    settings: tuple[str, ...] = flag(
        (),
        f"data and expert: {', '.join(SETTINGS)}",
        "NAME",
        section="the grid (default: all that the experiment has)",
        choices=SETTINGS,
    )
    losses: tuple[str, ...] = flag((), "the losses to train with", "LOSS", choices=LOSSES)
    costs: tuple[Annotated[float, Field(ge=0, lt=1)], ...] = flag((), "the costs of a consultation to try", "C0")
    seeds: PositiveInt = flag(3, "run seeds 0 to N-1", "N")

    cifar10: str = flag("cifar10", _CIFAR_HELP, "PATH", section="the data")
    cifar100: str = flag("cifar100", _CIFAR_HELP, "PATH")
    cifar10h: str | None = flag(None, "a table of CIFAR-10's test images with people's answers", "PATH")
    expert: str | None = flag(None, "in place of the setting's expert: column or specialist:CLASSES:ACCURACY")

    preset: Literal["cpu", "gpu"] = flag(
        "cpu", "cpu (the default): a frozen resnet18 at 128 px; gpu: from scratch", section="the network"
    )
    fine_tune: bool = flag(False, "with the cpu preset, train the backbone too")
    arch: str | None = flag(None, "in place of the preset's network")
    expert_arch: str | None = flag(None, "in place of the larger network of the adaptive experiment", "ARCH")
    image_size: int | None = flag(None, "in place of the preset's image size", "N", ge=1, le=2048)
    epochs: PositiveInt | None = flag(None, "in place of the preset's number of epochs", "N")

    @model_validator(mode="after")
    def _check_fine_tune(self) -> Self:
        if self.fine_tune and self.preset == "gpu":
            raise DeferralError("--fine-tune is for the cpu preset; the gpu preset always trains the whole network")
        return self

    @property
    def frozen(self) -> bool:
        return self.preset == "cpu" and not self.fine_tune

    def chosen_settings(self, usual: Sequence[str]) -> dict[str, ExperimentSetting]:
        """Returns the settings that were asked for, or else those of `usual` that can run."""
        obstacles = {name: self._obstacle(SETTINGS[name]) for name in self.settings or usual}
        for name, obstacle in obstacles.items():
            if obstacle and self.settings:
                raise DeferralError(f"{name} can't run: {obstacle}")
            if obstacle:
                print(f"Leaving out {name}: {obstacle}.")
        runnable = {name: SETTINGS[name] for name, obstacle in obstacles.items() if not obstacle}
        return {name: setting._replace(expert=self.expert or setting.expert) for name, setting in runnable.items()}

    def chosen_losses(self, usual: Sequence[str]) -> list[str]:
        if unknown := [loss for loss in self.losses if loss not in usual]:
            raise DeferralError(f"this experiment doesn't train {', '.join(unknown)}; choose from {', '.join(usual)}")
        return [loss for loss in usual if loss in self.losses or not self.losses]

    def chosen_costs(self, usual: Sequence[float]) -> list[float]:
        return sorted(set(self.costs or usual))

    def config(self, setting: ExperimentSetting, seed: int, recipe: str | None = None, **method: Any) -> FitConfig:
        """Returns one cell's config. `recipe` is the trainer's preset for a fit from scratch, by default Liu's."""
        recipe = recipe or ("liu-cifar100" if setting.data == "cifar100" else "liu-cifar10")
        network: dict[str, Any] = {"preset": recipe} if self.preset == "gpu" else _FROZEN | {"freeze": self.frozen}
        given = self.model_dump(include={"arch", "image_size", "epochs", "device"}, exclude_none=True)
        data = DataOptions(data=getattr(self, setting.data), seed=seed)
        shared = {"data": data, "expert": setting.expert, "augment": setting.augment, "seed": seed}
        return FitConfig(**(network | given | shared | method))

    def _obstacle(self, setting: ExperimentSetting) -> str | None:
        if getattr(self, setting.data) is None:
            return f"its table is missing; name it with --{setting.data}"
        if setting.augment and self.frozen:
            return "a frozen backbone can't learn from augmented images; use --preset gpu or --fine-tune"
        return None
