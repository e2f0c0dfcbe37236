import pytest

from berth.api import names
from berth.validate.verdict import validate
from tests.support.conversions import foreign, reading
from tests.support.jobs import a_queued_job
from tests.support.manifests import a_deployment, a_group, a_pod
from tests.support.serving import an_lws, on_hold, queued


def test_validate_names_a_hold_that_nothing_would_follow():
    serve, pod = (validate(reading(on_hold(each))) for each in (a_deployment("d", 1, a_pod("")), a_pod("p")))

    assert "has no effect without the label" in str(serve.warnings[0])
    assert "has no effect here" in str(pod.problems[0])


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (foreign("apps/v1", "DaemonSet", "d", {}), "has no effect here"),
        (foreign("apps/v1", "ReplicaSet", "r", {}), "has no effect here"),
        (foreign("batch/v1", "CronJob", "c", {}), "has no effect here"),
        (a_group("g", 1), "has no effect here"),
        (a_pod("p", group="g"), "set its spec.queue"),
        (a_deployment("d", 1, a_pod("", scheduler="volcano")), "whose schedulerName is volcano"),
        (a_deployment("d", 1, queued(a_pod(""), "other")), "overrides the other of its pod template"),
        (an_lws("l", 1, 5000), "must be from 1 to 2000"),
    ],
)
def test_validate_warns_of_a_label_that_will_not_queue(manifest, words):
    verdict = validate(reading(queued(manifest, "q")))

    assert verdict.problems == []
    assert any(words in str(each) for each in verdict.warnings)


@pytest.mark.parametrize("manifest", [a_pod("p"), a_deployment("d", 1, a_pod("")), a_queued_job("j", "q")])
def test_validate_warns_of_what_kueue_would_queue_too(manifest):
    both = queued(manifest, "q")
    both["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] = "main"

    [warning] = validate(reading(both)).warnings

    assert "has Kueue queue it as well" in str(warning)


def test_validate_holds_a_role_s_resources_to_the_names_of_a_pod_s():
    role = {"name": "executor", "minMember": 2, "resources": {"berth.dev/gpu-mem": "8Gi"}}

    [problem] = validate(reading(foreign(names.API_VERSION, "PodGroup", "g", {"roles": [role]}))).problems

    assert problem.field == "spec.roles[0].resources[berth.dev/gpu-mem]"
    assert names.GPU_MEMORY in str(problem)


def test_validate_takes_the_label_without_a_scheduler_s_name():
    pod = a_pod("p", scheduler=None, gpu_memory="1Gi")
    service = foreign("ray.io/v1", "RayService", "r", {})

    verdict = validate(reading(*(queued(each, "q") for each in (pod, a_deployment("d", 1, pod), service))))

    assert (verdict.problems, verdict.warnings) == ([], [])
