"""Checking that an object has the shape that its readers rely on, as the API server would have."""
# msgspec copies empty defaults, and ruff doesn't see that a Part is a Struct.
# ruff: noqa: RUF012

from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from berth.api.mistyped import mistyped
from berth.api.quantity import parse_quantity
from berth.cluster.budgets import BudgetObject
from berth.cluster.objects import Metadata, NodeObject, Part, PodObject, PodSpec, Quantities
from berth.cluster.plugins.chain import Named
from berth.cluster.plugins.limit_ranges import LimitRange
from berth.cluster.plugins.resource_quotas import QuotaObject
from berth.cluster.plugins.runtime_classes import RuntimeClass
from berth.cluster.raw import Json, dig
from berth.cluster.sources import SOURCES
from berth.errors import InvalidField
from berth.placement.model.constraints import LabelSelector, selects
from berth.whatif import device_shapes, kinds
from berth.whatif.kinds import Kind

T = TypeVar("T")

Count = Annotated[int, msgspec.Meta(ge=0)]
CountOrPercent = Count | Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,9}%$")]
_Name = Annotated[str, msgspec.Meta(min_length=1)]


class _Owner(Part, frozen=True):
    api_version: str
    kind: str
    name: str
    uid: str


class _Stored(Part, frozen=True):
    name: _Name
    uid: _Name
    resource_version: Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,20}$")]
    owner_references: tuple[_Owner, ...] = ()
    applied: dict[str, dict[str, Any]] = {}


class _Object(Part, frozen=True):
    metadata: Metadata
    spec: dict[str, Any] = {}
    status: dict[str, Any] = {}


class _Claim(Part, frozen=True):
    claim_name: str


class _Volume(Part, frozen=True):
    name: str
    persistent_volume_claim: _Claim | None = None
    ephemeral: dict[str, dict[str, Any]] | None = None


class _Patience(Part, frozen=True):
    toleration_seconds: int | None = None


class _BeyondTheCore(Named, frozen=True):
    """What admission reads of a pod's spec."""

    volumes: tuple[_Volume, ...] = ()
    tolerations: tuple[_Patience, ...] = ()
    host_network: bool = False


class _Template(Part, frozen=True):
    spec: PodSpec
    metadata: Metadata = Metadata()


class _Pace(Part, frozen=True):
    max_surge: CountOrPercent = 0
    max_unavailable: CountOrPercent = 0
    partition: Count = 0


class _Strategy(Part, frozen=True):
    type: Literal["RollingUpdate", "Recreate", "OnDelete"] = "RollingUpdate"
    rolling_update: _Pace = _Pace()


class _Ordinals(Part, frozen=True):
    start: Count = 0


class _ClaimTemplate(Part, frozen=True):
    metadata: Metadata
    spec: dict[str, Any]


class _WorkloadSpec(Part, frozen=True):
    selector: LabelSelector
    template: _Template
    replicas: Count = 1
    paused: bool = False
    strategy: _Strategy = _Strategy()
    update_strategy: _Strategy = _Strategy()
    ordinals: _Ordinals = _Ordinals()
    pod_management_policy: Literal["OrderedReady", "Parallel"] = "OrderedReady"
    volume_claim_templates: tuple[_ClaimTemplate, ...] = ()


class _JobSpec(Part, frozen=True):
    template: _Template
    parallelism: Count = 1
    completions: Count | None = None
    backoff_limit: Count = 0
    suspend: bool = False
    pod_failure_policy: dict[str, list[dict[str, Any]]] = {}


class _BudgetSpec(Part, frozen=True):
    min_available: CountOrPercent = 0
    max_unavailable: CountOrPercent = 0


_WHOLE: dict[str, type] = {
    **{source.path: source.raw for source in SOURCES},
    kinds.POD.path: PodObject,
    kinds.NODE.path: NodeObject,
    kinds.BUDGET.path: BudgetObject,
    kinds.RUNTIME_CLASS.path: RuntimeClass,
    kinds.RESOURCE_QUOTA.path: QuotaObject,
}
_WITH_SELECTOR = (kinds.DEPLOYMENT, kinds.REPLICA_SET, kinds.STATEFUL_SET, kinds.DAEMON_SET)
_SPECS: dict[Kind, type] = {
    **dict.fromkeys(_WITH_SELECTOR, _WorkloadSpec),
    kinds.JOB: _JobSpec,
    kinds.POD: _BeyondTheCore,
    kinds.BUDGET: _BudgetSpec,
    kinds.LIMIT_RANGE: LimitRange,
}


def converted(value: Any, shape: type[T], where: str = "") -> T:
    """Raises InvalidField."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        field, cause, _ = mistyped(error)
        raise InvalidField(".".join(filter(None, (where, field))), cause) from None


def check_shape(kind: Kind, body: Json, *, stored: bool = False) -> None:
    """Raises InvalidField. A manifest is held to more than what an API server has stored."""
    metadata = converted(body, _Object).metadata
    if stored:
        converted(body["metadata"], _Stored, "metadata")
        if kind.namespaced and not metadata.namespace:
            raise InvalidField("metadata.namespace", "is required")
    if whole := _WHOLE.get(kind.path):
        converted(body, whole)
    spec: Any = converted(body.get("spec", {}), _SPECS[kind], "spec") if kind in _SPECS else None
    for where, amounts in _read_by_plugins(kind, body):
        _check_quantities(amounts, where)
    if kind in kinds.DRA:
        shaped = converted(body, device_shapes.SHAPES[kind.name])
        for fault in (
            *device_shapes.bad_quantities(shaped),
            *(() if stored else device_shapes.refusals(shaped)),
        ):
            raise fault
    if stored:
        return
    if kind is kinds.POD:
        check_pod_spec(body.get("spec", {}), "spec")
    elif isinstance(spec, _WorkloadSpec | _JobSpec):
        check_pod_spec(body["spec"]["template"]["spec"], "spec.template.spec")
    if isinstance(spec, _WorkloadSpec):
        wanted = spec.selector.requirements()
        if not wanted or not selects(wanted, spec.template.metadata.labels):
            raise InvalidField("spec.selector", "must select the labels of spec.template")


def check_pod_spec(spec: Json, where: str) -> None:
    converted(spec, _BeyondTheCore, where)
    if not converted(spec, PodSpec, where).containers:
        raise InvalidField(f"{where}.containers", "must not be empty")
    for field in ("containers", "initContainers"):
        for position, container in enumerate(spec.get(field, ())):
            for side in ("requests", "limits"):
                amounts = dig(container, "resources", side, default={})
                _check_quantities(amounts, f"{where}.{field}[{position}].resources.{side}")


def _read_by_plugins(kind: Kind, body: Json) -> Iterator[tuple[str, Quantities]]:
    if kind is kinds.LIMIT_RANGE:
        for position, limit in enumerate(dig(body, "spec", "limits", default=())):
            for side in ("default", "defaultRequest", "min", "max", "maxLimitRequestRatio"):
                yield f"spec.limits[{position}]", limit.get(side, {})
    elif kind is kinds.RUNTIME_CLASS:
        yield "overhead.podFixed", dig(body, "overhead", "podFixed", default={})
    elif kind is kinds.RESOURCE_QUOTA:
        for field in ("spec.hard", "status.hard", "status.used"):
            yield field, dig(body, *field.split("."), default={})


def _check_quantities(amounts: Quantities, where: str) -> None:
    for resource, amount in amounts.items():
        try:
            parse_quantity(str(amount))
        except ValueError as error:
            raise InvalidField(f"{where}[{resource}]", str(error)) from None
