"""What is held now for a later stage: the part of each of its seats that earlier stages don't hold."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec import structs

from berth.api import names
from berth.api.allocation import Allocation, ClaimGrant, ContainerAllocation, DeviceGrant, Grant
from berth.placement.devices.dra.remainder import free_parts
from berth.placement.devices.dra.use import DeviceUse
from berth.placement.devices.numa import choose_devices
from berth.placement.fit.models import Models, held_to, models_of
from berth.placement.gangs.gang import Gang
from berth.placement.model import GpuAsk, Pod, Seat, Shape
from berth.placement.preemption.search import without_leavers
from berth.placement.quotas.limits import QuotaLimits, gang_breach
from berth.placement.reservations.placeholders import NOWHERE
from berth.placement.state.cluster import Cluster
from berth.placement.state.node_state import card_charges

# What a part keeps of its pod's labels where others might attract or repel the pods of an earlier stage.
_OWN_LABELS = (names.POD_GROUP, names.ROLE, names.PREEMPTIBLE)
_CONTAINER = "main"

# By resource, by a card's UUID and either _MEMORY or _PERCENT, or by a device and what is taken of it.
_Amounts = Counter[str | tuple[str, str]]
_MEMORY, _PERCENT = "memory", "percent"


class Planned(NamedTuple):
    """One later stage."""

    seated: Sequence[Pod]
    # With the pods of earlier stages that run on beside them.
    together: Sequence[Pod]


def hold_parts(
    cluster: Cluster, present: Sequence[Pod], stages: Sequence[Planned], *, labelled: bool
) -> list[Pod]:
    """Puts them on the cluster. Whole cards stand in for each other, but a share is room on one card.

    Parts that are `labelled` as their pods will be keep away work whose anti-affinity would forbid those.
    """
    every = (*present, *(pod for stage in stages for pod in stage.seated))
    by_card = any(pod.shape.shares_cards for pod in every)
    held, parts = _by_node(present, by_card), []
    for stage in stages:
        needed = _by_node(stage.together, by_card)
        for pod in stage.seated:
            part = (needed[pod.node] - held[pod.node]) & _amounts(pod, by_card)
            held[pod.node] += part
            parts.append(_part_of(cluster, pod, part, labelled=labelled))
            cluster.put(parts[-1])
    return parts


def _part_of(cluster: Cluster, pod: Pod, part: _Amounts, *, labelled: bool) -> Pod:
    """Nothing, if the node or the quota has no room for it beside the earlier stage."""
    labels = (
        pod.labels if labelled else {name: pod.labels[name] for name in _OWN_LABELS if name in pod.labels}
    )
    nothing = structs.replace(
        pod, labels=labels, volume_claims=(), disks=(), resource_claims=(), shape=_shape(frozenset())
    )
    requests = frozenset((name, n) for name, n in part.items() if isinstance(name, str))
    grants = _grants(pod, part)
    shares = tuple(GpuAsk(_CONTAINER, 1, each.memory_mib, each.percent) for each in grants)
    state = cluster.nodes.state(pod.node)
    if state.node and Models(cluster).must_match(pod):
        pod = held_to(pod, min(models_of(pod, state.node)))
    bare = structs.replace(nothing, shape=_shape(requests, shares, pod.shape.models))
    containers: dict[str, ContainerAllocation] | None = {}
    if grants:
        containers = {_CONTAINER: ContainerAllocation(gpus=grants)}
    elif state.node and state.node.inventory and bare.shape.gpus:
        containers = choose_devices(state, bare.shape)
    if containers is None or gang_breach(cluster, Gang.of_one(bare)):
        return nothing.seated(Seat(pod.node, NOWHERE.allocation))
    allocation = Allocation(version=1, containers=containers, claims=_devices(cluster, pod, part))
    seated = bare.seated(Seat(pod.node, allocation))
    if allocation.claims and not QuotaLimits().accepts(cluster, seated):
        return nothing.seated(Seat(pod.node, NOWHERE.allocation))
    return seated


def _devices(cluster: Cluster, pod: Pod, part: _Amounts) -> tuple[ClaimGrant, ...]:
    """An earlier stage may have other partitions of the same card, which must stay free for it."""
    if not (wanted := [each for each in pod.devices_borne() if part[_key_of(each)]]):
        return ()
    with cluster.transaction():
        without_leavers(cluster)
        devices = free_parts(cluster.ledger(DeviceUse), cluster.nodes.state(pod.node).node, wanted)
    return (ClaimGrant(_CONTAINER, devices=devices),) if devices else ()


def _key_of(grant: DeviceGrant) -> tuple[str, str]:
    return "/".join(grant.id), repr(grant.consumed)


def _grants(pod: Pod, part: _Amounts) -> tuple[Grant, ...]:
    containers = pod.allocation.containers.values() if pod.allocation else ()
    whole = {grant.uuid: grant for each in containers for grant in each.gpus}
    grants = (
        structs.replace(grant, memory_mib=part[uuid, _MEMORY], percent=part[uuid, _PERCENT])
        for uuid, grant in whole.items()
    )
    return tuple(each for each in grants if each.memory_mib or each.percent)


def _amounts(pod: Pod, by_card: bool) -> _Amounts:
    amounts: _Amounts = Counter(
        {name: n for name, n in pod.shape.requests.items() if name != names.GPU_SHARE}
    )
    amounts.update(_key_of(each) for each in pod.devices_borne())
    for uuid, (memory, percent) in card_charges(pod).items() if by_card else ():
        del amounts[names.GPU]
        # All of its memory is enough to close a card.
        amounts[uuid, _MEMORY], amounts[uuid, _PERCENT] = memory, percent * pod.shape.shares_cards
    return amounts


def _by_node(pods: Iterable[Pod], by_card: bool) -> defaultdict[str, _Amounts]:
    sums: defaultdict[str, _Amounts] = defaultdict(Counter)
    for pod in pods:
        sums[pod.node].update(_amounts(pod, by_card))
    return sums


@lru_cache(maxsize=1024)
def _shape(
    requests: frozenset[tuple[str, int]], shares: tuple[GpuAsk, ...] = (), models: tuple[str, ...] = ()
) -> Shape:
    cards = dict(requests).get(names.GPU)
    gpus = (GpuAsk(_CONTAINER, cards),) if cards else shares
    return Shape(requests=dict(requests), gpus=gpus, phases=((_CONTAINER,),), models=models)
