"""Moves and outages, among seeded clusters whose expert is wrong on one case in twenty."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import normalize

from training.data import DataOptions, load_dataset
from training.data.dataset import LEFT_OUT
from training.gain.probabilities import ANY_CLASS, Doubts
from training.learning.changes import usual_mistakes, without_superseded
from training.learning.earlier_votes import EarlierVotes
from training.learning.moves import find_moves
from training.learning.outages import outages

CLASSES, BEFORE = 12, 400
SEEDS = range(5)


def traffic(count, seed):
    random = np.random.default_rng(seed)
    kinds = random.integers(CLASSES, size=count)
    x = random.normal(size=(CLASSES, 24))[kinds] + 0.5 * random.normal(size=(count, 24))
    return normalize(torch.tensor(x).float()), kinds


def votes_on(x, labels, seed, noise=0.05):
    random = np.random.default_rng([seed, 1])
    answers = np.where(random.random(len(labels)) < noise, random.integers(CLASSES, size=len(labels)), labels)
    return EarlierVotes.of(x, answers, CLASSES, 1)


def refiled(kinds, moves):
    return np.array([moves.get(each, each) for each in kinds])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("order", ["mixed", "sorted"])
def test_noise_alone_changes_no_label(seed, order):
    x, kinds = traffic(800, seed)
    rows = kinds.argsort() if order == "sorted" else np.arange(800)
    votes = votes_on(x[rows], kinds[rows], seed)
    assert not outages(votes).any()
    assert (find_moves(votes, in_part=True).labels == votes.labels).all()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("moves", [{0: 1, 2: 3}, {0: 1, 1: 0}], ids=["merged", "swapped"])
def test_old_rows_follow_a_class_that_has_moved(seed, moves):
    x, kinds = traffic(BEFORE + 120, seed)
    now = refiled(kinds, moves)
    votes = votes_on(x, np.r_[kinds[:BEFORE], now[BEFORE:]], seed)
    labels = find_moves(votes, in_part=True).labels
    assert not outages(votes).any()
    assert (labels == now)[now != kinds].mean() > 0.85
    assert (labels == now)[now == kinds].mean() > 0.9


@pytest.mark.parametrize("seed", SEEDS)
def test_only_the_part_that_has_moved_is_relabelled(seed):
    x, kinds = traffic(BEFORE + 200, seed)
    then, now = refiled(kinds, {1: 0}), refiled(kinds, {1: 2})
    labels = find_moves(votes_on(x, np.r_[then[:BEFORE], now[BEFORE:]], seed), in_part=True).labels
    assert (labels[kinds == 1] == 2).mean() > 0.8
    assert (labels[kinds == 0] == 0).mean() > 0.8


def test_a_class_is_doubted_before_it_is_relabelled_and_an_answer_as_of_old_ends_the_doubt():
    x, kinds = traffic(BEFORE + 200, 0)
    later = BEFORE + np.flatnonzero(kinds[BEFORE:] == 0)

    def after(*answers):
        rows = np.r_[:BEFORE, later[: len(answers)]]
        found = find_moves(votes_on(x[rows], np.r_[kinds[:BEFORE], answers], 0, noise=0), in_part=True)
        return found.doubts.get((0, 1), 0), (found.labels[:BEFORE] != kinds[:BEFORE]).any()

    assert after(1, 1) == (0.45, False)
    assert after(1, 1, 1, 1) == (0, True)
    assert after(1, 0, 0) == (0, False)


@pytest.mark.parametrize(("moves", "suspects"), [({0: 1}, []), ({0: 1, 2: 3}, [10, 11])])
def test_once_several_classes_have_moved_those_not_seen_since_are_doubted(moves, suspects):
    x, kinds = traffic(BEFORE + 120, 0)
    rows = np.r_[:BEFORE, BEFORE + np.flatnonzero(kinds[BEFORE:] < 10)]
    labels = np.r_[kinds[:BEFORE], refiled(kinds[BEFORE:], moves)][rows]
    doubts = find_moves(votes_on(x[rows], labels, 0, noise=0), in_part=True).doubts
    assert [old for old, new in doubts if new == ANY_CLASS] == suspects


def test_a_class_with_several_doubts_gives_up_only_the_largest_share():
    doubts = Doubts({(0, 1): 0.4, (0, ANY_CLASS): 0.4, (2, 3): 0.1}, 4)
    assert doubts(torch.eye(4)[:3]).numpy() == pytest.approx(
        np.array([[0.65, 0.25, 0.05, 0.05], [0, 1, 0, 0], [0, 0, 0.9, 0.1]])
    )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("stuck", [False, True])
def test_an_outage_is_found_once_it_is_over_too(seed, stuck):
    x, kinds = traffic(BEFORE + 160, seed)
    kinds[BEFORE:-100] = 3 if stuck else np.random.default_rng(seed + 9).integers(CLASSES, size=60)
    found = outages(votes_on(x, kinds, seed, noise=0))
    assert found[BEFORE:-100].mean() > 0.9
    assert found.sum() < 66


def two_classes(count, seed, share=0.25):
    """Rows whose classes overlap, so that the best guess is wrong on about one in seven."""
    random = np.random.default_rng(seed)
    kinds = (random.random(count) < share).astype(np.int64)
    return torch.tensor(random.normal(size=(count, 4)) + 0.9 * kinds[:, None]).float() / 2, kinds


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("answer", [0, 1], ids=["majority", "minority"])
@pytest.mark.parametrize("end", [1150, 1300], ids=["over", "going on"])
@pytest.mark.parametrize("deferred", [False, True], ids=["all", "hard cases"])
def test_an_expert_who_is_stuck_on_one_of_two_classes_is_found(seed, answer, end, deferred):
    x, kinds = two_classes(5000, seed)
    is_hard = (x.sum(1).numpy() - 1.5) ** 2 < 0.5
    rows = np.flatnonzero((np.arange(5000) < BEFORE) | is_hard | (not deferred))[:1300]
    x, kinds = x[rows], kinds[rows]
    kinds[700:end] = answer
    found = outages(EarlierVotes.of(x, kinds, 2, BEFORE))
    assert found[700:end].all()
    assert found.sum() < end - 700 + 30


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", [0, 1], ids=["majority", "minority"])
def test_a_batch_that_really_is_of_one_of_two_classes_is_kept(seed, kind):
    x, kinds = two_classes(4000, seed)
    rows = np.r_[:700, 700 + np.flatnonzero(kinds[700:] == kind)[:450]]
    assert not outages(EarlierVotes.of(x[rows], kinds[rows], 2, BEFORE)).any()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("share", [0.25, 0.02, 0.002])
def test_the_long_runs_of_a_common_class_are_no_outage(seed, share):
    assert not outages(EarlierVotes.of(*two_classes(2000, seed, share), 2, BEFORE)).any()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_answers_beside_a_long_run_of_a_rare_class_are_kept(seed):
    x, kinds = two_classes(1300, seed, share=0.02)
    kinds[700:1150] = 1
    found = outages(EarlierVotes.of(x, kinds, 2, BEFORE))
    assert found[700:1150].all()
    assert found.sum() < 455


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("answer", [0, 1], ids=["new class", "old class"])
def test_a_burst_on_a_new_subject_is_no_outage(seed, answer):
    x, kinds = traffic(800, seed)
    rows = np.r_[np.flatnonzero(kinds != 0), np.flatnonzero(kinds == 0)]
    assert not outages(votes_on(x[rows], refiled(kinds, {0: answer})[rows], seed, noise=0)).any()


def test_a_mistake_that_the_truth_shows_to_be_usual_is_no_move():
    x, kinds = traffic(BEFORE + 120, 0)
    answers = refiled(kinds, {0: 1})
    labels, unchecked = np.r_[kinds[:BEFORE], answers[BEFORE:]], np.arange(len(kinds)) >= BEFORE
    usual = usual_mistakes(SimpleNamespace(labels=labels, answers=answers[:, None], expert_labelled=unchecked))
    found = find_moves(votes_on(x, labels, 0, noise=0), in_part=False, excluded=usual)
    assert (usual, found.doubts, (found.labels == labels).all()) == ({(0, 1)}, {}, True)


def test_the_last_label_of_a_text_stands_unless_an_earlier_one_is_the_truth(tmp_path):
    rows = [(f"message {number}", "yes", "truth") for number in range(30)]
    rows += [("message 0", "no", "expert"), ("message 1", "no", "truth")]
    rows += [("again", "yes", "expert"), ("again", "no", "expert"), ("Again", "no", "expert")]
    pd.DataFrame(rows, columns=["text", "label", "label_source"]).to_csv(tmp_path / "cases.csv", index=False)
    dataset = without_superseded(load_dataset(DataOptions(data=str(tmp_path / "cases.csv"))))
    assert np.flatnonzero(dataset.splits == LEFT_OUT).tolist() == [1, 30, 32]
