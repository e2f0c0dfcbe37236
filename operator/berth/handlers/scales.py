"""The watches of ReplicaSets and StatefulSets. If Berth may not read them, it spreads by the pods alone."""

from collections.abc import Coroutine
from functools import partial
from typing import Any, NoReturn

from berth.cluster.installed import Follower
from berth.cluster.raw import Json, uid_of
from berth.cluster.scales import KINDS, read_scale
from berth.handlers.wiring import Wiring
from berth.placement.rules.replicas import Scale
from berth.placement.scheduler import Scheduler


def set_scale(scheduler: Scheduler, uid: str, raw: Json | None) -> None:
    """Only a score reads it, so it wakes no pod and reviews no queue."""
    scheduler.cluster.catalog.set(Scale, uid, read_scale(raw))


def follow_scales(wiring: Wiring) -> list[Coroutine[Any, Any, NoReturn]]:
    apply, use = partial(set_scale, wiring.scheduler), "spread with its full size in mind"
    followers = (Follower(kind, wiring.loading, uid_of, apply, use=use, prefix="scales") for kind in KINDS)
    return [each.run(wiring.api) for each in followers]
