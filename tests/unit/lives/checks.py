"""Promises 1 to 4, judged from the stored objects and from what the played controllers know."""

from collections import Counter
from dataclasses import dataclass, field

from tests.support.auditor import audit, audit_status
from tests.unit.lives.cluster import OVERDUE_SECONDS, timestamp
from tests.unit.lives.controllers.plain import PlainPods
from tests.unit.lives.heads import delayed_head

_CREATION_SECONDS = 60
_TIME_OUT_SECONDS = 600
_LONGEST_BACK_OFF = 600


class Broken(Exception):
    def __init__(self, rule, job, detail):
        super().__init__(f"{rule}: {f'{job.kind} {job.name}: ' if job else ''}{detail}")


@dataclass
class _Run:
    """A job from its release, or a plain gang from its start."""

    # By role: the least that its spec has asked for since, and the room that it is still owed.
    size: dict
    owed: dict
    nodes: set = field(default_factory=set)
    # It has lost room, or needs room again that it had given up, through no fault of Berth's.
    exposed: bool = False
    # It has had to wait for a pod that hangs, or for pods that were refused.
    hindered: bool = False
    whole: bool = False
    empty_since: float | None = None
    partial_since: float | None = None
    # What its seats depend on, and their nodes, when it was last looked at.
    seated: tuple = (None, None)
    # The members that outlived a peer, though all were to restart.
    survivors: list = field(default_factory=list)


def _members(job):
    return Counter(pod.role for pod in job.all_pods() if pod.active and pod.node)


def _seats(status):
    seats = Counter()
    for room in status.get("reservation", ()):
        seats[room.get("role", "")] += room["count"]
    return seats


def _is_admitted(status):
    return any(
        each["type"] == "Admitted" and each["status"] == "True" for each in status.get("conditions", ())
    )


def admission_of(group):
    conditions = (group or {}).get("status", {}).get("conditions", ())
    return next((each["reason"] for each in conditions if each["type"] == "Admitted"), None)


def _is_over(job):
    """A Job's last condition waits for its terminating pods."""
    return job.outcome and not job.busy and not any(pod.terminating for pod in job.all_pods())


def _waits_in_vain(job):
    """A job that was deleted while Berth was away may have succeeded unseen."""
    return any(each.deleted or each.outcome == "Failed" or _waits_in_vain(each) for each in job.after)


class Checks:
    def __init__(self, cluster, jobs):
        self._cluster = cluster
        self._jobs = jobs
        self._runs = {}
        # By job, its history as far as it has been judged.
        self._judged = {}
        # The jobs that had lost room when their PodGroup was deleted.
        self._exposed = set()
        # Those that have lost a pod. A controller's back-off outlasts a suspension.
        self._backing_off = set()
        # By job, its PodGroup after the last pass.
        self.groups = {}
        self._binds = []
        self._victims = set()
        self._audited = None
        self._started = cluster.now
        self.berth_is_up = True
        # The nodes whose agent is away.
        self.gaps = set()
        # Those with a maintenance window that has not ended.
        self.windows = {}
        # How often each thing has happened, which shows what the histories reach.
        self.seen = Counter()
        cluster.on_loss.append(self._note_loss)

    def berth_started(self):
        self.berth_is_up, self._started = True, self._cluster.now

    def node_closed(self, name):
        for run in self._runs.values():
            run.exposed |= name in run.nodes

    def group_deleted(self, job):
        """Its seats were stored there, and only its running pods prove that it was released."""
        if not _members(job):
            if (run := self._runs.pop(job, None)) and run.exposed:
                self._exposed.add(job)
        elif run := self._runs.get(job):
            run.exposed = True

    def sent_back_unstored(self, key, cause):
        """A job without pods gives up its seats at once. If Berth dies now, nothing tells who took them."""
        for job, run in self._runs.items():
            if f"{job.namespace}/{job.group}" == key and not _members(job):
                run.exposed |= cause in ("Preempted", "Reclaimed")

    def _note_loss(self, pod):
        job = pod.owner.root
        if (run := self._runs.get(job)) is None or pod.phase == "Succeeded" or not pod.node:
            return
        self._backing_off.add(job)
        by_others = pod.stopped_by not in ("its controller", "Berth")
        if job.restarts_all and run.whole and by_others and not job.suspended:
            run.survivors = [each for each in job.all_pods() if each.active and each.node]
        run.whole = False

    def bound(self, pods):
        """Promise 2: a role that had no member gets all that it needs at once."""
        job = pods[0].owner.root
        members, run = _members(job), self._runs.get(job)
        self._binds.append(job)
        if run:
            run.nodes.update(pod.node for pod in pods)
        if job.in_turn or job.deleted or job.outcome or job.suspended or not self.berth_is_up:
            return
        for role, count in Counter(pod.role for pod in pods).items():
            least = min(job.needs()[role].least, run.size[role] if run else 1000) if job.needs() else 0
            if members[role] == count < least:
                raise Broken("gang split", job, f"{count} of {least} pods of role {role!r} are bound")

    def evicting(self, evict, victims):
        """Promises 2 and 4: it takes a gang whole, or only what that can spare, and kills no work."""
        if not (active := [pod for pod in victims if pod.active]):
            return
        job = active[0].owner.root
        self._victims.update(active)
        self.seen["restart" if evict.restart else "gang evicted" if evict.whole_gang else "pod evicted"] += 1
        if job.deleted or job.outcome or job.suspended:
            return
        if doomed := [pod.name for pod in active if not pod.owner.runs_again(pod)]:
            raise Broken("work killed", job, f"nothing would run {doomed[0]} again")
        left = _members(job) - Counter(pod.role for pod in active)
        run = self._runs.get(job)
        for role, need in job.needs().items() if left and run else ():
            if any(pod.role == role for pod in active) and left[role] < min(need.least, run.size[role]):
                raise Broken("gang split", job, f"an eviction leaves {left[role]} pods of role {role!r}")

    def after_pass(self):
        cluster = self._cluster
        found = ((job, cluster.get("PodGroup", job.namespace, job.group or "")) for job in self._jobs)
        self.groups = groups = {job: group for job, group in found if group}
        overdue = [
            pod
            for pod in cluster.pods.values()
            if pod.terminating and cluster.now >= pod.deleted_at + OVERDUE_SECONDS - 1
        ]
        self._audit(list(groups.values()), [pod.name for pod in overdue])
        for job in self._jobs:
            if job.harms:
                raise Broken("retry spent", job, job.harms[0])
            if group := groups.get(job):
                self._check_job(job, group, {pod.node for pod in overdue})
            else:
                self._runs.pop(job, None)
        self._binds.clear()

    def _audit(self, groups, overdue):
        """Promise 1. It is the slowest check, so it is made only when room has been taken."""
        cluster = self._cluster
        statuses = [each.get("status", {}) for each in groups]
        state = [(each.get("reservation"), each.get("history")) for each in statuses], overdue
        if self._binds or state != self._audited:
            self._audited = state
            nodes, pods = cluster.all("Node"), cluster.all("Pod")
            devices = *cluster.all("ResourceSlice"), *cluster.all("ResourceClaim")
            faults = audit(nodes, pods, (), (), cluster.all("ElasticQuota"), devices) if self._binds else []
            for fault in faults + audit_status(nodes, pods, groups, cluster.now):
                raise Broken("audit", None, fault)

    def _check_job(self, job, group, stuck_nodes):
        status, plain = group.get("status", {}), isinstance(job, PlainPods)
        seats = _seats(status)
        if job.outcome or job.deleted:
            if seats and not job.busy and not (plain and job.deleted):
                raise Broken("seat wasted", job, f"it has ended, and holds {dict(seats)}")
            self._runs.pop(job, None)
            return
        self._check_history(job, status)
        self._check_order(job, group)
        members, needs = _members(job), job.needs()
        if job in self._runs and needs and not (plain or job.held or _is_admitted(status)):
            raise Broken("sent back", job, "its history has no cause for that")
        if not (members if plain else _is_admitted(status) and not job.held) or not needs:
            self._runs.pop(job, None)
            return
        run = self._runs.get(job)
        if run is None:
            run = self._runs[job] = _Run(job.sizes(), {role: need.least for role, need in needs.items()})
            run.exposed = job in self._exposed
            self._exposed.discard(job)
        pods = job.all_pods()
        nodes = {pod.node for pod in pods if pod.node and not pod.ended}
        nodes |= {room["node"] for room in status.get("reservation", ())}
        run.nodes |= nodes
        # Pods that restart together are one gang from the moment that they run.
        grown = members if job.restarts_all else Counter()
        run.size = {role: min(size, max(run.size[role], grown[role])) for role, size in job.sizes().items()}
        least = {role: min(need.least, run.size[role]) for role, need in needs.items()}
        run.owed = {role: min(count, run.owed[role]) for role, count in least.items()}
        run.whole = all(members[role] >= least[role] for role in needs if not needs[role].later)
        if run.whole and not any(need.later for need in needs.values()):
            run.owed, run.nodes, run.exposed, run.hindered = least, nodes, False, False
        run.exposed |= least != run.owed or not run.nodes.isdisjoint({*self._cluster.closed, *stuck_nodes})
        run.hindered |= job.refused or any(pod in self._cluster.hung for pod in pods)
        self._check_room(job, run, needs, members, seats)
        self._check_seats_stay(job, run, needs, status)
        self._check_waiting(job, run, needs, members)
        self._check_deadlines(job, run, members, seats)
        # While Berth is away, a Job takes a deleted pod that exits 0 for a success, and then lacks nobody.
        survivors = [pod.name for pod in run.survivors if pod.active]
        if len(survivors) >= sum(least.values()):
            run.survivors = []
        elif survivors and not job.busy:
            raise Broken("not restarted", job, f"{survivors[0]} runs on without its peer")

    def _check_order(self, job, group):
        """It holds nothing before its dependencies have succeeded, and what it is told of them is true."""
        reason, unmet = admission_of(group), [each for each in job.after if each.outcome != "Succeeded"]
        if unmet and (
            _is_admitted(group.get("status", {})) or _seats(group.get("status", {})) or _members(job)
        ):
            raise Broken("out of order", job, f"it has room before {unmet[0].name} has succeeded")
        if reason == "DependencyBroken" and not _waits_in_vain(job):
            raise Broken("untrue", job, "none of its dependencies has failed or gone")
        if reason == "WaitingForDependency" and all(map(_is_over, job.after)):
            raise Broken("untrue", job, "all of its dependencies have ended")
        if job.after:
            self.seen[f"dependent {reason}"] += 1

    def _check_room(self, job, run, needs, members, seats):
        """Promise 3, and no more than that."""
        nominated = Counter(
            pod.role for pod in job.all_pods() if pod.active and pod.body["status"].get("nominatedNodeName")
        )
        doomed = Counter(pod.role for pod in job.all_pods() if pod.active and pod in self._victims)
        for role, need in needs.items():
            room = members[role] + seats[role]
            if room + nominated[role] < run.owed[role] and not run.exposed:
                raise Broken("room lost", job, f"role {role!r} has room for {room} of {run.owed[role]}")
            # Its status may lag behind its pods, but its spec is never late.
            most = run.size[role] if job.busy or job.suspended else min(need.most, run.size[role])
            if seats[role] and room - doomed[role] > most:
                raise Broken("seat wasted", job, f"role {role!r} has room for {room}, and a right to {most}")
        self.seen["seat kept"] += bool(seats and members)

    def _check_seats_stay(self, job, run, needs, status):
        """Promise 3: it is the same room, also after a restart of the operator."""
        state = needs, [(pod.name, pod.node, pod.active) for pod in job.all_pods()]
        rooms = (room for room in status.get("reservation", ()) if not needs[room.get("role", "")].later)
        nodes = Counter(room["node"] for room in rooms for _ in range(room["count"]))
        (state_before, before), run.seated = run.seated, (state, nodes)
        if state == state_before and not run.exposed and nodes - before and before - nodes:
            raise Broken("room lost", job, f"its seats have moved from {dict(before)} to {dict(nodes)}")

    def _check_waiting(self, job, run, needs, members):
        """Promise 3 by its effect: once its pods are there, and nobody is on the way out, they are bound."""
        if run.whole or run.exposed or job.suspended or job.busy:
            return
        active = Counter(pod.role for pod in job.all_pods() if pod.active)
        there = all(active[role] >= need.most for role, need in needs.items() if not need.later)
        nominated = {pod.body["status"].get("nominatedNodeName") for pod in job.all_pods() if pod.active}
        leaving = self._cluster.is_clearing() or any(pod.terminating for pod in self._cluster.pods.values())
        if there and nominated.isdisjoint(self.gaps) and not leaving:
            raise Broken("room lost", job, f"its pods wait, and only {dict(members)} are bound")

    def _check_deadlines(self, job, run, members, seats):
        now = self._cluster.now
        empty = seats and not job.suspended and not any(not pod.ended for pod in job.all_pods())
        run.empty_since = (run.empty_since or now) if empty else None
        run.partial_since = (run.partial_since or now) if members and not run.whole else None
        back_off = _LONGEST_BACK_OFF * (job in self._backing_off)
        if empty and now - max(run.empty_since, self._started) > _CREATION_SECONDS + back_off:
            raise Broken("seat wasted", job, "it has had no pod for over a minute")
        if (
            run.partial_since
            and now - max(run.partial_since, self._started) > _TIME_OUT_SECONDS + back_off + 60
        ):
            raise Broken("gang split", job, "it has stayed below its minimum past its time-out")

    def _check_history(self, job, status):
        """Promise 3: a job is sent back only for a cause that is true."""
        history, before = status.get("history", []), self._judged.get(job, [])
        self._judged[job] = history
        known = max(at for at in range(len(before) + 1) if history[:at] == before[len(before) - at :])
        fresh = history[known:]
        for entry in fresh:
            self.seen[entry["cause"]] += 1
            went_ahead = entry["cause"] == "Backfilled" and entry["time"] == timestamp(self._cluster.now)
            # The count by hand doesn't know the cards that pods hold in a gap, nor whom a window keeps out.
            if (
                went_ahead
                and not (self.gaps or self.windows)
                and (head := delayed_head(self._cluster, self._jobs, self.groups, job))
            ):
                raise Broken(
                    "head delayed", head, f"{job.name} went ahead while a deleted job's pods were left"
                )
            if entry["event"] == "Requeued" and (run := self._runs.pop(job, None)):
                troubled = run.exposed or run.hindered or job.refused
                true = {
                    "OnHold": job.held,
                    "Preempted": True,
                    "Reclaimed": True,
                    "Overran": True,
                    # The auditor judges its time.
                    "MaxRuntime": True,
                    "Maintenance": not run.nodes.isdisjoint(self._cluster.closed),
                    "Idle": True,
                    "PodsGone": isinstance(job, PlainPods),
                    "Grew": any(size > run.size[role] for role, size in job.sizes().items()),
                }
                if not true.get(entry["cause"], troubled):
                    raise Broken("sent back", job, f"{entry['cause']}: {entry['message']}")

    def at_the_end(self):
        for job in self._jobs:
            if not (job.outcome or job.deleted):
                raise Broken("never ends", job, f"it needs {job.needs()}, and has {dict(_members(job))}")
            self.seen[f"{job.kind} {job.outcome or 'deleted'}"] += 1
