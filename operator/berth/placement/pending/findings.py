"""What earlier attempts found, so that they aren't repeated. `Changes` says when each part is dropped."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from berth.placement.model import Shape
from berth.placement.rejections import Rejection


@dataclass
class Findings:
    # Lone pods that were turned down, by signature.
    pods: dict[Hashable, Rejection] = field(default_factory=dict)
    # Tickets that were turned down, by signature and the reservations that they would outlast.
    tickets: dict[tuple[Hashable, ...], Rejection] = field(default_factory=dict)
    # By key: the tickets that have had their chance to evict, and those of them that lack nodes.
    first_in_line: dict[str, Rejection] = field(default_factory=dict)
    short_of_room: dict[str, Rejection] = field(default_factory=dict)
    # The tickets whose reservation has been worked out.
    planned: set[str] = field(default_factory=set)
    # Why a ticket could not start even on an empty cluster, by signature.
    never: dict[Hashable, Rejection | None] = field(default_factory=dict)
    # At most how many pods of a shape fit.
    room: dict[Shape, int] = field(default_factory=dict)
    # When the next job that went ahead reaches its declared end.
    next_overrun: float = math.inf

    @property
    def are_dropped(self) -> bool:
        """Whether the queues know nothing that freed room could outdate."""
        return not (self.tickets or self.first_in_line or self.planned or self.room)

    def forget_trials(self, of_signature: Callable[[Hashable], bool]) -> None:
        for key in [key for key in self.tickets if of_signature(key[0])]:
            del self.tickets[key]

    def room_changed(self) -> None:
        """Drops what the queues have found, but for what no freed room could change."""
        self.tickets.clear()
        self.first_in_line.clear()
        self.planned.clear()
        self.room.clear()

    def forget_ticket(self, key: str) -> None:
        self.first_in_line.pop(key, None)
        self.short_of_room.pop(key, None)
        self.planned.discard(key)
