"""Pods from the API server as the core's pods."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from weakref import WeakValueDictionary

import msgspec

from berth.api import names
from berth.api.allocation import Allocation, parse_allocation
from berth.api.quantity import parse_duration
from berth.cluster import cpu_requests, gpu_requests
from berth.cluster.agent_signs import agent_of, refusal_of
from berth.cluster.dialects.pods import holds_as_written, own_labels, speaks_a_dialect, with_own_requests
from berth.cluster.dialects.unread import refusals
from berth.cluster.dialects.values import Unsupported
from berth.cluster.dra import pod_claims
from berth.cluster.objects import Metadata, PodObject, PodSpec, seconds
from berth.cluster.requests import check_amounts, container_phases, pod_requests, resize_refused
from berth.cluster.storage import inline_disks
from berth.cluster.unsupported import unsupported
from berth.errors import InvalidField, annotation_field
from berth.placement.model import Phase, Pod, Shape, key_of
from berth.placement.model.constraints import HostPort
from berth.placement.rejections import Reason, Rejection
from berth.placement.tiers import marks

_SHAPING_ANNOTATIONS = (
    names.GPU_COUNT,
    names.GPU_MODELS,
    names.GPU_POLICY,
    names.CPU_POLICY,
    names.NUMA_POLICY,
)
_KEPT_ANNOTATIONS = (names.EXPECTED_RUNTIME, *marks.ANNOTATIONS)
# These replace an evicted pod and think no more of it. A Job would count a failure.
_REPLACING_OWNERS = ("ReplicaSet", "StatefulSet", "ReplicationController", "CloneSet")
_NO_ANNOTATIONS: Mapping[str, str] = {}
_PHASES = {phase.value: phase for phase in Phase}

_shapes: WeakValueDictionary[bytes, Shape] = WeakValueDictionary()


def read_pod(pod: PodObject, scheduler_names: Collection[str] = (names.SCHEDULER,)) -> Pod:
    """Never fails: what is wrong with the pod is in `shape.problem`, and its requests still count."""
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    ours = spec.scheduler_name in scheduler_names
    scheduled, ready = status.condition("PodScheduled"), status.condition("Ready")
    disruption = status.condition("DisruptionTarget")
    created = seconds(metadata.creation_timestamp)
    ephemeral = tuple(f"{metadata.name}-{each['name']}" for each in spec.volumes if "ephemeral" in each)
    named = (
        each["persistentVolumeClaim"]["claimName"] for each in spec.volumes if "persistentVolumeClaim" in each
    )
    labels, shape = _translated(pod) if ours and speaks_a_dialect(pod) else (metadata.labels, shape_of(pod))
    allocation = _allocation(metadata.annotations) if ours and spec.node_name else None
    refusal = refusal_of(pod, allocation)
    controller = next((each for each in metadata.owner_references if each.controller), None)
    return Pod(
        uid=metadata.uid,
        name=metadata.name,
        namespace=_shared(metadata.namespace),
        shape=shape,
        labels=_shared_labels(tuple(labels.items())),
        annotations=_kept(metadata.annotations) if ours else _NO_ANNOTATIONS,
        controlled=any(
            each.controller and each.kind in _REPLACING_OWNERS for each in metadata.owner_references
        ),
        daemon=any(each.kind in ("DaemonSet", "Node") for each in metadata.owner_references),
        owner=_shared(controller.uid) if controller else "",
        owner_kind=_shared(controller.kind) if controller else "",
        revision=_revision(metadata),
        created=created,
        priority=spec.priority,
        preempts=spec.preemption_policy != "Never",
        ours=ours,
        gated=bool(spec.scheduling_gates),
        volume_claims=tuple(dict.fromkeys((*named, *ephemeral))),
        ephemeral_claims=ephemeral,
        disks=tuple(inline_disks(spec.volumes)),
        resource_claims=pod_claims(pod),
        node=_shared(spec.node_name),
        allocation=allocation,
        nominated_node=status.nominated_node_name,
        started=(seconds(scheduled.last_transition_time if scheduled else None) or created)
        if spec.node_name
        else 0,
        phase=_PHASES.get(status.phase, Phase.RUNNING if status.phase else Phase.PENDING),
        ready=ready is not None and ready.status == "True",
        leaving=metadata.deletion_timestamp is not None,
        grace_ends=seconds(metadata.deletion_timestamp),
        disrupted=bool(refusal or (disruption and disruption.status == "True")),
        refusal=refusal,
        agent=agent_of(pod),
    )


@lru_cache(maxsize=16384)
def _shared(text: str) -> str:
    """An equal string that other pods have, to save memory. `sys.intern` would keep it for ever."""
    return text


@lru_cache(maxsize=4096)
def _shared_labels(labels: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return {key: _shared(value) for key, value in labels}


def _revision(metadata: Metadata) -> tuple[str, str] | None:
    for owner in metadata.owner_references:
        if owner.kind == "StatefulSet":
            return owner.uid, metadata.labels.get("controller-revision-hash", "")
        # A Deployment names each ReplicaSet after itself and the template's hash.
        if owner.kind == "ReplicaSet" and (revision := metadata.labels.get("pod-template-hash")):
            deployment = key_of(metadata.namespace, owner.name.removesuffix(f"-{revision}"))
            return _shared(deployment), _shared(revision)
    return None


def _translated(pod: PodObject) -> tuple[Mapping[str, str], Shape]:
    labels = pod.metadata.labels
    try:
        labels = own_labels(pod.metadata)
        if pod.spec.node_name and holds_as_written(pod, _allocation(pod.metadata.annotations)):
            return labels, shape_of(pod)
        own = with_own_requests(pod)
    except InvalidField as error:
        reason = Reason.UNSUPPORTED if isinstance(error, Unsupported) else Reason.INVALID
        return labels, shape_of(pod, Rejection.of(error, reason))
    shape = shape_of(own)
    if shape.problem or not shape.gpus:
        return labels, shape
    callers = frozenset(ask.container for ask in gpu_requests.whole_cards(pod.spec))
    if callers == {ask.container for ask in shape.gpus if ask.whole}:
        return labels, shape
    return labels, _as_the_kubelet_calls(shape, pod_requests(pod).get(names.GPU, 0), callers)


@lru_cache(maxsize=1024)
def _as_the_kubelet_calls(shape: Shape, cards: int, callers: frozenset[str]) -> Shape:
    """Without admission a HAMi share keeps its nvidia.com/gpu, by which the kubelet calls the agent."""
    whole = {ask.container for ask in shape.gpus if ask.whole}
    text = ""
    if twice := callers & shape.slots:
        text = f"container {min(twice)} has both {names.GPU} and {names.GPU_SHARE}; remove the second"
    elif uncalled := whole - callers:
        text = (
            f"container {min(uncalled)} takes a whole card; add {names.GPU}: 1, or turn on Berth's admission"
        )
    # The slot is booked all the same, since only a node that has some can guard a share.
    slots = shape.requests.get(names.GPU_SHARE, 0) + len(callers - whole)
    return replace(
        shape,
        requests={**shape.requests, names.GPU: cards, names.GPU_SHARE: slots},
        slots=shape.slots | (callers - whole),
        problem=Rejection.of(InvalidField("", text)) if text else None,
    )


def _kept(annotations: Mapping[str, str]) -> Mapping[str, str]:
    return {key: annotations[key] for key in _KEPT_ANNOTATIONS if key in annotations} or _NO_ANNOTATIONS


def _allocation(annotations: Mapping[str, str]) -> Allocation | None:
    with suppress(KeyError, InvalidField):
        return parse_allocation(annotations[names.ALLOCATION])
    return None


def shape_of(pod: PodObject, refusal: Rejection | None = None) -> Shape:
    """The one Shape that all pods with these requests and constraints share."""
    spec = pod.spec
    refusal = refusal or _refusal(pod)
    key = msgspec.json.encode(
        (
            msgspec.structs.replace(spec, node_name="", volumes=(), scheduling_gates=(), resource_claims=()),
            [pod.metadata.annotations.get(name) for name in _SHAPING_ANNOTATIONS],
            [
                each
                for each in pod.status.container_statuses + pod.status.init_container_statuses
                if each.resources
            ],
            resize_refused(pod),
            refusal and refusal.text,
        )
    )
    shape = _shapes.get(key)
    if shape is None:
        shape = _shapes[key] = _build_shape(pod, refusal)
    return shape


def _refusal(pod: PodObject) -> Rejection | None:
    if invalid := unsupported(pod) or next(iter(refusals(pod)), None):
        return Rejection.of(invalid, Reason.UNSUPPORTED)
    if (runtime := pod.metadata.annotations.get(names.EXPECTED_RUNTIME)) is not None:
        try:
            parse_duration(runtime)
        except ValueError as error:
            return Rejection.of(InvalidField(annotation_field(names.EXPECTED_RUNTIME), str(error)))
    return None


def _build_shape(pod: PodObject, refusal: Rejection | None) -> Shape:
    spec, annotations = pod.spec, pod.metadata.annotations
    containers = (*spec.containers, *spec.init_containers)
    try:
        check_amounts(spec)
    except InvalidField as error:
        refusal = refusal or Rejection.of(error)
    try:
        requests = pod_requests(pod)
    except ValueError as error:
        # Only a manifest gets here: the API server stores nothing but quantities.
        return Shape(
            requests={"pods": 1}, problem=refusal or Rejection.of(InvalidField("status", str(error)))
        )
    shape = Shape(
        requests={name: n for name, n in requests.items() if name not in names.SHARE_SIZES},
        gpus=gpu_requests.whole_cards(spec),
        phases=tuple(tuple(container.name for container in phase) for phase in container_phases(spec)),
        slots=frozenset(each.name for each in containers if gpu_requests.amount_of(each, names.GPU_SHARE)),
        node_selector=spec.node_selector,
        affinity=spec.affinity,
        tolerations=spec.tolerations,
        spread=spec.topology_spread_constraints,
        host_ports=_host_ports(spec),
        images=tuple(container.image for container in containers),
        problem=refusal,
    )
    try:
        return replace(
            shape,
            gpus=(*shape.gpus, *gpu_requests.shares(spec, annotations)),
            models=gpu_requests.allowed_models(annotations),
            gpu_policy=gpu_requests.gpu_policy(annotations, "annotation"),
            pinning=cpu_requests.pinning(spec, annotations),
        )
    except InvalidField as error:
        return replace(shape, problem=refusal or Rejection.of(error))


def _host_ports(spec: PodSpec) -> tuple[HostPort, ...]:
    """A plain init container has ended before the pod serves, so its ports don't count."""
    ports = (port for container in container_phases(spec)[0] for port in container.ports if port.host_port)
    return tuple(HostPort(port.host_port, port.protocol, port.host_ip) for port in ports)
