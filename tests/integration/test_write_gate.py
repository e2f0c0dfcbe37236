"""The client's gate, and the swap that guards the Lease."""

import asyncio
import time
from contextlib import suppress

import pytest

from berth.cluster.client import ApiError, Unreachable
from berth.cluster.credentials import Target
from berth.cluster.lease import Lease, LeaseLost, LeaseSettings, NotLeading
from berth.cluster.outbox import is_final

MARKER = {"metadata": {"name": "marker"}}


@pytest.mark.parametrize("passes", [0, 1], ids=["at once", "while connecting"])
def test_a_closed_gate_stops_writes_and_no_reads(bare_kube, passes):
    kube, left = bare_kube, [5.0] * passes

    def gate():
        if not left:
            raise NotLeading("lapsed")
        return left.pop()

    api = kube.api.gated(gate)
    with pytest.raises(Unreachable):
        kube.call(api.create(kube.path("ConfigMap"), MARKER))

    assert kube.call(api.get(kube.path("Namespace", kube.namespace)))
    assert kube.find("ConfigMap", "marker") is None


def test_a_write_that_is_frozen_just_past_the_gate_does_not_land_after_its_time(bare_kube):
    kube, freezes = bare_kube, [1.5, 0]

    def gate():
        time.sleep(freezes.pop())
        return 0.2

    with suppress(ApiError, Unreachable):
        kube.call(kube.api.gated(gate).create(kube.path("ConfigMap"), MARKER))

    assert kube.find("ConfigMap", "marker") is None


def test_one_of_many_wins_and_a_namesake_ousts_it(bare_kube):
    target = Target(bare_kube.kubeconfig)

    def a_lease(identity):
        return Lease(LeaseSettings(identity, "race", bare_kube.namespace, 600, 500, 0.2))

    async def race():
        leases = [a_lease(f"replica-{number}") for number in range(8)]
        tasks = {lease: asyncio.create_task(lease.keep(target, list)) for lease in leases}
        while not all(lease.holder for lease in leases):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        (winner,) = (lease for lease in leases if lease.held)
        namesake = asyncio.create_task(a_lease(winner.settings.identity).keep(target, list))
        with pytest.raises(LeaseLost):
            await asyncio.wait_for(tasks[winner], 30)
        assert not any(lease.held for lease in leases)
        namesake.cancel()

    asyncio.run(race())
    bare_kube.delete("Lease", "race")


@pytest.mark.parametrize(
    ("status", "message", "final"),
    [
        (409, "pod is already assigned", True),
        (500, 'failed calling webhook "a.example.com": context deadline exceeded', True),
        (500, "etcdserver: request timed out", False),
        (504, "request did not complete within the allotted timeout", False),
        (429, "too many requests", False),
    ],
)
def test_a_bind_that_may_yet_land_keeps_its_room(status, message, final):
    assert is_final(ApiError(status, "", message)) is final
