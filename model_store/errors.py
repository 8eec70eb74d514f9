"""Failures that a user can put right. Commands print them in one line; anything else is a bug and keeps its trace."""

import os
import select
import signal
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
        print(end="", flush=True)  # At exit, a closed pipe could no longer be caught.
    except DeferralError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
    except BrokenPipeError:
        if not _output_is_closed():
            raise
        # The reader, such as `head`, has had enough. What is still buffered must go nowhere, or Python would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)


def _output_is_closed() -> bool:
    output = select.poll()
    output.register(sys.stdout, select.POLLERR | select.POLLHUP)
    return bool(output.poll(0))
