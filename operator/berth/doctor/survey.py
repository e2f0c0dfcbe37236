"""What several checks read. Each list is read once, and a refusal is raised to every check that asks."""

import asyncio
from contextlib import suppress
from http import HTTPStatus

import msgspec

from berth.admission.webhooks import NAMESPACE
from berth.api import names
from berth.cluster import served
from berth.cluster.client import Api, suppress_status
from berth.cluster.nodes import read_node
from berth.cluster.objects import NodeObject
from berth.cluster.raw import Json, dig, has_ended, is_leaving, labels_of, name_of, namespace_of
from berth.doctor.setup import Setup
from berth.placement.model import Node

OPERATOR, AGENT, ANSWERS = "berth", "berth-agent", "berth-answers"
APP = "app.kubernetes.io/name"


async def find_namespace(api: Api) -> str:
    """The release's, or where the docs would put it."""
    with suppress_status(HTTPStatus.FORBIDDEN):
        selection = {"fieldSelector": f"metadata.name={OPERATOR}", "labelSelector": f"{APP}={OPERATOR}"}
        for deployment in await api.list("/apis/apps/v1/deployments", selection):
            return namespace_of(deployment)
    return NAMESPACE


class Survey:
    def __init__(self, api: Api, namespace: str, probe_namespace: str, values: Setup | None) -> None:
        self.api = api
        self.namespace = namespace
        # A tenant's, for dry runs.
        self.probe_namespace = probe_namespace
        # Of an install or upgrade to come.
        self.values = values
        self._lists: dict[tuple[str, ...], asyncio.Task[list[Json]]] = {}

    async def listed(self, path: str, **params: str) -> list[Json]:
        key = (path, *params.values())
        if key not in self._lists:
            self._lists[key] = asyncio.create_task(self.api.list(path, params))
        return await self._lists[key]

    async def named(self, path: str, name: str) -> Json | None:
        """By a list, since berth-reader may only list some kinds."""
        return next(iter(await self.listed(path, fieldSelector=f"metadata.name={name}")), None)

    async def deployment(self, name: str = OPERATOR) -> Json | None:
        return await self.named(f"/apis/apps/v1/namespaces/{self.namespace}/deployments", name)

    async def daemon_set(self) -> Json | None:
        return await self.named(f"/apis/apps/v1/namespaces/{self.namespace}/daemonsets", AGENT)

    async def setup(self) -> Setup:
        if self.values:
            return self.values
        deployment = await self.deployment()
        return Setup.from_workloads(deployment, await self.daemon_set()) if deployment else Setup()

    async def is_before_helm(self) -> bool:
        """Whether what the chart makes is still to be made."""
        return self.values is not None or not await self.deployment()

    async def lease(self) -> Json | None:
        leases = f"/apis/coordination.k8s.io/v1/namespaces/{self.namespace}/leases"
        return await self.named(leases, OPERATOR)

    async def scheduler_name(self) -> str:
        return served.names_in(filter(None, [await self.lease()]))[0]

    async def autoscaling(self) -> Json:
        """The leader's settings. Empty if it is off."""
        published = dig(await self.lease(), "metadata", "annotations", names.SETTINGS, default="")
        with suppress(msgspec.DecodeError):
            section: Json = dig(msgspec.json.decode(published), "autoscaling", default={})
            return section if dig(section, "autoscaler") else {}
        return {}

    async def pods(self, app: str) -> list[Json]:
        """The chart's, without those that have ended or are about to."""
        pods = await self.listed(f"/api/v1/namespaces/{self.namespace}/pods", labelSelector=f"{APP}={app}")
        return [pod for pod in pods if not (has_ended(pod) or is_leaving(pod))]

    async def nodes(self) -> list[Json]:
        return await self.listed("/api/v1/nodes")

    async def opted_in(self) -> dict[str, Json]:
        label = (await self.setup()).agent.opt_in_label
        return {name_of(node): node for node in await self.nodes() if labels_of(node).get(label) == "true"}

    async def refusal_of_pods(self, kind: str, prefix: str) -> str:
        """Why a controller of the chart last failed to create a pod, as an afterword."""
        selector = f"reason=FailedCreate,involvedObject.kind={kind}"
        with suppress_status(HTTPStatus.FORBIDDEN):
            events = await self.listed(f"/api/v1/namespaces/{self.namespace}/events", fieldSelector=selector)
            own = (each for each in events if each["involvedObject"]["name"].startswith(prefix))
            if last := max(own, key=lambda each: each.get("lastTimestamp") or "", default=None):
                return f"; the last refusal of a pod was: {last['message']}"
        return ""


def as_node(raw: Json) -> Node:
    """As the scheduler reads it."""
    return read_node(msgspec.convert(raw, NodeObject))
