"""The jobs that went ahead of a head on their declared time, and are sent back for running past it."""

from collections.abc import Mapping
from itertools import takewhile

from berth.placement.gangs.groups import Deleted, Group, Members, is_spare, progress_of
from berth.placement.model import Pod
from berth.placement.model.queues import Queue
from berth.placement.preemption.budgets import affordable
from berth.placement.preemption.options import AttemptOptions
from berth.placement.preemption.shields import Shields
from berth.placement.queues.line import Line
from berth.placement.queues.planning import Planner
from berth.placement.queues.ticket import Ticket
from berth.placement.quotas.charges import total
from berth.placement.quotas.forfeits import replaces_idle
from berth.placement.quotas.order import better_right, least_ask, right_of_placed, right_of_waiting
from berth.placement.quotas.usage import Usage
from berth.placement.reservations.runtimes import Ending
from berth.placement.state.cluster import Cluster


def overrunners(
    cluster: Cluster, planner: Planner, head: Ticket, lines: Mapping[str, Line], given: AttemptOptions
) -> tuple[list[str], list[Pod]] | None:
    """The fewest without which the head would start, and its seats then."""
    due = list(takewhile(lambda each: each.end <= given.now, planner.endings))
    leaving = [each for each in due if next(iter(each.pods.values())).leaving]
    late: list[Ending] = []
    for each in due:
        went_ahead = progress_of(cluster.catalog, each.key).backfilled and not cluster.catalog.get(
            Deleted, each.key
        )
        if went_ahead and _must_yield(cluster, each, head, lines) and _may_go(cluster, each, late, given):
            late.append(each)
    if not late or not (seated := planner.try_without([*leaving, *late], given.now, to_hold=True)):
        return None
    for each in list(late):
        others = [other for other in late if other is not each]
        if fewer := planner.try_without([*leaving, *others], given.now, to_hold=True):
            late, seated = others, fewer
    return ([each.key for each in late], seated) if late else None


def _must_yield(cluster: Cluster, job: Ending, head: Ticket, lines: Mapping[str, Line]) -> bool:
    """Not if it has the better right or the better place in line: it would only take the room again."""
    own, other = right_of_placed(cluster, list(job.pods.values())), right_of_waiting(cluster, head.demand)
    other = other._replace(idle=replaces_idle(cluster.catalog, head.demand[0][0]))
    if own.quota == other.quota:
        own = own._replace(guaranteed=other.guaranteed)
    else:
        other = other._replace(
            share=cluster.ledger(Usage).share_with(other.quota, least_ask(cluster, head.demand))
        )
    if better_right(own, other) or _is_covered(cluster, job, head):
        return False
    queues = cluster.catalog.all(Queue)
    heads_queue = queues[head.group.queue]
    its_queue = queues.get(cluster.catalog.all(Group)[job.key].queue, heads_queue)
    return its_queue.priority <= heads_queue.priority and not lines[heads_queue.name].would_stand_before(
        job.key, head
    )


def _is_covered(cluster: Cluster, job: Ending, head: Ticket) -> bool:
    """Whether it lies within the `min` of a quota that the head isn't under."""
    usage, namespace = cluster.ledger(Usage), job.key.partition("/")[0]
    quotas = set(usage.tree.charged_to(namespace)) - set(usage.tree.charged_to(head.namespace))
    with cluster.transaction():
        # A further pod that is only about to get its room makes no straddler of its job.
        for pod in list(cluster.ledger(Members).held(job.key).values()):
            if is_spare(cluster, pod):
                cluster.drop(pod.uid)
        charge = total(usage.charges.get(uid, {}) for uid in job.pods)
        return any(usage.is_within(each, charge) for each in quotas)


def _may_go(cluster: Cluster, job: Ending, others: list[Ending], given: AttemptOptions) -> bool:
    shields, pods = Shields(cluster), job.pods.values()
    if any(shields.cover(pod) or pod.uid in given.restraints.spared for pod in pods):
        return False
    before = [*given.restraints.in_flight, *(pod for each in others for pod in each.pods.values())]
    return affordable(cluster.catalog, pods, before)
