"""Kopf's part: it watches the five kinds, and each event is validated and handed on."""

import asyncio
import itertools
import logging
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any

import aiohttp
import kopf

from berth.api import names
from berth.api.kinds import KINDS, Kind
from berth.cluster.client import Api, Target, connect
from berth.cluster.proxies import open_session
from berth.cluster.records import Record, read_record
from berth.errors import BerthError

# Gets the kind, the record and the event's type, which is None for an object from a list.
Deliver = Callable[[Kind[Any, Any], Record[Any], str | None], None]
Known = Callable[[Kind[Any, Any], Mapping[str, Any]], Record[Any] | None]


async def run_kopf(target: Target, deliver: Deliver, known: Known) -> None:
    """Only `on.event` is used: Kopf's other handlers would add annotations and finalizers."""
    registry = kopf.OperatorRegistry()
    for kind in KINDS:
        _register(registry, kind, deliver, known)
    async with connect(target) as api:

        @kopf.on.login(registry=registry)
        async def log_in(**_: Any) -> kopf.AiohttpSession:
            return kopf.AiohttpSession(server=api.server, aiohttp_session=_session(api))

        logging.getLogger("kopf._core.reactor.running").addFilter(_is_news)
        # Kopf would look the user's name up, which fails under a uid that the image doesn't know.
        identity: Any = names.SCHEDULER
        running = asyncio.create_task(
            kopf.operator(
                registry=registry, settings=_settings(), clusterwide=True, standalone=True, identity=identity
            )
        )
        try:
            await asyncio.shield(running)
        except asyncio.CancelledError:
            # Kopf would report each request and generator that its own shutdown cuts short.
            logging.getLogger("kopf").setLevel(logging.CRITICAL)
            asyncio.get_running_loop().set_exception_handler(lambda loop, context: None)
            running.cancel()
            await asyncio.wait([running])
            raise
    raise BerthError("Kopf stopped watching Berth's kinds")


def _is_news(record: logging.LogRecord) -> bool:
    """The main thread handles signals, so Kopf's warning that it can't would mislead."""
    return not record.getMessage().startswith("OS signals are ignored")


def _register(registry: kopf.OperatorRegistry, kind: Kind[Any, Any], deliver: Deliver, known: Known) -> None:
    def is_no_echo(event: kopf.RawEvent, **_: Any) -> bool:
        """Berth has taken the answer to its own write already."""
        record = known(kind, event["object"]) if event["type"] == "MODIFIED" else None
        return record is None or str(record.version) != event["object"]["metadata"].get("resourceVersion")

    @kopf.on.event(
        names.GROUP, names.VERSION, kind.plural, id=kind.plural, registry=registry, when=is_no_echo
    )
    async def handle(event: kopf.RawEvent, **_: Any) -> None:
        deliver(kind, read_record(kind, event["object"], known(kind, event["object"])), event["type"])


def _session(api: Api) -> aiohttp.ClientSession:
    """Berth's own credentials, so that exec plugins and rotated tokens work for Kopf too."""

    async def authenticate(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        request.headers.update(auth := await api.auth_headers())
        request.server_hostname = api.tls_server_name
        response = await send(request)
        if response.status == HTTPStatus.UNAUTHORIZED:
            response.close()
            request.headers.update(await api.auth_headers(refused=auth))
            response = await send(request)
        if response.status == HTTPStatus.UNAUTHORIZED:
            # Kopf retries this, whereas after a 401 it would give these credentials up for good.
            response.close()
            raise aiohttp.ClientConnectionError("the API server refused the credentials")
        return response

    return open_session(api.proxy, api.ssl_context, headers=api.constant_headers, middlewares=(authenticate,))


class _NoDiffs(kopf.AnnotationsDiffBaseStorage):
    """Kopf would copy and compare each object at each event, which `on.event` has no use for."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.process.ultimate_exiting_timeout = None
    # Small pages keep a long list from stalling the loop.
    settings.watching.chunk_size = 100
    # A watch that outlasts the server's time-out is dead.
    settings.watching.server_timeout = 55
    settings.watching.client_timeout = 70
    settings.watching.connect_timeout = 10
    settings.networking.error_backoffs = itertools.repeat(1)
    settings.queueing.exit_timeout = 0.1
    return settings
