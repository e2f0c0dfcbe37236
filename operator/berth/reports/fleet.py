"""What `berth top` reports, as one tile for each card or device, with its team and its node's place."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from http import HTTPStatus
from typing import Literal

from msgspec import Struct, structs

from berth.api import mig, names
from berth.api.inventory import MAX_CARDS
from berth.api.kinds import ELASTIC_QUOTA
from berth.cluster.client import Api, suppress_status
from berth.cluster.nodes import read_node
from berth.cluster.objects import NodeObject
from berth.cluster.records import read_record
from berth.cluster.watch import list_all
from berth.placement.model import Node
from berth.placement.state.node_types import type_of
from berth.reports.idle import gather_idle
from berth.reports.tenant import visible_usage
from berth.reports.usage import (
    CardUsage,
    CountedUsage,
    DeviceUsage,
    DraCardUsage,
    GpuModel,
    HeldRoom,
    Holder,
    Maintenance,
    NodeUsage,
    Total,
)

ZONE = "topology.kubernetes.io/zone"
_SET_ASIDE = "in use by a pod that is not on record"


class Part(Struct, rename="camel", omit_defaults=True):
    """What one pod, claim or gang has of a tile."""

    # From 0 to 1.
    size: float
    # A PodGroup holds it for pods to come. All three are empty where the holder is unknown.
    kind: str
    namespace: str
    name: str
    note: str = ""
    idle_seconds: int | None = None


class Tile(Struct, omit_defaults=True):
    kind: Literal["card", "mig", "device"]
    label: str
    model: str
    parts: list[Part] = []
    # Why it is out of service.
    fault: str | None = None
    # Offered through a ResourceSlice.
    dra: bool = False


class Machine(Struct, rename="camel", omit_defaults=True):
    name: str
    pods: int
    tiles: list[Tile]
    zone: str
    rack: str
    model: str
    tier: str
    cordoned: bool = False
    down: bool = False
    maintenance: Maintenance | None = None
    problems: list[str] = []
    held: list[HeldRoom] = []


class Fleet(Struct, rename="camel"):
    nodes: list[Machine]
    # Devices that several nodes reach.
    shared: list[Tile]
    # By namespace, the quota that lists it. Any other namespace is a team of its own.
    teams: dict[str, str]
    totals: dict[str, Total]
    gpus_held: float
    idle_pods: int
    models: list[GpuModel]
    sums_only: bool


async def gather_fleet(api: Api, now: float, note: Callable[[str], None]) -> Fleet:
    usage = await visible_usage(api, now, None, note)
    for gap in usage.gaps:
        note(gap)
    fleet = Fleet([], [], {}, usage.totals, usage.gpus_held, 0, usage.models, usage.sums_only)
    if usage.sums_only:
        return fleet
    nodes = {each.name: each for each in (await list_all(api, "/api/v1/nodes", NodeObject, read_node)).items}
    idle: dict[tuple[str, str], int] = {}
    # It lists every pod again.
    if any(each.inventory and each.inventory.idle and each.inventory.idle.pods for each in nodes.values()):
        idle = {(each.namespace, each.pod): each.idle_seconds for each in (await gather_idle(api, now)).pods}
    fleet.nodes = [_machine(each, nodes[each.name], idle) for each in usage.nodes if each.name in nodes]
    fleet.shared = list(map(_device, usage.shared_devices))
    fleet.teams, fleet.idle_pods = await _teams(api), len(idle)
    return fleet


async def _teams(api: Api) -> dict[str, str]:
    with suppress_status(HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
        records = [read_record(ELASTIC_QUOTA, each) for each in await api.list(ELASTIC_QUOTA.path())]
        return {name: each.name for each in records if each.spec for name in each.spec.namespaces}
    return {}


def _machine(usage: NodeUsage, node: Node, idle: Mapping[tuple[str, str], int]) -> Machine:
    # A card in MIG mode shows through its instances.
    cut = any(each.card_fraction for each in usage.counted)
    tiles = [
        *(_card(each, usage.held) for each in usage.cards if not (cut and each.mig and each.healthy)),
        *(tile for each in usage.dra_cards for tile in _dra_card(each)),
        *(tile for each in usage.counted for tile in _counted(each)),
        *map(_device, usage.devices),
    ]
    _hold_any(tiles, (room for room in usage.held if not room.cards))
    for part in (part for tile in tiles for part in tile.parts if part.kind == "Pod"):
        part.idle_seconds = idle.get((part.namespace, part.name))
    models = {each.model for each in tiles if each.kind != "device"} or {each.model for each in tiles}
    # Kubernetes has no label for a rack, and sites put their own prefix before the word.
    racks = (value for key, value in sorted(node.labels.items()) if key.rpartition("/")[2] == "rack")
    return Machine(
        name=usage.name,
        pods=usage.pods,
        tiles=tiles,
        zone=node.labels.get(ZONE, ""),
        rack=next(racks, ""),
        model=" + ".join(sorted(filter(None, models))),
        tier=type_of(node) or "",
        cordoned=usage.cordoned,
        down=usage.down,
        maintenance=usage.maintenance,
        problems=usage.problems,
        held=usage.held,
    )


def _part(holder: Holder, size: float, note: str = "") -> Part:
    kind, name = ("Pod", holder.pod) if holder.pod else ("ResourceClaim", holder.claim or "")
    return Part(round(size, 3), kind, holder.namespace, name, note)


def _held(room: HeldRoom, size: float) -> Part:
    return Part(round(size, 3), "PodGroup", room.namespace or "", room.pod_group or "")


def _card(card: CardUsage, held: Iterable[HeldRoom]) -> Tile:
    parts = []
    for each in card.holders:
        memory, percent = each.memory_mib or 0, each.percent or 0
        whole = memory >= card.memory_mib and percent >= 100
        note = "" if whole else f"{memory / 1024:.3g}Gi" + f", {percent}%" * bool(percent)
        parts.append(_part(each, max(memory / card.memory_mib, percent / 100), note))
    if card.set_aside or (card.held_by and not parts):
        parts.append(Part(1, "", "", "", _SET_ASIDE))
    parts += [_held(room, mib / card.memory_mib) for room in held if (mib := room.cards.get(card.index))]
    fault = "in MIG mode, without an instance" if card.mig else None
    if not card.healthy:
        fault = card.fault or "unhealthy"
    return Tile("card", f"GPU {card.index}", card.model, parts, fault)


def _dra_card(card: DraCardUsage) -> Iterator[Tile]:
    """A card that can be cut on demand offers overlapping devices, of which only those in use are real."""
    label, in_use = f"GPU {card.index}", [each for each in card.devices if each.used]
    whole = [each for each in card.devices if not each.profile]
    shown = (in_use or whole) if whole else [each for each in card.devices if not each.blocked]
    for each in shown:
        tile = _device(each)
        tile.kind = "mig" if each.profile else "card"
        tile.model, tile.fault = card.model, card.fault or tile.fault
        tile.label = f"{label}, {each.profile}" if each.profile else label
        yield tile
    free = (each.profile for each in card.devices if each.offered and not (each.used or each.blocked))
    if whole and in_use and (profiles := dict.fromkeys(filter(None, free))):
        yield Tile("mig", f"{label}, {' or '.join(profiles)}", card.model, dra=True)


def _device(device: DeviceUsage) -> Tile:
    # Its holders' own parts are not reported.
    parts = [_part(each, device.used / len(device.holders)) for each in device.holders]
    fault = (
        None
        if device.offered
        else f"tainted ({', '.join(device.taints)})"
        if device.taints
        else "not offered"
    )
    return Tile("device", device.name, device.driver, parts, fault, dra=True)


def _counted(counted: CountedUsage) -> Iterator[Tile]:
    """Nobody knows which pod has which, so they are filled in order. A large number shares one tile."""
    profile = mig.profile_of(counted.resource)
    tile = Tile("device", counted.resource, counted.model or "")
    if counted.card_fraction:
        tile.kind, tile.label = "mig", profile or "MIG instance"
    elif counted.resource == names.GPU:
        tile.kind, tile.label = "card", "GPU"
    number = max(counted.total, counted.used)
    if number > MAX_CARDS:
        parts = [_part(each, (each.count or 0) / number, str(each.count)) for each in counted.holders]
        yield structs.replace(tile, label=f"{counted.total} of {tile.label}", parts=parts)
        return
    holders = [each for each in counted.holders for _ in range(each.count or 0)]
    for place in range(number):
        fault = None if place < counted.total else "the node no longer offers it"
        yield structs.replace(
            tile, parts=[_part(each, 1) for each in holders[place : place + 1]], fault=fault
        )


def _hold_any(tiles: Iterable[Tile], rooms: Iterable[HeldRoom]) -> None:
    """Room that names no card takes free ones, as it does in the count of free GPUs."""
    free = (each for each in tiles if each.kind != "device" and not (each.parts or each.fault))
    for room in rooms:
        for _, tile in zip(range(math.ceil(room.gpus)), free, strict=False):
            tile.parts = [_held(room, 1)]
