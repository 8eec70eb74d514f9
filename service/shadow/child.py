"""The worker's end of the shadow's process."""

from service.scheduling.child import ChildProcess
from service.shadow.scoring import ShadowBatch, ShadowResults, ShadowSetup

_SILENT_SECONDS = 120


class Child(ChildProcess[ShadowSetup | ShadowBatch, ShadowResults]):
    def __init__(self, setup: ShadowSetup) -> None:
        super().__init__("service.shadow.scoring", {"OPENBLAS_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1"})
        self.send(setup)

    def reply(self) -> ShadowResults | None:
        """Returns a finished batch's results, or None if there are none yet."""
        return self.reply_within(_SILENT_SECONDS)
