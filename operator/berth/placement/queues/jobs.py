"""The state of all queued jobs: who waits, who is released, and who goes back."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

from msgspec import structs

from berth.placement.changes import Changes
from berth.placement.decisions import Decision, Release, Requeue
from berth.placement.gangs.groups import (
    ANY_ROLE,
    Group,
    Members,
    Succeeded,
    edit_progress,
    minimum_of,
    note_in_history,
    progress_of,
)
from berth.placement.gangs.needs import size_of
from berth.placement.model import Pod
from berth.placement.model.history import Event, Happening, Trigger
from berth.placement.model.queues import Queue
from berth.placement.model.timers import Timers
from berth.placement.model.workloads import Workload
from berth.placement.pending.pods import WaitingPods
from berth.placement.queues.learning import Learning, note_turn
from berth.placement.queues.limits import limit_of
from berth.placement.queues.line import Line
from berth.placement.queues.past_use import rates_of_many
from berth.placement.queues.status import QueueStatus
from berth.placement.queues.ticket import Ticket
from berth.placement.queues.tickets import issue_ticket
from berth.placement.quotas.borrowing import PastBorrowing
from berth.placement.rejections import Reason, Rejection
from berth.placement.reservations.placeholders import Placeholders
from berth.placement.reservations.reservations import Reservations
from berth.placement.state.cluster import Cluster

_FOR_WANT_OF_ROOM = (Reason.QUOTA, Reason.UNSCHEDULABLE)


class Queues:
    def __init__(self, cluster: Cluster, waiting: WaitingPods, changes: Changes) -> None:
        self._cluster = cluster
        self._catalog = cluster.catalog
        self._waiting = waiting
        self._changes = changes
        self.placeholders = Placeholders(cluster)
        self.lines: defaultdict[str, Line] = defaultdict(lambda: Line(cluster.ledger(PastBorrowing)))
        self.status = QueueStatus(self.lines, changes)
        self._learning = Learning(cluster.catalog, changes)
        self.tickets: dict[str, Ticket] = {}
        # Moves whenever a ticket comes or goes.
        self.edits = 0
        self.back_offs = Timers()
        self.start_deadlines = Timers()
        # When each run is warned of its queue's limit, and after that when it is stopped.
        self.limits = Timers()
        # The queue of each job that waits or is released.
        self._queue_of: dict[str, str] = {}
        self._arrivals: dict[str, int] = {}
        self._serials = itertools.count()
        # Why a job has no ticket.
        self._refusals: dict[str, Rejection] = {}
        cluster.catalog.observers.append(self._note)
        waiting.why_queued = self.why

    def _note(self, kind: type, key: str) -> None:
        if kind is Queue:
            self._learning.queue_changed(key)
            if queue := self._catalog.get(Queue, key):
                self.lines[key].set_order(queue.order)
        elif kind in (Group, Workload):
            if self._catalog.get(Group, key) is None and self._catalog.get(Workload, key) is None:
                self._arrivals.pop(key, None)
            elif key not in self._arrivals:
                self._arrivals[key] = next(self._serials)

    def why(self, key: str) -> Rejection | None:
        """None for a job that is released or has ended."""
        if key not in self.tickets:
            return self._refusals.get(key)
        queue = self._catalog.all(Queue)[self._queue_of[key]]
        cause = self.status.causes.get(key)
        if queue.paused and cause is None:
            return Rejection(Reason.QUEUED, f"JobQueue {queue.name} is paused")
        if cause and cause.reason in _FOR_WANT_OF_ROOM and self._cluster.ledger(Members).leaving(key):
            # They still fill its quota and its nodes, so the cause would blame the job on itself.
            return Rejection(Reason.QUEUED, "the pods of its last run are still terminating")
        return cause or Rejection(Reason.QUEUED, f"it waits its turn in JobQueue {queue.name}")

    def update(self, key: str, now: float) -> list[Requeue]:
        """Catch up with a group whose spec, job, queue or members changed."""
        group, workload = self._catalog.get(Group, key), self._catalog.get(Workload, key)
        if key not in self._queue_of and not (group and group.queue):
            return []
        was_released, requeues = self._leave_line(key), []
        if group and group.queue and not (workload and workload.outcome):
            requeues = self._review_release(group, workload, now)
            if progress_of(self._catalog, key).admitted_at is not None:
                self._stay_released(group, workload)
                self._watch_limit(key, now)
            elif not self._has_ended(group):
                self._join_line(group, now)
        if key not in self.tickets:
            self.status.forget(key)
        if was_released and key not in self.lines[was_released].released:
            self.lines[was_released].last_ticket.pop(key, None)
            self.lines[was_released].past_use.set_rates(key, {}, now)
            ended = bool(workload and workload.outcome) or bool(group and self._has_ended(group))
            self._learning.stopped(key, now, ended=ended)
            self._changes.line_changed(key)
        return requeues

    def _leave_line(self, key: str) -> str:
        """Returns its queue if it was released."""
        self.back_offs.set(key, None)
        self.start_deadlines.set(key, None)
        self.limits.set(key, None)
        self._refusals.pop(key, None)
        name = self._queue_of.pop(key, None)
        if name is None:
            return ""
        line = self.lines[name]
        self._changes.stale_status.add((Queue, name))
        self._take_ticket(key)
        line.waiting.discard(key)
        released = key in line.released
        line.released.discard(key)
        return name if released else ""

    def _take_ticket(self, key: str) -> None:
        if ticket := self.tickets.pop(key, None):
            self.lines[ticket.group.queue].remove(ticket)
            self.edits += 1
            self._cluster.ledger(Reservations).kept.pop(key, None)
            self._changes.line_changed(key)

    def _has_ended(self, group: Group) -> bool:
        """For a plain PodGroup, which has no job to say so."""
        idle = not self._waiting.of(group.key) and not self._cluster.ledger(Members).of(group.key)
        return not group.job and idle and self._catalog.get(Succeeded, group.key) is not None

    def _join_line(self, group: Group, now: float) -> None:
        key, line = group.key, self.lines[group.queue]
        self._queue_of[key] = group.queue
        line.waiting.add(key)
        self._changes.stale_status.add((Queue, group.queue))
        ticket = issue_ticket(self._cluster, group, self._waiting.of(key).values(), self._arrivals[key], now)
        if isinstance(ticket, Rejection):
            self._refusals[key] = ticket
            self.back_offs.set(key, ticket.retry_at)
        else:
            self.tickets[key] = ticket
            line.add(ticket)
            self.edits += 1
            self._learning.waits(ticket)
            self._changes.line_changed(key)

    def _review_release(self, group: Group, workload: Workload | None, now: float) -> list[Requeue]:
        key, members = group.key, self._cluster.ledger(Members).of(group.key)
        if not group.job and members and progress_of(self._catalog, key).admitted_at is None:
            # Its pods ran before it named a queue.
            edit_progress(self._catalog, key, admitted_at=now, has_run=group.replica is not None)
        progress = progress_of(self._catalog, key)
        if workload and workload.on_hold:
            trigger = Trigger.REFUSED if workload.problem else Trigger.ON_HOLD
            return self.send_back(key, trigger, str(workload.problem or "its user suspended it"), now)
        # A replica keeps its room between two sets of pods, unless the next is larger.
        replica = group.replica is not None and workload is not None
        if members or progress.restarting or (self._waiting.of(key) and not replica):
            return []
        if not (group.job or replica):
            return self.send_back(key, Trigger.PODS_GONE, "it has no pod left", now)
        size, released = size_of(group, workload) if workload else {}, progress.released_size
        if (
            released
            and (replica or not progress.has_run)
            and any(n > released.get(role, 0) for role, n in size.items() if role != ANY_ROLE)
        ):
            return self.send_back(key, Trigger.GREW, "it grew before it started", now)
        return []

    def _stay_released(self, group: Group, workload: Workload | None) -> None:
        key, progress = group.key, progress_of(self._catalog, group.key)
        self._queue_of[key] = group.queue
        self.lines[group.queue].released.add(key)
        self._changes.stale_status.add((Queue, group.queue))
        if workload and workload.pod_sets:
            # What it has given up, it gets back only as new work.
            size = size_of(group, workload)
            released = size if progress.released_size is None else progress.released_size
            # Pods that restart together are one gang from the moment that they run.
            grown = self._cluster.ledger(Members).roles(key) if group.restart_all else {}
            kept = {
                role: n if role == ANY_ROLE else min(max(n, grown.get(role, 0)), size.get(role, 0))
                for role, n in released.items()
            }
            edit_progress(self._catalog, key, released_size=kept)
        if not progress.has_run:
            running = self._cluster.ledger(Members).census(key).running()
            done = self._catalog.get(Succeeded, key)
            started = running + sum(done.roles.values() if done else ())
            if started and started >= minimum_of(self._catalog, group).min_member:
                edit_progress(self._catalog, key, has_run=True)
            elif not group.spared:
                self.start_deadlines.set(key, self._start_deadline(group))
        self._learning.runs(group)

    def _watch_limit(self, key: str, now: float) -> None:
        limit, warned = limit_of(self._catalog, key), progress_of(self._catalog, key).warned_at is not None
        if warned and (limit is None or now < limit.warn_at):
            # The limit has been raised or lifted since.
            edit_progress(self._catalog, key, warned_at=None)
            warned = False
        if limit:
            self.limits.set(key, limit.stop_at if warned else limit.warn_at)

    def account(self, key: str, now: float) -> None:
        """Call it once the group's seats are settled."""
        if self._is_released(key):
            rates = rates_of_many(self._cluster.ledger(Members).census(key).holders())
            released = progress_of(self._catalog, key).admitted_at or now
            self.lines[self._queue_of[key]].past_use.set_rates(key, rates, now, released=released)

    def has_member(self, pod: Pod) -> bool:
        """Whether the pod is of a job that waits or is released."""
        return pod.group in self._queue_of

    def _is_released(self, key: str) -> bool:
        return key in self._queue_of and key in self.lines[self._queue_of[key]].released

    def send_back(self, key: str, trigger: Trigger, message: str, now: float) -> list[Requeue]:
        """The job is to be suspended, and waits in its old place. The caller sees to its pods."""
        if progress_of(self._catalog, key).admitted_at is None:
            return []
        edit_progress(
            self._catalog,
            key,
            admitted_at=None,
            backfilled=False,
            has_run=False,
            warned_at=None,
            released_size=None,
            restarting=False,
        )
        note_in_history(self._catalog, key, Happening(now, Event.REQUEUED, trigger, message))
        if self.placeholders.lift(key):
            self._changes.room_freed()
        self._changes.groups_changed([key])
        return [Requeue(key)]

    def _start_deadline(self, group: Group) -> float:
        queue = self._catalog.get(Queue, group.queue) or Queue(name="")
        return (progress_of(self._catalog, group.key).admitted_at or math.inf) + queue.start_timeout

    def first_ticket(self, now: float) -> Ticket | None:
        """The one whose priority and age stand for all queues against pods that are in none."""
        heads = (next(line.in_order(self._cluster.nodes, now)) for line in self.lines.values() if line)
        past = self._cluster.ledger(PastBorrowing).shares_of
        return min(heads, key=lambda each: (-each.priority, past(each.namespace), each.created), default=None)

    def set_aside(self, key: str, why: Rejection) -> None:
        """One job on which Berth fails must not stop its queue."""
        if self._catalog.get(Group, key) and not self._is_released(key):
            self._take_ticket(key)
            self._refusals[key] = why
            self.back_offs.set(key, why.retry_at)
            self._changes.stale_status.add((Group, key))

    def release(
        self, ticket: Ticket, seated: Sequence[Pod], now: float, *, backfilled: bool
    ) -> list[Decision]:
        key = ticket.key
        edit_progress(self._catalog, key, admitted_at=now, backfilled=backfilled, not_before=None)
        trigger, how = (
            (Trigger.BACKFILLED, "ahead of a blocked job")
            if backfilled
            else (Trigger.ITS_TURN, "in its turn")
        )
        text = f"released from JobQueue {ticket.group.queue} {how}"
        note_in_history(self._catalog, key, Happening(now, Event.RELEASED, trigger, text))
        self.lines[ticket.group.queue].last_ticket[key] = ticket
        if not backfilled:
            note_turn(self._catalog, ticket.group.queue, now)
        self.placeholders.hold(structs.replace(pod, started=now) for pod in seated if not pod.held)
        self.status.forget(key)
        self._changes.pods_changed(seated[0])
        self._changes.room_taken()
        return [Release(key), *self.update(key, now)]
