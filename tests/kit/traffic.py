"""Requests that go on in the background while a test does something to the service."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx


@contextmanager
def steady_traffic(server, content, clients=4):
    """Gives the list of replies so far. Any failed request fails the test."""
    replies, done = [], threading.Event()

    def send():
        with httpx.Client(base_url=server.url, timeout=60, trust_env=False, verify=False) as http:
            while not done.wait(0.005):
                replies.append(http.post("/predict", content=content).raise_for_status().json())

    with ThreadPoolExecutor(clients) as pool:
        senders = [pool.submit(send) for _ in range(clients)]
        try:
            yield replies
        finally:
            done.set()
    for sender in senders:
        sender.result()
