"""Fits the channels, as rich as held-out answers support.

    log P(m | y, x) = [m = y]·(skill + signs(x) + strengths(x)) + bias[m] + hints(x)[m] + leanings(x)[m] + counts[y, m]

The counts come from every answer whose truth is known. The other terms need scores from a classifier that never saw
the row, so they come from the answers on tuning rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from model_store.channels import Channels
from training.gain.channels.confusion import Confusion
from training.gain.channels.dependence import learn_dependence
from training.gain.channels.layer import SUREST, ChannelLayer, hints
from training.gain.channels.team import Answers
from training.gain.channels.unseen_answers import unseen_answers
from training.gain.selection import Candidate, select
from training.gain.softmax import Cases, Floats, Indices, Part, Term, Weights, by_term

# Answers times classes, which is what a step of the fit costs in time and memory.
_MOST_CELLS = 2_000_000
_MOST_ANSWERS = 100_000
_MOST_WEIGHTS = 200_000
_ALWAYS = {Part("skill"): 1.0, Part("counts"): 16.0}
_MEANINGS = {
    "bias": "the class",
    "hints": "the model's doubt",
    "signs": "the model's doubt",
    "strengths": "the input",
    "leanings": "the input",
}


class Evidence(NamedTuple):
    """What is known of each tuning row."""

    rows: Indices  # In the data set, ascending.
    folds: Indices
    probabilities: Tensor
    signs: Tensor
    traits: Tensor | None
    worth: Floats | None = None


class Learnt(NamedTuple):
    channels: Channels
    layer: ChannelLayer
    answers: Answers
    shared: tuple[str, ...]  # What the answers were found to depend on, in words.
    own: tuple[str, ...]  # Those of them in which the experts differ.


def learn_channels(names: Sequence[str], answers: Answers, evidence: Evidence, seed: int) -> Learnt:
    experts, classes = len(names), evidence.probabilities.shape[1]
    log_confusion = np.zeros((experts, classes, classes), np.float32)
    if not len(answers.rows):
        channels = Channels(names, log_confusion)
        always_right = {"skill": np.full((experts, 1), SUREST, np.float32)}
        return Learnt(channels, ChannelLayer(channels, log_confusion, always_right), answers, (), ())

    confusion = Confusion(answers, experts, classes)
    scored = np.flatnonzero(np.isin(answers.rows, evidence.rows))
    kept = np.sort(np.random.default_rng(seed).permutation(scored)[: min(_MOST_ANSWERS, _MOST_CELLS // classes)])
    at = evidence.rows.searchsorted(answers.rows[kept])
    cases = _cases(answers.where(kept), at, confusion, evidence, experts)
    chosen = select(cases, evidence.folds[at], _ALWAYS, _candidates(cases))
    weights = chosen.weights

    totals = {name: np.broadcast_to(each, (experts, *each.shape[1:])) for name, each in by_term(weights).items()}
    every = np.arange(classes)
    for expert, (on_class, on_slips) in enumerate(1 + totals["counts"]):
        overall, for_class = confusion.odds(np.full(classes, expert), every)
        log_confusion[expert] = on_slips * confusion.slips(np.full(classes, expert), every)
        log_confusion[expert, every, every] = overall + np.log(classes - 1) + on_class * for_class
    probabilities = evidence.probabilities.numpy()[at]
    unseen = unseen_answers(answers.where(kept), cases, probabilities, evidence.folds[at], chosen, log_confusion)
    channels = Channels(names, log_confusion, learn_dependence(unseen, answers, confusion.error_rates, seed))
    counted = ["the class"] if confusion.by_class else []
    layer = ChannelLayer(channels, log_confusion, totals)
    return Learnt(
        channels, layer, answers, tuple(dict.fromkeys(counted + _words(weights))), tuple(_words(weights, own=True))
    )


def _cases(answers: Answers, at: Indices, confusion: Confusion, evidence: Evidence, experts: int) -> Cases:
    j, _, y, given = answers
    slips, cases = confusion.slips(j, y, answers).T, np.arange(len(y))
    overall, for_class = confusion.odds(j, y, answers)
    counts = np.stack([np.zeros_like(slips), slips])
    counts[0, y, cases] = for_class
    offsets = counts.sum(0)
    offsets[y, cases] += overall + np.log(len(slips) - 1)

    def across(values: Tensor) -> Floats:
        return np.ascontiguousarray(values.numpy()[at].T)

    ones = np.ones((1, len(y)), np.float32)
    terms = {
        "skill": Term("anchor", ones),
        "counts": Term("shared", np.ascontiguousarray(counts)),
        "bias": Term("separate", ones),
        "hints": Term("shared", np.stack([across(hint) for hint in hints(evidence.probabilities)])),
        "signs": Term("anchor", across(evidence.signs)),
    }
    if evidence.traits is not None:
        traits = across(evidence.traits)
        terms |= {"strengths": Term("anchor", traits), "leanings": Term("separate", traits)}
    worth = None if evidence.worth is None else evidence.worth[at]
    return Cases(y, given, j, experts, np.ascontiguousarray(offsets), terms, worth)


def _candidates(cases: Cases) -> list[Candidate]:
    """From the plainest to the richest. Each is tried for the whole team, and then for each expert."""
    candidates = []
    for terms, firmest in [
        (("skill", "bias", "hints"), 64),
        (("signs",), 64),
        (("leanings",), 1024),
        (("strengths",), 4096),
    ]:
        for own in (False, True)[: cases.team_size]:
            parts = tuple(part for term in terms if term in cases.terms and (part := Part(term, own)) not in _ALWAYS)
            if parts and sum(np.prod(cases.shape(part)) for part in parts) <= _MOST_WEIGHTS:
                candidates.append(Candidate(parts, firmest))
    return candidates


def _words(weights: Weights, *, own: bool = False) -> list[str]:
    found = {part.term for part in weights if part.own or not own}
    return list(dict.fromkeys(words for term, words in _MEANINGS.items() if term in found))
