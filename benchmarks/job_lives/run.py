"""Keeping the cluster overfull with Jobs, and dealing the faults."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import msgspec

from benchmarks.job_lives.harms import drain, exit_with, is_running
from benchmarks.job_lives.jobs import OWN_FAILURE, SET_UP, seeded_jobs
from benchmarks.job_lives.judge import Change, Verdict, job_of, judge, outcome_of, restarts_whole
from berth.api.kinds import POD_GROUP
from berth.cluster.raw import Json, name_of
from berth.cluster.watch import list_and_watch
from berth.sandbox.cluster import Sandbox, run_sandbox
from berth.sandbox.nodes import counted_gpu_node

# The largest job takes three nodes, and one may be cordoned.
LEAST_NODES = 4

_GPUS = 4
_PATHS = {
    "Job": "/apis/batch/v1/namespaces/default/jobs",
    "Pod": "/api/v1/namespaces/default/pods",
    "PodGroup": POD_GROUP.path("default"),
}
# Each fault, and how often it comes in two dozen. A restart follows a drain, so that it falls into a gap.
_DECK = {"failure": 12, "drain": 11, "restart": 1}
_GAP_SECONDS = (1.0, 2.0)
# How long torchrun's other ranks outlive a lost one.
_PEER_SECONDS = 0.3
# The Job controller's back-off doubles from 10 s with each pod that it loses.
_STALLED_SECONDS = 120


@dataclass(frozen=True)
class Report:
    seconds: float
    faults: Counter[str]
    verdict: Verdict


class _Recorder:
    """A watch's sink that keeps every change."""

    def __init__(self, kind: str, changes: list[Change]) -> None:
        self._kind = kind
        self._changes = changes
        self.now: dict[str, Json] = {}

    def begin_list(self) -> None:
        self.now.clear()

    def upsert(self, body: Json, /) -> None:
        self.now[name_of(body)] = body
        self._note(body, gone=False)

    def delete(self, body: Json, /) -> None:
        self.now.pop(name_of(body), None)
        self._note(body, gone=True)

    def end_list(self) -> None:
        pass

    def _note(self, body: Json, *, gone: bool) -> None:
        body["metadata"].pop("managedFields", None)
        self._changes.append(
            Change(int(body["metadata"]["resourceVersion"]), time.time(), self._kind, body, gone)
        )


class _Lives:
    def __init__(self, sandbox: Sandbox, nodes: int, seed: int) -> None:
        self._sandbox = sandbox
        self._api = sandbox.plane.client.api
        self._nodes = nodes
        self._seed = seed
        self._chance = random.Random(seed)
        self.changes: list[Change] = []
        self.faults: Counter[str] = Counter()
        self._seen = {kind: _Recorder(kind, self.changes) for kind in _PATHS}

    async def run(self, count: int, say: Callable[[str], None]) -> None:
        watches = [
            asyncio.create_task(list_and_watch(self._api, path, dict, self._seen[kind]))
            for kind, path in _PATHS.items()
        ]
        try:
            await self._submit_and_deal(count, say)
        finally:
            for watch in watches:
                watch.cancel()

    async def _submit_and_deal(self, count: int, say: Callable[[str], None]) -> None:
        unsent = islice(seeded_jobs(random.Random(self._seed)), count)
        sent = ended = 0
        at_once = self._nodes // LEAST_NODES
        # One of each kind comes first, so that a short run has them all.
        progress_at, deck = time.monotonic(), list(_DECK)
        while ended < count and time.monotonic() - progress_at < _STALLED_SECONDS:
            # Half as much again as fits, so that someone is always ready to take a job's room.
            for job in islice(unsent, self._nodes * 4 // 3 - (sent - ended)):
                await self._api.create(_PATHS["Job"], job)
                sent += 1
            await asyncio.sleep(self._chance.uniform(*_GAP_SECONDS))
            # The last jobs would otherwise get all the faults, and never end.
            if (sent < count or self.faults.keys() != _DECK.keys()) and self._running():
                deck = deck or self._chance.sample(
                    list(_DECK), sum(_DECK.values()), counts=list(_DECK.values())
                )
                dealt, deck = deck[:at_once], deck[at_once:]
                await asyncio.gather(*map(self._deal, dealt))
            self._sandbox.check()
            if (now := sum(bool(outcome_of(job)) for job in self._seen["Job"].now.values())) > ended:
                if now // 25 > ended // 25:
                    say(f"{now} Jobs have ended, after {self.faults.total()} faults")
                ended, progress_at = now, time.monotonic()

    async def _deal(self, fault: str) -> None:
        self.faults[fault] += 1
        pod = self._chance.choice(self._running())
        if fault == "failure":
            await exit_with(self._api, pod, OWN_FAILURE)
            await self._fail_peers([pod])
            return
        node = pod["spec"]["nodeName"]
        await self._api.patch(f"/api/v1/nodes/{node}", {"spec": {"unschedulable": True}})
        drained = [each for each in self._running() if each["spec"]["nodeName"] == node]
        await asyncio.gather(*(drain(self._api, each) for each in drained))
        await self._fail_peers(drained)
        await asyncio.sleep(1)
        if fault == "restart":
            await asyncio.to_thread(self._sandbox.operator.kill)
            await asyncio.to_thread(self._sandbox.operator.start)
        await self._api.patch(f"/api/v1/nodes/{node}", {"spec": {"unschedulable": None}})

    def _running(self) -> list[Json]:
        return list(filter(is_running, self._seen["Pod"].now.values()))

    async def _fail_peers(self, lost: list[Json]) -> None:
        """Those that Berth has not stopped by then."""
        jobs = {job for job in map(job_of, lost) if restarts_whole(self._seen["Job"].now[job])}
        peers = {name_of(pod) for pod in self._running() if job_of(pod) in jobs} - set(map(name_of, lost))
        await asyncio.sleep(_PEER_SECONDS)
        await asyncio.gather(
            *(exit_with(self._api, pod, 1) for pod in self._running() if name_of(pod) in peers)
        )


def run_lives(directory: Path, jobs: int, nodes: int, seed: int, say: Callable[[str], None]) -> Report:
    """The seed fixes the Jobs and the kinds of the faults. Whom each fault meets is up to the machine."""
    with run_sandbox(directory) as sandbox:
        call = sandbox.plane.client
        sandbox.add_nodes([counted_gpu_node(f"gpu-{number}", _GPUS, model="A100") for number in range(nodes)])
        for manifest in SET_UP:
            call(call.api.apply(manifest))
        lives, began = _Lives(sandbox, nodes, seed), time.monotonic()
        call(lives.run(jobs, say))
        changes, seconds = list(lives.changes), time.monotonic() - began
    (directory / "changes.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(changes))
    return Report(seconds, lives.faults, judge(changes, nodes * _GPUS))
