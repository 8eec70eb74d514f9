"""The service's loop with no server and no export, which makes many runs affordable.

The fit, the rule of promotion, the schedule, the count and the plans are the product's own. A round takes no time, as
it would with a week's traffic.
"""

import csv
from functools import cache

import numpy as np
import torch

from benchmarks.goal import SimulatedLedger
from benchmarks.learning.stream import Run
from model_store.rule import Pricing
from model_store.store import Store
from model_store.table_format import BOOKKEEPING
from service.accounting.goal import count_by_audits
from service.monitoring.learning import LearnerRecord
from service.policy import controller
from service.policy.controller import RECENT_INPUTS
from training import fit
from training.data import DataOptions
from training.data.loading import load_dataset
from training.embedding.embeddings import Embeddings
from training.learning.incumbent import Incumbent
from training.learning.proposal import propose
from training.networks import text_network
from training.networks.round_memory import RoundMemory

CPU = torch.device("cpu")
_kept = RoundMemory()


@cache
def blank_bundle(folder, classes):
    fit.main(["--classes", *classes, "--input", "text", "--store", str(folder / "models")])
    return Store(folder / "models").open("default")


def as_dataset(stream, folder):
    path = folder / "stream.csv"
    rows = zip(stream.texts, np.array(stream.classes)[stream.answers], strict=True)
    _write(path, [("text", "label"), *rows])
    return load_dataset(DataOptions(data=str(path)))


def published_embeddings(stream, folder):
    """Returns each text's embedding by the blank bundle's encoder, for a rival."""
    arch = blank_bundle(folder, tuple(stream.classes)).manifest.recipe["guessed_by"]
    network = text_network(arch, len(stream.classes), defer_logit=False, freeze=True)
    found = Embeddings(network, as_dataset(stream, folder), CPU).of(np.arange(len(stream.texts)))
    return torch.nn.functional.normalize(found[:, network.layout.columns("published")]).numpy()


def replay(stream, policy, folder):
    blank, count = blank_bundle(folder, tuple(stream.classes)), len(stream.texts)
    dataset, luck = as_dataset(stream, folder), np.random.default_rng([stream.seed, 1]).random(count)
    published_embeddings(stream, folder)  # Which leaves them in the cache, where each round finds its cases'.
    incumbent, ledger, record = Incumbent(blank), SimulatedLedger(), LearnerRecord()
    # A blank bundle defers everything, as a goal does an unfamiliar input.
    labels, doubts, chances = np.zeros(count, int), np.ones(count), np.zeros(count)
    called, at, learnt_until = np.zeros(count, bool), 0, 0
    while at < count:
        recent, step = doubts[max(0, at - RECENT_INPUTS) : at], slice(at, at := min(at + 20, count))
        if goal := policy.goal:
            plan = controller.plan(goal, count_by_audits(goal, ledger.sums), recent[recent < 1], 0 * recent[recent < 1])
            disagrees = labels[step] != stream.answers[step]
            chances[step], called[step], deferred = ledger.decide(plan, doubts[step], disagrees, luck[step])
        else:
            deferred = doubts[step] > policy.c0
            chances[step] = policy.audit_rate * ~deferred
            called[step] = deferred | (luck[step] < chances[step])
        labels[step] = np.where(deferred, stream.answers[step], labels[step])
        if at < count and record.is_due(called.sum(), 0):
            cases = np.flatnonzero(called)
            record.answers = record.cases = len(cases)
            fitted = _refit(stream, policy, incumbent, cases, chances, (cases >= learnt_until).tolist(), folder)
            if fitted:
                incumbent, learnt_until = Incumbent(blank, fitted), at
                scores = fitted.score(np.arange(at, count), dataset)
                labels[at:] = np.array([stream.classes.index(name) for name in fitted.classes])[scores.labels]
                doubt = controller.disagreement(scores.confidence, scores.expert_accuracy)
                doubts[at:] = np.where(scores.unfamiliar, 1, doubt) if policy.goal else scores.gain
    return Run(labels, called)


def _refit(stream, policy, incumbent, cases, chances, new, folder):
    """Returns the refit if it would be promoted."""
    answers = np.array(stream.classes)[stream.answers]
    rows = [(f"{at:08}", answers[at], answers[at], "expert", chances[at] or 1, stream.texts[at]) for at in cases]
    _write(table := folder / "cases.csv", [(*BOOKKEEPING, "text"), *rows])
    with _kept.for_round([row[0] for row in rows]):
        proposal = propose(Store(folder / "models"), incumbent, table, new, Pricing(policy.c0), "cpu", lambda _: None)
    return proposal.fitted if proposal.better else None


def _write(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
