"""A busy cluster with a little of everything, which the real scheduler has filled."""

from datetime import datetime

from msgspec import structs

from berth.api import names
from berth.api.inventory import IdleReport, parse_inventory
from berth.sandbox import dra, nodes
from berth.sandbox.examples import load_examples
from berth.whatif import kinds
from berth.whatif.snapshot import Settings, Snapshot, snapshot_lines
from berth.whatif.store import annotated, edited
from berth.whatif.world import World
from tests.support.manifests import a_deployment, a_group, a_job, a_pod, a_queue, a_quota, in_maintenance
from tests.support.why import as_old

BEGAN = datetime.fromisoformat("2027-03-09T08:00:00Z").timestamp()
MINUTE = 60
_TEAMS = {"language": 40, "vision": 24, "speech": 12, "robotics": 8, "search": 12, "interns": 1}


def empty():
    return Snapshot(BEGAN, {kind: [] for kind in kinds.KINDS}, Settings())


def save(snapshot, path):
    path.write_bytes(b"".join(snapshot_lines(snapshot)))
    return path


def snapshot_of(world):
    """With the status that the operator would have written, and the selectors that a world does without."""

    def stored(body):
        # A world's times have fractions, which would put a job's creation after its release.
        body = edited(body, "metadata", creationTimestamp=body["metadata"]["creationTimestamp"][:19] + "Z")
        if body["apiVersion"] == names.API_VERSION:
            return body | {"status": world.status_of(body)}
        if body["kind"] == kinds.REPLICA_SET.name:
            return edited(
                body, "spec", selector={"matchLabels": body["spec"]["template"]["metadata"]["labels"]}
            )
        return body

    objects = {kind: [as_old(stored(each)) for each in world.store.all(kind)] for kind in kinds.KINDS}
    return Snapshot(world.now, objects, Settings())


def queued(name, team, pods, gpus, runtime=None, *, queue="training", model="H100", **marks):
    pod = a_pod(name, namespace=team, cpu=8, gpus=gpus, annotations={names.GPU_MODELS: model})
    terms = {names.EXPECTED_RUNTIME: runtime} if runtime else {}
    labels = {names.QUEUE: queue}
    return a_job(name, pod, labels=labels, annotations=terms | marks, parallelism=pods, completions=pods)


def _service(name, team, replicas, model, **asks):
    pod = a_pod(name, namespace=team, cpu=2, annotations={names.GPU_MODELS: model} if model else {}, **asks)
    return a_deployment(name, replicas, pod)


def _nodes():
    def place(number):
        return {
            "topology.kubernetes.io/zone": f"east-{'ab'[number % 2]}",
            "example.com/rack": f"r{number % 4 + 1}",
        }

    for number in range(1, 9):
        yield nodes.managed_node(f"h100-{number}", ["80Gi"] * 8, model="H100", cpu=192, labels=place(number))
    for number in range(1, 7):
        node = nodes.managed_node(
            f"a100-{number}", ["40Gi"] * 8, model="A100", labels=place(number), unhealthy=[5] * (number == 2)
        )
        yield in_maintenance(node, BEGAN + 600 * MINUTE, "4h") if number == 6 else node
    for number in range(1, 3):
        yield nodes.spot_node(
            nodes.managed_node(f"l4-{number}", ["24Gi"] * 8, model="L4", labels=place(number))
        )
    yield nodes.single_mig_node("mig-1", "1g.10gb", 7, model="A100-SXM4-80GB", labels=place(0))
    yield nodes.fpga_node("fpga-1", 4, model="U250", labels=place(1))
    yield nodes.plain_node("cpu-1", labels=place(0), cordoned=True)
    yield dra.dra_node()


def _quotas():
    def quota(name, gpus, **spec):
        return a_quota(name, min={names.GPU: str(gpus)}, **spec)

    yield quota("research", 85, max={names.GPU: "140"})
    for team, gpus in _TEAMS.items():
        yield {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": team}}
        parent = {} if team == "search" else {"parent": "research"}
        limit = {"max": {names.GPU: "2"}} if team == "interns" else {}
        yield quota(team, gpus, namespaces=[team], **parent, **limit)


def _gang_with_pods_to_come():
    executors = {"resources": {names.GPU: "1"}, "nodeSelector": {names.GPU_MODEL: "A100"}}
    roles = [{"name": "driver", "minMember": 1}, {"name": "executor", "minMember": 3, **executors}]
    yield a_group("indexer", 4, namespace="search", roles=roles, scheduleTimeoutSeconds=3600)
    yield a_pod("indexer", namespace="search", cpu=1, group="indexer", role="driver")


def _waves():
    """Each with the minutes that pass after it."""
    queues = [a_queue("training", priority=10), a_queue("experiments", order="FairShare")]
    yield [*_nodes(), *dra.dra_objects(), *_quotas(), *queues], 0
    claims = [each for example in load_examples("dra") for each in example.manifests]
    yield (
        [
            queued("pretrain-7b", "language", 3, 8, "5h"),
            _service("ranker", "search", 10, "L4", gpu_memory="12Gi"),
            _service("transcribe", "speech", 9, "L4", gpu_memory="8Gi"),
            _service("notebook", "interns", 9, "L4", gpu_memory="6Gi"),
            _service("embedder", "search", 6, "A100", gpus=1),
            _service("ocr", "vision", 5, None, gpus=1, nodeSelector={names.HOSTNAME: "mig-1"}),
            _service("codec", "speech", 3, None, resources={nodes.FPGA: 1}),
            *(each | {"metadata": each["metadata"] | {"namespace": "language"}} for each in claims),
        ],
        25,
    )
    yield (
        [
            queued("diffusion-xl", "vision", 2, 8, "4h"),
            queued("grasp-policy", "robotics", 3, 4, queue="experiments", model="A100"),
            queued("segmenter", "vision", 5, 2, "3h", queue="experiments", model="A100"),
        ],
        30,
    )
    yield (
        [
            queued("asr-large", "speech", 3, 4, "150m"),
            queued("distil", "language", 3, 2, "2h", queue="experiments", model="A100"),
        ],
        15,
    )
    yield [queued("pretrain-70b", "language", 5, 8, "3h")], 5
    yield [queued("eval-suite", "search", 2, 2, "90m"), queued("sim-to-real", "robotics", 1, 4, "2h")], 10
    yield (
        [
            queued("video-gen", "vision", 3, 8, "2h"),
            queued("voice-clone", "speech", 2, 8),
            *_gang_with_pods_to_come(),
            queued("ablation", "vision", 4, 8, "1h", queue="experiments", model="A100"),
        ],
        5,
    )


def busy_world():
    world = World(empty())
    for manifests, minutes in _waves():
        for each in manifests:
            world.apply(each)
        world.settle()
        world.store.now += minutes * MINUTE
        world.settle()
    _report_idle(world, "embedder")
    return world


def _report_idle(world, prefix):
    pods = [each for each in world.store.all(kinds.POD) if each["metadata"]["name"].startswith(prefix)]
    node = world.store.get(kinds.NODE, "", pods[0]["spec"]["nodeName"])
    now, inventory = int(world.now), parse_inventory(node["metadata"]["annotations"][names.INVENTORY])
    since = {f"old-{each['metadata']['uid']}": now - 47 * MINUTE for each in pods}
    reported = structs.replace(inventory, idle=IdleReport(now, now + 5 * MINUTE, since))
    world.store.put(annotated(node, {names.INVENTORY: reported.to_json()}))
