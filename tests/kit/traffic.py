"""Requests that go on in the background while a test does something to the service."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx


@contextmanager
def repeating(request, clients=4):
    """Calls `request(http)` again and again, and gives the list of what it has returned so far."""
    results, done = [], threading.Event()

    def send():
        with httpx.Client(timeout=60, trust_env=False, verify=False) as http:
            while not done.wait(0.005):
                results.append(request(http))

    with ThreadPoolExecutor(clients) as pool:
        senders = [pool.submit(send) for _ in range(clients)]
        try:
            yield results
        finally:
            done.set()
    for sender in senders:
        sender.result()


def steady_traffic(server, content, clients=4):
    """Gives the list of replies so far. Any failed request fails the test."""
    url = f"{server.url}/predict"
    return repeating(lambda http: http.post(url, content=content).raise_for_status().json(), clients)
