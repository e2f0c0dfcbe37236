"""A large gang takes many short steps, and still runs whole or not at all."""

import random

import pytest

from berth.api import names
from berth.api.text import timestamp
from berth.placement.decisions import Bind
from berth.placement.fit.gang import _Placer
from berth.placement.gangs.gang import SLICE
from berth.placement.model import Pod
from berth.placement.preemption import search
from tests.support.core import START
from tests.support.manifests import a_group, a_node, a_pod, a_queue, a_quota
from tests.support.queues import HOUR, Jobs, after_a_restart, lasting

SIZE = 3 * SLICE
PER_NODE = 64
NODES = SIZE // PER_NODE
RACK = "example.com/rack"


class Stepped(Jobs):
    """`most` is the largest number of times that one step has put a pod on a node or taken it off."""

    most = 0

    def steps(self, count=100_000):
        nodes = self.scheduler.cluster.nodes
        for _ in range(count):
            before = nodes.clock
            if (decisions := self.scheduler.step(self.now)) is None:
                break
            self.most = max(self.most, nodes.clock - before)
            for decision in decisions:
                self.decisions.append(decision)
                self._act(decision)
        else:
            assert count < 100_000, "the scheduler never comes to rest"
        return self

    def schedule(self, *manifests):
        return self.add(*manifests).steps()

    def binds(self):
        return [len(each.pods) for each in self.decisions if isinstance(each, Bind)]

    def seats(self):
        return [pod for pod in self.scheduler.cluster.pods.values() if pod.group]


def cluster(nodes=NODES, *more):
    return Stepped(*(a_node(f"n{n:02}", cpu=PER_NODE) for n in range(nodes)), a_queue("main"), *more)


def gang(name="g", size=SIZE, namespace="default", **pod):
    pods = (a_pod(f"{name}-{n}", group=name, cpu=1, namespace=namespace, **pod) for n in range(size))
    return [a_group(name, size, namespace=namespace), *pods]


def begun(core):
    """With two of its three slices seated."""
    core.schedule().add(*gang()).steps(3)
    assert (len(core.seats()), core.binds()) == (2 * SLICE, [])
    return core


def test_it_is_seated_in_slices_and_bound_by_one_decision():
    core = cluster(NODES + 3).schedule(*gang())
    assert (core.binds(), core.most) == ([SIZE], SLICE)
    assert len({pod.node for pod in core.seats()}) == NODES


def test_one_that_counts_show_not_to_fit_seats_nobody_and_starts_when_it_does():
    core = cluster(NODES - 1).schedule(*gang())
    assert core.most == 0
    assert core.why("g-0").summary() == (
        f"PodGroup g needs {SIZE} pods at once (at most {SIZE - PER_NODE} would fit); "
        f"for the next, 0/{NODES - 1} nodes: {NODES - 1} have too little cpu left"
    )
    assert core.schedule(a_node("more", cpu=PER_NODE)).binds() == [SIZE]


def test_one_that_lacks_places_for_pods_is_told_so():
    node = a_node("few", cpu=SIZE)
    node["status"]["allocatable"]["pods"] = "2"
    [cause] = cluster(0).schedule(node, *gang()).why("g-0").causes
    assert (cause.resource, cause.phrase) == ("pods", "have no room for another pod")


def cordon(core):
    core.add(core.get("Node", core.seats()[0].node) | {"spec": {"unschedulable": True}})


SPOILERS = {
    "a seated member is deleted": lambda core: core.delete("Pod", core.seats()[0].name),
    "a later member is deleted": lambda core: core.delete("Pod", f"g-{SIZE - 1}"),
    "a node goes": lambda core: core.delete("Node", core.seats()[0].node),
    "a node is cordoned": cordon,
    "another scheduler takes a seat": lambda core: core.add(
        a_pod("other", cpu=1, nodeName=core.seats()[0].node, schedulerName="other")
    ),
    "the minimum rises": lambda core: core.add(a_group("g", SIZE + 1)),
    "a quota comes": lambda core: core.add(a_quota("q", namespaces=["default"], max={"cpu": SIZE - 1})),
}


@pytest.mark.parametrize("change", SPOILERS)
def test_nothing_is_bound_or_kept_if_a_change_between_slices_stops_the_gang(change):
    core = begun(cluster())
    SPOILERS[change](core)
    core.steps()
    assert (core.binds(), core.seats(), dict(core.scheduler.assumed)) == ([], [], {})
    assert core.why("g-1").summary()


def test_it_starts_elsewhere_if_a_node_goes_between_slices():
    core = begun(cluster(NODES + 1))
    gone = core.seats()[0].node
    core.delete("Node", gone).steps()
    assert core.binds() == [SIZE]
    assert gone not in {pod.node for pod in core.seats()}


def test_gangs_that_only_counts_allow_come_to_rest_with_their_causes():
    port = {"name": "main", "image": "app", "ports": [{"containerPort": 80, "hostPort": 80}]}
    pods = [a_pod(f"{name}-{n}", group=name, containers=[port]) for name in "ab" for n in range(SLICE + 1)]
    core = cluster(4).schedule(a_group("a", SLICE + 1), a_group("b", SLICE + 1), *pods)
    assert core.seats() == []
    assert all("4 would fit" in core.why(f"{name}-0").summary() for name in "ab")


def test_the_first_slice_goes_to_a_rack_that_holds_them_all():
    racks = ["small"] * (NODES - 1) + ["large"] * NODES
    core = Stepped(*(a_node(f"n{n:02}", cpu=PER_NODE, labels={RACK: rack}) for n, rack in enumerate(racks)))
    group, *pods = gang()
    group["spec"]["topology"] = {"preferred": [RACK]}
    core.schedule(group, *pods)
    assert {racks[int(pod.node[1:])] for pod in core.seats()} == {"large"}


def test_the_first_slice_takes_a_model_that_holds_them_all():
    models = ["A100"] * (NODES - 1) + ["H100"] * NODES
    nodes = (a_node(f"n{n:02}", cpu=PER_NODE, gpus=PER_NODE, model=model) for n, model in enumerate(models))
    core = Stepped(*nodes).schedule(*gang(gpus=1))
    assert {models[int(pod.node[1:])] for pod in core.seats()} == {"H100"}


@pytest.mark.parametrize("quotas", [False, True])
@pytest.mark.parametrize("claimants", [1, 3])
def test_it_is_weighed_as_a_victim_without_moving_all_its_members(quotas, claimants):
    owner = a_quota("owner", namespaces=["owner"], min={"cpu": SIZE})
    core = cluster(NODES, *[owner, a_quota("team", namespaces=["default"])] * quotas).schedule(*gang())
    core.advance(60).add(*gang("urgent", claimants, "owner", priority=int(not quotas)))
    core.most = 0
    while not core.evicted:
        core.steps(1)
    assert (len(core.evicted), core.most < SIZE * claimants) == (SIZE, True)
    assert core.steps().reap().steps().binds() == [SIZE, claimants]
    assert sum(core.scheduler.cluster.ledger(search.Usage).used["team"].values()) == 0


def test_a_claimant_that_needs_more_of_a_victim_s_room_gets_it_without_a_second_victim():
    core = cluster(NODES + 1).schedule(*gang()).schedule(a_pod("lone", cpu=PER_NODE, priority=1))
    homes = sorted({pod.node for pod in core.seats()})
    pods = [
        a_pod(f"u{at}", group="u", cpu=PER_NODE, priority=2, nodeSelector={names.HOSTNAME: homes[at]})
        for at in (1, NODES // 2)
    ]
    core.schedule(a_group("u", 2), *pods)
    assert len(core.evicted) == SIZE and "lone" not in core.evicted
    assert core.reap().steps().binds()[-1] == 2


@pytest.mark.parametrize("queued", [False, True])
def test_an_event_reads_no_more_pods_of_a_large_gang_than_of_a_small(queued, monkeypatch):
    reads = [0]
    for name in ("group", "role"):
        read = getattr(Pod, name).fget
        count = lambda pod, read=read: reads.__setitem__(0, reads[0] + 1) or read(pod)  # noqa: E731
        monkeypatch.setattr(Pod, name, property(count))

    def reads_for_each_pod(size):
        core, (group, *pods) = cluster(4), gang(size=size)
        core.submit("g", size, cpu=1) if queued else core.add(group)
        reads[0] = 0
        for pod in pods:
            core.schedule(pod)
        assert core.binds() == [size]
        for n in range(size):
            core.finish(f"g-{n}").schedule()
        return reads[0] / size

    assert reads_for_each_pod(120) < 1.2 * reads_for_each_pod(20)


def mixed_cluster(chance):
    labels = lambda n: {RACK: f"r{n % 3}"}  # noqa: E731
    core = Stepped(*(a_node(f"n{n}", cards=["16Gi"] * 4, cpu=32, labels=labels(n)) for n in range(6)))
    asks = [{"gpus": 1}, {"gpus": 2}, {"gpu_percent": 50}, {"cpu": 8}]
    for n in range(chance.randrange(8, 24)):
        pod = a_pod(f"p{n}", priority=chance.randrange(2), **chance.choice(asks))
        core.advance(1).schedule(pod)
    return core, asks


def outcome(seed):
    chance = random.Random(seed)
    core, asks = mixed_cluster(chance)
    size, kinds = chance.randrange(2, 10), chance.sample(asks, chance.randrange(1, 3))
    group = a_group("g", size)
    group["spec"]["topology"] = chance.choice([{}, {"preferred": [RACK]}, {"required": [RACK]}])
    core.schedule(
        group, *(a_pod(f"g-{n}", group="g", priority=2, **chance.choice(kinds)) for n in range(size))
    )
    return sorted(core.evicted), {pod.name: (pod.node, pod.allocation) for pod in core.seats()}


def test_the_shortcuts_choose_the_seats_and_victims_that_weighing_everything_would(monkeypatch):
    quick = [outcome(seed) for seed in range(25)]
    assert sum(bool(evicted) for evicted, _ in quick) > 5

    def weigh_all(self, pod, within, favour):
        options = filter(None, (self._cheapest_on(pod, each) for each in self._promising_nodes(pod, within)))
        compared = list(search.islice(options, self._compared))
        return self._choose(pod, compared, favour) if compared else None

    monkeypatch.setattr(_Placer, "_obvious_seat", lambda *_: None)
    monkeypatch.setattr(search._Search, "_best_option", weigh_all)
    assert [outcome(seed) for seed in range(25)] == quick


def test_a_queued_job_gets_its_seats_in_slices_and_its_pods_take_them_in_slices():
    core = cluster(NODES + 3).submit("g", SIZE, cpu=1)
    kept = sorted(pod.node for pod in core.seats())
    assert (core.released(), len(kept), len(set(kept))) == (["g"], SIZE, NODES)
    assert core.start("g").binds() == [SIZE]
    assert sorted(pod.node for pod in core.seats()) == kept
    assert core.most <= 3 * SLICE


JOB_SPOILERS = {
    "it is put on hold": lambda core: core.describe("g", on_hold=True),
    "its queue is paused": lambda core: core.add(a_queue("main", paused=True)),
    "a node goes": SPOILERS["a node goes"],
}


@pytest.mark.parametrize("change", JOB_SPOILERS)
def test_a_job_is_not_released_if_a_change_between_slices_stops_it(change):
    core = cluster().add(a_queue("main", paused=True)).submit("g", SIZE, cpu=1).add(a_queue("main"))
    while len(core.seats()) < SLICE:
        core.steps(1)
    JOB_SPOILERS[change](core)
    assert (core.steps().released(), core.seats()) == ([], [])


def test_a_job_keeps_all_its_room_if_a_pod_is_deleted_between_slices():
    core = cluster().submit("g", SIZE, cpu=1).add(*gang()[1:])
    while not core.scheduler.assumed:
        core.steps(1)
    core.delete("Pod", "g-0").schedule(a_pod("other", cpu=1))
    assert (core.binds(), [pod.stand_in for pod in core.seats()]) == ([], [True] * SIZE)
    assert core.schedule(a_pod("again", group="g", cpu=1)).binds() == [SIZE]


def test_a_blocked_job_reserves_its_room_without_being_seated():
    core = cluster().run("first", 1, cpu=1, spec=lasting("1h")).submit("g", SIZE, cpu=1)
    core.submit("long", 1, cpu=1, spec=lasting("2h")).submit("short", 1, cpu=1, spec=lasting("10m"))
    assert (core.released(), core.most < SLICE) == (["first", "short"], True)
    assert core.advance(5).schedule().job_status("g")["estimatedStart"] == timestamp(START + HOUR)
    assert core.end("short").end("first").released() == ["g"]


def test_a_job_takes_up_its_seats_in_slices_after_a_restart():
    core = cluster(NODES + 3).submit("g", SIZE, cpu=1)
    again = after_a_restart(core).scheduler.cluster.pods.values()
    assert sorted(pod.node for pod in again) == sorted(pod.node for pod in core.seats())


def test_a_sweep_s_pod_that_ends_costs_a_few_tries_however_many_wait():
    pods = (a_pod(f"s-{n}", group="s", cpu=PER_NODE // 2) for n in range(100))
    core = cluster(1).schedule(a_group("s", 1), *pods).finish("s-0")
    for _ in range(10):
        core.steps(1)
    assert core.scheduler.step(core.now) is None
    assert [n for n in range(100) if core.node_of(f"s-{n}")] == [0, 1, 2]


def test_a_large_job_s_status_has_an_entry_for_each_node_and_not_for_each_card():
    nodes = (a_node(f"n{n:02}", cards=["16Gi"] * PER_NODE) for n in range(NODES))
    core = Stepped(*nodes, a_queue("main")).submit("g", SIZE, gpus=1)
    assert [room["count"] for room in core.job_status("g")["reservation"]] == [PER_NODE] * NODES
    assert len(after_a_restart(core).scheduler.cluster.pods) == SIZE
