"""Letting a pod onto more nodes, or ahead of others."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, product
from typing import TypeVar

from berth.api import names
from berth.api.gpu_models import model_matches
from berth.api.kinds import GPU_SHARE_CLAIM
from berth.cluster.client import Json
from berth.cluster.dialects import keys
from berth.cluster.raw import branch, dig
from berth.placement.devices.gpus import model_allowed
from berth.placement.model import Node, NumaPolicy
from berth.placement.model.constraints import Taint
from berth.placement.model.workloads import PriorityClass
from berth.placement.quotas.charges import kinds_on
from berth.why.case import Case
from berth.why.draft import Draft, Lever, switch
from berth.why.subject import Objects
from berth.why.templates import Sources

T = TypeVar("T")

# Of the things that there is one of for each node, only those of the nearest nodes are tried.
_TRIED = 6
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_AFFINITIES = {
    "nodeAffinity": "node affinity",
    "podAffinity": "pod affinity",
    "podAntiAffinity": "pod anti-affinity",
}
_SIDES = ("labels", "annotations")
# These say that a node is failing, going or the control plane's. No workload should be told to ignore them.
_NOT_FOR_WORKLOADS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/",
)


def first_few(candidates: Iterable[T]) -> list[T]:
    return list(islice(dict.fromkeys(candidates), _TRIED))


def constraint_levers(case: Case, objects: Objects, sources: Sources, nodes: list[Node]) -> Iterator[Lever]:
    """`nodes` has the nearest miss first."""

    def lever(family: str, words: str, change: Callable[[Json], object]) -> Lever:
        return switch(family, words, lambda draft: sources.edit(draft, change))

    def anywhere(*path: str) -> bool:
        return any(dig(template, *path) for template in sources.templates)

    for model in first_few(_barred_models(case, nodes)):
        yield switch(
            "model", f"allow the GPU model {model} too", partial(_allow, case, objects, sources, model)
        )
    for taint in first_few(_barring_taints(case, nodes)):
        words = f"tolerate the taint {taint.key}{'=' * bool(taint.value)}{taint.value}:{taint.effect}"
        yield lever("taint", words, partial(_tolerate, taint))
    selectors = (dig(template, "spec", "nodeSelector", default={}) for template in sources.templates)
    for key, value in first_few(pair for selector in selectors for pair in selector.items()):
        words = f"drop {key}: {value} from its nodeSelector"
        yield lever("selector", words, partial(_drop, ("spec", "nodeSelector"), key))
    for field, noun in _AFFINITIES.items():
        if anywhere(*(path := ("spec", "affinity", field)), _REQUIRED):
            yield lever(field, f"drop its required {noun}", partial(_drop, path, _REQUIRED))
    if any(each.when_unsatisfiable == "DoNotSchedule" for pod in case.pods for each in pod.shape.spread):
        yield lever("spread", "set its topologySpreadConstraints to ScheduleAnyway", _spread_softly)
    pinnings = [pod.shape.pinning for pod in case.pods if pod.shape.pinning]
    if any(each.numa is not NumaPolicy.BEST_EFFORT for each in pinnings):
        words = f"set {names.NUMA_POLICY} to {NumaPolicy.BEST_EFFORT}"
        yield lever("numa", words, partial(_annotate, names.NUMA_POLICY, NumaPolicy.BEST_EFFORT.value))
    if any(each.cpu for each in pinnings):
        words = f"drop {names.CPU_POLICY}, and run without cores of its own"
        yield lever("pinning", words, partial(_drop, ("metadata", "annotations"), names.CPU_POLICY))
    if not all(pod.preemptible for pod in case.pods):
        found = (each for each in keys.SHIELDS if any(anywhere("metadata", side, each) for side in _SIDES))
        key = next(found, f"the label {names.PREEMPTIBLE}")
        words = f"drop {key}, so that it may borrow and be reclaimed"
        yield lever("preemptible", words, _unshield)
    if anywhere("spec", "schedulingGates"):
        yield lever("gates", "remove its scheduling gates", partial(_drop, ("spec",), "schedulingGates"))


def scheduler_levers(sources: Sources, served: Sequence[str]) -> Iterator[Lever]:
    def hand_over(template: Json) -> None:
        branch(template, "spec")["schedulerName"] = served[0]

    if any(dig(template, "spec", "schedulerName") not in served for template in sources.templates):
        words = f"set schedulerName to {served[0]}"
        yield switch("scheduler", words, lambda draft: sources.edit(draft, hand_over))


def priority_lever(case: Case, sources: Sources) -> Lever:
    classes = case.scheduler.cluster.catalog.all(PriorityClass)
    own = min((pod.priority for pod in case.pods), default=0)
    higher = sorted(
        (name for name, each in classes.items() if each.value > own and not name.startswith("system-")),
        key=lambda name: (classes[name].value, name),
    )

    def promote(at: int, template: Json) -> None:
        branch(template, "spec")["priorityClassName"] = higher[at]
        # The API server fills these in, and refuses values that differ from the class's.
        for field in ("priority", "preemptionPolicy"):
            _drop(("spec",), field, template)

    return Lever(
        "priority",
        lambda at: f"use the PriorityClass {higher[at]}",
        lambda draft, at: sources.edit(draft, partial(promote, at)),
        range(len(higher)),
    )


def _unshield(template: Json) -> None:
    for side, key in product(_SIDES, (names.PREEMPTIBLE, *keys.SHIELDS)):
        _drop(("metadata", side), key, template)


def _barred_models(case: Case, nodes: list[Node]) -> Iterator[str]:
    choosy = {pod.shape.models for pod in case.pods if pod.shape.takes_cards and pod.shape.models}
    for node in nodes if choosy else ():
        for model in filter(None, (kind.model for kind in kinds_on(node))):
            if not all(model_allowed(models, model) for models in choosy):
                yield model


def _allow(case: Case, objects: Objects, sources: Sources, model: str, draft: Draft) -> None:
    def extend(template: Json) -> None:
        if listed := dig(template, "metadata", "annotations", names.GPU_MODELS):
            _annotate(names.GPU_MODELS, ",".join(_with_model(listed.split(","), model)), template)
            if not template["metadata"]["annotations"][names.GPU_MODELS]:
                _drop(("metadata", "annotations"), names.GPU_MODELS, template)

    sources.edit(draft, extend)
    for key in dict.fromkeys(pod.claim for pod in case.pods if pod.claim):
        claim = objects.get(GPU_SHARE_CLAIM.kind, *key.split("/"))
        if claim and dig(claim, "spec", "models"):
            draft.of(claim)["spec"]["models"].append(model)


def _with_model(selectors: list[str], model: str) -> list[str]:
    """Without the `!MODEL` that bars it, and with its name unless all models are then allowed."""
    stripped = (each.strip() for each in selectors)
    kept = [each for each in stripped if not (each.startswith("!") and model_matches(each[1:], model))]
    return kept if model_allowed(kept, model) else [*kept, model]


def _barring_taints(case: Case, nodes: list[Node]) -> Iterator[Taint]:
    tolerated = {pod.shape.tolerations for pod in case.pods}
    for taint in dict.fromkeys(taint for node in nodes for taint in node.taints):
        barring = not all(any(each.tolerates(taint) for each in listed) for listed in tolerated)
        if barring and taint.effect != "PreferNoSchedule" and not taint.key.startswith(_NOT_FOR_WORKLOADS):
            yield taint


def _tolerate(taint: Taint, template: Json) -> None:
    match = {"operator": "Equal", "value": taint.value} if taint.value else {"operator": "Exists"}
    spec = branch(template, "spec")
    spec["tolerations"] = [
        *dig(spec, "tolerations", default=()),
        {"key": taint.key, **match, "effect": taint.effect},
    ]


def _spread_softly(template: Json) -> None:
    for constraint in dig(template, "spec", "topologySpreadConstraints", default=()):
        constraint["whenUnsatisfiable"] = "ScheduleAnyway"
        constraint.pop("minDomains", None)


def _annotate(key: str, value: str, template: Json) -> None:
    branch(template, "metadata", "annotations")[key] = value


def _drop(path: tuple[str, ...], key: str, template: Json) -> None:
    with suppress(KeyError):
        del dig(template, *path, default={})[key]
