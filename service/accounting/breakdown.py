"""Who was right, by class and by reviewer. These are plain counts of a sample, so each says what the sample is."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from pydantic import BaseModel, Field

from model_store.spelling import fold
from service.accounting.accuracy import Estimate, plain_share
from service.scheduling.clock import to_text

_CONFUSIONS_SHOWN = 20
# On many rows, a share of hard inputs that is this near the traffic's differs surely, but not by enough to matter.
_NEAR = 0.02

Spelling = Callable[[str], str]


class Labels(NamedTuple):
    """One decision's labels, and the one that they are compared with."""

    reference: str  # The truth, or the expert's answer.
    model: str
    final: str | None
    hard: bool  # Deferred, or held back by a limit.


class Reviewed(NamedTuple):
    """One reviewer's answer, beside the model's and the truth."""

    reviewer: str
    answer: str
    model: str
    truth: str | None


class Sample(NamedTuple):
    """The labels of a window's latest decisions."""

    labels: list[Labels]
    reviewed: list[Reviewed]
    # Of all the traffic in the time that it covers.
    requests: int
    hard_requests: int
    cut_at: int | None


class Confusion(BaseModel):
    """How often the model gave one label where the truth, or the expert, had another."""

    label: str = Field(description="The truth, or the expert's answer.")
    model_label: str
    count: int
    share: Estimate = Field(description="Of the rows with that `label`.")
    uncaught: int | None = Field(description="Of `count`, those whose final label was wrong too. It needs truth.")


class ClassFigures(BaseModel):
    label: str
    model: Estimate = Field(description="How often the model gave this label, of the rows that have it: its recall.")
    final: Estimate | None = Field(description="The same for the label that the caller got. It needs truth.")
    taken_for: str | None = Field(description="The other label that the model gave most often.")
    taken_for_count: int


class ByClass(BaseModel):
    rows: int
    requests: int = Field(description="All those in the time that the rows cover.")
    cut_at: str | None = Field(description="Set when the window held too many: only the rows from then on were read.")
    hard_share: float | None = Field(description="Of the rows, those that were deferred or held back by a limit.")
    hard_share_of_requests: float | None
    uneven: bool = Field(description="The two clearly differ. False doesn't show that the rows are a fair sample.")
    classes: list[ClassFigures] = Field(
        description="Those with any row, by the top of `model`'s interval, lowest first."
    )
    unseen_classes: int = Field(description="The served model's classes that have no row.")
    confusions: list[Confusion] = Field(description="The 20 commonest.")


class ReviewerFigures(BaseModel):
    """One reviewer's figures. Reviewers get mostly hard cases, and not the same ones, so these don't rank them."""

    name: str
    accuracy: Estimate | None = Field(description="On their cases that have truth, after their corrections.")
    model_accuracy: Estimate | None = Field(description="On those same cases, which shows how hard they were.")
    agreement: Estimate | None = Field(description="With the model. It needs no truth, and is not accuracy.")


class Breakdown(BaseModel):
    accuracy: ByClass = Field(description="Against the truth.")
    agreement: ByClass = Field(description="Against the expert's answers. This is not accuracy: either may be wrong.")
    reviewers: list[ReviewerFigures]


def breakdown(truths: Sample, answered: Sample, classes: Sequence[str]) -> Breakdown:
    names = {fold(name): name for name in classes}

    @cache
    def spelt(label: str) -> str:
        """Returns one spelling for each class, since versions of one model may spell it differently."""
        return names.setdefault(fold(label), label)

    return Breakdown(
        accuracy=_by_class(truths, classes, spelt, is_truth=True),
        agreement=_by_class(answered, classes, spelt, is_truth=False),
        reviewers=_by_reviewer(truths.reviewed, answered.reviewed, spelt),
    )


def _by_class(sample: Sample, classes: Sequence[str], spelt: Spelling, *, is_truth: bool) -> ByClass:
    given: defaultdict[str, Counter[str]] = defaultdict(Counter)
    finals: defaultdict[str, list[bool]] = defaultdict(list)
    uncaught: Counter[tuple[str, str]] = Counter()
    for each in sample.labels:
        label, model = spelt(each.reference), spelt(each.model)
        given[label][model] += 1
        if each.final is not None:
            finals[label].append(right := spelt(each.final) == label)
            uncaught[label, model] += not right
    mistakes = sorted(
        (-count, label, model) for label, its in given.items() for model, count in its.items() if model != label
    )
    commonest = {label: (model, -minus_count) for minus_count, label, model in reversed(mistakes)}
    figures = [
        ClassFigures(
            label=label,
            model=_counted(its[label], its.total()),
            final=_share_of(finals[label]),
            taken_for=commonest[label][0] if label in commonest else None,
            taken_for_count=commonest[label][1] if label in commonest else 0,
        )
        for label, its in given.items()
    ]
    hard = _share_of([each.hard for each in sample.labels])
    usual = sample.hard_requests / sample.requests if sample.requests else None
    return ByClass(
        rows=len(sample.labels),
        requests=sample.requests,
        cut_at=to_text(sample.cut_at),
        hard_share=hard.value if hard else None,
        hard_share_of_requests=usual,
        uneven=hard is not None and usual is not None and not hard.low - _NEAR <= usual <= hard.high + _NEAR,
        # So that one miss in one row doesn't come before a class that is surely weak.
        classes=sorted(figures, key=lambda each: (round(each.model.high, 9), each.model.value, each.label)),
        unseen_classes=sum(name not in given for name in classes),
        confusions=[
            Confusion(
                label=label,
                model_label=model,
                count=-minus_count,
                share=_counted(-minus_count, given[label].total()),
                uncaught=uncaught[label, model] if is_truth else None,
            )
            for minus_count, label, model in mistakes[:_CONFUSIONS_SHOWN]
        ],
    )


def _by_reviewer(checked: list[Reviewed], answered: list[Reviewed], spelt: Spelling) -> list[ReviewerFigures]:
    right: defaultdict[str, list[bool]] = defaultdict(list)
    model_right: defaultdict[str, list[bool]] = defaultdict(list)
    agreed: defaultdict[str, list[bool]] = defaultdict(list)
    for name, answer, model, truth in checked:
        assert truth is not None
        right[name].append(spelt(answer) == spelt(truth))
        model_right[name].append(spelt(model) == spelt(truth))
    for name, answer, model, _ in answered:
        agreed[name].append(spelt(answer) == spelt(model))
    return [
        ReviewerFigures(
            name=name,
            accuracy=_share_of(right[name]),
            model_accuracy=_share_of(model_right[name]),
            agreement=_share_of(agreed[name]),
        )
        for name in sorted({*right, *agreed})
    ]


def _share_of(outcomes: list[bool]) -> Estimate | None:
    return plain_share(sum(outcomes), len(outcomes))


def _counted(hits: int, rows: int) -> Estimate:
    found = plain_share(hits, rows)
    assert found is not None
    return found
