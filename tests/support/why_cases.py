"""Workloads that wait, one for each kind of cause. Each wave of manifests is scheduled before the next."""

from typing import NamedTuple

from berth.api import names
from tests.support.jobs import a_queued_job
from tests.support.manifests import a_class, a_deployment, a_group, a_node, a_pod, a_policy, a_queue, a_quota
from tests.support.why import running_for


class Waiter(NamedTuple):
    subject: str
    waves: list


def fragmented(namespace):
    halves = [a_pod(f"infer-{n}", namespace=namespace, gpu_memory="28Gi") for n in range(2)]
    node = a_node("gpu-1", cards=["40Gi"] * 2, model="A100")
    return Waiter("pod/rerank", [[node, *halves], [a_pod("rerank", namespace=namespace, gpu_memory="20Gi")]])


def over_quota(namespace):
    quota = a_quota("vision", namespaces=[namespace], max={names.GPU: 8})
    nodes = [a_node(f"gpu-{n}", cards=["80Gi"] * 8, model="H100") for n in (1, 2)]
    first = a_pod("pretrain", namespace=namespace, gpus=6, annotations=running_for("2h"))
    job = a_queued_job("tune", "research", 3, pod=a_pod("", namespace=namespace, gpus=2, scheduler=None))
    return Waiter("job/tune", [[quota, a_queue("research"), *nodes, first], [job]])


def kept_out(namespace):
    """Two rules stand between it and each node."""
    tainted = a_node("a100", cards=["40Gi"], model="A100", taints=["team=speech:NoSchedule"])
    cordoned = a_node("t4", cards=["16Gi"], model="T4") | {"spec": {"unschedulable": True}}
    pod = a_pod("", namespace=namespace, gpus=1, annotations={names.GPU_MODELS: "H100"})
    return Waiter("deployment/serve", [[tainted, cordoned], [a_deployment("serve", 1, pod)]])


def outranked(namespace):
    full = [a_node("gpu", gpus=1), a_class("urgent", 1000), a_pod("holder", namespace=namespace, gpus=1)]
    return Waiter("pod/late", [full, [a_pod("late", namespace=namespace, gpus=1)]])


def gang_too_large(namespace):
    members = [a_pod(f"worker-{n}", namespace=namespace, gpus=2, group="train") for n in range(3)]
    return Waiter(
        "podgroup/train", [[a_node("gpu", gpus=4)], [a_group("train", 3, namespace=namespace), *members]]
    )


def no_one_model(namespace):
    nodes = [a_node(model.lower(), gpus=2, model=model) for model in ("A100", "H100")]
    pod = a_pod("", namespace=namespace, gpus=1, scheduler=None)
    job = a_queued_job("train", "main", 3, pod=pod, annotations={names.SAME_GPU_MODEL: "true"})
    return Waiter("job/train", [[*nodes, a_queue("main")], [job]])


def paused(namespace):
    job = a_queued_job("tune", "night", pod=a_pod("", namespace=namespace, gpus=1, scheduler=None))
    return Waiter("job/tune", [[a_node("gpu", gpus=1), a_queue("night", paused=True)], [job]])


def tier_full(namespace):
    tiers = [{"name": "reserved", "type": "ecs", "maxPods": 1}]
    policy = a_policy("web", namespace=namespace, selector={"matchLabels": {"app": "web"}}, tiers=tiers)
    pods = [a_pod(f"web-{n}", namespace=namespace, labels={"app": "web"}) for n in range(2)]
    return Waiter("pod/web-1", [[a_node("cpu"), policy], pods[:1], pods[1:]])


WAITERS = (fragmented, over_quota, kept_out, outranked, gang_too_large, no_one_model, paused, tier_full)
