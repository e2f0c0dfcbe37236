"""Estimated starts, which come from placing the waiting jobs on a copy of the cluster."""

import pytest

from berth.api import names
from berth.placement.queues import estimates, starts
from berth.placement.reservations.runtimes import LATE_SECONDS
from tests.support.core import START
from tests.support.manifests import a_class, a_node, a_pod, a_queue, a_quota
from tests.support.queues import HOUR, Jobs, lasting, one_node
from tests.support.teams import a_team


def hours_until(cluster, *jobs):
    cluster.advance(2).schedule()
    shown = cluster.scheduler.queues.status.forecast.shown
    starts = [shown[cluster.key(name)].start for name in jobs]
    return [start and round((start - START) / HOUR, 2) for start in starts]


def two_nodes(*more, **queue):
    return Jobs(a_node("n1", gpus=4), a_node("n2", gpus=4), a_queue("main", **queue), *more)


def test_scattered_gpus_give_no_estimate():
    cluster = two_nodes(*(a_pod(f"service-{node}", gpus=2, node=node) for node in ("n1", "n2")))
    cluster.run("running", cpu=1, spec=lasting("1h")).submit("head", gpus=4, spec=lasting("1h"))

    assert hours_until(cluster, "head") == [None]


def test_a_job_behind_the_head_waits_for_a_whole_node():
    cluster = two_nodes().run("a", gpus=3, spec=lasting("1h")).run("b", gpus=3, spec=lasting("5h"))
    cluster.submit("head", gpus=3, spec=lasting("2h")).submit("pair", gpus=2, spec=lasting("1h"))

    assert hours_until(cluster, "head", "pair") == [1, 3]


def test_a_job_that_a_reservation_keeps_out_starts_after_the_head():
    cluster = Jobs(a_node("n1", gpus=4), a_node("n2", gpus=4, labels={"pool": "other"}), a_queue("main"))
    cluster.schedule(a_pod("service", gpus=3, node="n2")).run("running", gpus=2, spec=lasting("2h"))
    cluster.submit("head", gpus=4, spec=lasting("1h")).submit("long", gpus=2, spec=lasting("9h"))

    assert cluster.cause("long").startswith(("RoomReserved", "Queued"))
    assert hours_until(cluster, "head", "long") == [2, 3]


@pytest.mark.parametrize(
    ("policy", "starts"), [("Backfill", [4, 5, 1]), ("Skip", [10, 1, 4]), ("Block", [4, 5, 5])]
)
def test_the_queue_s_policy_decides(policy, starts):
    cluster = one_node(whenBlocked=policy).run("a", gpus=4, spec=lasting("1h"))
    cluster.run("b", gpus=4, spec=lasting("4h")).submit("head", gpus=8, spec=lasting("1h"))
    cluster.submit("long", gpus=4, spec=lasting("9h")).submit("short", gpus=4, spec=lasting("2h"))

    assert hours_until(cluster, "head", "long", "short") == starts


def test_a_quota_and_max_running_jobs_count():
    quota = a_quota("team", namespaces=["capped"], max={names.GPU: 2})
    cluster = one_node(8, quota, maxRunningJobs=2).run("a", namespace="capped", gpus=2, spec=lasting("3h"))
    cluster.run("b", gpus=1, spec=lasting("1h")).submit("c", gpus=1, spec=lasting("1h"))
    cluster.submit("d", namespace="capped", gpus=1, spec=lasting("1h"))

    assert hours_until(cluster, "c", "d") == [1, 3]


@pytest.mark.parametrize(("evict", "starts"), [(True, [1, 11]), (False, [9, 10])])
def test_a_reclaim_to_come_counts_and_its_victim_runs_again(evict, starts):
    teams = a_team("owner", 8, 8), a_team("guest", 0, 8, minRuntimeSeconds=HOUR)
    cluster = Jobs(a_node("n1", gpus=8), a_queue("main"), *teams, evict=evict)
    cluster.run("borrower", namespace="guest", gpus=8, spec=lasting("9h"))
    cluster.submit("owed", namespace="owner", gpus=8, spec=lasting("1h"))
    cluster.submit("last", namespace="guest", gpus=8, spec=lasting("1h"))

    assert hours_until(cluster, "owed", "last") == starts
    assert cluster.evicted == []


def test_a_job_whose_victims_are_leaving_is_due():
    cluster = one_node(8, a_class("high", 9), a_pod("victim", gpus=8, node="n1"))
    cluster.submit("urgent", gpus=8, priorityClassName="high", priority=9, spec=lasting("1h"))

    assert hours_until(cluster.submit("next", gpus=8), "urgent", "next") == [0, 1]


def test_an_estimate_is_withdrawn_once_the_job_ahead_is_well_past_its_time():
    cluster = one_node(whenBlocked="Skip").run("running", gpus=8, spec=lasting("1h")).submit("head", gpus=8)
    assert hours_until(cluster, "head") == [1]
    assert cluster.scheduler.next_due() == START + HOUR + LATE_SECONDS

    assert hours_until(cluster.advance(HOUR + LATE_SECONDS), "head") == [None]
    assert cluster.scheduler.next_due() is None


def test_a_long_line_has_positions_for_all_and_starts_for_the_first(monkeypatch):
    monkeypatch.setattr(estimates, "_MOST_WORK", 10)
    cluster = one_node(1).run("running", gpus=1, spec=lasting("1h"))
    for number in range(12):
        cluster.submit(f"job-{number}", gpus=1, spec=lasting("1h"))

    assert hours_until(cluster, "job-0", "job-3", "job-11") == [1, 4, None]
    assert cluster.job_status("job-11")["queuePosition"] == 12


def test_a_release_does_not_wait_for_the_estimates():
    cluster = one_node(1).run("running", gpus=1, spec=lasting("1h"))
    for number in range(12):
        cluster.submit(f"job-{number}", gpus=1, spec=lasting("1h"))
    cluster.advance(2)
    for _ in range(3):
        assert cluster.scheduler.step(cluster.now) == []
    assert cluster.job_status("job-0")["estimatedStart"] is None

    assert cluster.end("running").released() == ["job-0"]
    assert hours_until(cluster.start("job-0"), "job-1", "job-2") == [1, 2]


def a_busy_line(monkeypatch):
    """Its twelve starts have just been worked out, and for a while only the first four can be again."""
    monkeypatch.setattr(starts, "_NEAR_WORK", 1)
    monkeypatch.setattr(starts, "_FAR_WORK_A_SECOND", 0.3)
    cluster = one_node(1, a_class("urgent", 10)).run("running", gpus=1, spec=lasting("1h"))
    for number in range(12):
        cluster.submit(f"job-{number}", gpus=1, spec=lasting("1h"))
    assert hours_until(cluster, "job-0", "job-11") == [1, 12]
    return cluster


def test_between_whole_estimates_the_further_starts_stand(monkeypatch):
    cluster = a_busy_line(monkeypatch).submit("last", gpus=1)

    assert hours_until(cluster, "job-0", "job-11", "last") == [1, 12, None]
    assert cluster.job_status("last")["queuePosition"] == 13
    assert cluster.scheduler.next_due() < cluster.now + 120
    assert hours_until(cluster.advance(120), "last") == [13]


def test_the_further_starts_are_withdrawn_once_the_nearest_prove_them_wrong(monkeypatch):
    cluster = a_busy_line(monkeypatch)

    cluster.submit("first", gpus=1, spec=lasting("9h") | {"priorityClassName": "urgent"})

    assert hours_until(cluster, "job-0", "job-11") == [10, None]
    assert hours_until(cluster.advance(120), "job-11") == [21]
