import numpy as np
import pytest

from model_store.errors import BundleError
from model_store.rule.channels import DEPENDENCE_FILE, Channels, Dependence
from model_store.store import Store
from tests.kit.bundles import publish_team

DEPENDENCE = Dependence(np.array([[0, 0.5], [0.25, 0]]), np.array([[1, 0.75, 0.25, 0.5], [1, 1, 0, 0]]), 0.8)


def test_a_bundle_keeps_its_experts_dependence_under_a_checksum(tmp_path):
    publish_team(tmp_path, dependence=DEPENDENCE)
    bundle = Store(tmp_path).open("default")
    np.testing.assert_equal(tuple(bundle.channels.dependence), tuple(DEPENDENCE))
    (bundle.path / DEPENDENCE_FILE).unlink()
    with pytest.raises(BundleError, match=r"dependence\.npz can't be read"):
        Store(tmp_path).open("default")


def test_a_bundle_from_before_that_file_has_independent_experts():
    files = Channels("ab", np.zeros((2, 3, 3)), DEPENDENCE).files()
    del files[DEPENDENCE_FILE]
    np.testing.assert_equal(
        tuple(Channels.from_files("ab", files).dependence), (np.zeros((2, 2)), np.array([[1, 1, 0, 0]] * 2), 1)
    )
