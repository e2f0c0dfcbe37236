"""What other schedulers' keys say of cards, cores, capacity and preemption, in Berth's terms."""

from collections.abc import Mapping

import msgspec

from berth.api import names
from berth.api.gpu_models import anywhere
from berth.api.text import comma_separated
from berth.cluster.dialects import keys
from berth.cluster.dialects.values import Unsupported, one_of
from berth.cluster.objects import Metadata, Part
from berth.errors import InvalidField, annotation_field
from berth.placement.model import CpuPolicy, GpuPolicy, NumaPolicy
from berth.placement.state.node_types import NodeType

# The node types that each value of burst-resource tries, in order. To ACK a spot node is an ECS instance too.
BURSTS = {
    "ecs": (NodeType.ECS, NodeType.SPOT),
    "eci": (NodeType.ECS, NodeType.SPOT, NodeType.ECI),
    "eci_only": (NodeType.ECI,),
}

_FLAGS = {"true": True, "false": False}
# Berth chooses cards by their links under every policy.
_POLICIES = {"binpack": GpuPolicy.BINPACK, "spread": GpuPolicy.SPREAD, "topology-aware": None, "numa": None}
_GO_TRUE = ("1", "t", "T", "true", "True", "TRUE")
# Only the strict ones are a promise, which takes pinned cores to keep.
_VOLCANO_NUMA = {
    "none": None,
    "best-effort": None,
    "restricted": NumaPolicy.RESTRICTED,
    "single-numa-node": NumaPolicy.SINGLE,
}


class _NumaSpec(
    Part, frozen=True, rename={"policy": "numaTopologyPolicy", "alone": "singleNUMANodeExclusive"}
):
    policy: str = NumaPolicy.BEST_EFFORT
    alone: str = ""


def read_choices(metadata: Metadata, *, uses_cards: bool) -> dict[str, str]:
    annotations, cpu = metadata.annotations, _cpu_policy(metadata)
    aligns = bool(uses_cards or cpu or names.CPU_POLICY in annotations)
    numa = (
        _numa_spec(annotations, keys.ACK_NUMA, aligns=aligns)
        or _numa_spec(annotations, keys.KOORD_NUMA, aligns=aligns)
        or _volcano_numa(annotations)
        or (_hami_numa(annotations) if uses_cards else None)
    )
    chosen = {
        names.GPU_MODELS: _models(annotations),
        names.GPU_POLICY: _gpu_policy(annotations),
        names.CPU_POLICY: cpu,
        names.NUMA_POLICY: numa,
    }
    return {key: str(value) for key, value in chosen.items() if value}


def read_burst(metadata: Metadata) -> str:
    """A key of `BURSTS`, or nothing."""
    if metadata.labels.get(keys.ACK_ECI, "").lower() == "true":
        return "eci_only"
    text = metadata.annotations.get(keys.ACK_BURST)
    return one_of(annotation_field(keys.ACK_BURST), text, {name: name for name in BURSTS}) if text else ""


def is_shielded(metadata: Metadata) -> bool:
    labels, key = metadata.labels, keys.VOLCANO_PREEMPTIBLE
    # Volcano reads the annotation first, and takes what it can't parse for false.
    return (
        metadata.annotations.get(key, labels.get(key, "true")) not in _GO_TRUE
        or "false" in (labels.get(keys.ACK_PREEMPTIBLE), labels.get(keys.KOORD_PREEMPTIBLE))
        or labels.get(keys.KOORD_NOT_PREEMPTIBLE) == "true"
    )


def pinning_key(metadata: Metadata) -> str:
    """The key by which the pod asks for cores of its own, if any does."""
    annotations = metadata.annotations
    switch = annotations.get(keys.ACK_CPUSET, "false")
    if one_of(annotation_field(keys.ACK_CPUSET), switch, _FLAGS | {"required": True}):
        return keys.ACK_CPUSET
    if metadata.labels.get(keys.KOORD_QOS) in ("LSE", "LSR"):
        return keys.KOORD_QOS
    return keys.VOLCANO_NUMA if _volcano_numa(annotations) else ""


def _models(annotations: Mapping[str, str]) -> str:
    models = []
    for key, mark in ((keys.HAMI_MODELS, ""), (keys.HAMI_NOT_MODELS, "!")):
        text = annotations.get(key, "")
        if len(text) > 500 or any(each in text for each in "|;[]\"'*!"):
            cause = f"must list models with commas between, such as A100,V100 (got {text!r:.40})"
            raise InvalidField(annotation_field(key), cause)
        parts = comma_separated(text)
        if any(each.lower() == "tesla" for each in parts):
            cause = "Berth drops Tesla from a model's name; list the models, such as T4,V100"
            raise Unsupported(annotation_field(key), cause)
        models += [mark + anywhere(each) for each in parts]
    return ",".join(models)


def _gpu_policy(annotations: Mapping[str, str]) -> GpuPolicy | None:
    """Berth has one policy for both choices, and HAMi's for the cards comes first. Each may be a list."""
    policies = []
    for key in (keys.HAMI_CARD_POLICY, keys.HAMI_NODE_POLICY):
        for text in filter(str.strip, annotations.get(key, "").split(",")):
            if text.strip() == "mutex":
                cause = f"Berth doesn't keep a share to idle cards; ask for whole ones with {names.GPU} alone"
                raise Unsupported(annotation_field(key), cause)
            policies.append(one_of(annotation_field(key), text, _POLICIES))
    return next(filter(None, policies), None)


def _cpu_policy(metadata: Metadata) -> CpuPolicy | None:
    if (key := pinning_key(metadata)) != keys.ACK_CPUSET:
        return CpuPolicy.PINNED if key else None
    policies = {"static-burst": CpuPolicy.BURST, "none": CpuPolicy.PINNED}
    text = metadata.annotations.get(keys.ACK_CPU_POLICY) or "none"
    return one_of(annotation_field(keys.ACK_CPU_POLICY), text, policies)


def _numa_spec(annotations: Mapping[str, str], key: str, *, aligns: bool) -> NumaPolicy | None:
    """`aligns` says whether the pod has cards or cores to keep together."""
    if (text := annotations.get(key)) is None:
        return None
    field = annotation_field(key)
    try:
        spec = msgspec.json.decode(text, type=_NumaSpec)
    except (msgspec.MsgspecError, RecursionError):
        cause = f'must be JSON such as {{"numaTopologyPolicy": "SingleNUMANode"}} (got {text!r:.40})'
        raise InvalidField(field, cause) from None
    if spec.alone.lower() == "required":
        cause = "Berth doesn't keep pods that span NUMA nodes away from those that don't; use Preferred"
        raise Unsupported(field, f"singleNUMANodeExclusive: {cause}")
    try:
        stated = spec.policy or NumaPolicy.BEST_EFFORT
        policy = one_of("numaTopologyPolicy", stated, {each.value: each for each in NumaPolicy})
    except InvalidField as error:
        raise error.within(field) from None
    if policy is not NumaPolicy.BEST_EFFORT and not aligns:
        cause = f"the pod has neither cards nor pinned cores to keep together; add {names.CPU_POLICY}: Pinned"
        raise InvalidField(field, cause)
    return policy


def _volcano_numa(annotations: Mapping[str, str]) -> NumaPolicy | None:
    text = annotations.get(keys.VOLCANO_NUMA) or "none"
    return one_of(annotation_field(keys.VOLCANO_NUMA), text, _VOLCANO_NUMA)


def _hami_numa(annotations: Mapping[str, str]) -> NumaPolicy | None:
    text = annotations.get(keys.HAMI_NUMA, "false")
    bound = one_of(annotation_field(keys.HAMI_NUMA), text, _FLAGS | {"1": True, "0": False})
    return NumaPolicy.SINGLE if bound else None
