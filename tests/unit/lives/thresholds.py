"""Takes a small history down the paths that are meant for large backlogs, gangs and queues."""

import sys
from contextlib import ExitStack, contextmanager
from importlib import import_module
from unittest.mock import patch

from berth.placement.gangs import gang

_GANG_SLICE = 1
_LEAST = {
    "actions.settle._GROUPS_IN_A_STEP": 1,
    "pending.backlog.FEW": 0,
    "pending.backlog._BATCH": 1,
    "pending.first_in_turn._FEWEST": 1,
    "pending.hopes._BATCH": 1,
    "pending.turns._FEW_PODS": 1,
    "preemption.evictions._MARKED_IN_A_STEP": 1,
    "preemption.search._FEW_LEAVERS": 1,
    "queues.effort.SLICE": 2,
    "queues.tickets._FEW_PODS": 1,
    "rooms.seats._FREED_IN_A_STEP": 1,
}


@contextmanager
def least_thresholds():
    with ExitStack() as stack:
        # Each module has a name of its own for it.
        size = gang.SLICE
        for name, module in list(sys.modules.items()):
            if name.startswith("berth.placement.") and vars(module).get("SLICE") == size:
                stack.enter_context(patch.object(module, "SLICE", _GANG_SLICE))
        for path, least in _LEAST.items():
            module, name = f"berth.placement.{path}".rsplit(".", 1)
            stack.enter_context(patch.object(import_module(module), name, least))
        yield
