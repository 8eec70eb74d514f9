"""A release's bundles of each input kind decide as they did, and the chains that it left open can be finished."""

import json
import shutil
from pathlib import Path

import pytest

from tests.kit.in_process import InProcess
from tests.releases.bundles_and_chains import INPUTS, decide, finish_chains, flags
from tests.releases.databases import restored
from tests.releases.facts import assert_holds

RELEASES = sorted(each.parent for each in Path(__file__).parent.glob("*/chains.json"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


def test_there_is_a_bundle_of_each_input_kind_and_one_with_a_teams_channels(release):
    manifests = [json.loads(path.read_text()) for path in release.glob("models/*/1/manifest.json")]
    assert {each["input"]["kind"] for each in manifests} >= {"image", "row", "text", "score"}
    assert any(len(each["experts"]) > 1 and "confusion.npy" in each["checksums"] for each in manifests)


@pytest.mark.parametrize("model", INPUTS)
def test_a_bundle_decides_as_it_did(release, model, tmp_path):
    shutil.copytree(release / "models", tmp_path / "models")
    before = json.loads((release / "decided.json").read_text())[model]
    assert {each["status"] for each in before} == {"answered", "pending"}
    assert_holds(decide(InProcess, tmp_path, model), before, tolerance=1e-5)


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_chains_are_kept_and_the_open_ones_end_as_they_would_have(release, database, request, tmp_path):
    recorded = json.loads((release / "chains.json").read_text())
    chains = [
        [step["status"] for step in each["consultations"]] for each in recorded["stored"]["/decisions"]["decisions"]
    ]
    assert chains == [["pending"], ["answered", "pending"], ["answered", "answered"]]
    url = restored(release, database, request, tmp_path, "chains")
    with InProcess(tmp_path, *flags(tmp_path, "team"), "--database", url) as server:
        for path, before in recorded["stored"].items():
            assert_holds(server.get(path), before)
        assert_holds(finish_chains(server), recorded["finished"], tolerance=1e-5)
