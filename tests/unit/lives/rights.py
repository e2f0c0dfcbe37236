"""Promises 5 and 6, judged by the oracle from the stored objects and what the played controllers know."""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import datetime
from fractions import Fraction
from typing import NamedTuple

from tests.unit.lives.checks import Broken, Checks
from tests.unit.lives.cluster import GRACE_SECONDS, changed, timestamp
from tests.unit.lives.controllers.plain import PlainPods
from tests.unit.lives.oracle import GPU, HALF, Claim, Guarantees, Holder, Node, Oracle, cards_in

MARK = "berth.dev/preemptible"
# A terminating pod is given up on this long after its deletion.
_STUCK_SECONDS = GRACE_SECONDS + 30


class PartlyMarked(PlainPods):
    """Only its first pod is non-preemptible."""

    def create_pods(self, wanted, **marks):
        def with_mark(template):
            return changed(template, "metadata", labels=template["metadata"]["labels"] | {MARK: "false"})

        marked = [(role, index, each if index else with_mark(each)) for role, index, each in wanted]
        super().create_pods(marked, **marks)


class _Eviction(NamedTuple):
    victims: list
    beneficiary: object
    # The room that was taken when it was decided.
    holders: list


@dataclass
class _Debt:
    """Pods were evicted for a job that has yet to start."""

    victims: set = field(default_factory=set)
    nodes: set = field(default_factory=set)
    # Since then, a better right has taken room there.
    outranked: bool = False
    # Its team's pods that were terminating then. If one gets stuck, it counts towards the team's share again.
    counted_on: set = field(default_factory=set)


def _size(job):
    limits = job.spec["template"]["spec"]["containers"][0]["resources"]["limits"]
    return Fraction(limits[GPU]) if GPU in limits else HALF


def _labels(job):
    return job.spec["template"]["metadata"].get("labels", {})


def _is_marked(pod):
    return MARK in pod.body["metadata"]["labels"]


def _least(job):
    return next(iter(job.needs().values())).least


def _admitted(group):
    conditions = (group or {}).get("status", {}).get("conditions", ())
    return next((each for each in conditions if each["type"] == "Admitted"), {})


def _is_released(group):
    return _admitted(group).get("status") == "True"


class Rights(Checks):
    """Every job has one role, and its pods are alike but for their marks."""

    def __init__(self, cluster, jobs):
        super().__init__(cluster, jobs)
        # By node, also for one that has gone.
        self.models = {}
        self._bound_in_pass = set()
        self._evictions = []
        self._splits = {}
        self._debts = {}
        # Who was evicted for whom since a user last acted or work last ended.
        self._since_news = Counter()
        # By team, the pods that it started last, with the jobs that were evicted for them.
        self._ousted = {}
        self._judged_as_of = None
        self._guarantees_moved = False

    def berth_started(self):
        """Seats may have gone to a better right while no status was stored."""
        super().berth_started()
        for run in self._runs.values():
            run.exposed |= not run.whole

    def news(self):
        self._since_news.clear()
        self._ousted.clear()

    def excuse(self, job):
        """Its user has deleted it or a pod of it, or has held or changed it."""
        self._debts.pop(job, None)

    def quotas_changed(self):
        self._debts.clear()
        self._guarantees_moved = True

    def after_pass(self):
        """A marked pod that no longer fits its `min` gets no replacement."""
        for job, run in self._runs.items() if self._guarantees_moved else ():
            run.exposed |= MARK in _labels(job) or isinstance(job, PartlyMarked)
        super().after_pass()

    def node_closed(self, name):
        super().node_closed(name)
        self._guarantees_moved = True
        self._debts = {job: debt for job, debt in self._debts.items() if name not in debt.nodes}

    def _note_loss(self, pod):
        super()._note_loss(pod)
        if pod.stopped_by not in ("its controller", "Berth"):
            self.news()
            if pod.phase != "Succeeded":
                self.excuse(pod.owner)

    def bound(self, pods):
        super().bound(pods)
        self._bound_in_pass.update(pods)
        job = pods[0].owner
        paid = self._debts.pop(job, _Debt())
        self._ousted[job.namespace] = dict.fromkeys(pods, tuple(victim for victim, _ in paid.victims))
        self.seen["beneficiary started"] += bool(paid.victims)
        self._took_room(job, {pod.node for pod in pods})

    def _took_room(self, job, nodes):
        for other, debt in self._debts.items():
            if any(self._is_stuck(pod, -1) for pod in debt.counted_on.intersection(self._all_pods())):
                debt.outranked |= job.namespace != other.namespace and self._may_outrank(job, other)
            if not (debt.outranked or job is other or any(job is victim for victim, _ in debt.victims)):
                near = nodes & debt.nodes or _least(other) > 1 or self._share_a_max(job, other)
                debt.outranked = bool(near) and self._may_outrank(job, other)

    def _share_a_max(self, job, other):
        guarantees = Guarantees(self._cluster.all("ElasticQuota"), {})
        shared = set(guarantees.path(job.namespace)) & set(guarantees.path(other.namespace))
        lends = any("lendingLimit" in each for each in guarantees.specs.values())
        return lends or any("max" in guarantees.specs[each] for each in shared)

    def _may_outrank(self, job, other):
        """Between borrowers of one priority, shares decide, which the oracle doesn't work out."""
        mine, theirs = self._priority(job), self._priority(other)
        if job.namespace == other.namespace:
            return mine > theirs
        oracle = self._oracle()
        beside = [each for each in oracle.holders if each.job is not other]
        claim = self._claim(other, max(1, _least(other)), oracle.holders)
        if _least(other) < sum(each.job is other for each in oracle.holders):
            beside = oracle.holders
        everywhere = len(oracle.placements(claim, beside)) == len(oracle.anywhere(claim)) > 0
        if everywhere:
            return False
        others = [each for each in oracle.holders if each.job is not job]
        return mine >= theirs or bool(
            oracle.placements(self._claim(job, max(1, _least(job)), others), others)
        )

    def evicting(self, evict, victims):
        try:
            super().evicting(evict, victims)
        except Broken as finding:
            if not str(finding).startswith("gang split"):
                raise
            # Binds are sent at the end of the pass, and one of them may make up for the victim.
            self._splits[victims[0].owner] = finding
        victims = [pod for pod in victims if pod.active]
        if not (evict.beneficiary and victims) or evict.begun:
            return
        job, name = victims[0].owner, evict.beneficiary.partition("/")[2]
        beneficiary = next(
            each for each in self._jobs if name == each.group or name in (pod.name for pod in each.pods)
        )
        if just_bound := [pod.name for pod in victims if pod in self._bound_in_pass]:
            raise Broken("bound and evicted", job, f"{just_bound[0]}, in one pass")
        if any(self._is_stuck(pod, -1) for pod in self._all_pods()):
            # From now on it counts against its quota again.
            self._ousted.clear()
        if any(beneficiary in self._ousted.get(job.namespace, {}).get(pod, ()) for pod in victims):
            raise Broken("room taken back", job, f"by {beneficiary.name}, which was evicted for it")
        debt = self._debts.setdefault(beneficiary, _Debt())
        debt.nodes.update(pod.node for pod in victims)
        debt.counted_on.update(
            pod
            for pod in self._all_pods()
            if pod.terminating and pod.owner.namespace == beneficiary.namespace and not self._is_stuck(pod, 1)
        )
        for work in {
            (job, None if evict.whole_gang else pod.name if pod.index is None else pod.index)
            for pod in victims
        }:
            if work in debt.victims and not debt.outranked:
                raise Broken("evicted twice", job, f"for {beneficiary.name}, which has not started since")
            self._since_news[work, beneficiary] += 1
            if self._since_news[work, beneficiary] > beneficiary.sizes().popitem()[1]:
                raise Broken("evicted twice", job, f"for {beneficiary.name}, with no news in between")
            debt.victims.add(work)
        self.seen[f"evicted: {evict.trigger.value}"] += 1
        self._judge_later(evict, _Eviction([pod.name for pod in victims], beneficiary, self._holders()))

    def _judge_later(self, evict, eviction):
        self._evictions.append(eviction)

    def pass_ended(self):
        self._bound_in_pass.clear()
        while self._splits:
            job, finding = self._splits.popitem()
            if 0 < sum(pod.active and bool(pod.node) for pod in job.pods) < _least(job):
                raise finding
        evictions, self._evictions = self._evictions, []
        for job in self._jobs if self._debts else ():
            group = self._group(job) or {}
            nodes = {pod.body["status"].get("nominatedNodeName") for pod in job.pods} - {None, ""}
            nodes |= {room["node"] for room in group.get("status", {}).get("reservation", ())}
            # A queued job's status doesn't say where room is held for it.
            unnamed = set(self.models) if _admitted(group).get("reason") == "WaitingForVictims" else set()
            if job in self._debts:
                self._debts[job].nodes |= nodes | unnamed if _least(job) > 1 else nodes
            nodes |= unnamed
            if nodes and not job.deleted:
                self._took_room(job, nodes)
        for eviction in evictions if self.berth_is_up else ():
            self._check_victims(eviction, evictions)

    def _check_victims(self, eviction, in_pass):
        """A victim of another quota must borrow, before the pass or with what the pass has given its team."""
        oracle, claimant = self._oracle(), eviction.beneficiary.namespace
        victims = [each for each in eviction.holders if each.name in eviction.victims]
        job = next(pod.owner for pod in self._all_pods() if pod.name == victims[0].name)
        if job.namespace == claimant:
            return
        if len(victims) == sum(each.job is job and not each.seat for each in eviction.holders):
            victims = [each for each in eviction.holders if each.job is job or each in victims]
            # A gang that has lost a member stands or falls with the room that it still needs.
            victims += [replace(victims[0], name="")] * (_least(job) - len(victims))
        if _least(eviction.beneficiary) < sum(eviction.beneficiary.sizes().values()):
            # Each of its further pods has victims of its own.
            in_pass = in_pass[: in_pass.index(eviction)]
        gone = {name for each in in_pass if each.beneficiary is eviction.beneficiary for name in each.victims}
        gone |= {each.name for each in victims}
        others = {each.name: each for each in (*eviction.holders, *oracle.holders) if each.name not in gone}
        beside = ([*others.values(), *self._nominees(model)] for model in sorted(set(self.models.values())))
        if not any(oracle.guarantees.borrows(victims, each, claimant) for each in beside):
            raise Broken("guarantee evicted", job, f"{eviction.victims}, for {eviction.beneficiary.name}")
        leaf = oracle.guarantees.path(job.namespace)[0]
        use = oracle.guarantees.use(leaf, others.values())
        self.seen["straddler evicted"] += use.total() < oracle.guarantees.specs[leaf].get("min", {}).get(
            GPU, 0
        )
        self.seen["marked pod evicted"] += any(each.marked for each in victims)

    def _all_pods(self):
        return (pod for job in self._jobs for pod in job.pods)

    def _held_room_unseen(self, job):
        """It waits for victims, or was released and sent back within this pass."""
        group = self._group(job) or {}
        now = timestamp(self._cluster.now)
        events = [each["event"] for each in group.get("status", {}).get("history", ()) if each["time"] == now]
        return _admitted(group).get("reason") == "WaitingForVictims" or events[-2:] == [
            "Released",
            "Requeued",
        ]

    def _nominees(self, model):
        """Room that is held while victims leave. A queued job's status doesn't say on which model."""
        queued = filter(self._held_room_unseen, self._jobs)
        return [Holder(job.name, job.namespace, "", model, _least(job) * _size(job)) for job in queued] + [
            Holder(pod.name, pod.owner.namespace, node, self.models[node], _size(pod.owner))
            for pod in self._cluster.pods.values()
            if pod.active and not pod.node and (node := pod.body["status"].get("nominatedNodeName"))
        ]

    def when_quiet(self):
        """Nothing has been stored for a few seconds."""
        cluster = self._cluster
        leaving = [pod for pod in cluster.pods.values() if pod.terminating]
        if any(job.busy for job in self._jobs) or not all(self._is_stuck(pod, 2) for pod in leaving):
            return
        ripe = sum(not self._is_young(pod) for pod in cluster.pods.values() if pod.node)
        if self._judged_as_of == (state := (cluster.store.version, ripe)):
            return
        self._judged_as_of = state
        self.seen["settled"] += 1
        self._check_debts({pod.node for pod in leaving}, {pod.owner for pod in leaving})
        self._check_guarantees()

    def _check_debts(self, stuck_nodes, stuck_jobs):
        for job, debt in list(self._debts.items()):
            if job.outcome or job.deleted or job.refused or job in stuck_jobs or debt.nodes & stuck_nodes:
                del self._debts[job]
            elif debt.outranked:
                self.seen["held room taken"] += 1
                del self._debts[job]
            elif any(not pod.node and pod.active for pod in job.pods) or not self._has_been_let_in(job):
                raise Broken("eviction wasted", job, f"it has not started on {sorted(debt.nodes)}")

    def _has_been_let_in(self, job):
        group = self._group(job)
        return not (group and group["spec"].get("queue")) or _is_released(group)

    def _check_guarantees(self):
        oracle = self._oracle()
        claims = list(self._claims(oracle.holders))
        owed = [(claim, found) for claim in claims if (found := oracle.placements(claim, oracle.holders))]
        starts = [(claim, found) for claim, found in owed if oracle.start_for(claim, found)]
        self.seen["owed, and rightly waits"] += len(owed) - len(starts)
        for claim, placements in starts:
            heads = [each for each in claims if each.queue and not any(each is other for other, _ in starts)]
            if any(self._may_be_reserved(oracle, head, claim, placements) for head in heads):
                self.seen["owed, and behind a guaranteed head"] += 1
                continue
            placement, victims = oracle.start_for(claim, placements)
            raise Broken("guarantee broken", None, f"{claim.name} fits {dict(placement)} without {victims}")

    def _may_be_reserved(self, oracle, head, claim, placements):
        """Whether that blocked job has a guarantee too, and could have reserved what the claim needs."""
        policy = self._cluster.get("JobQueue", "", head.queue)["spec"]["whenBlocked"]
        own = head.namespace == claim.namespace
        if policy == "Skip" or (not claim.queue and claim.priority > head.priority):
            return False
        for seats in oracle.placements(head, [] if own else oracle.holders):
            if head.queue == claim.queue and (policy == "Block" or not self._is_open(head.queue, places=2)):
                return True
            beside = oracle.beside(head, seats)
            elsewhere = [each for each in placements if not each.keys() & seats.keys()]
            if not beside.start_for(claim, elsewhere) or (own and head.areas[0][1] < 100):
                return True
        return False

    def _group(self, job):
        return self._cluster.get("PodGroup", job.namespace, job.group or "")

    def _priority(self, job):
        name = job.spec["template"]["spec"]["priorityClassName"]
        return self._cluster.get("PriorityClass", "", name)["value"]

    def _is_stuck(self, pod, slack=0):
        return pod.terminating and self._cluster.now >= pod.deleted_at + _STUCK_SECONDS + slack

    def _min_runtime(self, job):
        quota = self._cluster.get("ElasticQuota", "", job.namespace)
        return quota["spec"].get("minRuntimeSeconds", 0) if quota else 0

    def _is_young(self, pod):
        seconds = self._min_runtime(pod.owner)
        return bool(seconds) and self._cluster.now <= pod.bound_at + seconds + 1

    def _oracle(self):
        cluster = self._cluster
        nodes = {
            (name := each["metadata"]["name"]): Node(
                self.models[name], int(each["status"]["allocatable"][GPU])
            )
            for each in cluster.all("Node")
        }
        allowed = sum(each["status"]["disruptionsAllowed"] for each in cluster.all("PodDisruptionBudget"))
        minimums = {job: _least(job) for job in self._jobs}
        return Oracle(
            Guarantees(cluster.all("ElasticQuota"), nodes), nodes, self._holders(), minimums, allowed
        )

    def _holders(self):
        """Without the pods that are on their way out."""
        holders = []
        for body in self._cluster.all("Pod"):
            metadata, node = body["metadata"], body["spec"].get("nodeName")
            if (pod := self._cluster.pods.get(metadata["uid"])) is None:
                holders.append(Holder(metadata["name"], metadata["namespace"], node, self.models[node], 1))
            elif node and (pod.active or self._is_stuck(pod, -1)):
                holder = self._holder(
                    pod.owner, pod.name, node, metadata["annotations"]["berth.dev/allocation"]
                )
                holder.job = pod.owner if pod.active and pod.owner.runs_again(pod) else None
                holder.marked, holder.too_young = MARK in metadata["labels"], self._is_young(pod)
                holder.budgeted = "budgeted" in metadata["labels"] and pod.phase == "Running"
                holder.tiered &= pod.active
                holders.append(holder)
        for job in self._jobs:
            group = self._group(job) or {}
            rooms = group.get("status", {}).get("reservation", ())
            for at, room in enumerate(each for each in rooms for _ in range(each["count"])):
                holders.append(
                    self._holder(job, f"seat {at} of {job.name}", room["node"], room["allocation"])
                )
                holders[-1].seat, holders[-1].marked = True, MARK in _labels(job)
                # It stands for a pod that has yet to run.
                holders[-1].too_young = bool(self._min_runtime(job))
        return holders

    def _holder(self, job, name, node, allocation):
        cards, gpus = cards_in(allocation)
        tiered = "tiered" in _labels(job)
        return Holder(name, job.namespace, node, self.models[node], gpus, cards, job, tiered=tiered)

    def _claims(self, holders):
        """The work that waits for nothing but room."""
        cluster = self._cluster
        for job in self._jobs:
            if job.outcome or job.deleted or job.held:
                continue
            group = self._group(job)
            status = group.get("status", {}) if group else {}
            back_off = status.get("notBefore")
            if back_off and cluster.now < datetime.fromisoformat(back_off).timestamp() + 2:
                continue
            waiting = sum(pod.active and not pod.node for pod in job.pods)
            lacking = max(1, _least(job) - sum(pod.active and bool(pod.node) for pod in job.pods))
            others = [each for each in holders if not (each.seat and each.job is job)]
            if self._has_been_let_in(job):
                if waiting >= lacking and len(others) == len(holders):
                    members = tuple(each for each in holders if each.job is job)
                    claim = self._claim(job, lacking, holders)
                    yield replace(claim, members=members) if len(members) < _least(job) else claim
            elif self._is_open(queue := group["spec"]["queue"]):
                complete = waiting >= lacking or not isinstance(job, PlainPods)
                if complete and not any(pod.terminating for pod in job.pods):
                    yield self._claim(job, lacking, holders, queue)

    def _is_open(self, queue, places=1):
        spec = self._cluster.get("JobQueue", "", queue)["spec"]
        groups = (self._group(job) for job in self._jobs)
        running = sum(
            bool(each) and each["spec"].get("queue") == queue and _is_released(each) for each in groups
        )
        return not spec.get("paused") and running + places <= spec.get("maxRunningJobs", 100)

    def _claim(self, job, count, holders, queue=""):
        cluster, template = self._cluster, job.spec["template"]
        model = template["metadata"].get("annotations", {}).get("berth.dev/gpu-models")
        nodes = [
            each
            for each in cluster.nodes
            if each not in cluster.closed and model in (None, self.models[each])
        ]
        areas = [(nodes, 100)]
        if "tiered" in _labels(job):
            areas, group = [], self._group(job)
            home = {
                each.node for each in holders if each.job is job and group and group["spec"]["minMember"] > 1
            }
            for tier in cluster.get("ResourcePolicy", job.namespace, "tiers")["spec"]["tiers"]:
                names = set(tier["name"].split("-"))
                taken = sum(
                    each.tiered and each.namespace == job.namespace and each.node in names for each in holders
                )
                if home <= names:
                    areas.append(
                        ([each for each in nodes if each in names], tier.get("maxPods", 100) - taken)
                    )
        evicts = template["spec"].get("preemptionPolicy") != "Never"
        waiting = [pod for pod in job.pods if pod.active and not pod.node]
        marked = count if MARK in _labels(job) else count - sum(not _is_marked(pod) for pod in waiting)
        marked = max(0, marked) if waiting or MARK in _labels(job) else 0
        return Claim(
            job.name, job.namespace, count, _size(job), areas, self._priority(job), evicts, marked, queue
        )
