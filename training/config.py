"""Everything that decides what a fit produces, checked before any work starts.

It imports nothing from an extra, so that --help and a mistake in the flags are answered at once. Looking a choice up
imports torch, so the checks do that last, and only if they must.
"""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, JsonValue, model_validator

from model_store.errors import DeferralError
from model_store.flags import flag, flag_name
from model_store.inputs import InputSpec, RowSpec
from model_store.manifest import DEFAULT_C0, Precision
from model_store.runtime import Device
from training.command_line import Costs
from training.options.base import BaseOptions, is_onnx
from training.options.choices import BUILT_IN, HEADS, LOSSES, RULES, is_pretrained
from training.options.data import DataOptions, check_expert_choice
from training.trainer.processes import process_count
from training.trainer.recipes import PRESETS, TrainerOptions

SCORES = "scores"  # As a base.
_FROM_SCRATCH = "resnet8"  # For a recipe that needs a network of images which learns, and names none.
_COMPARISON_OPTIONS = ("time_limit", "max_latency_ms")
# Those that a candidate sets, or whose defaults follow from it.
_CHOSEN_OPTIONS = ("arch", "freeze", "head", "image_size", "loss", "train_c0", "max_rows", "rule", "folds")


class ClassifierOptions(BaseModel):
    """Which classifier a fit trains or keeps, and on what data."""

    data: DataOptions | None = DataOptions()  # None only with a base, which is then wrapped as it is.
    keep_column: tuple[str, ...] = flag(
        (), "columns that seem to give the answer away, but are known before the decision", "COLUMN", repeats=True
    )
    expert: str = flag(
        "column",
        "whose answers to learn from: column (default; simulated for digits and synthetic), model:NAME,"
        " specialist:CLASSES:ACCURACY, or a name in --experts",
    )

    arch: str | None = flag(
        None,
        f"the network: {', '.join(BUILT_IN)}, hf:NAME, timm:NAME or torchvision:NAME (default: compare several)",
        section="the classifier",
    )
    freeze: bool = flag(False, "keep a pretrained backbone fixed, and cache its features")
    head: tuple[str, ...] = flag(
        (),
        f"in place of a network, blend these on a frozen --arch or the input itself: {', '.join(HEADS)}",
        "NAME",
        repeats=True,
    )
    base: str | None = flag(
        None,
        "keep this classifier as it is, and learn only when to defer: hf:NAME, timm:NAME, torchvision:NAME,"
        " FILE.onnx, or scores for one that runs elsewhere",
    )
    image_size: int | None = flag(
        None,
        "resize images to N by N pixels (default: a pretrained network's own size, else the data's, up to 224)",
        "N",
        ge=1,
        le=2048,
    )
    loss: str | None = flag(None, "the training loss (default: asm_plus, or plain with no answers)", choices=LOSSES)
    max_rows: int | None = flag(
        None, "train on a sample of at most N rows (default: all that there is time for)", "N", ge=5
    )
    time_limit: float = flag(
        600, "what comparing candidates may take", "SECONDS", section="choosing it, when no flag does", gt=0
    )
    max_latency_ms: float | None = flag(
        None, "leave out candidates that take longer than this for one input, on this device", "MS", gt=0
    )


class FitConfig(TrainerOptions, BaseOptions, ClassifierOptions):
    """A fit's options, named as its flags are. None means a default that depends on the others; see the properties."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    c0: float = flag(DEFAULT_C0, "the cost of a consultation, where a wrong answer costs 1", section="deferral", ge=0)
    train_c0: float | None = flag(
        None, "the cost of a consultation inside the loss, under 1 (default: --c0)", "C", ge=0, lt=1
    )
    rule: str | None = flag(None, "where the raw gain comes from (default: to suit the loss)", choices=RULES)
    calibration: Literal["holdout", "none"] | None = flag(
        None, "none skips calibration, which gives the papers' rule exactly (default: holdout)"
    )
    costs: Costs | None = flag(
        None,
        'what each mistake costs: {"high": {"low": 10}} is truth → answer → cost (default: 1 for each)',
        "JSON|FILE|distance",
    )
    folds: int | None = flag(
        None,
        "cross-fit, so that every stage learns from both train and validation rows; 1 turns it off"
        " (default: 5 for a small table or frozen backbone)",
        "N",
        ge=1,
        le=100,
    )

    fast: bool = flag(
        False, "publish the quickest bundle within half a point of accuracy: int8, a first stage", section="speed"
    )
    precision: Precision = flag("fp32", "the exported network's number type; int8 is for CPUs, and fp16 for GPUs")
    max_accuracy_loss: float = flag(
        2,
        "publish nothing if the precision loses more accuracy than this on the validation rows",
        "POINTS",
        ge=0,
        le=100,
    )

    seed: int = flag(
        0, "the random seed for the split, a simulated expert and training", section="the run", ge=0, lt=2**32
    )
    device: Device = flag("auto", "where it trains; auto uses CUDA if it can")

    @property
    def arch_name(self) -> str:
        """The network's name, or "" for heads with no encoder and until `for_data` has settled it."""
        if not self.arch and self.preset and (arch := PRESETS[self.preset].arch):
            return arch
        # A better network gets nearly all of these right, which leaves a first fit nothing to defer.
        return self.arch or ("linear" if self._is_demo and not self.head else "")

    @property
    def _is_demo(self) -> bool:
        return bool(self.data and {"digits", "synthetic"} & {*self.data.sources})

    @property
    def compares(self) -> bool:
        """Whether the fit is to choose its classifier, since nothing names one or says how to train it."""
        return not self._comparison_obstacle

    @property
    def _comparison_obstacle(self) -> str | None:
        if given := self._training_flag("arch", "base", "head"):
            return given
        obstacles = {
            "--rule loss": self.rule == "loss",
            "--calibration none": self.calibration == "none",
            "digits or synthetic": self._is_demo,
            "torchrun": process_count() > 1,
        }
        return next(filter(obstacles.get, obstacles), None)

    def _training_flag(self, *others: str) -> str | None:
        """Returns the first flag that was given, of these options and those that say how to train a network."""
        names = (*others, "loss", "train_c0", *TrainerOptions.model_fields)
        return next((flag_name(name) for name in names if getattr(self, name) not in (None, ())), None)

    def choice_options(self) -> dict[str, JsonValue]:
        """Returns the options that bound a comparison, and those that its winner settles."""
        return self.model_dump(mode="json", include={*_COMPARISON_OPTIONS, *_CHOSEN_OPTIONS})

    def check_kind(self, name: str) -> None:
        from training.input_kinds import TRAINING_KINDS

        kind = TRAINING_KINDS[name]
        if self.image_size and not kind.resizes:
            raise DeferralError(f"--image-size is for images, and the data is {kind.plural}")
        if self.precision != "fp32" and kind.precision_obstacle:
            raise DeferralError(f"--precision {self.precision} {kind.precision_obstacle}")

    def for_data(self, spec: InputSpec, *, has_answers: bool) -> Self:
        """Returns the config of one classifier, with the defaults that depend on the data filled in."""
        from training.input_kinds import TRAINING_KINDS

        self.check_kind(spec.kind)
        config = self
        if not (self.base or self.head or self.arch_name):
            kind = TRAINING_KINDS["text" if isinstance(spec, RowSpec) and spec.has_text else spec.kind]
            network = {"arch": kind.default_arch, "freeze": self.freeze or kind.default_is_frozen}
            from_scratch = kind.augments and (self.preset or self.augment)
            config = self.model_copy(update={"arch": _FROM_SCRATCH} if from_scratch else network)
            config._check_freeze()
        if has_answers or self.rule or LOSSES[self.loss or "plain"].has_defer_logit:
            return config
        return config.model_copy(update={"rule": "chow"} | ({} if self.base or self.head else {"loss": "plain"}))

    @property
    def loss_name(self) -> str:
        return self.loss or ("plain" if self.base or self.head else "asm_plus")

    @property
    def loss_cost(self) -> float:
        return self.c0 if self.train_c0 is None else self.train_c0

    @property
    def rule_name(self) -> str:
        if self.rule or self.data is None or self.head:
            return self.rule or "chow"
        return "loss" if LOSSES[self.loss_name].has_defer_logit else "expert_confidence"

    @property
    def calibrated(self) -> bool:
        return self.data is not None and self.calibration != "none"

    @property
    def cross_fitted(self) -> bool:
        return (self.folds or 1) > 1

    @property
    def cross_fits_by_default(self) -> bool:
        """Whether to cross-fit if the data is small. A run with a checkpoint or a paper's recipe is not a cheap one."""
        costly = self.checkpoint or self.preset or self._is_demo
        return self.calibrated and not costly and self._folds_obstacle is None

    @property
    def _folds_obstacle(self) -> str | None:
        if self.base:
            return "--base, which trains no classifier, so that every row is unseen already"
        if self.patience:
            return "--patience, which needs validation rows that are never trained on"
        if self.precision != "fp32":
            return f"--precision {self.precision}, whose loss is measured on rows that are never trained on"
        return None

    @property
    def _base_options(self) -> set[str]:
        if is_onnx(self.base):
            return set(BaseOptions.model_fields)
        return {"base_scores"} if self.base == SCORES else set()

    def recipe(self) -> dict[str, JsonValue]:
        """Returns the settings with their defaults filled in."""
        filled: dict[str, JsonValue] = {"rule": self.rule_name, "calibration": "holdout" if self.calibrated else "none"}
        trained: dict[str, JsonValue] = {"arch": self.arch_name or None}
        trained |= {} if self.head else {"loss": self.loss_name, "train_c0": self.loss_cost}
        unused = set(BaseOptions.model_fields) - self._base_options
        # The precision and the costs have their own places in a manifest, and a checkpoint serves for any.
        unused |= {"device", "precision", "costs"} | (set() if self.folds else {"folds"})
        unused |= {"max_accuracy_loss"} - self.model_fields_set
        unused |= {
            *_COMPARISON_OPTIONS,
            *(name for name in ("keep_column", "head", "max_rows", "fast") if not getattr(self, name)),
        }
        return self.model_dump(mode="json", exclude=unused) | filled | ({} if self.base else trained)

    def run_identity(self) -> dict[str, JsonValue]:
        """Returns the settings that a checkpoint must have been made with."""
        idle = {"max_accuracy_loss", "keep_column", "fast"} | (set() if self.cross_fitted else {"folds"})
        return {name: value for name, value in self.recipe().items() if name not in idle}

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_names()
        if self.base:
            self._check_base()
        else:
            self._check_training()
        self._check_precision()
        for name in _COMPARISON_OPTIONS:
            if self._comparison_obstacle and getattr(self, name) != FitConfig.model_fields[name].default:
                raise DeferralError(
                    f"{flag_name(name)} is for comparing candidates, and {self._comparison_obstacle} leaves only one"
                )
        if self.cross_fitted and self._folds_obstacle:
            raise DeferralError(f"--folds can't be used with {self._folds_obstacle}")
        if self.costs is not None and not self.calibrated:
            advice = "leave out --calibration none" if self.data else "add --data"
            raise DeferralError(f"--costs needs calibrated probabilities and a channel for each expert: {advice}")
        if self.rule and RULES[self.rule].needs_defer_logit and not LOSSES[self.loss_name].has_defer_logit:
            raise DeferralError(f"--rule {self.rule} needs a loss that learns to defer; use expert_confidence or chow")
        return self

    def _check_names(self) -> None:
        for field, known in {"loss": list(LOSSES), "rule": list(RULES), "preset": list(PRESETS)}.items():
            if (name := getattr(self, field)) is not None and name not in known:
                raise DeferralError(f"there is no --{field} {name!r}; choose from {', '.join(known)}")
        if self.arch is not None and self.arch not in BUILT_IN and not is_pretrained(self.arch):
            choices = ", ".join([*BUILT_IN, "hf:NAME", "timm:NAME", "torchvision:NAME"])
            raise DeferralError(f"there is no --arch {self.arch!r}; choose from {choices}")
        if self.base is not None and not is_pretrained(self.base) and not self._base_options:
            raise DeferralError(
                f"--base must be scores, hf:NAME, timm:NAME, torchvision:NAME or FILE.onnx, not {self.base!r}"
            )
        for name in BaseOptions.model_fields:
            if getattr(self, name) is not None and name not in self._base_options:
                also = " or --base scores" if name == "base_scores" else ""
                raise DeferralError(f"{flag_name(name)} goes with --base FILE.onnx{also}")
        check_expert_choice(self.expert, self.data.experts if self.data else None)

    def _check_precision(self) -> None:
        if self.fast and "precision" in self.model_fields_set:
            raise DeferralError("--fast chooses the precision, so leave out --precision")
        if self.fast and not self.calibrated:
            advice = "leave out --calibration none" if self.data else "add --data"
            raise DeferralError(f"--fast judges what it loses by calibrated scores of tuning rows: {advice}")
        if self.fast and process_count() > 1:
            raise DeferralError("--fast runs in one process, so leave out torchrun")
        if self.precision == "int8" and self.data is None:
            raise DeferralError("--precision int8 measures the range of each layer on examples: add --data")
        if self.precision != "fp32" and not self.base and self.arch_name == "linear":
            raise DeferralError(
                f"--precision {self.precision} changes the layers before the last, and --arch linear has none"
            )
        if "max_accuracy_loss" in self.model_fields_set and (self.precision == "fp32" or self.data is None):
            raise DeferralError("--max-accuracy-loss goes with --precision fp16 or int8, and --data")

    def _check_base(self) -> None:
        if given := self._training_flag("arch", "head"):
            raise DeferralError(f"--base keeps the classifier as it is, so it can't be used with {given}")
        if self.base == SCORES and self.data is None:
            raise DeferralError("--base scores learns from a log with a column score:CLASS for each class: add --data")
        learns = self.expert != "column" or self.calibration == "holdout"
        if self.data is None and (learns or (self.rule and RULES[self.rule].needs_data)):
            raise DeferralError("--expert, calibration and any rule but chow learn from examples: add --data")

    def _check_freeze(self) -> None:
        if self.freeze and not is_pretrained(self.arch_name):
            raise DeferralError("--freeze needs a pretrained network: --arch hf:NAME, timm:NAME or torchvision:NAME")

    def _check_heads(self) -> None:
        if unknown := [name for name in self.head if name not in HEADS]:
            raise DeferralError(f"there is no --head {unknown[0]!r}; choose from {', '.join(HEADS)}")
        if given := self._training_flag():
            raise DeferralError(f"--head trains no network of the papers, so it can't be used with {given}")
        if self.arch and not is_pretrained(self.arch):
            raise DeferralError("--head goes with a pretrained --arch, or with none")
        if self.precision != "fp32" and not self.arch:
            raise DeferralError(f"--precision {self.precision} changes an encoder, and with no --arch there is none")
        if process_count() > 1:
            raise DeferralError("--head runs in one process, so leave out torchrun")

    def _check_training(self) -> None:
        if self.data is None:
            raise DeferralError("there is nothing to fit: give --data or --base")
        if self.head:
            self._check_heads()
        if self.arch_name:
            self._check_freeze()
        if self.loss_cost >= 1 and not (self.compares or self.head):
            raise DeferralError("the cost inside the loss must be under 1: lower --c0, or give --train-c0")
