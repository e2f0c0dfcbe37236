"""What a gang that was turned down must have before another try can be of any use."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from berth.placement.devices.dra.asks import without_allocated
from berth.placement.devices.dra.fits import needs_devices
from berth.placement.fit.pod import SeatFinder
from berth.placement.gangs.gang import Gang
from berth.placement.model import GpuAsk, Pod
from berth.placement.pending.needs import Need
from berth.placement.pending.sites import ANYWHERE, Sites
from berth.placement.quotas.charges import depends_on_card
from berth.placement.quotas.tree import tree_of
from berth.placement.reservations.reservations import Reservations
from berth.placement.state.cluster import Cluster
from berth.placement.tiers.policies import policies_in, policy_of

_MOST_KINDS = 8
# So that sums over all nodes can't wrap around.
_MOST_SEATS = 1 << 40


class Lack(NamedTuple):
    needs: list[Need]
    # The largest amounts of which all its members' requests are multiples.
    grain: Mapping[str, int]
    # The sites that were acquired for it.
    sites: list[int]
    # Something else may stand in its way, which any freed room could change.
    vague: bool
    # It must keep out of room that is reserved for a queue's head.
    behind_head: bool


def lack_of(finder: SeatFinder, sites: Sites, gang: Gang) -> Lack:
    cluster = finder.cluster
    catalog, first, alone = cluster.catalog, gang.pods[0], len(gang.pods) == 1
    in_tiers = bool(policies_in(catalog, first.namespace) if gang.groups else policy_of(catalog, first))
    claimed = Counter(each.claim for pod in gang.pods for each in pod.resource_claims if each.claim)
    vague = shares_claims = any(count > 1 for count in claimed.values())
    examples: dict[Hashable, Pod] = {}
    counts: Counter[Hashable] = Counter()
    for pod in gang.pods:
        key = None if alone else finder.signature(pod)
        examples.setdefault(key, pod)
        counts[key] += 1
    kinds: dict[Hashable, Need] = {}
    acquired = []
    for key, example in examples.items():
        pod = without_allocated(cluster, example)
        if shares_claims:
            pod = structs.replace(pod, shape=replace(pod.shape, claims=()))
        site, unfollowed = sites.acquire(pod, alone=alone, in_tiers=in_tiers)
        acquired.append(site)
        vague |= unfollowed
        kind = frozenset(pod.shape.requests.items()), _largest_ask(pod), site
        members = counts[key] + (kinds[kind].members if kind in kinds else 0)
        # The members beyond its minimum may all be of this kind.
        seats = max(0, members - (len(gang.pods) - gang.size))
        kinds[kind] = Need(pod.shape.requests, kind[1], site, seats, members)
    behind_head = any(map(cluster.ledger(Reservations).binding, examples.values()))
    # What a released job's further pods must leave free is not only on the reserved nodes.
    vague |= behind_head and any(group.queue for group in gang.groups.values())
    needs = list(kinds.values())
    if len(needs) == 1:
        return Lack(needs, needs[0].requests, acquired, vague, behind_head)
    names = {name for need in needs for name in need.requests}
    grain = {name: math.gcd(*(need.requests.get(name, 0) for need in needs)) or 1 for name in names}
    by_devices = any(needs_devices(cluster.nodes, pod.shape) for pod in examples.values())
    together = _together(needs, gang.size, grain, by_devices=by_devices)
    many = len(needs) > _MOST_KINDS
    return Lack(together if many else [*needs, *together], grain, acquired, vague or many, behind_head)


def has_exact_charge(cluster: Cluster, gang: Gang) -> bool:
    """Whether nothing about quotas can stop it but its least charge passing a `max`."""
    tree = tree_of(cluster.catalog)
    if tree.keepers or tree.detached or len(gang.pods) != gang.size:
        return False
    varies = any(depends_on_card(tree, cluster.nodes, shape) for shape in {pod.shape for pod in gang.pods})
    return not varies and all(pod.preemptible for pod in gang.pods)


def _largest_ask(pod: Pod) -> GpuAsk | None:
    return max(pod.shape.gpus, key=lambda ask: ask.cards * ask.on_card(1 << 16)[0], default=None)


def _together(kinds: Sequence[Need], size: int, grain: Mapping[str, int], *, by_devices: bool) -> list[Need]:
    """A seat for the smallest of everything for each member, and the sum of each resource."""
    site = kinds[0].site if len({each.site for each in kinds}) == 1 else ANYWHERE
    # A site may limit the pods on a node, which says nothing of the units of a resource there.
    sums_on = ANYWHERE if by_devices else site
    smallest = {name: min(each.requests.get(name, 0) for each in kinds) for name in grain}
    needs = [Need(smallest, None, site, size, 0)]
    for name, unit in grain.items():
        amounts = sorted(each.requests.get(name, 0) for each in kinds for _ in range(each.members))
        if 0 < (seats := sum(amounts[:size]) // unit) < _MOST_SEATS:
            needs.append(Need({name: unit}, None, sums_on, seats, 0))
    return needs
