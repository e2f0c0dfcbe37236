"""Making changes to a world, and telling what came of them from what would have happened anyway."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from berth.api import names
from berth.api.allocation import parse_allocation
from berth.cluster.raw import Json, name_of, uid_of
from berth.errors import BerthError, InvalidField
from berth.jobs import marks
from berth.jobs.reading import MALFORMED
from berth.manifests import Manifest, Problem
from berth.placement.devices.faults import faulty_cards, names_no_card, out_of_service
from berth.placement.gangs.groups import Group, Members, Progress
from berth.placement.queues.limits import fate_at_limit
from berth.placement.rules.registry import Rules
from berth.whatif import kinds
from berth.whatif.edits import UNCHANGED
from berth.whatif.kinds import KINDS, find_kind
from berth.whatif.limits import cluster_gaps, why_left_out
from berth.whatif.pods import Start, Stop, is_active, node_of
from berth.whatif.refusals import check_not_mistyped
from berth.whatif.report import Change, Plan, Remark, Seated, Starting, Stopping, Waiting
from berth.whatif.snapshot import Snapshot
from berth.whatif.store import Ref, is_new
from berth.whatif.waiting import add_estimates, unplaced, waiting_in
from berth.whatif.world import World

CLUSTER = Ref("", "", "")
_WORKLOADS_FROM = KINDS.index(kinds.POD)


@dataclass(frozen=True)
class Request:
    apply: Sequence[Manifest] = ()
    delete: Sequence[Manifest] = ()
    drain: Sequence[str] = ()
    # For manifests that name none.
    namespace: str = "default"
    # How far ahead timers are followed.
    seconds: float = 60
    # Each is a node, and the index or UUID of one of its cards.
    disable: Sequence[tuple[str, str]] = ()


def make_plan(snapshot: Snapshot, request: Request, rules: Callable[[], Rules] = Rules) -> Plan:
    """`rules` is called for each world, since rules keep state."""
    world = World(snapshot, rules(), forecasts=False)
    world.settle()
    planner = _Planner(snapshot, world, request)
    planner.change()
    world.settle(request.seconds)
    anyway = None
    if planner.needs_a_twin():
        anyway = World(snapshot, rules(), forecasts=False)
        anyway.settle()
        anyway.settle(request.seconds)
    return planner.report(anyway)


class _Planner:
    def __init__(self, snapshot: Snapshot, world: World, request: Request) -> None:
        self._snapshot = snapshot
        self._world = world
        self._request = request
        self._plan = Plan()
        self._began = world.now
        self._starts_before, self._stops_before = len(world.starts), len(world.stops)
        self._reported_before = {pod.uid for each in world.reported for pod in each.victims}
        self._waited = waiting_in(world)
        self._unplaced_before = set(map(uid_of, unplaced(world)))
        self._warned = set(self._warnings(()))
        self._touched: set[Ref] = set()
        world.notes.clear()

    def change(self) -> None:
        for manifest in self._request.delete:
            self._try(manifest, self._delete)
        for node in self._request.drain:
            try:
                self._world.drain(node)
                self._plan.changes.append(Change(kinds.NODE.name, "", node, "drained"))
            except BerthError as error:
                self._plan.problems.append(Problem("--drain", 0, str(error)))
        for node, card in self._request.disable:
            try:
                self._world.disable(node, card)
                self._plan.changes.append(Change(kinds.NODE.name, "", node, "changed"))
            except BerthError as error:
                self._plan.problems.append(Problem("--disable-gpu", 0, str(error)))
        for manifest in sorted(self._request.apply, key=_turn):
            self._try(manifest, self._apply)

    def needs_a_twin(self) -> bool:
        """Whether a timer caused anything, and so might have without the change."""
        times = [each.at for each in self._new_starts()] + [each.at for each in self._new_stops()]
        return any(time > self._began for time in times)

    def report(self, anyway: World | None) -> Plan:
        plan, world = self._plan, self._world
        self._add_starts(anyway)
        self._add_stops(anyway)
        for subject, causes in sorted(waiting_in(world).items()):
            if subject in self._touched or _pods(causes) > _pods(self._waited.get(subject, ())):
                plan.waiting += causes
            else:
                plan.already_waiting += 1
        add_estimates(world, plan.waiting, self._began)
        warnings = (each for each in self._warnings(self._touched) if each not in self._warned)
        plan.warnings = [Remark(*subject, words) for subject, words in (*warnings, *self._only_reported())]
        self._note_limits()
        plan.not_modelled = [Remark(*subject, words) for subject, words in world.notes]
        return plan

    def _try(self, manifest: Manifest, act: Callable[[Manifest], tuple[Ref, str]]) -> None:
        kind = find_kind(manifest.body)
        subject = Ref(manifest.kind, manifest.namespace or "", manifest.name)
        try:
            if kind is None:
                check_not_mistyped(manifest)
            subject, action = act(manifest) if kind else (subject, "skipped")
        except InvalidField as error:
            self._plan.problems.append(manifest.problem(error.field, error.cause))
            return
        except MALFORMED as error:
            self._plan.problems.append(manifest.problem("", f"is not a valid {manifest.kind}: {error!r}"))
            return
        self._plan.changes.append(Change(*subject, action))
        if action != UNCHANGED:
            self._touched.add(subject)
        if (action != UNCHANGED or (kind and not kind.fields)) and (
            words := why_left_out(self._snapshot, manifest, action)
        ):
            self._world.note(subject, words)

    def _apply(self, manifest: Manifest) -> tuple[Ref, str]:
        return self._world.apply(manifest.body, self._request.namespace)

    def _delete(self, manifest: Manifest) -> tuple[Ref, str]:
        if deleted := self._world.delete(manifest.body, self._request.namespace):
            return deleted, "deleted"
        namespaced = kinds.kind_of(manifest.body).namespaced
        namespace = (manifest.namespace or self._request.namespace) if namespaced else ""
        return Ref(manifest.kind, namespace, manifest.name), "absent"

    def _new_starts(self) -> list[Start]:
        return self._world.starts[self._starts_before :]

    def _new_stops(self) -> list[Stop]:
        return self._world.stops[self._stops_before :]

    def _add_starts(self, anyway: World | None) -> None:
        """Only pods that still run at the end."""
        also = {(each.workload, name_of(each.pod)) for each in anyway.starts} if anyway else set()
        started: defaultdict[Ref, list[Seated]] = defaultdict(list)
        for each in self._new_starts():
            pod = self._world.store.by_uid(uid_of(each.pod))
            if (
                pod
                and is_active(pod)
                and not (each.at > self._began and (each.workload, name_of(pod)) in also)
            ):
                started[each.workload].append(self._seated(pod, each.at))
        self._plan.starts = [Starting(*subject, pods) for subject, pods in sorted(started.items())]

    def _add_stops(self, anyway: World | None) -> None:
        """Only pods that ran before the change."""
        also = {uid_of(each.pod) for each in anyway.stops if not is_new(each.pod)} if anyway else set()
        passing = {uid_of(each.pod) for each in self._new_starts()}
        stopped: defaultdict[tuple[bool, Ref, str, str], list[Seated]] = defaultdict(list)
        for each in self._new_stops():
            uid = uid_of(each.pod)
            if uid not in passing and not (each.at > self._began and uid in also):
                key = each.evicted, each.workload, each.cause, each.beneficiary
                stopped[key].append(self._seated(each.pod, each.at))
        for (evicted, subject, cause, beneficiary), pods in sorted(stopped.items()):
            listed = self._plan.evictions if evicted else self._plan.stops
            pods.sort(key=lambda pod: pod.name)
            listed.append(Stopping(*subject, pods, cause, beneficiary or None))

    def _seated(self, pod: Json, at: float) -> Seated:
        seated = Seated(name_of(pod), node_of(pod), [], round(at - self._began))
        with suppress(InvalidField):
            allocation = parse_allocation(marks.annotation(pod, names.ALLOCATION))
            seated.gpus = allocation.card_indexes()
            seated.devices = ["/".join(each.id) for claim in allocation.claims for each in claim.devices]
        return seated

    def _warnings(self, touched: Iterable[Ref]) -> Iterator[tuple[Ref, str]]:
        """A quota can be broken by a change to another, so all of them are looked at."""
        world, catalog = self._world, self._world.scheduler.cluster.catalog
        own = (world.store.get(kinds.OWN[kind], *key) for kind, *key in sorted(touched) if kind in kinds.OWN)
        quotas = world.store.all(kinds.OWN["ElasticQuota"])
        for body in {uid_of(each): each for each in (*quotas, *own) if each}.values():
            for each in world.status_of(body)["conditions"]:
                if (each["type"], each["status"]) == ("Ready", "False"):
                    yield Ref.of(body), f"it would not be in force: {each['message']}"
        for key, progress in catalog.all(Progress).items():
            if progress.below_since is not None and (group := catalog.get(Group, key)):
                runs = world.scheduler.cluster.ledger(Members).of(key)
                fall = "evicted whole" if runs else "lose the room that it holds"
                words = f"it would be below its minimum, and {fall} after {group.timeout:g} s of that"
                yield Ref(kinds.POD_GROUP.name, *key.split("/", 1)), words
            if (progress.admitted_at or self._began) < self._began and (
                fate := fate_at_limit(world.scheduler.cluster, key)
            ):
                yield Ref(kinds.POD_GROUP.name, *key.split("/", 1)), fate
        yield from self._card_warnings()
        yield from self._window_warnings()

    def _card_warnings(self) -> Iterator[tuple[Ref, str]]:
        for state in self._world.scheduler.cluster.nodes:
            if state.node and state.node.unknown_cards:
                yield Ref(kinds.NODE.name, "", state.name), names_no_card(state.node.unknown_cards)
            sound = state.node is None or not state.node.faulty_cards
            for pod in () if sound else state.pods.values():
                for card in () if pod.held or pod.leaving else faulty_cards(pod, state.node):
                    words = f"it would stay, although its {out_of_service(card, state.name)}"
                    yield Ref(kinds.POD.name, pod.namespace, pod.name), words

    def _window_warnings(self) -> Iterator[tuple[Ref, str]]:
        scheduler = self._world.scheduler
        for state in scheduler.cluster.nodes:
            if state.node and state.node.bad_maintenance:
                yield Ref(kinds.NODE.name, "", state.name), state.node.bad_maintenance
            for pod in list(state.pods.values()) if state.node and state.node.maintenance else ():
                if fate := scheduler.maintenance.fate_of(pod, self._world.now):
                    yield Ref(kinds.POD.name, pod.namespace, pod.name), fate

    def _only_reported(self) -> Iterator[tuple[Ref, str]]:
        told = set(self._reported_before)
        for evict in self._world.reported:
            for pod in (each for each in evict.victims if each.uid not in told):
                told.add(pod.uid)
                words = f"it would be evicted {evict.cause}, but the operator is set only to report"
                yield Ref(kinds.POD.name, pod.namespace, pod.name), words

    def _note_limits(self) -> None:
        world = self._world
        new = [pod for pod in unplaced(world) if uid_of(pod) not in self._unplaced_before]
        for pod in new:
            if (scheduler := pod["spec"].get("schedulerName")) not in world.settings.scheduler_names:
                words = f"its pods are for {scheduler} to place, so the room that they take is not counted"
                world.note(Ref.of(world.store.workload_of(pod)), words)
        if self._starts_before or self._stops_before:
            counts = f"{self._starts_before} starts and {self._stops_before} stops"
            world.note(CLUSTER, f"the cluster is not at rest: {counts} that are due anyway are left out")
        for words in cluster_gaps(self._snapshot):
            world.note(CLUSTER, words)


def _turn(manifest: Manifest) -> int:
    """What workloads depend on is applied first, as Helm and Argo CD do. The rest keep their order."""
    kind = find_kind(manifest.body)
    return min(KINDS.index(kind), _WORKLOADS_FROM) if kind else _WORKLOADS_FROM


def _pods(causes: Iterable[Waiting]) -> int:
    return sum(each.pods for each in causes)
