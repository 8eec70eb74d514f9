"""Which experts a service has: those of --experts FILE.toml, or the one that --expert names."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from model_store.errors import DeferralError
from model_store.remote.answers import ExpertOptions
from model_store.remote.experts_file import errors_naming, read_experts, validate_options
from model_store.rule.channels import DEFAULT_EXPERT
from service.experts import KINDS
from service.experts.protocol import Expert, ExpertResources
from service.experts.queue import QueueExpert
from service.policy.policy import ExpertPolicy
from service.policy.team import Handover, Member, Team
from service.scheduling.clock import SECOND

STAND_IN = "queue"
# A flag for one URL mustn't send its secret to every URL of a file.
_NOT_FOR_A_FILE = ("header", "label_path")


class ExpertConfig(NamedTuple):
    """One expert as the flags or the file describe it, before a worker opens it."""

    name: str
    kind: type[Expert]
    options: ExpertOptions
    seed: ExpertPolicy = ExpertPolicy()
    named: bool = True  # Whether decisions show this name, or the expert's own.
    in_file: bool = False

    def open(self, resources: ExpertResources) -> Expert:
        try:
            expert = self.kind(self.options, resources)
        except DeferralError as error:
            raise (DeferralError(f"the expert [{self.name}]: {error}") if self.named else error) from None
        expert.listed_as = self.name
        return expert

    def member(self, expert: Expert | None = None) -> Member:
        seconds = self.options.patience_seconds
        return Member(
            self.name,
            self.kind.kind,
            self.kind.handover,
            self.name if self.named else getattr(expert, "name", None),
            None if seconds is None else round(seconds * SECOND),
            getattr(self.options, "max_cases", None),
            expert.quote if expert else Member.quote,
            self.options.is_paid_by_use,
            self.options.lacks_prices,
            getattr(self.options, "price_per_million", None),
        )


def from_flag(flag: str, defaults: Mapping[str, object], fitted: Sequence[str]) -> list[ExpertConfig]:
    """Returns the experts that --expert names. Each kind takes what it can use of `defaults`, the other flags."""
    for kind in KINDS.values():
        if (given := kind.from_flag(flag)) is not None:
            options = _options(kind, defaults, given)
            # One URL or model can't be a whole team, but a queue for each of them needs no file.
            if len(fitted) > 1 and DEFAULT_EXPERT not in fitted and kind.handover is not Handover.IN_REPLY:
                return [ExpertConfig(name, kind, options) for name in fitted]
            return [ExpertConfig(DEFAULT_EXPERT, kind, options, named=False)]
    *forms, last = (kind.flag_form for kind in KINDS.values() if kind.flag_form)
    raise DeferralError(f"--expert must be {', '.join(forms)}, or {last}")


def from_file(path: Path, defaults: Mapping[str, object]) -> list[ExpertConfig]:
    shared = {name: value for name, value in defaults.items() if name not in _NOT_FOR_A_FILE}
    configs = []
    for entry in read_experts(path):
        with errors_naming(path, entry.name):
            if (kind := KINDS.get(entry.kind)) is None:
                raise DeferralError(f"kind must be one of {', '.join(KINDS)}")
            options = _options(kind, shared, entry.options)
            configs.append(
                ExpertConfig(entry.name, kind, options, validate_options(ExpertPolicy, entry.seeds), in_file=True)
            )
    return configs


def team_of(members: Sequence[Member], defaults: Mapping[str, object], *, queue_on_failure: bool) -> Team:
    if not queue_on_failure or all(each.handover is not Handover.IN_REPLY for each in members):
        return Team(tuple(members))
    queues = [each for each in members if each.handover is Handover.QUEUE]
    if not queues and any(each.name == STAND_IN for each in members):
        raise DeferralError(f"--on-expert-failure queue needs the name {STAND_IN!r} for its people; rename that expert")
    people = ExpertConfig(STAND_IN, QueueExpert, _options(QueueExpert, defaults, {}), named=False)
    return Team(tuple(members), queues[0] if queues else people.member())


def _options(kind: type[Expert], defaults: Mapping[str, object], given: Mapping[str, object]) -> ExpertOptions:
    known = {name: value for name, value in defaults.items() if name in kind.Options.model_fields}
    return validate_options(kind.Options, {**known, **given})
