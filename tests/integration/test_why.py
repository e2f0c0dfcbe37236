"""`berth why` on the real control plane: its suggestions work, and a tenant learns only what is theirs."""

import json
import subprocess
import sys

import jsonpatch
import pytest

from berth.api import names
from berth.jobs.base import conditions_of
from berth.whatif.snapshot import take_snapshot
from berth.why.explain import explain
from berth.why.published import read_events
from berth.why.report import Action
from berth.why.subject import Objects, Subject, is_running, parse_subject
from tests.support.chart import kubeconfig_of
from tests.support.kube import Kube
from tests.support.live import grant, wait_status
from tests.support.manifests import a_group, a_job, a_node, a_pod, a_quota
from tests.support.why import ask
from tests.support.why_cases import WAITERS


def arrange(kube, waiter):
    """Its explanation, once the operator agrees that it waits."""
    for wave in waiter.waves:
        kube.create(*wave)
        for pod in (each["metadata"]["name"] for each in wave if each["kind"] == "Pod"):
            (kube.wait_pending if wave is waiter.waves[-1] else kube.wait_phase)(pod)

    def told_by_the_operator():
        conditions = (
            condition
            for each in (*kube.list("Pod"), *kube.list("PodGroup"))
            for condition in each.get("status", {}).get("conditions", ())
        )
        return any(
            each["type"] in ("PodScheduled", "Admitted") and each["status"] == "False" for each in conditions
        )

    kube.wait(told_by_the_operator, "the operator's verdict")
    return ask(kube.call(take_snapshot(kube.api)), waiter.subject, kube.namespace)


def make(kube, change, waiter):
    if change.action is Action.CREATE:
        kube.create(change.manifest)
    elif change.action is Action.PATCH:
        kube.patch(change.kind, change.name, change.patch)
    else:
        kube.delete(change.kind, change.name, force=True)
    if change.action is Action.RECREATE:
        [written] = (each for each in waiter.waves[-1] if each["metadata"]["name"] == change.name)
        # As a manifest in Git has it, without what the API server fills in.
        patch = [
            each for each in change.patch if each["path"] not in ("/spec/priority", "/spec/preemptionPolicy")
        ]
        kube.create(jsonpatch.apply_patch(written, patch))


def nodes_of(kube, subject):
    kind, name = parse_subject([subject])
    objects = Objects(
        each for listed in kube.call(take_snapshot(kube.api)).objects.values() for each in listed
    )
    pods = objects.pods_of(Subject(kind, kube.namespace, name))
    return {pod["spec"]["nodeName"] for pod in pods if is_running(pod)}


def follow(kube, case, position):
    """Returns how many suggestions there are."""
    waiter = case(kube.namespace)
    suggestions = arrange(kube, waiter).suggestions
    chosen = suggestions[position]
    for change in chosen.changes:
        make(kube, change, waiter)
    # Which of a job's pods starts first depends on how its controller paces them.
    kube.wait(lambda: nodes_of(kube, waiter.subject) >= set(chosen.nodes), f"a start after: {chosen.summary}")
    for victim in chosen.evicts:
        kube.wait_gone("Pod", victim.partition("/")[2])
    assert chosen.nodes
    return len(suggestions)


@pytest.mark.parametrize("case", WAITERS, ids=lambda case: case.__name__)
def test_each_suggestion_starts_it(kube, case):
    followed, offered = 0, 1
    while followed < offered:
        fresh = Kube(kube.plane, kube.operator)
        try:
            offered = follow(fresh, case, followed)
        finally:
            fresh.clean_up()
        followed += 1


def test_a_borrower_its_eviction_and_what_its_tenant_may_know(kube):
    lender = kube.new_namespace()
    quotas = (
        a_quota("lender", namespaces=[lender], min={names.GPU: 1}),
        a_quota("own", namespaces=[kube.namespace]),
    )
    kube.create(a_node("gpu", cards=["16Gi"]), *quotas, a_pod("borrower", gpus=1))
    kube.wait_phase("borrower")
    grant(kube, "RoleBinding", "view")
    tenant = kubeconfig_of(kube.plane, "default", kube.namespace)

    def why(name, *more, kubeconfig=kube.kubeconfig):
        words = ["why", f"pod/{name}", "-n", kube.namespace, "--kubeconfig", kubeconfig, *more]
        return subprocess.check_output([sys.executable, "-m", "berth", *words], text=True)

    [holding] = json.loads(why("borrower", "-o", "json"))["holdings"]
    assert (holding["borrowing"], holding["quota"], holding["cards"][0]["index"]) == (True, "own", 0)

    kube.create(a_pod("secret-project", namespace=lender, gpus=1))
    kube.wait_gone("Pod", "borrower")
    kube.wait_phase("secret-project", namespace=lender)
    kube.create(a_pod("again", gpus=1))
    message = kube.wait_pending("again")["message"]
    kube.wait(lambda: wait_status(kube, "ElasticQuota", "own").get("evictions"), "the record")
    kube.wait(lambda: any(each["reason"] == "Preempted" for each in kube.events("borrower")), "the Event")

    [eviction] = json.loads(why("borrower", "-o", "json"))["evictions"]
    assert (eviction["forQuota"], eviction["beneficiary"]) == ("lender", f"{lender}/secret-project")
    [event] = [each for each in kube.events("borrower") if each["reason"] == "Preempted"]
    assert event["metadata"]["annotations"] == {names.CAUSE: eviction["cause"]}
    waiting, evicted = why("again", kubeconfig=tenant), why("borrower", kubeconfig=tenant)
    assert message in waiting
    assert "another quota takes back its guarantee" in evicted
    assert "secret-project" not in waiting + evicted and "lender" not in waiting + evicted


def test_a_failure_a_refusal_and_a_fixed_size_as_the_real_controllers_leave_them(kube):
    ranks = a_pod("", gpus=1, group="ranks")
    ranks["spec"]["containers"][0]["env"] = [{"name": "PET_NNODES", "value": "2"}]
    kube.create(
        a_node("gpu", gpus=1),
        a_job("crash", a_pod(""), backoffLimit=0),
        a_job("refused", a_pod("", runtimeClassName="missing")),
        a_group("ranks", 2),
        a_job("ranks", ranks, parallelism=2),
    )
    [pod] = kube.wait(lambda: kube.list("Pod", labels="job-name=crash"), "its pod")
    kube.wait_phase(name := pod["metadata"]["name"])
    state = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
    container = {
        "name": "main",
        "image": "x",
        "imageID": "",
        "ready": False,
        "restartCount": 0,
        "state": state,
    }
    kube.patch("Pod", name, {"status": {"phase": "Failed", "containerStatuses": [container]}}, "status")
    kube.wait(lambda: "Failed" in conditions_of(kube.get("Job", "crash")), "the Job's failure")
    kube.wait(lambda: kube.events("refused"), "the controller's Event")
    kube.wait(lambda: len(kube.list("Pod", labels="job-name=ranks")) == 2, "both ranks")

    snapshot, events = kube.call(take_snapshot(kube.api)), kube.call(read_events(kube.api, kube.namespace))
    crash, refused, gang = (
        explain(snapshot, Subject("Job", kube.namespace, each), events)
        for each in ("crash", "refused", "ranks")
    )

    assert crash.summary == "has failed: BackoffLimitExceeded"
    assert [(each.pod, each.exit_code, each.cause) for each in crash.endings] == [(name, 137, "OOMKilled")]
    assert (
        refused.blockers[0].message.startswith("Error creating") and "missing" in refused.blockers[0].message
    )
    assert [each.summary for each in gang.suggestions] == ["add 1 node like gpu"]
