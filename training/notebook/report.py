"""An evaluation, as a notebook gets it."""

import html
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from model_store.private import write_private

_FRAME_STYLE = "width: 100%; height: 48em; border: 1px solid #8884; resize: vertical"


@dataclass(frozen=True, repr=False)
class Report:
    """It displays as the page in a notebook, and as text elsewhere."""

    text: str
    html: str
    figures: dict[str, Any]  # As `deferral evaluate --json` writes them.

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the page, which needs no other file."""
        write_private(Path(path), self.html.encode(errors="replace"))

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        # In a frame of its own, so that its styles don't become the notebook's.
        return f'<iframe title="Evaluation" sandbox style="{_FRAME_STYLE}" srcdoc="{html.escape(self.html)}"></iframe>'
