"""Queued Jobs, run by the real Job controller."""

import os
import signal
import time

import pytest
import yaml

from berth.api import names
from berth.api.text import timestamp
from berth.cluster.client import ApiError
from berth.sandbox.kubelets import TERMINATE_AFTER
from tests.support.jobs import QueuedJob, a_queued_job, is_suspended, submit
from tests.support.manifests import a_class, a_deployment, a_group, a_node, a_pod, a_queue, a_quota


@pytest.fixture
def two_cards(kube):
    kube.create(a_node("n1", cards=["16Gi"] * 2), a_queue("q"))
    return kube


def forbid_with_policy(kube, group, resource, operation, unless):
    rule = {"apiGroups": [group], "apiVersions": ["*"], "resources": [resource], "operations": [operation]}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": unless}]}
    here = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": kube.namespace}}}
    binding = {"policyName": kube.namespace, "validationActions": ["Deny"], "matchResources": here}
    common = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": kube.namespace}}
    kube.create(common | {"kind": "ValidatingAdmissionPolicy", "spec": policy})
    kube.create(common | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding})


def is_refused(kube, method, path, **request):
    try:
        kube.call(kube.api.request(method, path, params={"dryRun": "All"}, **request))
    except ApiError as error:
        return "ValidatingAdmissionPolicy" in error.message
    return False


def test_a_job_waits_without_pods_until_its_whole_gang_fits(two_cards):
    kube = two_cards
    first = submit(kube, a_queued_job("first", "q", gpus=1))
    first.wait_running(1)
    second = submit(kube, a_queued_job("second", "q", 2, gpus=1))
    second.wait_waiting()

    group = second.group()
    assert (group["spec"]["minMember"], group["spec"]["queue"]) == (2, "q")
    assert group["metadata"]["annotations"] == {names.JOB: "Job/second"}
    assert group["metadata"]["ownerReferences"] == [
        {"apiVersion": "batch/v1", "kind": "Job", "name": "second", "uid": second.uid, "controller": True}
    ]
    assert "finalizers" not in group["metadata"] | second.get()["metadata"]

    first.finish()
    for pod in second.wait_running(2):
        assert pod["metadata"]["labels"][names.POD_GROUP] == group["metadata"]["name"]
    second.wait_event("Released")
    assert len(second.events("Queued")) == 1
    kube.wait(lambda: first.group()["status"]["phase"] == "Succeeded", "the first group to succeed")


def test_generated_names_and_cron_jobs_get_groups_of_their_own(two_cards):
    kube = two_cards
    manifest = a_queued_job("", "q", gpu_memory="1Gi", slot=False)
    manifest["metadata"] = {"generateName": "run-", "labels": {names.QUEUE: "q"}}
    schedule = {"schedule": "0 0 1 1 *", "jobTemplate": {key: manifest[key] for key in ("metadata", "spec")}}
    cron = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"}, "spec": schedule}
    kube.create(manifest, manifest, cron)
    # The controller makes up for a run that it missed, which spares the test a minute's wait.
    kube.patch("CronJob", "nightly", {"status": {"lastScheduleTime": "2020-01-01T00:00:00Z"}}, "status")
    kube.patch("CronJob", "nightly", {"spec": {"concurrencyPolicy": "Forbid"}})

    stored = kube.wait(lambda: len(jobs := kube.list("Job")) == 3 and jobs, "the CronJob's job")
    jobs = [QueuedJob(kube, each | {"kind": "Job"}) for each in stored]

    assert len({job.wait_running(1)[0]["metadata"]["labels"][names.POD_GROUP] for job in jobs}) == 3


def test_a_sweep_starts_pod_by_pod(two_cards):
    sweep = submit(two_cards, a_queued_job("sweep", "q", 3, gpus=1, annotations={names.MIN_MEMBER: "1"}))

    def running():
        return [pod for pod in sweep.pods() if pod["status"]["phase"] == "Running"]

    first = two_cards.wait(lambda: len(running()) == 2 and running(), "two of three to run")[0]
    two_cards.finish(first["metadata"]["name"])

    sweep.wait_running(2)
    assert not sweep.events("Requeued")


def test_a_users_suspension_is_a_hold_also_across_a_restart(two_cards):
    kube = two_cards
    held = submit(kube, a_queued_job("held", "q", 2, gpus=1))
    held.wait_running(2)
    other = submit(kube, a_queued_job("other", "q", 2, gpus=1))
    other.wait_waiting()

    kube.operator.kill()
    held.patch({"spec": {"suspend": True}})
    kube.operator.start()

    other.wait_running(2)
    verdict = held.wait_waiting()
    other.finish()
    submit(kube, a_queued_job("later", "q", 2, gpus=1)).wait_running(2)
    assert held.wait_waiting()["reason"] == verdict["reason"]

    assert is_suspended(held.patch({"spec": {"suspend": False}})), "it must queue, and not start at once"
    kube.delete("Job", "later")
    held.wait_running(2)


def test_the_hold_annotation_keeps_a_queued_job_back_and_stops_a_running_one(two_cards):
    held = submit(two_cards, a_queued_job("held", "q", gpus=1, annotations={names.HOLD: "true"}))
    held.wait_waiting()
    submit(two_cards, a_queued_job("other", "q", gpus=1)).wait_running(1)
    assert is_suspended(held.get())

    held.patch({"metadata": {"annotations": {names.HOLD: None}}})
    held.wait_running(1)
    held.patch({"metadata": {"annotations": {names.HOLD: "true"}}})
    held.wait_waiting()


def test_a_job_is_warned_and_held_at_its_queues_limit(two_cards):
    kube = two_cards
    job = submit(kube, a_queued_job("long", "q", 2, gpus=1, spec={"backoffLimit": 0}))
    job.wait_running(2)
    pod = job.pods()[0]["metadata"]["name"]

    kube.patch("JobQueue", "q", {"spec": {"maxRuntime": "2s"}})

    kube.wait(lambda: names.HOLD in job.get()["metadata"]["annotations"], "the hold")
    assert "maxRuntime of 2s" in job.wait_waiting()["message"]
    kube.wait(lambda: {"NearMaxRuntime", "Held"} <= reasons_of(kube, "long"), "its Events")
    kube.wait(lambda: "Stopped" in reasons_of(kube, pod), "its pod's Event")
    kube.patch("JobQueue", "q", {"spec": {"maxRuntime": None}})
    job.patch({"metadata": {"annotations": {names.HOLD: None}}})
    job.wait_running(2)
    assert not job.get()["status"].get("failed")


def test_run_times_are_learnt_and_outlive_the_operator(two_cards):
    kube = two_cards
    kube.patch("JobQueue", "q", {"spec": {"learnRuntimes": True}})
    kube.wait(lambda: kube.get("JobQueue", "q").get("status", {}).get("observedGeneration") == 2, "the edit")
    for job in [submit(kube, a_queued_job(name, "q", gpus=1)) for name in ("a", "b", "c")]:
        job.wait_running(1)
        job.finish()

    def runs():
        learnt = kube.get("JobQueue", "q")["status"].get("runtimes", ())
        return [(each["namespace"], each["size"], len(each["seconds"])) for each in learnt]

    kube.wait(lambda: runs() == [(kube.namespace, "1 GPU", 3)], "three runs to be learnt")
    kube.operator.kill()
    kube.operator.start()
    submit(kube, a_queued_job("running", "q", gpus=1)).wait_running(1)
    head = submit(kube, a_queued_job("head", "q", 2, gpus=1))

    kube.wait(lambda: head.group().get("status", {}).get("estimateIsPrediction"), "a predicted start")
    assert "(predicted)" in kube.berth("queue").stdout
    assert runs() == [(kube.namespace, "1 GPU", 3)]


def test_maintenance_empties_a_node_and_spends_no_retry(two_cards):
    kube = two_cards
    job = submit(kube, a_queued_job("train", "q", 2, gpus=1, spec={"backoffLimit": 0}))
    job.wait_running(2)
    kube.create(a_pod("bare"), a_deployment("web", 1, a_pod("")))
    kube.wait(lambda: len(pods_on(kube, "n1")) == 4, "all to run")
    kube.create(a_node("n2", cards=["16Gi"] * 2, annotations={names.MAINTENANCE: "soon"}))
    movers = set(pods_on(kube, "n1")) - {"bare"}

    window = f"{timestamp(time.time())}/1h"
    kube.patch("Node", "n1", {"metadata": {"annotations": {names.MAINTENANCE: window}}})

    kube.wait(lambda: (pods_on(kube, "n1"), len(pods_on(kube, "n2"))) == (["bare"], 3), "the rest to move")
    job.wait_running(2)
    assert not job.get()["status"].get("failed")
    kube.wait(lambda: all("Stopped" in reasons_of(kube, each) for each in movers), "their Events")
    kube.wait(lambda: "StaysInMaintenance" in reasons_of(kube, "bare"), "the Event")
    kube.wait(lambda: "InvalidMaintenance" in reasons_of(kube, "n2", "default"), "the node's Event")
    top = " ".join(kube.berth("top").stdout.split())
    assert "in maintenance until" in top
    assert "'soon' is not a date and time" in top


def pods_on(kube, node):
    return [pod["metadata"]["name"] for pod in kube.list("Pod") if pod["spec"].get("nodeName") == node]


def reasons_of(kube, name, namespace=None):
    return {each["reason"] for each in kube.events(name, namespace)}


@pytest.mark.parametrize("flags", [(), ("--server-side",)], ids=["client-side", "server-side"])
def test_applying_the_manifest_again_changes_nothing(two_cards, tmp_path, flags):
    kube, path = two_cards, tmp_path / "job.yaml"
    path.write_text(yaml.safe_dump(a_queued_job("job", "q", gpus=1)))

    def assert_unchanged():
        before = job.get()
        kube.kubectl("apply", *flags, "-f", path)
        after = job.get()
        assert after["spec"] == before["spec"]
        assert after["metadata"]["annotations"] == before["metadata"]["annotations"]

    kube.patch("JobQueue", "q", {"spec": {"paused": True}})
    kube.kubectl("apply", *flags, "-f", path)
    job = QueuedJob(kube, kube.get("Job", "job"))
    job.wait_waiting()
    assert_unchanged()
    kube.patch("JobQueue", "q", {"spec": {"paused": False}})
    job.wait_running(1)
    assert_unchanged()
    job.patch({"spec": {"suspend": True}})
    job.wait_waiting()
    assert_unchanged()


def test_a_preempted_job_spends_no_retry_and_waits_for_its_old_pods(two_cards):
    kube = two_cards
    kube.create(a_class("urgent", 100))
    slow = a_pod("", scheduler=None, gpus=1, annotations={TERMINATE_AFTER: "1s"})
    victim = submit(kube, a_queued_job("victim", "q", 2, pod=slow, spec={"backoffLimit": 0}))
    old = {pod["metadata"]["uid"] for pod in victim.wait_running(2)}

    urgent = submit(kube, a_queued_job("urgent", "q", 2, gpus=1, priorityClassName="urgent"))
    urgent.wait_running(2)
    victim.wait_waiting()
    victim.wait_event("Requeued")
    urgent.finish()

    assert old.isdisjoint(pod["metadata"]["uid"] for pod in victim.wait_running(2))
    assert not victim.get()["status"].get("failed")


def test_a_resumed_job_gets_no_new_pod_beside_an_old_one(kube):
    kube.create(a_node("n1", gpus=2), a_queue("q"))
    slow = a_pod("", scheduler=None, gpus=1, annotations={TERMINATE_AFTER: "2s"})
    job = submit(kube, a_queued_job("job", "q", pod=slow))
    (old,) = job.wait_running(1)
    job.patch({"spec": {"suspend": True}})
    job.wait_waiting()

    job.patch({"spec": {"suspend": False}})
    job.wait_released()

    left = kube.find("Pod", old["metadata"]["name"])
    assert left is None or left["status"]["phase"] == "Failed"


def test_an_eviction_that_the_api_server_refuses_suspends_nothing(two_cards):
    """A policy stands in for a budget that ran out after Berth had looked at it."""
    kube = two_cards
    victim = submit(kube, a_queued_job("victim", "q", 2, gpus=1))
    first, _ = victim.wait_running(2)
    forbid_with_policy(kube, "", "pods/eviction", "CREATE", "false")
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": first["metadata"]["name"]},
    }
    path = kube.path("Pod", first["metadata"]["name"]) + "/eviction"
    kube.wait(lambda: is_refused(kube, "POST", path, body=eviction), "the policy to hold")
    generation = victim.get()["metadata"]["generation"]
    kube.create(a_class("urgent", 100), a_pod("urgent", gpus=2, priorityClassName="urgent"))

    kube.wait(lambda: "EvictionRefused" in str(kube.events(first["metadata"]["name"])), "the refusal")
    kube.wait_pending("urgent", "0/1 nodes")
    kube.wait(lambda: victim.group()["status"]["phase"] == "Running", "the victim to be admitted again")
    assert victim.get()["metadata"]["generation"] == generation


def test_a_job_that_cannot_be_released_gives_its_room_to_the_next(two_cards):
    kube = two_cards
    stuck = submit(kube, a_queued_job("stuck", "none", gpus=2))
    forbid_with_policy(kube, "batch", "jobs", "UPDATE", "object.metadata.name != 'stuck'")
    touch = {"body": {"metadata": {"labels": {"a": "b"}}}, "content_type": "application/merge-patch+json"}
    kube.wait(lambda: is_refused(kube, "PATCH", kube.path("Job", "stuck"), **touch), "the policy to hold")
    kube.create(a_queue("none"))
    stuck.wait_event("Refused", "the API server refused to release it")

    submit(kube, a_queued_job("next", "none", gpus=2)).wait_running(1)


def test_room_is_held_for_a_released_job_across_a_restart(two_cards):
    kube, controllers = two_cards, two_cards.plane.controller_manager
    os.kill(controllers.pid, signal.SIGSTOP)
    try:
        job = submit(kube, a_queued_job("job", "q", 2, gpus=1))
        job.wait_released()
        kube.operator.kill()
        kube.create(a_pod("thief", gpus=1))
        kube.operator.start()
        kube.wait_pending("thief")
    finally:
        os.kill(controllers.pid, signal.SIGCONT)

    job.wait_running(2)


def test_what_happened_while_berth_was_down(two_cards):
    kube = two_cards
    gone = submit(kube, a_queued_job("gone", "q", 2, gpus=1))
    gone.wait_running(2)
    kube.operator.stop()
    kube.delete("Job", "gone")
    ready = {"pod": a_pod("", gpus=2), "spec": {"suspend": True}}
    older = submit(kube, a_queued_job("z", "q", **ready))
    kube.wait(lambda: older.get()["status"].get("conditions"), "the controller to see it")
    newer = submit(kube, a_queued_job("a", "q", **ready))
    kube.operator.start()

    kube.wait(lambda: gone.find_group() is None, "the deleted job's group to go")
    older.wait_running(1)
    newer.wait_waiting()


def test_without_admission(bare_kube):
    kube = bare_kube
    kube.operator.start(admit=False)
    kube.create(a_node("n1", gpus=4), a_queue("q"))
    ours = a_pod("", gpus=1)
    good = submit(kube, a_queued_job("good", "q", 2, pod=ours, spec={"suspend": True}))
    foreign = submit(kube, a_queued_job("foreign", "q", spec={"suspend": True}))
    eager = submit(kube, a_queued_job("eager", "q", pod=ours))

    for pod in good.wait_running(2):
        assert pod["metadata"]["labels"][names.POD_GROUP] == good.group()["metadata"]["name"]
    foreign.wait_event("Refused", "spec.template.spec.schedulerName: must be berth")
    foreign.wait_waiting(containing="schedulerName")
    eager.wait_event("Refused", "spec.suspend: must be true")
    assert names.POD_GROUP not in eager.wait_running(1)[0]["metadata"]["labels"]

    # It has started once, which freezes its template.
    eager.patch({"spec": {"suspend": True}})
    eager.wait_event("Released")
    assert names.POD_GROUP in eager.wait_running(1)[0]["metadata"]["labels"]

    waiting = submit(kube, a_queued_job("waiting", "q", 2, pod=ours, spec={"suspend": True}))
    good.patch({"spec": {"suspend": True}})
    waiting.wait_running(2)
    good.patch({"spec": {"suspend": False}})
    good.wait_event("Requeued")
    good.wait_waiting()

    impatient = submit(kube, a_queued_job("impatient", "q", 2, pod=ours, spec={"suspend": True}))
    kube.wait(lambda: impatient.get()["status"].get("conditions"), "the controller to see it suspended")
    impatient.patch({"spec": {"suspend": False}})
    impatient.wait_event("Requeued")
    impatient.wait_waiting()


def test_quota_fits_shows_an_autoscaler_the_pods(kube):
    kube.create(a_queue("q", releaseWhen="QuotaFits"))
    job = submit(kube, a_queued_job("job", "q", 2, gpus=1))

    for pod in kube.wait(lambda: len(pods := job.pods()) == 2 and pods, "its pods"):
        kube.wait(
            lambda pod=pod: kube.wait_pending(pod["metadata"]["name"])["reason"] == "Unschedulable", "it"
        )
    kube.create(a_node("n1", gpus=2))
    job.wait_running(2)


def test_a_job_that_does_not_start_in_time_goes_back(kube):
    kube.create(a_queue("q", releaseWhen="QuotaFits", startTimeoutSeconds=1))
    job = submit(kube, a_queued_job("job", "q", 2, gpus=1, spec={"backoffLimit": 0}))

    job.wait_event("Requeued")
    job.wait_waiting("BackOff")

    assert job.group()["status"]["attempts"] >= 1
    assert not job.get()["status"].get("failed")


def test_refused_jobs_say_why_and_block_nobody(bare_kube):
    kube = bare_kube
    kube.operator.start(admit=False)
    kube.create(a_node("n1", gpus=2), a_queue("q", whenBlocked="Block"), a_group("mine", 7))

    def prepared(name, queue, **asks):
        return a_queued_job(name, queue, pod=a_pod("", **asks), spec={"suspend": True})

    refused = {
        "JobQueue none doesn't exist": prepared("lost", "none"),
        "nvidia.com/gpu": prepared("huge", "q", gpus=3),
        "label berth.dev/queue": prepared("misspelt", "Q"),
        "a PodGroup of its own": prepared("grabbing", "q", group="mine"),
    }
    jobs = {why: submit(kube, manifest) for why, manifest in refused.items()}

    submit(kube, prepared("fine", "q", gpus=2)).wait_running(1)

    for why, job in jobs.items():
        job.wait_event("Refused", why)
        assert is_suspended(job.get())
    assert kube.get("PodGroup", "mine")["metadata"]["generation"] == 1


def test_the_group_follows_the_job(two_cards):
    kube = two_cards
    kube.create(a_queue("paused", paused=True))
    job = submit(kube, a_queued_job("job", "paused", 3, gpus=1))
    deleted = job.group()["metadata"]
    kube.delete("PodGroup", deleted["name"])
    kube.wait(lambda: job.group()["metadata"]["uid"] != deleted["uid"], "the group to be made again")

    job.patch({"metadata": {"labels": {names.QUEUE: "q"}}, "spec": {"parallelism": 2}})

    job.wait_running(2)
    assert job.group()["spec"]["minMember"] == 2


def test_a_job_that_leaves_its_queue_is_a_plain_gang(two_cards):
    job = submit(two_cards, a_queued_job("job", "none", 2, gpus=1))
    job.wait_waiting()

    job.patch({"metadata": {"labels": {names.QUEUE: None}}, "spec": {"suspend": False}})

    job.wait_running(2)
    assert "queue" not in job.group()["spec"]

    job.patch({"metadata": {"labels": {names.QUEUE: "none"}}})
    job.wait_waiting(containing="JobQueue none")
    assert job.group()["metadata"]["annotations"] == {names.JOB: "Job/job"}


def test_an_orphaned_group_leaves_the_queue(two_cards):
    job = submit(two_cards, a_queued_job("job", "none"))
    group = job.group()["metadata"]["name"]

    two_cards.kubectl("delete", "job", "job", "--cascade=orphan")

    two_cards.wait_gone("PodGroup", group)


def test_jobs_of_one_second_start_in_the_order_of_their_creation(kube):
    kube.create(a_node("n1"), a_queue("q", order="FIFO", paused=True))
    jobs = [submit(kube, a_queued_job(f"job-{number}", "q")) for number in range(12, 0, -1)]

    def positions():
        return [job.group().get("status", {}).get("queuePosition") for job in jobs]

    kube.wait(lambda: positions() == list(range(1, 13)), "the positions to follow the order")


def test_the_second_job_of_a_full_quota_waits_for_the_first(kube):
    quota = a_quota("team", namespaces=[kube.namespace], max={"cpu": 4, "memory": "8Gi"})
    kube.create(a_node("n1"), a_queue("q"), quota)
    first, second = (submit(kube, a_queued_job(name, "q", cpu=4, memory="8Gi")) for name in ("one", "two"))

    first.wait_running(1)
    second.wait_waiting("QuotaExceeded")
    first.finish()
    second.wait_running(1)


def test_a_lender_takes_back_its_guarantee_and_lends_it_again(kube):
    a, b = kube.namespace, kube.new_namespace()
    kube.create(a_node("n1", gpus=8), a_queue("q"))
    kube.create(a_quota("a", namespaces=[a], min={names.GPU: 2}, max={names.GPU: 2}))
    kube.create(a_quota("b", namespaces=[b], min={names.GPU: 6}, max={names.GPU: 8}))
    own = submit(kube, a_queued_job("own", "q", 3, gpus=2), b)
    kept = own.wait_running(3)
    borrower = submit(kube, a_queued_job("borrower", "q", 2, gpus=1, spec={"backoffLimit": 0}), b)
    borrower.wait_running(2)

    lender = submit(kube, a_queued_job("lender", "q", 2, gpus=1), a)
    lender.wait_running(2)
    borrower.wait_waiting()
    lender.finish()

    borrower.wait_running(2)
    assert own.pods() == kept


def test_a_large_job_is_not_starved_by_small_ones(kube):
    quota = a_quota("team", namespaces=[kube.namespace], max={names.GPU: 8})
    kube.create(a_node("n1", gpus=16), a_queue("q"), quota)
    running = [submit(kube, a_queued_job(f"old-{n}", "q", gpus=2)) for n in range(2)]
    for job in running:
        job.wait_running(1)
    large = submit(kube, a_queued_job("large", "q", 3, gpus=2))
    large.wait_waiting()

    for number in range(3):
        small = submit(kube, a_queued_job(f"small-{number}", "q", gpus=2))
        kube.wait(lambda small=small: small.group().get("status"), "a verdict")
    running[0].finish()

    large.wait_running(3)
