"""What `why` and `plan` say of failed cards, absent agents and compute."""

import pytest

from berth.api import names
from berth.whatif.plan import Request, make_plan
from berth.why.published import explain_published
from berth.why.subject import Objects, Subject
from tests.support import dra
from tests.support.agents import disabling, reporting, unregistered
from tests.support.conversions import reading
from tests.support.jobs import a_queued_job
from tests.support.manifests import a_node, a_pod, a_queue
from tests.support.why import ask, snapshot_after, text_of

N1 = a_node("n1", cards=["16Gi"] * 2)
N2 = a_node("n2", cards=["16Gi"] * 2)


def test_a_pod_that_waits_for_the_agent_is_told_nothing_else():
    snapshot = snapshot_after([reporting(N1, not_serving="NVML can't be loaded"), a_pod("pod", gpus=2)])

    told = ask(snapshot, "pod/pod")

    assert [each.message for each in told.blockers] == [
        "it waits for the agent on n1 to serve again: NVML can't be loaded; its room is held"
    ]
    assert (told.nearest_miss, told.fragmentation, told.estimated_start) == (None, None, None)


@pytest.mark.parametrize(("seconds", "reason"), [(60, "WaitingForAgent"), (180, "Unschedulable")])
def test_a_plan_names_the_agent(seconds, reason):
    request = Request(reading(a_pod("pod", gpus=1)).manifests, seconds=seconds)

    [waiting] = make_plan(snapshot_after([unregistered(N1)]), request).waiting

    assert waiting.reason == reason
    assert f"the kubelet has no {names.GPU} from the agent" in waiting.message


def test_a_failed_card_is_named_to_its_pod_and_to_one_that_waits_for_cards():
    failed = reporting(N1, faults={0: "XID 79"})
    snapshot = snapshot_after([N1, a_pod("runs", gpu_percent=30)], [failed, a_pod("waits", gpus=2)])

    runs, waits = ask(snapshot, "pod/runs"), ask(snapshot, "pod/waits")

    assert runs.notes == ["Pod runs: its card 0 of node n1 is out of service (XID 79)."]
    assert runs.holdings[0].cards[0].fault == "XID 79"
    assert "Card 0 of node n1 is out of service (XID 79)." in waits.notes
    assert waits.suggestions[-1].summary == "add 1 node like n1"


def test_uncordoning_is_suggested_although_the_cordon_came_with_a_taint():
    taints = [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]
    cordoned = N1 | {"spec": {"unschedulable": True, "taints": taints}}

    told = ask(snapshot_after([cordoned, a_pod("pod", gpus=1)]), "pod/pod")

    [change] = next(each.changes for each in told.suggestions if each.summary == "uncordon node n1")
    assert [each["path"] for each in change.patch] == ["/spec/unschedulable"]


def test_a_tenant_learns_of_the_card_from_the_event():
    [pod] = next(
        pods
        for kind, pods in snapshot_after([N1, a_pod("pod", gpu_percent=30)]).objects.items()
        if kind.name == "Pod"
    )
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": "e", "namespace": "default", "uid": "e"},
    }
    event |= {"reason": names.OUT_OF_SERVICE, "message": "Its card 0", "involvedObject": pod["metadata"]}

    text = text_of(explain_published(Objects([pod, event]), Subject("Pod", "default", "pod")))

    assert "Its card 0" in text
    assert "30% enforced only if its node runs MPS" in text


@pytest.mark.parametrize(("mps", "words"), [(True, "30% enforced)"), (False, "30% not enforced)")])
def test_a_share_is_told_whether_its_percent_is_enforced(mps, words):
    told = ask(snapshot_after([reporting(N1, mps=mps), a_pod("pod", gpu_percent=30)]), "pod/pod")

    assert told.holdings[0].cards[0].compute_enforced is mps
    assert words in text_of(told)


def test_a_plan_shows_who_would_move_off_a_card_and_who_would_stay():
    job = a_queued_job("train", "main", 2, gpus=1, annotations={names.ON_MEMBER_LOSS: "RestartAll"})
    spare = a_node("n3", cards=["16Gi"] * 2)
    snapshot = snapshot_after([N1, a_queue("main"), job], [N2, a_pod("serve", gpus=2)], [spare])

    plan = make_plan(snapshot, Request(disable=[("n1", "0"), ("n2", "GPU-n2-1")]))

    [evicted], [started], [warning] = plan.evictions, plan.starts, plan.warnings
    assert (evicted.name, len(evicted.pods)) == ("train", 2)
    assert "card 0 of node n1 is out of service" in evicted.cause
    assert [(pod.node, pod.gpus) != ("n1", [0]) for pod in started.pods] == [True, True]
    assert warning.name == "serve"
    assert warning.message.startswith("it would stay, although its card 1 of node n2 is out of service")


def test_plan_and_why_know_a_dra_node_s_disabled_card():
    one, restart_all = dra.from_template("one"), {names.ON_MEMBER_LOSS: "RestartAll"}
    node, devices = dra.dra_node("d", 3)
    base = [*dra.nvidia_classes(), dra.a_claim_template("one"), node, devices, a_queue("main")]
    job = a_queued_job("train", "main", 2, annotations=restart_all, **one)

    plan = make_plan(snapshot_after([*base, job]), Request(disable=[("d", "0")]))
    told = ask(snapshot_after([*base, disabling(node, "0,1,2"), a_pod("waits", **one)]), "pod/waits")

    assert "card 0 of node d is out of service" in plan.evictions[0].cause
    assert sorted(pod.devices[0][-5:] for pod in plan.starts[0].pods) == ["gpu-1", "gpu-2"]
    assert f"Card 2 of node d is out of service (it is listed in {names.DISABLED_GPUS})." in told.notes


def test_a_plan_refuses_or_reports_a_card_that_does_not_exist():
    request = Request(reading(disabling(N1, "7")).manifests, disable=[("n1", "2"), ("nowhere", "0")])

    plan = make_plan(snapshot_after([N1]), request)

    assert [str(each) for each in plan.problems] == [
        "--disable-gpu: node n1 has no card with the UUID or index '2'",
        "--disable-gpu: there is no node nowhere",
    ]
    assert [each.message for each in plan.warnings] == [
        f"{names.DISABLED_GPUS}: no card in the inventory or a ResourceSlice has the UUID or index '7'"
    ]
