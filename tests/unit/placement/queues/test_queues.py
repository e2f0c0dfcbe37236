"""Job queues, on the core."""

import pytest

from berth.api import names
from berth.placement.decisions import Evict
from berth.placement.gangs.groups import Group
from berth.placement.rejections import REFUSALS
from tests.support.manifests import a_class, a_group, a_node, a_pod, a_queue, a_quota
from tests.support.queues import HOUR, Jobs, after_a_restart, lasting, one_node


def test_a_job_is_released_only_when_its_whole_gang_fits_on_real_nodes():
    cluster = Jobs(a_node("n1", gpus=3), a_node("n2", gpus=3), a_queue("main"))
    cluster.submit("wide", 3, gpus=2)
    assert cluster.released() == []

    cluster.schedule(a_node("n3", gpus=2))
    assert cluster.released() == ["wide"]


@pytest.mark.parametrize("restart", [False, True])
def test_the_room_is_held_until_the_pods_arrive(restart):
    cluster = Jobs(a_node("n1", cards=["16Gi"] * 2), a_queue("main")).submit("train", 2, gpus=1)
    cluster = after_a_restart(cluster) if restart else cluster

    cluster.schedule(a_pod("intruder", gpu_memory="1Gi")).start("train")

    assert [cluster.node_of(name) for name in ("train-0", "train-1", "intruder")] == ["n1", "n1", None]
    assert cluster.job_status("train")["reservation"] is None


def test_a_later_stage_is_reserved_and_binds_on_arrival():
    cluster = one_node(3).run("mpi", 2, gpus=1, role="worker", later={"gpus": 1})
    cluster = after_a_restart(cluster).schedule(a_pod("intruder", gpus=1))

    cluster.schedule(a_pod("launcher", gpus=1, group="mpi", role="launcher"))

    assert (cluster.node_of("launcher"), cluster.node_of("intruder")) == ("n1", None)


@pytest.mark.parametrize(("order", "first"), [("Priority", "urgent"), ("FIFO", "old")])
def test_order_within_a_queue(order, first):
    cluster = one_node(1, a_class("high", 9), order=order).run("running", gpus=1)
    cluster.submit("old", gpus=1).submit("urgent", gpus=1, spec={"priorityClassName": "high"})

    assert cluster.end("running").released() == [first]


@pytest.mark.parametrize("restart", [False, True])
def test_fair_share_favours_the_namespace_that_has_used_less(restart):
    cluster = one_node(1, order="FairShare").run("past", namespace="heavy", gpus=1).advance(HOUR).end("past")
    cluster.run("running", namespace="third", gpus=1)
    cluster.submit("more", namespace="heavy", gpus=1).submit("first", namespace="light", gpus=1)
    cluster = after_a_restart(cluster) if restart else cluster

    assert cluster.end("running").released() == ["first"]


def test_past_use_fades():
    cluster = one_node(1, order="FairShare").run("a", namespace="once", gpus=1).advance(10 * HOUR).end("a")
    cluster.advance(240 * HOUR).run("b", namespace="lately", gpus=1).advance(HOUR)
    cluster.submit("again", namespace="lately", gpus=1).submit("back", namespace="once", gpus=1)

    assert cluster.end("b").released() == ["back"]


def test_a_queue_of_higher_priority_goes_first():
    cluster = one_node(1, a_queue("fast", priority=5)).run("running", gpus=1)
    cluster.submit("old", gpus=1).submit("new", gpus=1, queue="fast")

    assert cluster.end("running").released() == ["new"]


def test_max_running_jobs():
    cluster = one_node(maxRunningJobs=1).run("a", gpus=1).submit("b", gpus=1)
    assert cluster.cause("b") == "Queued: JobQueue main runs its maxRunningJobs of 1"
    assert (cluster.status("JobQueue", "main")["pending"], cluster.status("JobQueue", "main")["running"]) == (
        1,
        1,
    )

    assert cluster.end("a").released() == ["b"]


@pytest.mark.parametrize(
    ("queue", "cause"),
    [
        (a_queue("other"), "QueueUnavailable: JobQueue main doesn't exist"),
        (a_queue("main", paused=True), "Queued: JobQueue main is paused"),
        (
            a_queue("main", namespaces=["x"]),
            "QueueUnavailable: JobQueue main takes no jobs from namespace default",
        ),
    ],
)
def test_a_closed_queue_says_so_until_it_opens(queue, cause):
    cluster = Jobs(a_node("n1", gpus=1), queue).submit("job", gpus=1)
    assert cluster.cause("job") == cause

    assert cluster.schedule(a_queue("main")).released() == ["job"]


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        ({"cpu": "100"}, "less than 100 cpu"),
        ({"count": 2, "cpu": "100"}, "it needs 2 pods at once"),
        ({"gpus": 5}, "at most 4"),
    ],
)
def test_a_job_that_could_never_fit_says_so_and_blocks_nobody(ask, words):
    quota = a_quota("team", namespaces=["default"], max={names.GPU: 4})
    cluster = one_node(8, quota, whenBlocked="Block").submit("huge", **ask).submit("small", gpus=1)

    assert cluster.released() == ["small"]
    assert cluster.cause("huge").startswith("TooLarge: it could not start even on an empty cluster")
    assert words in cluster.cause("huge")
    assert "huge" not in cluster.cause("huge")


def test_a_job_that_needs_a_cordoned_node_is_not_told_that_it_can_never_run():
    taint = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
    drained = a_node("n2", gpus=8) | {"spec": {"unschedulable": True, "taints": [taint]}}
    cluster = one_node(8, drained, whenBlocked="Block")
    cluster.submit("pair", 2, gpus=8).submit("three", 3, gpus=8).submit("small", gpus=1)

    assert cluster.released() == ["small"]
    assert cluster.cause("pair").startswith("NodesCordoned: it can't start until nodes are uncordoned")
    assert cluster.cause("pair").partition(":")[0] not in REFUSALS
    assert cluster.cause("three").startswith("TooLarge")


def test_a_job_whose_volume_is_not_ready_is_not_told_that_it_can_never_run():
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    cluster = one_node(8).submit("pair", 2, gpus=1, volumes=volumes)

    assert cluster.cause("pair").startswith("VolumesNotReady: it can't start until its volumes are ready")
    assert cluster.cause("pair").partition(":")[0] not in REFUSALS


@pytest.mark.parametrize(
    ("policy", "ahead"), [("Block", []), ("Skip", ["long", "undeclared", "short"]), ("Backfill", ["short"])]
)
def test_who_goes_ahead_of_a_blocked_head(policy, ahead):
    cluster = one_node(whenBlocked=policy).run("running", gpus=4, spec=lasting("2h")).submit("head", gpus=8)
    cluster.submit("long", gpus=1, spec=lasting("3h")).submit("undeclared", gpus=1)
    cluster.submit("short", gpus=1, spec=lasting("1h"))

    assert cluster.released() == ["running", *ahead]


def test_a_long_job_may_take_what_the_head_will_not_need():
    cluster = one_node().run("running", gpus=4, spec=lasting("2h")).submit("head", gpus=6)
    cluster.submit("spare", gpus=2).submit("too-much", gpus=1)
    assert cluster.released() == ["running", "spare"]

    assert cluster.start("spare").end("running").released() == ["head", "spare"]


def test_a_pod_outside_the_queues_cannot_delay_the_head():
    cluster = one_node(8, a_queue("x")).run("running", gpus=4, spec=lasting("2h")).submit("head", gpus=8)
    cluster.schedule(a_pod("service", gpus=1))
    assert cluster.why("service").summary() == "0/1 nodes: 1 is reserved for the job at the head of a queue"

    assert cluster.end("head").node_of("service") == "n1"


@pytest.mark.parametrize("restart", [False, True])
def test_a_job_that_went_ahead_and_overruns_is_sent_back_when_the_head_needs_the_room(restart):
    cluster = one_node().run("running", gpus=4, spec=lasting("2h")).submit("head", gpus=8)
    cluster.run("liar", gpus=2, spec=lasting("1h")).advance(1.5 * HOUR).schedule()
    assert cluster.evicted == []
    cluster = after_a_restart(cluster) if restart else cluster

    cluster.end("running")
    assert (cluster.evicted, cluster.released()) == (["liar-0"], [])
    assert cluster.reap().schedule().released() == ["head"]


def test_a_job_that_waited_its_turn_may_overrun():
    cluster = one_node().run("slow", gpus=4, spec=lasting("1h")).submit("head", gpus=8)

    assert cluster.advance(5 * HOUR).schedule().evicted == []


@pytest.mark.parametrize("limit", ["quota", "nodes"])
def test_a_large_job_starts_in_bounded_time_with_no_declared_times(limit):
    quota = a_quota("team", namespaces=["default"], max={names.GPU: 8})
    cluster = one_node(64, quota) if limit == "quota" else one_node(8)
    cluster.run("a", gpus=2).run("b", gpus=2).submit("large", gpus=6)
    cluster.submit("c", gpus=2).submit("d", gpus=2)
    assert cluster.released() == ["a", "b"]

    assert cluster.end("b").released() == ["a", "large"]


def test_room_that_services_hold_is_not_waited_for():
    cluster = one_node(8, a_pod("service", gpus=4, node="n1")).submit("head", gpus=8).submit("small", gpus=2)

    assert cluster.released() == ["small"]
    assert cluster.advance(2).schedule().job_status("head")["estimatedStart"] is None


def test_positions_and_estimates():
    cluster = one_node().run("running", gpus=8, spec=lasting("2h"))
    cluster.submit("second", gpus=8, spec=lasting("1h")).submit("third", gpus=8).submit("fourth", gpus=8)
    cluster.advance(2).schedule()

    shown = [cluster.job_status(name) for name in ("second", "third", "fourth")]
    assert [(each["queuePosition"], each["estimatedStart"]) for each in shown] == [
        (1, "2023-11-15T00:13:20Z"),
        (2, "2023-11-15T01:13:20Z"),
        (3, None),
    ]


def test_a_release_rewrites_few_of_those_that_wait():
    cluster = one_node(1).run("running", gpus=1, spec=lasting("1h"))
    for number in range(200):
        cluster.submit(f"job-{number}", gpus=1, spec=lasting("1h"))
    cluster.advance(HOUR).schedule().scheduler.changed.clear()

    cluster.end("running").advance(2).schedule()

    assert cluster.released() == ["job-0"]
    assert len([key for kind, key in cluster.scheduler.changed if kind is Group]) < 40


def test_quota_fits_releases_without_nodes_and_still_charges_the_quota():
    quota = a_quota("team", namespaces=["default"], max={names.GPU: 8})
    cluster = Jobs(quota, a_queue("main", releaseWhen="QuotaFits")).submit("a", 2, gpus=4).submit("b", gpus=1)
    cluster.start("a")
    assert (cluster.released(), cluster.why("a-0").reason) == (["a"], "Unschedulable")

    cluster.schedule(a_node("n1", gpus=16))
    assert (cluster.node_of("a-1"), cluster.released()) == ("n1", ["a"])


def test_a_job_that_does_not_start_in_time_backs_off_and_lets_others_run():
    cluster = one_node(1, startTimeoutSeconds=60).submit("stuck", gpus=1).submit("next", gpus=1)

    cluster.advance(61).schedule()
    assert (cluster.released(), cluster.job_status("stuck")["attempts"]) == (["next"], 1)
    assert cluster.start("next").advance(100).schedule().end("next").released() == ["stuck"]


def test_a_hold_frees_the_room_and_the_turn():
    cluster = one_node(1).submit("held", gpus=1).submit("next", gpus=1)

    assert cluster.describe("held", on_hold=True).schedule().released() == ["next"]
    assert cluster.describe("held").end("next").released() == ["held"]


def test_a_queued_job_reclaims_its_guarantee_and_the_victim_is_queued_again():
    quotas = [
        a_quota("a", namespaces=["a"], min={names.GPU: 2}),
        a_quota("b", namespaces=["b"], min={names.GPU: 6}),
    ]
    cluster = one_node(8, *quotas).run("base", 3, namespace="b", gpus=2).advance(10)
    cluster.run("extra", 2, namespace="b", gpus=1).submit("b-next", namespace="b", gpus=1)

    cluster.submit("owner", namespace="a", gpus=2)
    assert (sorted(cluster.evicted), cluster.released()) == (["extra-0", "extra-1"], ["base"])

    assert cluster.reap().schedule().released() == ["base", "owner"]
    assert cluster.job_status("extra")["phase"] == "Queued"


def test_a_job_that_evicted_to_keep_out_of_reserved_room_does_not_then_take_that_room():
    nodes = a_node("n1", gpus=4), a_node("n2", gpus=1)
    cluster = Jobs(*nodes, a_queue("first", priority=1), a_queue("main"))
    cluster.run("long", gpus=3, priority=9, spec=lasting("1h")).schedule(a_pod("low", gpus=1, node="n2"))
    cluster.submit("head", gpus=4, queue="first")

    cluster.submit("small", gpus=1, priority=5)
    assert (list(cluster.evicted), cluster.released()) == (["low"], ["long"])

    assert cluster.reap().schedule().start("small").node_of("small-0") == "n2"


def test_a_job_stays_released_if_its_eviction_is_refused():
    cluster = one_node(2).run("low", 2, gpus=1).add(a_pod("high", gpus=2, priority=9))
    [evict] = [each for each in cluster.scheduler.run(cluster.now) if isinstance(each, Evict)]
    assert cluster.released() == []

    cluster.scheduler.eviction_refused(evict.victims, cluster.now)

    assert cluster.schedule().released() == ["low"]


def test_a_job_whose_held_room_is_taken_is_queued_again():
    cluster = one_node(2).submit("low", 2, gpus=1).schedule(a_pod("high", gpus=1, priority=9))

    assert (cluster.node_of("high"), cluster.released(), cluster.evicted) == ("n1", [], [])


def test_a_plain_pod_group_waits_with_its_pods():
    cluster = one_node(2).run("running", gpus=2)
    cluster.schedule(
        a_group("plain", 2, queue="main"), *(a_pod(name, gpus=1, group="plain") for name in "ab")
    )
    cluster.submit("younger", gpus=1)
    assert cluster.why("a").reason == "Queued"

    cluster.end("running")
    assert (cluster.node_of("a"), cluster.node_of("b"), cluster.released()) == ("n1", "n1", [])

    cluster.finish("a").finish("b").schedule()
    assert (cluster.released(), cluster.status("PodGroup", "plain")["phase"]) == (["younger"], "Succeeded")


def test_a_sweep_keeps_one_seat_and_its_further_pods_wait_behind_the_head():
    cluster = one_node(2).run("sweep", 3, gpus=1, spec={"minMember": 1})
    cluster.add(a_queue("main", whenBlocked="Skip")).submit("younger", gpus=1)

    cluster.finish("sweep-0").schedule()

    assert (cluster.node_of("sweep-2"), cluster.released()) == (None, ["sweep", "younger"])

    cluster.submit("youngest", gpus=1).finish("sweep-1").schedule()

    assert (cluster.node_of("sweep-2"), cluster.released()) == ("n1", ["sweep", "younger"])


def test_a_job_says_what_it_would_evict_when_evictions_are_only_reported():
    cluster = Jobs(a_node("n1", gpus=1), a_queue("main"), a_class("high", 9), evict=False).run("low", gpus=1)
    cluster.submit("urgent", gpus=1, priorityClassName="high").schedule(a_node("n2"))

    assert (cluster.released(), cluster.evicted) == (["low"], [])
    assert "would evict 1 pod" in cluster.cause("urgent")
    assert len([each for each in cluster.decisions if isinstance(each, Evict)]) == 1


@pytest.mark.parametrize(("gpus", "released"), [(3, ["job"]), (2, [])])
def test_a_job_that_grows_before_its_pods_exist_needs_room_for_all_of_them(gpus, released):
    cluster = one_node(gpus).submit("job", 2, gpus=1).submit("job", 3, gpus=1)

    assert cluster.released() == released
    assert len(cluster.scheduler.queues.placeholders.of("default/job")) == 3 * len(released)
