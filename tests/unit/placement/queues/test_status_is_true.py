"""What status says of work that waits: whether it can ever start, why it waits, and how much it asks."""

import pytest

from berth.api import names
from berth.api.text import timestamp
from berth.placement.decisions import Wait
from berth.placement.gangs.groups import Group
from berth.placement.rejections import Reason, Rejection
from tests.support.core import START
from tests.support.manifests import a_group, a_node, a_pod
from tests.support.queues import HOUR, lasting, one_node
from tests.support.teams import a_team

AFTER = Rejection(Reason.AFTER, "it waits for Job/prepare to succeed")


def a_gang(name, size, gpus=2, **spec):
    return a_group(name, size, **spec), *(a_pod(f"{name}-{n}", group=name, gpus=gpus) for n in range(size))


def never(cluster, name):
    verdict = cluster.status("PodGroup", name)["conditions"].get("Feasible")
    return verdict and f"{verdict.reason}: {verdict.message}"


def test_a_gang_without_a_queue_is_told_if_it_could_never_start():
    cluster = one_node(4).schedule(a_pod("holder", gpus=3), *a_gang("fits", 2), *a_gang("huge", 3))

    assert never(cluster, "fits") is None
    assert never(cluster, "huge").startswith("TooLarge: it could not start even on an empty cluster")
    assert cluster.why("huge-0").reason is Reason.UNSCHEDULABLE


def test_with_an_autoscaler_only_its_quota_can_rule_it_out():
    cluster = one_node(4, a_team("default", 0, 6))
    cluster.scheduler.prospects.nodes_may_come = True

    cluster.schedule(*a_gang("more-nodes", 3), *a_gang("over-max", 4))

    assert never(cluster, "more-nodes") is None
    assert "allows at most 6" in never(cluster, "over-max")


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        ({"gpus": 5}, "TooLarge: it could not start even on an empty cluster"),
        ({"gpus": 3}, "allows at most 2"),
        ({"gpus": 1, "spec": lasting("2h")}, "InvalidRequest: it declares a run of 2h"),
        ({"gpus": 1}, None),
    ],
)
def test_a_job_need_not_wait_for_others_to_learn_that_it_could_never_start(ask, words):
    cluster = one_node(4, a_team("default", 0, 2), maxRuntime="1h", paused=True).submit("job", **ask)

    cluster.describe("job", awaits=AFTER).schedule()

    assert cluster.cause("job").startswith("WaitingForDependency")
    assert words in never(cluster, "job") if words else never(cluster, "job") is None


def test_a_new_node_takes_the_verdict_back():
    cluster = one_node(4).submit("job", gpus=8).describe("job", awaits=AFTER).schedule()
    assert never(cluster, "job")
    cluster.scheduler.changed.clear()

    cluster.schedule(a_node("n2", gpus=8))

    assert (Group, "default/job") in cluster.scheduler.changed
    assert never(cluster, "job") is None


@pytest.mark.parametrize("queue", [{"whenBlocked": "Block"}, {"paused": True}, {"maxRunningJobs": 1}])
def test_a_job_that_is_too_large_is_told_so_wherever_it_stands(queue):
    cluster = one_node(4, **queue).submit("first", gpus=3).submit("head", gpus=4).submit("huge", gpus=5)

    assert cluster.cause("huge").startswith("TooLarge")


def test_a_queued_pod_is_told_its_group_s_cause_as_that_changes():
    def told():
        waits = [each for each in cluster.decisions if isinstance(each, Wait)]
        return waits[-1].why.reason, waits[-1].why.summary()

    cluster = one_node(4, whenBlocked="Block").run("first", gpus=3).submit("head", gpus=3)
    cluster.schedule(*a_gang("g", 1, queue="main"))
    assert told() == (Reason.QUEUED, "PodGroup g is queued: it waits its turn in JobQueue main")

    cluster.end("head")

    assert told()[0] is Reason.QUEUED
    assert told()[1].startswith("PodGroup g waits in JobQueue main; 0/1 nodes: 1 has")


@pytest.mark.parametrize("most", [2, None])
def test_a_reclaimed_job_is_not_blamed_on_its_own_old_pods(most):
    cluster = one_node(4, a_team("a", 0, most), a_team("b", 4)).advance(HOUR)
    cluster.run("job", 2, namespace="a", gpus=1).schedule(a_pod("owed", namespace="b", gpus=4))

    assert cluster.cause("job") == "Queued: the pods of its last run are still terminating"
    assert cluster.reap().schedule().cause("job").startswith("Unschedulable")


@pytest.mark.parametrize("kind", ["pod", "gang", "job"])
def test_room_that_is_held_is_not_also_counted_as_waiting(kind):
    cluster = one_node(4, a_team("default", 4), a_team("b", 0)).advance(HOUR)
    cluster.schedule(a_pod("borrower", namespace="b", gpus=4))

    if kind == "job":
        cluster.submit("job", 2, gpus=2)
    else:
        cluster.schedule(*(a_gang("g", 2, queue="main") if kind == "gang" else [a_pod("p", gpus=4)]))
    status = cluster.schedule(a_pod("late", gpus=1)).status("ElasticQuota", "default")

    assert (status["held"][names.GPU], status["pending"][names.GPU]) == ("4", "1")


def test_a_run_shows_when_its_queue_s_limit_stops_it():
    assert one_node(maxRuntime="1h").run("job", gpus=1).job_status("job")["stopsAt"] == timestamp(
        START + HOUR
    )
    assert one_node().run("job", gpus=1).job_status("job")["stopsAt"] is None
