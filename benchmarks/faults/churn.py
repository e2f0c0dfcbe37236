"""Keeping the cluster overfull: work is submitted, and removed once it has run."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from typing import NoReturn

from benchmarks.faults import work
from benchmarks.faults.history import Objects
from benchmarks.faults.work import OWED, SCATTERED, SERVICES, Piece, Work, sort_of
from benchmarks.job_lives.judge import outcome_of
from berth.api.kinds import POD_GROUP
from berth.cluster.client import Api, ApiError, Unreachable
from berth.cluster.raw import Json, dig, key_in, name_of, namespace_of

_SERVICES = 9
# Between two gangs of the team that is owed, the others have time to borrow its room.
_OWED_PAUSE_SECONDS = 8
_TICK_SECONDS = 0.25


async def insist(write: Callable[[], Awaitable[object]]) -> None:
    """Through a restart of the API server, which may have lost the reply to a first try."""
    while True:
        try:
            await write()
        except Unreachable:
            pass
        except ApiError as error:
            if error.status == HTTPStatus.UNPROCESSABLE_ENTITY:
                raise
            if error.reason == "AlreadyExists" or error.status == HTTPStatus.NOT_FOUND:
                return
        else:
            return
        await asyncio.sleep(_TICK_SECONDS)


async def create(api: Api, manifest: Json) -> None:
    """Unlike `insist` alone, it doesn't take a kind that isn't served yet for an object that is gone."""

    async def write() -> None:
        try:
            path = await api.path_of(manifest["apiVersion"], manifest["kind"], None, namespace_of(manifest))
            await api.create(path, manifest)
        except ApiError as error:
            raise (Unreachable(str(error)) if error.status == HTTPStatus.NOT_FOUND else error) from None

    await insist(write)


class Churn:
    """A piece of work is removed only once it has run, so one that is lost or stuck stays in `open`."""

    def __init__(self, api: Api, objects: Objects, seed: int, jobs: int) -> None:
        self._api = api
        self._jobs = jobs
        self._objects = objects
        self._work = Work(seed)
        self._whole_since: dict[str, float] = {}
        self._owed_at = time.monotonic() + _OWED_PAUSE_SECONDS
        self._scattered = ""
        self.submitting = True
        # Nothing comes or goes, so that no wait ends by luck.
        self.still = False
        self.open: dict[str, Piece] = {}
        self.done: Counter[str] = Counter()

    async def run(self) -> NoReturn:
        while True:
            await self._shorten_time_outs()
            if not self.still:
                await self._collect()
                while self.submitting and (piece := self._next_piece()):
                    self.open[piece.name] = piece
                    for manifest in piece.manifests:
                        await create(self._api, manifest)
            await asyncio.sleep(_TICK_SECONDS)

    def _next_piece(self) -> Piece | None:
        sorts = Counter(map(sort_of, self.open))
        if sum(piece.manifests[-1]["kind"] == "Job" for piece in self.open.values()) < self._jobs:
            return self._work.job()
        if sum(sorts[each] for each in SERVICES) < _SERVICES:
            return self._work.service()
        if not sorts[OWED] and time.monotonic() > self._owed_at:
            return self._work.owed()
        if not sorts[SCATTERED] and not sorts["whole-node"]:
            piece = self._work.scattered()
            self._scattered = piece.name
            return piece
        if self._scattered in self._whole_since:
            self._scattered = ""
            return self._work.whole_node()
        return None

    async def _collect(self) -> None:
        now = time.monotonic()
        for name, piece in list(self.open.items()):
            last = piece.manifests[-1]
            stored = self._objects.by_kind[last["kind"]].get(key_in(last), {})
            if dig(stored, "status", "readyReplicas", default=-1) == last["spec"].get("replicas"):
                self._whole_since.setdefault(name, now)
            served = now - self._whole_since.get(name, now) > piece.seconds
            if outcome_of(stored) or served or (not self.submitting and name in self._whole_since):
                await self._remove(piece)

    async def _remove(self, piece: Piece) -> None:
        async def delete(manifest: Json) -> None:
            where = manifest["apiVersion"], manifest["kind"], name_of(manifest), namespace_of(manifest)
            await self._api.delete(await self._api.path_of(*where))

        for manifest in reversed(piece.manifests):
            await insist(partial(delete, manifest))
        del self.open[piece.name]
        self._whole_since.pop(piece.name, None)
        self.done[sort_of(piece.name)] += 1
        if sort_of(piece.name) == OWED:
            self._owed_at = time.monotonic() + _OWED_PAUSE_SECONDS

    async def _shorten_time_outs(self) -> None:
        """A job has no annotation for that."""
        patch = {"spec": {"scheduleTimeoutSeconds": work.ROLLBACK_SECONDS}}
        for group in self._objects.all("PodGroup"):
            if group["spec"].get("scheduleTimeoutSeconds") != work.ROLLBACK_SECONDS:
                path = POD_GROUP.path(namespace_of(group), name_of(group))
                await insist(partial(self._api.patch, path, patch))
