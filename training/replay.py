"""python -m training.replay: sends held-out rows to a running service, and scores its decisions."""

import argparse
import json
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from model_store.errors import DeferralError, exit_on_error
from model_store.inputs import Feature, RawInput
from model_store.rule import realized_costs
from model_store.spelling import fold
from training.extras import needs_extra
from training.service_client import ServiceClient

with needs_extra("train"):
    from tqdm import tqdm

    from training.data import NOT_ASKED, DataOptions, Dataset, load_dataset, with_specialist
    from training.data.dataset import SPLITS

_COLUMNS = ("label_column", "expert_column", "image_column")


@dataclass(frozen=True)
class _FollowUp:
    """What the replay does after each reply."""

    answer: bool
    answer_audits: bool
    truth: bool


@dataclass(frozen=True)
class _Outcome:
    deferred: bool
    pending: bool  # When the reply came.
    answered: bool  # By this replay, playing the expert: a pending deferral, or else an audit.
    right: float  # 1 or 0, or the service's estimate.
    estimated: bool
    from_data: bool  # The data gave the expert's answer, since the reply held none.
    cost: float
    gain: float


def _load(served: dict[str, Any], arguments: argparse.Namespace) -> tuple[Dataset, str]:
    """The rows, split as the bundle's were, and a description of whose answers they hold."""
    recipe = served["recipe"].get("data")
    if not recipe and arguments.data is None:
        raise DeferralError(f"{served['name']}@{served['version']} was fitted on no data; pass --data")
    fitted = DataOptions.model_validate(recipe or {})
    given = {name: value for name in ("data", *_COLUMNS) if (value := getattr(arguments, name)) is not None}
    options = fitted.after_fit(given)
    features = [Feature.model_validate(each) for each in served["input"].get("features", ())]
    dataset = load_dataset(options, classes=served["classes"], features=features)
    expert = served["fitted_expert"]
    same_data = Path(options.data).resolve() == Path(fitted.data).resolve()
    if expert["kind"] == "specialist" and (same_data or (dataset.expert_answers == NOT_ASKED).all()):
        _, classes, accuracy = expert["name"].split(":")
        dataset = with_specialist(dataset, int(classes), float(accuracy), options.seed)
        return dataset, f"the simulated expert {expert['name']}"
    return dataset, f"the data's column {options.expert_column!r}"


def _follow_up(client: ServiceClient, dataset: Dataset, row: int, reply: dict[str, Any], wanted: _FollowUp) -> bool:
    """Whether it answered a case."""
    expert_answer = dataset.expert_answers[row]
    expert_label = dataset.classes[expert_answer] if expert_answer >= 0 else None
    if wanted.truth:
        final_label = expert_label if reply["status"] == "unanswered" else None
        client.tell_truth(reply["id"], dataset.classes[dataset.labels[row]], final_label)
    # A reply doesn't tell of an audit, so any answer of the model's may have a case.
    may_have_case = wanted.answer_audits if reply["decision"] == "predict" else reply["status"] == "pending"
    if not (wanted.answer and may_have_case) or expert_label is None:
        return False
    return client.answer(reply["id"], expert_label, reviewer="replay")


def _send(client: ServiceClient, dataset: Dataset, row: int, raw: RawInput, follow_up: _FollowUp) -> _Outcome:
    try:
        reply = client.predict(raw)
        answered = _follow_up(client, dataset, row, reply, follow_up)
    except DeferralError as error:
        raise DeferralError(f"{dataset.inputs.describe(row)}: {error}") from error
    truth, expert_answer = dataset.labels[row], dataset.expert_answers[row]
    deferred, pending, unlabelled = reply["decision"] == "defer", reply["status"] == "pending", reply["label"] is None
    estimated = bool(unlabelled and expert_answer == NOT_ASKED)
    if unlabelled:
        right = reply["expert_accuracy"] if estimated else float(expert_answer == truth)
    else:
        right = float(fold(reply["label"]) == fold(dataset.classes[truth]))
    consulted = deferred and reply["answered_by"] != "fallback"
    cost = float(realized_costs(consulted, right, right, reply["c0"]))
    return _Outcome(deferred, pending, answered, right, estimated, unlabelled and not estimated, cost, reply["gain"])


def _send_all(
    client: ServiceClient, dataset: Dataset, rows: list[int], arguments: argparse.Namespace
) -> Iterator[_Outcome]:
    follow_up = _FollowUp(arguments.answer, arguments.answer and client.audits(), arguments.truth)
    # Executor.map would read every input into memory at the start.
    waiting: deque[Future[_Outcome]] = deque()
    pool = ThreadPoolExecutor(arguments.concurrency)
    try:
        for row, raw in zip(rows, dataset.inputs.raw(rows), strict=True):
            waiting.append(pool.submit(_send, client, dataset, row, raw, follow_up))
            if len(waiting) >= 2 * arguments.concurrency:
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
    raw = next(dataset.inputs.raw([row]))
    content = raw if isinstance(raw, bytes) else json.dumps({"features": raw}, indent=2).encode() + b"\n"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise DeferralError(f"can't write {path} ({error.strerror})") from error
    label = dataset.classes[dataset.labels[row]]
    print(f"Saved the {dataset.inputs.kind} with the highest gain, of class {label}, as {path}.")


def _report(outcomes: list[_Outcome], expert: str, answer: bool) -> None:
    print(f"requests       {len(outcomes)}")
    print(f"deferral rate  {np.mean([each.deferred for each in outcomes]):.1%}")
    print(f"accuracy       {np.mean([each.right for each in outcomes]):.1%}")
    print(f"system cost    {100 * np.mean([each.cost for each in outcomes]):.2f}")
    if count := sum(each.from_data for each in outcomes):
        print(f"Deferred rows scored with the answers of {expert}: {count}.")
    if count := sum(each.estimated for each in outcomes):
        print(f"Deferred rows with no expert's answer, scored with the service's estimate of its accuracy: {count}.")
    if pending := sum(each.pending for each in outcomes):
        answered = sum(each.answered and each.pending for each in outcomes)
        if answer:
            print(f"Answered {answered} of the {pending} cases that this queued, playing {expert}.")
        else:
            print(f"Cases left in the queue: {pending}. With --answer, a replay answers its own.")
    if audits := sum(each.answered and not each.pending for each in outcomes):
        print(f"Audits answered, playing {expert}: {audits}.")


def _replay(arguments: argparse.Namespace) -> None:
    with closing(ServiceClient(arguments.url)) as client:
        served = client.model()
        dataset, expert = _load(served, arguments)
        rows = _choose_rows(dataset, arguments)
        print(f"Sending {arguments.split} rows to {served['name']}@{served['version']} at {arguments.url}.")
        sent = _send_all(client, dataset, rows, arguments)
        outcomes = list(tqdm(sent, total=len(rows), unit="row", leave=False, disable=None))
    _report(outcomes, expert, arguments.answer)
    if arguments.save_sample:
        _save_sample(dataset, rows[np.argmax([each.gain for each in outcomes])], arguments.save_sample)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a whole number, 1 or more")
    return int(text)


def _url(text: str) -> httpx.URL:
    try:
        return httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _parser() -> argparse.ArgumentParser:
    summary = "Send held-out rows to a running service, and score its decisions. DEFERRAL_KEY gives an API key."
    parser = argparse.ArgumentParser(prog="python -m training.replay", description=summary)
    add = parser.add_argument
    add("--url", type=_url, default="http://127.0.0.1:8000", help="the service (default: %(default)s)")
    add("--data", help="the data, as for training.fit (default: what the served bundle was fitted on)")
    for column in _COLUMNS:
        add(f"--{column.replace('_', '-')}", metavar="NAME", help="default: as the served bundle was fitted")
    add("--split", choices=SPLITS, default="test", help="which rows to send (default: %(default)s)")
    add("--limit", type=_count, metavar="N", help="send at most N rows, spread evenly over the split")
    add("--concurrency", type=_count, default=8, metavar="N", help="requests at a time (default: %(default)s)")
    add("--answer", action="store_true", help="play the expert for the cases that this replay queues")
    add("--truth", action="store_true", help="tell the service each row's true label, for its realised figures")
    add("--save-sample", type=Path, metavar="PATH", help="write the input with the highest gain to PATH")
    return parser


if __name__ == "__main__":
    with exit_on_error():
        _replay(_parser().parse_args())
