"""A proxy on loopback between the replicas and the real API server, which misbehaves on request."""

import asyncio
import json
import threading
from collections import Counter
from contextlib import suppress
from functools import partial

import aiohttp
from aiohttp import web

from berth.cluster.client import Api
from berth.sandbox.process import LOOPBACK, free_port

RETRY_AFTER = 1
_FORWARDED = ("Content-Type", "Accept")
_SERVER_ERRORS = (500, 502, 503, 504)


class Proxy:
    """Each replica has a port of its own, so that its writes can be held against the Lease."""

    def __init__(self, upstream: Api) -> None:
        self._upstream = upstream
        # How many of the next requests meet each fault: "drop", "throttle", "fail" or "expire".
        self.armed: Counter[str] = Counter()
        # How many have met it, and "silence".
        self.hits: Counter[str] = Counter()
        # Ports on which every request for a Lease fails, and those on which every request does.
        self.without_lease: set[int] = set()
        self.refusing: set[int] = set()
        self.refusals = 0
        # The only credential that is accepted. Changing it revokes the sandbox's own.
        self.authorization = ""
        # The port through which the Lease was last written.
        self.leader = 0
        self.takeovers = 0
        # Set whenever a Binding passes.
        self.binding = threading.Event()
        self.stray_writes: list[str] = []
        self._watches: dict[int, web.BaseRequest] = {}
        self._muted: set[int] = set()
        self._runners: list[web.ServerRunner] = []

    async def start(self) -> None:
        self.authorization = (await self._upstream.auth_headers())["Authorization"]
        connector = aiohttp.TCPConnector(ssl=self._upstream.ssl_context, limit=0)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())

    async def listen(self) -> int:
        port = free_port()
        server = web.Server(partial(self._serve, port), handler_cancellation=True, access_log=None)
        self._runners.append(runner := web.ServerRunner(server, shutdown_timeout=0.1))
        await runner.setup()
        await web.TCPSite(runner, LOOPBACK, port).start()
        return port

    async def close(self) -> None:
        for runner in self._runners:
            await runner.cleanup()
        await self._session.close()

    async def cut_watches(self) -> None:
        for request in list(self._watches.values()):
            _hang_up(request)

    async def silence_watches(self, seconds: float) -> None:
        """The open watches lose every event, and are then cut, as by a load balancer."""
        self._muted.update(self._watches)
        self.hits["silence"] += len(self._watches)
        for request in self._watches.values():
            asyncio.get_running_loop().call_later(seconds, _hang_up, request)

    def _strikes(self, fault: str) -> bool:
        if self.armed[fault] <= 0:
            return False
        self.armed[fault] -= 1
        self.hits[fault] += 1
        return True

    async def _serve(self, port: int, request: web.BaseRequest) -> web.StreamResponse:
        lease = "/leases" in request.path
        with suppress(aiohttp.ClientError, ConnectionError, TimeoutError):
            # The API server would count from the headers, too.
            async with asyncio.timeout(float(request.query.get("timeout", "60s").removesuffix("s"))):
                body = await request.read()
            if request.method != "GET" and not lease and port != self.leader:
                self.stray_writes.append(f"{request.method} {request.path}")
            if port in self.refusing or (lease and port in self.without_lease):
                self.refusals += 1
            elif request.headers.get("Authorization") != self.authorization:
                return _status(401, {})
            elif self._strikes("throttle"):
                return _status(429, {"Retry-After": str(RETRY_AFTER)})
            elif self._strikes("fail"):
                return _status(_SERVER_ERRORS[self.hits["fail"] % len(_SERVER_ERRORS)], {})
            else:
                return await self._forward(port, request, body)
        return _hang_up(request)

    async def _forward(self, port: int, request: web.BaseRequest, body: bytes) -> web.StreamResponse:
        if request.path.endswith("/binding"):
            self.binding.set()
        query = dict(request.query)
        watching = query.get("watch") == "true"
        if watching and self._strikes("expire"):
            # The server's watch cache outlasts a compaction, so the watch is sent back beyond that too.
            query["resourceVersion"] = "1"
        async with self._session.request(
            request.method,
            self._upstream.server + request.path,
            params=query,
            data=body or None,
            headers={name: request.headers[name] for name in _FORWARDED if name in request.headers}
            | await self._upstream.auth_headers(),
        ) as answer:
            if watching and answer.ok:
                return await self._relay(request, answer)
            content = await answer.read()
        if request.method != "GET" and answer.ok:
            if "/leases" in request.path and port != self.leader:
                self.takeovers += bool(self.leader)
                self.leader = port
            if not request.path.endswith("/events") and self._strikes("drop"):
                return _hang_up(request)
        kept = {
            name: answer.headers[name] for name in ("Content-Type", "Retry-After") if name in answer.headers
        }
        return web.Response(status=answer.status, body=content, headers=kept)

    async def _relay(self, request: web.BaseRequest, answer: aiohttp.ClientResponse) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(request)
        self._watches[id(request)] = request
        try:
            async for chunk in answer.content.iter_any():
                if id(request) not in self._muted:
                    await response.write(chunk)
            return response
        finally:
            del self._watches[id(request)]
            self._muted.discard(id(request))


def _hang_up(request: web.BaseRequest) -> web.Response:
    if request.transport:
        request.transport.abort()
    return web.Response()


def _status(code: int, headers: dict[str, str]) -> web.Response:
    status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": "injected"}
    return web.Response(
        status=code, text=json.dumps(status), content_type="application/json", headers=headers
    )
