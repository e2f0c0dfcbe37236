"""Host ports, pod affinity, anti-affinity and spread."""

from collections import Counter
from random import Random

import pytest
from msgspec import structs

from berth.placement.model import Node, Pod, Shape
from berth.placement.model.constraints import Requirement
from berth.placement.model.namespaces import Namespace
from berth.placement.rules import neighbours
from berth.placement.state.cluster import Cluster
from berth.placement.state.selectors import Namespaces, PodSelector, SelectorIndex
from tests.support.constraints import ZONE, a_namespace, a_term, away_from, near, spread, zoned_nodes
from tests.support.core import Scenario
from tests.support.manifests import a_container, a_group, a_node, a_pod

WEB = {"app": "web"}
DB = {"app": "db"}


def serving(name, node=None, **port):
    ports = [{"containerPort": 80, "hostPort": 80, **port}]
    return a_pod(name, node=node, containers=[a_container(ports=ports)])


def hold(scenario, name):
    """Turns a bound pod into one that only has its seat kept."""
    cluster = scenario.scheduler.cluster
    cluster.put(structs.replace(cluster.pods[scenario.get("Pod", name)["metadata"]["uid"]], held=True))
    return scenario


def zones_of(scenario, names):
    return Counter((scenario.node_of(name) or "-")[0] for name in names)


@pytest.mark.parametrize(
    ("first", "second", "fits"),
    [
        ({}, {}, False),
        ({}, {"hostPort": 81}, True),
        ({}, {"protocol": "UDP"}, True),
        ({}, {"hostIP": "10.0.0.1"}, False),
        ({"hostIP": "10.0.0.1"}, {"hostIP": "0.0.0.0"}, False),
        ({"hostIP": "10.0.0.1"}, {"hostIP": "10.0.0.1"}, False),
        ({"hostIP": "10.0.0.1"}, {"hostIP": "10.0.0.2"}, True),
    ],
)
def test_host_ports_clash_by_port_protocol_and_address(first, second, fits):
    scenario = Scenario(a_node("n1"), serving("first", "n1", **first)).schedule(serving("second", **second))

    assert scenario.node_of("second") == ("n1" if fits else None)


def test_a_host_port_is_free_once_its_pod_has_gone():
    scenario = Scenario(a_node("n1"), serving("first", "n1")).terminate("first").schedule(serving("second"))
    assert scenario.why("second").summary() == "0/1 nodes: 1 has host port 80/TCP in use"

    assert scenario.reap().schedule().node_of("second") == "n1"


def test_affinity_waits_for_its_companion_and_joins_its_zone():
    scenario = Scenario(*zoned_nodes("a1", "b1", "b2"), a_node("bare"))
    scenario.schedule(a_pod("web", **near(a_term("db", ZONE))))
    assert scenario.why("web").summary() == (
        f"0/4 nodes: 3 have no pod in the same {ZONE} that its affinity asks for, "
        f"1 lacks the label {ZONE} that its pod affinity needs"
    )

    assert scenario.schedule(a_pod("db", labels=DB, node="b2")).node_of("web") == "b1"


def test_the_first_of_pods_that_attract_each_other_starts_and_the_rest_follow():
    pods = [a_pod(f"w{n}", cpu=1, labels=WEB, **near(a_term("web", ZONE))) for n in range(3)]
    scenario = Scenario(*zoned_nodes("a1", "a2", "b1", cpu=1)).schedule(*pods)

    assert [scenario.node_of(f"w{n}") for n in range(3)] == ["a1", "a2", None]


def test_only_a_pod_that_meets_every_affinity_term_counts():
    fast = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"disk": "fast"}}}
    scenario = Scenario(*zoned_nodes("a1", "b1"), a_pod("db", labels=DB, node="a1"))
    scenario.add(a_pod("disk", labels={"disk": "fast"}, node="a1"))
    assert scenario.schedule(a_pod("web", **near(a_term("db"), fast))).node_of("web") is None

    assert scenario.schedule(a_pod("both", labels=DB | {"disk": "fast"}, node="b1")).node_of("web") == "b1"


def test_a_namespace_selector_follows_the_namespace_labels():
    term = a_term("db", namespaceSelector={"matchLabels": {"team": "ml"}})
    scenario = Scenario(*zoned_nodes("a1", "b1"), a_namespace("data"))
    scenario.add(a_pod("db", namespace="data", labels=DB, node="b1"), a_pod("own", labels=DB, node="a1"))
    assert scenario.schedule(a_pod("web", **near(term))).node_of("web") is None

    assert scenario.schedule(a_namespace("data", team="ml")).node_of("web") == "b1"


def test_a_negative_namespace_selector_leaves_out_the_labelled_namespaces():
    unlabelled = {"matchExpressions": [{"key": "env", "operator": "DoesNotExist"}]}
    scenario = Scenario(*zoned_nodes("a1", "b1"), a_namespace("data", env="dev"))
    scenario.add(a_pod("db", namespace="data", labels=DB, node="b1"))
    web = a_pod("web", **near(a_term("db", namespaceSelector=unlabelled)))
    assert scenario.schedule(web).node_of("web") is None

    assert scenario.schedule(a_namespace("data")).node_of("web") == "b1"


@pytest.mark.parametrize(("field", "node"), [("matchLabelKeys", "b1"), ("mismatchLabelKeys", "a1")])
def test_label_keys_narrow_a_term(field, node):
    scenario = Scenario(*zoned_nodes("a1", "b1"))
    scenario.add(*(a_pod(f"db{v}", labels=DB | {"v": v}, node=n) for v, n in (("1", "a1"), ("2", "b1"))))

    scenario.schedule(a_pod("web", labels={"v": "2"}, **near(a_term("db", **{field: ["v"]}))))

    assert scenario.node_of("web") == node


def test_label_keys_that_the_api_server_merged_are_not_merged_again():
    term = a_term("db", matchLabelKeys=["v"])
    term["labelSelector"]["matchExpressions"] = [{"key": "v", "operator": "In", "values": ["1"]}]
    scenario = Scenario(a_node("n1"), a_pod("db", labels=DB | {"v": "1"}, node="n1"))

    assert (
        scenario.schedule(a_pod("relabelled", labels={"v": "2"}, **near(term))).node_of("relabelled") == "n1"
    )


def test_anti_affinity_waits_until_the_other_pod_is_relabelled():
    scenario = Scenario(a_node("n1"), a_pod("db", labels=DB, node="n1"))
    scenario.schedule(a_pod("web", **away_from(a_term("db"))))
    assert scenario.why("web").summary() == "0/1 nodes: 1 has a pod that its anti-affinity forbids"

    assert scenario.schedule(a_pod("db", labels={"app": "old"}, node="n1")).node_of("web") == "n1"


def test_a_placed_pods_anti_affinity_binds_newcomers_of_its_namespace_until_it_has_gone():
    scenario = Scenario(*zoned_nodes("a1", "a2"), a_pod("db", node="a1", **away_from(a_term("web", ZONE))))
    scenario.terminate("db").schedule(a_pod("web", labels=WEB), a_pod("web", namespace="other", labels=WEB))
    assert scenario.node_of("web", "other")
    assert scenario.why("web").summary() == (
        f"0/2 nodes: 2 have a pod in the same {ZONE} whose anti-affinity forbids it"
    )

    assert scenario.reap().schedule().node_of("web")


def test_a_gang_that_fails_leaves_no_terms_behind():
    members = [a_pod(f"w{n}", group="g", labels=WEB, **away_from(a_term("web"))) for n in range(3)]
    scenario = Scenario(*zoned_nodes("a1", "b1")).schedule(a_group("g", 3), *members)
    assert zones_of(scenario, ["w0", "w1", "w2"]) == {"-": 3}

    scenario.schedule(*zoned_nodes("c1"))

    assert zones_of(scenario, ["w0", "w1", "w2"]) == {"a": 1, "b": 1, "c": 1}


def test_a_held_pod_repels_but_does_not_attract():
    scenario = hold(Scenario(*zoned_nodes("a1"), a_pod("db", labels=DB, node="a1")), "db")
    scenario.add(a_node("b1", labels={ZONE: "b"}, taints=["busy:NoSchedule"]))

    scenario.schedule(
        a_pod("drawn", **near(a_term("db"))),
        a_pod("repelled", **away_from(a_term("db"))),
        a_pod("spread", labels=DB, **spread("db")),
    )

    assert zones_of(scenario, ["drawn", "repelled", "spread"]) == {"-": 3}


def test_the_first_pod_goes_where_its_kind_has_a_seat_kept():
    scenario = hold(Scenario(*zoned_nodes("a1", "b1"), a_pod("w0", labels=WEB, node="b1")), "w0")

    assert scenario.schedule(a_pod("w1", labels=WEB, **near(a_term("web")))).node_of("w1") == "b1"


def test_spread_evens_out_zones_of_unlike_size():
    names = [f"w{n}" for n in range(6)]
    scenario = Scenario(*zoned_nodes("a1", "a2", "a3", "b1"))

    scenario.schedule(*(a_pod(name, labels=WEB, **spread("web")) for name in names))

    assert zones_of(scenario, names) == {"a": 3, "b": 3}


def uneven():
    """Zone a has a web pod. Zone b has none, and no node that takes one."""
    closed = a_node("b1", labels={ZONE: "b"}, taints=["busy:NoSchedule"])
    return Scenario(*zoned_nodes("a1"), closed, a_pod("old", labels=WEB | {"v": "1"}, node="a1"))


@pytest.mark.parametrize(
    ("fields", "spec", "fits"),
    [
        ({}, {}, False),
        ({"maxSkew": 2}, {}, True),
        ({"nodeTaintsPolicy": "Honor"}, {}, True),
        ({"nodeTaintsPolicy": "Honor", "minDomains": 2}, {}, False),
        ({}, {"nodeSelector": {ZONE: "a"}}, True),
        ({"nodeAffinityPolicy": "Ignore"}, {"nodeSelector": {ZONE: "a"}}, False),
        ({"matchLabelKeys": ["v"]}, {}, True),
        ({"labelSelector": {}}, {}, True),
        ({}, {"namespace": "other"}, True),
    ],
)
def test_each_field_of_a_spread_constraint(fields, spec, fits):
    scenario = uneven().schedule(a_pod("new", labels=WEB | {"v": "2"}, **spread("web", **fields), **spec))

    assert scenario.node_of("new", spec.get("namespace", "default")) == ("a1" if fits else None)


@pytest.mark.parametrize(
    "change",
    [
        lambda scenario: scenario.terminate("old"),
        lambda scenario: scenario.delete("Node", "b1"),
        lambda scenario: scenario.add(a_pod("other", labels=WEB, node="b1")),
    ],
)
def test_spread_is_retried_when_the_skew_may_have_shrunk(change):
    scenario = uneven().add(a_node("bare")).schedule(a_pod("new", labels=WEB, **spread("web")))
    assert scenario.why("new").summary() == (
        f"0/3 nodes: 1 is tainted (busy), 1 lacks the label {ZONE} that it spreads over, "
        f"1 would exceed maxSkew 1 over {ZONE}"
    )

    assert change(scenario).schedule().node_of("new") == "a1"


def test_counts_follow_a_node_into_another_zone():
    scenario = Scenario(*zoned_nodes("a1", "a2"), a_pod("db", labels=DB, node="a1"))
    assert scenario.schedule(a_pod("web", **away_from(a_term("db", ZONE)))).node_of("web") is None

    assert scenario.schedule(a_node("a1", labels={ZONE: "b"})).node_of("web") == "a2"


def test_a_pod_is_tested_against_few_of_many_selectors(monkeypatch):
    index, here = SelectorIndex(), (Namespaces(frozenset({"default"})),)
    selectors = [
        PodSelector((Requirement("app", "In", ("web",)), Requirement("job", "In", (str(n),))), here)
        for n in range(1000)
    ]
    for selector in selectors:
        index.add(selector)
    tested, matches = [], PodSelector.matches
    monkeypatch.setattr(PodSelector, "matches", lambda *args: tested.append(args) or matches(*args))

    pod = Pod(uid="p", name="p", shape=Shape(requests={}), labels={"app": "web", "job": "7"})

    assert index.matching(Cluster().catalog, pod) == [selectors[7]]
    assert len(tested) <= 2


def test_kept_counts_equal_a_recount_through_random_changes(monkeypatch):
    monkeypatch.setattr(neighbours, "KEPT_SELECTORS", 6)
    random, cluster, shape = Random(1), Cluster(), Shape(requests={})
    requirements = [
        (),
        (Requirement("app", "In", ("a", "b", "a")),),
        (Requirement("app", "NotIn", ("a",)),),
    ]
    scopes = [
        Namespaces(frozenset({"x", "y"})),
        Namespaces(frozenset({"x"}), (Requirement("team", "Exists"),)),
        Namespaces(frozenset({"y"})),
    ]
    selectors = [PodSelector(each, (scope,)) for each in requirements for scope in scopes]

    def put():
        uid, labels = str(random.randrange(60)), random.choice([{}, {"app": "a"}, {"app": "b"}])
        where = {"namespace": random.choice("xyz"), "node": f"n{random.randrange(30)}"}
        cluster.put(Pod(uid=uid, name=uid, shape=shape, labels=labels, held=random.random() < 0.2, **where))

    for _ in range(1000):
        put()
        cluster.drop(str(random.randrange(120)))
        with cluster.transaction():
            put()
            cluster.ledger(neighbours.MatchingPods).counts(random.choice(selectors))
        name = f"n{random.randrange(30)}"
        cluster.set_node(name, random.choice([None, Node(name=name, allocatable={})]))
        if random.random() < 0.1:
            cluster.catalog.set(Namespace, random.choice("xyz"), Namespace(random.choice([{}, {"team": ""}])))

        selector = random.choice(selectors)
        counts = cluster.ledger(neighbours.MatchingPods).counts(selector)
        kept = {(held, row): n for held in (0, 1) for row, n in enumerate(counts[held].tolist()) if n}
        matching = (pod for pod in cluster.pods.values() if selector.matches(cluster.catalog, pod))
        assert kept == Counter((pod.held, cluster.nodes.states[pod.node].row) for pod in matching)


@pytest.mark.parametrize(
    ("obstacle", "urgent"),
    [
        (serving("low", "a1"), serving("urgent")),
        (a_pod("low", labels=DB, node="a1"), a_pod("urgent", **away_from(a_term("db")))),
        (a_pod("low", node="a1", **away_from(a_term("web"))), a_pod("urgent", labels=WEB)),
        (a_pod("low", labels=WEB, node="a1"), a_pod("urgent", labels=WEB, **spread("web"))),
    ],
)
def test_preemption_evicts_only_the_pod_that_breaks_the_constraint(obstacle, urgent):
    closed = a_node("b1", labels={ZONE: "b"}, taints=["busy:NoSchedule"])
    scenario = Scenario(*zoned_nodes("a1"), closed, obstacle, a_pod("bystander", node="a1"))

    scenario.schedule(urgent | {"spec": urgent["spec"] | {"priority": 10}})

    assert scenario.evicted == ["low"]
    assert scenario.reap().schedule().node_of("urgent") == "a1"


def test_preemption_does_not_evict_the_companion_that_the_pod_needs():
    scenario = Scenario(a_node("n1", cpu=1), a_pod("db", cpu=1, labels=DB, node="n1"))

    scenario.schedule(a_pod("urgent", cpu=1, priority=10, **near(a_term("db"))))

    assert (scenario.evicted, scenario.node_of("urgent")) == ([], None)
