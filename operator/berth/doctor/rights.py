"""Whether the installer and the chart's accounts may do what they must. The API server is asked."""

import asyncio
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from berth.api import names
from berth.api.kinds import KINDS
from berth.api.kinds.inquiry import INQUIRY
from berth.api.text import some
from berth.cluster import dra_access
from berth.cluster.raw import Json
from berth.cluster.sources import SOURCES
from berth.doctor.findings import NO_AGENT, NO_ANSWERS, NOT_INSTALLED, Findings, failed, skipped, warning
from berth.doctor.setup import flag, pod_spec
from berth.doctor.survey import ANSWERS, OPERATOR, Survey
from berth.jobs.registry import ADAPTERS
from berth.jobs.replicas.registry import OWNER_KINDS

_REVIEWS = "/apis/authorization.k8s.io/v1"
_RBAC, _ADMISSION = "rbac.authorization.k8s.io", "admissionregistration.k8s.io"
_WEBHOOKS = "mutatingwebhookconfigurations validatingwebhookconfigurations"
_DRA = "resource.k8s.io"
_AT_ONCE = 16


class Right(NamedTuple):
    verb: str
    group: str
    resource: str
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        resource, slash, subresource = self.resource.partition("/")
        words = f"{self.verb} {resource}{'.' * bool(self.group)}{self.group}{slash}{subresource}"
        return words + f" in {self.namespace}" * bool(self.namespace)


def _rights(verbs: str, group: str, resources: str, namespace: str = "", name: str = "") -> Iterator[Right]:
    return (Right(verb, group, each, namespace, name) for each in resources.split() for verb in verbs.split())


async def _lacking(survey: Survey, rights: Iterable[Right], account: str = "") -> list[str]:
    """Those of a ServiceAccount of the release, or else the caller's own."""
    slots, namespace = asyncio.Semaphore(_AT_ONCE), survey.namespace
    who: Json = {}
    if account:
        groups = ["system:serviceaccounts", f"system:serviceaccounts:{namespace}", "system:authenticated"]
        who = {"user": f"system:serviceaccount:{namespace}:{account}", "groups": groups}

    async def allowed(right: Right) -> bool:
        resource, _, subresource = right.resource.partition("/")
        asked = right._asdict() | {"resource": resource, "subresource": subresource}
        path = f"{_REVIEWS}/{'' if account else 'self'}subjectaccessreviews"
        async with slots:
            review = await survey.api.create(path, {"spec": who | {"resourceAttributes": asked}})
        return bool(review["status"]["allowed"])

    first, *rest = dict.fromkeys(rights)
    # One goes ahead, so that a caller who may not ask is refused only once.
    verdicts = [await allowed(first), *await asyncio.gather(*map(allowed, rest))]
    return [str(right) for right, verdict in zip((first, *rest), verdicts, strict=True) if not verdict]


async def installer(survey: Survey) -> Findings:
    if not await survey.is_before_helm():
        yield skipped("it is installed; give --values to check for an upgrade")
        return
    setup, namespace, verbs = await survey.setup(), survey.namespace, "get create patch"
    needed = [
        *_rights(verbs, _RBAC, "clusterroles clusterrolebindings"),
        *_rights(verbs, _RBAC, "roles rolebindings", namespace),
        *_rights(verbs, "", "configmaps secrets serviceaccounts services", namespace),
        # Helm keeps its releases there.
        *_rights("list update", "", "secrets", namespace),
        *_rights(verbs, "apps", "deployments" + " daemonsets" * setup.agent.enabled, namespace),
        *_rights(verbs, "policy", "poddisruptionbudgets", namespace),
    ]
    if setup.resource_quota.enabled:
        needed += _rights(verbs, "", "resourcequotas", namespace)
    if setup.crds.install:
        needed += _rights(verbs, "apiextensions.k8s.io", "customresourcedefinitions")
    if setup.admission.enabled:
        policies = "validatingadmissionpolicies validatingadmissionpolicybindings"
        needed += _rights(verbs, _ADMISSION, f"{_WEBHOOKS} {policies}")
    advice = "Install as a user with the role cluster-admin"
    if lacking := await _lacking(survey, needed):
        yield failed("InstallerLacksRights", f"you may not {some(lacking)}", advice)
    elif lacking := await _lacking(survey, _rights("escalate bind", _RBAC, "clusterroles")):
        message = f"you may not {some(lacking)}, so you must have every right that the chart's roles give"
        yield warning("InstallerCannotGrant", message, advice)
    if not await survey.named("/api/v1/namespaces", namespace) and await _lacking(
        survey, _rights("create", "", "namespaces")
    ):
        message = f"the namespace {namespace} doesn't exist, and you may not create it"
        yield failed(
            "NoNamespace", message, f"Have an administrator run: kubectl create namespace {namespace}"
        )


async def operator(survey: Survey) -> Findings:
    if not (deployment := await survey.deployment()):
        yield NOT_INSTALLED
        return
    namespace, leases = survey.namespace, "coordination.k8s.io"
    needed = [
        *_rights("get list watch", "", "nodes pods"),
        *_rights("list watch", "apiextensions.k8s.io", "customresourcedefinitions"),
        *_rights("create", "", "pods/binding pods/eviction events"),
        *_rights("patch", "", "pods pods/status persistentvolumes persistentvolumeclaims"),
        *_rights("patch", "batch", "jobs/status"),
        *_rights("create patch delete", names.GROUP, "podgroups"),
        *_rights("create", leases, "leases", namespace),
        *_rights("get update", leases, "leases", namespace, OPERATOR),
    ]
    for source in SOURCES:
        _, root, *parts = source.path.split("/")
        needed += _rights("list watch", parts[0] if root == "apis" else "", parts[-1])
    if dra_paths := (await dra_access.served(survey.api)).paths.values():
        needed += _rights("list watch", _DRA, " ".join(path.rpartition("/")[2] for path in dra_paths))
        needed += _rights("get create patch", _DRA, "resourceclaims")
        needed += _rights("patch", _DRA, "resourceclaims/status resourceclaims/binding")
    for kind in KINDS:
        needed += _rights("list watch", names.GROUP, kind.plural)
        needed += _rights("patch", names.GROUP, f"{kind.plural}/status")
    for adapter in ADAPTERS.values():
        needed += _rights("get list watch patch", adapter.kind.group, adapter.kind.plural)
    for owner in OWNER_KINDS.values():
        needed += _rights("list watch", owner.kind.group, owner.kind.plural)
    if secret := flag(deployment, "--webhook-secret"):
        needed += _rights("get patch", "", "secrets", namespace, secret)
        needed += _rights(
            "get patch", _ADMISSION, _WEBHOOKS, name=flag(deployment, "--webhook-configuration")
        )
    if autoscaling := await survey.autoscaling():
        needed += _rights("patch", "", "nodes")
        needed += _rights("create delete", "", "pods", autoscaling["namespace"])
    async for finding in _of_account(survey, deployment, needed, "Operator"):
        yield finding


async def agent(survey: Survey) -> Findings:
    if not (daemon_set := await survey.daemon_set()):
        yield NO_AGENT if await survey.deployment() else NOT_INSTALLED
        return
    needed = [
        *_rights("get list watch", "", "nodes pods"),
        *_rights("patch", "", "nodes nodes/status"),
        *_rights("create", "", "events"),
        *_rights("get", names.GROUP, "gpushareclaims"),
    ]
    async for finding in _of_account(survey, daemon_set, needed, "Agent"):
        yield finding


async def answers(survey: Survey) -> Findings:
    if not (deployment := await survey.deployment(ANSWERS)):
        yield NO_ANSWERS if await survey.deployment() else NOT_INSTALLED
        return
    needed = [
        *_rights("list watch", names.GROUP, INQUIRY.plural),
        *_rights("patch", names.GROUP, f"{INQUIRY.plural}/status"),
        *_rights("list", "", "nodes pods namespaces events"),
        *_rights("list", names.GROUP, " ".join(kind.plural for kind in KINDS)),
        *_rights("list", "coordination.k8s.io", "leases", name=OPERATOR),
    ]
    async for finding in _of_account(survey, deployment, needed, "Answers"):
        yield finding


async def _of_account(survey: Survey, workload: Json, needed: list[Right], part: str) -> Findings:
    account = pod_spec(workload).get("serviceAccountName", "default")
    if lacking := await _lacking(survey, needed, account):
        advice = "Run helm upgrade to restore the chart's roles and bindings, or add these to your own"
        yield failed(f"{part}LacksRights", f"the ServiceAccount {account} may not {some(lacking)}", advice)
