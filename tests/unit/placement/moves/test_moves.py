"""The mechanism of a move, whatever decides on it."""

import pytest

from berth.api import names
from berth.cluster.moves import read_moves
from berth.placement import moving
from berth.placement.actions.follow_moves import PATIENCE_SECONDS
from berth.placement.model.moves import Purpose, StoredMoves
from berth.placement.moves.seats import relocate
from tests.support.core import Scenario
from tests.support.manifests import a_group, a_node, a_pod, a_quota
from tests.support.moves import held_seats, outcomes, replica
from tests.support.teams import restarted


def running(cluster, name):
    return cluster.scheduler.cluster.pods[cluster.get("Pod", name)["metadata"]["uid"]]


def move(cluster, name, to, *, carry_out=True):
    """Whether it found a seat."""
    core, pod = cluster.scheduler._core, running(cluster, name)
    within = core.cluster.nodes.present.copy()
    within[[state.row for state in core.cluster.nodes if state.name != to]] = False
    with core.cluster.transaction():
        found = relocate(core.finder, pod, within)
    for decision in moving.begin(core, found, Purpose.MAINTENANCE, "in a test", cluster.now) if found else ():
        if carry_out:
            cluster._act(decision)
    cluster.schedule()
    return found is not None


def two_nodes(*others, kind="ReplicaSet", **pod):
    nodes = [a_node(name, cards=["16Gi"] * 2) for name in ("n1", "n2")]
    return Scenario(*nodes, *others).schedule(replica("old", kind=kind, gpus=2, **pod))


def test_the_seat_is_kept_from_others_and_goes_to_the_replacement():
    cluster = two_nodes()
    assert move(cluster, "old", "n2")

    cluster.schedule(a_pod("other", gpus=2), replica("new", gpus=2))

    assert (cluster.evicted, cluster.node_of("other"), cluster.node_of("new")) == (["old"], None, "n2")
    assert (held_seats(cluster), outcomes(cluster)) == ([], {"arrived": 1})
    assert cluster.scheduler.moves.stored() == StoredMoves()


def test_the_replacement_takes_its_seat_though_another_node_scores_better():
    cluster = two_nodes()
    move(cluster, "old", "n2")

    assert cluster.reap().schedule(replica("new", gpus=2)).node_of("new") == "n2"


def test_without_a_seat_nothing_is_evicted():
    cluster = two_nodes().schedule(a_pod("other", gpus=1))

    assert (move(cluster, "old", "n2"), cluster.evicted) == (False, [])


def test_the_seat_is_given_up_a_minute_after_the_old_pod_has_gone():
    cluster = two_nodes()
    move(cluster, "old", "n2")
    cluster.advance(20).reap().schedule(a_pod("first", gpus=2), a_pod("second", gpus=2))

    assert cluster.advance(PATIENCE_SECONDS - 1).schedule().node_of("second") is None
    assert cluster.scheduler.next_due() == cluster.now + 1
    assert cluster.advance(1).schedule().node_of("second") == "n2"
    assert outcomes(cluster) == {"no_replacement": 1}


def test_a_refused_eviction_frees_the_seat():
    cluster = two_nodes()
    move(cluster, "old", "n2", carry_out=False)
    cluster.schedule(a_pod("other", gpus=2))

    cluster.scheduler.eviction_refused([running(cluster, "old")], cluster.now)

    assert (cluster.schedule().node_of("other"), outcomes(cluster)) == ("n2", {"called_off": 1})


def test_a_better_right_takes_the_seat_as_it_would_the_pods():
    cluster = two_nodes()
    move(cluster, "old", "n2")

    cluster.reap().schedule(*(a_pod(name, gpus=2, priority=10) for name in "ab"))

    assert {cluster.node_of("a"), cluster.node_of("b")} == {"n1", "n2"}
    assert outcomes(cluster) == {"seat_lost": 1}


def test_in_a_full_quota_the_replacement_waits_for_the_old_pod_on_its_seat():
    cluster = two_nodes(a_quota("team", namespaces=["default"], max={names.GPU: 2}))
    assert move(cluster, "old", "n2")

    assert cluster.schedule(replica("new", gpus=2)).node_of("new") is None
    assert (cluster.reap().schedule().node_of("new"), outcomes(cluster)) == ("n2", {"arrived": 1})


def test_a_stateful_sets_seat_is_for_the_pod_of_the_same_name():
    cluster = two_nodes(kind="StatefulSet")
    move(cluster, "old", "n2")

    assert cluster.schedule(replica("sibling", kind="StatefulSet", gpus=2)).node_of("sibling") is None
    assert cluster.reap().schedule(replica("old", kind="StatefulSet", gpus=2)).node_of("old") == "n2"


@pytest.mark.parametrize("old_is_gone", [False, True])
@pytest.mark.parametrize("new_waits", [False, True])
def test_the_seat_outlives_a_restart(old_is_gone, new_waits):
    cluster = two_nodes()
    move(cluster, "old", "n2")
    cluster.add(a_pod("first", gpus=2), a_pod("second", gpus=2), *[replica("new", gpus=2)] * new_waits)

    after = restarted(cluster.reap() if old_is_gone else cluster).schedule()
    after.schedule(*[replica("new", gpus=2)] * (not new_waits))

    assert (after.node_of("new"), after.node_of("second"), after.evicted) == ("n2", None, [])


def test_after_a_restart_no_seat_is_held_for_a_pod_that_stays_or_has_arrived():
    stays, arrived = two_nodes(), two_nodes()
    move(stays, "old", "n2", carry_out=False)
    move(arrived, "old", "n2")
    arrived.add(replica("new", gpus=1, node="n2"))

    assert outcomes(restarted(stays).schedule()) == {"called_off": 1}
    assert outcomes(restarted(arrived).schedule()) == {"arrived": 1}


def test_after_a_restart_a_sibling_is_not_taken_for_the_replacement():
    cluster = Scenario(a_node("n1"), a_node("n2"), replica("old", node="n1"), replica("sibling", node="n2"))
    move(cluster, "old", "n2")

    assert held_seats(restarted(cluster).schedule()) == ["n2"]


@pytest.mark.parametrize(
    ("pod", "can"),
    [
        (replica("old"), True),
        (replica("old", kind="StatefulSet"), True),
        (replica("old", kind="Job"), True),
        (replica("old", kind="Job", of="work-queue"), False),
        (replica("old", kind="DaemonSet"), False),
        (replica("old", kind="Workflow"), False),
        (replica("old", group="g"), False),
        (a_pod("old"), False),
    ],
)
def test_only_a_pod_that_would_be_made_again_can_move(pod, can):
    done = replica("done", kind="Job", of="work-queue", node="n1")
    cluster = Scenario(a_node("n1"), a_group("g", 1), done).finish("done").schedule(pod)

    assert cluster.scheduler._core.moves.would_be_replaced(running(cluster, "old")) is can


@pytest.mark.parametrize("text", ["", "[]", '{"underWay": [{}]}', '{"past": [["x"]]}'])
def test_a_damaged_record_is_ignored(text, caplog):
    assert read_moves({names.MOVES: text}) == StoredMoves()
    assert names.MOVES in caplog.text
