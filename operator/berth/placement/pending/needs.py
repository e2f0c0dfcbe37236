"""The seats that sleepers need, as columns, and how many of them the nodes have by sums alone."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from berth.api import names
from berth.placement.model import GpuAsk, Pod
from berth.placement.pending.sites import ANY_NUMBER, NOWHERE, Limits
from berth.placement.pending.slots import Slots, widen
from berth.placement.state.node_state import NodeState, card_charges
from berth.placement.state.node_table import LARGEST, Ints, Mask, NodeTable, Rows, clamp

_CELLS_AT_ONCE = 1 << 16


class Need(NamedTuple):
    """At least so many seats of one size."""

    requests: Mapping[str, int]
    card: GpuAsk | None
    site: int
    seats: int
    # How many pods would take such a seat; 0 where it stands for the sum of one resource.
    members: int


class Room(NamedTuple):
    """What some rows have for new work. Nothing is negative."""

    # By row and resource, and by row and card.
    free: Ints
    size: Ints
    memory: Ints
    percent: Ints
    # False where cards are only counted.
    by_card: Mask

    def take(self, rows: Rows | slice) -> "Room":
        return Room(
            self.free[rows], self.size[rows], self.memory[rows], self.percent[rows], self.by_card[rows]
        )

    def put(self, rows: Rows, room: "Room") -> None:
        for column, values in zip(self, room, strict=True):
            column[rows] = values


class Needs:
    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        offered = {name for state in nodes if state.node for name in state.node.allocatable}
        # The last column is for what no node has.
        self.columns = {name: at for at, name in enumerate(sorted(offered))}
        self._slots = Slots()
        self.requests: Ints = np.zeros((len(offered) + 1, 0), np.int64)
        # A sleeper can use a resource only in multiples of this.
        self.grain: Ints = self.requests.copy()
        # How many cards; and of each its memory, or else that part of it, and its percent.
        self._card: Ints = np.zeros((4, 0), np.int64)
        self.sleeper: Rows = np.zeros(0, np.intp)
        self.site: Rows = np.zeros(0, np.intp)
        self.seats: Ints = np.zeros(0, np.int64)
        self.members: Ints = np.zeros(0, np.int64)

    @property
    def size(self) -> int:
        return self._slots.size

    @property
    def takes_cards(self) -> Mask:
        takes: Mask = self._card[0] > 0
        return takes

    def add(self, sleeper: int, need: Need, grain: Mapping[str, int]) -> int:
        slot = self._slots.take()
        if slot >= len(self.site):
            widen(self, self.size, "requests", "grain", "_card", "sleeper", "site", "seats", "members")
        self.requests[:, slot], self.grain[:, slot] = self._line(need.requests, 0), self._line(grain, 1)
        if ask := need.card:
            percent = 100 if ask.whole else ask.percent
            self._card[:, slot] = clamp(ask.cards), clamp(ask.memory_mib), ask.part, percent
        else:
            self._card[:, slot] = 0
        self.sleeper[slot], self.site[slot] = sleeper, need.site
        self.seats[slot], self.members[slot] = need.seats, need.members
        return slot

    def remove(self, slot: int) -> None:
        self.site[slot], self.seats[slot], self.members[slot] = NOWHERE, 0, 0
        self._slots.give_back(slot)

    def free_room(self, rows: Rows) -> Room:
        nodes = self._nodes
        nodes.refresh()
        free = np.zeros((len(rows), len(self.requests)), np.int64)
        for name, at in self.columns.items():
            free[:, at] = nodes.free(name, rows)
        closed = nodes.gpu_problem[rows]
        memory = nodes.card_memory[rows] * ~closed[:, None]
        by_card = nodes.managed[rows] | closed
        return Room(np.maximum(0, free), nodes.card_size[rows], memory, nodes.card_percent[rows], by_card)

    def room_without(self, rows: Rows, may_go: Callable[[Pod], bool]) -> Room:
        """At most what the rows would have free if all those pods left."""
        room = self.free_room(rows)
        for at, row in enumerate(rows.tolist()):
            if self._nodes.present[row]:
                state = self._nodes.at(row)
                staying = [pod for pod in state.pods.values() if not may_go(pod)]
                if len(staying) < len(state.pods):
                    self._leave_only(staying, state, room, at)
        return room

    def might_fit(self, *rooms: Room, among: Mask) -> Rows:
        """A quick sieve: the needs that ask no more of anything than the best of these single rows has."""
        free = np.maximum.reduce([room.free[0] for room in rooms])
        among = among & (self.requests <= free[:, None]).all(axis=0)
        if all(room.by_card[0] for room in rooms):
            among &= self._card[1] <= max(room.memory[0].max() for room in rooms)
            among &= self._card[3] <= max(room.percent[0].max() for room in rooms)
        return np.flatnonzero(among)

    def copies(self, needs: Rows, room: Room, limits: Limits) -> Ints:
        """By need and row, at most how many seats, but no more than are of use."""
        copies = np.where(limits == ANY_NUMBER, LARGEST, limits.astype(np.int64))
        np.minimum(copies, np.maximum(self.seats[needs], self.members[needs])[:, None], out=copies)
        requests = self.requests[:, needs]
        for at in np.flatnonzero(requests.any(axis=1)).tolist():
            asked = requests[at][:, None]
            np.minimum(copies, room.free[:, at] // np.maximum(1, asked), out=copies, where=asked > 0)
        some, rows = np.nonzero((copies > 0) & room.by_card & (self._card[0, needs] > 0)[:, None])
        if len(some):
            cards, memory, part, percent = self._card[:, needs[some], None]
            memory = np.where(memory > 0, memory, np.maximum(1, room.size[rows] * part // 100))
            each = room.memory[rows] // memory
            np.minimum(each, room.percent[rows] // np.maximum(1, percent), out=each, where=percent > 0)
            on_cards = each.sum(axis=1) // cards[:, 0] * ((each > 0).sum(axis=1) >= cards[:, 0])
            copies[some, rows] = np.minimum(copies[some, rows], on_cards)
        return copies

    def totals(self, needs: Rows, room: Room, limits: Limits, rows: Rows) -> Ints:
        """`copies`, summed over these rows of a room and limits that cover all."""
        totals = np.zeros(len(needs), np.int64)
        if len(needs):
            rows = rows[(room.free[rows] >= self.requests[:, needs].min(axis=1)).all(axis=1)]
        if len(needs) and len(rows):
            room, at_once = room.take(rows), max(1, _CELLS_AT_ONCE // len(rows))
            for first in range(0, len(needs), at_once):
                some = needs[first : first + at_once]
                copies = self.copies(some, room, limits[np.ix_(self.site[some], rows)])
                totals[first : first + at_once] = copies.sum(axis=1)
        return totals

    def knows(self, resources: Iterable[str]) -> bool:
        return all(name in self.columns for name in resources)

    def _line(self, amounts: Mapping[str, int], least: int) -> list[int]:
        line = [least] * len(self.requests)
        for name, amount in amounts.items():
            at = self.columns.get(name, -1)
            line[at] = max(line[at], clamp(amount))
        return line

    def _leave_only(self, staying: Sequence[Pod], state: NodeState, room: Room, at: int) -> None:
        assert state.node is not None
        free = dict(state.node.allocatable)
        cards = {card.uuid: [card.memory_mib, 100] for card in state.node.cards}
        for pod in staying:
            for name, amount in pod.shape.requests.items():
                if name in free:
                    free[name] -= amount
            for uuid, (memory, percent) in card_charges(pod).items():
                if left := cards.get(uuid):
                    left[0] -= memory
                    left[1] -= percent
        room.free[at] = self._line(free, 0)
        room.by_card[at] = state.node.inventory is not None
        for position, (memory, percent) in enumerate(cards.values()):
            room.memory[at, position], room.percent[at, position] = max(0, memory), max(0, percent)


def on_cards(pod: Pod) -> bool:
    """For a placed pod."""
    requests = pod.shape.requests
    return bool(
        pod.shape.gpus or names.GPU_SHARE in requests or (pod.allocation and pod.allocation.containers)
    )
