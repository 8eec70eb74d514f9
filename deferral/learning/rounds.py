"""The rounds of `serve --learn`, and what each keeps for the next."""

import gc
import tempfile
import traceback
from contextlib import closing, suppress
from pathlib import Path

from deferral.learning.cases import read_cases
from deferral.learning.history import delete_old_refits
from model_store.errors import DeferralError
from model_store.store import Store, parse_reference
from service.export.cases import NoCasesError, still_stored
from service.learning.rounds import RoundRequest, RoundResult
from service.ledger import Ledger, learning, shadows
from service.monitoring.learning import answer_count
from training.learning.classifier import load_first_encoder
from training.learning.incumbent import Incumbent
from training.learning.refit import SupersededError, learn
from training.networks.round_memory import RoundMemory

# Their versions stay in the store, for the policy's preview and for a replica that hasn't followed a promotion.
_RECENT_DECISIONS = 100


class Rounds:
    def __init__(self) -> None:
        self._kept = RoundMemory()
        self._incumbent: Incumbent | None = None
        self._database_url = ""

    def prepare(self, store: str, name: str) -> None:
        """Does the slow part of a blank bundle's first round while the answers for it are still coming."""
        with suppress(Exception), self._kept.for_round([]):  # That round will say what is wrong.
            load_first_encoder(Store(store).open(name).manifest)

    def run(self, request: RoundRequest) -> RoundResult:
        self._database_url = request.database_url
        try:
            with closing(Ledger(request.database_url)) as ledger, tempfile.TemporaryDirectory() as folder:
                return self._run(request, ledger, Path(folder, "cases.csv"))
        except (DeferralError, OSError) as error:
            return RoundResult("failed", f"The refit failed: {str(error).rstrip('.')}.")
        except Exception as error:  # Another library's message may quote an input.
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{Path(place.filename).name}, line {place.lineno}"
            return RoundResult("failed", f"The refit failed with {type(error).__name__} in {where}.")
        finally:
            gc.collect()  # The round's inputs mustn't stay in memory, and nor should its arrays.

    def forget_erased(self) -> None:
        """Drops the embeddings of cases that have been erased or have expired, with no wait for another round."""
        if ids := self._kept.case_ids:
            with suppress(DeferralError), closing(Ledger(self._database_url)) as ledger:
                self._kept.keep_only(still_stored(ledger, ids))

    def _run(self, request: RoundRequest, ledger: Ledger, table: Path) -> RoundResult:
        store, incumbent = Store(request.store), self._incumbent
        if incumbent is None or incumbent.bundle.version != store.promoted(request.name):
            incumbent = self._incumbent = Incumbent(store.open(request.name))
        _make_room(request, store, ledger)  # First of all, since a full disk may be why the last round failed.
        with ledger.read() as transaction:
            answers = answer_count(transaction)
        try:
            cases = read_cases(ledger, store, incumbent.bundle, table)
        except NoCasesError as reason:
            return RoundResult("kept", f"Nothing to learn yet: {reason}", answers=answers)
        new = [each in cases.new for each in cases.ids]
        notes = cases.learnt.model_copy(update={"by_service": True}).notes
        try:
            with self._kept.for_round(cases.ids):
                # What a fit prints may quote an input.
                ended = learn(store, incumbent, table, new, cases.pricing, "cpu", notify=lambda _: None, notes=notes)
        except SupersededError as error:  # The new version's own round comes next.
            return RoundResult("kept", f"{error}.", len(new), answers=answers)
        message = " ".join([ended.summary, *cases.left_out, *ended.changes])
        if ended.promoted is None:
            return RoundResult("kept", message, ended.cases, answers=answers)
        self._incumbent = ended.promoted
        return RoundResult("promoted", message, ended.cases, ended.promoted.bundle.version, answers)


def _make_room(request: RoundRequest, store: Store, ledger: Ledger) -> None:
    with ledger.read() as transaction:
        in_use, shadow = learning.versions_in_use(transaction, _RECENT_DECISIONS), shadows.newest(transaction)
    references = [*request.experts_bundles, *([shadow.reference] if shadow and shadow.cleared_at is None else [])]
    pinned = [version for name, version in map(parse_reference, references) if name == request.name and version]
    delete_old_refits(store, request.name, {*in_use, *pinned})
