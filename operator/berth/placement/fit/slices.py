"""Cutting a large gang into slices, which are seated one after the other as the whole would be."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from berth.placement.fit.counting import largest_first, runs_in
from berth.placement.gangs.gang import SLICE, Gang, fill
from berth.placement.state.node_table import NodeTable


def cut(nodes: NodeTable, gang: Gang) -> Iterator[Gang]:
    """Each slice needs all its pods. The work begins when the first is asked for."""
    pods = largest_first(nodes, gang.pods)
    pods = fill(gang.needs, pods)[0] if len(pods) > gang.size else pods
    runs = runs_in(pods)
    for start in range(0, len(pods), SLICE):
        part, to_follow, position = pods[start : start + SLICE], [], start + SLICE
        for run in runs:
            if run.end > position:
                to_follow.append((run.pod, run.end - position))
                position = run.end
        needs = Counter((pod.group, pod.role) for pod in part)
        yield replace(gang, pods=part, needs=needs, to_follow=to_follow)
