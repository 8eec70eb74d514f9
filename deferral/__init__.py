"""A classifier that answers what it can, and hands the rest to an expert when that is worth the price.

    model = deferral.fit(reviews, base=my_pipeline)
    deferral.evaluate(model)
    model.decide(new_rows)

This package is the one place where training and the service meet.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Decision", "DeferralError", "InputError", "Model", "Report", "evaluate", "fit", "load"]

if TYPE_CHECKING:
    from deferral.api import Model, Report, evaluate, fit, load
    from model_store.errors import DeferralError, InputError
    from service.offline import Decision
else:
    # Every command imports this file, and most need none of these.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'deferral' has no attribute {name!r}")
        return getattr(import_module("deferral.api"), name)

    def __dir__() -> list[str]:
        return __all__
