"""The unit of work: pods that are placed together or not at all. A lone pod is a gang of one."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from berth.placement.gangs.groups import ANY_ROLE, Group
from berth.placement.model import Pod
from berth.placement.state.node_table import Mask

# A group's key and a role.
Place = tuple[str, str]
# A larger gang is seated so many members in a step.
SLICE = 256
_ONE_POD = Counter({("", ANY_ROLE): 1})


@dataclass(frozen=True, slots=True)
class Gang:
    # The pods to choose from, claims resolved. There may be more than are needed.
    pods: Sequence[Pod]
    needs: Counter[Place]
    groups: Mapping[str, Group] = field(default_factory=dict)
    # Where a bind was refused, by pod uid; these nodes are tried last.
    shunned: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # The node on which a seat was kept, by pod uid; it is tried first.
    seats: Mapping[str, str] = field(default_factory=dict)
    # The rows to which it is kept, if not all.
    within: Mask | None = field(default=None, compare=False)
    # The rows that are open to a member, where that depends on the seats of those before it.
    next_within: Callable[[Pod], Mask] | None = field(default=None, compare=False)
    # It is known to lie within its quota's `min` on those rows.
    guaranteed: bool = False
    # For a moved pod's replacement, the node of its seat. It goes there even if another scores better.
    moved_to: str = ""
    # The rows of its held seats, which it keeps close to as it does to members.
    beside: Collection[int] = ()
    # For a slice of a gang: so many of each pod are in the later slices.
    to_follow: Sequence[tuple[Pod, int]] = ()

    @classmethod
    def of_one(cls, pod: Pod, group: Group | None = None) -> "Gang":
        needs = Counter({(pod.group, ANY_ROLE): 1}) if pod.group else _ONE_POD
        return cls([pod], needs, {group.key: group} if group else {}, {})

    @property
    def size(self) -> int:
        return self.needs.total()

    @property
    def priority(self) -> int:
        """Where members differ, the gang takes nothing that its least important member couldn't."""
        return min(pod.priority for pod in self.pods)

    @property
    def name(self) -> str:
        """For messages: `PodGroup ns/train` or `pod ns/infer-0`."""
        if self.groups and len(self.pods) > 1:
            return f"PodGroup {' and '.join(self.groups)}"
        return f"pod {self.pods[0].key}"


def places(group: str, roles: Mapping[str, int]) -> Counter[Place]:
    return Counter({(group, role): count for role, count in roles.items()})


def place_for(pod: Pod, needs: Counter[Place]) -> Place | None:
    """The need that this pod would meet, if any."""
    group = pod.group
    if needs.get(place := (group, pod.role), 0) > 0 or needs.get(place := (group, ANY_ROLE), 0) > 0:
        return place
    return None


def fill(needs: Counter[Place], pods: Iterable[Pod]) -> tuple[list[Pod], Counter[Place]]:
    """The first pods that meet the needs, and the needs that are left."""
    left = needs.copy()
    chosen = []
    for pod in pods:
        if place := place_for(pod, left):
            left[place] -= 1
            chosen.append(pod)
    return chosen, +left


def unmet(needs: Counter[Place], group: str, roles: Mapping[str, int]) -> Counter[Place]:
    """As the needs that `fill` leaves, for so many of the group's pods of each role."""
    left = needs.copy()
    for role, count in roles.items():
        own = min(count, left[group, role])
        left[group, role] -= own
        left[group, ANY_ROLE] -= min(count - own, left[group, ANY_ROLE])
    return +left
