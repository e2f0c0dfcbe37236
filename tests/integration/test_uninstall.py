import json

from berth.api import names
from tests.support.chart import kubeconfig_of
from tests.support.jobs import a_queued_job, a_tf_job
from tests.support.manifests import a_node, a_pod, a_queue


def uninstall(kube, *flags):
    return json.loads(kube.berth("uninstall", "-o", "json", *flags, check=False).stdout)


def suspended(kube):
    return {job["metadata"]["name"] for job in kube.list("Job") if job["spec"]["suspend"]}


def berths_keys(node):
    maps = (
        *map(node["metadata"].get, ("labels", "annotations")),
        *map(node["status"].get, ("capacity", "allocatable")),
    )
    return {key for each in maps for key in each or () if key.startswith(names.GROUP)}


def test_it_hands_back_what_berth_holds_and_nothing_else(kube):
    kube.create(
        a_node("managed", cards=["16Gi"], labels={names.GPU_POLICY: "Spread"}),
        a_node("plain", labels={names.GPU_MODEL: "T4"}),
        a_queue("open"),
        a_queue("paused", paused=True),
        a_pod("share", gpu_memory="1Gi"),
        a_queued_job("waiting", "paused"),
        a_queued_job("annotated", "paused", annotations={names.HOLD: "true"}),
        a_queued_job("blank", "paused", annotations={names.HOLD: ""}),
        a_queued_job("stopped", "open"),
        a_queued_job("later", "open", annotations={names.AFTER: "waiting"}),
    )
    foreign = a_queued_job("foreign", "none", spec={"suspend": True})
    del foreign["metadata"]["labels"][names.QUEUE]
    kube.create(foreign)
    kube.wait_bound("share")
    kube.wait(lambda: "stopped" not in suspended(kube), "the job to be released")
    kube.patch("Job", "stopped", {"spec": {"suspend": True}})
    held = {"annotated", "blank", "stopped", "later", "foreign"}
    changes = [
        f"Job {kube.namespace}/waiting: resume",
        "Node managed: remove capacity",
        "Node managed: remove inventory and labels",
    ]

    refusal = kube.berth("uninstall", check=False)
    assert refusal.returncode == 1
    assert "operator holds Lease berth-system/berth; its admission webhooks are registered" in refusal.stderr
    preview = kube.berth("uninstall", "--dry-run")
    assert preview.stdout.splitlines() == [f"{each} (dry run)" for each in changes]
    assert "warning: Berth still runs" in preview.stderr
    assert suspended(kube) == {"waiting", *held}
    assert {names.INVENTORY, names.GPU_MEMORY} <= berths_keys(kube.get("Node", "managed"))

    kube.operator.stop()
    report = uninstall(kube)

    assert (report["changes"], report["failures"]) == (changes, [])
    assert f"take for free: {kube.namespace}/share" in report["warnings"][-1]
    assert suspended(kube) == held
    assert berths_keys(kube.get("Node", "managed")) == {names.GPU_POLICY}
    assert berths_keys(kube.get("Node", "plain")) == {names.GPU_MODEL}
    assert kube.berth("uninstall").stdout == "Berth holds nothing.\n"


def test_a_running_agent_stops_it_unless_forced(bare_kube):
    kube = bare_kube
    kube.operator.stop()
    agent = a_pod("agent", labels={"app.kubernetes.io/name": "berth-agent"})
    kube.create(a_node("n", cards=["16Gi"]), agent)

    assert f"it has pods ({kube.namespace}/agent)" in kube.berth("uninstall", check=False).stderr
    assert names.INVENTORY in berths_keys(kube.get("Node", "n"))
    kube.berth("uninstall", "--force")
    assert berths_keys(kube.get("Node", "n")) == set()


def test_a_leader_outside_the_chart_stops_it(kube):
    kube.operator.start(admit=False)

    refusal = kube.berth("uninstall", check=False)

    assert refusal.returncode == 1
    assert "would undo this: operator holds Lease berth-system/berth. Run" in refusal.stderr


def test_a_refused_write_stops_no_other(bare_kube):
    kube = bare_kube
    kube.operator.stop()
    kube.create(a_node("n", cards=["16Gi"]), a_queued_job("job", "q", spec={"suspend": True}))
    grant = (kube.namespace, f"--serviceaccount={kube.namespace}:default")
    rules = [
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]},
        {"apiGroups": [""], "resources": ["nodes", "nodes/status"], "verbs": ["patch"]},
    ]
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "rules": rules}
    binding = kube.kubectl(
        "create",
        "clusterrolebinding",
        *grant,
        f"--clusterrole={kube.namespace}",
        "--dry-run=client",
        "-ojson",
    )
    kube.create(role | {"metadata": {"name": kube.namespace}}, json.loads(binding.stdout))
    kube.kubeconfig = kubeconfig_of(kube.plane, "default", kube.namespace)
    kube.wait(lambda: kube.kubectl("get", "nodes", check=False).returncode == 0, "the role to be in force")

    result = kube.berth("uninstall", check=False)

    assert result.returncode == 1
    assert f"failed: Job {kube.namespace}/job: resume: permission denied" in result.stderr
    assert berths_keys(kube.get("Node", "n")) == set()


def test_a_kubeflow_job_is_resumed_by_its_own_switch(bare_kube):
    kube = bare_kube
    kube.operator.stop()
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "kubeflow.org",
        "scope": "Namespaced",
        "names": {"kind": "TFJob", "plural": "tfjobs"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": anything}],
    }
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "spec": spec}
    crd["metadata"] = {"name": "tfjobs.kubeflow.org"}
    kube.wait_gone("CustomResourceDefinition", "tfjobs.kubeflow.org")
    kube.create(crd)
    kube.plane.install_crds([crd])
    job = a_tf_job("job", "q")
    job["spec"]["runPolicy"] = {"suspend": True, "backoffLimit": 3}
    kube.create(job)

    kube.berth("uninstall")

    assert kube.get("TFJob", "job")["spec"]["runPolicy"] == {"suspend": False, "backoffLimit": 3}
