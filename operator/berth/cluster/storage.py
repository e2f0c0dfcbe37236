"""Claims, volumes, the storage API's kinds and a pod's own disks as the core's values."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from berth.api.quantity import parse_amount
from berth.cluster.objects import Metadata, Named, Part, Resources
from berth.placement.model import InlineDisk, key_of
from berth.placement.model.constraints import LabelSelector, NodeSelector, NodeTerm, Requirement
from berth.placement.rules.volumes.model import (
    AttachLimits,
    Attachment,
    Capacity,
    ReportsCapacity,
    StorageClass,
    Volume,
    VolumeClaim,
)

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
BETA_CLASS = "volume.beta.kubernetes.io/storage-class"

# In-tree volume sources whose disks count against a CSI driver's limit: plugin, driver, naming field.
_MIGRATED = {
    "awsElasticBlockStore": ("kubernetes.io/aws-ebs", "ebs.csi.aws.com", "volumeID"),
    "azureDisk": ("kubernetes.io/azure-disk", "disk.csi.azure.com", "diskURI"),
    "cinder": ("kubernetes.io/cinder", "cinder.csi.openstack.org", "volumeID"),
    "gcePersistentDisk": ("kubernetes.io/gce-pd", "pd.csi.storage.gke.io", "pdName"),
    "portworxVolume": ("kubernetes.io/portworx-volume", "pxd.portworx.com", "volumeID"),
}
_DRIVER_OF = {plugin: driver for plugin, driver, _ in _MIGRATED.values()}
_DRIVER_OF["kubernetes.io/no-provisioner"] = ""


class _Status(Part, frozen=True):
    phase: str = ""


class _StorageSpec(Part, frozen=True):
    access_modes: frozenset[str] = frozenset()
    storage_class_name: str = ""
    volume_mode: str = ""
    volume_attributes_class_name: str = ""


class _ClaimSpec(_StorageSpec, frozen=True):
    resources: Resources = Resources()
    selector: LabelSelector = LabelSelector()
    volume_name: str = ""


class ClaimObject(Part, frozen=True):
    metadata: Metadata = Metadata()
    spec: _ClaimSpec = _ClaimSpec()
    status: _Status = _Status()


class _Affinity(Part, frozen=True):
    required: NodeSelector | None = None


class _Csi(Part, frozen=True):
    driver: str = ""
    volume_handle: str = ""


class _Size(Part, frozen=True):
    storage: str | int | float = 0


class _VolumeSpec(_StorageSpec, frozen=True):
    capacity: _Size = _Size()
    claim_ref: Metadata = Metadata()
    node_affinity: _Affinity = _Affinity()
    csi: _Csi = _Csi()
    aws_elastic_block_store: dict[str, Any] | None = None
    azure_disk: dict[str, Any] | None = None
    cinder: dict[str, Any] | None = None
    gce_persistent_disk: dict[str, Any] | None = None
    portworx_volume: dict[str, Any] | None = None


class VolumeObject(Part, frozen=True):
    metadata: Metadata = Metadata()
    spec: _VolumeSpec = _VolumeSpec()
    status: _Status = _Status()


class _TopologyLabel(Part, frozen=True):
    key: str
    values: tuple[str, ...] = ()


class _TopologyTerm(Part, frozen=True):
    match_label_expressions: tuple[_TopologyLabel, ...] = ()


class ClassObject(Part, frozen=True):
    metadata: Metadata = Metadata()
    provisioner: str = ""
    volume_binding_mode: str = ""
    allowed_topologies: tuple[_TopologyTerm, ...] = ()


class _Allocatable(Part, frozen=True):
    count: int | None = None


class _NodeDriver(Named, frozen=True):
    allocatable: _Allocatable = _Allocatable()


class _CsiNodeSpec(Part, frozen=True):
    drivers: tuple[_NodeDriver, ...] | None = None


class CsiNodeObject(Part, frozen=True):
    metadata: Metadata = Metadata()
    spec: _CsiNodeSpec = _CsiNodeSpec()


class _DriverSpec(Part, frozen=True):
    storage_capacity: bool = False


class DriverObject(Part, frozen=True):
    metadata: Metadata = Metadata()
    spec: _DriverSpec = _DriverSpec()


class CapacityObject(Part, frozen=True):
    metadata: Metadata = Metadata()
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: str | int | None = None
    maximum_volume_size: str | int | None = None


class _AttachmentSource(Part, frozen=True):
    persistent_volume_name: str = ""


class _AttachmentSpec(Part, frozen=True):
    attacher: str = ""
    node_name: str = ""
    source: _AttachmentSource = _AttachmentSource()


class AttachmentObject(Part, frozen=True):
    metadata: Metadata = Metadata()
    spec: _AttachmentSpec = _AttachmentSpec()


def read_claim(raw: ClaimObject) -> VolumeClaim:
    metadata, spec = raw.metadata, raw.spec
    return VolumeClaim(
        namespace=metadata.namespace,
        name=metadata.name,
        uid=metadata.uid,
        version=int(metadata.resource_version or 0),
        storage_class=metadata.annotations.get(BETA_CLASS, spec.storage_class_name),
        size=_bytes(spec.resources.requests.get("storage", 0)),
        access_modes=spec.access_modes,
        block=spec.volume_mode == "Block",
        attributes_class=spec.volume_attributes_class_name,
        selector=spec.selector.requirements(),
        volume=spec.volume_name,
        bound=bool(spec.volume_name) and BIND_COMPLETED in metadata.annotations,
        selected_node=metadata.annotations.get(SELECTED_NODE, ""),
        owner=next((owner.uid for owner in metadata.owner_references if owner.controller), ""),
        lost=raw.status.phase == "Lost",
        terminating=metadata.deletion_timestamp is not None,
    )


def read_volume(raw: VolumeObject) -> Volume:
    metadata, spec = raw.metadata, raw.spec
    in_tree = {
        "awsElasticBlockStore": spec.aws_elastic_block_store,
        "azureDisk": spec.azure_disk,
        "cinder": spec.cinder,
        "gcePersistentDisk": spec.gce_persistent_disk,
        "portworxVolume": spec.portworx_volume,
    }
    disk = next(inline_disks([in_tree]), None)
    driver, handle = (disk.driver, disk.identity) if disk else (spec.csi.driver, spec.csi.volume_handle)
    return Volume(
        name=metadata.name,
        version=int(metadata.resource_version or 0),
        storage_class=metadata.annotations.get(BETA_CLASS, spec.storage_class_name),
        size=_bytes(spec.capacity.storage),
        access_modes=spec.access_modes,
        block=spec.volume_mode == "Block",
        attributes_class=spec.volume_attributes_class_name,
        labels=metadata.labels,
        nodes=spec.node_affinity.required,
        claim=key_of(spec.claim_ref.namespace, spec.claim_ref.name),
        claim_uid=spec.claim_ref.uid,
        available=raw.status.phase == "Available",
        terminating=metadata.deletion_timestamp is not None,
        driver=driver,
        handle=handle if disk else f"{driver}:{handle}",
    )


def read_class(raw: ClassObject) -> StorageClass:
    terms = tuple(
        NodeTerm(tuple(Requirement(each.key, "In", each.values) for each in term.match_label_expressions))
        for term in raw.allowed_topologies
    )
    return StorageClass(
        provisioner=_DRIVER_OF.get(raw.provisioner, raw.provisioner),
        waits_for_consumer=raw.volume_binding_mode == "WaitForFirstConsumer",
        nodes=NodeSelector(terms) if terms else None,
    )


def read_limits(raw: CsiNodeObject) -> AttachLimits | None:
    drivers = raw.spec.drivers or ()
    limits = {each.name: each.allocatable.count for each in drivers if each.allocatable.count is not None}
    return AttachLimits(limits) if limits else None


def read_driver(raw: DriverObject) -> ReportsCapacity | None:
    return ReportsCapacity() if raw.spec.storage_capacity else None


def read_capacity(raw: CapacityObject) -> Capacity | None:
    largest = raw.capacity if raw.maximum_volume_size is None else raw.maximum_volume_size
    if largest is None or raw.node_topology is None:
        return None
    requirements = raw.node_topology.requirements()
    nodes = NodeSelector((NodeTerm(requirements),)) if requirements else None
    return Capacity(raw.storage_class_name, nodes, _bytes(largest))


def read_attachment(raw: AttachmentObject) -> Attachment | None:
    volume = raw.spec.source.persistent_volume_name
    return Attachment(raw.spec.node_name, raw.spec.attacher, volume) if volume else None


def inline_disks(volumes: Iterable[Mapping[str, Any]]) -> Iterator[InlineDisk]:
    """Some kinds of disk can be shared on a node only by readers, and an EBS disk not at all."""
    for volume in volumes:
        for kind, source in volume.items():
            if not isinstance(source, dict):
                continue
            writes = not source.get("readOnly")
            if kind in _MIGRATED:
                _, driver, naming = _MIGRATED[kind]
                name = str(source.get(naming, ""))
                if is_ebs := kind == "awsElasticBlockStore":
                    # Also written as aws://ZONE/ID.
                    name = name.rpartition("/")[2]
                yield InlineDisk(
                    f"{driver}:{name}", driver, is_ebs or (writes and kind == "gcePersistentDisk")
                )
            elif kind == "iscsi":
                yield InlineDisk(f"iscsi:{source.get('iqn')}", exclusive=writes)
            elif kind == "rbd":
                image = f"{source.get('pool') or 'rbd'}/{source.get('image')}"
                for monitor in source.get("monitors") or ():
                    yield InlineDisk(f"rbd:{monitor}/{image}", exclusive=writes)


def _bytes(quantity: str | int | float) -> int:
    return parse_amount("storage", str(quantity))
