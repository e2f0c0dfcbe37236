"""The estimated starts, and when they are worked out anew: the nearest often, and all of them seldom."""

import math
from collections.abc import Callable, Iterator, Mapping

from berth.placement.queues.estimates import Estimator, Start

TOLERANCE = 0.2
_LEAST_SHIFT = 60.0
# In an estimator's work. It reaches some ten jobs.
_NEAR_WORK = 36
# Each of the two kinds then takes about a hundredth of the time, after a quiet spell more.
_NEAR_WORK_A_SECOND, _FAR_WORK_A_SECOND = 2, 4
_SAVED_SECONDS = 20.0
# So much may be done every second, which keeps a short line's starts fresh.
_FREE_WORK = 12
# The nearest starts are this old at most, unless a huge cluster would then spend a tenth of its time on them.
_LONGEST_REST = 60.0
_MOST_WORK_A_SECOND = 30


def has_moved(before: float, start: float, now: float) -> bool:
    return abs(before - start) > max(_LEAST_SHIFT, TOLERANCE * (start - now))


class Starts:
    def __init__(self) -> None:
        self.known: Mapping[str, Start] = {}
        # Whether the queues have had news since the nearest, and since all, were last worked out.
        self._near_stale = self._all_stale = False
        # When each may be again.
        self._near_at = self._all_at = -math.inf
        self._not_before = -math.inf
        self._expire = math.inf
        self._run: tuple[Estimator, Iterator[None], Mapping[str, Start]] | None = None

    def note_news(self) -> None:
        self._near_stale = self._all_stale = True

    def turn_off(self) -> None:
        self._not_before = math.inf

    def next_due(self) -> float:
        if self._run:
            return -math.inf
        wanted = -math.inf if self._near_stale else self._expire
        wanted = min(wanted, self._all_at) if self._all_stale else wanted
        return max(wanted, self._near_at, self._not_before)

    def advance(self, estimate: Callable[[], Estimator], now: float) -> bool:
        """One step of the work that is due. True once it is done."""
        if self._run is None:
            # First, so that an exception can't recur at once.
            before, self.known, self._expire, self._not_before = self.known, {}, math.inf, now + 1
            self._near_stale = self._all_stale = False
            estimator = estimate()
            self._run = estimator, estimator.steps(math.inf if now >= self._all_at else _NEAR_WORK), before
        estimator, steps, before = self._run
        for _ in steps:
            return False
        self._run, self.known = None, estimator.starts
        if estimator.stopped_at is not None:
            self.known = {**_still_likely(before, estimator, estimator.stopped_at, now), **estimator.starts}
            self._all_stale = True
        self._expire = estimator.expires if self.known else math.inf
        self._rest(estimator, now)
        return True

    def _rest(self, estimator: Estimator, now: float) -> None:
        far = 0 if estimator.stopped_at else max(0, estimator.work - estimator.work_to_copy - _NEAR_WORK)
        near, saved = estimator.work - far, now - _SAVED_SECONDS
        latest = now + max(_LONGEST_REST, near / _MOST_WORK_A_SECOND)
        self._near_at = min(
            latest, max(self._near_at, saved) + max(0, near - _FREE_WORK) / _NEAR_WORK_A_SECOND
        )
        self._all_at = max(self._all_at, saved) + far / _FAR_WORK_A_SECOND
        self._not_before = max(self._not_before, now + 1)


def _still_likely(
    before: Mapping[str, Start], estimator: Estimator, reached: float, now: float
) -> dict[str, Start]:
    """The further starts of an earlier run. None, if most of the nearer ones are new or well off."""
    nearest = estimator.starts.items()
    moved = [key not in before or has_moved(before[key].time, start.time, now) for key, start in nearest]
    if 2 * sum(moved) > len(moved):
        return {}
    return {
        key: start._replace(time=max(start.time, reached))
        for key, start in before.items()
        if estimator.still_waits(key) and (start.time >= reached or not has_moved(start.time, reached, now))
    }
