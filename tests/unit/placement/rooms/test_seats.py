"""A job owns its room: through gaps between pods, stages, growth, losses and restarts."""

import pytest

from berth.api import names
from berth.placement.decisions import Evict
from berth.placement.model.workloads import PodSet, Workload
from tests.support.core import Scenario
from tests.support.manifests import a_claim, a_group, a_node, a_pod, a_queue, a_quota
from tests.support.queues import Jobs, a_template, after_a_restart, lasting, one_node
from tests.support.teams import restarted

restarts = pytest.mark.parametrize("restart", [False, True])
RESTART_ALL = {"onMemberLoss": "RestartAll"}


def in_stages(cluster, *stages, **options):
    """Each stage is a role, a count and a request, and begins when those before it have succeeded."""
    sets = [
        PodSet(
            a_template("set", "default", {"role": role, **ask}),
            count,
            later=at > 0,
            after=frozenset(each[0] for each in stages[:at]),
            completions=count,
            **options,
        )
        for at, (role, count, ask) in enumerate(stages)
    ]
    group = a_group("set", stages[0][1], queue="main")
    group["metadata"]["annotations"] = {names.JOB: "JobSet/set"}
    if ("PodGroup", "default/set") not in cluster.objects:
        cluster.add(group)
    cluster.scheduler.set_object(Workload, "default/set", Workload(pod_sets=tuple(sets)))
    return cluster.schedule()


def pods_of(stage, numbers=None):
    role, count, ask = stage
    return [a_pod(f"{role}-{n}", group="set", role=role, **ask) for n in numbers or range(count)]


def causes(cluster, name):
    return [(each["event"], each["cause"]) for each in cluster.status("PodGroup", name)["history"]]


@restarts
@pytest.mark.parametrize("end", ["Failed", "Succeeded", "deleted"])
def test_the_seat_of_a_pod_that_will_be_made_again_is_kept(end, restart):
    cluster = one_node(2).run("train", 2, gpus=1).submit("later", gpus=1)
    cluster.delete("Pod", "train-0") if end == "deleted" else cluster.finish("train-0", end)
    cluster = after_a_restart(cluster.schedule()) if restart else cluster.schedule()
    assert cluster.released() == ["train"]

    assert cluster.schedule(a_pod("again", group="train", gpus=1)).node_of("again") == "n1"


def test_a_seat_is_freed_by_the_success_itself_before_the_job_s_status_says_so():
    stage = ("work", 2, {"gpus": 1})
    cluster = in_stages(one_node(2), stage).schedule(*pods_of(stage)).submit("later", gpus=1)

    assert cluster.finish("work-0").schedule().released() == ["later"]


@restarts
@pytest.mark.parametrize("cards", [{"gpus": 8}, {"cards": ["16Gi"] * 8}])
@pytest.mark.parametrize(
    "stages",
    [
        [("fetch", 1, {"cpu": 1}), ("train", 8, {"gpus": 1})],
        [("prepare", 2, {"gpus": 3}), ("train", 4, {"gpus": 2}), ("score", 1, {"gpus": 8})],
        [("probe", 2, {"gpu_memory": "8Gi"}), ("train", 1, {"gpus": 8})],
    ],
)
def test_stages_in_sequence_hold_the_largest_from_start_to_end(stages, cards, restart):
    if "gpus" in cards and "gpu_memory" in stages[0][2]:
        stages = [("probe", 2, {"gpus": 1}), stages[1]]
    quota = a_quota("team", namespaces=["default"], max={names.GPU: 8})
    cluster = in_stages(Jobs(a_node("n1", **cards), a_queue("main"), quota), *stages)
    cluster.schedule(a_pod("intruder", gpus=1, namespace="other"))
    for stage in stages:
        assert cluster.node_of("intruder", "other") is None
        cluster = in_stages(restarted(cluster), *stages) if restart else cluster
        pods = [pod["metadata"]["name"] for pod in pods_of(stage)]
        assert set(map(cluster.schedule(*pods_of(stage)).node_of, pods)) == {"n1"}
        for name in pods:
            cluster.finish(name).schedule()

    assert cluster.node_of("intruder", "other") == "n1"


def test_a_later_stage_binds_whole_and_is_evicted_whole():
    fetch, train = ("fetch", 1, {"cpu": 1}), ("train", 2, {"gpus": 1})
    cluster = in_stages(one_node(2), fetch, train).schedule(*pods_of(fetch)).finish("fetch-0")
    assert cluster.schedule(*pods_of(train, [0])).node_of("train-0") is None

    cluster.schedule(*pods_of(train, [1])).schedule(a_pod("urgent", gpus=1, priority=9))

    assert sorted(cluster.evicted) == ["train-0", "train-1"]
    assert causes(cluster, "set") == [("Released", "ItsTurn"), ("Requeued", "Preempted")]


def test_pods_that_come_in_turn_bind_as_they_arrive():
    stage = ("work", 2, {"gpus": 1})
    cluster = in_stages(one_node(2), stage, in_turn=True)

    assert cluster.schedule(*pods_of(stage, [0])).node_of("work-0") == "n1"


def test_a_kept_seat_is_taken_only_with_the_whole_job():
    cluster = one_node(2).run("train", 2, gpus=1).finish("train-0", "Failed").schedule()

    cluster.schedule(a_pod("urgent", gpus=1, priority=9))

    assert (cluster.evicted, cluster.released()) == (["train-1"], [])


@restarts
def test_growth_is_new_work(restart):
    cluster = one_node(8, order="FIFO").run("first", gpus=3, spec=lasting("1h"))
    cluster.submit("head", gpus=7).run("grow", gpus=1, spec=lasting("30h"))
    cluster = after_a_restart(cluster) if restart else cluster

    cluster.submit("grow", 5, gpus=1, spec=lasting("30h"))
    cluster.schedule(*(a_pod(f"more-{n}", group="grow", gpus=1) for n in range(4)))

    assert cluster.why("more-0").reason == "RoomReserved"
    assert cluster.end("first").released() == ["head", "grow"]


def test_pods_that_outlast_their_pod_group_cost_the_head_nothing():
    cluster = one_node(8, order="FIFO").run("first", gpus=4, spec=lasting("1h")).submit("head", gpus=8)
    cluster.submit("long", gpus=2, spec=lasting("5h")).run("short", gpus=2, spec=lasting("10m"))

    cluster.delete("PodGroup", "short").schedule().end("first")

    assert cluster.delete("Pod", "short-0").schedule().released() == ["head"]


def test_room_whose_pods_never_come_is_freed_within_a_minute():
    cluster = one_node(2).submit("stuck", 2, gpus=1).submit("next", gpus=1)
    cluster.schedule(a_pod("stuck-0", group="stuck", gpus=1))

    assert cluster.advance(50).schedule().released() == ["next"]
    assert causes(cluster, "stuck")[-1] == ("Requeued", "PodsNotCreated")


def test_a_controller_s_back_off_is_waited_for():
    cluster = one_node(4).run("train", 4, gpus=1).submit("next", gpus=1)
    for number in range(4):
        cluster.finish(f"train-{number}", "Failed").schedule()

    assert cluster.advance(80).schedule().released() == ["train"]


def test_a_victim_that_never_ends_is_given_up_on():
    cluster = one_node(2, a_node("n2", gpus=2)).schedule(a_pod("a", gpus=2), a_pod("b", gpus=2))
    assert len(cluster.schedule(a_pod("urgent", gpus=2, priority=9)).advance(29).schedule().evicted) == 1

    assert sorted(cluster.advance(2).schedule().evicted) == ["a", "b"]


def test_a_job_whose_pod_never_ends_says_how_to_free_it_and_holds_no_room():
    cluster = one_node(2).run("train", gpus=1).schedule(a_pod("urgent", gpus=2, priority=9))

    assert "kubectl delete pod train-0 -n default --force" in cluster.advance(31).schedule().cause("train")
    assert cluster.released() == []


@restarts
def test_restart_all_restarts_in_its_own_room_and_a_new_seat(restart):
    nodes = [a_node(name, gpus=1) for name in ("n1", "n2")]
    cluster = Jobs(*nodes, a_queue("main")).run("train", 2, gpus=1, spec=RESTART_ALL).submit("later", gpus=1)
    drained = cluster.node_of("train-0")
    cluster.add(a_node(drained, gpus=1, cordoned=True)).terminate("train-0").schedule()
    [evict] = [each for each in cluster.decisions if isinstance(each, Evict)]
    assert (evict.restart, {pod.name for pod in evict.victims}) == (True, {"train-0", "train-1"})

    cluster = after_a_restart(cluster) if restart else cluster
    cluster.reap().schedule(a_node("n3", gpus=1)).start("train")

    assert {cluster.node_of(f"train-{n}") for n in range(2)} == {"n1", "n2", "n3"} - {drained}
    assert causes(cluster, "train") == [("Released", "ItsTurn"), ("Restarted", "MemberDisrupted")]


@restarts
def test_a_plain_group_keeps_a_lost_member_s_seat_until_its_time_out(restart):
    members = [a_pod(name, group="g", gpus=1) for name in "ab"]
    cluster = one_node(2).schedule(a_group("g", 2, scheduleTimeoutSeconds=60), *members)
    cluster.schedule(a_pod("intruder", gpus=1)).delete("Pod", "a").schedule()
    cluster = restarted(cluster).schedule() if restart else cluster
    assert cluster.advance(59).schedule().node_of("intruder") is None

    assert cluster.advance(2).schedule().node_of("intruder") == "n1"


def test_a_pod_that_exits_0_while_it_is_deleted_is_no_success():
    cluster = one_node(2).schedule(a_group("g", 2), *(a_pod(name, group="g", gpus=1) for name in "ab"))

    cluster.terminate("a").finish("a").schedule()

    assert (cluster.status("PodGroup", "g")["succeeded"], cluster.status("PodGroup", "g")["failed"]) == (0, 0)


def test_work_that_nothing_would_run_again_is_not_evicted():
    cluster = one_node(1).run("queue", gpus=1).describe("queue", resumable=False)

    assert cluster.schedule(a_pod("urgent", gpus=1, priority=9)).evicted == []


@pytest.mark.parametrize("cards", [{"gpus": 4}, {"cards": ["16Gi"] * 4}])
def test_a_restart_beside_it_keeps_no_job_from_its_own_seats(cards):
    cluster = Jobs(a_node("n1", **cards), a_queue("main"))
    cluster.run("slow", 2, gpus=1, spec=RESTART_ALL).run("wave", 2, gpus=1)
    cluster.terminate("slow-0").schedule().finish("wave-0").finish("wave-1").schedule()

    cluster.schedule(*(a_pod(name, group="wave", gpus=1) for name in "ab"))

    assert (cluster.node_of("a"), cluster.node_of("b")) == ("n1", "n1")


def test_a_failure_promises_no_restart_that_its_job_may_not_have():
    cluster = one_node(2).run("train", 2, gpus=1, spec=RESTART_ALL).finish("train-0", "Failed").schedule()

    [evict] = [each for each in cluster.decisions if isinstance(each, Evict)]

    assert evict.cause == "as pod train-0 failed, and its whole gang restarts if it has a retry left"


def test_restart_all_restarts_a_job_that_has_grown_and_keeps_all_its_room():
    cluster = (
        one_node(4).run("train", 2, gpus=1, spec=RESTART_ALL).submit("train", 4, gpus=1, spec=RESTART_ALL)
    )
    cluster.schedule(*(a_pod(f"train-{n}", group="train", gpus=1) for n in (2, 3))).submit("later", gpus=1)

    cluster.terminate("train-0").schedule().reap().schedule()

    assert (len(cluster.evicted), cluster.released()) == (4, ["train"])


def test_restart_all_notices_a_loss_in_a_later_wave_while_the_operator_was_away():
    cluster = one_node(2).run("waves", 2, gpus=1, spec=RESTART_ALL).finish("waves-0")
    cluster.schedule(a_pod("next", group="waves", gpus=1))
    again = restarted(cluster)
    del again.objects["Pod", "default/next"]
    cluster = Jobs(*again.objects.values())
    cluster.now, cluster.jobs = again.now, {"waves": ("default", 2, {"gpus": 1}, None)}

    assert cluster.describe("waves").schedule().evicted == ["waves-1"]


def test_a_raised_minimum_passes_no_reservation():
    cluster = one_node(4).run("first", gpus=2, spec=lasting("1h")).submit("head", gpus=4)
    cluster.schedule(a_group("g", 1), a_pod("idle", group="g"))

    cluster.schedule(a_group("g", 2), a_pod("more", group="g", gpus=2))

    assert cluster.why("more").reason == "RoomReserved"


@pytest.mark.parametrize(("seconds", "causes_then"), [(10, []), (50, [("Requeued", "RoomLost")])])
def test_a_job_that_loses_a_seat_before_it_starts_waits_a_little_for_another(seconds, causes_then):
    cluster = one_node(1, a_node("n2", gpus=1)).submit("train", 2, gpus=1)

    cluster.schedule(a_node("n2", gpus=1, cordoned=True)).start("train").advance(seconds).schedule()
    cluster.schedule(a_node("n2", gpus=1))

    assert causes(cluster, "train")[1:] == causes_then
    assert bool(cluster.node_of("train-1")) == (not causes_then)


def test_a_seat_without_a_job_keeps_its_claim_s_spread_across_a_restart():
    claim = a_claim("c", memoryPerGPU="1Gi", policy="Spread")
    core = Scenario(a_node("n1", cards=["16Gi"] * 3), claim, a_group("g", 3))
    core.schedule(*(a_pod(name, group="g", claim="c") for name in "abc")).schedule()
    [seat] = (
        restarted(core.delete("Pod", "c").schedule()).schedule().scheduler.queues.placeholders.of("default/g")
    )
    assert (seat.claim, seat.shape.gpu_policy) == ("default/c", "Spread")
