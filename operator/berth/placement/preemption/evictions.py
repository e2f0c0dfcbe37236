"""The evictions that are under way, and the record of past ones."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from berth.api.kinds import MAX_EVICTIONS
from berth.api.kinds.evictions import MAX_MEMBERS
from berth.placement.decisions import Evict
from berth.placement.gangs.gang import SLICE
from berth.placement.gangs.groups import Group, Members, Progress, progress_of
from berth.placement.model import Pod, key_of
from berth.placement.model.history import Trigger
from berth.placement.preemption.victims import Restraints
from berth.placement.quotas.tree import Quota, tree_of
from berth.placement.state.cluster import Cluster

_UNRESTRAINED = Restraints()
# How long a pod whose eviction was refused is left alone.
_SPARED_SECONDS = 15.0
_HOLDS_LOST_IN_A_ROW = 3
_MARKED_IN_A_STEP = 4 * SLICE

# The type and key of the group or quota in whose status an eviction is kept.
Subject = tuple[type, str]


@dataclass(frozen=True, slots=True)
class Entry:
    time: float
    namespace: str
    cause: str
    beneficiary: str = ""
    # Without a pod, the whole group went.
    pod: str = ""
    uid: str = ""
    group: str = ""
    # The first pods of a group that went whole.
    members: tuple[str, ...] = ()
    for_quota: str = ""


class Evictions:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        # Victims that the API server doesn't show as terminating yet, each with its entry.
        self._in_flight: dict[str, tuple[Pod, Entry]] = {}
        self._unmarked: deque[str] = deque()
        self._spared: dict[str, float] = {}
        # By uid: how often a pod has lost held room of late, and when that is forgotten.
        self._holds_lost: dict[str, tuple[int, float]] = {}
        self._history: dict[Subject, deque[Entry]] = {}
        # The gangs' evictions that a restart cut short.
        self.unfinished: list[Entry] = []
        # How each gang that is being evicted whole stood before, in case that is refused.
        self.progress_before: dict[str, Progress] = {}

    def __contains__(self, uid: str) -> bool:
        return uid in self._in_flight

    def restraints(self, now: float) -> Restraints:
        if not self._spared and not self._in_flight:
            return _UNRESTRAINED
        self._spared = {uid: until for uid, until in self._spared.items() if until > now}
        return Restraints([pod for pod, _ in self._in_flight.values()], self._spared)

    def holds_taken(self, pods: Iterable[Pod], now: float) -> None:
        """Held room changes hands at once, so a circle of claims must be broken for a pass to end."""
        self._holds_lost = {uid: lost for uid, lost in self._holds_lost.items() if lost[1] > now}
        for pod in pods:
            count = self._holds_lost.get(pod.uid, (0, now))[0] + 1
            self._holds_lost[pod.uid] = count, now + _SPARED_SECONDS
            if count >= _HOLDS_LOST_IN_A_ROW:
                self._spared[pod.uid] = now + _SPARED_SECONDS

    def subjects(self, pod: Pod) -> list[Subject]:
        quota = tree_of(self._cluster.catalog).leaf(pod.namespace).name
        found: list[Subject] = [(Quota, quota)] if quota else []
        return [*found, (Group, pod.group)] if self._cluster.catalog.get(Group, pod.group) else found

    def begin(self, evict: Evict, now: float) -> None:
        """From here on the victims count as leaving; many of them only once `mark_some` has come to them."""
        gang: Entry | None = None
        members = tuple(sorted(pod.name for pod in evict.victims)[:MAX_MEMBERS]) if evict.whole_gang else ()
        for pod in (pod for pod in evict.victims if not (pod.leaving or pod.finished)):
            if gang:
                self._mark(pod, gang)
                continue
            group = pod.group.rpartition("/")[2]
            name, uid = ("", "") if evict.whole_gang else (pod.name, pod.uid)
            entry = Entry(
                now, pod.namespace, evict.cause, evict.beneficiary, name, uid, group, members, evict.for_quota
            )
            for subject in self.subjects(pod):
                self._history.setdefault(subject, deque(maxlen=MAX_EVICTIONS)).append(entry)
            gang = entry if evict.whole_gang else None
            self._mark(pod, entry)
        self._mark_if_few()

    def _mark(self, pod: Pod, entry: Entry) -> None:
        self._in_flight[pod.uid] = (pod, entry)
        self._unmarked.append(pod.uid)

    def _mark_if_few(self) -> None:
        if len(self._unmarked) <= SLICE:
            self.mark_some()

    def mark_some(self) -> list[Pod] | None:
        """Shows the next victims as leaving on the cluster, and returns them. None if all were already."""
        if not self._unmarked:
            return None
        placed = self._cluster.pods
        uids = [self._unmarked.popleft() for _ in range(min(len(self._unmarked), _MARKED_IN_A_STEP))]
        marked = [structs.replace(placed[uid], leaving=True) for uid in uids if uid in self and uid in placed]
        for pod in marked:
            self._cluster.put(pod)
        return marked

    def end(self, uid: str) -> Pod | None:
        """The victim is terminating or gone. Returns it, if it was one."""
        return self._in_flight.pop(uid, (None, None))[0]

    def abandon(self, victims: Iterable[Pod], now: float) -> None:
        for victim in victims:
            if victim.uid in self._in_flight:
                _, entry = self._in_flight.pop(victim.uid)
                self._spared[victim.uid] = now + _SPARED_SECONDS
                self._cluster.put(structs.replace(self._cluster.pods[victim.uid], leaving=False))
                for subject in self.subjects(victim):
                    if entry in self._history.get(subject, ()):
                        self._history[subject].remove(entry)

    def history(self, subject: Subject) -> list[tuple[Entry, bool]]:
        """Oldest first, each with whether it is over."""
        open_entries = {entry for _, entry in self._in_flight.values()}.union(self.unfinished)
        return [(entry, entry not in open_entries) for entry in self._history.get(subject, ())]

    def restore(self, subject: Subject, entries: Sequence[tuple[Entry, bool]]) -> None:
        """A pod's unfinished eviction is decided anew. A gang's may have begun, so it is carried through."""
        kept = [entry for entry, done in entries if done or not entry.pod]
        self._history[subject] = deque(kept, maxlen=MAX_EVICTIONS)
        if subject[0] is Group:
            self.unfinished += [entry for entry, done in entries if not done and not entry.pod]

    def forget(self, subject: Subject) -> None:
        self._history.pop(subject, None)

    def resume(self, *, evict: bool) -> Evict | None:
        """Takes the next of the unfinished."""
        entry = self.unfinished.pop()
        members = self._cluster.ledger(Members).of(key_of(entry.namespace, entry.group)).values()
        # Status keeps whole seconds.
        victims = tuple(pod for pod in members if evict and pod.started < int(entry.time) + 1)
        for pod in victims:
            self._mark(pod, entry)
        self._mark_if_few()
        if not victims:
            return None
        progress = progress_of(self._cluster.catalog, victims[0].group)
        causes = [each.cause for each in progress.history[-1:] if int(each.time) == int(entry.time)]
        trigger = next((each for each in Trigger if each in causes), Trigger.PREEMPTED)
        evicted = Evict(victims, entry.cause, entry.beneficiary, whole_gang=True, for_quota=entry.for_quota)
        return replace(evicted, begun=True, restart=progress.restarting, trigger=trigger)
