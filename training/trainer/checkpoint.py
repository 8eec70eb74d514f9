"""A run's state after its last whole epoch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from model_store.durable import replacing
from model_store.errors import DeferralError


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    run: str  # Identifies the data and the settings.

    def load(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        try:
            state: dict[str, Any] = torch.load(self.path, map_location="cpu", weights_only=True)
            run = state["run"]
        except Exception as error:  # What torch raises depends on how the file is wrong.
            raise DeferralError(f"{self.path} is not a checkpoint of training.fit; name another file") from error
        if run != self.run:
            raise DeferralError(
                f"{self.path} is from a fit with other data or settings; remove it or name another file"
            )
        return state

    def save(self, state: dict[str, Any]) -> None:
        try:
            with replacing(self.path) as file:
                torch.save(state | {"run": self.run}, file)
        except OSError as error:
            raise DeferralError(f"can't save the checkpoint {self.path}: {error.strerror}") from error
