"""Berth as a process that can die: the real intake and core, with the binder and the evictor played."""

from berth.admission.jobs import admit_job
from berth.api import names
from berth.cluster.moves import moves_text, read_moves
from berth.jobs.registry import ADAPTERS
from berth.placement.decisions import Bind, Evict, Fault, Release, Requeue, Wait
from berth.placement.gangs.groups import progress_of
from berth.placement.rules.registry import Rules
from berth.whatif.operator import Operator
from berth.whatif.snapshot import Snapshot
from tests.unit.lives.cluster import BERTH, changed

# How long the evictor leaves the pods of a suspended job to its controller.
_CONTROLLER_SECONDS = 10
_MOST_DECISIONS = 2000
_LEARNT = ("runtimes", "lastTurn")


def admit(cluster, job, old=None):
    """Berth's webhook, which outlives any one operator."""
    name = job["spec"].get("runtimeRef", {}).get("name")
    runtime = cluster.get("ClusterTrainingRuntime", "", name)["spec"] if name else None
    return admit_job(ADAPTERS[job["kind"]], job, old, runtime, [names.SCHEDULER], job["metadata"]["name"])


class Process(Operator):
    """It knows only what it finds in the store."""

    def __init__(self, cluster, observer, rules=Rules):
        """`observer` is told of each bind once it is made, and of each eviction before it is."""
        self._cluster = cluster
        self._observer = observer
        # Cleared shortly before it dies, so that its last status is never stored.
        self.writes_status = True
        # By group: the pods that must have been deleted before its job is let run again, and by when.
        self._stopping = {}
        super().__init__(cluster.store, Snapshot(cluster.now, {}, moves=read_moves(cluster.lease)), rules())

    def die(self):
        self._store.watchers.remove(self._see)

    def next_due(self):
        times = (self.scheduler.next_due(), *(until for _, until in self._stopping.values()))
        return min(filter(None, times), default=None)

    def run(self):
        """Until it has nothing more to write."""
        version, count = None, 0
        while version != self._store.version:
            version = self._store.version
            self._follow_up()
            for decision in self.decide():
                self._carry_out(decision)
                count += 1
                assert count < _MOST_DECISIONS, "Berth never comes to rest"

    def _carry_out(self, decision):
        cluster = self._cluster
        match decision:
            case Bind(seated):
                cluster.note(f"Berth binds {', '.join(f'{pod.name} to {pod.node}' for pod in seated)}")
                for each in seated:
                    pod = cluster.pods[each.uid]
                    assert pod.active and not pod.node, f"{pod.name} can't be bound"
                    cluster.bind(pod, each.node, {names.ALLOCATION: each.allocation.to_json()})
                self._observer.bound([cluster.pods[each.uid] for each in seated])
            case Wait(pods, _, nominations):
                for pod in pods:
                    cluster.nominate(cluster.pods[pod.uid], nominations.get(pod.uid, ""))
            case Evict(victims):
                cluster.note(f"Berth evicts {', '.join(pod.name for pod in victims)} {decision.cause}")
                self._evict(decision, [cluster.pods[pod.uid] for pod in victims if pod.uid in cluster.pods])
            case Release(group) | Requeue(group):
                cluster.note(f"Berth decides: {type(decision).__name__} {group}")
                if isinstance(decision, Requeue) and not self.writes_status:
                    last = progress_of(self.scheduler.cluster.catalog, group).history[-1]
                    self._observer.sent_back_unstored(group, last.cause)
            case Fault(error):
                raise error

    def _evict(self, evict, victims):
        self._observer.evicting(evict, victims)
        self.scheduler.changed.update(self.scheduler.evictions.subjects(evict.victims[0]))
        self._store_status()
        lost = [pod for pod in victims if not pod.active]
        by_themselves = evict.restart and all(pod.phase == "Failed" and not pod.leaving for pod in lost)
        for pod in victims:
            if not (by_themselves and pod in lost[:1]):
                self._cluster.untrack(pod)
        key = evict.victims[0].group
        if evict.whole_gang and (entry := self.entries.owner(key)):
            self._stopping[key] = victims, self._cluster.now + _CONTROLLER_SECONDS
            if not (entry.job.suspended or entry.job.workload.outcome):
                self._switch(entry.job, suspend=True)
        else:
            self._insist(victims)

    def _insist(self, victims):
        for pod in victims:
            if pod.active:
                self._cluster.delete_pod(pod, BERTH, disrupted=True)

    def _follow_up(self):
        for key, (victims, until) in list(self._stopping.items()):
            if self._cluster.now >= until or not any(pod.active for pod in victims):
                del self._stopping[key]
                self._insist(victims)

    def _publish_groups(self):
        if self.writes_status:
            self._store_status()

    def _store_status(self):
        self._cluster.lease[names.MOVES] = moves_text(self.scheduler.moves.stored()) or "{}"
        for quota in self._cluster.all("ElasticQuota"):
            stored = quota.get("status", {}).get("idlePods")
            if (stored or self.scheduler.idleness.cases) and (
                now := self.status_of(quota).get("idlePods")
            ) != stored:
                self._store.put(changed(quota, "status", idlePods=now))
        for queue in self._cluster.all("JobQueue"):
            learnt = {key: each for key, each in self.status_of(queue).items() if key in _LEARNT}
            if learnt != queue.get("status", {}):
                self._store.put(queue | {"status": learnt})
        super()._publish_groups()

    def _switch(self, job, *, suspend):
        if not suspend and (job.stopping or job.group_key in self._stopping):
            return False
        return super()._switch(job, suspend=suspend)
