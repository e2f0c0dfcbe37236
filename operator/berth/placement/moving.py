"""Beginning a move, for whichever action decides on it.

A seat is held for the pod's replacement, then the pod is evicted, and the replacement takes the seat.
Find the seats with `moves.seats.relocate`, in a transaction that is rolled back.
"""

from berth.placement import evicting
from berth.placement.context import Context
from berth.placement.decisions import Decision, Evict
from berth.placement.model.moves import Move, Purpose
from berth.placement.moves.seats import Relocation


def begin(
    core: Context, relocation: Relocation, purpose: Purpose, cause: str, now: float, *, beneficiary: str = ""
) -> list[Decision]:
    """Where evictions are only reported, it changes nothing."""
    pod, seat = relocation.pod, relocation.seat
    evict = Evict((pod,), cause, beneficiary, report_only=not core.evicts, move=purpose)
    if core.evicts:
        core.hold([seat])
        core.changes.pods_changed(seat)
        there = core.cluster.nodes.states[seat.node].pods.values()
        core.moves.add(
            Move(
                purpose=purpose,
                time=now,
                cause=cause,
                beneficiary=beneficiary,
                uid=pod.uid,
                namespace=pod.namespace,
                name=pod.name,
                owner=pod.owner,
                owner_kind=pod.owner_kind,
                priority=pod.priority,
                node=seat.node,
                allocation=seat.allocation,
                requests=seat.shape.requests,
                gpus=seat.shape.gpus,
                phases=seat.shape.phases,
                newest_there=max(each.created for each in (pod, *there) if each.owner == pod.owner),
            )
        )
    return evicting.begin(core, evict, now)
