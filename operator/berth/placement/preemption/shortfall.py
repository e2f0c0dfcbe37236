"""What a node lacks for a pod, going by sums, as one victim after another is counted in."""

from collections.abc import Callable

from berth.placement.model import Pod, Shape
from berth.placement.preemption.victims import CardCharges
from berth.placement.state.node_state import NodeState


class Shortfall:
    __slots__ = ("_amounts", "_cards", "_cards_of", "_lacks", "_on_cards", "_state")

    def __init__(self, state: NodeState, shape: Shape, cards_of: Callable[[Pod], CardCharges]) -> None:
        self._cards_of = cards_of
        self._state = state
        amounts = {
            resource: short
            for resource, n in shape.requests.items()
            if (short := n - state.free(resource)) > 0
        }
        # Shares ask for no card by count, and each of them keeps a card from being whole.
        self._lacks = amounts, state.cards_short_of(shape)
        self.anew()

    def anew(self) -> "Shortfall":
        """Forgets the victims so far."""
        self._amounts, self._cards = self._lacks[0].copy(), self._lacks[1]
        self._on_cards: dict[str, int] = {}
        return self

    def is_met_with(self, victim: Pod) -> bool:
        amounts, requests = self._amounts, victim.shape.requests
        for resource in amounts.keys() & requests.keys():
            amounts[resource] -= requests[resource]
            if amounts[resource] <= 0:
                del amounts[resource]
        for uuid, (memory, _) in self._cards_of(victim).items() if self._cards > 0 else ():
            left = self._on_cards[uuid] = (
                self._on_cards.get(uuid, self._state.card_memory.get(uuid, 0)) - memory
            )
            self._cards -= left <= 0
        return not amounts and self._cards <= 0
