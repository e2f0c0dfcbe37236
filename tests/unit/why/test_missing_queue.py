import pytest

from berth.api import names
from tests.support.jobs import a_queued_job
from tests.support.manifests import a_deployment, a_group, a_node, a_pod, a_queue
from tests.support.why import ask, snapshot_after

TYPO = {names.QUEUE: "reserch"}


def labelled(workload):
    return workload | {"metadata": workload["metadata"] | {"labels": TYPO}}


@pytest.mark.parametrize(
    ("what", "manifests"),
    [
        ("job/train", [a_queued_job("train", "reserch", gpus=1)]),
        ("podgroup/g", [a_group("g", 1, queue="reserch"), a_pod("p", group="g")]),
        ("pod/p", [a_pod("p", labels=TYPO)]),
        ("deploy/web", [labelled(a_deployment("web", 1, a_pod("")))]),
        ("deploy/web", [a_deployment("web", 1, a_pod("", labels=TYPO))]),
    ],
)
def test_a_misspelt_queue_is_corrected_and_not_created(what, manifests):
    told = ask(snapshot_after([a_node("n1", gpus=1), a_queue("research"), *manifests]), what)

    assert [each.summary for each in told.suggestions] == [
        "use JobQueue research instead of reserch, which doesn't exist"
    ]


@pytest.mark.parametrize("queue", [a_queue("serving"), a_queue("research", namespaces=["other"])])
def test_without_a_like_queue_that_takes_the_job_it_is_created(queue):
    told = ask(snapshot_after([a_node("n1"), queue, a_queued_job("train", "reserch")]), "job/train")

    assert [each.summary for each in told.suggestions] == ["create JobQueue reserch"]
