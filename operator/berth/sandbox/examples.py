"""Applying the bundled examples, and seeing what became of their pods."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from berth.api import names
from berth.api.kinds import POD_GROUP
from berth.cluster.client import ApiError, Json
from berth.cluster.raw import condition_of
from berth.errors import BerthError
from berth.manifests import read_manifests
from berth.manifests.text import read_text
from berth.placement.rejections import Reason
from berth.sandbox.cluster import Sandbox

_QUIET_SECONDS = 0.3
_SETTLE_SECONDS = 60.0


@dataclass(frozen=True)
class Example:
    path: Path
    # The comment on the file's first line.
    title: str
    manifests: list[Json]


def load_examples(folder: str = "") -> Iterator[Example]:
    """In order of file name. A wheel holds them inside the package, and a checkout at its root."""
    package = Path(__file__).resolve().parents[1]
    places = (package / "examples", package.parents[1] / "examples")
    files = next(filter(None, (sorted((place / folder).glob("*.yaml")) for place in places)), None)
    if files is None:
        raise BerthError(f"this installation has no examples: {places[0]} is missing")
    for path in files:
        reading = read_manifests([path])
        if reading.problems:
            raise BerthError(str(reading.problems[0]))
        text = read_text(path)
        title = text.partition("\n")[0].lstrip("# ") if text.startswith("#") else ""
        yield Example(path, title, [manifest.body for manifest in reading.manifests])


def apply_example(sandbox: Sandbox, example: Example) -> list[Json]:
    """Returns the cluster's pods once each runs or says why it waits, so that examples never race."""
    client = sandbox.plane.client
    for manifest in example.manifests:
        try:
            client(client.api.apply(manifest))
        except ApiError as error:
            raise BerthError(f"{example.path.name}: {error}") from error
        if manifest["kind"] == "Namespace":
            sandbox.plane.wait_for_controllers(manifest["metadata"]["name"])
    return _settle(sandbox, example)


def waiting_reason(pod: Json) -> str | None:
    scheduled = condition_of(pod, "PodScheduled")
    refused = scheduled.get("status") == "False"
    return str(scheduled.get("message") or scheduled.get("reason")) if refused else None


def _settle(sandbox: Sandbox, example: Example) -> list[Json]:
    client = sandbox.plane.client
    deadline = time.monotonic() + _SETTLE_SECONDS
    previous = None
    while True:
        sandbox.check()
        pods, deployments, jobs, groups = (
            client(client.api.list(path))
            for path in ("/api/v1/pods", "/apis/apps/v1/deployments", "/apis/batch/v1/jobs", POD_GROUP.path())
        )
        queued = {
            group["metadata"].get("annotations", {}).get(names.JOB)
            for group in groups
            if group.get("status", {}).get("phase") == "Queued"
        }
        busy = [
            *(
                job
                for job in jobs
                if job["spec"].get("suspend") and f"Job/{job['metadata']['name']}" not in queued
            ),
            *(pod for pod in pods if _undecided(pod)),
            *(each for each in deployments if each["status"].get("replicas", 0) != each["spec"]["replicas"]),
            *(job for job in jobs if not job["spec"].get("suspend") and "startTime" not in job["status"]),
        ]
        versions = [pod["metadata"]["resourceVersion"] for pod in pods]
        if not busy and versions == previous:
            return pods
        if time.monotonic() > deadline:
            stuck = ", ".join(each["metadata"]["name"] for each in busy) or "its pods"
            log = sandbox.operator.process.tail()
            raise BerthError(f"{example.path.name}: {stuck} did not settle in {_SETTLE_SECONDS:g} s:\n{log}")
        previous = versions
        time.sleep(_QUIET_SECONDS)


def _undecided(pod: Json) -> bool:
    if pod["spec"].get("nodeName"):
        return bool(pod["status"]["phase"] == "Pending")
    if pod["spec"].get("resourceClaims") and condition_of(pod, "PodScheduled").get("reason") == Reason.CLAIM:
        # Its claim is still being made.
        return True
    return pod["spec"]["schedulerName"] == names.SCHEDULER and waiting_reason(pod) is None
