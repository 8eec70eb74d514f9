"""Which answers a version has learnt from, and which a rollback sets aside. Times are milliseconds since 1970.

A rollback says that the answers since the restored version's fit made a worse one, and nothing says which did. So all
of them up to the rollback are set aside, until a version that it left behind is promoted again.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from pydantic import BaseModel, JsonValue

from model_store.manifest import Manifest

_IN_RECIPE = "learnt"


class Learnt(BaseModel, frozen=True):
    """The answers behind a version."""

    until: int  # Later answers are new to it.
    by_service: bool = False  # Then nobody published it, and it is deleted once it is old.

    @classmethod
    def of(cls, manifest: Manifest) -> "Learnt":
        until = 0 if manifest.is_blank else int(1000 * manifest.created_at.timestamp())
        return cls.model_validate(manifest.recipe.get(_IN_RECIPE, {"until": until}))

    @property
    def notes(self) -> dict[str, JsonValue]:
        return {_IN_RECIPE: self.model_dump(mode="json")}


class Rollback(NamedTuple):
    """A move to an older version, by either `rollback` or `promote`."""

    left: int
    restored: int
    newest: int  # Of the versions that had been promoted by then.
    since: int
    at: int

    def sets_aside(self, moment: int) -> bool:
        return self.since < moment <= self.at

    @property
    def answers(self) -> str:
        """The answers that it sets aside, in words."""
        start = f"from {_to_text(self.since)}, when version {self.restored} was fitted, " if self.since else ""
        return f"all the answers given {start}until {_to_text(self.at)}"


def after_move(rollbacks: Sequence[Rollback], move: Rollback) -> list[Rollback]:
    """Returns the rollbacks that hold after a move between two versions, which may go either way."""
    standing = [each for each in rollbacks if not each.restored < move.restored <= each.newest]
    if move.restored >= move.left or len(standing) < len(rollbacks):
        return standing
    # A rollback to a blank version set everything aside. Going further back restores what this version had learnt.
    return [*(each for each in standing if each.since or each.restored <= move.restored), move]


def _to_text(moment: int) -> str:
    return f"{datetime.fromtimestamp(moment / 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"
