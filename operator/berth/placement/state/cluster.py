"""The cluster's state, and transactions that try changes on it."""

from abc import ABC, abstractmethod
from types import TracebackType
from typing import Any, Self, TypeVar

from msgspec import structs

from berth.placement.model import Node, Pod, Seat
from berth.placement.state.catalog import Catalog
from berth.placement.state.claim_users import ClaimUsers
from berth.placement.state.demand import Demand
from berth.placement.state.node_state import NodeState
from berth.placement.state.node_table import NodeTable


class Ledger(ABC):
    """An index over the placed pods, which the cluster keeps in step through every change and rollback.

    When a Node changes, its pods are removed under the old object and added under the new.
    """

    def __init__(self, cluster: "Cluster") -> None:
        self.cluster = cluster

    @abstractmethod
    def add(self, pod: Pod, node: NodeState) -> None: ...

    @abstractmethod
    def remove(self, pod: Pod, node: NodeState) -> None: ...

    def started(self, before: Pod, pod: Pod, node: NodeState) -> None:
        """Nothing but its `started` has changed."""
        self.remove(before, node)
        self.add(pod, node)

    def outdated(self) -> bool:
        """Whether it must be built again, because something in the catalog that it relies on changed."""
        return False


L = TypeVar("L", bound=Ledger)


class Cluster:
    def __init__(self, catalog: Catalog | None = None) -> None:
        self.nodes = NodeTable()
        # Every pod that takes room, by uid: bound, being bound, or held.
        self.pods: dict[str, Pod] = {}
        self.claims = ClaimUsers(self.pods)
        self.catalog = catalog or Catalog()
        # Told of pods as they come and go, and not of binds or trials.
        self.demand = Demand()
        self._ledgers: dict[type, Any] = {}
        # The catalog's clock when each was last found not to be outdated.
        self._checked: dict[type, int] = {}
        # Each entry is a uid and the pod that was there before.
        self._undo: list[tuple[str, Pod | None]] = []
        self._depth = 0

    def ledger(self, kind: type[L]) -> L:
        """The ledger of that class, built on first use."""
        if self._checked.get(kind) != self.catalog.clock:
            if kind not in self._ledgers or self._ledgers[kind].outdated():
                self._build(kind)
            self._checked[kind] = self.catalog.clock
        ledger: L = self._ledgers[kind]
        return ledger

    def _build(self, kind: type[Ledger]) -> None:
        ledger = self._ledgers[kind] = kind(self)
        for pod in self.pods.values():
            ledger.add(pod, self.nodes.states[pod.node])

    def set_node(self, name: str, node: Node | None) -> bool:
        """Store the node, or remove it for None. Says whether anything changed."""
        assert self._depth == 0, "nodes don't change inside a transaction"
        known = self.nodes.states.get(name)
        if (known.node if known else None) == node:
            return False
        state = self.nodes.state(name)
        for ledger in self._ledgers.values():
            for pod in state.pods.values():
                ledger.remove(pod, state)
        self.nodes.set_node(state, node)
        for ledger in self._ledgers.values():
            for pod in state.pods.values():
                ledger.add(pod, state)
        return True

    def put(self, pod: Pod) -> None:
        """Count the pod on its node, in place of any earlier version of it."""
        self._change(pod.uid, pod)

    def start(self, uid: str, now: float) -> None:
        """As `put` with a new `started`, but it leaves the sums alone."""
        assert self._depth == 0, "no bind is sent inside a transaction"
        before = self.pods.pop(uid)
        pod = self.pods[uid] = structs.replace(before, started=now)
        state = self.nodes.states[pod.node]
        state.pods[uid] = pod
        self.nodes.touch(state)
        for ledger in self._ledgers.values():
            ledger.started(before, pod, state)

    def drop(self, uid: str) -> None:
        self._change(uid, None)

    def transaction(self) -> "Transaction":
        return Transaction(self)

    def _change(self, uid: str, pod: Pod | None) -> None:
        old = self.pods.get(uid)
        if self._depth:
            self._undo.append((uid, old))
        if pod is not None and pod.joined:
            pod = structs.replace(pod, joined=frozenset())
        self._swap(uid, pod)
        if (old and old.resource_claims) or (pod and pod.resource_claims):
            for other in self.claims.corrections(uid, old, pod):
                if self._depth:
                    self._undo.append((other.uid, self.pods[other.uid]))
                self._swap(other.uid, other)

    def _swap(self, uid: str, pod: Pod | None) -> None:
        if (old := self.pods.pop(uid, None)) is not None:
            state = self.nodes.states[old.node]
            for ledger in self._ledgers.values():
                ledger.remove(old, state)
            state.remove(old)
            if old.resource_claims:
                self.claims.remove(old)
            self.nodes.touch(state)
        if pod is not None:
            self.pods[uid] = pod
            state = self.nodes.state(pod.node)
            state.add(pod)
            if pod.resource_claims:
                self.claims.add(pod)
            self.nodes.touch(state)
            for ledger in self._ledgers.values():
                ledger.add(pod, state)


class Transaction:
    """Undoes every change to the cluster's pods on exit, unless committed. Transactions nest."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._mark = len(cluster._undo)
        self._committed = False

    def __enter__(self) -> Self:
        self._cluster._depth += 1
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is not None or not self._committed:
            self.rollback()
        self._cluster._depth -= 1
        if not self._cluster._depth:
            self._cluster._undo.clear()

    def assign(self, pod: Pod, seat: Seat) -> Pod:
        seated = pod.seated(seat)
        self._cluster.put(seated)
        return seated

    def commit(self) -> None:
        self._committed = True

    def rollback(self) -> None:
        undo = self._cluster._undo
        while len(undo) > self._mark:
            self._cluster._swap(*undo.pop())
