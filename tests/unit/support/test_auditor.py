import ast
import json
import sys
from pathlib import Path

import pytest

from tests.support import auditor
from tests.support.agents import an_agent, disabling, reporting, unregistered
from tests.support.auditor import audit, audit_binds, audit_status
from tests.support.manifests import a_claim, a_container, a_group, a_node, a_pod, a_quota

WHOLE = (16384, 100)


def two_cards(**node):
    return a_node("n", cards=["16Gi", "16Gi"], cpu=4, **node)


def bound(name, grants=None, *, phase="Running", **pod):
    """`grants` maps a container to its (card, MiB, percent) triples."""
    manifest = a_pod(name, node="n", **pod) | {"status": {"phase": phase}}
    if grants:
        containers = {
            container: {
                "gpus": [
                    {"index": card, "uuid": f"GPU-n-{card}", "memoryMiB": mib, "percent": percent}
                    for card, mib, percent in triples
                ]
            }
            for container, triples in grants.items()
        }
        allocation = json.dumps({"version": 1, "containers": containers})
        manifest["metadata"]["annotations"]["berth.dev/allocation"] = allocation
    return manifest


def share(name, card, gib, percent=0):
    return bound(
        name, {"main": [(card, gib * 1024, percent)]}, gpu_memory=f"{gib}Gi", gpu_percent=percent or None
    )


def with_init(sidecar):
    grants = {"warm": [(0, 10240, 0)], "main": [(0, 10240, 0)]}
    init = a_container("warm", gpu_memory="10Gi", sidecar=sidecar)
    return bound("a", grants, gpu_memory="10Gi", init_containers=[init])


@pytest.mark.parametrize(
    ("node", "agents", "fault"),
    [
        (two_cards(), [an_agent("n")], None),
        (disabling(two_cards(), "1"), [], None),
        (disabling(two_cards(), "1, 0"), [], "out of service"),
        (two_cards(unhealthy=[0]), [], "out of service"),
        (reporting(two_cards(), not_serving="it stops"), [], "isn't serving"),
        (unregistered(two_cards()), [], "isn't serving"),
        (two_cards(), [an_agent("n", ready=False)], "isn't serving"),
    ],
)
def test_a_bind_needs_a_serving_agent_and_a_sound_card(node, agents, fault):
    findings = audit_binds([node], agents, [share("a", 0, 1)])

    assert [fault in each for each in findings] == [True] * bool(fault)


def test_a_seat_on_a_disabled_card():
    allocation = share("a", 0, 1)["metadata"]["annotations"]["berth.dev/allocation"]
    group = a_group("g", 1) | {
        "status": {"reservation": [{"node": "n", "count": 1, "allocation": allocation}]}
    }

    assert audit_status([disabling(two_cards(), "0")], [], [group], 0) == [
        "node n: a seat is kept on a card that is out of service"
    ]


def test_it_imports_only_the_standard_library():
    parts = Path(auditor.__file__).parent.glob("*.py")
    tree = (node for part in parts for node in ast.walk(ast.parse(part.read_text())))
    imports = [node for node in tree if isinstance(node, ast.Import | ast.ImportFrom)]
    modules = {getattr(node, "module", alias.name) or "." for node in imports for alias in node.names}
    modules = {module for module in modules if not module.startswith(auditor.__name__)}

    assert "re" in modules
    assert {module.split(".")[0] for module in modules} <= sys.stdlib_module_names - {"importlib"}


SOUND = {
    "exactly full": [
        share("a", 0, 10, 50),
        share("b", 0, 6, 50),
        bound("c", {"main": [(1, *WHOLE)]}, gpus=1),
    ],
    "an init container reuses the card": [with_init(sidecar=False)],
    "finished pods hold nothing": [bound("a", cpu=4, phase="Succeeded"), bound("b", cpu="4000m")],
    "an init container runs before the app": [bound("a", cpu=3, init_containers=[a_container("i", cpu=4)])],
    "percent alone": [bound("a", {"main": [(0, 4915, 30)]}, gpu_percent=30)],
    "split over two cards": [
        bound(
            "a",
            {"main": [(0, 4096, 0), (1, 4096, 0)]},
            gpu_memory="8Gi",
            annotations={"berth.dev/gpu-count": "2"},
        )
    ],
}

FAULTY = {
    "cpu is overbooked: 4001 of 4000": [bound("a", cpu=4), bound("b", cpu="1m", scheduler="other")],
    "cpu is overbooked: 5000": [bound("a", cpu=3, init_containers=[a_container("s", cpu=2, sidecar=True)])],
    "cpu is overbooked: 4250": [bound("a", cpu=4, overhead={"cpu": "250m"})],
    "xilinx.com/fpga is overbooked: 1 of 0": [bound("a", resources={"xilinx.com/fpga": 1})],
    "pods is overbooked: 111 of 110": [bound(f"p{number}") for number in range(111)],
    "card 0 is overbooked: memoryMiB 17408 of 16384": [share("a", 0, 10), share("b", 0, 7)],
    "card 0 is overbooked: memoryMiB 20480": [with_init(sidecar=True)],
    "card 1 is overbooked: percent 110 of 100": [share("a", 1, 1, 60), share("b", 1, 1, 50)],
    "card 0 is held whole and shared by default/a, default/b": [
        bound("a", {"main": [(0, *WHOLE)]}, gpus=1),
        share("b", 0, 1),
    ],
    "need 2 whole cards, and 1 are left": [share("a", 0, 1), bound("b", gpus=2, scheduler="other")],
    "main asks 1 cards and has 0": [bound("a", gpus=1)],
    "main asks 0 cards and has 1": [bound("a", {"main": [(0, 1, 0)]})],
    "main asks 2 cards and has 1": [bound("a", {"main": [(0, *WHOLE)] * 2}, gpus=2)],
    "main asks memoryMiB 8192 and has 8191": [bound("a", {"main": [(0, 8191, 0)]}, gpu_memory="8Gi")],
    "main asks percent 100 and has 50": [bound("a", {"main": [(0, 16384, 50)]}, gpus=1)],
    "main asks memoryMiB 2048 and has 1024": [bound("a", {"main": [(0, 1024, 0)]}, claim="small")],
    "names the unknown card GPU-n-7": [share("a", 7, 1)],
    "unknown container ghost": [bound("a", {"ghost": [(0, 1, 0)]})],
    "allocation that can't be read": [bound("a", annotations={"berth.dev/allocation": "{"})],
}


@pytest.mark.parametrize("case", SOUND)
def test_a_sound_node_has_no_finding(case):
    assert audit([two_cards()], SOUND[case]) == []


@pytest.mark.parametrize("fault", FAULTY)
def test_it_catches(fault):
    findings = audit([two_cards()], FAULTY[fault], claims=[a_claim("small", memoryPerGPU="2Gi")])

    assert any(fault in finding for finding in findings), findings


def test_it_catches_a_share_of_a_card_that_another_scheduler_s_pod_holds():
    card = {"index": 0, "uuid": "GPU-n-0", "model": "V100", "memoryMiB": 16384, "heldBy": "u1"}
    node = two_cards(annotations={"berth.dev/inventory": json.dumps({"version": 1, "gpus": [card]})})

    assert audit([node], [share("a", 0, 1)]) == [
        "node n: card 0 is held whole and shared by default/a, uid u1"
    ]


def test_it_catches_a_share_on_an_unmanaged_node():
    findings = audit([a_node("n", gpus=2)], [bound("a", claim="small")])

    assert "node n: pod default/a has a share on an unmanaged node" in findings


def test_it_catches_a_partial_gang():
    gang = [a_group("g", 2, roles=[{"name": "ps", "minMember": 1}])]
    worker, waiting = bound("w", group="g"), a_pod("p", group="g", role="ps")

    assert audit([], [waiting], gang) == []
    assert audit([], [worker, bound("p", group="g", role="ps", phase="Succeeded")], gang) == []
    assert audit([], [worker, waiting], gang) == [
        "gang default/g: is partial: 1 of 2 members are bound",
        "gang default/g: is partial: 0 of 1 members of role ps are bound",
    ]


def test_a_quota_over_its_max_is_found():
    limits = {"cpu": "1", "nvidia.com/gpu": "1.25", "berth.dev/gpu.v100": "1.5", "berth.dev/gpu.V10": 0}
    quotas = [a_quota("root", max=limits), a_quota("team", parent="root", namespaces=["default"])]
    pods = [bound("whole", {"main": [(0, *WHOLE)]}, gpus=1, cpu=1), share("quarter", 1, 2, percent=25)]
    assert audit([two_cards()], [*pods, bound("elsewhere", namespace="x", cpu=1)], quotas=quotas) == []

    assert audit([two_cards()], [*pods, share("half", 1, 8), bound("more", cpu="1m")], quotas=quotas) == [
        "quota root: cpu is over its max: 1.001 of 1",
        "quota root: nvidia.com/gpu is over its max: 1.75 of 1.25",
        "quota root: berth.dev/gpu.v100 is over its max: 1.75 of 1.5",
    ]


def test_a_seat_may_lie_only_under_a_pod_that_is_leaving_in_time():
    pod = share("a", 0, 10)
    seat = {"node": "n", "count": 1, "allocation": pod["metadata"]["annotations"]["berth.dev/allocation"]}
    groups = [a_group("g", 1) | {"status": {"reservation": [seat]}}]
    overbooked = ["node n: card 0 is overbooked by seats: memoryMiB 20480 of 16384"]
    assert audit_status([two_cards()], [pod], groups, 0) == overbooked

    pod["metadata"]["deletionTimestamp"] = "1970-01-01T00:01:00Z"

    assert audit_status([two_cards()], [pod], groups, 90) == []
    assert audit_status([two_cards()], [pod], groups, 91) == overbooked


def test_a_history_is_in_order():
    history = [{"time": f"1970-01-01T00:0{minute}:00Z", "event": "Released"} for minute in (2, 1)]

    assert audit_status([], [], [a_group("g", 1) | {"status": {"history": history}}], 0) == [
        "gang default/g: its history is out of order",
        "gang default/g: its history has Released twice in a row",
    ]


def test_it_finds_a_move_whose_pod_stays_and_whose_seat_is_taken():
    pod = share("a", 0, 10)
    pod["metadata"]["uid"] = "a"
    seat = {"node": "n", "allocation": json.loads(pod["metadata"]["annotations"][auditor.objects.ALLOCATION])}
    record = json.dumps({"underWay": [{"uid": "a", "namespace": "default", "name": "a", **seat}]})

    assert auditor.audit_moves([two_cards()], [pod], record, 0) == [
        "move of default/a: a seat is held although the pod stays",
        "move of default/a: nothing would make the pod again",
        "node n: card 0 is overbooked by seats: memoryMiB 20480 of 16384",
    ]
