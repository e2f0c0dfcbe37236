"""DRA's objects, and what a pod says of its claims."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Final

import msgspec

from berth.api.kinds.fields import DNSLabel, ObjectName
from berth.api.kinds.parsing import value_fault
from berth.cluster import dra
from berth.cluster.objects import Part
from berth.cluster.raw import Json
from berth.manifests import Manifest
from berth.manifests.templates import pod_templates
from berth.placement.devices.dra import selectors
from berth.placement.model.dra import MAX_DEVICES
from berth.validate.faults import Fault, suggestion
from berth.whatif import device_shapes as shapes
from berth.whatif import kinds

_KINDS: Final = {each.name: each for each in kinds.DRA}


class _Use(Part, frozen=True):
    name: str
    request: str = ""


class _Uses(Part, frozen=True):
    claims: tuple[_Use, ...] = ()


class _Container(Part, frozen=True):
    resources: _Uses = _Uses()


class _Entry(Part, frozen=True):
    name: str
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class _Spec(Part, frozen=True):
    resource_claims: tuple[_Entry, ...] = ()
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()


def is_dra(manifest: Manifest) -> bool:
    return manifest.kind in _KINDS and manifest.group == kinds.RESOURCE_CLAIM.group


def check_dra_object(manifest: Manifest) -> Iterator[Fault]:
    if manifest.api_version != (version := _KINDS[manifest.kind].api_version):
        yield Fault(
            "apiVersion", f"is not {version}, the one that Berth reads, so it isn't checked", mild=True
        )
        return
    try:
        shaped = msgspec.convert(manifest.body, shapes.SHAPES[manifest.kind])
    except msgspec.ValidationError as error:
        yield Fault.mistyped(error)
        return
    faults = [
        Fault(each.field, each.cause) for each in (*shapes.bad_quantities(shaped), *shapes.refusals(shaped))
    ]
    yield from faults or _unsupported(manifest)
    for where, option in shapes.options_in(shaped):
        if option.count > MAX_DEVICES:
            yield Fault(f"{where}.count", f"can't be met: a claim holds at most {MAX_DEVICES} devices")
    expressions = [each for each in shapes.expressions_in(shaped) if each[1]]
    if expressions and (cause := selectors.problem("true")):
        yield Fault(expressions[0][0], f"isn't checked: {cause}", mild=True)
        return
    yield from (Fault(where, cause) for where, text in expressions if (cause := selectors.problem(text)))


def _unsupported(manifest: Manifest) -> Iterator[Fault]:
    raw = dra.DraObject(spec=manifest.body.get("spec", {}))
    if manifest.kind == kinds.RESOURCE_SLICE.name:
        for position, device in enumerate(dra.read_slice(raw).devices):
            if device.unsupported:
                cause = "Berth doesn't support this field, and gives the device to no pod"
                yield Fault(f"spec.devices[{position}].{device.unsupported}", cause, mild=True)
    elif manifest.kind in (kinds.RESOURCE_CLAIM.name, kinds.DEVICE_TEMPLATE.name):
        read = dra.read_claim if manifest.kind == kinds.RESOURCE_CLAIM.name else dra.read_template
        if problem := read(raw).problem:
            yield Fault.of(problem)


def check_references(manifests: Sequence[Manifest]) -> Iterator[tuple[Manifest, Fault]]:
    """A claim or template that is in no file may be in the cluster, or be made by a controller."""
    # By namespace, then by kind and name.
    requests: defaultdict[str | None, dict[tuple[str, str], list[str] | None]] = defaultdict(dict)
    for each in filter(is_dra, manifests):
        try:
            found = shapes.request_names(msgspec.convert(each.body, shapes.SHAPES[each.kind]))
        except msgspec.ValidationError:
            found = None
        known, key = requests[each.namespace], (each.kind, each.name)
        # Several environments' copies may differ.
        known[key] = found if known.get(key, found) == found else None
    for manifest in manifests:
        own = requests[manifest.namespace]
        for path, template in pod_templates(manifest.body):
            yield from ((manifest, each.under((*path, "spec"))) for each in _check_pod(template["spec"], own))


def _check_pod(written: Json, known: Mapping[tuple[str, str], list[str] | None]) -> Iterator[Fault]:
    try:
        spec = msgspec.convert(written, _Spec)
    except msgspec.ValidationError as error:
        # The check of the pod itself names all but these.
        fault = Fault.mistyped(error)
        if ".claims" in fault.field or (fault.field.endswith(".name") and fault.cause == "is required"):
            yield fault
        return
    requests: dict[str, list[str] | None] = {}
    for position, entry in enumerate(spec.resource_claims):
        where = f"resourceClaims[{position}]"
        if cause := value_fault(DNSLabel, entry.name) or "is that of an earlier entry" * (
            entry.name in requests
        ):
            yield Fault(f"{where}.name", cause)
        faults, requests[entry.name] = _check_entry(entry, where, known)
        yield from faults
    used = set()
    for field, containers in (("containers", spec.containers), ("initContainers", spec.init_containers)):
        for position, container in enumerate(containers):
            for at, use in enumerate(container.resources.claims):
                where = f"{field}[{position}].resources.claims[{at}]"
                used.add(use.name)
                if use.name not in requests:
                    yield Fault(f"{where}.name", f"is not in resourceClaims{suggestion(use.name, requests)}")
                elif use.request and (listed := requests[use.name]) is not None and use.request not in listed:
                    yield Fault(
                        f"{where}.request", f"its claim has no such request{suggestion(use.request, listed)}"
                    )
    for position, entry in enumerate(spec.resource_claims):
        if entry.name not in used:
            cause = "takes its devices, but no container lists it in resources.claims, so none sees them"
            yield Fault(f"resourceClaims[{position}]", cause, mild=True)


def _check_entry(
    entry: _Entry, where: str, known: Mapping[tuple[str, str], list[str] | None]
) -> tuple[list[Fault], list[str] | None]:
    """With the names of its requests, if the files tell."""
    sides = [
        (kinds.RESOURCE_CLAIM.name, "resourceClaimName", entry.resource_claim_name),
        (kinds.DEVICE_TEMPLATE.name, "resourceClaimTemplateName", entry.resource_claim_template_name),
    ]
    (kind, field, name), (other, other_field, second) = sorted(sides, key=lambda side: side[2] is None)
    if name is None or second is not None:
        return [Fault(where, "needs either resourceClaimName or resourceClaimTemplateName")], None
    if cause := value_fault(ObjectName, name):
        return [Fault(f"{where}.{field}", cause)], None
    if (kind, name) in known:
        return [], known[kind, name]
    if (other, name) in known:
        return [
            Fault(f"{where}.{field}", f"names a {other} of these files; write {other_field}", mild=True)
        ], None
    hint = suggestion(name, (each for its_kind, each in known if its_kind == kind))
    return [Fault(f"{where}.{field}", f"is in none of these files{hint}", mild=True)] * bool(hint), None
