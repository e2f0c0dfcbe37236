"""DaemonSets. Their pods can go to one node only, so they are placed whichever scheduler they name."""

import msgspec
import numpy as np

from berth.cluster.objects import PodObject, PodSpec
from berth.cluster.pods import read_pod
from berth.cluster.raw import Json, daemon_node, dig, has_ended, is_leaving
from berth.placement.model import Node
from berth.placement.model.constraints import LabelSelector, Toleration
from berth.placement.rules.node_affinity import nodes_with, selected_nodes
from berth.placement.state.node_table import NodeTable
from berth.whatif import kinds
from berth.whatif.controllers.base import Parts, is_outdated, revision_labels, scaled
from berth.whatif.controllers.deployments import REPLACED
from berth.whatif.pods import is_ready
from berth.whatif.store import Ref, edited

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_ALWAYS_TOLERATED = [
    {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": effect}
    for effect, taints in (
        ("NoExecute", ("not-ready", "unreachable")),
        ("NoSchedule", ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")),
    )
    for name in taints
]


def follow_daemon_set(parts: Parts, workload: Json) -> None:
    template = workload["spec"]["template"]
    template = edited(
        template, "spec", tolerations=[*template["spec"].get("tolerations", ()), *_ALWAYS_TOLERATED]
    )
    spec = msgspec.convert(template["spec"], PodSpec)
    nodes = _selected(parts.operator.scheduler.cluster.nodes, spec)
    pods = {daemon_node(pod): pod for pod in parts.store.owned(workload, kinds.POD) if not has_ended(pod)}
    for name, pod in pods.items():
        if name not in nodes:
            parts.pods.stop(pod, "as its DaemonSet no longer selects the node")
    bare = [name for name, node in nodes.items() if name not in pods and _tolerates(spec.tolerations, node)]
    for name in bare:
        if not _create(parts, workload, template, name):
            return
    if not bare:
        _roll(parts, workload, [pod for name, pod in pods.items() if name in nodes])


def _roll(parts: Parts, workload: Json, pods: list[Json]) -> None:
    strategy = dig(workload, "spec", "updateStrategy", default={})
    if strategy.get("type") == "OnDelete":
        return
    most = scaled(dig(strategy, "rollingUpdate", "maxUnavailable", default=1), len(pods), up=True)
    spare = max(1, most) - sum(not is_ready(pod) for pod in pods)
    outdated = [pod for pod in pods if is_outdated(pod, workload) and not is_leaving(pod)]
    if outdated and dig(strategy, "rollingUpdate", "maxSurge") not in (None, 0, "0%"):
        parts.note(
            Ref.of(workload), "maxSurge is not modelled: each old pod stops before its successor starts"
        )
    for pod in outdated:
        if not is_ready(pod) or (spare := spare - 1) >= 0:
            parts.pods.stop(pod, REPLACED)


def _selected(nodes: NodeTable, spec: PodSpec) -> dict[str, Node]:
    rows = np.flatnonzero(nodes.present)
    rows = rows[nodes_with(nodes, LabelSelector(spec.node_selector).requirements(), rows)]
    if required := spec.affinity.node_affinity.required:
        rows = rows[selected_nodes(nodes, required, rows)]
    return {node.name: node for row in rows.tolist() if (node := nodes.at(row).node)}


def _tolerates(tolerations: tuple[Toleration, ...], node: Node) -> bool:
    blocking = (taint for taint in node.taints if taint.effect != "PreferNoSchedule")
    return all(any(each.tolerates(taint) for each in tolerations) for taint in blocking)


def _create(parts: Parts, workload: Json, template: Json, node: str) -> bool:
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    affinity = template["spec"].get("affinity", {}) | {
        "nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": [term]}}
    }
    stored = parts.pods.create_for(
        workload, edited(template, "spec", affinity=affinity), revision_labels(workload)
    )
    if stored is None:
        return False
    pod = read_pod(msgspec.convert(stored, PodObject), parts.operator.entries.around.scheduler_names)
    if not pod.ours and not pod.node:
        state = parts.operator.scheduler.cluster.nodes.states[node]
        if all(state.free(resource) >= amount for resource, amount in pod.shape.requests.items()):
            parts.pods.start(stored, node)
        else:
            parts.note(Ref.of(workload), f"its pod lacks room on {node}, and its scheduler may evict for it")
    return True
