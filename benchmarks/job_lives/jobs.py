"""The seeded Jobs, and the marks by which a dealt fault shows in the API's objects."""

import random
from collections.abc import Iterator
from itertools import count
from typing import Final

from berth.api import names
from berth.cluster.raw import Json
from berth.sandbox.kubelets import OUTCOME_IF_DELETED, RUN_FOR, TERMINATE_AFTER

QUEUE: Final = "main"
URGENT: Final = "urgent"
# The exit code of a pod that fails by itself, and the annotation on one that is drained.
OWN_FAILURE: Final = 42
DRAINED: Final = "example.com/drained"
IGNORE_DISRUPTIONS: Final = {
    "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]
}
SET_UP: Final[list[Json]] = [
    {"apiVersion": names.API_VERSION, "kind": "JobQueue", "metadata": {"name": QUEUE}, "spec": {}},
    {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": URGENT},
        "value": 1000,
    },
]

# Each kind, and how often it comes in twelve.
_KINDS = {"gang": 2, "ranks": 3, "waves": 2, "sweep": 2, "unqueued": 1, URGENT: 2}
_ANNOTATIONS = {"ranks": {names.ON_MEMBER_LOSS: "RestartAll"}, "sweep": {names.MIN_MEMBER: "1"}}


def seeded_jobs(chance: random.Random) -> Iterator[Json]:
    """Each is named after its kind."""
    numbers = count()
    while True:
        for kind in chance.sample(list(_KINDS), sum(_KINDS.values()), counts=list(_KINDS.values())):
            yield _job(kind, f"{kind}-{next(numbers)}", chance)


def _job(kind: str, name: str, chance: random.Random) -> Json:
    alone = kind in ("sweep", "unqueued")
    pods, gpus = (3, 1) if alone else (chance.randint(2, 3), chance.choice((2, 4)))
    script = {
        RUN_FOR: f"{chance.randint(3, 6)}s",
        TERMINATE_AFTER: f"{chance.randint(0, 2)}s",
        OUTCOME_IF_DELETED: chance.choice(("Failed", "Succeeded")),
    }
    pod = {
        "schedulerName": names.SCHEDULER,
        "priorityClassName": URGENT if kind == URGENT else "",
        "restartPolicy": "Never",
        "containers": [
            {"name": "main", "image": "example.com/train:1", "resources": {"limits": {names.GPU: gpus}}}
        ],
    }
    spec: Json = {
        "template": {"metadata": {"annotations": script}, "spec": pod},
        "parallelism": pods,
        "completions": pods * 2 if kind in ("waves", "sweep") else pods,
        "completionMode": "Indexed" if kind == "ranks" else chance.choice(("Indexed", "NonIndexed")),
    }
    per_index = alone and spec["completionMode"] == "Indexed"
    spec["backoffLimitPerIndex" if per_index else "backoffLimit"] = chance.choice((0, 1, 2, 2))
    spec |= chance.choice(({}, {"podReplacementPolicy": "Failed"}, {"podFailurePolicy": IGNORE_DISRUPTIONS}))
    labels = {} if kind == "unqueued" else {names.QUEUE: QUEUE}
    metadata = {"name": name, "labels": labels, "annotations": _ANNOTATIONS.get(kind, {})}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}
