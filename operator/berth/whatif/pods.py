"""A pod's life in a world, and the record of it. A pod is ready as soon as it has a node."""

from collections import Counter
from dataclasses import dataclass

from berth.cluster.objects import seconds
from berth.cluster.outbox import timestamp
from berth.cluster.raw import Json, condition_of, dig, has_ended, is_leaving, name_of, uid_of
from berth.errors import InvalidField
from berth.placement.actions.give_up import PATIENCE_SECONDS
from berth.placement.model import Phase
from berth.whatif import kinds
from berth.whatif.admission import Admission
from berth.whatif.resource_quotas import ResourceQuotas
from berth.whatif.store import Ref, Store, edited, owned_by
from berth.whatif.volumes import Volumes

# A mistyped count must not take all memory.
MOST_NEW_PODS = 50_000


@dataclass(frozen=True)
class Start:
    # As it was once bound.
    pod: Json
    workload: Ref
    at: float


@dataclass(frozen=True)
class Stop:
    # As it was while it ran.
    pod: Json
    workload: Ref
    at: float
    # Completes "Evicted ..." or "Stopped ...".
    cause: str
    # False if its own workload let it go.
    evicted: bool
    # The pod or gang that gets the room, as namespace/name.
    beneficiary: str = ""


def node_of(pod: Json) -> str:
    return str(dig(pod, "spec", "nodeName", default=""))


def phase_of(pod: Json) -> str:
    return str(dig(pod, "status", "phase", default=Phase.PENDING))


def is_active(pod: Json) -> bool:
    return not has_ended(pod) and not is_leaving(pod)


def ready_since(pod: Json) -> str | None:
    """None unless it is ready."""
    ready = condition_of(pod, "Ready")
    return str(ready.get("lastTransitionTime", "")) if ready.get("status") == "True" else None


def is_ready(pod: Json) -> bool:
    return is_active(pod) and ready_since(pod) is not None


class Pods:
    def __init__(self, store: Store, admission: Admission, quotas: ResourceQuotas, volumes: Volumes) -> None:
        self._store = store
        self._admission = admission
        self._quotas = quotas
        self._volumes = volumes
        self._numbers: Counter[tuple[str, str]] = Counter()
        self._made = 0
        self.starts: list[Start] = []
        self.stops: list[Stop] = []
        # Why a workload's pods can't be created.
        self.refusals: dict[Ref, str] = {}
        # The uids of the pods that are terminating, in order.
        self.leaving: list[str] = []

    def create(self, manifest: Json) -> Json:
        """Raises InvalidField if the API server would refuse it."""
        admitted = self._admission.pod(manifest)
        self._quotas.check_room(admitted)
        pod = self._store.create(admitted)
        self._volumes.add_ephemeral_claims(pod)
        return self.start(pod, node_of(pod)) if node_of(pod) else pod

    def create_for(
        self, owner: Json, template: Json, labels: Json | None = None, name: str = ""
    ) -> Json | None:
        """None if the API server would refuse it."""
        workload = Ref.of(self._store.workload_of(owner))
        manifest = self._from_template(owner, template, labels or {}, name or self._new_name(workload))
        try:
            if self._made >= MOST_NEW_PODS:
                raise InvalidField("", f"a plan makes at most {MOST_NEW_PODS} pods")
            pod = self.create(manifest)
        except InvalidField as error:
            self.refusals[workload] = str(error)
            return None
        self._made += 1
        self.refusals.pop(workload, None)
        return pod

    def scheduler_of(self, owner: Json, template: Json) -> str:
        """The one that pods from this template would go to."""
        try:
            pod = self._admission.pod(self._from_template(owner, template, {}, name_of(owner)))
        except InvalidField:
            pod = template
        return str(dig(pod, "spec", "schedulerName", default=""))

    def start(self, pod: Json, node: str) -> Json:
        since = {"status": "True", "lastTransitionTime": timestamp(self._store.now)}
        conditions = [since | {"type": each} for each in ("PodScheduled", "Ready")]
        status = {"phase": Phase.RUNNING.value, "conditions": conditions}
        if claims := dig(pod, "status", "resourceClaimStatuses"):
            status["resourceClaimStatuses"] = claims
        pod = self._store.put(edited(pod, "spec", nodeName=node) | {"status": status})
        self.starts.append(Start(pod, Ref.of(self._store.workload_of(pod)), self._store.now))
        return pod

    def stop(self, pod: Json, cause: str, *, evicted: bool = False, beneficiary: str = "") -> None:
        """A pod that runs keeps its room until `end_leaving`."""
        if is_leaving(pod):
            return
        if not node_of(pod) or has_ended(pod):
            self.remove(pod)
            return
        workload = Ref.of(self._store.workload_of(pod))
        self.stops.append(Stop(pod, workload, self._store.now, cause, evicted, beneficiary))
        self._store.put(edited(pod, "metadata", deletionTimestamp=timestamp(self._store.now)))
        self.leaving.append(uid_of(pod))

    def end_leaving(self) -> None:
        """One that is long past its grace period is taken to stay."""
        leaving, self.leaving = self.leaving, []
        for pod in filter(None, map(self._store.by_uid, leaving)):
            grace_ends = seconds(pod["metadata"].get("deletionTimestamp"))
            if not (grace_ends and grace_ends + PATIENCE_SECONDS < self._store.now):
                self.remove(pod)

    def remove(self, pod: Json) -> None:
        self._store.remove(pod)
        for claim in self._store.owned(pod, kinds.VOLUME_CLAIM):
            self._store.remove(claim)

    def _from_template(self, owner: Json, template: Json, labels: Json, name: str) -> Json:
        metadata = {
            "name": name,
            "labels": dig(template, "metadata", "labels", default={}) | labels,
            "annotations": dig(template, "metadata", "annotations", default={}),
        }
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata | owned_by(owner)}
        return pod | {"spec": template.get("spec", {})}

    def _new_name(self, workload: Ref) -> str:
        stem = workload.namespace, workload.name
        while True:
            self._numbers[stem] += 1
            name = f"{workload.name}-new-{self._numbers[stem]}"
            if self._store.get(kinds.POD, workload.namespace, name) is None:
                return name
