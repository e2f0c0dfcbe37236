"""What a long or blocked queue costs, counted in reviews and trials."""

import random

import pytest

from berth.placement.actions import settle
from berth.placement.decisions import Bind, Release
from berth.placement.queues import effort, trials
from berth.placement.queues.lookout import CATCH_UP_SECONDS, Lookout
from berth.placement.queues.planning import Planner
from berth.placement.queues.review import Review
from berth.placement.reservations.reservations import Reservations
from tests.support.constraints import HOST, a_term, away_from
from tests.support.manifests import a_node, a_pod, a_queue
from tests.support.queues import HOUR, Jobs, lasting, one_node
from tests.support.teams import a_team

pytestmark = pytest.mark.usefixtures("no_estimates")


@pytest.fixture
def calls_of(monkeypatch):
    def count(owner, name):
        calls, real = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **more: calls.append(args) or real(*args, **more))
        return calls

    return count


def blocked(queues, *more, spec=None, **queue):
    """Each node is full, and each queue has a head and a job behind it."""
    cluster = Jobs(*(a_node(f"n{n}", gpus=8) for n in range(queues)), *more)
    cluster.add(*(a_queue(f"q{n}", **queue) for n in range(queues)))
    for n in range(queues):
        cluster.advance(1).run(f"running-{n}", gpus=8, queue=f"q{n}", namespace="a", spec=spec)
    for n in range(2 * queues):
        cluster.submit(
            f"job-{n}", gpus=8, cpu=f"{100 + n}m", queue=f"q{n % queues}", namespace="a", spec=spec
        )
    return cluster.advance(2).schedule()


def reserved(cluster):
    kept = cluster.scheduler.cluster.ledger(Reservations).kept
    return {key: (each.start, sorted(each.on_nodes)) for key, each in kept.items()}


@pytest.mark.parametrize("mode", ["Backfill", "Skip", "Block"])
@pytest.mark.parametrize("spec", [None, lasting("1h")])
@pytest.mark.parametrize("teams", [(), (a_team("a", least=16, most=64),)])
def test_pods_that_are_in_no_jobs_way_come_and_go_without_a_review(calls_of, mode, spec, teams):
    cluster, reviews = blocked(3, *teams, spec=spec, whenBlocked=mode), calls_of(Review, "run")

    for _ in range(3):
        assert cluster.advance(2).schedule(a_pod("web", namespace="a", cpu=1)).node_of("web", "a")
        cluster.terminate("web", "a").schedule().reap().schedule()

    assert reviews == []
    cluster.advance(CATCH_UP_SECONDS).schedule().advance(CATCH_UP_SECONDS).schedule()
    assert len(reviews) == 1


def test_freed_room_is_offered_only_to_the_jobs_that_it_could_start(calls_of):
    cluster = Jobs(a_node("n1", gpus=1, cpu=8), a_queue("main", whenBlocked="Skip"), a_pod("web", cpu=4))
    cluster.run("running", gpus=1).submit("head", gpus=1).submit("large", cpu=6)
    cluster.schedule(a_pod("picked", labels={"app": "x"}))
    cluster.submit("picky", cpu=1, **away_from(a_term("x")))
    tried = calls_of(trials, "seats_for")

    assert cluster.delete("Pod", "web").schedule().released() == ["running", "large"]
    assert [ticket.key for _, ticket, _ in tried] == ["default/large"]
    assert "picky" in cluster.delete("Pod", "picked").schedule().released()


def test_a_head_reserves_once_a_small_service_has_left_it_enough_cpu():
    cluster = Jobs(a_node("n1", gpus=4, cpu=8), a_queue("main"), a_pod("web", cpu=1))
    cluster.run("running", gpus=2, cpu=4, spec=lasting("1h")).submit("head", gpus=4, cpu=8)
    assert reserved(cluster) == {}

    assert list(reserved(cluster.delete("Pod", "web").schedule())) == ["default/head"]


def test_a_head_evicts_once_a_pod_that_it_could_not_evict_has_gone():
    cluster = Jobs(a_node("n1", cpu=8), a_queue("main", whenBlocked="Skip"), a_pod("kept", cpu=1, priority=9))
    cluster.schedule().submit("head", cpu=8).schedule(a_pod("low", cpu=4, priority=-1))

    assert cluster.delete("Pod", "kept").schedule().evicted == ["low"]


def test_a_job_that_comes_back_is_not_judged_by_the_room_of_its_last_visit():
    cluster = one_node(1, a_pod("web", labels={"app": "x"}), whenBlocked="Skip").run("running", gpus=1)
    picky = {"cpu": 1, **away_from(a_term("x"))}
    cluster.submit("head", gpus=1).submit("picky", **picky).end("picky").delete("Pod", "web").schedule()

    assert "again" in cluster.submit("again", **picky).released()


def a_history(seed):
    """Jobs wait among services that come and go, with CPU so short that many of them matter."""
    rng, mode = random.Random(seed), ("Backfill", "Skip", "Block")[seed % 3]
    cluster = Jobs(*(a_node(f"n{n}", gpus=4, cpu=8) for n in range(2)), a_queue("main", whenBlocked=mode))
    cluster.add(*[a_team("a", least=2, most=6)] * (seed % 2))
    for step in range(40):
        services = [
            pod["metadata"] for pod in cluster.all("Pod") if pod["metadata"]["name"].startswith("web")
        ]
        asked = {
            "namespace": rng.choice("ab"),
            "cpu": rng.randint(1, 4),
            "priority": rng.choice((0, 0, -1, 1)),
        }
        if (dice := rng.random()) < 0.25:
            asked |= {"gpus": rng.randint(0, 4), "cpu": rng.randint(1, 8), "priority": 0}
            cluster.submit(f"job-{step}", rng.randint(1, 2), spec=lasting(f"{step + 1}h"), **asked)
        elif dice < 0.6 or not services:
            cluster.schedule(a_pod(f"web-{step}", gpus=int(rng.random() < 0.2), **asked))
        else:
            gone = rng.choice(services)
            cluster.delete("Pod", gone["name"], gone["namespace"]).schedule()
        yield cluster.reap().advance(1).schedule()


@pytest.mark.parametrize("seed", [*range(6), 161])
def test_a_review_that_was_spared_would_have_changed_nothing(seed):
    for cluster in a_history(seed):
        before = len(cluster.decisions), {key: start for key, (start, _) in reserved(cluster).items()}
        cluster.scheduler._changes.review_afresh()
        cluster.schedule()
        acted = [each for each in cluster.decisions[before[0] :] if type(each).__name__ != "Wait"]
        assert (acted, {key: start for key, (start, _) in reserved(cluster).items()}) == ([], before[1])


def test_a_fault_in_weighing_the_news_leads_to_a_review(monkeypatch):
    cluster = one_node(1, a_pod("web", gpus=1)).schedule().submit("job", gpus=1)
    monkeypatch.setattr(Lookout, "_weigh", lambda *_, **__: 1 / 0)

    decisions = list(cluster.delete("Pod", "web").scheduler.run(cluster.now))

    assert [type(each).__name__ for each in decisions] == ["Fault", "Release"]


def test_heads_behind_others_plan_with_a_trial_or_two_each(calls_of):
    cluster = blocked(8, spec=lasting("1h"))
    before, tried = reserved(cluster), calls_of(Planner, "try_without")
    assert len({nodes[0] for _, nodes in before.values()}) == 8

    cluster.scheduler._changes.review_afresh()
    assert reserved(cluster.schedule()) == before
    assert tried == []

    after = reserved(cluster.advance(HOUR / 2).end("running-7"))
    assert len({nodes[0] for _, nodes in after.values()}) == 8
    assert len(tried) <= 2 * 8


def a_long_line():
    cluster = one_node(1, whenBlocked="Skip").run("running", gpus=1)
    for n in range(30):
        cluster.submit(f"job-{n}", gpus=1, cpu=f"{100 + n}m")
    return cluster.submit("last", cpu=1, nodeSelector={HOST: "n2"})


def test_a_lone_pod_is_bound_between_the_slices_of_a_long_review(monkeypatch):
    monkeypatch.setattr(effort, "SLICE", 100)
    cluster = a_long_line().add(a_node("n2"), a_pod("web", cpu=1))

    steps = list(iter(lambda: cluster.scheduler.step(cluster.now), None))

    bound, released = (
        next(at for at, each in enumerate(steps) if any(isinstance(one, kind) for one in each))
        for kind in (Bind, Release)
    )
    assert bound < 3
    assert released > 8


def test_an_edit_to_a_long_queue_is_taken_in_over_several_steps(monkeypatch, calls_of):
    monkeypatch.setattr(settle, "_GROUPS_IN_A_STEP", 8)
    cluster = a_long_line().add(a_node("n2"), a_queue("main", whenBlocked="Skip", priority=1))
    settled = calls_of(settle.Settle, "_settle")

    assert cluster.scheduler.step(cluster.now) == []
    assert len(settled) == 8
    assert cluster.schedule().released() == ["running", "last"]
    assert len({key for _, key, _ in settled}) == 32


def test_the_last_in_line_has_its_turn_although_every_slice_begins_afresh(monkeypatch):
    monkeypatch.setattr(effort, "SLICE", 100)
    cluster = a_long_line()

    for number in range(60):
        cluster.add(a_node("n2", cpu=2 + number)).scheduler.step(cluster.now)

    assert "last" in cluster.released()
