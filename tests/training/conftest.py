import gc

import pytest


@pytest.fixture(scope="module", autouse=True)
def _seldom_collect_garbage():
    """An export makes millions of objects, and each full collection that they set off walks all of torch's too."""
    usual = gc.get_threshold()
    gc.set_threshold(200_000)
    yield
    gc.set_threshold(*usual)
