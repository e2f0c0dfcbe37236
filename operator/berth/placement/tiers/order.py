"""Taking a gang through its policy's tiers, in order."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from berth.placement.fit.pod import SeatFinder
from berth.placement.gangs.gang import Gang, fill
from berth.placement.gangs.groups import at_minimum, progress_of
from berth.placement.model import Pod
from berth.placement.model.queues import Queue
from berth.placement.preemption.options import AttemptOptions, NeedsEviction
from berth.placement.preemption.search import Plan, keep_nomination
from berth.placement.quotas.limits import gang_breach
from berth.placement.rejections import Change, Reason, Rejection
from berth.placement.state.cluster import Cluster
from berth.placement.state.node_table import Mask
from berth.placement.tiers.marks import own_labels
from berth.placement.tiers.occupancy import Occupancy
from berth.placement.tiers.policies import Policy, policies_in, policy_of
from berth.placement.tiers.refusals import combined
from berth.placement.tiers.trial import Trial, as_offered

_WAKES: frozenset[Hashable] = frozenset({Policy, Change.ROOM})


def attempt_in_tiers(
    finder: SeatFinder, gang: Gang, given: AttemptOptions
) -> list[Pod] | NeedsEviction | Rejection | None:
    """As `attempt`; None if no policy governs the gang."""
    descent = _descent(finder, gang, given)
    return descent.run() if isinstance(descent, _Descent) else descent


def promised_seats(
    finder: SeatFinder, gang: Gang, nominated: Mapping[str, str], tier: str | None = None
) -> Plan | None:
    """As `keep_nomination`, but within the gang's tiers if it has any, and in `tier` if that will do."""
    descent = _descent(finder, gang, AttemptOptions(0, nominated=nominated))
    if isinstance(descent, _Descent):
        plans = [plan for plan in descent.promises().values() if plan]
        return min(plans, key=lambda plan: tier not in _tiers_in(plan), default=None)
    return keep_nomination(finder, gang, nominated) if descent is None else None


def _tiers_in(plan: Plan) -> set[str]:
    return {pod.allocation.tier for pod in plan.seated if pod.allocation and pod.allocation.tier}


def nodes_open_to(finder: SeatFinder, pod: Pod) -> Mask:
    """As `SeatFinder.suitable`, but within the pod's tiers if it has any."""
    policy = policy_of(finder.cluster.catalog, pod)
    if policy is None:
        return finder.suitable(pod)
    nodes = finder.cluster.nodes
    nodes.refresh()
    open_to = np.zeros(nodes.size, np.bool_)
    for tier in policy.tiers:
        open_to |= finder.suitable(as_offered(finder, policy, tier, pod)) & tier.nodes(nodes)
    return open_to


def _descent(finder: SeatFinder, gang: Gang, given: AttemptOptions) -> "_Descent | Rejection | None":
    cluster = finder.cluster
    if not policies_in(cluster.catalog, gang.pods[0].namespace):
        return None
    home = _home(cluster, gang)
    policies = {policy.key: policy for pod in gang.pods if (policy := policy_of(cluster.catalog, pod))}
    if home:
        policies[home[0]] = cluster.catalog.all(Policy)[home[0]]
    if not policies:
        return None
    policy = next(iter(policies.values()))
    if problem := _problem(gang, list(policies.values())):
        return Rejection(Reason.INVALID, problem, wakes=_WAKES)
    if home is None:
        return _Descent(finder, gang, given, policy, range(len(policy.tiers)))
    preface = f"keeps it with the rest of its gang in tier {policy.tiers[home[1]].name}"
    return _Descent(finder, gang, given, policy, [home[1]], preface)


def signature_in_tiers(cluster: Cluster, pod: Pod) -> Hashable:
    """What the tiers read of a lone pod."""
    policy = policy_of(cluster.catalog, pod)
    if policy is None:
        return None
    waits = any(tier.wait for tier in policy.tiers)
    labelled = any(tier.labels for tier in policy.tiers)
    labels = frozenset(own_labels(pod).items()) if labelled else policy.cohort_of(pod)
    return policy.key, labels, waits and pod.created


def _home(cluster: Cluster, gang: Gang) -> tuple[str, int] | None:
    """Where the gang's other members are. A group with a minimum of 1, such as a sweep, is no gang."""
    occupancy = cluster.ledger(Occupancy)
    homes = (occupancy.home_of(key) for key, group in gang.groups.items() if group.min_member > 1)
    return next(filter(None, homes), None)


def _problem(gang: Gang, policies: Sequence[Policy]) -> str:
    policy = policies[0]
    if len(policies) > 1:
        first, second = sorted(each.name for each in policies)[:2]
        return f"a gang stays in one tier, and its members fall under ResourcePolicies {first} and {second}"
    if policy.problem:
        return f"ResourcePolicy {policy.name}: {policy.problem}"
    for pod in filter(policy.selects, gang.pods if policy.cohort_keys else ()):
        if missing := [key for key in policy.cohort_keys if key not in own_labels(pod)]:
            who = f"pod {pod.name}" if gang.groups else "the pod"
            return f"ResourcePolicy {policy.name}: spec.matchLabelKeys: {who} has no label {missing[0]}"
    return ""


class _Descent:
    def __init__(
        self,
        finder: SeatFinder,
        gang: Gang,
        given: AttemptOptions,
        policy: Policy,
        positions: Sequence[int],
        preface: str = "",
    ) -> None:
        self._finder = finder
        self._gang = gang
        self._given = given
        self._policy = policy
        self._positions = positions
        self._preface = preface
        breach = gang_breach(finder.cluster, gang)
        self._over_quota = breach.rejection() if breach else None
        self._trials: dict[int, Trial] = {}
        self._refusals: dict[str, Rejection] = {}

    def promises(self) -> dict[int, Plan | None]:
        return {
            at: self._trial(at).keep_promise(self._given) for at in self._positions if self._given.nominated
        }

    def run(self) -> list[Pod] | NeedsEviction | Rejection:
        promises = self.promises()
        # Victims are leaving for it already, so it neither waits for another tier nor evicts in one.
        promised = any(promises.values())
        eager = self._policy.preempts_before_next_tier
        deadline = self._waiting_since()
        for position in self._positions:
            trial = self._trial(position)
            result = trial.closed or self._over_quota or trial.place()
            if not isinstance(result, Rejection):
                return result
            self._refusals[trial.tier.name] = result
            if plan := promises.get(position) or (self._make_room(trial) if eager and not promised else None):
                return NeedsEviction(self._why(), plan)
            if result.reason is Reason.UNSCHEDULABLE and position != self._positions[-1] and not promised:
                deadline += trial.tier.wait
                if trial.tier.wait and self._given.now < deadline:
                    return self._waiting(trial, deadline)
        plan = None if eager else self._last_resort()
        return NeedsEviction(self._why(), plan) if plan else self._why()

    def _last_resort(self) -> Plan | None:
        plans = filter(None, (self._make_room(self._trial(at)) for at in self._positions))
        if self._over_quota is None:
            return next(plans, None)
        # No tier was tried, so a later one may have room as soon as the quota has.
        return min(plans, key=lambda plan: sum(len(each.pods) for each in plan.victims), default=None)

    def _trial(self, position: int) -> Trial:
        if position not in self._trials:
            self._trials[position] = Trial(self._finder, self._policy, position, self._gang)
        return self._trials[position]

    def _make_room(self, trial: Trial) -> Plan | None:
        plan = trial.make_room(self._refusals[trial.tier.name], self._given)
        if isinstance(plan, Plan):
            return plan
        self._refusals[trial.tier.name] = plan
        return None

    def _waiting_since(self) -> float:
        """Since the gang was complete. The API server keeps these times, so a restart changes nothing."""
        catalog = self._finder.cluster.catalog
        first_come = fill(self._gang.needs, sorted(self._gang.pods, key=lambda pod: pod.created))[0]
        since = max((pod.created for pod in first_come), default=0)
        for key, group in self._gang.groups.items():
            queue, progress = catalog.get(Queue, group.queue), progress_of(catalog, key)
            if queue is None or progress.admitted_at is None:
                continue
            if queue.needs_nodes and not at_minimum(self._finder.cluster, key):
                # It has served its wait in the queue.
                return -math.inf
            # Only from now on can an autoscaler see it.
            since = max(since, progress.admitted_at)
        return since

    def _waiting(self, trial: Trial, deadline: float) -> Rejection:
        preface = f"holds it up to {trial.tier.wait:.0f} s for a node in tier {trial.tier.name}"
        why = combined(self._policy, self._refusals, preface)
        # Nobody waits for a tier that others have filled to its limit.
        wakes = why.wakes | {(Occupancy, self._policy.key)}
        return replace(why, wakes=wakes, retry_at=min(deadline, why.retry_at or deadline))

    def _why(self) -> Rejection:
        why = combined(self._policy, self._refusals, self._preface)
        if self._over_quota is None:
            return why
        wakes = why.wakes | self._over_quota.wakes
        return replace(self._over_quota, note=why.note, wakes=wakes, retry_at=why.retry_at)
