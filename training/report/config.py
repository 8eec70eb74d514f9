"""The options of an evaluation. They import nothing from an extra, so a command checks its flags at once."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, NonNegativeInt, model_validator

from model_store.errors import DeferralError
from model_store.flags import flag
from model_store.rule import MAX_C0
from model_store.spelling import DecimalMark
from training.command_line import BundleOptions, Costs, GoalOptions, Share, named_number, up_to
from training.options.data import DataOptions

_LONGEST_CHAIN = 10  # As in a service's policy.
_AS_FOR_FIT = "as for deferral fit"


def _chain_length(count: int) -> int:
    if not 1 <= count <= _LONGEST_CHAIN:
        raise ValueError(f"must be a whole number from 1 to {_LONGEST_CHAIN}")
    return count


_ExpertC0 = Annotated[tuple[str, float], BeforeValidator(named_number(MAX_C0, "a name and its c0, such as senior=0.2"))]


class _ReportOptions(BundleOptions):
    """An evaluation's options but for its goals. They are a base of their own so that --help lists them first."""

    data: str | None = flag(
        None,
        "a table, class folders or a built-in set, in place of all of the fit's data",
        section="the data (default: as the bundle was fitted)",
    )
    more_data: tuple[str, ...] | None = None
    tables: Mapping[str, Any] | None = None  # As in DataOptions.
    label_column: str | None = flag(None, _AS_FOR_FIT, "COLUMN")
    expert_column: str | None = flag(None, _AS_FOR_FIT, "COLUMN")
    expert_name_column: str | None = flag(None, _AS_FOR_FIT, "COLUMN")
    image_column: str | None = flag(None, _AS_FOR_FIT, "COLUMN")
    text_column: tuple[str, ...] | None = flag(None, _AS_FOR_FIT, "COLUMN", repeats=True)
    ignore: tuple[str, ...] | None = flag(None, "columns to leave out", "COLUMN", nargs="*", repeats=True)
    decimal: DecimalMark | None = flag(None, "the decimal mark, where the table leaves it in doubt", "MARK")
    experts: str | None = flag(None, "the service's experts file, for asking its url or llm expert", "FILE.toml")
    max_calls: NonNegativeInt | None = flag(
        None, "ask that expert about N rows (default: use cached answers alone)", "N"
    )
    expert: str | None = flag(
        None, "whose answers to use: column, model:NAME, specialist:CLASSES:ACCURACY, or a name in --experts"
    )

    costs: Costs | None = flag(
        None,
        "what each mistake costs (default: the bundle's; {} makes all 1)",
        "JSON|FILE|distance",
        section="the policy",
    )
    combine: bool = flag(False, "the final label is the cheapest given the model and the answers")
    max_experts: Annotated[int, AfterValidator(_chain_length)] = flag(1, "the most answers for one input", "N")
    expert_c0: tuple[_ExpertC0, ...] = flag((), "an expert's own c0", "NAME=C", repeats=True)

    c0: Annotated[float, BeforeValidator(up_to(MAX_C0))] | None = flag(
        None, "the cost of a review, where a wrong answer costs 1 (default: the bundle's)", section="your questions"
    )
    mistake_value: float | None = flag(
        None, "what a wrong answer costs in money, to show costs in money", "MONEY", ge=1e-9, le=1e12
    )
    current_threshold: Share | None = flag(None, "compare with reviewing whatever scores under T", "T")
    current_band: tuple[Share, Share] | None = flag(
        None, "for two classes: compare with reviewing when the second class scores from LOW to HIGH", ("LOW", "HIGH")
    )
    deferral_rate: Share | None = flag(
        None, "find the c0 that defers most without passing this share, such as 0.2 or 20%", "SHARE"
    )
    against: str | None = flag(None, "compare with another bundle, on the same rows", "NAME[@VERSION]")

    @property
    def data_overrides(self) -> dict[str, Any]:
        """The fields of DataOptions that differ from the fit's."""
        return {name: value for name, value in self if name in DataOptions.model_fields and value is not None}

    @model_validator(mode="after")
    def _check_current_rule(self) -> Self:
        if band := self.current_band:
            if self.current_threshold is not None:
                raise DeferralError("--current-band is not allowed with --current-threshold; keep one")
            if band[0] > band[1]:
                raise DeferralError(f"--current-band takes the lower score first: {band[1]:g} {band[0]:g}")
        return self


class EvaluateConfig(GoalOptions, _ReportOptions):
    """Everything that decides an evaluation's figures. None leaves a value as the bundle has it."""
