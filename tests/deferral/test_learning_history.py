"""What a rollback sets aside, and which refits are deleted."""

import shlex
import shutil

import pytest

from deferral.learning.history import delete_old_refits
from model_store.__main__ import main
from model_store.errors import BundleError
from model_store.rollbacks import Learnt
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


def set_aside_since(store):
    return [each.since for each in store.rollbacks("default")]


@pytest.mark.parametrize("undo", [["rollback", "default"], ["promote", "default@1"]])
def test_going_back_says_what_it_sets_aside_and_how_to_undo_that(store, undo, capsys, tmp_path_factory):
    promoted(store, Learnt(until=2000))
    main([*undo, "--store", str(store.root)])
    said = capsys.readouterr().out
    assert "answers given from 1970-01-01 00:00:01 UTC, when version 1 was fitted, until" in said
    (rollback,) = store.rollbacks("default")
    assert [rollback.sets_aside(each) for each in (1000, 1001, rollback.at, rollback.at + 1)] == [0, 1, 1, 0]
    promoted(store, Learnt(until=rollback.at + 1))
    copy = shutil.copytree(store.root, tmp_path_factory.mktemp("copy") / "store", copy_function=shutil.copy)
    assert Store(copy).rollbacks("default") == [rollback]
    main(shlex.split(said.split("deferral models")[1]))
    assert "takes its answers again" in capsys.readouterr().out
    assert set_aside_since(store) == []


def test_a_rollback_too_far_can_be_undone_alone(store):
    for until in (2000, 3000):
        promoted(store, Learnt(until=until))
    assert [store.roll_back("default") for _ in range(2)] == [2, 1]
    store.promote("default", 2)
    assert set_aside_since(store) == [2000]


def test_going_back_past_a_blank_version_restores_the_earlier_answers(store):
    store.promote("default", publish(store.root, recipe={"data": None, "refit_flags": {}}).version)
    promoted(store, Learnt(until=3000))
    assert (store.roll_back("default"), set_aside_since(store)) == (2, [0])
    assert (store.roll_back("default"), set_aside_since(store)) == (1, [1000])


def test_only_the_services_old_refits_go_and_a_rollback_stops_at_them(store):
    by_person, with_cow = promoted(store, Learnt(until=0)), promoted(store, classes=(*CLASSES, "cow"))
    for until in range(1, 10):
        promoted(store, Learnt(until=until, by_service=True))
    delete_old_refits(store, "default", in_use={6})
    assert store.versions("default") == [1, by_person, with_cow, 6, 9, 10, 11, 12]
    assert [store.roll_back("default") for _ in range(3)] == [11, 10, 9]
    with pytest.raises(BundleError, match=r"default@8, .* has been deleted.* promote default@VERSION"):
        store.roll_back("default")
    assert (store.promoted("default"), len(set_aside_since(store))) == (9, 3)
    for _ in range(4):
        promoted(store)
    delete_old_refits(store, "default", in_use=())
    assert store.versions("default") == [1, by_person, with_cow, *range(10, 17)]


def test_a_number_is_not_used_again(store):
    promoted(store)
    store.roll_back("default")
    shutil.rmtree(store.root / "default/2")
    assert promoted(store) == 3
