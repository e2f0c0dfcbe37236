"""Dealing a gang's cards again, so that the members on each node get the best-linked set between them."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from msgspec import structs

from berth.placement.devices.gpus import model_allowed, positions_of, whole_cards_at_once
from berth.placement.fit.pod import SeatFinder
from berth.placement.gangs.groups import Members
from berth.placement.model import Pod
from berth.placement.state.links import Cards, Wish
from berth.placement.state.node_state import NodeState

# A set may not divide among members that have NUMA policies or models of their own.
_SETS_TRIED = 8


def redeal(finder: SeatFinder, seated: Sequence[Pod]) -> list[Pod]:
    """The same pods on the same nodes, changed on the cluster too. Members with shares keep their cards."""
    nodes = finder.cluster.nodes
    if not nodes.any_links:
        return list(seated)
    together: defaultdict[tuple[str, str], list[Pod]] = defaultdict(list)
    for pod in seated:
        if pod.group and pod.shape.gpus and not pod.shape.shares_cards:
            together[pod.node, pod.group].append(pod)
    again = {
        pod.uid: pod
        for (node, _), members in together.items()
        for pod in _redeal_on(finder, nodes.states[node], members)
    }
    return [again.get(pod.uid, pod) for pod in seated]


def _redeal_on(finder: SeatFinder, state: NodeState, members: Sequence[Pod]) -> Sequence[Pod]:
    links = state.layout.links
    if links is None or links.uniform:
        return members
    uids = {pod.uid for pod in members}
    mates = finder.cluster.ledger(Members).of(members[0].group)
    beside = _cards_of(state, [pod for uid, pod in state.pods.items() if uid in mates and uid not in uids])
    if len(members) == 1 and not beside:
        return members
    first = _cards_of(state, members)
    before = links.quality((*first, *beside))
    with finder.cluster.transaction() as trial:
        for pod in members:
            finder.cluster.drop(pod.uid)
        rooms = state.cards()
        idle = tuple(at for at, room in enumerate(rooms) if room.idle)
        pool = tuple(
            at for at in idle if any(model_allowed(pod.shape.models, rooms[at].card.model) for pod in members)
        )
        wish = Wish(sum(whole_cards_at_once(pod.shape) for pod in members), pool, idle, beside=beside)
        for cards in islice(links.ranked(wish), _SETS_TRIED):
            after = links.quality((*cards, *beside))
            # Pinned members were seated beside free cores, which is worth more than a tie in links.
            if after < before or (after == before and any(pod.shape.pinning for pod in members)):
                break
            if again := _deal(finder, members, cards):
                trial.commit()
                return again
    return members


def _deal(finder: SeatFinder, members: Sequence[Pod], cards: Cards) -> list[Pod] | None:
    with finder.cluster.transaction() as trial:
        again = []
        for pod in members:
            if (seat := finder.seat_among(pod, pod.node, cards)) is None:
                return None
            assert pod.allocation is not None
            allocation = structs.replace(pod.allocation, containers=seat.allocation.containers)
            again.append(structs.replace(pod, allocation=allocation))
            finder.cluster.put(again[-1])
        trial.commit()
        return again


def _cards_of(state: NodeState, pods: Sequence[Pod]) -> Cards:
    held = (pod.allocation.containers for pod in pods if pod.allocation and not pod.shape.shares_cards)
    return tuple(sorted({at for containers in held for at in positions_of(state, containers)}))
