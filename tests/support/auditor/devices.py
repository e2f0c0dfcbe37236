"""Dynamic Resource Allocation: it reads slices and claims, and no annotation."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from fractions import Fraction

from tests.support.auditor.objects import Json, key_of, quantity

_NVIDIA = "gpu.nvidia.com"


class DeviceBooks:
    def __init__(self, objects: Iterable[Json]) -> None:
        """`objects` are ResourceSlices and ResourceClaims, each with its kind."""
        objects = list(objects)
        self._claims = {key_of(each): each for each in objects if each["kind"] == "ResourceClaim"}
        slices = [each["spec"] for each in objects if each["kind"] == "ResourceSlice"]
        latest: Counter[tuple[str, str]] = Counter()
        for spec in slices:
            latest |= Counter({(spec["driver"], spec["pool"]["name"]): spec["pool"]["generation"]})
        self._devices: dict[tuple[str, ...], Json] = {}
        self._limits: dict[tuple[str, ...], Fraction] = {}
        for spec in slices:
            pool = spec["driver"], spec["pool"]["name"]
            if spec["pool"]["generation"] == latest[pool]:
                for device in spec.get("devices") or ():
                    self._devices[*pool, device["name"]] = {"nodeName": spec.get("nodeName"), **device}
                for each in spec.get("sharedCounters") or ():
                    self._limits |= self._counters(pool, each["name"], each)

    def faults(self, bound: Iterable[Json]) -> Iterator[str]:
        """`bound` are the pods that hold room."""
        yield from self._overbooked()
        for pod in bound:
            yield from (f"pod {key_of(pod)} {fault}" for fault in self._pod_faults(pod))

    def cards(self, bound: Iterable[Json]) -> Iterator[tuple[str, Fraction]]:
        """The model and the least part of a card of each NVIDIA device of these pods, once for each claim."""
        for key in {key for pod in bound for key in _claim_keys(pod)}:
            for result in _results(self._claims.get(key, {})):
                device = self._devices.get(_identity(result))
                if device and result["driver"] == _NVIDIA and not result.get("adminAccess"):
                    product = _attribute(device, "productName").removeprefix("NVIDIA ")
                    yield "-".join(product.split()), self._part(device, result)

    def card_names(self, pod: Json) -> Iterator[str]:
        """The UUID and the number of each card that the pod works on."""
        for result in (each for key in _claim_keys(pod) for each in _results(self._claims.get(key, {}))):
            device = self._devices.get(_identity(result))
            if device and result["driver"] == _NVIDIA and not result.get("adminAccess"):
                yield (_attribute(device, "parentUUID") or _attribute(device, "uuid")).lower()
                yield from re.findall(r"^gpu-(\d+)", device["name"])

    def _part(self, device: Json, result: Json) -> Fraction:
        if slices := re.match(r"(\d)g", _attribute(device, "profile")):
            return Fraction(1000 * int(slices[1]) // 7, 1000)
        shares = (result.get("consumedCapacity") or {}).items()
        sizes = device.get("capacity", {})
        return max(
            (quantity(n) / quantity(sizes[name]["value"]) for name, n in shares),
            default=Fraction(1),
        )

    def _overbooked(self) -> Iterator[str]:
        holders = defaultdict(list)
        for key, claim in self._claims.items():
            for result in _results(claim):
                if not result.get("adminAccess"):
                    holders[_identity(result)].append((key, result))
        spent: Counter[tuple[str, ...]] = Counter()
        for identity, held in holders.items():
            name, device = "/".join(identity), self._devices.get(identity, {})
            if len(held) > 1 and not all("shareID" in result for _, result in held):
                yield f"device {name} is in {' and '.join(sorted(key for key, _ in held))}"
            for what, capacity in device.get("capacity", {}).items():
                used = sum(quantity(each.get("consumedCapacity", {}).get(what, 0)) for _, each in held)
                if used > quantity(capacity["value"]):
                    yield f"device {name} is overbooked: {what} {used} of {capacity['value']}"
            for each in device.get("consumesCounters", ()):
                spent.update(self._counters(identity[:2], each["counterSet"], each))
        for counter, amount in spent.items():
            if amount > self._limits.get(counter, 0):
                yield f"counter {'/'.join(counter)} is overbooked: {amount} of {self._limits.get(counter, 0)}"

    def _pod_faults(self, pod: Json) -> Iterator[str]:
        keys = list(_claim_keys(pod))
        if len(keys) < len(pod["spec"].get("resourceClaims", ())):
            yield "is bound, and a claim hasn't been made for it"
        for key in keys:
            status = self._claims.get(key, {}).get("status", {})
            if pod["metadata"]["uid"] not in [each["uid"] for each in status.get("reservedFor", ())]:
                yield f"is bound, and {key} is not reserved for it"
            for result in _results(self._claims.get(key, {})):
                home = self._devices.get(_identity(result), {}).get("nodeName")
                if home not in (None, pod["spec"]["nodeName"]):
                    yield f"is on {pod['spec']['nodeName']}, and its device {result['device']} is on {home}"

    def _counters(self, pool: tuple[str, ...], name: str, holder: Json) -> dict[tuple[str, ...], Fraction]:
        return {(*pool, name, key): quantity(each["value"]) for key, each in holder["counters"].items()}


def _claim_keys(pod: Json) -> Iterator[str]:
    status = pod.get("status", {})
    entries = [*pod["spec"].get("resourceClaims", ()), *status.get("resourceClaimStatuses", ())]
    for entry in [*entries, status.get("extendedResourceClaimStatus", {})]:
        if name := entry.get("resourceClaimName"):
            yield f"{pod['metadata'].get('namespace', 'default')}/{name}"


def _results(claim: Json) -> list[Json]:
    return list(claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ()))


def _identity(result: Json) -> tuple[str, ...]:
    return result["driver"], result["pool"], result["device"]


def _attribute(device: Json, name: str) -> str:
    return str(device.get("attributes", {}).get(name, {}).get("string", ""))
