"""How a workload's pods ended, or why they don't come up."""

from collections.abc import Iterator, Sequence

from berth.api.text import moment_of
from berth.cluster.client import Json
from berth.cluster.raw import condition_of, dig, name_of, uid_of
from berth.why.report import Ending
from berth.why.subject import Objects, Subject

FAILED_CREATE = "FailedCreate"
# A container passes through these on any start.
_STARTING = ("ContainerCreating", "PodInitializing")


def endings_of(pods: Sequence[Json], *, with_successes: bool) -> list[Ending]:
    """Failures first, and of those the earliest, which often brought down the others."""
    found = [each for pod in pods for each in _of_pod(pod) if each.failed or with_successes]
    return sorted(found, key=lambda each: (not each.failed, each.time is None, each.time or 0, each.pod))


def _of_pod(pod: Json) -> Iterator[Ending]:
    name, node, status = name_of(pod), dig(pod, "spec", "nodeName"), pod.get("status") or {}
    disruption = condition_of(pod, "DisruptionTarget")
    # What stopped the pod says more than what its containers made of that.
    stopped = status.get("reason") or (
        disruption.get("reason") if disruption.get("status") == "True" else None
    )
    phase, endings = status.get("phase"), []
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        waiting = dig(container, "state", "waiting", "reason", default="")
        stalled = waiting if waiting not in _STARTING and phase in ("Pending", "Running") else ""
        end = dig(container, "state", "terminated") or dig(container, "lastState", "terminated", default={})
        if end.get("exitCode") or stalled or (end and phase == "Succeeded"):
            causes = dict.fromkeys(filter(None, (stopped, end.get("reason"), stalled)))
            ending = Ending(name, node, failed=phase != "Succeeded", cause=", ".join(causes) or None)
            ending.container, ending.exit_code = container.get("name"), end.get("exitCode")
            ending.restarts, ending.time = container.get("restartCount", 0), moment_of(end.get("finishedAt"))
            endings.append(ending)
    if phase == "Succeeded":
        endings = endings[len(status.get("initContainerStatuses", ())) :]
    if not endings and phase in ("Succeeded", "Failed"):
        endings.append(Ending(name, node, failed=phase == "Failed", cause=stopped or None))
    yield from endings


def refused_creation(objects: Objects, subject: Subject) -> str:
    """The last refusal that a controller of its pods has met, unless a pod has been created since."""
    groups = objects.groups_made_for(subject)
    owners = [each for each in (objects.get(*subject), *map(objects.job_of, groups)) if each]
    pods = objects.pods_of(subject)
    newest = max((dig(pod, "metadata", "creationTimestamp", default="") for pod in pods), default="")
    refusals = []
    for event in objects.all("Event", subject.namespace):
        if event.get("reason") != FAILED_CREATE or (event.get("lastTimestamp") or "") <= newest:
            continue
        about = event["involvedObject"]
        maker = objects.get(about.get("kind", ""), subject.namespace, about.get("name", ""))
        is_current = maker is not None and uid_of(maker) == about.get("uid")
        if maker and is_current and any(each in owners for each in objects.lineage(maker)):
            refusals.append((event["lastTimestamp"], event.get("message", "")))
    return max(refusals, default=("", ""))[1]
