"""Common faults for which the API server refuses a manifest or an edit. Each raises InvalidField."""

from difflib import get_close_matches

from berth.cluster.raw import Json, dig
from berth.errors import InvalidField
from berth.manifests import Manifest
from berth.whatif import kinds
from berth.whatif.kinds import KINDS, Kind
from berth.whatif.templates import same_template

_FIXED = {
    kinds.PRIORITY_CLASS: ("value", "preemptionPolicy"),
    kinds.STORAGE_CLASS: ("provisioner", "volumeBindingMode"),
    kinds.VOLUME_CLAIM: ("spec.storageClassName", "spec.accessModes"),
    kinds.RESOURCE_SLICE: ("spec.driver", "spec.pool.name", "spec.nodeName"),
    kinds.DEPLOYMENT: ("spec.selector",),
    kinds.REPLICA_SET: ("spec.selector",),
    kinds.DAEMON_SET: ("spec.selector",),
    kinds.STATEFUL_SET: ("spec.selector", "spec.podManagementPolicy", "spec.serviceName"),
    kinds.JOB: ("spec.completionMode",),
}
_NEARLY = 0.85


def cant_change(kind: Kind, field: str) -> InvalidField:
    return InvalidField(field, f"can't be changed; delete the {kind.name} and create it again")


def check_not_mistyped(manifest: Manifest) -> None:
    """For a kind that a plan doesn't know. Skipped in silence, a mistyped one would pass a gate."""
    # The core group takes no custom kinds, so a known name in it has the wrong apiVersion.
    group = manifest.group.lower()
    known = {each.name.lower(): each for each in reversed(KINDS) if group in ("", each.group)}
    for name in get_close_matches(manifest.kind.lower(), known, 1, _NEARLY):
        meant = known[name]
        field = "apiVersion" if manifest.kind == meant.name else "kind"
        raise InvalidField(field, f"no such kind exists; did you mean {meant.name} of {meant.api_version}?")


def check_fixed_fields(kind: Kind, stored: Json, body: Json) -> None:
    if kind in (kinds.RESOURCE_CLAIM, kinds.DEVICE_TEMPLATE) and not same_template(
        body["spec"], stored["spec"]
    ):
        raise cant_change(kind, "spec")
    fixed = _FIXED.get(kind, ())
    if kind is kinds.JOB and not (_is_elastic(body) and dig(body, "spec", "completionMode") == "Indexed"):
        fixed += ("spec.completions",)
    for field in fixed:
        before, after = (dig(each, *field.split(".")) for each in (stored, body))
        if before is not None and after is not None and before != after:
            raise cant_change(kind, field)


def check_job_commands(manifest: Json, stored_template: Json) -> None:
    """What a snapshot leaves out of a Job's containers. Their resources are compared with the rest."""
    if (given := dig(manifest, "spec", "template")) is None:
        return
    for field in ("containers", "initContainers"):
        before, after = (
            [each | {"resources": None} for each in dig(template, "spec", field, default=())]
            for template in (stored_template, given)
        )
        if not same_template(after, before):
            raise cant_change(kinds.JOB, f"spec.template.spec.{field}")


def _is_elastic(job: Json) -> bool:
    return bool(dig(job, "spec", "completions") == dig(job, "spec", "parallelism"))
