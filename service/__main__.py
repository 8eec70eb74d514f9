"""python -m service"""

import logging
import os
import tempfile

from model_store.errors import exit_on_error
from service.settings import Settings

if __name__ == "__main__":
    with exit_on_error(), tempfile.TemporaryDirectory(prefix="deferral-metrics-") as counters:
        settings = Settings.from_command_line("python -m service")
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        logging.getLogger("service").setLevel(logging.INFO)
        # prometheus-client decides when it is imported whether workers share their counters.
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = counters
        from service.server import run

        run(settings)
