"""A slice of the histories with `--as-large`. At their own size they never reach the code for large work."""

from unittest.mock import patch

import pytest

from berth.placement.actions.slices import Releasing, _Binding
from berth.placement.pending.hopes import Hopes
from berth.placement.queues.effort import Unfinished
from tests.unit.lives.contest import Contest
from tests.unit.lives.history import History
from tests.unit.lives.thresholds import least_thresholds


def spy_on(owner, name):
    return patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


@pytest.mark.parametrize(("kind", "seeds"), [(History, range(28, 32)), (Contest, range(34, 40))])
def test_promises_hold_with_sleepers_and_slices(kind, seeds, no_estimates):
    with (
        least_thresholds(),
        spy_on(Hopes, "add") as slept,
        spy_on(Releasing, "_start") as released,
        spy_on(_Binding, "_start") as bound,
        patch.object(Unfinished, "__init__", return_value=None) as reviews_cut,
    ):
        findings = {seed: finding for seed in seeds if (finding := kind(seed).run())}

    assert findings == {}
    assert all(each.called for each in (released, bound, reviews_cut))
    assert slept.called or kind is History
