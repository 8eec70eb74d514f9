from unittest.mock import patch

import pytest

from service.learning.rounds import Learner
from tests.kit.chats import teach
from tests.kit.provider import MockProvider


@pytest.fixture
def store(tmp_path):
    """It is empty, as a proxy's is at first."""
    return tmp_path / "models"


@pytest.fixture
def provider():
    with MockProvider(lambda text: "dog") as provider:
        yield provider


@pytest.fixture
def proxy(serve, provider):
    """Starts a proxy in front of the provider. Unless the test is marked `process`, it never refits."""

    def start(*flags, **options):
        return serve(*(() if "--upstream" in flags else ("--upstream", provider.base_url)), *flags, **options)

    with patch.object(Learner, "step"):
        yield start


@pytest.fixture
def taught(proxy, store):
    """Starts a proxy that answers EASY and defers HARD, with no goal and no audits."""

    def start(*flags, body=None, words=()):
        teach(store, body, words)
        started = proxy(*flags, *(("--classes", *words) if words else ()))
        started.set_policy(goal=None)
        return started

    return start
