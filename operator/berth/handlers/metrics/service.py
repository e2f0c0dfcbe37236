"""/metrics, /healthz and /readyz."""

import asyncio
import time
from collections.abc import Callable, Iterator
from functools import partial

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from berth.cluster.containment import contained
from berth.cluster.mirror import Loading
from berth.handlers.http import listening
from berth.handlers.metrics.activity import Activity
from berth.handlers.metrics.cards import card_families
from berth.handlers.metrics.demand import queue_families, quota_families, waiting_families
from berth.handlers.metrics.health import health_families
from berth.handlers.metrics.idle import idle_families
from berth.handlers.metrics.meter import Holdings, Meter
from berth.handlers.metrics.moves import move_families
from berth.handlers.metrics.series import Family, Snapshot
from berth.handlers.threads import on_own_loop
from berth.placement.decisions import Decision
from berth.placement.model import Pod
from berth.placement.scheduler import Scheduler

_TICK_SECONDS = 0.5
_STUCK_SECONDS = 60.0
_PODS_PER_SLICE = 250


class Metrics:
    def __init__(self, scheduler: Scheduler, loading: Loading) -> None:
        self._scheduler = scheduler
        self._loading = loading
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._activity = Activity(scheduler, self._registry)
        self._holdings = Holdings(scheduler)
        self._meter = Meter(scheduler.cluster, self._holdings)
        self._why_unready: Callable[[], str] = self._still_loading
        self._started = time.time()
        self.binds = self._activity.binds
        # Only the leader describes the cluster, so that a sum over replicas counts nothing twice.
        self.leading = True
        # The Lease's renewTime as this replica found it, and as it last wrote it.
        self.took_over_from = 0.0
        self.renewed_at = 0.0
        # What the leader's services have found.
        self.reporters: list[Callable[[], Iterator[Family]]] = []

    def observe(self, decision: Decision) -> None:
        """Call with each decision that is acted on."""
        self._activity.decided(decision, time.time())

    def observe_bound(self, pod: Pod) -> None:
        """Call when the API server has accepted a pod's Binding."""
        self._activity.bound(pod, time.time())

    async def serve(self, host: str, port: int, ready: Callable[[], str] | None = None) -> None:
        """`ready` says why the replica is not ready, or returns nothing."""
        self._why_unready = ready or self._still_loading
        self._loop, self._ticked = asyncio.get_running_loop(), time.monotonic()
        # The probes are answered even while this loop is busy.
        listening_apart = asyncio.create_task(on_own_loop("probes", partial(self._listen, host, port)))
        try:
            while not listening_apart.done():
                with contained("update", "the metrics"):
                    await self.tick()
                self._ticked = time.monotonic()
                await asyncio.wait([listening_apart], timeout=_TICK_SECONDS)
            listening_apart.result()
        finally:
            listening_apart.cancel()
            await asyncio.gather(listening_apart, return_exceptions=True)

    async def _listen(self, host: str, port: int) -> None:
        app = web.Application()
        app.add_routes(
            [
                web.get("/metrics", self._scrape),
                web.get("/healthz", self._alive),
                web.get("/readyz", self._ready),
            ]
        )
        async with listening(app, host, port, "--metrics-port"):
            await asyncio.Event().wait()

    async def tick(self) -> None:
        while self._holdings.catch_up(_PODS_PER_SLICE):
            self._ticked = time.monotonic()
            await asyncio.sleep(0)
        if not self._loading.missing:
            # Read first, since the Lease's thread writes it last.
            renewed_at = self.renewed_at
            self._meter.count(self.took_over_from, renewed_at)
            if self.leading:
                self._activity.note_releases(max(self._started, self.took_over_from))

    async def render(self) -> bytes:
        """The scheduler gets a turn after each metric, and goes on while the text is written."""
        families = []
        for family in self._families():
            families.append(family)
            await asyncio.sleep(0)
        snapshot = Snapshot(families)
        return await asyncio.to_thread(lambda: generate_latest(self._registry) + generate_latest(snapshot))

    def _families(self) -> Iterator[Family]:
        yield Family("berth_leader", "1 on the replica that schedules.", (), {(): self.leading})
        yield Family("berth_ready", "1 while /readyz answers 200.", (), {(): not self._why_unready()})
        yield from self._meter.families()
        if self.leading and not self._loading.missing:
            scheduler = self._scheduler
            for subject, families in (
                ("waiting pods", waiting_families(scheduler)),
                ("cards", card_families(scheduler.cluster.nodes)),
                ("health", health_families(scheduler)),
                ("idle pods", idle_families(scheduler, time.time())),
                ("moves", move_families(scheduler)),
                ("quotas", quota_families(scheduler.cluster)),
                ("queues", queue_families(scheduler, time.time())),
                *(("a service", report()) for report in self.reporters),
            ):
                with contained("gather the metrics of", subject):
                    # All at once: the nodes may change between two yields.
                    yield from list(families)
            tiers = dict(self._holdings.tier_pods)
            yield Family("berth_tier_pods", "Bound pods in each tier.", ("namespace", "tier"), tiers)

    async def _scrape(self, request: web.Request) -> web.Response:
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        body = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self.render(), self._loop))
        return web.Response(body=body, headers=headers)

    async def _alive(self, request: web.Request) -> web.Response:
        if (silent := time.monotonic() - self._ticked) > _STUCK_SECONDS:
            return web.Response(status=503, text=f"the event loop has not run for {silent:.0f} s\n")
        return web.Response(text="ok\n")

    async def _ready(self, request: web.Request) -> web.Response:
        if cause := self._why_unready():
            return web.Response(status=503, text=f"{cause}\n")
        return web.Response(text="ok\n")

    def _still_loading(self) -> str:
        return f"loading {', '.join(sorted(self._loading.missing))}" if self._loading.missing else ""
