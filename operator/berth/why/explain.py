"""The explanation that the scheduler's own code gives, run on a copy of the whole cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain

import msgspec

from berth.api.text import LISTED, counted, sentence, some
from berth.cluster.client import Json
from berth.cluster.objects import PodObject
from berth.cluster.pods import read_pod
from berth.cluster.raw import dig, is_leaving, key_in, name_of, namespace_of, uid_of
from berth.manifests.templates import pod_templates
from berth.placement.gangs.groups import Group, at_minimum, is_queued
from berth.placement.queues.limits import fate_at_limit
from berth.placement.rejections import Reason
from berth.placement.rules.registry import Rules
from berth.whatif.snapshot import Snapshot
from berth.whatif.world import World
from berth.why import faults, idleness
from berth.why.blockers import STAGES, blockers_of, in_order, without_quotas
from berth.why.case import Case, case_of_pod, case_of_queued
from berth.why.devices import shortages
from berth.why.draft import Edit
from berth.why.fragmentation import fragmentation
from berth.why.guarantee import in_the_guarantee_s_way
from berth.why.history import evictions_of
from berth.why.holdings import holding_in
from berth.why.isolation import on_a_copy
from berth.why.levers.catalogue import levers_for
from berth.why.levers.controllers import controller_blockers
from berth.why.moves import about_to_be_made, moves_for
from berth.why.nearest import survey
from berth.why.obstacles import obstacles_of
from berth.why.outline import add_refusal, outline
from berth.why.published import explain_published, published_blockers
from berth.why.rehearsal import Goal, objects_in, rehearse, started_pods
from berth.why.report import Blocker, Explanation, NearestMiss, Source, Stage, Standing, State, moment
from berth.why.search import Started, suggest
from berth.why.start import outlook_of, predicted_runtime
from berth.why.subject import Objects, Subject, is_running, is_waiting
from berth.why.templates import Sources, source_of


def explain(
    snapshot: Snapshot, subject: Subject, events: Iterable[Json] = (), rules: Callable[[], Rules] = Rules
) -> Explanation:
    """`rules` is called for each world, since rules keep state."""
    objects = Objects(chain(*snapshot.objects.values(), events))
    told = outline(objects, subject, evictions_of(objects, subject, whole_cluster=True), Source.CORE)
    if told.state is State.IDLE and not told.blockers and (target := objects.get(*subject)):
        world = World(snapshot, rules())
        # Its controller is taken to be at rest until the object is written.
        world.store.put(target)
        world.settle()
        add_refusal(told, next(_refusals(world, subject), ""))
    if told.state not in (State.WAITING, State.RUNNING):
        return told
    if told.state is State.WAITING and (unknown := snapshot.devices_unknown):
        if _has_claims(objects, subject):
            return explain_published(objects, subject, lacking=f"DRA's devices, but {unknown}")
        if snapshot.keeps_dra:
            told.notes.append(
                f"DRA's devices, and extended resources that they serve, are left out: {unknown}."
            )
    world = World(snapshot, rules(), forecasts=False)
    cluster = world.scheduler.cluster
    running = (cluster.pods.get(uid_of(pod)) for pod in objects.pods_of(subject) if is_running(pod))
    placed = list(filter(None, running))
    told.notes += faults.under_pods(cluster, placed)
    fates = (fate_at_limit(cluster, key) for key in dict.fromkeys(pod.group for pod in placed))
    told.notes += [sentence(fate) for fate in fates if fate][:LISTED]
    told.notes += idleness.of_pods(world.scheduler, placed, world.now)
    if placed:
        world.take_up_seats()
    told.holdings = [holding_in(cluster, pod, world.now, evicts=world.settings.evict) for pod in placed]
    world.settle()
    told.notes += faults.in_windows(world.scheduler, placed, world.now)
    _warn_of_eviction(told, world, objects.pods_of(subject))

    def settled(pods_end: bool) -> World:
        again = World(snapshot, rules(), forecasts=False)
        again.pods_end = pods_end
        again.settle()
        return again

    if told.state is State.WAITING:
        _Inquiry(told, subject, objects, world, settled).run()
    return told


def _refusals(world: World, subject: Subject) -> Iterator[str]:
    return (cause for ref, cause in world.refusals.items() if tuple(ref) == tuple(subject))


def _has_claims(objects: Objects, subject: Subject) -> bool:
    """Or its gang has, or the job that it stands for."""
    groups = objects.groups_of(subject)
    members = (objects.pods_of(Subject("PodGroup", subject.namespace, name_of(each))) for each in groups)
    bodies = chain([objects.get(*subject)], objects.pods_of(subject), map(objects.job_of, groups), *members)
    return any(
        each["spec"].get("resourceClaims") for body in bodies if body for _, each in pod_templates(body)
    )


def _warn_of_eviction(told: Explanation, world: World, pods: Sequence[Json]) -> None:
    own = {uid_of(pod) for pod in pods}
    doomed = [each for each in world.stops if each.evicted and uid_of(each.pod) in own]
    for cause in dict.fromkeys(each.cause for each in doomed):
        victims = [name_of(each.pod) for each in doomed if each.cause == cause]
        told.notes.append(f"Berth is about to evict {some(victims)} {cause}.")


class _Inquiry:
    """Into a subject that waits. `objects` are the cluster's, and `world` has run on from them to rest."""

    def __init__(
        self,
        told: Explanation,
        subject: Subject,
        objects: Objects,
        world: World,
        settled: Callable[[bool], World],
    ) -> None:
        self._told = told
        self._subject = subject
        self._objects = objects
        self._world = world
        self._settled = settled
        self._waiting = list(filter(is_waiting, objects.pods_of(subject)))

    def run(self) -> None:
        told, case = self._told, self._case(self._world)
        if case is None:
            self._nothing_in_its_way()
            return
        if case.verdict and case.awaits_agent:
            # Any trial would find its own room in the way.
            told.blockers = [Blocker(Stage.NODES, case.verdict.reason, case.verdict.summary())]
            return
        outlook = outlook_of(case)
        told.queue_position = outlook.position
        told.estimated_start = None if outlook.start is None else moment(outlook.start)
        told.estimate_is_prediction = outlook.predicted
        told.notes += predicted_runtime(case)
        told.notes += faults.awaited_windows(case.scheduler.cluster, outlook.start)
        sources, goal = self._sources(case), self._goal(case)
        told.blockers = in_order(
            [*self._unoffered(), *blockers_of(case, outlook.position), *controller_blockers(case, sources)]
        )
        stages = {each.stage for each in told.blockers}
        if any(each.stage is Stage.GANG and each.reason == Reason.UNSCHEDULABLE for each in told.blockers):
            # No one domain or model has the room.
            stages.add(Stage.NODES)
        with without_quotas(case.scheduler.cluster.catalog, lift=Stage.QUOTA in stages):
            if (found := survey(case)) and Stage.NODES in stages:
                told.fragmentation = None if found.domain else fragmentation(case, found)
                told.devices = shortages(case, found)
        if found and found.stuck and Stage.NODES in stages and found.misses and found.misses[0].causes:
            lacks = [cause.predicate() for cause in found.misses[0].causes]
            told.nearest_miss = NearestMiss(found.misses[0].state.name, lacks, found.domain)
        told.moves, held_back = moves_for(case)
        told.notes += filter(None, [held_back])
        if case.verdict and (note := case.verdict.note):
            told.notes.append(sentence(note))
        if not stages.isdisjoint((Stage.NODES, Stage.QUOTA)) and (text := in_the_guarantee_s_way(case)):
            told.notes.append(text)
        if not stages.isdisjoint((Stage.NODES, Stage.QUOTA)):
            told.notes += idleness.in_its_way(case)
        nodes = [miss.state.node for miss in found.misses if miss.state.node] if found else []
        told.in_the_way = obstacles_of(case, [node.name for node in nodes])
        if found and found.pod.shape.takes_cards and Stage.NODES in stages:
            told.notes += faults.in_its_way(case.scheduler, found.pod, nodes)
        levers = levers_for(
            case, self._objects, sources, nodes, told.in_the_way, self._world.settings.scheduler_names
        )
        told.suggestions = suggest(levers, partial(self._rehearse, goal))
        if not (told.suggestions or told.moves):
            told.notes.append("None of the changes that were tried would start it.")

    def _case(self, world: World) -> Case | None:
        """Of the oldest of its pods that still waits once the world is at rest, or of its queued job."""
        scheduler = world.scheduler
        objects, catalog = objects_in(world, self._subject.namespace), scheduler.cluster.catalog
        for stored in objects.groups_made_for(self._subject):
            if (group := catalog.get(Group, key_in(stored))) and is_queued(catalog, group):
                return case_of_queued(scheduler, group, world.now)
        for stored in filter(is_waiting, objects.pods_of(self._subject)):
            # A gated pod, or another scheduler's, is judged as if it were offered.
            pod = scheduler.waiting.pods.get(uid_of(stored))
            pod = pod or read_pod(
                msgspec.convert(stored, PodObject), [stored["spec"].get("schedulerName", "")]
            )
            return case_of_pod(scheduler, pod, world.now)
        return None

    def _unoffered(self) -> Iterable[Blocker]:
        served = self._world.settings.scheduler_names
        for name in dict.fromkeys(dig(pod, "spec", "schedulerName", default="") for pod in self._waiting):
            if name not in served:
                text = f"its schedulerName is {name or 'not set'}, and Berth serves {' and '.join(served)}"
                yield Blocker(Stage.REQUEST, "OtherScheduler", text)
        gates = (dig(pod, "spec", "schedulingGates", default=()) for pod in self._waiting)
        if listed := list(dict.fromkeys(gate["name"] for each in gates for gate in each)):
            text = f"it has {counted(len(listed), 'scheduling gate')}: {some(listed)}"
            yield Blocker(Stage.REQUEST, "SchedulingGated", text)

    def _nothing_in_its_way(self) -> None:
        told, world = self._told, self._world
        pods = started_pods(world, Goal(self._subject, self._subject, minimum_is_enough=True))
        last_word = published_blockers(self._objects, self._waiting, self._objects.groups_of(self._subject))
        if pods is None:
            told.blockers = last_word
            told.notes += [f"Its pods would be refused: {cause}" for cause in _refusals(world, self._subject)]
            return
        nodes = sorted({pod["spec"]["nodeName"] for pod in pods})
        told.notes += about_to_be_made(
            world, {*map(key_in, (*pods, *self._objects.groups_of(self._subject)))}
        )
        if self._waits_for_leavers():
            told.notes.append(f"It should start on {some(nodes)} once the pods that are stopping have ended.")
            return
        told.state, told.estimated_start = State.STARTING, moment(world.now)
        told.notes.append(f"Nothing blocks it: it should start on {some(nodes)}.")
        told.notes += [f"Last published: {each.message}" for each in last_word[:1]]

    def _waits_for_leavers(self) -> bool:
        """In the world a pod ends as soon as it is told to, and a real one may take all its grace period."""
        told, stops = self._told, self._world.stops
        namespaces = ("", *map(name_of, self._objects.all("Namespace")))
        if not any(is_leaving(pod) for each in namespaces for pod in self._objects.all("Pod", each)):
            return False
        case = self._case(self._settled(False))
        if case is None or (why := case.verdict or case.refusal) is None:
            return False
        told.blockers = [Blocker(STAGES.get(why.reason, Stage.REQUEST), why.reason, why.summary())]
        told.in_the_way = obstacles_of(case, [])
        undecided = {Subject("Pod", *key_in(each.pod).split("/")) for each in stops}
        undecided |= {
            Subject("PodGroup", namespace_of(each.pod), self._objects.group_name_of(each.pod))
            for each in stops
        }
        for each in told.in_the_way:
            # Its grace period has yet to begin.
            each.until = None if (each.kind, each.namespace, each.name) in undecided else each.until
        ends = [
            each.until for each in told.in_the_way if each.until and each.standing is Standing.TERMINATING
        ]
        told.estimated_start = max(ends) if ends and len(ends) == len(told.in_the_way) else None
        return True

    def _job(self, case: Case) -> Json | None:
        group = self._objects.get("PodGroup", case.namespace, case.group_key.partition("/")[2])
        own = self._objects.get(*self._subject) if case.queued and case.group and case.group.job else None
        return self._objects.job_of(group) if group else own

    def _sources(self, case: Case) -> Sources:
        """A gang starts whole, so a change is made to all of its members that wait."""
        name = case.group_key.partition("/")[2]
        others = self._objects.all("Pod", case.namespace) if name and not self._is_at_minimum(case) else ()
        members = [pod for pod in others if is_waiting(pod) and self._objects.group_name_of(pod) == name]
        job = self._job(case)
        return Sources(self._objects, [*self._waiting, *members], [job] if job else [])

    def _goal(self, case: Case) -> Goal:
        subject, heir = self._subject, self._job(case)
        if subject.kind == "Pod":
            heir = source_of(self._objects, self._waiting[0])
        elif subject.kind != "PodGroup":
            heir = None
        successor = Subject(heir["kind"], subject.namespace, name_of(heir)) if heir else subject
        return Goal(subject, successor, minimum_is_enough=not self._is_at_minimum(case))

    def _is_at_minimum(self, case: Case) -> bool:
        return at_minimum(case.scheduler.cluster, case.group_key)

    def _rehearse(self, goal: Goal, edits: Sequence[Edit]) -> Started | None:
        return on_a_copy(self._world, partial(self._settled, True), partial(rehearse, goal=goal, edits=edits))
