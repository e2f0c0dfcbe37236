"""The parts of pods and nodes that Berth reads. Everything else is skipped while decoding."""

from datetime import datetime
from typing import Any

from msgspec import Struct, field

from berth.api.text import moment_of
from berth.placement.model.constraints import Affinity, SpreadConstraint, Taint, Toleration

# The API server sends strings; a manifest may hold numbers.
Quantities = dict[str, str | int | float]


class Part(Struct, frozen=True, rename="camel"):
    pass


class Owner(Part, frozen=True):
    uid: str = ""
    kind: str = ""
    name: str = ""
    controller: bool = False


class Metadata(Part, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None


class Resources(Part, frozen=True):
    requests: Quantities = {}
    limits: Quantities = {}


class Port(Part, frozen=True, rename={"host_port": "hostPort", "host_ip": "hostIP"}):
    host_port: int = 0
    host_ip: str = ""
    protocol: str = "TCP"


class Container(Part, frozen=True):
    name: str
    image: str = ""
    resources: Resources = Resources()
    restart_policy: str = ""
    ports: tuple[Port, ...] = ()


class Named(Part, frozen=True):
    name: str = ""


class ClaimName(Named, frozen=True):
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(Part, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    overhead: Quantities = {}
    resources: Resources = Resources()
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    resource_claims: tuple[ClaimName, ...] = ()
    # Kubernetes' own gangs, as 1.35 and 1.36 name them.
    workload_ref: dict[str, Any] | None = None
    scheduling_group: dict[str, Any] | None = None
    volumes: tuple[dict[str, Any], ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    scheduler_name: str = ""
    node_name: str = ""
    priority: int = 0
    preemption_policy: str = ""
    host_pid: bool = field(name="hostPID", default=False)


class Condition(Part, frozen=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    # Text, since the API server stores years that Python has not, and the pod must count all the same.
    last_transition_time: str | None = None


class ContainerStatus(Part, frozen=True):
    name: str
    resources: Resources | None = None
    allocated_resources: Quantities = {}


class PodStatus(Part, frozen=True):
    phase: str = ""
    reason: str = ""
    start_time: str | None = None
    conditions: tuple[Condition, ...] = ()
    nominated_node_name: str = ""
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[ClaimName, ...] = ()
    extended_resource_claim_status: ClaimName = ClaimName()

    def condition(self, kind: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == kind), None)


class PodObject(Part, frozen=True):
    metadata: Metadata = Metadata()
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


class NamespaceObject(Part, frozen=True):
    metadata: Metadata = Metadata()


class NodeSpec(Part, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class Image(Part, frozen=True):
    names: tuple[str, ...] | None = None
    size_bytes: int = 0


class NodeStatus(Part, frozen=True):
    allocatable: Quantities = {}
    images: tuple[Image, ...] = ()


class NodeObject(Part, frozen=True):
    metadata: Metadata = Metadata()
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


def seconds(moment: datetime | str | None) -> float:
    """0 for a time that is absent, unreadable or before 1970."""
    try:
        moment = moment_of(moment) if isinstance(moment, str) else moment
        return max(0.0, moment.timestamp()) if moment else 0.0
    except ValueError:
        return 0.0
