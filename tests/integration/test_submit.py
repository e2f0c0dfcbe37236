"""`berth submit` and `berth queue` with the real Job controller."""

import json
import re
import shlex
from pathlib import Path

import pytest
import yaml

from berth.api import names
from berth.cli.main import main
from tests.support.jobs import QueuedJob
from tests.support.manifests import a_node, a_queue
from tests.support.versions import HAS_SUCCESS_POLICY

INDEX = "batch.kubernetes.io/job-completion-index"
MANUAL = (Path(__file__).parents[2] / "docs" / "cli.md").read_text()
EXAMPLES = dict(re.findall(r"^\$ berth submit (\w+) (.*)", MANUAL, re.MULTILINE))


@pytest.fixture
def berth(bare_kube, capsys):
    """Runs a command line in this process. Returns its exit status, output and errors."""

    def run(line, kubeconfig=None):
        command, *rest = shlex.split(line)
        where = [kubeconfig] if kubeconfig else [bare_kube.kubeconfig, "-n", bare_kube.namespace]
        with pytest.raises(SystemExit) as ended:
            main([command, "--kubeconfig", *map(str, where), *rest])
        return ended.value.code, *capsys.readouterr()

    return run


def submit(kube, berth, name, flags=None):
    line = EXAMPLES[name] if flags is None else f"--image i {flags}"
    status, _, errors = berth(f"submit {name} --no-wait {line}")
    assert status == 0, errors
    return QueuedJob(kube, kube.get("Job", name))


def services(kube):
    return kube.call(kube.api.list(f"/api/v1/namespaces/{kube.namespace}/services"))


def by_index(pods):
    return {int(pod["metadata"]["annotations"][INDEX]): pod["metadata"]["name"] for pod in pods}


def a_tenant(kube, tmp_path, **resources):
    """A kubeconfig with rights to these resources, by API group, in the test's namespace alone."""
    rbac, metadata = "rbac.authorization.k8s.io", {"name": "tenant"}
    rules = [
        {"apiGroups": [group], "resources": [resource], "verbs": ["create", "get", "list", "delete"]}
        for resource, group in resources.items()
    ]
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "tenant"},
        "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": kube.namespace}],
    }
    kube.create({"apiVersion": f"{rbac}/v1", "kind": "Role", "metadata": metadata, "rules": rules})
    kube.create({"apiVersion": f"{rbac}/v1", "kind": "RoleBinding", "metadata": metadata, **binding})
    user = f"--as=system:serviceaccount:{kube.namespace}:default"
    kube.wait(lambda: kube.kubectl("get", "bpg", user, check=False).returncode == 0, "the role to hold")
    issued = kube.call(kube.api.create(kube.path("ServiceAccount", "default") + "/token", {}))
    config = yaml.safe_load(kube.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": issued["status"]["token"]}
    config["contexts"][0]["context"]["namespace"] = kube.namespace
    (tmp_path / "tenant").write_text(yaml.safe_dump(config))
    return tmp_path / "tenant"


def check_a_queued_job_runs(kube, berth):
    kube.create(a_queue("research"), a_node("n1", gpus=6))
    status, _, errors = berth(f"submit llama {EXAMPLES['llama']}")
    assert (status, "can never run: it could not start even on an empty cluster" in errors) == (1, True)
    job = QueuedJob(kube, kube.get("Job", "llama"))

    kube.create(a_node("n2", gpus=2))
    pods = job.wait_running(4)

    [service] = services(kube)
    assert (service["spec"]["clusterIP"], service["metadata"]["ownerReferences"][0]["uid"]) == (
        "None",
        job.uid,
    )
    assert all(service["spec"]["selector"].items() <= pod["metadata"]["labels"].items() for pod in pods)
    hosts = sorted(f"{pod['spec']['hostname']}.{pod['spec']['subdomain']}" for pod in pods)
    assert hosts == [f"llama-{index}.{service['metadata']['name']}" for index in range(4)]
    assert {"name": "PET_MASTER_ADDR", "value": hosts[0]} in pods[0]["spec"]["containers"][0]["env"]
    assert (job.group()["spec"]["minMember"], job.group()["spec"]["expectedRuntime"]) == (4, "2h")


def test_a_queued_job_runs_as_a_gang(kube, berth):
    check_a_queued_job_runs(kube, berth)


@pytest.mark.skipif(HAS_SUCCESS_POLICY, reason="only Kubernetes 1.30 drops the field")
def test_a_job_that_would_never_end_is_refused(bare_kube, berth):
    status, _, error = berth(f"submit wide {EXAMPLES['wide']}")

    assert status == 1
    assert "need a Job's successPolicy, which this cluster drops" in error
    assert bare_kube.list("Job") == []


@pytest.mark.skipif(not HAS_SUCCESS_POLICY, reason="the API server drops the field")
def test_parameter_servers_do_not_keep_the_job_from_completing(kube, berth):
    kube.create(a_node("n1"))
    job = submit(kube, berth, "wide")
    pods = by_index(job.wait_running(3))
    assert job.group()["spec"]["minMember"] == 3

    kube.finish(pods[0])
    kube.finish(pods[1])

    kube.wait(lambda: "Complete" in [c["type"] for c in job.get()["status"].get("conditions", ())], "the end")
    assert job.pods() == []


def test_a_sweep_outlives_a_failed_run_and_an_eviction(kube, berth):
    kube.create(a_queue("research"), a_node("n1", cards=["16Gi"]))
    job = submit(kube, berth, "sweep", "--gpu-memory 8Gi --count 3 --queue research")

    def running():
        return by_index(pod for pod in job.pods() if pod["status"]["phase"] == "Running")

    (failed, first), (evicted, second) = kube.wait(
        lambda: len(now := running()) == 2 and now, "two runs"
    ).items()
    kube.finish(first, "Failed")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": second}}
    kube.call(kube.api.create(kube.path("Pod", second) + "/eviction", eviction))

    kube.wait_gone("Pod", second)
    status = kube.wait(
        lambda: "failedIndexes" in str(now := job.get()["status"]) and now.get("failed") and now, "a count"
    )
    assert (status["failedIndexes"], status["failed"], services(kube)) == (str(failed), 1, [])
    kube.wait(lambda: 3 - failed - evicted in running(), "the third run")


def test_every_flag_is_accepted_and_so_is_the_dry_run(bare_kube, berth):
    kube = bare_kube
    kube.create(
        {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": "high"},
            "value": 9,
        }
    )
    flags = (
        "--workers 2 --gpus 2 --gpu-percent 30 --gpu-model A100 --cpu 0.5 --memory 4Gi --shm-size 1Gi -e A=1"
    )
    flags += (
        " -v data:/data:ro -v configmap/c:/c -v secret/s:/s --runtime 1h --priority-class high --retries 2"
    )
    flags += " --time-limit 2h --grace 1m --node-selector a=b --toleration a=b:NoExecute --topology rack"
    flags += " --service-account default --image-pull-secret s --resource rdma/hca=1"
    job = submit(kube, berth, "real", flags)
    kube.apply(*yaml.safe_load_all(berth(f"submit printed --image i {flags} --dry-run")[1]))
    submit(kube, berth, "sweep")

    pod = kube.wait(job.pods, "a pod")[0]
    assert (pod["spec"]["priority"], pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]) == (
        9,
        "500m",
    )
    assert pod["metadata"]["labels"][names.POD_GROUP] == job.group()["metadata"]["name"]


def test_a_name_is_free_again_as_soon_as_its_job_is_deleted(bare_kube, berth):
    kube = bare_kube
    submit(kube, berth, "a", "")
    assert berth("submit a --image i") == (1, "", "berth: NAME: there is already a Job a\n")

    kube.delete("Job", "a")
    job = submit(kube, berth, "a", "")

    assert [each["metadata"]["ownerReferences"][0]["uid"] for each in services(kube)] == [job.uid]


def test_nothing_is_left_of_a_job_that_cannot_be_created_whole(bare_kube, berth):
    kube, spec = bare_kube, {"clusterIP": "None"}
    theirs = kube.create({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec})

    assert berth("submit web --image i") == (1, "", "berth: NAME: there is already a Service web\n")
    assert (
        "--priority-class: PriorityClass top doesn't" in berth("submit a --image i --priority-class top")[2]
    )
    assert (kube.list("Job"), [each["metadata"] for each in services(kube)]) == ([], [theirs["metadata"]])


def test_the_queue_as_an_administrator_and_a_tenant_see_it(kube, berth, tmp_path):
    kube.create(a_queue("research"), a_node("n1", gpus=1))
    flags = "--image i --gpus 1 --runtime 2h --queue"
    berth(f"submit first {flags} research -n {kube.new_namespace()}")
    kube.wait(lambda: kube.get("JobQueue", "research").get("status", {}).get("running"), "a release")
    tenant = a_tenant(kube, tmp_path, jobs="batch", services="", podgroups=names.GROUP)
    status, text, verdict = berth(f"submit second {flags} research", tenant)
    assert (status, text) == (0, "job/second created\nservice/second created\n")
    assert verdict.startswith("job/second waits: 0/1 nodes")
    assert "JobQueue typo doesn't exist" in berth(f"submit lost --no-wait {flags} typo")[2]

    def shown():
        text = berth("queue", kube.kubeconfig)[1]
        wanted = (
            "1 waiting, 1 running",
            r" 1 +\S+ +Job/second .* in (1h5\dm|2h00m) +Unsched",
            "QueueUnavailable",
        )
        return all(re.search(each, text) for each in (*wanted, "Job/first .* Released"))

    kube.wait(shown, "the queue to be shown")
    status, text, notes = berth("queue research -o json", tenant)
    [queue] = json.loads(text)["queues"]
    assert (status, [(job["job"], job["position"]) for job in queue["jobs"]]) == (0, [("Job/second", 1)])
    assert notes.count("you may not list") == 2
    assert "Job/first" not in berth("queue")[1]
    assert berth("queue other") == (1, "", "berth: there is no JobQueue 'other'\n")


def test_a_tenant_is_told_at_once_what_becomes_of_a_job(kube, tenant, berth):
    taint = {"key": names.GPU, "value": "present", "effect": "NoSchedule"}
    node = a_node("n1", gpus=3)
    kube.create(a_queue("research"), node | {"spec": {"taints": [taint]}})

    def told(line):
        status, _, errors = berth(f"submit {line} --image i --gpus 1 -- torchrun", tenant.kubeconfig)
        return status, errors.splitlines()[0]

    assert told("prepare") == (0, "job/prepare starts")
    assert told("lost --queue typo") == (1, "job/lost can never run: JobQueue typo doesn't exist")
    assert told("orphan --queue research --after gone") == (
        1,
        "job/orphan can never run: it waits for Job/gone, which doesn't exist",
    )
    assert told("train --queue research --after prepare") == (
        0,
        "job/train waits: it waits for Job/prepare to succeed",
    )
    for name, flags in (("wide", ""), ("late", "--queue research --after prepare")):
        status, verdict = told(f"{name} --workers 4 {flags}")
        assert (status, "can never run: it could not start even on an empty" in verdict) == (1, True)
    status, progress, _ = berth("wait job/late --timeout 30s", tenant.kubeconfig)
    assert (status, "Refused: it could not start" in progress) == (1, True)
    assert "waits: its pods are refused" in told("classy --service-account nobody")[1]

    prepare, train = (QueuedJob(kube, kube.get("Job", name)) for name in ("prepare", "train"))
    prepare.patch({"spec": {"ttlSecondsAfterFinished": 0}})
    prepare.wait_running(1)
    prepare.finish()
    train.wait_running(1)
    assert train.group()["status"]["dependenciesMet"] == ["Job/prepare"]
    if HAS_SUCCESS_POLICY:
        assert told("elastic --queue research --workers 4 --min-workers 2") == (0, "job/elastic starts")
        elastic = QueuedJob(kube, kube.get("Job", "elastic"))
        bound = kube.wait(
            lambda: len(pods := [pod for pod in elastic.pods() if "nodeName" in pod["spec"]]) == 2 and pods,
            "two workers",
        )
        assert 0 in by_index(bound)


def test_a_queued_job_runs_without_admission(bare_kube, berth):
    bare_kube.operator.start(admit=False)

    check_a_queued_job_runs(bare_kube, berth)
