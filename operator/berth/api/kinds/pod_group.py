"""PodGroup: a gang, whose pods start together or not at all."""

from typing import Final, Literal, Self

from pydantic import AwareDatetime, Field, model_validator

from berth.api import names
from berth.api.kinds.base import Column, Kind, Model, Rule, Status, unique_names
from berth.api.kinds.evictions import Evictions
from berth.api.kinds.fields import (
    Amounts,
    Count,
    Duration,
    Flag,
    LabelKey,
    LabelledObjectName,
    LabelName,
    Labels,
    LabelValue,
    ObjectName,
    Positive,
)

Phase = Literal["Queued", "Pending", "Scheduled", "Running", "Succeeded", "Failed"]

MAX_HISTORY: Final = 32

_ROLE_TOTAL = "self.roles.map(role, role.minMember).sum()"


class Toleration(Model):
    key: LabelKey | None = Field(default=None, description="The taint's key. Without one, any taint.")
    operator: Literal["Equal", "Exists"] | None = Field(default=None, description="Equal by default.")
    value: LabelValue | None = Field(default=None, description="The taint's value, for Equal.")
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = Field(
        default=None, description="The taint's effect. Without one, any effect."
    )


class Role(Model):
    name: LabelName = Field(description=f"The value of {names.ROLE} on the role's pods.")
    min_member: Count = Field(description="How many pods of this role must start together with the rest.")
    resources: Amounts | None = Field(
        default=None,
        description="What one pod asks, such as {cpu: 4, nvidia.com/gpu: 1}. With it, room is held for the "
        "role's pods from the gang's first pod on, and they bind as they are created.",
    )
    node_selector: Labels | None = Field(
        default=None, description="The nodes on which that room is held, until a pod of the role exists."
    )
    tolerations: tuple[Toleration, ...] | None = Field(
        default=None,
        max_length=16,
        description="The taints under which that room may be held. By default the first pod's tolerations.",
    )

    rules = (
        Rule(
            "resources",
            "is required with nodeSelector or tolerations",
            "has(self.resources) || !(has(self.nodeSelector) || has(self.tolerations))",
            lambda role: role.resources is None and (role.node_selector, role.tolerations) != (None, None),
        ),
    )


class Topology(Model):
    required: tuple[LabelKey, ...] = Field(
        default=(), max_length=8, description="Node labels of which all members must share one value."
    )
    preferred: tuple[LabelKey, ...] = Field(
        default=(), max_length=8, description="Node labels over whose values members spread least."
    )


class PodGroupSpec(Model):
    """What the gang needs in order to start."""

    # A factory keeps the placeholder 0 out of the schema; validation replaces it.
    min_member: Positive = Field(
        default_factory=int,
        description="How many pods must start together. By default the sum of the roles' minimums. "
        "Pods beyond it are placed later and evicted first.",
    )
    roles: tuple[Role, ...] = Field(
        default=(), max_length=32, description="Roles with a minimum of their own, such as ps and worker."
    )
    queue: LabelledObjectName | None = Field(default=None, description="The JobQueue in which it waits.")
    priority_class_name: ObjectName | None = Field(
        default=None, description="Sets its place in the queue. Preemption goes by its pods' own priority."
    )
    expected_runtime: Duration | None = Field(
        default=None, description="How long it should run, such as 2h. Enables backfill and start estimates."
    )
    schedule_timeout_seconds: Positive = Field(
        default=600,
        description="How long it may stay below its minimum, starting or running, before it is rolled back.",
    )
    topology: Topology = Field(default_factory=Topology, description="How close its members must be.")
    start_with: tuple[LabelledObjectName, ...] = Field(
        default=(),
        max_length=32,
        description="PodGroups of this namespace with which it starts together or not at all.",
    )
    # Without a default in the schema, which an older operator would refuse in the middle of an upgrade.
    on_member_loss: Literal["Replace", "RestartAll"] | None = Field(
        default=None,
        description="Replace, the default, keeps a lost member's seat for its replacement. "
        "RestartAll also restarts the other members, in their own room.",
    )
    same_gpu_model: Flag | None = Field(
        default=None,
        alias="sameGPUModel",
        description="Require one GPU model for all members of each role. It is preferred in any case.",
    )

    rules = (
        unique_names("roles"),
        Rule(
            "minMember",
            "is required unless a role has a minMember above 0",
            f"has(self.minMember) || (has(self.roles) && {_ROLE_TOTAL} > 0)",
            lambda spec: not spec.min_member and not spec.role_total,
        ),
        Rule(
            "minMember",
            "must be at least the sum of the roles' minMember",
            f"!has(self.minMember) || !has(self.roles) || self.minMember >= {_ROLE_TOTAL}",
            lambda spec: 0 < spec.min_member < spec.role_total and f"{spec.min_member} < {spec.role_total}",
        ),
    )

    @property
    def role_total(self) -> int:
        return sum(role.min_member for role in self.roles)

    @model_validator(mode="after")
    def _default_to_role_total(self) -> Self:
        object.__setattr__(self, "min_member", self.min_member or self.role_total)
        return self


class ReservedRoom(Model):
    node: str = Field(description="The node that has the room.")
    role: str | None = Field(default=None, description="The role that it is held for, if there are roles.")
    count: int = Field(ge=1, description="How many pods it is held for.")
    allocation: str | None = Field(
        default=None, description=f"The cards and cores held for one pod, as in {names.ALLOCATION}."
    )
    gpus: int | None = Field(default=None, description="The whole GPUs that one pod asks.")
    requests: dict[str, int] | None = Field(
        default=None, description="What one pod asks, CPU in thousandths, where no job has its template."
    )


class HistoryEntry(Model):
    time: AwareDatetime = Field(description="When it was decided.")
    event: Literal["Released", "Restarted", "Requeued"] = Field(description="What happened to the gang.")
    cause: str = Field(description="Why, as one word such as Preempted or MemberLost.")
    message: str = Field(description="Why, in words.")


class PodGroupStatus(Status):
    """How far the gang has come."""

    phase: Phase | None = Field(default=None, description="Where the gang stands, in one word.")
    scheduled: int = Field(default=0, description="Members that are bound to a node.")
    running: int = Field(default=0, description="Members that are running.")
    succeeded: int = Field(default=0, description="Members that have succeeded.")
    failed: int = Field(default=0, description="Members that have failed.")
    queue_position: int | None = Field(default=None, description="Its place in its queue, from 1.")
    estimated_start: AwareDatetime | None = Field(
        default=None, description="When it should start. Absent where that can't be known."
    )
    estimate_is_prediction: bool = Field(
        default=False, description="Whether the estimate rests on run times that a queue has learnt."
    )
    size: str = Field(
        default="",
        description="Once released by a queue with learnRuntimes, the size that it is learnt under.",
    )
    admitted_at: AwareDatetime | None = Field(default=None, description="When it was last let in to start.")
    stops_at: AwareDatetime | None = Field(default=None, description="When its queue's maxRuntime stops it.")
    reservation: tuple[ReservedRoom, ...] = Field(
        default=(), description="Room that is held for members that have not arrived yet."
    )
    released_size: dict[str, int] | None = Field(
        default=None, description="The most pods of each role that its release covers. More are new work."
    )
    history: tuple[HistoryEntry, ...] = Field(
        default=(),
        max_length=MAX_HISTORY,
        description="Its last releases, restarts and requeues, oldest first.",
    )
    dependencies_met: tuple[str, ...] | None = Field(
        default=None, description=f"The jobs in its job's {names.AFTER} that have succeeded, as Kind/name."
    )
    attempts: int = Field(default=0, description="How many times it has been rolled back or queued again.")
    not_before: AwareDatetime | None = Field(default=None, description="When its back-off ends.")
    losses: int | None = Field(default=None, description="How many members a queued job has lost.")
    last_loss_at: AwareDatetime | None = Field(
        default=None, description="When the last of them ended. Its controller's back-off counts from then."
    )
    evictions: Evictions = Field(default=(), description="The last evictions of its members, oldest first.")


POD_GROUP: Final = Kind(
    kind="PodGroup",
    plural="podgroups",
    short_name="bpg",
    namespaced=True,
    spec=PodGroupSpec,
    status=PodGroupStatus,
    label=names.POD_GROUP,
    description=f"A gang. The pods that name it in {names.POD_GROUP} start together or not at all.",
    columns=(
        Column("Phase", "string", ".status.phase"),
        Column("Min", "integer", ".spec.minMember"),
        Column("Scheduled", "integer", ".status.scheduled"),
        Column("Running", "integer", ".status.running"),
        Column("Queue", "string", ".spec.queue"),
        Column("Position", "integer", ".status.queuePosition", wide=True),
        # kubectl shows a date as an age, and one in the future as invalid.
        Column("Start", "string", ".status.estimatedStart", wide=True),
    ),
)
