"""Why a pod waits. Conditions, Events and the CLI are all rendered from these values."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from berth.api import InvalidField


class Reason(StrEnum):
    """The reason in a pod's PodScheduled condition. Autoscalers add nodes for the first alone."""

    UNSCHEDULABLE = "Unschedulable"
    INVALID = "InvalidRequest"
    UNSUPPORTED = "Unsupported"
    CLAIM = "WaitingForClaim"
    GANG = "WaitingForGang"
    QUOTA = "QuotaExceeded"
    VOLUME = "WaitingForVolume"
    PREEMPTING = "WaitingForVictims"
    AGENT = "WaitingForAgent"
    QUEUED = "Queued"
    NO_QUEUE = "QueueUnavailable"
    HELD = "OnHold"
    AFTER = "WaitingForDependency"
    AFTER_BROKEN = "DependencyBroken"
    TOO_LARGE = "TooLarge"
    CORDONED = "NodesCordoned"
    VOLUMES_UNREADY = "VolumesNotReady"
    RESERVED = "RoomReserved"
    BACK_OFF = "BackOff"
    ERROR = "SchedulerError"


# The reasons that no amount of waiting mends.
REFUSALS = frozenset(
    {Reason.INVALID, Reason.UNSUPPORTED, Reason.NO_QUEUE, Reason.TOO_LARGE, Reason.AFTER_BROKEN}
)
# A queued job that an empty cluster could not hold, for good or for now, takes no place in its line.
SET_ASIDE = frozenset({Reason.TOO_LARGE, Reason.CORDONED, Reason.VOLUMES_UNREADY})


class Change(Enum):
    """What can happen in the cluster that may help a waiting pod.

    A catalog's type, or a (type, key) pair, is a topic too: a change to any such object, or to that one.
    """

    ROOM = auto()  # a pod left or shrank, or a node came or changed
    ARRIVAL = auto()  # a pod was placed or relabelled
    RELABEL = auto()  # a placed pod's labels changed
    VICTIMS = auto()  # pods that could not be evicted before may be now


_RETRY_AFTER_FAULT = 30.0
_SINGULAR = {"have": "has", "are": "is", "don't": "doesn't", "lack": "lacks", "run": "runs", "hold": "holds"}


@dataclass(frozen=True, slots=True)
class Cause:
    """One rule's reason for turning down some nodes."""

    rule: str
    nodes: int
    # Follows a plural count: "are tainted".
    phrase: str
    # Figures that move as pods come and go: "largest 12Gi".
    detail: str = ""
    # What is short, and by how much on the nearest miss.
    resource: str = ""
    missing: int = 0

    def __str__(self) -> str:
        return f"{self.nodes} {self.predicate()}"

    def predicate(self) -> str:
        verb, _, rest = self.phrase.partition(" ")
        phrase = f"{_SINGULAR.get(verb, verb)} {rest}" if self.nodes == 1 else self.phrase
        return phrase + (f" ({self.detail})" if self.detail else "")


@dataclass(frozen=True, slots=True)
class Rejection:
    reason: Reason
    text: str = ""
    # Figures that move, as in a Cause.
    detail: str = ""
    causes: tuple[Cause, ...] = ()
    # How many nodes were considered; None when it never came to that.
    nodes: int | None = None
    # Whether the causes are those of a gang's next member, with the others on the nodes.
    beside_members: bool = False
    # An afterword, such as what stands in the way of preemption.
    note: str = ""
    # The topics on which to try again, and the time at which to try regardless.
    wakes: frozenset[Hashable] = frozenset()
    retry_at: float | None = None
    # Whether evicting pods could change the answer.
    evictions_may_help: bool = False
    # What is wrong with the pod itself, if that is the reason.
    invalid: InvalidField | None = None

    @classmethod
    def of(cls, invalid: InvalidField, reason: Reason = Reason.INVALID) -> "Rejection":
        return cls(reason, str(invalid), invalid=invalid.kept())

    def summary(self) -> str:
        parts = [self.text + (f" ({self.detail})" if self.detail else "")] if self.text else []
        if self.nodes is not None:
            which = "for the next, " * self.beside_members
            parts.append(
                f"{which}0/{self.nodes} nodes: {', '.join(map(str, self.causes)) or 'there are none'}"
            )
        return "; ".join([*parts, self.note] if self.note else parts)

    def identity(self) -> Hashable:
        """Equal for two rejections that differ only in figures that move."""
        return (
            self.reason,
            self.text,
            self.note,
            frozenset((cause.rule, cause.phrase) for cause in self.causes),
        )


def fault(error: Exception, now: float) -> Rejection:
    text = f"Berth failed while placing it: {type(error).__name__}; see the operator's log"
    return Rejection(Reason.ERROR, text, retry_at=now + _RETRY_AFTER_FAULT)
