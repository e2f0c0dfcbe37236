"""The kinds that Kueue suspends or gates, and of which Berth only keeps the pods waiting."""

from berth.api import names
from berth.cluster.raw import Json, branch, dig
from berth.convert.kueue.specs import GROUP
from berth.convert.source import Field, Options
from berth.jobs.marks import DEFAULT_SCHEDULER
from berth.manifests.templates import pod_templates

_SPARK = "SparkApplication"
_SUSPENDED_IN = {"RayCluster": ("spec",), "RayService": ("spec", "rayClusterConfig"), _SPARK: ("spec",)}


def stands_alone(body: Json) -> bool:
    """No controller made it, and its pods are in none of Berth's queues or gangs."""
    labels = (dig(each, "metadata", "labels", default={}) for _, each in pod_templates(body))
    taken = any(isinstance(each, dict) and each.keys() & {names.QUEUE, names.POD_GROUP} for each in labels)
    return not (taken or dig(body, "metadata", "ownerReferences"))


def spark_roles(root: Field, body: Json) -> list[tuple[Field, Json]]:
    """The settings that stand for a pod's spec, in the source and in the copy."""
    if body["kind"] != _SPARK:
        return []
    roles = {role: root["spec"][role] for role in ("driver", "executor")}
    for each in roles.values():
        # Refuses what is no map.
        each.entries()
    return [(source, branch(body, "spec", role)) for role, source in roles.items()]


def hand_over(root: Field, body: Json, options: Options) -> None:
    """Edits `body`, which is a copy of `root`."""
    for source, settings in spark_roles(root, body):
        # Another scheduler's name is replaced later, together with that scheduler's keys.
        if source["schedulerName"].value in (None, "", DEFAULT_SCHEDULER):
            settings["schedulerName"] = options.scheduler
    if (path := _SUSPENDED_IN.get(body["kind"])) and (switch := root.at((*path, "suspend"))).value is True:
        del dig(body, *path)["suspend"]
        switch.note("is removed: Berth queues the pods, and would never resume it")
    replicas = root["spec"]["replicas"]
    if body["kind"] == "StatefulSet" and isinstance(replicas.value, int) and replicas.value > 1:
        replicas.note("each pod now waits by itself; to admit all at once, use a PodGroup with spec.queue")
    mend_selector(root, body)


def mend_selector(root: Field, body: Json) -> None:
    """Kustomize's commonLabels go into the selector too, which must match the template without them."""
    labels = dig(body, "spec", "selector", "matchLabels")
    for key in [each for each in labels if each.startswith(f"{GROUP}/")] if isinstance(labels, dict) else ():
        field = root["spec"]["selector"]["matchLabels"][key]
        del labels[key]
        if not (labels or dig(body, "spec", "selector", "matchExpressions")):
            field.refuse("leaves the pods, so the selector needs another label")
        field.note("is removed here too, so create the object anew; a Service must not select by it either")
