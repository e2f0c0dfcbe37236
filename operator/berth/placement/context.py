"""The parts of the core, as the intake and the actions share them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from msgspec import structs

from berth.placement.agents.idleness import Idleness
from berth.placement.agents.outages import Outages
from berth.placement.agents.refusals import Refusals
from berth.placement.allocated_claims import AllocatedClaims
from berth.placement.changes import Changes
from berth.placement.decisions import Decision
from berth.placement.fit.pod import SeatFinder
from berth.placement.gangs.finished import FinishedMembers
from berth.placement.gangs.progress import GangClocks
from berth.placement.gangs.rollouts import Rollouts
from berth.placement.model import Pod
from berth.placement.model.timers import Timers
from berth.placement.moves.under_way import Moves
from berth.placement.pending import turns
from berth.placement.pending.assumed import Assumed
from berth.placement.pending.backlog import Backlog
from berth.placement.pending.pods import WaitingPods
from berth.placement.pending.waits import Waits
from berth.placement.preemption.evictions import Evictions
from berth.placement.preemption.options import AttemptOptions
from berth.placement.preemption.placed import Placed
from berth.placement.preemption.victims import Restraints
from berth.placement.queues.feasibility import Feasibility
from berth.placement.queues.jobs import Queues
from berth.placement.queues.prospects import Prospects
from berth.placement.quotas.borrowing import PastBorrowing
from berth.placement.rooms.seats import Seats
from berth.placement.rules.registry import Rules
from berth.placement.state.cluster import Cluster


class Context:
    def __init__(self, rules: Rules, *, evicts: bool) -> None:
        # False only reports the evictions that would be made.
        self.evicts = evicts
        self.cluster = cluster = Cluster()
        self.catalog = cluster.catalog
        self.borrowing = cluster.ledger(PastBorrowing)
        self.borrowing.settings = rules.fair_share
        self.finder = SeatFinder(cluster, rules)
        self.waiting = WaitingPods(cluster)
        self.ranking = turns.Ranking(cluster, self.waiting)
        self.backlog = Backlog(partial(turns.lane_of, cluster), self.ranking.rank, self.finder)
        self.changes = Changes(cluster, self.backlog)
        self.refusals = Refusals(cluster.catalog, self.changes)
        self.outages = Outages(cluster, self.changes, self.refusals.agent_changed)
        self.waits = Waits(self.backlog, self.changes.stale_status)
        self.idleness = Idleness(cluster, self.changes, self.waiting, evicts=evicts)
        self.queues = Queues(cluster, self.waiting, self.changes)
        self.feasibility = Feasibility(self.finder, self.changes.findings.never)
        self.prospects = Prospects(cluster, self.waiting, self.feasibility, self.changes)
        self.seats = Seats(self.finder, self.waiting, self.changes)
        self.finished = FinishedMembers()
        self.rollouts = Rollouts()
        self.evictions = Evictions(cluster)
        self.moves = Moves(cluster, self.changes)
        self.binding = Assumed()
        self.clocks = GangClocks(cluster, self.is_bound, self.binding.by_group)
        # Pods that are being bound, as last seen unbound.
        self.assumed: Mapping[str, Pod] = self.binding.pods
        # Those of them whose bind is kept back, each with its gang's serial number and since when.
        self.unsent: dict[str, tuple[int, float]] = {}
        # While a large gang is being seated; and by group, how often that has come to nothing.
        self.next_slice: Callable[[float], Sequence[Decision]] | None = None
        self.spoilt_slices: dict[str, Counter[type]] = {}
        # Pods that came with a nomination, from before a restart.
        self.nominees: set[str] = set()
        # By group: the members that it has lost since it was last settled, and those that make it restart.
        self.lost: dict[str, list[Pod]] = {}
        self.broken: dict[str, list[Pod]] = {}
        # The gangs that restart to leave a card, each with that card's fault in words.
        self.on_faulty_cards: dict[str, str] = {}
        # When each group is settled again even if nothing changes.
        self.revisits = Timers()
        # When each node's maintenance window is next looked at.
        self.windows = Timers()
        # When each terminating pod is given up on.
        self.grace_periods = Timers()
        # By group: how many members were bound or had succeeded, by its status from before a restart.
        self.stored_members: dict[str, int] = {}
        self.claims = AllocatedClaims(
            cluster, self.changes, self.grace_periods, self.is_bound, self.waiting.pods
        )
        # Until the first step, what is learnt may have happened long ago.
        self.starting = True
        # Kept from the start, since building it for a large cluster would stall the first eviction.
        cluster.ledger(Placed)

    def is_bound(self, pod: Pod) -> bool:
        """Whether the API server has confirmed this placed pod's seat."""
        return not pod.held and pod.uid not in self.assumed

    def only_holds(self, pod: Pod) -> bool:
        """Whether this placed pod's room can be taken back without an eviction."""
        return pod.held or pod.uid in self.unsent

    def restraints(self, now: float) -> Restraints:
        restraints = self.evictions.restraints(now)
        return restraints._replace(unsent=self.unsent) if self.unsent else restraints

    def options(self, now: float) -> AttemptOptions:
        """For a trial of what would really be done, so without evictions that are only reported."""
        return AttemptOptions(now, self.restraints(now), evicts=self.evicts)

    def enqueue(self, pod: Pod) -> None:
        self.changes.pods_changed(pod)
        if pod.group:
            self.backlog.discard(pod.uid)
        else:
            self.backlog.add(turns.lone_unit(pod))

    def assume(self, seated: Sequence[Pod]) -> None:
        """The pods stop waiting, and count as being bound."""
        for pod in seated:
            self.binding.set(self.waiting.pods[pod.uid])
            self.waiting.remove(pod.uid)
            self.backlog.discard(pod.uid)
        self.changes.pods_changed(*seated)

    def unbind(self, uid: str) -> None:
        """The pod gives up the seat that it was about to be bound to, and waits again."""
        pod = self.assumed[uid]
        self.binding.pop(uid)
        self.unsent.pop(uid, None)
        self.vacate(uid)
        self.waiting.add(pod)
        self.claims.pods_changed(pod)
        self.enqueue(pod)

    def hold(self, seated: Iterable[Pod]) -> None:
        for pod in seated:
            self.cluster.put(structs.replace(pod, held=True))
            self.changes.room_taken()

    def vacate(self, uid: str) -> None:
        if (pod := self.cluster.pods.get(uid)) is not None:
            self.cluster.drop(uid)
            self.changes.pods_changed(pod)
            self.changes.room_freed(by_pods=True)
