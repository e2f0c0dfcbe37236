"""Gangs whose controller keeps pods back."""

import pytest

from tests.support.manifests import a_deployment, a_group, a_node, a_pod
from tests.support.why import ask, snapshot_after


def a_stateful_set(pod, replicas=3, **spec):
    workload = a_deployment("db", replicas, pod)
    return workload | {"kind": "StatefulSet", "spec": workload["spec"] | spec}


@pytest.mark.parametrize("role", [None, "shard"])
def test_an_ordered_stateful_set_is_named_as_the_cause(role):
    workload = a_stateful_set(a_pod("", gpus=1, group="db", role=role))

    told = ask(snapshot_after([a_node("n1", gpus=4), a_group("db", 3), workload]), "sts/db")

    assert "podManagementPolicy OrderedReady" in told.blockers[-1].message
    announce, parallel = told.suggestions[:2]
    assert announce.summary.startswith("state roles[].resources in PodGroup db")
    assert parallel.summary.endswith("podManagementPolicy: Parallel")


def test_pods_to_come_are_counted_in_what_is_missing():
    roles = [{"name": "shard", "minMember": 3, "resources": {"nvidia.com/gpu": 1}}]
    workload = a_stateful_set(a_pod("", gpus=1, group="db", role="shard"))

    told = ask(snapshot_after([a_node("n1", gpus=2), a_group("db", 3, roles=roles), workload]), "sts/db")

    assert "needs 3 pods" in told.blockers[0].message
    assert not any("OrderedReady" in each.message for each in told.blockers)
    assert any(each.summary.lower().startswith("add 1 node") for each in told.suggestions)


def test_a_spark_driver_is_named_as_the_cause():
    driver = a_pod("driver", group="etl", labels={"spark-role": "driver"})

    told = ask(snapshot_after([a_node("n1"), a_group("etl", 3), driver]), "pod/driver")

    assert told.blockers[-1].message.endswith("state their roles[].resources")
    assert not any(each.summary.startswith("start with") for each in told.suggestions)


def test_no_role_is_left_without_a_pod():
    roles = [{"name": "ps", "minMember": 1}, {"name": "worker", "minMember": 2}]
    pods = [a_pod(name, group="g", role=name.rstrip("12"), gpus=1) for name in ("ps", "worker1", "worker2")]

    def smaller(gpus):
        told = ask(
            snapshot_after([a_node("n1", gpus=gpus), a_group("g", 3, roles=roles), *pods]), "podgroup/g"
        )
        return [each.summary[:12] for each in told.suggestions if each.summary.startswith("start with")]

    assert (smaller(2), smaller(1)) == (["start with 2"], [])
