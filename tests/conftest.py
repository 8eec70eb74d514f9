import os

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Keeps the tests out of the user's own cache of features."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DEFERRAL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
