import json
from pathlib import Path

import pytest

from berth.api import names
from berth.validate.verdict import validate
from tests.support.conversions import fields, foreign, reading, run_berth
from tests.support.jobs import a_queued_job, a_replicated_job, a_runtime, a_train_job
from tests.support.kind_examples import INVALID, VALID
from tests.support.manifests import a_job, a_node, a_pod, a_queue, a_quota

CHECKOUT = Path(__file__).resolve().parents[3]
LIMITS = "spec.containers[0].resources.limits"


def verdict_on(*documents):
    return validate(reading(*documents))


def limited(**limits):
    return a_pod("p", containers=[{"name": "main", "resources": limits}])


def test_the_kinds_get_the_api_server_s_verdicts():
    """tests/integration/test_crds.py holds the API server to the same table."""
    for kind, spec in VALID:
        problems = verdict_on(foreign(names.API_VERSION, kind, "example", spec)).problems
        assert [each for each in problems if each.field != "spec.parent"] == []
    for kind, spec, field, cause in INVALID:
        problems = verdict_on(foreign(names.API_VERSION, kind, "example", spec)).problems
        assert any(each.field == field and cause in each.cause for each in problems), (spec, problems)


def test_every_fault_of_an_object_has_its_line():
    verdict = verdict_on(
        """
        apiVersion: berth.dev/v1alpha1
        kind: ResourcePolicy
        metadata: {name: Infer}
        spec:
          selector: {}
          scalein: LastTierFirst
          tiers:
            - name: a
              maxPod: 3
              type: cheap
        """
    )

    assert [(each.file, each.line, each.field) for each in verdict.problems] == [
        ("in.yaml", 3, "metadata.name"),
        ("in.yaml", 6, "spec.scalein"),
        ("in.yaml", 9, "spec.tiers[0].maxPod"),
        ("in.yaml", 10, "spec.tiers[0].type"),
    ]


@pytest.mark.parametrize(
    ("manifest", "field", "cause"),
    [
        (a_queue("q" * 64), "metadata.name", "at most 63"),
        (a_quota("a", parent="a"), "spec.parent", "the quota itself"),
        (foreign(names.API_VERSION, "JobQueues", "q", {}), "kind", "did you mean JobQueue?"),
        (foreign("berth.dev/v1", "JobQueue", "q", {}), "apiVersion", "must be berth.dev/v1alpha1"),
        (
            a_pod("p", labels={"berth.dev/podgroup": "g"}),
            "metadata.labels[berth.dev/podgroup]",
            "mean berth.dev/pod-group?",
        ),
        (
            a_pod("p", annotations={names.POD_GROUP: "g"}),
            f"metadata.annotations[{names.POD_GROUP}]",
            "in the labels of a pod",
        ),
        (
            a_pod("p", labels={names.PREEMPTIBLE: "no"}),
            f"metadata.labels[{names.PREEMPTIBLE}]",
            "true, false",
        ),
        (
            a_pod("p", annotations={names.GPU_COUNT: 2}),
            f"metadata.annotations[{names.GPU_COUNT}]",
            "quote it",
        ),
        (limited(limits={names.GPU_MEMORY: 8}), f"{LIMITS}[{names.GPU_MEMORY}]", "give a unit"),
        (
            limited(limits={"berth.dev/gpu-mem": "8Gi"}),
            f"{LIMITS}[berth.dev/gpu-mem]",
            "mean berth.dev/gpu-memory?",
        ),
        (limited(limits={names.GPU: 0.5}), f"{LIMITS}[{names.GPU}]", "a part of a card is"),
        (limited(limits={"aliyun.com/gpu-mem": "8Gi"}), f"{LIMITS}[aliyun.com/gpu-mem]", "counts GiB"),
        (limited(limits={names.GPU_SHARE: 1}), "spec.containers", "but no share"),
        (
            limited(requests={names.GPU: 1}),
            f"spec.containers[0].resources.requests[{names.GPU}]",
            "needs a limit",
        ),
        (a_pod("p", nodeSelector=["a"]), "spec.nodeSelector", "must be a map"),
        (
            a_queued_job("j", "q", 2, annotations={names.MIN_MEMBER: "3"}),
            f"metadata.annotations[{names.MIN_MEMBER}]",
            "from 1 to 2",
        ),
        (
            a_queued_job("j", "q", pod=a_pod("p", scheduler="other")),
            "spec.template.spec.schedulerName",
            "must be berth",
        ),
        (a_node("n", labels={names.TIER: "cheap"}), f"metadata.labels[{names.TIER}]", "ecs, spot, eci"),
    ],
)
def test_a_fault_names_its_field_and_cause(manifest, field, cause):
    (problem,) = verdict_on(manifest).problems

    assert problem.field == field
    assert cause in problem.cause


def test_each_annotation_of_a_cron_job_s_pod_is_checked():
    annotations = {names.GPU_POLICY: "Tight", names.EXPECTED_RUNTIME: "soon"}
    pod = a_pod("p", annotations=annotations)
    template = {"metadata": {"annotations": annotations}, "spec": pod["spec"]}

    verdict = verdict_on(
        foreign("batch/v1", "CronJob", "c", {"jobTemplate": {"spec": {"template": template}}})
    )

    inside = "spec.jobTemplate.spec.template.metadata.annotations"
    assert set(fields(verdict.problems)) == {f"{inside}[{key}]" for key in annotations}


def test_the_tree_is_checked_as_a_whole():
    verdict = verdict_on(
        a_quota("top", min={"cpu": 4}, max={"cpu": 8}),
        a_quota("a", parent="top", namespaces=["x"], min={"cpu": 3}, max={"cpu": 9}),
        a_quota("b", parent="top", namespaces=["x"], min={"cpu": 3}),
        a_quota("lost", parent="gone"),
        a_quota("below", parent="lost"),
        a_quota("egg", parent="hen"),
        a_quota("hen", parent="egg"),
        a_quota("lost", parent="gone"),
    )

    assert [(each.object.removeprefix("ElasticQuota/"), each.cause) for each in verdict.problems] == [
        ("top", "the children of top are guaranteed 6, and it has 4"),
        ("a", "x is in b too"),
        ("b", "x is in a too"),
        ("egg", "the parents form a cycle: egg > hen > egg"),
        ("hen", "the parents form a cycle: hen > egg > hen"),
        ("lost", "ElasticQuota gone is in none of these files"),
        ("lost", "replaces the ElasticQuota of that name at in.yaml:7"),
    ]
    assert [each.cause for each in verdict.warnings] == ["can't be reached: top allows 8"]


@pytest.mark.parametrize(
    ("manifest", "field"),
    [
        (a_pod("p", scheduler=None, gpu_memory="8Gi"), "spec.schedulerName"),
        (a_train_job("t", "q", "elsewhere"), "spec.runtimeRef"),
        (
            a_job("j", a_pod("p"), annotations={names.ON_MEMBER_LOSS: "RestartAll"}),
            f"metadata.annotations[{names.ON_MEMBER_LOSS}]",
        ),
        (a_quota("q", max={"requests.cpu": 1}), "spec.max[requests.cpu]"),
    ],
)
def test_what_may_be_meant_is_only_a_warning(manifest, field):
    verdict = verdict_on(manifest)

    assert (verdict.problems, fields(verdict.warnings)) == ([], [field])


def test_the_examples_are_valid(tmp_path):
    # Kubeflow installs the runtime that the TrainJob names.
    runtime = a_runtime("torch-distributed", a_replicated_job("node", step="trainer"), numNodes=1)
    (stock := tmp_path / "runtime.json").write_text(json.dumps(runtime))
    files = ("-f", CHECKOUT / "examples", "-f", CHECKOUT / "crds", "-f", stock)

    assert run_berth("validate", "--strict", *files) == 0


def test_json_and_exit_codes(tmp_path, capsys):
    file = tmp_path / "a.json"
    file.write_text(json.dumps(a_quota("q", max={"requests.cpu": 1})))
    assert [run_berth("validate", "-f", file, *flags) for flags in ([], ["--strict"])] == [0, 1]
    file.write_text(json.dumps(a_queue("q", paused="no")))
    capsys.readouterr()

    assert run_berth("validate", "-f", tmp_path, "-o", "json") == 1
    problem = {"file": str(file), "line": 1, "object": "JobQueue/q", "field": "spec.paused"}
    assert json.loads(capsys.readouterr().out) == {
        "valid": False,
        "objects": 1,
        "problems": [problem | {"cause": "must be true or false (got 'no')"}],
        "warnings": [],
    }


@pytest.mark.parametrize(("time", "faults"), [("5m", 0), ("soon", 2)])
def test_the_time_to_give_up_on_a_lost_node_is_checked_on_pods_and_jobs(time, faults):
    asks = {names.GIVE_UP_ON_LOST_NODE: time}

    problems = verdict_on(a_pod("p", annotations=asks), a_queued_job("j", "q", annotations=asks)).problems

    assert len(problems) == faults
    assert all(
        names.GIVE_UP_ON_LOST_NODE in each.field and "not a duration" in each.cause for each in problems
    )
