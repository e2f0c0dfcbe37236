"""What each namespace has used through a queue, fading with time. FairShare goes by it."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

from berth.api import mig, names
from berth.placement.model import Pod
from berth.placement.model.fair_share import FadingUse, Rates
from berth.placement.state.node_table import NodeTable

# What is running counts for this long ahead, so that jobs released in one pass take turns too.
_LOOK_AHEAD = 300.0
# A share of a card whose size isn't at hand is measured against this.
_TYPICAL_CARD_MIB = 40 * 1024


def rates_of(pods: Iterable[Pod]) -> Rates:
    """Cores, GiB and cards."""
    rates: dict[str, float] = {"cpu": 0, "memory": 0, names.GPU: 0}
    for pod in pods:
        rates["cpu"] += pod.shape.requests.get("cpu", 0) / 1000
        rates["memory"] += pod.shape.requests.get("memory", 0) / (1 << 30)
        model = pod.allocation.model if pod.allocation else ""
        rates[names.GPU] += sum(n * mig.thousandths(model, each) for each, n in pod.shape.instances) / 1000
        if not (pod.allocation and pod.allocation.claims):
            rates[names.GPU] += pod.shape.claimed_cards
        elif not pod.shape.gpus:
            rates[names.GPU] += sum(each.part for each in pod.devices_borne()) / 1000
        for ask in pod.shape.gpus:
            memory, percent = ask.on_card(_TYPICAL_CARD_MIB)
            rates[names.GPU] += ask.cards * min(
                mig.part_of_card(model) / 1000, max(memory / _TYPICAL_CARD_MIB, percent / 100)
            )
    return {resource: rate for resource, rate in rates.items() if rate}


def rates_of_many(kinds: Iterable[tuple[Pod, int]]) -> Rates:
    """As `rates_of`, for so many of each pod."""
    rates: dict[str, float] = {}
    for pod, count in kinds:
        for resource, rate in rates_of([pod]).items():
            rates[resource] = rates.get(resource, 0) + rate * count
    return rates


class PastUse:
    """One queue's, in resource-seconds."""

    def __init__(self, half_life: float) -> None:
        self._half_life = half_life
        # When any rate last changed.
        self.time = 0.0
        self._restored_at = -math.inf
        self._of_namespace: dict[str, FadingUse] = {}
        self._of_job: dict[str, Rates] = {}

    def copy(self) -> "PastUse":
        twin = PastUse(self._half_life)
        twin.time, twin._of_namespace, twin._of_job = self.time, dict(self._of_namespace), dict(self._of_job)
        return twin

    def restore(self, used: Mapping[str, Rates], time: float) -> None:
        self.time = self._restored_at = time
        for namespace, each in used.items():
            self._of_namespace[namespace] = FadingUse(self._half_life, time, each, self._of(namespace).rates)

    def snapshot(self) -> dict[str, Rates]:
        """As of `time`, so that it stands still while nothing starts or ends."""
        return {
            namespace: used for namespace, each in self._of_namespace.items() if (used := each.at(self.time))
        }

    def set_rates(self, job: str, rates: Rates, now: float, *, released: float = math.inf) -> None:
        before = self._of_job.pop(job, {})
        if rates:
            self._of_job[job] = rates
        if rates == before:
            return
        namespace = job.partition("/")[0]
        use = self._of(namespace)
        current = Counter(use.rates)
        current.update(rates)
        current.subtract(before)
        left = {resource: rate for resource, rate in current.items() if rate > 1e-9}
        if not before and released - 1 <= self._restored_at:
            # It ran through the restart, so it counts from where the stored use ends.
            self._of_namespace[namespace] = use.with_rates(left, self._restored_at)
        else:
            self.time = max(now, self.time)
            self._of_namespace[namespace] = use.with_rates(left, self.time)

    def share(self, namespace: str, nodes: NodeTable, now: float) -> float:
        """Its dominant part of the cluster, in cluster-seconds."""
        sizes = {"cpu": 1000, "memory": 1 << 30}
        used = self._of(namespace).at(now + _LOOK_AHEAD)
        return max(
            (n * sizes.get(each, 1) / max(1, nodes.capacity(each)) for each, n in used.items()), default=0
        )

    def _of(self, namespace: str) -> FadingUse:
        return self._of_namespace.get(namespace) or FadingUse(self._half_life)
