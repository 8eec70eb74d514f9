"""python -m training.fit: fit a model that knows when to defer, and publish it as a bundle."""

import argparse
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from model_store.bundle import Bundle
from model_store.costs import read_costs
from model_store.errors import BundleError, DeferralError, exit_on_error
from model_store.flags import Parser
from model_store.store import Store, check_name, default_root
from training.command_line import from_flags, needs_extra

with exit_on_error(), needs_extra("train"):
    from training.data import DataOptions
    from training.data.classes import read_classes
    from training.fitting.blank import BLANK_SPECS, publish_blank
    from training.fitting.config import FitConfig
    from training.fitting.pipeline import fit
    from training.fitting.refit_flags import stated_classes
    from training.fitting.retraining import predecessor
    from training.fitting.summary import precision_summary, summary
    from training.fitting.trainer import processes
    from training.fitting.trainer.options import add_trainer_flags
    from training.gain.rules import RULES
    from training.losses import LOSSES
    from training.networks import BUILT_IN
    from training.networks.onnx_base.options import add_base_flags


def parser() -> argparse.ArgumentParser:
    # A flag that isn't given stays out of the namespace, so that the config alone holds the defaults.
    parser = Parser(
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
    add(
        "--promote",
        action="store_true",
        default=False,
        help="make the new version the one that is served under its name",
    )
    add("--seed", type=int, help="the random seed for the split, a simulated expert and training (default: 0)")
    add("--device", choices=["auto", "cpu", "cuda"], help="where it trains; auto uses CUDA if it can (default: auto)")
    return parser


def _add_data_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the data").add_argument
    add(
        "--data",
        action="append",
        help="a table, class folders, digits (default), synthetic, cifar10 or cifar100; give several to use them all",
    )
    for column, holds in [("label", "true class"), ("expert", "expert's answer"), ("image", "image")]:
        add(f"--{column}-column", metavar="COLUMN", help=f"the column with the {holds} (default: {column})")
    add(
        "--text-column", metavar="COLUMN", help="the column with the text (default: text, if there is no other feature)"
    )
    add(
        "--expert-name-column",
        metavar="COLUMN",
        help="the column that names the expert, in a table with a row for each answer",
    )
    add(
        "--classes",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="the classes, or a file of them (default: those in the labels)",
    )
    add(
        "--input",
        choices=BLANK_SPECS,
        help="with --classes and no --data: make a blank bundle, which defers every input of this kind",
    )
    add(
        "--group-column",
        metavar="COLUMN",
        help="rows that share a value here, such as a patient's id, stay in one split",
    )
    add("--ignore", nargs="+", action="extend", metavar="COLUMN", help="columns to leave out")
    add(
        "--keep-column",
        nargs="+",
        action="extend",
        metavar="COLUMN",
        help="columns that seem to give the answer away, but are known before the decision",
    )
    add(
        "--categorical",
        nargs="+",
        action="extend",
        metavar="COLUMN",
        help="columns to read as categories, even if they hold numbers",
    )
    add("--decimal", choices=["point", "comma"], help="the decimal mark, where the table leaves it in doubt")
    add(
        "--expert",
        help="whose answers to learn from: column (default; simulated for digits and synthetic), model:NAME,"
        " specialist:CLASSES:ACCURACY, or a name in --experts",
    )
    add("--experts", metavar="FILE.toml", help="the service's experts file, for asking its url or llm expert")
    add("--max-calls", type=int, metavar="N", help="ask that expert about a sample of at most N rows (default: 1000)")


def _add_classifier_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the classifier").add_argument
    add(
        "--arch",
        help=f"the network: {', '.join(BUILT_IN)}, hf:NAME, timm:NAME or torchvision:NAME (default: to suit the data)",
    )
    add("--freeze", action="store_true", help="keep a pretrained backbone fixed, and cache its features")
    add(
        "--base",
        help="keep this classifier as it is, and learn only when to defer: hf:NAME, timm:NAME, torchvision:NAME,"
        " FILE.onnx, or scores for one that runs elsewhere",
    )
    add(
        "--image-size",
        type=int,
        metavar="N",
        help="resize images to N by N pixels (default: a pretrained network's own size, else the data's, up to 224)",
    )
    add("--loss", choices=LOSSES, help="the training loss (default: asm_plus)")


def _add_deferral_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("deferral").add_argument
    add("--c0", type=float, help="the cost of a consultation, where a wrong answer costs 1 (default: 0.1)")
    add(
        "--train-c0",
        type=float,
        metavar="C",
        help="the cost of a consultation inside the loss, under 1 (default: --c0)",
    )
    add("--rule", choices=RULES, help="where the raw gain comes from (default: to suit the loss)")
    add(
        "--calibration",
        choices=["holdout", "none"],
        help="none skips calibration, which gives the papers' rule exactly (default: holdout)",
    )
    add(
        "--costs",
        metavar="JSON|FILE|distance",
        help='what each mistake costs: {"high": {"low": 10}} is truth → answer → cost (default: 1 for each)',
    )
    add(
        "--folds",
        type=int,
        metavar="N",
        help="cross-fit, so that every stage learns from both train and validation rows; 1 turns it off"
        " (default: 5 for a small table or frozen backbone)",
    )


def _add_precision_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("precision").add_argument
    add(
        "--precision",
        choices=["fp32", "fp16", "int8"],
        help="the exported network's number type; int8 is for CPUs, and fp16 for GPUs (default: fp32)",
    )
    add(
        "--max-accuracy-loss",
        type=float,
        metavar="POINTS",
        help="publish nothing if the precision loses more accuracy than this on the validation rows (default: 2)",
    )


def _config(flags: dict[str, Any]) -> FitConfig:
    data = {name: value for name, value in flags.items() if name in DataOptions.model_fields}
    if "data" in data:
        data["data"], *data["more_data"] = data["data"]
    if "costs" in flags:
        flags = flags | {"costs": read_costs(flags["costs"])}
    wraps_base = "base" in flags and "data" not in flags
    return from_flags(FitConfig, flags | {"data": None if wraps_base else data})


def _with_classes(flags: dict[str, Any], store: Store) -> dict[str, Any]:
    """Classes that were stated hold for the name's later versions, so that a running service can take those."""
    if "classes" in flags:
        if "base" in flags:
            raise DeferralError("--base has its own classes, so it can't be used with --classes")
        return flags | {"classes": read_classes(flags["classes"])}
    with suppress(BundleError):
        last = predecessor(store, flags["name"]) if "data" in flags and "base" not in flags else None
        if last and (classes := stated_classes(last.manifest)):
            print(f"The classes are those of {last.reference}; --classes or another --name starts afresh.")
            return flags | {"classes": classes}
    return flags


def _blank(flags: dict[str, Any], store: Store) -> Bundle:
    if "data" in flags or not {"classes", "input"} <= flags.keys():
        raise DeferralError("a blank bundle takes both --classes and --input, and no --data")
    if "costs" in flags or "expert" in flags:
        raise DeferralError("--costs and --expert need --data, and a blank bundle has none")
    bundle = publish_blank(_config(flags | {"data": ["the cases to come"]}), flags["input"], store, flags["name"])
    print("A blank bundle defers everything. Serve it with --keep-inputs consulted, and then run `deferral learn`.")
    return bundle


def _fitted(config: FitConfig, store: Store, name: str, notify: Callable[[str], None]) -> Bundle | None:
    """None in all of torchrun's processes but the first."""
    fitted = fit(config, store, notify if processes.is_first() else lambda _: None, name)
    if not processes.is_first():
        return None
    print("Exporting to ONNX and checking the graph against torch…", flush=True)
    bundle = fitted.publish(store, name)
    asked_rows = len(fitted.test.where_asked()) if fitted.test else 0
    print(
        summary(
            bundle.manifest,
            asked_rows,
            fitted.unsettled_rivals(),
            fitted.explanations(),
            labels_are_answers=fitted.labels_are_answers,
            whole_log=fitted.whole_log is not None,
        )
    )
    if fitted.config.precision != "fp32":
        print(precision_summary(fitted.config.precision, fitted.against_fp32, agreement=fitted.labels_are_answers))
    if warning := fitted.bias_warning():
        print(f"Warning: {warning}")
    for caution in bundle.manifest.cautions:
        print(f"Warning: {caution}")
    return bundle


def run(flags: argparse.Namespace, notify: Callable[[str], None] = print) -> Bundle | None:
    """None in all of torchrun's processes but the first."""
    store, name = Store(flags.store), check_name(flags.name)
    if processes.is_first():
        store.check_writable(name)
    given = _with_classes(vars(flags), store)
    blank = "input" in given or ("classes" in given and "data" not in given)
    if not (bundle := _blank(given, store) if blank else _fitted(_config(given), store, name, notify)):
        return None
    print(f"\nPublished {bundle.reference} in {bundle.path}.")
    if flags.promote:
        store.promote(name, bundle.version)
    if (promoted := store.promoted(name)) != bundle.version:
        command = f"deferral models promote {bundle.reference} --store {shlex.quote(flags.store)}"
        print(f"{name} still means {name}@{promoted}. To change that, run: {command}")
    return bundle


def main(arguments: Sequence[str] | None = None) -> None:
    flags = parser().parse_args(arguments)
    with exit_on_error():
        run(flags)


if __name__ == "__main__":
    main()
