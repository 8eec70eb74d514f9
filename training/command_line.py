"""The options that several commands take, and the advice that each gives when a package is missing.

This module needs no extra, so a command can print its help without one.
"""

import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

from model_store.flags import flag
from model_store.garbage_collection import collector_paused
from model_store.rule.costs import CostsError, CostTable, checked_costs, read_costs, with_text_keys
from model_store.runtime import Device
from model_store.store import default_root


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wraps a command's imports, so that a missing package ends it with one line that says what to install.

    What they load lasts as long as the command, so the garbage collector is spared walking it, even at exit.
    """
    loaded = len(sys.modules)
    try:
        with collector_paused():
            yield
            if len(sys.modules) > loaded:  # Or a program that runs many commands would keep the garbage of each.
                gc.freeze()
    except ModuleNotFoundError as error:
        sys.exit(f"error: {install_advice(error, extra)}")


def install_advice(error: ModuleNotFoundError, extra: str) -> str:
    return f"{error.name} isn't installed; in Deferral's folder, run `pip install '.[{extra}]'`"


def _number(given: object) -> float:
    text = str(given)
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def up_to(most: float) -> Callable[[object], float]:
    """Returns a reader of a number from 0 to `most`, which may be written as a percentage."""

    def read(given: object) -> float:
        if not 0 <= (value := _number(given)) <= most:
            raise ValueError(f"must be from 0 to {most:g}, such as 0.8 or 80%")
        return value

    return read


def named_number(most: float, example: str) -> Callable[[str], tuple[str, float]]:
    """Returns a reader of NAME=NUMBER."""

    def read(given: str) -> tuple[str, float]:
        name, _, number = given.rpartition("=")
        if not name.strip():
            raise ValueError(f"must be {example}")
        return name, up_to(most)(number)

    return read


def _confidence(given: object) -> float:
    if not 0.5 <= (value := _number(given)) < 1:
        raise ValueError("must be at least 0.5 and under 1, such as 0.95 or 95%")
    return value


def _cost_table(given: object) -> CostTable:
    if isinstance(given, str | os.PathLike):
        return read_costs(str(given))
    try:
        return checked_costs(with_text_keys(given))
    except CostsError as error:
        raise CostsError(f"--costs: {error}") from None


Share = Annotated[float, BeforeValidator(up_to(1))]
Costs = Annotated[CostTable, BeforeValidator(_cost_table)]
_ClassShare = Annotated[tuple[str, float], BeforeValidator(named_number(1, "a class and a share, such as fraud=0.9"))]


class BundleOptions(BaseModel):
    """Which bundle a command runs, and where."""

    model_config = ConfigDict(frozen=True)

    model: str = flag("default", "the bundle; a bare NAME means its promoted version", "NAME[@VERSION]")
    store: str = flag(..., "the store's folder (default: DEFERRAL_STORE, or models)", default_factory=default_root)
    device: Device = flag("auto", "where the model runs; auto uses CUDA if it can")


class GoalOptions(BaseModel):
    """The goals that a c0 must meet, and the confidence at which to certify them."""

    model_config = ConfigDict(frozen=True)

    accuracy: Share | None = flag(
        None, "a goal: this share of final labels is right", "SHARE", section="goals to find the cheapest c0 for"
    )
    agreement: Share | None = flag(None, "a goal: this share equals the expert's answer", "SHARE")
    recall: tuple[_ClassShare, ...] = flag(
        (), "a goal: this share of that class is labelled as it", "CLASS=SHARE", repeats=True
    )
    guarantee: Annotated[float, BeforeValidator(_confidence)] | None = flag(
        None, "certify the goals together, such as at 0.95", "CONFIDENCE"
    )
