import pytest

from model_store.inputs import KINDS, Feature, ImageSpec, RowSpec, TextSpec
from training.config import FitConfig
from training.data import DataOptions
from training.input_kinds import TRAINING_KINDS

IMAGE, ROW = ImageSpec(height=8, width=8), RowSpec(features=(Feature(name="amount"),))


def test_every_kind_that_is_served_can_be_trained():
    assert TRAINING_KINDS.keys() == KINDS.keys()


@pytest.mark.parametrize(
    ("spec", "given", "arch", "frozen"),
    [
        (IMAGE, {"epochs": 1}, "hf:facebook/dinov2-small", True),
        (IMAGE, {"augment": True}, "resnet8", False),
        (TextSpec(), {"epochs": 1}, "hf:sentence-transformers/all-MiniLM-L6-v2", True),
        (TextSpec(), {"epochs": 1, "freeze": True}, "hf:sentence-transformers/all-MiniLM-L6-v2", True),
        (TextSpec(), {"arch": "hf:own"}, "hf:own", False),
        (ROW, {"loss": "ce"}, "mlp", False),
        (ROW, {"arch": "linear"}, "linear", False),
        (ROW, {"arch": "resnet8"}, "resnet8", False),
    ],
)
def test_the_kind_chooses_the_network_unless_the_user_did(spec, given, arch, frozen):
    recipe = FitConfig(data=DataOptions(data="own.csv"), **given).for_data(spec, has_answers=True).recipe()
    assert (recipe["arch"], recipe["freeze"]) == (arch, frozen)
