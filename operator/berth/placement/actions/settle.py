"""Catching up with the groups whose members, spec or job changed."""

from collections.abc import Iterable, Sequence

from berth.placement.actions.base import Action
from berth.placement.context import Context
from berth.placement.decisions import Decision, Fault
from berth.placement.devices.faults import faulty_cards, out_of_service
from berth.placement.gangs.groups import (
    Deleted,
    Group,
    Members,
    Needed,
    Siblings,
    Succeeded,
    at_minimum,
    is_over,
    is_queued,
    linked,
    minimum_of,
    needs_of,
    note_in_history,
    progress_of,
)
from berth.placement.gangs.needs import still_needed
from berth.placement.model import Pod
from berth.placement.model.history import Event, Happening, Trigger
from berth.placement.model.workloads import Workload
from berth.placement.pending import turns
from berth.placement.rejections import fault
from berth.placement.state.node_state import NodeState
from berth.placement.state.node_table import NodeTable

# How long the pods of a job or PodGroup that has gone are expected to follow it.
_ORPHAN_SECONDS = 60.0
# A start, or an edit to a queue, unsettles thousands at once.
_GROUPS_IN_A_STEP = 200


class Settle(Action):
    def __init__(self, core: Context) -> None:
        super().__init__(core)
        self._restarts: dict[str, int] = {}
        # The groups that are left of those that were unsettled together, the next one last.
        self._round: list[str] = []

    def step(self, now: float) -> Sequence[Decision] | None:
        unsettled = self.core.changes.unsettled
        while key := self.core.revisits.pop_due(now) or self.core.queues.back_offs.pop_due(now):
            unsettled.add(key)
        decisions: list[Decision] = []
        while unsettled or self._round:
            if not self._round:
                self._round = sorted(unsettled, reverse=True)
                unsettled.clear()
            batch, self._round[-_GROUPS_IN_A_STEP:] = self._round[-_GROUPS_IN_A_STEP:], []
            keys = sorted({each for key in batch for each in linked(self.core.catalog, key)})
            # Groups that start together read each other's counts.
            for work in (self._count, self._settle):
                for key in list(keys):
                    try:
                        decisions += work(key, now)
                    except Exception as error:
                        keys.remove(key)
                        decisions += self._set_aside(key, error, now)
            if self._round:
                return decisions
        self.core.starting = False
        unsettled |= self.core.seats.unfinished
        self.core.seats.unfinished.clear()
        return decisions if decisions or unsettled else None

    def next_due(self) -> float | None:
        times = (self.core.revisits.next_due(), self.core.queues.back_offs.next_due())
        return min(filter(None, times), default=None)

    def _count(self, key: str, now: float) -> list[Decision]:
        """What has succeeded, and so what is still needed."""
        core, catalog = self.core, self.core.catalog
        members, waiting = core.cluster.ledger(Members).of(key), core.waiting.of(key)
        if not waiting and not members:
            core.finished.forget_deleted(key)
        catalog.set(Succeeded, key, core.finished.succeeded(key))
        group, workload, needed = catalog.get(Group, key), catalog.get(Workload, key), None
        # Each replica of a service is a gang by itself.
        catalog.set(Siblings, key, None if group and group.replica else core.rollouts.siblings(key))
        if group and workload and workload.pod_sets and not workload.outcome:
            progress = progress_of(catalog, key)
            running = progress.admitted_at is not None or bool(members and not group.queue)
            roles = (*core.cluster.ledger(Members).has_role(key), *core.waiting.census(key).roles)
            begun = set(roles) if running else ()
            # A suspension deletes them, so a job that waits needs them all again.
            stay = {each.pod.role for each in workload.pod_sets if each.failures_stay and running}
            done = core.finished.existing(key, failures_of=stay)
            released = progress.released_size if group.queue or group.job else None
            needed = still_needed(group, workload, done, begun, released)
        catalog.set(Needed, key, needed)
        gone = group is None or is_over(catalog, group)
        self._note_deletion(key, now, left_pods=bool(gone and members))
        self._note_own_restart(key, workload, now)
        return []

    def _note_deletion(self, key: str, now: float, *, left_pods: bool) -> None:
        deleted = self.core.catalog.get(Deleted, key) or Deleted(now + _ORPHAN_SECONDS)
        if left_pods and now < deleted.until:
            self.core.revisits.set(key, deleted.until)
        elif left_pods:
            deleted = Deleted(0)
        if self.core.catalog.set(Deleted, key, deleted if left_pods else None):
            self.core.changes.review_afresh()

    def _note_own_restart(self, key: str, workload: Workload | None, now: float) -> None:
        before = self._restarts.pop(key, None)
        if workload is not None:
            self._restarts[key] = workload.restarts
            if before is not None and workload.restarts > before:
                text = "its own controller started it over"
                note_in_history(
                    self.core.catalog, key, Happening(now, Event.RESTARTED, Trigger.BY_CONTROLLER, text)
                )

    def _note_losses(self, key: str, now: float) -> None:
        core, progress = self.core, progress_of(self.core.catalog, key)
        group, lost = core.catalog.get(Group, key), core.lost.pop(key, [])
        stored = core.stored_members.pop(key, 0)
        # While the operator was away, a member may have gone without a trace.
        done = core.catalog.get(Succeeded, key) or Succeeded({})
        if unseen := max(0, stored - len(core.cluster.ledger(Members).of(key)) - sum(done.roles.values())):
            core.seats.lost_unseen.add(key)
        # A Job doesn't back off for the pods that its suspension stops.
        waits = group is not None and is_queued(core.catalog, group)
        if count := max(sum(not (waits and pod.leaving) for pod in lost), unseen):
            core.clocks.note_losses(key, count, now)
        if not (group and group.restart_all and progress.started_at) or progress.restarting:
            return
        stopped = is_queued(core.catalog, group) or (group.job and not core.catalog.get(Needed, key))
        # A member that is merely deleted, and not missed, may have been scaled away.
        harmed = any(pod.disrupted or not pod.leaving for pod in lost)
        if not stopped and (harmed or ((lost or unseen) and needs_of(core.cluster, group))):
            core.broken[key] = [pod for pod in lost if pod.started >= int(progress.admitted_at or 0)]
            self._note_faulty_card(key, core.broken[key])

    def _note_faulty_members(self, key: str) -> None:
        """Nothing of it is remembered, so a restart of the operator changes nothing."""
        core, progress = self.core, progress_of(self.core.catalog, key)
        group, members = core.catalog.get(Group, key), core.cluster.ledger(Members).of(key)
        if not (group and group.restart_all and progress.started_at) or progress.restarting:
            return
        nodes = core.cluster.nodes
        faulty = nodes.derived(_faulty_nodes, lambda: _faulty_nodes(nodes))
        at_risk = [pod for state in faulty for uid, pod in state.pods.items() if uid in members]
        if not at_risk:
            return
        if group.job:
            runs_again = core.catalog.get(Needed, key) and not is_queued(core.catalog, group)
        else:
            runs_again = all(pod.owner for pod in members.values())
        if runs_again and self._note_faulty_card(key, at_risk):
            core.broken.setdefault(key, [])

    def _note_faulty_card(self, key: str, pods: Iterable[Pod]) -> bool:
        states = self.core.cluster.nodes.states
        for pod in pods:
            if (state := states.get(pod.node)) and (cards := faulty_cards(pod, state.node)):
                self.core.on_faulty_cards[key] = out_of_service(cards[0], pod.node)
                return True
        return False

    def _settle(self, key: str, now: float) -> Sequence[Decision]:
        core = self.core
        decisions = core.queues.update(key, now)
        self._note_losses(key, now)
        if key in core.queues.tickets:
            core.seats.note_waiting(key)
        else:
            core.seats.update(key, now)
        core.queues.account(key, now)
        core.clocks.update(key, now, core.waiting.unbound(key), seated=key not in core.changes.unseated)
        self._note_faulty_members(key)
        group, members = core.catalog.get(Group, key), core.cluster.ledger(Members)
        spare = group is None or members.roles(key).total() > minimum_of(core.catalog, group).min_member
        core.changes.group_settled(key, has_spare_members=spare)
        if key in core.spoilt_slices and (group is None or at_minimum(core.cluster, key)):
            del core.spoilt_slices[key]
        if group is None or members.of(key):
            core.evictions.progress_before.pop(key, None)
        if core.waiting.of(key):
            started = bool(members.of(key)) or progress_of(core.catalog, key).admitted_at is not None
            started |= core.catalog.get(Siblings, key) is not None
            core.backlog.add(turns.group_unit(key, core.waiting.census(key), started=started))
        else:
            core.waits.forget(key)
        return decisions

    def _set_aside(self, key: str, error: Exception, now: float) -> list[Decision]:
        core, why = self.core, fault(error, now)
        core.changes.unsettled.discard(key)
        self.core.revisits.set(key, why.retry_at)
        core.queues.set_aside(key, why)
        return [Fault(error), *core.waits.set_aside(key, core.waiting.of(key).values(), why)]


def _faulty_nodes(nodes: NodeTable) -> list[NodeState]:
    rows = nodes.rows()
    faulty = nodes.category("faulty", lambda node: bool(node.faulty_cards))
    return [nodes.at(row) for row in rows[faulty.where(bool, rows)]]
