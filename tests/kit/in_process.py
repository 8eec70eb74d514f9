"""The real application, ledger and HTTP server on a thread of the test's own process, which spares the imports."""

import io
import logging
import os
import sys
import threading
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing, nullcontext
from unittest.mock import patch

from pythonjsonlogger.orjson import OrjsonFormatter

from model_store.errors import DeferralError
from service.process.server import WorkerServer, prepare_service
from service.settings import ProxySettings, Settings
from tests.kit import counters
from tests.kit.server import Service, StartError


class InProcess(Service):
    """It stands in for `Server`, with one worker and nothing to signal or kill.

    Two that run at once share a log, and what they count goes to the one that a test called last.
    """

    def start(self):
        """A restart keeps the port, and starts the counters and the log afresh."""
        self._counters = counters.new_folder()
        counters.count_in(self._counters)
        with ExitStack() as stack:
            self._capture_log(stack)
            try:
                self._serve(self._settings(), stack)
            except DeferralError as error:
                raise StartError(f"{self.log}error: {error}\n") from error
            self._connect()
            self.http.event_hooks = {"request": [lambda _: counters.count_in(self._counters)]}
            self._running = stack.pop_all()
        return self

    def stop(self):
        with closing(self.http):
            self._running.close()

    @property
    def log(self):
        return self._log.getvalue()

    def _settings(self):
        foreign = [name for name in self.env if not name.startswith("DEFERRAL_")]
        assert not foreign, f"only a process can be given {foreign}: mark the test `process`"
        defaults = {"DEFERRAL_WORKERS": "1", "DEFERRAL_STORE": str(self.folder / "models")}
        with (
            patch.dict(os.environ),
            patch.object(sys, "argv", ["service", *self._arguments]),
        ):
            for name in [name for name in os.environ if name.startswith("DEFERRAL_")]:
                del os.environ[name]
            os.environ.update(defaults | self.env)
            settings = (ProxySettings if "--upstream" in self.flags else Settings).from_command_line("service")
        assert settings.workers == 1, "only a process can have workers: mark the test `process`"
        beside = settings.database_url.replace("sqlite:///", f"sqlite:///{self.folder}/")
        return settings if settings.database else settings.model_copy(update={"database": beside})

    def _capture_log(self, stack):
        self._log = io.StringIO()
        handler, ours = logging.StreamHandler(self._log), logging.getLogger("service")
        handler.setFormatter(OrjsonFormatter())
        logging.root.addHandler(handler)
        stack.callback(logging.root.removeHandler, handler)
        ours.setLevel(logging.INFO)
        logging.getLogger("service.decisions").setLevel(logging.WARNING)

    def _serve(self, settings, stack):
        opened, (listener,) = prepare_service(settings)
        stack.enter_context(listener)
        stack.enter_context(opened.claim or nullcontext())
        self.port = listener.getsockname()[1]
        server, ready, ended = WorkerServer(settings, opened), Future(), Future()

        def work():
            try:
                ended.set_result(server.work(listener, ready.set_result))
            except BaseException as error:
                ended.set_exception(error)

        def drain():
            server.should_exit = True
            ended.result(40)

        threading.Thread(target=work, daemon=True).start()
        stack.callback(drain)
        wait([ready, ended], 90, FIRST_COMPLETED)
        for level, line in ready.result(0):
            logging.getLogger("service").log(level, line)
