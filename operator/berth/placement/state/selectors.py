"""Which pods an affinity term or a spread constraint means, and finding the selectors that mean a pod."""

from collections.abc import Iterator
from typing import NamedTuple

from berth.placement.model import Pod
from berth.placement.model.constraints import PodTerm, Requirement, selects
from berth.placement.model.namespaces import Namespace
from berth.placement.state.catalog import Catalog
from berth.placement.state.indexes import unlist

# A namespace, a label's key and its value. An empty namespace or key stands for any.
Mark = tuple[str, str, str]

_IMPOSSIBLE = (Requirement("", "In", ()),)


class Namespaces(NamedTuple):
    """Those named, and those whose labels meet the requirements."""

    names: frozenset[str]
    requirements: tuple[Requirement, ...] | None = None

    def include(self, catalog: Catalog, name: str) -> bool:
        if name in self.names or self.requirements is None:
            return name in self.names
        namespace = catalog.get(Namespace, name)
        return selects(self.requirements, namespace.labels if namespace else {})


class PodSelector(NamedTuple):
    requirements: tuple[Requirement, ...]
    # A pod must be in each of these.
    namespaces: tuple[Namespaces, ...]
    counts_leaving: bool = True

    def matches(self, catalog: Catalog, pod: Pod) -> bool:
        return (
            (self.counts_leaving or not pod.leaving)
            and selects(self.requirements, pod.labels)
            and all(each.include(catalog, pod.namespace) for each in self.namespaces)
        )

    @property
    def reads_namespace_labels(self) -> bool:
        return any(each.requirements for each in self.namespaces)

    def anchors(self) -> list[list[Mark]]:
        """Lists of marks. A pod that matches carries exactly one mark of each list."""
        named = (sorted(each.names) for each in self.namespaces if each.requirements is None)
        namespaces = next(named, [""])
        by_label = [
            [(namespace, each.key, value) for namespace in namespaces for value in sorted(set(each.values))]
            for each in self.requirements
            if each.operator == "In"
        ]
        return by_label or [[(namespace, "", "") for namespace in namespaces]]


def marks_of(pod: Pod) -> Iterator[Mark]:
    for namespace in {pod.namespace, ""}:
        yield namespace, "", ""
        for key, value in pod.labels.items():
            yield namespace, key, value


def term_selector(term: PodTerm, owner: Pod) -> PodSelector:
    if term.namespace_selector is not None:
        namespaces = Namespaces(frozenset(term.namespaces), term.namespace_selector.requirements())
    else:
        namespaces = Namespaces(frozenset(term.namespaces or (owner.namespace,)))
    if term.label_selector is None:
        return PodSelector(_IMPOSSIBLE, (namespaces,))
    requirements = term.label_selector.requirements()
    # The API server merges these keys in when it creates the pod, and a later change of label doesn't count.
    # They are missing only from a manifest that it hasn't seen.
    merged = {(each.key, each.operator) for each in requirements}
    unmerged = (
        Requirement(key, operator, (owner.labels[key],))
        for operator, keys in (("In", term.match_label_keys), ("NotIn", term.mismatch_label_keys))
        for key in keys
        if key in owner.labels and (key, operator) not in merged
    )
    return PodSelector((*requirements, *unmerged), (namespaces,))


class SelectorIndex:
    """Selectors filed under marks, so that a pod is tested against only those that could match it."""

    def __init__(self) -> None:
        self._by_mark: dict[Mark, dict[PodSelector, None]] = {}
        self._marks: dict[PodSelector, list[Mark]] = {}

    def add(self, selector: PodSelector) -> None:
        self._marks[selector] = marks = min(selector.anchors(), key=self._crowding)
        for mark in marks:
            self._by_mark.setdefault(mark, {})[selector] = None

    def remove(self, selector: PodSelector) -> None:
        for mark in self._marks.pop(selector):
            unlist(self._by_mark, mark, selector)

    def matching(self, catalog: Catalog, pod: Pod) -> list[PodSelector]:
        if not self._by_mark:
            return []
        candidates = (selector for mark in marks_of(pod) for selector in self._by_mark.get(mark, ()))
        return [selector for selector in candidates if selector.matches(catalog, pod)]

    def _crowding(self, marks: list[Mark]) -> int:
        return sum(len(self._by_mark.get(mark, ())) for mark in marks)
