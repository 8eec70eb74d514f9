"""Everything that decides what a fit produces, checked before any work starts."""

from typing import Literal, Self

from pydantic import Field, JsonValue, model_validator

from model_store.errors import DeferralError
from model_store.manifest import Precision
from model_store.runtime import Device
from training.data import DataOptions
from training.expert_choice import check_choice
from training.losses import LOSSES
from training.networks import BUILT_IN, is_pretrained
from training.networks.own.options import BaseOptions, is_onnx
from training.rules import RULES
from training.trainer.options import TrainerOptions
from training.trainer.presets import PRESETS


class FitConfig(TrainerOptions, BaseOptions):
    """Fields are named as the flags are. None means a default that depends on the others; see the properties."""

    data: DataOptions | None = DataOptions()  # None only with a base, which is then wrapped as it is.
    expert: str = "column"
    base: str | None = None
    arch: str | None = None
    freeze: bool = False
    image_size: int | None = Field(None, ge=1, le=2048)
    loss: str | None = None
    c0: float = Field(0.1, ge=0)
    train_c0: float | None = Field(None, ge=0, lt=1)
    rule: str | None = None
    calibration: Literal["holdout", "none"] | None = None
    precision: Precision = "fp32"
    max_accuracy_loss: float = Field(2, ge=0, le=100)  # In points.
    seed: int = Field(0, ge=0, lt=2**32)
    device: Device = "auto"

    @property
    def arch_name(self) -> str:
        if not self.arch and self.preset and (arch := PRESETS[self.preset].arch):
            return arch
        # A better network gets nearly all of these right, which leaves a first fit nothing to defer.
        return self.arch or ("linear" if self.data and {"digits", "synthetic"} & {*self.data.sources} else "resnet8")

    def for_rows(self) -> Self:
        """The config once the data has turned out to be rows of features."""
        if self.image_size:
            raise DeferralError("--image-size is for images, and the data is rows of features")
        if self.precision != "fp32":
            raise DeferralError(f"--precision {self.precision} is for images; it would blur a row's numbers and codes")
        by_default = not self.base and not self.arch and self.arch_name == "resnet8"
        return self.model_copy(update={"arch": "mlp"}) if by_default else self

    @property
    def loss_name(self) -> str:
        return self.loss or ("plain" if self.base else "asm_plus")

    @property
    def loss_cost(self) -> float:
        return self.c0 if self.train_c0 is None else self.train_c0

    @property
    def rule_name(self) -> str:
        if self.rule or self.data is None:
            return self.rule or "chow"
        return "loss" if LOSSES[self.loss_name].has_defer_logit else "expert_confidence"

    @property
    def calibrated(self) -> bool:
        return self.data is not None and self.calibration != "none"

    def recipe(self) -> dict[str, JsonValue]:
        """The settings with their defaults filled in."""
        filled: dict[str, JsonValue] = {"rule": self.rule_name, "calibration": "holdout" if self.calibrated else "none"}
        trained: dict[str, JsonValue] = {"arch": self.arch_name, "loss": self.loss_name, "train_c0": self.loss_cost}
        unused = set() if is_onnx(self.base) else set(BaseOptions.model_fields)
        # The precision has its own place in a manifest, and a checkpoint serves for any.
        unused |= {"device", "precision", "max_accuracy_loss"}
        return self.model_dump(mode="json", exclude=unused) | filled | ({} if self.base else trained)

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_names()
        if self.base:
            self._check_base()
        else:
            self._check_training()
        self._check_precision()
        if self.rule == "loss" and not LOSSES[self.loss_name].has_defer_logit:
            raise DeferralError("--rule loss needs a loss that learns to defer; use expert_confidence or chow")
        return self

    def _check_names(self) -> None:
        for flag, name, known in [("loss", self.loss, list(LOSSES)), ("rule", self.rule, list(RULES))]:
            if name is not None and name not in known:
                raise DeferralError(f"there is no --{flag} {name!r}; choose from {', '.join(known)}")
        if self.arch is not None and self.arch not in BUILT_IN and not is_pretrained(self.arch):
            choices = ", ".join([*BUILT_IN, "timm:NAME", "torchvision:NAME"])
            raise DeferralError(f"there is no --arch {self.arch!r}; choose from {choices}")
        if self.base is not None and not is_pretrained(self.base) and not is_onnx(self.base):
            raise DeferralError(f"--base must be timm:NAME, torchvision:NAME or FILE.onnx, not {self.base!r}")
        for name in BaseOptions.model_fields:
            if getattr(self, name) is not None and not is_onnx(self.base):
                raise DeferralError(f"--{name.replace('_', '-')} goes with --base FILE.onnx")
        check_choice(self.expert)

    def _check_precision(self) -> None:
        if self.precision == "int8" and self.data is None:
            raise DeferralError("--precision int8 measures the range of each layer on examples: add --data")
        if self.precision != "fp32" and not self.base and self.arch_name == "linear":
            raise DeferralError(
                f"--precision {self.precision} changes the layers before the last, and --arch linear has none"
            )
        if "max_accuracy_loss" in self.model_fields_set and (self.precision == "fp32" or self.data is None):
            raise DeferralError("--max-accuracy-loss goes with --precision fp16 or int8, and --data")

    def _check_base(self) -> None:
        for name in ("arch", "loss", "train_c0", *TrainerOptions.model_fields):
            if getattr(self, name) is not None:
                flag = name.replace("_", "-")
                raise DeferralError(f"--base keeps the classifier as it is, so it can't be used with --{flag}")
        learns = self.expert != "column" or self.rule_name != "chow" or self.calibration == "holdout"
        if self.data is None and learns:
            raise DeferralError("--expert, calibration and any rule but chow learn from examples: add --data")

    def _check_training(self) -> None:
        if self.data is None:
            raise DeferralError("there is nothing to fit: give --data or --base")
        if self.freeze and not is_pretrained(self.arch_name):
            raise DeferralError("--freeze needs a pretrained network: --arch timm:NAME or torchvision:NAME")
        if self.loss_cost >= 1:
            raise DeferralError("the cost inside the loss must be under 1: lower --c0, or give --train-c0")
