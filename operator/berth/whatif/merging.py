"""What `kubectl apply` makes of a stored object and a manifest."""

import json
from contextlib import suppress
from typing import Any, Final

from berth.cluster.raw import Json, dig

# In a snapshot's metadata: the keys that earlier applies set, which a manifest removes by lacking them.
APPLIED: Final = "applied"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_OWNED_BY_KEY = ("labels", "annotations")


def applied_keys(stored: Json, kept: Json) -> Json:
    """Only keys that `kept`, the pruned object, has too, and none of their values."""
    written: list[Any] = [
        each.get("fieldsV1")
        for each in dig(stored, "metadata", "managedFields", default=())
        if not each.get("subresource") and (each.get("operation") == "Apply" or each.get("manager") == "helm")
    ]
    with suppress(ValueError, RecursionError):
        written.append(json.loads(dig(stored, "metadata", "annotations", LAST_APPLIED, default="null")))
    metadata = {key: kept["metadata"].get(key) for key in _OWNED_BY_KEY}
    removable = {key: value for key, value in kept.items() if key not in ("apiVersion", "kind", "status")}
    return _keys(removable | {"metadata": metadata}, list(filter(None, written)))


def _keys(kept: Any, written: list[Any]) -> Json:
    maps = [each for each in written if isinstance(each, dict)]
    found = {}
    for key, value in kept.items() if maps and isinstance(kept, dict) else ():
        if inner := [each[name] for each in maps for name in (key, f"f:{key}") if name in each]:
            # In managedFields, a map that is owned as one value has no keys of its own on record.
            whole = key not in _OWNED_BY_KEY and not any(inner) and any(f"f:{key}" in each for each in maps)
            found[key] = _keys(value, [value] if whole else inner)
    return found


def merged(stored: Any, given: Any, applied: Json) -> Any:
    """Maps merge, and lists are replaced. What others wrote stays, such as an autoscaler's replicas."""
    if not (isinstance(stored, dict) and isinstance(given, dict)):
        return given
    result = {}
    for key, value in stored.items():
        if key in given:
            result[key] = merged(value, given[key], applied.get(key, {}))
        elif key not in applied:
            result[key] = value
        elif isinstance(value, dict) and (rest := merged(value, {}, applied[key])):
            result[key] = rest
    return given | result
