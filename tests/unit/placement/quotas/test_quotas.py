"""Lending and reclaiming, on the core."""

import itertools

import pytest

from berth.api import names
from berth.placement.rejections import Reason
from tests.support.manifests import a_claim, a_group, a_node, a_pod, a_quota
from tests.support.teams import Teams, a_team, gpus, restarted

PINNED = {names.PREEMPTIBLE: "false"}
H100 = "berth.dev/gpu.H100"


def cluster_of(count, *quotas):
    return Teams(a_node("n", gpus=count), *quotas)


def test_acks_four_steps():
    def limits(least, most):
        return {"min": {"cpu": least, **gpus(least // 10)}, "max": {"cpu": most, **gpus(most // 10)}}

    branches = [a_quota(name, parent="root", **limits(20, 40)) for name in "ab"]
    leaves = [a_team(name, parent=name[0], **limits(10, 20)) for name in ("a1", "a2", "b1", "b2")]
    cluster = Teams(a_node("n", cpu=56), a_quota("root", **limits(40, 40)), *branches, *leaves)

    steps = [list(cluster.want(name, 5, cpu=5).values()) for name in ("a1", "a2", "b1", "b2")]

    assert (steps, len(cluster.evicted)) == ([[4], [4, 4], [3, 3, 2], [2, 2, 2, 2]], 4)


@pytest.mark.parametrize("order", ["ab", "ba"])
@pytest.mark.parametrize(("cap", "split"), [(12, {"a": 4, "b": 8}), (6, {"a": 6, "b": 6})])
def test_weights_divide_what_is_lent_whoever_came_first(order, cap, split):
    cluster = cluster_of(12, a_team("a"), a_team("b", most=cap, weight=2))

    assert [cluster.want(name, 12) for name in order][-1] == split


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_dominant_shares_are_evened_out(order):
    asks = {"a": {"cpu": 1, "memory": "4Gi"}, "b": {"cpu": 3, "memory": "1Gi"}}
    cluster = Teams(
        a_node("n", cpu=9, memory="18Gi"), a_team("a", most={"cpu": 9, "memory": "18Gi"}), a_team("b")
    )

    assert [cluster.want(name, 9, **asks[name]) for name in order][-1] == {"a": 3, "b": 2}


@pytest.mark.parametrize("order", list(itertools.permutations(["a1", "a2", "b1"])), ids="-".join)
def test_weights_hold_at_every_level(order):
    leaves = [a_team("a1", parent="a"), a_team("a2", parent="a", weight=3), a_team("b1", parent="b")]
    cluster = cluster_of(12, a_quota("a", weight=2, max=gpus(12)), a_quota("b"), *leaves)

    assert [cluster.want(name, 12) for name in order][-1] == {"a1": 2, "a2": 6, "b1": 4}


def test_weights_divide_only_what_is_above_the_guarantees():
    cluster = cluster_of(12, a_team("a", 6), a_team("b", 2))
    cluster.want("b", 12)

    assert cluster.want("a", 12) == {"a": 8, "b": 4}


def test_an_idle_guarantee_goes_to_a_sibling_first():
    leaves = [a_team("idle", 4, parent="a"), a_team("sibling", parent="a"), a_team("cousin", 2)]
    cluster = Teams(a_quota("a", min=gpus(4)), *leaves)
    cluster.want("cousin", 8), cluster.want("sibling", 8)

    assert cluster.add(a_node("n", gpus=6)).settle() == {"cousin": 2, "sibling": 4}


def test_an_owner_reclaims_evenly_from_those_furthest_over():
    cluster = cluster_of(12, a_team("a", 1), a_team("b", 1), a_team("owner", 6))
    cluster.want("a", 8), cluster.want("b", 4)

    assert cluster.want("owner", 2) == {"a": 6, "b": 4, "owner": 2}
    assert cluster.want("owner", 6) == {"a": 3, "b": 3, "owner": 6}
    assert len(cluster.evicted) == 6


def test_the_lowest_priority_and_then_the_newest_go():
    cluster = cluster_of(4, a_team("a", 1), a_team("owner", 3))
    for name, priority in {"low": -1, "old": 0, "new": 0, "high": 9}.items():
        cluster.schedule(a_pod(name, namespace="a", gpus=1, priority=priority)).advance(5)

    for count in (1, 2, 3, 4):
        cluster.want("owner", count)

    assert cluster.evicted == ["low", "new", "old"]


def test_an_owner_reclaims_from_a_higher_priority_for_good():
    cluster = cluster_of(4, a_team("a", 2), a_team("owner", 2))
    cluster.want("a", 4, gpus=1, priority=99)

    assert (cluster.want("owner", 4), len(cluster.evicted)) == ({"a": 2, "owner": 2}, 2)


def test_priority_takes_only_what_another_quota_borrows():
    cluster = cluster_of(4, a_team("a", 2), a_team("b"))
    cluster.want("a", 4)

    assert cluster.want("b", 4, gpus=1, priority=99) == {"a": 2, "b": 2}


def test_priority_makes_room_inside_a_full_quota():
    cluster = cluster_of(8, a_team("a", 2, 2))
    cluster.want("a", 2)

    cluster.schedule(a_pod("high", namespace="a", gpus=1, priority=9)).reap().schedule()

    assert (cluster.node_of("high", "a"), len(cluster.evicted)) == ("n", 1)


def test_evictions_stop_at_a_stable_split():
    cluster = Teams(a_node("n", cpu=11), *(a_team(name, {"cpu": 5}) for name in "ab"))
    cluster.want("a", 5, cpu=2)

    assert (cluster.want("b", 5, cpu=2), len(cluster.evicted)) == ({"a": 3, "b": 2}, 2)


def test_guarantee_and_priority_make_no_circle_of_evictions():
    cluster = Teams(a_node("n", gpus=1, cpu=4), a_team("a", 1), a_team("b"))
    cluster.want("b", 1, gpus=1, cpu=4, priority=9)
    cluster.want("a", 1, gpus=1, cpu=4)

    cluster.schedule(a_pod("cpu-only", namespace="a", cpu=4, priority=5))

    assert (cluster.settle(), len(cluster.evicted)) == ({"a": 1, "b": 0}, 1)


def test_a_guarantee_covers_a_teams_most_important_pods_against_borrowers():
    cluster = Teams(
        a_node("n", cpu=8, memory="8Gi"), a_team("a", {"cpu": 4}), a_team("b", most={"memory": "9Gi"})
    )
    cluster.schedule(a_pod("important", namespace="a", cpu=1, memory="6Gi", priority=5))
    cluster.want("a", 2, cpu=6, memory="1Gi")

    assert (cluster.want("b", 1, memory="4Gi", priority=9), cluster.evicted) == ({"a": 2, "b": 0}, [])


def test_a_gang_that_would_borrow_on_other_cards_reclaims_nothing():
    nodes = [a_node("h", cards=["80Gi"], model="H100", cpu=1), a_node("v", cards=["16Gi"], cpu=2)]
    cluster = Teams(*nodes, a_team("a"), a_team("owner", {H100: 1}), a_group("g", 3, namespace="owner"))
    cluster.want("a", 1, gpus=1, cpu=1, priority=9, annotations={names.GPU_MODELS: "H100"})

    assert cluster.want("owner", 3, gpu_memory="8Gi", cpu=1, group="g") == {"a": 1, "owner": 0}


def test_a_pod_that_straddles_its_guarantee_goes_for_another_guarantee():
    cluster = cluster_of(4, a_team("a", 2), a_team("owner", 2))
    cluster.want("a", 1, gpus=4)

    assert cluster.want("owner", 1) == {"a": 0, "owner": 1}


def test_a_gang_reclaims_only_if_all_of_it_then_fits():
    cluster = cluster_of(4, a_team("a", 2), a_team("owner", 3), a_group("g", 3, namespace="owner"))
    cluster.want("a", 4)
    assert (cluster.want("owner", 3, gpus=1, group="g"), cluster.evicted) == ({"a": 4, "owner": 0}, [])

    assert cluster.add(a_team("a", 1)).settle() == {"a": 1, "owner": 3}


def test_namespaces_outside_the_tree_borrow():
    cluster = cluster_of(4, a_team("owner", 3))
    assert cluster.want("stranger", 4) == {"stranger": 4}

    assert cluster.advance(5).want("owner", 3) == {"stranger": 1, "owner": 3}


def test_other_schedulers_pods_are_charged_and_never_evicted():
    foreign = a_pod("foreign", namespace="a", gpus=2, node="n", scheduler="default-scheduler")
    cluster = cluster_of(4, a_team("a", most=3), a_team("owner", 4), foreign)
    assert cluster.want("a", 3) == {"a": 2}

    assert cluster.want("owner", 4) == {"a": 1, "owner": 2}


@pytest.mark.parametrize("on", ["a", "parent"])
def test_young_pods_are_not_reclaimed(on):
    patience = {on: {"minRuntimeSeconds": 100}}
    quotas = [
        a_quota("parent", **patience.get("parent", {})),
        a_team("a", parent="parent", **patience.get("a", {})),
    ]
    cluster = cluster_of(1, *quotas, a_team("owner", 1)).schedule(a_pod("young", namespace="a", gpus=1))

    cluster.advance(99).schedule(a_pod("claimant", namespace="owner", gpus=1))
    assert "minRuntimeSeconds" in cluster.why("claimant", "owner").summary()

    assert cluster.advance(1).schedule().evicted == ["young"]


def test_non_preemptible_pods_must_fit_the_guarantee_and_stay_while_they_do():
    cluster = cluster_of(4, a_team("a", 2), a_team("owner", 4))
    assert cluster.want("a", 4, gpus=1, labels=PINNED) == {"a": 2}
    assert cluster.reasons("a") == {Reason.QUOTA}

    assert cluster.want("owner", 4) == {"a": 2, "owner": 2}
    assert cluster.add(a_team("a", 1)).settle() == {"a": 1, "owner": 3}


def test_a_non_preemptible_pod_needs_a_guarantee():
    cluster = cluster_of(4, a_team("owner", 2))

    assert cluster.want("stranger", 1, gpus=1, labels=PINNED) == {"stranger": 0}


@pytest.mark.parametrize(
    ("ask", "running"),
    [
        ({"gpu_memory": "4Gi"}, 6),
        ({"gpu_percent": 30}, 5),
        ({"gpu_memory": "2Gi", "gpu_percent": 50}, 3),
        ({"gpu_memory": "8Gi", "annotations": {names.GPU_COUNT: "2"}}, 3),
        ({"claim": "half"}, 3),
        ({"gpus": 1}, 1),
    ],
)
def test_a_share_counts_as_its_part_of_a_card(ask, running):
    claim = a_claim("half", namespace="a", memoryPerGPU="8Gi")
    cluster = Teams(a_node("n", cards=["16Gi"] * 4), a_team("a", most="1.5"), claim)

    assert (cluster.want("a", 8, **ask), cluster.reasons("a")) == ({"a": running}, {Reason.QUOTA})


def test_shares_are_reclaimed_for_a_whole_card():
    cluster = Teams(a_node("n", cards=["16Gi"] * 2), a_team("a", 1), a_team("owner", 1))
    cluster.want("a", 8, gpu_memory="4Gi")

    assert (cluster.want("owner", 1), len(cluster.evicted)) == ({"a": 4, "owner": 1}, 4)


@pytest.mark.parametrize("managed", [False, True])
def test_a_limit_on_one_model_leaves_the_others_free(managed):
    hardware = {"cards": ["80Gi"] * 4} if managed else {"gpus": 4}
    nodes = [a_node("h", model="H100-80GB-HBM3", **hardware), a_node("v", gpus=2)]
    cluster = Teams(*nodes, a_team("a", most={"berth.dev/gpu.h100": 1}))

    assert (cluster.want("a", 5), cluster.reasons("a")) == ({"a": 3}, {Reason.QUOTA})
    assert cluster.status("ElasticQuota", "a")["used"] == {"berth.dev/gpu.h100": "1", names.GPU: "3"}


def test_a_guarantee_of_a_model_is_reclaimed_on_that_model():
    nodes = [a_node("h", gpus=2, model="H100"), a_node("v", gpus=2)]
    cluster = Teams(*nodes, a_team("a", 2), a_team("owner", {H100: 2}))
    cluster.want("a", 4)

    assert cluster.want("owner", 2, gpus=1, annotations={names.GPU_MODELS: "H100"}) == {"a": 2, "owner": 2}
    assert len(cluster.evicted) == 2


def test_a_guarantee_of_gpus_is_not_lost_over_the_cpu_that_comes_with_them():
    cluster = Teams(a_node("n", gpus=2, cpu=8), a_team("a", 2), a_team("b", {"cpu": 8}))
    cluster.want("a", 2, gpus=1, cpu=4)

    assert cluster.want("b", 1, cpu=4) == {"a": 2, "b": 0}


def test_lowering_a_max_evicts_nothing_and_raising_it_starts_pods():
    cluster = cluster_of(
        8, a_quota("root"), a_team("a", most=4, parent="root"), a_team("b", most=2, parent="root")
    )
    cluster.want("a", 6), cluster.want("b", 2)

    assert cluster.add(a_team("a", most=1, parent="root")).settle() == {"a": 4, "b": 2}
    assert cluster.add(a_team("a", parent="root"), a_quota("root", max=gpus(2))).settle() == {"a": 4, "b": 2}
    assert (cluster.add(a_quota("root")).settle(), cluster.evicted) == ({"a": 6, "b": 2}, [])


@pytest.mark.parametrize(
    ("cards", "most", "reason"), [(8, 2, Reason.QUOTA), (2, 2, Reason.QUOTA), (2, 8, Reason.UNSCHEDULABLE)]
)
@pytest.mark.parametrize("gang", [{}, {"group": "g"}])
def test_more_nodes_are_called_for_only_if_the_quota_has_room(cards, most, reason, gang):
    cluster = cluster_of(cards, a_team("a", most=most), a_group("g", 3, namespace="a"))

    cluster.want("a", 3, gpus=1, **gang)

    assert cluster.reasons("a") == {reason}


def test_status_sums_the_subtree_and_keeps_evictions_across_a_restart():
    leaves = [a_team("a", 1, parent="root"), a_team("b", 1, parent="root")]
    cluster = cluster_of(4, a_quota("root", min=gpus(3)), *leaves)
    cluster.want("a", 5), cluster.want("b", 1)
    again = restarted(cluster).schedule()

    def figures(name):
        status = again.status("ElasticQuota", name)
        return [status[field].get(names.GPU) for field in ("used", "borrowed", "pending")]

    assert [figures(name) for name in ("root", "a", "b")] == [
        ["4", "1", "2"],
        ["3", "2", "2"],
        ["1", None, None],
    ]
    [eviction] = again.status("ElasticQuota", "a")["evictions"]
    assert eviction["cause"].endswith("as another quota takes back its guarantee")
    assert eviction["forQuota"] == "b"


def faults(cluster):
    quotas = (quota["metadata"]["name"] for quota in cluster.all("ElasticQuota"))
    verdicts = {name: cluster.status("ElasticQuota", name)["conditions"]["Ready"] for name in quotas}
    return {name: verdict.message for name, verdict in verdicts.items() if not verdict.holds}


SOUND = [
    a_quota("root", min=gpus(4), max=gpus(4)),
    a_team("a", 1, 3, parent="root"),
    a_team("b", 3, parent="root"),
]
BROKEN = {
    "cycle": (a_quota("root", parent="a", min=gpus(4), max=gpus(4)), "root", "the parents form a cycle"),
    "own parent": (a_team("a", 1, 3, parent="a"), "a", "the parents form a cycle: a > a"),
    "missing parent": (a_team("a", 1, 3, parent="rot"), "a", "ElasticQuota rot doesn't exist"),
    "missing grandparent": (a_quota("root", parent="x", min=gpus(4), max=gpus(4)), "root", "x doesn't exist"),
    "guarantees too large": (a_team("b", 4, parent="root"), "b", "are guaranteed 5, and it has 4"),
    "namespace twice": (a_quota("other", namespaces=["a"], min=gpus(9)), "other", "a is in a too"),
    "namespace on a parent": (a_quota("under", parent="a"), "a", "only leaves have namespaces"),
    "unreadable leaf": (a_team("a", 1, "many", parent="root"), "a", "spec.max"),
    "unreadable parent": (a_quota("root", min=gpus(5), max=gpus(4)), "root", "must not be above max"),
}


@pytest.mark.parametrize(("change", "offender", "cause"), BROKEN.values(), ids=BROKEN)
def test_an_invalid_tree_is_reported_lifts_no_limit_and_evicts_nothing(change, offender, cause):
    cluster = cluster_of(8, *SOUND)
    cluster.want("a", 6)

    assert cluster.add(change).settle() == {"a": 3}
    assert cause in faults(cluster)[offender]
    cluster.add(a_node("n", gpus=3)).want("b", 3)
    assert cluster.evicted == []

    if change["metadata"]["name"] not in ("root", "a", "b"):
        cluster.delete("ElasticQuota", change["metadata"]["name"])
    assert (cluster.add(*SOUND).settle(), faults(cluster)) == ({"a": 1, "b": 2}, {})


def test_a_detached_quota_gets_its_min_and_borrows_nothing():
    cluster = cluster_of(8, a_team("a", 2, parent="later"))
    assert (cluster.want("a", 4), cluster.reasons("a")) == ({"a": 2}, {Reason.QUOTA})

    assert cluster.add(a_quota("later", min=gpus(2))).settle() == {"a": 4}


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_quotas_may_be_applied_in_any_order(order):
    cluster = cluster_of(4)
    cluster.want("a", 1), cluster.want("b", 3), cluster.want("a", 4)

    for at in order:
        cluster.advance(1).schedule(SOUND[at])

    assert (cluster.advance(60).settle(), faults(cluster), cluster.evicted) == ({"a": 1, "b": 3}, {}, [])
