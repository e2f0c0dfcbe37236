"""What each change wakes, and which findings it drops. Nothing else wakes a waiter or clears a cache."""

from collections.abc import Callable, Hashable, Iterable

from berth.placement.devices.claims import Claim
from berth.placement.gangs.groups import Group, Progress
from berth.placement.model import Node, Pod
from berth.placement.model.dra import ClaimTemplate, DeviceClass, DeviceSlice, NoDra, ResourceClaim
from berth.placement.model.queues import Queue
from berth.placement.model.workloads import PriorityClass, Workload
from berth.placement.pending.backlog import Backlog
from berth.placement.pending.findings import Findings
from berth.placement.pending.news import is_rebuilt
from berth.placement.preemption.budgets import Budget
from berth.placement.quotas.tree import Quota, tree_of
from berth.placement.rejections import Change
from berth.placement.reservations.reservations import Reservation
from berth.placement.state.cluster import Cluster
from berth.placement.tiers.occupancy import Occupancy
from berth.placement.tiers.policies import Policy

# Every bind may turn a quota's pods into borrowers; those that wait for victims look at most this often.
_VICTIMS_INTERVAL = 1.0
# What a queued job's templates are completed from.
_IN_TEMPLATES = (Claim, PriorityClass, Policy, ClaimTemplate, DeviceClass, DeviceSlice, ResourceClaim, NoDra)


class Changes:
    def __init__(self, cluster: Cluster, backlog: Backlog) -> None:
        self._cluster = cluster
        self._catalog = cluster.catalog
        self._backlog = backlog
        self.findings = Findings()
        # The (type, key) of each object whose status may have changed. Whoever writes status empties it.
        self.stale_status: set[tuple[type, str]] = set()
        # The groups whose members, spec or job changed. The action `Settle` empties it.
        self.unsettled: set[str] = set()
        # The gangs that lack seats, and those of them for which the action `Reseat` should look again.
        self.unseated: set[str] = set()
        self.reseat_due: set[str] = set()
        # The gangs outside the lines that an empty cluster could not hold. `Prospects` fills it.
        self.hopeless: set[str] = set()
        # Whether the queues have news. The action `ReleaseJobs` takes it.
        self.review_due = False
        # Whether pods have left, which may be news to them; and whether a head may have new victims.
        self.pods_left = self.victims_for_heads = False
        # Called with each pod that came, went or changed, while the change is being made.
        self.pod_observers: list[Callable[[Pod], None]] = []
        # News that would wake many at every bind, and so is passed on only when the backlog is empty.
        self._deferred: set[Change] = set()
        self._victims_checked = float("-inf")
        self._nodes: dict[str, Node] = {}
        # As of the last arrival, unless room has been freed since.
        self._tier_use: set[tuple[str, Hashable]] = set()

    def node_changed(self, name: str) -> None:
        self._limits_changed()
        self.room_freed()
        if state := self._cluster.nodes.states.get(name):
            faulty = state.node and state.node.faulty_cards
            self.unsettled.update(
                pod.group for pod in state.pods.values() if pod.group and (pod.held or faulty)
            )
        before, node = self._nodes.pop(name, None), state.node if state else None
        if node is not None:
            self._nodes[name] = node
        if is_rebuilt(before, node):
            self._quotas_are_stale()

    def refusals_changed(self, workload: str) -> None:
        self._limits_changed()
        self.room_freed()
        if self._catalog.get(Group, workload):
            self.unsettled.add(workload)

    def object_changed(self, kind: type, key: str) -> None:
        self.findings.pods.clear()
        if kind is ResourceClaim and (
            (claim := self._catalog.get(ResourceClaim, key)) is None or claim.owner
        ):
            # A pod's own claim concerns others only through its devices, which count as a pod does.
            self._backlog.wake((kind, key))
            return
        self._backlog.wake(kind, (kind, key))
        if kind in (Group, Workload):
            self.unsettled.add(key)
        elif kind is not Progress:
            self.review_afresh()
        if kind not in (Group, Workload, Progress, Budget):
            self._limits_changed()
        if kind in (Queue, *_IN_TEMPLATES):
            queued = (each for each in self._catalog.all(Group).values() if each.queue)
            self.unsettled.update(each.key for each in queued if kind is not Queue or each.queue == key)
        if kind is Quota:
            self._backlog.wake_all()
            self._quotas_are_stale()

    def groups_changed(self, keys: Iterable[str]) -> None:
        self.unsettled.update(keys)

    def pods_changed(self, *pods: Pod | None) -> None:
        """The claims, groups and quotas of these pods have news."""
        for pod in filter(None, pods):
            for observer in self.pod_observers:
                observer(pod)
            if claim := pod.claim:
                self.stale_status.add((Claim, claim))
            if group := pod.group:
                self.unsettled.add(group)
            self._demand_changed(pod.namespace)

    def placed_pod_changed(self, before: Pod | None, after: Pod) -> None:
        self.pods_changed(before, after)
        relabelled = before is not None and before.labels != after.labels
        if before is None or before.held or relabelled or before.node != after.node:
            self.room_taken()
        if before is not None and (relabelled or not _same_room(before, after)):
            self.room_freed(by_pods=not relabelled)
        if relabelled:
            self._backlog.wake(Change.RELABEL)

    def room_taken(self) -> None:
        self.findings.pods.clear()
        self._deferred.add(Change.ARRIVAL)
        if self._catalog.all(Quota):
            self._deferred.add(Change.VICTIMS)

    def room_freed(self, *, by_pods: bool = False) -> None:
        """`by_pods` says that nothing has happened but what the placed pods show."""
        self.findings.pods.clear()
        self._tier_use.clear()
        self._backlog.wake(Change.ROOM)
        self.reseat_due |= self.unseated
        if self._catalog.all(Queue):
            self.pods_left |= by_pods
            if not by_pods:
                self.review_afresh()

    def idleness_changed(self, namespace: str, *, opens_evictions: bool) -> None:
        """A pod was warned or is at work again, or it or its replacement has a new right."""
        self.findings.pods.clear()
        self._demand_changed(namespace)
        if opens_evictions:
            self._backlog.sleepers.expect_victims()
            self._backlog.wake(Change.VICTIMS)
            self.review_afresh()

    def pod_overdue(self, pod: Pod) -> None:
        """Whoever counted on its room looks elsewhere."""
        self.pods_changed(pod)
        self.room_freed()
        self.unsettled.update(
            each.group
            for each in self._cluster.nodes.states[pod.node].pods.values()
            if each.stand_in and each.group
        )

    def seats_changed(self, *, freed: bool) -> None:
        self.room_taken()
        if freed:
            self.room_freed()

    def seats_lacking(self, key: str, *, lacking: bool, searched: bool) -> None:
        (self.unseated.add if lacking else self.unseated.discard)(key)
        (self.reseat_due.add if lacking and not searched else self.reseat_due.discard)(key)

    def group_settled(self, key: str, *, has_spare_members: bool) -> None:
        self.findings.pods.clear()
        self._backlog.wake((Group, key))
        self.stale_status.add((Group, key))
        self._demand_changed(key.partition("/")[0])
        if has_spare_members:
            self.victims_for_heads = True
            self._backlog.sleepers.expect_victims()
            self._deferred.add(Change.VICTIMS)

    def line_changed(self, key: str) -> None:
        """The job has got or lost its ticket, or its place among the released."""
        self.findings.forget_ticket(key)
        self.review_due = True

    def cause_changed(self, key: str) -> None:
        """The queued job waits for something else now, which its status and its pods are to say."""
        self.stale_status.add((Group, key))
        self._backlog.wake((Group, key))

    def reviewed(self, *, reservation_ended: bool) -> None:
        self.findings.pods.clear()
        if reservation_ended:
            self._backlog.wake(Reservation)

    def review_afresh(self) -> None:
        self.findings.room_changed()
        self.review_due = True

    def wake_deferred(self, now: float) -> bool:
        """Says whether there was any news to pass on."""
        news = self._deferred - {Change.VICTIMS}
        if (due := self.next_due()) is not None and now >= due:
            news.add(Change.VICTIMS)
            self._victims_checked = now
            if self.victims_for_heads:
                self.review_due |= bool(self.findings.first_in_line)
                self.findings.first_in_line.clear()
            self.victims_for_heads = False
        self._deferred -= news
        self._backlog.wake(*news)
        if Change.ARRIVAL in news and self._catalog.all(Policy):
            self._tiers_may_have_filled()
        return bool(news)

    def next_due(self) -> float | None:
        return self._victims_checked + _VICTIMS_INTERVAL if Change.VICTIMS in self._deferred else None

    def _tiers_may_have_filled(self) -> None:
        before, self._tier_use = self._tier_use, self._cluster.ledger(Occupancy).use_of_awaited_tiers()
        if topics := [(Occupancy, key) for key in sorted({key for key, _ in self._tier_use - before})]:
            self._backlog.wake(*topics)
            causes = (*self.findings.tickets.values(), *self.findings.first_in_line.values())
            if any(not why.wakes.isdisjoint(topics) for why in causes):
                self.review_afresh()

    def _limits_changed(self) -> None:
        self.findings.short_of_room.clear()
        self.findings.never.clear()
        self.stale_status.update((Group, key) for key in self.hopeless)
        self.hopeless.clear()

    def _demand_changed(self, namespace: str) -> None:
        if self._catalog.all(Quota):
            self.stale_status.update((Quota, name) for name in tree_of(self._catalog).charged_to(namespace))

    def _quotas_are_stale(self) -> None:
        self.stale_status.update((Quota, name) for name in self._catalog.all(Quota))


def _same_room(before: Pod, after: Pod) -> bool:
    same_seat = (before.node, before.allocation, before.leaving) == (
        after.node,
        after.allocation,
        after.leaving,
    )
    return same_seat and before.shape.requests == after.shape.requests
