"""deferral score: a bundle and a policy over a table or a folder, with no server."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from model_store.errors import DeferralError, exit_on_error
from model_store.flags import Parser, validated
from model_store.rule.costs import read_costs
from model_store.store import Store
from service.offline import OfflineDecider, OfflineModel, policy_for, read_policy, unapplied
from training.command_line import BundleOptions, needs_extra


def _parser() -> argparse.ArgumentParser:
    summary = "Decide on each row of a table, or each file of a folder, as the service would. Nobody is consulted."
    parser = Parser(prog="deferral score", description=summary)
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a table, or a folder of images, .txt files or Parquet parts")
    add("-o", "--output", type=Path, required=True, metavar="OUT", help="a .csv, .tsv, .jsonl or .parquet file")
    parser.add_config(BundleOptions)
    add = parser.add_argument_group("the policy (default: the bundle's)").add_argument
    add("--policy", type=Path, metavar="FILE.json", help="a policy as GET /policy gives it, or some of its fields")
    add("--c0", type=float, help="the cost of asking any expert, where a wrong answer costs 1")
    add("--costs", metavar="JSON|FILE|distance", help="what each mistake costs; {} makes all 1")
    add = parser.add_argument_group("the table").add_argument
    add("--column", help="the column with the images or texts (default: as in the fit)")
    add("--decimal", choices=["point", "comma"], help="the decimal mark (default: as the first rows show)")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    flags = _parser().parse_args(arguments)
    with exit_on_error():
        options = validated(BundleOptions, vars(flags))
        with needs_extra("score"):
            from training.batch.reading import open_inputs
            from training.batch.scoring import check_output, score_file

        source, out = flags.file.expanduser(), flags.output.expanduser()
        check_output(source, out)
        bundle = Store(options.store).open(options.model)
        costs = None if flags.costs is None else read_costs(flags.costs)
        policy = policy_for(bundle, read_policy(flags.policy) if flags.policy else {}, c0=flags.c0, costs=costs)
        decider = OfflineDecider(OfflineModel(bundle, options.device), policy)
        inputs = open_inputs(source, bundle.manifest, flags.column, flags.decimal)
        for caution in (*bundle.manifest.cautions, *unapplied(policy)):
            print(f"Warning: {caution}", file=sys.stderr)
        totals = score_file(inputs, out, decider.column_types, decider.columns, print)
        print(totals.summary(out))
        if totals.failed:
            raise DeferralError(totals.complaint())


if __name__ == "__main__":
    main()
