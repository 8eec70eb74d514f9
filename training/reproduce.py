"""The command `deferral reproduce`: run the papers' experiments, and those behind this project's own figures."""

import pkgutil
from collections.abc import Sequence

from model_store.errors import exit_on_error
from model_store.flags import Parser, validated
from training.command_line import needs_extra
from training.papers.grid import Grid

# Each has a function in training.papers, which takes a Grid and its Cells, and may return a figure.
_EXPERIMENTS = {
    "liu": ("liu:run", "Liu's Tables 2 and 3 and Figure 1"),
    "specialist": ("narasimhan:specialist", "Narasimhan's specialist curves, reconstructed"),
    "adaptive": ("narasimhan:adaptive", "Narasimhan's adaptive-inference curves, reconstructed"),
    "swap": ("own_experiments:swap", "one bundle at every c0, against retraining"),
    "defaults": ("own_experiments:defaults", "the default settings, against a tuned confidence threshold"),
}


def main(arguments: Sequence[str] | None = None) -> None:
    summary = "Run an experiment over a grid of losses, costs and seeds. Run it again to resume."
    parser = Parser(prog="python -m training.reproduce", description=summary)
    purposes = "; ".join(f"{name}: {purpose}" for name, (_, purpose) in _EXPERIMENTS.items())
    parser.add_argument("experiment", choices=_EXPERIMENTS, help=purposes)
    parser.add_config(Grid)
    flags = vars(parser.parse_args(arguments))
    name = flags.pop("experiment")
    with exit_on_error():
        grid = validated(Grid, flags)
        with needs_extra("train"):
            from training.papers.cells import Cells

            experiment = pkgutil.resolve_name(f"training.papers.{_EXPERIMENTS[name][0]}")
        cells = Cells(grid.output, checkpoints=not grid.frozen)
        figure = experiment(grid, cells)
        cells.release()
        if figure:
            figure.savefig(path := grid.output / f"{name}.png")
            print(f"\nDrew {path}.")


if __name__ == "__main__":
    main()
