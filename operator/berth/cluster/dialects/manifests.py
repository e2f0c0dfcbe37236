"""The same translation on manifests, for admission and for `berth convert`."""

import copy
from typing import Any, NamedTuple

import msgspec

from berth.api import names
from berth.api.kinds import POD_GROUP
from berth.api.mistyped import mistyped
from berth.cluster.client import Json
from berth.cluster.dialects import keys
from berth.cluster.dialects.pod_groups import spec_of
from berth.cluster.dialects.pods import (
    own_labels,
    read_declared,
    speaks_a_dialect,
    with_own_requests,
    with_own_shares,
)
from berth.cluster.dialects.unread import refusals, warnings
from berth.cluster.objects import PodObject
from berth.cluster.raw import branch, dig
from berth.cluster.requests import containers_of
from berth.errors import InvalidField

# Berth has no key for these, and reads them as they are.
_KEPT = frozenset({keys.ACK_BURST, keys.ACK_ECI})
# These have a meaning for the gang, which only a PodGroup that is made from the pod can take over.
_GANG_TERMS = frozenset(
    {keys.ACK_MATCH, keys.ACK_PARTNERS, keys.KOORD_MATCH, keys.KOORD_PARTNERS, keys.KOORD_WAIT}
)


class Rewritten(NamedTuple):
    manifest: Json
    # The PodGroups of Berth's that it needs beside it.
    groups: tuple[Json, ...] = ()
    # What Berth can't honour, and what is left out without changing a promise.
    refused: tuple[InvalidField, ...] = ()
    dropped: tuple[InvalidField, ...] = ()


def admit(pod: Json) -> Json:
    """A copy with Berth's resources in place of the foreign ones, or the same object if there are none.

    It adds no slot. A pod that can't be translated is left for validation to refuse.
    """
    try:
        before = _parsed(pod)
        after = with_own_shares(before) if speaks_a_dialect(before) else before
    except InvalidField:
        return pod
    return pod if after == before else _stored(pod, before, after)


def rewrite_pod(pod: Json, namespace: str = "") -> Rewritten:
    """A pod or a pod template with Berth's keys in place of the foreign ones.

    It sets no schedulerName and adds no slot. If anything is refused, the manifest is as it was.
    """
    try:
        before = _parsed(pod, namespace)
        if refused := refusals(before):
            return Rewritten(pod, refused=tuple(refused))
        if not speaks_a_dialect(before):
            return Rewritten(pod, dropped=tuple(warnings(before)))
        gang, labels = read_declared(before.metadata).gang, own_labels(before.metadata)
        rewritten = _stored(pod, before, with_own_requests(before))
    except InvalidField as error:
        return Rewritten(pod, refused=(error,))
    kept = set(_KEPT)
    if keys.ACK_CPUSET not in before.metadata.annotations:
        kept.add(keys.ACK_CPU_POLICY)
    if names.PREEMPTIBLE in labels:
        branch(rewritten, "metadata", "labels")[names.PREEMPTIBLE] = labels[names.PREEMPTIBLE]
    elif keys.VOLCANO_PREEMPTIBLE in labels:
        # The label stays, and may say the opposite.
        kept.add(keys.VOLCANO_PREEMPTIBLE)
    groups: tuple[Json, ...] = ()
    if gang and gang.by_owner:
        # Its gang is named after a controller that doesn't exist yet.
        kept |= {keys.VOLCANO_MINIMUM, keys.VOLCANO_QUEUE, keys.VOLCANO_TASK, *_GANG_TERMS}
    elif gang:
        branch(rewritten, "metadata", "labels").update(
            {key: labels[key] for key in (names.POD_GROUP, names.ROLE) if key in labels}
        )
        if gang.minimum:
            groups = (_pod_group({"name": gang.group}, before.metadata.namespace, spec_of(gang)),)
    # A selector may name a label, so labels stay. Beside Berth's own they have no effect.
    _remove(rewritten, "annotations", keys.ANNOTATIONS - kept)
    dropped = [
        InvalidField(key, f"state it in PodGroup {gang.group}")
        for key in sorted(_GANG_TERMS)
        if gang and not gang.minimum and key in before.metadata.labels | before.metadata.annotations
    ]
    return Rewritten(rewritten, groups, dropped=(*dropped, *warnings(before)))


def _pod_group(metadata: Json, namespace: str, spec: Json) -> Json:
    metadata = metadata | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": names.API_VERSION, "kind": POD_GROUP.kind, "metadata": metadata, "spec": spec}


def _parsed(pod: Json, namespace: str = "") -> PodObject:
    """Only what the translation reads, so that a template's other faults are left to whoever knows them."""

    def only(value: Any, *fields: str) -> Json:
        return {field: found for field in fields if (found := dig(value, field)) is not None}

    def container(each: Any) -> Json:
        return {
            "name": "",
            **only(each, "name"),
            "resources": only(dig(each, "resources"), "requests", "limits"),
        }

    metadata = {"namespace": namespace} | only(pod.get("metadata"), "namespace", "labels", "annotations")
    lists = only(pod.get("spec"), "containers", "initContainers")
    spec = {
        field: list(map(container, each)) if isinstance(each, list) else each for field, each in lists.items()
    }
    try:
        return msgspec.convert({"metadata": metadata, "spec": spec}, PodObject)
    except msgspec.ValidationError as error:
        field, cause, _ = mistyped(error)
        raise InvalidField(field or "spec", cause) from None


def _stored(pod: Json, before: PodObject, after: PodObject) -> Json:
    stored = copy.deepcopy(pod)
    if after.metadata.annotations != before.metadata.annotations:
        branch(stored, "metadata")["annotations"] = after.metadata.annotations
    for (field, position, old), (_, _, new) in zip(
        containers_of(before.spec), containers_of(after.spec), strict=True
    ):
        if new.resources != old.resources:
            # YAML's anchors may have given several containers one map.
            container = stored["spec"][field][position] = dict(stored["spec"][field][position])
            sides = {"requests": new.resources.requests, "limits": new.resources.limits}
            resources = container["resources"] | sides
            container["resources"] = {side: value for side, value in resources.items() if value}
    return stored


def _remove(manifest: Json, field: str, unwanted: frozenset[str]) -> None:
    metadata = manifest.get("metadata") or {}
    if entries := {key: value for key, value in (metadata.get(field) or {}).items() if key not in unwanted}:
        metadata[field] = entries
    else:
        metadata.pop(field, None)
