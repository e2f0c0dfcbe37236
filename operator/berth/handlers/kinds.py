"""Keeping the core and the status of Berth's kinds in step with the cluster."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from berth.api.kinds import Kind
from berth.api.kinds.base import SpecT
from berth.cluster.client import Api, ApiError, Json, Unreachable
from berth.cluster.mirror import Loading
from berth.cluster.outbox import Outbox, never_busy, retry_delay
from berth.cluster.records import Record, Records, read_record
from berth.cluster.status import write_status
from berth.cluster.watch import list_all
from berth.handlers.base import KindHandler
from berth.placement.model import key_of

_NAME = "Berth's kinds"
# Kopf can lose the last object of a kind without any event, so the lists are also checked this often.
_CHECK_SECONDS = 300
_STATUS_DELAY = 0.2
# A large gang's status takes long to work out, and then waits so many times as long.
_REST = 20

log = logging.getLogger(__name__)


def hand_over(
    handler: KindHandler[Any], key: str, before: Record[Any] | None, now: Record[Any] | None
) -> None:
    """Tell the core of an object that has come, changed or gone."""
    if before is not None and (now is None or now.uid != before.uid):
        handler.apply(key, None)
        before = None
    if now is not None:
        if before is None or (before.generation, before.job) != (now.generation, now.job):
            handler.apply(key, now)
        if before is None:
            handler.restore(now)
        handler.scheduler.changed.add((handler.value, key))


class OwnKinds:
    def __init__(
        self, api: Api, handlers: Sequence[KindHandler[Any]], loading: Loading, quiet: asyncio.Event
    ) -> None:
        self._api = api
        self._loading = loading
        self._handlers = {handler.value: handler for handler in handlers}
        self._records = {each.kind.kind: Records(partial(self._apply, each)) for each in handlers}
        self._list_wanted = asyncio.Event()
        self._blind = True
        self._writing: dict[tuple[type, str], asyncio.Lock] = {}
        self._delays: dict[tuple[type, str], float] = {}
        self.outbox = Outbox(quiet, workers=4, delay=_STATUS_DELAY)
        self.express = Outbox(never_busy(), workers=8)
        # Called with the kind and key after a record has changed, in its spec or in its stored status.
        self.observers: list[Callable[[Kind[Any, Any], str], None]] = []
        loading.missing.add(_NAME)
        loading.on_loss.append(self._lost)

    def deliver(self, kind: Kind[Any, Any], record: Record[Any], event: str | None) -> None:
        self._records[kind.kind].observe(record, deleted=event == "DELETED")
        if event is None:
            self._list_wanted.set()
        self._loading.on_change()

    def records(self, kind: Kind[SpecT, Any]) -> Mapping[str, Record[SpecT]]:
        return self._records[kind.kind].all

    def known(self, kind: Kind[Any, Any], body: Mapping[str, Any]) -> Record[Any] | None:
        """The latest record under that object's name. Kopf's thread may ask too."""
        metadata = body["metadata"]
        namespace = metadata.get("namespace", "") if kind.namespaced else ""
        return self.records(kind).get(key_of(namespace, metadata["name"]))

    def stored(self, kind: Kind[Any, Any], body: Json) -> None:
        """Take the answer to a write of Berth's own, after which the echo of an older one changes nothing."""
        self.deliver(kind, read_record(kind, body, self.known(kind, body)), "MODIFIED")

    def publish_later(self, value: type, key: str, *, urgent: bool = False) -> None:
        if (handler := self._handlers.get(value)) and key in self._records[handler.kind.kind].all:
            outbox, delay = (self.express, None) if urgent else (self.outbox, self._delays.get((value, key)))
            outbox.put((value, key), partial(self.publish, value, key), delay)

    async def publish(self, value: type, key: str) -> None:
        """Write the object's status now. Writes of one object take turns, so an older one never wins."""
        handler = self._handlers[value]
        records = self._records[handler.kind.kind].all
        if key in records:
            async with self._writing.setdefault((value, key), asyncio.Lock()):
                if (record := records.get(key)) is not None:
                    began, report = time.thread_time(), handler.report(record)
                    self._delays[value, key] = max(_STATUS_DELAY, _REST * (time.thread_time() - began))
                    body = await write_status(self._api, handler.kind, record, report)
                    if body is not None:
                        self.stored(handler.kind, body)

    async def keep_listed(self) -> NoReturn:
        """Kopf never says that a list has ended, nor what vanished meanwhile, so Berth lists them too."""
        trouble = ""
        while True:
            self._list_wanted.clear()
            self._blind = False
            try:
                for handler in self._handlers.values():
                    await self._list(handler.kind)
            except (ApiError, Unreachable) as error:
                if trouble != (trouble := str(error)):
                    log.warning("Cannot list Berth's kinds, and will keep trying: %s", error)
                await asyncio.sleep(retry_delay(error) or 1)
                continue
            trouble = ""
            if not self._blind:
                self._loading.end(_NAME)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._list_wanted.wait(), _CHECK_SECONDS)

    def _lost(self) -> None:
        """Another watch broke, so Kopf's may have too."""
        self._blind = True
        self._loading.missing.add(_NAME)
        self._list_wanted.set()

    async def _list(self, kind: Kind[Any, Any]) -> None:
        listed = await list_all(self._api, kind.path(), dict, partial(read_record, kind))
        self._records[kind.kind].replace(listed.items, int(listed.resource_version))

    def _apply(
        self, handler: KindHandler[Any], key: str, before: Record[Any] | None, now: Record[Any] | None
    ) -> None:
        if before is not None and (now is None or now.uid != before.uid):
            self._writing.pop((handler.value, key), None)
            self._delays.pop((handler.value, key), None)
        hand_over(handler, key, before, now)
        for observer in self.observers:
            observer(handler.kind, key)
