import pytest

from model_store.inputs import KINDS
from training.config import FitConfig
from training.data import DataOptions
from training.input_kinds import TRAINING_KINDS


def test_every_kind_that_is_served_can_be_trained():
    assert TRAINING_KINDS.keys() == KINDS.keys()


@pytest.mark.parametrize(
    ("kind", "given", "arch"),
    [("image", None, "resnet8"), ("row", None, "mlp"), ("row", "linear", "linear"), ("row", "resnet8", "resnet8")],
)
def test_the_kind_chooses_the_network_unless_the_user_did(kind, given, arch):
    assert FitConfig(data=DataOptions(data="own.csv"), arch=given).for_kind(kind).recipe()["arch"] == arch
