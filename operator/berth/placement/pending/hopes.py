"""An index of sleepers by what they lack, which says who could use what has changed.

A sleeper has hope if sums don't rule it out: its quota, and the seats on the nodes that it may use, either in
free room or without the pods that it might evict. It was turned down once, so hope alone doesn't wake it.
That also takes a change which it could use.
"""

from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from berth.api import names
from berth.placement.fit.domains import domain_of
from berth.placement.fit.pod import SeatFinder
from berth.placement.gangs.gang import Gang
from berth.placement.model import Pod
from berth.placement.pending.first_in_turn import FirstInTurn
from berth.placement.pending.lack import has_exact_charge, lack_of
from berth.placement.pending.lanes import Unit
from berth.placement.pending.levels import Gain, Level
from berth.placement.pending.needs import Needs, Room, on_cards
from berth.placement.pending.news import News, NodeNews
from berth.placement.pending.sites import BY_SUMS, Sites
from berth.placement.pending.slots import Slots, widen
from berth.placement.pending.standings import Standings
from berth.placement.preemption.budgets import Budget
from berth.placement.preemption.idle import Idle
from berth.placement.quotas.charges import card_kinds
from berth.placement.quotas.limits import cheapest_members, least_total
from berth.placement.quotas.tree import tree_of
from berth.placement.rejections import Change, Reason, Rejection
from berth.placement.reservations.reservations import Reservation, Reservations
from berth.placement.state.node_table import LARGEST, Ints, Mask

# Sleepers whose seats have yet to be counted are taken so many at a time, so that no event finds thousands.
_BATCH = 64
# Priorities with a level of their own. Others share a higher one's, which only errs towards hope.
_MOST_THRESHOLDS = 6
_FEW_ROWS = 32
_FOR_ROOM = (Reason.UNSCHEDULABLE, Reason.QUOTA, Reason.RESERVED)
# These wake the sleepers whose rights may have grown. An arrival does so only where there are no quotas.
_FOR_RIGHTS = frozenset({Change.ROOM, Change.VICTIMS, Reservation})
_FLAGS = (
    "_alive", "_evicts", "_takes_cards", "_vague", "_loose", "_over_limit", "_was_within", "_could_evict",
    "_gained", "_due", "_may_evict", "_soon", "_later", "_awake", "_put_off", "_behind_head", "_may_pass",
)  # fmt: skip


class Outdated(Exception):
    """The index no longer has the cluster's form, and its sleepers must all be tried again."""


class Stir(NamedTuple):
    """Sleepers' slots."""

    # To be tried in their turn, and when nobody else has one.
    soon: list[int]
    later: list[int]
    # They were woken, and what woke them is gone.
    back_to_sleep: list[int]


def can_be_indexed(finder: SeatFinder) -> bool:
    return BY_SUMS.issubset(map(type, finder.rules.filters))


class Hopes:
    _alive: Mask
    _evicts: Mask
    _takes_cards: Mask
    # Any freed room may help it; any freed quota may.
    _vague: Mask
    _loose: Mask
    # A reservation binds it; and since its last try, one may have come to leave it more.
    _behind_head: Mask
    _may_pass: Mask
    # It was told that a `max` is in its way.
    _over_limit: Mask
    # As of the last look.
    _was_within: Mask
    _could_evict: Mask
    # Why it should be tried: free room has grown, something else has changed, or that may give it victims.
    _gained: Mask
    _due: Mask
    _may_evict: Mask
    # It is to be tried though it has no claim on free room: in its turn, or when nobody else has one.
    _soon: Mask
    _later: Mask
    # What the caller has been told.
    _awake: Mask
    _put_off: Mask

    def __init__(self, finder: SeatFinder) -> None:
        self._finder, self._cluster = finder, finder.cluster
        self._news = News(finder.cluster)
        self._form = self._form_of_cluster()
        self._sites = Sites(finder.cluster, finder.rules.filters)
        self._needs = Needs(finder.cluster.nodes)
        self._standings = Standings(finder.cluster)
        self._free = Level(self._needs, self._sites)
        # By the priority below which pods may go, and whether borrowers may.
        self._levels: dict[tuple[int, bool], Level] = {}
        self._thresholds: dict[int, int] = {}
        self.first_in_turn = FirstInTurn()
        self._slots = Slots()
        # By sleeper, its needs and its sites.
        self._held: dict[int, tuple[list[int], list[int]]] = {}
        self._uncounted = 0
        for name in _FLAGS:
            setattr(self, name, np.zeros(0, np.bool_))
        self._threshold: Ints = np.zeros(0, np.int64)
        self._topics: Ints = np.zeros(0, np.int64)
        # The keys of its required domain, as a number from 1; and the rows whose gains woke any sleeper.
        self._domain: Ints = np.zeros(0, np.int64)
        self._domains: dict[tuple[str, ...], int] = {}
        self._gained_rows: set[int] = set()

    def __len__(self) -> int:
        return len(self._held)

    def add(self, unit: Unit, gang: Gang, why: Rejection) -> int:
        """Call `catch_up` first, and change nothing in between."""
        cluster, lack = self._cluster, lack_of(self._finder, self._sites, gang)
        governed = self._standings.tree.governed
        ask = least_total(cluster, cheapest_members(cluster, gang)) if governed else {}
        slot = self._slots.take()
        if slot >= len(self._alive):
            widen(self, self._slots.size, *_FLAGS, "_threshold", "_topics", "_domain")
            self._standings.widen(self._slots.size)
            self.first_in_turn.widen(self._slots.size)
        self.first_in_turn.add(slot, unit)
        needs = [self._needs.add(slot, need, lack.grain) for need in lack.needs]
        for level in (self._free, *self._levels.values()):
            level.forget(needs)
        self._held[slot] = needs, lack.sites
        over = self._standings.add(slot, gang.pods[0].namespace, gang.priority, ask)
        self._alive[slot] = self._could_evict[slot] = True
        self._over_limit[slot], self._was_within[slot] = over, not over
        self._evicts[slot] = all(pod.preempts for pod in gang.pods)
        self._takes_cards[slot] = any(pod.shape.takes_cards for pod in gang.pods)
        for_room = why.reason in _FOR_ROOM and Budget not in why.wakes
        self._vague[slot] = lack.vague or not for_room
        self._behind_head[slot] = lack.behind_head
        self._loose[slot] = bool(governed) and not has_exact_charge(cluster, gang)
        self._topics[slot] = _bits(why.wakes)
        self._threshold[slot] = threshold = self._threshold_for(gang.priority)
        self._thresholds[threshold] = self._thresholds.get(threshold, 0) + 1
        keys = [group.required_domains for group in gang.groups.values()]
        self._domain[slot] = (
            self._domains.setdefault(keys[0], len(self._domains) + 1) if len(keys) == 1 and keys[0] else 0
        )
        self._uncounted += 1
        return slot

    def remove(self, slot: int) -> None:
        needs, sites = self._held.pop(slot)
        for need in needs:
            self._needs.remove(need)
        for site in sites:
            self._sites.release(site)
        for name in _FLAGS:
            getattr(self, name)[slot] = False
        self._thresholds[int(self._threshold[slot])] -= 1
        self._slots.give_back(slot)

    def is_vague(self, slot: int) -> bool:
        return bool(self._vague[slot])

    def is_awake(self, slot: int) -> bool:
        return any(flags[slot] for flags in (self._gained, self._due, self._soon, self._later))

    def told_of_a_lifted_limit(self) -> list[int]:
        """Those that lack nodes now and not quota. They should say so at once, for an autoscaler to see."""
        lifted = (self._over_limit & self._was_within).nonzero()[0]
        self._over_limit[lifted] = False
        slots: list[int] = lifted.tolist()
        return slots

    def catch_up(self, topics: Collection[Hashable] = (), *, new_victims: bool = False) -> Stir | None:
        """With the topics that came up since the last call. Not inside a transaction."""
        news = self._news.read()
        if self._standings.tree is not tree_of(self._cluster.catalog):
            raise Outdated
        if not (news or topics or new_victims or self._uncounted >= _BATCH or self.first_in_turn.runs_short):
            return None
        self._uncounted = 0
        self._follow(news)
        self._may_evict |= new_victims
        free, evicting = self._hope(changed=bool(news))
        self._gained = self._still_gained(self._gained & free)
        self._due &= free
        self._may_evict &= evicting
        self._may_pass = (self._behind_head if Reservation in topics else self._may_pass) & (free | evicting)
        stirred = self._vague & ((self._topics & _bits(topics)) > 0)
        if not _FOR_RIGHTS.isdisjoint(topics) or (topics and not self._standings.tree.governed):
            stirred |= self._may_evict | self._may_pass
        flags = self._soon if Change.ROOM in topics or Reservation in topics else self._later
        flags |= stirred
        self._soon &= free | evicting
        self._later &= free | evicting
        wanted = self._gained | self._due | self._soon
        awake = (wanted & self._awake) | self.first_in_turn.choose(
            wanted & ~self._awake, self._standings.leaf
        )
        put_off = self._later & ~wanted
        changes = (
            awake & ~self._awake,
            put_off & ~self._put_off,
            (self._awake | self._put_off) & ~(awake | put_off),
        )
        self._awake, self._put_off = awake, put_off
        return Stir(*(each.nonzero()[0].tolist() for each in changes))

    def _form_of_cluster(self) -> Hashable:
        nodes = self._cluster.nodes
        return nodes.card_size.shape, nodes.mapped, tuple(card_kinds(nodes).values)

    def _follow(self, news: Sequence[NodeNews]) -> None:
        nodes = self._cluster.nodes
        edited = [each.node.allocatable for each in news if each.edited and each.node]
        if nodes.size != len(self._free.room.free) or (
            edited and (self._form != self._form_of_cluster() or not all(map(self._needs.knows, edited)))
        ):
            raise Outdated
        moved = self._standings.follow(news)
        rows = np.array(
            [*(each.row for each in news), *moved.rows.difference(each.row for each in news)], np.intp
        )
        limits = self._sites.now[:, rows], self._sites.when_empty[:, rows]
        touched, elsewhere = self._sites.follow(news)
        if len(rows):
            before, after = self._free.room.take(rows), self._free.read(rows)
            gains = [self._gain(each, before, after, at) for at, each in enumerate(news)]
            rest = [None] * (len(rows) - len(news))
            self._gained_rows.update(self._free.follow(rows, after, limits[0], [*gains, *rest], self._gained))
            freed = (
                [self._freed(each, gain) for each, gain in zip(news, gains, strict=True)]
                if self._levels
                else []
            )
            for level in self._levels.values():
                level.follow(rows, level.read(rows), limits[1], [*freed, *rest], self._may_evict)
        if touched:
            concerned = self._needs.sleeper[np.isin(self._needs.site, list(touched))]
            self._due[concerned] = self._may_evict[concerned] = True
            self._free.forget(np.isin(self._needs.site, list(elsewhere)))
        self._due |= self._loose & moved.freed
        relabelled = {
            key for each in news if each.edited and each.before and each.node for key in each.moved_labels()
        }
        if any(not relabelled.isdisjoint(keys) for keys in self._domains):
            self._due |= self._domain > 0
            self._may_evict |= self._domain > 0
        # Who may be evicted depends on quotas' use, on gangs as a whole, and on who shares a claim.
        if moved.use or any(
            pod.group or pod.resource_claims for each in news for pod in (*each.gone, *each.come)
        ):
            self._may_evict[:] = True
            self._may_pass |= self._behind_head
        elif gained := {each.node.name for each in news if each.node and (each.gone or each.edited)}:
            reservations = self._cluster.ledger(Reservations).active
            self._may_pass |= self._behind_head & any(each.on_nodes.keys() & gained for each in reservations)

    def _gain(self, news: NodeNews, before: Room, after: Room, at: int) -> Gain | None:
        if news.node is None or not (news.gone or news.edited):
            return None
        had, has = before.free[at], after.free[at]
        more = {column: int(has[column]) for column in (has > had).nonzero()[0].tolist()}
        cards = (after.memory[at] > before.memory[at]) | (after.percent[at] > before.percent[at])
        anew = news.edited and (news.rebuilt or names.CLIQUE in news.moved_labels())
        return Gain(had, more, bool(cards.any() or before.by_card[at] > after.by_card[at]), anew)

    def _freed(self, news: NodeNews, gain: Gain | None) -> Gain | None:
        """For those who may evict, it also counts that a pod begins to leave or loses its protection."""
        if gain is None:
            return None
        columns = self._needs.columns
        resources = {
            columns[name]: None for pod in news.gone for name in pod.shape.requests if name in columns
        }
        return gain._replace(resources=resources, cards=any(map(on_cards, news.gone)))

    def _hope(self, *, changed: bool) -> tuple[Mask, Mask]:
        """In free room, and with evictions."""
        prospects = self._standings.prospects()
        within = self._alive & prospects.within_limit
        self._due |= within & ~self._was_within
        evicting = np.zeros(len(within), np.bool_)
        for threshold in [each for each, count in self._thresholds.items() if not count]:
            del self._thresholds[threshold]
        idle = self._takes_cards & prospects.curable if self._cluster.catalog.all(Idle) else evicting.copy()
        used = set()
        for has_victims, borrowers in ((prospects.by_priority, False), (prospects.from_borrowers, True)):
            if (has_victims := has_victims & self._evicts).any():
                for threshold in self._thresholds:
                    if (some := has_victims & (self._threshold == threshold)).any():
                        if changed and (threshold, borrowers) not in self._levels:
                            # No level was there to tell what the change means to them.
                            self._may_evict |= some
                        evicting |= self._level(threshold, borrowers).has_seats_for(some)
        if (idle := idle & self._evicts).any():
            evicting |= self._level(LARGEST, borrowers=False).has_seats_for(idle)
            used.add(LARGEST)
        for key in [key for key in self._levels if key[0] not in self._thresholds and key[0] not in used]:
            del self._levels[key]
        self._may_evict |= evicting & ~self._could_evict
        self._was_within, self._could_evict = within, evicting.copy()
        return self._free.has_seats_for(self._alive) & within, evicting

    def _level(self, threshold: int, borrowers: bool) -> Level:
        def may_go(pod: Pod) -> bool:
            if pod.leaving:
                return not pod.overdue
            return pod.ours and (pod.priority < threshold or (borrowers and self._standings.borrows(pod)))

        if (threshold, borrowers) not in self._levels:
            self._levels[threshold, borrowers] = Level(self._needs, self._sites, may_go)
        return self._levels[threshold, borrowers]

    def _threshold_for(self, priority: int) -> int:
        wanted = self._standings.next_priority(priority)
        if wanted in self._thresholds or len(self._thresholds) < _MOST_THRESHOLDS:
            return wanted
        return min((each for each in self._thresholds if each > wanted), default=LARGEST)

    def _still_gained(self, gained: Mask) -> Mask:
        """Less those for which others have taken the room that woke them."""
        if gained.any() and len(self._gained_rows) <= _FEW_ROWS:
            gained = self._free.has_a_seat_on(np.array(list(self._gained_rows), np.intp), gained)
        if not gained.any():
            self._gained_rows.clear()
            return gained
        return self._within_domains(gained)

    def _within_domains(self, gained: Mask) -> Mask:
        """A gang that must lie in one domain can use a node's gain only in that node's domain."""
        nodes = self._cluster.nodes
        kept: Mask = gained & (self._domain == 0)
        bound = gained & ~kept
        for keys, number in self._domains.items():
            left, seen = bound & (self._domain == number), ~nodes.present
            for row in self._gained_rows:
                if left.any() and not seen[row]:
                    domain = domain_of(nodes, keys, nodes.at(row).name)
                    kept |= self._free.has_seats_on(domain.nonzero()[0], left)
                    left, seen = left & ~kept, seen | domain
        return kept


def _bits(topics: Collection[Hashable]) -> int:
    return sum(1 << each.value for each in Change if each in topics)
