"""Counting the ResourceClaims that the API says are allocated, whoever allocated them.

A claim's devices are booked with its bound pods. While it has none, a holder takes their place: a pod of
no scheduler that asks for nothing else. Once the claim's pods have ended, the holder is terminating.
"""

from collections.abc import Callable, Container, Iterable

from msgspec import structs

from berth.api.allocation import Allocation, ClaimGrant, DeviceGrant
from berth.placement.changes import Changes
from berth.placement.devices.dra.matching import with_its_card
from berth.placement.devices.dra.supply import selector_picks
from berth.placement.devices.dra.use import find_device
from berth.placement.model import Node, Phase, Pod, Shape, key_of
from berth.placement.model.dra import EXTENDED, PodClaim, ResourceClaim
from berth.placement.model.timers import Timers
from berth.placement.reservations.placeholders import NOWHERE
from berth.placement.state.cluster import Cluster
from berth.placement.state.indexes import unlist

_NOTHING = Shape(requests={})
_NO_CARDS = Allocation(version=1, containers={})
# How long a claim whose pods have ended is counted on to be cleared.
_PATIENCE_SECONDS = 60.0


def holder_of(key: str) -> str:
    return f"claim:{key}"


class AllocatedClaims:
    def __init__(
        self,
        cluster: Cluster,
        changes: Changes,
        grace_periods: Timers,
        is_bound: Callable[[Pod], bool],
        waiting: Container[str],
    ) -> None:
        self._cluster = cluster
        self._changes = changes
        self._grace_periods = grace_periods
        self._is_bound = is_bound
        self._waiting = waiting
        # By claim: the bound pods that name it, and those of its consumers that have ended.
        self._named_by: dict[str, set[str]] = {}
        self._ended: dict[str, set[str]] = {}
        # The claims whose holders have no node that lists their devices.
        self._homeless: set[str] = set()
        # A pod names its extended resources' claim only once that is allocated. By claim, and by pod.
        self._made_for: dict[str, str] = {}
        self.extended: dict[str, dict[str, None]] = {}
        # The holders that have changed since the last step. Only a step knows the time.
        self._untimed: set[str] = set()

    def note_unseen_ends(self) -> None:
        """At a start. A consumer that is neither placed nor waiting has ended while the operator was away."""
        for holder in list(filter(None, map(self._cluster.pods.get, sorted(self._untimed)))):
            [key] = self._keys(holder)
            consumers = self._cluster.catalog.all(ResourceClaim)[key].reserved_for
            pods = (each["uid"] for each in consumers if each.get("resource") == "pods")
            self._ended[key] = {
                uid for uid in pods if not (uid in self._cluster.pods or uid in self._waiting)
            }
            self._keep(key)

    def start_timers(self, now: float) -> None:
        while self._untimed:
            if (holder := self._cluster.pods.get(self._untimed.pop())) and holder.leaving:
                self._grace_periods.set(holder.uid, now + _PATIENCE_SECONDS)

    def with_devices(self, pod: Pod) -> Pod:
        """A bound pod, with what its claims say. Its own record serves until they do."""
        state = self._cluster.nodes.states.get(pod.node)
        recorded = {each.name: each for each in pod.allocation.claims} if pod.allocation else {}
        grants = {EXTENDED: recorded[EXTENDED]} if EXTENDED in recorded else {}
        for entry in pod.resource_claims:
            key, record = key_of(pod.namespace, entry.claim), recorded.get(entry.name)
            if entry.claim:
                self._named_by.setdefault(key, set()).add(pod.uid)
            claim = self._cluster.catalog.get(ResourceClaim, key)
            if claim and claim.devices is not None:
                devices = _described(claim.devices, state.node if state else None, record)
                grants[entry.name] = ClaimGrant(entry.name, entry.claim, devices)
            elif record:
                grants[entry.name] = structs.replace(record, claim=entry.claim or record.claim)
        if not grants and not recorded:
            return pod
        allocation = structs.replace(
            pod.allocation or _NO_CARDS, claims=tuple(grants[each] for each in sorted(grants))
        )
        known = self._cluster.pods.get(pod.uid)
        return structs.replace(pod, allocation=allocation, joined=known.joined if known else pod.joined)

    def claim_changed(self, key: str) -> None:
        if key in self._made_for:
            unlist(self.extended, self._made_for.pop(key), key)
        if (claim := self._cluster.catalog.get(ResourceClaim, key)) and claim.extended:
            self._made_for[key] = claim.owner
            self.extended.setdefault(claim.owner, {})[key] = None
        self._describe_again(self._named_by.get(key, ()))
        self._keep(key)

    def node_changed(self, name: str) -> None:
        state = self._cluster.nodes.states.get(name)
        pods = [pod for pod in state.pods.values() if pod.resource_claims] if state else []
        self._describe_again(pod.uid for pod in pods if not pod.holds_claim)
        self.pods_changed(*(pod for pod in pods if pod.holds_claim))
        for key in sorted(self._homeless) if state and state.node and state.node.pools else ():
            self._keep(key)

    def pods_changed(self, *pods: Pod) -> None:
        """They have been bound, or have given up their seats."""
        for key in dict.fromkeys(key for pod in pods for key in self._keys(pod)):
            self._keep(key)

    def pod_ended(self, pod: Pod, before: Pod | None) -> None:
        """Call it once the pod is off the cluster, where it was as `before`."""
        for key in self._keys(pod):
            self._named_by.get(key, set()).discard(pod.uid)
            if not self._named_by.get(key, True):
                del self._named_by[key]
            self._ended.setdefault(key, set()).add(pod.uid)
            grants = before.allocation.claims if before and before.allocation else ()
            self._keep(key, next((each for each in grants if key_of(pod.namespace, each.claim) == key), None))

    def _keys(self, pod: Pod) -> list[str]:
        named = (key_of(pod.namespace, entry.claim) for entry in pod.resource_claims if entry.claim)
        return list(dict.fromkeys((*named, *self.extended.get(pod.uid, ()))))

    def _describe_again(self, uids: Iterable[str]) -> None:
        for uid in sorted(uids):
            pod = self._cluster.pods.get(uid)
            if pod and self._is_bound(pod) and (now := self.with_devices(pod)) != pod:
                self._cluster.put(now)
                self._changes.placed_pod_changed(pod, now)

    def _keep(self, key: str, record: ClaimGrant | None = None) -> None:
        uid = holder_of(key)
        before = self._cluster.pods.get(uid)
        if before and before.allocation:
            record = before.allocation.claims[0]
        holder = self._holder(key, record)
        (self._homeless.add if holder and holder.node == NOWHERE.node else self._homeless.discard)(key)
        if holder is None:
            self._grace_periods.set(uid, None)
            self._remove(before)
        elif before is None or structs.replace(before, joined=frozenset(), overdue=False) != holder:
            self._grace_periods.set(uid, None)
            self._untimed.add(uid)
            self._cluster.put(holder)
            self._changes.placed_pod_changed(before, holder)

    def _remove(self, holder: Pod | None) -> None:
        if holder is None:
            return
        [key] = self._keys(holder)
        claim = self._cluster.catalog.get(ResourceClaim, key)
        self._cluster.drop(holder.uid)
        # If it is still allocated, a pod has taken the holder's place.
        if claim is None or claim.devices is None:
            self._changes.pods_changed(holder)
            self._changes.room_freed()

    def _holder(self, key: str, record: ClaimGrant | None) -> Pod | None:
        claim = self._cluster.catalog.get(ResourceClaim, key)
        if claim is None or claim.devices is None:
            self._ended.pop(key, None)
            return None
        consumers = claim.consumers
        if ended := self._ended.pop(key, set()) & consumers:
            self._ended[key] = ended
        others = any(each.get("resource") != "pods" for each in claim.reserved_for)
        if not others and self._is_borne(claim):
            return None
        node = self._home(claim)
        grant = ClaimGrant(claim.name, claim.name, _described(claim.devices, node, record))
        return Pod(
            uid=holder_of(key),
            name=claim.name,
            namespace=claim.namespace,
            shape=_NOTHING,
            ours=False,
            resource_claims=(PodClaim(claim.name, claim.name),),
            node=node.name if node else NOWHERE.node,
            allocation=structs.replace(_NO_CARDS, claims=(grant,)),
            phase=Phase.RUNNING,
            # What an earlier try has left of extended resources is about to be cleared.
            leaving=(bool(ended) and ended == consumers) or (claim.extended and claim.owner in self._waiting),
            holds_claim=True,
        )

    def _is_borne(self, claim: ResourceClaim) -> bool:
        """Whether a pod that is bound, or being bound, has just these devices booked."""
        devices = {each.id for each in claim.devices or ()}
        users = (*self._cluster.claims.of(claim.key), *[claim.owner] * claim.extended)
        return any(
            {each.id for each in grant.devices} == devices
            for pod in filter(None, map(self._cluster.pods.get, users))
            if pod.allocation and not (pod.held or pod.holds_claim)
            for grant in pod.allocation.claims
            if grant.claim == claim.name or (claim.extended and grant.name == EXTENDED)
        )

    def _home(self, claim: ResourceClaim) -> Node | None:
        """The node that it names, or else one that lists any of its devices."""
        nodes, devices = self._cluster.nodes, claim.devices or ()
        terms = claim.nodes.node_selector_terms if claim.nodes else ()
        named = [name for term in terms for field in term.match_fields for name in field.values]
        states = filter(None, map(nodes.states.get, named)) if named else iter(nodes)
        for node in filter(None, (state.node for state in states)):
            picked = claim.nodes is None or selector_picks(claim.nodes, node)
            if picked and (named or any(find_device(node, each.id) for each in devices)):
                return node
        return None


def _described(
    devices: tuple[DeviceGrant, ...], node: Node | None, record: ClaimGrant | None
) -> tuple[DeviceGrant, ...]:
    """With each one's model and part of a card: as first recorded, or else as its slice says."""
    recorded = {(each.id, each.admin): each for each in record.devices if each.part} if record else {}

    def described(grant: DeviceGrant) -> DeviceGrant:
        known = recorded.get((grant.id, grant.admin))
        if known and known.consumed == grant.consumed:
            return structs.replace(grant, model=known.model, part=known.part)
        found = find_device(node, grant.id)
        return with_its_card(grant, found[1]) if found else grant

    return tuple(map(described, devices))
