"""Berth's own objects as last seen. Kopf's events and Berth's lists both land here, in any order."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic

from berth.api import names
from berth.api.kinds import Kind, parse_spec
from berth.api.kinds.base import Model, SpecT
from berth.cluster.client import Json
from berth.cluster.containment import contained
from berth.cluster.objects import seconds
from berth.errors import InvalidField
from berth.placement.model import key_of


@dataclass(slots=True)
class Record(Generic[SpecT]):
    namespace: str
    name: str
    uid: str
    version: int
    generation: int
    created: float
    # Exactly one of these two is set.
    spec: SpecT | None
    problem: InvalidField | None
    status: Json
    # The spec as written, kept only when it is invalid.
    written: Mapping[str, Any]
    # Kind/name of the job that a PodGroup was made for.
    job: str = ""
    # The uid of its controller.
    owner: str = ""
    # What a PodGroup stands in for. Empty once a user has edited its spec, which makes it theirs.
    declared_by: str = ""

    @property
    def key(self) -> str:
        return key_of(self.namespace, self.name)


def spec_digest(spec: Model) -> str:
    stated = spec.model_dump_json(by_alias=True, exclude_defaults=True)
    return hashlib.sha256(stated.encode()).hexdigest()[:16]


def read_record(
    kind: Kind[SpecT, Any], body: Mapping[str, Any], earlier: Record[SpecT] | None = None
) -> Record[SpecT]:
    """Most news is of status alone, and the spec of an `earlier` record then needs no second check."""
    metadata = body["metadata"]
    spec, problem = None, None
    if earlier and (earlier.uid, earlier.generation) == (metadata.get("uid"), metadata.get("generation")):
        spec = earlier.spec
    try:
        spec = spec or parse_spec(kind.spec, body.get("spec"))
    except InvalidField as error:
        problem = error.kept()
    annotations = metadata.get("annotations") or {}
    declared = names.DECLARED_BY in annotations and names.JOB not in annotations
    stands_in = declared and spec is not None and annotations.get(names.DECLARED_SPEC) == spec_digest(spec)
    return Record(
        namespace=metadata.get("namespace", "") if kind.namespaced else "",
        name=metadata["name"],
        uid=metadata.get("uid", ""),
        version=int(metadata.get("resourceVersion", 0)),
        generation=metadata.get("generation", 0),
        created=seconds(metadata.get("creationTimestamp")),
        spec=spec,
        problem=problem,
        status=dict(body.get("status") or {}),
        written=dict(body.get("spec") or {}) if problem else {},
        job=annotations.get(names.JOB, ""),
        declared_by=annotations[names.DECLARED_BY] if stands_in else "",
        owner=next(
            (each["uid"] for each in metadata.get("ownerReferences") or () if each.get("controller")), ""
        ),
    )


class Records(Generic[SpecT]):
    """One kind. Resource versions say which of two reports is the later."""

    def __init__(self, apply: Callable[[str, Record[SpecT] | None, Record[SpecT] | None], None]) -> None:
        """`apply` gets the key, the record before and the record now."""
        self.all: dict[str, Record[SpecT]] = {}
        self._apply = apply
        self._listed_at = 0
        # Deletions since the last list, which a list that is under way may not know of.
        self._deleted_at: dict[str, int] = {}

    def observe(self, record: Record[SpecT], *, deleted: bool = False) -> None:
        known = self.all.get(record.key)
        if deleted:
            self._deleted_at[record.key] = record.version
            if known is not None and known.version <= record.version:
                self._set(record.key, None)
        elif record.version > self._listed_at:
            self._offer(record)

    def replace(self, records: Iterable[Record[SpecT]], version: int) -> None:
        """Take a whole list. Kopf reports no deletion for what vanished while its watch was down."""
        unseen = set(self.all)
        for record in records:
            unseen.discard(record.key)
            self._offer(record)
        for key in unseen:
            if self.all[key].version <= version:
                self._set(key, None)
        self._listed_at = version
        self._deleted_at = {key: at for key, at in self._deleted_at.items() if at > version}

    def _offer(self, record: Record[SpecT]) -> None:
        known = self.all.get(record.key)
        if record.version > max(known.version if known else 0, self._deleted_at.get(record.key, 0)):
            self._set(record.key, record)

    def _set(self, key: str, record: Record[SpecT] | None) -> None:
        before = self.all.pop(key, None)
        if record is not None:
            self.all[key] = record
        with contained("read", key):
            self._apply(key, before, record)
