import gc
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from training.convert.time_limit import forked


def test_work_that_cant_be_pickled_gives_its_result_or_none():
    lock = threading.Lock()
    assert forked(lambda: bytes(lock.acquire()) * 1_000_000, 30) == bytes(1_000_000)
    assert not lock.locked()
    assert forked(lambda: 1 / 0, 30) is None
    assert forked(lambda: os._exit(1), 30) is None


def test_work_that_never_returns_to_python_is_ended_from_any_thread():
    before = psutil.Process().children()
    with ThreadPoolExecutor(1) as pool, pytest.raises(TimeoutError):
        pool.submit(forked, lambda: sum(range(10**15)), 0.1).result()
    assert psutil.Process().children() == before


def test_the_child_leaves_the_parents_garbage_alone():
    assert forked(lambda: bytes([gc.isenabled()]), 30) == b"\0"
    assert gc.isenabled()
