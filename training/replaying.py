"""One run of `deferral replay`: choosing the rows, sending them, and summing up what became of them."""

import argparse
import json
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from deferral_client import Client
from model_store.errors import DeferralError
from model_store.files import write_private
from model_store.inputs import KINDS
from model_store.rule.channels import DEFAULT_EXPERT
from model_store.rule.costs import cost_matrix
from training.data import NOT_ASKED, DataOptions, Dataset, Split, with_specialist
from training.data.dataset import LEFT_OUT, SPLITS
from training.data.experts import with_experts_of, with_remote_expert
from training.evaluation.fitted_rows import FitRecord, match_rows
from training.served_row import ReplayedRow, RowReplayer
from training.service_client import connect, explained, readable_policy, served_model


def _load(served: dict[str, Any], given: Mapping[str, Any], split: Split) -> tuple[Dataset, str]:
    """Returns the rows, split as the bundle's were, and the words for whose answers they hold."""
    fit = FitRecord.model_validate(served)
    options = fit.options_with(given)
    dataset = fit.load(options)
    if split == "test":
        dataset = _without_fitted_rows(fit, dataset, options)
    expert, same_data = served["fitted_expert"], fit.names_own_file(options)
    if expert["kind"] == "specialist" and (same_data or (dataset.answers == NOT_ASKED).all()):
        _, classes, accuracy = expert["name"].split(":")
        dataset = with_specialist(dataset, int(classes), float(accuracy), options.seed)
        return dataset, f"the simulated expert {expert['name']}"
    if expert["kind"] == "remote" and same_data:
        dataset = with_remote_expert(dataset, expert["name"], options)
    dataset, notices = with_experts_of(dataset, served.get("channels", ()), options)
    dataset = replace(dataset, notices=(*dataset.notices, *notices))
    plain = dataset.experts == (DEFAULT_EXPERT,)
    return dataset, f"the data's column {options.expert_column!r}" if plain else "the data's experts"


def _without_fitted_rows(fit: FitRecord, dataset: Dataset, options: DataOptions) -> Dataset:
    known = match_rows(fit, dataset, options)
    for line in [*known.notices, *(f"Caution: {doubt}" for doubt in known.doubts)]:
        print(line)
    splits = np.where(known.unseen, known.dataset.splits, LEFT_OUT).astype(np.int8)
    if len(dataset.rows("test")) and SPLITS.index("test") not in splits:
        raise DeferralError(f"{options.data} has no test rows that {fit.reference} wasn't fitted on")
    return replace(dataset, splits=splits)


def _player(client: Client, served: dict[str, Any], dataset: Dataset, arguments: argparse.Namespace) -> RowReplayer:
    policy = readable_policy(client, needed=arguments.answer) if arguments.answer or served.get("channels") else {}
    if policy is None:
        print("Caution: this key may not read the policy, so mistakes are scored at the bundle's own costs.")
        policy = {"costs": served["costs"]}
    return RowReplayer(
        client,
        dataset,
        served.get("experts", {}),
        cost_matrix(policy.get("costs"), dataset.classes),
        goes_on=bool(policy.get("combine")) or policy.get("max_experts", 1) > 1,
        answer=arguments.answer,
        answer_audits=arguments.answer and bool(policy["audit_rate"]),
        truth=arguments.truth,
    )


def _send_all(player: RowReplayer, rows: list[int], concurrency: int) -> Iterator[ReplayedRow]:
    # Executor.map would read every input into memory at the start.
    waiting: deque[Future[ReplayedRow]] = deque()
    pool = ThreadPoolExecutor(concurrency)
    try:
        for row, raw in zip(rows, player.dataset.inputs.raw(rows), strict=True):
            waiting.append(pool.submit(player.play, row, raw))
            if len(waiting) >= 2 * concurrency:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
    finally:
        pool.shutdown(cancel_futures=True)


def _choose_rows(dataset: Dataset, arguments: argparse.Namespace) -> list[int]:
    rows = dataset.rows(arguments.split)
    if not len(rows):
        raise DeferralError(f"the data has no {arguments.split} rows; choose others with --split")
    # Spread evenly, because the first rows of a folder or a sorted table are all of one class.
    count = min(len(rows), arguments.limit or len(rows))
    return [int(row) for row in rows[np.arange(count) * len(rows) // count]]


def _save_sample(dataset: Dataset, row: int, path: Path) -> None:
    content, media_type = KINDS[dataset.inputs.kind].as_request(next(dataset.inputs.raw([row])))
    if media_type == "application/json":  # Laid out for a person to edit.
        content = json.dumps(json.loads(content), indent=2).encode() + b"\n"
    try:
        write_private(path, content)
    except OSError as error:
        raise DeferralError(f"can't write {path} ({error.strerror})") from error
    label = dataset.classes[dataset.labels[row]]
    print(f"Saved the {dataset.inputs.kind} with the highest gain, of class {label}, as {path}.")


def _report(outcomes: list[ReplayedRow], expert: str, answer: bool, measure: str) -> None:
    print(f"requests       {len(outcomes)}")
    print(f"deferral rate  {np.mean([each.deferred for each in outcomes]):.1%}")
    print(f"{measure:<15}{np.mean([each.right for each in outcomes]):.1%}")
    print(f"system cost    {100 * np.mean([each.cost for each in outcomes]):.2f}")
    if len(asked := Counter(name for each in outcomes for name in each.experts)) > 1:
        print(f"Consultations by expert: {', '.join(f'{name!r} {count}' for name, count in asked.most_common())}.")
    if count := sum(each.unfinished for each in outcomes):
        print(
            f"Caution: {count} decisions are unfinished, and are scored as if the next answer were final. The policy"
            " may combine it or ask again: to play that out, pass --answer to a service whose experts are queues."
        )
    if count := sum(each.from_data for each in outcomes):
        print(f"Deferred rows scored with the answers of {expert}: {count}.")
    if count := sum(each.estimated for each in outcomes):
        print(f"Deferred rows with no expert's answer, scored with the service's estimate of its accuracy: {count}.")
    if pending := sum(each.cases for each in outcomes):
        answered = sum(each.answered for each in outcomes)
        if answer:
            print(f"Answered {answered} of the {pending} cases that this queued, playing {expert}.")
        else:
            print(f"Cases left in the queue: {pending}. With --answer, a replay answers its own.")
    if audits := sum(each.audited for each in outcomes):
        print(f"Audits answered, playing {expert}: {audits}.")


def replay(arguments: argparse.Namespace) -> None:
    given = {
        name: value for name, value in vars(arguments).items() if name in DataOptions.model_fields and value is not None
    }
    with connect(arguments.url) as client, explained():
        served = served_model(client)
        dataset, expert = _load(served, given, arguments.split)
        rows = _choose_rows(dataset, arguments)
        print(f"Sending {arguments.split} rows to {served['name']}@{served['version']} at {arguments.url}.")
        sent = _send_all(_player(client, served, dataset, arguments), rows, arguments.concurrency)
        outcomes = list(tqdm(sent, total=len(rows), unit="row", leave=False, disable=None))
    _report(outcomes, expert, arguments.answer, "agreement" if dataset.labels_are_answers else "accuracy")
    for notice in dataset.notices:
        print(notice)
    if dataset.labels_are_answers:
        print("Warning: the labels are the expert's own answers, so these figures show only agreement with it.")
    if arguments.save_sample:
        _save_sample(dataset, rows[np.argmax([each.gain for each in outcomes])], arguments.save_sample)
