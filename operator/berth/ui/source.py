"""Where the page's facts come from: a cluster, or a snapshot of one."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

from berth.cluster.client import Api, suppress_status
from berth.placement.rules.registry import Rules
from berth.ui.readings import Readings
from berth.whatif.snapshot import Snapshot, take_snapshot

_REST_SECONDS = 1.0
# Each of their readings is an Inquiry, which the cluster has to store and answer.
_TENANTS_REST_SECONDS = 10.0


@dataclass
class Source:
    api: Api
    # The API server's address, or the file's name.
    name: str
    rules: Callable[[Snapshot], Rules]
    saved: Snapshot | None = None
    # They lead a command that the page offers to this cluster, and not to the shell's current one.
    flags: Sequence[str] = ()

    def __post_init__(self) -> None:
        self._snapshots: Readings[Snapshot] = Readings()
        self._rest = math.inf if self.saved else 0.0

    def now(self) -> float:
        return self.saved.taken if self.saved else time.time()

    async def snapshot(self, *, fresh: bool = False) -> Snapshot:
        """Raises NotAllowed."""
        if self.saved:
            return self.saved
        take = partial(take_snapshot, self.api)
        return (await self._snapshots.get("", take, _REST_SECONDS, fresh=fresh)).value

    async def rest(self) -> float:
        """The seconds for which a reading is handed out again."""
        if not self._rest:
            with suppress_status(HTTPStatus.FORBIDDEN):
                await self.api.get("/api/v1/nodes", {"limit": 1})
                self._rest = _REST_SECONDS
            self._rest = self._rest or _TENANTS_REST_SECONDS
        return self._rest
