"""PodGroups: who is in each, and how many members it still needs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct, structs

from berth.api import InvalidField
from berth.api.kinds.pod_group import MAX_HISTORY
from berth.placement.gangs.census import Census, count_in
from berth.placement.model import Pod
from berth.placement.model.history import Happening, Trigger
from berth.placement.model.workloads import PodSet, Workload
from berth.placement.state.catalog import Catalog
from berth.placement.state.cluster import Cluster, Ledger
from berth.placement.state.node_state import NodeState

# Stands for any role in a count of needs.
ANY_ROLE = "*"

_UNREACHABLE = "node.kubernetes.io/unreachable"
_FIRST_BACK_OFF = 10.0
_LONGEST_BACK_OFF = 600.0


class Replica(Struct, frozen=True, kw_only=True):
    """Of a group that is one pod, or one replica, of a workload that is never suspended."""

    # It runs until it is stopped, unless it declares a time.
    serves: bool
    # No time-out stops it: nothing would run it again, or it ran before Berth took it for a replica.
    spared: bool
    # Kind/name of the object whose hold keeps it from being released.
    held_by: str = ""


class Group(Struct, frozen=True, kw_only=True):
    key: str
    min_member: int = 1
    roles: Mapping[str, int] = {}
    # One pod of each role that states its resources.
    announced: Mapping[str, Pod] = {}
    timeout: float = 600
    required_domains: tuple[str, ...] = ()
    preferred_domains: tuple[str, ...] = ()
    # Keys of the groups with which it starts.
    start_with: tuple[str, ...] = ()
    queue: str = ""
    # Kind/name of the job that it was made for, if any.
    job: str = ""
    replica: Replica | None = None
    priority_class: str = ""
    runtime: float | None = None
    # Whether the loss of a member restarts the others too.
    restart_all: bool = False
    # Whether each role must be on one GPU model.
    same_model: bool = False
    created: float = 0
    problem: InvalidField | None = None
    # It is tried for all groups like it, so a rejection must name none of them.
    anonymous: bool = False

    @property
    def spared(self) -> bool:
        return self.replica is not None and self.replica.spared

    @property
    def title(self) -> str:
        return "it" if self.anonymous else f"PodGroup {self.name}"

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def namespace(self) -> str:
        return self.key.partition("/")[0]


class Needed(Struct, frozen=True, kw_only=True):
    """The pods that a group's job still needs. Its minimum stands in place of the group's."""

    pod_sets: tuple[PodSet, ...]
    min_member: int
    roles: Mapping[str, int]
    # The roles of which no pod can be evicted alone.
    irreplaceable: frozenset[str] = frozenset()

    @property
    def in_turn(self) -> bool:
        return any(each.in_turn for each in self.pod_sets)


class Deleted(Struct, frozen=True):
    """The PodGroup or its job has gone or ended, and has left pods."""

    # Until then they are taken to be about to follow; 0 once that has passed.
    until: float


class Succeeded(Struct, frozen=True):
    """A group's members that have succeeded, by role. Without a job, they count towards its minimum."""

    roles: Mapping[str, int]


class Siblings(Struct, frozen=True):
    """By role, the pods of a gang's workloads that a rollout has in another gang, or in none."""

    roles: Mapping[str, int]


class Progress(Struct, frozen=True, kw_only=True):
    """What is remembered of a group, also across a restart."""

    # When it was bound whole, with all that start with it. None again once it has no members.
    started_at: float | None = None
    below_since: float | None = None
    not_before: float | None = None
    attempts: int = 0
    # When its queue released it; whether that was ahead of a blocked job; whether it has run since.
    admitted_at: float | None = None
    backfilled: bool = False
    has_run: bool = False
    # When this run was told that it nears its queue's limit.
    warned_at: float | None = None
    # The most pods of each role that its release covers, and under ANY_ROLE the highest minimum.
    released_size: Mapping[str, int] | None = None
    # From the loss that made it restart until it is whole again.
    restarting: bool = False
    # How many members it has lost, and when the last ended. A Job's controller backs off by these.
    losses: int = 0
    lost_at: float | None = None
    history: tuple[Happening, ...] = ()
    # Under which its run time is predicted and learnt, if its queue does that.
    size: str = ""


def progress_of(catalog: Catalog, key: str) -> Progress:
    return catalog.get(Progress, key) or Progress()


def edit_progress(catalog: Catalog, key: str, **changes: object) -> None:
    catalog.set(Progress, key, structs.replace(progress_of(catalog, key), **changes))


def note_in_history(catalog: Catalog, key: str, happening: Happening) -> None:
    edit_progress(catalog, key, history=(*progress_of(catalog, key).history, happening)[-MAX_HISTORY:])


def has_overrun(catalog: Catalog, key: str) -> bool:
    return any(each.cause == Trigger.OVERRAN for each in progress_of(catalog, key).history)


def back_off(catalog: Catalog, key: str, now: float) -> None:
    """For longer each time, so that others get the room."""
    attempts = progress_of(catalog, key).attempts
    delay = min(_LONGEST_BACK_OFF, _FIRST_BACK_OFF * 2 ** min(attempts, 16))
    edit_progress(catalog, key, attempts=attempts + 1, not_before=now + delay)


def is_queued(catalog: Catalog, group: Group) -> bool:
    return bool(group.queue) and progress_of(catalog, group.key).admitted_at is None


def is_over(catalog: Catalog, group: Group) -> bool:
    """Whether it was made for a job that has ended or gone."""
    workload = catalog.get(Workload, group.key)
    return bool(group.job) and (workload is None or bool(workload.outcome))


class Members(Ledger):
    """Each group's placed pods: the members, which are staying; those that are held; and those that leave."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._pods: dict[str, dict[str, Pod]] = {}
        self._held: dict[str, dict[str, Pod]] = {}
        self._leaving: dict[str, dict[str, Pod]] = {}
        self._roles: dict[str, dict[str, int]] = {}
        self._censuses: dict[str, Census] = {}

    def add(self, pod: Pod, node: NodeState) -> None:
        if group := pod.group:
            index = self._held if pod.held else self._leaving if pod.leaving else self._pods
            index.setdefault(group, {})[pod.uid] = pod
            if index is self._pods:
                count_in(self._roles.setdefault(group, {}), pod.role, 1)
            if census := self._censuses.get(group):
                census.count(pod, node.row, 1)

    def remove(self, pod: Pod, node: NodeState) -> None:
        if group := pod.group:
            index = self._held if pod.held else self._leaving if pod.leaving else self._pods
            del index[group][pod.uid]
            if census := self._censuses.get(group):
                census.count(pod, node.row, -1)
            if not index[group]:
                del index[group]
                if not self._has_pods(group):
                    self._censuses.pop(group, None)
            if index is self._pods:
                count_in(self._roles[group], pod.role, -1)
                if group not in index:
                    del self._roles[group]

    def _has_pods(self, group: str) -> bool:
        return group in self._pods or group in self._held or group in self._leaving

    def census(self, group: str) -> Census:
        """Taken when it is first asked for, and kept up from then on while the group has a placed pod."""
        if (census := self._censuses.get(group)) is None:
            census, states = Census(), self.cluster.nodes.states
            for pod in (*self.holders(group), *self.leaving(group).values()):
                census.count(pod, states[pod.node].row, 1)
            if self._has_pods(group):
                self._censuses[group] = census
        return census

    def has_role(self, group: str) -> Collection[str]:
        """The roles that have a member."""
        return self._roles.get(group, {}).keys()

    def of(self, group: str) -> Mapping[str, Pod]:
        return self._pods.get(group, {})

    def held(self, group: str) -> Mapping[str, Pod]:
        return self._held.get(group, {})

    def leaving(self, group: str) -> Mapping[str, Pod]:
        return self._leaving.get(group, {})

    def holders(self, group: str) -> list[Pod]:
        """All that makes up the gang's room."""
        return [*self.of(group).values(), *self.held(group).values()]

    def holding(self) -> list[str]:
        return list(self._held)

    def roles(self, group: str) -> Counter[str]:
        """Members by role. Without a job, with its successes and its siblings in a rollout."""
        catalog, roles = self.cluster.catalog, Counter(self._roles.get(group))
        if not catalog.get(Needed, group):
            done, siblings = catalog.get(Succeeded, group), catalog.get(Siblings, group)
            roles.update(done.roles if done else {})
            roles.update(siblings.roles if siblings else {})
        return +roles


def minimum_of(catalog: Catalog, group: Group) -> Group | Needed:
    return catalog.get(Needed, group.key) or group


def shortfall(group: Group | Needed, present: Mapping[str, int]) -> Counter[str]:
    """The members that the group lacks, by role. Empty at or above its minimum."""
    needs = Counter(group.roles) - Counter(present)
    # A success whose pod went before a restart may have had any role.
    unknown = present.get(ANY_ROLE, 0)
    for role in sorted(needs) if unknown else ():
        needs[role], unknown = max(0, needs[role] - unknown), max(0, unknown - needs[role])
    needs[ANY_ROLE] = group.min_member - sum(present.values()) - needs.total()
    return +needs


def needs_of(cluster: Cluster, group: Group) -> Counter[str]:
    return shortfall(minimum_of(cluster.catalog, group), cluster.ledger(Members).roles(group.key))


def is_spare(cluster: Cluster, pod: Pod) -> bool:
    """Whether the pod's gang, if it has one, can go on without it."""
    group = cluster.catalog.get(Group, pod.group)
    if group is None or pod.leaving:
        return True
    if pod.held:
        return not (pod.stand_in or needs_of(cluster, group))
    needed = cluster.catalog.get(Needed, group.key)
    if needed is None and group.min_member == 1:
        return True
    others = cluster.ledger(Members).roles(group.key) - Counter([pod.role])
    return not (needed and pod.role in needed.irreplaceable) and not shortfall(needed or group, others)


def beyond_minimum(cluster: Cluster, group: Group) -> list[Pod]:
    """The members that it could do without, the oldest of them."""
    members, minimum = cluster.ledger(Members).of(group.key).values(), minimum_of(cluster.catalog, group)
    needs, spare = shortfall(minimum, {}), []
    for pod in (
        sorted(members, key=lambda pod: (-pod.started, pod.name)) if len(members) > needs.total() else ()
    ):
        if (role := next((each for each in (pod.role, ANY_ROLE) if needs[each] > 0), None)) is None:
            spare.append(pod)
        else:
            needs[role] -= 1
    return spare


def waiting_for_stuck_pod(cluster: Cluster, key: str) -> str:
    """In words, with the way out, if one of the gang's pods is long past its grace period."""
    members = cluster.ledger(Members)
    if not (members.leaving(key) and members.census(key).overdue):
        return ""
    pod = next(pod for pod in members.leaving(key).values() if pod.overdue)
    node = cluster.nodes.states[pod.node].node
    if node is None or all(taint.key != _UNREACHABLE for taint in node.taints):
        command = f"kubectl delete pod {pod.name} -n {pod.namespace} --force"
        return f"it waits for pod {pod.name} to end on {pod.node}; if that pod has stopped: {command}"
    command = f"kubectl taint node {pod.node} node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
    return (
        f"it waits for pod {pod.name} to end on {pod.node}, which is unreachable; once that is off: {command}"
    )


class _StartWith(Struct, frozen=True):
    """Kept apart from the groups, most of which have no partners, so that those don't renew the index."""

    partners: tuple[str, ...]


def note_partners(catalog: Catalog, key: str) -> None:
    """Call it after the group has changed."""
    group = catalog.get(Group, key)
    catalog.set(_StartWith, key, _StartWith(group.start_with) if group and group.start_with else None)


def _links(catalog: Catalog) -> Mapping[str, set[str]]:
    links: defaultdict[str, set[str]] = defaultdict(set)
    for key, named in catalog.all(_StartWith).items():
        for other in named.partners:
            links[key].add(other)
            links[other].add(key)
    return links


def linked(catalog: Catalog, key: str) -> list[str]:
    """The group and all that start with it. It is enough for either side to name the other."""
    links = catalog.derived(_StartWith, _links)
    found, frontier = {key}, [key]
    while frontier:
        fresh: Iterable[str] = links.get(frontier.pop(), set()) - found
        found.update(fresh)
        frontier.extend(fresh)
    return sorted(found)


def starting_with(catalog: Catalog, key: str) -> list[str]:
    """The linked groups that have yet to start. A group that has started is on its own."""
    unstarted = [each for each in linked(catalog, key) if progress_of(catalog, each).started_at is None]
    return unstarted if key in unstarted else [key]


def at_minimum(cluster: Cluster, key: str) -> bool:
    """Whether the group, and all that start with it, need no more members."""
    groups = (cluster.catalog.get(Group, each) for each in starting_with(cluster.catalog, key))
    return all(
        group and not (group.problem or is_queued(cluster.catalog, group) or needs_of(cluster, group))
        for group in groups
    )
