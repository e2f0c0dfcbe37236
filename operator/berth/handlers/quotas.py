"""ElasticQuota."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from berth.api.kinds import ELASTIC_QUOTA, ElasticQuotaSpec, ElasticQuotaStatus, parse_status
from berth.cluster import borrowing
from berth.cluster.quotas import read_quota
from berth.cluster.records import Record
from berth.cluster.status import Report
from berth.errors import InvalidField
from berth.handlers import evictions, idle_pods
from berth.handlers.base import KindHandler, readiness
from berth.placement.devices import claims
from berth.placement.gangs.groups import Members
from berth.placement.model import Pod, Shape
from berth.placement.queues.demand import queued_pod_sets
from berth.placement.quotas import units
from berth.placement.quotas.borrowing import PastBorrowing, borrowed_by
from berth.placement.quotas.charges import least_charge
from berth.placement.quotas.tree import Quota
from berth.placement.quotas.usage import Usage


class Quotas(KindHandler[ElasticQuotaSpec]):
    kind = ELASTIC_QUOTA
    value = Quota

    def apply(self, key: str, record: Record[ElasticQuotaSpec] | None) -> None:
        self.scheduler.set_object(Quota, key, read_quota(record) if record else None)
        if record is None:
            self._past.forget(key)

    def restore(self, record: Record[ElasticQuotaSpec]) -> None:
        with suppress(InvalidField, ValueError):
            status = parse_status(ElasticQuotaStatus, record.status)
            self.scheduler.evictions.restore((Quota, record.key), evictions.from_status(status.evictions))
            self.scheduler.idleness.restore(map(idle_pods.from_status, status.idle_pods))
            if stored := status.past_borrowing:
                self._past.restore(record.key, borrowing.from_status(stored))

    def report(self, record: Record[ElasticQuotaSpec]) -> Report:
        usage, name = self.scheduler.cluster.ledger(Usage), record.name
        used = usage.used[name] - usage.held[name]
        written = (
            {units.canonical(each): each for each in (*record.spec.max, *record.spec.min)}
            if record.spec
            else {}
        )

        def quantities(amounts: Mapping[str, int]) -> dict[str, str]:
            return {
                written.get(each, each): units.as_quantity(each, n) for each, n in amounts.items() if n > 0
            }

        fields = {
            "used": quantities(used),
            "held": quantities(usage.held[name]) or None,
            "borrowed": quantities(borrowed_by(usage, name)),
            "pending": quantities(self._pending(usage, name)),
            "pastBorrowing": borrowing.to_status(self._past.of(name)),
            "evictions": evictions.to_status(self.scheduler.evictions.history((Quota, name))),
            "idlePods": [*map(idle_pods.to_status, self.scheduler.idleness.cases_of(name))] or None,
        }
        problem = usage.tree.problems.get(name)
        return Report(fields, readiness(problem, "InvalidSpec" if record.problem else "InvalidTree"))

    @property
    def _past(self) -> PastBorrowing:
        return self.scheduler.cluster.ledger(PastBorrowing)

    def _pending(self, usage: Usage, name: str) -> Counter[str]:
        cluster, waiting = self.scheduler.cluster, self.scheduler.waiting
        shapes: Counter[Shape] = Counter()
        for namespace, pods in waiting.by_namespace.items():
            if name in usage.tree.charged_to(namespace):
                resolved = (claims.resolve(cluster, pod) for pod in self._without_room(pods.values()))
                shapes.update(pod.shape for pod in resolved if isinstance(pod, Pod))

        def has_no_pods(key: str) -> bool:
            ours = name in usage.tree.charged_to(key.partition("/")[0])
            return ours and not waiting.of(key) and not cluster.ledger(Members).held(key)

        for each in queued_pod_sets(cluster, self.scheduler.queues, has_no_pods):
            shapes[each.pod.shape] += each.count
        pending: Counter[str] = Counter()
        for shape, count in shapes.items():
            charge = least_charge(usage.tree, cluster.nodes, shape)
            pending.update({resource: amount * count for resource, amount in charge.items()})
        return pending

    def _without_room(self, waiting: Iterable[Pod]) -> Iterator[Pod]:
        """Room that is held for a pod, in its own name or as one of its gang's seats, counts as held."""
        scheduler, seats = self.scheduler, dict[str, Counter[str]]()
        for pod in (pod for pod in waiting if pod.uid not in scheduler.cluster.pods):
            if pod.group not in seats:
                seats[pod.group] = Counter(each.role for each in scheduler.queues.placeholders.of(pod.group))
            seats[pod.group][pod.role] -= 1
            if seats[pod.group][pod.role] < 0:
                yield pod
