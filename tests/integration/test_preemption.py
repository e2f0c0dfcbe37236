"""Preemption with real PriorityClasses, the Eviction API and the disruption controller."""

import pytest

from berth.sandbox.kubelets import TERMINATE_AFTER
from tests.support.live import refusing, staying, wait_event, wait_status
from tests.support.manifests import a_class, a_deployment, a_group, a_node, a_pod

HIGH = {"priorityClassName": "high"}


@pytest.fixture(autouse=True)
def priority_classes(kube):
    for name, policy in {"high": "PreemptLowerPriority", "patient": "Never"}.items():
        kube.create(a_class(name, 1000) | {"preemptionPolicy": policy})


def run(kube, *pods):
    kube.create(*pods)
    for pod in pods:
        kube.wait_phase(pod["metadata"]["name"])


def names_staying(kube):
    return [pod["metadata"]["name"] for pod in staying(kube)]


def test_a_victim_is_told_for_whom_it_goes(kube):
    kube.create(a_node("n", cards=["16Gi"]))
    run(kube, a_pod("low", gpu_memory="10Gi"), a_pod("small", gpu_memory="4Gi"))

    kube.create(a_pod("high", gpu_memory="12Gi", **HIGH))

    kube.wait_phase("high")
    assert names_staying(kube) == ["high", "small"]
    cause = f"Evicted for pod {kube.namespace}/high, which has a higher priority"
    assert wait_event(kube, "low", "Preempted") == cause


def test_a_disruption_budget_holds_until_it_is_loosened(kube):
    kube.create(a_node("n", gpus=2), a_deployment("web", 2, a_pod("-", gpus=1)))
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web"}}
    kube.create(budget | {"spec": {"minAvailable": 2, "selector": {"matchLabels": {"app": "web"}}}})
    wait_status(kube, "PodDisruptionBudget", "web", currentHealthy=2)
    before = set(names_staying(kube))

    kube.create(a_pod("high", gpus=1, **HIGH))
    assert kube.wait_pending("high", "a PodDisruptionBudget protects")["reason"] == "Unschedulable"
    assert set(names_staying(kube)) == before

    kube.patch("PodDisruptionBudget", "web", {"spec": {"minAvailable": 1}})
    kube.wait_bound("high")
    assert len(before.intersection(names_staying(kube))) == 1


def test_a_refused_eviction_moves_on_to_another_victim(kube):
    kube.create(a_node("n", gpus=3))
    run(kube, a_pod("large", gpus=2), a_pod("guarded", gpus=1))
    kube.create(a_node("m", gpus=2))
    run(kube, a_pod("a", gpus=1), a_pod("b", gpus=1))

    with refusing(kube, "eviction", "request.name in ['large', 'guarded']"):
        kube.create(a_pod("high", gpus=2, **HIGH))
        assert kube.wait_bound("high")["spec"]["nodeName"] == "m"

    assert names_staying(kube) == ["guarded", "high", "large"]
    assert "not today" in wait_event(kube, "large", "EvictionRefused")


def test_a_nomination_holds_the_room_across_a_restart(kube):
    kube.create(a_node("n", gpus=1))
    run(kube, a_pod("low", gpus=1, annotations={TERMINATE_AFTER: "1h"}, terminationGracePeriodSeconds=3600))
    kube.create(a_pod("earlier", gpus=1, priorityClassName="patient"))
    kube.wait_pending("earlier")
    assert names_staying(kube) == ["low"]

    kube.create(a_pod("high", gpus=1, **HIGH))
    kube.wait(lambda: not staying(kube), "the eviction")
    assert kube.get("Pod", "high")["status"]["nominatedNodeName"] == "n"
    assert kube.wait_pending("high")["reason"] == "WaitingForVictims"

    kube.operator.kill()
    kube.delete("Pod", "low", force=True)
    kube.operator.start()

    kube.wait_bound("high")
    assert names_staying(kube) == ["high"]


def test_a_nomination_that_cannot_be_stored_stops_no_eviction(kube):
    kube.create(a_node("n", gpus=2))
    run(kube, a_pod("a", gpus=1), a_pod("b", gpus=1))

    with refusing(kube, "status", "request.name == 'frozen'"):
        kube.create(a_pod("frozen", gpus=1, **HIGH), a_pod("high", gpus=1, **HIGH))
        kube.wait_bound("high")
        kube.wait_bound("frozen")


def test_a_gangs_eviction_is_carried_through_a_restart(kube):
    kube.create(a_node("n", gpus=2), a_group("g", 2))
    run(kube, *(a_pod(name, gpus=1, group="g") for name in "ab"))
    # The member that changed last goes last.
    kube.patch("Pod", "b", {"metadata": {"labels": {"changed": "last"}}})

    with refusing(kube, "eviction", "request.name == 'b'"):
        kube.create(a_pod("high", gpus=2, **HIGH))
        kube.wait_gone("Pod", "a")
        kube.operator.kill()
    kube.delete("Pod", "high")
    kube.operator.start()

    kube.wait_gone("Pod", "b")
    assert f"for pod {kube.namespace}/high" in wait_event(kube, "b", "Preempted")
    kube.wait(lambda: kube.get("PodGroup", "g")["status"]["evictions"][0]["done"], "the eviction to be done")


def test_reporting_evicts_nothing(kube):
    kube.operator.start("--evictions=report")
    kube.create(a_node("n", gpus=1))
    run(kube, a_pod("low", gpus=1))

    kube.create(a_pod("high", gpus=1, **HIGH))

    assert f"Would be evicted for pod {kube.namespace}/high" in wait_event(kube, "low", "WouldEvict")
    kube.wait_pending("high", "would evict 1 pod")
    assert names_staying(kube) == ["low"]
    assert "nominatedNodeName" not in kube.get("Pod", "high")["status"]
