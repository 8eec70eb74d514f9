"""The command `deferral demo`: fit a small model, show what deferring saves, serve it, and fill its console."""

import os
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
import webbrowser
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel

from model_store.errors import DeferralError, exit_on_error
from model_store.flags import Parser, flag, validated
from service.process.supervisor import listen
from training.command_line import needs_extra

_HOST = "127.0.0.1"
_READY = re.compile(r"ready on (http://[\d.:]+)\D")
_TRY = """
Deferral is serving.

  The console:          {url}/
  The reviewer's page:  {url}/review

In another terminal, try:

  curl --data-binary {sample} {url}/predict
  curl -X PATCH -d '{{"mistake_value": 2}}' {url}/policy
  curl {url}/stats

Ctrl-C stops it."""


class DemoOptions(BaseModel):
    """Fit a small model beside two simulated reviewers, show the saving, and serve it. It needs no network."""

    port: int = flag(8000, "the port to serve on; 0 takes any free one", ge=0, le=65535)
    folder: Path = flag(Path("demo"), "where it keeps its files")


def _check(port: int, folder: Path) -> None:
    """Tries the port and the folder before the fit, so that nobody waits for it in vain."""
    try:
        listen(_HOST, port, 1)[0].close()
    except DeferralError as error:
        raise DeferralError(f"{error}. Choose another, with --port 8001 or `make demo PORT=8001`") from None
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "service.log").touch()
    except OSError as error:
        raise DeferralError(f"can't write in {folder} ({error.strerror}); choose another with --folder") from None


def _has_display() -> bool:
    """Returns whether there is a display. Without one, `webbrowser` would take over the terminal."""
    at_a_mac = sys.platform == "darwin" and "SSH_CONNECTION" not in os.environ
    return at_a_mac or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


@contextmanager
def _serving(folder: Path, port: int, flags: Sequence[str]) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Starts the service in `folder`, as a user would, and yields its URL and its process."""
    command = [sys.executable, "-m", "service", "--host", _HOST, "--port", str(port), "--workers", "1", *flags]
    # Settings that are meant for the user's real service would send it the demo's webhooks, or worse.
    environment = {name: value for name, value in os.environ.items() if not name.upper().startswith("DEFERRAL_")}
    log = folder / "service.log"
    with log.open("w") as output, subprocess.Popen(command, cwd=folder, env=environment, stderr=output) as process:
        try:
            while not (ready := _READY.search(log.read_text())):
                if process.poll() is not None:
                    raise DeferralError(
                        f"the service didn't start. To start afresh, delete {folder}.\n{log.read_text()}"
                    )
                time.sleep(0.1)
            yield ready[1], process
        finally:
            process.terminate()
            process.wait()


def _demo(port: int, folder: Path) -> None:
    _check(port, folder)
    print("Getting ready. The first run takes about half a minute.", flush=True)
    with needs_extra("train"):
        from deferral.demo import stages

    print(f"\n{stages.fit_once(folder)}\n", flush=True)
    with _serving(folder, port, stages.SERVICE_FLAGS) as (url, service):
        is_first_run = stages.fill_once(url, folder)
        print(_TRY.format(url=url, sample=shlex.quote(f"@{folder / stages.SAMPLE}")), flush=True)
        if _has_display():  # Some browsers don't return until they are closed.
            threading.Thread(target=webbrowser.open, args=[f"{url}/"], daemon=True).start()
        if is_first_run:
            stages.keep_sending(url, folder)
        if service.wait():
            raise DeferralError(f"the service has stopped, and {folder / 'service.log'} may say why")


def main() -> None:
    parser = Parser(prog="deferral demo", description=DemoOptions.__doc__)
    parser.add_config(DemoOptions)
    flags = vars(parser.parse_args())
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the service is stopped too.
    os.environ["no_proxy"] = "*"  # It calls only its own service, which a proxy couldn't reach.
    with exit_on_error(), suppress(KeyboardInterrupt):
        options = validated(DemoOptions, flags)
        _demo(options.port, options.folder)


if __name__ == "__main__":
    main()
