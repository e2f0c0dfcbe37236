"""Getting a gang's claims bound before any of its pods is."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus

from berth.api.text import some
from berth.cluster.client import Api, ApiError, Json, Unreachable
from berth.cluster.outbox import retry_delay
from berth.cluster.storage import BOUND_BY_CONTROLLER, SELECTED_NODE
from berth.placement.gangs.groups import Members
from berth.placement.model import Pod
from berth.placement.rules.volumes.choices import Choice, Choices
from berth.placement.rules.volumes.filters import claim_problem
from berth.placement.rules.volumes.model import Volume, VolumeClaim, claim_keys, claims_of
from berth.placement.scheduler import Scheduler

TIMEOUT_SECONDS = 600.0
_WRITES_IN_FLIGHT = 16

_Topic = tuple[type, str]

log = logging.getLogger(__name__)


class _GaveUp(Exception):
    """Its text is shown on the gang's pods."""


@dataclass(eq=False)
class _Wait:
    pods: Sequence[Pod]
    # By claim key.
    choices: dict[str, Choice]
    # The waits of the members that this one's pods must not start before.
    after: set["_Wait"]
    # By claim key: the resource version at which its choice is known to be stored.
    written: dict[str, int] = field(default_factory=dict)
    topics: set[_Topic] = field(default_factory=set)
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    failure: str = ""
    over: bool = False


class Provisioning:
    def __init__(
        self,
        api: Api,
        scheduler: Scheduler,
        *,
        ready: Callable[[Sequence[Pod]], None],
        failed: Callable[[Pod, str], None],
        waits: Callable[[Pod, str], None],
    ) -> None:
        self._api = api
        self._scheduler = scheduler
        self._cluster = scheduler.cluster
        self._catalog = scheduler.cluster.catalog
        self._ready, self._failed, self._waits = ready, failed, waits
        self._writing = asyncio.Semaphore(_WRITES_IN_FLIGHT)
        self._tasks: set[asyncio.Task[None]] = set()
        self._watching: defaultdict[_Topic, set[_Wait]] = defaultdict(set)
        # For each group that has no bound member, the wait of the members that start it.
        self._starting: dict[str, _Wait] = {}
        scheduler.observers.append(self._changed)

    def submit(self, gang: Sequence[Pod]) -> None:
        """Calls `ready` with the whole gang, at once if it can, or else `failed` for each member."""
        after = {self._starting[pod.group] for pod in gang if pod.group in self._starting}
        unbound = [pod for pod in gang if pod.volume_claims and self._unbound(pod)]
        if not unbound and not after:
            self._ready(gang)
            return
        wait = _Wait(gang, {}, after)
        ledger = self._cluster.ledger(Choices)
        for pod in unbound:
            # The core may lift a pod and put it back, and must not choose anew what is being written.
            ledger.hold((wait, pod.uid), ledger.of(pod))
            wait.choices |= {choice.claim.key: choice for choice in ledger.of(pod)}
        uids = {pod.uid for pod in gang}
        for group in {pod.group for pod in gang if pod.group}:
            if self._cluster.ledger(Members).of(group).keys() <= uids:
                self._starting[group] = wait
        for pod in gang:
            self._watch(wait, (Pod, pod.uid), *((VolumeClaim, key) for key in claim_keys(pod)))
            self._waits(pod, self._awaited([pod]) or "the volumes of the rest of its gang")
        task = asyncio.create_task(self._see_through(wait))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def cancel(self) -> None:
        """What has been written stays, and the next start carries on from it."""
        for task in self._tasks:
            task.cancel()

    def _unbound(self, pod: Pod) -> list[VolumeClaim]:
        return [claim for claim in claims_of(self._catalog, pod) if not claim.bound]

    def _awaited(self, pods: Sequence[Pod]) -> str:
        names = sorted({claim.name for pod in pods for claim in self._unbound(pod)})
        return f"PersistentVolumeClaim {some(names, 1)}" if names else ""

    def _watch(self, wait: _Wait, *topics: _Topic) -> None:
        wait.topics.update(topics)
        for topic in topics:
            self._watching[topic].add(wait)

    def _changed(self, kind: type, key: str) -> None:
        for wait in self._watching.get((kind, key), ()):
            wait.changed.set()
            if kind is Pod:
                # Now, so that the pass which the deletion causes finds the volumes free.
                self._cluster.ledger(Choices).release((wait, key))

    async def _see_through(self, wait: _Wait) -> None:
        writes = [asyncio.create_task(self._write(wait, choice)) for choice in wait.choices.values()]
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                while not self._is_ready(wait):
                    wait.changed.clear()
                    await wait.changed.wait()
        except TimeoutError:
            awaited = self._awaited(wait.pods) or "its gang's volumes"
            wait.failure = f"gave up waiting for {awaited} after {TIMEOUT_SECONDS:g} s"
        except _GaveUp as error:
            wait.failure = str(error)
        except Exception:
            log.exception("Could not prepare the volumes of %s", wait.pods[0].key)
            wait.failure = "Berth failed while preparing its volumes; see the operator's log"
        finally:
            for write in writes:
                write.cancel()
        self._finish(wait)

    def _finish(self, wait: _Wait) -> None:
        wait.over = True
        wait.after.clear()
        for topic in wait.topics:
            self._watching[topic].discard(wait)
            if not self._watching[topic]:
                del self._watching[topic]
        for pod in wait.pods:
            self._cluster.ledger(Choices).release((wait, pod.uid))
            if self._starting.get(pod.group) is wait:
                del self._starting[pod.group]
            self._changed(_Wait, pod.uid)
            if wait.failure and pod.uid in self._scheduler.assumed:
                self._failed(pod, wait.failure)
        if not wait.failure:
            self._ready(wait.pods)

    def _is_ready(self, wait: _Wait) -> bool:
        for each in (wait, *wait.after):
            if each.failure:
                raise _GaveUp(each.failure)
        self._watch(wait, *((_Wait, earlier.pods[0].uid) for earlier in wait.after))
        ready = all(earlier.over for earlier in wait.after)
        for pod in wait.pods:
            if pod.uid not in self._scheduler.assumed:
                raise _GaveUp(f"pod {pod.name} went away while its gang waited for volumes")
            if self._cluster.nodes.states[pod.node].node is None:
                raise _GaveUp(f"node {pod.node} went away during the wait for volumes")
            for name, key in zip(pod.volume_claims, claim_keys(pod), strict=True):
                ready &= self._claim_is_ready(wait, pod, name, self._catalog.get(VolumeClaim, key))
        return ready

    def _claim_is_ready(self, wait: _Wait, pod: Pod, name: str, claim: VolumeClaim | None) -> bool:
        choice = wait.choices.get(claim.key) if claim else None
        if claim is None or claim.terminating or (choice and choice.claim.uid != claim.uid):
            raise _GaveUp(f"PersistentVolumeClaim {name} was deleted")
        if claim.lost:
            raise _GaveUp(claim_problem(self._catalog, pod, name))
        if claim.bound:
            self._watch(wait, (Volume, claim.volume))
            # The volume's own event may come after the claim's.
            volume = self._catalog.get(Volume, claim.volume)
            row = self._cluster.nodes.states[pod.node].row
            if volume and row not in self._cluster.ledger(Choices).reach.rows(volume.nodes):
                raise _GaveUp(f"PersistentVolume {volume.name} of claim {name} doesn't reach node {pod.node}")
            return volume is not None
        if choice is None:
            raise _GaveUp(f"PersistentVolumeClaim {name} has no volume on node {pod.node} any more")
        if (written := wait.written.get(claim.key)) is None or claim.volume:
            return False
        if choice.volume:
            self._watch(wait, (Volume, choice.volume))
            volume = self._catalog.get(Volume, choice.volume)
            if volume is None or (volume.version >= written and not volume.kept_for(claim)):
                raise _GaveUp(f"PersistentVolume {choice.volume} is no longer kept for claim {name}")
        elif claim.version >= written and claim.selected_node != choice.node:
            # This is how a provisioner asks for another node.
            raise _GaveUp(f"provisioning failed for PersistentVolumeClaim {name} on node {choice.node}")
        return False

    async def _write(self, wait: _Wait, choice: Choice) -> None:
        claim = choice.claim
        while claim.key not in wait.written and not wait.failure:
            try:
                async with self._writing:
                    stored = await (self._keep_volume(choice) if choice.volume else self._select_node(choice))
                wait.written[claim.key] = int(stored["metadata"]["resourceVersion"])
            except _GaveUp as error:
                wait.failure = str(error)
            except (ApiError, Unreachable) as error:
                status = error.status if isinstance(error, ApiError) else 0
                delay = 0.05 if status == HTTPStatus.CONFLICT else retry_delay(error)
                if delay is None or status == HTTPStatus.INTERNAL_SERVER_ERROR:
                    wait.failure = f"could not ask for a volume for claim {claim.name}: {error}"
                else:
                    await asyncio.sleep(delay)
        wait.changed.set()

    async def _keep_volume(self, choice: Choice) -> Json:
        """Reading first makes the write safe to repeat, after a lost reply or a restart."""
        claim, path = choice.claim, f"/api/v1/persistentvolumes/{choice.volume}"
        stored = await self._api.get(path)
        wanted = {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid}
        if held := stored["spec"].get("claimRef"):
            if all(held.get(key, value) == value for key, value in wanted.items()):
                return stored
            raise _GaveUp(f"PersistentVolume {choice.volume} went to another claim")
        reference = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", **wanted}
        metadata = _annotating(stored, BOUND_BY_CONTROLLER, "yes")
        return await self._api.patch(path, {"metadata": metadata, "spec": {"claimRef": reference}})

    async def _select_node(self, choice: Choice) -> Json:
        claim = choice.claim
        path = f"/api/v1/namespaces/{claim.namespace}/persistentvolumeclaims/{claim.name}"
        stored = await self._api.get(path)
        if stored["metadata"]["uid"] != claim.uid:
            raise _GaveUp(f"PersistentVolumeClaim {claim.name} was deleted")
        selected = stored["metadata"].get("annotations", {}).get(SELECTED_NODE)
        if selected == choice.node or stored["spec"].get("volumeName"):
            return stored
        if selected:
            raise _GaveUp(f"PersistentVolumeClaim {claim.name} is being provisioned for node {selected}")
        return await self._api.patch(path, {"metadata": _annotating(stored, SELECTED_NODE, choice.node)})


def _annotating(stored: Json, key: str, value: str) -> Json:
    return {"resourceVersion": stored["metadata"]["resourceVersion"], "annotations": {key: value}}
