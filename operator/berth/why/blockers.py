"""Everything that stands in a gang's way. The scheduler stops at the first; this looks behind it too."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from berth.api.quantity import format_amount
from berth.api.text import counted
from berth.placement.model.queues import Queue
from berth.placement.quotas.limits import breaches, cheapest_members, least_total
from berth.placement.quotas.tree import Quota
from berth.placement.quotas.units import as_quantity
from berth.placement.quotas.usage import Usage
from berth.placement.rejections import SET_ASIDE, Cause, Reason, Rejection
from berth.placement.reservations.reservations import Reservations
from berth.placement.state.catalog import Catalog
from berth.placement.tiers.policies import policy_of
from berth.why.case import Case
from berth.why.report import Blocker, Excess, NodeCause, Stage

STAGES: Final = {
    Reason.UNSCHEDULABLE: Stage.NODES,
    Reason.PREEMPTING: Stage.NODES,
    Reason.AGENT: Stage.NODES,
    Reason.GANG: Stage.GANG,
    Reason.QUOTA: Stage.QUOTA,
    Reason.AFTER: Stage.QUEUE,
    Reason.AFTER_BROKEN: Stage.QUEUE,
    **dict.fromkeys((Reason.QUEUED, Reason.NO_QUEUE, Reason.HELD, Reason.RESERVED, *SET_ASIDE), Stage.QUEUE),
}


def in_order(blockers: list[Blocker]) -> list[Blocker]:
    return sorted(blockers, key=lambda each: list(Stage).index(each.stage))


def blockers_of(case: Case, position: int | None) -> list[Blocker]:
    found = [_whole(case.refusal)] if case.refusal else []
    if case.queued:
        found += _in_queue(case, position)
    if case.gang is not None:
        over = list(_over_quota(case))
        with without_quotas(case.scheduler.cluster.catalog, lift=bool(over)):
            found += [*over, *(each for why in _rejections(case) for each in _split(case, why))]
    if found and case.verdict and case.verdict.reason is Reason.AGENT:
        found.append(_whole(case.verdict))
    return in_order(found or ([_whole(case.verdict)] if case.verdict else []))


def _rejections(case: Case) -> Iterator[Rejection]:
    if why := case.rejection_at(case.now):
        yield why
    # Reserved quota turns a gang down before any node is asked.
    if why and why.reason is Reason.RESERVED and why.nodes is None:
        heads = [each.key for each in case.scheduler.cluster.ledger(Reservations).active]
        if behind := case.rejection_at(case.now, unreserved=heads):
            yield behind


@contextmanager
def without_quotas(catalog: Catalog, *, lift: bool) -> Iterator[None]:
    quotas = dict(catalog.all(Quota)) if lift else {}
    for name in quotas:
        catalog.set(Quota, name, None)
    try:
        yield
    finally:
        for name, quota in quotas.items():
            catalog.set(Quota, name, quota)


def _whole(why: Rejection) -> Blocker:
    return Blocker(STAGES.get(why.reason, Stage.REQUEST), why.reason, why.summary())


def _in_queue(case: Case, position: int | None) -> Iterator[Blocker]:
    assert case.group is not None
    queue = case.scheduler.cluster.catalog.get(Queue, case.group.queue)
    if queue is None:
        return
    line = case.scheduler.queues.lines[queue.name]
    if queue.paused:
        yield Blocker(Stage.QUEUE, Reason.QUEUED, f"JobQueue {queue.name} is paused")
    if queue.max_running is not None and len(line.released) >= queue.max_running:
        text = f"JobQueue {queue.name} runs {counted(len(line.released), 'job')}"
        yield Blocker(Stage.QUEUE, Reason.QUEUED, f"{text}, and its maxRunningJobs is {queue.max_running}")
    if position is not None and position > 1:
        ahead = f"{counted(position - 1, 'job')} of the {len(line.waiting)} in JobQueue {queue.name}"
        text = f"it is behind {ahead} (order {queue.order}, whenBlocked {queue.when_blocked})"
        yield Blocker(Stage.QUEUE, Reason.QUEUED, text)
    if case.verdict and case.verdict.reason in SET_ASIDE:
        yield _whole(case.verdict)


def _over_quota(case: Case) -> Iterator[Blocker]:
    cluster = case.scheduler.cluster
    if case.gang is None or not cluster.catalog.all(Quota):
        return
    usage, pods = cluster.ledger(Usage), cheapest_members(cluster, case.gang)
    asked = least_total(cluster, pods)
    pinned = least_total(cluster, [pod for pod in pods if not pod.preemptible])
    for breach in breaches(usage, case.namespace, asked, pinned):
        named = breach._replace(text=breach.full_text or breach.text)
        blocker, resource = _whole(named.rejection()), breach.resource
        limit, used = usage.tree.quotas[breach.quota].max.get(resource), usage.used[breach.quota][resource]
        if limit is not None and used + asked[resource] > limit:
            figures = (as_quantity(resource, each) for each in (limit, used, asked[resource]))
            blocker.excess = Excess(breach.quota, resource, *figures)
        yield blocker


def _split(case: Case, why: Rejection) -> Iterator[Blocker]:
    """A rejection has words about the whole, and causes that are about nodes."""
    if why.text:
        text = why.text + (f" ({why.detail})" if why.detail else "")
        yield Blocker(_stage_of_words(case, why), why.reason, text)
    if why.nodes is not None:
        text = Rejection(
            why.reason, causes=why.causes, nodes=why.nodes, beside_members=why.beside_members
        ).summary()
        yield Blocker(Stage.NODES, why.reason, text, causes=list(map(_node_cause, why.causes)))


def _stage_of_words(case: Case, why: Rejection) -> Stage:
    if any(policy_of(case.scheduler.cluster.catalog, pod) for pod in case.pods):
        return Stage.TIER
    if why.nodes is not None or why.reason is Reason.UNSCHEDULABLE:
        return Stage.GANG
    return STAGES.get(why.reason, Stage.REQUEST)


def _node_cause(cause: Cause) -> NodeCause:
    missing = format_amount(cause.resource, cause.missing) if cause.resource and cause.missing else None
    return NodeCause(cause.rule, cause.nodes, str(cause), cause.resource or None, missing)
