"""What a set of victims costs, and at least what a node's will cost before any is tried."""

from collections.abc import Iterable, Sequence
from typing import Any

from berth.placement.gangs.groups import Members
from berth.placement.model import Pod, Shape
from berth.placement.preemption.victims import Bundle, Rank, Victims
from berth.placement.state.node_state import NodeState

# Lower is better. The last two entries are the victims' age.
Cost = tuple[Any, ...]


def cost_of(bundles: Sequence[Bundle]) -> Cost:
    return _cost([(each.rank, len(each.pods)) for each in bundles], any(each.straddles for each in bundles))


def but_for_share(cost: Cost) -> Cost:
    return cost[:2] + cost[3:]


def _cost(victims: Iterable[tuple[Rank, int]], straddles: bool) -> Cost:
    """Each rank comes with its number of pods."""
    if not (running := [each for each in victims if each[0].running]):
        return (False, 0, 0)
    ranks, pods = zip(*running, strict=True)
    _, shares, priorities, essential, starts, creations = zip(*ranks, strict=True)
    harm = max(shares), max(priorities), any(essential), sum(pods), sum(priorities)
    return True, straddles, *harm, max(starts), max(creations)


def least_cost(members: Members, victims: Victims, state: NodeState, shape: Shape) -> Cost:
    """Someone must go, and for whole cards so must all who are on enough of them."""

    def together(pods: Iterable[Pod]) -> Cost:
        units: dict[str, tuple[Rank, int]] = {}
        for pod in pods:
            rank, group = victims.rank(pod), pod.group
            if group and rank.essential:
                whole = rank, len(members.of(group)) + len(members.held(group))
                units[group] = min(whole, units.get(group, whole))
            else:
                units[pod.uid] = rank, 1
        return _cost(units.values(), straddles=False)

    if (short := state.cards_short_of(shape)) <= 0:
        return min((together([pod]) for pod in victims.among(state.pods.values())), default=together(()))
    on_card: dict[str, list[Pod]] = {}
    for pod in victims.among(filter(victims.cards_of, state.pods.values())):
        for uuid in victims.cards_of(pod):
            on_card.setdefault(uuid, []).append(pod)
    if short >= len(on_card):
        return together({pod.uid: pod for pods in on_card.values() for pod in pods}.values())
    return sorted(map(together, on_card.values()))[short - 1]
