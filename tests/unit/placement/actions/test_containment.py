"""An exception in an action stops the unit that caused it, is reported, and is not retried in a hot loop."""

import pytest

from berth.placement import evicting
from berth.placement.actions import recover
from berth.placement.decisions import Evict, Fault
from berth.placement.fit.pod import SeatFinder
from berth.placement.gangs.groups import Members
from berth.placement.gangs.progress import GangClocks
from berth.placement.pending import turns
from berth.placement.queues.estimates import Estimator
from berth.placement.tiers.occupancy import Occupancy
from berth.sandbox.nodes import virtual_node
from tests.support.manifests import a_group, a_node, a_pod, a_queue
from tests.support.queues import Jobs, lasting
from tests.support.teams import a_team, restarted
from tests.support.tiers import three_tiers, web

BOTH = ("bad", "good")
RETRY_SECONDS = 30


class Bug(Exception):
    pass


class Cluster(Jobs):
    """Like the operator, it goes on after a Fault."""

    def _act(self, decision):
        if not (isinstance(decision, Fault) and isinstance(decision.error, Bug)):
            super()._act(decision)

    def faults(self):
        return sum(isinstance(each, Fault) for each in self.decisions)

    def assert_rests_after(self, faults):
        assert self.faults() == faults
        due = self.scheduler.next_due()
        assert due is None or due > self.now
        assert self.schedule().faults() == faults


@pytest.fixture
def break_(monkeypatch):
    """Makes a function raise when `subject`, which gets its arguments, gives a name with "bad" in it."""

    def patch(owner, name, subject):
        sound = getattr(owner, name)

        def broken(*args, **options):
            if "bad" in subject(*args, **options):
                raise Bug
            return sound(*args, **options)

        monkeypatch.setattr(owner, name, broken)

    return patch


def gangs(size, **spec):
    groups = [a_group(name, size, **spec) for name in BOTH]
    return [*groups, *(a_pod(f"{name}-{n}", group=name, gpus=1) for name in BOTH for n in range(size))]


def test_allocate(break_, monkeypatch):
    break_(SeatFinder, "best_seat", lambda _, pod, *args, **options: pod.name)
    cluster = Cluster(a_node("n1")).schedule(*map(a_pod, BOTH))

    assert (cluster.why("bad").reason, cluster.node_of("good")) == ("SchedulerError", "n1")
    cluster.assert_rests_after(1)

    monkeypatch.undo()
    assert cluster.advance(RETRY_SECONDS).schedule().node_of("bad") == "n1"


def test_a_gang_that_fails_halfway_keeps_no_room(break_):
    break_(SeatFinder, "_seat_at", lambda _, pod, *args, **options: "bad" * (pod.name == "bad-1"))
    cluster = Cluster(a_node("n1", gpus=2)).schedule(*gangs(2))

    assert [cluster.node_of(name) for name in ("bad-0", "good-0", "good-1")] == [None, "n1", "n1"]
    cluster.assert_rests_after(1)


def test_ranking(break_):
    break_(turns.Ranking, "_rank", lambda _, lane, *args: lane)
    break_(SeatFinder, "best_seat", lambda _, pod, *args, **options: pod.namespace)
    cluster = Cluster(a_node("n1", gpus=2), *(a_team(name, 1) for name in BOTH))

    cluster.schedule(*(a_pod("pod", namespace=name, gpus=1) for name in BOTH))

    assert (cluster.why("pod", "bad").reason, cluster.node_of("pod", "good")) == ("SchedulerError", "n1")
    cluster.assert_rests_after(1)


def test_settle(break_, monkeypatch):
    break_(GangClocks, "update", lambda _, key, *args, **options: key)
    cluster = Cluster(a_node("n1", gpus=2)).schedule(*gangs(1))

    assert (cluster.why("bad-0").reason, cluster.node_of("good-0")) == ("SchedulerError", "n1")
    cluster.assert_rests_after(1)

    monkeypatch.undo()
    assert cluster.advance(RETRY_SECONDS).schedule().node_of("bad-0") == "n1"


def test_settle_of_a_job_that_it_has_just_sent_back(break_):
    cluster = Cluster(a_node("n1", gpus=1), a_queue("main")).submit("bad", gpus=1).submit("good", gpus=1)
    break_(GangClocks, "update", lambda _, key, *args, **options: key)

    assert cluster.describe("bad", on_hold=True).schedule().released() == ["good"]
    cluster.assert_rests_after(1)


def test_release(break_, monkeypatch):
    break_(SeatFinder, "best_seat", lambda _, pod, *args, **options: pod.name)
    cluster = Cluster(a_node("n1"), a_queue("main", whenBlocked="Block")).submit("bad").submit("good")

    assert cluster.released() == ["good"]
    assert cluster.cause("bad").startswith("SchedulerError")
    cluster.assert_rests_after(1)

    monkeypatch.undo()
    assert cluster.advance(RETRY_SECONDS).schedule().released() == ["bad", "good"]


def test_roll_back(break_):
    cluster = Cluster(a_node("n1", gpus=4)).schedule(*gangs(2, scheduleTimeoutSeconds=60))
    cluster.delete("Pod", "bad-1").delete("Pod", "good-1").schedule()
    break_(evicting, "evict_gang", lambda core, key, *args: key)

    assert cluster.advance(61).schedule().evicted == ["good-0"]
    cluster.assert_rests_after(1)


def test_resuming_evictions(break_):
    cluster = Cluster(a_node("n1", gpus=4)).schedule(*gangs(2)).add(a_pod("high", gpus=4, priority=9))
    assert sum(isinstance(each, Evict) for each in cluster.scheduler.run(cluster.now)) == 2
    again = restarted(cluster.delete("Pod", "high"))
    failures = iter([True])
    break_(Members, "of", lambda _, key: key if "bad" in key and next(failures, False) else "")

    assert sorted(again.schedule().evicted) == ["good-0", "good-1"]
    again.assert_rests_after(1)


def test_restoring_nominations(break_):
    cluster = Cluster(a_node("n1", gpus=2), a_pod("low", gpus=2, node="n1"))
    again = restarted(cluster.schedule(*(a_pod(name, gpus=1, priority=9) for name in BOTH)))
    break_(recover, "promised_seats", lambda finder, gang, nodes: gang.pods[0].name)

    again.schedule().assert_rests_after(1)
    assert [again.reap().schedule().node_of(name) for name in BOTH] == ["n1", "n1"]


def test_estimate(break_):
    cluster = Cluster(a_node("n1", gpus=1), a_queue("main")).run("running", gpus=1, spec=lasting("1h"))
    break_(Estimator, "_release", lambda _, ticket, seated, backfilled: ticket.key)
    for name in ("good", "bad", "last"):
        cluster.submit(name, gpus=1, spec=lasting("1h"))
    cluster.advance(2).schedule()

    cluster.assert_rests_after(1)
    starts = [cluster.job_status(name)["estimatedStart"] for name in ("good", "bad", "last")]
    assert starts == ["2023-11-14T23:13:20Z", None, "2023-11-15T00:13:20Z"]
    assert cluster.end("running").released() == ["good"]


def test_rebalance(break_):
    policies = [three_tiers(name, selector={"matchLabels": {"app": name}}, rebalance=True) for name in BOTH]
    cluster = Cluster(virtual_node("virtual"), *policies)
    cluster.schedule(*(web(name, labels={"app": name}) for name in BOTH))
    break_(Occupancy, "of", lambda _, policy: policy.name)

    cluster.add(a_node("reserved", cpu=4)).advance(1).schedule().advance(10).schedule()

    assert cluster.evicted == ["good"]
    cluster.assert_rests_after(2)
