import asyncio
import contextlib
import http.client
import json
import subprocess
import sys
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from berth.api import names
from berth.cluster.mirror import Loading
from berth.handlers.metrics.series import MAX_SERIES, OTHER
from berth.handlers.metrics.service import Metrics
from berth.sandbox.nodes import spot_node
from berth.sandbox.process import free_port
from tests.support import moves
from tests.support.agents import an_agent, disabling, reporting, unregistered
from tests.support.core import Scenario
from tests.support.manifests import a_node, a_pod, a_policy, a_queue
from tests.support.queues import Jobs
from tests.support.teams import a_team, restarted
from tests.support.tiers import a_fleet, three_tiers, web, webs


class Replica:
    def __init__(self, core):
        self.core = core
        self.loading = Loading(lambda: None)
        self.metrics = Metrics(core.scheduler, self.loading)

    def read(self, name):
        """Values by their labels' values, in the alphabetical order of the labels' names."""
        asyncio.run(self.metrics.tick())
        families = text_string_to_metric_families(asyncio.run(self.metrics.render()).decode())
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return {tuple(value for _, value in sorted(each.labels.items())): each.value for each in samples}

    def renew(self, after=0):
        self.metrics.renewed_at = self.core.advance(after).now
        asyncio.run(self.metrics.tick())
        return self

    def gpu_seconds(self):
        self.read("berth_gpu_seconds_total")
        return self.read("berth_gpu_seconds_total")


def test_an_empty_cluster():
    replica = Replica(Scenario())

    assert replica.read("berth_gpus") == {}
    assert set(replica.read("berth_waiting_pods").values()) == {0}


def test_cards_by_state():
    core = Scenario(
        a_node("a", cards=["16Gi"] * 4, unhealthy=[3]), a_node("b", gpus=8, model="T4"), a_node("cpu")
    )
    on_a = {"annotations": {names.GPU_MODELS: "V100"}}
    core.schedule(a_pod("whole", gpus=1, **on_a), a_pod("five", gpus=5))
    replica = Replica(core.schedule(a_pod("share", gpu_memory="4Gi", gpu_percent=40)))
    card = (str(core.cards_of("share")[0]), "V100", "a")

    assert {labels: n for labels, n in replica.read("berth_gpus").items() if n} == {
        ("V100", "allocated"): 1.4,
        ("V100", "fragmented"): 0.6,
        ("V100", "idle"): 1,
        ("V100", "unavailable"): 1,
        ("T4", "allocated"): 5,
        ("T4", "idle"): 3,
    }
    assert replica.read("berth_largest_idle_gpus") == {("V100",): 1, ("T4",): 3}
    assert replica.read("berth_card_memory_allocated_ratio")[card] == 0.25
    assert replica.read("berth_card_compute_allocated_ratio")[card] == 0.4
    assert sorted(replica.read("berth_card_fragmented_ratio").values()) == [0, 0, 0.6]


def test_failed_cards_and_agents_that_do_not_serve():
    cards = {"cards": ["16Gi"] * 2}
    core = Scenario(
        disabling(reporting(a_node("faulty", **cards), faults={0: "XID 79"}, mps=True), "0,1,typo"),
        unregistered(a_node("gone", **cards)),
        a_node("blind"),
        an_agent("blind", ready=False),
        a_node("sound", **cards),
        an_agent("sound"),
    )
    replica = Replica(core.schedule().advance(120).schedule())

    assert set(replica.read("berth_card_out_of_service")) == {
        ("failed", "0", "faulty", "GPU-faulty-0"),
        ("disabled", "1", "faulty", "GPU-faulty-1"),
    }
    assert replica.read("berth_node_unknown_disabled_gpus") == {("faulty",): 1}
    assert replica.read("berth_node_agent_not_serving") == {("gone",): 1, ("blind",): 1}
    assert replica.read("berth_node_compute_enforced") == {("faulty",): 1, ("gone",): 0, ("sound",): 0}
    assert replica.read("berth_gpus")["V100", "unavailable"] == 4


def test_a_cordoned_nodes_free_cards_are_not_idle():
    node = a_node("a", cards=["16Gi"] * 2)
    node.setdefault("spec", {})["unschedulable"] = True
    gpus = Replica(Scenario(node)).read("berth_gpus")

    assert (gpus["V100", "idle"], gpus["V100", "unavailable"]) == (0, 2)


def test_quotas_and_preemptions():
    core = Scenario(a_node("n", cards=["16Gi"] * 2), a_team("a", 1, 2), a_team("b", 1))
    core.schedule(*(a_pod(f"a{n}", namespace="a", gpus=1) for n in range(2)))
    replica = Replica(core.schedule(a_pod("b", namespace="b", gpus=1)))
    for decision in core.decisions:
        replica.metrics.observe(decision)

    assert replica.read("berth_quota_used") == {("a", names.GPU): 2, ("b", names.GPU): 0}
    assert replica.read("berth_quota_min") == {("a", names.GPU): 1, ("b", names.GPU): 1}
    assert replica.read("berth_quota_max") == {("a", names.GPU): 2}
    assert replica.read("berth_evictions_total")["preemption", "enforce"] == 1
    assert replica.read("berth_waiting_pods")["WaitingForVictims",] == 1
    # The room that is held for b is not b's use yet.
    assert replica.renew().renew(10).gpu_seconds() == {("ecs", "V100", "a", "a", "ecs"): 20}


def test_moves():
    running = [moves.replica("small", gpus=1, node="n0"), a_pod("fixed", gpus=1, node="n1")]
    core = Scenario(a_node("n0", gpus=2), a_node("n1", gpus=2), *running, rules=moves.defragmenting())
    replica = Replica(core.schedule(a_pod("large", gpus=2)).advance(6).schedule())
    for decision in core.decisions:
        replica.metrics.observe(decision)

    assert replica.read("berth_evictions_total")["move", "enforce"] == 1
    assert replica.read("berth_moves_under_way")["defragmentation",] == 1
    moves.replace_evicted(core)
    assert replica.read("berth_moves_total")["arrived", "defragmentation"] == 1


def test_tiers():
    core = Scenario(*a_fleet(), three_tiers()).schedule(*webs(4))
    tiers = Replica(core).read("berth_tier_pods")

    assert tiers == {("default", "reserved"): 1, ("default", "spot"): 1, ("default", "burst"): 2}


def test_queue_depth_and_wait(monkeypatch):
    core = Jobs(a_node("n", gpus=1), a_queue("main"))
    monkeypatch.setattr("time.time", lambda: core.now)
    replica = Replica(core)
    core.submit("first", gpus=1)
    core.submit("second", gpus=1)
    core.advance(100).schedule()

    assert replica.read("berth_queue_jobs") == {("main", "waiting"): 1, ("main", "released"): 1}
    assert replica.read("berth_queue_oldest_wait_seconds")["main",] == pytest.approx(100, abs=1)
    assert replica.read("berth_queue_wait_seconds_count") == {("main",): 1}
    assert Replica(core.advance(1)).read("berth_queue_wait_seconds_count") == {("main",): 0}


def test_gpu_seconds_by_namespace_quota_model_and_tier():
    core = Scenario(
        a_node("a", cards=["16Gi"] * 2), spot_node(a_node("b", gpus=4, model="T4")), a_team("vision", 4)
    )
    core.schedule(three_tiers(), web("share", gpu_percent=25))
    core.add(a_pod("theirs", namespace="vision", gpus=3, node="b", scheduler="default-scheduler"))
    replica = Replica(core).renew().renew(100)
    core.finish("theirs", namespace="vision")

    assert replica.renew(100).gpu_seconds() == {
        ("ecs", "V100", "default", "", "reserved"): 50,
        ("spot", "T4", "vision", "vision", "spot"): 300,
    }


def test_the_capacity_type_is_the_nodes_whatever_the_tenant_calls_its_tier():
    policy = a_policy("cheap", selector={}, tiers=[{"name": "spot", "type": "ecs"}])
    core = Scenario(a_node("reserved", cards=["16Gi"]), policy).schedule(a_pod("p", gpus=1))

    assert Replica(core).renew().renew(10).gpu_seconds() == {("ecs", "V100", "default", "", "spot"): 10}


def test_the_capacity_type_follows_the_nodes_label_and_outlasts_the_node():
    def node(stated):
        return a_node("n", cards=["16Gi"], labels={names.TIER: stated})

    core = Scenario(node("sopt")).schedule(a_pod("p", gpus=1))
    replica = Replica(core).renew().renew(1)
    core.add(node("spot"))
    replica.renew(10)
    core.delete("Node", "n")
    by_type = Counter()
    for (capacity_type, *_), seconds in replica.renew(100).gpu_seconds().items():
        by_type[capacity_type] += seconds

    assert by_type == {"unknown": 1, "spot": 110}


def test_a_failover_loses_no_gpu_second_and_counts_none_twice():
    core = Scenario(a_node("n", gpus=4)).schedule(a_pod("early", gpus=1))
    first = Replica(core).renew().renew(60)
    last_renewal = core.now
    core.advance(10).schedule(a_pod("late", gpus=2))
    core.advance(5)
    # It wakes from a freeze, and still believes that it leads.
    counted = sum(first.gpu_seconds().values())
    second = Replica(restarted(core))
    assert second.gpu_seconds() == {}
    second.metrics.took_over_from = last_renewal
    second.renew().renew(25)

    assert set(second.read("berth_gpu_seconds_total").values()) == {0}
    assert (counted, sum(second.gpu_seconds().values())) == (60, pytest.approx(40 + 2 * 30, abs=2))


def test_a_standby_does_not_describe_the_cluster():
    replica = Replica(Scenario(a_node("n", cards=["16Gi"] * 1)).schedule(a_pod("p", gpus=2)))
    replica.metrics.leading = False

    assert replica.read("berth_leader") == {(): 0}
    assert replica.read("berth_gpus") == replica.read("berth_waiting_pods") == {}


def test_series_are_capped_and_sums_stay_whole():
    count = MAX_SERIES + 8
    core = Scenario(*(a_node(f"n{n}", cards=["16Gi"] * 8) for n in range(count // 8)))
    core.add(*(a_pod("p", namespace=f"t{n}", gpus=1, node=f"n{n // 8}") for n in range(count)))
    replica = Replica(core).renew().renew(1)
    seconds = replica.gpu_seconds()

    assert (len(seconds), sum(seconds.values()), seconds[(OTHER,) * 5]) == (MAX_SERIES, count, 9)
    assert len(replica.read("berth_card_fragmented_ratio")) == MAX_SERIES
    assert replica.read("berth_omitted_series")["berth_card_fragmented_ratio",] == 8
    assert replica.read("berth_gpus")["V100", "allocated"] == count


def test_json_logs_are_one_object_a_line():
    program = r"""
import logging, warnings
from berth.cli.logs import configure_logging
configure_logging("json")
logging.getLogger("berth").info('a "%s"\nname', "quoted")
logging.getLogger("berth").error("failed", exc_info=ValueError("why"))
warnings.warn("careful")
"""
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    said, failed, warned = map(json.loads, output.stderr.splitlines())

    assert (said["level"], said["logger"], said["message"]) == ("info", "berth", 'a "quoted"\nname')
    assert said["time"].endswith("+00:00")
    assert failed["exception"] == "ValueError: why"
    assert "careful" in warned["message"]


def test_the_probes_are_answered_while_the_loop_is_busy_until_it_is_stuck(monkeypatch):
    port = free_port()

    def status(path):
        """It blocks the loop, as a long step does."""
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=20)
        with contextlib.closing(connection), contextlib.suppress(ConnectionRefusedError):
            connection.request("GET", path)
            return connection.getresponse().status

    async def probe():
        metrics = Metrics(Scenario().scheduler, Loading(lambda: None))
        serving = asyncio.create_task(metrics.serve("127.0.0.1", port))
        async with asyncio.timeout(20):
            while status("/readyz") != 200:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        answers = [status("/healthz"), await asyncio.to_thread(status, "/metrics")]
        monkeypatch.setattr("berth.handlers.metrics.service._STUCK_SECONDS", 0)
        answers.append(status("/healthz"))
        serving.cancel()
        await asyncio.wait([serving])
        return answers

    assert asyncio.run(probe()) == [200, 200, 503]
