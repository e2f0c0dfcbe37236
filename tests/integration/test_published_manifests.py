"""Every published manifest is scheduled, converted into what the API server accepts, or refused.

Only the controllers of Kubernetes itself run here, so the test makes the Jobs and pods of the other kinds.
"""

from berth.api import names
from berth.cluster.installed import CRDS
from berth.cluster.raw import dig
from berth.convert.conversion import convert
from berth.convert.source import Options
from berth.jobs.registry import ADAPTERS
from berth.manifests import read_manifests
from berth.manifests.templates import pod_templates, without_nulls
from berth.validate.verdict import validate
from tests.support.conversions import a_task, a_volcano_job, reading
from tests.support.jobs import QueuedJob
from tests.support.manifests import a_node, a_queue
from tests.support.versions import published_crd

# What the published ones don't show of a Volcano Job.
POLICIES = [{"exitCode": 3, "action": "RestartTask"}, {"event": "*", "action": "RestartJob"}]
EVERY_FEATURE = a_volcano_job(
    a_task("master"),
    a_task("worker", 2, policies=POLICIES),
    a_task("report", restart="OnFailure", dependsOn={"name": ["master"]}),
    plugins={"pytorch": [], "env": []},
    queue="research",
    ttlSecondsAfterFinished=60,
)


def install_crds(kube, shared_data, objects):
    used = {each["kind"] for each in objects}
    kinds = [each.kind for each in ADAPTERS.values() if each.kind.crd_name and each.kind.kind in used]
    kube.plane.install_crds([published_crd(shared_data, kind) for kind in kinds])
    return kinds


def is_served(manifest):
    group = manifest["apiVersion"].rpartition("/")[0]
    return (
        "." not in group
        or group in ("networking.k8s.io", "scheduling.k8s.io", names.GROUP)
        or manifest["kind"] in ADAPTERS
    )


def create(kube, manifest, namespace):
    """With the scheduler named, which is all that a manifest in Berth's terms still needs."""
    manifest = without_nulls(manifest)
    manifest["metadata"].pop("namespace", None)
    for _, template in pod_templates(manifest):
        template["spec"].setdefault("schedulerName", names.SCHEDULER)
    path = kube.call(kube.api.path_of(manifest["apiVersion"], manifest["kind"], None, namespace))
    kube.call(kube.api.create(path, manifest, {"dryRun": "All", "fieldValidation": "Strict"}))
    return kube.create(manifest, namespace=namespace)


def start_pods(kube, stored):
    """Does what the kind's controller would, and returns how many pods there are to be."""
    kind, name, namespace = stored["kind"], stored["metadata"]["name"], stored["metadata"].get("namespace")
    if kind not in ADAPTERS:
        return dig(stored, "spec", "replicas", default=1) if pod_templates(stored) else 0
    if dig(stored, "metadata", "labels", names.QUEUE):
        stored = QueuedJob(kube, stored).wait_released()
    stages = ADAPTERS[kind].stages(stored, None)
    if kind == "JobSet":
        for replicated in stored["spec"]["replicatedJobs"]:
            for index in range(replicated["replicas"]):
                job = {"apiVersion": "batch/v1", "kind": "Job", "spec": replicated["template"]["spec"]}
                job["spec"]["template"]["spec"].setdefault("restartPolicy", "OnFailure")
                create(kube, job | {"metadata": {"name": f"{name}-{replicated['name']}-{index}"}}, namespace)
    elif kind != "Job":
        for stage in stages:
            for index in range(stage.count):
                metadata = stage.template.get("metadata", {}) | {"name": f"{name}-{stage.name}-{index}"}
                pod = {
                    "apiVersion": "v1",
                    "kind": "Pod",
                    "metadata": metadata,
                    "spec": stage.template["spec"],
                }
                kube.create(pod, namespace=namespace)
    return sum(stage.count for stage in stages)


def test_each_is_scheduled_or_accepted(kube, shared_data):
    files = sorted((shared_data / "manifests").glob("*.yaml"))
    readings = {file.stem: read_manifests([file]) for file in files} | {"features": reading(EVERY_FEATURE)}
    conversions = {name: convert(each, Options()) for name, each in readings.items()}
    installed = install_crds(
        kube, shared_data, [each for one in conversions.values() for each in one.objects]
    )
    nodes = (a_node(f"n{number}", cards=["32Gi"] * 8, cpu=64, memory="256Gi") for number in range(4))
    kube.create(*nodes, a_queue("research"))
    expected, unserved = {}, []
    try:
        for name, conversion in conversions.items():
            assert conversion.objects or conversion.problems, name
            assert all(
                each.line and each.field and each.cause for each in conversion.problems + conversion.dropped
            )
            assert validate(reading(*conversion.objects)).problems == []
            namespace = kube.new_namespace(f"{kube.namespace}-{name}")
            unserved += [each["kind"] for each in conversion.objects if not is_served(each)]
            stored = [create(kube, each, namespace) for each in conversion.objects if is_served(each)]
            expected[namespace] = sum(start_pods(kube, each) for each in stored)

        def running():
            pods = [
                each for each in kube.list("Pod", all_namespaces=True) if each["status"]["phase"] == "Running"
            ]
            return {space: sum(each["metadata"]["namespace"] == space for each in pods) for space in expected}

        kube.wait(lambda: running() == expected, f"these pods to run: {expected}")
    finally:
        for kind in installed:
            kube.call(kube.api.delete(f"{CRDS}/{kind.crd_name}", missing_ok=True))
    assert [name for name, conversion in conversions.items() if conversion.problems] == []
    # It passes through with its scheduler changed, and its CRD is not at hand.
    assert unserved == ["SparkApplication"]
    assert sum(map(bool, expected.values())) >= 14
