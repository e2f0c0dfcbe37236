"""Claims under quotas, preemption and queues."""

import pytest

from berth.api import mig, names
from berth.placement.quotas.usage import Usage
from berth.placement.rejections import Reason
from tests.support.dra import (
    DRIVER,
    MIG,
    Devices,
    a_claim_template,
    a_gpu,
    a_request,
    a_resource_claim,
    a_slice,
    dra_node,
    first_available,
    from_template,
    mig_request,
    nvidia_classes,
    partitionable_slice,
    with_claim,
)
from tests.support.manifests import a_group, a_node, a_pod, a_queue
from tests.support.queues import lasting
from tests.support.teams import a_team, restarted

ONE = from_template("one")


def cluster(*more, **gpu_class):
    requests = {"one": a_request(), "two": a_request(count=2), "small": mig_request("1g.10gb")}
    templates = (
        a_claim_template(name, request, namespace=namespace)
        for name, request in requests.items()
        for namespace in ("default", "owner")
    )
    return Devices(*nvidia_classes(**gpu_class), *templates, *more)


def used(core, quota="default", resource=names.GPU):
    return core.scheduler.cluster.ledger(Usage).used[quota][resource]


def running(core):
    return sorted(pod["metadata"]["name"] for pod in core.all("Pod") if pod["spec"].get("nodeName"))


def test_claims_and_counted_cards_add_up_in_a_quota():
    core = cluster(*dra_node("dra"), a_node("plain", gpus=4), a_team("default", most=3))

    core.schedule(a_pod("counted", gpus=1), a_pod("claimed", **from_template("two")), a_pod("over", **ONE))

    assert (running(core), core.why("over").reason) == (["claimed", "counted"], Reason.QUOTA)


def test_an_extended_resource_is_charged_once_and_to_its_model():
    limits = {names.GPU: 4, "berth.dev/gpu.H100": 3}
    core = cluster(*dra_node("n1"), a_team("default", most=limits), extendedResourceName=names.GPU)

    core.schedule(a_pod("a", gpus=2), a_pod("b", gpus=2))

    assert (running(core), used(core), used(core, resource="berth.dev/gpu.H100")) == (["a"], 2000, 2000)


def test_a_limit_on_one_model_sends_claims_to_another():
    core = cluster(
        *dra_node("a"), *dra_node("b", model="A100"), a_team("default", most={"berth.dev/gpu.H100": 1})
    )

    core.schedule(*(a_pod(f"p{n}", **ONE) for n in range(3)))

    assert [core.node_of(f"p{n}") for n in range(3)] == ["a", "b", "b"]


@pytest.mark.parametrize(
    ("devices", "asked", "most", "given"),
    [
        (
            partitionable_slice("n1"),
            first_available("gpu", a_request("whole"), mig_request("3g.40gb"), mig_request("1g.10gb", "s")),
            {names.GPU: "400m"},
            "gpu-0-mig-1g10gb-6",
        ),
        (
            a_slice("n1", [a_gpu("n1", 0), a_gpu("n1", 1, "A100")]),
            a_request(),
            {"berth.dev/gpu.H100": 0},
            "gpu-1",
        ),
    ],
    ids=["a fallback", "another model"],
)
def test_a_claim_gets_the_node_s_devices_that_its_quota_can_afford(devices, asked, most, given):
    core = cluster(a_node("n1"), devices, a_claim_template("t", asked), a_team("default", most=most))

    assert core.schedule(a_pod("p", **from_template("t"))).devices_of("p") == [given]


def test_the_quota_is_blamed_where_only_dearer_devices_are_free():
    everything = a_claim_template("all", a_request(allocationMode="All"))
    core = cluster(*dra_node("large", 8), *dra_node("small", 2), everything, a_team("default", most=4))

    why = core.schedule(a_pod("first", **from_template("all")), a_pod("p", **from_template("all"))).why("p")

    assert why.reason == Reason.QUOTA
    assert "allows at most 4 nvidia.com/gpu (2 in use, 8 asked)" in why.summary()
    assert core.schedule(a_team("default", most=10)).node_of("p") == "large"


def test_seven_small_instances_are_one_card():
    core = cluster(a_node("n1"), partitionable_slice("n1", cards=2), a_team("default", most=1))

    core.schedule(*(a_pod(f"p{n}", **from_template("small")) for n in range(8)))

    assert (len(running(core)), core.why("p7").reason) == (7, Reason.QUOTA)


@pytest.mark.parametrize(
    ("model", "profile", "part"),
    [
        ("A100-SXM4-40GB", "1g.5gb", 142),
        ("A100-SXM4-40GB", "1g.10gb", 250),
        ("H100-80GB-HBM3", "1g.10gb+me", 142),
        ("H100-PCIe", "3g.40gb", 500),
        ("H200", "7g.141gb", 1000),
        ("A30", "1g.6gb", 250),
        ("", "2g.20gb", 285),
        ("A100-SXM4-40GB", "1c.3g.20gb", 166),
        ("H100", "nonsense", 1000),
    ],
)
def test_an_instance_is_the_larger_of_its_parts_of_compute_and_memory(model, profile, part):
    assert mig.thousandths(model, profile) == part


def test_any_class_can_be_limited():
    limit = {names.class_resource(MIG): 2}
    core = cluster(a_node("n1"), partitionable_slice("n1"), a_team("default", most=limit))

    core.schedule(*(a_pod(f"p{n}", **from_template("small")) for n in range(3)))

    assert core.why("p2").text == f"ElasticQuota default allows at most 2 {names.class_resource(MIG)}"


def test_a_shared_claim_is_charged_once_for_as_long_as_any_pod_has_it():
    core = cluster(*dra_node("n1"), a_team("default", most=1), a_resource_claim("common"), a_group("g", 2))
    core.schedule(*(a_pod(name, group="g", **with_claim("common")) for name in "ab"))
    core.schedule(a_pod("c", **with_claim("common")))
    assert running(core) == ["a", "b", "c"]

    for name in "abc":
        assert used(core) == used(restarted(core)) == 1000
        core.delete("Pod", name).clear_claims()

    assert used(core) == 0


def test_the_charge_outlives_the_slice():
    core = cluster(*dra_node("n1"), a_team("default", most=4)).schedule(a_pod("p", **ONE))

    core.delete("ResourceSlice", f"n1-{names.NVIDIA_DRIVER}")

    assert used(core) == used(restarted(core)) == 1000


def test_a_higher_priority_takes_a_device_and_keeps_it_while_the_claim_is_cleared():
    core = cluster(*dra_node("n1", 2)).schedule(a_pod("old", **ONE), a_pod("new", **ONE))

    core.schedule(a_pod("urgent", priority=10, **ONE), a_pod("opportunist", **ONE))
    core.reap().schedule()
    assert (core.evicted, core.why("urgent").reason) == (["new"], Reason.PREEMPTING)

    core.clear_claims().schedule()
    assert (core.evicted, running(core)) == (["new"], ["old", "urgent"])


def test_only_the_instances_in_the_way_are_evicted():
    core = cluster(a_node("n1"), partitionable_slice("n1", cards=2))
    core.schedule(*(a_pod(f"p{n}", **from_template("small")) for n in range(9)))

    core.schedule(a_pod("urgent", priority=10, **ONE))

    assert sorted(core.evicted) == ["p7", "p8"]


def test_a_guarantee_takes_back_a_device_from_all_the_pods_that_share_it():
    core = cluster(*dra_node("n1", 1), a_team("owner", 1), a_team("default"), a_resource_claim("common"))
    core.schedule(*(a_pod(name, **with_claim("common")) for name in "abc"))

    core.schedule(a_pod("mine", namespace="owner", **ONE))
    assert sorted(core.evicted) == ["a", "b", "c"]

    assert core.reap().clear_claims().schedule().node_of("mine", "owner") == "n1"


@pytest.mark.parametrize("ended", [False, True])
@pytest.mark.parametrize("scarce", ["device", "quota"])
def test_a_victims_replacement_does_not_keep_their_shared_claim_alive(scarce, ended):
    room = dra_node("n1", 1) if scarce == "device" else (*dra_node("n1", 2), a_team("default", most=1))
    core = cluster(*room, a_resource_claim("common")).schedule(a_pod("old", **with_claim("common")))
    core.schedule(a_pod("urgent", priority=9, **ONE))
    if ended:
        core.reap()

    core.schedule(a_pod("again", **with_claim("common")))
    core.reap().clear_claims().schedule()

    assert (core.evicted, running(core)) == (["old"], ["urgent"])
    assert core.delete("Pod", "urgent").clear_claims().schedule().node_of("again") == "n1"


def test_a_pod_joins_a_claim_whose_pods_are_leaving_if_nobody_waits_for_it():
    core = cluster(*dra_node("n1", 1), a_team("default", most=1), a_resource_claim("common"))
    core.schedule(a_pod("old", **with_claim("common"))).terminate("old")

    assert core.schedule(a_pod("new", **with_claim("common"))).node_of("new") == "n1"


def test_a_queued_job_holds_its_devices_before_its_claims_exist():
    core = cluster(*dra_node("n1"), a_queue("main"), a_team("default", most=8))

    core.submit("first", 3, **ONE).submit("second", 2, **ONE).schedule(a_pod("lone", **from_template("two")))
    assert (core.released(), running(core), used(core)) == (["first"], [], 3000)

    assert (len(running(core.start("first"))), used(core)) == (3, 3000)


def test_a_job_keeps_a_failed_pods_device_through_the_clearing_of_its_claim():
    core = cluster(*dra_node("n1", 2), a_queue("main")).run("job", 2, **ONE)
    core.submit("next", 1, **ONE).schedule(a_pod("lone", **ONE))

    core.finish("job-0", "Failed").schedule().schedule(a_pod("job-again", group="job", **ONE))
    core.clear_claims().schedule()

    assert (core.node_of("job-again"), core.node_of("lone"), core.released()) == ("n1", None, ["job"])


def test_a_claim_has_its_full_time_to_be_cleared_after_a_quiet_hour():
    core = cluster(*dra_node("n1", 2), a_queue("main")).run("job", 2, **ONE)

    core.advance(3600).finish("job-0", "Failed").schedule()
    assert core.advance(59).schedule().status("PodGroup", "job").get("reservation")

    assert not core.advance(1).schedule().status("PodGroup", "job").get("reservation")


def test_a_claim_whose_pod_went_before_a_restart_is_expected_to_be_cleared():
    core = cluster(*dra_node("n1", 2)).schedule(a_pod("gone", **ONE), a_pod("stays", **ONE))
    core = restarted(core.delete("Pod", "gone").schedule()).schedule()

    core.schedule(a_pod("urgent", priority=10, **ONE))

    assert (core.evicted, core.why("urgent").reason) == ([], Reason.PREEMPTING)


def test_a_later_stage_holds_its_devices_too():
    core = cluster(*dra_node("n1", 3), a_queue("main"))

    core.run("job", 1, later=from_template("two"), **ONE).schedule(a_pod("lone", **ONE))

    assert core.node_of("lone") is None


def test_only_work_that_ends_in_time_takes_the_devices_of_a_reservation():
    core = cluster(*dra_node("n1", 2), a_queue("main")).run("running", spec=lasting("1h"), **ONE)

    core.submit("head", **from_template("two"))
    core.submit("long", spec=lasting("2h"), **ONE).submit("short", spec=lasting("10m"), **ONE)

    assert core.released() == ["running", "short"]


def test_long_work_takes_as_many_devices_as_a_reservation_can_spare():
    core = cluster(*dra_node("n1", 6), a_queue("main")).run("running", 3, spec=lasting("1h"), **ONE)

    core.submit("head", 4, **ONE).submit("long", **ONE).schedule(a_pod("lone", **ONE), a_pod("more", **ONE))
    assert (core.released(), core.node_of("lone")) == (["running", "long"], "n1")
    assert core.why("more").reason == Reason.RESERVED

    assert "head" in core.end("running").clear_claims().schedule().released()


def test_nor_does_it_take_a_spare_device_that_the_head_s_others_must_go_with():
    devices = [a_gpu("n1", n, attributes={"root": root}) for n, root in enumerate("aab")]
    pair = a_claim_template("pair", a_request(count=2), constraints=[{"matchAttribute": f"{DRIVER}/root"}])
    core = cluster(a_node("n1"), a_slice("n1", devices), pair, a_queue("main"))
    core.run("running", spec=lasting("1h"), **ONE).submit("head", **from_template("pair"))

    core.schedule(a_pod("lone", **ONE))

    assert core.why("lone").reason == Reason.RESERVED


def test_instances_go_beside_a_reservation_until_they_would_block_it():
    half = a_claim_template("half", mig_request("4g.40gb"))
    core = cluster(a_node("n1"), partitionable_slice("n1"), half, a_queue("main"))
    core.run("running", spec=lasting("1h"), **from_template("half")).submit("head", **from_template("half"))

    core.schedule(*(a_pod(f"p{n}", **from_template("small")) for n in range(4)))

    assert running(core) == ["p0", "p1", "p2", "running-0"]


def test_a_claim_for_all_cards_takes_its_share_as_the_borrower_that_it_is():
    everything = a_claim_template("all", a_request(allocationMode="All"), namespace="owner")
    nodes = (each for name in ("n1", "n2", "n3") for each in dra_node(name))
    core = cluster(*nodes, everything, a_team("owner", 2), a_team("default"))
    core.schedule(*(a_pod(f"p{n}", **from_template("two")) for n in range(6)))

    core.schedule(a_pod("all", namespace="owner", **from_template("all")))

    assert len(core.evicted) == 2
    assert len(core.reap().clear_claims().schedule().devices_of("all", "owner")) == 4


def test_a_job_that_claims_all_cards_is_too_large_for_a_smaller_quota():
    everything = a_claim_template("all", a_request(allocationMode="All"))
    core = cluster(*dra_node("n1"), everything, a_queue("main"), a_team("default", most=3))

    assert "4 asked" in core.submit("job", **from_template("all")).cause("job")


def test_a_job_is_tried_again_when_its_template_comes():
    core = cluster(*dra_node("n1"), a_queue("main")).submit("job", **from_template("late"))
    assert "ResourceClaimTemplate late doesn't exist" in core.cause("job")

    assert core.schedule(a_claim_template("late")).released() == ["job"]
