"""Whether each eviction that a quota has on record started the work that it was for."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.faults.closures import Closures
from benchmarks.faults.findings import Finding, Promise
from benchmarks.faults.history import Objects
from benchmarks.faults.work import OWED, SCATTERED
from benchmarks.job_lives.judge import Change
from berth.api import names
from berth.cluster.raw import Json, controller_of, dig, key_in, labels_of, name_of, namespace_of
from tests.support.auditor import moment

# Words of each cause, and the feature that it shows at work.
_FEATURES = {
    "takes back its guarantee": "reclaims",
    "takes its fair part": "fair shares",
    "higher priority": "preemptions",
    "to move it to": "defragmenting moves",
    "is in maintenance": "maintenance evictions",
    "whole gang restarts": "restarts",
}


class _Bind(NamedTuple):
    time: float
    node: str
    team: str
    workload: str
    priority: int


@dataclass(frozen=True)
class _Debt:
    time: float
    beneficiary: str
    victim: str
    nodes: frozenset[str]


class EvictionJudge:
    def __init__(self, objects: Objects, closures: Closures) -> None:
        self._objects = objects
        self._closures = closures
        self._binds: dict[str, _Bind] = {}
        # By pod or gang: its last bind, its priority, and the nodes on which room was held for it.
        self._started: dict[str, float] = {}
        self._priority: dict[str, int] = {}
        self._held: defaultdict[str, set[str]] = defaultdict(set)
        self._entries: set[str] = set()
        self._debts: list[_Debt] = []
        self.seen: Counter[str] = Counter()

    def see(self, change: Change, *, bind: bool) -> Iterator[Finding]:
        body, team = change.body, namespace_of(change.body)
        if change.kind == "Pod":
            unit = f"{team}/{labels_of(body).get(names.POD_GROUP, name_of(body))}"
            priority = self._priority[unit] = body["spec"].get("priority", 0)
            if node := dig(body, "status", "nominatedNodeName"):
                self._held[unit].add(node)
            if bind:
                workload = (controller_of(body) or body["metadata"])["name"]
                self._binds[key_in(body)] = _Bind(
                    change.time, body["spec"]["nodeName"], team, workload, priority
                )
                self._started[unit] = self._started[key_in(body)] = change.time
        elif change.kind == "PodGroup":
            self._held[key_in(body)].update(
                each["node"] for each in dig(body, "status", "reservation", default=())
            )
        elif change.kind == "ElasticQuota":
            for entry in dig(body, "status", "evictions", default=()):
                if entry.get("done") and str(entry) not in self._entries:
                    self._entries.add(str(entry))
                    yield from self._evicted(entry)

    def doubts(self) -> Iterator[Finding]:
        self._debts = list(filter(self._stands, self._debts))
        for debt in self._debts:
            text = f"{debt.victim} left {', '.join(sorted(debt.nodes))} for {debt.beneficiary}, which waits"
            yield Finding(Promise.USEFUL_EVICTIONS, text)

    def _evicted(self, entry: Json) -> Iterator[Finding]:
        team, beneficiary = entry["namespace"], entry.get("for", "")
        self.seen.update(feature for words, feature in _FEATURES.items() if words in entry["cause"])
        if team in (OWED, SCATTERED) and entry.get("forQuota"):
            yield Finding(Promise.GUARANTEE, f"work of {team} within its min was evicted {entry['cause']}")
        pods = (f"{team}/{name}" for name in entry.get("members") or [entry.get("pod")])
        if not (beneficiary and (victims := [self._binds[pod] for pod in pods if pod in self._binds])):
            return
        debt = _Debt(
            moment(entry["time"]), beneficiary, victims[0].workload, frozenset(v.node for v in victims)
        )
        for earlier in self._debts:
            same = (earlier.beneficiary, earlier.victim) == (beneficiary, debt.victim)
            if same and min(each.time for each in victims) > earlier.time + 1 and self._stands(earlier):
                text = f"{debt.victim} was evicted twice for {beneficiary}, which didn't start in between"
                yield Finding(Promise.USEFUL_EVICTIONS, text)
        self._debts.append(debt)

    def _stands(self, debt: _Debt) -> bool:
        unit, by_kind = debt.beneficiary, self._objects.by_kind
        if self._started.get(unit, 0) >= debt.time or not (
            unit in by_kind["PodGroup"] or unit in by_kind["Pod"]
        ):
            return False
        nodes = debt.nodes | self._held[unit]
        # Another team's work may have the better right, by its guarantee or its share.
        outranked = any(
            not unit.startswith(f"{bind.team}/") or bind.priority > self._priority.get(unit, 0)
            for bind in self._binds.values()
            if bind.time >= debt.time and bind.node in nodes and bind.workload != debt.victim
        )
        return not (outranked or self._closures.any_since(nodes, debt.time))
