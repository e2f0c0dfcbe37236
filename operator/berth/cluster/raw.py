"""Objects of any kind as the API server sends them: where they are served, and paths into them."""

from dataclasses import dataclass
from typing import Any

from berth.placement.model import key_of

Json = dict[str, Any]

# A field selector for pods.
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


def dig(value: Any, *path: str, default: Any = None) -> Any:
    """The value at that path. Null counts as absent."""
    for step in path:
        value = value.get(step) if isinstance(value, dict) else None
    return default if value is None else value


def branch(value: Json, *path: str) -> Json:
    """The map at that path, made if it is absent."""
    for step in path:
        if value.get(step) is None:
            value[step] = {}
        value = value[step]
    return value


def name_of(body: Json) -> str:
    return str(body["metadata"]["name"])


def namespace_of(body: Json) -> str:
    return str(body["metadata"].get("namespace", ""))


def uid_of(body: Json) -> str:
    return str(body["metadata"]["uid"])


def key_in(body: Json) -> str:
    return key_of(namespace_of(body), name_of(body))


def labels_of(body: Json) -> dict[str, str]:
    return dict(dig(body, "metadata", "labels", default={}))


def is_leaving(body: Json) -> bool:
    return dig(body, "metadata", "deletionTimestamp") is not None


def controller_of(body: Json) -> Json | None:
    owners = dig(body, "metadata", "ownerReferences", default=())
    return next((each for each in owners if each.get("controller")), None)


def condition_of(body: Json, kind: str) -> Json:
    """Empty if it has none."""
    conditions = dig(body, "status", "conditions", default=())
    return next((each for each in conditions if dig(each, "type") == kind), {})


def is_true(body: Json, condition: str) -> bool:
    return condition_of(body, condition).get("status") == "True"


def daemon_node(pod: Json) -> str:
    """Until it is bound, a DaemonSet's pod names its node only in its affinity."""
    required = dig(pod, "spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    fields = (
        each
        for term in dig(required, "nodeSelectorTerms", default=())
        for each in term.get("matchFields", ())
    )
    named = (name for each in fields for name in each.get("values", ()))
    return str(dig(pod, "spec", "nodeName") or next(named, ""))


def has_ended(pod: Json) -> bool:
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")


@dataclass(frozen=True)
class ApiKind:
    group: str
    version: str
    kind: str
    plural: str
    namespaced: bool = True
    # Needed only where its group has a dot, as a CRD's does.
    built_in: bool = False

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}".removeprefix("/")

    @property
    def crd_name(self) -> str:
        """Empty for a kind that Kubernetes has built in."""
        return f"{self.plural}.{self.group}" if "." in self.group and not self.built_in else ""

    def path(self, namespace: str = "", name: str = "") -> str:
        scope = f"/namespaces/{namespace}" if namespace else ""
        root = "apis" if self.group else "api"
        return f"/{root}/{self.api_version}{scope}/{self.plural}" + (f"/{name}" if name else "")
