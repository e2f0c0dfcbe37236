"""Faults that the histories of tests/unit/lives found. Their checks run throughout each scenario."""

import pytest

from tests.support.jobs import a_custom_job, a_jobset, a_queued_job, a_replicated_job, a_template
from tests.support.manifests import a_group, a_pod
from tests.unit.lives.cluster import changed
from tests.unit.lives.controllers.batch import Job
from tests.unit.lives.controllers.jobset import EXCLUSIVE, JobSet
from tests.unit.lives.controllers.kubeflow import MPIJob
from tests.unit.lives.controllers.plain import PlainPods
from tests.unit.lives.history import History
from tests.unit.lives.process import admit


@pytest.fixture
def life():
    """Four nodes of four cards, in two racks."""
    return History(0)


def start(life, controller, manifest, name="j", **seconds):
    """Pods of the roles without `seconds` never end."""
    manifest = changed(manifest, "metadata", name=name, namespace="default")
    if controller is not PlainPods:
        manifest = admit(life.cluster, manifest)
    life.jobs.append(job := controller(life.cluster, manifest, seconds))
    life.wait(10)
    return job


def start_jobset(life, *replicated, name="j", annotations=None, **seconds):
    manifest = a_jobset(*(each | {"replicas": 1} for each in replicated))
    return start(life, JobSet, changed(manifest, "metadata", annotations=annotations or {}), name, **seconds)


def start_plain(life, size, *, name="g", gang=True, **asks):
    spec = {"replicas": size, "group": a_group(name, size, namespace="default") if gang else None}
    spec["template"] = a_pod(name, labels={"app": name}, group=name if gang else None, **asks)
    return start(life, PlainPods, {"apiVersion": "v1", "kind": "Pods", "spec": spec}, name)


def status(life, job):
    return life.cluster.get("PodGroup", "default", job.group)["status"]


def seats(life, job):
    return [room["node"] for room in status(life, job).get("reservation", ()) for _ in range(room["count"])]


def causes(life, job):
    return [entry["cause"] for entry in status(life, job)["history"]]


def test_a_job_that_has_failed_keeps_no_seat(life):
    job = start(life, Job, a_queued_job("j", "q", 2, gpus=4, spec={"backoffLimit": 0}))

    life.cluster.end(job.pods[0], "Failed")
    life.wait(2)

    assert (job.outcome, seats(life, job)) == ("Failed", [])


def test_a_seat_moves_out_from_under_a_pod_that_hangs(life):
    job = start(life, Job, a_queued_job("j", "q", gpus=4, spec={"podReplacementPolicy": "Failed"}))
    life.cluster.hung.add(pod := job.pods[0])

    life.cluster.delete_pod(pod, "a user")
    life.wait(55)
    assert seats(life, job) == [pod.node]

    life.wait(10)
    assert seats(life, job) not in ([], [pod.node])


def test_a_back_off_counts_from_the_end_of_a_deleted_pod(life):
    job = start(life, Job, a_queued_job("j", "q", 4, gpus=1, spec={"podReplacementPolicy": "Failed"}))
    life.cluster.cut_off(node := job.pods[0].node)
    life.wait(200)

    life.cluster.reopen(node)
    life.wait(100)

    assert (status(life, job)["running"], causes(life, job)) == (4, ["ItsTurn"])


@pytest.mark.parametrize("order", ["fail kill start", "kill fail start", "kill start fail"])
def test_a_long_back_off_outlives_a_restart(life, order):
    job = start(life, Job, a_queued_job("j", "q", gpus=1))

    def fail():
        life.cluster.delete_pod(pod := job.pods[-1], "a user")
        life.cluster.force_out(pod)

    for back_off in (10, 20, 40, 80):
        fail()
        life.wait(back_off + 5)

    for step in order.split():
        {"fail": fail, "kill": life.kill_berth, "start": life.start_berth}[step]()
        life.wait(2)
    life.wait(170)

    assert (status(life, job)["running"], causes(life, job)) == (1, ["ItsTurn"])


def test_pods_that_a_hold_stops_earn_no_back_off(life):
    job = start(life, Job, a_queued_job("j", "q", 8, gpus=1))
    job.refused = True
    life._set_held(job, True)
    life.wait(40)

    life._set_held(job, False)
    life.wait(50)

    assert not status(life, job).get("losses")
    assert "PodsNotCreated" in causes(life, job)


def test_a_plain_gang_keeps_the_seat_of_a_member_that_went_while_berth_was_away(life):
    gang = start_plain(life, 2, gpus=4)
    gang.refused = True

    life.kill_berth()
    life.cluster.delete_pod(pod := gang.pods[0], "a user")
    life.cluster.force_out(pod)
    life.start_berth()
    life.wait(1)

    assert len(seats(life, gang)) == 1


def test_the_cards_that_a_later_stage_needs_whole_take_no_other_share(life):
    stages = a_replicated_job("a", 4, gpu_memory="10Gi"), a_replicated_job("b", 4, after="a", gpus=4)
    start_jobset(life, *stages)

    other = start_plain(life, 1, gang=False, gpu_memory="6Gi")

    assert [pod.node for pod in other.pods] == [""]


def test_an_exclusive_job_keeps_out_of_a_rack_that_is_held_for_another_jobset(life):
    held = start_jobset(life, a_replicated_job("a", 3, gpus=4), name="held")
    held.refused = True
    for pod in held.all_pods():
        life.cluster.end(pod, "Failed")

    other = start_jobset(life, a_replicated_job("a", 1, gpus=1), annotations={EXCLUSIVE: "rack"})

    assert other.suspended


def test_an_exclusive_job_keeps_out_of_a_rack_that_is_held_for_a_later_stage(life):
    start_jobset(
        life, a_replicated_job("a", 1, gpus=4), a_replicated_job("b", 3, after="a", gpus=4), name="held"
    )

    other = start_jobset(life, a_replicated_job("a", 1, gpus=1), annotations={EXCLUSIVE: "rack"})

    assert other.suspended


def test_an_mpi_worker_keeps_its_seat_if_it_is_deleted_and_not_if_it_fails(life):
    replicas = {
        "Launcher": {"replicas": 1, "template": a_template()},
        "Worker": {"replicas": 3, "template": a_template(gpus=4)},
    }
    spec = {"mpiReplicaSpecs": replicas, "launcherCreationPolicy": "AtStartup"}
    job = start(life, MPIJob, a_custom_job("kubeflow.org/v2beta1", "MPIJob", "j", "q", spec))
    failed, deleted, _ = job.pods

    life.cluster.end(failed, "Failed")
    life.cluster.delete_pod(deleted, "a user")
    life.cluster.linger(deleted, "Failed")
    life.wait(40)

    assert len(seats(life, job)) == 1


def test_a_gang_that_lost_its_node_takes_no_room_that_another_left_while_berth_was_away(life):
    unlucky = start(life, Job, a_queued_job("", "q", 2, gpus=4), "unlucky")
    other = start(life, Job, a_queued_job("", "q", 2, gpus=4), "other")

    life.kill_berth()
    life.cluster.drain(unlucky.pods[0].node)
    life.cluster.delete_pod(pod := other.pods[0], "a user")
    life.cluster.force_out(pod)
    life.cluster.hung.add(unlucky.pods[0])
    life.wait(2)
    life.start_berth()
    life.wait(1)

    assert (seats(life, other), seats(life, unlucky)) == ([pod.node], [])
