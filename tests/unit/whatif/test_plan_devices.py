"""Plans and snapshots of clusters with ResourceClaims."""

import json
from dataclasses import replace

import pytest

from berth.api import names
from berth.cli.plan_output import as_text
from berth.errors import BerthError
from berth.whatif import kinds
from berth.whatif.plan import Request, make_plan
from berth.whatif.snapshot import read_snapshot, snapshot_lines
from berth.whatif.world import World
from tests.support import dra
from tests.support.conversions import reading
from tests.support.dra import a_claim_template, a_request, a_resource_claim, from_template, with_claim
from tests.support.jobs import a_queued_job
from tests.support.manifests import a_class, a_deployment, a_pod, a_queue
from tests.support.why import snapshot_after

ONE = from_template("one")
BASE = [*dra.nvidia_classes(), *dra.dra_node("n", 2), a_claim_template("one")]
FULL = [BASE, [a_pod("a", **ONE), a_pod("b", **ONE)]]


def plan_of(snapshot, *applied, delete=(), **more):
    manifests = [reading(*each).manifests if each else () for each in (applied, delete)]
    return make_plan(snapshot, Request(*manifests, **more))


def planned(waves, *applied, **more):
    plan = plan_of(snapshot_after(*waves), *applied, **more)
    assert plan.problems == []
    return plan


def devices(section):
    return {
        pod.name: [each.rpartition("/")[2] for each in pod.devices] for row in section for pod in row.pods
    }


def test_each_new_pod_gets_a_claim_from_its_template():
    plan = planned([BASE], a_deployment("web", 3, a_pod("web", **ONE)))

    assert devices(plan.starts) == {"web-new-1": ["gpu-0"], "web-new-2": ["gpu-1"]}
    assert [(each.pods, each.message) for each in plan.waiting] == [
        (1, "0/1 nodes: 1 has no free device for claim c")
    ]
    assert "  Deployment default/web: 2 pods on n (gpu-0, gpu-1)" in as_text(plan)


def test_a_victim_s_claim_is_cleared_for_the_pod_that_evicts_it():
    plan = planned(FULL, a_class("high", 10), a_pod("urgent", priorityClassName="high", **ONE))

    [victim] = devices(plan.evictions).values()
    assert devices(plan.starts) == {"urgent": victim}


def test_a_queued_job_starts_when_a_slice_gains_devices():
    job = a_queued_job("train", "main", 2, **ONE)
    waves = [*FULL, [a_queue("main"), job]]

    assert not planned(waves, dra.dra_node("n", 3)[1]).starts
    assert sorted(devices(planned(waves, dra.dra_node("n", 4)[1]).starts).values()) == [["gpu-2"], ["gpu-3"]]


@pytest.mark.parametrize("late", [BASE[0], BASE[-1]], ids=["class", "template"])
def test_a_pod_starts_once_what_it_lacks_is_applied(late):
    waves = [[*(each for each in BASE if each is not late), a_pod("p", **ONE)]]

    assert devices(planned(waves, late).starts) == {"p": ["gpu-0"]}


def test_a_shared_claim_is_free_only_when_its_last_pod_has_gone():
    shared = a_resource_claim("both", a_request(count=2))
    users = [a_pod(name, **with_claim("both")) for name in "ab"]
    waves = [[*BASE, shared, *users], [a_pod("next", **ONE)]]

    assert not planned(waves, delete=[users[0], shared]).starts
    assert devices(planned(waves, delete=users).starts) == {"next": ["gpu-0"]}
    assert (
        "is being deleted"
        in planned(waves, a_pod("c", **with_claim("both")), delete=[shared]).waiting[0].message
    )


def test_nothing_is_left_of_a_deleted_workload_s_claims():
    web = a_deployment("web", 2, a_pod("web", **ONE))
    world = World(snapshot_after(BASE, [web]))

    world.delete(web)
    world.settle()

    assert (world.store.all(kinds.RESOURCE_CLAIM), world.scheduler.cluster.pods) == ([], {})


def test_an_extended_resource_is_served_by_the_class_that_names_it():
    plan = planned([BASE, [a_pod("p", gpus=1)]], dra.nvidia_classes(extendedResourceName=names.GPU)[0])

    assert devices(plan.starts) == {"p": ["gpu-0"]}
    assert "feature gate DRAExtendedResource" in plan.not_modelled[0].message


def test_a_taint_evicts_the_device_s_pod():
    taint = {"key": "example.com/broken", "effect": "NoExecute"}

    plan = planned(FULL, dra.a_slice("n", [dra.a_gpu("n", 0), dra.a_gpu("n", 1, taints=[taint])]))

    assert [(each.name, each.cause) for each in plan.evictions] == [
        ("b", "by the taint example.com/broken of device gpu-1")
    ]


def test_a_resource_quota_keeps_a_claim_from_being_made():
    hard = {names.class_resource(dra.DRIVER): "1"}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}}

    plan = planned([[*BASE, quota]], a_pod("a", **ONE), a_pod("b", **ONE))

    assert (list(devices(plan.starts)), [each.name for each in plan.waiting]) == (["a"], ["b"])
    assert any("ResourceQuota q allows 1" in each.message for each in plan.not_modelled)


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (a_claim_template("one", a_request(count=2)), "spec: can't be changed"),
        (a_claim_template("t", a_request(count="2")), "exactly.count: expected a whole number"),
        (a_claim_template("t", a_request(adminAccess=True)), "adminAccess needs the label"),
        (a_resource_claim("c", {"name": "gpu"}), "needs either exactly or firstAvailable"),
        (dra.a_slice("m", [dra.a_device("d", capacity={"memory": {"value": "big"}})]), "capacity[memory]"),
    ],
)
def test_what_the_api_server_would_refuse_is_left_out(manifest, words):
    [problem] = plan_of(snapshot_after(BASE), manifest).problems

    assert words in str(problem)


def saved(tmp_path, snapshot):
    path = tmp_path / "snapshot.json"
    path.write_bytes(b"".join(snapshot_lines(snapshot)))
    return path


def test_a_snapshot_keeps_claims_and_no_opaque_parameters(tmp_path):
    config = [{"opaque": {"driver": dra.DRIVER, "parameters": {"token": "hunter2"}}}]
    secretive = [a_claim_template("s", config=config), dra.a_class("k", config=config)]
    path = saved(tmp_path, snapshot_after([*BASE, *secretive], [a_pod("a", **from_template("s"))]))

    plan = plan_of(read_snapshot(path), a_pod("b", **ONE), *secretive)

    assert "hunter2" not in path.read_text()
    assert devices(plan.starts) == {"b": ["gpu-1"]}
    assert [each.action for each in plan.changes] == ["unchanged", "unchanged", "created"]


def test_a_damaged_slice_is_named(tmp_path):
    path = saved(tmp_path, snapshot_after(BASE))
    path.write_text(path.read_text().replace('"resourceSliceCount":1', '"resourceSliceCount":"1"'))

    with pytest.raises(BerthError, match=r"spec\.pool\.resourceSliceCount"):
        read_snapshot(path)


def test_without_the_claims_no_device_is_taken_for_free():
    snapshot = snapshot_after(*FULL)
    blind = replace(
        snapshot,
        objects=snapshot.objects | {kinds.RESOURCE_CLAIM: []},
        unread=(kinds.RESOURCE_CLAIM.resource,),
    )

    plan = plan_of(blind, a_pod("p", **ONE), a_pod("plain"))

    assert list(devices(plan.starts)) == ["plain"]
    assert (
        "can't be foreseen, as resourceclaims.resource.k8s.io could not be listed" in plan.waiting[0].message
    )


def test_an_earlier_berth_s_snapshot_is_not_taken_to_have_no_templates(tmp_path):
    path = saved(tmp_path, snapshot_after(dra.dra_node("n")[:1]))
    path.write_text(
        json.dumps({key: each for key, each in json.loads(path.read_text()).items() if key != "dra"})
    )

    [waiting] = plan_of(read_snapshot(path), a_pod("p", **ONE)).waiting

    assert "from a Berth that saved no ResourceClaims" in waiting.message


def test_a_cluster_without_dra_refuses_its_objects():
    old = replace(snapshot_after(dra.dra_node("n")[:1]), absent=tuple(each.resource for each in kinds.DRA))

    plan = plan_of(old, a_claim_template("one"))

    assert "doesn't serve resource.k8s.io/v1" in str(plan.problems[0])
