"""Applying and deleting objects as the API server and the garbage collector would."""

from typing import Any

import msgspec

from berth.api import kinds as own
from berth.api.kinds.fields import ObjectName
from berth.api.kinds.parsing import check_value
from berth.cluster.dra_access import NOT_SERVED
from berth.cluster.fields import REVISION
from berth.cluster.objects import NodeObject
from berth.cluster.raw import Json, dig, is_leaving, labels_of, name_of, namespace_of, uid_of
from berth.errors import InvalidField
from berth.jobs import marks
from berth.placement.model.constraints import Toleration
from berth.placement.rules.taints import CORDON
from berth.whatif import device_edits, kinds
from berth.whatif.admission import Admission
from berth.whatif.controllers.base import Parts, replicas_of
from berth.whatif.controllers.deployments import revision_of
from berth.whatif.controllers.manager import Controllers
from berth.whatif.kinds import Kind, kind_of
from berth.whatif.merging import APPLIED, merged
from berth.whatif.pods import is_active, node_of
from berth.whatif.refusals import cant_change, check_fixed_fields, check_job_commands
from berth.whatif.shapes import check_shape
from berth.whatif.snapshot import Snapshot
from berth.whatif.store import Ref, annotated, edited
from berth.whatif.templates import same_template

CREATED, CHANGED, UNCHANGED = "created", "changed", "unchanged"

_WRITABLE_METADATA = ("name", "generateName", "namespace", "labels", "annotations", "ownerReferences")
_SPECS = {each.kind: each.spec for each in own.KINDS}
# Here 0 differs from none.
_COUNTS = ("replicas", "parallelism", "minAvailable", "maxUnavailable", "backoffLimit")
# What may change in a pod's spec.
_POD_EDITS = ("tolerations", "schedulingGates")


class Edits:
    def __init__(
        self, snapshot: Snapshot, parts: Parts, admission: Admission, controllers: Controllers
    ) -> None:
        self._templates = dict(snapshot.templates)
        self._unkept = snapshot.unkept
        self._lacks_dra = snapshot.lacks_dra
        self._parts = parts
        self._store = parts.store
        self._admission = admission
        self._controllers = controllers

    def apply(self, kind: Kind, manifest: Json, namespace: str, *, whole: bool) -> tuple[Ref, str]:
        """Raises InvalidField, having changed nothing."""
        if kind in kinds.DRA and self._lacks_dra:
            raise InvalidField("apiVersion", NOT_SERVED)
        given = self._placed(kind, manifest, namespace)
        stored = self._store.get(kind, namespace_of(given), name_of(given))
        if stored is None:
            check_value("metadata.name", ObjectName, name_of(given))
            self._check(kind, given)
            return Ref.of(self._create(kind, given, manifest)), CREATED
        if kind is not kinds.NODE:
            given.pop("status", None)
        if whole:
            metadata = {
                key: value
                for key, value in stored["metadata"].items()
                if key not in ("labels", "annotations")
            }
            body = stored | given | {"metadata": metadata | given["metadata"]}
        else:
            body = merged(stored, given, stored["metadata"].get(APPLIED, {}))
        self._check(kind, body)
        body = self._updated(kind, stored, body, None if whole else manifest)
        if _is_same(kind, body, stored):
            return Ref.of(stored), UNCHANGED
        self._follow_up(kind, self._store.put(body))
        return Ref.of(stored), CHANGED

    def delete(self, stored: Json) -> None:
        kind, store = kind_of(stored), self._store
        if kind is kinds.POD:
            self._parts.pods.stop(stored, "as it is deleted")
            if is_active(stored):
                self._controllers.lost(stored)
            return
        doomed = [stored, *store.descendants(stored)]
        if kind is kinds.NAMESPACE:
            doomed += [each for other in kinds.KINDS for each in store.all(other, name_of(stored))]
        elif kind is kinds.NODE:
            for held in self.pods_on(name_of(stored)):
                self.evict(held, f"as node {name_of(stored)} is deleted")
        # Pods first, while it can still be told whose they are.
        for each in sorted(doomed, key=lambda each: kind_of(each) is not kinds.POD):
            if kind_of(each) is kinds.RESOURCE_CLAIM:
                self._parts.claims.delete(each)
            elif kind_of(each) is not kinds.POD:
                store.remove(each)
            elif pod := store.by_uid(uid_of(each)):
                self._parts.pods.stop(pod, f"as {Ref.of(stored)} is deleted")

    def pods_on(self, node: str) -> list[Json]:
        state = self._parts.operator.scheduler.cluster.nodes.states.get(node)
        pods = map(self._store.by_uid, list(state.pods) if state else ())
        return [pod for pod in pods if pod and node_of(pod) == node and is_active(pod)]

    def evict(self, pod: Json, cause: str, beneficiary: str = "", *, by_berth: bool = False) -> None:
        """Unless it has gone with an earlier one."""
        if (current := self._store.by_uid(uid_of(pod))) is not None and not is_leaving(current):
            self._parts.pods.stop(current, cause, evicted=True, beneficiary=beneficiary)
            self._controllers.lost(current, by_berth=by_berth)
            self._controllers.update_budgets()

    def _placed(self, kind: Kind, manifest: Json, namespace: str) -> Json:
        if manifest["apiVersion"] != kind.api_version:
            raise InvalidField("apiVersion", f"must be {kind.api_version}")
        # Else each would pass for a change to the stored template.
        given: Json = _without(kind.pruned(manifest), self._unkept)
        metadata = {key: value for key, value in given["metadata"].items() if key in _WRITABLE_METADATA}
        metadata["name"] = metadata.get("name") or f"{metadata['generateName']}new{self._store.version}"
        namespace = metadata.pop("namespace", "") or namespace
        if kind.namespaced:
            if self._store.get(kinds.NAMESPACE, "", namespace) is None:
                raise InvalidField("metadata.namespace", f"namespace {namespace} doesn't exist")
            metadata["namespace"] = namespace
        return given | {"metadata": metadata}

    def _check(self, kind: Kind, body: Json) -> None:
        check_shape(kind, body)
        if kind in kinds.OWN.values():
            own.parse_spec(_SPECS[kind.name], body.get("spec"))

    def _create(self, kind: Kind, given: Json, manifest: Json) -> Json:
        status = given.pop("status", {})
        if kind is kinds.POD:
            return self._parts.pods.create(given)
        if kind is kinds.VOLUME_CLAIM:
            return self._parts.volumes.add_claim(given)
        if kind in (kinds.RESOURCE_CLAIM, kinds.DEVICE_TEMPLATE):
            device_edits.check_admin_access(self._store, given)
        if kind is kinds.RESOURCE_CLAIM and (refusal := self._parts.claims.over_quota(given)):
            raise InvalidField("spec", refusal)
        self._note_gates(kind, given)
        if kind is kinds.NODE:
            given["status"] = {"allocatable": status.get("capacity", {})} | status
            if not given["status"]["allocatable"]:
                self._parts.note(Ref.of(given), "it states no status.allocatable, so it has room for nothing")
        elif kind is kinds.VOLUME:
            given["status"] = {"phase": "Available"}
        elif kind is kinds.NAMESPACE:
            labels = labels_of(given) | {"kubernetes.io/metadata.name": name_of(given)}
            given = edited(given, "metadata", labels=labels)
        elif adapter := kinds.JOBS.get(kind):
            given = self._admission.job(adapter, given, None)
        elif owner := kinds.OWNERS.get(kind):
            given, manifest = (self._admission.owner(owner, each, None) for each in (given, manifest))
        created = self._store.create(given)
        if kind in kinds.ROLLING:
            self._templates[uid_of(created)] = manifest["spec"]["template"]
        self._follow_up(kind, created)
        return created

    def _updated(self, kind: Kind, stored: Json, body: Json, manifest: Json | None) -> Json:
        check_fixed_fields(kind, stored, body)
        self._note_gates(kind, body)
        if kind is kinds.JOB and manifest is not None and uid_of(stored) in self._templates:
            check_job_commands(manifest, self._templates[uid_of(stored)])
        if kind is kinds.POD:
            return self._updated_pod(stored, body)
        if owner := kinds.OWNERS.get(kind):
            body = self._admission.owner(owner, body, stored)
            manifest = manifest and self._admission.owner(owner, manifest, stored)
        if kind in kinds.GANGS:
            return self._with_new_replicas(stored, body)
        if kind in kinds.ROLLING:
            return self._with_revision(stored, body, manifest)
        if adapter := kinds.JOBS.get(kind):
            body = self._admission.job(adapter, body, stored)
            if not marks.is_suspended(adapter, stored) and manifest is not None:
                self._check_running_job(kind, stored, body)
        if (
            kind is kinds.NODE
            and dig(stored, "spec", "unschedulable")
            and not dig(body, "spec", "unschedulable")
        ):
            # The node controller takes off the taint that it put on at the cordon.
            taints = [each for each in dig(body, "spec", "taints", default=()) if each["key"] != CORDON.key]
            body = edited(body, "spec", taints=taints)
        if kind is kinds.NODE and not _same_room(body, stored):
            self._parts.note(
                Ref.of(body), "its status is taken as given, although kubectl apply won't write it"
            )
        return body

    def _note_gates(self, kind: Kind, body: Json) -> None:
        for words in device_edits.unproven_gates(self._store, body) if kind in kinds.DRA else ():
            self._parts.note(Ref.of(body), words)

    def _updated_pod(self, stored: Json, body: Json) -> Json:
        """Admission has added to the stored spec, so only what the manifest states can be compared."""
        for position, container in enumerate(body["spec"]["containers"]):
            known = stored["spec"]["containers"][position : position + 1]
            for side, amounts in container.get("resources", {}).items():
                before = {name: dig(known[0], "resources", side, name) for name in amounts} if known else {}
                if not same_template(amounts, before, quantities=True):
                    field = f"spec.containers[{position}].resources"
                    raise cant_change(kinds.POD, field)
        for field in ("nodeSelector", "affinity", "schedulerName", "priorityClassName", "resourceClaims"):
            if not same_template(body["spec"].get(field), stored["spec"].get(field)):
                raise cant_change(kinds.POD, f"spec.{field}")
        tolerations = stored["spec"].get("tolerations", [])
        added = [each for each in body["spec"].get("tolerations", ()) if each not in tolerations]
        spec = {field: value for field, value in stored["spec"].items() if field not in _POD_EDITS}
        changeable = {
            "tolerations": tolerations + added,
            "schedulingGates": body["spec"].get("schedulingGates"),
        }
        return body | {"spec": spec | {field: value for field, value in changeable.items() if value}}

    def _check_running_job(self, kind: Kind, stored: Json, body: Json) -> None:
        if kind is kinds.JOB and not same_template(body["spec"]["template"], stored["spec"]["template"]):
            raise cant_change(kind, "spec.template")
        if kind is not kinds.JOB and not same_template(body["spec"], stored["spec"]):
            self._parts.note(Ref.of(body), "its controller may refuse this edit, or restart its pods for it")

    def _with_new_replicas(self, stored: Json, body: Json) -> Json:
        """Of the kinds whose replicas are gangs, only a LeaderWorkerSet rolls out a new template."""
        if same_template(*(dig(each, "spec", "leaderWorkerTemplate") for each in (body, stored))):
            return body
        return edited(body, "status", updateRevision=f"new{self._store.version}")

    def _with_revision(self, stored: Json, body: Json, manifest: Json | None) -> Json:
        """A new revision if the template has changed, which starts a rollout."""
        parts, subject = self._parts, Ref.of(stored)
        if self._has_template(stored, body, manifest):
            if manifest is not None and uid_of(stored) not in self._templates:
                parts.note(
                    subject, "a snapshot holds no env, args or mounts; a change to them would roll it out"
                )
            return edited(body, "spec", template=stored["spec"]["template"])
        served = parts.operator.entries.around.scheduler_names
        schedulers = {parts.pods.scheduler_of(each, each["spec"]["template"]) for each in (stored, body)}
        if kind_of(body) is not kinds.DAEMON_SET and not schedulers.intersection(served):
            parts.note(subject, "its rollout is left out, since another scheduler places its pods")
            return body
        if manifest is not None:
            self._templates[uid_of(stored)] = manifest["spec"]["template"]
        if kind_of(body) is not kinds.DEPLOYMENT:
            return edited(body, "status", updateRevision=f"new{self._store.version}")
        sets = self._store.owned(stored, kinds.REPLICA_SET)
        revision = {REVISION: str(max(map(revision_of, (stored, *sets))) + 1)}
        # Going back to the template of pods that still run keeps them.
        for each in sets:
            if replicas_of(each) and self._has_template(each, body, manifest):
                self._store.put(annotated(each, revision))
                break
        return annotated(body, revision)

    def _has_template(self, stored: Json, body: Json, manifest: Json | None) -> bool:
        whole = self._templates.get(uid_of(stored))
        return same_template(body["spec"]["template"], stored["spec"]["template"]) and (
            whole is None
            or manifest is None
            or same_template(dig(manifest, "spec", "template", default=whole), whole)
        )

    def _follow_up(self, kind: Kind, body: Json) -> None:
        if kind in (kinds.VOLUME, kinds.STORAGE_CLASS):
            self._parts.volumes.bind_waiting_claims()
        elif kind is kinds.NODE:
            self._evict_for_taints(body)
        elif kind in (kinds.RESOURCE_SLICE, kinds.TAINT_RULE):
            for victim, cause in list(device_edits.evicted_by_taints(self._parts.operator.scheduler.cluster)):
                if pod := self._store.by_uid(victim.uid):
                    self.evict(pod, cause)

    def _evict_for_taints(self, node: Json) -> None:
        for taint in msgspec.convert(node, NodeObject).spec.taints:
            for pod in self.pods_on(name_of(node)) if taint.effect == "NoExecute" else ():
                tolerations = pod["spec"].get("tolerations", ())
                matching = [
                    each for each in tolerations if msgspec.convert(each, Toleration).tolerates(taint)
                ]
                waits = [each["tolerationSeconds"] for each in matching if "tolerationSeconds" in each]
                if waits or not matching:
                    after = f", after {min(waits)} s" if waits else ""
                    self.evict(pod, f"by the taint {taint.key} of node {name_of(node)}{after}")


def _without(value: Any, fields: tuple[str, ...]) -> Any:
    """Without those fields in any pod's spec."""
    if fields and isinstance(value, dict):
        kept = (key for key in value if key not in fields or "containers" not in value)
        return {key: _without(value[key], fields) for key in kept}
    return [_without(each, fields) for each in value] if fields and isinstance(value, list) else value


def _same_room(first: Json, second: Json) -> bool:
    return same_template(*(dig(each, "status", "allocatable") for each in (first, second)), quantities=True)


def _is_same(kind: Kind, body: Json, stored: Json) -> bool:
    if kind in kinds.OWN.values():
        try:
            specs = [own.parse_spec(_SPECS[kind.name], each.get("spec")).to_wire() for each in (body, stored)]
        except InvalidField:
            return False
        return specs[0] == specs[1] and same_template(body["metadata"], stored["metadata"])
    if kind is kinds.NODE:
        return _same_room(body, stored) and same_template(body | {"status": {}}, stored | {"status": {}})
    counts = [[dig(each, "spec", field) for field in _COUNTS] for each in (body, stored)]
    return counts[0] == counts[1] and same_template(body, stored)
