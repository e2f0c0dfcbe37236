"""A snapshot brought to life: changes are made to it, and it runs until nothing more happens."""

import math
from collections.abc import Iterator

import msgspec

from berth.api import names
from berth.api.disabled_gpus import names_card
from berth.api.text import comma_separated
from berth.cluster.fields import MIRROR
from berth.cluster.objects import PodObject, seconds
from berth.cluster.pods import read_pod
from berth.cluster.raw import Json, controller_of, is_leaving, uid_of
from berth.cluster.tier_metadata import metadata_on_bind
from berth.errors import BerthError, InvalidField
from berth.placement.decisions import Bind, Evict, Fault
from berth.placement.devices.dra.cards import cards_in
from berth.placement.gangs.groups import Group, Progress
from berth.placement.model import Pod
from berth.placement.preemption.budgets import affordable
from berth.placement.rules.registry import Rules
from berth.whatif import kinds
from berth.whatif.admission import Admission
from berth.whatif.controllers.base import Parts
from berth.whatif.controllers.manager import Controllers
from berth.whatif.edits import Edits
from berth.whatif.kinds import Kind, find_kind
from berth.whatif.operator import Operator
from berth.whatif.pods import Pods, is_active
from berth.whatif.resource_claims import ResourceClaims
from berth.whatif.resource_quotas import ResourceQuotas
from berth.whatif.snapshot import Settings, Snapshot
from berth.whatif.store import Ref, Store, annotated, edited
from berth.whatif.volumes import Volumes

# The core puts some looks off for a second, so a world is at rest only after this long without news.
_QUIET_SECONDS = 2.0
# A pod that is this far past its grace period is stuck, as on a node that is down.
_STUCK_SECONDS = 60.0
_MOST_ROUNDS = 100_000


class World:
    """It changes neither the snapshot nor any cluster, so several worlds can be made from one snapshot."""

    def __init__(self, snapshot: Snapshot, rules: Rules | None = None, *, forecasts: bool = True) -> None:
        """Without `forecasts`, the waiting jobs' status keeps the positions and estimates that it had."""
        self.settings = settings = snapshot.settings or Settings()
        self.store = store = Store(snapshot)
        self._operator = operator = Operator(store, snapshot, rules or Rules())
        self.scheduler = operator.scheduler
        if not forecasts:
            self.scheduler.queues.status.forecast.turn_off()
        # What it could not model, as (subject, words), in order.
        self.notes: dict[tuple[Ref, str], None] = {}
        # The evictions that an operator which only reports would announce.
        self.reported: list[Evict] = []
        self.moved: list[Evict] = []
        admission = Admission(store, settings, operator.entries.around, operator.entries.plugins)
        self._volumes = Volumes(store, self.scheduler.cluster, self.note)
        self._pods = pods = Pods(
            store, admission, ResourceQuotas(store, operator.entries.plugins), self._volumes
        )
        self.starts, self.stops, self.refusals = pods.starts, pods.stops, pods.refusals
        self._claims = ResourceClaims(store, self.scheduler.cluster, self.note)
        parts = Parts(store, pods, self._volumes, self._claims, operator, self.note)
        self._controllers = Controllers(parts)
        self._edits = Edits(snapshot, parts, admission, self._controllers)
        self._draining: list[str] = []
        # False to see how things stand while the pods that are told to stop take their time.
        self.pods_end = True
        pods.leaving += [
            uid_of(pod)
            for pod in store.all(kinds.POD)
            if is_leaving(pod) and seconds(pod["metadata"]["deletionTimestamp"]) > store.now - _STUCK_SECONDS
        ]

    @property
    def now(self) -> float:
        return self.store.now

    def note(self, subject: Ref, words: str) -> None:
        self.notes[subject, words] = None

    def apply(self, manifest: Json, namespace: str = "default") -> tuple[Ref, str]:
        """As `kubectl apply`. Says "created", "changed" or "unchanged". Raises InvalidField if refused."""
        applied = self._edits.apply(_known(manifest), manifest, namespace, whole=False)
        # So that its pods are older than those of the next manifest.
        self._controllers.run()
        return applied

    def replace(self, body: Json) -> tuple[Ref, str]:
        """As `kubectl replace`, for an edited copy of an object: what it lacks is removed."""
        return self._edits.apply(_known(body), body, "default", whole=True)

    def delete(self, body: Json, namespace: str = "default") -> Ref | None:
        """The object of that kind and name, and all that it owns. None if there is no such object."""
        metadata = body["metadata"]
        stored = self.store.get(
            _known(body), metadata.get("namespace") or namespace, metadata.get("name", "")
        )
        if stored is None:
            return None
        self._edits.delete(stored)
        return Ref.of(stored)

    def drain(self, name: str) -> None:
        """As `kubectl drain --ignore-daemonsets --force`. `undrained` lists what budgets keep there."""
        if (node := self.store.get(kinds.NODE, "", name)) is None:
            raise BerthError(f"there is no node {name}")
        self.store.put(edited(node, "spec", unschedulable=True))
        self._draining.append(name)

    def disable(self, name: str, card: str) -> None:
        """Adds the card, by index or UUID, to the node's list of disabled ones."""
        node, state = self.store.get(kinds.NODE, "", name), self.scheduler.cluster.nodes.states.get(name)
        if node is None or state is None or state.node is None:
            raise BerthError(f"there is no node {name}")
        cards = cards_in(state.node.pools) if state.node.dra_cards else state.node.cards
        if not any(names_card(card, each) for each in cards):
            raise BerthError(f"node {name} has no card with the UUID or index {card!r:.60}")
        listed = node["metadata"].get("annotations", {}).get(names.DISABLED_GPUS, "")
        self.store.put(annotated(node, {names.DISABLED_GPUS: ",".join([*comma_separated(listed), card])}))

    def undrained(self) -> Iterator[Json]:
        for node in self._draining:
            for pod in self._edits.pods_on(node):
                daemon = (controller_of(pod) or {}).get("kind") == kinds.DAEMON_SET.name
                if not daemon and MIRROR not in pod["metadata"].get("annotations", {}):
                    yield pod

    def take_up_seats(self) -> None:
        """So that quotas count the room that jobs hold, as well as their pods."""
        self._operator.take_up_seats()

    def settle(self, seconds: float = 0) -> None:
        """Runs to rest, and on through the timers that are due within `seconds`. No pod ever finishes."""
        store, until = self.store, self.now + seconds
        quiet_at = self.now + _QUIET_SECONDS
        for _ in range(_MOST_ROUNDS):
            events = len(self.starts) + len(self.stops)
            if self._round():
                if events != len(self.starts) + len(self.stops):
                    quiet_at = self.now + _QUIET_SECONDS
                continue
            if self.scheduler.refresh_causes():
                continue
            end = max(quiet_at, min(until, self._first_declared_end()))
            if (due := self._next_due()) > end:
                store.now = float(math.ceil(max(self.now + 1, quiet_at)))
                return
            store.now = float(max(math.ceil(due), self.now + 1))
        raise BerthError("the cluster would not come to rest; please report this, with a snapshot")

    def pods_of(self, workload: Json) -> list[Json]:
        """Those that run or wait."""
        pods = self.store.all(kinds.POD, workload["metadata"].get("namespace", ""))
        return [
            pod for pod in pods if is_active(pod) and uid_of(self.store.workload_of(pod)) == uid_of(workload)
        ]

    def group_of(self, job: Json) -> str:
        """The key of a queued job's PodGroup, or nothing."""
        entry = self._operator.entries.by_uid.get(uid_of(job))
        return entry.job.group_key if entry else ""

    def status_of(self, body: Json) -> Json:
        """What the operator would now write on an object of Berth's kinds."""
        return self._operator.status_of(body)

    def _round(self) -> bool:
        """Whether anything happened. Controllers are quicker than a pod's end, and a drain is the slowest."""
        version = self.store.version
        self._controllers.run()
        self._controllers.update_budgets()
        for decision in self._operator.decide():
            match decision:
                case Bind(pods):
                    self._bind(pods)
                case Evict():
                    self._evict(decision)
                case Fault(error):
                    self.note(Ref("Scheduler", "", names.SCHEDULER), f"a rule failed: {error!r}")
        if version == self.store.version:
            self._evict_for_drains()
        if version == self.store.version and self.pods_end:
            self._pods.end_leaving()
        return version != self.store.version

    def _bind(self, gang: tuple[Pod, ...]) -> None:
        for seated in gang:
            stored = self.store.by_uid(seated.uid)
            if stored is None or seated.allocation is None:
                continue
            self._volumes.carry_out(seated)
            self._claims.carry_out(seated)
            labels, annotations = metadata_on_bind(self.scheduler.cluster, seated, stored["metadata"])
            stored = edited(stored, "metadata", labels=labels, annotations=annotations)
            self._pods.start(annotated(stored, {names.ALLOCATION: seated.allocation.to_json()}), seated.node)

    def _evict(self, evict: Evict) -> None:
        if evict.report_only:
            self.reported.append(evict)
            return
        self._controllers.update_budgets()
        asks_budgets = not (evict.begun or evict.restart)
        if asks_budgets and not affordable(self.scheduler.cluster.catalog, evict.victims[:1]):
            self.scheduler.eviction_refused(evict.victims, self.now)
            return
        if evict.move:
            self.moved.append(evict)
        # A queued job that goes whole is suspended, which counts as no failure.
        suspended = evict.whole_gang and self._operator.has_job(evict.victims[0].group)
        for pod in filter(None, (self.store.by_uid(each.uid) for each in evict.victims)):
            if suspended:
                self._pods.stop(pod, evict.cause, evicted=True, beneficiary=evict.beneficiary)
            else:
                self._edits.evict(pod, evict.cause, evict.beneficiary, by_berth=True)
        self._controllers.update_budgets()

    def _evict_for_drains(self) -> None:
        for pod in list(self.undrained()):
            if affordable(self.scheduler.cluster.catalog, [read_pod(msgspec.convert(pod, PodObject))]):
                self._edits.evict(pod, f"as node {pod['spec']['nodeName']} is drained")

    def _next_due(self) -> float:
        times = (self.scheduler.next_due(), self._controllers.next_due())
        return min((each for each in times if each is not None), default=math.inf)

    def _first_declared_end(self) -> float:
        """A backfilled job never finishes here, so past its declared time it would seem to overrun."""
        catalog = self.scheduler.cluster.catalog
        ends = (
            progress.admitted_at + group.runtime - 1
            for key, progress in catalog.all(Progress).items()
            if progress.backfilled
            and progress.admitted_at
            and (group := catalog.get(Group, key))
            and group.runtime
        )
        return min((end for end in ends if end + 1 > self.now), default=math.inf)


def _known(body: Json) -> Kind:
    if (kind := find_kind(body)) is None:
        raise InvalidField("kind", f"{body.get('kind')} is not a kind that bears on scheduling")
    return kind
