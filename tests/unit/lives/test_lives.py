"""A slice of the histories. `python -m tests.unit.lives FIRST END` runs more, and one seed shows its log."""

from collections import Counter

from tests.unit.lives.claims import Claimed
from tests.unit.lives.history import History, InOrder, Pipelines
from tests.unit.lives.serving import Serving


def test_promises_hold_through_whole_lives():
    # In 80, only stored status keeps a seat in its place. In 9002, a gang that restarts whole grows.
    histories = {seed: History(seed) for seed in (*range(28), 80, 9002)}

    findings = {seed: finding for seed, history in histories.items() if (finding := history.run())}

    assert findings == {}
    seen = sum((history.checks.seen for history in histories.values()), Counter())
    kinds = ("Job", "JobSet", "TrainJob", "PyTorchJob", "TFJob", "JAXJob", "MPIJob", "RayJob", "Pods")
    reached = ("seat kept", "restart", "gang evicted", "Backfilled", "ByController", "PodsNotCreated")
    assert not {*reached, *(f"{kind} Succeeded" for kind in kinds)} - seen.keys()


def test_promises_hold_where_gangs_pods_come_in_order():
    histories = {seed: InOrder(seed) for seed in (*range(4), 16)}

    assert {seed: finding for seed, history in histories.items() if (finding := history.run())} == {}
    assert all(history.checks.seen["seat kept"] for history in histories.values())


def test_promises_hold_where_jobs_wait_for_each_other():
    histories = {seed: Pipelines(seed) for seed in range(6)}

    assert {seed: finding for seed, history in histories.items() if (finding := history.run())} == {}
    seen = sum((history.checks.seen for history in histories.values()), Counter())
    assert all(seen[f"dependent {each}"] for each in ("WaitingForDependency", "DependencyBroken", "Released"))


def test_promises_hold_where_the_cards_come_through_claims():
    histories = {seed: Claimed(seed) for seed in (*range(4), 6, 10)}

    findings = {seed: finding for seed, history in histories.items() if (finding := history.run())}

    assert findings == {}
    seen = sum((history.checks.seen for history in histories.values()), Counter())
    assert not {"seat kept", "gang evicted", "Job Succeeded"} - seen.keys()


def test_replicas_start_whole_and_in_their_turn():
    histories = {seed: Serving(seed) for seed in (1, 2, 4, 5)}

    assert {seed: finding for seed, history in histories.items() if (finding := history.run())} == {}
    seen = sum((history.checks.seen for history in histories.values()), Counter())
    assert seen["held"]
    assert seen["seat kept"]
    assert all(
        seen[f"{kind} starts"] for kind in ("LeaderWorkerSet", "Deployment", "RayCluster", "SparkApplication")
    )
