"""Pods and replicas that wait in queues, and LeaderWorkerSets, through the operator's own intake and core."""

from collections import Counter, defaultdict

import pytest

from berth.admission.webhooks import ROUTE_LABEL
from berth.api import names
from berth.placement.autoscaling.forecast import Forecast
from berth.sandbox.examples import load_examples
from berth.validate.verdict import validate
from berth.whatif import kinds
from berth.whatif.plan import Request, make_plan
from berth.whatif.world import World
from berth.why.report import State
from tests.support.autoscaling import a_pool, settings_for
from tests.support.conversions import reading
from tests.support.jobs import a_queued_job
from tests.support.manifests import a_class, a_deployment, a_node, a_pod, a_queue, a_quota
from tests.support.serving import EXCLUSIVE, LWS, SUBGROUP_EXCLUSIVE, an_lws, on_hold, queued
from tests.support.why import ask, running_for, snapshot_after

EXAMPLES = {each.path.stem.partition("-")[2]: each.manifests for each in load_examples("serving")}
READY = {"startupPolicy": "LeaderReady"}


def nodes(count, gpus=8, per_rack=2):
    return [a_node(f"n{at}", gpus=gpus, labels={"rack": f"r{at // per_rack}"}) for at in range(count)]


def after(world, *manifests, seconds=0):
    for each in manifests:
        world.apply(each)
    world.settle(seconds)
    return world


def a_world(*manifests):
    return after(World(snapshot_after([])), *manifests)


def running(world):
    return [pod for pod in world.store.all(kinds.POD) if pod["spec"].get("nodeName")]


def names_running(world):
    return sorted(pod["metadata"]["name"] for pod in running(world))


def nodes_by(world, *keys):
    found = defaultdict(list)
    for pod in running(world):
        if all(f"{LWS}/{key}" in pod["metadata"]["labels"] for key in keys):
            found[",".join(pod["metadata"]["labels"][f"{LWS}/{key}"] for key in keys)].append(
                pod["spec"]["nodeName"]
            )
    return {key: sorted(each) for key, each in found.items()}


def sizes(world):
    return sorted(map(len, nodes_by(world, "group-index").values()))


def groups(world):
    return {
        each["metadata"]["annotations"].get(names.DECLARED_BY): world.status_of(each)
        for each in world.store.all(kinds.POD_GROUP)
    }


@pytest.mark.parametrize("policy", ["LeaderCreated", "LeaderReady"])
@pytest.mark.parametrize("queue", [None, {}, {"releaseWhen": "QuotaFits"}])
def test_three_free_nodes_give_one_whole_replica_of_two(policy, queue):
    lws = an_lws("llm", 3, 2, gpus=8, queue=None if queue is None else "q", spec={"startupPolicy": policy})

    world = a_world(*nodes(3), a_queue("q", **queue or {}), lws)

    assert sizes(world) == [2]
    assert sizes(after(world, a_node("more", gpus=8))) == [2, 2]


def test_a_routed_namespace_s_replicas_are_gangs_too():
    routed = {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": "default", "labels": {ROUTE_LABEL: "true"}},
    }

    assert sizes(a_world(*nodes(3), routed, an_lws("llm", 3, 2, gpus=8, scheduler=None, spec=READY))) == [2]


def test_a_leader_whose_workers_would_be_refused_does_not_start():
    lws = an_lws("llm", 1, 2, gpu_memory="8", leader={"gpus": 8}, spec=READY)

    [blocker] = ask(snapshot_after([*nodes(2), lws]), "lws/llm").blockers

    assert "workerTemplate" in blocker.message


def test_a_small_leader_waits_for_its_workers_room():
    world = a_world(*nodes(3), an_lws("llm", 2, 3, gpus=8, leader={"cpu": 1}, spec=READY))

    assert sizes(world) == [3]


def test_an_exclusive_replica_takes_a_rack_that_holds_it_whole():
    lws = an_lws("llm", 3, 2, gpus=8, leader={"gpus": 1}, annotations={EXCLUSIVE: "rack"})
    taken = a_pod("other", gpus=8, nodeSelector={names.HOSTNAME: "n0"})

    world = after(a_world(*nodes(6), taken), lws)

    assert sorted(nodes_by(world, "group-index").values()) == [["n2", "n3"], ["n4", "n5"]]


@pytest.mark.parametrize(
    ("size", "policy", "subgroups"),
    [(4, {}, [2, 2]), (5, {}, [2, 3]), (5, {"subGroupPolicyType": "LeaderExcluded"}, [2, 2])],
)
def test_each_subgroup_has_a_rack_to_itself(size, policy, subgroups):
    group = {"subGroupPolicy": {"subGroupSize": 2} | policy}
    lws = an_lws("llm", 2, size, gpus=1, group=group, annotations={SUBGROUP_EXCLUSIVE: "rack"}, spec=READY)

    world = a_world(*nodes(3, per_rack=1), lws)

    placed = nodes_by(world, "group-index", "subgroup-index").values()
    assert sizes(world) == [size]
    assert sorted(map(len, placed)) == subgroups
    assert len({each[0] for each in placed}) == len({node for each in placed for node in each}) == 2


@pytest.mark.parametrize(
    ("surge", "unavailable", "count", "rolls"), [(0, 1, 4, True), (1, 0, 6, True), (1, 0, 5, False)]
)
def test_a_rollout_replaces_whole_replicas_and_keeps_their_room(surge, unavailable, count, rolls):
    pace = {
        "rolloutStrategy": {"rollingUpdateConfiguration": {"maxSurge": surge, "maxUnavailable": unavailable}}
    }
    world = a_world(*nodes(count), an_lws("llm", 2, 2, gpus=8, spec=READY | pace))
    rivals = [] if surge else [a_pod("rival", gpus=8)]

    after(after(world, *rivals), an_lws("llm", 2, 2, gpus=8, cpu=1, spec=READY | pace))

    assert sizes(world) == [2, 2]
    assert ["cpu" in pod["spec"]["containers"][0]["resources"]["limits"] for pod in running(world)] == [
        rolls
    ] * 4


@pytest.mark.parametrize("queue", [None, "q"])
def test_a_replica_that_restarts_keeps_its_room_and_one_that_outgrows_it_waits_whole(queue):
    world = a_world(*nodes(2), a_queue("q"), an_lws("llm", 1, 2, gpus=8, queue=queue, spec=READY))
    after(world, a_pod("rival", gpus=8))
    worker = running(world)[-1]

    world.delete(worker)

    assert sizes(after(world)) == [2]
    assert "rival" not in names_running(world)
    assert names_running(after(world, an_lws("llm", 1, 3, gpus=8, queue=queue, spec=READY))) == ["rival"]


def test_why_names_the_setting_that_lets_a_rollout_finish():
    pace = READY | {"rolloutStrategy": {"rollingUpdateConfiguration": {"maxSurge": 1, "maxUnavailable": 0}}}
    old, new = (an_lws("llm", 2, 2, gpus=8, cpu=cpu, spec=pace) for cpu in (1, 2))

    first = ask(snapshot_after([*nodes(4), old], [new]), "lws/llm").suggestions[0]

    assert "set maxSurge: 0 and maxUnavailable: 1" in first.summary
    assert first.restarts == 4


def test_a_rollout_s_new_pod_waits_its_turn_and_has_a_seat_of_its_own():
    old, new = (queued(a_deployment("serve", 1, a_pod("", gpus=gpus)), "q") for gpus in (1, 2))
    world = after(a_world(*nodes(1), a_queue("q"), old), a_queue("q", paused=True), new)

    assert sorted(each["phase"] for each in groups(world).values()) == ["Queued", "Running"]
    [pod] = running(after(world, a_queue("q", paused=False)))
    assert pod["spec"]["containers"][0]["resources"]["limits"][names.GPU] == "2"


def test_an_autoscaler_is_asked_for_the_workers_that_a_small_leader_waits_for():
    world = a_world(a_node("n"), an_lws("llm", 1, 3, gpus=8, leader={"cpu": 1}, spec=READY))

    forecast = Forecast(world.scheduler, settings_for(a_pool("large", cards=8)).pools, world.now)
    list(forecast.steps())

    assert forecast.needed == {"large": 2}


def test_a_replica_is_preempted_whole():
    world = a_world(*nodes(4), a_class("high", 9), an_lws("llm", 2, 2, gpus=8, spec=READY))

    after(world, a_pod("urgent", gpus=1, priorityClassName="high"))

    assert sizes(world) == [2]
    assert "urgent" in names_running(world)


def test_a_leader_does_not_start_where_the_quota_has_no_room_for_its_workers():
    quota = a_quota("team", namespaces=["default"], max={names.GPU: 24})

    assert sizes(a_world(*nodes(6), quota, an_lws("llm", 3, 2, gpus=8, spec=READY))) == [2]


def test_pods_follow_their_queue_s_order_limit_and_estimates():
    queue = a_queue("q", maxRunningJobs=1)
    first, second = (queued(a_pod(name, gpus=8, annotations=running_for("1h")), "q") for name in "ab")
    urgent = queued(a_pod("c", gpus=8, priorityClassName="high", annotations=running_for("2h")), "q")
    world = after(a_world(*nodes(3), a_class("high", 9), queue, first), second, urgent)

    waiting = groups(world)
    assert names_running(world) == ["a"]
    assert [waiting[name]["queuePosition"] for name in ("Pod/c", "Pod/b")] == [1, 2]
    assert waiting["Pod/c"]["estimatedStart"] < waiting["Pod/b"]["estimatedStart"]
    world.delete(first)
    assert names_running(after(world)) == ["c"]
    assert sorted(groups(world)) == ["Pod/b", "Pod/c"]


@pytest.mark.parametrize(("controlled", "goes_ahead"), [(True, True), (False, False)])
def test_only_a_pod_that_would_be_made_again_goes_ahead_on_its_word(controlled, goes_ahead):
    jobs = [
        a_queued_job(name, "q", gpus=gpus, annotations=running_for("1h"))
        for name, gpus in (("run", 4), ("head", 8))
    ]
    short = a_pod("short", gpus=1, annotations=running_for("5m"))
    world = after(
        after(a_world(*nodes(1), a_queue("q"), jobs[0]), jobs[1]),
        queued(a_deployment("short", 1, short) if controlled else short, "q"),
    )

    assert len(running(world)) == 1 + goes_ahead


def test_a_queued_service_is_spread_like_any_other():
    world = a_world(*nodes(2), a_queue("q"), queued(a_deployment("serve", 4, a_pod("", gpus=1)), "q"))

    assert Counter(pod["spec"]["nodeName"] for pod in running(world)) == {"n0": 2, "n1": 2}


def test_a_head_reserves_no_room_of_a_service():
    world = a_world(*nodes(1), a_queue("q"), queued(a_deployment("serve", 1, a_pod("", gpus=4)), "q"))

    after(after(world, a_queued_job("head", "q", gpus=8)), a_queued_job("small", "q", gpus=1))

    assert len(running(world)) == 2


def test_the_pods_of_a_queued_job_do_not_wait_again():
    job = a_queued_job("train", "q", 2, gpus=1)
    job["spec"]["template"].setdefault("metadata", {}).setdefault("labels", {})[names.QUEUE] = "q"

    world = a_world(*nodes(1), a_queue("q", maxRunningJobs=1), job)

    assert len(running(world)) == 2
    assert list(groups(world)) == [None]


def test_running_pods_that_get_the_label_run_on_and_count():
    serve = a_deployment("serve", 2, a_pod("", gpus=1))
    world = a_world(*nodes(1), a_queue("q", maxRunningJobs=1, startTimeoutSeconds=1), serve)
    before = names_running(world)

    after(world, queued(serve, "q"), queued(a_pod("next", gpus=1), "q"), seconds=2000)

    assert names_running(world) == before
    assert world.stops == []


def test_a_running_pod_stays_in_the_queue_that_released_it():
    pod = a_pod("a", gpus=1)
    world = a_world(*nodes(1), a_queue("q", maxRunningJobs=1), a_queue("other"), queued(pod, "q"))

    after(world, queued(pod, "other"), queued(a_pod("b", gpus=1), "q"))

    assert names_running(world) == ["a"]


def test_drivers_do_not_start_without_room_for_their_executors():
    queue, app = EXAMPLES["spark-application"]
    apps = [app | {"metadata": app["metadata"] | {"name": name}} for name in "abc"]

    world = a_world(a_node("n", gpus=4, cpu=64, memory="256Gi"), queue, *apps)

    sizes = Counter(
        (
            pod["metadata"]["labels"]["sparkoperator.k8s.io/app-name"],
            pod["spec"]["containers"][0]["resources"]["requests"]["memory"],
        )
        for pod in running(world)
    )
    # Python's overhead is 40%.
    assert sizes == {("a", "2867Mi"): 1, ("a", "5734Mi"): 3}


@pytest.mark.parametrize(
    ("example", "subject", "pods"),
    [
        ("notebook", "pod/notebook-ana", 1),
        ("services", "deploy/caption", 2),
        ("services", "sts/index", 2),
        ("ray-cluster", "raycluster/rank", 3),
        ("spark-application", "sparkapplication/dedupe", 4),
    ],
)
def test_plan_and_why_know_each_example_s_queue(example, subject, pods):
    workloads = [each for each in EXAMPLES[example] if each["kind"] != "JobQueue"]
    queue, name = workloads[0]["metadata"]["labels"][names.QUEUE], subject.partition("/")[2]
    cluster = [a_node("n", gpus=8, cpu=64, memory="256Gi"), a_queue(queue, paused=True)]

    held = make_plan(snapshot_after(cluster), Request(reading(*workloads).manifests))
    waiting = snapshot_after(cluster, workloads)
    let_go = make_plan(waiting, Request(reading(a_queue(queue, paused=False)).manifests))
    told = ask(waiting, subject)

    assert (held.starts, held.problems, held.not_modelled) == ([], [], [])
    assert {each.message for each in held.waiting} == {f"JobQueue {queue} is paused"}
    assert {each.name: len(each.pods) for each in let_go.starts}[name] == pods
    assert told.state is State.WAITING
    assert any("paused" in each.message for each in told.blockers)
    assert any(f"JobQueue {queue}" in each.summary for each in told.suggestions)


@pytest.mark.parametrize(
    "example", ["notebook", "services", "leader-worker-set", "ray-cluster", "spark-application"]
)
def test_what_is_on_hold_lets_others_pass_and_starts_once_let_go(example):
    workload = queued(EXAMPLES[example][-1], "q")
    subject = f"{workload['kind']}/{workload['metadata']['name']}"
    cluster = [*(a_node(name, gpus=8, cpu=64, memory="256Gi") for name in "abc")]
    cluster.append(a_queue("q", whenBlocked="Block"))
    world = after(a_world(*cluster, on_hold(workload)), queued(a_pod("later", cpu=1), "q"))

    told = ask(snapshot_after(cluster, [on_hold(workload)]), subject.lower())

    assert validate(reading(on_hold(workload))).problems == []
    assert names_running(world) == ["later"]
    assert told.blockers[0].message == f"{subject} has the annotation {names.HOLD}"
    assert f"lift the hold on {subject}" in told.suggestions[0].summary
    assert len(running(after(world, on_hold(workload, "false")))) > 1


def test_a_hold_on_a_service_stops_none_of_its_pods_and_keeps_new_ones_waiting():
    small, large = (queued(a_deployment("serve", size, a_pod("", gpus=1)), "q") for size in (2, 4))
    world = a_world(*nodes(1), a_queue("q"), small)
    before = names_running(world)

    after(world, on_hold(large), seconds=2000)

    assert (names_running(world), world.stops) == (before, [])
    assert len(running(after(world, on_hold(large, "false")))) == 4


def test_why_explains_the_replicas_of_the_example_that_wait():
    told = ask(snapshot_after(nodes(3), EXAMPLES["leader-worker-set"]), "lws/llama")

    assert told.summary == "has 2 pods waiting and 2 running"
    assert any("needs 2 pods at once" in each.message for each in told.blockers)
    assert told.suggestions


@pytest.mark.parametrize("policy", [{}, READY])
def test_a_replica_stays_close_though_stateful_sets_own_its_pods(policy, monkeypatch):
    # A plan leaves out the StatefulSets between a LeaderWorkerSet and its pods.
    monkeypatch.setattr("berth.cluster.pods._REPLACING_OWNERS", ("LeaderWorkerSet",))
    world = a_world(*nodes(2), a_node("small", gpus=2), an_lws("llm", 2, 4, gpus=1, spec=policy))

    assert [len(set(each)) for each in nodes_by(world, "group-index").values()] == [1, 1]
