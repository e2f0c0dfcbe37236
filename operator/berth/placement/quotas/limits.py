"""What a quota lets start: nothing past a `max` or `lendingLimit`, nor non-preemptible past its `min`."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from berth.api import names
from berth.placement.devices.dra.asks import each_claim_once, last_users
from berth.placement.gangs.gang import Gang, fill
from berth.placement.model import Pod
from berth.placement.quotas.charges import (
    CardKind,
    card_kinds,
    charge_of,
    charge_on,
    depends_on_card,
    kinds_on,
    least_charge,
    total,
    usable,
)
from berth.placement.quotas.lending import CLUSTER, Encroachment, crowded_resource, encroachments
from berth.placement.quotas.tree import Quota, QuotaTree, tree_of
from berth.placement.quotas.units import Amounts, in_words
from berth.placement.quotas.usage import Usage
from berth.placement.rejections import Cause, Change, Reason, Rejection
from berth.placement.rules.base import Filter, Scope
from berth.placement.state.cluster import Cluster
from berth.placement.state.node_table import Mask, Rows

_WAKES: frozenset[Hashable] = frozenset({Change.ROOM, Quota})


class Breach(NamedTuple):
    quota: str
    resource: str
    text: str
    detail: str
    # Whether evicting pods under that quota could mend it.
    curable: bool = False
    reason: Reason = Reason.QUOTA
    # With the name of another's quota, which `text` leaves out since it is written on the tenant's objects.
    full_text: str = ""

    def rejection(self) -> Rejection:
        return Rejection(self.reason, self.text, self.detail, wakes=_WAKES, evictions_may_help=self.curable)

    def counts(self, tree: QuotaTree, namespace: str) -> bool:
        """Whether that namespace's pods count against the limit, if it is a curable one."""
        return self.quota == CLUSTER or self.quota in tree.charged_to(namespace)


def find_breach(
    usage: Usage, namespace: str, more: Mapping[str, int], pinned: Mapping[str, int]
) -> Breach | None:
    """The first limit that `more` would pass; `pinned` is the part of it that is non-preemptible."""
    return next(breaches(usage, namespace, more, pinned), None)


def breaches(
    usage: Usage, namespace: str, more: Mapping[str, int], pinned: Mapping[str, int]
) -> Iterator[Breach]:
    """As `find_breach`, but every one, from the leaf up."""
    tree = usage.tree
    for name in reversed(tree.charged_to(namespace)):
        if name in tree.detached and tree.quotas[name].namespaces and not usage.is_owed(name, more):
            # The fault itself may name other namespaces and their quotas.
            faulty = "it" if name in tree.problems else "a quota above it"
            text = f"ElasticQuota {name} lends nothing until {faulty} is mended; berth quota shows the fault"
            yield Breach(name, "", text, "")
        for resource, limit in tree.quotas[name].max.items():
            asked, used = more.get(resource, 0), usage.used[name][resource]
            if asked and used + asked > limit:
                text = f"ElasticQuota {name} allows at most {in_words(resource, limit)} {resource}"
                detail = f"{_taken(usage, name, resource)}, {in_words(resource, asked)} asked"
                yield Breach(name, resource, text, detail, asked <= limit)
    for each in encroachments(usage, namespace, more):
        yield _kept_from(each, more[each.resource])
    if not pinned:
        return
    leaf = tree.leaf(namespace).name
    # Where nothing that it asks is guaranteed, every governed resource is held against a `min` of 0.
    for resource in usage.judged(leaf, pinned) or pinned:
        floor, used = usage.floor(leaf, resource), usage.pinned[leaf][resource]
        if used + pinned[resource] > floor:
            owner = f"ElasticQuota {leaf} guarantees" if leaf else "a namespace without a quota is guaranteed"
            text = f"non-preemptible pods must fit a min: {owner} {in_words(resource, floor)} {resource}"
            detail = f"such pods use {in_words(resource, used)}, {in_words(resource, pinned[resource])} asked"
            yield Breach(leaf, resource, text, detail)


def _taken(usage: Usage, name: str, resource: str) -> str:
    held = usage.held[name][resource]
    in_use = f"{in_words(resource, usage.used[name][resource] - held)} in use"
    return f"{in_use}, {in_words(resource, held)} held for pods to come" if held else in_use


def _kept_from(found: Encroachment, asked: int) -> Breach:
    pool, resource = f"ElasticQuota {found.pool}" if found.pool else "the cluster", found.resource
    text, full_text = (
        f"the lendingLimit of {lender} keeps what {pool} has left of {resource}"
        for lender in ("another quota", f"ElasticQuota {found.lender}")
    )
    used, limit, kept, more = (in_words(resource, n) for n in (found.used, found.limit, found.kept, asked))
    # More nodes would help where the cluster is the limit, so an autoscaler must see it.
    reason = Reason.QUOTA if found.pool else Reason.UNSCHEDULABLE
    detail = f"{used} of {limit} in use, {kept} kept, {more} asked"
    return Breach(found.pool, resource, text, detail, asked <= found.limit, reason, full_text)


def cheapest_members(cluster: Cluster, gang: Gang) -> Sequence[Pod]:
    """The members that would meet the gang's needs for the least quota."""
    if len(gang.pods) == gang.size:
        return each_claim_once(cluster, gang.pods)
    tree = tree_of(cluster.catalog)

    def cost(pod: Pod) -> list[int]:
        charge = least_charge(tree, cluster.nodes, pod.shape)
        return [charge.get(resource, 0) for resource in (names.GPU, *sorted(tree.governed))]

    return each_claim_once(cluster, fill(gang.needs, sorted(gang.pods, key=cost))[0])


def least_total(cluster: Cluster, pods: Sequence[Pod]) -> Amounts:
    tree = tree_of(cluster.catalog)
    return total(least_charge(tree, cluster.nodes, pod.shape) for pod in pods)


def gang_breach(cluster: Cluster, gang: Gang) -> Breach | None:
    """Asked before any node is, so that a gang over its quota never calls for more nodes."""
    if not cluster.catalog.all(Quota):
        return None
    pods = cheapest_members(cluster, gang)
    if len(pods) == 1:
        return _least_breach(cluster, pods[0])
    pinned = least_total(cluster, [pod for pod in pods if not pod.preemptible])
    return find_breach(cluster.ledger(Usage), pods[0].namespace, least_total(cluster, pods), pinned)


def breach_of_quota_alone(cluster: Cluster, gang: Gang) -> Breach | None:
    """As `gang_breach`, whatever nodes there are."""
    if (first := gang_breach(cluster, gang)) is None or first.reason is Reason.QUOTA:
        return first
    pods = cheapest_members(cluster, gang)
    pinned = least_total(cluster, [pod for pod in pods if not pod.preemptible])
    found = breaches(cluster.ledger(Usage), pods[0].namespace, least_total(cluster, pods), pinned)
    return next((each for each in found if each.reason is Reason.QUOTA), None)


def breach_by_sums(cluster: Cluster, gang: Gang) -> Breach | None:
    """As `gang_breach`, with the cluster's size as one more limit on what lending limits are about."""
    if breach := gang_breach(cluster, gang):
        return breach
    resource = crowded_resource(cluster.ledger(Usage), least_total(cluster, cheapest_members(cluster, gang)))
    return Breach(CLUSTER, resource, "the cluster is full", "", curable=True) if resource else None


def passes_a_limit(cluster: Cluster, placed: Sequence[Pod]) -> bool:
    """Whether a `max` or a lending limit is passed in anything that these pods of one namespace use."""
    usage = cluster.ledger(Usage)
    charge = usage.charged(placed)
    return any(encroachments(usage, placed[0].namespace, charge, counted=True)) or any(
        resource in charge and usage.used[name][resource] > limit
        for name in usage.tree.charged_to(placed[0].namespace)
        for resource, limit in usage.tree.quotas[name].max.items()
    )


class QuotaLimits(Filter):
    """Checks each pod's real charge, which can depend on the card: its model, and a share's part of it."""

    name = "quota"
    scope = Scope.CLUSTER
    reason = Reason.QUOTA
    wakes = _WAKES

    def applies(self, cluster: Cluster, pod: Pod) -> bool:
        return bool(cluster.catalog.all(Quota))

    def likeness(self, pod: Pod) -> Hashable:
        return pod.namespace, pod.preemptible

    def refuses(self, cluster: Cluster, pod: Pod) -> Rejection | None:
        if pod.joined and (leaving := last_users(cluster, pod)) and passes_a_limit(cluster, leaving):
            text = "its quota is full, and its claim's devices are given back once the claim's pods terminate"
            return Rejection(self.reason, text, wakes=self.wakes)
        breach = _least_breach(cluster, pod)
        return breach.rejection() if breach else None

    def passes(self, cluster: Cluster, pod: Pod, rows: Rows) -> Mask:
        return card_kinds(cluster.nodes).where(lambda kinds: self._on(cluster, pod, kinds) is None, rows)

    def accepts(self, cluster: Cluster, seated: Pod) -> bool:
        if not (
            seated.shape.gpus or seated.shape.instances or (seated.allocation and seated.allocation.claims)
        ):
            # It costs the same anywhere, and `refuses` has been asked.
            return True
        return self.breach_by(cluster, seated) is None

    def breach_by(self, cluster: Cluster, seated: Pod) -> Breach | None:
        node = cluster.nodes.states[seated.node].node
        return _breach(cluster, seated, charge_of(tree_of(cluster.catalog), seated, node))

    def causes(self, cluster: Cluster, pod: Pod, rows: Rows) -> Iterator[Cause]:
        breach = self._on(cluster, pod, kinds_on(cluster.nodes.node_at(rows[0])))
        assert breach is not None
        yield self.cause_of(breach, len(rows))

    def cause_of(self, breach: Breach, nodes: int) -> Cause:
        return Cause(self.name, nodes, f"are ruled out as {breach.text}", breach.detail, breach.resource)

    def _on(self, cluster: Cluster, pod: Pod, kinds: Sequence[CardKind]) -> Breach | None:
        """None if a card of any of these kinds would do."""
        tree = tree_of(cluster.catalog)
        if not depends_on_card(tree, cluster.nodes, pod.shape):
            return None
        found = [_breach(cluster, pod, charge_on(tree, pod.shape, kind)) for kind in usable(pod.shape, kinds)]
        return found[0] if found and all(found) else None


def _least_breach(cluster: Cluster, pod: Pod) -> Breach | None:
    usage = cluster.ledger(Usage)
    if not (charge := least_charge(usage.tree, cluster.nodes, pod.shape)) and not usage.tree.detached:
        return None
    return find_breach(usage, pod.namespace, charge, {} if pod.preemptible else charge)


def _breach(cluster: Cluster, pod: Pod, charge: Amounts) -> Breach | None:
    return find_breach(cluster.ledger(Usage), pod.namespace, charge, {} if pod.preemptible else charge)
