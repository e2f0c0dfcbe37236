"""A job's place in a queue."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from msgspec import structs

from berth.api import names
from berth.placement.gangs.gang import Gang
from berth.placement.gangs.groups import Group
from berth.placement.model import Pod
from berth.placement.reservations.placeholders import stand_in
from berth.placement.rooms.stages import ConcurrentPods


@dataclass(frozen=True, eq=False)
class Ticket:
    """A job that could be released now, if there were room."""

    group: Group
    namespace: str
    priority: int
    runtime: float | None
    created: float
    # Breaks ties, since creation times are whole seconds.
    arrival: int
    # Claims resolved and priorities filled in.
    stages: Sequence[ConcurrentPods]
    # Equal for tickets that fit in exactly the same room.
    signature: Hashable = field(repr=False, default=None)
    replaces_idle: bool = False

    @property
    def key(self) -> str:
        return self.group.key

    @cached_property
    def largest(self) -> ConcurrentPods:
        """The stage that it waits for room for. The others share that room."""
        return max(self.stages, key=lambda stage: stage.size) if len(self.stages) > 1 else self.stages[0]

    @cached_property
    def kinds(self) -> list[tuple[Pod, int, int]]:
        """Each template of any stage, with how many of it are placed at most, and at least."""
        stage, sets = self.largest, self.largest.pod_sets
        has_choice = len(sets) > 1 and sum(each.count for each in sets) > stage.needs.total()
        least = {} if has_choice else {id(pod): count for pod, count in stage.demand}
        members = max(each.needs.total() for each in self.stages)
        every = {id(each): each for stage in self.stages for each in stage.pod_sets}.values()
        return [(each.pod, min(each.count, members), least.get(id(each.pod), 0)) for each in every]

    @property
    def demand(self) -> list[tuple[Pod, int]]:
        return self.largest.demand

    @cached_property
    def sample(self) -> Pod:
        """Any one of its pods."""
        return stand_in(self.largest.pod_sets[0].pod, self.key, "sample")

    def likeness_to(self, governed: frozenset[str]) -> Hashable:
        """Equal for tickets that have the same right under quotas that govern these resources."""
        if governed not in self._likenesses:
            self._likenesses[governed] = frozenset(
                [
                    (
                        self.namespace,
                        self.replaces_idle,
                        *(_as_charged(*each, governed) for each in self.demand),
                    )
                ]
            )
        return self._likenesses[governed]

    @cached_property
    def _likenesses(self) -> dict[frozenset[str], Hashable]:
        return {}

    def gang(self, *, preempts: bool) -> Gang:
        return self.largest.gang(preempts=preempts)

    def anonymous(self) -> "Ticket":
        """For an answer that like tickets share."""
        group = structs.replace(self.group, anonymous=True)
        return replace(self, group=group, stages=[replace(stage, group=group) for stage in self.stages])


def _as_charged(pod: Pod, count: int, governed: frozenset[str]) -> Hashable:
    shape = pod.shape
    requests = frozenset(
        each for each in shape.requests.items() if each[0] in governed or each[0] == names.GPU
    )
    return (
        count,
        pod.priority,
        requests,
        shape.gpus,
        shape.phases,
        shape.models,
        shape.claims,
        shape.instances,
    )
