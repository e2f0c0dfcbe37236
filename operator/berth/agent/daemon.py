"""The agent's loops: serving the node, pinning, watching the hardware and measuring use."""

import asyncio
import logging
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec import structs

from berth.agent import usage
from berth.agent.activity import IdlePods, read_activity
from berth.agent.allocator import Allocator, Isolation
from berth.agent.delivery import Delivery, install_library
from berth.agent.faults import Faults
from berth.agent.hardware import Hardware
from berth.agent.kubelet import Kubelet, KubeletUnreachable
from berth.agent.ledger import Ledger
from berth.agent.loops import SHORTEST_PAUSE, repeat, until
from berth.agent.mps import Mps, MpsFolder
from berth.agent.pinning import Pinner
from berth.agent.plugin import DevicePlugin, card_devices, find_rival, slot_devices
from berth.agent.pods import LocalPods
from berth.agent.probes import serving_probes
from berth.agent.publisher import OwnNode, publish, published, read_node
from berth.agent.routes import NoRoute, Route, Router, Routing
from berth.agent.state_files import sole_agent
from berth.api import names
from berth.api.inventory import CacheGroup, Inventory
from berth.cluster.client import Api, Target, connect
from berth.cluster.events import Events, Subject
from berth.cluster.mirror import Loading, Mirror
from berth.cluster.objects import PodObject
from berth.cluster.outbox import never_busy
from berth.cluster.watch import list_and_watch
from berth.errors import BerthError
from berth.placement.model import Node, key_of
from berth.placement.state.node_types import UNKNOWN_TYPE, type_of

READY_LINE = "The agent is serving"
_TICK_SECONDS = 1.0
# A stop waits to see its notice on the Node, for binds that were under way, and for the pods that are bound.
# Together they are within a pod's usual 30 s of grace.
_ANNOUNCE_SECONDS, _BIND_SECONDS, _ADMIT_SECONDS = 5.0, 2.0, 15.0
_USUAL_SECONDS = 30.0
_STARTING = "the agent is starting"
_REGISTERING = "the agent has not registered with the kubelet"
_STOPPING = "the agent is stopping"

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Options:
    target: Target
    node: str
    scheduler_names: tuple[str, ...]
    opt_in_label: str | None
    kubelet_dir: Path
    runtime_socket: Path
    state_dir: Path
    sysfs: Path
    proc: Path
    reserved_cpus: frozenset[int]
    guard_library: Path | None
    claims_may_opt_out: bool
    routing: Routing
    sample_seconds: float
    idle_seconds: float
    metrics_host: str
    metrics_port: int


async def run_agent(options: Options, stop: asyncio.Event) -> None:
    with sole_agent(options.state_dir):
        async with connect(options.target) as api:
            agent = _Agent(api, options)
            checks = {"/readyz": lambda: agent.problem, "/healthz": agent.hardware.reason_to_restart}
            async with serving_probes(agent.metrics, checks, options.metrics_host, options.metrics_port):
                await agent.run(stop)


class _Agent:
    def __init__(self, api: Api, options: Options) -> None:
        self.metrics = usage.Metrics()
        # Why it doesn't serve. Empty while it does.
        self.problem = _STARTING
        self._api = api
        self._options = options
        self._wake = asyncio.Event()
        self._loading = Loading(self._wake.set)
        self._events = Events(api, never_busy())
        self._kubelet = Kubelet(options.kubelet_dir)
        self._faults = Faults(options.state_dir / "faults.json")
        self.hardware = Hardware(
            options.sysfs, options.routing.host_root, options.reserved_cpus, self._faults
        )
        self._router = Router(options.routing, options.runtime_socket)
        self._pods = LocalPods(api, options.node, options.scheduler_names)
        self._ledger = Ledger(options.state_dir / "pods")
        self._isolation = Isolation(claims_may_opt_out=options.claims_may_opt_out)
        library = options.guard_library and install_library(options.guard_library, options.state_dir)
        self._mps = Mps(MpsFolder.within(options.state_dir))
        self._delivery = Delivery(self._ledger, library, Route(), self._mps)
        self._allocator = Allocator(
            api=api,
            kubelet=self._kubelet,
            gpus=self.hardware,
            pods=self._pods,
            delivery=self._delivery,
            isolation=self._isolation,
            events=self._events,
            on_change=self._wake.set,
        )
        self._whole = DevicePlugin(names.GPU, self._kubelet, self._allocator, self._wake.set)
        self._slots = DevicePlugin(names.GPU_SHARE, self._kubelet, self._allocator, self._wake.set)
        self._pinner = Pinner(options.runtime_socket, self._events)
        self._overuse = usage.Overuse()
        self._idle = IdlePods(options.idle_seconds)
        self._node: OwnNode | None = None
        self._node_changed = asyncio.Event()
        # The node is this agent's, whether or not it can hand out cards now.
        self._managing = False
        self._stopping = False
        self._problem_since = time.monotonic()
        self._offered_cpus: tuple[CacheGroup, ...] = ()
        self._notices: dict[str, str] = {}

    async def run(self, stop: asyncio.Event) -> None:
        name = self._options.node
        nodes = Mirror[OwnNode]("the node", self._loading, lambda node: node.metadata.name, self._set_node)
        pods = Mirror[PodObject](
            "pods",
            self._loading,
            lambda pod: key_of(pod.metadata.namespace, pod.metadata.name),
            self._pods.apply,
        )
        work = (
            self._wind_down(stop),
            self.hardware.outdated.wait(),
            list_and_watch(
                self._api, "/api/v1/nodes", OwnNode, nodes, params={"fieldSelector": f"metadata.name={name}"}
            ),
            list_and_watch(
                self._api, "/api/v1/pods", PodObject, pods, params={"fieldSelector": f"spec.nodeName={name}"}
            ),
            self._events.outbox.run(),
            repeat(self._serve, _TICK_SECONDS, self._wake),
            # A restarted kubelet fails a running pod whose init container had cards, unless the plugin
            # is back before it looks at that pod, about a second later.
            repeat(self._whole.keep_registered, SHORTEST_PAUSE),
            repeat(self._slots.keep_registered, SHORTEST_PAUSE),
            repeat(self._pin, _TICK_SECONDS / 2),
            repeat(self._watch_hardware, _TICK_SECONDS, self._node_changed),
            repeat(self._list_faults, _TICK_SECONDS / 2),
            repeat(self._measure, self._options.sample_seconds),
        )
        tasks = [asyncio.create_task(each) for each in work]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._stop_plugins()
        if self.hardware.outdated.is_set():
            raise BerthError("the driver has changed, and the agent must be started again to load it")
        await self._leave()

    def _set_node(self, _: str, node: OwnNode | None) -> None:
        before, self._node = self._node, node
        if node is not None:
            self.hardware.follow(node)
            if before is None or before.metadata.labels != node.metadata.labels:
                self._node_changed.set()

    async def _wind_down(self, stop: asyncio.Event) -> None:
        """The kubelet fails a pod that finds no plugin, so binds end first, and bound pods are answered."""
        await stop.wait()
        self._stopping = True
        self._wake.set()
        if self._whole.registered:
            await until(lambda: not self._invites_pods(), _ANNOUNCE_SECONDS)
            await asyncio.sleep(_BIND_SECONDS)
            await until(lambda: not self._whole.registered or not self._pods.arriving(), _ADMIT_SECONDS)

    def _invites_pods(self) -> bool:
        inventory = self._node and published(self._node)
        return bool(inventory and inventory.gpus and not inventory.not_serving)

    async def _serve(self) -> None:
        node = self._node
        # Once it has begun, it serves a kubelet that restarts even while the API server is away.
        if self._loading.missing and not self._managing:
            return
        if node is None:
            raise BerthError(f"waiting for node {self._options.node} to exist")
        if not self._opted_in(node):
            await self._stand_aside(node, f"the node lacks the label {self._options.opt_in_label}=true")
            return
        if not self.hardware.looked:
            return
        try:
            allocatable = await self._kubelet.allocatable()
        except KubeletUnreachable as error:
            await self._lose_kubelet(node, str(error))
            return
        cards = (*self.hardware.listed, *published(node).gpus)
        if rival := find_rival(self._kubelet.plugin_dir, allocatable.devices, cards, serving=self._managing):
            await self._stand_aside(
                node, f"{rival} serves this node's cards; the agent waits until it has gone"
            )
            return
        self._isolation.on_node = node.metadata.labels.get(names.GPU_ISOLATION, "").lower() != "false"
        self._mps.wanted = node.metadata.labels.get(names.MPS) == "true"
        self._offer_cpus(node, allocatable.pins_cpus)
        obstacle = self.hardware.problem or await self._choose_route(node)
        problem = obstacle or self._unreadiness()
        try:
            if not self._loading.missing:
                await self._allocator.reconcile()
                # The scheduler must learn which cards are held before it sees any to give out.
                await self._publish(node, problem)
                self._managing = True
        except BerthError as error:
            if self.problem:
                problem = problem or f"the node can't be brought up to date: {error}"
            raise
        finally:
            self._report(node, problem)
            if self._managing:
                await self._serve_cards(node, usable=not obstacle)

    async def _choose_route(self, node: OwnNode) -> str:
        """Returns why there is none."""
        if not card_devices(self.hardware.cards):
            return ""
        try:
            route = self._delivery.route = await self._router.route(self.hardware.driver)
        except NoRoute as error:
            return f"cards can't reach containers: {error}"
        self._notice(node, "DeliveryInDoubt", route.doubt)
        return ""

    def _unreadiness(self) -> str:
        if not card_devices(self.hardware.cards):
            return ""
        if self._stopping:
            return _STOPPING
        return "" if self._whole.registered and self._slots.registered else _REGISTERING

    async def _lose_kubelet(self, node: OwnNode, why: str) -> None:
        self._report(node, why)
        if self._invites_pods() and not self._loading.missing:
            inventory = structs.replace(published(node), not_serving=why)
            await publish(self._api, node, inventory, self.hardware.fpga, keep_capacity=True)

    def _report(self, node: OwnNode, problem: str) -> None:
        if self.problem and not problem:
            log.info("%s node %s, with %d cards", READY_LINE, node.metadata.name, len(self.hardware.cards))
        if problem != self.problem:
            self._problem_since = time.monotonic()
        self.problem, self.metrics.serving = problem, not problem
        self.metrics.cards = self.hardware.listed
        # Every start and stop passes through these.
        usual = (
            problem in (_REGISTERING, _STOPPING) and time.monotonic() < self._problem_since + _USUAL_SECONDS
        )
        self._notice(node, "AgentNotServing", "" if usual or not problem else f"Not serving: {problem}")

    async def _serve_cards(self, node: OwnNode, *, usable: bool) -> None:
        """Unusable cards are offered as unhealthy, since a container that restarts needs the plugin."""
        cards = self.hardware.cards
        for card in cards:
            out = f"Card {card.index} ({card.uuid}) gets no work: {card.fault}"
            self._notice(node, "GPUUnhealthy", "" if card.healthy else out, card.uuid)
        for index, doubt in self.hardware.doubts.items():
            self._notice(node, "GPUInDoubt", f"Card {index} {doubt}", str(index))
        shares = self._options.guard_library is not None or not self._isolation.on_node
        if card_devices(cards):
            advice = f"give the agent --guard-library, or label the node {names.GPU_ISOLATION}=false"
            self._notice(node, "SharesNotServed", "" if shares else f"No GPU shares are served: {advice}")
        await self._whole.offer(card_devices(cards, usable=usable))
        await self._slots.offer(slot_devices(cards, usable=usable and shares))

    def _offer_cpus(self, node: OwnNode, kubelet_pins: bool) -> None:
        problem = ""
        if kubelet_pins:
            problem = "the kubelet's static CPU policy would undo it"
        elif not self._options.runtime_socket.is_socket():
            problem = f"there is no container runtime at {self._options.runtime_socket}"
        self._notice(node, "CPUsNotServed", problem and f"No cores are offered for pinning: {problem}")
        self._offered_cpus = () if problem else self.hardware.cpus

    async def _publish(self, node: OwnNode, problem: str) -> None:
        hardware, held = self.hardware, self._allocator.held_by()
        inventory = Inventory(
            version=1,
            gpus=tuple(structs.replace(card, held_by=held.get(card.uuid)) for card in hardware.listed),
            links=hardware.links,
            cpus=self._offered_cpus,
            not_serving=problem or None,
            delivery=self._delivery.route.name if hardware.cards and not problem else None,
            mps=self._mps_runs(node),
            idle=None if problem else self._idle.report,
        )
        # A blind agent doesn't know the drivers' reserve, which the capacity includes.
        blind = bool(hardware.listed) and not hardware.cards
        await publish(self._api, node, inventory, hardware.fpga, hardware.reserved_mib, keep_capacity=blind)

    def _mps_runs(self, node: OwnNode) -> bool:
        problem = self._mps.problem() if self._mps.wanted else ""
        news = problem and not self.hardware.paused
        self._notice(node, "MPSNotRunning", f"Compute shares are not enforced: {problem}" if news else "")
        return self._mps.wanted and not problem

    def _opted_in(self, node: OwnNode) -> bool:
        label = self._options.opt_in_label
        return label is None or node.metadata.labels.get(label) == "true"

    async def _stand_aside(self, node: OwnNode, why: str) -> None:
        """The inventory goes too, or the scheduler would choose cards that nobody delivers."""
        await self._stop_plugins()
        self._managing = False
        try:
            await publish(self._api, node, None, None)
        finally:
            self._report(node, why)

    async def _stop_plugins(self) -> None:
        await self._whole.offer({})
        await self._slots.offer({})

    async def _leave(self) -> None:
        """A DaemonSet ends the agent when the label goes, and that signal may outrun the watch."""
        if self._options.opt_in_label is not None:
            node = await read_node(self._api, self._options.node)
            if not self._opted_in(node):
                await publish(self._api, node, None, None)

    def _notice(self, node: OwnNode, reason: str, message: str, about: str = "") -> None:
        """Says each new message once. An empty one means that the trouble is over."""
        if message and self._notices.get(reason + about) != message:
            log.warning("%s", message)
            subject = Subject("Node", "", node.metadata.name, node.metadata.uid)
            self._events.post(subject, reason, message, warning=True)
        self._notices[reason + about] = message

    async def _pin(self) -> None:
        if self._managing:
            await self._pinner.reconcile(self._pods.by_key.values(), self._offered_cpus)

    async def _watch_hardware(self) -> None:
        before = self.hardware.looked, self.hardware.problem, self.hardware.listed
        await self.hardware.check()
        if self.hardware.looked:
            self._mps.pause(paused=self.hardware.paused)
        if before != (self.hardware.looked, self.hardware.problem, self.hardware.listed):
            self._wake.set()

    async def _list_faults(self) -> None:
        if self._node is not None and self._managing:
            await self._faults.reconcile(self._api, self._node)

    async def _measure(self) -> None:
        if not self._managing:
            self.metrics.uses = ()
            return
        processes = await self.hardware.processes()
        pods, cards = self._pods.by_key.values(), self.hardware.listed
        self.metrics.uses = usage.measure(pods, cards, self._ledger, processes, self._options.proc)
        for pod, reason, message in self._overuse.news(self.metrics.uses, time.monotonic()):
            self._events.post(pod, reason, message, warning=True)
        self._note_activity()

    def _note_activity(self) -> None:
        granted = (
            (each.pod, record)
            for each in self._pods.by_key.values()
            if (record := self._ledger.get(each.pod.uid))
        )
        pod_of = partial(usage.pod_of_process, self._options.proc)
        readings = read_activity(granted, self.hardware.listed, self.hardware.activity, pod_of)
        labels = self._node.metadata.labels if self._node else {}
        capacity_type = type_of(Node(name=self._options.node, allocatable={}, labels=labels)) or UNKNOWN_TYPE
        self.metrics.meter.note(readings, capacity_type, time.monotonic())
        self._idle.note(readings, time.monotonic(), time.time())
