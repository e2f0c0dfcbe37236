"""The allow-list: the only fields that a snapshot holds. Whatever isn't named here is left out."""

from collections.abc import Callable, Mapping
from typing import Any, Final

from msgspec import inspect

from berth.api import names
from berth.cluster.client import Json
from berth.cluster.dialects.table import ANNOTATION, UNKNOWN, Fate, entry_for
from berth.cluster.dra import EXTENDED_CLAIM
from berth.cluster.objects import PodObject, PodSpec
from berth.cluster.plugins.chain import Named
from berth.cluster.scales import DESIRED
from berth.cluster.storage import BETA_CLASS, BIND_COMPLETED, SELECTED_NODE
from berth.placement.tiers.marks import DELETION_COST

# True keeps a value whole, and a function what it returns. A map also applies to each item of a list.
Allowed = bool | Callable[[Any], Any] | Mapping[str, Any]
# As a key, it stands for every key that isn't named.
EVERY: Final = "*"

REVISION: Final = "deployment.kubernetes.io/revision"
MIRROR: Final = "kubernetes.io/config.mirror"
DEFAULT_CLASS: Final = "storageclass.kubernetes.io/is-default-class"
EXCLUSIVE_TOPOLOGY: Final = "alpha.jobset.sigs.k8s.io/exclusive-topology"
EXCLUSIVE_BY_SELECTOR: Final = "alpha.jobset.sigs.k8s.io/node-selector"
LWS_SIZE: Final = "leaderworkerset.sigs.k8s.io/size"
LWS_EXCLUSIVE: Final = "leaderworkerset.sigs.k8s.io/exclusive-topology"
LWS_SUBGROUP_EXCLUSIVE: Final = "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology"
_ANNOTATIONS = frozenset(
    {
        DELETION_COST,
        REVISION,
        DESIRED,
        MIRROR,
        DEFAULT_CLASS,
        BIND_COMPLETED,
        EXCLUSIVE_TOPOLOGY,
        EXCLUSIVE_BY_SELECTOR,
        LWS_SIZE,
        LWS_EXCLUSIVE,
        LWS_SUBGROUP_EXCLUSIVE,
        EXTENDED_CLAIM,
        SELECTED_NODE,
        BETA_CLASS,
    }
)


def pruned(value: Any, allowed: Allowed) -> Any:
    """Null counts as absent. A value of the wrong shape stays wrong, for its reader to name."""
    if isinstance(allowed, bool):
        return value
    if callable(allowed):
        return allowed(value)
    if isinstance(value, list):
        return [pruned(item, allowed) for item in value]
    if not isinstance(value, dict):
        return value
    other = allowed.get(EVERY)
    return {
        key: pruned(each, inner)
        for key, each in value.items()
        if each is not None and (inner := allowed.get(key, other)) is not None
    }


def only(fields: str = "", **deeper: Allowed) -> Json:
    return dict.fromkeys(fields.split(), True) | deeper


def read_as(struct: type) -> Json:
    """The fields that the operator decodes, so that a snapshot follows when it learns a new one."""
    found: Json = _fields(inspect.type_info(struct))
    return found


def _fields(info: inspect.Type) -> Any:
    if isinstance(info, inspect.StructType):
        return {each.encode_name: _fields(each.type) for each in info.fields}
    if isinstance(info, inspect.CollectionType):
        return _fields(info.item_type)
    if isinstance(info, inspect.UnionType):
        return _fields(next(each for each in info.types if not isinstance(each, inspect.NoneType)))
    return True


def _annotations(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    kept = {}
    for key, text in given.items():
        if key in _ANNOTATIONS or _is_berths(key):
            kept[key] = text
        elif (entry := entry_for(ANNOTATION, key, str(text))) and entry.fate is not Fate.INERT:
            # An unknown key has its effect whatever it holds, and it may hold anything.
            kept[key] = "" if entry in UNKNOWN else text
    return kept


def _is_berths(key: str) -> bool:
    return key.startswith(f"{names.GROUP}/")


METADATA: Final = only(
    "name generateName namespace uid resourceVersion generation labels creationTimestamp deletionTimestamp",
    annotations=_annotations,
    ownerReferences=only("apiVersion kind name uid controller"),
)
TEMPLATE_METADATA: Final = only("name labels", annotations=_annotations)
CLAIM_TEMPLATE: Final = {
    "metadata": TEMPLATE_METADATA,
    "spec": only("accessModes storageClassName volumeMode volumeAttributesClassName resources selector"),
}
# What tells one disk from another.
DISKS: Final = {
    "awsElasticBlockStore": only("volumeID readOnly"),
    "azureDisk": only("diskURI readOnly"),
    "cinder": only("volumeID readOnly"),
    "gcePersistentDisk": only("pdName readOnly"),
    "portworxVolume": only("volumeID readOnly"),
    "iscsi": only("iqn readOnly"),
    "rbd": only("pool image monitors readOnly"),
}
# A driver's opaque parameters may hold anything. Unknown fields stay, since Berth refuses them by name.
_WITHOUT_PARAMETERS = {EVERY: True, "config": only("requests", opaque=only("driver"))}
_CLAIM_SPEC = {EVERY: True, "devices": _WITHOUT_PARAMETERS}
DEVICE_CLASS: Final = {"spec": _WITHOUT_PARAMETERS}
DEVICE_TEMPLATE: Final = {"spec": {"spec": _CLAIM_SPEC}}
RESOURCE_CLAIM: Final = {
    "metadata": METADATA | only("finalizers"),
    "spec": _CLAIM_SPEC,
    "status": only("reservedFor", allocation=only("nodeSelector", devices=only("results"))),
}


def _pod_spec() -> Json:
    spec = read_as(PodSpec) | read_as(Named) | only("hostNetwork restartPolicy")
    for field in ("containers", "initContainers"):
        spec[field]["ports"]["containerPort"] = True
    spec["tolerations"]["tolerationSeconds"] = True
    claims = {
        "persistentVolumeClaim": only("claimName"),
        "ephemeral": {"volumeClaimTemplate": CLAIM_TEMPLATE},
    }
    return spec | {"volumes": only("name") | claims | DISKS}


def _pod_conditions(given: Any) -> Any:
    """Only the scheduler's message: the others may quote a container's output."""
    brief = only("type status reason lastTransitionTime")
    return [
        pruned(each, brief | only("message") if each.get("type") == "PodScheduled" else brief)
        for each in given
    ]


def _pod_status() -> Json:
    """Without a container's messages, which may quote its output."""
    status: Json = read_as(PodObject)["status"]
    state = only(waiting=only("reason"), terminated=only("exitCode reason finishedAt"))
    for field in ("containerStatuses", "initContainerStatuses"):
        status[field] |= only("restartCount", state=state, lastState=state)
    return status | {"conditions": _pod_conditions}


TEMPLATE: Final = {"metadata": TEMPLATE_METADATA, "spec": _pod_spec()}
POD: Final = {"spec": TEMPLATE["spec"], "status": _pod_status()}

CONDITIONS: Final = only("type status reason")
DEPLOYMENT: Final = {"spec": only("replicas selector paused strategy", template=TEMPLATE)}
REPLICA_SET: Final = {"spec": only("replicas selector", template=TEMPLATE)}
STATEFUL_SET: Final = {
    "spec": only(
        "replicas selector serviceName ordinals podManagementPolicy updateStrategy",
        template=TEMPLATE,
        volumeClaimTemplates=CLAIM_TEMPLATE,
    ),
    "status": only("updateRevision"),
}
DAEMON_SET: Final = {"spec": only("selector updateStrategy", template=TEMPLATE)}
