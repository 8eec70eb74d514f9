"""One round of learning: a refit, which is published and promoted only if it beats the promoted version."""

import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import JsonValue

from model_store.bundle import MANIFEST_FILE, MODEL_FILE, Bundle
from model_store.errors import DeferralError
from model_store.rule import Pricing
from model_store.runtime import Device
from model_store.store import Store
from training.fitting.fitted_model import FittedModel
from training.learning.certification import Certification
from training.learning.incumbent import Incumbent
from training.learning.proposal import propose


class SupersededError(DeferralError):
    """Someone promoted another version during the round."""


class Round(NamedTuple):
    """How a round of learning ended."""

    promoted: Incumbent | None  # The new version, if there is one, as the next round takes it.
    summary: str  # The verdict, and which version is promoted.
    changes: Sequence[str]  # As a `Proposal` has them.
    cases: int
    seconds: float


def learn(
    store: Store,
    incumbent: Incumbent,
    cases: Path,
    new: Sequence[bool],
    pricing: Pricing,
    device: Device,
    certification: Certification | None = None,
    notify: Callable[[str], None] = print,
    notes: Mapping[str, JsonValue] | None = None,
) -> Round:
    """Runs one round. `new` tells which of the exported `cases` came after the incumbent's fit.

    The `notes` go into a new version's recipe.
    """
    started, old = time.monotonic(), incumbent.bundle
    changes: Sequence[str] = ()

    def ended(why: str, promoted: Incumbent | None = None) -> Round:
        outcome = f"Promoted {promoted.bundle.reference}." if promoted else f"{old.reference} stays promoted."
        notify(summary := f"{why} {outcome}")
        return Round(promoted, summary, changes, len(new), time.monotonic() - started)

    if certification and (obstacle := certification.obstacle(old)):
        return ended(f"Nothing can be certified yet. {obstacle}")
    store.check_writable(old.name)
    fitted, better, why, changes = propose(store, incumbent, cases, new, pricing, device, notify)
    if fitted is None or not better:
        return ended(why)
    if certification is None:
        return ended(why, _promote(store, fitted.publish(store, old.name, notes, old.manifest.task), fitted, old))
    with tempfile.TemporaryDirectory(prefix="deferral-refit-") as folder:
        refit = fitted.publish(Store(folder), old.name, notes, old.manifest.task)
        found = certification.attempt(fitted, refit, old, pricing, device)
        if found.c0 is None:
            more = f" {certification.traffic_for(found.more_rows)}" if found.more_rows else ""
            return ended(f"The refit isn't certified. {found.why_not}{more}")
        goals = list(map(str, certification.goals))
        guarantee = {"goals": goals, "confidence": certification.confidence, "c0": found.c0}
        result = ended(why, _promote(store, _publish_copy(store, refit, {"guarantee": guarantee}), fitted, old))
    notify(certification.notice(found, pricing))
    return result


def _publish_copy(store: Store, bundle: Bundle, notes: dict[str, Any]) -> Bundle:
    """Publishes a bundle's own files with `notes` in its recipe. A second export wouldn't be the certified graph."""
    manifest = bundle.manifest.model_copy(update={"recipe": bundle.manifest.recipe | notes})
    names = [name for name in manifest.checksums if name not in (MODEL_FILE, MANIFEST_FILE)]
    files = {name: (bundle.path / name).read_bytes() for name in names}
    return store.publish(bundle.name, bundle.model_path, manifest, files)


def _promote(store: Store, bundle: Bundle, fitted: FittedModel, replaced: Bundle) -> Incumbent:
    if (now := store.promoted(bundle.name)) != replaced.version:
        raise SupersededError(f"{bundle.name}@{now} was promoted meanwhile, so {bundle.reference} is only published")
    store.promote(bundle.name, bundle.version)
    return Incumbent(bundle, replace(fitted, rows=None, slower=None))  # Rows hold inputs, which may have to be erased.
