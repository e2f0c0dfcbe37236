import pytest

from berth.api import names
from berth.cli.config import Config
from berth.errors import InvalidField
from berth.placement.attempt import AttemptOptions, attempt
from berth.placement.gangs.gang import Gang
from berth.placement.rejections import Reason
from berth.sandbox.nodes import spot_node, virtual_node
from tests.support.core import Scenario
from tests.support.manifests import a_claim, a_group, a_node, a_pod, a_policy, a_quota
from tests.support.tiers import SPOT_NOTICE, a_fleet, counts, relabelled, three_tiers, tiers_of, web, webs

VIRTUAL_TAINT = "virtual-kubelet.io/provider"


def test_tiers_fill_in_order_whatever_the_pod_prefers():
    term = {"matchExpressions": [{"key": names.TIER, "operator": "In", "values": ["spot"]}]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]}
    cluster = Scenario(*a_fleet(), three_tiers()).schedule(*webs(4, affinity={"nodeAffinity": preferred}))

    assert tiers_of(cluster, "web-0", "web-1", "web-2", "web-3") == ["reserved", "spot", "burst", "burst"]
    assert counts(cluster) == [1, 1, 2]


def test_a_policy_governs_only_the_pods_of_its_namespace_that_it_selects():
    cluster = Scenario(virtual_node("virtual"), three_tiers())
    cluster.schedule(web("ours"), a_pod("unselected"), web("elsewhere", namespace="other"))

    assert cluster.node_of("ours") == "virtual"
    assert cluster.node_of("unselected") is cluster.node_of("elsewhere", "other") is None


def test_a_pod_stays_off_nodes_outside_every_tier_until_the_policy_goes():
    cluster = Scenario(a_node("n1"), three_tiers(reserved={"nodeSelector": {"pool": "a"}})).schedule(web("a"))
    assert cluster.why("a").summary() == (
        "ResourcePolicy web has no tier that takes it; tiers reserved, spot, burst: it has no nodes"
    )
    assert cluster.why("a").reason is Reason.UNSCHEDULABLE

    assert cluster.delete("ResourcePolicy", "web").schedule().node_of("a") == "n1"


def test_a_new_policy_wakes_a_pod_that_waits():
    cluster = Scenario(virtual_node("virtual")).schedule(web("a"))

    assert cluster.schedule(three_tiers()).node_of("a") == "virtual"


@pytest.mark.parametrize(
    ("labels", "tier"),
    [
        ({}, "reserved"),
        ({"node.alibabacloud.com/spot-strategy": "NoSpot"}, "reserved"),
        ({"node.alibabacloud.com/spot-strategy": "SpotWithPriceLimit"}, "spot"),
        ({"node.alibabacloud.com/spot-strategy": "SpotAsPriceGo"}, "spot"),
        ({"eks.amazonaws.com/capacityType": "SPOT"}, "spot"),
        ({"eks.amazonaws.com/capacityType": "ON_DEMAND"}, "reserved"),
        ({"cloud.google.com/gke-spot": "true"}, "spot"),
        ({"cloud.google.com/gke-preemptible": "true"}, "spot"),
        ({"kubernetes.azure.com/scalesetpriority": "spot"}, "spot"),
        ({"karpenter.sh/capacity-type": "spot"}, "spot"),
        ({"karpenter.sh/capacity-type": "spot", names.TIER: "ecs"}, "reserved"),
        ({"type": "virtual-kubelet"}, "burst"),
        ({names.TIER: "sopt"}, None),
    ],
)
def test_node_types(labels, tier):
    cluster = Scenario(a_node("n1", labels=labels), three_tiers()).schedule(web("a"))

    assert tiers_of(cluster, "a") == [tier]


@pytest.mark.parametrize("taint", ["dedicated=x:NoSchedule", f"{VIRTUAL_TAINT}=x:NoExecute"])
def test_an_eci_tier_tolerates_no_other_taint(taint):
    node = a_node("v", labels={names.TIER: "eci"}, taints=[f"{VIRTUAL_TAINT}=x:NoSchedule", taint])
    cluster = Scenario(node, three_tiers()).schedule(web("a"))

    assert "1 is tainted in tier burst" in cluster.why("a").summary()
    assert "is tainted" in cluster.status("ResourcePolicy", "web")["tiers"][2]["message"]


def test_only_an_eci_tier_tolerates_the_virtual_taint():
    policy = a_policy("any", selector={}, tiers=[{"name": "any"}])

    assert Scenario(virtual_node("v"), policy).schedule(web("a")).node_of("a") is None


def test_the_toleration_can_be_forbidden():
    rules = Config.parse(b"tenants:\n  tolerateVirtualNodes: false").rules()
    cluster = Scenario(virtual_node("v"), three_tiers(), rules=rules)
    cluster.schedule(web("a"), web("b", tolerations=[{"key": VIRTUAL_TAINT, "operator": "Exists"}]))

    assert tiers_of(cluster, "a", "b") == [None, "burst"]
    assert "configuration" in cluster.status("ResourcePolicy", "web")["tiers"][2]["message"]


def test_the_setting_takes_only_true_or_false():
    with pytest.raises(InvalidField, match=r"tenants\.tolerateVirtualNodes: must be true or false"):
        Config.parse(b"tenants: {tolerateVirtualNodes: 'no'}")


def test_no_share_goes_to_a_virtual_node_even_one_that_reports_cards():
    node = a_node("v", cards=["16Gi"], labels={"type": "virtual-kubelet"})
    cluster = Scenario(node, three_tiers(), a_claim("part", memoryPerGPU="4Gi"))
    cluster.schedule(web("a", claim="part"), a_pod("free", gpu_memory="4Gi"), web("whole", gpus=1))

    assert "tier burst: virtual nodes can give no GPU share" in cluster.why("a").summary()
    assert cluster.why("free").summary() == "0/1 nodes: 1 is virtual and can give no GPU share"
    assert cluster.node_of("whole") == "v"
    assert cluster.status("ResourcePolicy", "web")["tiers"][2] == {
        "name": "burst",
        "pods": 1,
        "message": "virtual nodes can give no GPU share",
    }


def test_no_pinned_pod_goes_to_a_virtual_node():
    pinned = {"cpu": 2, "annotations": {names.CPU_POLICY: "Pinned"}}
    cluster = Scenario(a_node("v", labels={"type": "virtual-kubelet"}), three_tiers())
    cluster.schedule(web("a", **pinned), a_pod("free", **pinned))

    assert "tier burst: virtual nodes can give no pinned cores" in cluster.why("a").summary()
    assert cluster.why("free").summary() == "0/1 nodes: 1 is virtual and can give no pinned cores"


@pytest.mark.parametrize("taint", [SPOT_NOTICE, "karpenter.sh/disrupted", "berth.dev/reclaimed"])
@pytest.mark.parametrize("effect", ["PreferNoSchedule", "NoSchedule"])
def test_a_reclaimed_node_gets_nothing_new(taint, effect):
    cluster = Scenario(spot_node(a_node("spot")), virtual_node("v"), three_tiers()).schedule(web("before"))
    everything = [{"operator": "Exists"}]
    cluster.schedule(
        spot_node(a_node("spot", taints=[f"{taint}:{effect}"])),
        web("after", tolerations=everything),
        a_pod("free", tolerations=everything, nodeSelector={names.TIER: "spot"}),
    )

    assert tiers_of(cluster, "before", "after") == ["spot", "burst"]
    assert "1 is being reclaimed" in cluster.why("free").summary()
    assert cluster.schedule(spot_node(a_node("spot"))).node_of("free") == "spot"


def test_a_removal_taint_on_an_ordinary_node_can_be_tolerated():
    cluster = Scenario(a_node("n1", taints=["karpenter.sh/disrupted:NoSchedule"]))

    assert cluster.schedule(a_pod("a", tolerations=[{"operator": "Exists"}])).node_of("a") == "n1"


def test_max_pods_counts_earlier_pods_by_their_node_and_not_terminating_ones():
    cluster = Scenario(*a_fleet(cpu=64), web("old", node="reserved-0"), three_tiers(reserved={"maxPods": 2}))
    cluster.schedule(web("a"), web("b")).terminate("old").schedule(web("c"))

    assert tiers_of(cluster, "a", "b", "c") == ["reserved", "spot", "reserved"]
    assert counts(cluster) == [2, 1, 0]


def test_tiers_over_the_same_nodes_count_apart():
    tiers = [{"name": "first", "maxPods": 1}, {"name": "second", "maxPods": 2}]
    cluster = Scenario(a_node("n1"), a_policy("web", selector={}, tiers=tiers)).schedule(*webs(4))

    assert counts(cluster) == [1, 2]
    why = cluster.why("web-3")
    assert why.reason is Reason.QUOTA, "an autoscaler would add a node in vain"
    assert "tier first: it allows at most 1 pod; tier second: it allows at most 2 pods" in why.summary()
    assert tiers_of(cluster.delete("Pod", "web-0").schedule(), "web-3") == ["first"]


@pytest.mark.parametrize(
    ("limit", "asks", "fit"),
    [
        ({"cpu": "2500m"}, {"cpu": 1}, 2),
        ({names.GPU: 1}, {"gpus": 1}, 1),
        ({names.GPU: "0.75"}, {"gpu_memory": "4Gi"}, 3),
        ({names.GPU_MEMORY: "8Gi"}, {"gpu_percent": 25}, 2),
        ({"berth.dev/gpu.v100": 2}, {"gpus": 1}, 2),
        ({names.GPU: 0}, {}, 4),
    ],
)
def test_max_resources(limit, asks, fit):
    cluster = Scenario(*a_fleet(cpu=64, cards=["16Gi"] * 4), three_tiers(reserved={"maxResources": limit}))

    assert counts(cluster.schedule(*webs(4, **asks))) == [fit, 4 - fit, 0]


def test_a_share_takes_the_card_on_which_it_stays_within_the_limit():
    nodes = a_node("a-small", cards=["8Gi"]), a_node("b-large", cards=["32Gi"])
    cluster = Scenario(*nodes, three_tiers(reserved={"maxResources": {names.GPU: "0.5"}}))
    cluster.schedule(*webs(3, gpu_memory="8Gi"))

    assert [cluster.node_of(f"web-{n}") for n in range(3)] == ["b-large", "b-large", None]


@pytest.mark.parametrize(("keys", "tier"), [([], "spot"), (["pod-template-hash"], "reserved")])
def test_match_label_keys_give_each_revision_its_own_limit(keys, tier):
    cluster = Scenario(*a_fleet(cpu=64), three_tiers(reserved={"maxPods": 1}, matchLabelKeys=keys))
    cluster.schedule(web("old", labels={"pod-template-hash": "1"}))
    cluster.schedule(*webs(2, "new", labels={"pod-template-hash": "2"}))

    assert tiers_of(cluster, "old", "new-0", "new-1") == ["reserved", tier, "spot"]


def test_a_pod_without_a_match_label_key_is_refused_by_name():
    cluster = Scenario(*a_fleet(), three_tiers(matchLabelKeys=["rev"]))
    cluster.schedule(web("a"), web("b", labels={"rev": "1"}))

    assert cluster.why("a").summary() == "ResourcePolicy web: spec.matchLabelKeys: the pod has no label rev"
    assert tiers_of(cluster, "b") == ["reserved"]


def test_anti_affinity_sees_the_labels_that_a_tier_will_add():
    term = {"topologyKey": names.HOSTNAME, "labelSelector": {"matchLabels": {"paid": "yes"}}}
    shy = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    cluster = Scenario(*a_fleet(), three_tiers(reserved={"podLabels": {"paid": "yes"}}))
    cluster.schedule(a_pod("shy", node="reserved-0", affinity=shy), web("a"))

    assert tiers_of(cluster, "a") == ["spot"]


def test_waits_add_up_and_survive_a_restart():
    policy = three_tiers(reserved={"waitSeconds": 60}, spot={"waitSeconds": 30})
    cluster = Scenario(virtual_node("v"), policy).schedule(web("a"))
    assert cluster.why("a").reason is Reason.UNSCHEDULABLE
    assert "holds it up to 60 s for a node in tier reserved" in cluster.why("a").summary()
    assert cluster.scheduler.next_due() == pytest.approx(cluster.now + 60, abs=0.1)

    restarted = Scenario(*cluster.objects.values()).advance(61).schedule(web("young"))
    assert "in tier spot" in restarted.why("a").text
    assert "in tier reserved" in restarted.why("young").text
    assert tiers_of(restarted.advance(28).schedule(), "a") == [None]
    assert tiers_of(restarted.advance(2).schedule(), "a", "young") == ["burst", None]


@pytest.mark.parametrize("others", [0, 30])
def test_a_wait_ends_when_another_pod_fills_the_tier(others):
    policy = three_tiers(reserved={"maxPods": 1, "waitSeconds": 600})
    cluster = Scenario(a_node("small", cpu=2), virtual_node("v"), policy)
    cluster.schedule(*(a_pod(f"huge-{n}", cpu=100_000 + n) for n in range(others)))
    assert tiers_of(cluster.schedule(web("large", cpu=4)), "large") == [None]

    assert tiers_of(cluster.schedule(web("little", cpu=1)), "little", "large") == ["reserved", "burst"]


def test_a_node_that_comes_in_time_gets_the_pod():
    cluster = Scenario(virtual_node("v"), three_tiers(reserved={"waitSeconds": 60})).schedule(web("a"))

    assert cluster.advance(59).schedule(a_node("new")).node_of("a") == "new"


@pytest.mark.parametrize(
    ("reserved", "pod"),
    [({"maxPods": 0}, {}), ({"nodeSelector": {names.TIER: "ecs"}}, {"nodeSelector": {names.TIER: "spot"}})],
)
def test_no_wait_where_a_new_node_would_not_help(reserved, pod):
    cluster = Scenario(*a_fleet(), three_tiers(reserved=reserved | {"waitSeconds": 60}))

    assert tiers_of(cluster.schedule(web("a", **pod)), "a") == ["spot"]


def test_the_virtual_toleration_is_not_left_on_the_seated_pod():
    cluster = Scenario(virtual_node("v"), three_tiers(), web("a"))
    [pod] = cluster.scheduler.waiting.pods.values()

    [seated] = attempt(cluster.scheduler.finder, Gang.of_one(pod), AttemptOptions(cluster.now))

    assert (seated.allocation.tier, seated.shape) == ("burst", pod.shape)


@pytest.mark.parametrize(
    ("mode", "evicted", "tier"), [("AfterAllTiers", [], "spot"), ("BeforeNextTier", ["low"], "reserved")]
)
def test_preempt_modes(mode, evicted, tier):
    cluster = Scenario(*a_fleet(), three_tiers(preempt=mode), a_pod("low", cpu=2, node="reserved-0"))
    cluster.schedule(web("a", priority=10)).schedule().reap().schedule()

    assert (cluster.evicted, tiers_of(cluster, "a")) == (evicted, [tier])


def test_after_all_tiers_evicts_in_the_first_and_the_held_seat_keeps_its_tier():
    low = [a_pod(f"low-{node}", cpu=2, node=node) for node in ("spot-0", "reserved-0", "reserved-1")]
    cluster = Scenario(*a_fleet(reserved=2)[:-1], three_tiers(reserved={"maxPods": 1}), *low)
    cluster.schedule(*webs(2, priority=10))

    held = {pod.name: pod.allocation.tier for pod in cluster.scheduler.cluster.pods.values() if pod.held}
    assert held == {"web-0": "reserved", "web-1": "spot"}
    assert counts(cluster) == [0, 0, 0]
    assert counts(cluster.reap().schedule()) == [1, 1, 0]
    assert len(cluster.evicted) == 2


def test_a_pod_that_may_not_preempt_falls_to_the_next_tier():
    cluster = Scenario(
        *a_fleet(), three_tiers(preempt="BeforeNextTier"), a_pod("low", cpu=2, node="reserved-0")
    )
    cluster.schedule(web("a", priority=10, preemptionPolicy="Never"))

    assert (cluster.evicted, tiers_of(cluster, "a")) == ([], ["spot"])


def test_a_quota_holds_in_every_tier_and_calls_for_no_node():
    quota = a_quota("team", namespaces=["default"], max={"cpu": 2})
    cluster = Scenario(*a_fleet(), three_tiers(spot={"waitSeconds": 60}), quota).schedule(*webs(2))

    assert cluster.why("web-1").reason is Reason.QUOTA
    assert cluster.why("web-1").text == "ElasticQuota team allows at most 2 cpu"


@pytest.mark.parametrize(("nodes", "limit"), [(2, {}), (3, {"maxPods": 2})])
def test_a_gang_takes_the_first_tier_that_holds_it_whole(nodes, limit):
    cluster = Scenario(*a_fleet(reserved=nodes, spot=3), three_tiers(reserved=limit))

    assert counts(cluster.schedule(a_group("g", 3), *webs(3, group="g"))) == [0, 3, 0]


def test_later_members_stay_in_their_gangs_tier():
    cluster = Scenario(*a_fleet(reserved=1, spot=2), three_tiers(), a_group("g", 2))
    cluster.schedule(*webs(3, group="g"), a_pod("unselected", cpu=2, group="g"))

    assert counts(cluster) == [0, 2, 0]
    for name in ("web-2", "unselected"):
        assert "keeps it with the rest of its gang in tier spot" in cluster.why(name).summary()
    assert counts(cluster.delete("Pod", "web-0").schedule()) == [0, 2, 0]


def test_a_sweep_spreads_over_the_tiers():
    cluster = Scenario(*a_fleet(), three_tiers(), a_group("g", 1)).schedule(*webs(3, group="g"))

    assert counts(cluster) == [1, 1, 1]


def test_a_gang_under_two_policies_is_refused_by_name():
    other = three_tiers("db", selector={"matchLabels": {"app": "db"}})
    cluster = Scenario(*a_fleet(), three_tiers(), other, a_group("g", 2))
    cluster.schedule(web("a", group="g"), web("b", group="g", labels={"app": "db"}))

    assert cluster.why("a").summary().endswith("its members fall under ResourcePolicies db and web")


def test_the_narrower_policy_wins_then_the_older_and_all_say_so():
    def only(name, kind, **selector):
        return a_policy(name, selector=selector, tiers=[{"name": kind, "type": kind}])

    selector = {"matchLabels": {"app": "web"}}
    policies = only("all", "ecs"), only("older", "spot", **selector), only("newer", "eci", **selector)
    cluster = Scenario(*a_fleet(), *policies, only("apart", "eci", matchLabels={"app": "db"}))
    cluster.schedule(web("a"))

    assert tiers_of(cluster, "a") == ["spot"]
    said = {
        name: cluster.status("ResourcePolicy", name)["conditions"]["Overlapping"]
        for name in ("all", "older", "newer", "apart")
    }
    assert [each.reason for each in said.values()] == [
        "Overridden",
        "TakesPrecedence",
        "Overridden",
        "NoOverlap",
    ]
    assert "ResourcePolicy older" in said["newer"].message
    assert "ResourcePolicy newer" in said["older"].message
    assert counts(cluster, "newer") == [0]


def test_an_invalid_policy_holds_its_own_pods_only():
    cluster = Scenario(*a_fleet(), three_tiers(spot={"maxPods": -1})).schedule(web("a"), a_pod("free"))

    assert (
        cluster.why("a").summary().startswith("ResourcePolicy web: spec.tiers[1].maxPods: must be at least 0")
    )
    assert cluster.node_of("free")
    assert not cluster.status("ResourcePolicy", "web")["conditions"]["Ready"].holds
    assert tiers_of(cluster.schedule(three_tiers()), "a") == ["reserved"]


def test_counts_follow_renamed_tiers_and_relabelled_nodes():
    cluster = Scenario(*a_fleet(), three_tiers()).schedule(*webs(3))

    assert counts(cluster.add(three_tiers(reserved={"name": "paid"}))) == [1, 1, 1]
    assert counts(cluster.add(relabelled(cluster.get("Node", "spot-0"), "ecs"))) == [2, 0, 1]


def test_an_unreadable_expected_runtime_is_refused_by_name():
    cluster = Scenario(a_node("n1")).schedule(a_pod("a", annotations={names.EXPECTED_RUNTIME: "soon"}))

    assert cluster.why("a").reason is Reason.INVALID
    assert cluster.why("a").summary().startswith(f"annotation {names.EXPECTED_RUNTIME}: 'soon'")
