"""The log, on standard error. No line holds an input or a key."""

import logging
import sys
from collections.abc import Iterable

from pythonjsonlogger.orjson import OrjsonFormatter

from service.accounting.decision import Decision

_decisions = logging.getLogger("service.decisions")

_FIELDS = ("decision", "status", "reason", "answered_by", "audit", "gain", "model_version", "policy_version")


def configure(*, decisions: bool) -> None:
    """Sets up the log: plain lines for a person at a terminal, and JSON for anything else."""
    handler = logging.StreamHandler()
    handler.setFormatter(
        logging.Formatter("%(asctime)s %(levelname)s %(message)s")
        if sys.stderr.isatty()
        else OrjsonFormatter(
            "%(levelname)s %(message)s %(process)d",
            rename_fields={"levelname": "level", "exc_info": "trace"},
            timestamp="time",
        )
    )
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("service").setLevel(logging.INFO)
    _decisions.setLevel(logging.INFO if decisions else logging.WARNING)


def log_committed(decisions: Iterable[Decision]) -> None:
    if not _decisions.isEnabledFor(logging.INFO):
        return
    for decision in decisions:
        fields = {name: getattr(decision, name) for name in _FIELDS} | {"decision_id": decision.id}
        _decisions.info("decision %s is %s", decision.id, decision.status, extra=fields)
