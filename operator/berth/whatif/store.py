"""The API server's part: it keeps the objects, and tells who watches them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from berth.api import names
from berth.cluster.objects import seconds
from berth.cluster.raw import (
    Json,
    controller_of,
    dig,
    key_in,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
)
from berth.placement.model import key_of
from berth.whatif.kinds import CRON_JOB, KINDS, POD, POD_GROUP, Kind, kind_of
from berth.whatif.snapshot import Snapshot

# Gets the object before and after. One of them may be None.
Watcher = Callable[[Kind, Json | None, Json | None], None]
# The uids of objects that exist only in a world begin with this.
_NEW = "new-"


class Ref(NamedTuple):
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, body: Json) -> "Ref":
        return cls(body["kind"], namespace_of(body), name_of(body))

    def __str__(self) -> str:
        return f"{self.kind} {key_of(self.namespace, self.name)}"


def is_new(body: Json) -> bool:
    return uid_of(body).startswith(_NEW)


def owned_by(owner: Json) -> Json:
    """The metadata of an object that `owner` controls."""
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name_of(owner)}
    return {
        "namespace": namespace_of(owner),
        "ownerReferences": [reference | {"uid": uid_of(owner), "controller": True}],
    }


def edited(body: Json, section: str, **fields: object) -> Json:
    """A copy, since stored objects are shared."""
    return body | {section: body.get(section, {}) | fields}


def annotated(body: Json, more: Mapping[str, str]) -> Json:
    return edited(body, "metadata", annotations={**dig(body, "metadata", "annotations", default={}), **more})


class Store:
    def __init__(self, snapshot: Snapshot) -> None:
        self.watchers: list[Watcher] = []
        self._objects: dict[Kind, dict[str, Json]] = {kind: {} for kind in KINDS}
        self._in_namespace: defaultdict[tuple[Kind, str], dict[str, Json]] = defaultdict(dict)
        self._by_uid: dict[str, Json] = {}
        self._owned: defaultdict[str, dict[str, Json]] = defaultdict(dict)
        for kind, objects in snapshot.objects.items():
            for each in objects:
                self._index(kind, each)
        every = [each["metadata"] for each in self._by_uid.values()]
        self._version = max((int(each["resourceVersion"]) for each in every), default=0)
        newest = max((each.get("creationTimestamp", "") for each in every), default="")
        # This machine's clock may be behind the cluster's, and what is new must be the youngest.
        self.now = float(int(max(snapshot.taken, seconds(newest))) + 1)
        self._created = 0

    def get(self, kind: Kind, namespace: str, name: str) -> Json | None:
        return self._objects[kind].get(key_of(namespace if kind.namespaced else "", name))

    def by_uid(self, uid: str) -> Json | None:
        return self._by_uid.get(uid)

    def all(self, kind: Kind, namespace: str | None = None) -> list[Json]:
        found = self._objects[kind] if namespace is None else self._in_namespace.get((kind, namespace), {})
        return list(found.values())

    def owned(self, owner: Json, kind: Kind | None = None) -> list[Json]:
        found = self._owned.get(uid_of(owner), {}).values()
        return [each for each in found if kind is None or kind_of(each) is kind]

    def descendants(self, owner: Json) -> Iterator[Json]:
        seen, waiting = {uid_of(owner)}, [owner]
        while waiting:
            for each in self.owned(waiting.pop()):
                if uid_of(each) not in seen:
                    seen.add(uid_of(each))
                    waiting.append(each)
                    yield each

    def workload_of(self, body: Json) -> Json:
        """What a user wrote: the last of its known controllers, short of a CronJob; or else itself."""
        seen = {uid_of(body)}
        while (owner := self._owner(body)) and uid_of(owner) not in seen and owner["kind"] != CRON_JOB.name:
            seen.add(uid_of(body := owner))
        return body

    def _owner(self, body: Json) -> Json | None:
        if (reference := controller_of(body)) is None:
            return None
        if (owner := self.by_uid(reference["uid"])) is not None or body["kind"] != POD.name:
            return owner
        # Where a link is of a kind that can't be read, the gang still leads to a queued job.
        group = self.get(POD_GROUP, namespace_of(body), labels_of(body).get(names.POD_GROUP, ""))
        job = controller_of(group) if group else None
        return self.by_uid(job["uid"]) if job else None

    def create(self, body: Json) -> Json:
        self._created += 1
        # Creation order breaks ties, as it would over the time that real writes take.
        created = datetime.fromtimestamp(self.now + self._created / 1e6, UTC).isoformat()
        uid = f"{_NEW}{self._created:08d}"
        return self.put(edited(body, "metadata", uid=uid, generation=1, creationTimestamp=created))

    def put(self, body: Json) -> Json:
        kind = kind_of(body)
        before = self._objects[kind].get(key_in(body))
        self._version += 1
        generation = body["metadata"].get("generation", 0)
        if before is not None and before.get("spec") != body.get("spec"):
            generation = before["metadata"].get("generation", 0) + 1
        body = edited(body, "metadata", resourceVersion=str(self._version), generation=generation)
        if before is not None:
            self._disown(before)
        self._index(kind, body)
        for watcher in self.watchers:
            watcher(kind, before, body)
        return body

    def remove(self, body: Json) -> None:
        kind = kind_of(body)
        if (before := self._objects[kind].pop(key_in(body), None)) is not None:
            del self._by_uid[uid_of(before)], self._in_namespace[kind, namespace_of(before)][name_of(before)]
            self._disown(before)
            self._version += 1
            for watcher in self.watchers:
                watcher(kind, before, None)

    @property
    def version(self) -> int:
        """Rises with every write."""
        return self._version

    def _index(self, kind: Kind, body: Json) -> None:
        self._objects[kind][key_in(body)] = self._by_uid[uid_of(body)] = body
        self._in_namespace[kind, namespace_of(body)][name_of(body)] = body
        for owner in body["metadata"].get("ownerReferences", ()):
            self._owned[owner["uid"]][uid_of(body)] = body

    def _disown(self, body: Json) -> None:
        for owner in body["metadata"].get("ownerReferences", ()):
            self._owned[owner["uid"]].pop(uid_of(body), None)
