"""Between reviews: drops those of the queues' findings that pods which came and went may have outdated."""

import math
from collections.abc import Hashable, Sequence

from berth.placement.changes import Changes
from berth.placement.fit.pod import SeatFinder
from berth.placement.pending.news import News, NodeNews
from berth.placement.queues.jobs import Queues
from berth.placement.queues.stakes import Stakes
from berth.placement.rules.base import Scope
from berth.placement.rules.registry import built_in_filters

# Pods that help no job still move the figures in causes, and estimates. They are caught up with this late.
CATCH_UP_SECONDS = 60.0
# Past this many nodes with news, a review is the cheaper way to find out.
_MOST_NODES = 64


class Lookout:
    def __init__(self, finder: SeatFinder, queues: Queues, changes: Changes) -> None:
        self._cluster = finder.cluster
        self._queues = queues
        self._changes = changes
        self._news = News(finder.cluster)
        self._stakes: tuple[int, Stakes] | None = None
        known = {type(rule) for rule in built_in_filters()}
        # Nobody knows what a site's own rule makes of a pod.
        self._blind = any(
            type(rule) not in known and rule.scope is not Scope.NODE for rule in finder.rules.filters
        )
        self.catch_up_at = math.inf

    def look(self, now: float) -> None:
        changes, findings = self._changes, self._changes.findings
        left, changes.pods_left = changes.pods_left, False
        if now >= self.catch_up_at or (left and not self._queues.tickets):
            changes.review_afresh()
        if not self._queues.tickets:
            self.catch_up_at = math.inf
            return
        news = self._news.read()
        if changes.review_due and findings.are_dropped:
            self.catch_up_at = math.inf
        elif left or news:
            self._weigh(news, now, left=left)

    def _weigh(self, news: Sequence[NodeNews], now: float, *, left: bool) -> None:
        changes, findings = self._changes, self._changes.findings
        strangers = [each for each in news if not all(map(self._queues.has_member, each.come))]
        if left:
            # Sums are cheap to do again.
            findings.room.clear()
            if (helped := self._helped_by([each for each in news if each.gone])) is None:
                changes.review_afresh()
                return
            if helped:
                findings.forget_trials(helped.__contains__)
                changes.review_due = True
            self.catch_up_at = min(self.catch_up_at, now + CATCH_UP_SECONDS)
        if strangers and any(map(self._current().are_changed_by, strangers)):
            changes.review_afresh()
        elif any(self._queues.has_member(pod) for each in news for pod in each.come) or (
            strangers and self._current().in_quotas.gain_by_arrivals(strangers)
        ):
            changes.victims_for_heads = True

    def _helped_by(self, news: Sequence[NodeNews]) -> set[Hashable] | None:
        if self._blind or len(news) > _MOST_NODES:
            return None
        if any(self._queues.has_member(pod) for each in news for pod in each.gone):
            return None
        if not self._queues.tickets.keys().isdisjoint(self._queues.placeholders.groups()):
            # It waits for its victims, wherever they are.
            return None
        stakes, helped = self._current(), set[Hashable]()
        if stakes.in_quotas.gain_by_endings(news):
            return None
        for each in news:
            if (some := stakes.helped_by(each)) is None:
                return None
            helped |= some
        return helped

    def _current(self) -> Stakes:
        if self._stakes is None or self._stakes[0] != self._queues.edits:
            self._stakes = (
                self._queues.edits,
                Stakes(self._cluster, self._queues.lines, self._changes.findings),
            )
        return self._stakes[1]
