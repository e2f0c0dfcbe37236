"""The objects of each kind of work. kube-scheduler ignores gangs and quotas, and counts a share's percent."""

from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.speed import manifests
from benchmarks.speed.contenders import DEFAULT_SCHEDULER
from benchmarks.speed.manifests import ZONE, asks
from berth.api import names
from berth.cluster.client import Json

_GANG = 8
_TEAMS = 100
_REPLICAS = 50

# For so many pods.
Work = Callable[[int], Iterator[Json]]
pod = partial(manifests.pod, scheduler=DEFAULT_SCHEDULER)


def namespace(name: str) -> Json:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


def whole_cards(pods: int) -> Iterator[Json]:
    return (pod(f"pod-{number}", asks(gpus=1)) for number in range(pods))


def gangs(pods: int) -> Iterator[Json]:
    teams, count = [f"team-{number}" for number in range(_TEAMS)], -(-pods // _GANG)
    yield from map(namespace, teams)
    # Each team is guaranteed half of what it asks, and borrows the rest.
    limits = {"min": {names.GPU: pods // _TEAMS // 2}, "max": {names.GPU: pods}}
    yield from (own("ElasticQuota", {"name": team}, namespaces=[team], **limits) for team in teams)
    for first, team in enumerate(teams):
        sizes = {f"gang-{n}": min(_GANG, pods - n * _GANG) for n in range(first, count, _TEAMS)}
        for gang, size in sizes.items():
            yield own("PodGroup", {"name": gang, "namespace": team}, minMember=size)
        for gang, size in sizes.items():
            for member in range(size):
                yield pod(f"{gang}-{member}", asks(gpus=1), namespace=team, labels={names.POD_GROUP: gang})


def shares(pods: int) -> Iterator[Json]:
    sizes = (10, 25, 30, 50)
    return (pod(f"pod-{number}", asks(percent=sizes[number % len(sizes)])) for number in range(pods))


def kept_apart(pods: int) -> Iterator[Json]:
    """Services whose replicas share no node, and are even over the zones."""
    replicas = min(_REPLICAS, max(1, pods // 100))
    for number in range(pods):
        labels = {"app": f"service-{number // replicas}"}
        own = {"labelSelector": {"matchLabels": labels}}
        apart = {"requiredDuringSchedulingIgnoredDuringExecution": [own | {"topologyKey": names.HOSTNAME}]}
        even = own | {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        yield pod(
            f"pod-{number}",
            asks(gpus=1),
            labels=labels,
            affinity={"podAntiAffinity": apart},
            topologySpreadConstraints=[even],
        )


def own(kind: str, metadata: Json, **spec: object) -> Json:
    return {"apiVersion": names.API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}
