"""What the start of a service, and the wiring of a worker, have besides under `deferral proxy`."""

import hashlib
from typing import IO

from model_store.errors import DeferralError
from model_store.rule.channels import DEFAULT_EXPERT
from model_store.store import Store
from service.api.chat import Proxy
from service.experts.roster import ExpertConfig
from service.experts.upstream import UpstreamExpert, UpstreamOptions
from service.ledger import Ledger
from service.prediction.pipeline import Pipeline
from service.proxy.answers import LONGEST_CLASS, MOST_CLASSES, NoFixedAnswersError, by_class
from service.proxy.exchange import Upstream
from service.proxy.relays import RelayCounter
from service.proxy.tasks import Tasks, claim_name
from service.settings import ProxySettings


def prepare(settings: ProxySettings) -> tuple[ExpertConfig, IO[str]]:
    """Readies the store, and returns the upstream as an expert, with the file that claims the model's name."""
    try:
        if settings.classes:
            by_class(settings.classes)
    except NoFixedAnswersError:
        raise DeferralError(
            f"--classes takes 2 to {MOST_CLASSES:,} different names, of up to {LONGEST_CLASS} printable characters"
        ) from None
    options = UpstreamOptions(
        address="/".join(settings.upstream.split("/")[:3]),  # A path may hold a token.
        price_per_million=settings.token_prices,
        timeout_seconds=settings.upstream_timeout_seconds,
    )
    upstream_id = hashlib.sha256(settings.upstream.encode()).hexdigest()
    claim = claim_name(Store(settings.store), settings.model_name, upstream_id)
    return ExpertConfig(DEFAULT_EXPERT, UpstreamExpert, options, named=False), claim


def entrance(settings: ProxySettings, pipeline: Pipeline, ledger: Ledger) -> Proxy:
    return Proxy(
        pipeline,
        Tasks(Store(settings.store), pipeline.model, ledger),
        Upstream(settings.upstream),
        RelayCounter(ledger),
        settings.classes,
        ledger_seconds=settings.ledger_timeout_seconds,
        timeout_seconds=settings.upstream_timeout_seconds,
    )
