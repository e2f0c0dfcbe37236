"""Placing the pods that lack room on a copy of the cluster, which gets new nodes as they are needed."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from berth.placement.attempt import AttemptOptions, attempt, signature
from berth.placement.autoscaling.pools import Pool, wants_gpus
from berth.placement.fit.pod import SeatFinder
from berth.placement.gangs.gang import Gang
from berth.placement.gangs.groups import Members, Needed, at_minimum
from berth.placement.model import Pod
from berth.placement.pending.pods import WaitingPods
from berth.placement.rejections import Reason
from berth.placement.reservations.reservations import Reservations
from berth.placement.scheduler import Scheduler
from berth.placement.state.cluster import Cluster

_COPIED_IN_A_STEP = 64


def lacking_room(scheduler: Scheduler) -> list[Pod]:
    """The GPU pods and their fellow members that wait for a node, and not for a quota or a queue."""
    rejections = scheduler.rejections
    waiting = [
        pod
        for pod in scheduler.waiting.pods.values()
        if (why := rejections.get(pod.uid)) and why.reason is Reason.UNSCHEDULABLE
    ]
    groups = {pod.group for pod in waiting if pod.group and wants_gpus(pod)}
    for key in {pod.group for pod in waiting} - groups:
        # A leader may need no GPU itself, and wait for its workers' room.
        needed = scheduler.cluster.catalog.get(Needed, key)
        if needed and any(wants_gpus(each.pod) for each in needed.pod_sets):
            groups.add(key)
    return [pod for pod in waiting if wants_gpus(pod) or pod.group in groups]


class Forecast:
    """It is of the moment when it was made: the scheduler may go on between its `steps`, and is not changed.

    Nodes that are as new are left out of the copy, so the answer doesn't change while they start.
    """

    def __init__(self, scheduler: Scheduler, pools: Sequence[Pool], now: float) -> None:
        live = scheduler.cluster
        self._pools = pools
        self._now = now
        self._pods = sorted(lacking_room(scheduler), key=lambda pod: (-pod.priority, pod.created, pod.key))
        # By pool: the nodes that are taken, and how many the waiting pods need besides.
        self.taken: dict[str, list[str]] = {}
        self.needed: Counter[str] = Counter()
        # The first pod of each unit that gets a seat on such nodes, with their pools.
        self.helped: list[tuple[Pod, list[str]]] = []
        as_new = set()
        for pool in pools:
            members = pool.members(live)
            self.taken[pool.name] = sorted(state.name for state in members if pool.is_taken(state))
            as_new |= {state.name for state in members}
        as_new.difference_update(*self.taken.values())
        states = [state for state in live.nodes.states.values() if state.name not in as_new and self._pods]
        self._nodes = [state.node for state in states if state.node]
        self._placed = [pod for state in states for pod in state.pods.values()]
        self._cluster = Cluster(live.catalog.copy() if self._pods else None)
        self._rules = scheduler.finder.rules
        self._pool_of: dict[str, str] = {}
        # New nodes that are in the copy only on trial, by pool.
        self._offered: Counter[str] = Counter()

    def steps(self) -> Iterator[None]:
        """Each step is short. The answer is complete after the last."""
        if not self._pods:
            return
        yield from self._copy()
        cluster = self._cluster
        finder, waiting = SeatFinder(cluster, self._rules), WaitingPods(cluster)
        for pod in self._pods:
            waiting.add(pod)
        hopeless: set[Hashable] = set()
        for pod in self._pods:
            # A gang's minimum comes first, and then this pod alone if it is not among them.
            while pod.uid in waiting.pods:
                whole = bool(pod.group) and not at_minimum(cluster, pod.group)
                assembly = waiting.together(pod.group, self._now) if whole else waiting.alone(pod, self._now)
                gang, seated = assembly.outcome, None
                if isinstance(gang, Gang) and (alike := signature(finder, gang)) not in hopeless:
                    yield from self._offer_fewest(finder, gang)
                    seated = self._place(finder, gang, keep=True)
                    self._keep_offered(seated or ())
                    if not seated and alike is not None:
                        hopeless.add(alike)
                for each in seated or (pod, *assembly.pods):
                    waiting.remove(each.uid)
                yield

    def _copy(self) -> Iterator[None]:
        cluster = self._cluster
        for count, node in enumerate(self._nodes, 1):
            cluster.set_node(node.name, node)
            if count % _COPIED_IN_A_STEP == 0:
                yield
        for count, pod in enumerate((*self._placed, *self._pods), 1):
            if pod.node:
                cluster.put(pod)
            if not pod.stand_in:
                cluster.demand.note(pod)
            if count % _COPIED_IN_A_STEP == 0:
                yield
        cluster.ledger(Reservations).now = self._now

    def _offer_fewest(self, finder: SeatFinder, gang: Gang) -> Iterator[None]:
        """Of as many nodes as it could use, takes away all that it can spare, the last pool's first."""
        if self._place(finder, gang):
            return
        for pool in self._pools:
            room = pool.max_nodes - len(self.taken[pool.name]) - self.needed[pool.name]
            self._offer(pool, max(0, min(room, gang.size)))
            yield
        if not self._place(finder, gang):
            return
        for pool in reversed(self._pools):
            too_few, enough = -1, self._offered[pool.name]
            while enough - too_few > 1:
                self._offer(pool, middle := (too_few + enough) // 2)
                too_few, enough = (too_few, middle) if self._place(finder, gang) else (middle, enough)
                yield
            self._offer(pool, enough)

    def _offer(self, pool: Pool, count: int) -> None:
        before = self._offered[pool.name]
        for position in range(min(before, count), max(before, count)):
            # No real node's name has a space.
            name = f"new {pool.name} {self.needed[pool.name] + position}"
            self._pool_of[name] = pool.name
            self._cluster.set_node(name, pool.new_node(name) if position < count else None)
        self._offered[pool.name] = count

    def _keep_offered(self, seated: Sequence[Pod]) -> None:
        if not seated:
            for pool in self._pools:
                self._offer(pool, 0)
        self.needed += self._offered
        self._offered.clear()
        if pools := {self._pool_of[pod.node] for pod in seated if pod.node in self._pool_of}:
            self.helped.append((min(seated, key=lambda pod: pod.stand_in), sorted(pools)))

    def _place(self, finder: SeatFinder, gang: Gang, *, keep: bool = False) -> list[Pod] | None:
        cluster = self._cluster
        with cluster.transaction() as trial:
            # Its pods take the place of the seats that are kept for them.
            for key in gang.groups:
                for uid in list(cluster.ledger(Members).held(key)):
                    cluster.drop(uid)
            result = attempt(finder, gang, AttemptOptions(self._now, evicts=False))
            if not isinstance(result, list):
                return None
            if keep:
                trial.commit()
            return result
