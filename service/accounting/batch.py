"""Decisions that were made together, held by the column."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from service.accounting.decision import Decision


@dataclass(slots=True)
class DecisionBatch:
    """Decisions in cohorts. Those of one cohort ended alike, and differ only in their `own` columns.

    One `Decision` stands for each cohort, so whatever follows from a decision's state is worked out once for them all.
    Where a column holds numbers, it has their mean.
    """

    cohorts: Sequence[Decision]
    cohort_of: Sequence[int]  # For each row.
    own: dict[str, Sequence[Any]] = field(default_factory=dict)  # By the name of a decision's field.

    @classmethod
    def of(cls, decisions: Sequence[Decision]) -> Self:
        return cls(decisions, range(len(decisions)))

    def __len__(self) -> int:
        return len(self.cohort_of)

    def __getitem__(self, row: int) -> Decision:
        cohort = self.cohorts[self.cohort_of[row]]
        return replace(cohort, **{name: column[row] for name, column in self.own.items()}) if self.own else cohort

    def __iter__(self) -> Iterator[Decision]:
        return map(self.__getitem__, range(len(self)))

    def column(self, name: str) -> Sequence[Any]:
        return self.own[name] if name in self.own else self.spread([getattr(each, name) for each in self.cohorts])

    def spread(self, by_cohort: Sequence[Any]) -> list[Any]:
        """Returns a value for each row, from one for each cohort."""
        return list(map(by_cohort.__getitem__, self.cohort_of))

    def sizes(self) -> Iterator[tuple[Decision, int]]:
        """Yields each cohort that has rows, with their number."""
        return ((self.cohorts[index], size) for index, size in Counter(self.cohort_of).items())

    def of_rows(self, rows: Sequence[int]) -> Self:
        """Returns these rows, which must be whole cohorts, in this order."""
        own: dict[str, Sequence[Any]] = {name: [column[row] for row in rows] for name, column in self.own.items()}
        return type(self)(self.cohorts, [self.cohort_of[row] for row in rows], own)
