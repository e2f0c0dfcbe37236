"""`berth run`: watches and Kopf handlers → cluster state → a scheduling pass → decisions → writes."""

import asyncio
import gc
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from typing import Any, NoReturn

from berth.api import names
from berth.api.kinds import KINDS
from berth.cluster.binder import Binder
from berth.cluster.client import Api, ApiError, Target, connect
from berth.cluster.conditions import PodConditions
from berth.cluster.containment import contained
from berth.cluster.events import Events, Subject
from berth.cluster.evictor import Evictor
from berth.cluster.installed import CRDS
from berth.cluster.lease import Lease, LeaseSettings
from berth.cluster.mirror import Loading
from berth.cluster.outbox import retry_delay
from berth.cluster.sources import SOURCES
from berth.cluster.waivers import Waivers
from berth.errors import BerthError
from berth.handlers.admission.server import serve_admission
from berth.handlers.admission.settings import Webhook
from berth.handlers.autoscaling.service import AutoscalerSignals
from berth.handlers.autoscaling.settings import Autoscaling
from berth.handlers.dialects.service import Dialects
from berth.handlers.dra.rivals import RivalReports
from berth.handlers.dra.rollback import Rollback
from berth.handlers.dra.watches import Watches
from berth.handlers.feeds import NODES, PODS, Feeds
from berth.handlers.jobs.service import Jobs
from berth.handlers.kinds import OwnKinds
from berth.handlers.kopf_events import run_kopf
from berth.handlers.lost_nodes import LostNodes
from berth.handlers.metrics.service import Metrics
from berth.handlers.moves import MoveRecord
from berth.handlers.registry import kind_handlers
from berth.handlers.scales import follow_scales
from berth.handlers.threads import on_own_loop
from berth.handlers.wiring import Wiring
from berth.placement.decisions import Bind, Decision, Evict, Fault, Release, Requeue, Wait, Warn, WarnIdle
from berth.placement.gangs.groups import Group
from berth.placement.model import Pod
from berth.placement.rules.registry import Rules
from berth.placement.scheduler import Scheduler

# A pass hands the loop back this often, so that watches and writes keep moving.
_SLICE_SECONDS = 0.01
# Deciding far ahead of the writes would only make the decisions stale.
_QUEUED_BINDS = 256
_DRAIN_SECONDS = 1.5
_SETTLE_SECONDS = 0.5
_POLL_SECONDS = 0.02
_START_TRIES = 10

log = logging.getLogger("berth")


@dataclass(frozen=True)
class Options:
    target: Target
    lease: LeaseSettings = field(default_factory=LeaseSettings)
    scheduler_names: tuple[str, ...] = (names.SCHEDULER,)
    rules: Rules = field(default_factory=Rules)
    # False only reports the evictions that Berth would make.
    evict: bool = True
    webhook: Webhook | None = None
    autoscaling: Autoscaling | None = None
    metrics_host: str = "127.0.0.1"
    metrics_port: int = 0


async def run_operator(options: Options, stop: asyncio.Event) -> None:
    async with connect(options.target) as api:
        await _check_access(api)
        lease = Lease(options.lease)
        operator = _Operator(api.gated(lease.gate), options, lease)
        await operator.run(stop, release=partial(lease.release, api))


async def _probe(api: Api, path: str) -> None:
    """A server that is busy or starting is given a little time."""
    for tries_left in reversed(range(_START_TRIES)):
        try:
            await api.request("GET", path, params={"limit": 1})
            return
        except ApiError as error:
            delay = retry_delay(error)
            if delay is None or error.status == HTTPStatus.UNAUTHORIZED or not tries_left:
                raise
            await asyncio.sleep(delay)


async def _check_access(api: Api) -> None:
    """Fail at once, in one line, for what no retry would mend."""
    for kind in KINDS:
        try:
            await _probe(api, kind.path())
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            raise BerthError(
                f"the cluster has no CRD {kind.crd_name}; install them with: kubectl apply -f crds/"
            ) from None
    for path in (PODS, NODES, CRDS, *(source.path for source in SOURCES)):
        await _probe(api, path)


async def _first_of(*tasks: asyncio.Task[Any]) -> None:
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in done:
        task.result()


class _Operator:
    def __init__(self, api: Api, options: Options, lease: Lease) -> None:
        self._api = api
        self._lease = lease
        self._options = options
        self._wanted = asyncio.Event()
        self._admitting = threading.Event()
        self._loading = Loading(self._wanted.set)
        self._scheduler = scheduler = Scheduler(options.rules, evict=options.evict)
        self._binder = Binder(api, scheduler, bound=self._bound, refused=self._refused)
        self._events = Events(api, self._binder.quiet)
        self._conditions = PodConditions(api, self._events, self._binder.quiet)
        self._handlers = kind_handlers(scheduler)
        self._kinds = OwnKinds(api, self._handlers, self._loading, self._binder.quiet)
        self._binder.events = self._events
        self._wiring = Wiring(api, scheduler, self._events, self._loading, self._binder.quiet)
        self._jobs = Jobs(self._wiring, self._kinds, options.scheduler_names, admitting=bool(options.webhook))
        self._waivers = Waivers(api)
        self._moves = MoveRecord(self._wiring, lease)
        self._evictor = Evictor(
            api,
            self._events,
            self._jobs.suspensions,
            self._waivers,
            record=self._record,
            wanted=lambda pod: pod.uid in scheduler.evictions,
            refused=self._eviction_refused,
        )
        self._metrics = Metrics(scheduler, self._loading)
        self._metrics.leading = False
        self._stopping = False

    async def run(self, stop: asyncio.Event, release: Callable[[], Awaitable[None]]) -> None:
        keeping = asyncio.create_task(self._keep_lease())
        tasks = [keeping, *map(asyncio.create_task, (*self._servers(), stop.wait()))]
        waiting = asyncio.create_task(self._stand_by())
        try:
            await _first_of(*tasks, waiting)
            if not stop.is_set():
                # Every list begins only now, so it holds all that the last leader wrote.
                self._metrics.leading = True
                self._moves.restore()
                deciding = asyncio.create_task(self._schedule())
                tasks += [deciding, *map(asyncio.create_task, self._services())]
                await _first_of(*tasks)
                # Gangs whose binds are under way are finished first, if that is quick.
                self._stopping = True
                deciding.cancel()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._binder.drain(), _DRAIN_SECONDS)
        finally:
            self._stopping = True
            try:
                await self._step_down(keeping, release)
            finally:
                for task in (*tasks, waiting):
                    task.cancel()
                await asyncio.gather(*tasks, waiting, return_exceptions=True)

    async def _keep_lease(self) -> None:
        # A replica that can't serve admission doesn't schedule, so it must leave the Lease to one that can.
        while not self._admitting.is_set():  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        renewed = partial(asyncio.get_running_loop().call_soon_threadsafe, self._renewed)
        await on_own_loop("lease", partial(self._lease.keep, self._options.target, renewed))

    def _renewed(self) -> None:
        self._metrics.took_over_from = self._lease.taken_over_from
        self._metrics.renewed_at = self._lease.renew_time
        self._wanted.set()

    async def _stand_by(self) -> None:
        announced = False
        while not self._lease.acquired.is_set():
            if not announced and self._lease.in_sight and self._admitting.is_set():
                log.info("Berth is standing by; the leader is %s", self._lease.holder)
                announced = True
            await self._rest(0.1)

    async def _step_down(self, keeping: asyncio.Task[None], release: Callable[[], Awaitable[None]]) -> None:
        self._lease.close()
        until = time.monotonic() + _SETTLE_SECONDS
        while self._api.writes_in_flight and time.monotonic() < until:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        keeping.cancel()
        await asyncio.gather(keeping, return_exceptions=True)
        if self._api.writes_in_flight:
            log.warning("Leaving the Lease to lapse, since writes are still unanswered")
        else:
            await release()

    def _why_unready(self) -> str:
        if self._stopping:
            return "stopping"
        if not self._admitting.is_set():
            return "admission is not served yet"
        if not self._lease.acquired.is_set():
            return "" if self._lease.in_sight else "cannot read or take the Lease"
        if self._loading.missing:
            return f"loading {', '.join(sorted(self._loading.missing))}"
        return "" if self._lease.held else "cannot renew the Lease"

    def _servers(self) -> list[Coroutine[Any, Any, Any]]:
        """What every replica runs."""
        options = self._options
        servers: list[Coroutine[Any, Any, Any]] = []
        if options.metrics_port:
            servers.append(self._metrics.serve(options.metrics_host, options.metrics_port, self._why_unready))
        if options.webhook:
            serve = partial(
                serve_admission, options.target, options.webhook, options.scheduler_names, self._admitting
            )
            servers.append(on_own_loop("admission", serve))
        else:
            self._admitting.set()
        return servers

    def _services(self) -> list[Coroutine[Any, Any, Any]]:
        """What the leader runs."""
        options = self._options
        loop = asyncio.get_running_loop()

        def deliver(*event: Any) -> None:
            loop.call_soon_threadsafe(self._kinds.deliver, *event)

        feeds = Feeds(self._scheduler, self._conditions, self._events, options.scheduler_names)
        feeds.replicas = self._jobs.follow_replicas(feeds.tell)
        claims = self._binder.claims
        rollback, rivals = Rollback(self._wiring, claims), RivalReports(self._wiring)
        self._metrics.reporters.append(rivals.families)
        feeds.pod_observers += (self._jobs.see_pod, claims.see_pod, rollback.see_pod)
        lost = LostNodes(self._wiring, self._waivers, options.scheduler_names, self._jobs.suspensions.job_of)
        feeds.raw_pod_observers += (self._waivers.see, lost.see_pod)
        feeds.node_observers.append(lost.see_node)
        dialects = Dialects(self._wiring, self._kinds, feeds.declarations, options.scheduler_names)
        spreads = any(each.for_replicas and each.weight for each in self._scheduler.finder.rules.scores)
        signals = AutoscalerSignals(self._wiring, options.autoscaling) if options.autoscaling else None
        if signals:
            self._scheduler.prospects.nodes_may_come = True
            feeds.node_observers.append(signals.see_node)
        return [
            *(signals.services() if signals else ()),
            *dialects.services(),
            *(service for handler in self._handlers for service in handler.services(self._wiring)),
            *self._jobs.services(),
            *feeds.watches(self._api, self._loading),
            *(follow_scales(self._wiring) if spreads else ()),
            Watches(self._wiring, claims).run(),
            rollback.run(),
            rivals.run(),
            on_own_loop("kopf", partial(run_kopf, options.target, deliver, self._kinds.known)),
            self._kinds.keep_listed(),
            self._kinds.express.run(),
            self._binder.run(),
            self._evictor.run(),
            self._waivers.outbox.run(),
            lost.outbox.run(),
            self._moves.outbox.run(),
            *(writer.outbox.run() for writer in (self._conditions, self._events, self._kinds)),
        ]

    async def _schedule(self) -> NoReturn:
        while self._loading.missing or not self._admitting.is_set():
            await self._rest(0.05)
        # What was loaded stays for long, and the collector would only walk it again and again.
        gc.freeze()
        log.info(
            "Berth is scheduling, on %d nodes of %s",
            len(self._scheduler.cluster.nodes.rows()),
            self._api.server,
        )
        while True:
            if self._loading.missing or not self._lease.held:
                await self._rest(None)
            elif self._binder.backlog >= _QUEUED_BINDS or self._evictor.is_racing:
                await asyncio.sleep(_SLICE_SECONDS)
            elif self._decide_for_a_while():
                await asyncio.sleep(0)
            else:
                due = self._scheduler.next_due()
                await self._rest(None if due is None else max(0, due - time.time()))

    async def _rest(self, seconds: float | None) -> None:
        self._wanted.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._wanted.wait()

    def _decide_for_a_while(self) -> bool:
        """Whether there is more to decide."""
        until = time.monotonic() + _SLICE_SECONDS
        while (decisions := self._step()) is not None:
            for decision in decisions:
                with contained("act on", type(decision).__name__):
                    self._act(decision)
            if time.monotonic() > until or self._evictor.is_racing:
                break
        while self._scheduler.changed:
            self._kinds.publish_later(*self._scheduler.changed.pop())
        self._moves.store_later()
        return decisions is not None

    def _step(self) -> Sequence[Decision] | None:
        return () if self._jobs.catch_up() else self._scheduler.step(time.time())

    def _act(self, decision: Decision) -> None:
        with contained("count", type(decision).__name__):
            self._metrics.observe(decision)
        match decision:
            case Bind(pods):
                for pod in pods:
                    self._conditions.cancel(pod.uid)
                self._binder.bind(pods)
            case Wait():
                self._conditions.explain(decision)
            case Evict():
                self._evictor.evict(decision)
            case Release(key) | Requeue(key):
                # A job follows the verdict in its PodGroup's status.
                self._kinds.publish_later(Group, key, urgent=True)
            case Warn(reason, message, pods, key):
                job = self._jobs.suspensions.job_of(key)
                for subject in [job] if job else map(Subject.of, pods):
                    self._events.post(subject, reason, message, warning=True, once=message)
            case WarnIdle(pod, since, message):
                stored = partial(self._warned, decision)
                self._events.post(
                    Subject.of(pod), names.GPU_IDLE, message, warning=True, once=str(since), stored=stored
                )
            case Fault(error):
                log.error("A rule failed; its pods wait and the rest go on", exc_info=error)

    async def _record(self, evict: Evict) -> None:
        await self._conditions.store_nominations()
        if evict.move:
            await self._moves.store()
            if evict.beneficiary in self._scheduler.queues.tickets:
                await self._kinds.publish(Group, evict.beneficiary)
        for subject in self._scheduler.evictions.subjects(evict.victims[0]):
            await self._kinds.publish(*subject)

    def _warned(self, warning: WarnIdle) -> None:
        self._scheduler.idleness.warned(warning, time.time())
        self._wanted.set()

    def _eviction_refused(self, evict: Evict) -> None:
        for decision in self._scheduler.eviction_refused(evict.victims, time.time()):
            self._act(decision)
        self._wanted.set()

    def _bound(self, pod: Pod) -> None:
        self._metrics.binds.labels("bound").inc()
        self._metrics.observe_bound(pod)
        cards = pod.allocation.card_indexes() if pod.allocation else []
        where = f", GPU {', '.join(map(str, cards))}" if cards else ""
        claims = pod.allocation.claims if pod.allocation else ()
        if devices := dict.fromkeys("/".join(each.id) for claim in claims for each in claim.devices):
            where += f", device{'s' * (len(devices) > 1)} {', '.join(devices)}"
        self._events.post(Subject.of(pod), "Scheduled", f"Assigned {pod.key} to {pod.node}{where}")

    def _refused(self, pod: Pod, message: str) -> None:
        self._metrics.binds.labels("refused").inc()
        self._scheduler.bind_refused(pod.uid, message, time.time())
        self._wanted.set()
