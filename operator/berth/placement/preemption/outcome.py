"""A plan as decisions and as words."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from berth.api.text import counted
from berth.placement.decisions import Decision, Evict
from berth.placement.gangs.gang import Gang
from berth.placement.model import Pod
from berth.placement.model.history import Trigger
from berth.placement.preemption.search import Plan
from berth.placement.quotas.order import Ground
from berth.placement.quotas.tree import Quota, tree_of
from berth.placement.rejections import Change, Rejection
from berth.placement.state.catalog import Catalog


def named_for(victims_namespace: str, kind: str, key: str) -> str:
    """Who gets the room, as the victims are told. A tenant learns no names of another namespace."""
    return f"{kind} {key}" if key.startswith(f"{victims_namespace}/") else f"a {kind} of another namespace"


def evictions_for(catalog: Catalog, gang: Gang, plan: Plan, *, report_only: bool) -> Iterator[Evict]:
    first = gang.pods[0]
    beneficiary = first.group or first.key
    kind = "PodGroup" if first.group else "pod"
    name = tree_of(catalog).leaf(first.namespace).name
    # Its name is often its namespace's, so only the victims' quota's status and the log have that.
    quota = "another quota" if name else "a namespace without a quota"
    grounds = {
        Ground.PRIORITY: "which has a higher priority",
        Ground.GUARANTEE: f"as {quota} takes back its guarantee",
        Ground.FAIR_SHARE: f"as {quota} takes its fair part of what is lent",
        Ground.IDLE: "as its cards were idle for its ElasticQuota's idleAfter",
    }
    whole = {bundle.pods[0].group for bundle in plan.victims if bundle.whole_gang}
    # A gang's spare members, taken before the rest, are part of its one eviction.
    gangs: dict[str, list[Pod]] = {group: [] for group in whole}
    for bundle in plan.victims:
        group = bundle.pods[0].group
        victims = gangs.get(group, [])
        victims += bundle.pods
        if bundle.whole_gang or group not in whole:
            cause = f"for {named_for(victims[0].namespace, kind, beneficiary)}, {grounds[bundle.ground]}"
            evict = Evict(tuple(victims), cause, beneficiary, bundle.whole_gang, report_only)
            if bundle.ground is Ground.IDLE:
                evict = replace(evict, trigger=Trigger.IDLE)
            elif bundle.ground is not Ground.PRIORITY:
                evict = replace(evict, trigger=Trigger.RECLAIMED, for_quota=name)
            yield evict


def as_reported(why: Rejection, decisions: Iterable[Decision]) -> Rejection:
    """The cause of a gang for which evictions are only reported."""
    count = sum(len(each.victims) for each in decisions if isinstance(each, Evict))
    note = (
        f"Berth would evict {counted(count, 'pod')} for it, and is set only to report" if count else why.note
    )
    return replace(why, note=note, wakes=why.wakes | {Change.VICTIMS, Quota})
