"""Builders of manifests, as plain dicts that suit both the API server and unit tests."""

import copy

from berth.api import names
from berth.api.text import timestamp
from berth.sandbox import nodes

IMAGE = "example.com/workload:1"


def a_node(name, *, cards=None, gpus=0, model="V100", unhealthy=(), **node):
    """`cards` makes a managed node and `gpus` a counted one. The rest is as for `nodes.plain_node`."""
    if cards is not None:
        return nodes.managed_node(name, cards, model=model, unhealthy=unhealthy, **node)
    if gpus:
        return nodes.counted_gpu_node(name, gpus, model=model, **node)
    return nodes.plain_node(name, **node)


def in_maintenance(node, start, duration):
    annotations = node["metadata"].get("annotations", {}) | {
        names.MAINTENANCE: f"{timestamp(start)}/{duration}"
    }
    return node | {"metadata": node["metadata"] | {"annotations": annotations}}


def a_container(
    name="main",
    *,
    cpu=None,
    memory=None,
    gpus=0,
    gpu_memory=None,
    gpu_percent=None,
    resources=None,
    slot=True,
    sidecar=False,
    **fields,
):
    shares = gpu_memory is not None or gpu_percent is not None
    asked = {
        "cpu": cpu,
        "memory": memory,
        names.GPU: gpus or None,
        names.GPU_MEMORY: gpu_memory,
        names.GPU_PERCENT: gpu_percent,
        names.GPU_SHARE: 1 if shares and slot else None,
        **(resources or {}),
    }
    amounts = {resource: str(amount) for resource, amount in asked.items() if amount is not None}
    container = {"name": name, "image": IMAGE, "resources": {"requests": amounts, "limits": dict(amounts)}}
    if sidecar:
        container["restartPolicy"] = "Always"
    return container | fields


def a_pod(
    name,
    *,
    namespace=None,
    cpu=None,
    memory=None,
    gpus=0,
    gpu_memory=None,
    gpu_percent=None,
    resources=None,
    slot=True,
    containers=None,
    init_containers=None,
    group=None,
    role=None,
    claim=None,
    labels=None,
    annotations=None,
    scheduler=names.SCHEDULER,
    node=None,
    **spec,
):
    containers = copy.deepcopy(containers) or [
        a_container(
            cpu=cpu,
            memory=memory,
            gpus=gpus,
            gpu_memory=gpu_memory,
            gpu_percent=gpu_percent,
            resources=resources,
            slot=slot,
        )
    ]
    if claim and slot:
        for side in ("requests", "limits"):
            containers[0].setdefault("resources", {}).setdefault(side, {})[names.GPU_SHARE] = "1"
    marks = _present({names.POD_GROUP: group, names.ROLE: role, names.GPU_CLAIM: claim})
    ours = {
        "schedulerName": scheduler,
        "nodeName": node,
        "initContainers": init_containers,
        "containers": containers,
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": _metadata(name, namespace, marks | (labels or {}), annotations),
        "spec": _present(ours) | spec,
    }


def a_group(name, min_member, **spec):
    return _berth_object("PodGroup", name, minMember=min_member, **spec)


def a_claim(name, **spec):
    return _berth_object("GPUShareClaim", name, **spec)


def a_quota(name, **spec):
    return _berth_object("ElasticQuota", name, **spec)


def a_queue(name, **spec):
    return _berth_object("JobQueue", name, **spec)


def a_policy(name, **spec):
    return _berth_object("ResourcePolicy", name, **spec)


def a_class(name, value):
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return kind | {"metadata": {"name": name}, "value": value}


def a_budget(allowed):
    """For the pods with `app: web`."""
    return {
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "web"},
        "spec": {"selector": {"matchLabels": {"app": "web"}}},
        "status": {"observedGeneration": 1, "disruptionsAllowed": allowed},
    }


def a_deployment(name, replicas, pod):
    """Its pods carry `app: NAME`, unless `pod` has an `app` label of its own."""
    template = _template(pod)
    app = template["metadata"]["labels"].setdefault("app", name)
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": _metadata(name, pod["metadata"].get("namespace")),
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": app}}, "template": template},
    }


def a_job(name, pod, *, labels=None, annotations=None, **spec):
    template = _template(pod)
    template["spec"].setdefault("restartPolicy", "Never")
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": _metadata(name, pod["metadata"].get("namespace"), labels, annotations),
        "spec": {"template": template, **spec},
    }


def _berth_object(kind, name, /, *, namespace=None, **spec):
    return {
        "apiVersion": names.API_VERSION,
        "kind": kind,
        "metadata": _metadata(name, namespace),
        "spec": spec,
    }


def _template(pod):
    metadata = {key: dict(pod["metadata"].get(key, {})) for key in ("labels", "annotations")}
    return {"metadata": metadata, "spec": copy.deepcopy(pod["spec"])}


def _metadata(name, namespace, labels=None, annotations=None):
    return _present(
        {
            "name": name,
            "namespace": namespace,
            "labels": dict(labels or {}),
            "annotations": dict(annotations or {}),
        }
    )


def _present(fields):
    return {key: value for key, value in fields.items() if value is not None}
