import pytest

from berth.api import names
from berth.whatif.kinds import POD, POD_GROUP
from tests.support.jobs import a_queued_job
from tests.support.manifests import a_node, a_pod, a_queue
from tests.support.teams import a_team
from tests.support.why import ask, snapshot_after

OWED = "It is within the guarantee of ElasticQuota a"


@pytest.mark.parametrize(
    ("holder", "words"),
    [
        ({}, "the guarantee of ElasticQuota b"),
        ({"labels": {names.PREEMPTIBLE: "false"}}, f"pods with {names.PREEMPTIBLE}: false"),
        ({"schedulerName": "default-scheduler", "node": "n1"}, "other schedulers' pods"),
    ],
)
def test_it_names_what_stands_in_a_guarantee_s_way(holder, words):
    cluster = [a_node("n1", gpus=4), a_team("a", 4), a_team("b", 1), a_team("c", 0)]
    running = [a_pod("holder", namespace="b", gpus=1, **holder), a_pod("borrower", namespace="c", gpus=1)]

    told = ask(snapshot_after(cluster, running, [a_pod("owed", namespace="a", gpus=4)]), "pod/owed", "a")

    assert f"{OWED}, but the room that it needs is held by {words}." in told.notes


def test_a_borrower_is_told_of_no_guarantee():
    cluster = [a_node("n1", gpus=1), a_team("a", 0), a_team("b", 1), a_pod("holder", namespace="b", gpus=1)]

    told = ask(snapshot_after(cluster, [a_pod("late", namespace="a", gpus=1)]), "pod/late", "a")

    assert not any("guarantee" in note for note in told.notes)


def test_it_counts_on_no_pod_that_is_stuck_terminating():
    cluster = [a_node("n1", gpus=1), a_team("a", 1), a_pod("stuck", namespace="a", gpus=1)]
    snapshot = snapshot_after(cluster, [a_pod("next", namespace="a", gpus=1)])
    [stuck] = [pod for pod in snapshot.objects[POD] if pod["metadata"]["name"] == "stuck"]
    stuck["metadata"]["deletionTimestamp"] = "2020-01-01T00:00:00Z"

    assert ask(snapshot, "pod/next", "a").state == "Waiting"


def test_a_job_that_was_reclaimed_says_so():
    def job(name, namespace):
        return a_queued_job(name, "main", 1, namespace=namespace, gpus=2)

    cluster = [a_node("n1", gpus=2), a_queue("main"), a_team("a", 2), a_team("b", 1), job("lent", "b")]

    told = ask(snapshot_after(cluster, [job("owed", "a")]), "job/lent", "b")

    assert any(note.startswith("Requeued at") and "takes back its guarantee" in note for note in told.notes)


def a_queued(name, namespace, gpus, **pod):
    return a_queued_job(name, "main", 1, namespace=namespace, gpus=gpus, **pod)


def test_a_pod_over_its_max_is_explained_while_a_head_has_a_reservation():
    cluster = [
        a_node("n1", gpus=4),
        a_queue("main"),
        a_team("a", 4),
        a_team("b", 0, 1),
        a_queued("first", "a", 2),
    ]

    snapshot = snapshot_after(cluster, [a_queued("head", "a", 4)], [a_pod("over", namespace="b", gpus=2)])

    assert "QuotaExceeded" in [each.reason for each in ask(snapshot, "pod/over", "b").blockers]


@pytest.mark.parametrize("free", [0, 2])
def test_a_job_whose_pods_are_gated_evicts_nobody_and_is_explained(free):
    cluster = [
        a_node("n1", gpus=2 + free),
        a_queue("main"),
        a_team("a", 2),
        a_team("b", 0),
        a_queued("lent", "b", 2),
    ]
    gated = a_queued("gated", "a", 2, schedulingGates=[{"name": "example.com/never"}])

    snapshot = snapshot_after(cluster, [gated])

    assert (ask(snapshot, "job/lent", "b").state, ask(snapshot, "job/gated", "a").state) == (
        "Running",
        "Waiting",
    )


def test_reserved_quota_does_not_hide_a_lack_of_nodes():
    hour = {names.EXPECTED_RUNTIME: "1h"}
    cluster = [a_node("n1", gpus=4), a_team("default", 0, 4), a_queue("main")]
    running = [
        a_pod("own", gpus=1, annotations=hour),
        a_pod("other", namespace="b", gpus=2, annotations=hour),
    ]
    waves = [a_queued_job("head", "main", gpus=4)], [a_pod("late", gpus=2)]

    told = ask(snapshot_after(cluster, running, *waves), "pod/late")

    assert [(each.stage, each.reason) for each in told.blockers] == [
        ("queue", "RoomReserved"),
        ("nodes", "Unschedulable"),
    ]


def test_a_pod_s_standing_counts_the_seats_that_its_team_holds():
    team = a_team("default", 1)
    work = [a_node("n1", cards=["16Gi"] * 2), a_queue("main"), team, a_pod("runs", gpus=1)]
    snapshot = snapshot_after(work, [a_queued_job("train", "main", gpus=1)])
    snapshot.objects[POD][:] = [pod for pod in snapshot.objects[POD] if pod["metadata"]["name"] == "runs"]
    [group] = snapshot.objects[POD_GROUP]
    group["status"] |= {"scheduled": 0, "reservation": [{"node": "n1", "role": "worker", "count": 1}]}

    [holding] = ask(snapshot, "pod/runs").holdings

    assert holding.borrowing
    assert "uses 2 nvidia.com/gpu of a guaranteed 1" in holding.standing
