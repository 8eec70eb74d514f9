"""This process's place among those that torchrun starts. A config checks it, so it is read without torch."""

import os


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def process_rank() -> int:
    return int(os.environ.get("RANK", "0")) if process_count() > 1 else 0


def is_first_process() -> bool:
    """Returns whether this is the process that speaks, saves and publishes."""
    return process_rank() == 0
