"""A pod's claims and templates as part of its shape, and what is left of them once some are allocated."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from msgspec import structs

from berth.api import names
from berth.api.allocation import ClaimGrant
from berth.placement.devices.dra import selectors
from berth.placement.devices.dra.effort import too_costly
from berth.placement.devices.dra.matching import matching
from berth.placement.model import Pod, Shape, key_of
from berth.placement.model.dra import (
    EXTENDED,
    ClaimAsk,
    ClaimSpec,
    ClaimTemplate,
    DeviceClass,
    DeviceSlice,
    NoDra,
    Option,
    PodClaim,
    Pool,
    ResourceClaim,
)
from berth.placement.rejections import Reason, Rejection
from berth.placement.state.catalog import Catalog
from berth.placement.state.cluster import Cluster
from berth.placement.state.node_table import NodeTable


def with_asks(cluster: Cluster, pod: Pod) -> Pod | Rejection:
    """A template stands for a claim that is yet to be made."""
    if absent := cluster.catalog.get(NoDra, ""):
        return Rejection(Reason.UNSUPPORTED, f"spec.resourceClaims: {absent.cause}", wakes=frozenset({NoDra}))
    if refusal := _effort_refusal(cluster, pod):
        return refusal
    asks, seen = [], set()
    for entry in pod.resource_claims:
        if entry.name == EXTENDED:
            # Left by an earlier try. The node that is chosen decides whether there is one.
            continue
        if isinstance(ask := _ask(cluster, pod, entry), Rejection):
            return ask
        # Two entries may name one claim.
        if not entry.claim or entry.claim not in seen:
            asks.append(ask)
        seen.add(entry.claim)
    return structs.replace(pod, shape=_shape_with(pod.shape, tuple(asks)))


def awaited_claim(pod: Pod) -> Rejection | None:
    """For a real pod, whose status will name the claim."""
    for entry in pod.resource_claims:
        if not entry.claim:
            text = f"its claim {entry.name} hasn't been made from ResourceClaimTemplate {entry.template} yet"
            return Rejection(Reason.CLAIM, text, wakes=frozenset({_template_of(pod, entry)}))
    return None


def claim_refusal(catalog: Catalog, pod: Pod, entry: PodClaim) -> Rejection | None:
    """Why the named claim lets the pod start on no node."""
    key = key_of(pod.namespace, entry.claim)
    claim, reason = catalog.get(ResourceClaim, key), Reason.CLAIM
    if claim is None:
        text = " doesn't exist in this namespace"
    elif claim.terminating:
        text = " is being deleted"
    elif entry.template and claim.owner != pod.uid:
        text = " wasn't made for this pod"
    elif claim.problem:
        text, reason = f": {claim.problem}", Reason.UNSUPPORTED
    else:
        return None
    return Rejection(reason, f"ResourceClaim {entry.claim}{text}", wakes=frozenset({(ResourceClaim, key)}))


def allocated(cluster: Cluster, pod: Pod) -> tuple[ClaimGrant, ...]:
    """Those of its claims that have their devices, in the API or through another pod's seat."""
    return tuple(
        ClaimGrant(entry.name, entry.claim, known.devices)
        for entry in pod.resource_claims
        if entry.claim
        and entry.name != EXTENDED
        and (known := cluster.claims.grant_of(key_of(pod.namespace, entry.claim)))
    )


def last_users(cluster: Cluster, pod: Pod) -> list[Pod]:
    """The pods of those of its claims that all their pods are leaving. It would keep those allocated."""
    found: list[Pod] = []
    for grant in allocated(cluster, pod):
        users = [cluster.pods[uid] for uid in cluster.claims.of(key_of(pod.namespace, grant.claim))]
        if all(each.leaving and not each.overdue for each in users):
            found += users
    return found


def without_allocated(cluster: Cluster, pod: Pod) -> Pod:
    """The pod as the rules are to judge it: a claim that has its devices asks for none, and costs nothing."""
    if not pod.resource_claims:
        return pod
    grants = allocated(cluster, pod)
    joined = frozenset(each.claim for each in grants)
    pod = pod if pod.joined == joined else structs.replace(pod, joined=joined)
    return without_asks(pod, {each.name for each in grants})


def each_claim_once(cluster: Cluster, pods: Sequence[Pod]) -> Sequence[Pod]:
    """For sums: of the pods that share a claim, only the first asks for it."""
    if not any(pod.shape.claims for pod in pods):
        return pods
    seen: set[str] = set()
    result = []
    for pod in pods:
        shared = [entry for entry in pod.resource_claims if not entry.template]
        repeats = {entry.name for entry in shared if entry.claim in seen}
        seen.update(entry.claim for entry in shared)
        result.append(without_asks(without_allocated(cluster, pod), repeats))
    return result


def without_asks(pod: Pod, entries: Collection[str]) -> Pod:
    if not entries:
        return pod
    left = tuple(ask for ask in pod.shape.claims if ask.name not in entries)
    return structs.replace(pod, shape=_shape_with(pod.shape, left))


def pools_of(nodes: NodeTable) -> Collection[Pool]:
    return nodes.derived(
        Pool, lambda: dict.fromkeys(pool for state in nodes if state.node for pool in state.node.pools)
    )


@lru_cache(maxsize=4096)
def _shape_with(shape: Shape, asks: tuple[ClaimAsk, ...]) -> Shape:
    return shape if shape.claims == asks else replace(shape, claims=asks)


def _template_of(pod: Pod, entry: PodClaim) -> Hashable:
    return ClaimTemplate, key_of(pod.namespace, entry.template)


def _effort_refusal(cluster: Cluster, pod: Pod) -> Rejection | None:
    catalog, specs = cluster.catalog, []
    for entry in pod.resource_claims:
        source: ResourceClaim | ClaimTemplate | None
        if entry.claim:
            source = catalog.get(ResourceClaim, key_of(pod.namespace, entry.claim))
        else:
            source = catalog.get(ClaimTemplate, key_of(pod.namespace, entry.template))
        if source:
            specs.append(source.spec)
    text = cluster.nodes.derived((too_costly, *specs), lambda: too_costly(specs, pools_of(cluster.nodes)))
    wakes = frozenset({DeviceSlice, ResourceClaim, ClaimTemplate})
    return Rejection(Reason.UNSUPPORTED, text, wakes=wakes) if text else None


def _ask(cluster: Cluster, pod: Pod, entry: PodClaim) -> ClaimAsk | Rejection:
    catalog = cluster.catalog
    source: ResourceClaim | ClaimTemplate | None
    if entry.claim:
        if refusal := claim_refusal(catalog, pod, entry):
            return refusal
        title = f"ResourceClaim {entry.claim}"
        source = catalog.all(ResourceClaim)[key_of(pod.namespace, entry.claim)]
        wakes = frozenset({DeviceClass, (ResourceClaim, source.key)})
    else:
        title, wakes = f"ResourceClaimTemplate {entry.template}", frozenset({_template_of(pod, entry)})
        if (source := catalog.get(ClaimTemplate, key_of(pod.namespace, entry.template))) is None:
            return Rejection(Reason.CLAIM, f"{title} doesn't exist in this namespace", wakes=wakes)
        if source.problem:
            return Rejection(Reason.UNSUPPORTED, f"{title}: {source.problem}", wakes=wakes)
    spec, shared = source.spec, not entry.template
    key = entry.name, spec, shared, catalog.version(DeviceClass)
    ask = cluster.nodes.derived(key, lambda: _with_classes(cluster, entry.name, spec, shared))
    if not isinstance(ask, Rejection):
        return ask
    if isinstance(source, ResourceClaim) and source.devices is not None:
        # It needs its class no more.
        return ClaimAsk(name=entry.name, spec=spec, shared=shared)
    return replace(ask, text=f"{title}: {ask.text}", wakes=wakes | {DeviceClass})


def _with_classes(cluster: Cluster, name: str, spec: ClaimSpec, shared: bool) -> ClaimAsk | Rejection:
    requests = []
    for options in spec.requests:
        complete = []
        for option in options:
            if (known := cluster.catalog.get(DeviceClass, option.device_class)) is None:
                return Rejection(Reason.CLAIM, f"DeviceClass {option.device_class} doesn't exist")
            for owner, expressions in (
                (f"DeviceClass {known.name}", known.selectors),
                (f"request {option.name}", option.selectors),
            ):
                if problem := next(filter(None, map(selectors.problem, expressions)), ""):
                    return Rejection(Reason.UNSUPPORTED, f"a selector of {owner}: {problem}")
            complete.append(structs.replace(option, selectors=(*known.selectors, *option.selectors)))
        requests.append(tuple(complete))
    spec = ClaimSpec(tuple(requests), spec.constraints)
    return ClaimAsk(name=name, spec=spec, shared=shared, cards=_least_cards(cluster.nodes, spec))


def _least_cards(nodes: NodeTable, spec: ClaimSpec) -> tuple[tuple[str, int], ...]:
    requests = [each for options in spec.requests if (each := _least_by_model(nodes, options))]
    models = sorted({model for each in requests for model in each})
    return tuple((model, sum(each.get(model, min(each.values())) for each in requests)) for model in models)


def _charges_in(pool: Pool, option: Option) -> Iterator[tuple[str, int]]:
    """For each device that it may get: its model, and the least that the option then takes of that model."""
    found = matching(pool, option).found
    # Asking for all takes each of these. It leaves out a shared device that is too full.
    exclusive = Counter[str]()
    for device, grant in found if option.count is None else ():
        exclusive[grant.model] += grant.part * (not device.shareable)
    for _, grant in found:
        yield grant.model, exclusive[grant.model] or grant.part * (option.count or 1)


def _least_by_model(nodes: NodeTable, options: Sequence[Option]) -> dict[str, int]:
    """Empty if the request can do without a card."""
    least: dict[str, int] = {}
    for option in options:
        for model, part in {each for pool in pools_of(nodes) for each in _charges_in(pool, option)}:
            if not part:
                return {}
            least[model] = min(least.get(model, 1 << 30), part)
    if not least and all(each.device_class == names.NVIDIA_DRIVER and not each.admin for each in options):
        # No node has such a card yet. Over its quota, the pod must not make an autoscaler add one.
        return {"": min(1 if each.capacity else 1000 * (each.count or 1) for each in options)}
    return least
