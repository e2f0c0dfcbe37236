"""Replay an openb trace through a real API server and `berth run`, then audit the outcome.

python -m benchmarks.replay_openb NODES.csv PODS.csv [--kill-halfway] [--limit PODS]
"""

import argparse
import asyncio
import math
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.progress import Progress, WatchedPod, create_all
from benchmarks.report import exit_with
from berth.api import names
from berth.cluster.client import Api, Json, Target, connect
from berth.cluster.watch import list_and_watch
from berth.errors import BerthError
from berth.sandbox import nodes as simulated
from berth.sandbox.cluster import Sandbox, run_sandbox
from berth.simulate.openb import WHOLE_CARD, TraceNode, TracePod, read_nodes, read_pods
from tests.support import auditor

NODES = "/api/v1/nodes"
PODS = "/api/v1/namespaces/default/pods"
# The trace gives no card sizes. Its shares are percentages, so any size serves.
CARD_MEMORY = "16Gi"
REQUIRED_PERCENT = 90
QUIET_SECONDS = 2.0
STALL_SECONDS = 120.0


def node_manifest(node: TraceNode) -> Json:
    cpu, memory = f"{node.cpu_milli}m", f"{node.memory_mib}Mi"
    if not node.gpus:
        return simulated.plain_node(node.name, cpu=cpu, memory=memory)
    return simulated.managed_node(
        node.name, [CARD_MEMORY] * node.gpus, model=node.model, cpu=cpu, memory=memory
    )


def pod_manifest(pod: TracePod) -> Json:
    asked = {"cpu": f"{pod.cpu_milli}m", "memory": f"{pod.memory_mib}Mi"}
    annotations = {names.GPU_MODELS: ",".join(pod.models)} if pod.models else {}
    if pod.gpu_milli == WHOLE_CARD:
        asked[names.GPU] = str(pod.gpus)
    elif pod.gpus:
        asked |= {names.GPU_PERCENT: str(pod.gpus * math.ceil(pod.gpu_milli / 10)), names.GPU_SHARE: "1"}
        annotations[names.GPU_COUNT] = str(pod.gpus)
    container = {"name": "main", "image": "example.com/trace:1", "resources": {"limits": asked}}
    return {
        "metadata": {"name": pod.name, "annotations": annotations},
        "spec": {"schedulerName": names.SCHEDULER, "containers": [container]},
    }


async def schedule(sandbox: Sandbox, api: Api, total: int, *, kill_halfway: bool) -> Progress:
    """Run the operator until every pod has its answer."""
    progress = Progress()
    watch = asyncio.create_task(list_and_watch(api, PODS, WatchedPod, progress))

    async def run_until(done: Callable[[], bool]) -> None:
        await asyncio.to_thread(sandbox.operator.start, admit=False)
        while not done():
            sandbox.check()
            if watch.done():
                watch.result()
            if progress.quiet_for() > STALL_SECONDS:
                raise BerthError(f"stalled with {total - len(progress.answered)} pods unanswered")
            await asyncio.sleep(0.02)

    try:
        if kill_halfway:
            await run_until(lambda: len(progress.answered) >= total // 2)
            sandbox.operator.kill()
            print(f"Killed     the operator with {len(progress.bound_at):,} pods bound", flush=True)
        await run_until(lambda: len(progress.answered) == total and progress.quiet_for() > QUIET_SECONDS)
    finally:
        watch.cancel()
    return progress


async def replay(
    sandbox: Sandbox, nodes: Sequence[TraceNode], pods: Sequence[TracePod], *, kill_halfway: bool
) -> bool:
    async with connect(Target(sandbox.plane.kubeconfig)) as api:
        # Everything exists before the operator starts, so that the rate is its own and not the creators'.
        await create_all(api, NODES, map(node_manifest, nodes))
        await create_all(api, PODS, map(pod_manifest, pods))
        print(f"Created    {len(nodes):,} nodes and {len(pods):,} pods", flush=True)
        progress = await schedule(sandbox, api, len(pods), kill_halfway=kill_halfway)
        stored_nodes, stored_pods = await api.list(NODES), await api.list(PODS)

    findings = auditor.audit(stored_nodes, stored_pods)
    bound = {pod["metadata"]["name"] for pod in stored_pods if auditor.holds_room(pod)}
    allocated = sum(pod.total_gpu_milli for pod in pods if pod.name in bound) / WHOLE_CARD
    cards = sum(node.gpus for node in nodes)
    percent = 100 * allocated / cards if cards else 0.0
    print(f"Pods       {len(bound):,} bound, {len(pods) - len(bound):,} waiting")
    print(f"Allocated  {allocated:,.2f} of {cards:,} GPUs, {percent:.2f}% ({REQUIRED_PERCENT}% is required)")
    if seconds := progress.seconds():
        rate = len(progress.bound_at) / seconds
        print(f"Rate       {rate:.0f} pods/s, {seconds:.1f} s from the first bind to the last")
    print(f"Audit      {len(findings)} findings", *findings[:50], sep="\n  ")
    return not findings and percent >= REQUIRED_PERCENT


def nodes_for(nodes: Sequence[TraceNode], pods: Sequence[TracePod]) -> list[TraceNode]:
    """An even sample of the nodes, with about as many cards as the pods ask."""
    asked = sum(pod.total_gpu_milli for pod in pods) / WHOLE_CARD
    return list(nodes[:: max(1, math.ceil(sum(node.gpus for node in nodes) / max(asked, 1)))])


def main(arguments: Sequence[str] | None = None) -> bool:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replay_openb", description=__doc__)
    parser.add_argument("nodes", type=Path, metavar="NODES.csv")
    parser.add_argument("pods", type=Path, metavar="PODS.csv")
    parser.add_argument(
        "--kill-halfway", action="store_true", help="SIGKILL the operator, and start it again"
    )
    parser.add_argument("--limit", type=int, metavar="PODS", help="only the first pods, on as few nodes")
    options = parser.parse_args(arguments)
    if options.limit is not None and options.limit < 1:
        parser.error("--limit must be at least 1")
    nodes, pods = read_nodes(options.nodes), read_pods(options.pods)[: options.limit]
    if options.limit:
        nodes = nodes_for(nodes, pods)
    with (
        tempfile.TemporaryDirectory(prefix="berth-replay-") as directory,
        run_sandbox(Path(directory), kubelets=False, operator=False) as sandbox,
    ):
        return asyncio.run(replay(sandbox, nodes, pods, kill_halfway=options.kill_halfway))


if __name__ == "__main__":
    exit_with(main)
