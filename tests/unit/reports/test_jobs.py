"""What `berth jobs` and `berth wait` make of stored objects."""

import pytest

from berth.api import names
from berth.api.text import timestamp
from berth.cli.jobs import draw
from berth.reports.jobs import describe, workloads_in
from berth.reports.progress import is_ready, outcome_of
from tests.support.docs import transcripts
from tests.support.jobs import a_jobset, a_queued_job, a_replicated_job, a_tf_job, a_train_job
from tests.support.manifests import a_deployment, a_group, a_pod
from tests.support.serving import an_lws

NOW = 1_800_000_000


def ago(minutes):
    return timestamp(NOW - 60 * minutes)


def stored(manifest, age=60, owner=None, **status):
    metadata = manifest["metadata"]
    metadata |= {"namespace": "ml", "uid": manifest["kind"] + metadata["name"], "creationTimestamp": ago(age)}
    if owner:
        named = {key: owner["metadata"][key] for key in ("name", "uid")}
        metadata["ownerReferences"] = [named | {"apiVersion": "", "kind": owner["kind"], "controller": True}]
    return manifest | {"status": status}


def condition(kind, status="True", **more):
    return [{"type": kind, "status": status, **more}]


def jobs(*objects):
    return describe(workloads_in(list(objects), "ml"), NOW)


def test_the_example_in_the_manual():
    train = stored(a_queued_job("train", "research", 2, gpus=4), 45)
    tune = stored(a_queued_job("tune", "research", gpu_memory="8Gi"), 10)
    failed = condition("Failed", reason="BackoffLimitExceeded", lastTransitionTime=ago(58))
    probe = stored(a_queued_job("probe", "research", gpus=1), conditions=failed)
    killed = [{"name": "main", "state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}]
    behind = condition("Admitted", "False", message="behind 1 job")

    listed = jobs(
        *(probe, tune, train),
        stored(a_group("g1", 2, expectedRuntime="2h"), 45, train, admittedAt=ago(40)),
        *(stored(a_pod(f"train-{n}", gpus=4, node=f"gpu-{n}"), 40, train, phase="Running") for n in (1, 2)),
        stored(a_group("g2", 1), 10, tune, conditions=behind, estimatedStart=ago(-80)),
        stored(a_pod("probe-0", gpus=1, node="gpu-1"), 60, probe, phase="Failed", containerStatuses=killed),
    )

    assert draw(listed, NOW) == transcripts("following.md")["berth jobs"].splitlines()


def test_a_requeued_job_shows_its_latest_wait_and_an_overrun_is_named():
    job = stored(a_queued_job("train", "research"), 60)
    history = [
        {"event": event, "time": ago(age)}
        for event, age in (("Released", 59), ("Requeued", 30), ("Released", 20))
    ]
    group = stored(a_group("g", 1, expectedRuntime="15m"), 60, job, history=history, admittedAt=ago(20))

    listed = jobs(job, group, stored(a_pod("p", node="n"), 20, job, phase="Running"))

    assert draw(listed, NOW)[1].split()[5:8] == ["10m", "20m", "overdue"]


@pytest.mark.parametrize(
    ("admitted", "phase", "told"),
    [
        ("True", None, ("Starting", "its pods have yet to be made")),
        ("True", "Succeeded", ("Running", "1 succeeded")),
        ("True", "Failed", ("Running", "1 failed")),
        ("False", "Succeeded", ("Waiting", "the verdict")),
    ],
)
def test_a_job_without_a_live_pod_waits_only_if_it_is_held_back(admitted, phase, told):
    job = stored(a_queued_job("train", "research"))
    group = stored(
        a_group("g", 1), owner=job, conditions=condition("Admitted", admitted, message="the verdict")
    )
    pods = [stored(a_pod("p", node="n"), owner=job, phase=phase)] if phase else []

    (listed,) = jobs(job, group, *pods)

    assert (listed.state, listed.detail) == told


def test_each_workload_is_listed_once_under_what_its_user_made():
    jobset = stored(a_jobset(a_replicated_job("workers", 2, gpus=1)))
    child = stored(a_queued_job("child", "research"), owner=jobset)
    web = stored(a_deployment("web", 1, a_pod("web")))
    replicas = stored(
        {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "web-1"}}, owner=web
    )
    lone = stored(a_pod("lone", labels={names.QUEUE: "research"}))

    listed = jobs(
        *(jobset, child, stored(a_pod("rank"), owner=child)),
        *(web, replicas, stored(a_pod("web-1-a", gpus=1), owner=replicas)),
        *(lone, stored(a_group("made-for-lone", 1), owner=lone)),
        *(stored(a_group("gang", 2)), *(stored(a_pod(name, group="gang", gpus=2)) for name in "ab")),
        stored(a_pod("not-berths", scheduler=None)),
        stored(an_lws("no-pods-yet", 1, 2, queue="research")),
        stored(a_tf_job("tf", "research", gpus=1)),
        stored(a_train_job("llm", "research", "torch")),
    )

    assert sorted((job.kind, job.gpus) for job in listed) == [
        ("Deployment", 1),
        ("JobSet", 2),
        ("LeaderWorkerSet", None),
        ("Pod", 0),
        ("PodGroup", 4),
        ("TFJob", 3),
        ("TrainJob", None),
    ]


@pytest.mark.parametrize(
    ("kind", "status", "outcome"),
    [
        ("PodGroup", {"phase": "Succeeded"}, "Succeeded"),
        ("PodGroup", {"phase": "Queued"}, ""),
        ("PyTorchJob", {"conditions": condition("Succeeded")}, "Succeeded"),
        ("SparkApplication", {"applicationState": {"state": "COMPLETED"}}, "Succeeded"),
        ("SparkApplication", {"applicationState": {"state": "FAILING"}}, ""),
        ("SparkApplication", {"applicationState": {"state": "FAILED"}}, "Failed"),
        ("Deployment", {"conditions": condition("Failed")}, ""),
    ],
)
def test_outcomes(kind, status, outcome):
    assert outcome_of({"kind": kind, "status": status}) == outcome


@pytest.mark.parametrize(
    ("change", "ready"),
    [
        ({}, True),
        ({"observedGeneration": 1}, False),
        ({"updatedReplicas": 1}, False),
        ({"replicas": 3}, False),
    ],
)
def test_a_service_is_ready_once_its_rollout_is_over(change, ready):
    status = {"observedGeneration": 2, "replicas": 2, "readyReplicas": 2, "updatedReplicas": 2} | change
    web = {"kind": "Deployment", "metadata": {"generation": 2}, "spec": {"replicas": 2}, "status": status}

    assert is_ready(web) is ready


def held_back(reason, message="the verdict", **status):
    job = stored(a_queued_job("train", "research"))
    verdict = condition("Admitted", "False", reason=reason, message=message)
    return job, stored(a_group("g", 1), owner=job, conditions=verdict, **status)


@pytest.mark.parametrize(
    ("reason", "state"),
    [
        ("Queued", "Waiting"),
        ("TooLarge", "Refused"),
        ("DependencyBroken", "Refused"),
        ("OnHold", "Suspended"),
    ],
)
def test_a_job_that_waiting_wont_start_is_not_called_waiting(reason, state):
    (listed,) = jobs(*held_back(reason))

    assert (listed.state, listed.detail) == (state, "the verdict")


def test_a_reclaimed_job_says_so_and_its_own_old_pods_are_not_called_a_full_quota():
    history = [{"event": "Requeued", "cause": "Reclaimed", "time": ago(1)}]
    job, group = held_back("QuotaExceeded", "the quota is full", history=history)
    pod = stored(a_pod("p", node="n"), owner=job, phase="Running")
    pod["metadata"]["deletionTimestamp"] = ago(0)

    assert jobs(job, group, pod)[0].detail == "requeued (Reclaimed); 1 old pod still terminating"
    assert jobs(job, group)[0].detail == "requeued (Reclaimed); the quota is full"


def test_a_job_that_could_never_start_is_refused_whatever_it_waits_for_now():
    job, group = held_back("WaitingForDependency")
    group["status"]["conditions"] += condition("Feasible", "False", reason="TooLarge", message="too large")

    assert [(each.state, each.detail) for each in jobs(job, group)] == [("Refused", "too large")]


def test_time_left_ends_at_the_queue_s_limit_if_that_comes_first():
    job = stored(a_queued_job("train", "research"))
    group = stored(a_group("g", 1, expectedRuntime="2h"), 60, job, admittedAt=ago(20), stopsAt=ago(-10))

    (listed,) = jobs(job, group, stored(a_pod("p", node="n"), 20, job, phase="Running"))

    assert listed.left_seconds == 600
