"""Follows a tutorial as its reader would, from the Markdown itself.

| A fenced block | Is |
|---|---|
| That starts with `# NAME.py` or `# NAME.toml` | Saved under that name |
| `sh` | Run, and in the background if it ends with `# leave it running` |
| `sh` that ends with `# until Ctrl-C` | Run until its lines pass the next of the checks that `follow` was given |
| `python` | Pasted into one interpreter |
| `text` | Lines that the block before it prints, in order. A line of `…` stands for others. |
"""

import contextlib
import io
import math
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx

from tests.kit.server import eventually, inherited

ROOT = Path(__file__).parents[2]
_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_FILE = re.compile(r"# (\w+\.(?:py|toml))\n")
_NUMBER = re.compile(r"(?<![\w@/])([-+]?\d+(?:,\d{3})*(?:\.\d+)?(?:e-\d+)?)")


def says(printed, shown):
    """Whether two lines have the same words, and numbers as near as two machines' fits are."""
    found, wanted = (_NUMBER.split(" ".join(line.split())) for line in (printed, shown))
    return found[::2] == wanted[::2] and all(map(_near, found[1::2], wanted[1::2]))


def _near(found, wanted):
    found, wanted = (float(number.replace(",", "")) for number in (found, wanted))
    return math.isclose(found, wanted, rel_tol=0.1, abs_tol=0.1 if 0 <= wanted < 0.5 else 0.6)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Reader(contextlib.ExitStack):
    """Leaving its `with` stops what was left running."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.printed, self.names = folder, [], {}
        self._ports = {"8000": _free_port(), "8001": _free_port()}
        self.service = self.enter_context(self._client("8000"))
        self._environment = inherited() | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "client")]),
            "DEFERRAL_CACHE": os.environ["DEFERRAL_CACHE"],
            "DEFERRAL_PORT": str(self._ports["8000"]),
            "DEFERRAL_WORKERS": "1",
        }

    def follow(self, page, *seen_enough):
        checks = iter(seen_enough)
        (_, install), *blocks = _BLOCK.findall((ROOT / "docs/tutorials" / page).read_text())
        assert install.startswith("make install"), "the first block is passed over, so it must only install"
        for language, written in blocks:
            block = self._on_free_ports(written)
            if language == "text":
                self._expect(block)
            elif name := _FILE.match(block):
                (self.folder / name[1]).write_text(block)
            elif language == "python":
                self._paste(block)
            elif block.endswith("# leave it running\n"):
                self._start(block)
            elif block.endswith("# until Ctrl-C\n"):
                self._watch(block, next(checks))
            else:
                assert language == "sh"
                self._run(block)

    def _on_free_ports(self, block):
        block = block.replace("deferral replay", "deferral replay --url http://127.0.0.1:8000")
        return re.sub(r"\b800[01]\b", lambda port: str(self._ports[port[0]]), block)

    def _expect(self, block):
        lines = iter(self.printed[-1].splitlines())
        for shown in block.splitlines():
            if shown.strip() not in ("", "…"):
                assert any(says(line, shown) for line in lines), f"{shown!r} is not in:\n{self.printed[-1]}"

    def _paste(self, block):
        with contextlib.chdir(self.folder), contextlib.redirect_stdout(io.StringIO()) as output:
            exec(block, self.names)
        self.printed.append(output.getvalue())

    def _shell(self, block, output):
        command = ["bash", "-eo", "pipefail", "-c", block]
        process = subprocess.Popen(
            command, cwd=self.folder, env=self._environment, stdout=output, stderr=output, start_new_session=True
        )
        self.callback(_stop, process)
        return process

    def _run(self, block):
        with (self.folder / "terminal.log").open("w+") as output:
            status = self._shell(block, output).wait(timeout=600)
            output.seek(0)
            self.printed.append(output.read())
        assert status == 0, f"{block}\n{self.printed[-1]}"

    def _watch(self, block, seen_enough):
        log = self.folder / "terminal.log"
        with log.open("w") as output:
            process = self._shell(block, output)

        def is_enough():
            assert process.poll() is None, log.read_text()
            return seen_enough(log.read_text().split("\n")[:-1])

        eventually(is_enough, seconds=600)
        _stop(process)
        self.printed.append(log.read_text())

    def _client(self, port):
        return httpx.Client(base_url=f"http://127.0.0.1:{self._ports[port]}", timeout=60, trust_env=False)

    def _start(self, block):
        service = block.startswith(("deferral serve", "deferral proxy"))
        port = "8000" if service else "8001"
        log = self.folder / f"{port}.log"
        process = self._shell(f"exec {block}", self.enter_context(log.open("w")))

        def is_up():
            assert process.poll() is None, log.read_text()
            with contextlib.suppress(httpx.TransportError):
                return http.get("/readyz").is_success or not service

        with self._client(port) as http:
            eventually(is_up, seconds=120)


def _stop(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGTERM)
        process.wait(timeout=60)
