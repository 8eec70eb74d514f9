import io

import pytest
from PIL import Image


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DEFERRAL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def png():
    """Makes a plain grey image, so that a pixel tells which row it came from."""

    def make(grey, size=(4, 4)):
        file = io.BytesIO()
        Image.new("L", size, grey).save(file, "PNG")
        return file.getvalue()

    return make
