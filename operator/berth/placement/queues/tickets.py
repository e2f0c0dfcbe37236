"""Turning a queued PodGroup into a ticket, or into the reason why it can't have one."""

from collections.abc import Collection, Hashable
from dataclasses import replace

from berth.api import names
from berth.placement.gangs.groups import (
    ANY_ROLE,
    Group,
    Members,
    has_overrun,
    needs_of,
    progress_of,
    waiting_for_stuck_pod,
)
from berth.placement.model import Pod
from berth.placement.model.constraints import PodAffinity
from berth.placement.model.queues import Queue
from berth.placement.model.workloads import PriorityClass, QuotaFull, Workload
from berth.placement.queues.limits import beyond_limit, held_at_limit, last_stop
from berth.placement.queues.ticket import Ticket
from berth.placement.quotas.forfeits import replaces_idle
from berth.placement.rejections import Reason, Rejection
from berth.placement.reservations.runtimes import declared_runtime, stated_runtime
from berth.placement.rooms.pod_sets import no_such_class, sets_of_waiting
from berth.placement.rooms.stages import in_sequence
from berth.placement.state.catalog import Catalog
from berth.placement.state.cluster import Cluster
from berth.placement.tiers.policies import policy_of

_NAMING_THE_JOB = (names.POD_GROUP, "job-name", "jobset-name", "controller-uid")
_FEW_PODS = 32


def issue_ticket(
    cluster: Cluster, group: Group, waiting: Collection[Pod], arrival: int, now: float
) -> Ticket | Rejection:
    """`waiting` has the group's own pods, which stand for the job where there is none."""
    refusal = _refusal(cluster, group, group.key.partition("/")[0], now)
    return refusal or draft_ticket(cluster, group, waiting, arrival)


def draft_ticket(
    cluster: Cluster, group: Group, waiting: Collection[Pod], arrival: int
) -> Ticket | Rejection:
    """What the gang asks, whether or not it may stand in a line now."""
    catalog, namespace = cluster.catalog, group.key.partition("/")[0]
    many = len(waiting) > _FEW_PODS and not (group.job or group.replica or group.announced)
    if many and len(waiting) < (needed := needs_of(cluster, group).total()):
        # Its pods are read once all are there, and not again as each arrives.
        return _incomplete(needed)
    declared = group.runtime or max(filter(None, map(declared_runtime, waiting)), default=None)
    if group.queue and (refusal := beyond_limit(catalog.all(Queue)[group.queue], declared)):
        return refusal
    if group.replica and not waiting:
        return Rejection(Reason.GANG, "it waits for its first pod to be created")
    pod_sets = sets_of_waiting(cluster, group, waiting)
    if isinstance(pod_sets, Rejection):
        return pod_sets
    # A plain group whose successes make up its minimum has its further pods released one by one.
    stages = in_sequence(group, pod_sets, needs_of(cluster, group) or {ANY_ROLE: 1})
    priority = min((pod_set.pod.priority for pod_set in pod_sets), default=0)
    if group.priority_class:
        if (named := catalog.get(PriorityClass, group.priority_class)) is None:
            return no_such_class(group.priority_class)
        if named.is_open_to(stages[0].demand):
            priority = named.value
    stated = (stated_runtime(catalog, pod) for pod in (*waiting, *(each.pod for each in pod_sets)))
    runtime = max(filter(None, stated), default=group.runtime)
    runtime = None if has_overrun(catalog, group.key) else runtime
    created = min((pod_set.pod.created for pod_set in pod_sets), default=group.created)
    created = max(created, last_stop(catalog, group.key))
    workload = catalog.get(Workload, group.key)
    arrival = (workload and workload.serial) or arrival
    ticket = Ticket(group, namespace, priority, runtime, created, arrival, stages)
    needs = stages[0].needs
    if sum(count for _, count in stages[0].demand) < needs.total():
        if group.job:
            return Rejection(
                Reason.INVALID, f"its minimum is {needs.total()} pods, and it creates fewer at once"
            )
        return _incomplete(needs.total())
    ticket = replace(ticket, replaces_idle=replaces_idle(catalog, ticket.demand[0][0]))
    return replace(ticket, signature=_signature(catalog, ticket))


def _incomplete(needed: int) -> Rejection:
    return Rejection(Reason.GANG, f"it needs {needed} pods, and waits for the rest to be created")


def _refusal(cluster: Cluster, group: Group, namespace: str, now: float) -> Rejection | None:
    queue, workload = cluster.catalog.get(Queue, group.queue), cluster.catalog.get(Workload, group.key)
    if problem := group.problem or (workload and workload.problem):
        return Rejection(Reason.QUOTA if isinstance(problem, QuotaFull) else Reason.INVALID, str(problem))
    if queue is None:
        return Rejection(Reason.NO_QUEUE, f"JobQueue {group.queue} doesn't exist")
    if queue.problem:
        return Rejection(Reason.NO_QUEUE, f"JobQueue {queue.name} is invalid: {queue.problem}")
    if queue.namespaces and namespace not in queue.namespaces:
        return Rejection(Reason.NO_QUEUE, f"JobQueue {queue.name} takes no jobs from namespace {namespace}")
    if group.job and workload is None:
        return Rejection(Reason.GANG, f"it waits for {group.job}")
    if held := held_at_limit(cluster.catalog, group):
        return held
    if workload and workload.on_hold:
        return Rejection(Reason.HELD, "its user has suspended it")
    if group.replica and group.replica.held_by:
        return Rejection(Reason.HELD, f"{group.replica.held_by} has the annotation {names.HOLD}")
    if workload and workload.awaits:
        return workload.awaits
    if cluster.ledger(Members).of(group.key):
        return Rejection(Reason.QUEUED, "it waits for the pods of its last run to go")
    if stuck := waiting_for_stuck_pod(cluster, group.key):
        return Rejection(Reason.QUEUED, stuck)
    if (until := progress_of(cluster.catalog, group.key).not_before) and now < until:
        history = progress_of(cluster.catalog, group.key).history
        last = f"it was {history[-1].message}" if history else "it was rolled back"
        return Rejection(Reason.BACK_OFF, f"{last}; it backs off so that others can start", retry_at=until)
    return None


def _telling_labels(pod: Pod) -> frozenset[tuple[str, str]]:
    """Without those that name the job, unless the pod's own constraints may read them."""
    plain = (
        not pod.shape.spread
        and pod.shape.affinity.pod_affinity == pod.shape.affinity.pod_anti_affinity == PodAffinity()
    )
    return frozenset(item for item in pod.labels.items() if not (plain and item[0].endswith(_NAMING_THE_JOB)))


def _signature(catalog: Catalog, ticket: Ticket) -> Hashable:
    sets = tuple(
        (
            each.pod.shape,
            min(each.count, stage.needs.total()),
            each.pod.priority,
            each.pod.volume_claims,
            each.pod.resource_claims,
            each.pod.disks,
            _telling_labels(each.pod),
            policy.key if (policy := policy_of(catalog, each.pod)) else None,
        )
        for stage in ticket.stages
        for each in stage.pod_sets
    )
    needs = tuple(frozenset((role, n) for (_, role), n in stage.needs.items()) for stage in ticket.stages)
    # A frozenset keeps its hash, and thousands of tickets are looked up by this after every change.
    group = ticket.group
    return frozenset(
        [(ticket.namespace, sets, needs, group.required_domains, group.same_model, ticket.replaces_idle)]
    )
