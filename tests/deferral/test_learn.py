"""From a blank bundle to one that answers, behind a running service."""

import io

import numpy as np
from PIL import Image

from deferral import learn
from model_store.store import Store
from tests.kit.server import ForkedServer, eventually
from training import fit


def picture(random, light):
    file = io.BytesIO()
    Image.fromarray(random.integers(100, size=(4, 4, 3), dtype=np.uint8) + np.uint8(150 * light)).save(file, "PNG")
    return file.getvalue()


def test_a_service_learns_from_its_reviewers_and_keeps_the_better_version(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DEFERRAL_CACHE", str(tmp_path / "cache"))
    random, store = np.random.default_rng(0), Store("models")
    recipe = ["--arch", "linear", "--folds", "1", "--epochs", "30", "--learning-rate", "0.05", "--c0", "0.3"]
    fit.main(["--classes", "light", "dark", "unseen", "--input", "image", *recipe])

    def said_by_learn(*flags):
        capsys.readouterr()
        learn.main(flags)
        return capsys.readouterr().out

    with ForkedServer(tmp_path) as service:

        def reviewed(count):
            for light in random.random(count) < 0.5:
                assert service.predict(picture(random, light), c0=0.999)["decision"] == "defer"
                service.review("light" if light else "dark")

        assert "Nothing to learn yet" in said_by_learn()
        reviewed(30)
        assert "a round takes 100 new cases" in said_by_learn()
        assert "a comparison takes 40 new cases" in said_by_learn("--min-new", "1")
        reviewed(70)
        service.set_policy(c0=0.3)
        said = said_by_learn()
        assert "default@1 costs 30.0, and defers 100.0%" in said
        assert "accura" not in said
        eventually(lambda: service.get("/model")["version"] == 2)
        model = service.get("/model")
        assert model["classes"] == ["light", "dark", "unseen"]
        assert (model["held_out"]["measure"], model["held_out"]["rows"]) == ("agreement", 20)
        assert store.open("default").manifest.recipe["epochs"] == 30
        decision = service.predict(picture(random, True))
        assert (decision["decision"], decision["label"]) == ("predict", "light")
        assert "Of 100 cases, 0 came after default@2" in said_by_learn()

        # The rounds left no copy of an input, so one that is erased is gone.
        shapes = [np.load(each).shape for each in (tmp_path / "cache").rglob("*") if each.is_file()]
        assert [shape for shape in shapes if shape[0] == 100 or len(shape) > 2] == []
        erased = [each["id"] for each in service.get("/decisions", decision="defer", limit=10)["decisions"]]
        service.post("/decisions/erase", ids=erased)
        assert "Of 90 cases" in said_by_learn()
