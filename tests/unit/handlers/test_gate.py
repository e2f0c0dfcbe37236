"""Queued jobs whose pods the API server would change or refuse, in a world that runs the operator's code."""

import json
import random

import pytest

from berth.api import names
from berth.cluster.plugins import enabled
from berth.cluster.raw import name_of
from berth.handlers.jobs import entries
from berth.placement.model.workloads import Workload
from berth.whatif import kinds
from berth.whatif.snapshot import read_snapshot, snapshot_lines
from berth.whatif.world import World
from tests.support.jobs import a_custom_job, a_queued_job, a_replicated_job, a_tf_job
from tests.support.manifests import a_class, a_deployment, a_group, a_node, a_pod, a_queue
from tests.support.plugins import a_limit_range, a_resource_quota, a_runtime_class
from tests.support.why import ask, snapshot_after

GPUS = f"requests.{names.GPU}"


def a_world(*manifests, gpus=8, plugins=None):
    snapshot = snapshot_after([a_node("n1", gpus=gpus), a_queue("q"), a_class("high", 100)])
    snapshot.plugins = plugins
    return after(World(snapshot), *manifests)


def after(world, *manifests):
    for each in manifests:
        world.apply(each)
    world.settle()
    return world


def running(world):
    pods = (pod for pod in world.store.all(kinds.POD) if pod["spec"].get("nodeName"))
    return sorted(name_of(world.store.workload_of(pod)) for pod in pods)


def why(world, name, kind=kinds.JOB):
    rejection = world.scheduler.queues.why(world.group_of(world.store.get(kind, "default", name)))
    return rejection and rejection.summary()


def without(world, manifest):
    world.delete(manifest)
    return after(world)


NO_HIGH = a_resource_quota("no-high", {"pods": 0}, ("PriorityClass", "In", "high"))


@pytest.mark.parametrize(
    ("obstacle", "asks", "cause"),
    [
        (NO_HIGH, {}, "ResourceQuota no-high allows 0 pods to pods of this PriorityClass, and it needs 1"),
        (a_resource_quota("cap", {GPUS: 8}), {}, f"ResourceQuota cap allows 8 {GPUS}, and it waits until"),
        (a_resource_quota("cap", {"cpu": 9}), {}, "ResourceQuota cap needs every container to state cpu"),
        (
            a_limit_range("sizes", {"max": {names.GPU: "2"}}),
            {},
            "max of 2 for a container in LimitRange sizes",
        ),
        (None, {"serviceAccountName": "absent"}, "ServiceAccount absent doesn't exist"),
        (None, {"runtimeClassName": "absent"}, "RuntimeClass absent doesn't exist"),
        (None, {"priorityClassName": None, "priority": 999}, "spec.priority: must be left out"),
    ],
)
def test_a_job_whose_pods_would_be_refused_evicts_nobody_and_says_why(obstacle, asks, cause):
    world = a_world(a_pod("victim", gpus=8), plugins=enabled.MODELLED)
    job = a_queued_job("job", "q", gpus=8, **{"priorityClassName": "high"} | asks)

    after(world, *filter(None, [obstacle, job]))

    assert running(world) == ["victim"]
    assert cause in why(world, "job")
    if obstacle:
        assert running(without(world, obstacle)) == ["job"]


def test_a_plugin_that_is_not_known_to_run_refuses_nothing():
    assert running(a_world(a_queued_job("job", "q", serviceAccountName="absent"))) == ["job"]


def test_overhead_is_reserved():
    world = a_world(
        a_runtime_class("boxed", {"cpu": "9999"}), a_queued_job("job", "q", runtimeClassName="boxed")
    )

    assert "could not start even on an empty cluster" in why(world, "job")


def test_room_for_the_minimum_is_enough_and_the_rest_is_promised_too():
    sweep = a_queued_job("sweep", "q", 6, gpus=1, annotations={names.MIN_MEMBER: "2"})

    world = a_world(a_resource_quota("cap", {GPUS: 4}), sweep, a_queued_job("next", "q", 2, gpus=1))

    assert running(world) == ["sweep"] * 4
    assert "ResourceQuota cap" in why(world, "next")


def test_a_minimum_is_made_up_of_the_roles_that_it_needs():
    job = a_tf_job("job", "q", workers=4, annotations={names.MIN_MEMBER: "3"}, gpus=1)
    kind = kinds.kind_of(job)
    world = a_world(a_resource_quota("cap", {"pods": 2}), job)
    assert why(world, "job", kind).endswith("and it needs 3")

    assert why(after(world, a_resource_quota("cap", {"pods": 3})), "job", kind) is None


def test_stages_in_sequence_need_only_the_largest():
    stages = [a_replicated_job("a", 2, gpus=1), a_replicated_job("b", 3, gpus=1)]
    stages[1]["dependsOn"] = [{"name": "a", "status": "Complete"}]
    job = a_custom_job("jobset.x-k8s.io/v1alpha2", "JobSet", "job", "q", {"replicatedJobs": stages})
    world = a_world(a_resource_quota("cap", {GPUS: 2}), job)
    assert why(world, "job", kinds.kind_of(job)).endswith("and it needs 3")

    assert running(after(world, a_resource_quota("cap", {GPUS: 3}))) == ["job"] * 2


def test_of_two_jobs_that_fit_one_at_a_time_only_one_evicts():
    world = a_world(a_queue("other"), a_pod("a", gpus=4), a_pod("b", gpus=4))
    jobs = [a_queued_job(queue, queue, gpus=4, priorityClassName="high") for queue in ("q", "other")]

    after(world, a_resource_quota("cap", {GPUS: 4}, ("PriorityClass", "In", "high")), *jobs)

    assert len(world.stops) == 1
    assert "q" in running(world)
    assert "ResourceQuota cap" in why(world, "other")


def test_a_job_that_is_refused_between_its_release_and_its_first_pod_gives_its_room_back():
    world = a_world()
    world.apply(a_queued_job("job", "q", 8, gpus=1))
    late = [a_resource_quota("cap", {GPUS: 0}) | {"metadata": {"name": "cap", "namespace": "default"}}]

    def on_release(kind, _, now):
        if kind is kinds.JOB and not now["spec"]["suspend"] and late:
            world.store.create(late.pop())

    world.store.watchers.append(on_release)
    after(world)

    assert not late
    assert "ResourceQuota cap allows 0" in why(world, "job")
    assert world.store.get(kinds.JOB, "default", "job")["spec"]["suspend"]
    assert not world.scheduler.cluster.pods


def test_a_running_job_is_never_stopped():
    boxed = a_runtime_class("boxed")
    world = a_world(boxed, a_queued_job("job", "q", 2, gpus=1, runtimeClassName="boxed"))

    after(world, a_resource_quota("cap", {GPUS: 1}), a_limit_range("sizes", {"max": {names.GPU: "0"}}))
    without(world, boxed)

    assert (running(world), world.stops) == (["job"] * 2, [])


def test_a_job_is_not_held_up_by_the_pods_of_its_last_run():
    quota = a_resource_quota("cap", {GPUS: 8}, ("PriorityClass", "DoesNotExist"))
    world = a_world(quota, a_queued_job("job", "q", 2, gpus=4))
    told = []
    world.scheduler.observers.append(
        lambda kind, key: (
            kind is Workload and told.append(world.scheduler.cluster.catalog.get(kind, key).problem)
        )
    )

    after(world, a_pod("urgent", gpus=1, priorityClassName="high"))

    assert running(world) == ["urgent"]
    assert not any(told)


def test_a_job_that_cannot_start_keeps_no_other_out_of_the_quota():
    stuck = a_queued_job("stuck", "q", gpus=1, nodeSelector={"no": "where"})
    blocker = a_pod("blocker", gpus=1)
    world = a_world(a_resource_quota("cap", {GPUS: 1}), blocker, stuck, a_queued_job("job", "q", gpus=1))

    assert running(without(world, blocker)) == ["job"]


def test_a_pods_end_wakes_one_job_and_reads_none_again(monkeypatch):
    jobs = [a_queued_job(f"job-{n}", "q", gpus=1) for n in range(40)]
    world = a_world(a_resource_quota("cap", {GPUS: 1}), *jobs)
    read, told, read_job = set(), set(), entries.read_job
    monkeypatch.setattr(entries, "read_job", lambda *args: read.add(name_of(args[1])) or read_job(*args))
    world.scheduler.observers.append(lambda kind, key: kind is Workload and told.add(key))

    assert running(without(world, jobs[0])) == ["job-1"]
    assert (read, len(told)) == ({"job-1"}, 2)


@pytest.mark.parametrize(
    ("name", "quota", "pods_have_it", "first"),
    [
        ("high", None, False, "pushy"),
        ("high", NO_HIGH, False, "honest"),
        ("high", a_resource_quota("few", {GPUS: 4}, ("PriorityClass", "Exists")), False, "honest"),
        ("high", a_resource_quota("enough", {GPUS: 8}, ("PriorityClass", "Exists")), False, "pushy"),
        ("system-node-critical", None, False, "honest"),
        ("system-node-critical", None, True, "pushy"),
    ],
)
def test_a_groups_class_counts_only_if_its_pods_could_have_it(name, quota, pods_have_it, first):
    world = a_world(a_class("system-node-critical", 2_000_001_000), a_queue("q", paused=True))
    own = {"priorityClassName": name} if pods_have_it else {}
    after(world, a_group("honest", 1, queue="q"), a_pod("honest", group="honest", gpus=8))
    after(world, a_group("pushy", 1, queue="q", priorityClassName=name))
    after(world, a_pod("pushy", group="pushy", gpus=8, **own))

    after(world, *filter(None, [quota]), a_queue("q", paused=False))

    assert running(world) == [first]


@pytest.mark.parametrize("seed", range(8))
def test_a_quota_never_splits_a_gang_nor_keeps_out_one_that_fits(seed):
    rng, hard = random.Random(seed), 6
    world, sizes = a_world(a_resource_quota("cap", {GPUS: hard}), a_queue("other"), gpus=64), {}
    for step in range(25):
        for name in rng.sample(sorted(sizes), min(len(sizes), rng.randrange(3))):
            world.delete(a_queued_job(name, "q", sizes.pop(name)))
        for name in (f"job-{step}-{n}" for n in range(rng.randrange(4))):
            sizes[name] = rng.randint(1, 4)
            world.apply(a_queued_job(name, rng.choice(["q", "other"]), sizes[name], gpus=1))
        hard = rng.randint(2, 9) if rng.random() < 0.2 else hard

        pods = running(after(world, a_resource_quota("cap", {GPUS: hard})))

        assert not world.refusals
        for name, size in sizes.items():
            assert pods.count(name) == size or (name not in pods and len(pods) + size > hard)


def test_a_stage_that_has_ended_is_not_held_against_its_job():
    stages = [a_replicated_job("a", runtimeClassName="gone"), a_replicated_job("b")]
    job = a_custom_job("jobset.x-k8s.io/v1alpha2", "JobSet", "job", "q", {"replicatedJobs": stages})
    world, kind = a_world(job), kinds.kind_of(job)
    assert "RuntimeClass gone" in why(world, "job", kind)

    ended = {"replicatedJobsStatus": [{"name": "a", "succeeded": 1}]}
    world.store.put(world.store.get(kind, "default", "job") | {"status": ended})

    assert running(after(world)) == ["job"]


def test_a_deployment_gets_the_pods_that_its_quota_allows():
    world = a_world(a_resource_quota("cap", {GPUS: 2}), a_deployment("web", 3, a_pod("", gpus=1)))
    assert running(world) == ["web"] * 2
    assert list(world.refusals.values()) == [f"ResourceQuota cap allows 2 {GPUS} (2 in use, 1 asked)"]

    assert running(after(world, a_resource_quota("cap", {GPUS: 3}))) == ["web"] * 3


def test_a_saved_snapshot_tells_why(tmp_path):
    waves = [a_node("n1", gpus=8), a_queue("q"), a_resource_quota("cap", {GPUS: 2})]
    snapshot = snapshot_after([*waves, a_queued_job("job", "q", 4, gpus=1)])
    snapshot.plugins = enabled.MODELLED
    (path := tmp_path / "cluster.json").write_bytes(b"".join(snapshot_lines(snapshot)))

    read = read_snapshot(path)

    assert read.plugins == enabled.MODELLED
    assert "ResourceQuota cap allows 2" in ask(read, "job/job").blockers[0].message


def test_a_field_that_an_older_snapshot_lacks_is_no_change(tmp_path):
    snapshot = snapshot_after([a_node("n1"), a_queue("q"), a_queued_job("job", "q")])
    older = json.loads(b"".join(snapshot_lines(snapshot)))
    del older["plugins"]
    (path := tmp_path / "cluster.json").write_text(json.dumps(older))

    _, action = World(read_snapshot(path)).apply(a_queued_job("job", "q", serviceAccountName="trainer"))

    assert action == "unchanged"
