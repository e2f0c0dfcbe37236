"""One attempt at one gang: its quota, then the nodes, tier by tier if it has a policy, then evictions."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial

from berth.placement.fit.counting import short_by_count
from berth.placement.fit.gang import place_gang
from berth.placement.fit.pod import SeatFinder
from berth.placement.fit.sketch import sketch
from berth.placement.fit.slices import cut
from berth.placement.gangs.gang import SLICE, Gang
from berth.placement.gangs.groups import at_minimum
from berth.placement.model import Pod
from berth.placement.preemption.idle import likeness_to_idle
from berth.placement.preemption.options import AttemptOptions, NeedsEviction
from berth.placement.preemption.search import Plan, keep_nomination, plan_evictions
from berth.placement.quotas.charges import charge_on, kinds_on, total, usable
from berth.placement.quotas.forfeits import replaces_idle
from berth.placement.quotas.limits import cheapest_members, gang_breach
from berth.placement.quotas.order import guaranteed_nodes, is_owed_when_spread, nodes_still_guaranteed
from berth.placement.quotas.tree import tree_of
from berth.placement.quotas.usage import Usage
from berth.placement.rejections import Rejection
from berth.placement.reservations.reservations import Reservations
from berth.placement.reservations.runtimes import declared_runtime
from berth.placement.rules.agents import awaited_agent
from berth.placement.state.cluster import Cluster
from berth.placement.tiers.occupancy import Occupancy
from berth.placement.tiers.order import attempt_in_tiers, promised_seats, signature_in_tiers
from berth.placement.tiers.policies import Policy, policies_in, policy_of

__all__ = [
    "AttemptOptions",
    "NeedsEviction",
    "attempt",
    "attempt_slice",
    "foresee",
    "promised_seats",
    "signature",
    "slices_of",
]

Result = list[Pod] | NeedsEviction | Rejection


def attempt(finder: SeatFinder, gang: Gang, given: AttemptOptions) -> Result:
    """Only a list of seated pods means that the cluster has changed."""
    reservations, tree = finder.cluster.ledger(Reservations), tree_of(finder.cluster.catalog)
    if not _guarantees_matter(finder.cluster):
        return _attempt(finder, gang, given)
    choices = _by_guarantee(finder.cluster, gang)
    if given.nominated:
        # It takes the room that it holds, wherever that is, and swaps no guaranteed room for borrowed.
        owed = [at for at, each in enumerate(choices) if each.guaranteed]
        stays_owed = owed and len(choices) > 1 and _holds_its_guarantee(finder.cluster, gang, given)
        choices.insert(0, choices.pop(owed[-1] if stays_owed else -1))
    # Free room anywhere comes before any eviction.
    rounds = [replace(given, evicts=False), given] if len(choices) > 1 and not given.nominated else [given]
    for options in rounds:
        refusals = []
        for narrowed in choices:
            with reservations.claimed(tree.leaf(gang.pods[0].namespace).name, guaranteed=narrowed.guaranteed):
                result = _attempt(finder, narrowed, options)
            if not isinstance(result, Rejection):
                return result
            refusals.append(result)
    return replace(
        refusals[0 if given.nominated else -1],
        note=next((why.note for why in refusals if why.note), ""),
        wakes=frozenset().union(*(why.wakes for why in refusals)),
        retry_at=min((why.retry_at for why in refusals if why.retry_at is not None), default=None),
    )


def slices_of(finder: SeatFinder, gang: Gang, *, has_seats: bool = False) -> Iterator[Gang] | None:
    """For a large gang that free room may hold, by counts. It is for `attempt` to say why it doesn't."""
    cluster = finder.cluster
    if gang.size <= SLICE or _has_tiers(cluster, gang):
        return None
    if has_seats:
        return cut(cluster.nodes, gang)
    if gang_breach(cluster, gang):
        return None
    choices = _by_guarantee(cluster, gang) if _guarantees_matter(cluster) else [gang]
    fitting = (each for each in choices if short_by_count(finder, each, each.within) is None)
    return next((cut(cluster.nodes, each) for each in fitting), None)


def foresee(finder: SeatFinder, gang: Gang) -> list[Pod] | None:
    """Nodes on which a large gang surely fits, found without seating it. None leaves that open."""
    cluster = finder.cluster
    if gang.size <= SLICE or _has_tiers(cluster, gang) or gang_breach(cluster, gang):
        return None
    return sketch(finder, gang)


def attempt_slice(finder: SeatFinder, part: Gang) -> list[Pod] | Rejection:
    quota = tree_of(finder.cluster.catalog).leaf(part.pods[0].namespace).name
    with finder.cluster.ledger(Reservations).claimed(quota, guaranteed=part.guaranteed):
        return place_gang(finder, part)


def _has_tiers(cluster: Cluster, gang: Gang) -> bool:
    """A tier is chosen for the whole gang, or by where its other members are."""
    if not policies_in(cluster.catalog, gang.pods[0].namespace):
        return False
    homes = map(cluster.ledger(Occupancy).home_of, gang.groups)
    return any(homes) or any(policy_of(cluster.catalog, pod) for pod in gang.pods)


def _guarantees_matter(cluster: Cluster) -> bool:
    """Whether work within its guarantee has other room open to it than a borrower."""
    tree = tree_of(cluster.catalog)
    return bool(tree.models or (tree.governed and cluster.ledger(Reservations).active))


def _by_guarantee(cluster: Cluster, gang: Gang) -> list[Gang]:
    """The gang kept to its team's own models, then to its guarantee, and then not at all."""
    demand = [(pod, 1) for pod in cheapest_members(cluster, gang)]
    if not demand or replaces_idle(cluster.catalog, demand[0][0]):
        return [gang]
    owed = guaranteed_nodes(cluster, demand)
    spread = owed is not True and is_owed_when_spread(cluster, demand)
    # A gang that is larger than the guarantee still starts where the first of it is covered.
    own = guaranteed_nodes(cluster, demand if owed is not False or spread else demand[:1], own_models=True)
    choices = [] if isinstance(own, bool) else [replace(gang, within=own, guaranteed=owed is not False)]
    if not isinstance(owed, bool) and (isinstance(own, bool) or (own != owed).any()):
        choices.append(replace(gang, within=owed, guaranteed=True))
    if spread:
        choices.append(replace(gang, next_within=partial(nodes_still_guaranteed, cluster), guaranteed=True))
    return [*choices, replace(gang, guaranteed=owed is True)]


def _holds_its_guarantee(cluster: Cluster, gang: Gang, given: AttemptOptions) -> bool:
    usage, states = cluster.ledger(Usage), cluster.nodes.states
    held = ((pod, states.get(given.nominated.get(pod.uid, ""))) for pod in gang.pods)
    charge = total(
        charge_on(usage.tree, pod.shape, (usable(pod.shape, kinds_on(state.node)) or kinds_on(state.node))[0])
        for pod, state in held
        if state and state.node
    )
    return usage.is_owed(usage.tree.leaf(gang.pods[0].namespace).name, charge)


def _attempt(finder: SeatFinder, gang: Gang, given: AttemptOptions) -> Result:
    result = attempt_in_tiers(finder, gang, given)
    if result is None:
        result = _attempt_anywhere(finder, gang, given)
    if isinstance(result, NeedsEviction) and result.plan.victims:
        # Nobody is evicted for a start that may never come.
        result = awaited_agent(finder.cluster, result.plan.seated) or result
    # A new or edited policy may open nodes to any pod that waits.
    return replace(result, wakes=result.wakes | {Policy}) if isinstance(result, Rejection) else result


def _attempt_anywhere(finder: SeatFinder, gang: Gang, given: AttemptOptions) -> Result:
    breach = gang_breach(finder.cluster, gang)
    result = breach.rejection() if breach else place_gang(finder, gang)
    if not isinstance(result, Rejection) or not result.evictions_may_help:
        return result
    plan: Plan | Rejection | None = keep_nomination(finder, gang, given.nominated)
    if plan is None and given.evicts and all(pod.preempts for pod in gang.pods):
        plan = plan_evictions(finder, gang, result, given.now, given.restraints)
    return NeedsEviction(result, plan) if isinstance(plan, Plan) else plan or result


def signature(finder: SeatFinder, gang: Gang) -> Hashable | None:
    """Equal for gangs that `attempt` would turn down alike, so that one answer serves them all."""
    pod = gang.pods[0]
    if gang.shunned or pod.nominated_node:
        return None
    # Of a group's pods only those beyond its minimum, as in a sweep, take their turns alone.
    if gang.groups and (len(gang.pods) > 1 or not at_minimum(finder.cluster, pod.group)):
        return None
    in_group = (pod.group, pod.role, declared_runtime(pod)) if gang.groups else None
    in_tiers = signature_in_tiers(finder.cluster, pod)
    as_to_idle = likeness_to_idle(finder.cluster.catalog, pod)
    return finder.signature(pod), pod.namespace, pod.priority, pod.preempts, in_tiers, as_to_idle, in_group
