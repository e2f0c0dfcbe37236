"""The required domains that need no try once a gang has failed in one."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from berth.placement.fit.counting import Kind, amounts, copies_if_empty, least_sums, open_to_any
from berth.placement.fit.pod import SeatFinder
from berth.placement.state.node_table import Ints, Mask


def too_small(
    finder: SeatFinder, codes: Ints, kinds: Sequence[Kind], needed: int, within: Mask, *, if_empty: bool
) -> list[int]:
    """The codes of the domains that hold less than the members ask for together."""
    nodes, rows = finder.cluster.nodes, open_to_any(finder, kinds, within)
    short = np.zeros(codes.max() + 1, np.bool_)
    for resource, least in least_sums(kinds, needed).items():
        short |= np.bincount(codes, amounts(nodes, resource, if_empty=if_empty) * rows) < float(least)
    for pod, _, least in kinds if if_empty else ():
        short |= (
            np.bincount(codes, copies_if_empty(nodes, pod.shape) * (within & finder.suitable(pod))) < least
        )
    found: list[int] = np.flatnonzero(short).tolist()
    return found


def twins(finder: SeatFinder, codes: Ints, kinds: Sequence[Kind], within: Mask) -> dict[int, list[int]]:
    """For each domain's code, those whose nodes have just the same room for these members."""
    shapes, nodes = [kind.pod.shape for kind in kinds], finder.cluster.nodes
    if any(shape.charge_varies or shape.claims or shape.pinning for shape in shapes) or any(
        finder.tells_nodes_apart(kind.pod) for kind in kinds
    ):
        return {}
    rooms = [finder.room(kind.pod) * within for kind in kinds]
    rows = np.flatnonzero(np.any(rooms, axis=0))
    resources = sorted({resource for shape in shapes for resource in shape.requests})
    columns = [*(room[rows] for room in rooms), *(nodes.free(resource, rows) for resource in resources)]
    contents: defaultdict[int, list[tuple[int, ...]]] = defaultdict(list)
    for code, *node in np.column_stack([codes[rows], *columns]).tolist():
        contents[code].append(tuple(node))
    alike: defaultdict[tuple[tuple[int, ...], ...], list[int]] = defaultdict(list)
    for code, content in contents.items():
        alike[tuple(sorted(content))].append(code)
    return {code: same for same in alike.values() for code in same}
