"""Replies in the forms that providers of chat completions document, a provider with its own bill, and a caller."""

import asyncio
import json
import math
import threading
import time

from model_store.inputs import KINDS, Input
from model_store.remote.answers import ExpertError
from model_store.remote.chat import ChatClient, ChatOptions

USAGE = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1010}


def completion(content, usage=USAGE, finish_reason="stop", **message):
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": content, **message},
        "finish_reason": finish_reason,
    }
    return 200, {"id": "chatcmpl-1", "object": "chat.completion", "choices": [choice]} | (
        {"usage": usage} if usage else {}
    )


def failure(status, code, message="", headers=(), **more):
    return status, {"error": {"message": message, "type": code, "code": code, "param": None} | more}, headers


def google_failure(status, message, **detail):
    return status, [{"error": {"code": status, "message": message, "details": [detail]}}]


def anthropic_failure(status, kind, message, headers=()):
    return status, {"type": "error", "error": {"type": kind, "message": message}}, headers


def upstream_failure():
    """As gateways send it, under status 200."""
    status, document = completion("", None, "error")
    document["choices"][0]["error"] = {"code": 502, "message": "The upstream closed the connection."}
    return status, document


class Provider:
    """A `respond` for a Peer. It bills each call that reaches it, whether or not its caller waits for the reply."""

    def __init__(self, input_price, output_price, *, bytes_a_token=4, output_tokens=10, seconds=0):
        self.prices, self.bytes_a_token = (input_price, output_price), bytes_a_token
        self.output_tokens, self.seconds = output_tokens, seconds
        self.bill, self.most_at_once, self._at_once, self._lock = 0, 0, 0, threading.Lock()

    def __call__(self, call):
        sent = json.loads(call.body)
        prompt = sum(len(each["content"].encode()) for each in sent["messages"]) // self.bytes_a_token
        output = min(self.output_tokens, sent.get("max_tokens", math.inf))
        with self._lock:
            self.bill += (prompt * self.prices[0] + output * self.prices[1]) / 1e6
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
        time.sleep(self.seconds)
        with self._lock:
            self._at_once -= 1
        return completion('{"label": "dog"}', {"prompt_tokens": prompt, "completion_tokens": output})


class Journal(list):
    async def sending(self, quote):
        self.append("unconfirmed")

    def refused(self):
        self[-1] = "free"


def ask(url, texts=("a text",), **options):
    """Each text's label or error, and the journal of them all."""

    async def run():
        client, journal, results = ChatClient(ChatOptions(url=url, model="m", **options), ["cat", "dog"]), Journal(), []
        for text in texts:
            try:
                results.append((await client.ask(Input(KINDS["text"], text), "key", journal)).label)
            except ExpertError as error:
                results.append(error)
        await client.close()
        return results, journal

    return asyncio.run(run())
