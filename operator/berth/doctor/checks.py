"""All the checks, in the order of the report."""

import asyncio
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple

from msgspec import Struct

from berth.cluster.client import Api, ApiError, Unreachable
from berth.doctor import admission, autoscaling, devices, nodes, replicas, rights, versions
from berth.doctor.findings import Finding, Findings, Status, unknown
from berth.doctor.setup import Setup
from berth.doctor.survey import Survey, find_namespace


class Check(NamedTuple):
    run: Callable[[Survey], Findings]
    # What is so if it finds nothing.
    passed: str


CHECKS = {
    "kubernetes": Check(versions.kubernetes, "the version is supported"),
    "installer-rights": Check(rights.installer, "you may create what the chart holds"),
    "crds": Check(versions.crds, "all are served"),
    "critical-priority": Check(admission.critical_priority, "the chart's pods may have their priority"),
    "pod-security": Check(admission.pod_security, "the level admits the agent"),
    "operator-rights": Check(rights.operator, "the operator may do what it must"),
    "leader": Check(replicas.leader, "a replica holds the Lease"),
    "replicas": Check(replicas.replicas, "all are ready, on more than one node"),
    "answers": Check(replicas.answers, "the pod that answers tenants is ready"),
    "answers-rights": Check(rights.answers, "it may read the cluster and write its answers"),
    "webhooks": Check(admission.webhooks, "both answered a dry run, and the policies are in force"),
    "version-skew": Check(versions.skew, "the operator, the agents and this command agree"),
    "agent-rights": Check(rights.agent, "the agent may do what it must"),
    "runtime": Check(nodes.runtime, "no fault shows in the RuntimeClasses or in what the nodes report"),
    "device-plugins": Check(nodes.rivals, "no other GPU plugin's pod is on the agent's nodes"),
    "dra-allocators": Check(devices.allocators, "no node's devices show a second allocator"),
    "agents": Check(nodes.agents, "each node that has opted in is served"),
    "cards": Check(nodes.cards, "none has failed or is disabled"),
    "autoscaling": Check(autoscaling.autoscaling, "no node has less than its pool states"),
}


class Result(Struct):
    name: str
    status: Status
    findings: list[Finding]


class Report(Struct):
    namespace: str
    checks: list[Result]


async def examine(api: Api, namespace: str | None, probe_namespace: str, values: Setup | None) -> Report:
    # A cluster that is out of reach, or refuses the credentials, is one error and not many findings.
    await api.get("/api")
    survey = Survey(api, namespace or await find_namespace(api), probe_namespace, values)
    return Report(survey.namespace, await asyncio.gather(*(run_check(survey, name) for name in CHECKS)))


async def run_check(survey: Survey, name: str) -> Result:
    findings = []
    try:
        async for finding in CHECKS[name].run(survey):
            findings.append(finding)
    except (ApiError, Unreachable) as error:
        findings.append(_unchecked(error))
    findings = findings or [Finding(Status.OK, "Passed", CHECKS[name].passed)]
    return Result(name, min((each.status for each in findings), key=list(Status).index), findings)


def _unchecked(error: ApiError | Unreachable) -> Finding:
    if isinstance(error, ApiError) and error.status == HTTPStatus.FORBIDDEN and " cannot " in error.message:
        return unknown("NoRight", f"not checked: {error.message}", "Run it as a user who has that right")
    advice = "Mend that and run it again. If a dry run was refused, another --probe-namespace may admit it"
    return unknown("NotChecked", f"not checked: {error}", advice)
