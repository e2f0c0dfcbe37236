import json
import shlex
from pathlib import Path

import pytest

from berth.api import names
from berth.whatif import kinds
from berth.whatif.plan import Request, make_plan
from berth.whatif.snapshot import read_snapshot, snapshot_lines
from tests.support.conversions import reading, run_berth
from tests.support.docs import blocks, transcripts
from tests.support.jobs import a_queued_job
from tests.support.manifests import a_class, a_container, a_deployment, a_job, a_node, a_pod, a_queue, a_quota
from tests.support.why import snapshot_after

STORED = Path(__file__).with_name("snapshot-v1.json")


def lending():
    quotas = [a_quota(team, namespaces=[team], min={names.GPU: 4}) for team in ("speech", "vision")]
    nodes = [a_node(f"gpu-{n}", cards=["80Gi"] * 4, model="H100") for n in (1, 2)]
    pods = [a_pod(f"asr-{n}", namespace="speech", gpus=2) for n in range(3)]
    return [[*nodes, *quotas, a_pod("notebook", namespace="vision")], *([pod] for pod in pods)]


def planned(cluster, *applied, **more):
    manifests = reading(*applied).manifests if applied else ()
    plan = make_plan(snapshot_after(*cluster), Request(manifests, **more))
    assert plan.problems == []
    return plan


def counts(section):
    return {each.name: each.pods if isinstance(each.pods, int) else len(each.pods) for each in section}


@pytest.mark.parametrize(("same", "pending"), [("true", True), ("false", False)])
def test_it_knows_that_a_job_requires_one_model(same, pending):
    nodes = [a_node(model.lower(), gpus=2, model=model) for model in ("A100", "H100")]
    job = a_queued_job("train", "main", 3, gpus=1, annotations={names.SAME_GPU_MODEL: same})

    assert bool(planned([[*nodes, a_queue("main")]], job).waiting) is pending


def a_budget(app, **spec):
    spec["selector"] = {"matchLabels": {"app": app}}
    return {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": app}, "spec": spec}


@pytest.fixture
def berth(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("cluster.json").write_bytes(b"".join(snapshot_lines(snapshot_after(*lending()))))
    Path("detect.yaml").write_text(blocks("plan.md", "yaml")[0])

    def run(line):
        status = run_berth(
            *shlex.split(line)[1:], *["--snapshot", "cluster.json"] * ("--snapshot" not in line)
        )
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize("command", transcripts("plan.md"))
def test_the_docs_show_what_it_prints(berth, command):
    assert berth(command)[1:] == (transcripts("plan.md")[command], "")


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("-f detect.yaml", 0),
        ("-f detect.yaml --fail-on evictions", 3),
        ("-f detect.yaml --fail-on Pending", 3),
        ("-f detect.yaml --delete --fail-on evictions,pending", 0),
        ("-f detect.yaml --fail-on everything", 2),
        ("-f missing.yaml", 1),
        ("--drain nowhere", 1),
        ("--disable-gpu gpu-1:0", 0),
        ("--disable-gpu gpu-1:9", 1),
        ("--disable-gpu gpu-1", 2),
        ("", 2),
    ],
)
def test_exit_codes(berth, words, status):
    assert berth(f"berth plan {words}")[0] == status


def test_a_bad_object_is_named_and_the_rest_are_planned(berth):
    Path("bad.yaml").write_text(json.dumps(a_pod("typo", namespace="vision", cpu="four"), indent=1))

    status, out, _ = berth("berth plan -f bad.yaml -f detect.yaml -o json")

    plan = json.loads(out)
    assert (status, [each["name"] for each in plan["starts"]]) == (1, ["detect"])
    assert [(each["file"], each["field"]) for each in plan["problems"]] == [
        ("bad.yaml", "spec.containers[0].resources.requests[cpu]")
    ]


def test_markdown_keeps_foreign_text_in_code_spans(berth):
    pod = a_pod("pod", namespace="vision", gpus=1, annotations={names.GPU_MODELS: "`@all <b>"})
    Path("pod.json").write_text(json.dumps(pod))

    [line] = (each for each in berth("berth plan -f pod.json -o markdown")[1].splitlines() if "@all" in each)

    assert line.startswith("- `Pod vision/pod`: `` ") and line.endswith(" ``")


def test_pruning_deletes_what_only_the_earlier_manifests_have(berth):
    Path("before.json").write_text(json.dumps(lending()[1][0]))

    plan = json.loads(berth("berth plan -f detect.yaml --prune before.json -o json")[1])

    assert ([each["name"] for each in plan["stops"]], plan["evictions"]) == (["asr-0"], [])


def test_applying_what_is_there_changes_nothing():
    cluster = [[a_node("gpu", gpus=2), a_deployment("web", 3, a_pod("", gpus=1))]]

    plan = planned(cluster, *cluster[0], a_quota("idle"))

    assert [each.action for each in plan.changes] == ["unchanged", "created", "unchanged"]
    assert (plan.starts, plan.stops, plan.waiting, plan.already_waiting) == ([], [], [], 1)


def test_a_rollout_with_no_room_to_surge_is_shown_stuck():
    cluster = [[a_node("gpu", gpus=2), a_deployment("web", 2, a_pod("", gpus=1))]]
    newer = a_deployment("web", 2, a_pod("", containers=[a_container(gpus=1, image="example.com/web:2")]))

    stuck = planned(cluster, newer)
    replaced = planned(cluster, newer | {"spec": newer["spec"] | {"strategy": {"type": "Recreate"}}})

    assert (counts(stuck.starts), counts(stuck.waiting)) == ({}, {"web": 1})
    assert (counts(replaced.starts), counts(replaced.stops), replaced.evictions) == (
        {"web": 2},
        {"web": 2},
        [],
    )


def test_a_drain_moves_what_it_can_and_names_the_budget_that_stops_it():
    workloads = [a_deployment(name, 1, a_pod("", gpus=1)) for name in ("free", "kept")]
    cluster = [[a_node("old", gpus=2), *workloads, a_budget("kept", minAvailable=1)], [a_node("new", gpus=2)]]

    plan = planned(cluster, drain=["old"])

    assert counts(plan.evictions) == counts(plan.starts) == {"free": 1}
    assert [(each.name, each.reason) for each in plan.waiting] == [("old", "DrainBlocked")]


def test_a_job_replaces_an_evicted_pod_only_after_its_back_off():
    cluster = [[a_node("old", gpus=1), a_job("job", a_pod("", gpus=1))], [a_node("new", gpus=1)]]

    [later] = planned(cluster, drain=["old"]).starts

    assert (later.pods[0].node, later.pods[0].after_seconds) == ("new", 10)
    assert planned(cluster, drain=["old"], seconds=0).starts == []


def test_stateful_sets_and_daemon_sets():
    def like(kind, name, replicas):
        return a_deployment(name, replicas, a_pod("", cpu=1)) | {"kind": kind}

    cluster = [[a_node("first", cpu=2), like("DaemonSet", "logs", 1)]]

    plan = planned(cluster, a_node("second", cpu=2), like("StatefulSet", "db", 4))

    # In order, so the fourth is not even created.
    assert (counts(plan.starts), counts(plan.waiting)) == ({"db": 2, "logs": 1}, {"db": 1})


def test_a_quota_that_another_one_breaks_is_a_warning():
    cluster = [[a_quota("lab", min={names.GPU: 4}), a_quota("team", parent="lab", min={names.GPU: 4})]]

    plan = planned(cluster, a_quota("lab", min={names.GPU: 2}))

    assert plan.warnings and all("would not be in force" in each.message for each in plan.warnings)


def test_what_it_cannot_foresee_is_said():
    scaler = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}}

    plan = planned([[a_node("cpu")]], scaler, a_pod("theirs", scheduler="default-scheduler"))

    assert {"web", "theirs"} <= {each.name for each in plan.not_modelled}


def test_a_stored_snapshot_of_version_1_opens_whole():
    snapshot = read_snapshot(STORED)

    assert json.loads(b"".join(snapshot_lines(snapshot))) == json.loads(STORED.read_bytes())
    plan = make_plan(snapshot, Request(reading(a_pod("owner", namespace="vision", gpus=4)).manifests))
    assert (counts(plan.starts), len(plan.evictions)) == ({"owner": 1}, 1)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[: len(text) // 2], "is not valid JSON"),
        (lambda text: text.replace('"version":1', '"version":2', 1), "this Berth reads version 1"),
        (lambda text: text.replace('"uid":', '"id":', 1), "objects[0].metadata.uid"),
        (lambda text: "kind: Pod", "is not a snapshot"),
    ],
)
def test_a_damaged_snapshot_is_refused_whole(berth, damage, words):
    Path("cluster.json").write_text(damage(Path("cluster.json").read_text()))

    status, out, err = berth("berth plan -f detect.yaml")

    assert (status, out) == (1, "")
    assert "cluster.json" in err and words in err


def test_a_job_spends_a_retry_on_a_drain_and_none_on_berths_eviction():
    urgent = {"apiVersion": "scheduling.k8s.io/v1", **a_class("urgent", 1000)}
    job = a_job("job", a_pod("job", gpus=1), backoffLimit=0)
    cluster = [[a_node("n1", gpus=1), urgent, job]]

    preempted = planned(cluster, a_pod("urgent", gpus=1, priorityClassName="urgent"))
    drained = planned(cluster, drain=["n1"])

    assert counts(preempted.evictions) == counts(drained.evictions) == {"job": 1}
    assert (counts(preempted.waiting), counts(drained.waiting)) == ({"job": 1}, {})


@pytest.mark.parametrize(("gpus", "fall"), [(1, "evicted whole"), (2, "lose the room that it holds")])
def test_a_drain_warns_of_a_gangs_eviction_only_if_a_member_is_left(gpus, fall):
    nodes = [a_node(f"n{number}", gpus=gpus) for number in range(2 // gpus)]

    plan = planned([[*nodes, a_queue("q"), a_queued_job("job", "q", 2, gpus=1)]], drain=["n0"])

    assert [each.message for each in plan.warnings] == [
        f"it would be below its minimum, and {fall} after 600 s of that"
    ]


def test_a_time_in_a_year_that_python_lacks_stops_no_plan():
    snapshot = snapshot_after([a_node("n1"), a_deployment("web", 2, a_pod("web"))])
    for condition in snapshot.objects[kinds.POD][0]["status"]["conditions"]:
        condition["lastTransitionTime"] = "0000-01-01T00:00:00Z"

    plan = make_plan(snapshot, Request(apply=reading(a_deployment("web", 1, a_pod("web"))).manifests))

    assert (plan.problems, [len(each.pods) for each in plan.stops]) == ([], [1])
