"""Berth's pods that are not bound yet, and how they are assembled into gangs."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from berth.placement.devices import claims
from berth.placement.devices.dra.asks import awaited_claim
from berth.placement.gangs.census import WaitingCensus, by_role, count_in
from berth.placement.gangs.gang import Gang, Place, fill, places, unmet
from berth.placement.gangs.groups import (
    ANY_ROLE,
    Group,
    Members,
    Needed,
    is_queued,
    minimum_of,
    needs_of,
    progress_of,
    starting_with,
)
from berth.placement.gangs.to_come import pods_to_come
from berth.placement.model import Pod
from berth.placement.model.workloads import Workload
from berth.placement.pending.lanes import Unit
from berth.placement.rejections import Reason, Rejection
from berth.placement.reservations.placeholders import stand_in
from berth.placement.state.cluster import Cluster
from berth.placement.state.indexes import unlist

_FIRST_BACK_OFF = 1.0
_LONGEST_BACK_OFF = 120.0


@dataclass(frozen=True, slots=True)
class _Refusals:
    count: int
    nodes: frozenset[str]
    why: Rejection


@dataclass(frozen=True, slots=True)
class Assembly:
    """A gang to try, or why there is none; and the members that can't take part, each with its own cause."""

    outcome: Gang | Rejection
    pods: list[Pod]
    unable: list[tuple[Pod, Rejection]]


class WaitingPods:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        # The cause of a queued group's wait, by its key. `Queues` sets it.
        self.why_queued: Callable[[str], Rejection | None] = lambda key: None
        self.pods: dict[str, Pod] = {}
        self.by_namespace: dict[str, dict[str, Pod]] = {}
        self._by_group: dict[str, dict[str, Pod]] = {}
        self._refusals: dict[str, _Refusals] = {}
        self._censuses: dict[str, WaitingCensus] = {}
        # Gangs' pods that exist and have scheduling gates: by uid, and counted by group and role.
        self._gated: dict[str, Pod] = {}
        self._gated_roles: dict[str, dict[str, int]] = {}

    def add(self, pod: Pod) -> None:
        self.remove(pod.uid)
        self.pods[pod.uid] = pod
        self.by_namespace.setdefault(pod.namespace, {})[pod.uid] = pod
        if group := pod.group:
            self._by_group.setdefault(group, {})[pod.uid] = pod
            census = self._censuses[group] = self.census(group)
            census.count(pod, 1, particular=_is_particular(pod))

    def remove(self, uid: str) -> Pod | None:
        pod = self.pods.pop(uid, None)
        if pod is not None:
            unlist(self.by_namespace, pod.namespace, uid)
            if group := pod.group:
                unlist(self._by_group, group, uid)
                if group in self._by_group:
                    self._censuses[group].count(pod, -1, particular=_is_particular(pod))
                else:
                    del self._censuses[group]
        return pod

    def of(self, group: str) -> Mapping[str, Pod]:
        return self._by_group.get(group, {})

    def census(self, group: str) -> WaitingCensus:
        return self._censuses.get(group) or WaitingCensus()

    def set_gated(self, uid: str, pod: Pod | None) -> None:
        if before := self._gated.pop(uid, None):
            count_in(self._gated_roles[before.group], before.role, -1)
            if not self._gated_roles[before.group]:
                del self._gated_roles[before.group]
        if pod is not None:
            self._gated[uid] = pod
            count_in(self._gated_roles.setdefault(pod.group, {}), pod.role, 1)

    def unbound(self, group: str) -> Mapping[str, int]:
        """By role, the pods that wait or are gated."""
        roles, gated = self.census(group).roles, self._gated_roles.get(group)
        return Counter(roles) + Counter(gated) if gated else roles

    def in_unit(self, unit: Unit) -> list[Pod]:
        return list(self.of(unit.key).values() if unit.is_group else filter(None, [self.pods.get(unit.key)]))

    def note_refusal(self, pod: Pod, message: str, now: float) -> None:
        """The pod backs off, for longer each time, and tries other nodes first."""
        before = self._refusals.get(pod.uid)
        count, nodes = (before.count + 1, before.nodes | {pod.node}) if before else (1, frozenset({pod.node}))
        until = now + min(_LONGEST_BACK_OFF, _FIRST_BACK_OFF * 2 ** min(count - 1, 16))
        why = Rejection(Reason.BACK_OFF, "it could not be bound", message, retry_at=until)
        self._refusals[pod.uid] = _Refusals(count, nodes, why)

    def forget_refusals(self, uid: str) -> None:
        self._refusals.pop(uid, None)

    def alone(self, pod: Pod, now: float) -> Assembly:
        """A pod without a group, or one beyond its group's minimum."""
        able = self._able(pod, now)
        if census := self._censuses.get(pod.group):
            census.untold[pod.uid] = pod
        if isinstance(able, Rejection):
            return Assembly(able, [pod], [])
        gang = Gang.of_one(able, self._cluster.catalog.get(Group, pod.group))
        return Assembly(self._with_shunned(gang), [pod], [])

    def in_its_turn(self, key: str, now: float, last: Rejection | None) -> Assembly:
        """As `together`, but only with the pods that are new, if counts show that the `last` cause stands."""
        census = self.census(key)
        untold, census.untold = census.untold, {}
        if last and not census.particular and last == self._cause_by_counts(key, now):
            return Assembly(last, sorted(untold.values(), key=_seniority), [])
        return self.together(key, now)

    def _cause_by_counts(self, key: str, now: float) -> Rejection | None:
        catalog = self._cluster.catalog
        if starting_with(catalog, key) != [key] or self._cluster.ledger(Members).census(key).nominated:
            return None
        if isinstance(groups := self._groups([key], now), Rejection):
            return groups
        group, needs = groups[key], places(key, needs_of(self._cluster, groups[key]))
        lacking = unmet(needs, key, self.census(key).roles)
        if not lacking or group.announced or self._may_come_later(groups, needs, lacking):
            return None
        if any(uid in self.of(key) for uid in self._refusals):
            return None
        return _incomplete(group, minimum_of(catalog, group), min(lacking)[1], [], _topics([key]))

    def _groups(self, keys: Sequence[str], now: float) -> dict[str, Group] | Rejection:
        catalog, wakes = self._cluster.catalog, _topics(keys)
        groups = {}
        for each in keys:
            group = catalog.get(Group, each)
            if group is None:
                text = f"PodGroup {each.rpartition('/')[2]} doesn't exist in this namespace"
                return Rejection(Reason.GANG, text, wakes=wakes)
            workload = catalog.get(Workload, each) if group.replica else None
            if problem := group.problem or (workload and workload.problem):
                return Rejection(Reason.INVALID, f"PodGroup {group.name}: {problem}", wakes=wakes)
            if is_queued(catalog, group):
                return _in_its_queue(group, self.why_queued(each), wakes)
            if (until := progress_of(catalog, each).not_before) and now < until:
                text = f"PodGroup {group.name} was rolled back, and backs off so that others can run"
                return Rejection(Reason.BACK_OFF, text, wakes=wakes, retry_at=until)
            groups[each] = group
        return groups

    def together(self, key: str, now: float) -> Assembly:
        """The group and those that start with it."""
        catalog = self._cluster.catalog
        keys = starting_with(catalog, key)
        pods = sorted((pod for each in keys for pod in self.of(each).values()), key=_seniority)
        if isinstance(groups := self._groups(keys, now), Rejection):
            return Assembly(groups, pods, [])
        needs: Counter[Place] = Counter(
            {(each, role): n for each in keys for role, n in needs_of(self._cluster, groups[each]).items()}
        )
        able, unable = pods, []
        if self._refusals or any(self.census(each).particular for each in keys):
            resolved = [(pod, self._able(pod, now)) for pod in pods]
            able = [result for _, result in resolved if isinstance(result, Pod)]
            unable = [(pod, result) for pod, result in resolved if isinstance(result, Rejection)]
        exact = able is pods and len(keys) == 1 and len(pods) == needs.total()
        whole_by_count = exact and not unmet(needs, key, self.census(key).roles)
        arrived, lacking = (able, Counter[Place]()) if whole_by_count else fill(needs, able)
        if lacking and arrived and self._may_come_later(groups, needs, lacking):
            needs -= lacking
        elif lacking and not unable and (whole := self._with_pods_to_come(groups, needs, able)):
            return Assembly(self._with_shunned(whole), able, unable)
        elif lacking:
            group = groups[min(lacking)[0]]
            why = _incomplete(group, minimum_of(catalog, group), min(lacking)[1], unable, _topics(keys))
            return Assembly(why, able, unable)
        later = [each for group in groups.values() for each in self._later_pods(group)]
        needs += Counter((each.group, each.role) for each in later)
        gang = Gang([*arrived, *later] if later else able, needs, groups)
        return Assembly(self._with_shunned(gang), able, unable)

    def _later_pods(self, group: Group) -> list[Pod]:
        """Stand-ins for the pods that follow a replica's leader, which goes only where they can."""
        needed, members = self._cluster.catalog.get(Needed, group.key), self._cluster.ledger(Members)
        if needed is None or not group.replica or members.of(group.key):
            return []
        return [
            stand_in(self._resolved(each.pod), group.key, f"later-{at}-{number}", preempts=each.pod.preempts)
            for at, each in enumerate(needed.pod_sets)
            for number in range(each.count if each.later else 0)
        ]

    def _with_pods_to_come(
        self, groups: Mapping[str, Group], needs: Counter[Place], able: list[Pod]
    ) -> Gang | None:
        """The pods that are there, and stand-ins for all the others: it is decided on the room."""
        members = self._cluster.ledger(Members)
        coming = [
            stand_in(self._resolved(template), key, f"to-come-{at}", preempts=template.preempts)
            for key, group in groups.items()
            for at, template in enumerate(pods_to_come(self._cluster, group, self.of(key).values()))
        ]
        arrived, lacking = fill(needs, able)
        if (
            not arrived
            and able
            and able[0].role in groups[able[0].group].roles
            and not members.of(able[0].group)
        ):
            # An earlier run's success has met the need for this pod, but only this pod will make the others.
            arrived, needs = able[:1], needs + Counter([(able[0].group, able[0].role)])
        return Gang([*arrived, *coming], needs, groups) if arrived and not fill(lacking, coming)[1] else None

    def _resolved(self, template: Pod) -> Pod:
        able = claims.resolve(self._cluster, template)
        return able if isinstance(able, Pod) else template

    def _may_come_later(
        self, groups: Mapping[str, Group], needs: Counter[Place], lacking: Counter[Place]
    ) -> bool:
        """With a seat for each, pods bind as they arrive if their role runs, or if they come in turn."""
        if len(groups) > 1:
            return False
        [(key, group)] = groups.items()
        members, needed = self._cluster.ledger(Members), self._cluster.catalog.get(Needed, key)
        running = {role for each in members.has_role(key) for role in (each, ANY_ROLE)}
        running.update(group.announced if running else ())
        as_they_arrive = (needed and needed.in_turn) or all(role in running for _, role in lacking)
        return bool(as_they_arrive) and not unmet(needs, key, by_role(members.census(key).held()))

    def _able(self, pod: Pod, now: float) -> Pod | Rejection:
        refusals = self._refusals.get(pod.uid)
        if refusals and now < (refusals.why.retry_at or 0):
            return refusals.why
        able = claims.resolve(self._cluster, pod)
        return able if isinstance(able, Rejection) else awaited_claim(pod) or able

    def _with_shunned(self, gang: Gang) -> Gang:
        if not self._refusals:
            return gang
        shunned = {pod.uid: self._refusals[pod.uid].nodes for pod in gang.pods if pod.uid in self._refusals}
        return replace(gang, shunned=shunned) if shunned else gang


def _is_particular(pod: Pod) -> bool:
    return bool(pod.claim or pod.resource_claims or pod.shape.problem or claims.slot_problem(pod.shape))


def _topics(keys: Sequence[str]) -> frozenset[Hashable]:
    return frozenset((Group, each) for each in keys)


def _seniority(pod: Pod) -> tuple[bool, int, float, int, str]:
    # Shorter names first puts worker-2 before worker-10.
    return not pod.nominated_node, -pod.priority, pod.created, len(pod.name), pod.name


def _incomplete(
    group: Group,
    minimum: Group | Needed,
    role: str,
    unable: list[tuple[Pod, Rejection]],
    wakes: frozenset[Hashable],
) -> Rejection:
    count = minimum.min_member if role == ANY_ROLE else minimum.roles[role]
    text = f"PodGroup {group.name} needs {count} pod{'s' * (count != 1)}" + f" of role {role}" * (
        role != ANY_ROLE
    )
    for pod, why in unable:
        if pod.group == group.key and role in (ANY_ROLE, pod.role):
            return Rejection(
                Reason.GANG, f"{text}, and a member can't start", f"{pod.name}: {why.summary()}", wakes=wakes
            )
    return Rejection(Reason.GANG, f"{text}, and waits for the rest to be created or ungated", wakes=wakes)


def _in_its_queue(group: Group, cause: Rejection | None, wakes: frozenset[Hashable]) -> Rejection:
    """The group's cause under the reason Queued, so that no autoscaler adds nodes for the pod."""
    lead = f"PodGroup {group.name} waits in JobQueue {group.queue}"
    if cause is None:
        return Rejection(Reason.QUEUED, lead, wakes=wakes)
    if cause.reason is Reason.QUEUED:
        lead = f"PodGroup {group.name} is queued"
    text = f"{lead}: {cause.text}" if cause.text else lead
    return Rejection(
        Reason.QUEUED, text, cause.detail, cause.causes, cause.nodes, cause.beside_members, cause.note, wakes
    )
