"""The other job kinds, against their real CRDs. Their controllers don't run here."""

import pytest
import yaml

from berth.api import names
from berth.cluster.installed import CRDS
from berth.jobs.registry import ADAPTERS, REFERENCED
from tests.support.jobs import (
    a_child_job,
    a_crd,
    a_jax_job,
    a_jobset,
    a_queued_job,
    a_replicated_job,
    a_runtime,
    a_tf_job,
    a_train_job,
    is_suspended,
    published_job,
    submit,
)
from tests.support.manifests import a_class, a_job, a_node, a_pod, a_queue, a_quota
from tests.support.versions import published_crd

KINDS = [kind for kind in (*(each.kind for each in ADAPTERS.values()), *REFERENCED) if kind.crd_name]
# Each file's minimum, and its roles' minimums.
PUBLISHED = {
    "ack-gang-tfjob.yaml": (5, {"ps": 1, "worker": 4}),
    "jobset-resnet.yaml": (4, {}),
    "mpijob-benchmarks.yaml": (2, {"worker": 2}),
    "pytorchjob-elastic.yaml": (1, {}),
    "pytorchjob-nccl.yaml": (2, {"master": 1, "worker": 1}),
    "rayjob-volcano-queue.yaml": (3, {"head": 1, "small-group": 2}),
}


def install(plane, shared_data, *kinds):
    plane.install_crds([published_crd(shared_data, kind) for kind in kinds])


@pytest.fixture(scope="module", autouse=True)
def crds(sandbox, shared_operator, shared_data):
    """Installed under a running operator, and taken away from under it."""
    shared_operator.ensure_default()
    plane = sandbox.plane
    jax = ADAPTERS["JAXJob"].kind
    install(plane, shared_data, *(each for each in KINDS if each != jax))
    plane.install_crds([a_crd(jax)])
    yield
    for kind in KINDS:
        plane.client(plane.client.api.delete(f"{CRDS}/{kind.crd_name}", missing_ok=True))


@pytest.fixture
def roomy(kube):
    kube.create(a_node("n1", gpus=32, cpu=64, memory="256Gi"), a_queue("q", paused=True))
    return kube


def pause(kube, paused):
    kube.patch("JobQueue", "q", {"spec": {"paused": paused}})


def templates(job):
    return [stage.template for stage in ADAPTERS[job["kind"]].stages(job, None)]


def end(job, condition):
    holds = {"type": condition, "status": "True", "lastTransitionTime": "2030-01-01T00:00:00Z"}
    job.patch({"status": {"conditions": [holds]}}, "status")


def create_pods(job):
    """What the kind's controller would do on release."""
    stored = job.get()
    for stage in ADAPTERS[job.kind].stages(stored, None):
        for number in range(stage.count):
            metadata = stage.template["metadata"] | {"name": f"{job.name}-{stage.name}-{number}"}
            job.kube.create({"apiVersion": "v1", "kind": "Pod", **stage.template, "metadata": metadata})
            yield metadata["name"]


@pytest.mark.parametrize("file", PUBLISHED)
def test_a_published_manifest_is_queued_released_and_taken_back(roomy, shared_data, file):
    manifest = published_job(shared_data, file, "q")
    job = submit(roomy, manifest)
    job.wait_waiting()
    group, queued = job.group(), job.get()
    roles = {role["name"]: role["minMember"] for role in group["spec"].get("roles", ())}
    assert (group["spec"]["minMember"], roles) == PUBLISHED[file]
    for template in templates(queued):
        assert template["spec"]["schedulerName"] == names.SCHEDULER
        assert template["metadata"]["labels"][names.POD_GROUP] == group["metadata"]["name"]
    assert roomy.apply(manifest)["spec"] == queued["spec"]

    pause(roomy, False)
    released = job.wait_released()
    assert templates(released) == templates(queued)
    assert roomy.apply(manifest)["spec"] == released["spec"]
    for name in list(create_pods(job)):
        roomy.wait_bound(name)

    job.patch({"metadata": {"annotations": {names.HOLD: "true"}}})
    job.wait_waiting()
    assert job.get()["spec"] == queued["spec"]


def test_a_jobsets_progress_is_read_from_its_jobs(roomy):
    pause(roomy, False)
    fetch = a_replicated_job("fetch")
    fetch["template"]["spec"]["template"]["spec"]["restartPolicy"] = "Never"
    job = submit(roomy, a_jobset(fetch, a_replicated_job("train", 4, after="fetch")))
    child = submit(roomy, a_child_job(job.wait_released(), "fetch"))
    child.wait_running(1)
    assert job.group()["spec"]["minMember"] == 1

    child.finish()

    roomy.wait(lambda: job.group()["spec"]["minMember"] == 4, "its group to show the second stage")
    assert not job.events("Requeued")


def test_a_job_scaled_to_nothing_lets_the_next_one_run(roomy):
    pause(roomy, False)
    first, second = (submit(roomy, a_queued_job(name, "q", 2, gpus=16)) for name in ("first", "second"))
    first.wait_running(2)

    first.patch({"spec": {"parallelism": 0}})

    first.wait_waiting(containing="raise its parallelism")
    second.wait_running(2)
    second.finish()
    first.patch({"spec": {"parallelism": 1}})
    first.wait_running(1)


def test_a_jax_job_waits_is_explained_runs_and_ends(roomy):
    job = submit(roomy, a_jax_job("jax", "q", workers=3, gpus=1))
    job.wait_waiting()
    assert job.group()["spec"]["minMember"] == 3
    assert "waits in its queue" in roomy.berth("why", "jaxjob/jax", "-n", roomy.namespace).stdout

    pause(roomy, False)
    job.wait_released()
    for name in list(create_pods(job)):
        roomy.wait_bound(name)

    end(job, "Succeeded")
    roomy.wait(lambda: job.group()["status"]["phase"] == "Succeeded", "its group to succeed")


@pytest.mark.parametrize("file", ["jobset-resnet.yaml", "rayjob-volcano-queue.yaml"])
def test_a_client_side_apply_that_replaces_a_list_loses_nothing(roomy, shared_data, tmp_path, file):
    manifest, path = published_job(shared_data, file, "q"), tmp_path / "job.yaml"
    path.write_text(yaml.safe_dump(manifest))
    job = submit(roomy, manifest)
    before = job.get()

    roomy.kubectl("apply", "-f", path)

    assert job.get()["spec"] == before["spec"]


def test_every_kind_gets_its_labels_on_release_without_admission(bare_kube, shared_data):
    kube = bare_kube
    kube.operator.start(admit=False)
    kube.create(a_node("n1", gpus=32, cpu=64, memory="256Gi"), a_queue("q"))
    jobs = []
    for file in PUBLISHED:
        manifest = published_job(shared_data, file, "q")
        for template in templates(manifest):
            template["spec"]["schedulerName"] = names.SCHEDULER
        kubeflow = manifest["apiVersion"].startswith("kubeflow.org")
        (manifest["spec"].setdefault("runPolicy", {}) if kubeflow else manifest["spec"])["suspend"] = True
        jobs.append(submit(kube, manifest))

    for job in jobs:
        groups = {each["metadata"]["labels"][names.POD_GROUP] for each in templates(job.wait_released())}
        assert groups == {job.group()["metadata"]["name"]}


@pytest.mark.parametrize("kind", [each.kind for each in REFERENCED])
def test_a_train_job_waits_for_its_runtime(roomy, kind):
    pause(roomy, False)
    manifest = a_train_job("early", "q", "torch", kind=kind, numNodes=3)
    early = submit(roomy, manifest)
    early.wait_waiting(containing=f"{kind} torch doesn't exist")

    anothers = a_replicated_job("node", step="trainer", gpus=1, scheduler="volcano")
    roomy.apply(a_runtime("torch", anothers, kind=kind))
    early.wait_event("Refused", f"{kind} torch: spec.template.spec.replicatedJobs[0]")
    node = a_replicated_job("node", step="trainer", gpus=1)
    roomy.apply(a_runtime("torch", node, kind=kind))
    late = submit(roomy, a_train_job("late", "q", "torch", kind=kind, numNodes=3))

    for job in (early, late):
        (patch,) = job.wait_released()["spec"]["runtimePatches"]
        (replicated,) = patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
        assert replicated["template"]["spec"]["template"]["metadata"]["labels"] == {
            names.POD_GROUP: job.group()["metadata"]["name"],
            names.ROLE: "node",
        }
        assert job.group()["spec"]["minMember"] == 3
    released = early.get()
    assert roomy.apply(manifest)["spec"] == released["spec"]

    # As JobSet would make it of a runtime that names no scheduler.
    pod = a_pod("", gpus=1, scheduler=None, group=late.group()["metadata"]["name"], role="node")
    roomy.create(a_job("late-node-0", pod, parallelism=3), a_pod("other", scheduler=None, group="own"))
    roomy.wait(lambda: late.group()["status"]["phase"] == "Running", "its pods to run")
    assert roomy.get("Pod", "other")["spec"]["schedulerName"] == "default-scheduler"


def test_a_child_job_that_inherits_the_label_is_not_queued_again(roomy, shared_data):
    parent = submit(roomy, published_job(shared_data, "jobset-resnet.yaml", "q"))
    owner = {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "name": parent.name,
        "uid": parent.uid,
    }
    manifest = a_queued_job("child", "q")
    manifest["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    child = submit(roomy, manifest)
    submit(roomy, a_queued_job("witness", "q")).wait_waiting()

    assert not is_suspended(child.get())
    assert child.find_group() is None


def test_the_second_tf_job_starts_when_the_first_succeeds(roomy):
    pause(roomy, False)
    roomy.create(a_quota("team", namespaces=[roomy.namespace], max={"cpu": 4, "memory": "4Gi"}))
    first, second = (submit(roomy, a_tf_job(name, "q", cpu=1, memory="1Gi")) for name in ("job1", "job2"))
    first.wait_released()
    pods = list(create_pods(first))
    second.wait_waiting("QuotaExceeded")

    for name in pods:
        roomy.finish(name)
    end(first, "Succeeded")

    second.wait_released()


def test_a_ray_job_is_released_once_its_quota_is_raised(roomy, shared_data):
    pause(roomy, False)
    roomy.create(a_quota("team", namespaces=[roomy.namespace], max={"cpu": 1, "memory": "2Gi"}))
    job = submit(roomy, published_job(shared_data, "rayjob-volcano-queue.yaml", "q"))
    job.wait_waiting(containing="team")

    roomy.patch("ElasticQuota", "team", {"spec": {"max": {"cpu": 4, "memory": "8Gi"}}})

    job.wait_released()


def test_pods_that_no_controller_deletes_are_evicted_in_the_end(kube):
    kube.create(a_node("n1", gpus=3), a_queue("q"), a_class("urgent", 100))
    job = submit(kube, a_tf_job("job", "q", gpus=1))
    job.wait_released()
    pods = list(create_pods(job))
    for name in pods:
        kube.wait_phase(name)

    kube.create(a_pod("urgent", gpus=1, priorityClassName="urgent"))

    job.wait_waiting()
    assert all("deletionTimestamp" not in kube.get("Pod", name)["metadata"] for name in pods)
    for name in pods:
        kube.wait_gone("Pod", name)
    kube.wait_bound("urgent")


def test_scheduling_goes_on_when_a_kind_is_removed(roomy):
    """Last in the file, since the kind stays away."""
    pause(roomy, False)
    job = submit(roomy, a_tf_job("job", "q", gpus=8))
    job.wait_released()
    kind = ADAPTERS["TFJob"].kind

    roomy.delete("CustomResourceDefinition", kind.crd_name)
    roomy.wait_gone("CustomResourceDefinition", kind.crd_name)

    submit(roomy, a_queued_job("next", "q", gpus=32)).wait_running(1)
