"""The GPU nodes: their runtime, other device plugins, the agents and the cards."""

import re
from collections import defaultdict
from collections.abc import Iterator

import msgspec

from berth.api import disabled_gpus, names
from berth.cluster import dra_access
from berth.cluster.dra import DraObject
from berth.cluster.objects import seconds
from berth.cluster.raw import UNFINISHED, Json, daemon_node, dig, is_true, key_in, labels_of, name_of
from berth.cluster.sources import DRA_SOURCES
from berth.doctor.findings import (
    NO_AGENT,
    NOT_INSTALLED,
    Finding,
    Findings,
    by_node,
    failed,
    skipped,
    warning,
)
from berth.doctor.replicas import why_unready
from berth.doctor.setup import Agent
from berth.doctor.survey import AGENT, APP, Survey, as_node
from berth.doctor.versions import minor_version
from berth.placement.model import Node
from berth.placement.model.dra import DeviceSlice
from berth.placement.scheduler import Scheduler

_GPU_PLUGINS = re.compile(r"nvidia(-gpu|/k8s)?-device-plugin|\bhami\b|gpushare|vgpu|gpu-manager")
# Of NVIDIA's GPU Operator and feature discovery, and of GKE.
_SIGNS_OF_GPUS = ("nvidia.com/gpu.present", "nvidia.com/gpu.product", "cloud.google.com/gke-accelerator")
_FIRST_WITH_CDI = (1, 7)


async def runtime(survey: Survey) -> Findings:
    agent = (await survey.setup()).agent
    if not agent.enabled:
        yield NO_AGENT
        return
    classes = {
        name_of(each): each["handler"] for each in await survey.listed("/apis/node.k8s.io/v1/runtimeclasses")
    }
    nodes = await survey.opted_in()
    named = agent.runtime_class_name
    if named and named not in classes:
        present = ", ".join(classes) or "none does"
        advice = f"Create it, or set agent.runtimeClassName to one that exists ({present})"
        yield failed(
            "NoRuntimeClass", f"there is no RuntimeClass {named}, so the agent's pods are refused", advice
        )
    nvidia = sorted(name for name, handler in classes.items() if handler.startswith("nvidia"))
    if nvidia and not (named or agent.driver_dir or any(as_node(each).cards for each in nodes.values())):
        message = f"the cluster has the RuntimeClass {nvidia[0]}, and the agent doesn't ask for it"
        advice = f"Unless NVIDIA's runtime is the nodes' default, set agent.runtimeClassName: {nvidia[0]}"
        yield warning("RuntimeClassUnused", message, advice)
    for finding in by_node({name: list(_runtime_faults(node, agent)) for name, node in nodes.items()}):
        yield finding
    # An agent says it once, so those from before its pod are stale.
    started = {
        daemon_node(pod): seconds(pod["metadata"]["creationTimestamp"]) for pod in await survey.pods(AGENT)
    }
    doubts = defaultdict(list)
    for event in await survey.listed(
        "/api/v1/namespaces/default/events", fieldSelector="reason=DeliveryInDoubt"
    ):
        name = event["involvedObject"]["name"]
        if name in nodes and seconds(event.get("lastTimestamp")) >= started.get(name, 0):
            advice = "Make NVIDIA's runtime the default, give GPU pods its RuntimeClass, or turn on CDI"
            doubts[name].append(warning("DeliveryInDoubt", f"the agent says: {event['message']}", advice))
    for finding in by_node(doubts):
        yield finding


def _runtime_faults(node: Json, agent: Agent) -> Iterator[Finding]:
    stated = dig(node, "status", "nodeInfo", "containerRuntimeVersion", default="")
    containerd = stated.startswith("containerd:")
    if agent.cdi_kind and containerd and (minor_version(stated) or _FIRST_WITH_CDI) < _FIRST_WITH_CDI:
        advice = "Upgrade containerd to 1.7 or later, or clear agent.cdiKind"
        yield failed("NoCDI", f"agent.cdiKind is set, and {stated} ignores CDI devices", advice)
    if stated and not containerd and "containerd" in agent.runtime_socket:
        message = f"it runs {stated}, and the agent looks for {agent.runtime_socket}"
        yield failed("WrongRuntimeSocket", message, "Set agent.runtimeSocket to that runtime's socket")


async def rivals(survey: Survey) -> Findings:
    if not (await survey.setup()).agent.enabled:
        yield NO_AGENT
        return
    if not (nodes := await survey.opted_in()):
        yield await _none_opted_in(survey)
        return
    found = defaultdict(list)
    for pod in await survey.listed("/api/v1/pods", fieldSelector=UNFINISHED):
        if (name := dig(pod, "spec", "nodeName")) in nodes and _is_gpu_plugin(pod):
            owner = next(iter(dig(pod, "metadata", "ownerReferences", default=())), {"kind": ""})
            owned = owner["kind"] == "DaemonSet"
            rival = (
                f"DaemonSet {pod['metadata']['namespace']}/{owner['name']}" if owned else f"pod {key_in(pod)}"
            )
            advice = "Keep it off the agent's nodes, as by a node affinity"
            if (label := "nvidia.com/gpu.deploy.device-plugin") in pod["spec"].get("nodeSelector", {}):
                advice = f"Run kubectl label node NODE {label}=false --overwrite"
            message = f"{rival} is another GPU device plugin, and the agent won't serve beside it"
            found[name].append(failed("RivalPlugin", message, advice))
    for finding in by_node(found):
        yield finding


def _is_gpu_plugin(pod: Json) -> bool:
    paths = (dig(each, "hostPath", "path", default="") for each in pod["spec"].get("volumes", ()))
    words = " ".join((name_of(pod), *(each["image"] for each in pod["spec"]["containers"])))
    plugin = any(path.rstrip("/").endswith("/device-plugins") for path in paths)
    return plugin and labels_of(pod).get(APP) != AGENT and bool(_GPU_PLUGINS.search(words))


async def _none_opted_in(survey: Survey) -> Finding:
    return skipped(f"no node has the label {(await survey.setup()).agent.opt_in_label}=true")


async def agents(survey: Survey) -> Findings:
    if not await survey.daemon_set():
        yield NO_AGENT if await survey.deployment() else NOT_INSTALLED
        return
    opted_in = await survey.opted_in()
    pods = {daemon_node(pod): pod for pod in await survey.pods(AGENT)}
    refusal = await survey.refusal_of_pods("DaemonSet", AGENT) if opted_in.keys() - pods.keys() else ""
    label, found = (await survey.setup()).agent.opt_in_label, {}
    for node in await survey.nodes():
        if (name := name_of(node)) in opted_in:
            fault = _agent_fault(node, pods.get(name), f"kubectl -n {survey.namespace}", refusal)
            found[name] = [fault] if fault else []
        elif dig(node, "metadata", "annotations", names.INVENTORY):
            message = (
                "it has an inventory but has not opted in, so Berth chooses cards that no agent hands out"
            )
            advice = f"Label it {label}=true, or run kubectl annotate node NODE {names.INVENTORY}-"
            found[name] = [failed("StaleInventory", message, advice)]
    for finding in by_node(found):
        yield finding
    if not found:
        yield await _none_opted_in(survey)


def _agent_fault(raw: Json, pod: Json | None, kubectl: str, refusal: str) -> Finding | None:
    node = as_node(raw)
    log = f"Read the log of the node's agent; {kubectl} get pods -o wide finds it"
    if not is_true(raw, "Ready"):
        return warning("NodeNotReady", "the node is not Ready, so its agent can't be judged", "Mend the node")
    if pod is None:
        advice = f"Check agent.nodeSelector and tolerations, and see {kubectl} describe daemonset {AGENT}"
        return failed("AgentMissing", f"it has no agent{refusal}", advice)
    if node.problem:
        return failed("InvalidNode", f"it takes no GPU work: {node.problem}", "Correct or remove that entry")
    if why := node.inventory and node.inventory.not_serving:
        return failed("AgentNotServing", f"the agent doesn't serve: {why}", log)
    if not is_true(pod, "Ready"):
        return failed("AgentNotReady", f"the agent's pod {why_unready(pod)}", log)
    if node.inventory is None:
        return failed("NoInventory", "the agent has published no inventory", log)
    if not node.cards and any(node.labels.get(key, "false") != "false" for key in _SIGNS_OF_GPUS):
        advice = "Let it reach the driver: set agent.runtimeClassName, or agent.driverDir"
        return failed("AgentSeesNoCards", "its labels say that it has GPUs, and the agent sees none", advice)
    offered = dig(raw, "status", "allocatable", default={})
    if any(card.healthy and not card.mig for card in node.cards) and offered.get(names.GPU, "0") == "0":
        return failed("CardsNotRegistered", f"the kubelet has no {names.GPU} from the agent", log)
    return None


async def cards(survey: Survey) -> Findings:
    nodes = list(map(as_node, await survey.nodes()))
    if any(node.disabled and not node.cards for node in nodes):
        nodes = await _with_dra_cards(survey, nodes)
    found = {node.name: list(_card_faults(node)) for node in nodes if node.cards or node.disabled}
    for finding in by_node(found):
        yield finding
    if not found:
        yield skipped("no agent has reported a card")


async def _with_dra_cards(survey: Survey, nodes: list[Node]) -> list[Node]:
    if (access := await dra_access.served(survey.api)).cause:
        return nodes
    scheduler = Scheduler()
    [source] = (each for each in DRA_SOURCES if each.value is DeviceSlice)
    for raw in await survey.listed(access.paths[DeviceSlice]):
        scheduler.set_object(DeviceSlice, key_in(raw), source.read(msgspec.convert(raw, DraObject)))
    for node in nodes:
        scheduler.set_node(node.name, node)
    return [state.node for state in scheduler.cluster.nodes if state.node]


def _card_faults(node: Node) -> Iterator[Finding]:
    for card in node.faulty_cards:
        which = f"card {card.index} ({card.uuid})"
        if any(disabled_gpus.names_card(entry, card) for entry in node.disabled):
            advice = f"Once it is sound, take it out of the node's annotation {names.DISABLED_GPUS}"
            yield warning(
                "CardDisabled", f"{which} is disabled" + f": {card.fault}" * bool(card.fault), advice
            )
        else:
            message = f"{which} has failed: {card.fault or 'the agent gives no cause'}"
            yield warning("CardFailed", message, "Drain the node, and reset or replace the card")
    for entry in node.unknown_cards:
        message = f"{names.DISABLED_GPUS} has {entry!r:.60}, which is none of its cards"
        yield warning("UnknownCardDisabled", message, "Correct the entry, or remove it if that card has gone")
