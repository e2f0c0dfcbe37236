"""PodGroup."""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from msgspec import structs

from berth.api import names
from berth.api.allocation import parse_allocation
from berth.api.kinds import POD_GROUP, PodGroupSpec, PodGroupStatus, ReservedRoom, parse_status
from berth.api.quantity import parse_duration
from berth.cluster.client import Json
from berth.cluster.objects import seconds
from berth.cluster.outbox import timestamp
from berth.cluster.records import Record
from berth.cluster.status import ADMITTED, BACKFILLED, FEASIBLE, Report, Verdict
from berth.errors import InvalidField
from berth.handlers import evictions
from berth.handlers.base import KindHandler, readiness
from berth.jobs.roles import announced_pods
from berth.placement.gangs.groups import (
    Group,
    Members,
    Needed,
    Progress,
    Succeeded,
    minimum_of,
    progress_of,
    shortfall,
    waiting_for_stuck_pod,
)
from berth.placement.model import Phase, key_of
from berth.placement.model.history import Event, Happening
from berth.placement.model.workloads import Workload
from berth.placement.queues.forecast import Outlook
from berth.placement.queues.limits import NEAR_LIMIT, fate_at_limit, stop_time
from berth.placement.reservations.placeholders import HeldRoom
from berth.placement.scheduler import Scheduler

DEPENDENCIES_MET = "dependenciesMet"
# A gang that has members and lacks others. The condition's time is where the time-out counts from.
_BELOW_MINIMUM = "BelowMinimum"
_RESTARTING = "Restarting"
# Only for a group with a queue: whether its job may run, and since when it has been bound whole.
_STARTED = "Started"
_HAS_RUN = "MinimumRunning"
# Kubernetes supports no more pods in a whole cluster, and the core's work grows with a gang's size.
_MOST_MEMBERS = 150_000


class Declaration(NamedTuple):
    """A gang that is declared in another scheduler's way, or by being a workload's replica."""

    group: Group
    spec: PodGroupSpec
    # The key or the object that declares it.
    source: str
    # What of it doesn't apply, though it may start.
    note: str = ""


class _Written(NamedTuple):
    """A PodGroup of Berth's."""

    group: Group
    stands_in: bool


class RunningJob(NamedTuple):
    """The uid of a group's job, while that is released. The core keeps the group even if it is deleted."""

    uid: str


def keep_for(scheduler: Scheduler, key: str, job: RunningJob | None) -> None:
    if scheduler.cluster.catalog.set(RunningJob, key, job):
        _tell_core(scheduler, key)


def declare(scheduler: Scheduler, key: str, declaration: Declaration | None) -> None:
    if scheduler.cluster.catalog.set(Declaration, key, declaration):
        _tell_core(scheduler, key)


def _tell_core(scheduler: Scheduler, key: str) -> None:
    """A user's PodGroup comes before a declaration, and that before the PodGroup that stands in for it."""
    catalog = scheduler.cluster.catalog
    written, declared = catalog.get(_Written, key), catalog.get(Declaration, key)
    in_force = written if written and not written.stands_in else declared or written
    group = in_force.group if in_force else None
    if group and declared and declared.group.replica:
        group = structs.replace(group, replica=declared.group.replica)
    if group or not catalog.get(RunningJob, key):
        scheduler.set_object(Group, key, group)


class Groups(KindHandler[PodGroupSpec]):
    kind = POD_GROUP
    value = Group

    def apply(self, key: str, record: Record[PodGroupSpec] | None) -> None:
        written = _Written(_group(record), bool(record.declared_by)) if record else None
        self.scheduler.cluster.catalog.set(_Written, key, written)
        _tell_core(self.scheduler, key)

    def restore(self, record: Record[PodGroupSpec]) -> None:
        scheduler, status = self.scheduler, PodGroupStatus()
        known = (scheduler.cluster.catalog.get(kind, record.key) for kind in (Declaration, RunningJob))
        if not record.status and any(known):
            # The core has known the gang for longer than this PodGroup has existed.
            return
        with suppress(InvalidField):
            status = parse_status(PodGroupStatus, record.status)
        scheduler.set_object(Progress, record.key, _progress(status))
        scheduler.finished.restore(record.key, status.succeeded)
        scheduler.stored_members[record.key] = status.scheduled + status.succeeded
        scheduler.evictions.restore((Group, record.key), evictions.from_status(status.evictions))
        if sum(room.count for room in status.reservation) <= _MOST_MEMBERS:
            scheduler.seats.restore(record.key, list(map(_held_room, status.reservation)))
        if status.queue_position is not None:
            start = seconds(status.estimated_start) or None
            shown = Outlook(status.queue_position, start, status.estimate_is_prediction)
            scheduler.queues.status.forecast.shown[record.key] = shown

    def report(self, record: Record[PodGroupSpec]) -> Report:
        scheduler, key, catalog = self.scheduler, record.key, self.scheduler.cluster.catalog
        group, progress = catalog.get(Group, key) or _group(record), progress_of(catalog, key)
        members = scheduler.cluster.ledger(Members).of(key).values()
        bound = list(filter(scheduler.is_bound, members))
        running = Counter(pod.role for pod in bound if pod.phase is Phase.RUNNING)
        done = Counter((catalog.get(Succeeded, key) or Succeeded({})).roles)
        fields: Json = {
            "phase": "Pending",
            "scheduled": len(bound),
            "running": running.total(),
            "succeeded": done.total(),
            "failed": scheduler.finished.failed(key),
            "admittedAt": _moment(progress.admitted_at if group.queue else progress.started_at),
            "attempts": progress.attempts,
            "notBefore": _moment(progress.not_before),
            "evictions": evictions.to_status(scheduler.evictions.history((Group, key)), for_tenant=True),
            "releasedSize": progress.released_size and dict(progress.released_size),
            "history": list(map(_history_entry, progress.history)) or None,
        }
        has_job = catalog.get(Needed, key) is not None
        rooms = scheduler.queues.placeholders.summary(key)
        fields["reservation"] = [_reserved_room(room, has_job=has_job) for room in rooms] or None
        whole, minimum = scheduler.clocks.is_bound_whole(key), minimum_of(catalog, group)
        if not members and not scheduler.waiting.of(key) and not group.job:
            fields["phase"] = "Succeeded" if whole else "Failed" if fields["failed"] else "Pending"
        elif whole:
            fields["phase"] = (
                "Scheduled" if shortfall(minimum, running if has_job else done + running) else "Running"
            )
        conditions = {
            **readiness(group.problem),
            "Scheduled": self._scheduled(group, len(bound), whole=whole),
        }
        if progress.below_since is not None:
            deadline = scheduler.clocks.deadlines.get(key)
            fate = f"it is rolled back at {timestamp(deadline.time)} unless it recovers" if deadline else ""
            message = "; ".join(filter(None, (fate, waiting_for_stuck_pod(scheduler.cluster, key))))
            reason = _RESTARTING if progress.restarting else "MembersMissing"
            conditions[_BELOW_MINIMUM] = Verdict(True, reason, message, progress.below_since)
        why = scheduler.queues.why(key) if group.queue else scheduler.rejections.get(key)
        if why and not whole and (never := scheduler.prospects.never(group, why)):
            conditions[FEASIBLE] = Verdict(False, never.reason.value, never.summary())
        report = Report(fields, conditions)
        if group.queue:
            self._add_queue(report, group, progress, record.status)
        return report

    def _scheduled(self, group: Group, bound: int, *, whole: bool) -> Verdict:
        if whole:
            return Verdict(True, "MinimumBound", "")
        if why := self.scheduler.rejections.get(group.key):
            return Verdict(False, why.reason.value, why.summary())
        minimum = minimum_of(self.scheduler.cluster.catalog, group)
        return Verdict(False, "WaitingForGang", f"{bound} of {minimum.min_member} members are bound")

    def _add_queue(self, report: Report, group: Group, progress: Progress, stored: Json) -> None:
        queues, fields, conditions = self.scheduler.queues, report.fields, report.conditions
        workload = self.scheduler.cluster.catalog.get(Workload, group.key)
        fields.update(losses=progress.losses or None, lastLossAt=_moment(progress.lost_at))
        met = workload.dependencies_met if workload else stored.get(DEPENDENCIES_MET)
        fields[DEPENDENCIES_MET] = list(met) if met else None
        if progress.admitted_at is not None:
            reason = BACKFILLED if progress.backfilled else "Released"
            conditions[ADMITTED] = Verdict(True, reason, "", progress.admitted_at)
            fields["size"] = progress.size or None
            fields["stopsAt"] = _moment(stop_time(self.scheduler.cluster, group.key))
            if progress.started_at is not None or progress.has_run:
                reason = _HAS_RUN if progress.has_run else "MinimumBound"
                conditions[_STARTED] = Verdict(True, reason, "", progress.started_at)
            if progress.warned_at is not None and not (workload and workload.outcome):
                fate = fate_at_limit(self.scheduler.cluster, group.key)
                conditions[NEAR_LIMIT] = Verdict(True, "Warned", fate, progress.warned_at)
        elif why := queues.why(group.key):
            outlook = queues.status.forecast.shown.get(group.key, Outlook())
            conditions[ADMITTED] = Verdict(False, why.reason.value, why.summary())
            fields.update(
                phase="Queued", queuePosition=outlook.position, estimatedStart=_moment(outlook.start)
            )
            fields["estimateIsPrediction"] = outlook.predicted or None
        else:
            conditions[ADMITTED] = Verdict(False, "Ended", "")
        if workload and workload.outcome:
            fields["phase"] = workload.outcome


def _group(record: Record[PodGroupSpec]) -> Group:
    spec = record.spec
    if spec is None:
        return Group(
            key=record.key,
            queue=str(record.written.get("queue") or ""),
            job=record.job,
            problem=record.problem,
        )
    return group_from(record.key, spec, record.created, record.job)


def group_from(key: str, spec: PodGroupSpec, created: float, job: str = "") -> Group:
    namespace, _, name = key.partition("/")
    try:
        if spec.min_member > _MOST_MEMBERS:
            raise InvalidField("spec.minMember", f"must be at most {_MOST_MEMBERS} (got {spec.min_member})")
        announced = announced_pods(spec, namespace, name)
    except InvalidField as error:
        return Group(key=key, queue=spec.queue or "", job=job, problem=error.kept())
    return Group(
        key=key,
        min_member=spec.min_member,
        roles={role.name: role.min_member for role in spec.roles},
        announced={} if job else announced,
        timeout=spec.schedule_timeout_seconds,
        required_domains=spec.topology.required,
        preferred_domains=spec.topology.preferred,
        start_with=tuple(key_of(namespace, each) for each in spec.start_with),
        queue=spec.queue or "",
        job=job,
        priority_class=spec.priority_class_name or "",
        runtime=parse_duration(spec.expected_runtime) if spec.expected_runtime else None,
        restart_all=spec.on_member_loss == "RestartAll",
        same_model=bool(spec.same_gpu_model),
        created=created,
    )


def _progress(status: PodGroupStatus) -> Progress:
    holding = {each.type: each for each in status.conditions if each.status == "True"}
    since = {name: seconds(each.last_transition_time) for name, each in holding.items()}
    has_queue = any(each.type == ADMITTED for each in status.conditions)
    return Progress(
        started_at=since.get(_STARTED) if has_queue else seconds(status.admitted_at) or None,
        below_since=since.get(_BELOW_MINIMUM),
        not_before=seconds(status.not_before) or None,
        attempts=status.attempts,
        losses=status.losses or 0,
        lost_at=seconds(status.last_loss_at) or None,
        size=status.size,
        admitted_at=since.get(ADMITTED),
        backfilled=ADMITTED in holding and holding[ADMITTED].reason == BACKFILLED,
        has_run=_STARTED in holding and holding[_STARTED].reason == _HAS_RUN,
        warned_at=since.get(NEAR_LIMIT),
        released_size=status.released_size if ADMITTED in holding else None,
        restarting=_BELOW_MINIMUM in holding and holding[_BELOW_MINIMUM].reason == _RESTARTING,
        history=tuple(
            Happening(seconds(each.time), Event(each.event), each.cause, each.message)
            for each in status.history
        ),
    )


def _history_entry(each: Happening) -> Json:
    return {
        "time": timestamp(each.time),
        "event": str(each.event),
        "cause": str(each.cause),
        "message": each.message,
    }


def _reserved_room(room: HeldRoom, *, has_job: bool) -> Json:
    return ReservedRoom(
        node=room.node,
        role=room.role or None,
        count=room.pods,
        allocation=room.allocation.to_json() if room.allocation else None,
        gpus=room.requests.get(names.GPU) or None,
        requests=None if has_job else dict(room.requests),
    ).to_wire()


def _held_room(stored: ReservedRoom) -> HeldRoom:
    room = HeldRoom(stored.node, stored.role or "", stored.count, None, stored.requests or {})
    with suppress(InvalidField):
        return room._replace(allocation=parse_allocation(stored.allocation or ""))
    return room


def _moment(time: float | None) -> str | None:
    return None if time is None else timestamp(time)
