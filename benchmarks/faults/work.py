"""The cluster and its work. Two teams want more than there is, and two keep to their `min`."""

import itertools
import random
from collections.abc import Iterator
from typing import Final, NamedTuple

from benchmarks.devices import claiming, gpu_claim, gpu_class, gpu_slice, gpu_template
from benchmarks.job_lives.jobs import IGNORE_DISRUPTIONS, QUEUE, SET_UP, seeded_jobs
from benchmarks.job_lives.judge import restarts_whole
from berth.api import names
from berth.cluster.raw import Json, name_of
from berth.sandbox import kubelets, nodes

BORROWERS: Final = ("vision", "speech")
# Its one gang at a time lies within its guarantee, and has to reclaim it.
OWED: Final = "owed"
# It has two small nodes to itself, and scatters pods over them before it asks for a whole one.
SCATTERED: Final = "scattered"
TEAMS: Final = (*BORROWERS, OWED, SCATTERED)
SERVICES: Final = ("service", "restarting", "shares", "claims", "one-claim")
# Nodes are named after their pool.
POOLS: Final = {"agent": 5, "dra": 2, "small": 2}
CARDS: Final = 4
# A gang that has lost a member, and finds no room for it, is rolled back after this long.
ROLLBACK_SECONDS: Final = 10
CONFIG: Final = {"defragmentation": {"mode": "Move", "maxMovesPerHour": 500}}
# Objects that can never run and stay throughout, each with the reason that it must be given.
MISFITS: Final = {
    "misfit-share": "InvalidRequest",
    "misfit-member": "WaitingForGang",
    "misfit-job": "TooLarge",
}

_QUOTAS = dict.fromkeys(BORROWERS, (4, 16)) | {OWED: (6, 6), SCATTERED: (4, 4)}
_SMALL = "example.com/small"


class Piece(NamedTuple):
    """Its workload is the last manifest. A service is removed once it has been whole for `seconds`."""

    manifests: list[Json]
    seconds: float = 0

    @property
    def name(self) -> str:
        return name_of(self.manifests[-1])


def sort_of(name: str) -> str:
    return name.rpartition("-")[0]


def node_manifests(name: str) -> list[Json]:
    if name.startswith("dra"):
        return [gpu_slice(name, CARDS), nodes.plain_node(name)]
    if name.startswith("small"):
        own: Json = {"labels": {_SMALL: "true"}, "taints": [f"{_SMALL}=true:NoSchedule"]}
        return [nodes.managed_node(name, ["16Gi"] * 2, model="T4", **own)]
    return [nodes.managed_node(name, ["16Gi"] * CARDS, model="V100")]


def cluster_manifests() -> Iterator[Json]:
    yield from (*SET_UP, gpu_class())
    for team, (least, most) in _QUOTAS.items():
        quota = {"namespaces": [team], "min": {names.GPU: least}, "max": {names.GPU: most}}
        yield {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": team}}
        yield from (_object(names.API_VERSION, "ElasticQuota", team, quota), gpu_template(team))
    for pool, count in POOLS.items():
        for number in range(count):
            yield from node_manifests(f"{pool}-{number}")


def misfits() -> Iterator[Json]:
    team, member = BORROWERS[0], {names.POD_GROUP: "misfit-member"}
    share = _pod({names.GPU_PERCENT: 250, names.GPU_SHARE: 1})
    yield _object("v1", "Pod", "misfit-share", share, namespace=team)
    yield _object(names.API_VERSION, "PodGroup", "misfit-member", {"minMember": 100_000}, namespace=team)
    yield _object("v1", "Pod", "misfit-member", _pod({names.GPU: 1}), namespace=team, labels=member)
    job = {"parallelism": 1000, "completions": 1000, "suspend": True}
    template = {"template": {"spec": _pod({names.GPU: 1}, restartPolicy="Never")}}
    queue = {names.QUEUE: QUEUE}
    yield _object("batch/v1", "Job", "misfit-job", job | template, namespace=team, labels=queue)


class Work:
    def __init__(self, seed: int) -> None:
        self._chance = random.Random(seed)
        self._numbers = itertools.count()
        self._jobs = seeded_jobs(random.Random(seed))
        self._services = itertools.cycle(SERVICES)

    def job(self) -> Piece:
        job = next(self._jobs)
        spec, template = job["spec"], job["spec"]["template"]
        job["metadata"]["namespace"] = self._chance.choice(BORROWERS)
        # What admission would do.
        spec["suspend"] = names.QUEUE in job["metadata"]["labels"]
        if restarts_whole(job):
            # As the manual advises, since a drain is often over before the operator is back.
            spec.pop("podReplacementPolicy", None)
            spec["podFailurePolicy"] = IGNORE_DISRUPTIONS
            template["metadata"]["annotations"] |= {
                kubelets.OUTCOME_IF_DELETED: "Failed",
                kubelets.RUN_FOR: "12s",
            }
        if self._chance.random() < 0.25:
            template["spec"]["containers"][0]["resources"] = {}
            template["spec"] |= claiming()
        return Piece([job])

    def service(self) -> Piece:
        choose, sort = self._chance.choice, next(self._services)
        name, team, size = self._name(sort), choose(BORROWERS), choose((2, 3, 4))
        if sort == "shares":
            pod = _pod({names.GPU_MEMORY: choose(("4Gi", "6Gi", "10Gi")), names.GPU_SHARE: 1})
            manifests = [_replica_set(name, team, size, pod)]
        elif sort == "one-claim":
            manifests = [gpu_claim(team, name), _replica_set(name, team, size, _pod({}, **claiming(name)))]
        else:
            cards = 1 if sort == "claims" else choose((1, 2))
            pod = _pod({}, **claiming()) if sort == "claims" else _pod({names.GPU: cards})
            group = {"onMemberLoss": "RestartAll" if sort == "restarting" else "Replace"}
            # Outside a queue nothing is reserved for a large gang, and smaller work can pass it for ever.
            group |= {"queue": QUEUE} if size * cards > CARDS else {}
            manifests = _gang(name, team, size, pod, **group)
        # What restarts whole runs longer, so that faults meet it.
        return Piece(manifests, self._chance.uniform(4, 16) * (2 if sort == "restarting" else 1))

    def owed(self) -> Piece:
        size = self._chance.randint(3, _QUOTAS[OWED][0])
        return Piece(_gang(self._name(OWED), OWED, size, _pod({names.GPU: 1})), self._chance.uniform(1, 4))

    def scattered(self) -> Piece:
        name = self._name(SCATTERED)
        term = {"topologyKey": names.HOSTNAME, "labelSelector": {"matchLabels": {"app": name}}}
        apart = {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": term}]
        }
        return Piece(
            [_replica_set(name, SCATTERED, 2, _small_pod(1, affinity={"podAntiAffinity": apart}))], 15
        )

    def whole_node(self) -> Piece:
        return Piece([_replica_set(self._name("whole-node"), SCATTERED, 1, _small_pod(2))])

    def _name(self, sort: str) -> str:
        return f"{sort}-{next(self._numbers)}"


def _object(api_version: str, kind: str, name: str, spec: Json, **metadata: object) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def _pod(limits: Json, **spec: object) -> Json:
    container = {"name": "main", "image": "example.com/workload:1", "resources": {"limits": limits}}
    return {"schedulerName": names.SCHEDULER, "containers": [container], **spec}


def _small_pod(gpus: int, **spec: object) -> Json:
    tolerations = [{"key": _SMALL, "operator": "Exists"}]
    return _pod({names.GPU: gpus}, nodeSelector={_SMALL: "true"}, tolerations=tolerations, **spec)


def _replica_set(name: str, team: str, size: int, pod: Json, *, gang: bool = False) -> Json:
    labels = {"app": name} | ({names.POD_GROUP: name} if gang else {})
    metadata = {"labels": labels, "annotations": {kubelets.TERMINATE_AFTER: "1s"}}
    spec = {
        "replicas": size,
        "selector": {"matchLabels": labels},
        "template": {"metadata": metadata, "spec": pod},
    }
    return _object("apps/v1", "ReplicaSet", name, spec, namespace=team)


def _gang(name: str, team: str, size: int, pod: Json, **spec: object) -> list[Json]:
    group = {"minMember": size, "scheduleTimeoutSeconds": ROLLBACK_SECONDS, **spec}
    return [
        _object(names.API_VERSION, "PodGroup", name, group, namespace=team),
        _replica_set(name, team, size, pod, gang=True),
    ]
