"""Stand-ins for images and containers: the same steps, commands and variables, run as plain processes.

Absolute paths move into a scratch folder. Under root, commands run as the image's user, who can't write elsewhere.
"""

import os
import re
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.deploy.dockerfile import ROOT, STAGES
from tests.kit.programs import require_program

_VENV = "/opt/deferral"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def in_background(command, folder, **options):
    with subprocess.Popen([require_program(command[0]), *command[1:]], cwd=folder, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def manifests(folder):
    command = [require_program("kubectl"), "--kubeconfig", os.devnull, "kustomize", ROOT / "deploy/kubernetes" / folder]
    return list(yaml.safe_load_all(subprocess.check_output(command)))


def build(target, folder):
    """Runs the COPY and RUN steps that make the target's virtual environment, unless the folder has it already."""
    builder, source, venv = STAGES[target].builder, folder / "source", str(folder / "venv")
    if (folder / "built").exists():
        return venv
    source.mkdir(parents=True)
    path = builder.environment["PATH"].replace(_VENV, venv).replace("$PATH", os.environ["PATH"])
    for instruction, rest in builder.steps:
        if instruction == "COPY":
            *names, destination = rest.split()
            for name in names:
                (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / destination)
        elif instruction == "RUN":
            command = re.sub(r"^--mount=\S+ ", "", rest).replace(_VENV, venv)
            subprocess.run(command, shell=True, check=True, cwd=source, env=os.environ | {"PATH": path})
    shutil.rmtree(source)  # The final image has no source either.
    (folder / "built").touch()
    return venv


class Container:
    """`mounts` maps a path in the container to a folder here. With a read-only root, nothing else is writable."""

    def __init__(self, target, venv, mounts, environment, command=None):
        self.stage = STAGES[target]
        self.command = command or self.stage.command
        self._paths = {_VENV: venv, **mounts}
        self._user = int(self.stage.every("USER")[-1].partition(":")[0]) if os.getuid() == 0 else None
        for folder in mounts.values():
            Path(folder).mkdir(exist_ok=True)
            os.chown(folder, self._user or -1, -1)
        # LOGNAME stands for the image's entry in /etc/passwd.
        given = self.stage.environment | {"TMPDIR": "/tmp", "LOGNAME": "deferral"} | environment
        self.environment = {name: self._moved(str(value)) for name, value in given.items()}
        self.environment["PATH"] = self.environment["PATH"].replace("$PATH", os.defpath)

    def run(self, *command):
        with self.running(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            output, errors = process.communicate(timeout=600)
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

    def output(self, *command):
        result = self.run(*command)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    @contextmanager
    def running(self, *command, **streams):
        words = [self._moved(word) for word in command or self.command]
        folder = self._paths.get(self.stage.every("WORKDIR")[-1], "/")
        with subprocess.Popen(words, cwd=folder, env=self.environment, user=self._user, **streams) as process:
            try:
                yield process
            finally:
                process.terminate()

    def _moved(self, text):
        return re.sub(rf"(?<![\w/])({'|'.join(self._paths)})\b", lambda found: str(self._paths[found[0]]), text)
