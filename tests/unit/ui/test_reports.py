"""The reports behind `berth ui`, made from a snapshot of a cluster that the scheduler has filled."""

import asyncio
from dataclasses import replace

import pytest

from berth.api import names
from berth.api.inventory import Card, Inventory
from berth.api.kinds import POD_GROUP
from berth.cluster.client import ApiError
from berth.cluster.served import served_names
from berth.placement.reservations.reservations import Reservations
from berth.reports.fleet import gather_fleet
from berth.reports.members import members_of
from berth.reports.saved import SavedApi
from berth.reports.timeline import gather_timeline
from berth.reports.workloads import read_workload
from berth.whatif import kinds
from berth.whatif.snapshot import Settings
from berth.why.subject import Subject
from tests.support import dra
from tests.support.core import START
from tests.support.manifests import a_job, a_node, a_pod, a_queue, in_maintenance
from tests.support.showcase import BEGAN, busy_world, empty, snapshot_of
from tests.support.why import running_for, snapshot_after

HOUR = 3600


@pytest.fixture(scope="module")
def world():
    return busy_world()


@pytest.fixture(scope="module")
def snapshot(world):
    return snapshot_of(world)


def fleet_of(snapshot):
    return asyncio.run(gather_fleet(SavedApi(snapshot), snapshot.taken, pytest.fail))


def spans_of(snapshot):
    lanes = asyncio.run(gather_timeline(SavedApi(snapshot), pytest.fail)).lanes
    return {each.job.job.removeprefix("Job/"): each for lane in lanes for each in lane.spans}


def test_tiles_add_up_to_the_totals_of_top(snapshot):
    fleet = fleet_of(snapshot)
    cards = [tile for node in fleet.nodes for tile in node.tiles if tile.kind == "card"]

    def size(kind):
        return sum(part.size for tile in cards for part in tile.parts if part.kind == kind)

    # Five sevenths of one card and half of another are MIG instances.
    assert size("Pod") + 5 / 7 + 1 / 2 == pytest.approx(fleet.totals[names.GPU].used, abs=0.02)
    assert size("PodGroup") == fleet.gpus_held == 3
    assert sum(bool(tile.fault) for tile in cards) == fleet.totals[names.GPU].unhealthy == 1


def test_each_kind_of_device_has_its_tiles(snapshot):
    nodes = {each.name: each for each in fleet_of(snapshot).nodes}

    def tiles(name):
        return [(tile.kind, tile.dra, [part.namespace for part in tile.parts]) for tile in nodes[name].tiles]

    assert tiles("mig-1") == [("mig", False, ["vision"])] * 5 + [("mig", False, [])] * 2
    assert tiles("fpga-1") == [("device", False, ["speech"])] * 3 + [("device", False, [])]
    assert [kind for kind, dra, _ in tiles("dra-1") if dra] == ["card"] * 3 + ["mig"] * 2
    assert [(part.size, part.note) for part in nodes["l4-1"].tiles[0].parts] == [(0.5, "12Gi")] * 2
    spot = nodes["l4-1"]
    assert (spot.zone, spot.rack, spot.model, spot.tier) == ("east-b", "r2", "L4", "spot")


def test_idleness_and_maintenance_are_as_of_the_snapshot(snapshot):
    fleet = fleet_of(snapshot)
    idle = [part for node in fleet.nodes for tile in node.tiles for part in tile.parts if part.idle_seconds]
    past = fleet_of(snapshot_after([in_maintenance(a_node("n", gpus=1), START + HOUR, "1h")]))

    assert {(part.namespace, part.idle_seconds) for part in idle} == {("search", 47 * 60)}
    assert len(idle) == fleet.idle_pods
    assert (past.nodes[0].maintenance.begun, past.models[0].free) == (False, 1)


def test_a_great_number_of_devices_shares_one_tile():
    node, pod = (
        a_node("n", resources={"xilinx.com/fpga": 10**6}),
        a_pod("p", resources={"xilinx.com/fpga": 250_000}),
    )

    (tile,) = fleet_of(snapshot_after([node, pod])).nodes[0].tiles

    assert (tile.label, [part.size for part in tile.parts]) == ("1000000 of xilinx.com/fpga", [0.25])


def test_a_card_in_mig_mode_without_instances_is_shown_as_out_of_service():
    inventory = Inventory(1, (Card(0, "GPU-0", "A100", 40960, mig=True),)).to_json()

    (node,) = fleet_of(snapshot_after([a_node("n", annotations={names.INVENTORY: inventory})])).nodes

    assert [tile.fault for tile in node.tiles] == ["in MIG mode, without an instance"]


def test_a_card_that_is_cut_on_demand_shows_what_is_used_and_what_is_left():
    cluster = [*dra.nvidia_classes(), a_node("n"), dra.partitionable_slice("n", cards=2)]
    template = dra.a_claim_template("small", dra.mig_request("1g.10gb"))

    (node,) = fleet_of(snapshot_after([*cluster, template, a_pod("p", **dra.from_template("small"))])).nodes

    used, left, whole = sorted(node.tiles, key=lambda tile: (tile.kind == "card", not tile.parts))
    assert (used.label[-7:], [part.name for part in used.parts]) == ("1g.10gb", ["p"])
    assert (left.kind, left.parts, " or " in left.label) == ("mig", [], True)
    assert (whole.kind, whole.parts) == ("card", [])


def test_the_timeline_has_declared_ends_and_unknown_ones(snapshot):
    spans = spans_of(snapshot)

    assert (spans["pretrain-7b"].state, spans["pretrain-7b"].seconds) == ("running", 5 * HOUR)
    assert spans["pretrain-7b"].start == pytest.approx(BEGAN, abs=30)
    assert spans["eval-suite"].state == "backfilled"
    assert (spans["grasp-policy"].state, spans["grasp-policy"].seconds) == ("running", None)
    assert (spans["ablation"].state, spans["ablation"].start) == ("waiting", None)


def test_what_is_shown_as_reserved_is_what_the_core_has_reserved(world, snapshot):
    kept = world.scheduler.cluster.ledger(Reservations).kept
    shown = (each for each in spans_of(snapshot).values() if each.state == "reserved")

    assert kept
    assert {f"{each.job.namespace}/{each.job.pod_group}": each.start for each in shown} == {
        key: each.start for key, each in kept.items()
    }


@pytest.mark.parametrize(
    ("settings", "state"),
    [({}, "reserved"), ({"whenBlocked": "Block"}, "reserved"), ({"whenBlocked": "Skip"}, "waiting")],
)
def test_only_a_queue_that_reserves_shows_a_reservation(settings, state):
    def job(name, **marks):
        return a_job(name, a_pod(name, gpus=1), labels={names.QUEUE: "q"}, **marks)

    first = [
        a_node("n", gpus=1),
        a_queue("q", maxRuntime="3h", **settings),
        job("a", annotations=running_for("1h")),
    ]

    waiting = spans_of(snapshot_after(first, [job("b")]))["b"]

    assert (waiting.state, waiting.seconds) == (state, 3 * HOUR)


@pytest.mark.parametrize(("position", "state"), [(1, "reserved"), (2, "waiting")])
def test_a_job_behind_unseen_ones_is_not_shown_as_reserved(position, state):
    def job(name):
        return a_job(name, a_pod(name, gpus=1), labels={names.QUEUE: "q"}, annotations=running_for("1h"))

    snapshot = snapshot_after([a_node("n", gpus=1), a_queue("q"), job("a")], [job("b")])
    for group in asyncio.run(SavedApi(snapshot).list(POD_GROUP.path())):
        if group["status"].get("queuePosition"):
            group["status"]["queuePosition"] = position

    waiting = spans_of(snapshot)["b"]

    assert (waiting.job.position, waiting.state) == (position, state)


def test_a_workload_has_its_members_and_history(snapshot):
    workload = asyncio.run(read_workload(SavedApi(snapshot), Subject("Job", "search", "eval-suite")))

    found = members_of(workload, snapshot.taken)

    assert [(each.phase, each.node[:4]) for each in found.pods] == [("Running", "h100")] * 2
    assert [(each.event, each.cause) for each in found.history] == [("Released", "Backfilled")]
    assert (found.job.gpus, found.terms[names.EXPECTED_RUNTIME]) == (4, "90m")
    assert [kind for kind, _ in found.related] == ["PodGroup"]


def test_a_snapshot_answers_as_its_api_server_did():
    settings = Settings(scheduler_names=("a", "b"))
    api = SavedApi(
        replace(empty(), settings=settings, unread=(kinds.JOB.resource,), absent=("serviceaccounts",))
    )

    def status(call):
        with pytest.raises(ApiError) as raised:
            asyncio.run(call)
        return raised.value.status

    assert asyncio.run(served_names(api)) == ("a", "b")
    assert status(api.list(kinds.JOB.path)) == 403
    assert status(api.list(kinds.SERVICE_ACCOUNT.path)) == status(api.get("/api/v1/nodes/n")) == 404
    assert status(api.create("/api/v1/nodes", {})) == 405
