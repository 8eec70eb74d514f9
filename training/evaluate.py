"""The command `deferral evaluate`: whether a bundle pays, by how much, and which c0 to set."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from model_store.errors import DeferralError, exit_on_error
from model_store.files import write_private
from model_store.flags import Parser, flag, validated
from model_store.store import Store
from training.command_line import needs_extra
from training.report.config import EvaluateConfig


class _ConfigWithFiles(EvaluateConfig):
    """An evaluation, and the files that only the command writes."""

    html: Path | None = flag(None, "the report (default: evaluation-NAME-VERSION.html)", "PATH", section="the output")
    json_path: Path | None = flag(
        None, "the figures (default: the report's path, ending in .json)", "PATH", alias="json"
    )


def _write(path: Path, content: str) -> None:
    try:
        # A report shows some of the inputs, and one from JSON may hold half of a surrogate pair.
        write_private(path, content.encode(errors="replace"))
    except OSError as error:
        raise DeferralError(f"can't write {path} ({error.strerror})") from error


def _check_ending(name: str, path: Path, *endings: str) -> Path:
    """Refuses a path with another ending, so that a slip can't overwrite the data, or one output the other."""
    if path.suffix.lower() not in endings:
        raise DeferralError(f"{name} must name a file that ends in {endings[0]}, not {path}")
    return path


def main(arguments: Sequence[str] | None = None) -> None:
    summary = "Score a bundle as it is served, and say whether it pays and which c0 to set."
    parser = Parser(prog="python -m training.evaluate", description=summary)
    parser.add_config(_ConfigWithFiles, parser.add_argument_group("the bundle"))
    flags = vars(parser.parse_args(arguments))
    with exit_on_error():
        config = validated(_ConfigWithFiles, flags)
        bundle = Store(config.store).open(config.model)
        default = Path(f"evaluation-{bundle.name}-{bundle.version}.html")
        html = _check_ending("--html", config.html or default, ".html", ".htm")
        json = _check_ending("--json", config.json_path or html.with_suffix(".json"), ".json")
        with needs_extra("train"):
            from training.report.html_page import as_html
            from training.report.run import evaluate_bundle
            from training.report.text import as_text

        evaluation, trial = evaluate_bundle(bundle, config)
        with suppress(BrokenPipeError):  # The files are wanted even if the text is cut short, as by `head`.
            print(as_text(evaluation), flush=True)
        _write(json, evaluation.as_json())
        _write(html, as_html(evaluation, trial))
        print(f"\nWrote {html} and {json}.")


if __name__ == "__main__":
    main()
