"""What the waiting jobs ask of a node, as arrays, so that all of them are held against its room at once."""

from collections.abc import Mapping, Sequence

import numpy as np

from berth.placement.model import Pod
from berth.placement.queues.ticket import Ticket
from berth.placement.state.node_table import Floats, Mask, NodeTable, Rows

# Arrays of more cells than this are not made, and the answer is then "perhaps".
_MOST_CELLS = 1 << 20


class Asks:
    """A row for each kind of pod of each ticket. By sums alone, so only a "no" is final.

    Amounts are floats, which don't overflow, and are exact for any node that exists.
    """

    def __init__(self, tickets: Sequence[Ticket]) -> None:
        self.tickets = tickets
        kinds = [(at, *kind) for at, ticket in enumerate(tickets) for kind in ticket.kinds]
        self.pods: list[Pod] = [pod for _, pod, _, _ in kinds]
        asked = [pod.shape.requests for pod in self.pods]
        self.resources = sorted(set().union(*asked))
        self._amounts: Floats = np.array(
            [[each.get(resource, 0) for each in asked] for resource in self.resources], np.float64
        ).T.reshape(len(asked), len(self.resources))
        self._ticket_of = np.array([at for at, _, _, _ in kinds], np.intp)
        self._most = np.array([most for _, _, most, _ in kinds], np.float64)
        self._least = np.array([least for _, _, _, least in kinds], np.float64)
        self._pinned = np.array([pod.shape.pinning is not None for pod in self.pods], np.bool_)

    def vector(self, *parts: Mapping[str, int]) -> Floats:
        """Their sum."""
        return np.array([sum([part.get(each, 0) for part in parts]) for each in self.resources], np.float64)

    def rows_within(self, room: Floats, among: Mask | None = None) -> Rows:
        """The kinds of which one pod fits in that room."""
        fits = (self._amounts <= np.maximum(room, 0)).all(axis=1)
        return np.flatnonzero(fits if among is None else fits & among[self._ticket_of])

    def gaining(self, rows: Rows, lowest: Floats, highest: Floats, freed: Floats) -> Rows:
        """Those of which a node may take more, now that `freed` has come back to it.

        Each line of `lowest` and `highest` bounds what the node has free in one state that it could be in.
        """
        if not len(rows) or len(rows) * lowest.size > _MOST_CELLS:
            return rows
        amounts = self._amounts[rows]
        copies = np.minimum(_copies(highest, amounts), self._most[rows])
        needed = copies[:, :, None] * amounts
        if len(self.pods) > len(self.tickets):
            # Unlike members may share the node in any mix.
            tickets = np.unique(self._ticket_of[rows], return_inverse=True)[1]
            together = np.zeros((tickets[-1] + 1, *lowest.shape))
            np.add.at(together, tickets, needed.swapaxes(0, 1))
            needed = together[tickets].swapaxes(0, 1)
        was_short = ((lowest - freed)[:, None, :] < needed) & (needed > 0) & (freed > 0)
        gains: Rows = rows[((was_short.any(axis=2) | self._pinned[rows]) & (copies > 0)).any(axis=0)]
        return gains

    def tickets_of(self, rows: Rows) -> Mask:
        mask = np.zeros(len(self.tickets), np.bool_)
        mask[self._ticket_of[rows]] = True
        return mask

    def with_room(self, among: Mask, nodes: NodeTable) -> Mask:
        """Those tickets for each of whose kinds the whole cluster has enough free."""
        rows = np.flatnonzero(among[self._ticket_of] & (self._least > 0))
        if not len(rows):
            return among
        nodes.refresh()
        present, amounts = nodes.rows(), self._amounts[rows]
        free = np.array([nodes.free(each, present) for each in self.resources], np.float64).T
        free = free[(np.maximum(free, 0) >= amounts.min(axis=0)).all(axis=1)]
        enough = (amounts.T * self._least[rows]).max(axis=1)
        free, nodes_alike = np.unique(np.minimum(free, enough), axis=0, return_counts=True)
        if len(rows) * free.size > _MOST_CELLS:
            return among
        room = (np.minimum(_copies(free, amounts), self._least[rows]) * nodes_alike[:, None]).sum(axis=0)
        return among & ~self.tickets_of(rows[room < self._least[rows]])


def _copies(rooms: Floats, amounts: Floats) -> Floats:
    """For each room, how many pods of each kind it takes."""
    copies = np.full((len(rooms), len(amounts)), np.inf)
    for room, amount in zip(np.maximum(rooms, 0).T, amounts.T, strict=True):
        with np.errstate(divide="ignore", invalid="ignore"):
            np.fmin(copies, np.floor(room[:, None] / amount), out=copies)
    return copies
