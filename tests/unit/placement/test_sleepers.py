"""An event has only those sleepers tried that could use it, and none that could is passed over."""

import itertools
import random

import numpy as np
import pytest

from berth.placement.decisions import Fault
from berth.placement.pending.hopes import Hopes
from berth.placement.rules.base import Filter, Scope
from berth.placement.rules.registry import Rules, built_in_filters
from tests.support import dra
from tests.support.constraints import HOST, ZONE, a_term, away_from, near, spread
from tests.support.manifests import a_group, a_node, a_pod, a_queue
from tests.support.queues import lasting
from tests.support.sleepers import audit_sleepers
from tests.support.teams import a_team

MANY = 30
CARDS = ["16Gi"] * 4


class Cluster(dra.Devices):
    def __init__(self, *manifests, **options):
        super().__init__(*manifests, **options)
        self.tries, units = 0, self.scheduler._core.backlog
        pop = units.pop

        def counted():
            self.tries += (unit := pop()) is not None
            return unit

        units.pop = counted

    def asleep(self, waiter, count=MANY):
        """Each is of its own shape. The first few are filed only once an event has had them tried again."""
        for n in range(count):
            made = waiter(f"w{n}", memory=f"{100 + n}Mi")
            self.add(*(made if isinstance(made, list) else [made]))
        self.advance(6).schedule(a_pod("first", namespace="other")).delete("Pod", "first", "other")
        self.advance(1).schedule(a_pod("bystander", namespace="other", cpu=1, node="n1"))
        self.advance(1).schedule().tries = 0
        return self


def a_gang(name, *members, domains=(), **pod):
    group = a_group(name, len(members), **({"topology": {"required": list(domains)}} if domains else {}))
    return [group, *(a_pod(f"{name}-{n}", group=name, **pod, **each) for n, each in enumerate(members))]


def full(*more, **holder):
    """Two nodes in two zones, whose cards are held one by one."""
    nodes = [a_node(f"n{n}", cards=CARDS, labels={ZONE: f"z{n}"}) for n in (1, 2)]
    holders = [a_pod(f"h{n}", gpus=1, nodeSelector={HOST: f"n{n // 4 + 1}"}, **holder) for n in range(8)]
    return Cluster(*nodes, *more).schedule(*holders)


def under_teams(a, b):
    return lambda: full(a_team("default", *a), a_team("b", *b))


def with_devices():
    cluster = Cluster(*dra.nvidia_classes(), *dra.dra_node("n1", 2), dra.a_claim_template("one"))
    cluster.add(dra.a_claim_template("two", dra.a_request(count=2)))
    return cluster.schedule(*(a_pod(f"h{n}", **dra.from_template("one")) for n in range(2)))


def pods(**fixed):
    return lambda name, **own: a_pod(name, **fixed, **own)


def gangs(*members, **fixed):
    return lambda name, **own: a_gang(name, *members, **fixed, **own)


# None of these could start with the one card that the pod h0 has.
BACKLOGS = {
    "whole cards": (full, pods(gpus=2)),
    "shares": (full, pods(gpu_memory="20Gi")),
    "selectors": (full, pods(gpus=1, nodeSelector={ZONE: "z2"})),
    "affinity": (full, pods(gpus=1, **near(a_term("absent")))),
    "anti-affinity": (lambda: full(labels={"app": "web"}), pods(gpus=1, **away_from(a_term("web")))),
    "priorities": (lambda: full(a_pod("low", node="n1"), priority=9), pods(gpus=2, priority=5)),
    "a max": (under_teams((0, 8), (0, 0)), pods(gpus=1, namespace="b")),
    "guarantees": (under_teams((8, 8), (8, 8)), pods(gpus=2, namespace="b")),
    "borrowers": (under_teams((6, 8), (0, 8)), pods(gpus=2, namespace="b")),
    "gangs": (full, gangs({"gpus": 1}, {"gpus": 1})),
    "unlike members": (full, gangs({"gpus": 1, "cpu": 1}, {"gpus": 1, "cpu": 2})),
    "claims": (with_devices, pods(**dra.from_template("two"))),
}


@pytest.mark.parametrize("kind", BACKLOGS)
def test_changes_that_nobody_could_use_have_nobody_tried(kind):
    build, waiter = BACKLOGS[kind]
    cluster = build().asleep(waiter)
    node = cluster.get("Node", "n1")
    node["metadata"]["labels"]["unrelated"] = "yes"

    cluster.delete("Pod", "bystander", "other").schedule(node)
    cluster.schedule(cluster.get("Pod", "h1") | {"status": {"phase": "Running"}})
    cluster.terminate("h0").schedule().reap().clear_claims()

    assert cluster.advance(1).schedule().tries == 0


def test_a_card_goes_to_the_one_sleeper_that_can_take_it_and_not_to_a_newcomer():
    cluster = full().asleep(pods(gpus=2)).schedule(a_pod("small", gpus=1))

    cluster.delete("Pod", "h0").schedule(a_pod("new", gpus=1, cpu=1))

    assert (cluster.node_of("small"), cluster.node_of("new")) == ("n1", None)


@pytest.mark.parametrize(
    ("build", "waiter"),
    [(full, pods(gpus=1)), (full, pods(gpu_memory="9Gi")), (with_devices, pods(**dra.from_template("one")))],
    ids=["whole", "share", "claim"],
)
def test_once_the_oldest_has_the_card_the_others_sleep_on(build, waiter):
    cluster = build().asleep(waiter)

    cluster.delete("Pod", "h0").clear_claims()

    assert (cluster.schedule().node_of("w0"), cluster.tries) == ("n1", 2)


def test_much_room_goes_to_many_sleepers_in_their_order_before_any_newcomer():
    cluster = Cluster(a_node("n1", cpu=41), a_pod("large", cpu=41, node="n1")).asleep(pods(cpu=1), 60)
    cluster.schedule(a_pod("urgent", cpu=1, priority=1, preemptionPolicy="Never"))

    cluster.delete("Pod", "large").schedule(a_pod("new", cpu=1))

    started = [name for name in ("new", "urgent", *(f"w{n}" for n in range(60))) if cluster.node_of(name)]
    assert started == ["urgent", *(f"w{n}" for n in range(39))]


def test_a_node_s_label_leaves_the_quotas_status_alone():
    cluster = full(a_team("default", most=8))
    node = cluster.get("Node", "n1")
    node["metadata"]["labels"]["unrelated"] = "yes"
    cluster.scheduler.changed.clear()

    assert not cluster.schedule(node).scheduler.changed


def test_gangs_are_tried_only_when_one_domain_has_room_for_them():
    cluster = full().asleep(gangs({"gpus": 1}, {"gpus": 1}, domains=[ZONE]))

    assert cluster.delete("Pod", "h0").delete("Pod", "h4").schedule().tries == 0
    assert cluster.delete("Pod", "h7").schedule().node_of("w0-0") == "n2"
    assert cluster.tries <= 3


def test_a_gang_that_fits_by_every_sum_sleeps_through_room_of_which_it_had_enough():
    nodes = (a_node(f"n{n}", gpus=8) for n in (1, 2))
    cluster = Cluster(*nodes, *(a_pod(f"h{n}", gpus=1, node=f"n{n}") for n in (1, 2)))
    cluster.asleep(gangs({"gpus": 5}, {"gpus": 3}, {"gpus": 5}), 20)

    assert cluster.delete("Pod", "bystander", "other").schedule().tries == 0
    assert cluster.delete("Pod", "h1").schedule().node_of("w0-1") == "n1"


def test_a_sleeper_s_figures_come_true_a_few_at_a_time():
    cluster = full().asleep(pods(gpus=2)).delete("Pod", "h0").schedule()

    def true():
        return sum("most 1" in cluster.why(f"w{n}").summary() for n in range(MANY))

    seen = [true()]
    while (due := cluster.scheduler.next_due()) is not None:
        cluster.advance(due - cluster.now).schedule()
        seen.append(true())
    assert (seen[0], seen[-1]) == (0, MANY)
    assert max(after - before for before, after in itertools.pairwise(seen)) <= 16


def test_a_sleeper_whose_quota_has_room_again_says_at_once_that_it_lacks_nodes():
    cluster = full(a_team("default", most=8)).asleep(pods(gpus=2, preemptionPolicy="Never"))
    assert cluster.why("w20").reason == "QuotaExceeded"

    cluster.delete("Pod", "h0").delete("Pod", "h4").schedule()

    assert {cluster.why(f"w{n}").reason for n in range(MANY)} == {"Unschedulable"}


def test_sleepers_that_a_reservation_stops_are_tried_when_it_ends_and_not_for_room_elsewhere():
    cluster = Cluster(a_node("n1", gpus=1), a_node("n2", gpus=4), a_queue("main"))
    cluster.add(a_pod("small", gpus=1, node="n1"))
    cluster.run("running", gpus=2, spec=lasting("1h")).submit("head", gpus=4).asleep(pods(gpus=1))
    assert cluster.why("w0").reason == "RoomReserved"

    assert cluster.delete("Pod", "bystander", "other").schedule().tries == 0
    assert (cluster.delete("Pod", "small").schedule().node_of("w0"), cluster.tries) == ("n1", 2)
    assert cluster.describe("head", on_hold=True).schedule().node_of("w1") == "n2"


class Closed(Filter):
    """A rule of which the index knows nothing."""

    name, scope, open = "closed", Scope.CLUSTER, False

    def applies(self, cluster, pod):
        return pod.name.startswith("w")

    def passes(self, cluster, pod, rows):
        return np.full(len(rows), self.open)


def test_a_rule_of_a_site_is_asked_again_after_any_freed_room():
    rule = Closed()
    cluster = Cluster(a_node("n1"), rules=Rules([*built_in_filters(), rule])).asleep(pods())
    rule.open = True

    assert cluster.delete("Pod", "bystander", "other").schedule().node_of(f"w{MANY - 1}") == "n1"


def test_new_work_gets_its_turn_though_retries_never_end():
    cluster = Cluster(a_node("n1", pods=999), rules=Rules([*built_in_filters(), Closed()])).asleep(
        pods(), 100
    )
    cluster.add(a_pod("new"))

    for step in range(200):
        cluster.add(a_pod(f"e{step}", node="n1")).delete("Pod", f"e{step}")
        cluster.scheduler.step(cluster.now)

    assert [pod.name for pod in cluster.scheduler.assumed.values()] == ["new"]


def test_a_fault_in_the_index_is_reported_and_costs_nobody_a_start(monkeypatch):
    cluster = full().asleep(pods(gpus=1))
    monkeypatch.setattr(Hopes, "_gain", None)

    decisions = list(cluster.delete("Pod", "h0").scheduler.run(cluster.now))

    assert [pod.name for pod in cluster.scheduler.assumed.values()] == ["w0"]
    assert any(isinstance(each, Fault) for each in decisions)


def a_random_node(chance, name):
    kind = chance.choice([{"cards": CARDS}, {"cards": CARDS[:2]}, {"gpus": 3}])
    taints = ["kept:NoSchedule"] * (chance.random() < 0.15)
    return a_node(name, cpu=chance.choice([6, 8]), labels={ZONE: chance.choice("xy")}, taints=taints, **kind)


def a_random_ask(chance):
    cards = [{}, {"gpus": 1}, {"gpus": 2}, {"gpus": 3}, {"gpu_memory": "6Gi"}, {"gpu_percent": 60}]
    app, key = chance.choice("pq"), chance.choice([HOST, ZONE])
    rules = [
        near(a_term(app, key)),
        away_from(a_term(app, key)),
        spread(app, key),
        {"nodeSelector": {ZONE: "x"}},
    ]
    asked = {"cpu": chance.randint(1, 4), "labels": {"app": chance.choice("pqrs")}, **chance.choice(cards)}
    return asked | chance.choice([*rules, *[{}] * 6])


def something_happens(cluster, chance, name):
    whose = {"namespace": chance.choice("abc"), "priority": chance.choice([0, 0, 1, 2])}
    pod = chance.choice(cluster.all("Pod") or [a_pod("none")])["metadata"]
    match chance.choice(["pod"] * 5 + ["gang"] * 2 + ["end"] * 3 + ["leave", "reap", "node", "relabel"]):
        case "pod":
            cluster.add(a_pod(name, **a_random_ask(chance), **whose))
        case "gang":
            members = chance.choices([a_random_ask(chance) for _ in range(2)], k=chance.randint(2, 4))
            group, *made = a_gang(name, *members, domains=[ZONE] * (chance.random() < 0.4), **whose)
            group["metadata"]["namespace"] = whose["namespace"]
            group["spec"]["minMember"] -= chance.random() < 0.2
            cluster.add(group, *made)
        case "end" if "uid" in pod:
            cluster.delete("Pod", pod["name"], pod["namespace"])
        case "leave" if "uid" in pod:
            cluster.terminate(pod["name"], pod["namespace"])
        case "relabel" if "uid" in pod:
            stored = cluster.get("Pod", pod["name"], pod["namespace"])
            stored["metadata"]["labels"]["app"] = chance.choice("pqrs")
            cluster.add(stored)
        case "node":
            node = a_random_node(chance, f"n{chance.randrange(4)}")
            if ("Node", node["metadata"]["name"]) in cluster.objects:
                old = cluster.get("Node", node["metadata"]["name"])
                old["metadata"]["labels"][ZONE] = node["metadata"]["labels"][ZONE]
                node = old | {"spec": node.get("spec", {})}
            cluster.add(node)
        case _:
            cluster.reap()


def live_at_random(seed):
    chance = random.Random(seed)
    teams = [a_team("a", 2, 5), a_team("b", 4, 8)] if seed % 2 else []
    cluster = Cluster(*(a_random_node(chance, f"n{n}") for n in range(3)), *teams)
    for step in range(50):
        something_happens(cluster, chance, f"p{step}")
        cluster.advance(1).schedule()


@pytest.mark.parametrize("seed", [8, 17])
def test_no_sleeper_could_start(seed, monkeypatch):
    tried = audit_sleepers(monkeypatch)

    live_at_random(seed)

    assert sum(tried) > 50
