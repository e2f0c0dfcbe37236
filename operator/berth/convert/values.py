"""Reading what several kinds have: metadata, names, amounts and durations."""

import re
from dataclasses import replace
from typing import Annotated, Final

from pydantic import Field as Constraint

from berth.api import names
from berth.api.kinds.fields import DNSLabel, LabelKey, LabelValue, ObjectName, Quantity, ResourceName
from berth.api.kinds.parsing import value_fault
from berth.api.quantity import MIB, format_amount, parse_duration, parse_quantity
from berth.cluster.dialects import keys
from berth.cluster.raw import Json
from berth.convert.source import Field, Options, present
from berth.whatif.merging import LAST_APPLIED

Text = Annotated[str, Constraint(strict=True)]

_FOREIGN = re.compile(
    r"(^|\.)(volcano\.sh|hami\.io|koordinator\.sh|scheduling\.alibabacloud\.com|kube-queue"
    r"|scheduling\.(x-k8s|sigs\.k8s|incubator\.k8s)\.io|scheduling\.sigs\.dev|(kueue|diktyo)\.x-k8s\.io"
    r"|yunikorn\.apache\.org|kai\.scheduler|run\.ai|workload\.codeflare\.dev|mcad\.ibm\.com|armadaproject\.io"
    r"|godel\.kubewharf\.io|kubescheduler\.config\.k8s\.io|topology\.node\.k8s\.io"
    r"|resources\.alibabacloud\.com)$"
)
# The API server's and kubectl's, in an object that was saved from a cluster.
_STORED: Final = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink")
# What a limit on a foreign share is a limit on in Berth, and its unit.
_SHARES = {
    keys.ACK_MEMORY: (names.GPU_MEMORY, 1024 * MIB),
    keys.ACK_PERCENT: (names.GPU_PERCENT, 1),
    keys.HAMI_MEMORY: (names.GPU_MEMORY, MIB),
    keys.HAMI_PERCENT: (names.GPU_PERCENT, 1),
}


def is_foreign(group_or_key: str) -> bool:
    """Whether an API group, label or annotation belongs to another scheduler."""
    return bool(_FOREIGN.search(group_or_key.partition("/")[0]))


def metadata_of(root: Field, options: Options, *, namespaced: bool, name_type: object = ObjectName) -> Json:
    """Another scheduler's labels and annotations are left for the converter to read."""
    metadata = root["metadata"]
    stored = (*(metadata[key] for key in _STORED), metadata["annotations"][LAST_APPLIED])
    for field in (root["apiVersion"], root["kind"], root["status"], *stored):
        field.skip()
    for finalizer in metadata["finalizers"].items():
        # The other system's controller put it there, for its own object.
        if is_foreign(str(finalizer.value)):
            finalizer.skip()
    if not metadata["name"]:
        metadata["generateName"].refuse("other objects must name the result, so give it a metadata.name")
    namespace = metadata["namespace"].take_name(DNSLabel) or options.namespace
    metadata["generateName"].skip()
    return present(
        name=metadata["name"].take(name_type),
        namespace=namespace if namespaced else None,
        labels={k: v.take(LabelValue) for k, v in metadata["labels"].entries() if v and not is_foreign(k)},
        annotations={
            key: value.take(Text)
            for key, value in metadata["annotations"].entries()
            if value and not is_foreign(key) and key != LAST_APPLIED
        },
    )


def labels_in(field: Field, value_type: object = LabelValue) -> dict[str, str]:
    return {_key(key, value, LabelKey): value.require(value_type) for key, value in field.entries()}


def list_in(field: Field, item_type: object) -> list[str]:
    return [item.require(item_type) for item in field.items()]


def amounts_in(field: Field) -> dict[str, int | str]:
    amounts: dict[str, int | str] = {}
    for resource, amount in field.entries():
        if resource == "kube-queue/max-jobs":
            amount.lose("is not a resource; set maxRunningJobs in a JobQueue")
            continue
        # Berth's CRDs take a fraction only as a string.
        written = replace(amount, value=str(amount.value)) if isinstance(amount.value, float) else amount
        name, quantity = _key(resource, amount, ResourceName), written.require(Quantity)
        if name in _SHARES:
            name, unit = _SHARES[name]
            quantity = format_amount(name, int(parse_quantity(quantity) * unit))
        if amounts.setdefault(name, quantity) != quantity:
            amount.refuse(f"is one of two amounts that become {name}")
    return amounts


def seconds_in(field: Field, default: int = 0) -> int:
    try:
        return parse_duration(field.take(Text)) if field else default
    except ValueError as error:
        field.refuse(str(error))


def object_name(text: str) -> str:
    """The nearest valid name."""
    parts = (re.sub("[^a-z0-9]+", "-", part).strip("-") for part in text.lower().split("."))
    return text if not value_fault(ObjectName, text) else ".".join(filter(None, parts))


def _key(key: str, field: Field, key_type: object) -> str:
    return field.refuse(cause) if (cause := value_fault(key_type, key)) else key
