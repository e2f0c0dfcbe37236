"""A snapshot that answers as its API server did, so that every report can be made from one."""

import builtins
from collections.abc import AsyncIterator
from http import HTTPStatus

import msgspec

from berth.api import names
from berth.cluster import served
from berth.cluster.client import PAGE_SIZE, Api, ApiError, Json, Page, Params
from berth.cluster.raw import dig, name_of, namespace_of
from berth.whatif.kinds import KINDS, Kind
from berth.whatif.snapshot import Settings, Snapshot


class SavedApi(Api):
    """It only reads. A kind that could not be listed is forbidden, and one that no snapshot has is absent."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.default_namespace = "default"
        self._resources = {}
        self._snapshot = snapshot
        self._kinds = {each.path: each for each in KINDS if each.resource not in snapshot.absent}

    async def request(self, method: str, path: str, **_: object) -> bytes:
        if method != "GET":
            raise ApiError(HTTPStatus.METHOD_NOT_ALLOWED, "MethodNotAllowed", "a snapshot can't be changed")
        if kinds := [kind for each, kind in self._kinds.items() if each.rpartition("/")[0] == path]:
            return msgspec.json.encode({"resources": list(map(_resource, kinds))})
        collection, _slash, name = path.rpartition("/")
        for each in await self.list(collection):
            if name_of(each) == name:
                return msgspec.json.encode(each)
        raise _not_found(path)

    async def pages(self, path: str, params: Params | None = None) -> AsyncIterator[Page[msgspec.Raw]]:
        items = await self.list(path, params)
        for start in range(0, len(items) or 1, PAGE_SIZE):
            encoded = [msgspec.Raw(msgspec.json.encode(each)) for each in items[start : start + PAGE_SIZE]]
            yield Page(encoded, "", first=not start)

    async def list(self, path: str, params: Params | None = None) -> builtins.list[Json]:
        if path == served.LEASES:
            listed = ",".join((self._snapshot.settings or Settings()).scheduler_names)
            return [{"metadata": {"annotations": {names.SCHEDULER_NAMES: listed}}}]
        root, scoped, rest = path.partition("/namespaces/")
        namespace, _, plural = rest.partition("/")
        if (kind := self._kinds.get(f"{root}/{plural}" if scoped else path)) is None:
            raise _not_found(path)
        if kind.resource in self._snapshot.unread:
            raise ApiError(HTTPStatus.FORBIDDEN, "Forbidden", f"the snapshot was saved without {kind.plural}")
        items = [each for each in self._snapshot.objects[kind] if namespace in ("", namespace_of(each))]
        for term in filter(None, str((params or {}).get("fieldSelector", "")).split(",")):
            field, _, value = term.partition("=")
            steps, equal = field.removesuffix("!").split("."), not field.endswith("!")
            items = [each for each in items if (dig(each, *steps, default="") == value) == equal]
        return items


def _resource(kind: Kind) -> Json:
    return {"name": kind.plural, "kind": kind.name, "namespaced": kind.namespaced}


def _not_found(path: str) -> ApiError:
    return ApiError(HTTPStatus.NOT_FOUND, "NotFound", f"the snapshot has no {path}")
