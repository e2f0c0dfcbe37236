"""List and watch one kind, decoding raw JSON straight into the caller's type."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from http import HTTPStatus
from typing import Generic, NoReturn, Protocol, TypeVar

import msgspec

from berth.cluster.client import Api, ApiError, Page, Params, Unreachable, status_error
from berth.cluster.mirror import Mirror

T = TypeVar("T")
ReadT = TypeVar("ReadT")
T_contra = TypeVar("T_contra", contravariant=True)

# The server ends each watch after about this long, so one that outlasts it by the grace is dead.
WATCH_SECONDS = 60
SILENCE_GRACE_SECONDS = 10.0
_FIRST_DELAY = 0.1
_LONGEST_DELAY = 5.0
_HEALTHY_SECONDS = 1.0
_BURST = 200
_UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

log = logging.getLogger(__name__)


class Sink(Protocol[T_contra]):
    """Where a watch delivers. An exception from any of these ends the watch."""

    def begin_list(self) -> None:
        """What you hold may be out of date, and a whole list will follow. May come again before its end."""

    def upsert(self, item: T_contra, /) -> None: ...

    def delete(self, item: T_contra, /) -> None: ...

    def end_list(self) -> None:
        """Whatever wasn't upserted since the last `begin_list` no longer exists."""


class _Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""


class _Identity(msgspec.Struct):
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_identity = msgspec.json.Decoder(_Identity).decode


async def list_pages(
    api: Api, path: str, item_type: type[T], *, params: Params | None = None
) -> AsyncIterator[Page[T]]:
    """Every object at `path`, less those that don't decode, which are logged."""
    decoder = msgspec.json.Decoder(item_type)
    async for page in api.pages(path, params):
        items = [item for raw in page.items if (item := _decode(decoder, raw, path)) is not None]
        yield Page(items, page.resource_version, page.first)
        await asyncio.sleep(0)


async def list_all(
    api: Api, path: str, item_type: type[T], read: Callable[[T], ReadT], params: Params | None = None
) -> Page[ReadT]:
    """The whole list as one page. Each object is read as it comes, so that only the results are held."""
    items: list[ReadT] = []
    async for page in list_pages(api, path, item_type, params=params):
        if page.first:
            items.clear()
        items += map(read, page.items)
    return Page(items, page.resource_version, first=True)


async def list_and_watch(
    api: Api, path: str, item_type: type[T], sink: Sink[T], *, params: Params | None = None
) -> NoReturn:
    """Keep `sink` equal to the objects at `path` until cancelled, through any trouble with the API."""
    await _Mirror(api, path, item_type, sink, params or {}).run()


class _Mirror(Generic[T]):
    def __init__(self, api: Api, path: str, item_type: type[T], sink: Sink[T], params: Params) -> None:
        self._api = api
        self._path = path
        self._item_type = item_type
        self._decoder = msgspec.json.Decoder(item_type)
        self._sink = sink
        self._params = params
        self._version = ""
        self._answered = False
        self._trouble = ""
        self._delay = _FIRST_DELAY

    async def run(self) -> NoReturn:
        self._sink.begin_list()
        while True:
            retry_after = 0.0
            try:
                await self._list()
                await self._follow()
            except ApiError as error:
                retry_after = error.retry_after or 0.0
                self._report(error, error.status, routine=error.status == HTTPStatus.GONE)
            except Unreachable as error:
                self._report(error, error)
            self._sink.begin_list()
            await self._back_off(retry_after)

    async def _list(self) -> None:
        started = False
        async for page in list_pages(self._api, self._path, self._item_type, params=self._params):
            if page.first and started:
                self._sink.begin_list()
            started = True
            self._version = page.resource_version
            for item in page.items:
                self._sink.upsert(item)
        while isinstance(self._sink, Mirror) and self._sink.drop_unseen(_BURST):  # noqa: ASYNC110 - it only yields
            await asyncio.sleep(0)
        self._sink.end_list()

    async def _follow(self) -> None:
        """Watch again and again. Returning or raising means that only a list can catch up."""
        while self._version:
            began = time.monotonic()
            try:
                await self._watch()
            except Unreachable:
                # Load balancers cut long connections, which deserves a resume and not a whole list.
                # A time-out doesn't: events have gone unseen for a while.
                if not (self._answered and _HEALTHY_SECONDS < time.monotonic() - began < WATCH_SECONDS):
                    raise
            if time.monotonic() - began < _HEALTHY_SECONDS:
                await self._back_off()
            else:
                self._recovered()

    async def _watch(self) -> None:
        seconds = random.randint(max(1, WATCH_SECONDS * 3 // 4), WATCH_SECONDS)
        query = {
            **self._params,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": seconds,
        }
        stream = self._api.stream(self._path, query, seconds=WATCH_SECONDS + SILENCE_GRACE_SECONDS)
        self._answered = False
        handled = 0
        async with aclosing(stream):
            async for lines in stream:
                self._answered = True
                for line in filter(None, lines):
                    self._handle(line)
                    if not self._version:
                        return
                    handled += 1
                    if handled % _BURST == 0:
                        await asyncio.sleep(0)

    def _handle(self, line: bytes) -> None:
        try:
            event = _decode_event(line)
            if event.type == "ERROR":
                raise status_error(event.object)
            self._version = _decode_identity(event.object).metadata.resource_version
        except _UNDECODABLE as error:
            raise ApiError(502, "BadEvent", f"the watch sent a malformed event: {error}") from error
        if self._trouble:
            self._recovered()
        if event.type == "BOOKMARK":
            return
        item = _decode(self._decoder, event.object, self._path)
        if event.type != "DELETED":
            if item is not None:
                self._sink.upsert(item)
        elif item is not None:
            self._sink.delete(item)
        else:
            # The sink may hold an earlier, readable version, and only a list can remove that.
            self._version = ""

    def _report(self, error: Exception, cause: object, *, routine: bool = False) -> None:
        if routine:
            log.debug("Listing %s again: %s", self._path, error)
        elif str(cause) != self._trouble:
            self._trouble = str(cause)
            log.warning("Cannot watch %s, and will keep trying: %s", self._path, error)

    def _recovered(self) -> None:
        if self._trouble:
            log.info("Watching %s again", self._path)
        self._trouble = ""
        self._delay = _FIRST_DELAY

    async def _back_off(self, at_least: float = 0.0) -> None:
        await asyncio.sleep(max(at_least, self._delay * random.uniform(0.5, 1.0)))
        self._delay = min(2 * self._delay, _LONGEST_DELAY)


def _decode(decoder: msgspec.json.Decoder[T], raw: msgspec.Raw, path: str) -> T | None:
    try:
        return decoder.decode(raw)
    except _UNDECODABLE as error:
        log.warning("Skipping %s in %s: %s", _name_of(raw), path, error)
        return None


def _name_of(raw: msgspec.Raw) -> str:
    try:
        metadata = _decode_identity(raw).metadata
    except _UNDECODABLE:
        return "an object"
    return f"{metadata.namespace}/{metadata.name}".lstrip("/")
