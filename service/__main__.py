"""python -m service"""

import os
import tempfile

from model_store.errors import exit_on_error
from model_store.garbage_collection import collector_paused
from service.monitoring import logs
from service.settings import Settings


def serve(settings: Settings) -> None:
    with tempfile.TemporaryDirectory(prefix="deferral-metrics-") as counters:
        logs.configure(decisions=settings.log_decisions)
        # prometheus-client decides when it is imported whether workers share their counters.
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = counters
        with collector_paused():
            from service.process.server import run

        run(settings)


if __name__ == "__main__":
    with exit_on_error():
        serve(Settings.from_command_line("python -m service"))
