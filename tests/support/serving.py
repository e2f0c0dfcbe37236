"""Workloads whose pods exist while they wait."""

import hashlib

from berth.api import names
from tests.support.manifests import a_pod

LWS = "leaderworkerset.sigs.k8s.io"
EXCLUSIVE = f"{LWS}/exclusive-topology"
SUBGROUP_EXCLUSIVE = f"{LWS}/subgroup-exclusive-topology"


def queued(manifest, queue):
    metadata = manifest["metadata"]
    labels = metadata.get("labels", {}) | ({names.QUEUE: queue} if queue else {})
    return manifest | {"metadata": metadata | {"labels": labels}}


def on_hold(manifest, value="true"):
    return manifest | {"metadata": manifest["metadata"] | {"annotations": {names.HOLD: value}}}


def a_template(**asks):
    return {"spec": a_pod("", **asks)["spec"]}


def an_lws(name, replicas, size, *, queue=None, leader=None, annotations=None, group=None, spec=None, **asks):
    both = {"size": size, "workerTemplate": a_template(**asks)} | (group or {})
    if leader is not None:
        both["leaderTemplate"] = a_template(**leader)
    manifest = {
        "apiVersion": "leaderworkerset.x-k8s.io/v1",
        "kind": "LeaderWorkerSet",
        "metadata": {"name": name, "annotations": annotations or {}},
        "spec": {"replicas": replicas, "leaderWorkerTemplate": both} | (spec or {}),
    }
    return queued(manifest, queue)


def lws_pod(lws, replica, index, revision, domain=None):
    """As LeaderWorkerSet's controller and webhook make it. It shares no code with Berth's foresight."""
    metadata, both = lws["metadata"], lws["spec"]["leaderWorkerTemplate"]
    leader, size = f"{metadata['name']}-{replica}", both["size"]
    spec = dict((both.get("leaderTemplate") if index == 0 else None) or both["workerTemplate"])["spec"]
    labels = {
        f"{LWS}/name": metadata["name"],
        f"{LWS}/group-index": str(replica),
        f"{LWS}/worker-index": str(index),
        f"{LWS}/group-key": hashlib.sha1(f"{metadata['namespace']}/{leader}".encode()).hexdigest(),
        f"{LWS}/template-revision-hash": revision,
    }
    if topology := metadata.get("annotations", {}).get(EXCLUSIVE):
        key, own = f"{LWS}/group-key", [labels[f"{LWS}/group-key"]]
        sides = {
            "podAffinity": [{"key": key, "operator": "In", "values": own}],
            "podAntiAffinity": [
                {"key": key, "operator": "Exists"},
                {"key": key, "operator": "NotIn", "values": own},
            ],
        }
        terms = {
            side: [{"labelSelector": {"matchExpressions": each}, "topologyKey": topology}]
            for side, each in sides.items()
        }
        affinity = {
            side: {"requiredDuringSchedulingIgnoredDuringExecution": each} for side, each in terms.items()
        }
        spec = spec | ({"nodeSelector": {topology: domain}} if index else {"affinity": affinity})
    name = f"{leader}-{index}" if index else leader
    return {
        "metadata": {"name": name, "labels": labels, "annotations": {f"{LWS}/size": str(size)}},
        "spec": spec,
    }
