"""What a rollback sets aside, and which refits are deleted."""

import os
import shutil

import pytest

from deferral.learning.history import Learnt, delete_old_refits, learnt_by
from model_store.store import Store
from tests.kit.bundles import CLASSES, publish


@pytest.fixture
def store(tmp_path):
    publish(tmp_path, recipe=Learnt(until=1000).notes)
    return Store(tmp_path)


def promoted(store, learnt=None, **fields):
    bundle = publish(store.root, recipe=(learnt or Learnt(until=0, by_service=True)).notes, **fields)
    store.promote("default", bundle.version)
    return bundle.version


def next_round(store):
    return learnt_by(store, store.open("default"))


@pytest.mark.parametrize("undo", [lambda store: store.roll_back("default"), lambda store: store.promote("default", 1)])
def test_going_back_sets_answers_aside_until_that_version_is_promoted_again(store, undo):
    promoted(store, Learnt(until=2000))
    undo(store)
    os.utime(store.root / "default/promoted", (3, 3))
    after = next_round(store)
    assert (after.until, [after.is_set_aside(each) for each in (1000, 1001, 3000, 3001)]) == (3000, [0, 1, 1, 0])
    promoted(store, Learnt(until=4000, set_aside=after.set_aside))
    assert next_round(store).set_aside == ((1000, 3000),)
    store.promote("default", 2)
    assert not next_round(store).is_set_aside(1500)


def test_only_the_services_old_refits_go_and_rollback_passes_over_them(store):
    by_person, with_cow = promoted(store, Learnt(until=0)), promoted(store, classes=(*CLASSES, "cow"))
    for _ in range(9):
        promoted(store)
    delete_old_refits(store, "default", in_use={6})
    assert store.versions("default") == [1, by_person, with_cow, 6, 9, 10, 11, 12]
    assert [store.roll_back("default") for _ in range(5)] == [11, 10, 9, 6, with_cow]
    delete_old_refits(store, "default", in_use=())
    assert store.versions("default") == [1, by_person, with_cow, 12]
    assert sorted(each.name for each in (store.root / "default").iterdir() if each.is_dir()) == ["1", "12", "2", "3"]


def test_a_number_is_not_used_again(store):
    promoted(store)
    store.roll_back("default")
    shutil.rmtree(store.root / "default/2")
    assert store.rejected("default") == [2]
    assert promoted(store) == 3
