"""A job's pods, sorted into those that exist at the same time."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec import structs

from berth.placement.gangs.gang import Gang, Place, places
from berth.placement.gangs.groups import ANY_ROLE, Group
from berth.placement.model import Pod, is_accelerator
from berth.placement.model.workloads import PodSet
from berth.placement.reservations.placeholders import is_made_from, stand_in


@dataclass(frozen=True, eq=False)
class ConcurrentPods:
    group: Group
    pod_sets: Sequence[PodSet]
    needs: Counter[Place]
    # The roles that have ended by then.
    ended: frozenset[str] = frozenset()

    @cached_property
    def demand(self) -> list[tuple[Pod, int]]:
        """How many of each template it needs, where the first that would do are taken."""
        left = self.needs.copy()
        counts = [0] * len(self.pod_sets)
        for any_role in (False, True):
            for at, pod_set in enumerate(self.pod_sets):
                place = (self.group.key, ANY_ROLE if any_role else pod_set.pod.role)
                taken = min(left[place], pod_set.count - counts[at])
                left[place] -= taken
                counts[at] += taken
        return [(each.pod, count) for each, count in zip(self.pod_sets, counts, strict=True) if count]

    @property
    def size(self) -> tuple[int, int, int]:
        """Accelerators count for more than CPU, and that for more than memory."""
        return (
            sum(count * _accelerators(pod) for pod, count in self.demand),
            sum(count * pod.shape.requests.get("cpu", 0) for pod, count in self.demand),
            sum(count * pod.shape.requests.get("memory", 0) for pod, count in self.demand),
        )

    def gang(self, *, preempts: bool = False, prefix: str = "") -> Gang:
        """Stand-ins for the pods to come."""
        key = self.group.key
        pods: list[Pod] = []
        for at, each in enumerate(self.pod_sets):
            like = stand_in(each.pod, key, f"{prefix}{at}-", preempts=preempts and each.pod.preempts)
            pods += [
                structs.replace(like, uid=like.uid + number, name=like.name + number)
                for number in map(str, range(min(each.count, self.needs.total())))
            ]
        return Gang(pods, self.needs, {key: self.group})

    @property
    def has_one_set_a_role(self) -> bool:
        return len({each.pod.role for each in self.pod_sets}) == len(self.pod_sets)

    def without(self, present: Iterable[tuple[Pod, int]], needs: Counter[Place]) -> "ConcurrentPods":
        """The templates that so many of each pod leave, for what is still needed."""
        counts = [each.count for each in self.pod_sets]
        for pod, count in present:
            own = [at for at, each in enumerate(self.pod_sets) if counts[at] and each.pod.role == pod.role]
            if own:
                at = min(own, key=lambda at: not is_made_from(pod, self.pod_sets[at].pod))
                counts[at] = max(0, counts[at] - count)
        left = [structs.replace(each, count=n) for each, n in zip(self.pod_sets, counts, strict=True) if n]
        return ConcurrentPods(self.group, left, needs)


def in_sequence(group: Group, pod_sets: Sequence[PodSet], lacking: Mapping[str, int]) -> list[ConcurrentPods]:
    """The present stage, which lacks so many of each role, and then each that waits for another's end."""
    stages: list[ConcurrentPods] = []
    there: list[PodSet] = []
    needs, ended, to_come = Counter(lacking), frozenset[str](), list(pod_sets)
    while not stages or to_come:
        unplaced = {each.pod.role for each in to_come}
        next_up = [each for each in to_come if each.after.isdisjoint(unplaced)] or to_come
        to_come = [each for each in to_come if not any(each is other for other in next_up)]
        if stages:
            ended |= frozenset.intersection(*(each.after for each in next_up))
            there = [each for each in there if each.pod.role not in ended]
            needs = Counter({role: count for role, count in needs.items() if role not in ended})
            spare = sum(each.count - needs[each.pod.role] for each in there if not each.later)
            needs[ANY_ROLE] = min(needs[ANY_ROLE], spare)
        for each in next_up:
            needs[each.pod.role] += each.count * each.later
        there = [*there, *next_up]
        stages.append(ConcurrentPods(group, there, places(group.key, +needs), ended))
    return stages


def _accelerators(pod: Pod) -> int:
    """In hundredths, with a share as one."""
    whole = sum(amount for resource, amount in pod.shape.requests.items() if is_accelerator(resource))
    return 100 * whole + pod.shape.shares_cards
