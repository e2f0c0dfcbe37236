"""Puts every waiter into the index of sleepers, and checks at each rest that none of them could start."""

from berth.placement.decisions import Bind, Evict, Wait
from berth.placement.pending import backlog
from berth.placement.pending.news import News
from berth.placement.rejections import Reason
from berth.placement.scheduler import Scheduler


def audit_sleepers(monkeypatch):
    """Returns a list that gets the number of sleepers which each check tried."""
    step, tried, checked = Scheduler.step, [], {}

    def audited(scheduler, now):
        core = scheduler._core
        # Victims are looked for at most once a second, so until then a sleeper may have some.
        if (decisions := step(scheduler, now)) is not None or core.changes.next_due() is not None:
            return decisions
        news, last = checked.get(scheduler) or (News(core.cluster), None)
        checked[scheduler] = news, now
        if not news.read() and now == last:
            return None
        sleepers, told = list(core.backlog.sleepers._entries), []
        core.backlog.refresh(sleepers)
        tried.append(len(sleepers))
        while (decisions := step(scheduler, now)) is not None:
            started = [each for each in decisions if _starts(each)]
            assert not started, f"a sleeper was not woken: {started[0]}"
            told += decisions
        return told or None

    monkeypatch.setattr(backlog, "FEW", 0)
    monkeypatch.setattr(Scheduler, "step", audited)
    return tried


def _starts(decision):
    if isinstance(decision, Wait):
        return decision.why.reason is Reason.PREEMPTING or bool(decision.nominations)
    return isinstance(decision, Bind) or (isinstance(decision, Evict) and not decision.report_only)
