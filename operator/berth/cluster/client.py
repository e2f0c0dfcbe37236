"""A thin client for the API server: raw JSON over one aiohttp session."""

import asyncio
import builtins
import copy
import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Generic, Literal, Self, TypeVar
from urllib.parse import quote

import aiohttp
import msgspec
from aiohttp.abc import AbstractStreamWriter

from berth.cluster.credentials import ConfigError, Credentials, Target, load_credentials
from berth.cluster.proxies import open_session
from berth.cluster.raw import Json
from berth.errors import BerthError

__all__ = ["Api", "ApiError", "ConfigError", "Json", "Params", "Target", "Unreachable", "connect"]

Params = Mapping[str, str | int]
T = TypeVar("T")
PatchKind = Literal["merge", "strategic", "json"]
# Raises Unreachable if no write may start now; otherwise says in how many seconds one must be over.
Gate = Callable[[], float]

FIELD_MANAGER = "berth"
PAGE_SIZE = 500
TIMEOUT_SECONDS = 30.0
_CONNECT_SECONDS = 10.0
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
}


class ApiError(BerthError):
    """The API server answered, and the answer was no."""

    def __init__(self, status: int, reason: str, message: str, retry_after: float | None = None) -> None:
        lead = {401: "the API server refused the credentials", 403: "permission denied"}.get(status)
        text = " ".join(message.split())
        super().__init__(f"{lead}: {text}" if lead else f"{text} (HTTP {status})")
        self.status = status
        self.reason = reason
        self.message = message
        self.retry_after = retry_after


@contextmanager
def suppress_status(*statuses: int) -> Iterator[None]:
    """As `contextlib.suppress`, for the API server's answers with these statuses."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


class Unreachable(BerthError):
    """No answer came. A write may or may not have happened."""


class _StatusDetails(msgspec.Struct, rename="camel"):
    retry_after_seconds: float | None = None


class _Status(msgspec.Struct):
    code: int = 500
    reason: str = ""
    message: str = ""
    details: _StatusDetails | None = None


class _ListMeta(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = msgspec.field(name="continue", default="")


class _RawList(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    resource_version: str
    # Set again when an expired list starts over: forget the pages before it.
    first: bool


class Resource(msgspec.Struct, frozen=True):
    """One kind that the API server serves."""

    name: str
    kind: str
    namespaced: bool


class _Discovery(msgspec.Struct):
    resources: list[Resource]


def status_error(body: bytes | msgspec.Raw, code: int | None = None, retry_after: str = "") -> ApiError:
    """The error in a Status object, or in whatever a proxy sent instead of one."""
    try:
        status = msgspec.json.decode(body, type=_Status)
    except (msgspec.DecodeError, UnicodeDecodeError):
        status = _Status(message=bytes(body)[:200].decode(errors="replace").strip())
    delay = status.details.retry_after_seconds if status.details else None
    return ApiError(
        code or status.code,
        status.reason,
        status.message or status.reason or "the API server gave no reason",
        float(retry_after) if retry_after.isdecimal() else delay,
    )


class _GatedBody(aiohttp.BytesPayload):
    """Asks the gate again as it goes on the wire, since connecting, or a freeze, may have taken long."""

    def __init__(self, data: bytes, gate: Gate) -> None:
        super().__init__(data)
        self._gate = gate

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        # They start the server's time-out, which then also covers a freeze just after the gate has answered.
        writer.send_headers()
        self._gate()
        await super().write_with_length(writer, content_length)


class Api:
    """Paths are the API server's own, such as `/api/v1/nodes`. Nothing is retried but a stale token."""

    def __init__(self, session: aiohttp.ClientSession, credentials: Credentials) -> None:
        self.server = credentials.server
        self.default_namespace = credentials.namespace
        self.ssl_context = credentials.ssl_context
        self.tls_server_name = credentials.tls_server_name
        self.proxy = credentials.proxy
        self.constant_headers = credentials.constant_headers
        self._session = session
        self._credentials = credentials
        self._resources: dict[tuple[str, str], Resource] = {}
        self._gate: Gate | None = None
        self.writes_in_flight = 0

    def gated(self, gate: Gate) -> Self:
        """A client on the same session whose every write must pass `gate`."""
        twin = copy.copy(self)
        twin._gate, twin.writes_in_flight = gate, 0
        return twin

    async def auth_headers(self, *, refused: dict[str, str] | None = None) -> dict[str, str]:
        """Pass those that got a 401 to have them renewed. Don't change what it returns."""
        return await self._credentials.headers(refused=refused)

    async def request(
        self,
        method: str,
        path: str,
        *,
        body: object = None,
        params: Params | None = None,
        content_type: str = "application/json",
        timeout: float = TIMEOUT_SECONDS,  # noqa: ASYNC109
    ) -> bytes:
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        writing = method != "GET"
        self.writes_in_flight += writing
        try:
            with self._transport(timeout):
                async with await self._send(method, path, data, params, content_type, timeout) as response:
                    return await response.read()
        finally:
            self.writes_in_flight -= writing

    async def stream(self, path: str, params: Params, *, seconds: float) -> AsyncGenerator[list[bytes], None]:
        """The response's lines, of any length, in batches as they arrive. An empty one says it has begun."""
        with self._transport(seconds):
            async with await self._send("GET", path, None, params, "", seconds) as response:
                yield []
                partial = bytearray()
                async for chunk in response.content.iter_any():
                    partial += chunk
                    if b"\n" in chunk:
                        *lines, rest = bytes(partial).split(b"\n")
                        partial = bytearray(rest)
                        yield lines

    async def get(self, path: str, params: Params | None = None) -> Json:
        return self._decode(await self.request("GET", path, params=params))

    async def find(self, path: str) -> Json | None:
        """None if there is no such object."""
        with suppress_status(HTTPStatus.NOT_FOUND):
            return await self.get(path)
        return None

    async def create(self, path: str, body: object, params: Params | None = None) -> Json:
        return self._decode(await self.request("POST", path, body=body, params=params))

    async def patch(self, path: str, body: object, kind: PatchKind = "merge") -> Json:
        return self._decode(await self.request("PATCH", path, body=body, content_type=_PATCH_TYPES[kind]))

    async def delete(
        self,
        path: str,
        *,
        grace_seconds: int | None = None,
        uid: str | None = None,
        params: Params | None = None,
        missing_ok: bool = False,
    ) -> Json:
        """Delete an object or a collection, and its dependents in the background, as kubectl does."""
        options: Json = {"propagationPolicy": "Background"}
        if grace_seconds is not None:
            options["gracePeriodSeconds"] = grace_seconds
        if uid is not None:
            options["preconditions"] = {"uid": uid}
        try:
            return self._decode(await self.request("DELETE", path, body=options, params=params))
        except ApiError as error:
            if missing_ok and error.status == HTTPStatus.NOT_FOUND:
                return {}
            raise

    async def apply(self, manifest: Mapping[str, Any], *, namespace: str | None = None) -> Json:
        """Server-side apply. `namespace` is for a manifest that names none; one with no name is created."""
        metadata = manifest.get("metadata") or {}
        name = metadata.get("name")
        path = await self.path_of(
            manifest["apiVersion"], manifest["kind"], name, metadata.get("namespace") or namespace
        )
        if not name:
            return await self.create(path, manifest)
        params = {"fieldManager": FIELD_MANAGER, "force": "true"}
        content_type = "application/apply-patch+yaml"
        return self._decode(
            await self.request("PATCH", path, body=manifest, params=params, content_type=content_type)
        )

    async def pages(self, path: str, params: Params | None = None) -> AsyncIterator[Page[msgspec.Raw]]:
        """A list, page by page. If it outlives its snapshot it starts over, with `first` set again."""
        token = ""
        while True:
            query = {"limit": PAGE_SIZE, **(params or {})} | ({"continue": token} if token else {})
            try:
                body = await self.request("GET", path, params=query, timeout=2 * TIMEOUT_SECONDS)
            except ApiError as error:
                if error.status != HTTPStatus.GONE or not token:
                    raise
                token = ""
                continue
            page: _RawList = self._decode_as(body, _RawList)
            yield Page(page.items or [], page.metadata.resource_version, first=not token)
            if not (token := page.metadata.next_page):
                return

    async def list(self, path: str, params: Params | None = None) -> builtins.list[Json]:
        items: builtins.list[Json] = []
        async for page in self.pages(path, params):
            if page.first:
                items.clear()
            items.extend(msgspec.json.decode(item) for item in page.items)
        return items

    async def resource(self, api_version: str, kind: str) -> Resource:
        """Look a kind up by discovery. Misses aren't remembered, since its CRD may arrive later."""
        if (api_version, kind) not in self._resources:
            with suppress_status(HTTPStatus.NOT_FOUND):
                body = await self.request("GET", _root(api_version))
                served = self._decode_as(body, _Discovery).resources
                self._resources |= {(api_version, each.kind): each for each in served if "/" not in each.name}
        if (api_version, kind) not in self._resources:
            raise ApiError(404, "NotFound", f"the cluster has no kind {kind} in {api_version}")
        return self._resources[api_version, kind]

    async def path_of(
        self, api_version: str, kind: str, name: str | None = None, namespace: str | None = None
    ) -> str:
        """The path of an object, or of its collection when it has no name."""
        resource = await self.resource(api_version, kind)
        scope = f"/namespaces/{namespace or self.default_namespace}" if resource.namespaced else ""
        return f"{_root(api_version)}{scope}/{resource.name}" + (f"/{quote(name, safe='')}" if name else "")

    async def _send(
        self, method: str, path: str, data: bytes | None, params: Params | None, media: str, seconds: float
    ) -> aiohttp.ClientResponse:
        auth = await self._credentials.headers()
        renewed = False
        while True:
            payload: bytes | _GatedBody | None = data
            if self._gate and method != "GET":
                # The server gives the write up by then, so that it can't land under the next leader.
                params = {**(params or {}), "timeout": f"{min(self._gate(), seconds):.3f}s"}
                payload = None if data is None else _GatedBody(data, self._gate)
            response = await self._session.request(
                method,
                self.server + path,
                data=payload,
                params=params,
                headers=auth if data is None else {**auth, "Content-Type": media},
                timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=_CONNECT_SECONDS),
                server_hostname=self.tls_server_name,
                allow_redirects=False,
            )
            if response.status < HTTPStatus.MULTIPLE_CHOICES:
                return response
            async with response:
                body = await response.read()
            if response.status == HTTPStatus.UNAUTHORIZED and not renewed:
                refused, auth = auth, await self._credentials.headers(refused=auth)
                if renewed := auth != refused or self._credentials.rotates_certificate:
                    continue
            raise status_error(body, response.status, response.headers.get("Retry-After", ""))

    @contextmanager
    def _transport(self, seconds: float) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError) as error:
            cause = _transport_cause(error, seconds)
            raise Unreachable(f"cannot reach the API server at {self.server}: {cause}") from error

    def _decode(self, body: bytes) -> Json:
        decoded: Json = self._decode_as(body, dict)
        return decoded

    def _decode_as(self, body: bytes, shape: type) -> Any:
        try:
            return msgspec.json.decode(body, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Unreachable(f"{self.server} did not answer as an API server does: {error}") from error


@asynccontextmanager
async def connect(target: Target) -> AsyncIterator[Api]:
    """Load the configuration and open a session. The server is first contacted by the first call."""
    credentials = await load_credentials(target)
    async with open_session(
        credentials.proxy,
        credentials.ssl_context,
        headers=[
            ("Accept", "application/json"),
            ("User-Agent", FIELD_MANAGER),
            *credentials.constant_headers,
        ],
        cookie_jar=aiohttp.DummyCookieJar(),
    ) as session:
        yield Api(session, credentials)


def run_with_api(target: Target, work: Callable[[Api], Awaitable[T]]) -> T:
    """For a command, which has no event loop of its own."""

    async def run() -> T:
        async with connect(target) as api:
            return await work(api)

    return asyncio.run(run())


def _root(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def _transport_cause(error: Exception, seconds: float) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        detail = getattr(error.certificate_error, "verify_message", error.certificate_error)
        return f"its TLS certificate is not trusted ({detail})"
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = error.os_error
        if isinstance(cause, ssl.SSLError):
            return f"the TLS handshake failed ({cause.reason})"
        return (os.strerror(cause.errno) if cause.errno and cause.errno > 0 else str(cause)).lower()
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return f"no connection within {_CONNECT_SECONDS:g} s"
    if isinstance(error, TimeoutError):
        return f"no answer within {seconds:g} s"
    if isinstance(error, aiohttp.ClientPayloadError):
        return "the connection was cut"
    if isinstance(error, aiohttp.InvalidURL):
        return "the address is not a valid URL"
    return " ".join(str(error).split()) or type(error).__name__
