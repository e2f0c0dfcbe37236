"""What the user asks about, and which pods and PodGroups are its own."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Final, NamedTuple

import msgspec

from berth.api import names
from berth.api.kinds import KINDS, POD_GROUP
from berth.cluster.client import Json
from berth.cluster.dialects.gangs import read_membership
from berth.cluster.objects import Metadata
from berth.cluster.raw import controller_of, dig, has_ended, is_leaving, name_of
from berth.errors import BerthError, InvalidField
from berth.jobs.registry import ADAPTERS
from berth.jobs.replicas.registry import OWNER_KINDS, group_names

API_VERSIONS: Final = {
    "Pod": "v1",
    POD_GROUP.kind: names.API_VERSION,
    **dict.fromkeys(("Deployment", "StatefulSet", "ReplicaSet"), "apps/v1"),
    **{kind: each.kind.api_version for kind, each in OWNER_KINDS.items()},
    **{kind: adapter.kind.api_version for kind, adapter in ADAPTERS.items()},
}
_OWN_KINDS = {each.kind for each in KINDS}
_SPELLINGS = {
    **{kind.lower() + ending: kind for kind in API_VERSIONS for ending in ("", "s")},
    **{adapter.kind.plural: kind for kind, adapter in ADAPTERS.items()},
    "po": "Pod",
    "deploy": "Deployment",
    "sts": "StatefulSet",
    "rs": "ReplicaSet",
    "lws": "LeaderWorkerSet",
    "sparkapp": "SparkApplication",
    POD_GROUP.short_name: POD_GROUP.kind,
}


class Subject(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{'pod' if self.kind == 'Pod' else self.kind} {self.namespace}/{self.name}"


def parse_subject(words: Sequence[str]) -> tuple[str, str]:
    """The kind and name in `KIND/NAME`, `KIND.GROUP/NAME`, `KIND NAME`, or the name of a pod."""
    parts = "/".join(words).split("/")
    if len(parts) > 2 or not all(parts):
        raise BerthError(f"{' '.join(words)!r} is not KIND/NAME, as in pod/train-0; a namespace goes in -n")
    spelled, name = parts if len(parts) == 2 else ("pod", parts[0])
    word, _, group = spelled.lower().partition(".")
    kind = _SPELLINGS.get(word)
    if kind is None or group not in ("", API_VERSIONS[kind].rpartition("/")[0]):
        raise BerthError(f"{spelled!r} is no workload; the kinds are {', '.join(API_VERSIONS)}")
    return kind, name


def subject_in(objects: Iterable[Json], kind: str, name: str, evicted_in: Iterable[str] = ()) -> Subject:
    """Where no context gives a namespace: the only one that has or had such an object, else `default`."""
    found = {
        each["metadata"]["namespace"] for each in objects if (each["kind"], name_of(each)) == (kind, name)
    }
    namespaces = sorted(found or evicted_in) or ["default"]
    if len(namespaces) > 1:
        raise BerthError(f"{kind} {name} is in the namespaces {', '.join(namespaces)}; choose one with -n")
    return Subject(kind, namespaces[0], name)


def foreign_kind(kind: str) -> str:
    return f"foreign {kind}"


class Objects:
    """Objects as the API server sends them, each with its apiVersion and kind."""

    def __init__(self, objects: Iterable[Json]) -> None:
        self._by_kind: dict[tuple[str, str], dict[str, Json]] = {}
        self._by_uid: dict[str, Json] = {}
        for each in objects:
            kind, api_version = each["kind"], each["apiVersion"]
            # Other projects have kinds of the same names.
            foreign = kind in _OWN_KINDS and api_version != names.API_VERSION
            where = foreign_kind(kind) if foreign else kind, dig(each, "metadata", "namespace", default="")
            self._by_kind.setdefault(where, {})[name_of(each)] = each
            self._by_uid[dig(each, "metadata", "uid", default="")] = each

    def get(self, kind: str, namespace: str, name: str) -> Json | None:
        return self._by_kind.get((kind, namespace), {}).get(name)

    def all(self, kind: str, namespace: str = "") -> list[Json]:
        return list(self._by_kind.get((kind, namespace), {}).values())

    def lineage(self, manifest: Json) -> Iterator[Json]:
        """The object, its controller, and so on up, as far as they are known."""
        seen: set[int] = set()
        current: Json | None = manifest
        while current is not None and id(current) not in seen:
            seen.add(id(current))
            yield current
            uid = dig(controller_of(current), "uid")
            current = self._by_uid.get(uid) if uid else None

    def job_of(self, group: Json) -> Json | None:
        kind, _, name = dig(group, "metadata", "annotations", names.JOB, default="").partition("/")
        return self.get(kind, group["metadata"]["namespace"], name)

    def groups_made_for(self, subject: Subject) -> list[Json]:
        """The PodGroup itself, or the one that Berth made for a queued job."""
        target = self.get(*subject)
        groups = self.all(POD_GROUP.kind, subject.namespace) if target else []
        return [each for each in groups if each is target or self.job_of(each) is target]

    def pods_of(self, subject: Subject) -> list[Json]:
        """Oldest first."""
        target = self.get(*subject)
        groups = {name_of(each) for each in self.groups_made_for(subject)}
        if subject.kind == POD_GROUP.kind:
            groups.add(subject.name)
        pods = (
            pod
            for pod in self.all("Pod", subject.namespace)
            if (groups and self.group_name_of(pod) in groups)
            or any(each is target for each in self.lineage(pod))
        )
        return sorted(
            pods, key=lambda pod: (dig(pod, "metadata", "creationTimestamp", default=""), name_of(pod))
        )

    def groups_of(self, subject: Subject) -> list[Json]:
        """Also those that its pods name."""
        named = [name_of(each) for each in self.groups_made_for(subject)]
        named += map(self.group_name_of, self.pods_of(subject))
        found = (self.get(POD_GROUP.kind, subject.namespace, name) for name in dict.fromkeys(named))
        return list(filter(None, found))

    def group_name_of(self, pod: Json) -> str:
        """The one that it names, or that Berth keeps for it or for its replica."""
        if name := _named_group(pod):
            return name
        metadata = msgspec.convert(pod["metadata"], Metadata)
        return next(
            (each for each in group_names(metadata) if self.get(POD_GROUP.kind, metadata.namespace, each)), ""
        )


def _named_group(pod: Json) -> str:
    """In Berth's words or in another scheduler's."""
    if name := dig(pod, "metadata", "labels", names.POD_GROUP):
        return str(name)
    with suppress(InvalidField):
        if membership := read_membership(msgspec.convert(pod["metadata"], Metadata)):
            return membership.group
    return ""


def is_waiting(pod: Json) -> bool:
    return not (dig(pod, "spec", "nodeName") or has_ended(pod) or is_leaving(pod))


def is_running(pod: Json) -> bool:
    return bool(dig(pod, "spec", "nodeName")) and not (has_ended(pod) or is_leaving(pod))
