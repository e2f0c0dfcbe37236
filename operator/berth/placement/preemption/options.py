"""What an attempt at a gang is given besides the cluster, and its answer "not yet"."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from berth.placement.preemption.search import Plan
from berth.placement.preemption.victims import Restraints
from berth.placement.rejections import Rejection


@dataclass(frozen=True)
class AttemptOptions:
    now: float
    restraints: Restraints = field(default_factory=Restraints)
    # The nodes that its members were promised, by pod uid.
    nominated: Mapping[str, str] = field(default_factory=dict)
    # False looks at free room alone.
    evicts: bool = True
    # For a review of the queues: whether a large job, by its key, may be left to be seated in slices.
    may_slice: Callable[[str], bool] = field(default=lambda key: False)


@dataclass(frozen=True)
class NeedsEviction:
    """The gang doesn't fit now, for this cause, and will once the plan is carried out."""

    why: Rejection
    plan: Plan
