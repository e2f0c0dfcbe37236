"""What is written on a tenant's objects names nothing of another namespace. All such names have `hush`."""

import pytest

from berth.placement.decisions import Evict, Wait
from tests.support.manifests import a_node, a_pod, a_queue
from tests.support.queues import HOUR, Jobs, lasting
from tests.support.teams import a_team, gpus


def written_in(cluster, namespace):
    told = [
        cluster.status("PodGroup", each["metadata"]["name"], namespace)
        for each in cluster.all("PodGroup")
        if each["metadata"]["namespace"] == namespace
    ]
    for decision in cluster.decisions:
        match decision:
            case Wait([pod, *_], why) if pod.namespace == namespace:
                told.append(why.summary())
            case Evict([pod, *_], cause) if pod.namespace == namespace:
                told.append(cause)
    return str(told)


def cluster_with(*quotas):
    return Jobs(a_node("n1", gpus=4), a_queue("main"), *quotas).advance(HOUR)


@pytest.mark.parametrize(("least", "words"), [(4, "takes back its guarantee"), (0, "takes its fair part")])
def test_only_the_victim_s_quota_records_who_reclaimed(least, words):
    cluster = cluster_with(a_team("own", 0), a_team("hush", least))
    for name in "abcd":
        cluster.run(name, namespace="own", gpus=1)

    cluster.schedule(a_pod("hush-pod", namespace="hush", gpus=1))

    assert f"as another quota {words}" in written_in(cluster, "own")
    assert "hush" not in written_in(cluster, "own")
    [eviction] = cluster.status("ElasticQuota", "own")["evictions"]
    assert (eviction["forQuota"], eviction["for"]) == ("hush", "hush/hush-pod")


@pytest.mark.parametrize(
    ("quotas", "words"),
    [
        ([a_team("own", 0), a_team("hush", 4, lendingLimit=gpus(1))], "lendingLimit of another quota"),
        (
            [
                a_team("top", namespaces=[], min=gpus(2), max=gpus(1)),
                a_team("own", 0, parent="top", namespaces=["hush", "own"]),
                a_team("hush", 0),
            ],
            "ElasticQuota own lends nothing",
        ),
    ],
)
def test_a_wait_names_no_other_quota(quotas, words):
    cluster = cluster_with(*quotas).submit("job", namespace="own", gpus=2)

    cluster.schedule(a_pod("pod", namespace="own", gpus=2))

    assert words in cluster.cause("job") and words in cluster.why("pod", "own").summary()
    assert "hush" not in written_in(cluster, "own")


def test_neither_a_reservation_nor_an_overrun_names_the_head():
    cluster = cluster_with()
    cluster.run("hush-first", namespace="hush", gpus=2, spec=lasting("1h"))
    cluster.submit("hush-head", namespace="hush", gpus=4)
    cluster.schedule(a_pod("pod", namespace="own", gpus=1))
    cluster.run("short", namespace="own", gpus=1, spec=lasting("30m"))

    cluster.advance(2 * HOUR).end("hush-first")

    told = written_in(cluster, "own")
    assert "reserved" in told and "Overran" in told
    assert "hush" not in told
