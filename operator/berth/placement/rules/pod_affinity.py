"""Required and preferred pod affinity."""

from collections.abc import Hashable, Iterator

import numpy as np

from berth.placement.model import Pod
from berth.placement.model.constraints import PodTerm, selects
from berth.placement.model.namespaces import Namespace
from berth.placement.rejections import Change
from berth.placement.rules.base import Scope, Score
from berth.placement.rules.neighbours import MatchingPods, PlacedTerms, in_domain, labelled
from berth.placement.rules.staged import StagedFilter, place_of
from berth.placement.state.cluster import Cluster
from berth.placement.state.node_table import Floats, Mask, Rows
from berth.placement.state.selectors import PodSelector, term_selector


def _companions(pod: Pod) -> PodSelector:
    """As in kube-scheduler, only a pod that meets all the required terms counts for any of them."""
    selectors = [term_selector(term, pod) for term in pod.shape.affinity.pod_affinity.required]
    return PodSelector(
        tuple(each for selector in selectors for each in selector.requirements),
        tuple(each for selector in selectors for each in selector.namespaces),
    )


class RequiredPodAffinity(StagedFilter):
    name = "pod-affinity"
    scope = Scope.CLUSTER
    wakes = frozenset({Change.ROOM, Change.ARRIVAL, Namespace})

    def applies(self, cluster: Cluster, pod: Pod) -> bool:
        return bool(pod.shape.affinity.pod_affinity.required)

    def likeness(self, pod: Pod) -> Hashable:
        selector = _companions(pod)
        return pod.namespace, selector, selects(selector.requirements, pod.labels)

    def failures(self, cluster: Cluster, pod: Pod, rows: Rows) -> Iterator[tuple[str, Mask]]:
        nodes, selector = cluster.nodes, _companions(pod)
        keys = {
            term.topology_key: labelled(nodes, term.topology_key)
            for term in pod.shape.affinity.pod_affinity.required
        }
        for key, has_label in keys.items():
            yield f"lack the label {key} that its pod affinity needs", ~has_label[rows]
        companions, held = cluster.ledger(MatchingPods).counts(selector)
        counted = np.logical_or.reduce(list(keys.values()))
        if not companions[counted].any() and selector.matches(cluster.catalog, pod):
            # The first of pods that attract each other goes anywhere, or to where one has a seat kept.
            if not held[counted].any():
                return
            companions = held
        for key in keys:
            phrase = f"have no pod{place_of(key)} that its affinity asks for"
            yield phrase, in_domain(nodes, key, companions, rows) == 0


def _preferences(pod: Pod) -> list[tuple[PodTerm, int]]:
    affinity = pod.shape.affinity
    if not (affinity.pod_affinity.preferred or affinity.pod_anti_affinity.preferred):
        return []
    return [
        (each.pod_affinity_term, sign * each.weight)
        for sign, terms in ((1, affinity.pod_affinity), (-1, affinity.pod_anti_affinity))
        for each in terms.preferred
    ]


class _PlacedPreferences(PlacedTerms):
    def terms(self, pod: Pod) -> list[tuple[PodTerm, int]]:
        # A placed pod's required affinity draws its companions as the weakest preference would.
        return _preferences(pod) + [(term, 1) for term in pod.shape.affinity.pod_affinity.required]


class PreferredPodAffinity(Score):
    """The pod's preferences about placed pods, and theirs about it."""

    name = "pod-affinity"
    weight = 2
    preference = True

    def applies(self, cluster: Cluster, pod: Pod) -> bool:
        return bool(_preferences(pod)) or cluster.ledger(_PlacedPreferences).concern(pod)

    def score(self, cluster: Cluster, pod: Pod, rows: Rows) -> Floats:
        total = np.zeros(len(rows))
        for term, weight in _preferences(pod):
            counts = cluster.ledger(MatchingPods).counts(term_selector(term, pod))
            total += weight * in_domain(cluster.nodes, term.topology_key, counts.both, rows)
        for _, weights in cluster.ledger(_PlacedPreferences).towards(pod, rows):
            total += weights
        return total
