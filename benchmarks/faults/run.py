"""Dealing the faults, and judging what came of them."""

import asyncio
import random
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import yaml

from benchmarks.faults import history, work
from benchmarks.faults.churn import Churn, create
from benchmarks.faults.findings import Journal, Promise
from benchmarks.faults.proxy import Proxy
from benchmarks.faults.replicas import LEASE_SECONDS, SHORT_LEASE, Replica, two_replicas
from benchmarks.faults.trouble import Trouble
from benchmarks.faults.witness import PATIENCE_SECONDS, Witness
from berth.errors import BerthError
from berth.sandbox.cluster import run_sandbox
from berth.sandbox.control_plane import ControlPlane
from berth.sandbox.operator_process import READY_LINE

# Each fault, and how often it comes in forty.
DECK = {
    "kill": 3,
    "freeze": 2,
    "restart": 1,
    "compact": 3,
    "drop": 8,
    "throttle": 4,
    "fail": 6,
    "silence": 3,
    "node": 2,
    "drain": 3,
    "crash": 3,
    "window": 2,
}
# Where the proxy counts the requests that a fault has met.
_HITS = {"compact": "expire", "drop": "drop", "throttle": "throttle", "fail": "fail", "silence": "silence"}
_GAP_SECONDS = (0.2, 1.0)
_JOBS_AT_ONCE = 8
_FAULTS_BETWEEN_LULLS = 40
# A lull waits for these, since work that comes and goes could hide them.
_AWAITED = (Promise.GUARANTEE, Promise.USEFUL_EVICTIONS, Promise.TRUTH)
_TICK_SECONDS = 0.5
_SILENCE_SECONDS = 3
_BINDING_SECONDS = 1
_LEADER_SECONDS = 60
_DRAIN_SECONDS = 180
# A replica may exit for these, and the kubelet would start it again.
_EXPECTED_EXITS = ("lost the Lease", "cannot reach the API server", "permission denied")


@dataclass(frozen=True)
class Report:
    seconds: float
    faults: Counter[str]
    requests_hit: Counter[str]
    takeovers: int
    binds: int
    finished: Counter[str]
    acted: Counter[str]
    longest_doubts: dict[Promise, float]
    findings: list[str]


def deal(count: int, chance: random.Random) -> list[str]:
    """One of each kind comes first, so that a short run has them all."""
    faults = chance.sample(list(DECK), len(DECK))
    while len(faults) < count:
        faults += chance.sample(list(DECK), sum(DECK.values()), counts=list(DECK.values()))
    return faults[:count]


class _Faults:
    def __init__(
        self, plane: ControlPlane, proxy: Proxy, replicas: Sequence[Replica], trouble: Trouble
    ) -> None:
        self._plane = plane
        self._proxy = proxy
        self._replicas = replicas
        self._trouble = trouble
        self._thaw_at: dict[Replica, float] = {}
        self.findings: list[str] = []
        self.led_seconds = 0.0

    def wait(self, seconds: float, until: Callable[[], object] = bool) -> None:
        """Meanwhile frozen replicas are woken, and those that have exited are started again."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not until():
            for replica in self._replicas:
                if replica in self._thaw_at and self._thaw_at[replica] < time.monotonic():
                    del self._thaw_at[replica]
                    replica.send(signal.SIGCONT)
                if not replica.process.running:
                    last_words = replica.process.tail(3)
                    if not any(cause in last_words for cause in _EXPECTED_EXITS):
                        self.findings.append(f"{replica.process.name} exited: {last_words}")
                    replica.start()
            self._pass(lambda: time.sleep(0.05))

    def _pass(self, pause: Callable[[], object]) -> None:
        began, leader = time.monotonic(), self._leader()
        pause()
        self.led_seconds += (time.monotonic() - began) * bool(leader)

    def inject(self, fault: str, number: int, chance: float) -> str:
        """Whom it met, if a node or a pod."""
        plane, proxy = self._plane, self._proxy
        # Faults overlap, but each meets a leader at work.
        self.wait(_LEADER_SECONDS, self._leader)
        if not (leader := self._leader()):
            raise BerthError(f"no replica led within {_LEADER_SECONDS} s")
        if fault in ("kill", "freeze"):
            # The worst moment is in the middle of binding.
            proxy.binding.clear()
            self._pass(lambda: proxy.binding.wait(_BINDING_SECONDS))
        match fault:
            case "kill":
                leader.process.kill()
                # A restarted container keeps its name, and a replaced pod doesn't.
                if chance < 0.5:
                    leader.identity = f"{leader.process.name}-{number}"
                leader.start()
            case "freeze":
                leader.send(signal.SIGSTOP)
                self._thaw_at[leader] = time.monotonic() + LEASE_SECONDS + 1 + chance
            case "restart":
                plane.restart_api_server()
                # Their watches would otherwise back off for up to a minute, in which no pod is made.
                plane.restart_controllers()
            case "compact":
                self._compact()
                proxy.armed["expire"] = 20
                plane.client(proxy.cut_watches())
            case "node":
                return plane.client(self._trouble.replace_node(chance, number))
            case "drain":
                return plane.client(self._trouble.drain_node(chance))
            case "crash":
                return plane.client(self._trouble.crash_pod(chance))
            case "window":
                return plane.client(self._trouble.announce_window(chance))
            case "silence":
                plane.client(proxy.silence_watches(_SILENCE_SECONDS))
            case _:
                proxy.armed[fault] += 8
        return ""

    def _leader(self) -> Replica | None:
        for replica in self._replicas:
            awake = replica.process.running and replica not in self._thaw_at
            if awake and replica.port == self._proxy.leader and READY_LINE in replica.process.output():
                return replica
        return None

    def _compact(self) -> None:
        plane = self._plane
        marker = {"metadata": {"generateName": "compacted-"}}
        stored = plane.client(plane.client.api.create("/api/v1/namespaces/default/configmaps", marker))
        command = [str(plane.binaries / "etcdctl"), "--endpoints=unix://localhost:2379", "compact"]
        command.append(stored["metadata"]["resourceVersion"])
        subprocess.run(command, cwd=plane.directory, env={}, check=True, capture_output=True)


def run_faults(directory: Path, count: int, seed: int, say: Callable[[str], None]) -> Report:
    """The seed fixes the faults and the work. How they interleave is up to the machine."""
    chance, journal = random.Random(seed), Journal(directory, say)
    dealt, config = deal(count, chance), directory.absolute() / "config.yaml"
    witness: Witness = Witness(lambda finding: journal.found(str(finding), witness.objects.by_kind))
    with (
        run_sandbox(directory, operator=False, api_server_flags=history.API_SERVER_FLAGS) as sandbox,
        two_replicas(plane := sandbox.plane, (*SHORT_LEASE, f"--config={config}")) as (proxy, *replicas),
    ):
        api, began = plane.client.api, time.monotonic()
        # A short run has fewer Jobs, since it must wait for all of them.
        churn = Churn(api, witness.objects, seed, jobs=min(_JOBS_AT_ONCE, 1 + count // 6))
        trouble = Trouble(api, witness.objects)
        faults = _Faults(plane, proxy, replicas, trouble)
        config.write_text(yaml.safe_dump(work.CONFIG))
        for replica in replicas:
            replica.start()
        _furnish(plane)
        loops = _record(plane.directory, witness), _tick(witness, faults), churn.run(), trouble.run()
        with _running(plane, loops) as check:
            for number, fault in enumerate(dealt, 1):
                met = faults.inject(fault, number, chance.random())
                journal.note(f"fault {number}: {f'{fault} {met}'.strip()}, after {len(witness.bound)} binds")
                faults.wait(chance.uniform(*_GAP_SECONDS))
                check()
                if number % _FAULTS_BETWEEN_LULLS == 0:
                    journal.note(f"a lull of {_lull(faults, churn, witness):.0f} s")
            churn.submitting = False
            faults.wait(_DRAIN_SECONDS, lambda: not (churn.open or witness.open_doubts()))
        witness.conclude()
        for text in (
            *faults.findings,
            *(f"a replica wrote under another's Lease: {write}" for write in proxy.stray_writes),
            *(f"{each.process.log} has a traceback" for each in replicas if _has_traceback(each)),
            *(f"{each} met no request" for each in _HITS if each in dealt and not proxy.hits[_HITS[each]]),
        ):
            journal.found(text, None)
        return Report(
            seconds=time.monotonic() - began,
            faults=Counter(dealt),
            requests_hit=proxy.hits,
            takeovers=proxy.takeovers,
            binds=len(witness.bound),
            finished=churn.done,
            acted=witness.acted,
            longest_doubts=witness.longest,
            findings=journal.findings,
        )


def _furnish(plane: ControlPlane) -> None:
    for manifest in work.cluster_manifests():
        plane.client(create(plane.client.api, manifest))
    for team in work.TEAMS:
        plane.wait_for_controllers(team)
    for manifest in work.misfits():
        plane.client(create(plane.client.api, manifest))


def _lull(faults: _Faults, churn: Churn, witness: Witness) -> float:
    """No fault is dealt, and no work comes or goes, until each present doubt has ended or is a finding."""
    began, churn.still = time.monotonic(), True
    awaited = {doubt for doubt in witness.open_doubts() if doubt.promise in _AWAITED}

    def is_over() -> bool:
        awaited.intersection_update(witness.open_doubts())
        return not awaited

    faults.wait(2 * PATIENCE_SECONDS, is_over)
    churn.still = False
    return time.monotonic() - began


async def _record(directory: Path, witness: Witness) -> None:
    async with aclosing(history.follow(directory)) as changes:
        async for change in changes:
            witness.see(change)


async def _tick(witness: Witness, faults: _Faults) -> NoReturn:
    while True:
        await asyncio.sleep(_TICK_SECONDS)
        witness.tick(time.time(), faults.led_seconds)


@contextmanager
def _running(plane: ControlPlane, loops: Sequence[Coroutine[Any, Any, None]]) -> Iterator[Callable[[], None]]:
    """Gives a function that raises if one of the loops has."""

    async def start() -> list[asyncio.Task[None]]:
        return list(map(asyncio.create_task, loops))

    async def stop() -> None:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    def check() -> None:
        for task in tasks:
            if task.done():
                task.result()

    tasks = plane.client(start())
    try:
        yield check
        check()
    finally:
        plane.client(stop())


def _has_traceback(replica: Replica) -> bool:
    return "Traceback" in replica.process.log.read_text(errors="replace")
