"""The work done once before any worker starts: opening the bundles, counting workers, and seeding the database."""

import logging
import multiprocessing
import sys
from collections.abc import Iterable
from contextlib import closing
from typing import IO, NamedTuple

from joblib.externals.loky import cpu_count

from model_store.bundle import Bundle
from model_store.errors import DeferralError
from model_store.rule import MAX_C0
from model_store.runtime import Runtime, cuda
from model_store.spelling import fold
from model_store.store import Store
from service.experts import roster
from service.experts.line import SharedBoard
from service.experts.roster import ExpertConfig
from service.learning.requirements import check_can_learn, check_train_extra
from service.ledger import Ledger, Transaction, keys, learning, policies, shadows
from service.ledger.learning import LearnerLease
from service.ledger.schema import prepare
from service.monitoring.learning import LearnerRecord
from service.policy.policy import ExpertPolicy, Goal, Policy
from service.policy.ranking import Ranker
from service.policy.team import Handover, Team, uncounted_spending, unusable_goal
from service.settings import ProxySettings, Settings, default_workers
from service.shadow.following import check_candidate

log = logging.getLogger(__name__)

_LEARNING_AUDIT_RATE = 0.05


class OpenedFiles(NamedTuple):
    """The bundles and the experts that the settings name, opened once for all the workers."""

    bundles: dict[str, Bundle]  # What each reference in the settings meant when the service started.
    configs: list[ExpertConfig]
    boards: dict[str, SharedBoard]  # By expert.
    claim: IO[str] | None  # A proxy's, on its model's name.


def open_files(settings: Settings) -> OpenedFiles:
    store, upstream, claim = Store(settings.store), None, None
    if settings.learn:
        check_train_extra()
    if isinstance(settings, ProxySettings):
        from service.process import proxying  # No other service needs its imports.

        upstream, claim = proxying.prepare(settings)
    served = store.open(settings.model)
    if upstream:
        configs = [upstream]
    elif settings.experts is None:
        configs = roster.from_flag(settings.expert, settings.expert_flags, served.manifest.experts)
    elif "expert" in settings.model_fields_set:
        raise DeferralError("give --expert or --experts, not both; DEFERRAL_EXPERT counts as --expert")
    else:
        configs = roster.from_file(settings.experts, settings.expert_flags)
    Ranker(served, [each.name for each in configs])  # It refuses names that the bundle doesn't know.
    if settings.learn:
        _check_learning_flags(settings, configs)
        check_can_learn(store, served)
    others = {reference: store.open(reference) for each in configs for reference in each.options.bundles}
    boards = {each.name: SharedBoard(settings.worker_count) for each in configs}
    return OpenedFiles(others | {settings.model: served}, configs, boards, claim)


def _check_learning_flags(settings: Settings, configs: list[ExpertConfig]) -> None:
    if settings.model != settings.model_name:
        raise DeferralError(
            f"{settings.model} follows no promotion, so with --learn give --model {settings.model_name}"
        )
    only_people = all(each.kind.handover is Handover.QUEUE for each in configs)
    if "keep_inputs" in settings.model_fields_set and settings.keep_inputs == "cases" and not only_people:
        raise DeferralError(
            "--learn needs the inputs that the experts were asked about, and --keep-inputs cases stores only"
            " reviewers'; leave it out, or give --keep-inputs consulted"
        )
    if settings.keep_inputs_days == 0:
        raise DeferralError("--learn needs the inputs of answered cases, which --keep-inputs-days 0 deletes at once")


def with_worker_count(settings: Settings) -> Settings:
    """Returns the settings with the workers that `--device auto` gets, which depend on where the models really run."""
    if settings.workers or settings.device != "auto" or not cuda.driver_present():
        return settings
    # In a process of its own, since workers forked from one that has started CUDA can't use it.
    trial = multiprocessing.get_context("fork").Process(target=_try_cuda, args=(open_files(settings).bundles.values(),))
    trial.start()
    trial.join()
    return settings.model_copy(update={"workers": default_workers(cpu_count(), gpu=trial.exitcode == 0)})


def _try_cuda(bundles: Iterable[Bundle]) -> None:
    try:
        works = any(Runtime(each.model_path, "auto", threads=1, max_batch=1).device == "cuda" for each in bundles)
    except DeferralError:  # A worker will meet it too, and report it.
        works = False
    sys.exit(0 if works else 1)


def prepare_database(settings: Settings, opened: OpenedFiles, on_loopback: bool) -> None:
    """Migrates and seeds the database. Refuses to serve other machines with no keys, unless --no-auth is given."""
    bundle, goal = opened.bundles[settings.model], settings.stated_goal
    with closing(Ledger(settings.database_url)) as ledger:
        prepare(ledger, bundle.name)
        with ledger.write(alone=True) as transaction:
            policy = _seed_policy(transaction, bundle, opened.configs)
            if flaw := uncounted_spending(policy, Team(tuple(each.member() for each in opened.configs))):
                raise DeferralError(f"the policy's {flaw}")
            if goal:
                _seed_goal(transaction, goal)
            if settings.learn:
                _seed_audits(transaction, opened.configs)
            has_keys = bool(keys.every(transaction))
        if not (has_keys or on_loopback or settings.no_auth):
            otherwise = ", or give --no-auth" if "no_auth" in settings.flags() else ""
            raise DeferralError(
                f"with no API keys, anyone who can reach {settings.host} could use and change this service;"
                f" make a key with `deferral keys create NAME --role admin`{otherwise}"
            )
        if settings.shadow:
            _seed_shadow(ledger, Store(settings.store), settings.shadow, bundle, opened.configs, policy)
    _warn_of_overridden_seeds(policy, bundle, opened.configs)


def _seed_policy(transaction: Transaction, bundle: Bundle, configs: list[ExpertConfig]) -> Policy:
    """Seeds a new database's policy from the bundle, applies the experts file's edits, and returns the policy.

    A value in the file takes effect only when it is new or has been edited. So whichever was changed last wins, and a
    restart doesn't undo a PATCH.
    """
    seeds = {each.name: each.seed for each in configs if each.seed.model_fields_set}
    first = Policy(c0=min(bundle.manifest.c0, MAX_C0), costs=bundle.manifest.costs, experts=seeds)
    policy = policies.seed(transaction, first, f"bundle {bundle.reference}").policy
    # A name that was only retyped keeps its pause and its caps.
    spelt = {fold(each.name): each.name for each in configs}
    experts, last_read = (
        {spelt.get(fold(name), name): its for name, its in stored.items()}
        for stored in (policy.experts, policies.last_file_values(transaction))
    )
    for each in (each for each in configs if each.in_file):
        before, now = dict(last_read.get(each.name, ExpertPolicy())), dict(each.seed)
        if edited := {field: now[field] for field in policies.FILE_FIELDS if now[field] != before[field]}:
            experts[each.name] = experts.get(each.name, ExpertPolicy()).model_copy(update=edited)
        last_read[each.name] = each.seed
    policies.set_file_values(transaction, last_read)
    return policies.change(transaction, policy.model_copy(update={"experts": experts}), "the experts file").policy


def _seed_goal(transaction: Transaction, goal: Goal) -> None:
    """Applies --goal if it is new or has been changed, so that a restart doesn't undo a later PATCH."""
    last, policy = policies.last_by(transaction, "--goal"), policies.current(transaction).policy
    if last is None or last.goal != goal:
        if flaw := unusable_goal(policy := policy.model_copy(update={"goal": goal})):
            raise DeferralError(f"--{flaw}")
        policies.change(transaction, policy, "--goal")
    elif policy.goal != goal:
        log.warning("--goal isn't in force, since the policy was changed after it; PATCH /policy sets it again")


def _seed_audits(transaction: Transaction, configs: list[ExpertConfig]) -> None:
    """Turns audits on the first time that a service learns, so that a restart doesn't undo a later PATCH."""
    if learning.lease(transaction):
        return
    record = LearnerRecord(counted_at=transaction.now)
    learning.set_lease(transaction, LearnerLease("", 0, record.model_dump_json()))
    policy = policies.current(transaction).policy
    if not (policy.goal or policy.audit_rate) and Team(tuple(each.member() for each in configs)).can_audit:
        policies.change(transaction, policy.model_copy(update={"audit_rate": _LEARNING_AUDIT_RATE}), "--learn")


def _seed_shadow(
    ledger: Ledger, store: Store, reference: str, served: Bundle, configs: list[ExpertConfig], policy: Policy
) -> None:
    """Applies --shadow if it names a new candidate, so that a restart doesn't undo what an admin has done since."""
    try:
        candidate = store.open(reference)
        check_candidate(candidate, served, [each.name for each in configs], policy)
    except (DeferralError, OSError) as error:
        log.error("--shadow is ignored, since a candidate mustn't stop the service: %s", error)
        return
    with ledger.write(alone=True) as transaction:
        if shadows.last_from_flag(transaction) != candidate.reference:
            shadows.choose(transaction, candidate.reference, None)
        choice = shadows.newest(transaction)
    if choice and choice.cleared_at is None and choice.reference == candidate.reference:
        log.info("the shadow is %s", choice.reference)
    else:
        log.warning("--shadow %s has since been cleared or replaced; PUT /shadow sets it again", candidate.reference)


def _warn_of_mistake_value(policy: Policy, configs: list[ExpertConfig]) -> None:
    for each in configs:
        if policy.full_price_of(each.name) is None and not each.member().token_prices:
            message = "%s has no price to divide by mistake_value, so its c0 is %g until PATCH /policy gives it one"
            log.warning(message, each.name, policy.c0_of(each.name))
        elif each.seed.c0 is not None:
            log.warning("the file's c0 for %s isn't used, since the policy has a mistake_value", each.name)


def _warn_of_overridden_seeds(policy: Policy, bundle: Bundle, configs: list[ExpertConfig]) -> None:
    manifest, advice = bundle.manifest, "PATCH /policy changes it"
    if policy.mistake_value:
        _warn_of_mistake_value(policy, configs)
    elif policy.c0 == MAX_C0 < manifest.c0:
        log.warning("c0 is %g, the most that a policy takes, though the bundle's is %g", MAX_C0, manifest.c0)
    elif policy.c0 != manifest.c0:
        message = "c0 is %g, from the policy in the database; the bundle's %g only seeds a new one. %s"
        log.warning(message, policy.c0, manifest.c0, advice)
    if manifest.costs and policy.costs != manifest.costs:
        log.warning("costs are from the policy in the database; the bundle's only seed a new one. %s", advice)
    for each in configs:
        for field, actual in [("c0", policy.c0_of(each.name)), ("price", policy.price_of(each.name))]:
            if (seed := getattr(each.seed, field)) not in (None, actual) and not (
                field == "c0" and policy.mistake_value
            ):
                message = "the %s of %s is %g, since the policy was changed after the file gave %g. %s"
                log.warning(message, field, each.name, actual, seed, advice)
    if objection := Ranker(bundle, [each.name for each in configs]).objection(policy):
        log.error("predictions will get 503 until PATCH /policy changes the policy: %s", objection)
