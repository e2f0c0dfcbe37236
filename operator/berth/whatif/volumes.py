"""The part of the volume controllers and provisioners. A provisioner is taken to succeed."""

from collections.abc import Callable

import msgspec

from berth.cluster.fields import DEFAULT_CLASS
from berth.cluster.raw import Json, dig, name_of, namespace_of, uid_of
from berth.cluster.storage import BIND_COMPLETED, SELECTED_NODE, ClaimObject, read_claim
from berth.placement.model import Pod
from berth.placement.model.constraints import selects
from berth.placement.rules.volumes.choices import Choices
from berth.placement.rules.volumes.model import StorageClass, Volume, VolumeClaim
from berth.placement.state.cluster import Cluster
from berth.whatif import kinds
from berth.whatif.store import Ref, Store, annotated, edited, owned_by


class Volumes:
    def __init__(self, store: Store, cluster: Cluster, note: Callable[[Ref, str], None]) -> None:
        self._store = store
        self._cluster = cluster
        self._note = note

    def add_claim(self, manifest: Json) -> Json:
        if "storageClassName" not in manifest.get("spec", {}):
            classes = self._store.all(kinds.STORAGE_CLASS)
            defaults = [
                each for each in classes if dig(each, "metadata", "annotations", DEFAULT_CLASS) == "true"
            ]
            if defaults:
                newest = max(defaults, key=lambda each: each["metadata"].get("creationTimestamp", ""))
                manifest = edited(manifest, "spec", storageClassName=name_of(newest))
        claim = self._store.create(manifest | {"status": {"phase": "Pending"}})
        self._bind_at_once(claim)
        return claim

    def add_from_template(self, template: Json, metadata: Json) -> None:
        if self._store.get(kinds.VOLUME_CLAIM, metadata["namespace"], metadata["name"]) is None:
            claim = {"apiVersion": "v1", "kind": kinds.VOLUME_CLAIM.name, "spec": template.get("spec", {})}
            self.add_claim(claim | {"metadata": template.get("metadata", {}) | metadata})

    def add_ephemeral_claims(self, pod: Json) -> None:
        for volume in pod["spec"].get("volumes", ()):
            if template := dig(volume, "ephemeral", "volumeClaimTemplate"):
                self.add_from_template(template, owned_by(pod) | {"name": f"{name_of(pod)}-{volume['name']}"})

    def bind_waiting_claims(self) -> None:
        """After a volume or a class has come."""
        for claim in self._store.all(kinds.VOLUME_CLAIM):
            if dig(claim, "status", "phase") == "Pending":
                self._bind_at_once(claim)

    def carry_out(self, seated: Pod) -> None:
        """Stores what the core chose for the pod's unbound claims."""
        for choice in list(self._cluster.ledger(Choices).of(seated)) if seated.volume_claims else ():
            claim = self._store.by_uid(choice.claim.uid)
            if claim is not None and choice.volume:
                self._bind(claim, choice.volume)
            elif claim is not None:
                self._store.put(annotated(claim, {SELECTED_NODE: choice.node}))

    def _bind_at_once(self, stored: Json) -> None:
        catalog, claim = self._cluster.catalog, read_claim(msgspec.convert(stored, ClaimObject))
        storage_class = catalog.get(StorageClass, claim.storage_class)
        waits = storage_class is not None and storage_class.waits_for_consumer and not claim.volume
        fitting = [
            each
            for each in catalog.all(Volume).values()
            if (each.kept_for(claim) or (each.free and not waits)) and _suits(each, claim)
        ]
        if fitting:
            self._bind(stored, min(fitting, key=lambda each: (not each.claim, each.size, each.name)).name)
        elif storage_class and storage_class.provisioner and not waits and not claim.volume:
            self._note(Ref.of(stored), "its volume is taken to be provisioned, and reachable from every node")
            spec = {
                "storageClassName": claim.storage_class,
                "accessModes": sorted(claim.access_modes),
                "csi": {"driver": storage_class.provisioner, "volumeHandle": claim.uid},
            }
            volume = {"apiVersion": "v1", "kind": kinds.VOLUME.name, "metadata": {"name": f"pvc-{claim.uid}"}}
            self._bind(stored, name_of(self._store.create(volume | {"spec": spec})))

    def _bind(self, claim: Json, name: str) -> None:
        if (volume := self._store.get(kinds.VOLUME, "", name)) is not None:
            reference = {"namespace": namespace_of(claim), "name": name_of(claim), "uid": uid_of(claim)}
            bound = {"status": {"phase": "Bound"}}
            self._store.put(edited(volume, "spec", claimRef=reference) | bound)
            self._store.put(
                edited(annotated(claim, {BIND_COMPLETED: "yes"}), "spec", volumeName=name) | bound
            )


def _suits(volume: Volume, claim: VolumeClaim) -> bool:
    return (
        claim.volume in ("", volume.name)
        and (volume.storage_class, volume.block) == (claim.storage_class, claim.block)
        and volume.size >= claim.size
        and claim.access_modes <= volume.access_modes
        and selects(claim.selector, volume.labels)
    )
