"""GPUShareClaims: turning the claim that a pod names into what the pod asks."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import lru_cache

from msgspec import Struct, structs

from berth.api import InvalidField, names
from berth.api.gpu_models import BARRED, model_named, wanted_models
from berth.placement.devices.dra.asks import with_asks
from berth.placement.devices.gpus import model_allowed
from berth.placement.model import GpuAsk, GpuPolicy, Pod, Shape
from berth.placement.rejections import Reason, Rejection
from berth.placement.state.cluster import Cluster, Ledger
from berth.placement.state.indexes import unlist
from berth.placement.state.node_state import NodeState, card_charges


class Claim(Struct, frozen=True, kw_only=True):
    name: str
    cards: int = 1
    memory_mib: int = 0
    percent: int = 0
    models: tuple[str, ...] = ()
    policy: GpuPolicy | None = None
    container: str = ""
    problem: InvalidField | None = None


class ClaimHolders(Ledger):
    """The placed pods of each claim."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._pods: defaultdict[str, dict[str, Pod]] = defaultdict(dict)

    def add(self, pod: Pod, node: NodeState) -> None:
        if claim := pod.claim:
            self._pods[claim][pod.uid] = pod

    def remove(self, pod: Pod, node: NodeState) -> None:
        if claim := pod.claim:
            unlist(self._pods, claim, pod.uid)

    def pods(self, claim: str) -> list[Pod]:
        return list(self._pods.get(claim, {}).values())

    def on_cards(self, claim: str) -> Counter[str]:
        return Counter(uuid for pod in self.pods(claim) for uuid in card_charges(pod))


def spreads_by_claim(pod: Pod) -> bool:
    return pod.shape.gpu_policy is GpuPolicy.SPREAD and bool(pod.claim)


def resolve(cluster: Cluster, pod: Pod) -> Pod | Rejection:
    """The pod with its claim's share in its shape, or why it can't be offered to any node."""
    shape = pod.shape
    if shape.problem:
        return shape.problem
    wakes = frozenset({(Claim, pod.claim)} if pod.claim else ())
    if pod.claim:
        claim = cluster.catalog.get(Claim, pod.claim)
        if claim is None:
            text = f"GPUShareClaim {pod.labels[names.GPU_CLAIM]} doesn't exist in this namespace"
            return Rejection(Reason.CLAIM, text, wakes=wakes)
        match _with_claim(shape, claim):
            case str() as problem:
                return Rejection(Reason.INVALID, f"GPUShareClaim {claim.name}: {problem}", wakes=wakes)
            case claimed:
                shape = claimed
                pod = structs.replace(pod, shape=shape)
    if invalid := slot_problem(shape):
        return Rejection(Reason.INVALID, str(invalid), wakes=wakes)
    return with_asks(cluster, pod) if pod.resource_claims else pod


@lru_cache(maxsize=1024)
def _with_claim(shape: Shape, claim: Claim) -> Shape | str:
    if claim.problem:
        return str(claim.problem)
    container = claim.container or shape.phases[0][0]
    if not any(container in phase for phase in shape.phases):
        return f"spec.container: the pod has no container named {container!r}"
    if any(ask.container == container for ask in shape.gpus):
        return f"container {container} also asks for GPUs in its resources; use one or the other"
    models = claim.models or shape.models
    if claim.models and shape.models:
        models = _in_both(claim.models, shape.models)
        if not models:
            return f"spec.models has nothing in common with the pod's {names.GPU_MODELS}"
    return replace(
        shape,
        gpus=(*shape.gpus, GpuAsk(container, claim.cards, claim.memory_mib, claim.percent)),
        models=models,
        gpu_policy=shape.gpu_policy or claim.policy,
    )


def _in_both(claimed: tuple[str, ...], own: tuple[str, ...]) -> tuple[str, ...]:
    """Where one selector narrows another, the narrower stands. Only a pod can bar a model."""
    named = map(model_named, wanted_models(own))
    wanted = (
        *(model for model in claimed if model_allowed(own, model)),
        *(model for model in named if model_allowed(claimed, model) and model not in claimed),
    )
    return wanted and (*wanted, *(each for each in own if each.startswith(BARRED)))


def slot_problem(shape: Shape) -> InvalidField | None:
    if not shape.slots and not shape.gpus:
        return None
    sharing = {ask.container for ask in shape.gpus if not ask.whole}
    if lacking := sharing - shape.slots:
        cause = (
            f"container {min(lacking)} has a GPU share but no {names.GPU_SHARE}: 1 in resources.limits; "
            "add it, or turn on Berth's admission, which does"
        )
    elif idle := shape.slots - sharing:
        cause = (
            f"container {min(idle)} has {names.GPU_SHARE} but no share; add {names.GPU_MEMORY}, "
            f"{names.GPU_PERCENT} or the label {names.GPU_CLAIM}"
        )
    else:
        return None
    return InvalidField("", cause, names.GPU_SHARE)
