"""python -m training.fit: fit a model that knows when to defer, and publish it as a bundle."""

import argparse
import shlex
from collections.abc import Sequence
from typing import Any

from model_store.errors import exit_on_error
from model_store.store import Store, check_name, default_root
from training.extras import needs_extra
from training.flags import from_flags

with exit_on_error(), needs_extra("train"):
    from training.config import FitConfig
    from training.data import DataOptions
    from training.losses import LOSSES
    from training.networks import BUILT_IN
    from training.networks.own.options import add_base_flags
    from training.pipeline import fit
    from training.retraining import bias_warning
    from training.rules import RULES
    from training.summary import precision_summary, summary
    from training.trainer import processes
    from training.trainer.options import add_trainer_flags


def _parser() -> argparse.ArgumentParser:
    # A flag that isn't given stays out of the namespace, so that the config alone holds the defaults.
    parser = argparse.ArgumentParser(
        prog="python -m training.fit",
        description="Fit a model that knows when to defer, and publish it as a bundle.",
        argument_default=argparse.SUPPRESS,
    )
    _add_data_flags(parser)
    _add_classifier_flags(parser)
    add_base_flags(parser)
    add_trainer_flags(parser)
    _add_deferral_flags(parser)
    _add_precision_flags(parser)
    add = parser.add_argument_group("the run").add_argument
    add("--name", default="default", help="the bundle's name (default: default)")
    add("--store", default=default_root(), help="the store's folder (default: DEFERRAL_STORE, or models)")
    add("--promote", action="store_true", default=False, help="make the new version the one that its name means")
    add("--seed", type=int, help="for the split, a simulated expert and training (default: 0)")
    add("--device", choices=["auto", "cpu", "cuda"], help="default: auto")
    return parser


def _add_data_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the data").add_argument
    add(
        "--data",
        action="append",
        help="digits (default), synthetic, cifar10, cifar100, class folders, or a table; repeat it to add more",
    )
    for column, holds in [("label", "true class"), ("expert", "expert's answer"), ("image", "image")]:
        add(f"--{column}-column", metavar="COLUMN", help=f"the column with the {holds} (default: {column})")
    add("--ignore", nargs="+", action="extend", metavar="COLUMN", help="columns to leave out")
    add("--categorical", nargs="+", action="extend", metavar="COLUMN", help="columns whose numbers are only codes")
    add("--decimal", choices=["point", "comma"], help="the decimal mark, where the table leaves it in doubt")
    add(
        "--expert",
        help="column (default; simulated for digits and synthetic), model:NAME, or specialist:CLASSES:ACCURACY",
    )


def _add_classifier_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the classifier").add_argument
    add("--arch", help=f"{', '.join(BUILT_IN)}, timm:NAME or torchvision:NAME (default: to suit the data)")
    add("--freeze", action="store_true", help="keep a pretrained backbone fixed, and cache its features")
    add("--base", help="timm:NAME, torchvision:NAME or FILE.onnx: keep this classifier, and learn only when to defer")
    add("--image-size", type=int, metavar="N", help="default: a pretrained network's own, else the data's, up to 224")
    add("--loss", choices=LOSSES, help="default: asm_plus")


def _add_deferral_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("deferral").add_argument
    add("--c0", type=float, help="the cost of a consultation, where a wrong answer costs 1 (default: 0.1)")
    add("--train-c0", type=float, metavar="C", help="the cost inside the loss (default: --c0)")
    add("--rule", choices=RULES, help="where the raw gain comes from (default: to suit the loss)")
    add("--calibration", choices=["holdout", "none"], help="default: holdout; none gives the papers' rule exactly")


def _add_precision_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("precision").add_argument
    add("--precision", choices=["fp32", "fp16", "int8"], help="default: fp32; int8 is for CPUs, and fp16 for GPUs")
    add(
        "--max-accuracy-loss",
        type=float,
        metavar="POINTS",
        help="publish nothing if the precision loses more than this on the validation rows (default: 2)",
    )


def _config(flags: dict[str, Any]) -> FitConfig:
    data = {name: value for name, value in flags.items() if name in DataOptions.model_fields}
    if "data" in data:
        data["data"], *data["more_data"] = data["data"]
    wraps_base = "base" in flags and "data" not in flags
    return from_flags(FitConfig, flags | {"data": None if wraps_base else data})


def main(arguments: Sequence[str] | None = None) -> None:
    flags = _parser().parse_args(arguments)
    with exit_on_error():
        store, name = Store(flags.store), check_name(flags.name)
        fitted = fit(_config(vars(flags)), store, print if processes.is_first() else lambda _: None, name)
        if not processes.is_first():
            return
        print("Exporting to ONNX and checking the graph against torch…", flush=True)
        bundle = fitted.publish(store, name)
        print(summary(bundle.manifest, len(fitted.test.where_asked()) if fitted.test else 0))
        if fitted.config.precision != "fp32":
            print(precision_summary(fitted.config.precision, fitted.against_fp32))
        if fitted.rows and (warning := bias_warning(fitted.rows.dataset, fitted.rows.dataset.rows("test"))):
            print(f"Warning: {warning}")
        print(f"\nPublished {bundle.reference} in {bundle.path}.")
        if flags.promote:
            store.promote(name, bundle.version)
        if (promoted := store.promoted(name)) != bundle.version:
            command = f"python -m model_store promote {bundle.reference} --store {shlex.quote(flags.store)}"
            print(f"{name} still means {name}@{promoted}. To change that, run: {command}")


if __name__ == "__main__":
    main()
