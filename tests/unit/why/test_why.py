import json
import shlex

import pytest

from berth.api import names
from berth.whatif.kinds import POD
from berth.whatif.snapshot import snapshot_lines
from berth.why.history import evictions_of
from berth.why.published import explain_published
from berth.why.report import Stage, State
from berth.why.subject import Objects, Subject, is_waiting, parse_subject
from tests.support.conversions import run_berth
from tests.support.core import START
from tests.support.docs import blocks, transcripts
from tests.support.jobs import a_queued_job
from tests.support.manifests import a_group, a_job, a_node, a_pod, a_queue, a_quota
from tests.support.why import ask, running_for, snapshot_after, summaries
from tests.support.why_cases import (
    fragmented,
    gang_too_large,
    kept_out,
    no_one_model,
    outranked,
    over_quota,
    tier_full,
)


def lending():
    quotas = [a_quota(team, namespaces=[team], min={names.GPU: 1}) for team in ("speech", "vision")]
    node = a_node("gpu-1", cards=["40Gi"] * 3, model="A100")
    pods = [a_pod(name, namespace="speech", gpus=1) for name in ("notebook", "embed", "batch")]
    return [[node, *quotas], *([pod] for pod in pods), [a_pod("train", namespace="vision", gpus=1)]]


def told_of(case):
    waiter = case("default")
    return ask(snapshot_after(*waiter.waves), waiter.subject)


def saved(tmp_path, *waves):
    path = tmp_path / "cluster.json"
    path.write_bytes(b"".join(snapshot_lines(snapshot_after(*waves))))
    return path


@pytest.mark.parametrize(
    ("command", "waves"),
    [
        ("berth why pod/rerank -n vision", fragmented("vision").waves),
        ("berth why job/tune -n vision", over_quota("vision").waves),
        ("berth why pod/embed -n speech", lending()),
        ("berth why pod/batch -n speech", lending()),
    ],
)
def test_the_docs_show_what_it_prints(command, waves, tmp_path, capsys):
    status = run_berth(*shlex.split(command)[1:], "--snapshot", saved(tmp_path, *waves))

    assert (status, capsys.readouterr().out) == (0, transcripts("why.md")[command])


def test_troubleshooting_shows_a_command_that_is_tested_here():
    shown = [each.strip() for each in blocks("troubleshooting.md", "sh") if each.startswith("berth why")]

    assert shown and set(shown) <= transcripts("why.md").keys()


def test_obstacles_behind_the_first_are_listed_in_order():
    cluster = [
        a_node("gpu", gpus=2),
        a_queue("night", paused=True),
        a_quota("team", namespaces=["default"], max={names.GPU: 2}),
        a_pod("holder", gpus=2),
    ]

    told = ask(snapshot_after(cluster, [a_queued_job("job", "night", gpus=1)]), "job/job")

    assert [each.stage for each in told.blockers] == [Stage.QUEUE, Stage.QUOTA, Stage.NODES]
    assert summaries(told)[0] == (
        "resume JobQueue night, and raise the max of ElasticQuota team from 2 to 3 nvidia.com/gpu, "
        "and add 1 node like gpu"
    )


@pytest.mark.parametrize(
    ("case", "stages"),
    [(gang_too_large, [Stage.GANG, Stage.NODES]), (tier_full, [Stage.TIER]), (kept_out, [Stage.NODES])],
)
def test_a_plain_lack_of_room_is_not_called_fragmentation(case, stages):
    told = told_of(case)

    assert ([each.stage for each in told.blockers], told.fragmentation) == (stages, None)


@pytest.mark.parametrize(
    ("case", "stage"),
    [
        (gang_too_large, Stage.GANG),
        (tier_full, Stage.TIER),
        (kept_out, Stage.NODES),
        (over_quota, Stage.QUOTA),
    ],
)
def test_a_published_cause_gets_its_stage_from_the_objects_and_not_from_its_words(case, stage):
    waiter = case("default")
    stored = [each for listed in snapshot_after(*waiter.waves).objects.values() for each in listed]
    kind, name = parse_subject([waiter.subject])
    objects, subject = Objects(stored), Subject(kind, "default", name)
    for pod in filter(is_waiting, objects.pods_of(subject)):
        condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no"}
        pod["status"]["conditions"] = [condition]

    assert {each.stage for each in explain_published(objects, subject).blockers} == {stage}


def test_a_job_that_no_one_model_holds_is_told_to_drop_the_requirement():
    told = told_of(no_one_model)

    assert "room for 2 on A100, 2 on H100" in " ".join(each.message for each in told.blockers)
    [dropped] = (each for each in told.suggestions if names.SAME_GPU_MODEL in each.summary)
    assert sorted(dropped.nodes) == ["a100", "h100"]


def test_whole_cards_on_different_nodes_are_fragmentation():
    nodes = [a_node(f"gpu-{n}", cards=["16Gi"] * 4) for n in range(2)]
    holders = [a_pod(f"holder-{n}", gpus=3) for n in range(2)]

    told = ask(snapshot_after([*nodes, *holders], [a_pod("pair", gpus=2)]), "pair")

    assert (
        told.fragmentation == "it needs 2 GPUs and 2 are free, but spread over 2 nodes (most 1 whole on one)"
    )


def test_a_quota_is_raised_enough_for_those_ahead_too():
    cluster = [a_node("gpu", gpus=8), a_quota("team", namespaces=["default"], max={names.GPU: 1})]

    told = ask(snapshot_after(cluster, [a_pod("ahead", gpus=2)], [a_pod("behind", gpus=2)]), "behind")

    assert "raise the max of ElasticQuota team from 1 to 4 nvidia.com/gpu" in summaries(told)


def test_a_quota_for_shares_is_raised_by_a_part_of_a_card():
    quota = a_quota("interns", namespaces=["default"], max={names.GPU: "500m"})
    waves = (
        [a_node("gpu", cards=["40Gi"]), quota, a_pod("first", gpu_percent=50)],
        [a_pod("next", gpu_percent=25)],
    )

    told = ask(snapshot_after(*waves), "pod/next")

    assert "raise the max of ElasticQuota interns from 0.5 to 0.75 nvidia.com/gpu" in summaries(told)


def test_replacing_a_pod_does_not_pass_for_starting_it():
    nodes = [a_node("a", cards=["40Gi"], model="A100"), a_node("h", cards=["80Gi"], model="H100")]
    member = a_pod("", gpus=1, labels={names.POD_GROUP: "pair"}, annotations={names.GPU_MODELS: "A100"})
    taken = a_pod("taken", gpus=1, annotations={names.GPU_MODELS: "H100"})
    snapshot = snapshot_after([*nodes, taken], [a_group("pair", 2), a_job("pair", member, parallelism=2)])
    members = [each for each in snapshot.objects[POD] if each["metadata"]["name"] != "taken"]
    # Unlike the names that their replacements get.
    for number, pod in enumerate(members):
        pod["metadata"]["name"] = f"pair-{number}"

    offered = [each for number in (0, 1) for each in summaries(ask(snapshot, f"pod/pair-{number}"))]

    assert [each for each in offered if "minMember" in each] == [
        "start with 1 of its 2 pods: set minMember of PodGroup pair to 1"
    ]


def test_an_evicted_pod_is_found_in_a_snapshot_without_its_namespace(tmp_path, capsys):
    status = run_berth("why", "pod/batch", "--snapshot", saved(tmp_path, *lending()))

    assert (status, capsys.readouterr().out) == (0, transcripts("why.md")["berth why pod/batch -n speech"])


@pytest.mark.parametrize(
    ("reason", "annotations", "told"),
    [
        ("Preempted", {names.CAUSE: "for a test"}, "for a test"),
        ("Stopped", {names.CAUSE: "for a test"}, "for a test"),
        ("Preempted", {}, "Evicted for a test"),
    ],
)
def test_an_event_tells_of_an_eviction_with_or_without_its_annotations(reason, annotations, told):
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": "p.1", "namespace": "default", "annotations": annotations},
        "involvedObject": {"kind": "Pod", "name": "p"},
        "source": {"component": names.SCHEDULER},
        "reason": reason,
        "message": "Evicted for a test",
        "lastTimestamp": "2030-01-01T00:00:00Z",
    }

    [past] = evictions_of(Objects([event]), Subject("Pod", "default", "p"), whole_cluster=True)

    assert past.cause == told


def test_a_suggestion_that_evicts_comes_last_and_says_whom():
    assert [each.evicts for each in told_of(outranked).suggestions] == [[], ["default/holder"]]


def test_a_failing_node_is_never_suggested():
    node = a_node("gpu", gpus=1, taints=["node.kubernetes.io/not-ready:NoSchedule"])

    assert summaries(ask(snapshot_after([node, a_pod("pod", gpus=1)]), "pod")) == ["add 1 node like gpu"]


def test_the_start_is_when_enough_declared_pods_have_ended():
    holders = [a_pod(f"for-{n}h", gpus=1, annotations=running_for(f"{n}h")) for n in (1, 2, 3)]

    told = ask(snapshot_after([a_node("gpu", gpus=3), *holders], [a_pod("pair", gpus=2)]), "pair")

    assert told.estimated_start.timestamp() == pytest.approx(START + 7200, abs=5)


def test_a_pod_that_the_operator_has_yet_to_see_is_starting():
    told = ask(snapshot_after([a_node("gpu", gpus=1), a_pod("pod", gpus=1)], settle=False), "pod")

    assert (told.state, told.suggestions) == (State.STARTING, [])


def test_names_are_printed_as_text(tmp_path, capsys):
    pod = a_pod("pod", nodeSelector={"pool": "[red]\x1b[2J\nEstimated start: now"})
    path = saved(tmp_path, [a_node("cpu"), pod])

    assert run_berth("why", "pod", "--snapshot", path) == 0

    out = capsys.readouterr().out
    assert "[red]\\x1b[2J\\nEstimated" in out
    assert "\x1b" not in out
    run_berth("why", "pod", "--snapshot", path, "-o", "json")
    assert json.loads(capsys.readouterr().out)["state"] == "Waiting"


@pytest.mark.parametrize(
    ("subject", "status", "words"),
    [("pod/nobody", 1, "there is no pod default/nobody"), ("service/web", 2, "'service' is no workload")],
)
def test_a_wrong_subject(subject, status, words, tmp_path, capsys):
    assert run_berth("why", subject, "--snapshot", saved(tmp_path, [a_node("cpu")])) == status
    assert words in capsys.readouterr().err
