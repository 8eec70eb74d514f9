"""python -m training.replay: sends held-out rows to a running service, and scores its decisions."""

import argparse
import json
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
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

with needs_extra("train"):
    from tqdm import tqdm

    from training.data import NOT_ASKED, DataOptions, Dataset, load_dataset, with_specialist
    from training.data.dataset import SPLITS

_PATIENCE_SECONDS = 60
_COLUMNS = ("label_column", "expert_column", "image_column")


@dataclass(frozen=True)
class _Outcome:
    deferred: bool
    pending: bool  # When the reply came.
    answered: bool  # By this replay, playing the expert.
    right: float  # 1 or 0, or the service's estimate.
    estimated: bool
    from_data: bool  # The data gave the expert's answer, since the reply held none.
    cost: float
    gain: float


def _call(client: httpx.Client, method: str, route: str, **content: Any) -> httpx.Response:
    """Waits out a busy service, for as long as it asks each time."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            response = client.request(method, route, **content)
        except httpx.HTTPError as error:
            advice = "start it with `python -m service`, or pass --url"
            raise DeferralError(f"no reply from the service at {client.base_url} ({error}); {advice}") from error
        asked = response.headers.get("Retry-After", "")
        pause = int(asked) if asked.isdecimal() else 1
        if response.status_code != httpx.codes.SERVICE_UNAVAILABLE or time.monotonic() + pause > deadline:
            return response
        time.sleep(pause)


def _document(response: httpx.Response, *fields: str) -> dict[str, Any]:
    request = f"{response.request.method} {response.request.url}"
    try:
        document = dict(response.json())
    except (ValueError, TypeError):
        document = {}
    if not response.is_success:
        raise DeferralError(f"{request} got {response.status_code}: {document.get('detail', response.reason_phrase)}")
    if not document.keys() >= set(fields):
        raise DeferralError(f"{request} didn't reply as a Deferral service does; check --url")
    return document


def _load(served: dict[str, Any], arguments: argparse.Namespace) -> tuple[Dataset, str]:
    """The rows, split as the bundle's were, and a description of whose answers they hold."""
    recipe = served["recipe"].get("data")
    if not recipe and arguments.data is None:
        raise DeferralError(f"{served['name']}@{served['version']} was fitted on no data; pass --data")
    fitted = DataOptions.model_validate(recipe or {})
    given = {name: value for name in ("data", *_COLUMNS) if (value := getattr(arguments, name)) is not None}
    options = fitted.model_copy(update=given)
    features = [Feature.model_validate(each) for each in served["input"].get("features", ())]
    dataset = load_dataset(options, classes=served["classes"], features=features)
    expert = served["fitted_expert"]
    same_data = Path(options.data).resolve() == Path(fitted.data).resolve()
    if expert["kind"] == "specialist" and (same_data or (dataset.expert_answers == NOT_ASKED).all()):
        _, classes, accuracy = expert["name"].split(":")
        dataset = with_specialist(dataset, int(classes), float(accuracy), options.seed)
        return dataset, f"the simulated expert {expert['name']}"
    return dataset, f"the data's column {options.expert_column!r}"


def _answer(client: httpx.Client, case: str, label: str) -> bool:
    """False if a reviewer got to the case first."""
    claim = _call(client, "POST", "/reviews/claim", json={"reviewer": "replay", "id": case})
    if claim.status_code in (httpx.codes.NO_CONTENT, httpx.codes.CONFLICT):
        return False
    answer = {"lease": _document(claim, "lease")["lease"], "label": label}
    _document(_call(client, "POST", f"/reviews/{case}/answer", json=answer))
    return True


def _send(client: httpx.Client, dataset: Dataset, row: int, raw: RawInput, answer: bool) -> _Outcome:
    content = {"content": raw} if isinstance(raw, bytes) else {"json": {"features": raw}}
    try:
        reply = _document(_call(client, "POST", "/predict", **content), "decision")
    except DeferralError as error:
        raise DeferralError(f"{dataset.inputs.describe(row)}: {error}") from error
    truth, expert_answer = dataset.labels[row], dataset.expert_answers[row]
    deferred, pending, unlabelled = reply["decision"] == "defer", reply["status"] == "pending", reply["label"] is None
    estimated = bool(unlabelled and expert_answer == NOT_ASKED)
    if unlabelled:
        right = reply["expert_accuracy"] if estimated else float(expert_answer == truth)
    else:
        right = float(fold(reply["label"]) == fold(dataset.classes[truth]))
    can_answer = bool(answer and pending and expert_answer >= 0)
    answered = can_answer and _answer(client, reply["id"], dataset.classes[expert_answer])
    consulted = deferred and reply["answered_by"] != "fallback"
    cost = float(realized_costs(consulted, right, right, reply["c0"]))
    return _Outcome(deferred, pending, answered, right, estimated, unlabelled and not estimated, cost, reply["gain"])


def _send_all(
    client: httpx.Client, dataset: Dataset, rows: list[int], arguments: argparse.Namespace
) -> Iterator[_Outcome]:
    # Executor.map would read every input into memory at the start.
    waiting: deque[Future[_Outcome]] = deque()
    pool = ThreadPoolExecutor(arguments.concurrency)
    try:
        for row, raw in zip(rows, dataset.inputs.raw(rows), strict=True):
            waiting.append(pool.submit(_send, client, dataset, row, raw, arguments.answer))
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
        answered = sum(each.answered for each in outcomes)
        if answer:
            print(f"Answered {answered} of the {pending} cases that this queued, playing {expert}.")
        else:
            print(f"Cases left in the queue: {pending}. With --answer, a replay answers its own.")


def _replay(arguments: argparse.Namespace) -> None:
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=arguments.concurrency)
    with httpx.Client(base_url=arguments.url, timeout=_PATIENCE_SECONDS, limits=limits) as client:
        served = _document(
            _call(client, "GET", "/model"), "name", "version", "classes", "input", "recipe", "fitted_expert"
        )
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
    summary = "Send held-out rows to a running service, and score its decisions."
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
    add("--save-sample", type=Path, metavar="PATH", help="write the input with the highest gain to PATH")
    return parser


if __name__ == "__main__":
    with exit_on_error():
        _replay(_parser().parse_args())
