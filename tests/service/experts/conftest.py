import json

import pytest

from tests.kit.bundles import publish_team, publish_text
from tests.kit.teams import QUEUES


@pytest.fixture
def team(serve, store, tmp_path):
    publish_team(store, "team")

    def start(*flags, env=None, **changed):
        lines = []
        for name, table in QUEUES.items():
            lines += [
                f"[{name}]",
                *(f"{key} = {json.dumps(value)}" for key, value in (table | changed.get(name, {})).items()),
            ]
        (tmp_path / "experts.toml").write_text("\n".join(lines))
        return serve("--model", "team", "--experts", tmp_path / "experts.toml", *flags, env=env)

    return start


@pytest.fixture
def text_llm(serve, store, peer, tmp_path):
    """Serves a text model, which defers four words or more, in front of the peer as a language model."""
    publish_text(store, "text")

    def start(*flags, prices="price_per_million = { input = 2, output = 10 }", **settings):
        lines = ["[gpt]", 'kind = "llm"', f'url = "{peer.url}"', 'model = "small"', prices]
        (tmp_path / "experts.toml").write_text("\n".join([*lines, *(f"{k} = {v}" for k, v in settings.items())]))
        return serve("--model", "text", "--experts", tmp_path / "experts.toml", *flags)

    return start
