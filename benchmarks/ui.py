"""`berth ui` on a snapshot of a large cluster, in Chromium: the first view, and frames while scrolling."""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from benchmarks.report import Figure, medians, show
from benchmarks.speed.manifests import CARDS, asks, gpu_node, pod
from berth.api import names
from berth.api.allocation import Allocation, ContainerAllocation, Grant
from berth.api.inventory import parse_inventory
from berth.api.text import timestamp
from berth.cluster.client import Json
from berth.whatif import kinds
from berth.whatif.snapshot import Settings, Snapshot, snapshot_lines
from tests.support.browser import chromium, served

NODES = 5000
# Of each pod on a node: its card, and its percent of it.
_SEATS = (*((card, 100) for card in range(CARDS - 2)), (6, 50), (6, 50), (7, 25), (7, 25))
_TEAMS = 40
_FRAMES = 300
# At 60 frames a second, two screens a second.
_PIXELS_PER_FRAME = 30

# Two frames after the nodes are in the page, they have been painted.
_FIRST_VIEW = """
const look = () => document.querySelector(".node")
  ? requestAnimationFrame(() => requestAnimationFrame(() => arguments[0](performance.now())))
  : requestAnimationFrame(look);
look();
"""
_SCROLL = """
const [frames, pixels, done] = arguments, times = [];
const step = (time) => {
  times.push(time);
  scrollBy(0, pixels);
  if (times.length > frames) done(times.slice(1).map((each, n) => each - times[n]));
  else requestAnimationFrame(step);
};
requestAnimationFrame(step);
"""
_SEARCH = """
const search = document.querySelector("input[type=search]"), began = performance.now();
search.value = "team-7";
search.dispatchEvent(new Event("input"));
requestAnimationFrame(() => requestAnimationFrame(() => arguments[0](performance.now() - began)));
"""


def large_snapshot(nodes: int) -> Snapshot:
    snapshot = Snapshot(time.time(), {kind: [] for kind in kinds.KINDS}, Settings())

    def add(kind: kinds.Kind, body: Json) -> None:
        uid = f"{kind.name}-{len(snapshot.objects[kind])}"
        body["metadata"] |= {
            "uid": uid,
            "resourceVersion": "1",
            "creationTimestamp": timestamp(snapshot.taken),
        }
        snapshot.objects[kind].append(kind.pruned(body))

    for team in range(_TEAMS):
        add(kinds.NAMESPACE, {"metadata": {"name": f"team-{team}"}})
    for number in range(nodes):
        add(kinds.NODE, node := gpu_node(number))
        cards = parse_inventory(node["metadata"]["annotations"][names.INVENTORY]).gpus
        for place, (index, percent) in enumerate(_SEATS):
            resources = asks(gpus=1) if percent == 100 else asks(percent=percent)
            namespace = f"team-{(number // 3 + place // 4) % _TEAMS}"
            body = pod(
                f"work-{number}-{place}", resources, namespace=namespace, nodeName=node["metadata"]["name"]
            )
            grant = Grant.on(cards[index], cards[index].memory_mib * percent // 100, percent)
            allocation = Allocation(version=1, containers={"main": ContainerAllocation(gpus=(grant,))})
            body["metadata"]["annotations"] = {names.ALLOCATION: allocation.to_json()}
            add(kinds.POD, body | {"status": {"phase": "Running"}})
    return snapshot


def _metric(page: Any, name: str) -> float:
    """ProcessTime is the CPU time of all the page's threads, and TaskDuration that of its main one."""
    metrics = page.driver.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
    return float(next(each["value"] for each in metrics if each["name"] == name))


def _visit(page: Any, address: str, nodes: int) -> dict[str, float]:
    page.open("about:blank")
    page.driver.execute_cdp_cmd("Performance.enable", {"timeDomain": "threadTicks"})
    page.driver.get(address)
    first = page.driver.execute_async_script(_FIRST_VIEW)
    opening = _metric(page, "TaskDuration")
    page.shows(f"{nodes:,}", ".stat")
    before = _metric(page, "ProcessTime")
    frames = page.driver.execute_async_script(_SCROLL, _FRAMES, _PIXELS_PER_FRAME)
    cpu = _metric(page, "ProcessTime") - before
    page.run("scrollTo(0, document.body.scrollHeight)")
    page.shows(f"node-{nodes - 1:04}", ".node")
    page.run("scrollTo(0, 0)")
    return {
        "first": first / 1000,
        "opening": opening,
        "cpu": 1000 * cpu / _FRAMES,
        "median": median(frames),
        "slow": quantiles(frames, n=20)[-1],
        "search": page.driver.execute_async_script(_SEARCH),
    }


def measure(nodes: int, runs: int) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "snapshot.json")
        path.write_bytes(b"".join(snapshot_lines(large_snapshot(nodes))))
        began = time.monotonic()
        with served("--snapshot", path) as address:
            yield Figure("From the command until it prints its address", time.monotonic() - began, "s")
            with chromium() as page:
                found = medians([_visit(page, address, nodes) for _ in range(runs)])
    yield Figure("From opening the page until the nodes are drawn", found["first"], "s", at_most=3)
    yield Figure("Its main thread's CPU time until then", found["opening"], "s")
    yield Figure("A frame while scrolling, median", found["median"], "ms", at_most=20)
    yield Figure("A frame while scrolling, 95th percentile", found["slow"], "ms", at_most=34)
    yield Figure("The page's CPU time for a frame", found["cpu"], "ms")
    yield Figure("From a search until it is drawn", found["search"], "ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=NODES)
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    print(f"The web view, with {given.nodes:,} nodes and {given.nodes * len(_SEATS):,} pods", flush=True)
    sys.exit(not show(measure(given.nodes, given.runs)))


if __name__ == "__main__":
    main()
