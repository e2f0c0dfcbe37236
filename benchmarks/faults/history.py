"""Every change to the cluster, in order, read from etcd.

A watch on the API server would miss what happens while that restarts, and couldn't order one kind's changes
against another's.
"""

import base64
import gzip
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from pathlib import Path
from typing import Final

import aiohttp
import msgspec

from benchmarks.job_lives.judge import Change
from berth.cluster.raw import Json, key_in
from berth.errors import BerthError

API_SERVER_FLAGS: Final = ("--storage-media-type=application/json",)
FILE: Final = "changes.jsonl.gz"

_FOLDERS = ("pods", "minions", "jobs", "replicasets", "resourceclaims", "resourceslices", "events")
_PREFIXES = tuple(f"/registry/{each}/" for each in (*_FOLDERS, "berth.dev", "leases/kube-system/berth"))
_LONGEST_LINE = 1 << 28


class Objects:
    """The cluster as of the last change."""

    def __init__(self) -> None:
        self.by_kind: defaultdict[str, dict[str, Json]] = defaultdict(dict)

    def apply(self, change: Change) -> None:
        if change.gone:
            self.by_kind[change.kind].pop(key_in(change.body), None)
        else:
            self.by_kind[change.kind][key_in(change.body)] = change.body

    def all(self, kind: str) -> list[Json]:
        return list(self.by_kind[kind].values())


async def follow(directory: Path) -> AsyncGenerator[Change]:
    """From the cluster's beginning. Each change is also written to `FILE`."""
    last: dict[str, Json] = {}
    with gzip.open(directory / FILE, "wb", compresslevel=1) as file:
        async for event in _events(directory / "localhost:2379"):
            stored, gone = event["kv"], event.get("type") == "DELETE"
            key = base64.b64decode(stored["key"]).decode()
            if not f"{key}/".startswith(_PREFIXES):
                continue
            body = last.pop(key) if gone else msgspec.json.decode(base64.b64decode(stored["value"]))
            if not gone:
                body["metadata"].pop("managedFields", None)
                body["metadata"]["resourceVersion"] = stored["mod_revision"]
                last[key] = body
            change = Change(int(stored["mod_revision"]), time.time(), body["kind"], body, gone)
            file.write(msgspec.json.encode(change) + b"\n")
            yield change


def read(directory: Path) -> Iterator[Change]:
    with gzip.open(directory / FILE) as file:
        for line in file:
            yield msgspec.json.decode(line, type=Change)


async def _events(socket: Path) -> AsyncIterator[Json]:
    first, end = (base64.b64encode(each).decode() for each in (b"/registry/", b"/registry0"))
    watch = {"create_request": {"key": first, "range_end": end, "start_revision": 1}}
    async with (
        aiohttp.ClientSession(
            connector=aiohttp.UnixConnector(str(socket)),
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=_LONGEST_LINE,
        ) as session,
        session.post("http://localhost/v3/watch", json=watch) as answer,
    ):
        async for line in answer.content:
            result = msgspec.json.decode(line).get("result")
            if result is None or result.get("canceled"):
                break
            for event in result.get("events", ()):
                yield event
    raise BerthError("etcd ended the watch, so the history is incomplete")
