"""Room promised to a blocked job at a later time, and the filter that keeps others from delaying it."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from weakref import WeakSet

import numpy as np

from berth.api import names
from berth.placement.devices.dra.fits import needs_devices
from berth.placement.gangs.groups import Group, Needed, has_overrun, is_queued, needs_of, progress_of
from berth.placement.model import NumaPolicy, Pod
from berth.placement.quotas.charges import charge_of, least_charge, total
from berth.placement.quotas.forfeits import replaces_idle
from berth.placement.quotas.lending import CLUSTER, Use, encroachments
from berth.placement.quotas.order import Ground, Right, better_right
from berth.placement.quotas.tree import tree_of
from berth.placement.quotas.usage import Usage
from berth.placement.rejections import Cause, Change, Reason, Rejection
from berth.placement.reservations.devices import ReservedDevices
from berth.placement.reservations.placeholders import NOWHERE
from berth.placement.reservations.runtimes import expected_end, predicted_end, runs_like, unit_of
from berth.placement.rules.base import Filter, Scope
from berth.placement.state.cluster import Cluster, Ledger
from berth.placement.state.node_state import NodeState, card_charges
from berth.placement.state.node_table import Mask, Rows


def _asked(pod: Pod) -> Mapping[str, int]:
    """Its requests, with a whole GPU for each card of a share, since that may be a card to be freed."""
    shared = sum(ask.cards for ask in pod.shape.gpus if not ask.whole) or len(pod.shape.slots)
    if not shared:
        return pod.shape.requests
    return {**pod.shape.requests, names.GPU: pod.shape.requests.get(names.GPU, 0) + shared}


def _asked_by_node(seated: Sequence[Pod]) -> defaultdict[str, Counter[str]]:
    asked = {shape: _asked(pod) for shape, pod in {pod.shape: pod for pod in seated}.items()}
    sums: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for (node, shape), count in Counter([(pod.node, pod.shape) for pod in seated]).items():
        sums[node].update({resource: count * amount for resource, amount in asked[shape].items()})
    return sums


class Reservation:
    """At `start` the job takes its seats. It keeps count of what will be left beside them."""

    def __init__(self, cluster: Cluster, seated: Sequence[Pod], start: float, awaited: Iterable[str]) -> None:
        """`start` is infinite where it isn't known; the job then waits for the gangs in `awaited`."""
        self.key = seated[0].group
        self.start = start
        self.seated = seated
        self.priority = min(pod.priority for pod in seated)
        self._cluster = cluster
        # Whether it goes by predicted run times too, and when the first of those may have to be revised.
        self.predicts = False
        self.revise_at = math.inf
        self._made_at = cluster.nodes.last_edit
        self.awaited = frozenset(awaited)
        self._tree = tree = tree_of(cluster.catalog)
        nodes = {pod.node: cluster.nodes.states[pod.node].node for pod in seated if pod.node != NOWHERE.node}
        self.charge = (
            total(charge_of(tree, pod, nodes.get(pod.node)) for pod in seated) if tree.governed else {}
        )
        self.quota = tree.leaf(seated[0].namespace).name
        # What the job and the pods that will still be there leave of its nodes, and of its quotas' limits.
        self.on_nodes: dict[str, Counter[str]] = {}
        self._holders: Counter[tuple[str, bool]] = Counter()
        self._asked = _asked_by_node(seated)
        # The reservations that were ahead of it when it was planned.
        self.behind: WeakSet[Reservation] = WeakSet()
        self.on_nodes |= {name: Counter(node.allocatable) for name, node in nodes.items() if node}
        with_cards = {pod.node for pod in seated if pod.allocation and pod.allocation.containers}
        for name in self.on_nodes.keys() - with_cards:
            self.on_nodes[name].subtract(self._asked[name])
        for pod in seated if with_cards else ():
            if pod.node in with_cards:
                self._book(pod, {}, -1)
        self.in_quotas = {
            name: {each: limit - self.charge[each] for each, limit in limits.items() if each in self.charge}
            for name in tree.charged_to(seated[0].namespace)
            if (limits := tree.quotas[name].max).keys() & self.charge.keys()
        }
        # Under a lending limit, what the job and those pods will use of every quota.
        self._use = Use(defaultdict(Counter), Counter()) if tree.keepers.keys() & self.charge.keys() else None
        self._book_use(seated[0], self.charge, 1)
        self.needs_quota = bool(self.in_quotas or self._use)
        # Whether it will lie within its guarantee at its start, when some of its team's work has ended.
        self.guaranteed_at_start = False
        # The jobs whose further pods may take its room, and what the others must leave free.
        self.open_to = frozenset[str]()
        self._wanted_now: dict[str, Counter[str]] = {}
        self._counted: dict[str, dict[str, int]] = {}
        # Where it matters which cores or cards are left, and not only how many.
        pinned = [(pod, pinning) for pod in seated if (pinning := pod.shape.pinning)]
        self._needs_its_cores = {pod.node for pod, pinning in pinned if pinning.cpu}
        self._needs_its_cards = {
            pod.node
            for pod, pinning in pinned
            if pod.shape.gpus and pinning.numa is not NumaPolicy.BEST_EFFORT
        }
        self._needs_its_devices = {pod.node for pod in seated if any(pod.devices_borne())}
        self._devices = ReservedDevices(cluster, seated)

    def copy_for(self, cluster: Cluster) -> "Reservation":
        """The same promise on a copy of the cluster, which has yet to `keep` it."""
        twin = Reservation(cluster, self.seated, self.start, self.awaited)
        twin.predicts, twin.revise_at = self.predicts, self.revise_at
        twin.guaranteed_at_start = self.guaranteed_at_start
        return twin

    def asked_on(self, node: str) -> Counter[str]:
        return self._asked[node]

    def is_clear_of(self, ahead: Iterable["Reservation"]) -> bool:
        """Whether it surely takes nothing that these need."""
        return all(
            each in self.behind or not (each.needs_quota or each.on_nodes.keys() & self.on_nodes.keys())
            for each in ahead
        )

    def bar_further_pods(self, sooner: Sequence[Pod], but_of: Iterable[str]) -> None:
        """`sooner` has the seats that the job could take once the pods beyond others' minimums have ended."""
        self.open_to = frozenset(but_of)
        self._wanted_now = {node: amounts for node, amounts in self._asked.items() if amounts}
        self._needs_its_devices.update(pod.node for pod in sooner if any(pod.devices_borne()))
        for node, amounts in _asked_by_node(sooner).items():
            self._wanted_now[node] = self._wanted_now.get(node, Counter()) | amounts

    def right_against(self, quota: str) -> Right:
        """Against its own team it is judged as of its start, or smaller jobs would always come first."""
        if replaces_idle(self._cluster.catalog, self.seated[0]):
            return Right(self.quota, False, self.priority)
        if quota == self.quota:
            return Right(quota, self.guaranteed_at_start, self.priority)
        usage = self._cluster.ledger(Usage)
        # Its quota may have gone since it was made.
        owed = self.quota in usage.tree.quotas and usage.is_owed(self.quota, self.charge)
        return Right(self.quota, owed, self.priority)

    def outlasts(self, pod: Pod, now: float, end: float | None = None) -> bool:
        """`end` is the pod's `expected_end`, if the caller has it."""
        if pod.leaving:
            return pod.overdue
        if self.start == math.inf:
            return unit_of(pod) not in self.awaited
        end = expected_end(self._cluster, pod, now) if end is None else end
        return end > self.start and not self.predicts_end_of(pod, now)

    def predicts_end_of(self, pod: Pod, now: float) -> bool:
        """Whether past runs say that the pod's job, which may still wait, ends before the start."""
        catalog = self._cluster.catalog
        if not self.predicts or self.start == math.inf or (runs := runs_like(catalog, pod)) is None:
            return False
        if progress_of(catalog, pod.group).admitted_at is not None:
            return predicted_end(catalog, pod, now) <= self.start
        if now + runs.cautious > self.start or self.priority > pod.priority:
            return False
        # If the prediction were wrong, a head with the better right would evict it.
        quota = self._tree.leaf(pod.namespace).name
        return quota == self.quota or not self.right_against(quota).guaranteed

    def concerns(self, pod: Pod) -> bool:
        """Whether this placed pod could be in its way."""
        return (pod.node in self.on_nodes or self.needs_quota) and pod.group != self.key

    def add(self, pod: Pod, state: NodeState, now: float, end: float | None = None) -> None:
        if self.outlasts(pod, now, end) and self.concerns(pod):
            self._counted[pod.uid] = charge_of(self._tree, pod, state.node) if self.needs_quota else {}
            self._book(pod, self._counted[pod.uid], -1)
            self._devices.add(pod)

    def remove(self, pod: Pod) -> None:
        if (charge := self._counted.pop(pod.uid, None)) is not None:
            self._book(pod, charge, 1)
            self._devices.remove(pod)

    def _book(self, pod: Pod, charge: dict[str, int], sign: int) -> None:
        if (left := self.on_nodes.get(pod.node)) is not None:
            cards = card_charges(pod)
            for resource, amount in _asked(pod).items():
                left[resource] += 0 if cards and resource == names.GPU else sign * amount
            # A card is taken once, however many share it. The job's own cards are only counted, not chosen.
            for card in ((uuid, pod.group == self.key) for uuid in cards):
                self._holders[card] -= sign
                left[names.GPU] += sign * (self._holders[card] == (sign < 0))
        for name in self._tree.charged_to(pod.namespace) if charge else ():
            for resource in self.in_quotas.get(name, {}).keys() & charge.keys():
                self.in_quotas[name][resource] += sign * charge[resource]
        if charge:
            self._book_use(pod, charge, -sign)

    def _book_use(self, pod: Pod, charge: Mapping[str, int], sign: int) -> None:
        if self._use is not None:
            books = [self._use.by_quota[name] for name in self._tree.charged_to(pod.namespace)]
            for book in books if pod.node == NOWHERE.node else (*books, self._use.on_nodes):
                book.update({resource: sign * amount for resource, amount in charge.items()})

    def _encroached_pool(self) -> str | None:
        """Where a lending limit would stop the job at its start."""
        if self._use is None:
            return None
        usage, namespace = self._cluster.ledger(Usage), self.seated[0].namespace
        found = encroachments(usage, namespace, self.charge, self._use, counted=True)
        return next((each.pool for each in found if each.pool != CLUSTER or self.on_nodes), None)

    def is_intact(self) -> bool:
        """False once a node has changed, or a pod that needn't respect it has taken its room."""
        if self._tree is not tree_of(self._cluster.catalog) or self._made_at != self._cluster.nodes.last_edit:
            return False
        books = (*self.on_nodes.values(), *self.in_quotas.values())
        has_room = all(amount >= 0 for left in books for amount in left.values())
        return has_room and self._encroached_pool() is None and self._devices.are_intact()

    def quota_in_the_way(self, pod: Pod) -> str | None:
        """Or CLUSTER, for what lending limits leave of it."""
        charge = least_charge(self._tree, self._cluster.nodes, pod.shape) if self.needs_quota else {}
        used = self._cluster.ledger(Usage).used if charge and _is_further(self._cluster, pod) else None
        for name in self._tree.charged_to(pod.namespace):
            for each, left in self.in_quotas.get(name, {}).items():
                if used is not None:
                    left = self._tree.quotas[name].max[each] - used[name][each] - self.charge[each]
                if each in charge and charge[each] > left:
                    return name
        if self._use is None or self._encroached_pool() is not None:
            return None
        self._book_use(pod, charge, 1)
        pool = self._encroached_pool()
        self._book_use(pod, charge, -1)
        return pool

    def nodes_in_the_way(self, pod: Pod, *, further: bool, claims: bool) -> list[str]:
        """`further` is for a pod beyond its job's minimum, and `claims` for one that takes DRA devices."""
        asked, on_nodes = _asked(pod).items(), self.on_nodes
        if further:
            on_nodes = {node: self._free_beside(node, wanted) for node, wanted in self._wanted_now.items()}
        pins = pod.shape.pinning and pod.shape.pinning.cpu
        return [
            node
            for node, left in on_nodes.items()
            if any(left[each] < n for each, n in asked)
            or (pins and node in self._needs_its_cores)
            or (pod.shape.gpus and node in self._needs_its_cards)
            or (
                claims and node in self._needs_its_devices and (further or not self._devices.spare(pod, node))
            )
        ]

    def loses_devices_to(self, seated: Pod) -> bool:
        return self._devices.are_taken_by(seated)

    def _free_beside(self, node: str, wanted: Counter[str]) -> Counter[str]:
        state = self._cluster.nodes.states.get(node)
        if state is None or state.node is None:
            return Counter()
        free = Counter({each: state.free(each) - wanted[each] for each in state.node.allocatable})
        if state.node.inventory:
            free[names.GPU] = sum(card.idle for card in state.cards()) - wanted[names.GPU]
        return free


def _is_further(cluster: Cluster, pod: Pod) -> bool:
    """Whether it is beyond the minimum of a released job. It may outlast any pod that is there now."""
    group = cluster.catalog.get(Group, pod.group)
    return bool(
        group and group.queue and not is_queued(cluster.catalog, group) and not needs_of(cluster, group)
    )


class Reservations(Ledger):
    """The reservations, and the time at which the placement at hand would start."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.now = 0.0
        self.kept: dict[str, Reservation] = {}
        # Those that the gang at hand must respect: for a queued job, only the ones ahead of it.
        self.active: list[Reservation] = []
        self.own_nodes: Collection[str] | None = None
        self._guaranteed = False

    def add(self, pod: Pod, node: NodeState) -> None:
        end = None
        for reservation in self.kept.values():
            if reservation.needs_quota or pod.node in reservation.on_nodes:
                end = expected_end(self.cluster, pod, self.now) if end is None else end
                reservation.add(pod, node, self.now, end)

    def remove(self, pod: Pod, node: NodeState) -> None:
        for reservation in self.kept.values():
            if reservation.needs_quota or pod.node in reservation.on_nodes:
                reservation.remove(pod)

    def keep(self, reservation: Reservation) -> None:
        """For one that is kept already, this counts the placed pods anew."""
        states = self.cluster.nodes.states
        for state in (
            states.values()
            if reservation.needs_quota
            else (states[each] for each in reservation.on_nodes if each in states)
        ):
            for pod in state.pods.values():
                reservation.remove(pod)
                reservation.add(pod, state, self.now)
        self.kept[reservation.key] = reservation

    @contextmanager
    def set_aside(self, on_nodes: Collection[str] | None = None, *, promised: bool = True) -> Iterator[None]:
        """Everywhere, or for a gang that takes its own seats on these nodes.

        If they were `promised` to it, and not only held while victims end, lending limits give way too.
        """
        usage = self.cluster.ledger(Usage)
        before, usage.retaking = (self.active, self.own_nodes, usage.retaking), promised
        self.active, self.own_nodes = ([], None) if on_nodes is None else (self.active, on_nodes)
        try:
            yield
        finally:
            self.active, self.own_nodes, usage.retaking = before

    @contextmanager
    def claimed(self, quota: str, *, guaranteed: bool) -> Iterator[None]:
        """Says whether the gang at hand lies within its guarantee, which no single pod of it can tell."""
        before, self._guaranteed = (self._guaranteed, self.active), guaranteed
        if guaranteed:
            # Settled now, or the gang's own victims would give their team's head a guarantee against it.
            self.active = self.ahead_of(Right(quota, True, 0))
        try:
            yield
        finally:
            self._guaranteed, self.active = before

    def ahead_of(self, job: Right) -> list[Reservation]:
        """Among queued jobs the queues' order stands in place of priority, so only a guarantee passes."""
        if not job.guaranteed:
            return list(self.active)
        return [each for each in self.active if not passes_in_queue(job, each.right_against(job.quota))]

    def binding(self, pod: Pod) -> list[Reservation]:
        """The reservations that this pod could delay and must not."""
        if not self.active or self.own_nodes is not None:
            return self.active
        catalog = self.cluster.catalog
        group, progress = catalog.get(Group, pod.group), progress_of(catalog, pod.group)
        if (
            group
            and catalog.get(Needed, group.key)
            and (progress.started_at or progress.has_run or progress.restarting)
            and needs_of(self.cluster, group)
        ):
            # A replacement for a job's lost member. Any other gang's minimum can be raised at will.
            return []
        right = Right(tree_of(catalog).leaf(pod.namespace).name, self._guaranteed, pod.priority)
        if group and group.queue and not _is_further(self.cluster, pod):
            # Only a job that can be sent back when it overruns gets by on its declared time, and only once.
            trusted = not is_queued(catalog, group) or (
                pod.preemptible and not (group.spared or has_overrun(catalog, group.key))
            )
            end = expected_end(self.cluster, pod, self.now)
            return [each for each in self.ahead_of(right) if not trusted or each.outlasts(pod, self.now, end)]
        return [
            each
            for each in self.ahead_of(right)
            if not (each.open_to and pod.group in each.open_to)
            and not (
                # Nothing else could give it the better right, and this is the quicker test.
                (right.guaranteed or right.priority > each.priority)
                and better_right(right, each.right_against(right.quota))
            )
        ]


def passes_in_queue(job: Right, ahead: Right) -> bool:
    return better_right(job._replace(priority=ahead.priority), ahead) is Ground.GUARANTEE


class Reserved(Filter):
    name = "reservation"
    scope = Scope.CLUSTER
    reason = Reason.RESERVED
    wakes = frozenset({Change.ROOM, Change.VICTIMS, Reservation})

    def applies(self, cluster: Cluster, pod: Pod) -> bool:
        return bool(cluster.ledger(Reservations).binding(pod))

    def likeness(self, pod: Pod) -> Hashable:
        return pod.namespace, pod.priority, pod.group

    def refuses(self, cluster: Cluster, pod: Pod) -> Rejection | None:
        reservations = cluster.ledger(Reservations)
        for reservation in reservations.binding(pod) if reservations.own_nodes is None else ():
            if (quota := reservation.quota_in_the_way(pod)) is not None:
                left = f"is left of ElasticQuota {quota}" if quota else "lending limits leave of the cluster"
                text = f"what {left} is reserved for the job at the head of a queue"
                return Rejection(self.reason, text, wakes=self.wakes)
        return None

    def passes(self, cluster: Cluster, pod: Pod, rows: Rows) -> Mask:
        states = cluster.nodes.states
        passes = np.ones(cluster.nodes.size, np.bool_)
        further = _is_further(cluster, pod)
        claims = bool(pod.resource_claims) or needs_devices(cluster.nodes, pod.shape)
        for reservation in cluster.ledger(Reservations).binding(pod):
            for node in reservation.nodes_in_the_way(pod, further=further, claims=claims):
                if node in states:
                    passes[states[node].row] = False
        passes[
            [states[node].row for node in cluster.ledger(Reservations).own_nodes or () if node in states]
        ] = True
        return passes[rows]

    def accepts(self, cluster: Cluster, seated: Pod) -> bool:
        reservations = cluster.ledger(Reservations)
        if not (seated.allocation and seated.allocation.claims) or seated.node in (
            reservations.own_nodes or ()
        ):
            return True
        return not any(each.loses_devices_to(seated) for each in reservations.binding(seated))

    def causes(self, cluster: Cluster, pod: Pod, rows: Rows) -> Iterator[Cause]:
        yield Cause(self.name, len(rows), "are reserved for the job at the head of a queue")
