"""Devices from ResourceSlices: whether a node has them, has them free, and how well they would be used."""

from collections import Counter
from collections.abc import Hashable, Iterator

import numpy as np

from berth.api import names
from berth.api.allocation import ClaimGrant
from berth.placement.devices.dra.asks import allocated, claim_refusal, last_users, pools_of
from berth.placement.devices.dra.cards import disabled_card
from berth.placement.devices.dra.fits import Fits, asks_on, needs_devices
from berth.placement.devices.dra.matching import matching
from berth.placement.devices.dra.search import MAX_TRIES, Search, awaits_slices, could_meet, usable_devices
from berth.placement.devices.dra.use import DeviceUse, find_device
from berth.placement.devices.faults import claimed_cards, out_of_service
from berth.placement.model import Node, Pod, Shape, key_of
from berth.placement.model.dra import EXTENDED, MAX_CONSUMERS, ClaimAsk, Option, Pool, ResourceClaim
from berth.placement.rejections import Cause, Change, Reason, Rejection
from berth.placement.rules.base import Filter, Scope, Score
from berth.placement.rules.node_affinity import NodeLabels, RequiredNodeAffinity, selected_nodes
from berth.placement.rules.taints import Taints
from berth.placement.state.cluster import Cluster
from berth.placement.state.node_table import Floats, Mask, NodeTable, Rows


def _title(ask: ClaimAsk, options: tuple[Option, ...] = ()) -> str:
    if ask.name == EXTENDED:
        return options[0].name if options else "its extended resources"
    if options and len(ask.spec.requests) > 1:
        return f"request {options[0].name.partition('/')[0]} of claim {ask.name}"
    return f"claim {ask.name}"


def _lack(node: Node, shape: Shape) -> str:
    """What the node would lack even if it were empty."""
    for ask in asks_on(node, shape):
        for options in ask.spec.requests:
            if awaits_slices(node, options):
                unknown = "have a pool that is still being published, so not all devices are known"
                return f"{unknown} for {_title(ask, options)}"
            if not any(could_meet(each, usable_devices(node, each, shape.models)) for each in options):
                return f"{_obstacle(node, shape, options)} for {_title(ask, options)}"
    return ""


def _obstacle(node: Node, shape: Shape, options: tuple[Option, ...]) -> str:
    devices = [
        match.device for each in options for pool in node.pools for match in matching(pool, each).found
    ]
    if not devices:
        return "have no device"
    if all(each.count and len(devices) < each.count for each in options):
        return "have too few devices"
    if any(each.card for each in devices) and not node.dra_cards:
        return "have a device plugin that serves the cards"
    if field := next((each.unsupported for each in devices if each.unsupported), ""):
        return f"have devices with {field}, which Berth doesn't support,"
    if any(disabled_card(node, each) for each in devices):
        return "have too few cards in service"
    if any(each.taints for each in devices):
        return "have too few untainted devices"
    return (
        f"have too few devices of the models in {names.GPU_MODELS}"
        if shape.models
        else "have too few devices"
    )


class HasDevices(Filter):
    name = "devices"
    scope = Scope.NODE
    by_demand = True

    def applies(self, cluster: Cluster, pod: Pod) -> bool:
        return needs_devices(cluster.nodes, pod.shape)

    def passes(self, cluster: Cluster, pod: Pod, rows: Rows) -> Mask:
        return np.array([not _lack(cluster.nodes.node_at(row), pod.shape) for row in rows.tolist()], np.bool_)

    def causes(self, cluster: Cluster, pod: Pod, rows: Rows) -> Iterator[Cause]:
        lacks = Counter(_lack(cluster.nodes.node_at(row), pod.shape) for row in rows.tolist())
        return (Cause(self.name, count, phrase) for phrase, count in lacks.items())


def _failing_pools(nodes: NodeTable, asks: tuple[ClaimAsk, ...]) -> dict[Pool, str]:
    return {
        pool: f"a selector of {_title(ask, options)} fails on {error}"
        for pool in pools_of(nodes)
        for ask in asks
        for options in ask.spec.requests
        for option in options
        if (error := matching(pool, option).error)
    }


class FreeDevices(Filter):
    """Not a LOAD filter, since a pod on one node can take a device that another reaches."""

    name = "free-devices"
    scope = Scope.CLUSTER
    # A shared claim that another has allocated needs no free device.
    wakes = frozenset({Change.ROOM, ResourceClaim})

    def applies(self, cluster: Cluster, pod: Pod) -> bool:
        return needs_devices(cluster.nodes, pod.shape)

    def likeness(self, pod: Pod) -> Hashable:
        return ()

    def refuses(self, cluster: Cluster, pod: Pod) -> Rejection | None:
        """As in kube-scheduler, an error is no mismatch, but only on a node that the pod may use."""
        nodes, asks = cluster.nodes, pod.shape.claims
        failing = nodes.derived(("selector-errors", asks), lambda: _failing_pools(nodes, asks))
        if not failing:
            return None
        rows = nodes.rows()
        for rule in (NodeLabels(), RequiredNodeAffinity(), Taints()):
            rows = rows[rule.passes(cluster, pod, rows)]
        errors = (
            failing[pool] for row in rows.tolist() for pool in nodes.node_at(row).pools if pool in failing
        )
        error = min(errors, default="")
        return Rejection(Reason.INVALID, error, wakes=frozenset({Change.ROOM})) if error else None

    def passes(self, cluster: Cluster, pod: Pod, rows: Rows) -> Mask:
        return cluster.ledger(Fits).of(pod.shape, rows).fits[rows]

    def causes(self, cluster: Cluster, pod: Pod, rows: Rows) -> Iterator[Cause]:
        too_hard = cluster.ledger(Fits).of(pod.shape, rows).too_hard[rows]
        if count := int(too_hard.sum()):
            phrase = f"have more ways to meet its claims than the {MAX_TRIES} that Berth tries"
            yield Cause(self.name, count, phrase, "ask for less at once, or with fewer constraints")
        shortages = Counter(self._shortage(cluster, pod, row) for row in rows[~too_hard].tolist())
        for (phrase, resource), count in shortages.items():
            yield Cause(self.name, count, phrase, resource=resource)

    def _shortage(self, cluster: Cluster, pod: Pod, row: int) -> tuple[str, str]:
        node, use, models = cluster.nodes.node_at(row), cluster.ledger(DeviceUse), pod.shape.models
        asks = asks_on(node, pod.shape)
        for ask in asks:
            for options in ask.spec.requests:
                if not Search(use, node, [ask], models).has_enough_for(options):
                    few = (
                        "no free device"
                        if all(each.count == 1 for each in options)
                        else "too few free devices"
                    )
                    return f"have {few} for {_title(ask, options)}", _resource(ask, options[0])
        subject = _title(asks[0]) if len(asks) == 1 else "all its claims"
        first = next((ask for ask in asks if ask.cards), asks[0])
        resource = _resource(first, first.spec.requests[0][0]) if first.spec.requests else ""
        return f"have no free devices that go together for {subject}", resource


def _resource(ask: ClaimAsk, option: Option) -> str:
    """As quotas name it."""
    if ask.name == EXTENDED:
        return option.name
    return names.GPU if ask.cards else names.class_resource(option.device_class)


def _fault_under(nodes: NodeTable, grant: ClaimGrant) -> str:
    with_faults = nodes.derived(
        "disabled-dra-cards",
        lambda: [each.node for each in nodes if each.node and each.node.disabled_dra_cards],
    )
    faults = (
        out_of_service(card, node.name)
        for node in with_faults
        for card in node.disabled_dra_cards
        if card.uuid in claimed_cards([grant], node)
    )
    return next(faults, "")


def _is_promised(cluster: Cluster, leaving: Pod) -> bool:
    node, use = cluster.nodes.states[leaving.node].node, cluster.ledger(DeviceUse)
    found = (find_device(node, each.id) for each in leaving.devices_borne())
    return any(each and use.is_overbooked(*each) for each in found)


class AllocatedDevices(Filter):
    name = "allocated-devices"
    scope = Scope.CLUSTER
    phrase = "don't reach the devices that its claim already has"
    wakes = frozenset({Change.ROOM, ResourceClaim})

    def applies(self, cluster: Cluster, pod: Pod) -> bool:
        return bool(pod.resource_claims) and bool(allocated(cluster, pod))

    def likeness(self, pod: Pod) -> Hashable:
        return pod.namespace, pod.resource_claims

    def refuses(self, cluster: Cluster, pod: Pod) -> Rejection | None:
        entries = {entry.name: entry for entry in pod.resource_claims}
        for grant in allocated(cluster, pod):
            if refusal := claim_refusal(cluster.catalog, pod, entries[grant.name]):
                return refusal
            claim = cluster.catalog.all(ResourceClaim)[key_of(pod.namespace, grant.claim)]
            users = (uid for uid in cluster.claims.of(claim.key) if not cluster.pods[uid].holds_claim)
            if len({*claim.consumers, *users} - {pod.uid}) >= MAX_CONSUMERS:
                text = f"ResourceClaim {claim.name} has {MAX_CONSUMERS} pods, the most that one can have"
                return Rejection(Reason.CLAIM, text, wakes=self.wakes)
            if fault := _fault_under(cluster.nodes, grant):
                return Rejection(Reason.CLAIM, f"ResourceClaim {claim.name}: its {fault}", wakes=self.wakes)
        if any(_is_promised(cluster, user) for user in last_users(cluster, pod)):
            text = "its claim's devices are held for other work while the claim's pods terminate"
            return Rejection(Reason.CLAIM, text, wakes=self.wakes)
        return None

    def passes(self, cluster: Cluster, pod: Pod, rows: Rows) -> Mask:
        nodes, use = cluster.nodes, cluster.ledger(DeviceUse)
        passes = np.ones(len(rows), np.bool_)
        for grant in allocated(cluster, pod):
            claim = cluster.catalog.get(ResourceClaim, key_of(pod.namespace, grant.claim))
            if claim and claim.devices is not None:
                passes &= selected_nodes(nodes, claim.nodes, rows) if claim.nodes else True
                continue
            # Only another pod's seat has chosen them, and a seat that is held may overlap a leaving pod.
            for at in np.flatnonzero(passes).tolist():
                found = (find_device(nodes.node_at(rows[at]), each.id) for each in grant.devices)
                passes[at] = all(each and not use.is_overbooked(*each) for each in found)
        return passes


class FirstChoice(Score):
    """The earliest entry of `firstAvailable` that any node has, ahead of every other preference."""

    name = "first-available"
    weight = 1e6
    preference = True

    def applies(self, cluster: Cluster, pod: Pod) -> bool:
        asks = pod.shape.claims
        return bool(asks) and any(len(options) > 1 for ask in asks for options in ask.spec.requests)

    def score(self, cluster: Cluster, pod: Pod, rows: Rows) -> Floats:
        fallback = cluster.ledger(Fits).of(pod.shape, rows).fallback[rows]
        best: Floats = (fallback == fallback.min()).astype(np.float64)
        return best


class DevicePacking(Score):
    """First the devices that block the fewest others, and then the node with the fewest left."""

    name = "device-packing"
    weight = 100
    by_demand = True

    def applies(self, cluster: Cluster, pod: Pod) -> bool:
        return bool(pod.shape.claims)

    def score(self, cluster: Cluster, pod: Pod, rows: Rows) -> Floats:
        merit: Floats = 1 / (1 + cluster.ledger(Fits).of(pod.shape, rows).waste[rows])
        return merit
