"""The tree of quotas, and what is wrong with it."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from msgspec import Struct

from berth.api import InvalidField, names
from berth.placement.model import is_accelerator
from berth.placement.quotas.units import (
    Amounts,
    counts_cards,
    counts_instances,
    in_words,
    is_part_of,
    model_of,
)
from berth.placement.state.catalog import Catalog


class Quota(Struct, frozen=True, kw_only=True):
    name: str
    parent: str = ""
    namespaces: tuple[str, ...] = ()
    min: Mapping[str, int] = {}
    max: Mapping[str, int] = {}
    lending_limit: Mapping[str, int] = {}
    weight: int = 1
    min_runtime: float = 0
    # 0 for never.
    idle_after: float = 0
    created: float = 0
    problem: InvalidField | None = None


# The namespaces that no quota lists borrow together, as one root with no guarantee.
OUTSIDE = Quota(name="")


class QuotaTree:
    """A fault is confined to the quotas that it touches: they keep their limits and evict nothing."""

    def __init__(self, quotas: Mapping[str, Quota]) -> None:
        self.quotas = {**quotas, OUTSIDE.name: OUTSIDE}
        self.problems = {name: quota.problem for name, quota in quotas.items() if quota.problem}
        oldest_first = sorted(quotas.values(), key=lambda quota: (quota.created, quota.name))
        self.last_created = oldest_first[-1].created if oldest_first else 0
        # Not linked to a root, so the limits above them are unknown: they get their `min` and borrow nothing.
        self.detached: set[str] = set()
        # From the root down.
        self.paths = {quota.name: self._path(quota) for quota in self.quotas.values()}
        self.children: defaultdict[str, list[Quota]] = defaultdict(list)
        for quota in oldest_first:
            if quota.parent:
                self.children[quota.parent].append(quota)
        self._listed_in: dict[str, list[Quota]] = {}
        for quota in oldest_first:
            for namespace in dict.fromkeys(quota.namespaces):
                self._listed_in.setdefault(namespace, []).append(quota)
        self._charged_to = {
            namespace: tuple(
                dict.fromkeys(above.name for quota in listed for above in self.paths[quota.name])
            )
            for namespace, listed in self._listed_in.items()
        }
        self._floors = {name: _with_implied(quota.min) for name, quota in self.quotas.items()}
        self._implied: dict[tuple[str, str], int] = {}
        named = {resource for quota in quotas.values() for resource in (*quota.min, *quota.max)}
        self.models = tuple(sorted(filter(model_of, named)))
        self.governed = frozenset(named | {names.GPU} if self.models else named)
        # Accelerators that somebody is guaranteed. Whoever else uses them is borrowing.
        self.promised = frozenset(
            resource
            for floor in self._floors.values()
            for resource, amount in floor.items()
            if amount and (counts_cards(resource) or is_accelerator(resource))
        )
        self.promised_instances = frozenset(filter(counts_instances, self.promised))
        self._kept = {
            quota.name: _with_implied(
                {each: max(0, self.floor(quota.name, each) - n) for each, n in quota.lending_limit.items()}
            )
            for quota in oldest_first
            if quota.lending_limit and quota.name not in self.detached
        }
        # By resource, the quotas that keep some from lending and those above them, children first.
        self.keepers = self._keepers()
        self._check_namespaces()
        for parent in oldest_first:
            self._check_guarantees(parent)
        self.unsound = self.detached | {
            name for name, path in self.paths.items() if any(above.name in self.problems for above in path)
        }

    def leaf(self, namespace: str) -> Quota:
        listed = self._listed_in.get(namespace)
        return listed[0] if listed else OUTSIDE

    def charged_to(self, namespace: str) -> tuple[str, ...]:
        """Every quota whose limits hold for the namespace. If two leaves list it, both do."""
        return self._charged_to.get(namespace, (OUTSIDE.name,))

    def idle_after(self, namespace: str) -> float:
        """The shortest on the way to its leaf, or 0 if none has any."""
        return min(
            filter(None, (each.idle_after for each in self.paths[self.leaf(namespace).name])), default=0
        )

    def floor(self, name: str, resource: str) -> int:
        """The quota's guarantee. A guarantee of one model is one of GPUs too."""
        floor = self._floors[name]
        if resource in floor:
            return floor[resource]
        if (name, resource) not in self._implied:
            self._implied[name, resource] = _parts(floor, resource)
        return self._implied[name, resource]

    def floor_of_any_model(self, name: str) -> int:
        """The part of its GPUs for which the guarantee names no model."""
        return self.floor(name, names.GPU) - _parts(self._floors[name], names.GPU)

    def kept(self, name: str, resource: str) -> int:
        """The part of its guarantee that it doesn't lend."""
        return self._kept.get(name, {}).get(resource, 0)

    def _keepers(self) -> dict[str, list[Quota]]:
        found: dict[str, dict[str, Quota]] = {}
        for name, kept in self._kept.items():
            for resource in filter(kept.get, kept):
                found.setdefault(resource, {}).update({each.name: each for each in self.paths[name]})
        return {
            resource: sorted(quotas.values(), key=lambda each: -len(self.paths[each.name]))
            for resource, quotas in found.items()
        }

    def _path(self, quota: Quota) -> tuple[Quota, ...]:
        path = [quota]
        while parent := path[-1].parent:
            if parent not in self.quotas or self.quotas[parent] in path:
                self.detached.add(quota.name)
                self.problems.setdefault(quota.name, InvalidField("spec.parent", self._broken_link(path)))
                break
            path.append(self.quotas[parent])
        if any(above.problem for above in path):
            self.detached.add(quota.name)
        return tuple(reversed(path))

    def _broken_link(self, path: list[Quota]) -> str:
        last = path[-1]
        if last.parent in self.quotas:
            cycle = " > ".join([*(each.name for each in path), last.parent])
            return f"the parents form a cycle: {cycle}"
        if len(path) == 1:
            return f"ElasticQuota {last.parent} doesn't exist"
        return f"{last.name}, above it, has the parent {last.parent}, which doesn't exist"

    def _check_namespaces(self) -> None:
        for namespace, listed in self._listed_in.items():
            for quota in listed:
                if other := next((each for each in listed if each is not quota), None):
                    cause = f"{namespace} is in {other.name} too"
                elif children := self.children.get(quota.name):
                    cause = f"only leaves have namespaces, and {children[0].name} is its child"
                else:
                    continue
                self.problems.setdefault(quota.name, InvalidField("spec.namespaces", cause))

    def _check_guarantees(self, parent: Quota) -> None:
        total: Counter[str] = Counter()
        for child in self.children.get(parent.name, ()):
            for resource, amount in self._floors[child.name].items():
                total[resource] += amount
                if amount and total[resource] > (floor := self.floor(parent.name, resource)):
                    cause = (
                        f"the children of {parent.name} are guaranteed "
                        f"{in_words(resource, total[resource])}, and it has {in_words(resource, floor)}"
                    )
                    for name in (child.name, parent.name):
                        self.problems.setdefault(name, InvalidField(f"spec.min[{resource}]", cause))


def _parts(guarantee: Mapping[str, int], resource: str) -> int:
    parts = [each for each in guarantee if is_part_of(each, resource)]
    return sum(guarantee[each] for each in parts if not any(is_part_of(each, wider) for wider in parts))


def _with_implied(guarantee: Mapping[str, int]) -> Amounts:
    resources = (*guarantee, names.GPU)
    return {resource: max(guarantee.get(resource, 0), _parts(guarantee, resource)) for resource in resources}


def _build(catalog: Catalog) -> QuotaTree:
    return QuotaTree(catalog.all(Quota))


def tree_of(catalog: Catalog) -> QuotaTree:
    return catalog.derived(Quota, _build)
