"""Failures that a user can put right. Commands print them in one line; anything else is a bug and keeps its trace."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class DeferralError(Exception):
    """A failure that a user can put right. Its message names the cause and, where there is one, the remedy."""


class BundleError(DeferralError):
    """A bundle is missing, damaged or of a newer format."""


class DeviceError(DeferralError):
    """The device that was asked for can't run the model."""


class InputError(DeferralError):
    """An input can't be read. The message never repeats the input."""


class InputTooLargeError(InputError):
    """An input is past a documented limit."""


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Wraps a command's work, so that a user's mistake ends it with one line rather than a trace."""
    try:
        yield
    except DeferralError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
