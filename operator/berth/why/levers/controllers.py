"""What a controller's own settings do to a gang: pods that are created in turn, and rollouts."""

from collections.abc import Iterator
from functools import partial

import msgspec

from berth.api import names
from berth.api.kinds import POD_GROUP
from berth.api.quantity import format_amount
from berth.cluster.client import Json
from berth.cluster.objects import PodSpec
from berth.cluster.plugins.amounts import total_requests
from berth.cluster.raw import branch, controller_of, dig, labels_of, name_of, namespace_of
from berth.placement.model import Pod
from berth.placement.rejections import Reason
from berth.whatif.controllers.base import replicas_of
from berth.why.case import Case
from berth.why.draft import Draft, Lever, switch
from berth.why.report import Blocker, Stage
from berth.why.subject import Objects, Subject, is_running, is_waiting
from berth.why.templates import Sources

_LWS_PACE = ("spec", "rolloutStrategy", "rollingUpdateConfiguration")


def controller_blockers(case: Case, sources: Sources) -> Iterator[Blocker]:
    for source in _in_order(case, sources):
        text = (
            f"StatefulSet {name_of(source)} has podManagementPolicy OrderedReady, so it creates no more pods "
            "until this one is ready, and no roles[].resources in its PodGroup holds room for them"
        )
        yield Blocker(Stage.GANG, Reason.GANG, text)
    waiting = case.scheduler.waiting.of(case.group_key).values() if _lacks_pods(case) else ()
    if case.group and not case.group.announced and any(map(is_spark_driver, waiting)):
        text = "Spark creates executors only once its driver runs; state their roles[].resources"
        yield Blocker(Stage.GANG, Reason.GANG, text)


def is_spark_driver(pod: Pod) -> bool:
    return pod.labels.get("spark-role") == "driver"


def _lacks_pods(case: Case) -> bool:
    return case.refusal is not None and case.refusal.reason is Reason.GANG


def controller_levers(case: Case, objects: Objects, sources: Sources) -> Iterator[Lever]:
    stored = objects.get(POD_GROUP.kind, case.namespace, case.group_key.partition("/")[2])
    for source in _in_order(case, sources):
        if stored and not dig(stored, "metadata", "annotations", names.DECLARED_BY):
            pod = objects.pods_of(Subject(source["kind"], case.namespace, name_of(source)))[-1]
            words = f"state roles[].resources in PodGroup {name_of(stored)}"
            words += "" if _role_of(pod) else f", with the label {names.ROLE} on its pods"
            yield switch("announce", words, partial(_announce, stored, sources, pod))
        words = f"create StatefulSet {name_of(source)} again with podManagementPolicy: Parallel"
        yield switch("parallel", words, partial(_in_parallel, source))
    for source in _rolling(objects, sources):
        replicas = replicas_of(source)
        yield Lever(
            "rollout",
            partial(_without_surge_in_words, name_of(source)),
            partial(_without_surge, source),
            range(1, replicas + 1),
        )
        words = f"create all new pods of Deployment {name_of(source)} at once: set maxSurge: 100%"
        yield switch("surge", words, partial(_pace, source, maxSurge="100%"))

    for source in sources.all:
        if dig(source, *_LWS_PACE, "maxSurge", default=0) not in (0, "0%"):
            words = f"let old replicas of LeaderWorkerSet {name_of(source)} go first"
            yield switch(
                "rollout", f"{words}: set maxSurge: 0 and maxUnavailable: 1", partial(_one_by_one, source)
            )


def _one_by_one(source: Json, draft: Draft) -> None:
    branch(draft.of(source), *_LWS_PACE).update(maxSurge=0, maxUnavailable=1)


def _rolling(objects: Objects, sources: Sources) -> Iterator[Json]:
    """The Deployments that have pods of several revisions."""
    for each in sources.all:
        if each["kind"] == "Deployment" and dig(each, "spec", "strategy", "type") != "Recreate":
            pods = objects.pods_of(Subject(each["kind"], namespace_of(each), name_of(each)))
            if (
                len({dig(controller_of(pod), "uid") for pod in pods if is_waiting(pod) or is_running(pod)})
                > 1
            ):
                yield each


def _without_surge_in_words(name: str, unavailable: int) -> str:
    return f"let old pods of Deployment {name} go first: set maxSurge: 0 and maxUnavailable: {unavailable}"


def _without_surge(source: Json, draft: Draft, unavailable: int) -> None:
    _pace(source, draft, maxSurge=0, maxUnavailable=unavailable)


def _pace(source: Json, draft: Draft, **fields: int | str) -> None:
    branch(draft.of(source), "spec", "strategy", "rollingUpdate").update(fields)


def _in_order(case: Case, sources: Sources) -> list[Json]:
    """The StatefulSets that keep back pods which their gang waits for."""
    waiting = case.scheduler.waiting.of(case.group_key).values()
    if not (case.group and waiting and _lacks_pods(case)):
        return []
    if all(pod.role in case.group.announced for pod in waiting):
        return []
    return [
        each
        for each in sources.all
        if each["kind"] == "StatefulSet"
        and dig(each, "spec", "podManagementPolicy") != "Parallel"
        and replicas_of(each) > 1
    ]


def _role_of(pod: Json) -> str:
    return str(labels_of(pod).get(names.ROLE, ""))


def _announce(stored: Json, sources: Sources, pod: Json, draft: Draft) -> None:
    spec = draft.of(stored)["spec"]
    roles, name = spec.setdefault("roles", []), _role_of(pod) or "replica"
    if not any(role["name"] == name for role in roles):
        rest = spec.get("minMember", 0) - sum(role["minMember"] for role in roles)
        roles.append({"name": name, "minMember": max(0, rest)})
    asked = total_requests(msgspec.convert(pod["spec"], PodSpec))
    role = next(role for role in roles if role["name"] == name)
    role["resources"] = {
        key: format_amount(key, n) for key, n in asked.items() if n and key != names.GPU_SHARE
    }
    if not _role_of(pod):
        sources.edit(draft, lambda each: branch(each, "metadata", "labels").update({names.ROLE: name}))


def _in_parallel(source: Json, draft: Draft) -> None:
    draft.of(source)["spec"]["podManagementPolicy"] = "Parallel"
    draft.recreate(source)
