"""Which placed pods use which claims and disks, and how many more volumes each node can attach."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

import numpy as np

from berth.placement.model import Pod
from berth.placement.rules.volumes.model import (
    AttachLimits,
    Attachment,
    StorageClass,
    Volume,
    VolumeClaim,
    claim_keys,
)
from berth.placement.state.catalog import Catalog
from berth.placement.state.cluster import Cluster, Ledger
from berth.placement.state.indexes import unlist
from berth.placement.state.node_state import NodeState
from berth.placement.state.node_table import LARGEST, Ints, Mask, Rows

# A CSI driver, and what tells one of its volumes from another.
Mount = tuple[str, str]
_Topic = tuple[type, str]


class Users(Ledger):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._users: defaultdict[str, dict[str, Pod]] = defaultdict(dict)

    def add(self, pod: Pod, node: NodeState) -> None:
        for key in self._keys(pod):
            self._users[key][pod.uid] = pod

    def remove(self, pod: Pod, node: NodeState) -> None:
        for key in self._keys(pod):
            unlist(self._users, key, pod.uid)

    def others(self, key: str, pod: Pod) -> Iterator[Pod]:
        """The other pods that use the claim with this key, or the inline disk with this identity."""
        return (user for user in self._users.get(key, {}).values() if user.uid != pod.uid)

    def _keys(self, pod: Pod) -> Collection[str]:
        if not pod.volume_claims and not pod.disks:
            return ()
        return {*claim_keys(pod), *(disk.identity for disk in pod.disks)}


def mounts_of(catalog: Catalog, pod: Pod, read: list[_Topic]) -> set[Mount]:
    """The pod's volumes that count against attach limits. Adds the objects that it looks up to `read`."""
    mounts = {(disk.driver, disk.identity) for disk in pod.disks if disk.driver}
    for key in claim_keys(pod):
        read.append((VolumeClaim, key))
        if (claim := catalog.get(VolumeClaim, key)) is None:
            continue
        if claim.volume:
            read.append((Volume, claim.volume))
        if volume := catalog.get(Volume, claim.volume):
            mounts.add((volume.driver, volume.handle))
            continue
        read.append((StorageClass, claim.storage_class))
        if storage_class := catalog.get(StorageClass, claim.storage_class):
            mounts.add((storage_class.provisioner, f"claim:{key}"))
    return {mount for mount in mounts if mount[0]}


class AttachRoom(Ledger):
    """A node is counted again when its pods change, or any object that its last count read."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._seen = -1
        self._size = 0
        self._stale: set[str] = set()
        self._readers: defaultdict[_Topic, set[str]] = defaultdict(set)
        self._attachments: dict[str, Attachment] = {}
        self._attached_to: defaultdict[str, dict[str, Attachment]] = defaultdict(dict)
        self._mounts_at: dict[int, set[Mount]] = {}
        self._rows_with: defaultdict[Mount, set[int]] = defaultdict(set)
        self._spare: dict[str, Ints] = {}
        for name in cluster.catalog.all(Attachment):
            self._changed(Attachment, name)
        cluster.catalog.observers.append(self._changed)

    def add(self, pod: Pod, node: NodeState) -> None:
        if (pod.volume_claims or pod.disks) and node.node is not None:
            self._stale.add(node.name)

    def remove(self, pod: Pod, node: NodeState) -> None:
        self.add(pod, node)

    def takes(self, pod: Pod, rows: Rows) -> Mask:
        self._catch_up()
        new: dict[str, Ints] = {}
        for mount in mounts_of(self.cluster.catalog, pod, []):
            if mount[0] in self._spare:
                count = new.setdefault(mount[0], np.zeros(self._size, np.int64))
                count += 1
                count[list(self._rows_with.get(mount, ()))] -= 1
        takes = np.ones(len(rows), np.bool_)
        for driver, count in new.items():
            takes &= count[rows] <= np.maximum(self._spare[driver][rows], 0)
        return takes

    def _changed(self, kind: type, key: str) -> None:
        self._stale |= self._readers.pop((kind, key), set())
        if kind is AttachLimits:
            self._mark(key)
        elif kind is Attachment:
            if old := self._attachments.pop(key, None):
                unlist(self._attached_to, old.node, key)
                self._mark(old.node)
            if new := self.cluster.catalog.get(Attachment, key):
                self._attachments[key] = self._attached_to[new.node][key] = new
                self._mark(new.node)

    def _mark(self, name: str) -> None:
        if name in self.cluster.nodes.states:
            self._stale.add(name)

    def _catch_up(self) -> None:
        nodes = self.cluster.nodes
        if self._size != nodes.size:
            self._size, self._seen, self._spare = nodes.size, -1, {}
        if self._seen != nodes.last_edit:
            edited = np.flatnonzero(nodes.present & (nodes.edited_at > self._seen))
            self._stale.update(nodes.at(row).name for row in edited.tolist())
            self._seen = nodes.last_edit
        while self._stale:
            if state := nodes.states.get(self._stale.pop()):
                self._count(state)

    def _count(self, state: NodeState) -> None:
        catalog, row = self.cluster.catalog, state.row
        for mount in self._mounts_at.pop(row, ()):
            self._rows_with[mount].discard(row)
            if not self._rows_with[mount]:
                del self._rows_with[mount]
        for spare in self._spare.values():
            spare[row] = LARGEST
        limits = catalog.get(AttachLimits, state.name)
        if limits is None:
            return
        read: list[_Topic] = []
        mounts = self._mounts_at[row] = set()
        for pod in state.pods.values():
            mounts |= mounts_of(catalog, pod, read)
        for mount in mounts:
            self._rows_with[mount].add(row)
        # A volume stays attached for a while after its pod has gone.
        lingering = set()
        for attachment in self._attached_to.get(state.name, {}).values():
            read.append((Volume, attachment.volume))
            if (volume := catalog.get(Volume, attachment.volume)) and volume.driver:
                lingering.add((attachment.driver, volume.handle))
        used = Counter(driver for driver, _ in mounts | lingering)
        for driver, limit in limits.by_driver.items():
            if driver not in self._spare:
                self._spare[driver] = np.full(self._size, LARGEST, np.int64)
            self._spare[driver][row] = limit - used[driver]
        for topic in read:
            self._readers[topic].add(state.name)
