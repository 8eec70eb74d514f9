"""Decisions made up directly, for tests and benchmarks that fill a ledger without a server."""

from service.decision import Decision, new_id


def answered_by_model(now, *, confidence=0.9, expert_accuracy=0.9, label="cat", **fields):
    usual = {"model_version": 1, "c0": 0.1, "threshold": 0.1, "policy_version": 1, "expert_kind": "queue"}
    return Decision(
        id=new_id(now),
        created_at=now,
        decision="predict",
        status="answered",
        reason="gain_below_threshold",
        label=label,
        answered_by="model",
        answered_at=now,
        model_label=label,
        confidence=confidence,
        expert_accuracy=expert_accuracy,
        gain=expert_accuracy - confidence,
        expert_name=None,
        **usual | fields,
    )


def pending(now, *, confidence=0.4, **fields):
    return answered_by_model(now, confidence=confidence, **fields).deferred(None)
