"""The pods that are being bound."""

from berth.placement.gangs.census import count_in
from berth.placement.model import Pod


class Assumed:
    """Each as it was last seen unbound."""

    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}
        self.by_group: dict[str, int] = {}

    def set(self, pod: Pod) -> None:
        if pod.uid in self.pods:
            self.pop(pod.uid)
        self.pods[pod.uid] = pod
        if group := pod.group:
            count_in(self.by_group, group, 1)

    def pop(self, uid: str) -> Pod | None:
        if (pod := self.pods.pop(uid, None)) and (group := pod.group):
            count_in(self.by_group, group, -1)
        return pod
