"""`berth why` on pods with ResourceClaims."""

from dataclasses import replace

import pytest

from berth.api import names
from berth.whatif import kinds
from tests.support import dra
from tests.support.docs import transcripts
from tests.support.dra import a_claim_template, a_request, a_resource_claim, from_template, with_claim
from tests.support.jobs import a_queued_job
from tests.support.manifests import a_deployment, a_group, a_job, a_node, a_pod, a_queue, a_quota
from tests.support.why import ask, snapshot_after, summaries, text_of

ONE, TWO = from_template("one"), from_template("two")
BASE = [*dra.nvidia_classes(), a_claim_template("one"), a_claim_template("two", a_request(count=2))]


def on(node, name, **more):
    return a_pod(name, nodeSelector={names.HOSTNAME: node}, **ONE, **more)


def holders(told):
    return [(each.kind, each.name) for shortage in told.devices for each in shortage.holders]


def scattered():
    nodes = [*dra.dra_node("dra-1", 2), *dra.dra_node("dra-2", 2), a_node("cpu-1")]
    return snapshot_after(
        [*BASE, *nodes], [on("dra-1", "chat"), on("dra-2", "embed")], [a_pod("train", **TWO)]
    )


def test_it_names_the_request_the_holders_and_what_would_help():
    told = ask(scattered(), "train")

    [short] = told.devices
    assert (short.claim, short.source, short.request) == ("c", "ResourceClaimTemplate/two", "gpu")
    assert (short.count, short.matching, short.free, short.most_on_a_node) == (2, 4, 2, 1)
    assert holders(told) == [("Pod", "chat"), ("Pod", "embed")]
    assert told.nearest_miss.node == "dra-1"
    assert "2 are free, but no node has more than 1" in told.fragmentation
    assert summaries(told) == [
        "ask for 1 instead of 2 devices in request gpu of ResourceClaimTemplate two",
        "add 1 node like dra-1",
    ]
    assert transcripts("dra.md")["berth why pod/train"] == text_of(told)


@pytest.mark.parametrize(
    ("workload", "changes"),
    [
        (a_deployment("w", 1, a_pod("w", **TWO)), [("delete", "Pod")]),
        (a_job("w", a_pod("w", **TWO), backoffLimit=0), [("recreate", "Job")]),
    ],
)
def test_a_new_template_needs_new_pods_and_spends_no_retry(workload, changes):
    told = ask(snapshot_after([*BASE, *dra.dra_node("n", 1)], [workload]), f"{workload['kind']}/w")

    made = [(each.action, each.kind) for each in told.suggestions[0].changes]
    assert made == [("recreate", "ResourceClaimTemplate"), *changes]


def test_a_copy_of_a_node_has_devices_of_its_own():
    node, published = (each.manifest for each in ask(scattered(), "train").suggestions[-1].changes)

    spec = published["spec"]
    assert spec["nodeName"] == spec["pool"]["name"] == node["metadata"]["name"] != "dra-1"
    uuids = {each["attributes"]["uuid"]["string"] for each in spec["devices"]}
    assert len(uuids - {"GPU-dra-1-0", "GPU-dra-1-1"}) == 2


def test_a_claim_without_a_pod_is_shown_as_a_claim():
    quota = a_quota("a", namespaces=["a"], min={names.GPU: 1})
    template = a_claim_template("one", namespace="a")
    snapshot = snapshot_after(
        [*BASE, *dra.dra_node("n", 1), quota, template, a_resource_claim("kept")],
        [a_pod("p", namespace="a", **ONE)],
        settle=False,
    )
    claims = snapshot.objects[kinds.RESOURCE_CLAIM]
    claims[0] = dra.allocated_to(claims[0], "n", "gpu-0")

    told = ask(snapshot, "p", "a")

    assert holders(told) == [("ResourceClaim", "kept")]
    assert "held by ResourceClaims that are allocated without a pod" in text_of(told)
    assert "kubectl -n default delete resourceclaim kept" in text_of(told)
    assert "pod default/kept" not in text_of(told)


def test_an_instance_that_blocks_another_is_its_holder():
    small, whole = a_claim_template("small", dra.mig_request("1g.10gb")), a_pod("whole", **ONE)
    cluster = [
        *BASE,
        a_node("n"),
        dra.partitionable_slice("n"),
        small,
        a_pod("part", **from_template("small")),
    ]
    snapshot = snapshot_after(cluster, [whole])

    assert holders(ask(snapshot, "whole")) == [("Pod", "part")]
    assert "(H100-80GB, 0.142 of a card, ResourceClaim part-c-" in text_of(ask(snapshot, "part"))


def test_a_selector_or_a_constraint_that_nothing_meets_can_be_dropped():
    choosy = a_claim_template("t", a_request("gpu", dra.DRIVER, "device.driver == 'other'"))
    apart = a_resource_claim("c", a_request(count=2), constraints=[{"matchAttribute": f"{dra.DRIVER}/uuid"}])
    pods = [a_pod("a", **from_template("t")), a_pod("b", **with_claim("c"))]
    snapshot = snapshot_after([*BASE, *dra.dra_node("n"), choosy, apart], pods)

    assert summaries(ask(snapshot, "a")) == [
        "drop the selector `device.driver == 'other'` from request gpu of ResourceClaimTemplate t"
    ]
    assert f"drop the constraint on {dra.DRIVER}/uuid from ResourceClaim c" in summaries(ask(snapshot, "b"))


def test_a_queued_job_is_judged_by_its_templates_and_its_quota():
    quota = a_quota("q", namespaces=["default"], max={names.GPU: 2})
    job = a_queued_job("train", "main", 3, **ONE)

    told = ask(snapshot_after([*BASE, *dra.dra_node("n", 2), quota, a_queue("main")], [job]), "job/train")

    assert [each.excess.asked for each in told.blockers if each.excess] == ["3"]
    assert [(each.count, each.pods, each.free) for each in told.devices] == [(1, 3, 2)]
    assert told.fragmentation is None
    assert "raise the max of ElasticQuota q from 2 to 3 nvidia.com/gpu, and add 1 node like n" in summaries(
        told
    )


def test_cards_that_claims_hold_are_not_called_free_for_an_extended_resource():
    classes = dra.nvidia_classes(extendedResourceName=names.GPU)
    cluster = [*classes, BASE[-1], *dra.dra_node("n", 2), a_pod("both", **TWO)]

    told = ask(snapshot_after(cluster, [a_pod("p", gpus=1)]), "p")

    assert told.fragmentation is None
    assert [(each.claim, each.request, each.free) for each in told.devices] == [(None, names.GPU, 0)]
    assert summaries(told) == ["add 1 node like n"]


def test_a_pod_that_joins_a_claim_lacks_no_device():
    cluster = [
        *BASE,
        *dra.dra_node("n", 1, cpu=4),
        a_resource_claim("c"),
        a_pod("a", cpu=3, **with_claim("c")),
    ]

    told = ask(snapshot_after(cluster, [a_pod("b", cpu=2, **with_claim("c"))]), "b")

    assert told.devices == []
    assert [each for each in told.nearest_miss.faults if "cpu" not in each] == []
    assert summaries(told) == ["ask for 1 cpu instead of 2"]


def test_one_who_may_not_list_claims_gets_no_answer_made_without_them():
    snapshot = scattered()
    blind = replace(
        snapshot,
        objects=snapshot.objects | {kinds.RESOURCE_CLAIM: []},
        unread=(kinds.RESOURCE_CLAIM.resource,),
    )

    told = ask(blind, "train")

    assert (told.source, told.suggestions) == ("published", [])
    assert "resourceclaims.resource.k8s.io could not be listed" in told.notes[0]


def test_devices_are_counted_in_the_one_clique_that_a_gang_can_use():
    driver, channels = "compute-domain.nvidia.com", "compute-domain-default-channel.nvidia.com"
    cluster = [dra.a_class(channels, f"device.driver == '{driver}'")]
    cluster.append(a_claim_template("channel", a_request(device_class=channels)))
    for name in "abc":
        cluster.append(a_node(name, labels={names.CLIQUE: name}))
        cluster.append(dra.a_slice(name, [dra.a_device("channel-0")], driver=driver))
    gang = [a_group("g", 2), *(a_pod(f"g{n}", group="g", **from_template("channel")) for n in range(2))]

    told = ask(snapshot_after(cluster, gang), "podgroup/g")

    assert told.nearest_miss.domain == {names.CLIQUE: "a"}
    assert [(each.matching, each.free, each.pods) for each in told.devices] == [(1, 1, 2)]
    assert "add 1 node like a" in summaries(told)
