"""The versions of Kubernetes, of the CRDs, and of Berth's parts."""

import re
from collections.abc import Iterator
from importlib.metadata import version

from berth.api import names
from berth.api.crds import crd_manifests
from berth.api.text import some
from berth.cluster.installed import CRDS
from berth.cluster.raw import Json, dig, is_true, labels_of, name_of
from berth.doctor.findings import NOT_INSTALLED, Findings, by_node, failed, skipped, warning
from berth.doctor.setup import pod_spec
from berth.doctor.survey import AGENT, ANSWERS, OPERATOR, Survey

OLDEST, NEWEST = (1, 30), (1, 34)


def minor_version(text: str) -> tuple[int, int] | None:
    """Of a version such as v1.31.4-gke.1 or containerd://1.7.2."""
    match = re.search(r"(\d{1,4})\.(\d{1,4})", text)
    return (int(match[1]), int(match[2])) if match else None


async def kubernetes(survey: Survey) -> Findings:
    text = (await survey.api.get("/version")).get("gitVersion", "")
    oldest, newest = ("{}.{}".format(*each) for each in (OLDEST, NEWEST))
    server = minor_version(text) or (0, 0)
    if server < OLDEST:
        yield failed("KubernetesTooOld", f"the API server is {text}", f"Upgrade it to {oldest} or later")
    elif server > NEWEST:
        message = f"the API server is {text}, and Berth is tested up to {newest}"
        yield warning("KubernetesUntested", message, "Try Berth on a test cluster of this version first")
    old = {}
    for node in await survey.nodes():
        kubelet = dig(node, "status", "nodeInfo", "kubeletVersion", default="")
        if (minor_version(kubelet) or OLDEST) < OLDEST:
            advice = f"Upgrade it to {oldest} or later before the agent runs there"
            old[name_of(node)] = [warning("KubeletTooOld", f"the kubelet is {kubelet}", advice)]
    for finding in by_node(old):
        yield finding


async def crds(survey: Survey) -> Findings:
    to_come = await survey.is_before_helm() and (await survey.setup()).crds.install
    apply = "Run helm upgrade with crds.install: true, or kubectl apply --server-side -f crds/"
    missing, foreign = [], []
    for wanted in crd_manifests():
        name = name_of(wanted)
        if (stored := await survey.named(CRDS, name)) is None:
            missing.append(name)
        elif dig(stored, "metadata", "deletionTimestamp") or not is_true(stored, "Established"):
            advice = f"Read its conditions: kubectl describe crd {name}"
            yield failed("CRDNotServed", f"{name} is being deleted, or is not established", advice)
        elif to_come:
            foreign += [name] if labels_of(stored).get("app.kubernetes.io/managed-by") != "Helm" else []
        elif lacking := sorted(set(_fields(_schema(wanted))) - set(_fields(_schema(stored)))):
            message = f"{name} is older than this command, and would drop {some(lacking)}"
            yield failed("CRDOutdated", message, apply)
    if foreign:
        advice = "Give helm --take-ownership (with Helm 4 also --force-conflicts), or set crds.install: false"
        yield warning("CRDsNotHelms", f"Helm would refuse to replace {some(foreign)}", advice)
    if missing and to_come:
        yield skipped("the chart will install them")
    elif missing:
        yield failed("CRDsMissing", f"the cluster lacks {some(missing)}", apply)


def _schema(crd: Json) -> Json:
    current = next((each for each in crd["spec"]["versions"] if each["name"] == names.VERSION), None)
    schema: Json = dig(current, "schema", "openAPIV3Schema", default={})
    return schema


def _fields(schema: Json, path: str = "") -> Iterator[str]:
    for name, inner in schema.get("properties", {}).items():
        yield (field := f"{path}.{name}".removeprefix("."))
        yield from _fields(inner.get("items", inner), field)


async def skew(survey: Survey) -> Findings:
    if not (deployment := await survey.deployment()):
        yield NOT_INSTALLED
        return
    image = pod_spec(deployment)["containers"][0]["image"]
    daemon_set, answers = await survey.daemon_set(), await survey.deployment(ANSWERS)
    others = [
        f"{part} to {other}"
        for part, workload in (("the agent", daemon_set), (ANSWERS, answers))
        if workload and (other := pod_spec(workload)["containers"][0]["image"]) != image
    ]
    if others:
        message = f"the operator is set to {image}, and {' and '.join(others)}"
        yield warning("ImagesDiffer", message, "Run helm upgrade, which gives all one image")
    # By the revision, since admission may have rewritten the pods' images.
    for app, kind, workload in (
        (OPERATOR, "deployment", deployment),
        (AGENT, "daemonset", daemon_set),
        (ANSWERS, "deployment", answers),
    ):
        status = dig(workload, "status", default={})
        present = status.get("replicas", status.get("currentNumberScheduled", 0))
        if behind := present - status.get("updatedReplicas", status.get("updatedNumberScheduled", 0)):
            follow = f"kubectl -n {survey.namespace} rollout status {kind}/{app}"
            advice = f"Wait for it, or mend the new pods if it has stopped: {follow}"
            yield warning(
                "RolloutUnfinished", f"{behind} of {present} {app} pods are of an earlier revision", advice
            )
    installed, own = labels_of(deployment).get("app.kubernetes.io/version"), version("berth-scheduler")
    if installed != own:
        message = f"the release is of version {installed or 'unknown'}, and this command of {own}"
        yield warning(
            "CommandDiffers", message, "Use the command of the release's version, or upgrade the release"
        )
