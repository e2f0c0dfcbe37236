"""The operator's leader and replicas, and the pod that answers tenants."""

import asyncio
import time

from berth.cluster.objects import seconds
from berth.cluster.raw import Json, dig, is_true, name_of
from berth.doctor.findings import NO_ANSWERS, NOT_INSTALLED, Findings, failed, warning
from berth.doctor.survey import ANSWERS, APP, OPERATOR, Survey

# Longer than the default time between renewals.
_RENEWAL_SECONDS = 3.0


async def leader(survey: Survey) -> Findings:
    if not await survey.deployment():
        yield NOT_INSTALLED
        return
    lease = await survey.lease()
    advice = f"Nothing is scheduled. See why: kubectl -n {survey.namespace} logs deployment/{OPERATOR}"
    if not lease or not (holder := dig(lease, "spec", "holderIdentity")):
        yield failed("NoLeader", "no replica holds the Lease", advice)
        return
    renewed = dig(lease, "spec", "renewTime")
    if abs(time.time() - seconds(renewed)) > dig(lease, "spec", "leaseDurationSeconds", default=0):
        # This machine's clock may be what is wrong.
        await asyncio.sleep(_RENEWAL_SECONDS)
        path = f"/apis/coordination.k8s.io/v1/namespaces/{survey.namespace}/leases/{OPERATOR}"
        if dig(await survey.api.find(path), "spec", "renewTime") == renewed:
            yield failed("LeaseLapsed", f"{holder} last renewed the Lease at {renewed}", advice)


async def replicas(survey: Survey) -> Findings:
    if not (deployment := await survey.deployment()):
        yield NOT_INSTALLED
        return
    kubectl, wanted = f"kubectl -n {survey.namespace}", deployment["spec"]["replicas"]
    pods = await survey.pods(OPERATOR)
    ready = [pod for pod in pods if is_true(pod, "Ready")]
    if wanted < 2:
        message = f"it has {wanted or 'no'} replica, and Berth's pods are refused while none is ready"
        yield (warning if wanted else failed)("TooFewReplicas", message, "Set operator.replicas: 2")
    if len(ready) < wanted:
        causes = "".join(f"; {name_of(pod)} {why_unready(pod)}" for pod in pods if pod not in ready)
        causes += await survey.refusal_of_pods("ReplicaSet", OPERATOR) if len(pods) < wanted else ""
        advice = f"Look at them: {kubectl} describe deployment,pods -l app.kubernetes.io/name={OPERATOR}"
        yield (warning if ready else failed)(
            "ReplicasNotReady", f"{len(ready)} of {wanted} are ready{causes}", advice
        )
    nodes = {pod["spec"]["nodeName"] for pod in ready}
    if len(ready) > 1 and len(nodes) == 1:
        message = f"all run on {min(nodes)}; if it fails, Berth's pods are refused"
        advice = f"Open a second node to them, then run {kubectl} rollout restart deployment/{OPERATOR}"
        yield warning("ReplicasOnOneNode", message, advice)


async def answers(survey: Survey) -> Findings:
    if not await survey.deployment(ANSWERS):
        yield NO_ANSWERS if await survey.deployment() else NOT_INSTALLED
        return
    pods = await survey.pods(ANSWERS)
    if not any(is_true(pod, "Ready") for pod in pods):
        causes = "".join(f"; {name_of(pod)} {why_unready(pod)}" for pod in pods)
        causes = causes or f"; it has no pod{await survey.refusal_of_pods('ReplicaSet', ANSWERS)}"
        message = f"{ANSWERS} is not ready, so tenants lack top, quota and most of why{causes}"
        look = f"kubectl -n {survey.namespace} describe deployment,pods -l {APP}={ANSWERS}"
        yield warning("AnswersNotReady", message, f"Look at it: {look}")


def why_unready(pod: Json) -> str:
    if not pod["spec"].get("nodeName"):
        return "has no node"
    statuses = dig(pod, "status", "containerStatuses", default=())
    reason = next(filter(None, (dig(each, "state", "waiting", "reason") for each in statuses)), None)
    return f"waits with {reason}" if reason else "is not Ready"
