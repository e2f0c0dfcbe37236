"""Choosing cards on one node."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, combinations, islice

from berth.api.allocation import ContainerAllocation, Grant
from berth.api.gpu_models import (
    BARRED,
    EXACT,
    card_and_profile,
    instance_name,
    is_instance,
    model_matches,
    model_selects,
    wanted_models,
)
from berth.placement.model import GpuAsk, GpuPolicy, Pod, Shape
from berth.placement.state.links import Cards, Links, Wish
from berth.placement.state.node_state import CardRoom, NodeState, card_charges

# Fitting several containers is bin packing; this bounds the card sets tried on one node.
_SEARCH_STEPS = 2000
# And this bounds the sets of well-linked cards that are tried for a pod with several shares.
_LINKED_SETS = 16

Grants = dict[str, tuple[Grant, ...]]
Containers = dict[str, ContainerAllocation]
# Lower is better.
Preference = tuple[float, ...]
# What the pod would waste on each card, by its index.
CardCosts = Mapping[int, float]


def model_allowed(models: Sequence[str], model: str) -> bool:
    """`!T4` bars a model. If the list only bars, all others are allowed."""
    if not models:
        return True
    if any(each.startswith(BARRED) and model_matches(each[1:], model) for each in models):
        return False
    wanted = wanted_models(models)
    return not wanted or any(model_selects(selector, model) for selector in wanted)


def instance_allowed(models: Sequence[str], card: str, profile: str, *, asked: bool = True) -> bool:
    """For a pod that has `asked` for MIG instances in another way, a card's model says whose they may be."""
    if model_allowed(models, name := instance_name(card, profile)):
        return True
    if any(each.startswith(BARRED) and model_matches(each[1:], name) for each in models):
        return False
    return (asked or models[0].startswith(EXACT)) and model_allowed(models, card)


def card_allowed(models: Sequence[str], card: str) -> bool:
    """Whether the card, or any instance of it, may be."""
    if model_allowed(models, card):
        return True
    cards = (card_and_profile(each)[0] for each in wanted_models(models) if is_instance(each))
    return any(not each or model_matches(each, card) for each in cards)


def choose_cards(
    state: NodeState,
    shape: Shape,
    avoid: Mapping[str, int] | None = None,
    only: Collection[int] | None = None,
    costs: CardCosts | None = None,
) -> Containers | None:
    """Cards for each container of the shape, or None if they don't fit.

    `avoid` counts, by UUID, pods whose cards should be taken last. `only` lists positions in the inventory.
    """
    assert state.node is not None
    rooms = state.cards() if only is None else [state.cards()[at] for at in only]
    if shape.models:
        rooms = [room for room in rooms if model_allowed(shape.models, room.card.model)]
    policy = shape.gpu_policy or state.node.gpu_policy or GpuPolicy.LEAST_FRAGMENTATION
    search = _Search(rooms, shape, policy, avoid or {}, costs or {})
    grants = search.run()
    if grants is None:
        return None
    if grants and (links := state.layout.links) and not links.uniform:
        grants = search.again_by_links(_Wiring(links, state.cards())) or grants
    return {container: ContainerAllocation(gpus=given) for container, given in grants.items()}


def cards_fit(rooms: Sequence[CardRoom], shape: Shape) -> bool:
    allowed = [room for room in rooms if model_allowed(shape.models, room.card.model)]
    return _Search(allowed, shape, GpuPolicy.LEAST_FRAGMENTATION, {}, {}).run() is not None


def grants_fit(state: NodeState, seated: Pod) -> bool:
    """Whether the pod's grants are just what it asks, on cards that it may use and that have the room."""
    shape, containers = seated.shape, seated.allocation.containers if seated.allocation else {}
    rooms = {room.card.uuid: room for room in state.cards() if model_allowed(shape.models, room.card.model)}
    if containers.keys() != {ask.container for ask in shape.gpus}:
        return False
    for ask in shape.gpus:
        grants = containers[ask.container].gpus
        possible = {Grant.on(room.card, *ask.on_card(room.card.memory_mib)) for room in rooms.values()}
        if len(grants) != ask.cards or not possible.issuperset(grants):
            return False
    return all(
        memory <= rooms[uuid].memory_mib and percent <= rooms[uuid].percent
        for uuid, (memory, percent) in card_charges(seated).items()
    )


def whole_cards_at_once(shape: Shape) -> int:
    whole = [ask for ask in shape.gpus if ask.whole]
    return max(sum(ask.cards for ask in whole if ask.container in phase) for phase in shape.phases)


def positions_of(state: NodeState, containers: Containers) -> Cards:
    uuids = {grant.uuid for held in containers.values() for grant in held.gpus}
    return tuple(at for at, room in enumerate(state.cards()) if room.card.uuid in uuids)


class _Wiring:
    """A node's links, in terms of rooms."""

    def __init__(self, links: Links, rooms: Sequence[CardRoom]) -> None:
        self._links = links
        self._position = {room.card.uuid: at for at, room in enumerate(rooms)}
        self._idle = tuple(at for at, room in enumerate(rooms) if room.idle)

    def ranked(
        self, rooms: Sequence[CardRoom], count: int, preferences: Sequence[Preference], whole: int = 0
    ) -> Iterator[tuple[CardRoom, ...]]:
        room_at = {self._position[room.card.uuid]: room for room in rooms}
        order = sorted(set(preferences))
        wish = Wish(count, tuple(room_at), self._idle, whole, tuple(map(order.index, preferences)))
        return (tuple(room_at[at] for at in cards) for cards in self._links.ranked(wish))


class _Search:
    """Depth first over the containers, each trying card sets in the policy's order."""

    def __init__(
        self,
        rooms: Sequence[CardRoom],
        shape: Shape,
        policy: GpuPolicy,
        avoid: Mapping[str, int],
        costs: CardCosts,
        wiring: _Wiring | None = None,
    ) -> None:
        self._rooms = rooms
        self._shape = shape
        self._wiring = wiring
        self._phases = shape.phases
        self._policy = policy
        self._avoid = avoid
        self._costs = costs
        self._steps = _SEARCH_STEPS
        self._grants: Grants = {}
        # Long-running containers first, so that init containers can reuse their cards; then largest first.
        self._asks = sorted(
            shape.gpus,
            key=lambda ask: (
                ask.container not in shape.phases[0],
                not ask.whole,
                -ask.memory_mib,
                -ask.memory_percent,
                -ask.percent,
            ),
        )

    def run(self, position: int = 0) -> Grants | None:
        if position == len(self._asks):
            return self._grants
        ask = self._asks[position]
        for chosen in self._card_sets(ask):
            self._steps -= 1
            self._grants[ask.container] = tuple(
                Grant.on(card, *ask.on_card(card.memory_mib))
                for card in sorted((room.card for room in chosen), key=lambda card: card.index)
            )
            if self.run(position + 1) is not None:
                return self._grants
            del self._grants[ask.container]
            if self._steps <= 0:
                break
        return None

    def again_by_links(self, wiring: _Wiring) -> Grants | None:
        """After `run`: the containers on as many cards as it took, but on the best-linked ones."""
        taken = self._cards_in_use()
        # A claim's pods were asked to avoid each other, and that comes before links.
        crowd = max(self._avoid.get(uuid, 0) for uuid in taken)
        pool = [
            room
            for room in self._rooms
            if self._avoid.get(room.card.uuid, 0) <= crowd and any(_fits(ask, room) for ask in self._asks)
        ]
        preferences = [self._preference(room) for room in pool]
        for rooms in islice(
            wiring.ranked(pool, len(taken), preferences, whole_cards_at_once(self._shape)), _LINKED_SETS
        ):
            search = _Search(list(rooms), self._shape, self._policy, self._avoid, self._costs, wiring)
            if grants := search.run():
                return grants
        return None

    def _card_sets(self, ask: GpuAsk) -> Iterator[tuple[CardRoom, ...]]:
        fitting = [room for room in self._rooms_for(ask) if room.memory_mib and _fits(ask, room)]
        if len(fitting) < ask.cards:
            return iter(())
        reusable = set() if ask.container in self._phases[0] else self._cards_in_use()
        fitting.sort(
            key=lambda room: (room.card.uuid not in reusable, *self._preference(room), room.card.index)
        )
        sets = islice(combinations(fitting, ask.cards), _SEARCH_STEPS)
        if self._wiring and 1 < ask.cards < len(fitting) and not reusable:
            linked = self._wiring.ranked(fitting, ask.cards, [self._preference(room) for room in fitting])
            return chain(islice(linked, 1), sets)
        return sets

    def _cards_in_use(self) -> set[str]:
        return {grant.uuid for grants in self._grants.values() for grant in grants}

    def _rooms_for(self, ask: GpuAsk) -> Sequence[CardRoom]:
        """What is left beside the containers that run at the same time as this one."""
        if not self._grants:
            return self._rooms
        phase = next(phase for phase in self._phases if ask.container in phase)
        beside = [grant for container in phase for grant in self._grants.get(container, ())]
        return [
            CardRoom(
                room.card,
                room.memory_mib - sum(grant.memory_mib for grant in beside if grant.uuid == room.card.uuid),
                room.percent - sum(grant.percent for grant in beside if grant.uuid == room.card.uuid),
            )
            for room in self._rooms
        ]

    def _preference(self, room: CardRoom) -> Preference:
        crowd = self._avoid.get(room.card.uuid, 0)
        if self._policy is GpuPolicy.SPREAD:
            return crowd, not room.idle, -room.memory_mib, -room.percent
        if self._policy is GpuPolicy.BINPACK:
            return crowd, room.memory_mib, room.percent
        # At equal cost an idle card is broken into last: it can still go to a pod that needs all of it.
        return crowd, self._costs.get(room.card.index, 0), room.idle, room.memory_mib, room.percent


def _fits(ask: GpuAsk, room: CardRoom) -> bool:
    memory, percent = ask.on_card(room.card.memory_mib)
    return memory <= room.memory_mib and percent <= room.percent
