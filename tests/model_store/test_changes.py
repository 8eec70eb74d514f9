import itertools
import logging
import math

import numpy as np
import pytest

from model_store.changes import Interface, compare, lineage, tolerance
from model_store.errors import InputError
from model_store.inputs import KINDS, Feature, ImageSpec, RowSpec, ScoreSpec
from model_store.manifest import FittedExpert, Manifest
from model_store.store import Store
from tests.kit.bundles import ROW, publish


def rows(names):
    return RowSpec(features=tuple(Feature(name=name) for name in names))


def scores(names, reading="probabilities"):
    return ScoreSpec(features=rows(names).features, reading=reading)


def version(classes="ab", spec=None, **fields):
    spec, expert = spec or rows("xy"), FittedExpert(kind="none")
    return Manifest(classes=tuple(classes), input=spec, c0=0.1, calibrated=True, expert=expert, **fields)


SCORED = version(spec=scores(["score:a", "score:b"]))


@pytest.mark.parametrize(
    ("before", "after", "obstacle"),
    [
        (version(), version("BA", rows("YX")), None),
        (version(), version("acb", rows("xzy")), None),
        (version(), version("acb", rows("x")), None),
        (SCORED, version(spec=scores(["score:a", "score:b", "x"])), None),
        (version(), version("ac"), "classes differ"),
        (version(), version(spec=rows("xz")), "features differ"),
        (version(), version(spec=ImageSpec(height=4, width=4)), "images"),
        (SCORED, version("abc", scores(["score:a", "score:b", "score:c"])), "scores differ"),
        (SCORED, version(spec=scores(["score:a", "score:b"], "logits")), "logits"),
    ],
)
def test_what_can_be_followed_can_be_rolled_back(before, after, obstacle):
    for found in (compare(before, after).obstacle, compare(after, before).obstacle):
        assert obstacle in found if obstacle else found is None


def test_a_service_that_skips_a_version_follows_as_one_that_did_not():
    first, both, last = version("ab"), version("abc"), version("ac")
    assert compare(first, last).obstacle
    assert not compare(first, last, [Interface.of(both)]).obstacle


def test_the_notes_name_what_came_and_went():
    country = Feature(name="x", categories=("PT",))
    before = version("abc", RowSpec(features=(country,)))
    grown = country.model_copy(update={"categories": ("ES", "pt")})
    notes = compare(before, version("ab", RowSpec(features=(grown, Feature(name="z"))))).notes
    assert [note.split(".")[0] for note in notes] == [
        "Classes that it lacks: 'c'",
        "New features: 'z'",
        "Features with new categories: 'x'",
    ]
    assert compare(before, before) == ([], None, None)


@pytest.mark.parametrize(
    ("old", "new", "caution"),
    [
        ("j", "k", None),
        ("", "j", None),
        ("j", "jk", None),
        ("jk", "j", "'k'"),
        ("", "jk", "restart"),
        ("j", "", "chan"),
    ],
)
def test_other_experts_get_a_caution(old, new, caution):
    found = compare(version(experts=tuple(old)), version(experts=tuple(new))).caution
    assert caution in found if caution else found is None


def test_every_version_of_a_lineage_reads_the_requests_of_every_other():
    draw = np.random.default_rng(0)
    for _ in range(100):
        versions = [version(spec=rows(draw.permutation(list("uvwxyz"))[: draw.integers(1, 6)])) for _ in range(4)]
        related = lineage(Interface.of(versions[0]), map(Interface.of, versions))
        for own, other in itertools.product(related, repeat=2):
            allowed = tolerance(own, related)
            spec, sent = rows(own.features).with_tolerance(lambda allowed=allowed: allowed), other.features
            expected = [ord(name) if name in sent else math.nan for name in own.features]
            np.testing.assert_array_equal(spec.encode({name.upper(): ord(name) for name in sent}), expected)
            with pytest.raises(InputError, match="unknown feature 'typo'"):
                spec.encode(dict.fromkeys([*sent, "typo"], 1))


def test_features_beside_scores_may_come_and_go_but_a_score_may_not_be_left_out():
    wide = version(spec=scores(["score:a", "score:b", "x"]))
    related, given = [Interface.of(SCORED), Interface.of(wide)], {"score:a": 0.25, "score:b": 0.75}
    narrow, widened = (
        each.input.with_tolerance(lambda each=each: tolerance(Interface.of(each), related)) for each in (SCORED, wide)
    )
    np.testing.assert_array_equal(narrow.encode(given | {"x": 3}), [0.25, 0.75])
    np.testing.assert_array_equal(widened.encode(given), [0.25, 0.75, math.nan])
    with pytest.raises(InputError, match="no score for 'a'"):
        widened.encode({"score:b": 1})
    with pytest.raises(InputError, match="missing feature"):
        wide.input.encode(given)

    kind = KINDS["score"]
    columns = kind.widened(list(given), [given | {"x": 3}, {"score:c": 1}])
    assert (columns, kind.cells(given, columns, None)) == (["score:a", "score:b", "x"], [0.25, 0.75, None])
    with pytest.raises(InputError, match="other inputs"):
        kind.cells(given, [*columns, "score:c"], None)


def test_promoting_and_rolling_back_warn_of_a_restart_and_only_then(tmp_path, caplog):
    store = Store(tmp_path)
    for fields in [{}, {"classes": ("cat", "cow", "dog", "fox")}, {"spec": ROW}, {"spec": ROW}]:
        publish(tmp_path, **fields)

    def warned(change, *arguments):
        caplog.clear()
        change("default", *arguments)
        return " ".join(each.getMessage() for each in caplog.records if each.levelno == logging.WARNING)

    assert warned(store.promote, 2) == warned(store.roll_back) == ""
    assert "running default@1 needs a restart to serve default@3" in warned(store.promote, 3)
    assert "running default@1 needs a restart to serve default@4" in warned(store.promote, 4)
    assert warned(store.roll_back) == ""
    assert "running default@3 needs a restart to serve default@1" in warned(store.roll_back)
    assert (store.promotions("default"), list(store.interfaces("default"))) == ([1], [1, 2, 3, 4])
