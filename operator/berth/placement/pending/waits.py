"""Putting a unit to sleep until something could help it, and telling its pods why."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from berth.placement.decisions import Wait
from berth.placement.devices.claims import Claim
from berth.placement.gangs.gang import Gang
from berth.placement.gangs.groups import Group
from berth.placement.model import Pod, key_of
from berth.placement.model.dra import ResourceClaim
from berth.placement.pending.backlog import Backlog, Failure, Unit
from berth.placement.pending.pods import Assembly
from berth.placement.quotas.tree import Quota
from berth.placement.rejections import Change, Reason, Rejection


class Waits:
    """Each method returns a decision only for the pods whose cause is news."""

    def __init__(self, backlog: Backlog, stale_status: set[tuple[type, str]]) -> None:
        self._backlog = backlog
        self._stale_status = stale_status
        # The latest cause for each waiting pod's uid, and for each group's key.
        self.rejections: dict[str, Rejection] = {}

    def forget(self, key: str) -> None:
        self._backlog.discard(key)
        self.rejections.pop(key, None)

    def set_aside(self, group: str, pods: Iterable[Pod], why: Rejection) -> list[Wait]:
        """The group gets no turn until it is settled again."""
        self._backlog.discard(group)
        self.rejections[group] = why
        self._stale_status.add((Group, group))
        return [wait] if (wait := self._tell(pods, why)).pods else []

    def turn_down(
        self, unit: Unit, assembly: Assembly, why: Rejection, signature: Hashable = None, cost: int = 0
    ) -> list[Wait]:
        """`signature` is equal for units that would be turned down alike.

        With the `cost` of the try, the gang holds no room, and may sleep through changes that it can't use.
        """
        gang, all_able = assembly.outcome, not any(Change.ROOM in cause.wakes for _, cause in assembly.unable)
        failure = Failure(gang, why, cost) if cost and all_able and isinstance(gang, Gang) else None
        self._park(unit, assembly, why, signature and (signature, why.identity()), failure)
        told = [self._tell(assembly.pods, why), *(self._tell([pod], cause) for pod, cause in assembly.unable)]
        return [wait for wait in told if wait.pods]

    def nominate(self, unit: Unit, assembly: Assembly, why: Rejection, seated: Sequence[Pod]) -> list[Wait]:
        """`why` is what stands in the way until the victims have gone."""
        text = "room is held {} while other pods terminate"
        held = Rejection(
            Reason.PREEMPTING, text.format("for its gang"), wakes=why.wakes | {Change.ROOM, Quota}
        )
        self._park(unit, assembly, held)
        seated = [pod for pod in seated if not pod.stand_in]
        nominated = {pod.uid for pod in seated}
        waits = [self._tell([pod for pod in assembly.pods if pod.uid not in nominated], held)]
        for pod in seated:
            wait = self._tell([pod], replace(held, text=text.format(f"on {pod.node}")))
            waits.append(replace(wait, nominations={pod.uid: pod.node}))
        return [wait for wait in waits if wait.pods]

    def await_agent(
        self, unit: Unit, assembly: Assembly, why: Rejection, seated: Sequence[Pod]
    ) -> list[Wait]:
        held = replace(why, note="its room is held")
        self._park(unit, assembly, held)
        nodes = {pod.uid: pod.node for pod in seated}
        news = {pod.uid for pod in self._tell(assembly.pods, held).pods}
        pods = tuple(
            pod for pod in assembly.pods if pod.uid in news or pod.nominated_node != nodes.get(pod.uid, "")
        )
        return [Wait(pods, held, nodes)] if pods else []

    def _park(
        self,
        unit: Unit,
        assembly: Assembly,
        why: Rejection,
        signature: Hashable = None,
        failure: Failure | None = None,
    ) -> None:
        causes = [why, *(cause for _, cause in assembly.unable)]
        topics: set[Hashable] = {topic for cause in causes for topic in cause.wakes}
        for pod in assembly.pods:
            if pod.claim:
                topics.add((Claim, pod.claim))
            topics.update((ResourceClaim, key_of(pod.namespace, each.claim)) for each in pod.resource_claims)
            if pod.group:
                topics.add((Group, pod.group))
        times = [cause.retry_at for cause in causes if cause.retry_at is not None]
        self._backlog.park(unit, frozenset(topics), min(times, default=None), signature, failure)
        if unit.is_group and self.rejections.get(unit.key) != why:
            self.rejections[unit.key] = why
            self._stale_status.add((Group, unit.key))

    def _tell(self, pods: Iterable[Pod], why: Rejection) -> Wait:
        news = []
        # Most of a gang's pods were told the same.
        last: Rejection | None = None
        is_news = True
        for pod in pods:
            before = self.rejections.get(pod.uid)
            self.rejections[pod.uid] = why
            if before is not last:
                last, is_news = (
                    before,
                    before is not why and (not before or before.identity() != why.identity()),
                )
            if is_news:
                news.append(pod)
        return Wait(tuple(news), why)
