"""Pods that wait in queues, and a LeaderWorkerSet on the real StatefulSet controller."""

import pytest
import yaml

from berth.api import names
from berth.cluster.installed import CRDS
from berth.jobs.replicas.registry import OWNER_KINDS
from berth.sandbox.examples import load_examples
from tests.support.jobs import a_crd, a_queued_job
from tests.support.manifests import a_deployment, a_node, a_pod, a_queue
from tests.support.serving import LWS, an_lws, lws_pod, queued

EXAMPLES = {each.path.stem.partition("-")[2]: each.manifests for each in load_examples("serving")}


@pytest.fixture
def lws_kind(kube):
    kind = OWNER_KINDS["LeaderWorkerSet"].kind
    kube.plane.install_crds([a_crd(kind)])
    yield
    kube.call(kube.api.delete(f"{CRDS}/{kind.crd_name}", missing_ok=True))


def bound(kube):
    return sorted(pod["metadata"]["name"] for pod in kube.list("Pod") if pod["spec"].get("nodeName"))


def phases(kube):
    return sorted(each.get("status", {}).get("phase", "") for each in kube.list("PodGroup"))


def a_stateful_set(owner, name, first, count, pod):
    """The webhook gives each pod its own index."""
    own = f"{LWS}/worker-index" if first else f"{LWS}/group-index"
    labels = {key: value for key, value in pod["metadata"]["labels"].items() if key != own}
    metadata = {"labels": labels, "annotations": pod["metadata"]["annotations"]}
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": name, "labels": labels, "ownerReferences": [reference] * bool(first)},
        "spec": {
            "replicas": count,
            "ordinals": {"start": first},
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": labels},
            "template": {"metadata": metadata, "spec": pod["spec"]},
        },
    }


def test_three_free_nodes_give_one_whole_replica_which_keeps_its_room(kube, lws_kind):
    kube.create(*(a_node(f"n{at}", gpus=8) for at in range(3)))
    lws = kube.create(an_lws("llm", 3, 2, gpus=8, spec={"startupPolicy": "LeaderReady"}))
    kube.create(a_stateful_set(lws, "llm", 0, 3, lws_pod(lws, 0, 0, "a")))

    def seated():
        return [each for each in kube.list("PodGroup") if each.get("status", {}).get("reservation")]

    [group] = kube.wait(seated, "a seat for a worker")
    replica = int(group["metadata"]["annotations"][names.DECLARED_BY].rpartition("/")[2])
    kube.wait_phase(leader := f"llm-{replica}")
    kube.operator.kill()
    kube.create(a_pod("first", gpus=8), a_pod("second", gpus=8))
    kube.operator.start()
    kube.wait_bound("first")
    kube.wait_pending("second")
    kube.create(a_stateful_set(kube.get("Pod", leader), leader, 1, 1, lws_pod(lws, replica, 1, "a")))

    kube.wait_bound(f"{leader}-1")
    assert bound(kube) == ["first", leader, f"{leader}-1"]


def test_the_pods_of_the_examples_wait_their_turn(kube):
    routed = queued(a_deployment("routed", 1, a_pod("", scheduler=None)), "serving")
    _, *services = EXAMPLES["services"]
    kube.create(a_node("n", gpus=8), a_queue("serving", paused=True), *services, routed)
    kube.create(queued(a_pod("bare", scheduler=None), "serving"), *EXAMPLES["notebook"])

    # A StatefulSet makes its second pod only once the first is ready.
    kube.wait(lambda: phases(kube) == ["Queued"] * 6 + ["Running"], "all but one to wait")
    assert bound(kube) == ["notebook-ana"]
    assert "Pod/notebook-bo" in kube.berth("queue").stdout
    kube.patch("JobQueue", "serving", {"spec": {"paused": False}})
    kube.finish("notebook-ana")
    kube.wait(lambda: phases(kube) == ["Running"] * 7, "the rest to run, and the first one's group to go")


def test_a_label_that_will_not_queue_gets_a_warning(kube, tmp_path):
    def warning(manifest, queue="q"):
        (path := tmp_path / "manifest.yaml").write_text(yaml.safe_dump(queued(manifest, queue)))
        return kube.kubectl("apply", "--dry-run=server", "-f", str(path)).stderr

    serve = a_deployment("d", 1, a_pod(""))
    assert "a ReplicaSet cannot wait in a queue" in warning(serve | {"kind": "ReplicaSet"})
    assert "schedulerName is volcano" in warning(a_deployment("d", 1, a_pod("", scheduler="volcano")))
    assert "a pod of another scheduler" in warning(a_pod("p", scheduler="volcano"))
    assert warning(serve) == ""
    for manifest in (serve, a_pod("p")):
        annotated = manifest | {"metadata": manifest["metadata"] | {"annotations": {names.MIN_MEMBER: "2"}}}
        assert f"min-member: has no effect on a {manifest['kind']}" in warning(annotated)
    for manifest in (serve, a_pod("p"), a_queued_job("j", "q")):
        both = manifest | {"metadata": manifest["metadata"] | {"labels": {"kueue.x-k8s.io/queue-name": "a"}}}
        assert "has Kueue queue it as well" in warning(both)
    assert "must be a name of lower-case letters" in warning(a_pod("p"), "Bad_Q")
