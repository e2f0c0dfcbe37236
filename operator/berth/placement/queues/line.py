"""One queue's waiting tickets in their order, and its released jobs."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Container, Hashable, Iterator
from itertools import chain
from typing import Any

from berth.placement.model.queues import Order
from berth.placement.queues.past_use import PastUse
from berth.placement.queues.ticket import Ticket
from berth.placement.quotas.borrowing import PastBorrowing
from berth.placement.state.node_table import NodeTable


class Line:
    def __init__(self, borrowing: PastBorrowing) -> None:
        self._borrowing = borrowing
        self._order = Order.PRIORITY
        # Thousands of jobs have few signatures, and one that has no room is passed over whole.
        self._by_signature: dict[Hashable, list[Ticket]] = {}
        # Those lists, in the order of their first tickets. FairShare has such a row for each namespace.
        self._rows: dict[str, list[list[Ticket]]] = {}
        # Every waiting job, also those that have no ticket.
        self.waiting: set[str] = set()
        self.released: set[str] = set()
        # With what each was released. A restart forgets it.
        self.last_ticket: dict[str, Ticket] = {}
        self.past_use = PastUse(borrowing.settings.half_life)

    def __bool__(self) -> bool:
        return bool(self._by_signature)

    def copy(self, borrowing: PastBorrowing) -> "Line":
        twin = Line(borrowing)
        twin._order, twin.past_use = self._order, self.past_use.copy()
        twin._by_signature = {key: list(tickets) for key, tickets in self._by_signature.items()}
        twin._rows = {
            name: [twin._by_signature[each[0].signature] for each in row] for name, row in self._rows.items()
        }
        twin.waiting, twin.released = set(self.waiting), set(self.released)
        twin.last_ticket = dict(self.last_ticket)
        return twin

    def set_order(self, order: Order) -> None:
        self._order, self._rows = order, {}
        for tickets in self._by_signature.values():
            tickets.sort(key=self._place)
            self._enter(tickets)

    def add(self, ticket: Ticket) -> None:
        if tickets := self._by_signature.setdefault(ticket.signature, []):
            self._withdraw(tickets)
        insort(tickets, ticket, key=self._place)
        self._enter(tickets)

    def remove(self, ticket: Ticket) -> None:
        tickets = self._by_signature[ticket.signature]
        self._withdraw(tickets)
        del tickets[bisect_left(tickets, self._place(ticket), key=self._place)]
        if tickets:
            self._enter(tickets)
        else:
            del self._by_signature[ticket.signature]

    def _enter(self, tickets: list[Ticket]) -> None:
        insort(self._rows.setdefault(self._row_of(tickets[0]), []), tickets, key=self._first_place)

    def _withdraw(self, tickets: list[Ticket]) -> None:
        row = self._rows[name := self._row_of(tickets[0])]
        del row[bisect_left(row, self._first_place(tickets), key=self._first_place)]
        if not row:
            del self._rows[name]

    def _row_of(self, ticket: Ticket) -> str:
        return ticket.namespace if self._order is Order.FAIR_SHARE else ""

    def _first_place(self, tickets: list[Ticket]) -> tuple[Any, ...]:
        return self._place(tickets[0])

    def firsts(self) -> Iterator[Ticket]:
        """One of each signature."""
        return (tickets[0] for tickets in self._by_signature.values())

    def tickets(self) -> Iterator[Ticket]:
        return chain.from_iterable(self._by_signature.values())

    def in_order(self, nodes: NodeTable, now: float, passed: Container[Hashable] = ()) -> Iterator[Ticket]:
        """A signature ends when the reader adds it to `passed`. The line must not change meanwhile."""
        # The rest of a row follows its first signature's first ticket, and the rest of a signature its own.
        heap: list[tuple[Any, ...]] = []
        for name, row in self._rows.items():
            share = (self._borrowing.shares_of(name), self.past_use.share(name, nodes, now)) if name else 0
            rest = iter(row)
            heap.append((share, self._first_place(tickets := next(rest)), tickets, 0, rest))
        heapq.heapify(heap)
        while heap:
            share, _, tickets, at, rest = heapq.heappop(heap)
            yield tickets[at]
            if at + 1 < len(tickets) and tickets[at].signature not in passed:
                heapq.heappush(heap, (share, self._place(tickets[at + 1]), tickets, at + 1, rest))
            if at == 0 and (following := next(rest, None)):
                heapq.heappush(heap, (share, self._place(following[0]), following, 0, rest))

    def would_stand_before(self, released: str, ticket: Ticket) -> bool:
        """Whether that job, if it were queued again, would be ahead of this one."""
        other = self.last_ticket.get(released)
        comparable = other and (self._order is not Order.FAIR_SHARE or other.namespace == ticket.namespace)
        return bool(other and comparable and self._place(other) < self._place(ticket))

    def _place(self, ticket: Ticket) -> tuple[Any, ...]:
        return (
            0 if self._order is Order.FIFO else -ticket.priority,
            ticket.created,
            ticket.arrival,
            ticket.key,
        )
