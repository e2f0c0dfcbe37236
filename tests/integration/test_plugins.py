"""Berth's model of the API server's admission plugins, against the pods that it really makes."""

import random
from collections import Counter

import msgspec
import pytest

from berth.api import names
from berth.cluster.client import ApiError
from berth.cluster.objects import PodObject, PodSpec
from berth.cluster.plugins import chain, enabled
from berth.cluster.plugins.resource_quotas import charge_of
from berth.cluster.pods import read_pod
from berth.cluster.priorities import PriorityClassObject, read_priority_class
from berth.cluster.raw import key_in, name_of
from berth.errors import InvalidField
from berth.sandbox.cluster import run_sandbox
from tests.support.jobs import a_queued_job, submit
from tests.support.kube import Kube, SharedOperator
from tests.support.manifests import a_class, a_container, a_node, a_pod, a_queue
from tests.support.plugins import a_limit_range, a_resource_quota, a_runtime_class, a_service_account

GPUS = f"requests.{names.GPU}"
TAINT = {"key": names.GPU, "value": "present", "effect": "NoSchedule"}


def create_quotas(kube, *quotas):
    kube.create(*quotas)

    def counted():
        return all("used" in each["status"] for each in kube.list("ResourceQuota"))

    kube.wait(counted, "the quotas' controller")


def model_of(kube):
    plugins = chain.Plugins()
    plugins.set_enabled(kube.call(enabled.enabled_plugins(kube.api)))
    for kind in chain.KINDS:
        for each in kube.call(kube.api.list(kind.path())):
            plugins.set_object(kind, key_in(each), each)
    for each in kube.call(kube.api.list("/apis/scheduling.k8s.io/v1/priorityclasses")):
        plugins.set_priority_class(
            name_of(each), read_priority_class(msgspec.convert(each, PriorityClassObject))
        )
    return plugins


def placed_by(spec):
    pod = read_pod(PodObject(spec=msgspec.convert(spec, PodSpec)))
    # Those for nodes that fail are another plugin's, and Berth places nothing there.
    tolerations = {each for each in pod.shape.tolerations if each.effect != "NoExecute"}
    return pod.shape.requests, pod.shape.node_selector, tolerations, pod.priority, pod.preempts


def foreseen(kube, plugins, pod):
    try:
        spec = plugins.admit(pod["spec"], kube.namespace, set())
        for quota in plugins.quotas(kube.namespace).values():
            quota.check_room(charge_of(msgspec.convert(spec, PodSpec), spec))
    except InvalidField:
        return None
    return placed_by(spec)


def made(kube, pod):
    try:
        return placed_by(kube.call(kube.api.create(kube.path("Pod"), pod, {"dryRun": "All"}))["spec"])
    except ApiError as error:
        assert error.status in (403, 422), error
        return None


def some_pod(rng):
    def resources():
        sides = {"requests": {}, "limits": {}}
        for resource, sizes in (("cpu", ("50m", "500m", "1", "3")), ("memory", ("64Mi", "1Gi", "3Gi"))):
            for side, at in zip(sides, sorted(rng.choices(range(len(sizes)), k=2)), strict=True):
                if rng.random() < 0.4:
                    sides[side][resource] = sizes[at]
        sides["limits"] |= {"example.com/fpga": "1"} if rng.random() < 0.2 else {}
        return sides

    def container(name, **fields):
        return a_container(name, **fields) | {"resources": resources()}

    term = {"topologyKey": "zone", "labelSelector": {}, "namespaceSelector": {}}
    choices = {
        "priorityClassName": ["high", "high", "usual", "absent"],
        "runtimeClassName": ["boxed", "boxed", "boxed", "absent"],
        "serviceAccountName": ["trainer", "trainer", "default", "absent"],
        "nodeSelector": [{"box": "yes"}, {"box": "no"}, {"zone": "a"}],
        "activeDeadlineSeconds": [60],
        "affinity": [{"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}],
        "initContainers": [[container("first")], [container("beside", sidecar=True)]],
    }
    spec = {field: rng.choice(values) for field, values in choices.items() if rng.random() < 0.25}
    spec |= {"priority": rng.choice([5, 100])} if rng.random() < 0.05 else {}
    containers = [container(f"c{n}") for n in range(rng.choice([1, 1, 2]))]
    return a_pod("probe", scheduler="nobody", containers=containers, **spec)


NAMESPACES = {
    "defaults": [
        a_limit_range(
            "sizes",
            {"default": {"cpu": "1"}, "defaultRequest": {"cpu": "500m"}, "min": {"cpu": "100m"}},
            {"type": "Pod", "max": {"cpu": "3"}},
        ),
        a_limit_range("memory", {"max": {"memory": "2Gi"}, "maxLimitRequestRatio": {"memory": "4"}}),
        a_resource_quota("all", {"limits.cpu": "2100m", "requests.memory": "4Gi", "services": 0}),
    ],
    "scopes": [
        a_resource_quota("high", {"requests.example.com/fpga": 0}, ("PriorityClass", "In", "high")),
        a_resource_quota("usual", {"requests.example.com/fpga": 1}, ("PriorityClass", "NotIn", "high")),
        a_resource_quota("short", {"cpu": 1}, scopes=["Terminating"]),
        a_resource_quota("idle", {"pods": 0}, scopes=["BestEffort", "NotTerminating"]),
        a_resource_quota("far", {"count/pods": 0}, ("CrossNamespacePodAffinity", "Exists")),
    ],
}


def compare(kube, objects):
    boxed = a_runtime_class(
        "boxed",
        {"cpu": "250m"},
        nodeSelector={"box": "yes"},
        tolerations=[{"key": "box", "operator": "Exists"}],
    )
    usual = a_class("usual", 5) | {"globalDefault": True, "preemptionPolicy": "Never"}
    create_quotas(kube, boxed, usual, a_class("high", 100), a_service_account("trainer"), *objects)
    plugins, rng, outcomes = model_of(kube), random.Random(1), Counter()
    for _ in range(150):
        pod = some_pod(rng)
        # The API server takes a second or two to give up on an account.
        if pod["spec"].get("serviceAccountName") == "absent" and outcomes["absent"]:
            continue
        real = made(kube, pod)
        assert foreseen(kube, plugins, pod) == real, pod["spec"]
        outcomes.update([bool(real), pod["spec"].get("serviceAccountName")])
    assert min(outcomes[True], outcomes[False]) > 20


@pytest.mark.parametrize("name", NAMESPACES)
def test_pods_are_made_and_refused_as_foreseen(bare_kube, name):
    compare(bare_kube, NAMESPACES[name])


def test_a_cluster_with_other_plugins(tmp_path):
    flags = [
        "--enable-admission-plugins=ExtendedResourceToleration",
        "--disable-admission-plugins=ServiceAccount",
    ]
    with run_sandbox(tmp_path, operator=False, api_server_flags=flags) as sandbox:
        kube = Kube(sandbox.plane, SharedOperator(sandbox.operator))
        kube.operator.start()
        kube.create(a_node("n1", cards=["16Gi"] * 2), a_queue("q"))
        kube.patch("Node", "n1", {"spec": {"taints": [TAINT]}})

        submit(kube, a_queued_job("job", "q", gpus=1, serviceAccountName="absent")).wait_running(1)
        compare(kube, NAMESPACES["scopes"])


def test_a_job_waits_for_what_its_pods_need_and_goes_on_by_itself(kube):
    kube.create(a_node("n1", gpus=2), a_queue("q"))
    kube.patch("Node", "n1", {"spec": {"taints": [TAINT]}})
    job = submit(kube, a_queued_job("job", "q", gpus=1, serviceAccountName="trainer", runtimeClassName="gpu"))

    job.wait_event("Refused", "ServiceAccount trainer doesn't exist")
    assert (
        "ServiceAccount trainer doesn't exist"
        in kube.berth("why", "job/job", "-n", kube.namespace, check=False).stdout
    )
    kube.create(a_service_account("trainer"))
    job.wait_waiting(containing="RuntimeClass gpu doesn't exist")
    kube.create(a_runtime_class("gpu"))
    job.wait_waiting("TooLarge", "taint")
    kube.create(a_limit_range("huge", {"default": {"cpu": "9999"}}))
    kube.patch("RuntimeClass", "gpu", {"scheduling": {"tolerations": [TAINT]}})
    job.wait_waiting("TooLarge", "cpu")
    kube.delete("LimitRange", "huge")

    job.wait_running(1)


def test_jobs_take_turns_in_a_resource_quota(kube):
    kube.create(a_node("n1", gpus=8), a_queue("q", paused=True, whenBlocked="Block"))
    create_quotas(kube, a_resource_quota("cap", {GPUS: 3}))
    first, second = (submit(kube, a_queued_job(name, "q", 2, gpus=1)) for name in ("first", "second"))
    other = submit(kube, a_queued_job("other", "q", 6, gpus=1), kube.new_namespace())
    other.wait_waiting("Queued")

    kube.patch("JobQueue", "q", {"spec": {"paused": False}})

    first.wait_running(2)
    other.wait_running(6)
    second.wait_event("QuotaFull", f"ResourceQuota cap allows 3 {GPUS}")
    assert "ResourceQuota cap" in kube.berth("why", "job/second", "-n", kube.namespace, check=False).stdout
    assert not second.events("Released")
    first.finish()
    second.wait_running(2)
