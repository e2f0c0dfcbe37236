"""Where the page's facts come from: a cluster, or a snapshot of one."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from berth.cluster.client import Api
from berth.placement.rules.registry import Rules
from berth.ui.readings import Readings
from berth.whatif.snapshot import Snapshot, take_snapshot


@dataclass
class Source:
    api: Api
    # The API server's address, or the file's name.
    name: str
    rules: Callable[[Snapshot], Rules]
    saved: Snapshot | None = None

    def __post_init__(self) -> None:
        self._snapshots: Readings[Snapshot] = Readings(lasting=False)

    def now(self) -> float:
        return self.saved.taken if self.saved else time.time()

    async def snapshot(self) -> Snapshot:
        """Raises NotAllowed."""
        return self.saved or (await self._snapshots.get("", partial(take_snapshot, self.api))).value
