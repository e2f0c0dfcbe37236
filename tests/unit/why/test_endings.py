"""Work that has ended, or doesn't come up."""

import pytest

from berth.whatif.kinds import JOB, POD
from berth.why.explain import explain
from berth.why.published import explain_published
from berth.why.subject import Objects, Subject
from tests.support.docs import transcripts
from tests.support.jobs import a_queued_job
from tests.support.manifests import a_deployment, a_node, a_pod, a_queue
from tests.support.why import ask, snapshot_after, text_of

TRAIN = Subject("Job", "default", "train")


def running():
    return snapshot_after(
        [a_node("gpu-1", gpus=2), a_queue("main"), a_queued_job("train", "main", 2, gpus=1)]
    )


def exited(code, reason, second=0):
    time = f"2023-11-14T23:00:{second:02}Z"
    return {"terminated": {"exitCode": code, "reason": reason, "finishedAt": time, "message": "hunter2"}}


def set_status(snapshot, at, phase, container=None, **more):
    """Through the allow-list, as from an API server."""
    status = {
        "phase": phase,
        "containerStatuses": [{"name": "main", **container}] if container else [],
        **more,
    }
    pod = snapshot.objects[POD][at]
    pod["metadata"]["name"] = f"train-{at}"
    snapshot.objects[POD][at] = POD.pruned(pod | {"status": status})


def end_job(snapshot, outcome, reason):
    conditions = [{"type": outcome, "status": "True", "reason": reason}]
    snapshot.objects[JOB][0] = JOB.pruned(snapshot.objects[JOB][0] | {"status": {"conditions": conditions}})


def test_a_failed_job_gives_the_pod_that_failed_first():
    snapshot = running()
    set_status(snapshot, 0, "Failed", {"state": exited(1, "Error", 9)})
    set_status(snapshot, 1, "Failed", {"state": exited(137, "OOMKilled", 2)})
    end_job(snapshot, "Failed", "BackoffLimitExceeded")
    objects = Objects(each for listed in snapshot.objects.values() for each in listed)

    assert text_of(explain(snapshot, TRAIN)) == transcripts("why.md")["berth why job/train"]
    assert explain_published(objects, TRAIN).endings == explain(snapshot, TRAIN).endings
    assert "hunter2" not in str(snapshot.objects)


def test_a_pod_that_ended_in_the_year_0_is_shown_without_a_time():
    snapshot = running()
    ended = {"exitCode": 3, "reason": "Error", "finishedAt": "0000-01-01T00:00:00Z"}
    set_status(snapshot, 0, "Failed", {"state": {"terminated": ended}})
    end_job(snapshot, "Failed", "BackoffLimitExceeded")

    assert [(each.exit_code, each.time) for each in explain(snapshot, TRAIN).endings] == [(3, None)]


def test_a_failed_job_without_pods_says_that_it_has_no_exit_code():
    snapshot = running()
    snapshot.objects[POD].clear()
    end_job(snapshot, "Failed", "DeadlineExceeded")

    told = explain(snapshot, TRAIN)

    assert (told.summary, told.endings) == ("has failed: DeadlineExceeded", [])
    assert "no exit code" in told.notes[0]


def test_a_job_that_succeeded_lists_its_pods():
    snapshot = running()
    for at in (0, 1):
        set_status(snapshot, at, "Succeeded", {"state": exited(0, "Completed")})
    end_job(snapshot, "Complete", "CompletionsReached")

    told = explain(snapshot, TRAIN)

    assert [(each.exit_code, each.failed) for each in told.endings] == [(0, False)] * 2


@pytest.mark.parametrize(
    ("phase", "container", "more", "words"),
    [
        (
            "Pending",
            {"state": {"waiting": {"reason": "ImagePullBackOff"}}},
            {},
            "can't start (ImagePullBackOff)",
        ),
        (
            "Running",
            {
                "state": {"waiting": {"reason": "CrashLoopBackOff"}},
                "lastState": exited(2, "Error"),
                "restartCount": 3,
            },
            {},
            "exited with code 2 (Error, CrashLoopBackOff) at 2023-11-14 23:00:00 UTC, and has had 3 restarts",
        ),
        ("Failed", None, {"reason": "Evicted"}, "failed, with no exit code on record (Evicted)"),
    ],
)
def test_a_pod_in_trouble_is_shown_while_the_job_goes_on(phase, container, more, words):
    snapshot = running()
    set_status(snapshot, 0, phase, container, **more)
    set_status(snapshot, 1, "Pending", {"state": {"waiting": {"reason": "ContainerCreating"}}})

    told = explain(snapshot, TRAIN)

    assert len(told.endings) == 1 and words in text_of(told)


@pytest.mark.parametrize("of_this_job", [True, False])
def test_pods_that_a_webhook_refuses_are_the_cause(of_this_job):
    snapshot = running()
    snapshot.objects[POD].clear()
    uid = snapshot.objects[JOB][0]["metadata"]["uid"] if of_this_job else "an-earlier-job"
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": "train.1", "namespace": "default"},
        "involvedObject": {"kind": "Job", "name": "train", "uid": uid},
        "reason": "FailedCreate",
        "message": "denied by policy",
        "lastTimestamp": "2023-11-14T23:00:00Z",
    }

    told = explain(snapshot, TRAIN, [event])

    assert [each.message for each in told.blockers] == ["denied by policy"] * of_this_job


@pytest.mark.parametrize("subject", ["deployment/serve", "job/train"])
def test_a_missing_priority_class_is_the_cause(subject):
    pod = a_pod("", gpus=1, priorityClassName="missing")
    work = [a_deployment("serve", 1, pod), a_queued_job("train", "main", pod=pod)]

    told = ask(snapshot_after([a_node("gpu-1", gpus=2), a_queue("main"), *work]), subject)

    assert "missing" in told.blockers[0].message
