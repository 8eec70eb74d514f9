"""Each table on the page of LLM servers, against a mock of that server's route, key and refusals."""

import json
import re
import tomllib
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.kit.chat import ask, completion, failure, google_failure
from tests.kit.peer import Peer

PAGE = (Path(__file__).parents[2] / "docs/reference/llm-servers.md").read_text()
TABLES = tomllib.loads("".join(re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)))
BEARER = {"authorization": "Bearer KEY"}
REASONING = {
    '"max_tokens"': failure(400, "unsupported_parameter", param="max_tokens"),
    '"temperature"': failure(400, "unsupported_value", param="temperature"),
}
# Its path, the headers that it needs, what it refuses, and its reply.
SERVERS = {
    "openai": ("/v1", BEARER, REASONING, '{"label":"dog"}'),
    "azure": ("/openai/v1", {"api-key": "KEY"}, REASONING, '{"label":"dog"}'),
    "anthropic": ("/v1", BEARER, {}, '```json\n{"label": "dog"}\n```\nIt barks.'),
    "gemini": ("/v1beta/openai", BEARER, {'"enum"': google_failure(400, "The schema has too many states.")}, "dog"),
    "llama-cpp": ("/v1", {}, {}, '{ "label": "dog" }'),
    "ollama": ("/v1", {}, {}, '{ "label": "dog" }'),
    "vllm": ("/v1", {}, {}, 'It barks.\n</think>\n{"label": "dog"}'),
    "litellm": ("/v1", BEARER, {}, '{"label":"dog"}'),
}


@pytest.mark.parametrize("name", sorted({*TABLES, *SERVERS}))
def test_the_settings_get_an_answer_under_a_limit_that_the_server_obeys(name, monkeypatch):
    path, headers, refusals, content = SERVERS[name]
    for variable in re.findall(r"\w+_KEY", PAGE):
        monkeypatch.setenv(variable, "KEY")

    def respond(call):
        if call.path != f"{path}/chat/completions" or not call.headers.items() >= headers.items():
            return failure(404, "not_found")
        return next((reply for field, reply in refusals.items() if field.encode() in call.body), completion(content))

    options = {key: value for key, value in TABLES[name].items() if key not in ("kind", "url", "model")}
    with Peer(respond) as peer:
        assert ask(peer.url + urlsplit(TABLES[name]["url"]).path, **options)[0] == ["dog"]
    assert ("max_completion_tokens" if refusals is REASONING else "max_tokens") in json.loads(peer.calls[-1].body)
