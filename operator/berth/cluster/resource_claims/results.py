"""A seat's devices as a claim's `status.allocation`."""

import uuid
from collections.abc import Iterator, Sequence

import msgspec

from berth.api.allocation import DeviceGrant
from berth.api.quantity import format_milli
from berth.cluster.raw import Json
from berth.cluster.resource_claims.store import ClaimError, Stored
from berth.placement.devices.dra.use import find_device
from berth.placement.model import Node
from berth.placement.model.constraints import NodeSelector, NodeTerm, Requirement
from berth.placement.model.dra import Device, DeviceClass, ResourceClaim
from berth.placement.state.catalog import Catalog


def allocation_of(
    stored: Stored, grants: Sequence[DeviceGrant], node: Node, catalog: Catalog
) -> tuple[Json, NodeSelector | None]:
    """With the nodes that reach all of the devices, or None if every node does."""
    devices = [_device(node, each) for each in grants]
    results = [_result(stored, *each) for each in zip(grants, devices, strict=True)]
    config = [*_class_config(grants, catalog), *_claim_config(stored.claim, grants)]
    nodes = _reaching(devices, node)
    allocation = {
        "devices": {"results": results, "config": config},
        "nodeSelector": msgspec.to_builtins(nodes),
    }
    return allocation, nodes


def _device(node: Node, grant: DeviceGrant) -> Device:
    if (found := find_device(node, grant.id)) is None:
        raise ClaimError(f"node {node.name} no longer has device {'/'.join(grant.id)}")
    return found[1]


def _result(stored: Stored, grant: DeviceGrant, device: Device) -> Json:
    result: Json = {
        "request": grant.request,
        "driver": grant.driver,
        "pool": grant.pool,
        "device": grant.device,
    }
    if grant.admin:
        result["adminAccess"] = True
    if tolerations := stored.tolerations.get(grant.request):
        # The controller that evicts from tainted devices reads them here.
        result["tolerations"] = tolerations
    if grant.consumed is not None:
        result["shareID"] = str(uuid.uuid4())
        result["consumedCapacity"] = {
            _as_published(device, name): format_milli(amount) for name, amount in grant.consumed.items()
        }
    return result


def _as_published(device: Device, name: str) -> str:
    """kube-scheduler and the driver look a capacity up by the slice's own spelling."""
    capacity = device.capacity.get(name)
    return name if capacity and capacity.qualified else name.removeprefix(f"{device.id.driver}/")


def _class_config(grants: Sequence[DeviceGrant], catalog: Catalog) -> Iterator[Json]:
    requests: dict[str, dict[str, None]] = {}
    for grant in grants:
        requests.setdefault(grant.device_class, {})[grant.request] = None
    for name, users in requests.items():
        if (known := catalog.get(DeviceClass, name)) is None:
            raise ClaimError(f"DeviceClass {name} was deleted")
        yield from ({**each, "source": "FromClass", "requests": list(users)} for each in known.config)


def _claim_config(claim: ResourceClaim, grants: Sequence[DeviceGrant]) -> Iterator[Json]:
    chosen = {name for each in grants for name in (each.request, each.request.partition("/")[0])}
    for each in claim.config:
        if not each.get("requests") or not chosen.isdisjoint(each["requests"]):
            yield {**each, "source": "FromClaim"}


def _reaching(devices: Sequence[Device], node: Node) -> NodeSelector | None:
    if any(each.reach.node for each in devices):
        return NodeSelector((NodeTerm(match_fields=(Requirement("metadata.name", "In", (node.name,)),)),))
    # The API server allows a slice only one term.
    terms = [
        term for each in devices if each.reach.selector for term in each.reach.selector.node_selector_terms
    ]
    labels = tuple(dict.fromkeys(each for term in terms for each in term.match_expressions))
    fields = tuple(dict.fromkeys(each for term in terms for each in term.match_fields))
    return NodeSelector((NodeTerm(labels, fields),)) if labels or fields else None
