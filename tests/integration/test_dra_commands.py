"""`plan`, `why`, `top` and `quota` on the real control plane, with ResourceClaims and MIG."""

import json
import subprocess
import sys

import jsonpatch
import pytest

from berth.api import names
from berth.sandbox.nodes import single_mig_node, with_mixed_mig
from berth.whatif.plan import Request, make_plan
from berth.whatif.snapshot import take_snapshot
from berth.why.report import Action
from tests.support import dra
from tests.support.chart import kubeconfig_of
from tests.support.conversions import reading
from tests.support.dra import a_claim_template, a_request, a_resource_claim, from_template, with_claim
from tests.support.live import findings, grant, wait_status
from tests.support.manifests import a_class, a_deployment, a_node, a_pod, a_quota
from tests.support.why import ask

ONE, TWO = from_template("one"), from_template("two")
TEMPLATES = {"one": a_claim_template("one"), "two": a_claim_template("two", a_request(count=2))}
RBAC = "rbac.authorization.k8s.io/v1"


def snapshot_of(kube):
    return kube.call(take_snapshot(kube.api))


def stem(name):
    return name.partition("-")[0]


def seats(kube):
    """Each running pod's workload and devices, as its claims have them. None while any pod is undecided."""
    pods, claims = kube.list("Pod"), kube.list("ResourceClaim")
    uids = {pod["metadata"]["uid"] for pod in pods}
    devices = {uid: [] for uid in uids}
    for status in (claim["status"] for claim in claims):
        for user in status.get("reservedFor", ()):
            results = status["allocation"]["devices"]["results"]
            devices.setdefault(user["uid"], []).extend(f"{each['pool']}/{each['device']}" for each in results)
    if devices.keys() != uids or any("deletionTimestamp" in pod["metadata"] for pod in pods):
        return None
    return sorted(
        (
            stem(pod["metadata"]["name"]),
            devices[pod["metadata"]["uid"]] if pod["spec"].get("nodeName") else [],
        )
        for pod in pods
        if pod["status"]["phase"] == "Running"
    )


def test_a_plan_names_the_devices_that_the_cluster_then_gives(kube):
    shared = [a_pod(name, **with_claim("both")) for name in ("left", "right")]
    web = a_deployment("web", 2, a_pod("web", **ONE))
    hard = {names.class_resource(dra.DRIVER): "4"}
    limit = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}}
    steps = [
        ([*dra.dra_node("n", 2), a_pod("early", **ONE), dra.nvidia_classes()[0]], []),
        ([TEMPLATES["one"], a_class("high", 10)], []),
        ([a_resource_claim("both"), *shared], []),
        ([a_pod("urgent", priorityClassName="high", **ONE)], []),
        ([web], []),
        ([dra.dra_node("n", 5)[1], TEMPLATES["one"], a_resource_claim("both")], []),
        ([limit], [a_pod("urgent")]),
        ([a_pod("large", **TWO), TEMPLATES["two"]], []),
        ([], [web]),
    ]
    expected, moves = [], []
    for applied, deleted in steps:
        request = Request(*(reading(*each).manifests if each else () for each in (applied, deleted)))
        plan = make_plan(snapshot_of(kube), Request(request.apply, request.delete, namespace=kube.namespace))
        assert plan.problems == []

        def listed(*sections):
            pods = (pod for section in sections for row in section for pod in row.pods)
            return [(stem(pod.name), [each.partition("/")[2] for each in pod.devices]) for pod in pods]

        for seat in listed(plan.evictions, plan.stops):
            expected.remove(seat)
        expected = sorted([*expected, *listed(plan.starts)])
        moves.append((len(listed(plan.starts)), len(listed(plan.evictions, plan.stops))))
        for each in deleted:
            kube.delete(each["kind"], each["metadata"]["name"])
        kube.apply(*applied) if applied else None
        pods = len(expected) + sum(each.pods for each in plan.waiting)
        kube.wait(
            lambda want=expected, pods=pods: seats(kube) == want and len(kube.list("Pod")) >= pods,
            f"{expected}",
        )
        if limit in applied:
            kube.wait(lambda: kube.get("ResourceQuota", "q")["status"].get("used"), "the quota to count")

    assert [starts for starts, _ in moves] == [0, 1, 2, 1, 0, 2, 0, 0, 1]
    assert sum(stops for _, stops in moves) >= 4


@pytest.mark.parametrize("position", [0, 1], ids=["fewer devices", "another node"])
def test_why_s_suggestions_start_the_pod(kube, position):
    kube.create(*dra.nvidia_classes(), *dra.dra_node("n", 2), *TEMPLATES.values(), a_pod("chat", **ONE))
    kube.wait_bound("chat")
    kube.create(train := a_pod("train", **TWO))
    kube.wait_pending("train", "too few free devices")

    chosen = ask(snapshot_of(kube), "train", kube.namespace).suggestions[position]

    for change in chosen.changes:
        if change.action is not Action.CREATE:
            kube.delete(change.kind, change.name)
        if change.action is Action.RECREATE:
            kube.create(jsonpatch.apply_patch({**TEMPLATES, "train": train}[change.name], change.patch))
        elif change.manifest:
            kube.create(change.manifest)
    assert [kube.wait_bound("train")["spec"]["nodeName"]] == chosen.nodes


def test_top_and_quota_count_cards_instances_and_other_devices(kube, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    nics = names.class_resource("nic")
    halves = {"type": "mig", "profile": "3g.40gb", "parentUUID": "GPU-cut", "productName": "NVIDIA H100-80GB"}
    cards = [dra.a_gpu("n", 0), dra.a_gpu("n", 1), *(dra.a_device(f"mig-{n}", halves) for n in range(2))]
    kube.create(
        a_quota("q", namespaces=[kube.namespace], max={names.GPU: 8, nics: 1}),
        *dra.nvidia_classes(),
        dra.a_class("nic", "device.driver == 'net.example.com'"),
        a_node("n"),
        dra.a_slice("n", cards),
        dra.a_slice(
            "fabric", [dra.a_device("a"), dra.a_device("b")], driver="net.example.com", allNodes=True
        ),
        single_mig_node("single", "1g.5gb", 7, model="A100-40GB"),
        with_mixed_mig(a_node("mixed"), {"3g.20gb": 2}, model="A100-40GB"),
        a_claim_template("t", dra.mig_request("3g.40gb"), a_request("nic", "nic")),
    )
    wait_status(kube, "ElasticQuota", "q", observedGeneration=1)
    kept = dra.allocated_to(kube.create(a_resource_claim("kept")), "n", "gpu-1")
    kube.patch("ResourceClaim", "kept", {"status": kept["status"]}, "status")
    asks = {
        "half": from_template("t"),
        "one": {"gpus": 1},
        "two": {"resources": {"nvidia.com/mig-3g.20gb": 1}},
    }
    for name, asked in asks.items():
        kube.create(a_pod(name, **asked))
        kube.wait_bound(name)
    kube.create(a_pod("over", **from_template("t")))
    kube.wait_pending("over", f"allows at most 1 {nics}")
    wait_status(kube, "ElasticQuota", "q", used={names.GPU: "2142m", nics: "1"})

    report, text = json.loads(kube.berth("top", "-o", "json").stdout), kube.berth("top").stdout

    assert report["totals"][names.GPU] == {"total": 5, "used": 2.142, "unhealthy": 0}
    assert report["totals"]["net.example.com"] == {"total": 2, "used": 1, "unhealthy": 0}
    mixed, node, single = report["nodes"]
    assert [each["counted"][0]["cardFraction"] for each in (mixed, single)] == [0.5, 0.142]
    assert [card["used"] for card in node["draCards"]] == [0, 1, 0.5]
    assert node["draCards"][1]["devices"][0]["holders"] == [
        {"namespace": kube.namespace, "pod": None, "scheduler": None, "claim": "kept"}
    ]
    assert (node["pods"], [each["used"] for each in report["sharedDevices"]]) == (1, [1, 0])
    assert f"ResourceClaim {kube.namespace}/kept" in text
    assert f"{kube.namespace}/half [3g.40gb], free: 3g.40gb" in text
    assert nics in kube.berth("quota").stdout


def test_a_disabled_card_is_named_by_events_top_and_doctor(kube):
    kube.create(*dra.nvidia_classes(), *dra.dra_node("n", 2), TEMPLATES["one"], a_pod("runs", **ONE))
    kube.wait_bound("runs")

    # Other tests leave their nodes' Events behind.
    earlier = {each["metadata"]["uid"] for each in kube.list("Event", all_namespaces=True)}

    kube.patch("Node", "n", {"metadata": {"annotations": {names.DISABLED_GPUS: "0,typo"}}})

    def said(reason):
        events = (each for each in kube.list("Event", all_namespaces=True) if each["reason"] == reason)
        return [each["message"] for each in events if each["metadata"]["uid"] not in earlier]

    assert "card 0 of node n" in kube.wait(lambda: said(names.OUT_OF_SERVICE), "the pod's Event")[0]
    assert kube.wait(lambda: said("UnknownGPU"), "the node's Event")[0].endswith("index 'typo'")
    [node] = json.loads(kube.berth("top", "-o", "json").stdout)["nodes"]
    assert [(card["index"], bool(card["fault"])) for card in node["draCards"]] == [(0, True), (1, False)]
    assert node["problems"] == said("UnknownGPU")
    checks = json.loads(kube.berth("doctor", "-o", "json", check=False).stdout)["checks"]
    [cards] = (each["findings"] for each in checks if each["name"] == "cards")
    assert sorted(each["code"] for each in cards) == ["CardDisabled", "UnknownCardDisabled"]
    assert findings(kube) == []


def test_one_who_may_not_list_dra_s_kinds_is_told_so(kube):
    kube.create(*dra.nvidia_classes(), *dra.dra_node("n", 1), TEMPLATES["two"], a_pod("train", **TWO))
    kube.wait_pending("train", "too few devices")
    groups = ["", "apps", "batch", "policy", "storage.k8s.io", "scheduling.k8s.io", names.GROUP]
    rules = [{"apiGroups": groups, "resources": ["*"], "verbs": ["get", "list"]}]
    kube.create({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": {"name": "no-dra"}, "rules": rules})
    grant(kube, "ClusterRoleBinding", "no-dra")
    kubeconfig = kubeconfig_of(kube.plane, "default", kube.namespace)

    def berth(*words):
        command = [sys.executable, "-m", "berth", *words, f"--kubeconfig={kubeconfig}"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    told = berth("why", "train", "-n", kube.namespace)

    assert "too few devices for claim c" in told
    assert "resourceclaims.resource.k8s.io could not be listed" in told
    assert "You may not list deviceclasses.resource.k8s.io" in berth("top")
