"""Where an unbound claim can get a volume: one that exists, or a new one."""

from collections import defaultdict

import numpy as np

from berth.placement.rules.volumes.model import Capacity, ReportsCapacity, StorageClass, Volume, VolumeClaim
from berth.placement.rules.volumes.reach import Reach
from berth.placement.rules.volumes.shelf import Shelf
from berth.placement.state.cluster import Cluster
from berth.placement.state.indexes import unlist
from berth.placement.state.node_table import Ints, Mask, clamp


class Supply:
    def __init__(self, cluster: Cluster, reach: Reach) -> None:
        self._catalog = cluster.catalog
        self._nodes = cluster.nodes
        self._reach = reach
        self._known: dict[str, Volume] = {}
        self._free: defaultdict[str, dict[str, Volume]] = defaultdict(dict)
        self._kept: defaultdict[str, dict[str, Volume]] = defaultdict(dict)
        self._shelves: dict[str, Shelf] = {}
        # Free as far as the API server knows, but chosen for a claim.
        self._taken: set[str] = set()
        self._largest: dict[str, Ints] = {}
        self._largest_as_of = (-1, -1, -1)
        for name in self._catalog.all(Volume):
            self._changed(Volume, name)
        self._catalog.observers.append(self._changed)

    def shelf(self, storage_class: str) -> Shelf:
        shelf = self._shelves.get(storage_class)
        if shelf is None:
            volumes = self._free.get(storage_class, {}).values()
            shelf = self._shelves[storage_class] = Shelf(volumes, self._nodes, self._reach)
            for name in self._taken:
                shelf.set_open(name, False)
        return shelf

    def kept_for(self, claim: VolumeClaim) -> Volume | None:
        """The volume whose claimRef names this claim, which the PV controller will bind to it."""
        for _, volume in sorted(self._kept.get(claim.key, {}).items()):
            suits = volume.size >= claim.size and volume.block == claim.block and not volume.terminating
            if suits and volume.kept_for(claim) and volume.storage_class == claim.storage_class:
                return volume
        return None

    def set_taken(self, name: str, taken: bool) -> None:
        (self._taken.add if taken else self._taken.discard)(name)
        volume = self._known.get(name)
        if volume is not None and volume.free and (shelf := self._shelves.get(volume.storage_class)):
            shelf.set_open(name, not taken)

    def provisions(self, claim: VolumeClaim) -> Mask:
        """The rows on which the claim's class may make a volume."""
        storage_class = self._catalog.get(StorageClass, claim.storage_class)
        if storage_class is None or not storage_class.provisioner:
            return np.zeros(self._nodes.size, np.bool_)
        return self._reach.mask(storage_class.nodes)

    def has_capacity(self, claim: VolumeClaim) -> Mask:
        storage_class = self._catalog.get(StorageClass, claim.storage_class)
        if storage_class is None or self._catalog.get(ReportsCapacity, storage_class.provisioner) is None:
            return np.ones(self._nodes.size, np.bool_)
        return self._largest_volumes(claim.storage_class) >= clamp(claim.size)

    def _largest_volumes(self, storage_class: str) -> Ints:
        as_of = (self._catalog.version(Capacity), self._reach.version(), self._nodes.size)
        if as_of != self._largest_as_of:
            self._largest, self._largest_as_of = {}, as_of
        if storage_class not in self._largest:
            largest = self._largest[storage_class] = np.full(self._nodes.size, -1, np.int64)
            pools = [p for p in self._catalog.all(Capacity).values() if p.storage_class == storage_class]
            for pool in sorted(pools, key=lambda pool: pool.largest_volume):
                largest[self._reach.rows(pool.nodes)] = clamp(pool.largest_volume)
        return self._largest[storage_class]

    def _changed(self, kind: type, name: str) -> None:
        if kind is not Volume:
            return
        if (old := self._known.pop(name, None)) is not None:
            if old.free:
                unlist(self._free, old.storage_class, name)
                if shelf := self._shelves.get(old.storage_class):
                    shelf.set_open(name, False)
            else:
                unlist(self._kept, old.claim, name)
        volume = self._catalog.get(Volume, name)
        if volume is not None and volume.free:
            self._known[name] = self._free[volume.storage_class][name] = volume
            # Only a new free volume costs a new shelf; binding one, which is far more common, doesn't.
            self._shelves.pop(volume.storage_class, None)
        elif volume is not None and volume.claim:
            self._known[name] = self._kept[volume.claim][name] = volume
