"""Notes on cards and nodes that are out of service."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from msgspec import structs

from berth.api import names
from berth.api.maintenance import Window
from berth.api.text import LISTED, sentence
from berth.cluster.raw import Json, dig, name_of, uid_of
from berth.placement.devices.faults import faulty_cards, out_of_service
from berth.placement.model import Node, Pod
from berth.placement.scheduler import Scheduler
from berth.placement.state.cluster import Cluster

# The reasons of the Events that tell a pod about its cards.
ABOUT_CARDS = (names.OUT_OF_SERVICE, names.GPU_IDLE)


def under_pods(cluster: Cluster, pods: Iterable[Pod]) -> list[str]:
    return _few(
        f"Pod {pod.name}: its {out_of_service(card, pod.node)}."
        for pod in pods
        for card in faulty_cards(pod, cluster.nodes.states[pod.node].node)
    )


def in_windows(scheduler: Scheduler, pods: Iterable[Pod], now: float) -> list[str]:
    """For those that still run."""
    placed = filter(None, (scheduler.cluster.pods.get(pod.uid) for pod in pods))
    fates = ((pod.name, scheduler.maintenance.fate_of(pod, now)) for pod in placed)
    return _few(f"Pod {name}: {fate}." for name, fate in fates if fate)


def awaited_windows(cluster: Cluster, start: float | None) -> list[str]:
    """The nodes may be full now, and then no blocker names the window that puts off the start."""
    windows = sorted(cluster.catalog.all(Window).items())
    return _few(
        f"Its estimated start is the end of maintenance on node {name}, {window}."
        for name, window in windows
        if window.end == start
    )


def as_published(events: Iterable[Json], pods: Iterable[Json]) -> list[str]:
    """For one who may not read nodes."""
    by_uid = {uid_of(pod): name_of(pod) for pod in pods}
    return _few(
        f"Pod {by_uid[uid]} was told at {event.get('lastTimestamp')}: {event.get('message')}."
        for event in events
        if event.get("reason") in ABOUT_CARDS and (uid := dig(event, "involvedObject", "uid")) in by_uid
    )


def in_its_way(scheduler: Scheduler, pod: Pod, nodes: Iterable[Node]) -> list[str]:
    """For a pod that waits for cards. With a claim, a disabled card can be why a node isn't suitable."""
    suitable = scheduler.finder.suitable(
        structs.replace(pod, shape=replace(pod.shape, claims=()), resource_claims=())
    )
    nodes = (node for node in nodes if suitable[scheduler.cluster.nodes.states[node.name].row])
    nodes = (node for node in nodes if pod.shape.gpus or node.dra_cards)
    faults = (out_of_service(card, node.name) for node in nodes for card in node.faulty_cards)
    return _few(sentence(each) for each in faults)


def _few(notes: Iterator[str]) -> list[str]:
    found = list(notes)
    more = len(found) - LISTED
    return found[:LISTED] + [f"There are {more} more; berth top shows all cards."] * (more > 0)
