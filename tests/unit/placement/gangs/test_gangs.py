"""A gang's life, on the core."""

import itertools
import random
from collections import Counter

import pytest

from berth.placement.decisions import Bind
from berth.placement.rejections import Reason
from tests.support.core import Scenario
from tests.support.manifests import a_group, a_node, a_pod
from tests.support.teams import restarted


def members(group, count, role=None, **pod):
    prefix = role or group
    return [a_pod(f"{prefix}{at}", group=group, role=role, **pod or {"gpus": 1}) for at in range(count)]


def slots(count):
    return [a_node(f"n{at}", gpus=1) for at in range(count)]


def roles(**minimums):
    return [{"name": name, "minMember": least} for name, least in minimums.items()]


def bound(cluster):
    pods = (pod for pod in cluster.all("Pod") if pod["status"]["phase"] == "Running")
    return sorted(pod["metadata"]["name"] for pod in pods if "deletionTimestamp" not in pod["metadata"])


def test_a_gang_holds_nothing_until_all_of_it_fits():
    pods = [*members("tf", 1, "ps", cpu=1), *members("tf", 4, "worker", gpus=2)]
    cluster = Scenario(a_node("n1", gpus=4), a_group("tf", 5)).schedule(*pods)
    assert (bound(cluster), cluster.scheduler.cluster.pods) == ([], {})
    assert cluster.why("ps0").reason is Reason.UNSCHEDULABLE
    assert "PodGroup tf needs 5 pods at once (3 would fit)" in cluster.why("ps0").summary()

    assert len(bound(cluster.schedule(a_node("n2", gpus=4)))) == 5


@pytest.mark.parametrize(("minimum", "running"), [(3, 3), (4, 0), (2, 3)])
def test_six_pods_with_room_for_three(minimum, running):
    cluster = Scenario(*slots(3), a_group("g", minimum)).schedule(*members("g", 6))

    assert len(bound(cluster)) == running


def test_each_role_gets_its_minimum():
    cluster = Scenario(*slots(5), a_group("g", 5, roles=roles(a=2, b=2))).schedule(*members("g", 6, "a"))
    assert "needs 2 pods of role b" in cluster.why("a0").summary()
    assert cluster.why("a0").reason is Reason.GANG

    cluster.schedule(*members("g", 2, "b"))

    assert Counter(name[0] for name in bound(cluster)) == {"a": 3, "b": 2}


def test_members_of_different_sizes_fit_where_largest_first_would_not():
    pods = [a_pod(f"p{at}", cpu=size, group="g") for at, size in enumerate([3, 3, 2, 2, 2, 2])]

    assert len(bound(Scenario(a_node("a", cpu=7), a_node("b", cpu=7), a_group("g", 6)).schedule(*pods))) == 6


def fits_by_brute_force(nodes, pods, minimum, needs, one_zone):
    def place(rest, free):
        if not rest:
            return True
        cpu, cards, _ = rest[0]
        return any(
            place(rest[1:], [*free[:at], (room[0] - cpu, room[1] - cards), *free[at + 1 :]])
            for at, room in enumerate(free)
            if room[0] >= cpu and room[1] >= cards
        )

    return any(
        place(chosen, [node[:2] for node in nodes if node[2] in zones])
        for zones in (("x", "y") if one_zone else ("xy",))
        for chosen in itertools.combinations(pods, minimum)
        if not Counter(needs) - Counter(role for *_, role in chosen)
    )


def test_a_gang_starts_exactly_when_brute_force_finds_a_way():
    verdicts = Counter()
    for seed in range(150):
        pick = random.Random(seed)
        nodes = [
            (pick.randint(4, 9), pick.randint(0, 3), pick.choice("xy")) for _ in range(pick.randint(2, 4))
        ]
        pods = [(pick.randint(1, 5), pick.choice([0, 0, 1, 2]), pick.choice("ab")) for _ in range(6)]
        minimum, one_zone = pick.randint(4, 6), pick.random() < 0.3
        needs = {role: min(2, sum(pod[2] == role for pod in pods)) for role in "ab"}
        cluster = Scenario(
            *(a_node(f"n{at}", cpu=c, gpus=g, labels={"zone": z}) for at, (c, g, z) in enumerate(nodes)),
            *(a_pod(f"p{at}", cpu=c, gpus=g, role=r, group="g") for at, (c, g, r) in enumerate(pods)),
        )
        cluster.schedule(
            a_group("g", minimum, roles=roles(**needs), topology={"required": ["zone"] * one_zone})
        )

        possible = fits_by_brute_force(nodes, pods, minimum, needs, one_zone)
        assert len(bound(cluster)) >= minimum if possible else not bound(cluster), f"seed {seed}"
        verdicts[possible] += 1
    assert min(verdicts[True], verdicts[False]) > 30


def test_a_lowered_minimum_starts_the_gang():
    cluster = Scenario(*slots(2), a_group("g", 3)).schedule(*members("g", 3))

    assert bound(cluster.schedule(a_group("g", 2))) == ["g0", "g1"]


def test_a_raised_minimum_adds_members_together():
    cluster = Scenario(*slots(2), a_group("g", 2)).schedule(*members("g", 4))
    assert bound(cluster.schedule(a_group("g", 4)).schedule(*slots(3))) == ["g0", "g1"]
    assert cluster.status("PodGroup", "g")["phase"] == "Pending"

    assert len(bound(cluster.schedule(*slots(4)))) == 4
    assert cluster.advance(601).schedule().evicted == []


def test_elastic_members_wait_behind_another_gangs_minimum():
    cluster = Scenario(*slots(4), a_group("a", 2), a_group("b", 2))

    assert bound(cluster.schedule(*members("a", 4), *members("b", 2))) == ["a0", "a1", "b0", "b1"]


def test_elastic_members_are_evicted_before_newer_lone_pods():
    cluster = Scenario(*slots(4), a_group("g", 2)).schedule(*members("g", 3)).advance(5)

    cluster.schedule(a_pod("lone", gpus=1)).schedule(a_pod("high", gpus=1, priority=9))

    assert cluster.evicted == ["g2"]


def test_a_roles_last_member_is_not_spare():
    cluster = Scenario(*slots(3), a_group("g", 2, roles=roles(ps=1, worker=1)))
    cluster.schedule(*members("g", 2, "worker"), *members("g", 1, "ps"))

    assert cluster.schedule(a_pod("high", gpus=1, priority=9)).evicted == ["worker1"]


def test_linked_gangs_never_deadlock():
    groups = [
        a_group("a", 2, startWith=["b"]),
        a_group("c", 2, startWith=["d"]),
        a_group("b", 2),
        a_group("d", 2),
    ]
    cluster = Scenario(*slots(4), *groups)
    for name in "ac":
        assert bound(cluster.schedule(*members(name, 2))) == []

    cluster.schedule(*members("b", 2)).schedule(*members("d", 2))

    assert bound(cluster) == ["a0", "a1", "b0", "b1"]
    assert "PodGroups c and d need 4 pods at once" in cluster.why("c0").summary()


def test_a_gang_waits_for_a_missing_partner_until_it_is_unlinked():
    cluster = Scenario(*slots(2), a_group("a", 1, startWith=["b"])).schedule(*members("a", 1))
    assert "PodGroup b doesn't exist" in cluster.why("a0").summary()

    assert bound(cluster.schedule(a_group("a", 1))) == ["a0"]


def test_a_started_gang_outlives_its_partner():
    cluster = Scenario(*slots(3), a_group("a", 2, startWith=["b"]), a_group("b", 1))
    cluster.schedule(*members("a", 2), *members("b", 1))

    cluster.delete("Pod", "b0").delete("PodGroup", "b").schedule().advance(601).schedule()

    assert bound(restarted(cluster).schedule().advance(601).schedule()) == ["a0", "a1"]


def test_pods_may_come_before_their_group():
    cluster = Scenario(*slots(2)).schedule(*members("g", 2))
    assert cluster.why("g0").reason is Reason.GANG

    assert bound(cluster.schedule(a_group("g", 2))) == ["g0", "g1"]


@pytest.mark.parametrize("deleted", [False, True])
@pytest.mark.parametrize("restart", [False, True])
def test_members_that_succeeded_count(deleted, restart):
    cluster = Scenario(*slots(4), a_group("g", 4, roles=roles(w=4))).schedule(*members("g", 4, "w"))
    cluster.finish("w0").schedule()
    if deleted:
        cluster.delete("Pod", "w0").schedule()
    if restart:
        cluster = restarted(cluster).schedule()

    cluster.finish("w1").finish("w2", "Failed").schedule(a_pod("w4", gpus=1, group="g", role="w"))

    assert bound(cluster.advance(601).schedule()) == ["w3", "w4"]
    status = cluster.status("PodGroup", "g")
    assert (status["phase"], status["succeeded"], status["failed"]) == ("Running", 2, 1)


def test_a_replacement_goes_ahead_of_older_work():
    cluster = Scenario(*slots(2), a_group("g", 2)).schedule(*members("g", 2)).schedule(a_pod("lone", gpus=1))
    node = cluster.node_of("g1")
    cluster.add(a_node(node, gpus=1, cordoned=True)).delete("Pod", "g1")
    cluster.schedule(a_pod("g2", gpus=1, group="g"))

    assert bound(cluster.schedule(a_node(node, gpus=1))) == ["g0", "g2"]


def test_a_restart_finishes_a_half_bound_gang_first():
    pods = [a_pod("older", gpus=1), a_pod("g0", gpus=1, group="g", node="n0"), a_pod("g1", gpus=1, group="g")]

    assert bound(Scenario(*slots(2), a_group("g", 2), *pods).schedule()) == ["g0", "g1"]


def refuse_bind(cluster, name):
    """Binds what the core decides next, except for that pod."""
    for decision in list(cluster.scheduler.run(cluster.now)):
        for pod in decision.pods if isinstance(decision, Bind) else ():
            if pod.name == name:
                cluster.scheduler.bind_refused(pod.uid, "denied", cluster.now)
            else:
                cluster._act(Bind((pod,)))


def test_a_refused_member_is_placed_elsewhere():
    cluster = Scenario(*slots(3), a_group("g", 2), *members("g", 2))
    refuse_bind(cluster, "g1")
    assert cluster.schedule().status("PodGroup", "g")["phase"] == "Pending"

    assert cluster.advance(1).schedule().node_of("g1") == "n2"


def broken_gang():
    cluster = Scenario(*slots(2), a_group("g", 2, scheduleTimeoutSeconds=60)).schedule(*members("g", 2))
    cluster.delete("Node", cluster.node_of("g1")).delete("Pod", "g1")
    return cluster.schedule(a_pod("g2", gpus=1, group="g"), a_pod("lone", gpus=1))


@pytest.mark.parametrize("restart", [False, True])
def test_a_gang_that_finds_no_replacement_is_rolled_back_and_backs_off(restart):
    cluster = broken_gang().advance(59).schedule()
    cluster = restarted(cluster) if restart else cluster
    assert cluster.schedule().evicted == []

    assert cluster.advance(1).schedule().evicted == ["g0"]
    assert bound(cluster.reap().schedule(a_pod("g3", gpus=1, group="g"))) == ["lone"]

    cluster = restarted(cluster) if restart else cluster
    assert cluster.advance(9).schedule(*slots(3)).why("g3").reason is Reason.BACK_OFF
    assert bound(cluster.advance(1).schedule()) == ["g2", "g3", "lone"]
    status = cluster.status("PodGroup", "g")
    assert (status["attempts"], [each["done"] for each in status["evictions"]]) == (1, [True])


@pytest.mark.parametrize("restart", [False, True])
def test_a_gang_is_not_rolled_back_for_a_member_that_came_while_berth_was_away(restart):
    cluster = Scenario(*slots(2), a_group("g", 2, scheduleTimeoutSeconds=60)).schedule(*members("g", 2))
    cluster.delete("Pod", "g1").schedule()
    cluster = restarted(cluster) if restart else cluster

    cluster.advance(61).schedule(a_pod("g2", gpus=1, group="g"))

    assert (bound(cluster), cluster.evicted) == (["g0", "g2"], [])


def test_a_gang_that_recovers_in_time_stays():
    cluster = broken_gang().advance(59).schedule(*slots(2)).advance(600).schedule()

    assert (bound(cluster), cluster.evicted) == (["g0", "g2"], [])


def test_a_gang_that_only_waits_is_never_rolled_back():
    cluster = Scenario(*slots(1), a_group("g", 2)).schedule(*members("g", 2)).advance(9999).schedule()

    assert bound(cluster.schedule(*slots(2))) == ["g0", "g1"]


def test_a_gang_wakes_when_a_member_that_had_a_seat_can_move_aside():
    near_cache = {"labelSelector": {"matchLabels": {"app": "cache"}}, "topologyKey": "kubernetes.io/hostname"}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [near_cache]}}
    cluster = Scenario(a_node("a", cpu=4, gpus=8), a_node("b", cpu=4), a_group("g", 2))
    cluster.add(a_pod("cache-a", node="a", labels={"app": "cache"}))
    near = a_pod("near", cpu=4, group="g", affinity=affinity)
    assert bound(cluster.schedule(near, a_pod("gpu", cpu=1, gpus=1, group="g"))) == ["cache-a"]

    cluster.schedule(a_pod("cache-b", node="b", labels={"app": "cache"}))

    assert [cluster.node_of(name) for name in ("gpu", "near")] == ["a", "b"]


def test_a_gang_may_evict_although_a_spare_member_fits_nowhere():
    cluster = Scenario(*slots(2), a_group("g", 2), a_pod("low", gpus=1, node="n0"))
    misfit = a_pod("misfit", gpus=1, group="g", priority=9, nodeSelector={"pool": "gone"})
    pods = [a_pod("large", gpus=1, cpu=8, group="g", priority=9), misfit]

    cluster.schedule(*pods, a_pod("small", gpus=1, group="g", priority=9)).reap().schedule()

    assert bound(cluster) == ["large", "small"]
