"""The gang members that have ended."""

from collections import Counter
from collections.abc import Collection

from berth.placement.gangs.census import count_in
from berth.placement.gangs.groups import ANY_ROLE, Succeeded
from berth.placement.model import Phase, Pod
from berth.placement.state.indexes import unlist


class _Ended:
    """Pods by group, counted by phase and role."""

    def __init__(self) -> None:
        self._pods: dict[str, dict[str, Pod]] = {}
        self._counts: dict[str, dict[tuple[Phase, str], int]] = {}

    def add(self, pod: Pod) -> None:
        self.remove(pod.group, pod.uid)
        self._pods.setdefault(pod.group, {})[pod.uid] = pod
        count_in(self._counts.setdefault(pod.group, {}), (pod.phase, pod.role), 1)

    def remove(self, group: str, uid: str) -> Pod | None:
        if pod := unlist(self._pods, group, uid):
            count_in(self._counts[group], (pod.phase, pod.role), -1)
            if group not in self._pods:
                del self._counts[group]
        return pod

    def clear(self, group: str) -> None:
        self._pods.pop(group, None)
        self._counts.pop(group, None)

    def by_role(self, group: str, phase: Phase) -> Counter[str]:
        return Counter({role: n for (each, role), n in self._counts.get(group, {}).items() if each is phase})


class FinishedMembers:
    """A success is remembered after its pod is deleted, for as long as the gang has members at work."""

    def __init__(self) -> None:
        self._group_of: dict[str, str] = {}
        self._pods = _Ended()
        self._deleted: dict[str, Counter[str]] = {}
        self._at_least: dict[str, int] = {}
        # The pods that are not being deleted, of whichever run.
        self._existing = _Ended()

    def __contains__(self, uid: str) -> bool:
        return uid in self._group_of

    def add(self, pod: Pod, *, this_run: bool) -> None:
        self._group_of[pod.uid] = pod.group
        if this_run:
            self._pods.add(pod)
        if not pod.leaving:
            self._existing.add(pod)

    def remove(self, uid: str, *, deleted: bool) -> str:
        """Returns the pod's group, if it was known here."""
        if group := self._group_of.pop(uid, ""):
            pod = self._pods.remove(group, uid)
            self._existing.remove(group, uid)
            if deleted and pod and pod.phase is Phase.SUCCEEDED:
                self._deleted.setdefault(group, Counter())[pod.role] += 1
        return group

    def existing(self, group: str, failures_of: Collection[str]) -> Counter[str]:
        """By role, the successes whose pods are still there, and the failures of the given roles."""
        roles = self._existing.by_role(group, Phase.SUCCEEDED)
        if failures_of:
            failed = self._existing.by_role(group, Phase.FAILED)
            roles.update({role: n for role, n in failed.items() if role in failures_of})
        return roles

    def restore(self, group: str, succeeded: int) -> None:
        """The count from before a restart, some of whose pods may be gone."""
        self._at_least[group] = succeeded

    def start_over(self, group: str) -> None:
        """A job that is queued again has a new minimum, which leaves out what it has completed."""
        self.forget_deleted(group)
        self._pods.clear(group)

    def forget_deleted(self, group: str) -> None:
        self._deleted.pop(group, None)
        self._at_least.pop(group, None)

    def succeeded(self, group: str) -> Succeeded | None:
        """Ask only once all pods are known."""
        roles = self._pods.by_role(group, Phase.SUCCEEDED)
        roles.update(self._deleted.get(group))
        if (gone := self._at_least.pop(group, 0) - roles.total()) > 0:
            # Worked out once, or later successes would only make up for these. Their roles are not known.
            self._deleted.setdefault(group, Counter())[ANY_ROLE] += gone
            roles[ANY_ROLE] += gone
        return Succeeded(dict(roles)) if roles else None

    def failed(self, group: str) -> int:
        return self._pods.by_role(group, Phase.FAILED).total()
