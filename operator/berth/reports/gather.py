"""Reading a cluster's use of accelerators, summed by the scheduler's own code."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from http import HTTPStatus

from berth.api import mig, names
from berth.api.allocation import parse_allocation
from berth.api.gpu_models import is_instance
from berth.api.kinds import POD_GROUP
from berth.api.text import timestamp
from berth.cluster.client import Api, Json, suppress_status
from berth.cluster.nodes import read_node
from berth.cluster.objects import NodeObject, PodObject
from berth.cluster.pods import read_pod
from berth.cluster.served import served_names
from berth.cluster.watch import list_all
from berth.errors import InvalidField
from berth.placement.agents.outages import why_not_serving
from berth.placement.devices.faults import names_no_card
from berth.placement.model import Node, Pod, is_accelerator
from berth.placement.state.node_state import NodeState, card_charges
from berth.reports.devices import Devices
from berth.reports.free_gpus import by_model
from berth.reports.held import held_by_node
from berth.reports.usage import (
    CardUsage,
    CountedUsage,
    DeviceUsage,
    Held,
    Holder,
    Maintenance,
    NodeUsage,
    Total,
    Usage,
)

_DOWN = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
TAKING_ROOM = {"fieldSelector": "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"}


async def gather_usage(api: Api, now: float, namespace: str | None = None) -> Usage:
    """`namespace` limits which holders are named, and nothing else."""
    reader = _Reader(now, namespace, await served_names(api))
    nodes = (await list_all(api, "/api/v1/nodes", NodeObject, read_node)).items
    states = {node.name: NodeState(node.name, row) for row, node in enumerate(nodes)}
    pods = (await list_all(api, "/api/v1/pods", PodObject, reader.pod, TAKING_ROOM)).items
    await reader.devices.read(api, nodes, pods)
    for pod in pods:
        if pod.node in states:
            states[pod.node].add(pod)
    usages = [reader.node(node, states[node.name]) for node in sorted(nodes, key=lambda node: node.name)]
    held = held_by_node(await _groups(api, reader.devices.notes), namespace)
    for each in usages:
        each.held = held.get(each.name, [])
    shared = list(reader.devices.shared())
    totals, gaps = _totals(usages, shared), reader.devices.notes
    gpus_held = round(sum(room.gpus for each in usages for room in each.held), 3)
    models = by_model(usages)
    return Usage(usages, totals, shared_devices=shared, gaps=gaps, gpus_held=gpus_held, models=models)


async def _groups(api: Api, gaps: list[str]) -> list[Json]:
    with suppress_status(HTTPStatus.FORBIDDEN):
        with suppress_status(HTTPStatus.NOT_FOUND):
            return await api.list(POD_GROUP.path())
        return []
    gaps.append("You may not list PodGroups, so room that is held for pods to come looks free.")
    return []


class _Reader:
    """Keeps, by pod uid, what a report needs and the core's Pod doesn't."""

    def __init__(self, now: float, namespace: str | None, served: Collection[str]) -> None:
        self._now = now
        self._namespace = namespace
        self._served = served
        self._schedulers: dict[str, str] = {}
        self._faults: dict[str, str] = {}
        self.devices = Devices(lambda held, pod, claim: self._name(held, pod, claim=claim or None))

    def pod(self, raw: PodObject) -> Pod:
        pod = read_pod(raw, self._served)
        self._schedulers[pod.uid] = raw.spec.scheduler_name
        if pod.ours and pod.allocation is None and names.ALLOCATION in raw.metadata.annotations:
            try:
                parse_allocation(raw.metadata.annotations[names.ALLOCATION])
            except InvalidField as error:
                self._faults[pod.uid] = str(error)
        return pod

    def node(self, node: Node, state: NodeState) -> NodeUsage:
        state.set_node(node)
        agents = [pod.agent for pod in state.pods.values() if pod.agent]
        not_serving = why_not_serving(node, agents)
        return NodeUsage(
            name=node.name,
            cordoned=node.cordoned,
            pods=len(state.pods),
            cards=list(self._cards(state)),
            counted=list(self._counted(node, state)),
            dra_cards=list(self.devices.cards_on(node.name)),
            devices=list(self.devices.others_on(node.name)),
            problems=list(self._problems(node, state, not_serving)),
            not_serving=not_serving or None,
            down=any(taint.key in _DOWN for taint in node.taints),
            maintenance=_maintenance(node, self._now),
            compute_enforced=bool(node.inventory and node.inventory.mps),
        )

    def _cards(self, state: NodeState) -> Iterator[CardUsage]:
        charges = [(pod, card_charges(pod)) for pod in state.pods.values()]
        for room in state.cards():
            card = room.card
            memory, percent = state.card_memory.get(card.uuid, 0), state.card_percent.get(card.uuid, 0)
            # The core keeps such a card for a pod whose cards are not on record.
            set_aside = card.healthy and not (card.mig or card.held_by or memory or room.idle)
            if card.held_by or set_aside:
                memory, percent = memory + card.memory_mib, percent + 100
            usage = CardUsage(
                index=card.index,
                uuid=card.uuid,
                model=card.model,
                memory_mib=card.memory_mib,
                used_memory_mib=memory,
                used_percent=percent,
                healthy=card.healthy,
                mig=card.mig,
                held_by=card.held_by,
                set_aside=set_aside,
                fault=card.fault,
            )
            for pod, charge in charges:
                if card.uuid in charge:
                    self._name(usage, pod, *charge[card.uuid])
                elif pod.uid == card.held_by:
                    self._name(usage, pod, card.memory_mib, 100)
            yield usage

    def _counted(self, node: Node, state: NodeState) -> Iterator[CountedUsage]:
        for resource in sorted(
            filter(
                is_accelerator, {*node.allocatable, *state.used}.difference(self.devices.mapped_on(node.name))
            )
        ):
            total = node.allocatable.get(resource, 0)
            used = total - state.free(resource)
            if not (total or used) or (resource == names.GPU and node.cards):
                continue
            usage = CountedUsage(resource=resource, model=_model(node, resource), total=total, used=used)
            if profile := mig.profile_of(resource):
                usage.card_fraction = mig.thousandths(usage.model or "", profile) / 1000
            elif resource == names.GPU and is_instance(node.gpu_model):
                usage.card_fraction = mig.part_of_card(node.gpu_model) / 1000
            for pod in state.pods.values():
                if count := pod.shape.requests.get(resource):
                    self._name(usage, pod, count=count)
            yield usage

    def _problems(self, node: Node, state: NodeState, not_serving: str) -> Iterator[str]:
        if not_serving:
            yield f"its agent isn't serving: {not_serving}"
        if unknown := self.devices.unknown_cards(node):
            yield names_no_card(unknown)
        if node.bad_maintenance:
            yield node.bad_maintenance
        if problem := state.gpu_problem():
            yield f"takes no GPU work: {problem}"
        yield from self.devices.problems_on(node.name)
        known = {card.uuid for card in node.cards}
        located = {card.held_by for card in node.cards}
        for pod in state.pods.values():
            who = f"pod {pod.key}" if self._is_named(pod) else "a pod elsewhere"
            if pod.uid in self._faults:
                yield f"{who}: {self._faults[pod.uid]}"
            elif missing := sorted(card_charges(pod).keys() - known):
                yield f"{who} holds {', '.join(missing)}, which the node doesn't report"
            elif known and pod.uid in state.unlocated and pod.uid not in located:
                yield f"{who} ({self._schedulers[pod.uid]}) uses GPUs, and which ones is not on record"

    def _is_named(self, pod: Pod) -> bool:
        return not self._namespace or pod.namespace == self._namespace

    def _name(
        self,
        held: Held,
        pod: Pod,
        memory_mib: int | None = None,
        percent: int | None = None,
        count: int | None = None,
        claim: str | None = None,
    ) -> None:
        if self._is_named(pod):
            name, scheduler = None if pod.holds_claim else pod.name, self._schedulers.get(pod.uid)
            held.holders.append(Holder(pod.namespace, name, scheduler, memory_mib, percent, count, claim))
        else:
            held.unnamed_holders += 1


def _maintenance(node: Node, now: float) -> Maintenance | None:
    window = node.maintenance
    if window is None or window.end <= now:
        return None
    return Maintenance(timestamp(window.start), timestamp(window.end), window.start <= now)


def _model(node: Node, resource: str) -> str | None:
    if resource == names.GPU:
        return node.gpu_model or None
    if mig.profile_of(resource):
        return node.mig_model or None
    return None if "gpu" in resource or "nvidia" in resource else node.labels.get(names.FPGA_MODEL)


def _totals(nodes: list[NodeUsage], shared: list[DeviceUsage]) -> dict[str, Total]:
    totals: defaultdict[str, Total] = defaultdict(Total)
    for node in nodes:
        # A card in MIG mode is counted through its instances.
        for card in (card for card in node.cards if not card.mig):
            totals[names.GPU].total += 1
            totals[names.GPU].used += card.fullness
            totals[names.GPU].unhealthy += not card.healthy
        for each in node.dra_cards:
            totals[names.GPU].total += 1
            totals[names.GPU].used += each.used
            totals[names.GPU].unhealthy += bool(each.fault)
        for devices in node.counted:
            if devices.resource != names.GPU or devices.card_fraction is None:
                totals[devices.resource].total += devices.total
                totals[devices.resource].used += devices.used
        if instances := [(each, each.card_fraction) for each in node.counted if each.card_fraction]:
            totals[names.GPU].total += math.ceil(round(sum(each.total * part for each, part in instances), 3))
            totals[names.GPU].used += sum(each.used * part for each, part in instances)
    for device in (*shared, *(each for node in nodes for each in node.devices)):
        totals[device.driver].total += 1
        totals[device.driver].used += device.used
    for total in totals.values():
        total.used = round(total.used, 3)
    return dict(sorted(totals.items()))
