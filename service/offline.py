"""The service's decisions with no server and no ledger, as if its caller consulted the experts."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from model_store.bundle import Bundle
from model_store.channels import DEFAULT_EXPERT, Indices
from model_store.costs import checked_costs, cost_matrix, with_text_keys
from model_store.errors import DeferralError, InputError
from model_store.inputs import Tensor
from model_store.inputs.in_bulk import Encoded
from model_store.remote.answers import Quote
from model_store.rule import MAX_C0, Assessment, assess, ranked
from model_store.runtime import Device, Runtime, Scores
from model_store.spelling import fold
from service.policy.policy import Policy
from service.policy.routing import Capacity, Router
from service.policy.rulebook import Outlook, Rulebook
from service.policy.team import Handover, Member, Team

# GET /policy gives these beside the policy.
_HISTORY = ("version", "changed_at", "changed_by")
_COLUMNS: dict[str, type] = {
    **dict.fromkeys(["decision", "label", "reason", "model_label"], str),
    "confidence": float,
    "expert_name": str,
    **dict.fromkeys(["expert_accuracy", "gain", "c0", "expected_cost"], float),
}
_DECISIONS = np.array(["predict", "defer"], object)
_REASONS = np.array(["gain_below_threshold", "gain_above_threshold"], object)


class Decision(NamedTuple):
    """What to do with one input. The expert is the one to ask, or else the one that came nearest."""

    decision: Literal["predict", "defer"]
    label: str | None  # None where the expert is to give it.
    reason: str
    model_label: str | None  # None for a blank bundle.
    confidence: float
    expert_name: str
    expert_accuracy: float
    gain: float
    c0: float
    expected_cost: float
    gains: dict[str, float]
    truncated: bool | None  # None for a kind of input that is never cut.


def read_policy(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise DeferralError(f"can't read {path} ({error.strerror})") from error
    except (ValueError, RecursionError) as error:
        raise DeferralError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(document, dict):
        raise DeferralError(f'{path} must hold a policy, as GET /policy gives it, such as {{"c0": 0.1}}')
    return document


def policy_for(bundle: Bundle, given: Mapping[str, Any], **overrides: Any) -> Policy:
    """What is left out is as in a new service of this bundle. A `c0` among the overrides holds for every expert."""
    overrides = {name: value for name, value in overrides.items() if value is not None}
    fields = {"c0": min(bundle.manifest.c0, MAX_C0), "costs": bundle.manifest.costs, **given, **overrides}
    if fields["costs"] is not None:
        fields["costs"] = checked_costs(with_text_keys(fields["costs"]))
        cost_matrix(fields["costs"], bundle.manifest.classes)
    kept = {name: value for name, value in fields.items() if value is not None and name not in _HISTORY}
    try:
        policy = Policy.model_validate(kept)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = "there is no such field" if problem["type"] == "extra_forbidden" else problem["msg"].lower()
        raise DeferralError(f"the policy's {'.'.join(map(str, problem['loc']))}: {cause}") from None
    if "c0" not in overrides:
        return policy
    experts = {name: its.model_copy(update={"c0": None}) for name, its in policy.experts.items()}
    return policy.model_copy(update={"experts": experts})


def unapplied(policy: Policy) -> list[str]:
    """What the policy asks for that needs a ledger."""
    own = [cap for each in policy.experts.values() for cap in (each.max_consultations, each.max_spend)]
    capped = any([policy.max_consultations, policy.max_spend, *own])
    caps = "the policy's max_consultations and max_spend count a service's use, so they aren't applied here"
    return [caps] * capped


class OfflineModel:
    def __init__(self, bundle: Bundle, device: Device) -> None:
        self.bundle = bundle
        self._runtime = Runtime(bundle.model_path, device)

    def scores(self, encoded: Encoded) -> Scores | None:
        """Of the inputs that aren't among the errors, if any. One that can't be scored joins those."""
        if not len(rows := encoded.good()):
            return None
        try:
            scores = self._runtime.score(encoded.tensors[rows] if encoded.errors else encoded.tensors)
        except Exception as error:  # onnxruntime's errors share no base class.
            failed = [row for row in rows.tolist() if self._fails_on(encoded.tensors[row])]
            if not failed or self._fails_on(self.bundle.manifest.input.blank()):
                raise DeferralError(f"the model {self.bundle.reference} can't be run: {error}") from error
            encoded.errors.update(dict.fromkeys(failed, f"the model {self.bundle.reference} failed on this input"))
            return self.scores(encoded)
        # NaN > c0 is false, so an unchecked NaN would be answered as if the model were sure.
        outputs = {name: each for name, each in vars(scores).items() if each is not None}
        finite = np.all([np.isfinite(each).reshape(len(rows), -1).all(axis=1) for each in outputs.values()], axis=0)
        if finite.all():
            return scores
        cause = f"the model {self.bundle.reference} gave NaN or infinity for this input"
        encoded.errors.update(dict.fromkeys(rows[~finite].tolist(), cause))
        return Scores(**{name: each[finite] for name, each in outputs.items()}) if finite.any() else None

    def _fails_on(self, tensor: Tensor) -> bool:
        try:
            self._runtime.score(tensor[None])
        except Exception:
            return True
        return False


class OfflineDecider:
    """One pass over some inputs. A max_deferral_rate holds across it, as it does across one worker's traffic."""

    def __init__(self, model: OfflineModel, policy: Policy) -> None:
        self._model, self._policy, self._spec = model, policy, model.bundle.manifest.input
        self._names = names = _expert_names(model.bundle, policy)
        self._c0s = np.array([policy.c0_of(name) for name in names])
        self._rulebook = Rulebook(model.bundle, names)
        if objection := self._rulebook.objection(policy):
            raise DeferralError(objection)
        self._router = Router(Team(tuple(Member(name, "none", Handover.CALLER) for name in names)))
        self._may_be_cut = self._spec.truncated(self._spec.blank()) is not None

    @property
    def column_types(self) -> dict[str, type]:
        """Of the decisions as a table."""
        gains = {f"gain:{name}": float for name in self._names if len(self._names) > 1}
        return _COLUMNS | gains | ({"truncated": bool} if self._may_be_cut else {})

    def columns(self, encoded: Encoded) -> dict[str, NDArray[Any]]:
        """The decisions on the inputs that aren't among the errors, once those that can't be scored have joined."""
        if (scores := self._model.scores(encoded)) is None:
            return {name: np.array([], object) for name in self.column_types}
        found = self._assessed(scores)
        members, deferred, reasons = self._routes(found)
        asked, labels = (np.arange(len(members)), members), np.array(self._rulebook.classes, object)[found.labels]
        if self._rulebook.is_blank:  # Whatever the policy says, it has no label to give.
            labels, deferred = np.full(len(labels), None), np.ones_like(deferred)
        # An uncalibrated gain is only a score, so there it can't give the risk that is left.
        after = 1 - found.expert_accuracy if self._rulebook.is_plain(self._policy) else found.risks_after
        columns = {
            "decision": _DECISIONS[deferred.astype(np.intp)],
            "label": np.where(deferred, np.array(None), labels),
            "reason": reasons,
            "model_label": labels,
            "confidence": found.confidence,
            "expert_name": np.array(self._names, object)[members],
            "expert_accuracy": found.expert_accuracy[asked],
            "gain": found.gains[asked],
            "c0": self._c0s[members],
            "expected_cost": np.where(deferred, self._c0s[members] + after[asked], found.risk),
        }
        if self._may_be_cut:
            columns["truncated"] = np.array([self._spec.truncated(each) for each in encoded.tensors[encoded.good()]])
        return columns | {f"gain:{name}": gains for name, gains in zip(self._names, found.gains.T, strict=True)}

    def decisions(self, batches: Iterable[Encoded]) -> list[Decision]:
        """It raises for the first input that can't be scored."""
        decisions: list[Decision] = []
        for encoded in batches:
            columns = {name: each.tolist() for name, each in self.columns(encoded).items()}
            if encoded.errors:
                first = min(encoded.errors)
                raise InputError(f"input {len(decisions) + first}: {encoded.errors[first]}")
            by_row = zip(*(columns[f"gain:{name}"] for name in self._names), strict=True)
            columns["gains"] = [dict(zip(self._names, each, strict=True)) for each in by_row]
            columns.setdefault("truncated", [None] * len(encoded.tensors))
            decisions += map(Decision, *(columns[name] for name in Decision._fields))
        return decisions

    def _assessed(self, scores: Scores) -> Assessment:
        """As `Rulebook.outlooks` has it, but as arrays: an object for each row would cost more than a small model."""
        if self._rulebook.is_plain(self._policy):
            confidence, accuracy, gain = np.array([scores.confidence, scores.expert_accuracy, scores.gain], np.float64)
            return Assessment(scores.labels, confidence, 1 - confidence, accuracy[:, None], gain[:, None])
        beliefs, channels = scores.beliefs, self._rulebook.channels
        assert beliefs is not None
        assert channels is not None
        found = assess(beliefs, channels, self._rulebook.costs(self._policy), combine=self._policy.combine)
        return found._replace(gains=found.gains.astype(np.float32).astype(np.float64))

    def _routes(self, found: Assessment) -> tuple[Indices, NDArray[np.bool_], NDArray[np.object_]]:
        """For each input, the expert, whether it is asked, and why."""
        (order, worth), policy = ranked(found.gains, self._c0s), self._policy
        if policy.max_deferral_rate is None and not any(each.paused for each in policy.experts.values()):
            deferred = worth[np.arange(len(order)), order[:, 0]]
            return order[:, 0], deferred, _REASONS[deferred.astype(np.intp)]
        capacity, c0s = Capacity(None, {}, {}, {}, dict.fromkeys(self._names, Quote())), self._c0s.tolist()
        # The router reads no more of an outlook than this.
        outlooks = (
            Outlook("", 0, 0, [], [], gains, c0s, best_first, is_worth)
            for gains, best_first, is_worth in zip(found.gains.tolist(), order.tolist(), worth.tolist(), strict=True)
        )
        routes = [self._router.first(each, policy, capacity) for each in outlooks]
        members, asked, _, reasons = zip(*routes, strict=True)
        return np.array(members), np.array(asked), np.array(reasons, object)


def _expert_names(bundle: Bundle, policy: Policy) -> list[str]:
    """The bundle's, as the policy spells them. A service may call its only expert anything."""
    fitted = bundle.manifest.experts or (DEFAULT_EXPERT,)
    if len(fitted) == len(policy.experts) == 1:
        return list(policy.experts)
    spelt, known = {fold(name): name for name in policy.experts}, set(map(fold, fitted))
    if unknown := [name for key, name in spelt.items() if key not in known]:
        raise DeferralError(
            f"the policy has terms for {unknown[0]!r}, and the experts of {bundle.reference} are"
            f" {', '.join(map(repr, fitted))}; take the others out of it"
        )
    return [spelt.get(fold(name), name) for name in fitted]
