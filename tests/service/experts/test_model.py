import pytest

from model_store.inputs import ImageSpec
from model_store.manifest import FittedExpert
from tests.kit.bundles import EASY, HARD, ROW, publish
from tests.kit.server import StartError

pytestmark = pytest.mark.databases("sqlite")


def test_a_model_answers_in_the_reply_with_its_own_preprocessing_and_class_order(serve, store):
    publish(store, "big", spec=ImageSpec(height=6, width=6), classes=("FOX", "cat", "dog"))
    server = serve("--expert", "model:big")
    reply = server.predict(HARD)
    assert (reply["label"], reply["answered_by"], reply["model"]["label"]) == ("fox", "expert", "cat")
    assert reply["expert"] == {"kind": "model", "name": "big"}
    assert server.get(f"/decisions/{reply['id']}") == reply
    assert server.predict(EASY)["label"] == "cat"
    assert server.get("/stats")["cost"]["consultation"] == 0.1
    assert "learnt its gain against" in server.log


def test_the_expert_that_was_fitted_against_gets_no_warning(serve, store):
    publish(store, "big")
    publish(store, "small", expert=FittedExpert(kind="model", name="big", version=1))
    assert serve("--model", "small", "--expert", "model:big").get("/model")["warnings"] == []


@pytest.mark.parametrize(
    ("fields", "cause"), [({"classes": ("cat", "dog", "owl")}, "classes differ.*'owl'"), ({"spec": ROW}, "rows")]
)
def test_an_expert_that_does_not_fit_is_refused_at_start(serve, store, fields, cause):
    publish(store, "big", **fields)
    with pytest.raises(StartError, match=f"error: big@1 can't be the expert of default@1: .*{cause}"):
        serve("--expert", "model:big")
