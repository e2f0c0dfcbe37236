"""All the levers for one case."""

from collections.abc import Sequence

from berth.placement.model import Node
from berth.why.case import Case
from berth.why.draft import Lever
from berth.why.levers.constraints import constraint_levers, priority_lever, scheduler_levers
from berth.why.levers.controllers import controller_levers
from berth.why.levers.devices import claim_levers, idle_claim_levers
from berth.why.levers.groups import gang_levers, queue_levers
from berth.why.levers.protections import protection_levers
from berth.why.levers.room import demand_of, lending_levers, node_levers, quota_levers, tier_levers
from berth.why.levers.sizes import size_levers
from berth.why.levers.windows import window_levers
from berth.why.report import Obstacle
from berth.why.subject import Objects
from berth.why.templates import Sources


def levers_for(
    case: Case,
    objects: Objects,
    sources: Sources,
    nodes: list[Node],
    obstacles: Sequence[Obstacle],
    scheduler_names: Sequence[str],
) -> list[Lever]:
    """Those that cost the workload and the cluster least come first. `nodes` has the nearest miss first."""
    demand = demand_of(case)
    return [
        *scheduler_levers(sources, scheduler_names),
        *controller_levers(case, objects, sources),
        *queue_levers(case, objects, sources),
        *quota_levers(case, objects, demand),
        *lending_levers(case, objects),
        *tier_levers(case, objects, demand),
        *constraint_levers(case, objects, sources, nodes),
        *size_levers(case, objects, sources),
        *claim_levers(case, objects, sources),
        *gang_levers(case, objects, sources),
        *window_levers(case, objects, sources),
        *idle_claim_levers(case, objects, nodes),
        *protection_levers(case, objects, obstacles),
        priority_lever(case, sources),
        *node_levers(case, objects, nodes, demand.total()),
    ]
