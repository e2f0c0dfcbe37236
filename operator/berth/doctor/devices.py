"""Dynamic Resource Allocation: whether each node's devices have one allocator."""

from collections import defaultdict

import msgspec

from berth.cluster import dra_access, served
from berth.cluster.dra import DraObject
from berth.cluster.objects import PodObject
from berth.cluster.pods import read_pod
from berth.cluster.raw import UNFINISHED, key_in, name_of
from berth.cluster.sources import DRA_SOURCES
from berth.doctor.findings import Findings, by_node, failed, skipped, warning
from berth.doctor.survey import Survey, as_node
from berth.placement.devices.dra.rivals import ADVICE, Rivals, Sign
from berth.placement.model.dra import DeviceSlice, ResourceClaim
from berth.placement.scheduler import Scheduler


async def allocators(survey: Survey) -> Findings:
    access = await dra_access.served(survey.api)
    if access.cause or not await survey.listed(access.paths[DeviceSlice]):
        yield skipped(access.cause or "no DRA driver has published a device")
        return
    scheduler, ours = Scheduler(), served.names_in(filter(None, [await survey.lease()]))
    for node in await survey.nodes():
        scheduler.set_node(name_of(node), as_node(node))
    for source in (each for each in DRA_SOURCES if each.value in (DeviceSlice, ResourceClaim)):
        for raw in await survey.listed(source.path):
            scheduler.set_object(source.value, key_in(raw), source.read(msgspec.convert(raw, DraObject)))
    for raw in await survey.listed("/api/v1/pods", fieldSelector=UNFINISHED):
        if (pod := read_pod(msgspec.convert(raw, PodObject), ours)).node and pod.resource_claims:
            scheduler.set_pod(pod)
    found = defaultdict(list)
    for name, sign, text in sorted(Rivals(scheduler.cluster, scheduler.is_bound).find()):
        found[name].append((warning if sign is Sign.OTHER_SCHEDULER else failed)(sign, text, ADVICE[sign]))
    for finding in by_node(found):
        yield finding
