"""What the server refuses, and that a slow plan holds nothing else up."""

import asyncio
import json
import multiprocessing
import time
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import aiohttp
import pytest
import yaml

from berth.cli.ui_form import draft
from berth.errors import BerthError, InvalidField
from berth.placement.rules.registry import Rules
from berth.reports.saved import SavedApi
from berth.ui import trials
from berth.ui.readings import Readings
from berth.ui.server import MAX_PASTE_BYTES, Site, serving
from berth.ui.source import Source
from tests.support.core import START
from tests.support.manifests import a_node, a_pod, in_maintenance
from tests.support.why import snapshot_after

POD = yaml.safe_dump(a_pod("new", gpus=1))


def a_site(rules=lambda _: Rules()):
    snapshot = snapshot_after([a_node("n1", gpus=1)])
    return Site(Source(SavedApi(snapshot), "saved.json", rules, snapshot), draft)


@asynccontextmanager
async def client_of(site):
    async with (
        serving(site, 0, "right") as address,
        aiohttp.ClientSession(
            address.partition("#")[0], headers={"Authorization": "Bearer right"}
        ) as session,
    ):
        yield session


def ask(path, body=None, *, site=None, **headers):
    async def run():
        async with client_of(site or a_site()) as session:
            answer = await session.request(
                "GET" if body is None else "POST", path, data=body, headers=headers
            )
            return answer.status, await answer.text(), answer.headers

    return asyncio.run(run())


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "example.com"}, 403),
        ({"Host": "localhost.example.com"}, 403),
        ({"Origin": "http://example.com"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Authorization": ""}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Authorization": "Bearer rïght"}, 401),
    ],
)
def test_only_its_own_page_with_the_token_gets_data(headers, status):
    found, text, _ = ask("/api/cluster", **headers)

    assert (found, "n1" in text) == (status, status == 200)


def test_the_page_needs_no_token_and_may_load_nothing_foreign():
    status, text, headers = ask("/", Authorization="")

    assert (status, "<title>Berth</title>" in text) == (200, True)
    assert headers["Content-Security-Policy"].startswith("default-src 'none';")
    assert ask("/", Host="example.com")[0] == 403
    assert ask("/server.py")[0] == 404


async def in_pieces():
    for _ in range(3):
        yield b"#" * (MAX_PASTE_BYTES // 2)


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/api/plan", lambda: POD, 200, '"node":"n1"'),
        ("/api/plan", lambda: POD.ljust(MAX_PASTE_BYTES, "#"), 200, '"node":"n1"'),
        ("/api/plan", lambda: POD.ljust(MAX_PASTE_BYTES + 1, "#"), 413, "limit of 1 MiB"),
        ("/api/plan", in_pieces, 413, "limit of 1 MiB"),
        ("/api/plan", lambda: "# nothing", 422, "nothing to plan"),
        ("/api/plan", lambda: "a: [", 200, '"problems":[{"file":"YAML"'),
        ("/api/plan?drain=n9", lambda: "", 200, "there is no node n9"),
        ("/api/workloads?namespace=a/../b", lambda: None, 422, "is not the name of a namespace"),
        ("/api/workload?kind=Secret&name=a", lambda: None, 422, "is no workload"),
        ("/api/workload?kind=Pod&name=..", lambda: None, 422, "is not the name of an object"),
        ("/api/why?kind=Pod&name=gone", lambda: None, 422, "there is no pod default/gone"),
        ("/api/draft?name=a&image=b&workers=many", lambda: None, 422, "--workers: must be a whole number"),
    ],
)
def test_input_is_planned_or_refused_by_name(path, body, status, words):
    found, text, _ = ask(path, body())

    assert (found, words in text) == (status, True), text


def endless(_):
    time.sleep(3600)


def test_a_slow_plan_blocks_no_other_view_and_ends_with_its_request():
    async def until(holds):
        async with asyncio.timeout(trials.SECONDS / 2):
            while not holds():  # noqa: ASYNC110
                await asyncio.sleep(0.01)

    async def run():
        async with client_of(a_site(endless)) as session:
            url = (await session.get("/")).url
            _, plan = await asyncio.open_connection(url.host, url.port)
            plan.write(b"POST /api/plan?drain=n1 HTTP/1.1\r\n")
            plan.write(b"Host: localhost\r\nAuthorization: Bearer right\r\n\r\n")
            await until(multiprocessing.active_children)
            for view in ("cluster", "queues", "quotas"):
                assert (await session.get(f"/api/{view}")).status == 200
            assert multiprocessing.active_children()
            # The worker has a copy of this socket, so closing it would tell the server nothing.
            plan.write_eof()
            await until(lambda: not multiprocessing.active_children())
            plan.close()

    asyncio.run(run())


def test_a_plan_has_a_time_limit(monkeypatch):
    monkeypatch.setattr(trials, "SECONDS", 0.05)

    _, text, _ = ask("/api/plan", POD, site=a_site(endless))

    assert json.loads(text)["error"] == "working it out took more than 0.05 s"


def test_a_port_that_is_taken_is_named():
    async def run():
        async with (
            serving(a_site(), 0, "a") as address,
            serving(a_site(), int(address.split(":")[2][:-9]), "b"),
        ):
            pass

    with pytest.raises(InvalidField, match=r"--port: can't listen on \d+: address already in use"):
        asyncio.run(run())


def test_pages_share_a_reading_unless_it_failed_or_is_too_old():
    outcomes = [BerthError("lost"), "first", "second"]

    async def read():
        if isinstance(outcome := outcomes.pop(0), BerthError):
            raise outcome
        return outcome

    async def run():
        get = partial(Readings().get, "a", read, 3600)
        with pytest.raises(BerthError):
            await get()
        together = await asyncio.gather(get(), get())
        together += [await get(), *await asyncio.gather(get(fresh=True), get(fresh=True))]
        return [each.value for each in together]

    assert asyncio.run(run()) == ["first"] * 3 + ["second"] * 2


@pytest.mark.parametrize(("unread", "seconds"), [((), 1), (("nodes",), 10)])
def test_a_tenants_readings_are_further_apart(unread, seconds):
    api = SavedApi(replace(snapshot_after([]), unread=unread))
    api.get = api.list

    assert asyncio.run(Source(api, "", lambda _: Rules()).rest()) == seconds


def test_offered_commands_lead_to_the_cluster_that_is_shown():
    snapshot = snapshot_after([a_node("n1", gpus=1, cordoned=True), a_pod("waits", gpus=1)])
    source = Source(SavedApi(snapshot), "", lambda _: Rules(), snapshot, ["--context", "a b"])

    why = json.loads(ask("/api/why?kind=Pod&name=waits", site=Site(source, draft))[1])
    job = json.loads(ask("/api/draft?name=a&image=b", site=Site(source, draft))[1])

    patch = why["report"]["suggestions"][0]["under"][0]["under"][-1]["text"]
    assert patch.startswith("kubectl patch node n1 ") and patch.endswith(" --context 'a b'")
    assert job["command"] == "berth submit a --image b --context 'a b'"


def test_the_forms_free_gpus_are_as_of_the_snapshot():
    snapshot = snapshot_after([in_maintenance(a_node("n1", gpus=1), START - 60, "1h")])
    site = Site(Source(SavedApi(snapshot), "", lambda _: Rules(), snapshot), draft)

    (model,) = json.loads(ask("/api/choices", site=site)[1])["report"]["models"]

    assert (model["free"], model["total"]) == (0, 1)


def test_only_a_suggestions_command_is_offered_as_one():
    lines = ["Fixes", "  1. Do it", "     then kubectl get 'a b'", "", "kubectl in a note\n     kubectl too"]

    fixes, note = trials.outline(lines)

    assert fixes.under == [trials.Line("1. Do it", False, [trials.Line("kubectl get 'a b'", True, [])])]
    assert note == trials.Line(r"kubectl in a note\n     kubectl too", False, [])


def test_one_stalled_reading_earns_no_long_rest_and_a_second_does(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("berth.ui.readings.time", clock)
    readings = Readings()

    async def rest_after(seconds):
        async def read():
            clock.now += seconds

        expires = (await readings.get("", read, 1)).expires
        rest, clock.now = expires - clock.now, expires
        return rest

    async def run():
        return [await rest_after(seconds) for seconds in (0.5, 40, 40, 0)]

    assert asyncio.run(run()) == [2, 2, 160, 1]
