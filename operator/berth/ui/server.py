"""The HTTP server: the page's files, and one address for each report."""

import logging
import math
import os
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from typing import Final

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from berth.api.kinds.fields import DNSLabel
from berth.api.kinds.parsing import value_fault
from berth.cluster.client import ApiError, Unreachable
from berth.errors import BerthError, InvalidField
from berth.manifests.limits import MIB
from berth.ui import page, views
from berth.ui.guard import add_headers, failure, guard
from berth.ui.readings import Readings, timed
from berth.ui.source import Source
from berth.ui.trials import Trials
from berth.whatif.snapshot import NotAllowed
from berth.why.subject import Subject, parse_subject

LOOPBACK: Final = "127.0.0.1"
MAX_PASTE_BYTES: Final = MIB
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}

# From the form's fields and the source's flags to a job's YAML and its command line.
Drafter = Callable[[Mapping[str, str], Sequence[str]], object]

log = logging.getLogger(__name__)


class Site:
    def __init__(self, source: Source, draft: Drafter) -> None:
        self._source = source
        self._draft = draft
        self._files = page.static_files()
        self._readings: Readings[bytes] = Readings()
        self._trials = Trials(source)

    def application(self, token: str) -> web.Application:
        app = web.Application(middlewares=[guard(token), _failures], client_max_size=MAX_PASTE_BYTES + 1)
        app.on_response_prepare.append(add_headers)
        app.add_routes(
            [
                web.get("/api/about", self._about),
                web.get("/api/workloads", self._workloads),
                web.get("/api/workload", self._workload),
                web.get("/api/why", self._why),
                web.get("/api/draft", self._new_job),
                web.post("/api/plan", self._plan),
                *(web.get(f"/api/{name}", partial(self._plain, name)) for name in views.PLAIN),
                web.get("/{path:.*}", self._file),
            ]
        )
        return app

    async def prepare(self) -> None:
        """A snapshot's first view is worked out before anyone waits for it."""
        if self._source.saved:
            await self._read("cluster", views.cluster)

    async def _file(self, request: web.Request) -> web.Response:
        if (path := request.match_info["path"] or page.INDEX) not in self._files:
            raise web.HTTPNotFound
        return web.Response(text=self._files[path], content_type=_TYPES[path.rpartition(".")[2]])

    async def _about(self, request: web.Request) -> web.Response:
        return _json(page.about(self._source) | {"maxPasteBytes": MAX_PASTE_BYTES})

    async def _plain(self, name: str, request: web.Request) -> web.Response:
        return await self._read(name, views.PLAIN[name])

    async def _workloads(self, request: web.Request) -> web.Response:
        namespace = self._namespace(request)
        return await self._read(("workloads", namespace), partial(views.workloads, namespace))

    async def _workload(self, request: web.Request) -> web.Response:
        subject = self._subject(request)
        return await self._read(subject, partial(views.workload, subject))

    async def _why(self, request: web.Request) -> web.Response:
        told = await timed(partial(self._trials.why, self._subject(request)))
        return _response(msgspec.json.encode(told.value), told.expires)

    async def _new_job(self, request: web.Request) -> web.Response:
        return _json(self._draft(request.query, self._source.flags))

    async def _plan(self, request: web.Request) -> web.Response:
        if (request.content_length or 0) > MAX_PASTE_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_PASTE_BYTES, request.content_length or 0)
        drain = list(dict.fromkeys(filter(None, request.query.getall("drain", ()))))
        return _json(await self._trials.plan(await request.read(), drain, self._namespace(request)))

    async def _read(self, key: object, view: views.View) -> web.Response:
        read = partial(views.answer, self._source, view)
        reading = await self._readings.get(key, read, await self._source.rest())
        return _response(reading.value, reading.expires)

    def _namespace(self, request: web.Request) -> str:
        """It becomes part of a path at the API server."""
        namespace = request.query.get("namespace") or self._source.api.default_namespace
        if value_fault(DNSLabel, namespace):
            raise InvalidField("namespace", f"{namespace!r:.70} is not the name of a namespace")
        return namespace

    def _subject(self, request: web.Request) -> Subject:
        kind, name = parse_subject([request.query.get("kind", ""), request.query.get("name", "")])
        if name in (".", ".."):
            raise InvalidField("name", f"{name!r} is not the name of an object")
        return Subject(kind, self._namespace(request), name)


def _json(report: object) -> web.Response:
    return _response(msgspec.json.encode(report))


def _response(body: bytes, expires: float = math.inf) -> web.Response:
    """The page asks again once it has expired."""
    fresh = {"Berth-Fresh-For": f"{expires - time.monotonic():.1f}"} if expires < math.inf else {}
    return web.Response(body=body, content_type="application/json", headers=fresh)


@web.middleware
async def _failures(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPRequestEntityTooLarge as error:
        limit = f"the YAML is over the limit of {MAX_PASTE_BYTES // MIB} MiB; give it to berth plan -f"
        return failure(error.status, "refused", limit)
    except BerthError as error:
        return failure(*_kind_of(error), str(error))
    except web.HTTPException:
        raise
    except Exception:
        log.exception("%s failed", request.path)
        text = "Berth failed on it; the cause is in the output of berth ui"
        return failure(HTTPStatus.INTERNAL_SERVER_ERROR, "refused", text)


def _kind_of(error: BerthError) -> tuple[int, str]:
    status = error.status if isinstance(error, ApiError) else 0
    if isinstance(error, NotAllowed) or status == HTTPStatus.FORBIDDEN:
        return HTTPStatus.FORBIDDEN, "forbidden"
    if isinstance(error, Unreachable) or status == HTTPStatus.UNAUTHORIZED or status >= 429:
        return HTTPStatus.BAD_GATEWAY, "unreachable"
    return HTTPStatus.UNPROCESSABLE_ENTITY, "refused"


@asynccontextmanager
async def serving(site: Site, port: int, token: str) -> AsyncIterator[str]:
    """Gives the address to open. A browser sends what follows its # to no server."""
    # Cancelling a handler ends its worker, once the page has stopped waiting.
    runner = web.AppRunner(site.application(token), handler_cancellation=True, shutdown_timeout=0.1)
    await site.prepare()
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, LOOPBACK, port).start()
        except OSError as error:
            cause = os.strerror(error.errno or 0).lower()
            raise InvalidField("--port", f"can't listen on {port}: {cause}; 0 takes any free port") from None
        yield f"http://{LOOPBACK}:{runner.addresses[0][1]}/#token={token}"
    finally:
        await runner.cleanup()
