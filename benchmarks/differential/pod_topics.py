"""Random clusters, and for each filter a random pod that no other filter can turn down."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from random import Random

from benchmarks.differential.world import NAMESPACES, Probe, World, container, manifest, pod
from berth.cluster.raw import Json, dig

# The first four nodes take a pod that asks for nothing.
RESIZING, OVERCOMMITTED = 0, 1
OPEN, TAINTED, CORDONED, NEARLY_FULL = 4, 4, 5, 6
NODES = 7

RUNTIME_CLASS = manifest(
    "node.k8s.io/v1", "RuntimeClass", "heavy", handler="heavy", overhead={"podFixed": {"cpu": "2"}}
)

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_APPS = ("a", "b")
_UNITS = {"cpu": "", "memory": "Gi", "ephemeral-storage": "Gi", "hugepages-1Gi": "Gi", "example.com/nic": ""}


def build_world(name: str, random: Random) -> World:
    world = World(name, random)
    for _ in range(14):
        resident = pod(_namespace(world), _labels(world), **_serving(world), **_shunning(world))
        world.add_resident(world.one_of(0, 0, 1, 1, 2, 3, 4, 5, 6), resident)
        if world.chance(0.2):
            world.terminating.append(resident)
    world.add_resident(RESIZING, _resizing(world))
    world.add_resident(OVERCOMMITTED, pod(containers=[container(amounts={"cpu": "100"})]))
    for node in (2, 3):
        amounts = _amounts(world, *_UNITS, most=4)
        resident = world.add_resident(node, pod(containers=[container(amounts=amounts)]))
        if world.chance(0.25):
            resident["status"] = {"phase": "Succeeded"}
    on_last = sum(each["spec"]["nodeName"] == world.node_name(NEARLY_FULL) for each in world.residents)
    for node in range(NODES):
        effects = world.some_of("NoSchedule", "NoExecute") if node == TAINTED else ["PreferNoSchedule"]
        world.add_node(
            {resource: f"8{unit}" for resource, unit in _UNITS.items()},
            pods=on_last + world.one_of(0, 1) if node == NEARLY_FULL else 110,
            labels=_node_labels(world, node),
            taints=[f"pool={world.one_of('x', 'y')}:{effect}" for effect in effects],
            cordoned=node == CORDONED,
        )
    return world


def _node_labels(world: World, node: int) -> dict[str, str]:
    labels = {
        world.key("zone"): world.one_of("z1", "z2", "z3"),
        world.key("rack"): world.one_of("r1", "r2", ""),
        "disk": world.one_of("ssd", "hdd"),
        "generation": world.one_of("1", "3", "05", "7", "new"),
    }
    return {world.key("host"): str(node)} | {key: text for key, text in labels.items() if world.chance(0.85)}


def _namespace(world: World) -> str:
    return world.one_of("red", "red", "red", *NAMESPACES)


def _labels(world: World) -> Json:
    return {"app": world.one_of(*_APPS)} | ({"hash": world.one_of("1", "2")} if world.chance(0.8) else {})


def _amounts(world: World, *resources: str, most: int = 10) -> Json:
    return {resource: f"{world.random.randint(1, most)}{_UNITS[resource]}" for resource in resources}


def _open_node(world: World) -> int:
    return world.random.randrange(OPEN)


def _resizing(world: World) -> Json:
    wanted, running, allocated = (_amounts(world, "cpu", most=7) for _ in range(3))
    resident = pod(containers=[container(amounts=wanted)])
    status = {"name": "main", "image": "", "imageID": "", "ready": True, "restartCount": 0}
    status |= {"resources": {"requests": running}, "allocatedResources": allocated}
    pending = {"type": "PodResizePending", "status": "True", "reason": world.one_of("Infeasible", "Deferred")}
    resident["status"] = {"phase": "Running", "containerStatuses": [status], "conditions": [pending]}
    return resident


def _serving(world: World) -> Json:
    number = world.one_of(80, 80, 443)
    port = {"containerPort": number, "hostPort": number, "protocol": world.one_of("TCP", "TCP", "UDP")}
    port["hostIP"] = world.one_of("", "0.0.0.0", "10.0.0.1", "10.0.0.2")
    return world.one_of(
        {"containers": [container(ports=[port])]},
        {"containers": [container(ports=[port])]},
        {"containers": [container(ports=[{"containerPort": number}])], "hostNetwork": True},
        {"initContainers": [container("sidecar", ports=[port], restartPolicy="Always")]},
        {"initContainers": [container("setup", ports=[port])]},
    )


def _selector(world: World) -> Json:
    app = world.one_of(*_APPS)
    expression = world.one_of(
        {"key": "app", "operator": "In", "values": world.some_of(*_APPS, "c")},
        {"key": "app", "operator": "NotIn", "values": [app]},
        {"key": "app", "operator": world.one_of("Exists", "DoesNotExist")},
    )
    by_label: Json = {"matchLabels": {"app": app}}
    return world.one_of(by_label, by_label, {"matchExpressions": [expression]})


def _topology(world: World) -> str:
    return world.key(world.one_of("host", "zone", "rack"))


def _other_namespaces(world: World) -> Json:
    selector = world.one_of(
        {},
        {"matchLabels": {"team": world.one_of("ml", "web")}},
        {"matchExpressions": [{"key": "env", "operator": world.one_of("Exists", "DoesNotExist")}]},
    )
    named = {"namespaces": world.some_of(*NAMESPACES)}
    return world.one_of(named, {"namespaceSelector": selector}, named | {"namespaceSelector": selector})


def with_namespaces_listed(probe: Probe) -> Probe:
    """The same question. kube-scheduler 1.34.3 takes a pod's own negative selector to match any namespace."""
    probe = deepcopy(probe)
    for rule in ("podAffinity", "podAntiAffinity"):
        for term in dig(probe.pod, "spec", "affinity", rule, _REQUIRED, default=()):
            match term.get("namespaceSelector"):
                case {"matchExpressions": [{"key": key, "operator": "DoesNotExist"}]}:
                    selected = {name for name, labels in NAMESPACES.items() if key not in labels}
                    term["namespaces"] = sorted(selected.union(term.get("namespaces", ())))
                    del term["namespaceSelector"]
    return probe


def _label_keys(world: World) -> Json:
    return {world.one_of("matchLabelKeys", "mismatchLabelKeys"): ["hash"]}


def _odd_selector(world: World) -> Json:
    return {"labelSelector": world.one_of(None, {})}


def _nothing(world: World) -> Json:
    return {}


def _shunning(world: World) -> Json:
    """Residents shun only pods with the label `shy`, so that they decide nothing for other topics."""
    if world.chance(0.5):
        return {}
    term = {"topologyKey": _topology(world), "labelSelector": {"matchLabels": {"shy": "yes"}}}
    term |= world.one_of(_nothing, _other_namespaces, _label_keys)(world)
    return {"affinity": {"podAntiAffinity": {_REQUIRED: [term]}}}


def _asking(resource: str, world: World) -> Probe:
    # Huge pages can't be asked for without some CPU or memory.
    amounts = {"memory": "1"} | _amounts(world, resource)
    return Probe(world.one_of(2, 3), pod(containers=[container(amounts=amounts)]))


def _phases(world: World) -> Probe:
    def asking(name: str, **fields: str) -> Json:
        return container(name, _amounts(world, "cpu", most=3), **fields)

    first = [asking("setup"), asking("sidecar", restartPolicy="Always"), asking("warm-up")]
    world.random.shuffle(first)
    return Probe(world.one_of(2, 3), pod(containers=[asking("main")], initContainers=first))


def _overhead(world: World) -> Probe:
    containers = [container(amounts=_amounts(world, "cpu", most=7))]
    return Probe(world.one_of(2, 3), pod(containers=containers, runtimeClassName="heavy"))


def _pod_level(world: World) -> Probe:
    amounts = _amounts(world, world.one_of("cpu", "memory"))
    if world.chance(0.2):
        amounts = {"memory": "1Gi"} | _amounts(world, "hugepages-1Gi")
    sides = world.one_of(("requests", "limits"), ("requests", "limits"), ("limits",))
    own = world.one_of({}, {"cpu": "1"}, {"memory": "1Gi"})
    whole_pod = pod(containers=[container(amounts=own)], resources=dict.fromkeys(sides, amounts))
    return Probe(world.one_of(2, 3), whole_pod)


def _beside_resize(world: World) -> Probe:
    return Probe(RESIZING, pod(containers=[container(amounts=_amounts(world, "cpu", most=6))]))


def _overcommitted(world: World) -> Probe:
    amounts = world.one_of({"cpu": "0", "memory": "1Gi"}, {"cpu": "1m"})
    return Probe(OVERCOMMITTED, pod(containers=[container(amounts=amounts)]))


def _tolerations(world: World) -> list[Json]:
    effect = world.one_of("", "", "NoSchedule", "NoExecute")
    how = world.one_of({"operator": "Exists"}, {"value": "x"}, {"operator": "Equal", "value": "y"})
    return [{"key": "pool", "effect": effect, **how}]


def _cordon(world: World) -> Probe:
    key = world.one_of("node.kubernetes.io/unschedulable", "pool")
    return Probe(CORDONED, pod(tolerations=[{"key": key, "operator": "Exists"}]))


def _expression(operator: str, world: World) -> Json:
    if operator in ("Gt", "Lt"):
        return {"key": "generation", "operator": operator, "values": [world.one_of("1", "3", "5", "6")]}
    if operator in ("In", "NotIn"):
        return {"key": "disk", "operator": operator, "values": world.some_of("ssd", "hdd", "tape")}
    return {"key": world.one_of("disk", "absent"), "operator": operator}


_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")


def _node_affinity(terms: list[Json]) -> Json:
    return {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": terms}}}


def _operator(operator: str, world: World) -> Probe:
    terms = [{"matchExpressions": [_expression(operator, world)]}]
    return Probe(_open_node(world), pod(affinity=_node_affinity(terms)))


def _node_terms(world: World) -> Probe:
    def term() -> Json:
        return {"matchExpressions": [_expression(each, world) for each in world.some_of(*_OPERATORS)]}

    return Probe(_open_node(world), pod(affinity=_node_affinity([term(), world.one_of(term(), {})])))


def _match_fields(world: World) -> Probe:
    name = world.node_name(world.one_of(0, 1, NODES))
    field = {"key": "metadata.name", "operator": world.one_of("In", "NotIn"), "values": [name]}
    return Probe(world.one_of(0, 1), pod(affinity=_node_affinity([{"matchFields": [field]}])))


def _pod_terms(kind: str, extra: Callable[[World], Json], world: World) -> Probe:
    terms = [
        {"topologyKey": _topology(world), "labelSelector": _selector(world), **extra(world)}
        for _ in range(world.one_of(1, 1, 2))
    ]
    return Probe(
        _open_node(world), pod(_namespace(world), _labels(world), affinity={kind: {_REQUIRED: terms}})
    )


def _first_of_its_kind(world: World) -> Probe:
    term = {"topologyKey": _topology(world), "labelSelector": {"matchLabels": {"app": "new"}}}
    labels = {"app": world.one_of("new", "new", "other")}
    return Probe(_open_node(world), pod(labels=labels, affinity={"podAffinity": {_REQUIRED: [term]}}))


def _shunned(world: World) -> Probe:
    return Probe(_open_node(world), pod(_namespace(world), _labels(world) | {"shy": "yes"}))


def _spread(extra: Callable[[World], Json], world: World) -> Probe:
    constraints = [
        {
            "topologyKey": world.key(level),
            "maxSkew": world.one_of(1, 1, 2),
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": _selector(world),
            **extra(world),
        }
        for level in world.some_of("host", "zone", "rack")
    ]
    return Probe(_open_node(world), pod(labels=_labels(world), topologySpreadConstraints=constraints))


def _spread_by_policy(policy: str, world: World) -> Probe:
    probe = _spread(lambda _: {policy: world.one_of("Honor", "Ignore")}, world)
    if policy == "nodeAffinityPolicy":
        hosts = [str(probe.node), *world.some_of(*map(str, range(NODES)))]
        among = {"key": world.key("host"), "operator": "In", "values": hosts}
        probe.pod["spec"]["affinity"] = _node_affinity([{"matchExpressions": [among]}])
    else:
        probe.pod["spec"]["tolerations"] = _tolerations(world)
    return probe


def _mixture(world: World) -> Probe:
    first, second = (POD_TOPICS[each](world) for each in world.random.sample(sorted(_MIXABLE), 2))
    for key, value in second.pod["spec"].items():
        own = first.pod["spec"].setdefault(key, value)
        if key == "affinity":
            own.update(value)
    first.pod["metadata"]["labels"] |= second.pod["metadata"]["labels"]
    return first


POD_TOPICS: dict[str, Callable[[World], Probe]] = {
    **{resource: partial(_asking, resource) for resource in _UNITS},
    "init containers and sidecars": _phases,
    "overhead": _overhead,
    "pod-level resources": _pod_level,
    "resize in place": _beside_resize,
    "overcommitted node": _overcommitted,
    "pod count": lambda world: Probe(NEARLY_FULL, pod()),
    "taints": lambda world: Probe(TAINTED, pod(tolerations=_tolerations(world))),
    "cordon": _cordon,
    "host ports": lambda world: Probe(_open_node(world), pod(**_serving(world))),
    "node selector": lambda world: Probe(_open_node(world), pod(nodeSelector={"disk": "ssd"})),
    **{f"node affinity: {operator}": partial(_operator, operator) for operator in _OPERATORS},
    "node affinity: several terms": _node_terms,
    "node affinity: matchFields": _match_fields,
    **{
        f"{title}{detail}": partial(_pod_terms, kind, extra)
        for title, kind in (("pod affinity", "podAffinity"), ("pod anti-affinity", "podAntiAffinity"))
        for detail, extra in (
            ("", _nothing),
            (": namespaces", _other_namespaces),
            (": label keys", _label_keys),
            (": empty selectors", _odd_selector),
        )
    },
    "pod affinity: first pod": _first_of_its_kind,
    "pod anti-affinity: of placed pods": _shunned,
    "spread": partial(_spread, _nothing),
    "spread: minDomains": partial(_spread, lambda world: {"minDomains": world.one_of(2, 3, 8)}),
    "spread: matchLabelKeys": partial(_spread, lambda _: {"matchLabelKeys": ["hash"]}),
    "spread: empty selectors": partial(_spread, _odd_selector),
    "spread: nodeAffinityPolicy": partial(_spread_by_policy, "nodeAffinityPolicy"),
    "spread: nodeTaintsPolicy": partial(_spread_by_policy, "nodeTaintsPolicy"),
    "two at once": _mixture,
}
_MIXABLE = [topic for topic in POD_TOPICS if topic.startswith(("node ", "pod a", "spread", "taints"))]
