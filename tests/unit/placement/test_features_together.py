"""Tiers and pinned cores, each with queues, quotas, preemption and restarts."""

from datetime import datetime

import pytest

from berth.api import names
from berth.placement.rejections import Reason
from berth.sandbox.nodes import spot_node, virtual_node
from tests.support.core import START, Scenario
from tests.support.machines import a_machine, a_pinned_pod, bridged_pairs, cache_groups
from tests.support.manifests import a_group, a_node, a_pod, a_queue
from tests.support.queues import Jobs, lasting
from tests.support.teams import a_team, restarted
from tests.support.tiers import a_fleet, three_tiers, tiers_of, web

HOUR = 3600
WEB = {"labels": {"app": "web"}, "cpu": 2}
PINNED = {names.CPU_POLICY: "Pinned", names.NUMA_POLICY: "SingleNUMANode"}


def after_a_restart(cluster):
    again = restarted(cluster)
    again.jobs = cluster.jobs
    for name in again.jobs:
        again.describe(name)
    return again.schedule()


def seconds_to_start(cluster, job):
    start = cluster.advance(1).schedule().job_status(job)["estimatedStart"]
    return start and pytest.approx(datetime.fromisoformat(start).timestamp() - START, abs=2)


def test_a_job_that_waits_for_a_tier_is_not_called_too_large():
    cluster = Jobs(*a_fleet(reserved=0), three_tiers(reserved={"waitSeconds": 120}), a_queue("main"))

    cause = cluster.submit("train", **WEB).cause("train")

    assert cause.startswith("Unschedulable") and "holds it up to 120 s" in cause


def test_a_job_is_expected_to_start_when_its_wait_for_a_tier_ends():
    cluster = Jobs(*a_fleet(), three_tiers(reserved={"waitSeconds": 120}), a_queue("main"))
    cluster.run("long", spec=lasting("5h"), **WEB).submit("train", **WEB)

    assert seconds_to_start(cluster, "train") == 120
    assert cluster.advance(120).schedule().released() == ["long", "train"]
    assert tiers_of(cluster.start("train"), "train-0") == ["spot"]


@pytest.mark.parametrize("queued", [False, True])
def test_a_jobs_wait_for_a_tier_ends_when_other_work_fills_it(queued):
    policy = three_tiers(reserved={"maxPods": 1, "waitSeconds": 120})
    cluster = Jobs(a_node("small", cpu=1), virtual_node("v"), policy, a_queue("main"), a_queue("other"))
    assert cluster.submit("train", **WEB).released() == []

    if queued:
        cluster.submit("little", queue="other", **WEB | {"cpu": 1})
    else:
        cluster.schedule(web("little", cpu=1))

    assert "train" in cluster.released()


def test_a_group_that_has_waited_in_its_queue_does_not_wait_again():
    cluster = Jobs(*a_fleet(reserved=0), three_tiers(reserved={"waitSeconds": 120}), a_queue("main"))
    cluster.schedule(a_group("g", 1, queue="main")).advance(100).schedule(web("a", group="g"))

    assert tiers_of(cluster.advance(21).schedule(), "a") == ["spot"]


def test_a_sweeps_further_pods_wait_for_the_tier_themselves():
    cluster = Jobs(*a_fleet(reserved=0), three_tiers(reserved={"waitSeconds": 120}), a_queue("main"))
    cluster.submit("sweep", 2, spec={"minMember": 1}, **WEB).advance(121).schedule().start("sweep")

    assert tiers_of(cluster, "sweep-0", "sweep-1") == ["spot", None]


def test_a_job_released_on_quota_alone_then_waits_where_an_autoscaler_sees_it():
    queue = a_queue("main", releaseWhen="QuotaFits", maxRunningJobs=1)
    cluster = Jobs(*a_fleet(reserved=0), three_tiers(reserved={"waitSeconds": 120}), queue)
    cluster.run("first", cpu=1).submit("train", **WEB).advance(HOUR).end("first").start("train")

    assert cluster.why("train-0").reason is Reason.UNSCHEDULABLE
    assert tiers_of(cluster.advance(121).schedule(), "train-0") == ["spot"]


@pytest.mark.parametrize("restart", [False, True])
def test_a_job_that_fits_only_on_a_virtual_node_holds_that_tiers_limit(restart):
    cluster = Jobs(*a_fleet(reserved=0, spot=0), three_tiers(burst={"maxPods": 2}), a_queue("main"))
    cluster.submit("train", 2, **WEB)
    cluster = after_a_restart(cluster) if restart else cluster

    cluster.schedule(web("intruder")).start("train")

    assert tiers_of(cluster, "train-0", "train-1", "intruder") == ["burst", "burst", None]


def test_held_seats_keep_their_tier_across_a_restart_where_tiers_share_nodes():
    tiers = [{"name": "first", "maxPods": 1}, {"name": "second", "maxPods": 2}]
    cluster = Jobs(a_node("n1", cpu=16), three_tiers(tiers=tiers), a_queue("main")).submit("train", 2, **WEB)

    cluster = after_a_restart(cluster).schedule(web("a"), web("b")).start("train")

    assert tiers_of(cluster, "train-0", "train-1", "a", "b") == ["second", "second", "first", None]


def test_a_job_beyond_every_tiers_limit_is_too_large():
    policy = three_tiers(burst={"maxPods": 2})
    cluster = Jobs(*a_fleet(), policy, a_queue("main")).submit("train", 3, **WEB)

    assert cluster.cause("train").startswith("TooLarge")
    assert "tier burst: it allows at most 2 pods" in cluster.cause("train")


@pytest.mark.parametrize("policy_first", [True, False])
def test_like_jobs_under_different_policies_are_judged_apart(policy_first):
    policy = three_tiers(selector={"matchLabels": {"job-name": "a"}}, tiers=[{"name": "x", "type": "spot"}])
    cluster = Jobs(a_node("n1"), a_queue("main", paused=True), *[policy] * policy_first)
    for name in "ab":
        cluster.submit(name, cpu=1, labels={"job-name": name})

    assert cluster.schedule(policy).schedule(a_queue("main")).released() == ["b"]


def test_no_job_goes_ahead_into_the_part_of_a_tiers_limit_that_the_head_needs():
    cluster = Jobs(virtual_node("virtual"), three_tiers(burst={"maxPods": 4}), a_queue("main"))
    cluster.run("running", 2, spec=lasting("1h"), **WEB).submit("head", 4, **WEB)

    cluster.submit("long", spec=lasting("9h"), **WEB).submit("short", spec=lasting("10m"), **WEB)

    assert cluster.released() == ["running", "short"]
    assert cluster.end("short").advance(HOUR).end("running").released() == ["head"]


def test_estimates_count_the_nodes_of_a_jobs_tiers_alone():
    policy = three_tiers(tiers=[{"name": "spot", "type": "spot"}])
    cluster = Jobs(*a_fleet(reserved=4), policy, a_queue("main"))
    cluster.run("running", spec=lasting("1h"), **WEB)
    cluster.submit("head", spec=lasting("1h"), **WEB).submit("next", spec=lasting("1h"), **WEB)

    assert seconds_to_start(cluster, "next") == 2 * HOUR


@pytest.mark.parametrize(
    ("mode", "evicted", "tier"), [("AfterAllTiers", [], "spot"), ("BeforeNextTier", ["low"], "reserved")]
)
def test_a_queued_gang_evicts_by_its_policys_mode(mode, evicted, tier):
    fleet = [*a_fleet(reserved=2, spot=2), a_pod("low", cpu=2, node="reserved-0", priority=-1)]
    cluster = Jobs(*fleet, three_tiers(preempt=mode), a_queue("main")).submit("train", 2, **WEB)

    cluster.reap().schedule().start("train")

    assert (cluster.evicted, tiers_of(cluster, "train-0", "train-1")) == (evicted, [tier, tier])


@pytest.mark.parametrize(
    ("mode", "evicted", "tier"),
    [("AfterAllTiers", ["own"], "spot"), ("BeforeNextTier", ["other", "own"], "reserved")],
)
def test_making_room_in_a_quota_empties_no_node_while_a_later_tier_has_room(mode, evicted, tier):
    cluster = Scenario(
        a_node("reserved", gpus=1, cpu=2),
        spot_node(a_node("spot", gpus=2, cpu=8)),
        a_team("default", most=1),
        three_tiers(preempt=mode),
        a_pod("other", cpu=2, node="reserved"),
        a_pod("own", gpus=1, node="spot"),
    )

    cluster.advance(10).schedule(web("high", gpus=1, priority=9)).reap().schedule()

    assert (sorted(cluster.evicted), tiers_of(cluster, "high")) == (evicted, [tier])


def test_room_made_on_a_virtual_node_is_held_again_after_a_restart():
    node = virtual_node("virtual")
    node["status"]["allocatable"]["cpu"] = "4"
    cluster = Scenario(node, three_tiers(), a_pod("low", cpu=3, node="virtual"))
    cluster = restarted(cluster.schedule(web("high", cpu=4, priority=9)))
    older = web("rival", priority=9)
    older["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"

    cluster.reap().schedule(older)

    assert tiers_of(cluster, "high", "rival") == ["burst", None]


def test_a_pinned_job_never_goes_to_a_virtual_node():
    cluster = Jobs(virtual_node("virtual"), three_tiers(), a_queue("main"))

    cause = cluster.submit("train", annotations=PINNED, **WEB).cause("train")

    assert cause.startswith("TooLarge") and "virtual nodes can give no pinned cores" in cause


@pytest.mark.parametrize("restart", [False, True])
def test_a_released_jobs_cores_are_held_until_its_pods_arrive(restart):
    cluster = Jobs(a_machine("n1", cpus=cache_groups()), a_queue("main"))
    cluster.submit("train", 2, cpu=2, annotations={names.CPU_POLICY: "Burst"})
    cluster = after_a_restart(cluster) if restart else cluster

    cluster.schedule(*(a_pinned_pod(name, 8) for name in "abc")).start("train")

    assert [cluster.node_of(name) for name in ("train-0", "train-1", *"abc")] == [*["n1"] * 4, None]


def test_no_pinned_job_goes_ahead_into_the_numa_node_that_the_head_needs():
    cluster = Jobs(a_machine("n1", cpus=cache_groups()), a_queue("main"))
    cluster.run("soon", cpu=12, annotations=PINNED, spec=lasting("1h"))
    cluster.run("late", cpu=6, annotations=PINNED, spec=lasting("9h"))
    cluster.submit("head", cpu=16, annotations=PINNED)

    cluster.submit("long", cpu=2, annotations=PINNED, spec=lasting("9h"))

    assert cluster.released() == ["soon", "late"]
    assert "head" in cluster.advance(HOUR).end("soon").released()


def test_cores_freed_by_an_eviction_are_held_again_after_a_restart():
    cluster = Scenario(a_machine("n1", cpus=cache_groups(numa=1)))
    cluster.schedule(a_pinned_pod("low", 2, policy="Burst"))
    cluster = restarted(cluster.schedule(a_pinned_pod("high", 10, policy="Burst", priority=9)))

    cluster.schedule(a_pinned_pod("rival", 2)).reap().schedule()

    assert [cluster.node_of(name) for name in ("high", "rival")] == ["n1", None]


def test_no_job_goes_ahead_onto_the_cards_that_the_head_needs_together():
    cluster = Jobs(a_machine("n1", bridged_pairs()), a_queue("main"))
    together = {names.NUMA_POLICY: "SingleNUMANode"}
    cluster.run("soon", gpus=3, annotations=together, spec=lasting("1h"))
    cluster.run("late", gpus=2, annotations=together, spec=lasting("9h"))
    cluster.submit("head", gpus=4, annotations=together)

    cluster.submit("long", gpus=1, spec=lasting("9h"))

    assert cluster.released() == ["soon", "late"]
    assert "head" in cluster.advance(HOUR).end("soon").released()


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("mode", "free_spot", "tier", "victims"),
    [
        ("AfterAllTiers", 2, "spot", 0),
        ("AfterAllTiers", 1, "reserved", 2),
        ("BeforeNextTier", 2, "reserved", 2),
    ],
)
def test_a_gang_takes_back_its_guarantee_within_one_tier(mode, free_spot, tier, victims, restart):
    cluster = Scenario(
        a_node("reserved", gpus=2),
        spot_node(a_node("spot", gpus=free_spot)),
        a_team("default", 2),
        a_team("other"),
        three_tiers(preempt=mode),
        *(a_pod(name, namespace="other", gpus=1, node="reserved") for name in "xy"),
    )
    cluster.advance(10).schedule(a_group("g", 2), *(web(name, gpus=1, group="g") for name in "ab"))
    evicted = list(cluster.evicted)

    cluster = (restarted(cluster) if restart else cluster).schedule().reap().schedule()

    assert tiers_of(cluster, "a", "b") == [tier, tier]
    assert len({*evicted, *cluster.evicted}) == victims
