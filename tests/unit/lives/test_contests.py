"""A slice of the contested histories. `python -m tests.unit.lives FIRST END --contested` runs more."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

from tests.unit.lives.contest import Contest, KeepingRoom
from tests.unit.lives.idling import Idling

# Work is owed the room of a marked gang that doesn't fit its `min`; a work queue's status lags its pods.
# A further pod's held room must make no straddler; the operator restarts while a job waits for its victims.
# A beneficiary's team has pods stuck on a lost node, which give its victim the smaller share.
_RARE = (133, 9830, 1471, 1596, 1723)


def test_guarantees_are_kept_and_evictions_start_something(no_estimates):
    histories = {seed: Contest(seed) for seed in (*range(34), *_RARE)}

    findings = {seed: finding for seed, history in histories.items() if (finding := history.run())}

    assert findings == {}
    seen = sum((history.checks.seen for history in histories.values()), Counter())
    reached = {"evicted: Preempted", "evicted: Reclaimed", "straddler evicted", "owed, and rightly waits"}
    assert not reached - seen.keys()


def test_why_states_true_causes_and_its_advice_starts_the_work():
    # Advice is tried in a fork, which takes a process without the test runner's threads.
    for seed in (4, 22):
        command = [sys.executable, "-m", "tests.unit.lives", str(seed), str(seed + 1), "--why", "--seen"]
        run = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[3])

        assert run.returncode == 0, run.stdout + run.stderr
        for each in ("advice started it", "true: who is in the way", "true: no room"):
            assert each in run.stdout


def test_guarantees_are_kept_under_lending_limits():
    # In 40 a lender's straddling pod must go, and what the lender then keeps calls for a second victim.
    # In 276 a job that waits for its victims moves to another card, which its status must show.
    assert {seed: finding for seed in (*range(6), 40, 276) if (finding := KeepingRoom(seed).run())} == {}


def test_idle_work_makes_way_and_takes_nothing_back():
    histories = {seed: Idling(seed) for seed in (5, 6, 8, 10, 12, 44, 48, 59, 119, 220)}

    assert {seed: finding for seed, history in histories.items() if (finding := history.run())} == {}
    assert all(history.checks.seen["evicted: Idle"] for history in histories.values())
