"""The service's decisions with no server and no ledger, as if its caller consulted the experts."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from model_store.bundle import Bundle
from model_store.errors import DeferralError, InputError
from model_store.inputs import Tensor
from model_store.inputs.in_bulk import Encoded
from model_store.remote.answers import Quote
from model_store.rule import MAX_C0, Assessment, ranked
from model_store.rule.channels import DEFAULT_EXPERT, Indices
from model_store.rule.costs import checked_costs, cost_matrix, with_text_keys
from model_store.runtime import Device, Runtime, Scores
from model_store.spelling import missing_from
from service.policy.policy import Policy
from service.policy.ranking import Ranker
from service.policy.routing import Capacity, Router
from service.policy.team import Handover, Member, Team, unusable_mistake_value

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
    model_label: str | None  # None for a blank bundle that makes no guess.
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
    """Returns the policy with what is left out as in a new service of this bundle.

    A `c0` among the overrides holds for every expert, whatever their prices.
    """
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
    return policy.model_copy(update={"experts": experts, "mistake_value": None})


def unapplied(policy: Policy) -> list[str]:
    """Returns a warning for whatever the policy asks for that needs a ledger."""
    caps = "the policy's max_consultations and max_spend count a service's use, so they aren't applied here"
    goal = "the policy's goal is held by a service's audits, so c0 decides here"
    return [caps] * policy.has_caps + [goal] * bool(policy.goal)


class OfflineModel:
    def __init__(self, bundle: Bundle, device: Device) -> None:
        self.bundle = bundle
        self._runtime = Runtime(bundle.model_path, device)

    def scores(self, encoded: Encoded) -> Scores | None:
        """Scores the inputs that aren't among the errors, if there are any.

        One that can't be scored joins the errors.
        """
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
    """Decides one pass over some inputs. A max_deferral_rate holds across it, as across one worker's traffic."""

    def __init__(self, model: OfflineModel, policy: Policy) -> None:
        self._model, self._policy, self._spec = model, policy, model.bundle.manifest.input
        self._names = names = _expert_names(model.bundle, policy)
        self._ranker = Ranker(model.bundle, names)
        if objection := self._ranker.objection(policy) or unusable_mistake_value(policy, names):
            raise DeferralError(objection)
        self._rule = self._ranker.rule(policy)
        self._router = Router(Team(tuple(Member(name, "none", Handover.CALLER) for name in names)))
        self._may_be_cut = self._spec.truncated(self._spec.blank()) is not None

    @property
    def column_types(self) -> dict[str, type]:
        """The columns of the decisions as a table, with their types."""
        gains = {f"gain:{name}": float for name in self._names if len(self._names) > 1}
        return _COLUMNS | gains | ({"truncated": bool} if self._may_be_cut else {})

    def columns(self, encoded: Encoded) -> dict[str, NDArray[Any]]:
        """Returns the decisions on the inputs that aren't among the errors, which those that can't be scored join."""
        if (scores := self._model.scores(encoded)) is None:
            return {name: np.array([], object) for name in self.column_types}
        found = self._rule.assess(self._rule.pack(scores))
        members, deferred, reasons = self._routes(found)
        asked, labels = (np.arange(len(members)), members), np.array(self._ranker.classes, object)[found.labels]
        gains, c0s = found.reported_gains.astype(np.float64), self._rule.c0s[members]
        if (manifest := self._model.bundle.manifest).is_blank:  # Whatever the policy says, it never answers.
            labels, deferred = labels if manifest.gives_labels else np.full(len(labels), None), np.ones_like(deferred)
        columns = {
            "decision": _DECISIONS[deferred.astype(np.intp)],
            "label": np.where(deferred, np.array(None), labels),
            "reason": reasons,
            "model_label": labels,
            "confidence": found.confidence,
            "expert_name": np.array(self._names, object)[members],
            "expert_accuracy": found.expert_accuracy[asked],
            "gain": gains[asked],
            "c0": c0s,
            "expected_cost": np.where(deferred, c0s + found.risks_after[asked], found.risk),
        }
        if self._may_be_cut:
            columns["truncated"] = np.array([self._spec.truncated(each) for each in encoded.tensors[encoded.good()]])
        return columns | {f"gain:{name}": its for name, its in zip(self._names, gains.T, strict=True)}

    def decisions(self, batches: Iterable[Encoded]) -> list[Decision]:
        """Returns a decision for each input, or raises for the first that can't be scored."""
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

    def _routes(self, found: Assessment) -> tuple[Indices, NDArray[np.bool_], NDArray[np.object_]]:
        """Returns, for each input, the expert, whether it is asked, and why."""
        if self._policy.max_deferral_rate is None and self._rule.available.all():
            # Nothing can hold an input back, and an object for each row would cost more than a small model does.
            order, worth = ranked(found.gains, self._rule.c0s)
            deferred = worth[np.arange(len(order)), order[:, 0]]
            return order[:, 0], deferred, _REASONS[deferred.astype(np.intp)]
        capacity = Capacity(None, {}, {}, {}, dict.fromkeys(self._names, Quote()))
        rankings = self._ranker.rankings(found, self._policy, [None] * len(found.labels)).rows()
        routes = [self._router.first(each, self._policy, capacity) for each in rankings]
        members, asked, _, reasons = zip(*routes, strict=True)
        return np.array(members), np.array(asked), np.array(reasons, object)


def _expert_names(bundle: Bundle, policy: Policy) -> list[str]:
    """Returns the bundle's experts as the policy spells them. A service may call its only expert anything."""
    fitted = bundle.manifest.experts or (DEFAULT_EXPERT,)
    if len(fitted) == len(policy.named_experts) == 1:
        return policy.named_experts
    if unknown := missing_from(policy.named_experts, fitted):
        raise DeferralError(
            f"the policy has terms for {unknown[0]!r}, and the experts of {bundle.reference} are"
            f" {', '.join(map(repr, fitted))}; take the others out of it"
        )
    return policy.spelt(fitted)
