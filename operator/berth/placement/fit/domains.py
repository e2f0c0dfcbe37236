"""Keeping a gang close: in one domain of its required keys, and in few of its preferred keys and nodes."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np
from msgspec import structs

from berth.api import names
from berth.placement.fit.counting import amounts
from berth.placement.fit.pod import SeatFinder
from berth.placement.gangs.gang import Gang
from berth.placement.gangs.groups import Group, Members
from berth.placement.model import Pod, Shape
from berth.placement.rules.accelerators import SpareAccelerators
from berth.placement.rules.links import best_linked
from berth.placement.state.node_table import Floats, Ints, Mask, NodeTable, Rows


def _domain_codes(nodes: NodeTable, keys: tuple[str, ...]) -> Ints:
    """A code from 1 for each row's values of these labels, and 0 where one is missing."""
    category = nodes.category(
        ("domain", keys),
        lambda node: (
            tuple(node.labels[key] for key in keys) if all(key in node.labels for key in keys) else None
        ),
    )
    return np.where(nodes.present & (category.codes != category.code(None)), category.codes + 1, 0)


def domain_of(nodes: NodeTable, keys: tuple[str, ...], node: str) -> Mask:
    """The rows that share this node's values of these labels."""
    codes = _domain_codes(nodes, keys)
    same: Mask = codes == codes[nodes.states[node].row]
    return same


def in_one_clique(nodes: NodeTable, gang: Gang) -> Gang:
    """With the NVLink clique as a required domain of each group that has a ComputeDomain claim."""
    bound = {pod.group for pod in gang.pods if pod.shape.claims and _in_compute_domain(pod.shape)}
    if not bound or not _domain_codes(nodes, (names.CLIQUE,)).any():
        return gang
    groups = {
        key: structs.replace(group, required_domains=(*group.required_domains, names.CLIQUE))
        if key in bound and names.CLIQUE not in group.required_domains
        else group
        for key, group in gang.groups.items()
    }
    return replace(gang, groups=groups)


def _in_compute_domain(shape: Shape) -> bool:
    options = (option for ask in shape.claims for each in ask.spec.requests for option in each)
    return any(fnmatchcase(option.device_class, names.COMPUTE_DOMAIN_CHANNELS) for option in options)


class Closeness:
    """Steers one group's members through one attempt."""

    def __init__(self, finder: SeatFinder, group: Group, beside: Collection[int] = ()) -> None:
        self._finder = finder
        self._nodes = nodes = finder.cluster.nodes
        self.group = group
        members = finder.cluster.ledger(Members)
        placed = members.census(group.key).rows if members.of(group.key) else ()
        rows = np.concatenate([np.fromiter(each, np.intp, len(each)) for each in (placed, beside)])
        self._earlier = rows[nodes.present[rows]]
        # The row of each member that this attempt has seated.
        self._seated: list[int] = []
        self._on_row = np.zeros(nodes.size, np.int64)
        self._on_row[self._earlier] = 1
        # A shape's room on each row, with the table's clock at the time.
        self._room: tuple[Shape, int, Ints] | None = None
        self.required = _domain_codes(nodes, group.required_domains) if group.required_domains else None
        self._ruled_out: list[int] = [0]
        preferred = [_domain_codes(nodes, (key,)) for key in group.preferred_domains]
        # Widest first, whichever way round they were written.
        self.levels = sorted(preferred, key=lambda codes: len(np.unique(codes)))
        if self.required is not None:
            self.levels.insert(0, self.required)

    @property
    def has_members(self) -> bool:
        return bool(self._seated or len(self._earlier))

    @property
    def chosen(self) -> int:
        """The code of the required domain, if a seat of this attempt has settled it; else 0."""
        if self.required is None or len(self._earlier) or not self._seated:
            return 0
        return int(self.required[self._seated[0]])

    def take(self, row: int) -> bool:
        """Says whether it is the group's first seat there."""
        self._seated.append(row)
        self._on_row[row] += 1
        return bool(self._on_row[row] == 1)

    def give_back(self) -> None:
        self._on_row[self._seated.pop()] -= 1

    def note_full(self, pod: Pod, row: int) -> None:
        """If no other row has changed, that spares counting the room on all of them again."""
        if self._room and self._room[0] is pod.shape:
            _, clock, room = self._room
            if np.flatnonzero(self._nodes.changed_at > clock).tolist() == [row]:
                room[row] = 0
                self._room = pod.shape, self._nodes.clock, room

    def allowed(self) -> Mask | None:
        if self.required is None:
            return None
        if self.has_members:
            first = self._earlier[0] if len(self._earlier) else self._seated[0]
            home: Mask = (self.required == self.required[first]) & (self.required > 0)
            return home
        return ~np.isin(self.required, self._ruled_out)

    def extra_domains(self) -> list[int]:
        """For each level, how many domains the members are in, less one. An unlabelled node is its own."""
        taken = np.flatnonzero(self._on_row).tolist()
        spread = ({int(codes[row]) or -row - 1 for row in taken} for codes in self.levels)
        return [max(0, len(domains) - 1) for domains in spread]

    def rule_out(self, codes: Iterable[int]) -> None:
        """The gang doesn't fit in these required domains."""
        self._ruled_out += codes

    def rule_out_small_domains(self, pod: Pod, count: int, within: Mask) -> int:
        """Leave only required domains with room for so many like this pod. Returns the most that any has."""
        assert self.required is not None
        room = np.bincount(self.required, self._finder.room(pod) * within)
        self._ruled_out += np.flatnonzero(room < count).tolist()
        return int(room[1:].max(initial=0))

    def favour(self, pod: Pod, remaining: Callable[[], Mapping[Shape, int]], rows: Rows) -> Rows:
        """The rows to take next. `remaining` counts the members that are yet to be seated, with this one."""
        taken = self._on_row > 0
        want: _Want | None = None
        for level, codes in enumerate(self.levels):
            used = np.zeros(codes.max() + 1, np.bool_)
            used[codes[taken]] = True
            used[0] = False
            if (near := used[codes[rows]]).any():
                rows = rows[near]
            else:
                want = want or self._want(pod, remaining())
                inner = [*self.levels[level + 1 :], np.arange(1, self._nodes.size + 1)]
                rows = want.best_domains(codes, rows, inner)
        if (near := taken[rows]).any():
            return rows[np.flatnonzero(near)]
        want = want or self._want(pod, remaining())
        return want.best_linked(want.best_domains(None, want.sparing_accelerators(rows), ()))

    def _want(self, pod: Pod, remaining: Mapping[Shape, int]) -> "_Want":
        if self._room is None or self._room[:2] != (pod.shape, self._nodes.clock):
            self._room = pod.shape, self._nodes.clock, self._finder.room(pod)
        return _Want(self._finder, pod, remaining, self._room[2])


class _Want:
    """What the remaining members need, as far as sums can tell."""

    def __init__(self, finder: SeatFinder, first: Pod, remaining: Mapping[Shape, int], room: Ints) -> None:
        self._finder = finder
        self._nodes = finder.cluster.nodes
        self._shapes = remaining
        self._count = remaining[first.shape]
        self._room = room
        self._cluster, self._first = finder.cluster, first

    def sparing_accelerators(self, rows: Rows) -> Rows:
        """A gang that needs no accelerator takes more nodes rather than one that has them."""
        if any(shape.accelerators for shape in self._shapes):
            return rows
        spare = SpareAccelerators().score(self._cluster, self._first, rows)
        return rows[np.flatnonzero(spare == spare.max())]

    def best_linked(self, rows: Rows) -> Rows:
        if not self._nodes.any_links:
            return rows
        return best_linked(
            self._nodes, self._first.shape, min(self._count, int(self._room[rows].min())), rows
        )

    def best_domains(self, codes: Ints | None, rows: Rows, inner: Sequence[Ints]) -> Rows:
        """Those that hold all the rest in the fewest `inner` domains, tightest first; else the roomiest.

        Without `codes` each node is a domain.
        """
        if codes is not None and (labelled := codes[rows] > 0).any():
            rows = rows[labelled]
        room = _sums(codes, self._room, rows)
        enough = room >= self._count
        if not enough.any():
            return rows[np.flatnonzero(room == room.max())]
        if len(self._shapes) > 1 and (for_all := enough & self._holds_the_sum(codes, rows)).any():
            enough = for_all
        # Among single nodes the packing scores know better which is tightest.
        if codes is not None:
            for cost in (*(self._parts_needed(codes, parts)[codes[rows]] for parts in inner), room):
                enough &= cost == cost[enough].min()
        return rows[enough]

    def _parts_needed(self, codes: Ints, parts: Ints) -> Ints:
        """For each domain, how many of its parts hold all the rest. An unlabelled node is its own part."""
        parts = np.where(parts > 0, parts, parts.max() + 1 + np.arange(len(parts)))
        pairs, pair_of = np.unique(codes * (parts.max() + 1) + parts, return_inverse=True)
        domain, room = pairs // (parts.max() + 1), np.bincount(pair_of, self._room)
        room = room[np.lexsort((-room, domain))]
        before = np.cumsum(room) - room
        before -= before[np.searchsorted(domain, domain)]
        return np.bincount(domain[before < self._count], minlength=codes.max() + 1)

    def _holds_the_sum(self, codes: Ints | None, rows: Rows) -> Mask:
        total: Counter[str] = Counter()
        for shape, count in self._shapes.items():
            total.update({resource: amount * count for resource, amount in shape.requests.items()})
        suitable = self._finder.suitable(self._first)
        holds = np.ones(len(rows), np.bool_)
        for resource, amount in total.items():
            holds &= _sums(codes, amounts(self._nodes, resource) * suitable, rows) >= float(amount)
        return holds


def _sums(codes: Ints | None, values: Ints | Floats, rows: Rows) -> Ints | Floats:
    """For each of the rows, over its domain."""
    return values[rows] if codes is None else np.bincount(codes, values)[codes[rows]]
