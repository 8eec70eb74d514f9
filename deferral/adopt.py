"""deferral adopt: list the prompts that a proxy has relayed, or make one of them its task."""

import argparse
from collections.abc import Sequence

from model_store.errors import DeferralError, exit_on_error
from model_store.flags import Parser
from model_store.manifest import Task
from model_store.spelling import quoted
from model_store.store import Store, default_root
from service.settings import DatabaseSettings
from training.command_line import needs_extra


def _parser() -> argparse.ArgumentParser:
    summary = (
        "Make a prompt that the proxy has relayed its task. The model starts again from that prompt's answers, and the"
        " old task is relayed from then on."
    )
    parser = Parser(prog="deferral adopt", description=summary)
    parser.add_argument("id", nargs="?", metavar="ID", help="the prompt's id; with none, the prompts are listed")
    DatabaseSettings.add_flags(parser)
    parser.add_argument(
        "--store", default=default_root(), help="the store's folder (default: DEFERRAL_STORE, or models)"
    )
    return parser


def _adopt_or_list(flags: argparse.Namespace) -> str:
    from service.ledger import policies
    from service.ledger.schema import open_ledger
    from service.proxy.relays import proxy_status

    with needs_extra("train"):
        from service.proxy.tasks import adopt, describe_task

    settings, store = DatabaseSettings.from_flags(flags), Store(flags.store)
    promoted = store.open(settings.model_name)
    with open_ledger(settings.database_url) as ledger, ledger.read() as transaction:
        policy = policies.current(transaction).policy
        if (status := proxy_status(transaction, promoted.manifest)) is None:
            raise DeferralError(f"{promoted.reference} isn't a proxy's model; give the proxy's --model and --store")
    adoptable = {each.id: each for each in status.prompts if each.classes}
    if flags.id is None:
        lines = [
            f"{each.id}  {each.requests:>9,} requests  {each.model}  {quoted(each.classes, most=3)}  {each.excerpt!r}"
            for each in adoptable.values()
        ]
        heading = "Relayed prompts that `deferral adopt ID` takes:" if lines else "No other such prompt has come."
        return "\n".join([f"At present {describe_task(promoted)}.", heading, *lines])
    if status.task and flags.id == status.task.id:
        return f"Nothing changes, since {describe_task(promoted)}."
    if (prompt := adoptable.get(flags.id)) is None:
        raise DeferralError(f"no relayed prompt with classes has the id {flags.id!r}; `deferral adopt` lists them")
    if policy.needs_channels:
        raise DeferralError(
            "a blank model can't follow costs, combine or max_experts; take them out of the policy first"
        )
    task = Task(id=prompt.id, model=prompt.model, instructions=prompt.excerpt)
    return f"Now {describe_task(adopt(store, promoted.name, task, prompt.classes))}."


def main(arguments: Sequence[str] | None = None) -> None:
    flags = _parser().parse_args(arguments)  # Answers --help before the slow imports.
    with exit_on_error():
        print(_adopt_or_list(flags))


if __name__ == "__main__":
    main()
