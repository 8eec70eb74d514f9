"""The loop through `deferral proxy` in real time. An app that uses OpenAI's package waits for no round."""

import json
import re
import tempfile
import time

import numpy as np
from openai import OpenAI

from benchmarks.learning.stream import Run
from tests.kit.chats import KEY, by_schema, chat, schema
from tests.kit.provider import MockProvider
from tests.kit.server import Server


def proxy(stream, policy, folder, *, delay):
    """Sends the texts one after another, as soon as the proxy is ready. The mock takes `delay` seconds for a call."""
    form, called, labels = by_schema(schema({"type": "string", "enum": stream.classes})), [], []

    def recorded_answer(_):
        time.sleep(delay)
        return stream.classes[stream.answers[len(labels)]]

    with (
        tempfile.TemporaryDirectory(dir=folder) as home,
        MockProvider(recorded_answer) as provider,
        Server(home, "--upstream", provider.base_url, "--goal", f"agreement={policy.goal.target}") as service,
        OpenAI(base_url=f"{service.url}/v1", api_key=KEY, max_retries=0) as client,
    ):
        started = time.monotonic()
        for text in stream.texts:
            before = len(provider.calls)
            reply = client.chat.completions.create(**chat(text, form, "Name the intent of this message to a bank."))
            labels.append(stream.classes.index(json.loads(reply.choices[0].message.content)["label"]))
            called.append(len(provider.calls) > before)
        first = called.index(False) + 1 if False in called else "none"
        print(f"It took {time.monotonic() - started:.0f} s. The model's first answer was to request: {first}")
        print("Rounds (cases, seconds):", *re.findall(r"a round on (\d+) cases took (\d+) s", service.log))
        print("Its own estimate:", service.get("/stats/now")["goal"])
    assert sum(called) == len(provider.calls), "the mock had a call that no request waited for"
    return Run(np.array(labels), np.array(called))
