"""A training run's state after its last whole epoch."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from model_store.errors import DeferralError
from model_store.files import replacing


@dataclass(frozen=True)
class Checkpoint:
    """A file to resume from. It belongs to the release that wrote it, since another may build other networks."""

    path: Path
    run: str  # Identifies the data and the settings.

    def load(self) -> dict[str, Any] | None:
        """Returns the saved state, or None if there is no file yet."""
        if not self.path.exists():
            return None
        try:
            state: dict[str, Any] = torch.load(self.path, map_location="cpu", weights_only=True)
            run, release = state["run"], state.get("release")
        except Exception as error:  # What torch raises depends on how the file is wrong.
            raise DeferralError(f"{self.path} is not a checkpoint of `deferral fit`; name another file") from error
        if release != _release():
            raise DeferralError(
                f"{self.path} was saved by {f'release {release}' if release else 'an earlier release'} of Deferral, and"
                f" this is {_release()}; finish the fit with that release, or remove the file to start again"
            )
        if run != self.run:
            raise DeferralError(
                f"{self.path} is from a fit with other data or settings; remove it or name another file"
            )
        return state

    def save(self, state: dict[str, Any]) -> None:
        try:
            with replacing(self.path) as file:
                torch.save(state | {"run": self.run, "release": _release()}, file)
        except OSError as error:
            raise DeferralError(f"can't save the checkpoint {self.path}: {error.strerror}") from error


def _release() -> str:
    return version("deferral-service")
