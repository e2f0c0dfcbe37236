"""Who is in a waiter's way, and advice that would not help."""

import pytest

from berth.answers.topics import explain_to_tenant
from berth.api import names
from berth.api.text import timestamp
from berth.whatif.kinds import JOB, POD
from berth.whatif.peers import AWAITS_PEERS, awaits_peers
from berth.why.report import HIDDEN
from berth.why.subject import Subject
from tests.support.jobs import a_queued_job
from tests.support.manifests import a_group, a_node, a_pod, a_queue
from tests.support.teams import a_team
from tests.support.why import ask, running_for, snapshot_after, summaries


def named(told):
    return [(each.namespace, each.name, each.standing, each.protection) for each in told.in_the_way]


def test_the_budget_that_shields_a_borrower_is_named_and_can_be_loosened():
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "keep", "namespace": "b"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "lent"}}},
    }
    cluster = [a_node("n1", gpus=2), a_team("a", 1), a_team("b", 0), a_team("c", 1), budget]
    running = [
        a_pod("lent", namespace="b", gpus=1, labels={"app": "lent"}),
        a_pod("own", namespace="c", gpus=1),
    ]

    snapshot = snapshot_after(cluster, running, [a_pod("owed", namespace="a", gpus=1)])

    told, to_tenant = ask(snapshot, "owed", "a"), explain_to_tenant(snapshot, Subject("Pod", "a", "owed"))

    assert named(told) == [("b", "lent", "Borrowing", "PodDisruptionBudget")]
    assert told.in_the_way[0].budgets == ["keep"]
    assert "set minAvailable of the PodDisruptionBudget in its way to 0" in summaries(told)
    assert named(to_tenant) == [(HIDDEN, HIDDEN, "Borrowing", "PodDisruptionBudget")]
    assert "'keep'" not in repr(to_tenant) and "'lent'" not in repr(to_tenant)


def test_a_young_borrower_is_named_with_the_time_from_which_it_can_go():
    young = a_team("b", 0)
    young["spec"]["minRuntimeSeconds"] = 600
    cluster = [a_node("n1", gpus=1), a_team("a", 1), young, a_pod("lent", namespace="b", gpus=1)]
    snapshot = snapshot_after(cluster, [a_pod("owed", namespace="a", gpus=1)])

    told = ask(snapshot, "owed", "a")

    assert named(told) == [("b", "lent", "Borrowing", "MinRuntime")]
    assert told.in_the_way[0].until.timestamp() == pytest.approx(snapshot.taken + 600, abs=10)
    assert "set minRuntimeSeconds of ElasticQuota b to 0" in summaries(told)


def test_free_room_that_is_reserved_names_the_head():
    cluster = [a_node("n1", gpus=4), a_queue("main"), a_pod("first", gpus=2, annotations=running_for("1h"))]

    told = ask(
        snapshot_after(cluster, [a_queued_job("head", "main", gpus=4)], [a_pod("small", gpus=1)]), "small"
    )

    [(_, name, standing, _)] = named(told)
    assert name.startswith("job-head") and standing == "Reserved"


def test_a_long_grace_period_is_the_cause_and_sets_the_start():
    snapshot = snapshot_after([a_node("n1", gpus=1), a_pod("slow", gpus=1)], [a_pod("next", gpus=1)])
    snapshot.objects[POD][0]["metadata"]["deletionTimestamp"] = timestamp(snapshot.taken + 3600)

    told = ask(snapshot, "next")

    assert (told.state, named(told)) == ("Waiting", [("default", "slow", "Terminating", None)])
    assert told.estimated_start.timestamp() == snapshot.taken + 3600


def four_ranks_on_three_nodes():
    nodes = [a_node(f"n{at}", gpus=8) for at in range(3)]
    return snapshot_after([*nodes, a_queue("main")], [a_queued_job("train", "main", 4, gpus=8)])


def test_idle_nodes_are_not_said_to_be_full():
    told = ask(four_ranks_on_three_nodes(), "job/train")

    assert told.blockers[-1].message.startswith("for the next, 0/3 nodes")


@pytest.mark.parametrize(
    ("container", "fixed"),
    [
        ({"env": [{"name": "PET_NNODES", "value": "4"}]}, True),
        ({"command": ["sh", "-c", "torchrun --nnodes=4 train.py"]}, True),
        ({"env": [{"name": "SEED", "value": "4"}], "args": ["sweep.py"]}, False),
    ],
)
def test_no_smaller_gang_is_suggested_for_pods_that_wait_for_their_peers(container, fixed):
    snapshot = four_ranks_on_three_nodes()
    written = {"spec": {"template": {"spec": {"containers": [container]}}}}
    snapshot.objects[JOB][0]["metadata"][AWAITS_PEERS] = awaits_peers(written)

    advice = summaries(ask(snapshot, "job/train"))
    assert any(names.MIN_MEMBER in each for each in advice) != fixed
    assert any("processes per node" in each for each in advice) == fixed


def test_the_nearest_miss_lies_in_the_gang_s_domain():
    nodes = [a_node(f"{rack}{at}", gpus=2, labels={"rack": rack}) for rack in "ab" for at in (0, 1)]
    holders = [a_pod(f"on-{node}", gpus=gpus, node=node) for node, gpus in (("a1", 1), ("b1", 2))]
    gang = [a_group("pair", 2, topology={"required": ["rack"]})]
    gang += [a_pod(f"pair-{at}", gpus=2, group="pair") for at in (0, 1)]

    told = ask(snapshot_after([*nodes, *holders], gang), "podgroup/pair")

    assert (told.nearest_miss.node, told.nearest_miss.domain) == ("a1", {"rack": "a"})
    assert [each.name for each in told.in_the_way] == ["on-a1"]


def test_nodes_that_others_would_take_first_are_accounted_for():
    ahead = [a_pod(f"ahead-{at}", gpus=1) for at in (0, 1)]
    waves = [a_node("n1", gpus=1), a_pod("holder", gpus=1)], ahead, [a_pod("last", gpus=1)]

    [more] = ask(snapshot_after(*waves), "last").suggestions

    assert (more.summary, more.also_starts) == ("add 3 nodes like n1", 2)


def test_a_new_job_inherits_no_evictions_from_one_with_its_name():
    def job(name, namespace):
        return a_queued_job(name, "main", 1, namespace=namespace, gpus=2)

    cluster = [a_node("n1", gpus=2), a_queue("main"), a_team("a", 2), a_team("b", 1), job("lent", "b")]
    snapshot = snapshot_after(cluster, [job("owed", "a")])
    assert ask(snapshot, "job/lent", "b").evictions

    snapshot.objects[JOB][0]["metadata"]["creationTimestamp"] = timestamp(snapshot.taken + 60)

    assert ask(snapshot, "job/lent", "b").evictions == []
